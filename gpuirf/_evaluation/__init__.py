"""Judge models on held-out environments: folds, scores, sweeps, searches and comparisons."""

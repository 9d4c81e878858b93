"""Folds, scores, sweeps, searches and reports: all that judges an estimator or a table."""

"""From settings and rows to a fitted record: forests, boosters and ensembles."""

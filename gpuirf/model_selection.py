"""Validation and tuning that look at every environment, not at their average."""

from ._evaluation.folds import EnvKFold
from ._evaluation.grid_search import EnvGridSearchCV
from ._evaluation.scoring import score_by_env

__all__ = ["EnvGridSearchCV", "EnvKFold", "score_by_env"]

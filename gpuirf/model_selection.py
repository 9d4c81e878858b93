"""Validation and tuning that look at every environment, not at their average."""

from ._folds import EnvKFold
from ._scoring import score_by_env
from ._search import EnvGridSearchCV

__all__ = ["EnvGridSearchCV", "EnvKFold", "score_by_env"]

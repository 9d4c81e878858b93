"""Validation and tuning that look at every environment, not at their average."""

from ._evaluation.scoring import score_by_env
from ._evaluation.search import EnvGridSearchCV
from ._evaluation.splitters import EnvKFold, WalkForward

__all__ = ["EnvGridSearchCV", "EnvKFold", "WalkForward", "score_by_env"]

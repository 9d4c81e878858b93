"""Invariant Random Forests on CUDA and on the CPU."""

from . import datasets, distributed, model_selection
from ._backends import cuda_status
from ._estimators import (
    InvariantRandomForestClassifier,
    InvariantRandomForestRegressor,
    StableForestClassifier,
    StableForestRegressor,
    TimeRobustForestClassifier,
    TimeRobustForestRegressor,
)
from ._export import to_shap, to_treelite
from ._storage import load, save
from ._sweep import SweepResult, penalty_path, penalty_sweep
from ._version import __version__

__all__ = [
    "InvariantRandomForestClassifier",
    "InvariantRandomForestRegressor",
    "StableForestClassifier",
    "StableForestRegressor",
    "SweepResult",
    "TimeRobustForestClassifier",
    "TimeRobustForestRegressor",
    "__version__",
    "cuda_status",
    "datasets",
    "distributed",
    "load",
    "model_selection",
    "penalty_path",
    "penalty_sweep",
    "save",
    "to_shap",
    "to_treelite",
]

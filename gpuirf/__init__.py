"""Invariant Random Forests on CUDA and on the CPU."""

from . import datasets, distributed, model_selection, plots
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
from ._report import InstabilityReport, instability_report
from ._storage import load, save
from ._sweep import SweepResult, penalty_path, penalty_sweep
from ._version import __version__

__all__ = [
    "InstabilityReport",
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
    "instability_report",
    "load",
    "model_selection",
    "penalty_path",
    "penalty_sweep",
    "plots",
    "save",
    "to_shap",
    "to_treelite",
]

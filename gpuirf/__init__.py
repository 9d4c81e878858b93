"""Invariant Random Forests on CUDA and on the CPU."""

import sys as _sys

from . import datasets, distributed, inspection, model_selection, plots
from ._backends.choice import cuda_status
from ._deploy.adapt import adapt
from ._deploy.drift import drift_report
from ._deploy.export import to_shap, to_treelite
from ._deploy.onnx_graph import to_onnx
from ._deploy.pickles import publish as _publish
from ._deploy.storage import load, save
from ._estimators.boosters import StableBoostingClassifier, StableBoostingRegressor
from ._estimators.ensembles import StableEnsembleClassifier, StableEnsembleRegressor
from ._estimators.forests import (
    InvariantRandomForestClassifier,
    InvariantRandomForestRegressor,
    StableForestClassifier,
    StableForestRegressor,
    TimeRobustForestClassifier,
    TimeRobustForestRegressor,
)
from ._evaluation.compare import compare
from ._evaluation.errors import error_report
from ._evaluation.sweep import penalty_path, penalty_sweep
from ._explain.comparison import Comparison
from ._explain.instability import InstabilityReport, instability_report
from ._explain.sweep_result import SweepResult
from ._reader.table import read_table
from ._version import __version__
from ._warnings import GpuirfWarning

__all__ = [
    "Comparison",
    "GpuirfWarning",
    "InstabilityReport",
    "InvariantRandomForestClassifier",
    "InvariantRandomForestRegressor",
    "StableBoostingClassifier",
    "StableBoostingRegressor",
    "StableEnsembleClassifier",
    "StableEnsembleRegressor",
    "StableForestClassifier",
    "StableForestRegressor",
    "SweepResult",
    "TimeRobustForestClassifier",
    "TimeRobustForestRegressor",
    "__version__",
    "adapt",
    "compare",
    "cuda_status",
    "datasets",
    "distributed",
    "drift_report",
    "error_report",
    "inspection",
    "instability_report",
    "load",
    "model_selection",
    "penalty_path",
    "penalty_sweep",
    "plots",
    "read_table",
    "save",
    "to_onnx",
    "to_shap",
    "to_treelite",
]

_publish(_sys.modules[__name__], inspection, model_selection)

"""The names under which pickle, joblib and skops find the package's classes and functions."""

import sys
from types import ModuleType

from gpuirf._data.columns import Columns
from gpuirf._model.forest import Forest

# Release 0.1 stored these classes under the private modules that defined them.
_OLD_MODULES = {
    "_columns": ["Columns"],
    "_estimators": [
        family + task
        for family in ("InvariantRandomForest", "StableForest", "TimeRobustForest")
        for task in ("Classifier", "Regressor")
    ],
    "_folds": ["EnvKFold"],
    "_forest": ["Forest"],
    "_report": ["InstabilityReport"],
    "_search": ["EnvGridSearchCV"],
    "_sweep": ["SweepResult"],
}


def publish(*modules: ModuleType) -> None:
    """Have each name in `__all__` stored under its public module, and found under its old one."""
    known: dict[str, object] = {"Columns": Columns, "Forest": Forest}
    for module in modules:
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                value.__module__ = module.__name__
                known[name] = value
    for old, names in _OLD_MODULES.items():
        home = sys.modules.setdefault(f"gpuirf.{old}", ModuleType(f"gpuirf.{old}"))
        vars(home).update({name: known[name] for name in names})

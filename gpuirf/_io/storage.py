"""Save and load fitted models. `docs/model-file.md` defines the format."""

import os
from collections.abc import Callable, Container
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuirf._estimators import boosters, forests
from gpuirf._estimators.model import BOOSTING, BaseModel, check_model
from gpuirf._input.columns import Columns
from gpuirf._model.fitted import Boosting, Fitted, OutOfBag, Selection
from gpuirf._model.forest import Forest
from gpuirf._types import Array
from gpuirf._version import __version__
from gpuirf._warnings import warn

from .archive import PLAIN_KINDS, ArchiveReader, write_archive
from .integrity import check_attributes, check_boosting, check_columns, check_trees, require
from .json_values import from_json, to_json

FORMAT = "gpuirf model"
VERSION = 2

Manifest = dict[str, Any]
Arrays = dict[str, Array]


def _from_version_1(manifest: Manifest, arrays: Arrays) -> None:
    manifest["reading"] = None


# Every release opens every earlier file. To change what a file holds, raise VERSION, add a fixture,
# and put under the old number here a function that edits its contents into those of the next.
_MIGRATIONS: dict[int, Callable[[Manifest, Arrays], None]] = {1: _from_version_1}

_ESTIMATORS: dict[str, type[BaseModel]] = {
    "InvariantRandomForestClassifier": forests.InvariantRandomForestClassifier,
    "InvariantRandomForestRegressor": forests.InvariantRandomForestRegressor,
    "StableBoostingClassifier": boosters.StableBoostingClassifier,
    "StableBoostingRegressor": boosters.StableBoostingRegressor,
    "StableForestClassifier": forests.StableForestClassifier,
    "StableForestRegressor": forests.StableForestRegressor,
    "TimeRobustForestClassifier": forests.TimeRobustForestClassifier,
    "TimeRobustForestRegressor": forests.TimeRobustForestRegressor,
}
# The fields of a `Selection`, and the attributes that show them. One with a default may be absent.
_SELECTION = {
    "instability": "feature_instability_",
    "kept": "features_kept_",
    "reasons": "drop_reasons_",
}
# These fields of `Columns` are plain JSON. Others are spelled like parameters, and may be absent.
_PLAIN_FIELDS = ("names", "kinds", "categories")


def save(model: BaseModel, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to one file, which every later release can open.

    The file holds no pickle, so it holds no code. Each of these is therefore replaced or left out,
    with a warning: a generator as `random_state` becomes `seed_`, which grows the same forest; a
    function as `oob_score` becomes True; and attributes that `fit` did not set are dropped.

    Parameters
    ----------
    model : fitted gpuirf estimator
    path : str or path
        Written as given, with no suffix added. An existing file is replaced in one step, and stays
        as it was if saving fails.
    """
    check_model(model)
    if type(model) not in _ESTIMATORS.values():
        raise TypeError(
            f"A model file holds no code, so it cannot hold the subclass {type(model).__name__}. "
            "Use pickle or joblib."
        )
    check_is_fitted(model)
    manifest, arrays = _take_apart(model)
    # Assembling it again runs the checks of `load`, so no file is written that would not open.
    dropped = vars(model).keys() - vars(_assemble(manifest, arrays)).keys()
    if dropped:
        _warn(f"it leaves out the attributes {sorted(dropped)}, which fit did not set")
    write_archive(Path(path), manifest, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, on any machine and with either backend.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    model : the fitted estimator

    Raises
    ------
    ValueError
        If the file is damaged, is not a model file, or is in a newer format.
    """
    with Path(path).open("rb") as file:
        try:
            archive = ArchiveReader(file)
            manifest = archive.manifest()
            version = _version_of(manifest)
            if version <= VERSION:
                arrays = archive.arrays()
                for old in range(version, VERSION):
                    _MIGRATIONS[old](manifest, arrays)
                return _assemble(manifest, arrays)
        except MemoryError:
            raise
        except Exception as error:  # zipfile, json, NumPy and pandas each refuse in many ways
            cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise ValueError(
                f"{path} is damaged or is not a gpuirf model file ({cause}). Copy it again from "
                "its source, or write it again with gpuirf.save."
            ) from error
    raise ValueError(
        f"{path} is in version {version} of the model format, from gpuirf "
        f"{manifest.get('written_by')}, but gpuirf {__version__} reads only up to version "
        f"{VERSION}. Upgrade gpuirf."
    )


def _version_of(manifest: Any) -> int:
    require(isinstance(manifest, dict) and manifest.get("format") == FORMAT, "it is another format")
    version = manifest.get("version")
    require(type(version) is int and version >= 1, f"its version is {version!r}")
    return version


def _attribute_names(kind: type[BaseModel], present: Container[str]) -> list[str]:
    """The fitted attributes that a file holds. The others follow from them and the columns."""
    names = ["backend_", "seed_", "envs_"]
    if kind._classifies:
        names.append("classes_")
    if issubclass(kind, boosters.BaseBooster):
        names += BOOSTING.values()
    if kind._name.startswith("stable"):
        optional = Selection._field_defaults
        names += [n for field, n in _SELECTION.items() if field not in optional or n in present]
    if "oob_score_" in present:
        names += ["oob_score_", "oob_decision_function_" if kind._classifies else "oob_prediction_"]
    return names


def _take_apart(model: BaseModel) -> tuple[Manifest, Arrays]:
    arrays, attributes = model._forest.arrays(), {}
    for name in _attribute_names(type(model), vars(model)):
        value = getattr(model, name)
        if isinstance(value, np.ndarray) and value.dtype.kind in PLAIN_KINDS:
            arrays[name] = value
        else:
            attributes[name] = _spell(name, value, f"set model.{name} = model.{name}.astype(str)")
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "estimator": type(model).__name__,
        "parameters": {
            name: _spell(name, value, "give it plain numbers or strings with set_params")
            for name, value in _parameters_without_code(model).items()
        },
        "attributes": attributes,
        "columns": _columns_as_json(model._columns),
        "reading": to_json(model._reading),
    }
    return manifest, arrays


def _columns_as_json(columns: Columns) -> dict[str, Any]:
    others = [field.name for field in fields(Columns) if field.name not in _PLAIN_FIELDS]
    return {
        "names": None if columns.names is None else list(columns.names),
        "kinds": list(columns.kinds),
        "categories": {str(j): list(labels) for j, labels in columns.categories.items()},
    } | {name: to_json(getattr(columns, name)) for name in others}


def _parameters_without_code(model: BaseModel) -> dict[str, Any]:
    parameters = model.get_params(deep=False)
    if isinstance(model.random_state, np.random.RandomState | np.random.Generator):
        parameters["random_state"] = model.seed_
        _warn(f"random_state is saved as {model.seed_}, the seed that the generator gave")
    if callable(parameters.get("oob_score")):
        parameters["oob_score"] = True
        _warn("the function in oob_score is saved as True, though oob_score_ keeps its value")
    return parameters


def _warn(change: str) -> None:
    warn(
        f"The model file differs from the model: {change}. Set that again after loading if you "
        "need it, or use pickle or joblib."
    )


def _spell(name: str, value: Any, mend: str) -> Any:
    try:
        return to_json(value)
    except TypeError as error:
        raise TypeError(
            f"Cannot save {name}: {error}. Either {mend}, or use pickle or joblib."
        ) from error


def _assemble(manifest: Manifest, arrays: Arrays) -> BaseModel:
    """The checked model for contents in the current version."""
    name = manifest["estimator"]
    require(name in _ESTIMATORS, f"it holds an unknown estimator, {name!r}")
    kind = _ESTIMATORS[name]
    model = kind(**{name: from_json(value) for name, value in manifest["parameters"].items()})
    check_model(model)

    of_trees = [field.name for field in fields(Forest)]
    spelled = manifest["attributes"]
    found = [*arrays, *spelled]
    expected = of_trees + _attribute_names(kind, found)
    require(
        sorted(found) == sorted(expected),
        f"it lacks {sorted(set(expected) - set(found))} and should not hold "
        f"{sorted(set(found) - set(expected) | arrays.keys() & spelled.keys())}",
    )
    attributes: dict[str, Any] = arrays | {
        name: from_json(value) for name, value in spelled.items()
    }
    forest = Forest(**{name: attributes.pop(name) for name in of_trees})
    columns = _columns_from(**manifest["columns"])
    check_columns(columns)
    n_features = len(columns.kinds)
    check_attributes(attributes, n_features)
    n_classes = len(attributes.get("classes_", ()))
    boosting = None
    if "base_score_" in attributes:
        boosting = Boosting(**{field: attributes[name] for field, name in BOOSTING.items()})
        check_boosting(boosting, forest, n_features, n_classes)
    else:
        check_trees(forest, n_features, n_classes)

    selection = out_of_bag = None
    if "features_kept_" in attributes:
        selection = Selection(
            **{field: attributes[name] for field, name in _SELECTION.items() if name in attributes}
        )
    if "oob_score_" in attributes:
        values = attributes["oob_decision_function_" if n_classes else "oob_prediction_"]
        out_of_bag = OutOfBag(attributes["oob_score_"], values)
    backend, seed, envs = (attributes[name] for name in ("backend_", "seed_", "envs_"))
    classes = attributes.get("classes_")
    reading = from_json(manifest["reading"])
    require(isinstance(reading, dict | None), "reading is not a dict")
    fitted = Fitted(forest, backend, seed, envs, classes, selection, out_of_bag, reading, boosting)
    return model._adopt(columns, fitted)


def _columns_from(names: Any, kinds: Any, categories: Any, **others: Any) -> Columns:
    lists: list[Any] = [[] if names is None else names, kinds, *categories.values()]
    require(all(isinstance(items, list) for items in lists), "its columns are not given as lists")
    return Columns(
        None if names is None else tuple(names),
        tuple(kinds),
        {int(j): tuple(labels) for j, labels in categories.items()},
        **{name: from_json(value) for name, value in others.items()},
    )

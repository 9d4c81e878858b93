"""Save and load fitted models. `docs/reference/model-file.md` defines the format."""

import os
from collections.abc import Callable, Container
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuirf._data.columns import Columns
from gpuirf._estimators.model import MODELS, BaseModel, check_model
from gpuirf._model.fitted import (
    BOOSTING,
    SELECTION,
    Fitted,
    Profile,
    added_in_0_3,
    out_of_bag_names,
)
from gpuirf._model.forest import Forest
from gpuirf._model.side_sums import Aligned, Spread
from gpuirf._types import Array
from gpuirf._version import __version__
from gpuirf._warnings import warn

from .archive import PLAIN_KINDS, ArchiveReader, write_archive
from .integrity import check_columns, check_fitted, require
from .json_values import from_json, to_json

FORMAT = "gpuirf model"
VERSION = 4

Manifest = dict[str, Any]
Arrays = dict[str, Array]


def _from_version_1(manifest: Manifest, arrays: Arrays) -> None:
    manifest["reading"] = None


def _from_version_2(manifest: Manifest, arrays: Arrays) -> None:
    _store(added_in_0_3(_attributes_in(manifest, arrays)), manifest, arrays)


def _from_version_3(manifest: Manifest, arrays: Arrays) -> None:
    if manifest["estimator"].startswith("InvariantRandomForest"):
        penalty = from_json(manifest["parameters"]["invariance_penalty"])
        manifest["attributes"]["invariance_penalty_"] = to_json(float(penalty))
    stored = [name for name in arrays if name.startswith("profile_")]
    if old := {name.removeprefix("profile_"): arrays.pop(name) for name in stored}:
        arrays |= _arrays_of(Profile.from_0_3(**old))


# Every release opens every earlier file. To change what a file holds, raise VERSION, add a fixture,
# and put under the old number here a function that edits its contents into those of the next.
_MIGRATIONS: dict[int, Callable[[Manifest, Arrays], None]] = {
    1: _from_version_1,
    2: _from_version_2,
    3: _from_version_3,
}

# For each field of a `Profile`, the array that holds it.
_PROFILE = {field.name: f"profile_{field.name}" for field in fields(Profile)}
# The folders that hold the further sums of trees. The model of the known sites has one too.
_SIDE_SUMS: dict[str, Any] = {"aligned": Aligned, "spread": Spread}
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
    if type(model) not in MODELS.values():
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


def _attribute_names(model: BaseModel, present: Container[str]) -> list[str]:
    """The fitted attributes that a file holds. The others follow from them and the columns."""
    names, kind = ["backend_", "seed_", "envs_"], model._kind
    if model._classifies:
        names.append("classes_")
    if kind.sums_trees:
        own = ["weights"] if kind.has_members else ["n_rounds", "intercepts"]
        names += [
            BOOSTING[field] for field in ["base_score", "link", "ordered", "nonnegative", *own]
        ]
    if kind.chooses_penalty:
        names.append("invariance_penalty_")
    if kind.stable:  # release 0.1 gave no reasons
        names += [n for field, n in SELECTION.items() if field != "reasons" or n in present]
    if "oob_score_" in present:
        names += out_of_bag_names(model._classifies).values()
    return names


def _store(attributes: dict[str, Any], manifest: Manifest, arrays: Arrays) -> None:
    for name, value in attributes.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in PLAIN_KINDS:
            arrays[name] = value
        else:
            mend = f"set model.{name} = model.{name}.astype(str)"
            manifest["attributes"][name] = _spell(name, value, mend)


def _attributes_in(manifest: Manifest, arrays: Arrays) -> dict[str, Any]:
    return arrays | {name: from_json(value) for name, value in manifest["attributes"].items()}


def _take_apart(model: BaseModel) -> tuple[Manifest, Arrays]:
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "estimator": type(model).__name__,
        "parameters": {
            name: _spell(name, value, "give it plain numbers or strings with set_params")
            for name, value in _parameters_without_code(model).items()
        },
        "attributes": {},
        "columns": _columns_as_json(model._columns),
        "reading": to_json(model._reading),
    }
    arrays = model._forest.arrays()
    names = _attribute_names(model, vars(model))
    shown = model._fitted.attributes() | vars(model)
    _store({name: shown[name] for name in names}, manifest, arrays)
    if model._profile:
        arrays |= _arrays_of(model._profile)
    for folder in _SIDE_SUMS:
        if side := getattr(model._fitted, folder):
            own = {field.name: getattr(side, field.name) for field in fields(side)}
            arrays |= _in_folder(folder, own.pop("trees") | own)
    if model._fitted.known:
        manifest["known"], own = _take_apart(model._part(model._fitted.known))
        arrays |= _in_folder("known", own)
    return manifest, arrays


def _in_folder(folder: str, arrays: Arrays) -> Arrays:
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def _take_folder(folder: str, arrays: Arrays) -> Arrays:
    names = [name for name in arrays if name.startswith(f"{folder}/")]
    return {name.removeprefix(f"{folder}/"): arrays.pop(name) for name in names}


def _arrays_of(profile: Profile) -> Arrays:
    return {name: getattr(profile, field) for field, name in _PROFILE.items()}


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
    classes, name = {own.__name__: own for own in MODELS.values()}, manifest["estimator"]
    require(name in classes, f"it holds an unknown estimator, {name!r}")
    model = classes[name](**{key: from_json(v) for key, v in manifest["parameters"].items()})
    check_model(model)

    of_trees = [field.name for field in fields(Forest)]
    arrays, further = dict(arrays), dict[str, Any]()
    for folder, kind in _SIDE_SUMS.items():
        if own := _take_folder(folder, arrays):
            trees = {name: own.pop(name) for name in of_trees}
            further[f"_{folder}"] = kind(trees=trees, **own)
    if "known" in manifest:
        further["_known"] = _assemble(manifest["known"], _take_folder("known", arrays))._fitted
    spelled = manifest["attributes"]
    found = [*arrays, *spelled]
    of_profile = [] if set(found).isdisjoint(_PROFILE.values()) else list(_PROFILE.values())
    expected = of_trees + of_profile + _attribute_names(model, found)
    require(
        sorted(found) == sorted(expected),
        f"it lacks {sorted(set(expected) - set(found))} and should not hold "
        f"{sorted(set(found) - set(expected) | arrays.keys() & spelled.keys())}",
    )
    shown = _attributes_in(manifest, arrays)
    empty = [name for name, value in shown.items() if value is None]
    require(not empty, f"it gives no value for {empty}")
    shown["_forest"] = Forest(*(shown[name] for name in of_trees))
    shown["_profile"] = Profile(*(shown[name] for name in of_profile)) if of_profile else None
    shown["_reading"] = from_json(manifest["reading"])
    shown["_columns"] = columns = _columns_from(**manifest["columns"])
    fitted = Fitted.from_attributes(shown | further)
    check_columns(columns)
    check_fitted(fitted, len(columns.kinds))
    return model._adopt(fitted)


def _columns_from(names: Any, kinds: Any, categories: Any, **others: Any) -> Columns:
    lists: list[Any] = [[] if names is None else names, kinds, *categories.values()]
    require(all(isinstance(items, list) for items in lists), "its columns are not given as lists")
    return Columns(
        None if names is None else tuple(names),
        tuple(kinds),
        {int(j): tuple(labels) for j, labels in categories.items()},
        **{name: from_json(value) for name, value in others.items()},
    )

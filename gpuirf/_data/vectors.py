"""Check the one-dimensional inputs: weights, environments, and the target with its task."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from gpuirf._model.limits import MAX_CLASSES, MAX_ENVS
from gpuirf._types import Array, on_device

from .frames import to_pandas, unmask

# Beyond these, products of sums could overflow a float64.
MAX_TOTAL_WEIGHT = 1e30
MAX_TARGET = 1e150

_NARROW = 2**16
# So many rows usually show that no label in a range is unused, which saves counting them all.
_GLANCE = 10_007
CLASSIFICATION, REGRESSION = "classification", "regression"


def as_vector(values: Any, name: str, n_rows: int | None) -> Array:
    """`values` as a host array with one item for each row. None stands for any number of rows."""
    values = values.get() if on_device(values) else to_pandas(values)
    if isinstance(values, pd.Series | pd.Index):
        values = values.to_numpy()
    elif isinstance(values, np.ma.MaskedArray):
        values = unmask(values)
    elif isinstance(values, list | tuple) and any(isinstance(v, str | tuple) for v in values):
        values = pd.Series(list(values), dtype=object).to_numpy()  # NumPy would make NaN a string
    vector = np.asarray(values)
    if vector.dtype.kind == "T":  # scikit-learn cannot read NumPy's variable-width strings
        vector = vector.astype(object)
    elif not vector.dtype.isnative:  # nor pandas the other byte order
        vector = vector.astype(vector.dtype.newbyteorder())
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = column_or_1d(vector, warn=True) if name == "y" else vector[:, 0]
    if vector.ndim != 1:
        got = repr(values) if vector.ndim == 0 else f"an array of shape {vector.shape}"
        mend = {
            ("y", 2): " Several outputs are not supported: fit one forest for each.",
            ("env", 0): " To name a column of a data frame, use the env_column parameter.",
            ("env", 2): " To cross several columns, pass list(zip(first, second)).",
        }.get((name, vector.ndim), "")
        raise ValueError(f"{name} should be a 1d array with one value per row, got {got}.{mend}")
    if n_rows not in (None, len(vector)):
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {n_rows} rows and "
            f"{len(vector)} values. Pass one value of {name} for each row."
        )
    return vector


def check_weights(sample_weight: Any, n_rows: int) -> Array:
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = _as_floats(as_vector(sample_weight, "sample_weight", n_rows), "sample_weight")
    if (weight < 0).any():
        raise ValueError(
            f"Negative values in sample_weight, such as {weight.min()}. Weights are frequencies: "
            "use 0 to leave a row out."
        )
    if not weight.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    check_total_weight(weight, "sample_weight")
    return weight


def check_total_weight(weight: Array, name: str) -> None:
    if weight.max() > MAX_TOTAL_WEIGHT or weight.sum() > MAX_TOTAL_WEIGHT:
        raise ValueError(
            f"With this {name} the weights add up to more than {MAX_TOTAL_WEIGHT:g}, which is the "
            f"limit. Divide {name} by its mean."
        )


def check_targets(y: Array) -> Array:
    values = _as_floats(y, "y")
    if np.abs(values).max() > MAX_TARGET:
        raise ValueError(
            f"y reaches {np.abs(values).max():g}; the limit is {MAX_TARGET:g}. Rescale it."
        )
    if 0 < np.ptp(values) < 1 / MAX_TARGET:
        raise ValueError(
            f"y spans only {np.ptp(values):g}; the limit is {1 / MAX_TARGET:g}. Rescale it."
        )
    return values


def plain_labels(labels: Array) -> Array:
    """Objects that are numbers or booleans, none of them missing, in a dtype of their own."""
    if labels.dtype != object or not len(labels) or isinstance(labels[0], str):
        return labels
    if infer_dtype(labels) in ("decimal", "mixed", "mixed-integer") and all(
        isinstance(label, Decimal | int | float) for label in labels
    ):
        return labels.astype(np.float64)
    return pd.Series(labels).infer_objects().to_numpy()


def encode_classes(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them, as int16."""
    _refuse_missing(y, "y")
    y = plain_labels(y)
    if y.dtype.kind == "f" and not (np.isfinite(y) & (y == np.floor(y))).all():
        odd = y[~np.isfinite(y) | (y != np.floor(y))][0]
        raise ValueError(
            f"Unknown label type: y holds continuous values, such as {odd}, but a classifier "
            "takes classes. Use a regressor, or turn y into classes."
        )
    codes, classes = _factorize(y, "y")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. "
            "Merge rare classes or, if y is a quantity, use a regressor."
        )
    if y.dtype == object and not all(isinstance(label, str) for label in classes):
        raise ValueError(
            f"Unknown label type: y holds labels such as {list(classes[[0, -1]])}. "
            "Make them all whole numbers or all strings, with y.astype(str) for example."
        )
    if y.dtype.kind not in "biu":
        check_classification_targets(classes[:2])
    return np.asarray(classes, y.dtype), codes.view(np.int16)


def encode_environments(env: Array) -> tuple[Array, Array]:
    """The sorted environments, and each row's index among them, as uint16 where that fits."""
    _refuse_missing(env, "env")
    codes, envs = _factorize(env, "env")
    return np.asarray(envs, env.dtype), codes


def check_environment_count(n_envs: int, n_rows: int) -> None:
    mend = "Group the rows into fewer environments, such as years or sites."
    if n_envs > MAX_ENVS:
        raise ValueError(f"env has {n_envs:,} distinct labels; the limit is {MAX_ENVS:,}. {mend}")
    if n_envs > max(10, 0.75 * n_rows):
        raise ValueError(
            f"env is nearly all distinct: {n_envs:,} labels for {n_rows:,} rows, like an "
            f"identifier or a timestamp. {mend}"
        )


def _factorize(labels: Array, name: str) -> tuple[Array, Array]:
    """Each row's index among the sorted distinct labels, and those."""
    if labels.dtype.kind in "biu" and len(labels):
        low, high = int(labels.min()), int(labels.max())
        if high - low < _NARROW:
            return _factorize_range(labels, low, high)
    try:
        codes, found = pd.factorize(labels, sort=True)
    except TypeError as error:
        raise ValueError(
            f"{name} holds labels that cannot be sorted ({error}). Give them all one type, such "
            "as whole numbers or strings."
        ) from error
    return codes.astype(np.uint16) if len(found) <= _NARROW else codes, found


def _factorize_range(labels: Array, low: int, high: int) -> tuple[Array, Array]:
    """`_factorize` for whole numbers that lie close together, which need no hashing."""
    codes = labels.astype(np.uint16)  # wraps around, and the subtraction wraps back
    codes -= np.uint16(low % _NARROW)
    present = np.bincount(codes[:: 1 + len(codes) // _GLANCE], minlength=high - low + 1) > 0
    if not present.all():
        present = np.bincount(codes) > 0
    if not present.all():
        codes = (np.cumsum(present) - 1).astype(np.uint16).take(codes)
    return codes, np.array([low + step for step in np.flatnonzero(present).tolist()], labels.dtype)


def _refuse_missing(values: Array, name: str) -> None:
    missing = 0 if values.dtype.kind in "biu" else np.count_nonzero(pd.isna(values))
    if missing:
        raise ValueError(
            f"{name} is missing (NaN, None or NaT) in {missing:,} of {len(values):,} rows. "
            "Drop those rows, or fill it in."
        )


def _as_floats(values: Array, name: str) -> Array:
    _refuse_missing(values, name)
    if values.dtype.kind in "cMm":
        raise ValueError(f"{name} has the dtype {values.dtype}. Convert it to real numbers.")
    try:
        floats = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}. Convert it first.") from error
    if np.isinf(floats).any():
        raise ValueError(f"{name} contains infinity. Drop those rows, or give them a finite value.")
    return floats


def infer_task(y: Any) -> str | None:
    """Labels, categories and two whole numbers are classes, and fractions are a quantity.

    More whole numbers may be either, which gives None. Pass `y` as the user gave it, since a plain
    array has forgotten that it was categorical.
    """
    y = to_pandas(y)
    if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        return CLASSIFICATION
    values = _distinct(y)
    if values.dtype.kind not in "iuf":
        return CLASSIFICATION
    if (values != np.floor(values)).any():
        return REGRESSION
    return CLASSIFICATION if len(values) <= 2 else None


def choose_task(y: Any, task: str | None, *, name: str = "y", option: str = 'task="{}"') -> str:
    """The `task` asked for or, with none, the one that `y` shows. `option` is how to ask."""
    choices = f"{option.format(CLASSIFICATION)} or {option.format(REGRESSION)}"
    if task not in (None, CLASSIFICATION, REGRESSION):
        raise ValueError(f"task={task!r} is not valid. It must be {choices}.")
    if task := task or infer_task(y):
        return task
    raise ValueError(
        f"{name} holds {len(_distinct(y)):,} different whole numbers, which may be classes or a "
        f"regression target. Pass {choices}."
    )


def _distinct(y: Any) -> Any:
    values = as_vector(y, "y", None)
    return plain_labels(pd.unique(values[~pd.isna(values)]))


def class_indices(y: Array, classes: Array) -> Array:
    """Each label's position in `classes`. One that is not there is an error."""
    index = {label: k for k, label in enumerate(classes.tolist())}
    found = np.array([index.get(label, -1) for label in y.tolist()], np.intp)
    if (found < 0).any():
        raise ValueError(
            f"y holds {y[found < 0].tolist()[0]!r}, which is not one of the model's classes, "
            f"{classes.tolist()[:50]}. Drop those rows, label them as at fit, or fit a new model "
            "that has the class."
        )
    return found

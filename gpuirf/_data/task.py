"""Whether a target is classes or a quantity."""

from typing import Any

import numpy as np
import pandas as pd

from gpuirf._warnings import warn

from .frames import to_pandas
from .vectors import as_vector, plain_labels

CLASSIFICATION, REGRESSION = "classification", "regression"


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


def choose_task(
    y: Any, task: str | None, *, name: str = "y", option: str = 'task="{}"', guess_up_to: int = 0
) -> str:
    """The `task` asked for or, with none, the one that `y` shows.

    Where `y` leaves it open, the user is asked to pass `option`. That is an error, except that up
    to `guess_up_to` whole numbers are taken as classes, with a warning.
    """
    choices = f"{option.format(CLASSIFICATION)} or {option.format(REGRESSION)}"
    if task not in (None, CLASSIFICATION, REGRESSION):
        raise ValueError(f"task={task!r} is not valid. It must be {choices}.")
    if task := task or infer_task(y):
        return task
    n_values = len(_distinct(y))
    doubt = f"{name} holds {n_values:,} different whole numbers, which may be classes or a quantity"
    if n_values > guess_up_to:
        raise ValueError(f"{doubt}. Pass {choices}.")
    warn(f"{doubt}. They are taken as classes. Pass {choices}.")
    return CLASSIFICATION


def _distinct(y: Any) -> Any:
    values = as_vector(y, "y", None)
    return plain_labels(pd.unique(values[~pd.isna(values)]))

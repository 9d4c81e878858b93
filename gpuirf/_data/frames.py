"""Take X in any container, and give back a numeric matrix or a pandas frame."""

import sys
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from gpuirf._model.limits import MAX_ROWS
from gpuirf._types import Array, Matrix, on_device
from gpuirf._warnings import called_from

MAX_COLUMNS = 2**20
MAX_SPARSE_CELLS = 2**29

_KEEP_ENV_OUT = "drop that column from X, unset env_column, and call selector.fit(X, y, env=...)"


def as_table(X: Any) -> Matrix | pd.DataFrame:
    """A float matrix (on the host or the device), or a frame if columns need reading one by one."""
    if hasattr(type(X), "shape"):
        _check_size(X.shape)
    X = _densify(X) if sparse.issparse(X) else to_pandas(X)
    if hasattr(type(X), "columns") and not isinstance(X, pd.DataFrame):
        raise _not_a_table(X)  # as an array it would lose its column names
    if on_device(X):
        return _check_device_matrix(X)
    if not isinstance(X, pd.DataFrame):
        if isinstance(X, np.ma.MaskedArray):
            X = unmask(X)
        array = np.asarray(X)
        if array.dtype.names or (array.ndim == 0 and array.dtype.kind in "OU"):
            raise _not_a_table(X)
        if array.dtype.kind not in "OUSTMm" or array.ndim != 2:
            if array.dtype in (np.float32, np.float64) and array.ndim == 2 and array.size:
                return array
            return check_array(array, dtype=np.float64, ensure_all_finite=False, input_name="X")
        # A nested list is read again, as NumPy has turned its numbers into strings.
        X = pd.DataFrame(np.array(X, dtype=object) if isinstance(X, list | tuple) else array)
    if 0 in X.shape:
        raise ValueError(f"X has the shape {X.shape}. Pass at least one row and one feature.")
    if repeated := [name for name, n in Counter(map(str, X.columns.tolist())).items() if n > 1]:
        raise ValueError(f"X has more than one column named {repeated}. Rename or drop them.")
    return X


def to_pandas(values: Any) -> Any:
    """A table or a column of Polars or Arrow as one of pandas. Anything else is left as it is."""
    if polars := sys.modules.get("polars"):
        if isinstance(values, polars.DataFrame):
            return pd.DataFrame({column.name: _from_polars(column) for column in values})
        if isinstance(values, polars.Series):
            return pd.Series(_from_polars(values), name=values.name or None)
    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(
        values, arrow.Table | arrow.RecordBatch | arrow.Array | arrow.ChunkedArray
    ):
        return values.to_pandas(date_as_object=False)
    return values


def unmask(array: np.ma.MaskedArray) -> Array:
    """A plain array with NaN where `array` is masked."""
    if not np.ma.is_masked(array):
        return array.data
    if array.dtype.kind in "Mm":
        return np.where(array.mask, np.array("NaT", array.dtype), array.data)
    numeric = array.dtype.kind in "biuf"
    return np.where(array.mask, np.nan, array.data if numeric else array.data.astype(object))


def split_env_column(X: Any, env: Any, env_column: Any) -> tuple[Any, Any]:
    """The features and the environments of a table from `as_table`."""
    if env_column is None:
        return X, env
    if env is not None:
        raise ValueError(f"Both env and env_column={env_column!r} are given. Pass only one.")
    if not isinstance(X, pd.DataFrame):
        raise ValueError(
            f"env_column={env_column!r} needs X to be a data frame. Pass one, or use env= instead. "
            f"Feature selectors such as RFE turn X into an array, so with them {_KEEP_ENV_OUT}."
        )
    if env_column not in X.columns:
        raise ValueError(
            f"env_column={env_column!r} is not a column of X. Choose from {list(X.columns[:50])}."
        )
    if X.shape[1] == 1:
        raise ValueError(f"X has no column but env_column={env_column!r}. Add a feature.")
    refuse_a_selector(env_column)
    return X.drop(columns=env_column), X[env_column]


def refuse_a_selector(env_column: Any) -> None:
    if env_column is not None and called_from("sklearn.feature_selection"):
        raise ValueError(
            f"env_column={env_column!r} is no feature, so the model has one importance fewer than "
            f"X has columns, and a selector cannot transform X. To mend it, {_KEEP_ENV_OUT}."
        )


def _not_a_table(X: Any) -> TypeError:
    return TypeError(
        f"X is a {type(X).__name__} that cannot be read as a table. Convert it to a plain 2-D "
        "array, a sparse matrix, a pandas or Polars DataFrame, or an Arrow Table."
    )


def _check_size(shape: tuple[int, ...]) -> None:
    for size, limit, what in zip(shape, (MAX_ROWS, MAX_COLUMNS), ("rows", "columns"), strict=False):
        if size > limit:
            raise ValueError(f"X has {size:,} {what}; the limit is {limit:,}. Pass fewer {what}.")


def _densify(X: Any) -> Array:
    cells = int(np.prod(X.shape, dtype=np.int64))
    if cells > MAX_SPARSE_CELLS:
        raise ValueError(
            f"X is sparse with {cells:,} cells, and sparse input is made dense only up to "
            f"{MAX_SPARSE_CELLS:,}. Pass X.toarray() if it fits in memory. If its columns are "
            "one-hot codes, pass the original categories instead."
        )
    return X.toarray()


def _check_device_matrix(X: Any) -> Any:
    if len(X.shape) != 2 or 0 in X.shape or np.dtype(X.dtype).kind not in "biuf":
        raise ValueError(
            f"X is a device array of shape {X.shape} and dtype {X.dtype}. "
            "Pass a 2-D array of real numbers, with at least one row and one feature."
        )
    return X


def _from_polars(column: Any) -> Any:
    """Unlike Polars' own `to_pandas`, this needs no PyArrow."""
    polars = sys.modules["polars"]
    if column.dtype == polars.Enum:
        return pd.Categorical(column.to_list(), list(column.dtype.categories), ordered=True)
    if column.dtype == polars.Categorical:
        return pd.Categorical(column.to_list())
    in_numpy = not (column.dtype.is_nested() or str(column.dtype).endswith("Int128"))
    return column.to_numpy() if in_numpy else column.to_list()


def with_site(X: Any, names: tuple[str, ...] | None, site: Any) -> pd.DataFrame:
    """A table's features under the fit's names, and then each row's site as a category."""
    frame = pd.DataFrame(X).reset_index(drop=True)
    frame.columns = names or [f"x{j}" for j in range(frame.shape[1])]
    name = "env"
    while name in frame.columns:
        name += "_"
    return frame.assign(**{name: pd.Categorical(site)})

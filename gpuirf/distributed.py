"""Fit and predict on many GPUs or machines, with Dask. Install with the extra `dask`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ._estimators.model import check_model
from ._estimators.parameters import seed_from
from ._training.cluster import Workers, count_threads, for_the_client, send
from ._training.fit import fit_models
from ._training.merging import prepare_partitions
from ._training.partitions import Partitions, is_partitioned
from ._training.validation import running_on
from ._warnings import collecting

__all__ = ["fit", "predict"]

_METHODS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "predict_quantiles",
    "decision_function",
)


def fit(
    client: Any, estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, env: Any = None
) -> Any:
    """Fit `estimator` on a cluster, and return it.

    A forest's trees are tasks, as are the folds and members of a booster or an ensemble. Each
    worker resolves ``estimator.backend`` for itself; `backend_` is what binned the table. The model
    is the same whatever the workers and the partitions, even if workers die on the way.

    Parameters
    ----------
    client : dask.distributed.Client
    estimator : gpuirf forest, booster or ensemble
    X : Dask data frame or array, or any table that `fit` takes
        Partitions are checked, encoded and binned where they lie. Only the bin codes, at a byte per
        cell, must fit on one worker and on the client. A table in memory is binned here, and gives
        the very model of a local `fit`.
    y, sample_weight, env : Dask series or array, or array-like
        A Dask collection must have the partitions of X.
    """
    check_model(estimator)
    settings = estimator._data_settings()
    workers, here = Workers(client, settings), for_the_client(settings)
    if is_partitioned(X):
        _refuse_what_needs_the_table(estimator)
        progress = None if estimator.verbose == "auto" else bool(estimator.verbose)
        table = Partitions(client, X, settings.env_column, progress)
        training = prepare_partitions(here, workers, table, y, sample_weight, env)
        seed = seed_from(estimator.random_state)
    else:
        training, seed = estimator._prepare(here, X, y, sample_weight, env)
    # A forest's only folds are a few small trees, which read the table that the client holds.
    with running_on(workers.run if settings.boosts else None):
        [(_, fitted)] = fit_models([estimator._settings(training)], training, seed, workers.grow)
    return estimator._adopt(fitted)


def predict(
    client: Any, model: Any, X: Any, *, method: str = "predict", env: Any = None, **options: Any
) -> Any:
    """Return a model's predictions as a lazy Dask collection, with the partitions of X.

    Parameters
    ----------
    client : dask.distributed.Client
        The model is sent to its cluster once.
    model : fitted gpuirf forest, booster or ensemble
    X : Dask data frame or array
    method : str, default="predict"
        Or "predict_proba", "predict_log_proba", "predict_quantiles" or "decision_function".
    env : Dask series or array, default=None
        For an ensemble with `known_envs`. It must have the partitions of X.
    **options
        For `method`, such as ``quantiles=[0.1, 0.9]``.

    Returns
    -------
    Dask series, data frame or array
        An array for an array. Otherwise it has the index of X, and a column for each class or
        quantile if there are several.
    """
    check_model(model)
    check_is_fitted(model)
    count_threads(client)
    if method not in (methods := [name for name in _METHODS if hasattr(model, name)]):
        raise ValueError(f"method={method!r} is not valid for this model. Choose from {methods}.")
    if not is_partitioned(X) or not (env is None or is_partitioned(env)):
        raise TypeError(
            "X, and env if it is given, must be Dask collections. For a table in memory, call "
            f"model.{method}(X)."
        )
    # A row of missing values shows the shape and the type of the answer, and checks the options.
    blank = pd.DataFrame(np.full((1, model.n_features_in_), np.nan), columns=model._columns.names)
    with collecting():
        like = getattr(model, method)(blank, **options)[:0]
    task = _Predictor(method, options, like, getattr(model, "classes_", None))
    sent = send(client, model)
    if hasattr(X, "map_partitions"):
        meta = task.labelled(like, X.index._meta)
        return X.map_partitions(task, sent, *([] if env is None else [env]), meta=meta)
    from dask.array import blockwise

    arguments = X, "ij", sent, None, env, None if env is None else "i"
    axes, new_axes = ("ik", {"k": like.shape[1]}) if like.ndim > 1 else ("i", None)
    return blockwise(task, axes, *arguments, new_axes=new_axes, concatenate=True, meta=like)


def _refuse_what_needs_the_table(estimator: Any) -> None:
    options = {"known_envs": "known_envs", "align_envs": "align_envs", "warm_start": "_starts_warm"}
    for name, attribute in options.items():
        if getattr(estimator, attribute, False):
            raise ValueError(
                f"{name}=True needs the whole table, which no process holds when it comes in "
                "partitions. Leave that option out, or pass a table that fits in memory."
            )


class _Predictor:
    """Predicts one partition. `like` is the answer for no rows."""

    def __init__(self, method: str, options: dict[str, Any], like: Any, classes: Any) -> None:
        self._method, self._options, self._like = method, options, like
        self._columns = np.atleast_1d(options["quantiles"]) if "quantiles" in options else classes

    def __call__(self, X: Any, model: Any, env: Any = None) -> Any:
        options = self._options if env is None else self._options | {"env": env}
        found = getattr(model, self._method)(X, **options) if X.shape[0] else self._like
        return self.labelled(found, X.index) if isinstance(X, pd.DataFrame) else found

    def labelled(self, found: Any, index: pd.Index) -> pd.Series | pd.DataFrame:
        if found.ndim == 1:
            return pd.Series(found, index, name="prediction")
        return pd.DataFrame(found, index, self._columns)

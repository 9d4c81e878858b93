"""Fit one forest on many GPUs or machines, with Dask. Install with the extra `dask`."""

from typing import Any

from ._estimators.model import BaseModel, check_model
from ._training.cluster import ClusterGrower, for_the_client

__all__ = ["fit"]


def fit(
    client: Any, estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, env: Any = None
) -> Any:
    """Fit `estimator` with its trees grown on a cluster, and return it.

    The table is binned here and sent once. Every worker and the scheduler hold all of it, at a byte
    per cell. Each worker resolves ``estimator.backend`` for itself; `backend_` is what binned the
    table here. The forest is identical to that of a local `fit`, even if workers die on the way.

    Parameters
    ----------
    client : dask.distributed.Client
    estimator : gpuirf forest
    X, y, sample_weight, env
        As in `fit`: in memory here, not Dask collections.
    """
    if isinstance(estimator, BaseModel) and estimator._kind.sums_trees:
        raise TypeError(
            f"{type(estimator).__name__} cannot be spread over a cluster, as each round needs the "
            "one before it. Call its own fit, or pass a forest."
        )
    check_model(estimator)
    settings = estimator._data_settings()
    grow = ClusterGrower(client, settings)
    return estimator._fit(for_the_client(settings), X, y, sample_weight, env, grow=grow)

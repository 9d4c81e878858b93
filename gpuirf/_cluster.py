"""Grow ranges of trees on the workers of a Dask cluster."""

import copy
import dataclasses
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ._backends import choose_backend
from ._seam import Branches, Plan, Table
from ._training import Training
from ._types import Array

# More than one, so that a fast worker takes over from a slow one and a lost task costs little.
_TASKS_PER_THREAD = 2


class ClusterGrower:
    """A `Grower` that sends each training set's table to the workers once."""

    def __init__(self, client: Any, estimator: Any) -> None:
        if not hasattr(client, "scatter"):
            raise TypeError(f"client must be a dask.distributed.Client, but got {client!r}.")
        self._client, self._backend, self._n_jobs = client, estimator.backend, estimator.n_jobs
        self._sent: tuple[Training | None, Any] = (None, None)

    def __call__(
        self, training: Training, plan: Plan, trees: range, penalties: Array
    ) -> Iterator[Branches]:
        client = self._client
        if self._sent[0] is not training:
            bins = training.table.bins
            bins = bins._replace(codes=training.backend.host_codes(bins))
            table = dataclasses.replace(training.table, bins=bins)
            self._sent = training, client.scatter([table], broadcast=True, hash=False)[0]
        n_tasks = min(len(trees), _TASKS_PER_THREAD * max(1, sum(client.nthreads().values())))
        cuts = [len(trees) * i // n_tasks for i in range(n_tasks + 1)]
        settings = self._sent[1], self._backend, self._n_jobs, plan, penalties
        futures = [
            client.submit(_grow, *settings, trees[a:b], pure=False) for a, b in pairwise(cuts)
        ]
        for future in futures:
            yield from future.result()


def for_the_client(estimator: Any) -> Any:
    """The estimator to bin with: backend="cuda" binds the workers, not the client."""
    local = copy.copy(estimator)
    local.backend = "cpu" if estimator.backend == "cpu" else "auto"
    return local


def _grow(
    table: Table, backend: str, n_jobs: int | None, plan: Plan, penalties: Array, trees: range
) -> list[Branches]:
    # Dask already runs a task on each of a worker's threads.
    chosen = choose_backend(backend, 1 if n_jobs == -1 else n_jobs)
    return list(chosen.grow(table, plan, trees, penalties))

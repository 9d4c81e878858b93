"""Grow ranges of trees on the workers of a Dask cluster."""

import dataclasses
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

from gpuirf._backends.choice import choose_backend
from gpuirf._backends.protocol import Branches, Plan, Table
from gpuirf._types import Array
from gpuirf._version import __version__

from .settings import DataSettings
from .training import Training

# Several, so that a fast worker takes over from a slow one and a lost task costs little. With more
# than two, Dask also deals them to all workers at once, rather than to the one that has the table.
_TASKS_PER_THREAD = 3


class ClusterGrower:
    """A `Grower` that sends each training set's table to the cluster once."""

    def __init__(self, client: Any, settings: DataSettings) -> None:
        count_threads(client)
        self._client, self._backend = client, settings.backend
        # Dask already runs a task on each of a worker's threads.
        self._n_jobs = 1 if settings.n_jobs == -1 else settings.n_jobs
        self._sent: tuple[Training | None, Any] = (None, None)

    def __call__(
        self, training: Training, plan: Plan, trees: range, penalties: Array
    ) -> Iterator[Branches]:
        client = self._client
        if self._sent[0] is not training:
            self._sent = training, self._send(training)
        n_tasks = min(len(trees), _TASKS_PER_THREAD * count_threads(client))
        cuts = [len(trees) * i // n_tasks for i in range(n_tasks + 1)]
        futures = client.map(
            partial(_grow, __version__, self._backend, self._n_jobs, plan, penalties),
            [self._sent[1]] * n_tasks,
            [trees[a:b] for a, b in pairwise(cuts)],
            key=f"grow-{uuid4().hex}",
            pure=False,
        )
        try:
            for future in futures:
                yield from future.result()
        finally:
            for future in futures:
                future.release()

    def _send(self, training: Training) -> Any:
        bins = training.table.bins
        bins = bins._replace(codes=training.backend.host_codes(bins))
        return send(self._client, dataclasses.replace(training.table, bins=bins))


def count_threads(client: Any) -> int:
    """How many tasks the cluster can run at once."""
    if not hasattr(client, "nthreads"):
        raise TypeError(f"client must be a dask.distributed.Client, but got {client!r}.")
    return max(1, sum(client.nthreads().values()))


def send(client: Any, table: Any) -> Any:
    """A future of something large that many tasks read.

    It is the result of a task, which the scheduler can run again. Scattered data is gone for good
    once the last worker that holds it dies, and Dask thins out idle copies to one.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(partial(_hold, table), key=f"table-{uuid4().hex}")


def check_version(version: str) -> None:
    """On a worker: refuse a task from a client of another `version`."""
    if version != __version__:
        raise RuntimeError(
            f"A worker has gpuirf {__version__} and the client has {version}, so their trees may "
            "differ. Install the same version on every machine."
        )


def for_the_client(settings: DataSettings) -> DataSettings:
    """The settings to bin with: backend="cuda" binds the workers, not the client."""
    return dataclasses.replace(settings, backend="cpu" if settings.backend == "cpu" else "auto")


def _hold(table: Any) -> Any:
    return table


def _grow(
    version: str,
    backend: str,
    n_jobs: int | None,
    plan: Plan,
    penalties: Array,
    table: Table,
    trees: range,
) -> list[Branches]:
    check_version(version)
    return list(
        choose_backend(backend, n_jobs, table.bins.codes).grow(table, plan, trees, penalties)
    )

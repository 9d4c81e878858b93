"""Run a fit's jobs on the workers of a Dask cluster: folds, members, and ranges of trees."""

import io
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import cycle, pairwise
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np

from gpuirf._backends.choice import choose_backend
from gpuirf._backends.protocol import Branches, Plan
from gpuirf._types import Array
from gpuirf._version import __version__
from gpuirf._warnings import collecting, warn

from .linear import solver_settings
from .settings import DataSettings
from .stand_ins import Labels
from .training import Training
from .validation import Checkpoint, Job

T = TypeVar("T")

# Several, so that a fast worker takes over from a slow one and a lost task costs little.
_TASKS_PER_THREAD = 3
_LARGE = 1 << 18  # bytes


class Workers:
    """Makes a task of each job. The large arrays that jobs hold go to the cluster only once.

    A training set travels without its raw table, and gets the backend that its worker chooses.
    """

    def __init__(self, client: Any, settings: DataSettings) -> None:
        count_threads(client)
        self._client, self._settings = client, settings
        # By the identity of an array, or of a table. Each is kept, so that no other takes its id.
        self._held: dict[int, tuple[Any, Any]] = {}
        self._labels: dict[int, tuple[Any, Labels]] = {}

    def hold(self, array: Any, future: Any) -> None:
        """Note that the cluster has this array."""
        self._held[id(array)] = array, future

    def grow(
        self, training: Training, plan: Plan, trees: range, penalties: Array
    ) -> Iterator[Branches]:
        """A `Grower`."""
        n_tasks = min(len(trees), _TASKS_PER_THREAD * count_threads(self._client))
        cuts = [len(trees) * i // n_tasks for i in range(n_tasks + 1)]
        jobs = [partial(_grow, training, plan, trees[a:b], penalties) for a, b in pairwise(cuts)]
        for parts in self.run(jobs):
            yield from parts

    def run(self, jobs: Sequence[Job[T]]) -> Iterator[T]:
        """Yield the jobs' results, in order."""
        futures, name = [], uuid4().hex
        threads = sorted(self._client.nthreads().items()) or [(None, 1)]
        at_once = -(-len(jobs) // len(threads))
        try:
            # They are dealt out, or Dask would leave them all to the worker that has the table.
            for n, (job, (worker, own)) in enumerate(zip(jobs, cycle(threads))):
                settings = self._settings
                if settings.n_jobs == -1:
                    settings = replace(settings, n_jobs=max(1, own // at_once))
                packed, held = self._pack(job)
                task = partial(_run, __version__, settings, packed)
                place = {"workers": worker, "allow_other_workers": True} if worker else {}
                with large_graphs():
                    futures.append(self._client.submit(task, *held, key=f"job-{name}-{n}", **place))
            for future in futures:
                result, said = future.result()
                for message in said:
                    warn(message)
                yield result
        finally:
            for future in futures:
                future.release()

    def _pack(self, job: Callable[..., Any]) -> tuple[bytes, list[Any]]:
        """The job's pickle, and the futures of the arrays that it names by their index."""
        used: dict[int, int] = {}

        def apart(value: Any) -> Any:
            if isinstance(value, Training):
                return self._for_a_worker(value)
            if id(value) not in self._held:
                if not (isinstance(value, np.ndarray) and value.nbytes >= _LARGE):
                    return None
                self.hold(value, send(self._client, value))
            return used.setdefault(id(value), len(used))

        class Packer(pickle.Pickler):
            persistent_id = staticmethod(apart)

        Packer(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(job)
        return file.getvalue(), [self._held[key][1] for key in used]

    def _for_a_worker(self, training: Training) -> Training:
        bins, X = training.table.bins, training.X
        if id(bins.codes) not in self._held:
            self.hold(bins.codes, send(self._client, training.backend.host_codes(bins)))
        if not training.settings.boosts:
            X = None
        elif not (X is None or isinstance(X, Labels)):
            if id(X) not in self._labels:
                self._labels[id(X)] = X, Labels.of(X, training.columns)
            X = self._labels[id(X)][1]
        no_backend: Any = None
        return replace(training, backend=no_backend, X=X, X_binned=None, given=None)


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
    with large_graphs():
        return client.submit(partial(_hold, table), key=f"table-{uuid4().hex}")


@contextmanager
def large_graphs() -> Iterator[None]:
    """Without Dask's advice to scatter what a task holds."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def check_version(version: str) -> None:
    """On a worker: refuse a task from a client of another `version`."""
    if version != __version__:
        raise RuntimeError(
            f"A worker has gpuirf {__version__} and the client has {version}, so their trees may "
            "differ. Install the same version on every machine."
        )


def for_the_client(settings: DataSettings) -> DataSettings:
    """The settings to bin with: backend="cuda" binds the workers, not the client."""
    return replace(settings, backend="cpu" if settings.backend == "cpu" else "auto")


def _hold(table: Any) -> Any:
    return table


def _run(version: str, settings: DataSettings, packed: bytes, *held: Any) -> tuple[Any, list[str]]:
    """A job's result and its warnings."""
    check_version(version)

    def restore(value: Any) -> Any:
        if not isinstance(value, Training):
            return held[value]
        codes = value.table.bins.codes
        backend = choose_backend(settings.backend, settings.n_jobs, codes, settings.boosts)
        own = replace(value.settings, n_jobs=settings.n_jobs)
        return replace(value, backend=backend, settings=own)

    class Unpacker(pickle.Unpickler):
        persistent_load = staticmethod(restore)

    with collecting() as said, solver_settings():
        return Unpacker(io.BytesIO(packed)).load()(lambda share=0.0: None), said


def _grow(
    training: Training, plan: Plan, trees: range, penalties: Array, _: Checkpoint
) -> list[Branches]:
    return list(training.backend.grow(training.table, plan, trees, penalties))

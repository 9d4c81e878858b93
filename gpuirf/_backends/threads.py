"""How many threads `n_jobs` stands for, and how work is run on them."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# Environment variables that cap the threads. joblib sets both in its workers.
_CAPS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")

_cores = cache(joblib.cpu_count)


@cache
def _openmp_runtimes() -> list[Any]:
    """The OpenMP libraries that are loaded, whose limits show any `threadpool_limits` in force."""
    return ThreadpoolController().select(user_api="openmp").lib_controllers


def thread_count(n_jobs: int | None) -> int:
    """A positive `n_jobs` is obeyed. A negative one counts back from the cores, or a cap."""
    n_jobs = n_jobs or 1
    if n_jobs > 0:
        return n_jobs
    settings = (os.environ.get(name, "").split(",")[0].strip() for name in _CAPS)
    caps = [int(setting) for setting in settings if setting.isdecimal() and int(setting)]
    caps += [runtime.num_threads for runtime in _openmp_runtimes()]
    return max(1, min([_cores(), *caps]) + 1 + n_jobs)


class Pool:
    """Threads that last for one call or one fit. Longer-lived ones would be gone after a fork.

    Unlike the standard executor, it takes work after the main thread has ended. If no thread can be
    started, tasks run in the caller's.
    """

    def __init__(self, n_threads: int, daemon: bool = False) -> None:
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        try:
            for _ in range(n_threads):
                thread = threading.Thread(target=self._serve, name="gpuirf", daemon=daemon)
                self._threads.append(thread)
                thread.start()
        except RuntimeError:
            self._threads.pop()
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self._threads)

    def submit(self, task: Callable[[T], R], item: T) -> Future[R]:
        future: Future[R] = Future()
        if self._threads:
            self._jobs.put((future, task, item))
        else:
            future.set_result(task(item))
        return future

    def close(self) -> None:
        """The threads end once they have run all that was submitted and not cancelled."""
        for _ in self._threads:
            self._jobs.put(None)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        for future, task, item in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(task(item))
                except BaseException as error:
                    future.set_exception(error)
            del future, task, item


def in_threads(
    task: Callable[[T], R], items: Sequence[T], n_threads: int, interruptible: bool = False
) -> Iterator[R]:
    """Map `task` over `items`, in order.

    Long tasks are `interruptible`: they never run in the caller's thread, which takes Ctrl-C.
    """
    n_threads = max(1, min(n_threads, len(items)))
    if n_threads == 1 and not interruptible:
        yield from map(task, items)
        return
    waiting: deque[Future[R]] = deque()
    pool = Pool(n_threads)
    try:
        try:
            waiting.extend(pool.submit(task, item) for item in items)
        finally:
            pool.close()
        while waiting:
            # Ctrl-C does not end an untimed wait on Windows, or once Polars is imported.
            while not waiting[0].done():
                wait([waiting[0]], timeout=0.1)
            yield waiting[0].result()
            waiting.popleft()
    finally:
        for future in waiting:
            future.cancel()
    pool.join()

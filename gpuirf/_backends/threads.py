"""How many threads `n_jobs` stands for."""

import os
from functools import cache
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

# joblib sets both in its workers.
_CAPS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")

_cores = cache(joblib.cpu_count)


@cache
def _openmp_runtimes() -> list[Any]:
    """They include scikit-learn's, which is where `threadpool_limits` leaves its mark."""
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

"""The process-wide settings under which the linear algebra of a fit runs."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)  # finding them takes longer than a small fit
_lock, _filters, _n_inside = threading.Lock(), ExitStack(), 0


@contextmanager
def solver_settings() -> Iterator[None]:
    """BLAS on one thread, as more would give other bits, and no warning of a rough solution.

    Where fits overlap, one that restored what it had found could restore another's for good. So
    only a fit that changes a limit restores it, and only the last to leave restores the filters.
    """
    global _n_inside
    with ExitStack() as stack:
        with _lock:
            blas = _thread_pools().select(user_api="blas")
            threaded = [own["filepath"] for own in blas.info() if own["num_threads"] != 1]
            stack.enter_context(blas.select(filepath=threaded).limit(limits=1))
            if not _n_inside:
                _filters.enter_context(
                    warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
                )
            _n_inside += 1
        try:
            yield
        finally:
            with _lock:
                _n_inside -= 1
                if not _n_inside:
                    _filters.close()

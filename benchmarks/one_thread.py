"""How much of a booster's fit runs on one thread: python -m benchmarks.one_thread.

A whole fit, checks and binning included, runs on two threads and two free cores. Whenever one of
them sleeps or waits, the other is taken to run alone. Sleep is the wall time that the process's CPU
time lacks, less what a virtual machine's host took. A waiting thread keeps its core, so the
function that it calls meanwhile is replaced by one that keeps time, before any code is loaded.
"""

import ctypes
import os
import threading
import time
from collections import Counter
from pathlib import Path

from llvmlite import binding

from gpuirf._backends.cpu.intrinsics import PAUSE

from .contenders import CONTENDERS, Settings
from .workloads import WORKLOADS

_SAME_WAIT = 20e-6  # seconds between two calls, in which no piece of work could be done
_last: dict[int, float] = {}
_waited: Counter[int] = Counter()  # nanoseconds


@ctypes.CFUNCTYPE(ctypes.c_int)
def _timed_pause() -> int:
    thread, now = threading.get_ident(), time.thread_time()
    if 0 < (since := now - _last.get(thread, now)) < _SAME_WAIT:
        _waited[thread] += round(1e9 * since)
    _last[thread] = now
    return 0


def _stolen_seconds() -> float:
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def measure() -> dict[str, float]:
    """For 100 trees of depth 6 on every feature: seconds of work in all, and of work done alone."""
    binding.add_symbol(PAUSE, ctypes.cast(_timed_pause, ctypes.c_void_p).value)
    found: dict[str, float] = {}
    for name in "mid", "large":
        (X, y, env), _ = WORKLOADS[name].make()
        settings = Settings(100, 6, X.shape[1], X.shape[1], 2, False, 0)
        model = CONTENDERS["gpuirf ordinary boosting"].make(settings)
        model.fit(X[:4000], y[:4000], env=env[:4000])
        _waited.clear()
        wall, cpu, stolen = time.perf_counter(), time.process_time(), _stolen_seconds()
        model.fit(X, y, env=env)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        work = cpu - _waited.total() / 1e9
        alone = 2 * wall - work - (_stolen_seconds() - stolen)
        found |= {f"{name}, work": work, f"{name}, alone": alone}
    return found


if __name__ == "__main__":
    print(measure())

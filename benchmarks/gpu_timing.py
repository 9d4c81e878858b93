"""Clocks for work on a device. Fits and predictions end with a read-back, which waits for it."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest import mock

from gpuirf._backends.cuda import runtime
from gpuirf._backends.cuda.backend import CudaBackend
from gpuirf._backends.cuda.device import Device


def timed(work: Callable[[], Any], repeats: int) -> tuple[dict[str, Any], Any]:
    """The median time of some runs after one to warm up, and what the last one returned."""
    runs = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        result = work()
        runs.append(round(time.perf_counter() - began, 5))
    return {"seconds": statistics.median(runs[1:]), "warm_up": runs[0], "runs": runs[1:]}, result


def breakdown(work: Callable[[], Any], device: Device) -> dict[str, dict[str, float]]:
    """Seconds and calls for each kernel and each other use of the device, slowest first.

    The device is waited for after every call, so nothing overlaps and each call gains the time of
    one tiny read-back. "host" is all that is left.
    """
    clocked = _ClockedDevice(device)
    with mock.patch.object(runtime, "find_device", lambda *_: clocked):
        began = time.perf_counter()
        work()
        total = time.perf_counter() - began
    seconds = clocked.seconds | {"host": total - sum(clocked.seconds.values())}
    return {
        name: {"seconds": round(seconds[name], 5), "calls": clocked.calls[name]}
        for name in sorted(seconds, key=seconds.__getitem__, reverse=True)
    }


class _ClockedDevice:
    def __init__(self, device: Device) -> None:
        self._device, self._flag = device, device.allocate(1)
        self.name, self.n_processors = device.name, device.n_processors
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.calls: Counter[str] = Counter()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method in ("used_bytes", "held_bytes"):
            return getattr(self._device, method)

        def clocked(*args: Any) -> Any:
            name = args[1] if method == "launch" else f"({method})"
            began = time.perf_counter()
            result = getattr(self._device, method)(*args)
            if method == "upload":
                result()
            self._device.download(self._flag, 1)
            self.seconds[name] += time.perf_counter() - began
            self.calls[name] += 1
            return result

        return clocked


def seconds_before_binning(fit: Callable[[], Any], repeats: int) -> float:
    """The median time that a fit takes to reach binning."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        with (
            mock.patch.object(CudaBackend, "bin", side_effect=InterruptedError),
            suppress(InterruptedError),
        ):
            fit()
        times.append(round(time.perf_counter() - began, 5))
    return statistics.median(times)

"""Choose the backend for a fit or a prediction."""

from typing import Any

from gpuirf._types import on_device
from gpuirf._warnings import warn

from .cpu.backend import CpuBackend
from .cuda import runtime
from .cuda.backend import CudaBackend
from .protocol import Backend
from .threads import thread_count

# On a table of fewer cells, the CPU grows a tree in about the time that it takes to launch one on a
# GPU, and is spared the start of CUDA.
MIN_GPU_CELLS = 250_000


def choose_backend(name: str, n_jobs: int | None, X: Any = None) -> Backend:
    """`X` is the table to train on. "auto" leaves a small one on the CPU, unless it is on a GPU."""
    small = X is not None and X.shape[0] * X.shape[1] < MIN_GPU_CELLS and not on_device(X)
    if name == "cuda" or (name == "auto" and not small):
        device, problem = runtime.find_device()
        if device is not None:
            return CudaBackend(device)
        if name == "cuda":
            raise RuntimeError(f'backend="cuda" cannot be used. {problem} Or pass backend="cpu".')
        if any(cause in problem for cause in (runtime.FULL, runtime.WRONG, runtime.FAILS)):
            warn(f"{problem} This runs on the CPU instead.")
    return CpuBackend(thread_count(n_jobs))


def cuda_status() -> tuple[bool, str]:
    """Say whether ``backend="auto"`` can train on a GPU here, and why.

    The first call in a process runs three small fits on the GPU, and compares them with the CPU's
    known results. A GPU that differs is not used. Nor is any for a table of under 250,000 cells
    that is in host memory, unless ``backend="cuda"``.

    Returns
    -------
    usable : bool
    detail : str
        The GPU's name, or what is missing and how to mend it.
    """
    device, problem = runtime.find_device()
    return (False, problem) if device is None else (True, device.name)

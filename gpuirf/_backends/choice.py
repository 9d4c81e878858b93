"""Choose the backend for a fit or a prediction."""

from gpuirf._warnings import warn

from .cpu.backend import CpuBackend
from .cuda import runtime
from .cuda.backend import CudaBackend
from .protocol import Backend
from .threads import thread_count


def choose_backend(name: str, n_jobs: int | None) -> Backend:
    if name != "cpu":
        device, problem = runtime.find_device()
        if device is not None:
            return CudaBackend(device)
        if name == "cuda":
            raise RuntimeError(f'backend="cuda" cannot be used. {problem} Or pass backend="cpu".')
        if runtime.FULL in problem:
            warn(f"{problem} This runs on the CPU instead.")
    return CpuBackend(thread_count(n_jobs))


def cuda_status() -> tuple[bool, str]:
    """Say whether ``backend="auto"`` trains on a GPU here, and why.

    The first call in a process compiles and launches a tiny kernel.

    Returns
    -------
    usable : bool
    detail : str
        The GPU's name, or what is missing and how to mend it.
    """
    device, problem = runtime.find_device()
    return (False, problem) if device is None else (True, device.name)

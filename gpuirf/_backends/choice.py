"""Choose the backend for a fit or a prediction."""

from typing import Any

from gpuirf._types import on_device
from gpuirf._warnings import warn

from .cpu.backend import CpuBackend
from .cuda import runtime, self_check
from .cuda.backend import CudaBackend
from .protocol import Backend
from .threads import thread_count

# On a table of fewer cells, the CPU grows a tree in about the time that it takes to launch one on a
# GPU, and is spared the start of CUDA.
MIN_GPU_CELLS = 250_000
# A booster launches one level of one round at a time, where a forest's trees share their launches.
MIN_GPU_BOOSTING_CELLS = 2_000_000


def choose_backend(name: str, n_jobs: int | None, X: Any = None, boosts: bool = False) -> Backend:
    """`X` is the table to train on, or None if the backend is only to predict.

    "auto" leaves a small table on the CPU, unless it is on a GPU.
    """
    least = MIN_GPU_BOOSTING_CELLS if boosts else MIN_GPU_CELLS
    small = X is not None and X.shape[0] * X.shape[1] < least and not on_device(X)
    if name == "cuda" or (name == "auto" and not small):
        training = self_check.FOR_BOOSTERS if boosts else self_check.FOR_FORESTS
        found = runtime.find_device(self_check.FOR_PREDICTION if X is None else training)
        if not isinstance(found, runtime.Problem):
            return CudaBackend(found)
        if name == "cuda":
            raise RuntimeError(
                f'backend="cuda" cannot be used. {found.text} Or pass backend="cpu".'
            )
        if found.gpu_answers and not found.told:
            found.told = True
            warn(f"{found.text} This runs on the CPU instead.")
    return CpuBackend(thread_count(n_jobs))


def cuda_status() -> tuple[bool, str]:
    """Say whether ``backend="auto"`` can train on a GPU here, and why.

    The first call in a process runs a few small fits on the GPU, and compares them with the CPU's
    known results. A GPU that differs is not used. Nor is any for a table in host memory of under
    250,000 cells, or 2,000,000 for boosters and ensembles, unless ``backend="cuda"``.

    Returns
    -------
    usable : bool
    detail : str
        The GPU's name, or what is missing and how to mend it.
    """
    found = runtime.find_device()
    return (False, found.text) if isinstance(found, runtime.Problem) else (True, found.name)

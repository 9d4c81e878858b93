"""`gpuirf info`."""

import platform
from argparse import Namespace
from importlib.metadata import distributions

import joblib

import gpuirf

_PACKAGES = ("numpy", "numba", "pandas", "scikit-learn", "matplotlib", "pyarrow", "distributed")


def info(_: Namespace) -> None:
    installed = {str(package.name).lower(): package.version for package in distributions()}
    cupy = sorted(name for name in installed if name.startswith("cupy")) or ["cupy"]
    usable, detail = gpuirf.cuda_status()
    facts = {
        "gpuirf": gpuirf.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: installed.get(name, "not installed") for name in (*_PACKAGES, *cupy)},
        "CPU cores": str(joblib.cpu_count()),
        "CUDA": f"in use, on {detail}" if usable else f"not in use. {detail}",
    }
    for name, fact in facts.items():
        print(f"{name:<14}{fact}")

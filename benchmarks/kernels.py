"""What can be counted of the CUDA backend with no GPU.

NVRTC reports each kernel's resources, and a fit on the host harness gives the launches and the
traffic. Needs the nvidia-cuda-nvrtc wheel, and g++ on Linux.
"""

import argparse
from collections.abc import Sequence
from unittest import mock

import pandas as pd

import gpuirf
from gpuirf._backends.cuda import runtime, source
from tests.harness import nvrtc
from tests.harness.device import HostDevice

from .workloads import WORKLOADS, synthetic


def resources(architecture: str) -> pd.DataFrame:
    """For each kernel, the most that any of its variants takes of each resource."""
    rows = [
        {"kernel": kernel, **used._asdict()}
        for file, variant in nvrtc.programs()
        for kernel, used in nvrtc.compile_for(source.program(file, variant), architecture).items()
    ]
    return pd.DataFrame(rows).groupby("kernel", sort=False).max()


def count_fit(
    n_rows: int, n_columns: int, n_trees: int, max_depth: int
) -> tuple[dict[str, int], dict[str, int]]:
    """Each kernel's launches in a fit of the invariant forest, and the fit's totals."""
    train, _ = synthetic(n_rows, n_columns)
    forest = gpuirf.InvariantRandomForestClassifier(
        n_trees,
        max_depth=max_depth,
        invariance_penalty=WORKLOADS["large"].penalty,
        min_samples_env=0,
        backend="cuda",
        random_state=0,
    )
    device = HostDevice()
    with mock.patch.object(runtime, "find_device", lambda: (device, "")):
        forest.fit(train.X, train.y, env=train.env)
    return device.launches, {
        "nodes": int(forest.n_nodes_.sum()),
        "launches": device.launches.total(),
        "uploads": device.traffic["uploads"],
        "read-backs": device.traffic["downloads"],
        "bytes of X": train.X.nbytes,
        "bytes uploaded": device.traffic["uploaded"],
        "bytes read back": device.traffic["downloaded"],
        "peak device bytes": device.peak,
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--architecture", default="sm_90")
    for name, default in {"rows": 64_000, "columns": 16, "trees": 2, "depth": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args(arguments)
    if nvrtc.find_library() is None:
        parser.error("NVRTC is missing. Install it with pip install nvidia-cuda-nvrtc.")

    table = resources(options.architecture)
    launches, totals = count_fit(options.rows, options.columns, options.trees, options.depth)
    table["launches"] = [launches.get(kernel, 0) for kernel in table.index]
    print(
        f"The worst variant of each kernel on {options.architecture}, and its launches in the fit"
    )
    print(table.rename_axis(None).to_string())
    print(
        f"\nThe fit: {options.rows:,} rows, {options.columns} columns, 8 environments, "
        f"{options.trees} trees of depth {options.depth}"
    )
    for name, count in totals.items():
        print(f"{name:<18}{count:>14,}")


if __name__ == "__main__":
    main()

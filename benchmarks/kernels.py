"""What can be counted of the CUDA backend with no GPU.

NVRTC reports each kernel's resources, and a fit on the host harness gives the launches, the bytes
of device memory that threads read or write, the float64 operations in split scores, and the traffic
with the host. Needs the nvidia-cuda-nvrtc wheel, and g++ on Linux.
"""

import argparse
import re
from collections.abc import Sequence
from typing import Any
from unittest import mock

import pandas as pd

import gpuirf
from gpuirf._backends.cuda import runtime, source
from tests.harness import nvrtc
from tests.harness.device import HostDevice

from .workloads import WORKLOADS, synthetic


def resources(architecture: str) -> pd.DataFrame:
    """What each kernel takes of each resource, in the variant that the fit uses."""
    rows = [
        {"kernel": kernel, **used._asdict()}
        for file, variant in dict(reversed(nvrtc.programs())).items()
        for kernel, used in nvrtc.compile_for(source.program(file, variant), architecture).items()
    ]
    return pd.DataFrame(rows).groupby("kernel", sort=False).max()


def _counting_operations(text: str) -> str:
    """`criteria.cuh`, with each formula adding its own + − × ÷ √ to the harness's counter."""

    def counted(formula: re.Match[str]) -> str:
        n = len(re.findall(r" [-+*/] |sqrt", formula[2]))
        return f"{formula[1]} float64_operations += {n};{formula[2]}"

    return re.sub(
        r"^(INLINE [^{]*{)(.*?)(?=^INLINE|^template|\Z)", counted, text, flags=re.M | re.S
    )


def count_fit(
    n_rows: int, n_columns: int, n_trees: int, max_depth: int
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Each kernel's work in a fit of the invariant forest, and the fit's totals."""
    train, _ = synthetic(n_rows, n_columns)
    forest = gpuirf.InvariantRandomForestClassifier(
        n_trees,
        max_depth=max_depth,
        invariance_penalty=WORKLOADS["large"].penalty,
        min_samples_env=0,
        backend="cuda",
        random_state=0,
    )
    device, criteria = HostDevice(find_races=True), source.read("criteria.cuh")
    device.only_count, launch = True, device.launch
    body = criteria[criteria.index("INLINE") :]

    def launch_counting(program: str, *args: Any) -> None:
        launch(program.replace(body, _counting_operations(body)), *args)

    device.launch = launch_counting
    with mock.patch.object(runtime, "find_device", lambda: (device, "")):
        forest.fit(train.X, train.y, env=train.env)
    work = pd.DataFrame(device.work).T.assign(launches=pd.Series(device.launches))
    return work, {
        "bytes read or written": int(work["global_bytes"].sum()),
        "float64 operations": int(work["float64_operations"].sum()),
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
    work, totals = count_fit(options.rows, options.columns, options.trees, options.depth)
    table = table.join(work, how="inner")
    print(f"Each kernel on {options.architecture}, and its work in the fit")
    print(table.rename_axis(None).to_string())
    print(
        f"\nThe fit: {options.rows:,} rows, {options.columns} columns, 8 environments, "
        f"{options.trees} trees of depth {options.depth}"
    )
    for name, count in totals.items():
        print(f"{name:<22}{count:>14,}")


if __name__ == "__main__":
    main()

"""What the CUDA kernels do, counted with no GPU.

    python -m benchmarks.kernels    # writes benchmarks/results/kernels.csv

Real CuPy runs NVRTC's PTX on the CPU, which counts each block's instructions, atomics and bytes of
device memory. NVRTC also reports each kernel's registers and spills. This needs the extra `cuda13`,
and g++ on Linux. No figure here is a time on a GPU.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import gpuirf
from gpuirf._backends.choice import choose_backend
from gpuirf._backends.cuda import backend, source
from gpuirf._backends.cuda.sizing import Tuning
from tests.harness import driver, nvrtc

from .reporting import Table, markdown
from .workloads import WORKLOADS, synthetic

RESULTS = Path(__file__).parent / "results" / "kernels.csv"
SQRT, ALL, FOREST = "√features", "all features", "forest"
# One block scores each node, and no histogram is subtracted.
UNSHARED = Tuning(most_slices=1, subtracts=False)
DEPTH = 6
_SUMMED = ["instructions", "shared_atomics", "global_atomics", "global_bytes"]
# A level begins by parting its parents' rows.
_FIRST_OF_LEVEL = "count_sides"


def booster(**params: Any) -> Any:
    """One round of the default booster, which is two trees, without its inner folds."""
    return gpuirf.StableBoostingClassifier(
        1, max_depth=DEPTH, invariance_penalty=1, env_intercepts=False, max_instability=None
    ).set_params(**params)


def forest(**params: Any) -> Any:
    return gpuirf.InvariantRandomForestClassifier(
        10, max_depth=DEPTH, invariance_penalty=WORKLOADS["large"].penalty, min_samples_env=0
    ).set_params(**params)


def count(model: Any, rows: Any, tuning: Tuning) -> pd.DataFrame:
    """A row for each launch that grows the model's trees. The CPU bins and screens the table.

    `blocks` are those that write anything, and `longest_block` is in instructions.
    """
    gpu, cpu = driver.install(), choose_backend("cpu", 1)
    gpuirf.cuda_status()
    on_cpu = {name: getattr(cpu, name) for name in ("send", "bin", "tally")}
    with (
        mock.patch.object(backend, "TUNING", tuning),
        mock.patch.multiple(backend.CudaBackend, **on_cpu),
    ):
        gpu.forget()
        model.set_params(backend="cuda", random_state=0).fit(rows.X, rows.y, env=rows.env)
    launches = pd.DataFrame(
        {
            "kernel": name,
            "blocks": np.count_nonzero(work["stores"]),
            "longest_block": work["instructions"].max(),
            **{field: work[field].sum() for field in _SUMMED},
        }
        for name, work in gpu.launches
        if name != "transpose_codes"  # once a fit
    )
    return launches.assign(depth=(launches["kernel"] == _FIRST_OF_LEVEL).cumsum() - 1)


def resources(architecture: str) -> pd.DataFrame:
    """What each kernel takes of each resource, in the first of its variants."""
    rows = [
        {"kernel": kernel, **used._asdict()}
        for file, variant in dict(reversed(nvrtc.programs())).items()
        for kernel, used in nvrtc.compile_for(source.program(file, variant), architecture).items()
    ]
    return pd.DataFrame(rows).set_index("kernel")


def _millions(n: float) -> str:
    if 0 < n < 1e4:
        return "under 0.01"
    return f"{n / 1e6:,.0f}" if n >= 1e8 else f"{n / 1e6:.3g}"


def _by_kernel(launches: pd.DataFrame) -> Table:
    sums = launches[launches["blocks"] > 0].groupby("kernel", sort=False).sum(numeric_only=True)
    header = ["kernel", "blocks", "instructions, M", "shared atomics, M", "global atomics, M", "MB"]
    return header, [
        [f"`{kernel}`", f"{own['blocks']:,}", *(_millions(own[field]) for field in _SUMMED)]
        for kernel, own in sums.iterrows()
    ]


def _blocks(cases: dict[str, pd.DataFrame]) -> Iterator[list[str]]:
    for work, kernel in ("counting", "count_large"), ("scoring", "score_nodes"):
        for case in SQRT, ALL:
            blocks = cases[case].groupby(["kernel", "depth"])["blocks"].sum()
            yield [f"{work}, {case}", *(f"{blocks.get((kernel, d), 0):,}" for d in range(DEPTH))]


def totals(launches: pd.DataFrame) -> dict[str, int]:
    scoring = launches[launches["kernel"] == "score_nodes"]
    counting = launches[launches["kernel"].isin(["count_large", "score_nodes"])]
    return {
        "atomics in counting": counting[["shared_atomics", "global_atomics"]].sum().sum(),
        "instructions in scoring's longest blocks": scoring["longest_block"].sum(),
        "all instructions": launches["instructions"].sum(),
        "all bytes": launches["global_bytes"].sum(),
    }


def tables(results: pd.DataFrame) -> dict[str, Table]:
    cases = dict(list(results[results["shared"]].groupby("case")))
    unshared = dict(list(results[~results["shared"]].groupby("case")))
    shares = pd.DataFrame(
        {case: pd.Series(totals(cases[case])) / pd.Series(totals(unshared[case])) for case in cases}
    )[[SQRT, ALL, FOREST]]
    return {
        "gpu blocks": (
            ["blocks at work", *(f"depth {depth}" for depth in range(DEPTH))],
            list(_blocks(cases)),
        ),
        "gpu sharing": (
            ["with sharing, over without", f"a round, {SQRT}", f"a round, {ALL}", "the forest"],
            [[name, *(f"{share:.0%}" for share in own)] for name, own in shares.iterrows()],
        ),
        "gpu kernels of a round": _by_kernel(cases[ALL]),
        "gpu kernels of a level": _by_kernel(cases[FOREST].query(f"depth == {DEPTH - 1}")),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.kernels",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--architecture", default="sm_90", help="for the registers and spills")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--columns", type=int, default=100)
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args(arguments)
    driver.install()
    rows, _ = synthetic(options.rows, options.columns)
    models = {SQRT: booster(max_features="sqrt"), ALL: booster(max_features=None), FOREST: forest()}
    results = pd.concat(
        count(model, rows, Tuning() if shared else UNSHARED).assign(case=case, shared=shared)
        for case, model in models.items()
        for shared in (True, False)
    )
    results.to_csv(options.out, index=False)
    print(*(markdown(*table) for table in tables(results).values()), sep="\n\n", end="\n\n")
    print(resources(options.architecture).to_string())


if __name__ == "__main__":
    main()

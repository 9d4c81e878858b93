"""Time our models beside their peers: python -m benchmarks.speed [workload ...] [--out FOLDER].

Each contender runs in a fresh process, after a warm-up on a few rows. A slow forest's time is
estimated from fewer trees, but the fastest peer, which every ratio rests on, always grows them all.
Boosters are never estimated, since their rounds differ.
"""

import argparse
import math
import multiprocessing
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from . import measure
from .contenders import CONTENDERS, KINDS, Settings
from .reporting import Table
from .workloads import CLUSTERS, WORKLOADS

ROOT = Path(__file__).parents[1]
N_TREES = 100
_ENSEMBLE, _LIGHTGBM = "gpuirf ensemble defaults", "LightGBM defaults"


def copy_release(revision: str, folder: Path) -> None:
    """Put the package of a checkout, or of a git revision, in `folder`."""
    if (Path(revision) / "gpuirf").is_dir():
        shutil.copytree(Path(revision) / "gpuirf", folder / "gpuirf")
        return
    archive = folder / "release.tar"
    subprocess.run(["git", "archive", "-o", archive, revision, "gpuirf"], cwd=ROOT, check=True)
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)


def _measure_apart(
    name: str, settings: Settings, folder: Path, may_estimate: bool, limit: float
) -> dict[str, float]:
    job = folder / "job"
    job.write_bytes(pickle.dumps((name, settings, folder / "task", may_estimate)))
    os.environ["OMP_NUM_THREADS"] = str(settings.threads)
    if CONTENDERS[name].released:
        variables = os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}
        command = [sys.executable, "-P", "-m", "benchmarks.measure", str(job)]
        with suppress(subprocess.SubprocessError):
            subprocess.run(command, env=variables, timeout=limit)
    else:  # forked from a process that has imported the libraries, and run nothing
        processes = multiprocessing.get_context("forkserver")
        processes.set_forkserver_preload(["benchmarks.measure", "benchmarks.workloads"])
        process = processes.Process(target=measure.do, args=[job])
        process.start()
        process.join(limit)
        process.kill()
        process.join()
    if isinstance(result := pickle.loads(job.read_bytes()), dict):
        return result
    print(f"{name} failed, or did not finish in {limit:g} s.")
    return {"fit_seconds": math.nan}


def run(workload: str, names: list[str], threads: int, limit: float, folder: Path) -> pd.DataFrame:
    chosen = WORKLOADS[workload]
    task = chosen.make()
    n_features = task[0].X.shape[1]
    per_node = n_features if chosen.all_features else math.isqrt(n_features)
    settings = Settings(
        N_TREES, chosen.max_depth, per_node, n_features, threads, chosen.regression, chosen.penalty
    )
    (folder / "task").write_bytes(pickle.dumps([tuple(rows) for rows in task]))
    del task
    peers = [name for name in names if not CONTENDERS[name].ours]
    estimable = peers if chosen.group == "forests" else []
    results = {n: _measure_apart(n, settings, folder, n in estimable, limit) for n in names}
    best = math.nan
    while finished := [name for name in peers if not math.isnan(results[name]["fit_seconds"])]:
        fastest = min(finished, key=lambda name: results[name]["fit_seconds"])
        if results[fastest]["trees_timed"] == N_TREES:
            best = results[fastest]["fit_seconds"]
            break
        results[fastest] = _measure_apart(fastest, settings, folder, False, limit)
    table = pd.DataFrame([{"workload": workload, "contender": n, **results[n]} for n in names])
    table.insert(3, "speed_up", best / table["fit_seconds"])
    return table


def _time_label(row: Any) -> str:
    if math.isnan(row.fit_seconds):
        return "did not finish"
    digits = int(row.fit_seconds < 10) + int(row.fit_seconds < 1)
    return f"{'≈' * int(row.trees_timed < N_TREES)}{row.fit_seconds:.{digits}f}"


def _of_forests(results: pd.DataFrame) -> pd.DataFrame:
    return results[[WORKLOADS[name].group == "forests" for name in results["workload"]]]


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """The docs' tables, from a results file."""
    rows: dict[Any, Any] = {(row.workload, row.contender): row for row in results.itertuples()}
    forests = _of_forests(results)
    workloads, names = (list(forests[column].unique()) for column in ("workload", "contender"))

    def cell(workload: str, function: Any, *contenders: str) -> str:
        found = [rows.get((workload, name)) for name in contenders]
        return "–" if None in found else function(*found)

    def table(columns: dict[str, Any]) -> Table:
        """A row for each workload. A column is its contenders, and a function of their rows."""
        kept = {title: own for title, own in columns.items() if set(own[1:]) <= set(names)}
        cells = [[cell(w, *own) for own in kept.values()] for w in workloads]
        return ["workload", *kept], [[w, *own] for w, own in zip(workloads, cells, strict=True)]

    def speed_up(row: Any) -> str:
        return f"{row.speed_up:.1f}×"

    def gain(now: Any, then: Any) -> str:
        return f"{then.fit_seconds / now.fit_seconds:.2f}×"

    def fit(row: Any) -> str:
        details = "" if math.isnan(row.nodes) else f" {row.nodes:,.0f} / {row.holdout:.2f}"
        return f"**{_time_label(row)}**{details}"

    def costs(row: Any) -> str:
        whole = row.trees_timed == N_TREES
        return f"{row.predict_seconds:.2f} s, {row.peak_mb:,.0f} MB" if whole else "–"

    def grown(row: Any, base: Any) -> str:
        factor = row.fit_seconds / base.fit_seconds
        return f"{_time_label(row)} s ({factor:.1f}×), {row.peak_mb:,.0f} MB"

    def growth(size: str, name: str) -> str:
        found = [rows.get((f"clusters-{own}", name)) for own in (size, "base")]
        return "–" if None in found else grown(*found)

    def of_group(group: str) -> list[Any]:
        return [row for row in rows.values() if WORKLOADS[row.workload].group == group]

    shown = {n.removeprefix("gpuirf "): n for n in names if not CONTENDERS[n].released}
    return {
        "speed-up": table(
            {k: (speed_up, f"gpuirf {k}") for k in KINDS}
            | {f"{k}, over the release": (gain, f"gpuirf {k}", f"released {k}") for k in KINDS}
        ),
        "seconds": table({title: (fit, name) for title, name in shown.items()}),
        "prediction and memory": table(
            {title: (costs, shown.get(title)) for title in ("plain", "oneDAL", "XGBoost")}
        ),
        "boosting speed": (
            [
                "workload",
                "booster",
                "seconds, nodes / holdout AUC",
                "speed-up",
                "prediction, memory",
            ],
            [
                [row.workload, row.contender, fit(row), speed_up(row), costs(row)]
                for row in of_group("boosters")
            ],
        ),
        "speed at the defaults": (
            [
                "workload",
                "model",
                "seconds",
                "times LightGBM's",
                "the same, to predict",
                "holdout AUC or accuracy",
            ],
            [
                [
                    row.workload,
                    row.contender.removesuffix(" defaults"),
                    _time_label(row),
                    f"{1 / row.speed_up:.2f}",
                    f"{row.predict_seconds / rows[row.workload, _LIGHTGBM].predict_seconds:.2f}",
                    f"{row.holdout:.2f}",
                ]
                for row in of_group("defaults")
                if row.workload.endswith("-defaults")
            ],
        ),
        "growth at the defaults": (
            ["ten times the", "ensemble", "LightGBM"],
            [
                [size.replace("base", "–"), growth(size, _ENSEMBLE), growth(size, _LIGHTGBM)]
                for size in CLUSTERS
            ],
        ),
    }


def draw(table: pd.DataFrame, path: Path, threads: int) -> None:
    from matplotlib.figure import Figure

    workloads = table.groupby("workload", sort=False)
    n_columns = min(4, len(workloads))
    n_rows = math.ceil(len(workloads) / n_columns)
    figure = Figure(figsize=(3.4 * n_columns, 0.6 + 2.6 * n_rows), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False).ravel()
    for ax, (workload, rows) in zip(axes, workloads, strict=False):
        colours = ["C0" if CONTENDERS[name].ours else "0.7" for name in rows["contender"]]
        times = rows["fit_seconds"]
        bars = ax.barh(rows["contender"], times.fillna(0), color=colours)
        labels = [_time_label(row) for row in rows.itertuples()]
        ax.bar_label(bars, labels, padding=2, fontsize=9)
        ax.set(title=str(workload), xlim=(0, 1.2 * times.max()), xticks=[])
        ax.invert_yaxis()
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    for ax in axes[len(workloads) :]:
        ax.set_visible(False)
    figure.suptitle(f"Seconds to fit {N_TREES} trees on {threads} threads (≈ from fewer trees)")
    figure.savefig(path, dpi=90)


def _save(table: pd.DataFrame, folder: Path, threads: int) -> None:
    """A workload's rows replace all of its earlier ones, so that each ratio is from one run."""
    redraws = len(_of_forests(table)) > 0
    if (file := folder / "speed.csv").exists():
        old = pd.read_csv(file)
        table = pd.concat([old[~old["workload"].isin(table["workload"])], table])
    table = pd.concat(table[table["workload"] == name] for name in WORKLOADS)
    table.to_csv(file, index=False, float_format="%.3f")
    if redraws:
        draw(_of_forests(table), folder / "speed.png", threads)


def main(flags: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--only", default="", help="a pattern for the contenders' names")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--limit", type=float, default=180, help="seconds for one contender")
    parser.add_argument("--out", type=Path, help="a folder for speed.csv and speed.png")
    parser.add_argument("--released", help="a git revision or a checkout, to time as well")
    args = parser.parse_args(flags)
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {sorted(unknown)}; choose from {list(WORKLOADS)}")
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    names = [
        name
        for name, own in CONTENDERS.items()
        if re.search(args.only, name) and own.available() and (args.released or not own.released)
    ]
    with tempfile.TemporaryDirectory() as folder:
        if args.released:
            copy_release(args.released, Path(folder))
        for workload in args.workloads or WORKLOADS:
            chosen = WORKLOADS[workload]
            own = [name for name in names if CONTENDERS[name].group == chosen.group]
            own = [name for name in own if not re.search(chosen.left_out, name)]
            if not own:
                continue
            table = run(workload, own, args.threads, args.limit, Path(folder))
            print(table.to_string(index=False, float_format="{:.3f}".format), "\n", flush=True)
            if args.out:
                _save(table, args.out, args.threads)


if __name__ == "__main__":
    main()

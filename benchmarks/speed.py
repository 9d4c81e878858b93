"""Time our forests beside their peers: python -m benchmarks.speed [workload ...] [--out FOLDER].

Each contender runs in a fresh process, after a warm-up on a few rows. Memory is read from /proc.
"""

import argparse
import math
import multiprocessing
import os
import pickle
import re
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score

from .clock import seconds
from .contenders import CONTENDERS, Settings
from .workloads import WORKLOADS

_WARM_UP_ROWS = 4000
_PREDICTED_ROWS = 200_000


def _resident_megabytes(field: str) -> float:
    [kilobytes] = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def measure(name: str, settings: Settings, data: Path) -> dict[str, float]:
    contender = CONTENDERS[name]
    with data.open("rb") as file:
        train, holdout = pickle.load(file)
    settings = settings._replace(n_trees=settings.n_trees // contender.thinning)
    model = contender.make(settings)

    def fit(model: Any, rows: slice = slice(None)) -> None:
        extra = {"env": train.env[rows]} if contender.ours else {}
        model.fit(train.X[rows], train.y[rows], **extra)

    def predict(model: Any, X: Any) -> Any:
        return model.predict(X) if settings.regression else model.predict_proba(X)[:, 1]

    small = contender.make(settings._replace(n_trees=2, max_depth=4))
    fit(small, slice(_WARM_UP_ROWS))
    predict(small, holdout.X)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, peaks = _resident_megabytes("VmRSS"), []

    def fit_all() -> None:
        fit(model)
        peaks.append(_resident_megabytes("VmHWM") - before)

    fit_seconds = seconds(fit_all, budget=12)
    predict_seconds = seconds(lambda: predict(model, train.X[:_PREDICTED_ROWS]), budget=3)
    metric = r2_score if settings.regression else roc_auc_score
    return {
        "fit_seconds": fit_seconds * contender.thinning,
        "predict_seconds": predict_seconds * contender.thinning,
        "nodes": contender.mean_nodes(model),
        "holdout": metric(holdout.y, predict(model, holdout.X)),
        "peak_mb": peaks[0],
        "input_mb": train.X.nbytes / 1e6,
    }


def _send(pipe: Any, *arguments: Any) -> None:
    pipe.send(measure(*arguments))


def _measure_apart(name: str, settings: Settings, data: Path, limit: float) -> dict[str, float]:
    # Not a Pool, whose workers are daemons: in one of those, joblib gives a peer only one thread.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_send, args=(theirs, name, settings, data))
    process.start()
    theirs.close()
    result = {}
    if not ours.poll(limit):
        print(f"{name} did not finish in {limit:g} s.")
        process.kill()
    else:
        try:
            result = ours.recv()
        except EOFError:
            print(f"{name} died, perhaps for want of memory.")
    process.join()
    return result


def run(workload: str, names: list[str], threads: int, limit: float) -> pd.DataFrame:
    chosen = WORKLOADS[workload]
    task = chosen.make()
    n_features = task[0].X.shape[1]
    per_node = n_features if chosen.all_features else math.isqrt(n_features)
    settings = Settings(
        100, chosen.max_depth, per_node, n_features, threads, chosen.regression, chosen.penalty
    )
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "task"
        data.write_bytes(pickle.dumps(task))
        del task
        for name in names:
            result = _measure_apart(name, settings, data, limit)
            rows.append({"workload": workload, "contender": name, **result})
    table = pd.DataFrame(rows)
    peers = [not CONTENDERS[name].ours for name in names]
    table.insert(3, "speed_up", table["fit_seconds"][peers].min() / table["fit_seconds"])
    return table


def draw(table: pd.DataFrame, path: Path, threads: int) -> None:
    from matplotlib.figure import Figure

    workloads = table.groupby("workload", sort=False)
    n_columns = min(4, len(workloads))
    n_rows = math.ceil(len(workloads) / n_columns)
    figure = Figure(figsize=(1.5 + 2.5 * n_columns, 0.6 + 2.2 * n_rows), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, sharey=True, squeeze=False).ravel()
    for ax, (workload, rows) in zip(axes, workloads, strict=False):
        colours = ["C0" if CONTENDERS[name].ours else "0.7" for name in rows["contender"]]
        times = rows["fit_seconds"]
        bars = ax.barh(rows["contender"], times.fillna(0), color=colours)
        labels = [
            "did not finish" if math.isnan(t) else f"{t:.{int(t < 10) + (t < 1)}f}" for t in times
        ]
        ax.bar_label(bars, labels, padding=2, fontsize=9)
        ax.set(title=str(workload), xlim=(0, 1.2 * times.max()), xticks=[])
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    for ax in axes[len(workloads) :]:
        ax.set_visible(False)
    axes[0].invert_yaxis()
    figure.suptitle(f"Seconds to fit 100 trees on {threads} threads")
    figure.savefig(path, dpi=90)


def record(table: pd.DataFrame, folder: Path, threads: int) -> None:
    """Put one workload's rows in the folder's table, in place of its earlier ones, and redraw."""
    path = folder / "speed.csv"
    if path.exists():
        earlier = pd.read_csv(path)
        table = pd.concat([earlier[~earlier["workload"].isin(table["workload"])], table])
    table = table.sort_values("workload", key=lambda w: w.map(list(WORKLOADS).index), kind="stable")
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False, float_format="%.3f")
    draw(table, folder / "speed.png", threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--only", default="", help="a pattern for the contenders' names")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--limit", type=float, default=150, help="seconds for one contender")
    parser.add_argument("--out", type=Path, help="a folder for speed.csv and speed.png")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {sorted(unknown)}; choose from {list(WORKLOADS)}")
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    names = [n for n, c in CONTENDERS.items() if re.search(args.only, n) and c.available()]
    for workload in args.workloads or WORKLOADS:
        table = run(workload, names, args.threads, args.limit)
        print(table.to_string(index=False, float_format="{:.3f}".format), end="\n\n", flush=True)
        if args.out:
            record(table, args.out, args.threads)


if __name__ == "__main__":
    main()

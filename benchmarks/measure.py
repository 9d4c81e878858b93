"""Time one contender, in a process of its own. `benchmarks.speed` starts it.

It imports little of gpuirf, so that it also runs with an earlier release in that package's place.
Memory is read from /proc.
"""

import pickle
import re
import sys
from pathlib import Path
from typing import Any

from sklearn.metrics import accuracy_score, r2_score, roc_auc_score

from .clock import seconds
from .contenders import CONTENDERS, Settings

_WARM_UP_ROWS = 4000
_PREDICTED_ROWS = 200_000
_REPEAT_SECONDS = 2  # no further fit starts after so long
_SLOW_SECONDS = 5  # a fit that would take longer may be estimated


def resident_megabytes(field: str) -> float:
    [kilobytes] = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def measure(name: str, settings: Settings, data: Path, may_estimate: bool) -> dict[str, float]:
    """An estimate is the line through two small forests' times, so fixed costs count once."""
    contender = CONTENDERS[name]
    with data.open("rb") as file:
        (X, y, env), (holdout_X, holdout_y, _) = pickle.load(file)
    metric = r2_score if settings.regression else roc_auc_score if y.max() < 2 else accuracy_score

    def fit(model: Any, rows: slice = slice(None)) -> None:
        model.fit(X[rows], y[rows], **({"env": env[rows]} if contender.ours else {}))

    def predict(model: Any, X: Any) -> Any:
        return model.predict_proba(X)[:, 1] if metric is roc_auc_score else model.predict(X)

    model = contender.make(settings._replace(n_trees=2, max_depth=4))
    fit(model, slice(_WARM_UP_ROWS))
    predict(model, holdout_X)
    before = resident_megabytes("VmRSS")
    peaks: list[float] = []

    def time_fit(n_trees: int, repeats: int) -> float:
        nonlocal model
        model = contender.make(settings._replace(n_trees=n_trees))
        peaks.clear()
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here

        def fit_all() -> None:
            fit(model)
            peaks.append(resident_megabytes("VmHWM") - before)

        return seconds(fit_all, repeats, _REPEAT_SECONDS)

    if may_estimate:
        two = time_fit(2, repeats=1)
        n_trees = 10 if two < 1 else 6
        per_tree = (time_fit(n_trees, repeats=1) - two) / (n_trees - 2)
        fit_seconds = two + max(per_tree, 0) * (settings.n_trees - 2)
    if not may_estimate or fit_seconds <= _SLOW_SECONDS:
        n_trees, fit_seconds = settings.n_trees, time_fit(settings.n_trees, repeats=15)
    predict_seconds = seconds(lambda: predict(model, X[:_PREDICTED_ROWS]), budget=0.3)
    return {
        "fit_seconds": fit_seconds,
        "trees_timed": n_trees,
        "predict_seconds": predict_seconds * settings.n_trees / n_trees,
        "nodes": contender.mean_nodes(model),
        "holdout": metric(holdout_y, predict(model, holdout_X)),
        "peak_mb": peaks[0],
        "input_mb": X.nbytes / 1e6,
    }


def do(job: Path) -> None:
    """The file holds the arguments, and is given the result."""
    job.write_bytes(pickle.dumps(measure(*pickle.loads(job.read_bytes()))))


if __name__ == "__main__":
    do(Path(sys.argv[1]))

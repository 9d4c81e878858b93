"""Score every model, at its defaults, in environments that it was not trained on.

    python -m benchmarks.quality --data FOLDER --out benchmarks/results

Each seed draws a generated task again, and seeds the models. Other libraries take the matrix that
our trees see: categories ranked on the training rows, and NaN for what is missing.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gpuirf
from gpuirf.datasets import Rows
from gpuirf.model_selection import score_by_env

from .quality_tables import tables
from .reporting import markdown
from .tasks import GENERATED, REAL, REGRESSION, VARIANTS, Task

# From "Classifier" or "Regressor", the task and a seed, to a fitted model and its holdout.
Fit = Callable[[str, Task, int], tuple[Any, Rows]]


def ours(family: str, with_envs: bool = True, **params: Any) -> Fit:
    def fit(kind: str, task: Task, seed: int) -> tuple[Any, Rows]:
        train, holdout = task
        model = getattr(gpuirf, family + kind)(random_state=seed, **params)
        return model.fit(train.X, train.y, env=train.env if with_envs else None), holdout

    return fit


def encoded(kind: str, task: Task) -> Task:
    """The task as numbers, for another library."""
    stump = ours("InvariantRandomForest", n_estimators=1, max_depth=1, min_samples_env=0)
    reader, _ = stump(kind, task, 0)
    train, holdout = (r._replace(X=pd.DataFrame(reader.encode(r.X)).add_prefix("x")) for r in task)
    return train, holdout


def lightgbm(kind: str, task: Task, seed: int) -> tuple[Any, Rows]:
    import lightgbm

    train, holdout = encoded(kind, task)
    # One thread, as LightGBM's threads stall each other on a busy machine.
    model = getattr(lightgbm, "LGBM" + kind)(n_jobs=1, verbose=-1, random_state=seed)
    return model.fit(train.X, train.y), holdout


def anchorboosting(kind: str, task: Task, seed: int) -> tuple[Any, Rows]:
    from .anchors import AnchorClassifier, AnchorRegressor

    train, holdout = encoded(kind, task)
    model = AnchorRegressor() if kind == "Regressor" else AnchorClassifier()
    return model.fit(train.X, train.y, train.env), holdout


MODELS: dict[str, Fit] = {
    "plain": ours("InvariantRandomForest", invariance_penalty=0, min_samples_env=0),
    "stable": ours("StableForest"),
    "invariant": ours("InvariantRandomForest"),
    "invariant, 0": ours("InvariantRandomForest", min_samples_env=0),
    "time-robust": ours("TimeRobustForest"),
    "time-robust, 0": ours("TimeRobustForest", min_samples_env=0),
    "LightGBM": lightgbm,
    "booster": ours("StableBoosting"),
    "booster, no environments": ours("StableBoosting", with_envs=False),
    "anchorboosting": anchorboosting,
}
ON_VARIANTS = ("plain", "stable")
# Seeds matter most on a small real table, where they also cost least.
SMALL_ROWS, MORE_SEEDS = 5000, 6


def measure(name: str, task: Task, seed: int, models: list[str]) -> Iterator[dict[str, Any]]:
    """A row of the results file for each model."""
    regression, n_classes = name in REGRESSION, len(np.unique(task[0].y))
    for label in models:
        with warnings.catch_warnings(action="ignore", category=gpuirf.GpuirfWarning):
            model, holdout = MODELS[label]("Regressor" if regression else "Classifier", task, seed)
            scores = score_by_env(model, holdout.X, holdout.y, env=holdout.env).abs()
        yield {
            "task": name,
            "score": "MSE" if regression else "AUC" if n_classes == 2 else "accuracy",
            "model": label,
            "seed": seed,
            "mean": scores.mean(),
            "worst": scores.max() if regression else scores.min(),
            "features": task[0].X.shape[1],
            "dropped": len(getattr(model, "drop_reasons_", ())),
        }


def draws(name: str, data: Path | None, n_seeds: int) -> Iterator[Task]:
    """The task's rows for each seed, or nothing if its files are not at hand."""
    table, change = VARIANTS.get(name, (name, lambda task, seed: task))
    if name in GENERATED:
        yield from (GENERATED[name](random_state=seed) for seed in range(n_seeds))
    elif data is not None and (data / table).is_dir():
        task = REAL[table](data / table)
        n_seeds *= MORE_SEEDS if len(task[0].y) < SMALL_ROWS else 1
        yield from (change(task, seed) for seed in range(n_seeds))
    else:
        print(f"Skipped {name}, which needs --data with a subfolder {table}/.", file=sys.stderr)


def main() -> None:
    known = [*GENERATED, *REAL, *VARIANTS]
    parser = argparse.ArgumentParser(
        "python -m benchmarks.quality", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--data", type=Path, help="a folder with a subfolder for each real table")
    parser.add_argument("--out", type=Path, help="a folder for quality.csv")
    for flag, names in {"--tasks": known, "--models": list(MODELS)}.items():
        parser.add_argument(
            flag, nargs="+", choices=names, default=names, metavar="NAME", help="of %(choices)s"
        )
    parser.add_argument(
        "--seeds", type=int, default=3, help=f"default: 3; a small table gets {MORE_SEEDS} times"
    )
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error(f"--seeds {args.seeds} is not valid. It must be 1 or more.")
    if args.data is not None and not args.data.is_dir():
        parser.error(f"--data {args.data} is not a folder.")

    rows: list[dict[str, Any]] = []
    for name in args.tasks:
        models = [m for m in args.models if name not in VARIANTS or m in ON_VARIANTS]
        for seed, task in enumerate(draws(name, args.data, args.seeds)):
            print(f"Measuring {name}, seed {seed}", file=sys.stderr, flush=True)
            rows += measure(name, task, seed, models)
    if not rows:
        parser.error("Nothing was measured. Pass --data, or other --tasks.")
    results = pd.DataFrame(rows)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        results.to_csv(args.out / "quality.csv", index=False, float_format="%.6g")
    for title, table in tables(results).items():
        print(f"## {title}\n\n{markdown(*table)}\n")


if __name__ == "__main__":
    main()

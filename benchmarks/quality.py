"""Score every forest, at its defaults, in environments that it was not trained on.

    python -m benchmarks.quality --data FOLDER

Each seed draws a generated task again, and seeds the models. scikit-learn's forest has our trees,
depth and features per split; LightGBM is at its defaults. Both take the plain forest's `encode(X)`,
so they see the same numbers as our trees: categories ranked on the training rows, and NaN for what
is missing. Neither is told the environments.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import gpuirf
from gpuirf.datasets import Rows
from gpuirf.model_selection import score_by_env

from .reporting import print_table, with_spread, yes_or_no
from .tasks import GENERATED, REAL, REGRESSION, Task

MODELS = ["plain", "invariant", "time-robust", "stable", "scikit-learn", "LightGBM"]
AUC_FLOORS = {"synthetic d=20": 0.84, "synthetic d=5": 0.70, "light_tunnel": 0.94}
# How far the stable forest may trail the plain one: in AUC or accuracy, and as a share of MSE.
SLACK, MSE_SLACK = 0.01, 0.02
NOISE_COLUMNS = 10


@dataclass
class Result:
    """One task's measurements. The lists have an entry for each seed."""

    task: str
    metric: str = ""
    n_features: int = 0
    mean: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in MODELS})
    worst: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in MODELS})
    dropped: list[int] = field(default_factory=list)
    # At the first seed: how each change to the data moved the stable forest's mean score.
    moved: dict[str, float] = field(default_factory=dict)
    verdicts_changed: int = 0


def measure(name: str, draw: Callable[[int], Task], n_seeds: int) -> Result:
    result, regression = Result(name), name in REGRESSION
    for seed in range(n_seeds):
        train, holdout = draw(seed)
        for label, model, rows in _fit_all(train, holdout, regression, seed):
            scores = _scores(model, rows)
            result.mean[label].append(scores.mean())
            result.worst[label].append(scores.max() if regression else scores.min())
            if label == "stable":
                result.dropped.append(int((~model.features_kept_).sum()))
                if seed == 0:
                    _check_symmetries(result, model, train, holdout)
    result.metric = "MSE" if regression else "AUC" if len(set(train.y)) == 2 else "accuracy"
    result.n_features = train.X.shape[1]
    return result


def _fit_all(
    train: Rows, holdout: Rows, regression: bool, seed: int
) -> Iterator[tuple[str, Any, Rows]]:
    """Yield each model, fitted, with the holdout in the form that it takes."""
    kind = "Regressor" if regression else "Classifier"
    invariant, time_robust, stable = (
        getattr(gpuirf, family + kind)
        for family in ("InvariantRandomForest", "TimeRobustForest", "StableForest")
    )
    plain = invariant(invariance_penalty=0, min_samples_env=0)
    ours = {
        "plain": plain,
        "invariant": invariant(),
        "time-robust": time_robust(),
        "stable": stable(),
    }
    for label, forest in ours.items():
        forest.set_params(random_state=seed).fit(train.X, train.y, env=train.env)
        yield label, forest, holdout

    forest = RandomForestRegressor if regression else RandomForestClassifier
    matched = {name: getattr(plain, name) for name in ("n_estimators", "max_depth", "max_features")}
    peers = {
        "scikit-learn": forest(**matched, n_jobs=-1),
        # One thread, as LightGBM's threads stall each other on a busy machine.
        "LightGBM": getattr(lightgbm, "LGBM" + kind)(n_jobs=1, verbose=-1),
    }
    X, X_holdout = (pd.DataFrame(plain.encode(r.X)).add_prefix("x") for r in (train, holdout))
    for label, peer in peers.items():
        yield (
            label,
            peer.set_params(random_state=seed).fit(X, train.y),
            holdout._replace(X=X_holdout),
        )


def _scores(model: Any, rows: Rows) -> pd.Series:
    """AUC, accuracy or (positive) MSE in each environment."""
    return score_by_env(model, rows.X, rows.y, env=rows.env).abs()


def _check_symmetries(result: Result, model: Any, train: Rows, holdout: Rows) -> None:
    """Refit the stable forest on data changed in ways that should not matter."""

    def refit(rows: Rows) -> Any:
        return type(model)(**model.get_params()).fit(rows.X, rows.y, env=rows.env)

    regression, before = result.task in REGRESSION, result.mean["stable"][0]
    changes = {"negated": _negate_columns} | ({} if regression else {"swapped": _swap_labels})
    for label, change in changes.items():
        after = _scores(refit(change(train)), change(holdout)).mean()
        result.moved[label] = after / before - 1 if regression else after - before
    kept = model.features_kept_
    result.verdicts_changed = int(
        (refit(_add_noise(train)).features_kept_[: len(kept)] != kept).sum()
    )


def _negate_columns(rows: Rows) -> Rows:
    X = pd.DataFrame(rows.X).copy()
    for name in X.select_dtypes("number").columns[::2]:
        X[name] = -X[name]
    return rows._replace(X=X)


def _swap_labels(rows: Rows) -> Rows:
    return rows._replace(y=-rows.y.astype(np.int64))


def _add_noise(rows: Rows) -> Rows:
    # A stream of its own: a task's seed would give back the numbers that the task was made of.
    noise = np.random.default_rng([0, 1]).normal(size=(len(rows.y), NOISE_COLUMNS))
    X = pd.concat([pd.DataFrame(rows.X), pd.DataFrame(noise).add_prefix("noise ")], axis=1)
    return rows._replace(X=X.rename(columns=str))


def print_scores(results: list[Result], n_seeds: int) -> None:
    note = (
        f"Mean ± standard deviation over {n_seeds} seeds. Lower is better for MSE. LightGBM's "
        "defaults draw next to nothing at random, so on real tables its spread is about 0."
    )
    print_table(
        "Mean over the holdout environments",
        note,
        ["task", "score", *MODELS, "features dropped"],
        [[r.task, r.metric, *_cells(r, r.mean), _dropped(r)] for r in results],
    )
    print_table(
        "Worst holdout environment",
        "Tasks with one holdout environment are left out, as their worst is their mean.",
        ["task", "score", *MODELS],
        [[r.task, r.metric, *_cells(r, r.worst)] for r in results if r.worst != r.mean],
    )


def _cells(result: Result, scores: dict[str, list[float]]) -> list[str]:
    digits = 0 if np.mean(scores["plain"]) >= 1000 else 3
    return [with_spread(scores[name], digits) for name in MODELS]


def _dropped(result: Result) -> str:
    low, high = min(result.dropped), max(result.dropped)
    return f"{low if low == high else f'{low}–{high}'} of {result.n_features}"


def print_targets(results: list[Result]) -> None:
    print_table(
        "The stable forest's targets",
        "By the mean over holdout environments and seeds.",
        ["task", "target", "measured", "met"],
        [
            [result.task, target, measured, yes_or_no(met)]
            for result in results
            for target, measured, met in _targets(result)
        ],
    )


def _targets(result: Result) -> Iterator[tuple[str, str, bool]]:
    mean = {name: float(np.mean(scores)) for name, scores in result.mean.items()}
    stable = mean["stable"]
    if result.task in AUC_FLOORS:
        floor = AUC_FLOORS[result.task]
        yield f"AUC ≥ {floor:.2f}", f"{stable:.4f}", stable >= floor
    elif result.metric != "MSE":
        lead = stable - mean["plain"]
        yield f"{result.metric} − plain's ≥ −{SLACK}", f"{lead:+.4f}", lead >= -SLACK
    else:
        ratio = stable / mean["plain"]
        yield f"MSE / plain's ≤ {1 + MSE_SLACK}", f"{ratio:.3f}", ratio <= 1 + MSE_SLACK
        if result.task in GENERATED:
            ratio = stable / mean["invariant"]
            yield "MSE / invariant's < 1", f"{ratio:.3f}", ratio < 1


def print_symmetries(results: list[Result]) -> None:
    rows = []
    for r in results:
        form, slack = ("+.2%", MSE_SLACK) if r.metric == "MSE" else ("+.4f", SLACK)
        moved = [format(r.moved[k], form) if k in r.moved else "" for k in ("negated", "swapped")]
        met = max(map(abs, r.moved.values())) <= slack and not r.verdicts_changed
        rows.append([r.task, *moved, r.verdicts_changed, yes_or_no(met)])
    print_table(
        "Changes that should not matter",
        "How the stable forest's mean score moves, at the first seed, when every other numeric "
        "column is negated and when the labels' order is reversed; and how many columns are kept "
        f"or dropped differently beside {NOISE_COLUMNS} more of noise. Ties and bin edges may move "
        f"a score, so met means no changed verdict and no move beyond {SLACK}, or {MSE_SLACK:.0%} "
        "of MSE.",
        ["task", "columns negated", "labels swapped", "verdicts changed", "met"],
        rows,
    )


def _source(name: str, data: Path) -> Callable[[int], Task]:
    """A function from a seed to the task's rows."""
    if name in GENERATED:
        return lambda seed: GENERATED[name](random_state=seed)
    task = REAL[name](data / name)
    return lambda seed: task


def main() -> None:
    known = [*GENERATED, *REAL]
    parser = argparse.ArgumentParser(
        "python -m benchmarks.quality", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--data", type=Path, help="a folder with a subfolder for each real table")
    parser.add_argument(
        "--tasks", nargs="+", choices=known, default=known, metavar="TASK", help="of %(choices)s"
    )
    parser.add_argument("--seeds", type=int, default=5, help="default: %(default)s")
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error(f"--seeds {args.seeds} is not valid. It must be 1 or more.")
    if args.data is not None and not args.data.is_dir():
        parser.error(f"--data {args.data} is not a folder.")

    results = []
    for name in args.tasks:
        if name in REAL and (args.data is None or not (args.data / name).is_dir()):
            print(f"Skipped {name}, which needs --data with a subfolder {name}/.\n")
            continue
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        results.append(measure(name, _source(name, args.data), args.seeds))
    if results:
        print_scores(results, args.seeds)
        print_targets(results)
        print_symmetries(results)


if __name__ == "__main__":
    main()

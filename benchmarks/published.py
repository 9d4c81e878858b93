"""Repeat the published experiments, and print our figures beside theirs.

    python -m benchmarks.published [experiment ...] --data FOLDER [--out FOLDER]

"The paper" is Liao, Wu and Yan (2024), and "the post" is Moneda (2024).
See docs/results/published.md.
Seeds 0 to 4 each draw the generated rows and seed the forests.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpuirf import (
    InvariantRandomForestClassifier,
    InvariantRandomForestRegressor,
    TimeRobustForestClassifier,
    datasets,
    penalty_path,
)
from gpuirf.datasets import Rows
from gpuirf.model_selection import score_by_env

from .reporting import Table, print_table, with_spread, yes_or_no

SEEDS = range(5)
PLAIN = {"invariance_penalty": 0, "min_samples_env": 0}


def penalty_table() -> Table:
    published = {1: (0.918, 0.567), 5: (0.885, 0.598), 10: (0.876, 0.610)}
    tolerance = 0.025
    scores = []
    for seed in SEEDS:
        train, holdout = datasets.make_classification_task(5000, 5, random_state=seed)
        forest = InvariantRandomForestClassifier(
            50, max_depth=10, max_features=1.0, min_samples_env=1, random_state=seed
        )
        path = penalty_path(forest, train.X, train.y, env=train.env, penalties=published)
        scores.append([(_pooled(model, train), _pooled(model, holdout)) for model in path])
    rows = []
    for (penalty, theirs), ours in zip(published.items(), np.swapaxes(scores, 0, 1), strict=True):
        close = np.abs(ours.mean(axis=0) - theirs).max() <= tolerance
        train_cells, holdout_cells = (_beside(ours[:, i], theirs[i]) for i in (0, 1))
        rows.append([penalty, *train_cells, *holdout_cells, yes_or_no(close)])
    return _shown(
        "The penalty table",
        "d=5, 5,000 rows per environment, 50 trees, depth 10, all features, `min_samples_env=1`.",
        ["λ", "train AUC", "the post", "holdout AUC", "the post", f"within {tolerance}"],
        rows,
    )


def comparison() -> Table:
    careful = {"min_samples_env": 10, "min_impurity_decrease": 1e-4}
    invariant, time_robust = InvariantRandomForestClassifier, TimeRobustForestClassifier
    forests = {
        "RF": (invariant(50, invariance_penalty=0, max_depth=15, min_samples_env=5), 0.342),
        "TRF": (time_robust(50, env_criterion="max", max_depth=10).set_params(**careful), 0.610),
        "IRF": (invariant(50, invariance_penalty=1000, max_depth=15).set_params(**careful), 0.717),
    }
    tolerance = 0.035
    tasks = [datasets.make_classification_task(5000, 20, random_state=seed) for seed in SEEDS]
    rows = []
    for name, (forest, theirs) in forests.items():
        ours = [
            _pooled(_fit(forest, train, seed), holdout)
            for seed, (train, holdout) in zip(SEEDS, tasks, strict=True)
        ]
        close = abs(np.mean(ours) - theirs) <= tolerance
        rows.append([name, *_beside(ours, theirs), yes_or_no(close)])
    return _shown(
        "Three forests compared",
        "d=20, 5,000 rows per environment, 50 trees, √features.",
        ["forest", "holdout AUC", "the post", f"within {tolerance}"],
        rows,
    )


def penalty_curve() -> Table:
    """The post's `min_samples_env` is not known for this curve, so its whole grid is shown."""
    penalties, minimums = [0, 0.01, 0.1, 1, 10, 100, 1e3, 1e4, 1e6, 1e21], [1, 5, 10, 100]
    scores = np.empty((len(penalties), len(minimums), len(SEEDS)))
    for seed in SEEDS:
        train, holdout = datasets.make_classification_task(10_000, 20, random_state=seed)
        for column, minimum in enumerate(minimums):
            forest = InvariantRandomForestClassifier(
                10, max_depth=10, min_samples_env=minimum, random_state=seed
            )
            path = penalty_path(forest, train.X, train.y, env=train.env, penalties=penalties)
            scores[:, column, seed] = [_pooled(model, holdout) for model in path]
    return _shown(
        "The penalty curve",
        "Holdout AUC at d=20, 10,000 rows per environment, 10 trees, depth 10, √features. "
        "The post's climbs from about 0.33, levels off past λ=1000 and reaches 0.80.",
        ["λ", *(f"`min_samples_env={minimum}`" for minimum in minimums)],
        [[f"{p:g}", *map(with_spread, row)] for p, row in zip(penalties, scores, strict=True)],
    )


def regression() -> Table:
    plain = InvariantRandomForestRegressor(50, max_depth=20).set_params(**PLAIN)
    invariant = InvariantRandomForestRegressor(
        50, max_depth=20, invariance_penalty=10, min_samples_env=1
    )
    rows = []
    for d, theirs, ceiling in [(5, 0.847, 0.92), (20, 0.934, None)]:
        errors = []
        for seed in SEEDS:
            train, holdout = datasets.make_regression_task(1000, d, random_state=seed)
            errors.append([-_pooled(_fit(f, train, seed), holdout) for f in (plain, invariant)])
        before, after = np.transpose(errors)
        ratio = after / before
        verdict = f"under {ceiling}: {yes_or_no(ratio.mean() < ceiling)}" if ceiling else "none"
        rows.append(
            [d, with_spread(before, 2), with_spread(after, 2), *_beside(ratio, theirs), verdict]
        )
    return _shown(
        "Regression",
        "Holdout MSE with 1,000 rows per environment, 50 trees, depth 20, all features.",
        ["d", "plain", "λ=10", "ratio", "the paper", "target"],
        rows,
    )


def financial(data: Path) -> Table:
    forests = {
        "plain": (InvariantRandomForestClassifier().set_params(**PLAIN), 0.726, 0.69),
        "λ=1": (
            InvariantRandomForestClassifier(invariance_penalty=1, min_samples_env=1),
            0.715,
            0.64,
        ),
    }
    train, holdout = datasets.load_financial(data / "financial")
    rows = []
    for name, (forest, theirs, floor) in forests.items():
        by_year = [
            score_by_env(_fit(forest, train, seed), holdout.X, holdout.y, env=holdout.env)
            for seed in SEEDS
        ]
        in_2017, in_2018 = ([scores[year] for scores in by_year] for year in (2017, 2018))
        verdict = f"above {floor}: {yes_or_no(np.mean(in_2018) > floor)}"
        rows.append([name, with_spread(in_2017), *_beside(in_2018, theirs), verdict])
    return _shown(
        "Financial indicators",
        f"Trained on 2014–16, {train.X.shape[1]} features, 100 trees, depth 10, √features. "
        "The post used the uncleaned files.",
        ["forest", "2017 AUC", "2018 AUC", "the post, 2018", "target"],
        rows,
    )


GENERATED: dict[str, Callable[[], Table]] = {
    "table": penalty_table,
    "comparison": comparison,
    "curve": penalty_curve,
    "regression": regression,
}
REAL: dict[str, Callable[[Path], Table]] = {"financial": financial}


def _shown(title: str, note: str, header: list[str], rows: list[list[Any]]) -> Table:
    print_table(title, note, header, rows)
    return header, rows


def _fit(forest: Any, train: Rows, seed: int) -> Any:
    return forest.set_params(random_state=seed).fit(train.X, train.y, env=train.env)


def _pooled(model: Any, rows: Rows) -> float:
    """AUC, or negative MSE, over all the rows as if they were one environment."""
    return float(score_by_env(model, rows.X, rows.y, env=np.zeros(len(rows.y))).iloc[0])


def _beside(ours: Any, theirs: float) -> list[str]:
    return [with_spread(ours), f"{theirs:.3f}"]


def main() -> None:
    known = [*GENERATED, *REAL]
    parser = argparse.ArgumentParser(
        "python -m benchmarks.published", description=__doc__.splitlines()[0]
    )
    parser.add_argument("experiments", nargs="*", help=f"any of {', '.join(known)}; default: all")
    parser.add_argument("--data", type=Path, help="a folder with the subfolder financial/")
    parser.add_argument("--out", type=Path, help="a folder for published.json")
    args = parser.parse_args()
    chosen = args.experiments or known
    for name in chosen:
        if name not in known:
            parser.error(f"there is no experiment {name!r}. Choose from {', '.join(known)}.")
        if name in REAL and args.data is not None and not (args.data / name).is_dir():
            parser.error(f"{args.data} has no subfolder {name}/. Put the yearly files there.")
    results = {}
    for name in chosen:
        if name in GENERATED:
            results[f"published {name}"] = GENERATED[name]()
        elif args.data is None:
            print(f"Skipped {name}, which needs --data.\n")
        else:
            results[f"published {name}"] = REAL[name](args.data)
    if args.out:
        text = json.dumps(results, indent=1, ensure_ascii=False)
        (args.out / "published.json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main()

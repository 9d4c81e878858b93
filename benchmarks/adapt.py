"""What 10, 50 and 500 labelled rows of a new environment are worth.

    python -m benchmarks.adapt --data FOLDER --seeds 1 --out benchmarks/results

A model is fitted to up to 3,000 training rows. It is then given rows of the largest holdout
environment, and scored on up to 1,500 others of it by squared error (of the probabilities, for
classes). An environment of under 650 rows has no figure at 500. Errors are means over five sets of
10 or 50 new rows, but the two methods that fit from nothing get only the first set.

ensemble, booster, stable forest: `gpuirf.adapt` of that model.
refitted: the booster, fitted again to its training rows and the new ones as one more environment.
new rows alone: the booster, fitted to the new rows alone.
init_model: LightGBM's default model, with 20 more rounds on the new rows.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

import gpuirf
from gpuirf.datasets import Rows

from .models import MODELS, Case
from .recording import Row, arguments, record
from .reporting import Table, print_tables
from .tasks import REAL, SHAPING, load

SIZES = 10, 50, 500
_TRAINING_ROWS, _SCORED_ROWS, _LEAST_SCORED_ROWS = 3000, 1500, 150
_MORE_ROUNDS = 20
_MARGIN = 0.03  # a change in squared error of this much is a gain or a harm

# From a table to its predictions, or to the probability of each of the first model's classes.
Predictor = Callable[[pd.DataFrame], Any]


def _predictor(model: Any, first: Any) -> Predictor:
    if not is_classifier(model):
        return model.predict
    return lambda X: model.predict_proba(X) @ (model.classes_[:, None] == first.classes_)


def _adapted(model: Any, train: Rows, new: Rows) -> Predictor:
    return _predictor(gpuirf.adapt(model, new.X, new.y), model)


def _refitted(model: Any, train: Rows, new: Rows) -> Predictor:
    order = np.unique(train.env, return_inverse=True)[1]
    env = np.r_[order, np.full(len(new.y), order.max() + 1)]
    X = pd.concat([train.X, new.X])
    return _predictor(clone(model).fit(X, np.r_[train.y, new.y], env=env), model)


def _alone(model: Any, train: Rows, new: Rows) -> Predictor:
    return _predictor(clone(model).set_params(ordered=False).fit(new.X, new.y), model)


def _continued(model: Any, train: Rows, new: Rows) -> Predictor:
    """Through `lightgbm.train`, as the estimators number only the classes that the rows have."""
    import lightgbm

    y = np.searchsorted(model.classes_, new.y) if is_classifier(model) else new.y
    rows, first = lightgbm.Dataset(new.X, y, free_raw_data=False), model.booster_
    settings = first.params | {"num_iterations": _MORE_ROUNDS}
    more: Any = lightgbm.train(settings, rows, init_model=first)
    if is_classifier(model) and len(model.classes_) == 2:
        return lambda X: np.c_[1 - (share := more.predict(X)), share]
    return more.predict


# Each method's first model, how it learns from new rows, and on how many sets of them at most.
METHODS = {
    "ensemble": ("ensemble", _adapted, 5),
    "booster": ("booster", _adapted, 5),
    "stable forest": ("stable forest", _adapted, 5),
    "refitted": ("booster", _refitted, 1),
    "new rows alone": ("booster", _alone, 1),
    "init_model": ("LightGBM", _continued, 5),
}


def _take(rows: Rows, some: Any) -> Rows:
    return Rows(rows.X.iloc[some], rows.y[some], rows.env[some])


def _fit(case: Case, label: str) -> tuple[Any, Rows]:
    fit, holdout = MODELS[label](case)
    return fit(), holdout


def _error(predict: Predictor, first: Any, rows: Rows) -> float:
    observed = rows.y[:, None] == first.classes_ if is_classifier(first) else rows.y
    return float(np.square(predict(rows.X) - observed).sum() / len(rows.y))


def measure(
    name: str, methods: Sequence[str], data: Path, seed: int, threads: int
) -> Iterator[Row]:
    rng, (train, holdout) = np.random.default_rng(seed), load(name, data)
    train = _take(train, np.sort(rng.permutation(len(train.y))[:_TRAINING_ROWS]))
    known = REAL[name].regression | np.isin(holdout.y, train.y)
    largest = holdout.env == pd.Series(holdout.env).value_counts().index[0]
    order = rng.permutation(np.flatnonzero(known & largest))
    enough = len(order) >= max(SIZES) + _LEAST_SCORED_ROWS
    pool, rest = np.split(order, [max(SIZES) if enough else len(order) // 2])
    fit = cache(partial(_fit, Case(name, (train, holdout), seed, threads)))
    for method in methods:
        label, learn, n_sets = METHODS[method]
        first, holdout = fit(label)
        scored = _take(holdout, rest[:_SCORED_ROWS])
        before = _error(_predictor(first, first), first, scored)
        for size in (size for size in SIZES if size <= len(pool)):
            sets = pool[: len(pool) // size * size].reshape(-1, size)[:n_sets]
            learned = (learn(first, train, _take(holdout, some)) for some in sets)
            after = np.mean([_error(predict, first, scored) for predict in learned])
            keys = {"task": name, "method": method, "seed": seed, "rows": size}
            yield keys | {"before": before, "after": after}


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """Changes in squared error from the method's own first model."""
    sums = results.groupby(["method", "rows", "task"])[["before", "after"]].sum()
    change = sums["after"] / sums["before"] - 1
    held_back = ~change.index.get_level_values("task").isin(SHAPING)
    parts = {"adapt": change, "adapt, held back": change[held_back]}
    found = {name: _summary(part) for name, part in parts.items() if len(part)}
    first = next(method for method in METHODS if method in change.index)
    by_table = change[first].unstack("rows").reindex(list(REAL)).dropna(how="all")
    shown = by_table.map("{:+.0%}".format, na_action="ignore").fillna("")
    header = ["table", *(f"{first}, {size} rows" for size in shown)]
    return found | {"adapt, by table": (header, shown.reset_index().to_numpy().tolist())}


def _summary(change: pd.Series) -> Table:
    """For each method and size: the median over tables, the tables by outcome, and the worst."""
    rows = [
        [
            size,
            method,
            f"{own.median():+.1%}",
            f"{(own < -_MARGIN).sum()} of {len(own)}",
            (own > _MARGIN).sum(),
            f"{own.max():+.1%}",
        ]
        for size in SIZES
        for method in METHODS
        if len(own := change.get((method, size), []))
    ]
    outcomes = [f"{word} by over {_MARGIN:.0%}" for word in ("better", "worse")]
    return ["new rows", "method", "median change in error", *outcomes, "worst table"], rows


def main() -> None:
    args = arguments("adapt", __doc__, tasks=list(REAL), methods=list(METHODS))
    rows = (
        row
        for name in args.tasks
        for seed in range(args.seeds)
        for row in measure(name, args.methods, args.data, seed, args.threads)
    )
    print_tables(tables(record(rows, args.file, ["task", "method"], args.threads)))


if __name__ == "__main__":
    main()

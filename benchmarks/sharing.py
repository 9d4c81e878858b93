"""What growing forests together saves, on 2 threads: python -m benchmarks.sharing."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterGrid

from gpuirf import (
    GpuirfWarning,
    InvariantRandomForestClassifier,
    datasets,
    penalty_path,
    penalty_sweep,
)
from gpuirf.datasets import Rows
from gpuirf.model_selection import EnvGridSearchCV, EnvKFold, score_by_env

from .clock import seconds
from .reporting import Table, markdown

_RESULTS = Path(__file__).parent / "results" / "sharing.csv"
_forest = partial(InvariantRandomForestClassifier, backend="cpu", n_jobs=2, random_state=0)
_GRID = {
    "max_depth": [1, 5, 10, 15],
    "min_impurity_decrease": [0, 1e-4],
    "min_samples_env": [1, 5, 10, 100],
    "invariance_penalty": [0, 1, 10, 1e3, 1e4],
}


class Timing(NamedTuple):
    work: str
    fits: int
    seconds_apart: float  # for a path or a sweep, the fits alone
    seconds_together: float


def path_and_sweep(n_penalties: int) -> Iterator[Timing]:
    train, holdout = datasets.make_classification_task(25_000, 20, random_state=0)
    forest, penalties = _forest(20, min_samples_env=5), np.logspace(-2, 4, n_penalties)
    data = {"X": train.X, "y": train.y, "env": train.env}
    path = partial(penalty_path, forest, **data, penalties=penalties)
    sweep = partial(penalty_sweep, forest, **data, penalties=penalties, holdout=holdout)
    swept = sweep().summary()["mean"][1:].tolist()  # which also compiles
    models = [clone(forest).set_params(invariance_penalty=p) for p in penalties]
    apart = seconds(lambda: [model.fit(**data) for model in models], 1)
    alone = [score_by_env(model, holdout.X, holdout.y, env=holdout.env).item() for model in models]
    np.testing.assert_array_equal(swept, alone)
    yield Timing("path", n_penalties, apart, seconds(path))
    yield Timing("scored sweep", n_penalties, apart, seconds(sweep))


def _naive_search(forest: Any, rows: Rows) -> list[float]:
    X, y, env = rows
    worst = []
    for params in ParameterGrid(_GRID):
        scores = []
        for train, test in EnvKFold(5).split(X, y, env):
            model = clone(forest).set_params(**params).fit(X[train], y[train], env=env[train])
            share = model.predict_proba(X[test])[:, 1]
            scores.append(
                [roc_auc_score(y[test][m], share[m]) for m in (env[test] == e for e in (0, 1))]
            )
        worst.append(np.mean(scores, axis=0).min())
    return worst


def search() -> Timing:
    train, _ = datasets.make_classification_task(5000, 20, random_state=0)
    ours, expected = EnvGridSearchCV(_forest(20), _GRID, cv=EnvKFold(5), refit=False), []
    together = seconds(lambda: ours.fit(train.X, train.y, env=train.env), 1)
    apart = seconds(lambda: expected.extend(_naive_search(_forest(20), train)), 1)
    np.testing.assert_allclose(ours.cv_results_["worst_test_score"], expected, rtol=1e-12)
    return Timing("search", len(expected) * ours.n_splits_, apart, together)


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """The docs' table, from a results file."""
    header = ["work", "fits", "seconds apart", "together", "speed-up", "cost in mean fits"]
    rows = []
    for work, fits, apart, together in results.to_numpy():
        times = f"{apart:.1f}", f"{together:.1f}"
        rows.append(
            [work, fits, *times, f"{apart / together:.1f}×", f"{fits * together / apart:.0f}"]
        )
    return {"sharing": (header, rows)}


def main(file: Path = _RESULTS) -> None:
    warnings.filterwarnings("ignore", category=GpuirfWarning)  # the grid stunts some forests
    results = pd.DataFrame([*path_and_sweep(32), *path_and_sweep(128), search()]).round(3)
    results.to_csv(file, index=False)
    print(markdown(*tables(results)["sharing"]))


if __name__ == "__main__":
    main()

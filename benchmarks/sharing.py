"""What growing forests together saves, on 2 threads: python -m benchmarks.sharing."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterGrid

from gpuirf import InvariantRandomForestClassifier, datasets, penalty_path
from gpuirf.datasets import Rows
from gpuirf.model_selection import EnvGridSearchCV, EnvKFold

from .clock import seconds

_forest = partial(InvariantRandomForestClassifier, backend="cpu", n_jobs=2, random_state=0)
_GRID = {
    "max_depth": [1, 5, 10, 15],
    "min_impurity_decrease": [0, 1e-4],
    "min_samples_env": [1, 5, 10, 100],
    "invariance_penalty": [0, 1, 10, 1e3, 1e4],
}


def _report(what: str, apart: float, together: float) -> None:
    print(
        f"{what}: {apart:.1f} s apart, {together:.1f} s together, {apart / together:.1f}×",
        flush=True,
    )


def path(n_penalties: int) -> None:
    train, _ = datasets.make_classification_task(25_000, 20, random_state=0)
    forest, penalties = _forest(20, min_samples_env=5), np.logspace(-2, 4, n_penalties)
    data = {"X": train.X, "y": train.y, "env": train.env}
    clone(forest).fit(**data)
    apart = seconds(
        lambda: [clone(forest).set_params(invariance_penalty=p).fit(**data) for p in penalties], 1
    )
    _report(
        f"{n_penalties} penalties",
        apart,
        seconds(lambda: penalty_path(forest, **data, penalties=penalties)),
    )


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


def search() -> None:
    train, _ = datasets.make_classification_task(5000, 20, random_state=0)
    ours, expected = EnvGridSearchCV(_forest(50), _GRID, refit=False), []
    together = seconds(lambda: ours.fit(train.X, train.y, env=train.env), 1)
    apart = seconds(lambda: expected.extend(_naive_search(_forest(50), train)), 1)
    np.testing.assert_allclose(ours.cv_results_["worst_test_score"], expected, rtol=1e-12)
    _report(f"a search over {len(expected)} candidates and 5 folds", apart, together)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*trees have no split")
    path(32)
    path(128)
    search()

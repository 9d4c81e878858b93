"""The models whose quality is judged: at their defaults, each given a table as it asks for one."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gpuirf
from gpuirf.datasets import Rows

from .tasks import IN_TIME, REGRESSION, Task


class Case(NamedTuple):
    """What a model is fitted to, and how."""

    name: str
    task: Task
    seed: int
    threads: int

    @property
    def kind(self) -> str:
        return "Regressor" if self.name in REGRESSION else "Classifier"


# A call that only fits a model, so that it can be timed, and the holdout as that model takes it.
Prepared = tuple[Callable[..., Any], Rows]


def ours(family: str, case: Case, **params: Any) -> Prepared:
    train, holdout = case.task
    estimator = getattr(gpuirf, family + case.kind)
    model = estimator(backend="cpu", n_jobs=case.threads, random_state=case.seed, **params)
    if case.name in IN_TIME and "ordered" in model.get_params():
        model.set_params(ordered=True)  # as a user must, where periods are whole numbers
    return partial(model.fit, train.X, train.y, env=train.env), holdout


def lightgbm(case: Case, period: bool = False, **params: Any) -> Prepared:
    """With `period`, that is one more column, and the holdout is predicted as of the last one."""
    import lightgbm

    train, holdout = with_categories(case.task)
    if period:
        rank = np.unique(train.env, return_inverse=True)[1]
        train.X["period"], holdout.X["period"] = rank, rank.max()
    estimator = getattr(lightgbm, "LGBM" + case.kind)
    model = estimator(n_jobs=case.threads, random_state=case.seed, verbose=-1, **params)
    return partial(model.fit, train.X, train.y), holdout


def catboost(case: Case) -> Prepared:
    import catboost

    train, holdout = with_categories(case.task)
    labels = list(train.X.select_dtypes("category"))
    for X in train.X, holdout.X:
        X[labels] = X[labels].astype(object).map(str)  # it refuses a missing category
    model = getattr(catboost, "CatBoost" + case.kind)(
        cat_features=labels,
        thread_count=case.threads,
        random_seed=case.seed,
        allow_writing_files=False,
        verbose=False,
    )
    return partial(model.fit, train.X, train.y), holdout


def with_categories(task: Task) -> Task:
    """A copy with text as pandas categories, and column names that every library accepts."""
    X = pd.concat([pd.DataFrame(rows.X) for rows in task], keys=[0, 1])
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    X.columns = [f"x{position}" for position in range(X.shape[1])]
    return task[0]._replace(X=X.loc[0].copy()), task[1]._replace(X=X.loc[1].copy())


MODELS: dict[str, Callable[..., Prepared]] = {
    "ensemble": partial(ours, "StableEnsemble"),
    "booster": partial(ours, "StableBoosting"),
    "stable forest": partial(ours, "StableForest"),
    "plain forest": partial(ours, "InvariantRandomForest", invariance_penalty=0),
    "invariant forest": partial(ours, "InvariantRandomForest"),
    "LightGBM": lightgbm,
    "LightGBM with the period": partial(lightgbm, period=True),
    "CatBoost": catboost,
}

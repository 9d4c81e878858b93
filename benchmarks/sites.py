"""What the environment is worth at prediction.

    python -m benchmarks.sites --data FOLDER --seeds 1 --out benchmarks/results

known: on the tables of sites, the last quarter of each training site's rows is held out. The
    ensemble with `known_envs` meets LightGBM with the site as a category, and GPBoost with a random
    intercept for it. GPBoost has no model for more than two classes.
aligned: on every table, the ensemble with `align_envs` is adapted to each holdout environment from
    its rows without their labels, and meets the same ensemble unadapted.

Large tables are cut to 30,000 rows on each side.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

import gpuirf
from gpuirf.datasets import Rows

from .models import Case, lightgbm, ours, with_categories
from .quality_tables import GROUPS, leads, tally
from .recording import Row, arguments, record
from .reporting import Table, print_tables
from .tasks import IN_TIME, REAL, cut, load, score

KNOWN, USUAL, PEER, MIXED = "known_envs", "the usual ensemble", "LightGBM with the site", "GPBoost"
ALIGNED, UNADAPTED = "adapted without labels", "unadapted"
PAIRS = (KNOWN, PEER), (KNOWN, MIXED), (KNOWN, USUAL), (ALIGNED, UNADAPTED)


class _BySite(BaseEstimator):
    """Predictions that were made elsewhere, looked up by row, so that `score` can judge them."""

    def __init__(self, predictions: Any, classes: Any) -> None:
        self.predictions, self.classes = predictions, classes
        self.classes_ = classes


class _Means(RegressorMixin, _BySite):
    def predict(self, X: Any) -> Any:
        return self.predictions[X[:, 0]]


class _Chances(ClassifierMixin, _BySite):
    def predict_proba(self, X: Any) -> Any:
        return self.predictions[X[:, 0]]

    def predict(self, X: Any) -> Any:
        return self.classes[self.predict_proba(X).argmax(axis=1)]


def _judge(predictions: Any, classes: Any, rows: Rows) -> float:
    model = (_Means if classes is None else _Chances)(predictions, classes)
    return score(model, rows._replace(X=np.arange(len(rows.y))[:, None]))


def _predict(model: Any, X: Any, **options: Any) -> Any:
    return getattr(model, "predict_proba", model.predict)(X, **options)


def _gpboost(case: Case, classes: Any) -> Any:
    """At LightGBM's defaults: 100 rounds at a rate of 0.1."""
    import gpboost

    train, held = with_categories(case.task)
    sites = pd.factorize(np.r_[train.env, held.env])[0]
    likelihood = "gaussian" if classes is None else "bernoulli_probit"
    effects = gpboost.GPModel(group_data=sites[: len(train.y)], likelihood=likelihood)
    y = train.y if classes is None else train.y == classes[1]
    settings = {"verbose": -1, "num_threads": case.threads}
    model = gpboost.train(settings, gpboost.Dataset(train.X, 1.0 * y), 100, gp_model=effects)
    mean = model.predict(held.X, group_data_pred=sites[len(train.y) :])["response_mean"]
    return mean if classes is None else np.c_[1 - mean, mean]


def known(case: Case, models: Sequence[str]) -> Iterator[tuple[str, float]]:
    X, y, env = case.task[0]
    late = pd.Series(env).groupby(env).cumcount() >= 0.75 * pd.Series(env).groupby(env).transform(
        "size"
    )
    train, held = (Rows(X[own.to_numpy()], y[own], env[own]) for own in (~late, late))
    case = case._replace(task=(train, held))
    model = ours("StableEnsemble", case, known_envs=True)[0]()
    classes = getattr(model, "classes_", None)
    yield KNOWN, _judge(_predict(model, held.X, env=held.env), classes, held)
    yield USUAL, score(model, held)
    if PEER in models:
        a, b = (own._replace(X=own.X.assign(site=own.env.astype(str))) for own in case.task)
        fit, with_site = lightgbm(case._replace(task=(a, b)))
        yield PEER, score(fit(), with_site)
    if MIXED in models and (classes is None or len(classes) == 2):
        yield MIXED, _judge(_gpboost(case, classes), classes, held)


def aligned(case: Case, models: Sequence[str]) -> Iterator[tuple[str, float]]:
    fit, holdout = ours("StableEnsemble", case, align_envs=True)
    model = fit()
    predictions = _predict(model, holdout.X)
    yield UNADAPTED, score(model, holdout)
    for env in np.unique(holdout.env):
        X = holdout.X[holdout.env == env]
        predictions[holdout.env == env] = _predict(gpuirf.adapt(model, X), X)
    yield ALIGNED, _judge(predictions, getattr(model, "classes_", None), holdout)


def run(args: Any) -> Iterator[Row]:
    for name in args.tasks:
        task = cut(load(name, Path(args.data)))
        parts = [known] * ("known" in args.parts and name not in IN_TIME)
        for seed in range(args.seeds):
            for part in parts + [aligned] * ("aligned" in args.parts):
                for label, found in part(Case(name, task, seed, args.threads), args.peers):
                    yield {"task": name, "model": label, "seed": seed, "score": found}


def tables(results: pd.DataFrame) -> dict[str, Table]:
    rows = []
    for model, rival in PAIRS:
        if len(lead := leads(results, model, rival, REAL)):
            held_back = leads(results, model, rival, GROUPS["held back"])
            counts = [
                "{wins}–{losses} of {tables}".format(**tally(own)) if len(own) else ""
                for own in (lead, held_back)
            ]
            worst = "{worst}, {worst table}".format_map(tally(lead))
            rows.append([model, rival, *counts, tally(lead)["median"], (lead >= 0.05).sum(), worst])
    header = ["wins–losses", "held back", "median lead", "leads of 0.05 or more", "worst lead"]
    return {"sites": (["model", "against", *header], rows)}


def main() -> None:
    args = arguments(
        "sites", __doc__, tasks=list(REAL), parts=["known", "aligned"], peers=[PEER, MIXED]
    )
    print_tables(tables(record(run(args), args.file, ["task", "model"], args.threads)))


if __name__ == "__main__":
    main()

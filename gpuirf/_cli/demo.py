"""`gpuirf demo`. It needs no extra."""

from argparse import ArgumentParser, Namespace
from time import perf_counter

from sklearn.base import clone

import gpuirf
from gpuirf.datasets import make_classification_task
from gpuirf.model_selection import score_by_env

from . import flags

_ROWS_PER_ENV, _D, _TREES = 5000, 20, 50


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_backend(parser)


def demo(args: Namespace) -> None:
    """Compare the models on a synthetic task."""
    shared = {"n_estimators": _TREES, "backend": args.backend, "random_state": 0}
    invariant = gpuirf.InvariantRandomForestClassifier
    forests = {
        "plain": invariant(invariance_penalty=0, min_samples_env=0, **shared),
        "invariant": invariant(invariance_penalty=1000, min_samples_env=10, **shared),
        "stable": gpuirf.StableForestClassifier(**shared),
    }
    train, holdout = make_classification_task(_ROWS_PER_ENV, _D, random_state=0)
    print(
        f"The synthetic task of Liao, Wu and Yan: {len(train.y):,} rows from two environments.\n"
        f"{_D} features are stable, and {_D} reverse their effect in the holdout environment.\n\n"
        "Warming up; the first run compiles, which can take a minute.",
        flush=True,
    )
    start = perf_counter()
    for forest in forests.values():
        small = clone(forest).set_params(n_estimators=1).fit(train.X, train.y, env=train.env)
        small.predict(holdout.X)
    print(f"Backend: {small.backend_}. Warm-up took {perf_counter() - start:.1f} s.\n")

    print(f"{f'{_TREES} trees':<10}{'fit time':>10}{'holdout AUC':>14}")
    for name, forest in forests.items():
        start = perf_counter()
        forest.fit(train.X, train.y, env=train.env)
        seconds = perf_counter() - start
        auc = score_by_env(forest, holdout.X, holdout.y, env=holdout.env).mean()
        print(f"{name:<10}{seconds:>8.3f} s{auc:>14.3f}", flush=True)
    print("\nAn AUC of 0.5 is chance. Below it, a forest has learned the features that reverse.")

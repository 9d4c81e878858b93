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
    ensemble = gpuirf.StableEnsembleClassifier(backend=args.backend, random_state=0, verbose=0)
    models = {f"{name} forest": forest for name, forest in forests.items()} | {"ensemble": ensemble}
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
    few = slice(None, None, 50)
    clone(ensemble).fit(train.X[few], train.y[few], env=train.env[few]).predict(holdout.X)
    print(f"Backend: {small.backend_}. Warm-up took {perf_counter() - start:.1f} s.\n")

    print(f"{'model':<17}{'fit time':>10}{'holdout AUC':>14}")
    for name, model in models.items():
        start = perf_counter()
        model.fit(train.X, train.y, env=train.env)
        seconds = perf_counter() - start
        auc = score_by_env(model, holdout.X, holdout.y, env=holdout.env).mean()
        print(f"{name:<17}{seconds:>8.3f} s{auc:>14.3f}", flush=True)
    print(
        f"\nThe forests have {_TREES} trees. The ensemble is at its defaults, and is the place to "
        "start.\nAn AUC of 0.5 is chance. Below it, a model has learned the features that reverse."
    )

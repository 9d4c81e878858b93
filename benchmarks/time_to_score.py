"""The time to reach a given holdout score: python -m benchmarks.time_to_score [--out FOLDER].

The peers boost at their default settings, and stop early on a tenth of the training rows. Each is
credited with the time at which a round first reached the score, though only the holdout could have
told it to stop there. Our models, and LightGBM's default one, count only once they are whole.
"""

import argparse
import importlib
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score
from threadpoolctl import threadpool_limits

from gpuirf import GpuirfWarning
from gpuirf.datasets import Rows

from .clock import seconds
from .contenders import CONTENDERS, Settings
from .reporting import Table, print_tables
from .workloads import Workload, flights, synthetic_regression

TABLES = {
    "flights": Workload(flights),
    "regression": Workload(partial(synthetic_regression, 50_000, 20), regression=True),
}
_WHOLE = ("gpuirf ensemble defaults", "gpuirf booster defaults", "LightGBM defaults")
_MOST_ROUNDS, _PATIENCE = 1000, 20
_SCORED_ROWS, _WARM_UP_ROWS = 20_000, 4000
_TIE = 0.003


class Stopped(NamedTuple):
    """A peer that was fitted with early stopping."""

    model: Any
    best_round: int
    only_rounds: Callable[[int], dict[str, Any]]  # the arguments for a prediction from the first n


def _lightgbm(s: Settings, train: Rows, validation: Rows, tick: Callable[[], None]) -> Stopped:
    library = importlib.import_module("lightgbm")
    model = CONTENDERS["LightGBM defaults"].make(s).set_params(n_estimators=_MOST_ROUNDS)
    callbacks = [lambda _: tick(), library.early_stopping(_PATIENCE, verbose=False)]
    model.fit(train.X, train.y, eval_X=validation.X, eval_y=validation.y, callbacks=callbacks)
    return Stopped(model, model.best_iteration_, lambda n: {"num_iteration": n})


def _xgboost(s: Settings, train: Rows, validation: Rows, tick: Callable[[], None]) -> Stopped:
    library = importlib.import_module("xgboost")
    methods = {"after_iteration": lambda *_: tick()}
    model = getattr(library, f"XGB{s.task}")(
        n_estimators=_MOST_ROUNDS,
        early_stopping_rounds=_PATIENCE,
        callbacks=[type("Clock", (library.callback.TrainingCallback,), methods)()],
        n_jobs=s.threads,
    )
    model.fit(train.X, train.y, eval_set=[validation[:2]], verbose=False)
    return Stopped(model, model.best_iteration + 1, lambda n: {"iteration_range": (0, n)})


def _catboost(s: Settings, train: Rows, validation: Rows, tick: Callable[[], None]) -> Stopped:
    class Clock:
        def after_iteration(self, info: Any) -> bool:
            tick()
            return True

    model = getattr(importlib.import_module("catboost"), f"CatBoost{s.task}")(
        iterations=_MOST_ROUNDS,
        early_stopping_rounds=_PATIENCE,
        thread_count=s.threads,
        verbose=False,
        allow_writing_files=False,
    )
    model.fit(train.X, train.y, eval_set=validation[:2], callbacks=[Clock()])
    return Stopped(model, model.tree_count_, lambda n: {"ntree_end": n})


_STOPPING = {"LightGBM, stopped early": _lightgbm, "XGBoost": _xgboost, "CatBoost": _catboost}


def _some(rows: Rows, part: slice) -> Rows:
    return Rows(*(column[part] for column in rows))


def race(workload: Workload, threads: int) -> Iterator[tuple[str, float, float]]:
    """(model, seconds, holdout score): one for a whole model, and a rising series for a peer."""
    train, holdout = workload.make()
    holdout, n_features = _some(holdout, slice(_SCORED_ROWS)), train.X.shape[1]
    settings = Settings(0, 0, 0, n_features, threads, workload.regression, 0)

    def score(model: Any, **rounds: Any) -> float:
        if workload.regression:
            return r2_score(holdout.y, model.predict(holdout.X, **rounds))
        return roc_auc_score(holdout.y, model.predict_proba(holdout.X, **rounds)[:, 1])

    def fit(name: str, model: Any, rows: Rows) -> None:
        model.fit(rows.X, rows.y, **({"env": rows.env} if CONTENDERS[name].ours else {}))

    def times_of_rounds(boost: Callable[..., Stopped], rows: Rows) -> tuple[Stopped, list[float]]:
        cut, times, start = len(rows.y) // 10, [], time.perf_counter()
        parts = _some(rows, slice(cut, None)), _some(rows, slice(cut))
        return boost(settings, *parts, lambda: times.append(time.perf_counter() - start)), times

    for name in _WHOLE:
        model = CONTENDERS[name].make(settings)
        fit(name, model, _some(train, slice(_WARM_UP_ROWS)))
        taken = seconds(partial(fit, name, model, train), budget=1)
        yield name.removesuffix(" defaults"), taken, score(model)
    for name, boost in _STOPPING.items():
        times_of_rounds(boost, _some(train, slice(_WARM_UP_ROWS // 10)))
        peer, times = times_of_rounds(boost, train)
        for n in np.unique(np.geomspace(1, peer.best_round, 40).round().astype(int)).tolist():
            yield name, times[n - 1], score(peer.model, **peer.only_rounds(n))


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """The docs' table, from a results file."""
    models, rows = list(results["model"].unique()), []

    def time_to(target: float, own: pd.DataFrame) -> str:
        reached = own["seconds"][own["score"] >= target - _TIE]
        return f"{reached.min():.2f}" if len(reached) else f"never ({own['score'].max():.3f})"

    for table, own in results.groupby("table", sort=False):
        best = own.groupby("model")["score"].max()
        for title, target in ("default LightGBM's", best["LightGBM"]), ("the best", best.max()):
            times = [time_to(target, own[own["model"] == model]) for model in models]
            rows.append([table, f"{title}, {target:.3f}", *times])
    return {"time to a score": (["table", "score", *models], rows)}


def main(flags: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--out", type=Path, help="a folder for time_to_score.csv")
    args = parser.parse_args(flags)
    with (
        threadpool_limits(args.threads),
        warnings.catch_warnings(action="ignore", category=GpuirfWarning),
    ):
        rows = [(name, *row) for name, own in TABLES.items() for row in race(own, args.threads)]
    results = pd.DataFrame(rows, columns=["table", "model", "seconds", "score"]).round(4)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        results.to_csv(args.out / "time_to_score.csv", index=False)
    print_tables(tables(results))


if __name__ == "__main__":
    main()

"""Judge forecasts, counts and intervals against LightGBM's, all else at the defaults.

    python -m benchmarks.forecast --data FOLDER --out benchmarks/results

months: bike_sharing's hourly rentals, with a fit on all earlier months for each of April to
    December 2012. The errors of the nine months are pooled.
counts: the Poisson deviance of the Poisson loss, as a mean over the holdout's environments.
intervals: the share of the holdout between the 10% and 90% quantiles, and their pinball loss over
    LightGBM's. The ensemble gives both from one model, and the others fit a model for each.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import mean_pinball_loss, root_mean_squared_error

from gpuirf.datasets import Rows
from gpuirf.model_selection import score_by_env

from .models import MODELS, Case
from .recording import Row, arguments, record
from .reporting import Table, print_tables
from .tasks import REAL, SHAPING, bike_sharing_by_month, load

RIVAL = "LightGBM"
_EXPOSURES = {"motor": "expo"}
_QUANTILES = 0.1, 0.9


def _fitted(label: str, case: Case, weights: Any = None, **params: Any) -> tuple[Any, Rows]:
    """`params` has our names, and LightGBM gets its own for them."""
    if label == RIVAL:
        params = {{"loss": "objective", "quantile": "alpha"}[k]: v for k, v in params.items()}
    fit, holdout = MODELS[label](case, **params)
    return fit(sample_weight=weights), holdout


def months(label: str, case: Case) -> Row:
    """Each month of the holdout is predicted, and then joins the training rows."""
    train, holdout = case.task
    X = pd.concat([train.X, holdout.X])
    y, env = np.r_[train.y, holdout.y], np.r_[train.env, holdout.env]
    predicted = []
    for month in np.unique(holdout.env):
        past, coming = (Rows(X[rows], y[rows], env[rows]) for rows in (env < month, env == month))
        model, coming = _fitted(label, case._replace(task=(past, coming)))
        predicted.append(model.predict(coming.X))
    return {
        "rmse": root_mean_squared_error(holdout.y, np.concatenate(predicted)),
        "negative": np.mean(np.concatenate(predicted) < 0),
        "most_negative": max(np.mean(own < 0) for own in predicted),
    }


def counts(label: str, case: Case) -> Row:
    """With an exposure, the target is the rate and the exposure is the weight."""
    train, holdout = case.task
    weights = [None, None]
    if column := _EXPOSURES.get(case.name):
        weights = [rows.X[column].to_numpy() for rows in case.task]
        train, holdout = (
            Rows(rows.X.drop(columns=column), rows.y / exposure, rows.env)
            for rows, exposure in zip(case.task, weights, strict=True)
        )
    model, holdout = _fitted(
        label, case._replace(task=(train, holdout)), weights[0], loss="poisson"
    )
    by_env = score_by_env(
        model,
        holdout.X,
        holdout.y,
        env=holdout.env,
        scoring="neg_mean_poisson_deviance",
        sample_weight=weights[1],
    )
    return {"deviance": -by_env.mean()}


def intervals(label: str, case: Case) -> Row:
    if label == "ensemble":
        model, holdout = _fitted(label, case)
        return judge_interval(holdout.y, *model.predict_quantiles(holdout.X, _QUANTILES).T)
    bounds = []
    for quantile in _QUANTILES:
        model, holdout = _fitted(label, case, loss="quantile", quantile=quantile)
        bounds.append(model.predict(holdout.X))
    return judge_interval(holdout.y, *bounds)


def judge_interval(y: Any, low: Any, high: Any) -> Row:
    lower, upper = _QUANTILES
    pinball = mean_pinball_loss(y, low, alpha=lower) + mean_pinball_loss(y, high, alpha=upper)
    return {"coverage": np.mean((low <= y) & (y <= high)), "interval_score": pinball / lower}


class Part(NamedTuple):
    measure: Callable[[str, Case], Row]
    tasks: list[str]
    models: list[str]


_MODELS = ["ensemble", "booster", RIVAL]
_QUANTITIES = [name for name, source in REAL.items() if source.regression]
PARTS = {
    "months": Part(months, ["bike_sharing"], _MODELS),
    "counts": Part(counts, [name for name in _QUANTITIES if REAL[name].counts], _MODELS),
    "intervals": Part(intervals, _QUANTITIES, _MODELS),
}


def run(
    part: str, tasks: Sequence[str], models: Sequence[str], data: Path, seeds: int, threads: int
) -> Iterator[Row]:
    measure, own_tasks, own_models = PARTS[part]
    for name in (name for name in own_tasks if name in tasks):
        task = bike_sharing_by_month(data / name) if part == "months" else load(name, data)
        for label in (label for label in own_models if label in models):
            # LightGBM's defaults draw nothing at random on tables of up to 200,000 rows.
            for seed in range(1 if label == RIVAL else seeds):
                found = measure(label, Case(name, task, seed, threads))
                yield {"part": part, "task": name, "model": label, "seed": seed} | found


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """Those of the parts for which the results hold LightGBM and one of our models."""
    makers = {"months": _months_table, "counts": _counts_table, "intervals": _intervals_table}
    return {
        f"forecast, {part}": makers[part](own)
        for part, own in results.groupby("part")
        if {RIVAL} < set(own["model"])
    }


def _months_table(results: pd.DataFrame) -> Table:
    theirs = results.loc[results["model"] == RIVAL, "rmse"].mean()
    rows = [
        [
            label,
            ", ".join(f"{rmse:.1f}" for rmse in own["rmse"]),
            f"{own['rmse'].max() / theirs - 1:+.1%}",
            f"{own['negative'].mean():.1%}",
            f"{own['most_negative'].max():.1%}",
        ]
        for label in _MODELS
        if len(own := results[results["model"] == label])
    ]
    header = ["RMSE by seed", "worst seed against LightGBM", "below zero", "in the worst month"]
    return ["model", *header], rows


def _means(results: pd.DataFrame, column: str) -> pd.DataFrame:
    """Over seeds, by table and model, for the tables that every model has."""
    means = results.groupby(["task", "model"])[column].mean().unstack()
    return means.reindex(list(REAL))[[label for label in _MODELS if label in means]].dropna()


def _named(task: str) -> str:
    return task if task in SHAPING else f"{task} (held back)"


def _counts_table(results: pd.DataFrame) -> Table:
    deviance = _means(results, "deviance")
    change = deviance.drop(columns=RIVAL).div(deviance[RIVAL], axis=0) - 1
    shown = "{:+.1%}".format
    rows = [
        [_named(task), f"{theirs:.4g}", *map(shown, change.loc[task])]
        for task, theirs in deviance[RIVAL].items()
    ]
    rows += [[name, "", *map(shown, change.agg(name))] for name in ("median", "max")]
    return ["table", "LightGBM's deviance", *change], rows


def _intervals_table(results: pd.DataFrame) -> Table:
    coverage, score = _means(results, "coverage"), _means(results, "interval_score")
    ratio = score.drop(columns=RIVAL).div(score[RIVAL], axis=0)

    def row(name: str, covered: pd.Series, ratios: pd.Series) -> list[str]:
        return [name, *map("{:.0%}".format, covered), *map("{:.2f}".format, ratios)]

    rows = [row(_named(task), coverage.loc[task], ratio.loc[task]) for task in coverage.index]
    rows.append(row("median", coverage.median(), ratio.median()))
    rows.append(row("worst", coverage.min(), ratio.max()))
    header = [f"{label} covers" for label in coverage] + [f"{own}'s pinball loss" for own in ratio]
    return ["table", *header], rows


def main() -> None:
    args = arguments("forecast", __doc__, parts=list(PARTS), tasks=_QUANTITIES, models=_MODELS)
    rows = (
        row
        for part in args.parts
        for row in run(part, args.tasks, args.models, args.data, args.seeds, args.threads)
    )
    print_tables(tables(record(rows, args.file, ["part", "task", "model"], args.threads)))


if __name__ == "__main__":
    main()

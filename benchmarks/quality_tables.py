"""The docs' tables and figures, from the results of `benchmarks.quality`."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from .models import MODELS
from .reporting import Table, with_spread
from .tasks import GENERATED, HELD_BACK, MARGIN, REAL, SHAPING

GROUPS = {"all": REAL, "shaping": SHAPING, "held back": HELD_BACK}
PAIRS = [
    *(
        (model, rival)
        for model in ("ensemble", "booster")
        for rival in ("LightGBM", "CatBoost", "LightGBM with the period")
    ),
    ("stable forest", "plain forest"),
    ("invariant forest", "plain forest"),
]


def leads(results: pd.DataFrame, model: str, rival: str, tasks: Collection[str]) -> pd.Series:
    """`model`'s score less `rival`'s, each a mean over seeds, on the tasks that both have."""
    means = results.groupby(["task", "model"])["score"].mean().unstack()
    means = means.reindex(index=list(tasks), columns=[model, rival]).dropna()
    return (means[model] - means[rival]).round(9)  # so that exactly the margin counts


def tally(lead: pd.Series) -> dict[str, Any]:
    return {
        "tables": len(lead),
        "wins": (lead >= MARGIN).sum(),
        "ties": (lead.abs() < MARGIN).sum(),
        "losses": (lead <= -MARGIN).sum(),
        "median": f"{lead.median():+.3f}",
        "worst": f"{lead.min():+.3f}",
        "worst table": lead.idxmin(),
    }


def figures(results: pd.DataFrame) -> dict[str, str]:
    """Single figures for running text, named like "ensemble against LightGBM, all, wins"."""
    found = {
        f"{model} against {rival}, {group}, {what}": value
        for model, rival in PAIRS
        for group, tasks in GROUPS.items()
        if len(lead := leads(results, model, rival, tasks))
        for what, value in tally(lead).items()
    }
    for (task, model), mean in results.groupby(["task", "model"])["score"].mean().items():
        found[f"{model} on {task}"] = f"{mean:.2f}"
    for model in MODELS:
        found |= {f"{model} time, {how}": v for how, v in _time_ratios(results, model).items()}
    return {name: str(value) for name, value in found.items()}


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """Those whose models and tasks the results hold."""
    made = {
        "wins and losses": _wins_and_losses(results),
        "scores, held back": _scores(results, HELD_BACK),
        "scores, shaping": _scores(results, SHAPING),
        "scores, generated": _scores(results, GENERATED),
        "dropped columns": _dropped(results),
        "fit time": _fit_time(results),
        "sources": _sources(),
    }
    return {title: table for title, table in made.items() if table[1]}


def _wins_and_losses(results: pd.DataFrame) -> Table:
    rows = []
    for model, rival in PAIRS:
        by_group = [leads(results, model, rival, tasks) for tasks in GROUPS.values()]
        if len(by_group[0]):
            cells = [
                "{wins}–{losses} of {tables}".format(**tally(lead)) if len(lead) else ""
                for lead in by_group
            ]
            whole = tally(by_group[0])
            worst = f"{whole['worst']}, {whole['worst table']}"
            rows.append([model, rival, *cells, whole["median"], worst])
    header = ["wins–losses, all tables", "shaping", "held back", "median lead", "worst lead"]
    return ["model", "against", *header], rows


def _scores(results: pd.DataFrame, tasks: Collection[str]) -> Table:
    """Means over seeds, with the ensemble's spread. The best and those that tie it are bold."""
    results = results[results["task"].isin(list(tasks))]
    models = [model for model in MODELS if model in set(results["model"])]
    rows = []
    for task in tasks:
        runs = results[results["task"] == task].groupby("model")["score"]
        cells = {}
        for model, own in runs:
            cell = with_spread(own) if model == "ensemble" else f"{own.mean():.3f}"
            cells[model] = f"**{cell}**" if own.mean() > runs.mean().max() - MARGIN else cell
        if cells:
            rows.append([task, *(cells.get(model, "") for model in models)])
    return ["task", *models], rows


def _dropped(results: pd.DataFrame) -> Table:
    """The mean number of columns left out, on the tasks where some model left any out."""
    means = results.groupby(["task", "model"])["dropped"].mean().unstack()
    means = means.loc[means.any(axis=1), means.any()].map("{:.3g}".format, na_action="ignore")
    return ["task", *means], means.fillna("").reset_index().to_numpy().tolist()


def _time_ratios(results: pd.DataFrame, model: str) -> dict[str, str]:
    """Fit time over LightGBM's on the real tables, or nothing unless one run measured both."""
    real = results[results["task"].isin(list(REAL))]
    own, theirs = (real[real["model"] == name] for name in (model, "LightGBM"))
    both = own.merge(theirs, on=["task", "seed", "run"], suffixes=("", " theirs"))
    if own.empty or set(both["task"]) != set(own["task"]):
        return {}
    means = both.groupby("task").mean(numeric_only=True)
    total = means.sum()
    return {
        "total": f"{total['seconds'] / total['seconds theirs']:.1f}",
        "median": f"{(means['seconds'] / means['seconds theirs']).median():.1f}",
        "total CPU": f"{total['cpu_seconds'] / total['cpu_seconds theirs']:.1f}",
    }


def _fit_time(results: pd.DataFrame) -> Table:
    rows = []
    for model in MODELS:
        own = results[(results["model"] == model) & results["task"].isin(list(REAL))]
        if len(own):
            by_task = own.groupby("task")["cpu_seconds"]
            seeds, threads = (
                ", ".join(map(str, sorted(set(counts))))
                for counts in (by_task.size(), own["threads"])
            )
            ratios = _time_ratios(results, model).values() or [""] * 3
            rows.append([model, len(by_task), seeds, threads, round(by_task.mean().sum()), *ratios])
    ratios_header = ["time / LightGBM's, in total", "on the median table", "in total CPU time"]
    return ["model", "tables", "seeds", "threads", "CPU seconds a seed", *ratios_header], rows


def _sources() -> Table:
    rows = [
        [
            name,
            "a count" if source.counts else "a quantity" if source.regression else "classes",
            source.environment + ", in time" * source.in_time,
            "shaping" if name in SHAPING else "held back",
            source.credit,
        ]
        for name, source in REAL.items()
    ]
    return ["table", "target", "environment", "use", "source"], rows

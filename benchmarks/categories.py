"""What columns of many categories gain and cost, on hotel bookings and flights.

    python -m benchmarks.categories FOLDER
    python -m benchmarks.categories FOLDER --rankings --seeds 1

FOLDER holds the tables of `benchmarks.tasks`. The figures go to benchmarks/results/categories.csv.
With --rankings they go to rankings.csv, and show what further rankings of labels are worth: in our
models, and in LightGBM beside its own splits on sets of labels.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import gpuirf
from gpuirf import InvariantRandomForestClassifier, StableBoostingClassifier
from gpuirf._training.rankings import Ranker
from gpuirf._training.training import prepare
from gpuirf.datasets import Rows

from . import structures
from .models import MODELS, Case, with_categories
from .quality_tables import GROUPS, leads, tally
from .recording import Row, record
from .reporting import Table, markdown, print_tables
from .tasks import REAL, Task, cut, flights_task, hotels, load, location, score

RESULTS = Path(__file__).parent / "results" / "categories.csv"
_DRAWS = 100  # of `benchmarks.structures`, of which those with slopes are used
_WAYS = ("one rank", "sets", "further rankings")


def _tasks(folder: Path) -> Iterator[tuple[str, Task, list[str]]]:
    """Each task, with the names of its columns of many categories."""
    yield "hotels", hotels(folder / "hotels"), ["agent", "company"]
    table = pd.read_csv(folder / "flights" / "flights.csv.gz")
    table["plane"], table["route"] = table["tailnum"], table["carrier"] + table["flight"].map(str)
    yield "flights", flights_task(table), ["plane", "route"]


def variants(
    train: Rows, X: pd.DataFrame, names: list[str], rng: np.random.Generator
) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """The training and holdout features, with `names` left out, as they are, or made useless."""
    yield "left out", train.X.drop(columns=names), X.drop(columns=names)
    shuffled = [
        part.assign(**{name: rng.permutation(part[name].to_numpy(object)) for name in names})
        for part in (train.X, X)
    ]
    for kind, parts in ("real", [train.X, X]), ("shuffled", shuffled):
        as_given = [part.astype(dict.fromkeys(names, "category")) for part in parts]
        yield kind, as_given[0], as_given[1]
        means = {
            name: pd.Series(train.y).groupby(parts[0][name].to_numpy()).mean() for name in names
        }
        naive = [
            part.assign(**{name: part[name].astype(object).map(means[name]) for name in names})
            for part in parts
        ]
        yield f"{kind}, own mean", naive[0], naive[1]


def measure(folder: Path, n_rows: int, n_seeds: int) -> Iterator[dict[str, Any]]:
    """Plain models, so that only the reading of the categories differs."""
    for table, (whole, holdout), names in _tasks(folder):
        for seed in range(n_seeds):
            rng = np.random.default_rng(seed)
            train, test = (_some(rows, n_rows, rng) for rows in (whole, holdout))
            plain: dict[str, Any] = {"invariance_penalty": 0, "random_state": seed}
            forest = InvariantRandomForestClassifier(50, min_samples_env=0, oob_score=True, **plain)
            booster = StableBoostingClassifier(
                30, max_instability=None, env_intercepts=False, **plain
            )
            for columns, X, later in variants(train, test.X, names, rng):
                row: dict[str, Any] = {"table": table, "columns": columns, "seed": seed}
                for name, model in ("forest", forest), ("booster", booster):
                    shares = model.fit(X, train.y).predict_proba(later)
                    row[f"{name} holdout"] = roc_auc_score(test.y, shares[:, 1])
                out_of_bag = vars(forest)["oob_decision_function_"]
                yield row | {"forest out of bag": roc_auc_score(train.y, out_of_bag[:, 1])}


def _some(rows: Rows, n_rows: int, rng: np.random.Generator) -> Rows:
    some = rng.permutation(len(rows.y))[:n_rows]
    return Rows(rows.X.iloc[some], rows.y[some], rows.env[some])


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """The docs' table of mean AUCs, from a results file."""
    means = results.drop(columns="seed").groupby(["table", "columns"], sort=False).mean()
    shown = means.map("{:.3f}".format).reset_index()
    return {"categories": (list(shown), shown.to_numpy().tolist())}


def measure_rankings(folder: Path, n_seeds: int) -> Iterator[Row]:
    """On each real table that has categories, and on the random structures that have slopes."""
    for name in (name for name in REAL if (folder / location(name)).exists()):
        task = cut(load(name, folder))
        if task[0].X.select_dtypes(exclude=["number", "bool"]).empty:
            continue
        for case in (Case(name, task, seed, 1) for seed in range(n_seeds)):
            about = {"task": name, "seed": case.seed}
            yield from (about | row for row in _with_and_without(case))
            for way, (model, holdout) in _in_lightgbm(case, case.kind).items():
                yield about | {"model": way, "score": score(model, holdout)}
    for draw in range(_DRAWS):
        shape, train, _, holdout = structures.make(draw)
        if shape.slopes and shape.target == "number":
            case = Case(f"draw {draw}", (train, holdout), 0, 1)
            for way, (model, rows) in _in_lightgbm(case, "Regressor").items():
                found = model.score(rows.X, rows.y)
                yield {"task": case.name, "seed": 0, "model": way, "score": found}


def _with_and_without(case: Case) -> Iterator[Row]:
    """The time is the processor's, and the shorter of two fits."""
    no_rankings = patch("gpuirf._training.rankings._FEWEST_LABELS", np.inf)
    for name in "ensemble", "booster":
        for label, setting in (name, nullcontext()), (f"{name}, one rank", no_rankings):
            (fit, holdout), times = MODELS[name](case), []
            with setting:
                for _ in range(2):
                    start, model = time.process_time(), fit()
                    times.append(time.process_time() - start)
            found = {"score": score(model, holdout), "seconds": min(times)}
            yield {"model": label, "rankings": len(model._columns.rankings)} | found


def _in_lightgbm(case: Case, kind: str) -> dict[str, tuple[Any, Rows]]:
    """LightGBM fitted in each of `_WAYS`, and the holdout as it takes it."""
    import lightgbm

    (train, holdout), ours = case.task, getattr(gpuirf, f"StableEnsemble{kind}")(backend="cpu")
    training = prepare(ours._data_settings(), train.X, train.y, None, train.env)
    ranker = Ranker(training, ours._loss(training), np.ones(train.X.shape[1], bool))
    columns = replace(training.columns, rankings=tuple(ranker.rankings))
    wide, later = (columns.encode(rows.X, quiet=True) for rows in case.task)
    wide[:, : len(columns.kinds)] = training.X_binned
    narrow = [own[:, : len(columns.kinds)] for own in (wide, later)]
    pairs = narrow, [rows.X for rows in with_categories(case.task)], (wide, later)
    peer = partial(getattr(lightgbm, f"LGBM{kind}"), n_jobs=1, random_state=case.seed, verbose=-1)
    return {
        way: (peer().fit(X, train.y), holdout._replace(X=new))
        for way, (X, new) in zip(_WAYS, pairs, strict=True)
    }


def ranking_tables(results: pd.DataFrame) -> dict[str, Table]:
    def against(model: str, rival: str, tasks: Any) -> list[Any]:
        counts = tally(leads(results, model, rival, tasks))
        return [counts["tables"], f"{counts['wins']}–{counts['losses']}"]

    drawn = results[results["task"].str.startswith("draw")].groupby("model")["score"].mean()
    ways = [
        [way, f"{drawn[way]:.2f}", against(way, _WAYS[0], REAL)[1] if way != _WAYS[0] else ""]
        for way in _WAYS
    ]
    seconds, ours = results.groupby(["task", "model"])["seconds"].mean().unstack(), []
    for model in "ensemble", "booster":
        for group, tasks in GROUPS.items():
            rival, own = f"{model}, one rank", results[results["model"] == model]
            lead = leads(results, model, rival, tasks)
            used = own["task"][own["rankings"] > 0].isin(list(tasks)).sum()
            ratio = (seconds[model] / seconds[rival])[lead.index]
            spread = f"{lead.max():+.3f}", f"{lead.min():+.3f}"
            times = f"{ratio.median():.2f}", f"{ratio.max():.2f}"
            ours.append([model, group, *against(model, rival, tasks), used, *spread, *times])
    header = ["tables", "wins–losses", "fits with rankings", "best", "worst"]
    return {
        "ways to split labels": (["LightGBM with", "R² with slopes", "real: wins–losses"], ways),
        "further rankings": (["model", "group", *header, "median time", "most time"], ours),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=20_000, help="to train on, and to score")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rankings", action="store_true", help="measure further rankings instead")
    args = parser.parse_args()
    if args.rankings:
        rows, file = measure_rankings(args.folder, args.seeds), RESULTS.with_stem("rankings")
        print_tables(ranking_tables(record(rows, file, ["task", "model"])))
        return
    warnings.filterwarnings("ignore", "Column .* never saw")  # later months have new labels
    results = pd.DataFrame(measure(args.folder, args.rows, args.seeds)).round(4)
    results.to_csv(RESULTS, index=False)
    print(markdown(*tables(results)["categories"]))


if __name__ == "__main__":
    main()

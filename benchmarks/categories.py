"""What columns of many categories gain and cost, on hotel bookings and flights.

    python -m benchmarks.categories FOLDER

FOLDER holds the tables of `benchmarks.tasks`. The figures go to benchmarks/results/categories.csv.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from gpuirf import InvariantRandomForestClassifier, StableBoostingClassifier
from gpuirf.datasets import Rows

from .reporting import Table, markdown
from .tasks import Task, flights_task, hotels

RESULTS = Path(__file__).parent / "results" / "categories.csv"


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=20_000, help="to train on, and to score")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Column .* never saw")  # later months have new labels
    results = pd.DataFrame(measure(args.folder, args.rows, args.seeds)).round(4)
    results.to_csv(RESULTS, index=False)
    print(markdown(*tables(results)["categories"]))


if __name__ == "__main__":
    main()

"""How often `drift_report` raises a false alarm on real tables, and how often it finds a fault.

    python -m benchmarks.drift --data FOLDER --out benchmarks/results

Faults are planted in 200 training rows, in each table's first ten columns that suit them.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gpuirf

from .reporting import Table, print_table, print_tables
from .tasks import REAL, REGRESSION, load

# The columns that each fault suits, and what it does to one.
FAULTS: dict[str, tuple[str, Callable[[pd.Series], Any]]] = {
    "all missing": ("any", lambda x: np.nan),
    "all zero": ("amount", lambda x: 0.0),
    "all the median": ("amount", lambda x: x.median()),
    "−999 in a tenth": ("amount", lambda x: x.where(np.arange(len(x)) % 10 > 0, -999)),
    "× 12": ("amount", lambda x: x * 12.0),
    "÷ 1,000": ("amount", lambda x: x / 1000),
    "Celsius as Fahrenheit": ("amount", lambda x: x * 1.8 + 32),
    "× 2.2": ("amount", lambda x: x * 2.2),
    "all the commonest label": ("label", lambda x: x.mode()[0]),
    "labels respelled": ("label", lambda x: x.astype(str) + "'"),
}
_STARTS = np.array([10, 35, 60, 85])  # percent of the way through a table


def problems(model: Any, X: pd.DataFrame) -> pd.Series:
    found = gpuirf.drift_report(model, X)["problem"].dropna()
    return found.set_axis(found.index.astype(str))


def planted(model: Any, X: pd.DataFrame) -> dict[str, list[bool]]:
    """For each fault, whether it was found in each column."""
    suited = {
        "any": list(X),
        "amount": [name for name in X.select_dtypes("number") if X[name].nunique() > 20],
        "label": [name for name in X if X[name].dtype.kind == "O"],
    }
    sample, found = X.sample(200, random_state=0), {}
    for fault, (kind, change) in FAULTS.items():
        rows, names = sample.copy(), suited[kind][:10]
        for name in names:
            rows[name] = change(sample[name])
        flagged = problems(model, rows)
        found[fault] = [str(name) in flagged for name in names]
        if fault == "all the commonest label":  # several such columns look like one site's rows
            alone = (problems(model, sample.assign(**{name: rows[name]})) for name in names)
            found[f"{fault}, in one column"] = [len(own) > 0 for own in alone]
    return found


def tables(results: pd.DataFrame) -> dict[str, Table]:
    return {"drift": (list(results), results.to_numpy().tolist())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real tables")
    parser.add_argument("--out", type=Path, help="a folder for drift.csv")
    args = parser.parse_args()
    warnings.simplefilter("ignore", gpuirf.GpuirfWarning)
    counts: dict[str, list[bool]] = defaultdict(list)
    in_holdouts = []
    for name in REAL:
        train, holdout = load(name, args.data)
        X, task = pd.DataFrame(train.X), "Regressor" if name in REGRESSION else "Classifier"
        # A model lists all the labels only of columns that it uses, so the tree draws its columns.
        plain = {"invariance_penalty": 0, "min_samples_env": 0, "random_state": 0}
        model = getattr(gpuirf, f"InvariantRandomForest{task}")(1, max_features=1, **plain)
        model.fit(X, train.y, env=train.env)
        batches = {
            "random training rows": [X.sample(n, random_state=n) for n in (1, 3, 8, 30, 300)],
            "the first or last training rows": [X[:10], X[:100], X[-30:]],
            "a window of the training rows": [
                X[start : start + n] for n in (24, 168, 1000) for start in len(X) * _STARTS // 100
            ],
            "one training environment": [X[train.env == e] for e in np.unique(train.env)[:4]],
        }
        for label, own in batches.items():
            counts[f"no fault: {label}"] += [len(problems(model, rows)) > 0 for rows in own]
        for fault, found in planted(model, X).items():
            counts[fault] += found
        in_holdouts += [(name, *own) for own in problems(model, pd.DataFrame(holdout.X)).items()]
    rows = [(label, sum(found), len(found)) for label, found in counts.items()]
    results = pd.DataFrame(rows, columns=["fault", "flagged", "batches or columns"])
    print_tables(tables(results))
    if args.out:
        results.to_csv(args.out / "drift.csv", index=False)
    note = f"Every problem in the holdouts of the {len(REAL)} tables."
    print_table("Real shift", note, ["table", "column", "problem"], in_holdouts)


if __name__ == "__main__":
    main()

"""The tasks that quality is measured on. docs/stable-forest.md credits the real tables."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from gpuirf import datasets
from gpuirf.datasets import Rows

Task = tuple[Rows, Rows]
REGRESSION = {"regression d=5", "regression d=20", "bike_sharing", "air_quality"}

_classes = datasets.make_classification_task
GENERATED: dict[str, Callable[..., Task]] = {
    "synthetic d=20": partial(_classes, 5000, 20),
    "synthetic d=5": partial(_classes, 5000, 5),
    "nothing spurious": partial(_classes, 5000, 5, flip_rates=(0.3, 0.3), holdout_flip_rates=[0.3]),
    "class shares shift": partial(
        _classes,
        5000,
        5,
        flip_rates=(0.3, 0.3, 0.3),
        holdout_flip_rates=[0.3],
        class_shares=(0.1, 0.4, 0.7, 0.85),
    ),
    "200 small environments": partial(
        _classes, 50, 5, flip_rates=(0.1, 0.4) * 100, holdout_flip_rates=(0.7,) * 40
    ),
    "200 small, nothing spurious": partial(
        _classes, 50, 5, flip_rates=(0.3,) * 200, holdout_flip_rates=(0.3,) * 40
    ),
    "XOR beside a spurious column": partial(datasets.make_xor_task, 5000),
    "regression d=5": partial(datasets.make_regression_task, 1000, 5),
    "regression d=20": partial(datasets.make_regression_task, 1000, 20),
}


def _split(X: pd.DataFrame, y: Any, env: Any, held: Any) -> Task:
    y, env, held = np.asarray(y), np.asarray(env), np.asarray(held)
    train, holdout = (Rows(X[m].reset_index(drop=True), y[m], env[m]) for m in (~held, held))
    return train, holdout


def light_tunnel(folder: Path) -> Task:
    parts = {name: pd.read_csv(folder / f"d_spur_{name}.csv") for name in ("train", "test")}
    table = pd.concat(parts)
    held = table.index.get_level_values(0) == "test"
    return _split(table.drop(columns=["Y", "E", "ir_1"]), table["Y"], table["E"], held)


def heart_disease(folder: Path) -> Task:
    hospitals = ["cleveland", "hungarian", "switzerland", "va"]
    read = partial(pd.read_csv, header=None, na_values="?")
    table = pd.concat({name: read(folder / f"processed.{name}.data") for name in hospitals})
    env = table.index.get_level_values(0)
    return _split(table.drop(columns=13), table[13] > 0, env, env.isin(hospitals[2:]))


def bank_marketing(folder: Path) -> Task:
    table = pd.read_csv(folder / "bank-additional-full.csv", sep=";")
    month = pd.to_datetime(table["month"], format="%b").dt.month
    quarter = 10 * (2008 + (month.diff() < 0).cumsum()) + (month + 2) // 3
    return _split(
        table.drop(columns=["y", "duration"]), table["y"] == "yes", quarter, quarter > 20092
    )


def flights_task(table: pd.DataFrame) -> Task:
    table = table.dropna(subset="arr_delay")
    after_departure = ["dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"]
    X = table.drop(columns=[*after_departure, "year", "month", "time_hour", "tailnum", "flight"])
    return _split(X, table["arr_delay"] > 15, table["month"], table["month"] > 9)


def gas_drift(folder: Path) -> Task:
    batches = {b: load_svmlight_file(folder / f"batch{b}.dat") for b in (1, 2, 3, 4, 5, 6, 8, 9)}
    X = pd.DataFrame(np.concatenate([X.toarray() for X, _ in batches.values()]))
    env = np.repeat(list(batches), [len(y) for _, y in batches.values()])
    return _split(X, np.concatenate([y for _, y in batches.values()]), env, env > 5)


def bike_sharing(folder: Path) -> Task:
    table = pd.read_csv(folder / "hour.csv")
    X = table.drop(columns=["cnt", "season", "casual", "registered", "instant", "dteday", "yr"])
    return _split(X, table["cnt"], table["season"], table["yr"] == 1)


def air_quality(folder: Path) -> Task:
    table = pd.read_csv(
        folder / "AirQualityUCI.csv", sep=";", decimal=",", na_values=["-200", "-200,0"]
    )
    table = table.dropna(axis=1, how="all").dropna(subset="CO(GT)")
    month = pd.to_datetime(table["Date"], dayfirst=True).dt.strftime("%Y-%m")
    X = table.drop(columns=["Date", "Time", *(name for name in table if "(GT)" in name)])
    return _split(X, table["CO(GT)"], month, month > "2004-10")


# Each takes the subfolder of its own name.
REAL: dict[str, Callable[[Path], Task]] = {
    "light_tunnel": light_tunnel,
    "financial": datasets.load_financial,
    "heart_disease": heart_disease,
    "bank_marketing": bank_marketing,
    "flights": lambda folder: flights_task(pd.read_csv(folder / "flights.csv.gz")),
    "gas_drift": gas_drift,
    "bike_sharing": bike_sharing,
    "air_quality": air_quality,
}

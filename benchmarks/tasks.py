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
REGRESSION = {
    "regression d=5",
    "regression d=20",
    "bike_sharing",
    "air_quality",
    "turbine",
    "king_county",
    "sachs",
}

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
    "one shortcut": datasets.make_shortcut_task,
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


def occupancy(folder: Path) -> Task:
    parts = ["datatest", "datatraining", "datatest2"]  # in order of time
    table = pd.concat(pd.read_csv(folder / f"{name}.txt.gz") for name in parts)
    day = table["date"].str[:10]
    X = table.drop(columns=["Occupancy", "Light", "date"])
    return _split(X, table["Occupancy"], day, day > "2015-02-10")


def electricity(folder: Path) -> Task:
    markets = ["nswprice", "nswdemand", "vicprice", "vicdemand", "transfer"]
    names = ["date", "day", "period", *markets, "class"]
    table = pd.read_csv(folder / "electricity-normalized.arff.gz", skiprows=13, names=names)
    block = np.arange(len(table)) // 5664
    return _split(table.drop(columns=["date", "class"]), table["class"] == "UP", block, block > 4)


def rain(folder: Path) -> Task:
    table = pd.read_csv(folder / "weatherAUS.csv.xz").dropna(subset="RainTomorrow")
    north = ["Darwin", "Katherine", "Cairns", "Townsville", "AliceSprings", "Uluru"]
    X, place = (
        table.drop(columns=["RainTomorrow", "RISK_MM", "Date", "Location"]),
        table["Location"],
    )
    return _split(X, table["RainTomorrow"] == "Yes", place, place.isin(north))


def hotels(folder: Path) -> Task:
    table = pd.read_csv(
        folder / "hotel_bookings.csv.xz", dtype=dict.fromkeys(["agent", "company"], "category")
    )
    arrival = ["arrival_date_year", "arrival_date_month"]
    month = table[arrival[0]].astype(str) + table[arrival[1]]
    month = pd.to_datetime(month, format="%Y%B").dt.strftime("%Y-%m")
    known_later = ["reservation_status", "reservation_status_date", "assigned_room_type", "country"]
    known_later += ["booking_changes", "required_car_parking_spaces", "deposit_type"]
    X = table.drop(columns=["is_canceled", *arrival, *known_later])
    return _split(X, table["is_canceled"], month, month > "2016-12")


def turbine(folder: Path) -> Task:
    table = pd.read_csv(folder / "gt_2011.csv.xz")
    year = np.repeat(np.arange(2011, 2016), [7411, 7628, 7152, 7158, 7384])
    X = table.drop(columns=["Nitrogen oxides", "Carbon monoxide"])
    return _split(X, table["Nitrogen oxides"], year, year > 2013)


def king_county(folder: Path) -> Task:
    table = pd.read_csv(folder / "kc_house_data.csv.xz")
    X = table.drop(columns=["price", "zipcode", "lat", "long"])
    return _split(X, np.log(table["price"]), table["zipcode"], table["zipcode"] >= 98100)


def sachs(folder: Path) -> Task:
    table = pd.read_csv(folder / "sachs.txt.xz", sep="\t")
    logs, is_set = np.log(table.iloc[:, :11]), table.iloc[:, -8:].round() == 1
    env = is_set.idxmax(axis=1).where(is_set.any(axis=1), "cd3_cd28")
    return _split(logs.drop(columns="erk"), logs["erk"], env, env.isin(["g0076", "pma", "b2camp"]))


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
    "occupancy": occupancy,
    "electricity": electricity,
    "rain": rain,
    "hotels": hotels,
    "turbine": turbine,
    "king_county": king_county,
    "sachs": sachs,
}


def _in_blocks(n_blocks: int, task: Task, seed: int) -> Task:
    train, holdout = task
    return train._replace(env=np.arange(len(train.y)) * n_blocks // len(train.y)), holdout


def _shuffled(task: Task, seed: int) -> Task:
    train, holdout = task
    order = np.random.default_rng(seed).permutation(len(train.y))
    return Rows(train.X.iloc[order], train.y[order], train.env[order]), holdout


# Changes to a real table that should matter little: its name, and a function of it and a seed.
VARIANTS: dict[str, tuple[str, Callable[[Task, int], Task]]] = {
    "occupancy, rows shuffled": ("occupancy", _shuffled),
    **{
        f"bank_marketing, {n} equal blocks": ("bank_marketing", partial(_in_blocks, n))
        for n in (3, 4, 5, 6, 8, 10, 20)
    },
}

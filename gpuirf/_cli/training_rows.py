"""The features, target and environments that a command takes from a table."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuirf._data.periods import Timeline
from gpuirf._data.text import CATEGORY, LOOKS_LIKE_A_MONTH_OR_TIME, NUMBER, loosely, mostly
from gpuirf._data.vectors import CLASSIFICATION, REGRESSION, choose_task, infer_task
from gpuirf._reader.cells import read_cells, respelled
from gpuirf._reader.files import UNNAMED, TableFile
from gpuirf._reader.reading import Reading, cell, count, some
from gpuirf._reader.table import asked_kinds
from gpuirf._warnings import warn

from .environments import in_order, plain_values, read_environments

# As numbers, 007 would become 7, the longest would be rounded, and 2020.10 would join 2020.1.
_CODE = r"0\d+|\d{16,}"
_CODE_OR_FRACTION = rf"{_CODE}|\d+[.,eE]\d*[1-9]\d*"


class TrainingRows(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    env: pd.Series
    task: str
    reading: Reading
    weight: pd.Series | None
    others: pd.DataFrame  # columns that a command asked for, and that are no features
    envs: list[Any]  # in time order, if `timeline` is not None
    timeline: Timeline | None
    ordered: bool | str  # for the models that take it
    n_left_out: int  # rows of the file that lack a target or an environment

    def env_names(self) -> list[str]:
        return [str(env) for env in self.envs]

    def check_envs_to_train_on(self, n_envs: int, mend: str = "") -> None:
        if n_envs < 2:
            raise ValueError(
                f"Training needs two or more environments, and would get {n_envs} of "
                f"{some(self.env_names())}. {mend}Choose a finer --env or --env-period."
            )

    def describe(self) -> str:
        """How the table was understood, for the user to check."""
        classes = f" into {some(sorted(self.y.unique()))}" if self.task == CLASSIFICATION else ""
        envs = self.env_names()
        lines = [
            f"Rows: {len(self.y):,}",
            f"Target: {self.y.name}, {self.task}{classes}",
            f"Environments ({len(envs)}): {some(envs, 24)}",
        ]
        if self.weight is not None:
            lines.append(f"Weights: {self.weight.name}")
        categories, dates = (list(self.X.select_dtypes(t)) for t in ("category", "datetimetz"))
        lines.append(f"Features ({self.X.shape[1]}): {some(self.X, 24)}")
        if categories:
            lines.append(f"Read as categories: {some(categories, len(categories))}")
        if dates:
            lines.append(f"Read as dates: {some(dates)}")
        for order, day_first in ("day", True), ("month", False):
            if names := [n for n, first in self.reading.day_first.items() if first == day_first]:
                lines.append(f"Read with the {order} first: {some(names)}")
        if flags := self.reading.as_flags():
            lines.append(f"Read as with: {flags}")
        if units := self.reading.units:
            lines.append(f"Read without their units: {some(units)}")
        return "\n".join(lines)


def read_training_rows(args: Namespace, others: Sequence[str] = ()) -> TrainingRows:
    return as_training_rows(args, *read_training_table(args, others), others)


def read_training_table(
    args: Namespace, others: Sequence[str] = (), keys: Sequence[str] | None = None
) -> tuple[pd.DataFrame, pd.DataFrame, Reading]:
    """The columns that have a role, the features, and how they were read.

    A file of a folder has `keys`: the columns that its path gives. It keeps its empty columns.
    """
    weights = [name for name in (args.sample_weight, args.exposure) if name]
    labelled = [args.target, *args.env]
    roles = [*labelled, *weights, *others]
    if twice := [name for name in roles if roles.count(name) > 1]:
        raise ValueError(
            f"{twice[0]!r} has two roles, as --target, --env and the like. Name two columns."
        )
    dates = [*args.dates, *args.env] if args.env_period and len(args.env) == 1 else args.dates
    asked = asked_kinds(args.categories, dates) | dict.fromkeys(weights, NUMBER)
    constrained = [*getattr(args, "increasing", ()), *getattr(args, "decreasing", ())]
    needed = [*roles, *args.drop, *asked, *constrained, *(keys or ())]
    file = TableFile(args.table, needed, Reading.of(vars(args)))
    may_be_empty = args.categories if keys is None else list(file.values)
    features = _features(file.values, [*roles, *args.drop], may_be_empty)
    asked = dict.fromkeys(_roles_with_codes(file, args, dates), CATEGORY) | asked
    table = read_cells(file, {name: asked.get(name) for name in [*roles, *features]})
    for name in labelled:
        if name not in args.categories and table[name].notna().any():
            _refuse_doubtful_labels(table[name], file.values[name])
    for name in table.select_dtypes("category"):
        table[name] = respelled(table[name])
    _refuse_times(table[features].drop(columns=args.categories, errors="ignore"))
    return table[roles], table[features], file.reading


def as_training_rows(
    args: Namespace,
    table: pd.DataFrame,
    X: pd.DataFrame,
    reading: Reading,
    others: Sequence[str] = (),
) -> TrainingRows:
    """From what `read_training_table` gives. `X` may be without its rows."""
    labelled, n_rows = [args.target, *args.env], len(table)
    for name in labelled:
        table = rows_with(table, name)
    if len(X) > len(table):
        X = X.loc[table.index]
    for own in table, X:
        _check_spellings(own.drop(columns=args.categories, errors="ignore"), labelled)
    task = _task(table[args.target], args.task or _implied_task(args))
    y = plain_values(table[args.target]) if task == CLASSIFICATION else table[args.target]
    y, weight = weighted(y, table, args, task)
    env = read_environments(table[args.env], args.env_period, args.categories)
    envs, timeline = in_order(env)
    ordered = _ordered(args, envs, timeline)
    if ordered is True and env.dtype.kind not in "iuf":  # so that any part of it keeps the order
        env = env.astype(pd.CategoricalDtype(envs, ordered=True))
    rest, n_left_out = table[list(others)], n_rows - len(table)
    return TrainingRows(X, y, env, task, reading, weight, rest, envs, timeline, ordered, n_left_out)


def rows_with(table: pd.DataFrame, name: str) -> pd.DataFrame:
    known = table[name].notna()
    if not known.any():
        raise ValueError(f"Column {name!r} is empty. Check its name, and --na-values.")
    if not known.all():
        warn(
            f"Left out {count((~known).sum(), 'row')} with no {name!r}, starting at data row "
            f"{known.idxmin()}."
        )
    return table if known.all() else table[known].copy()


def _ordered(args: Namespace, envs: list[Any], timeline: Timeline | None) -> bool | str:
    walks, gap = getattr(args, "walk_forward", False), getattr(args, "gap", 0)
    if gap < 0:
        raise ValueError(f"--gap {gap} is not valid. Pass a number of periods, 0 or more.")
    if gap and args.ordered is False and not walks:
        raise ValueError("--gap counts periods, and --no-ordered has none. Leave one of them out.")
    in_time = "--walk-forward" if walks else "--gap" if gap else ""
    if (in_time or args.ordered) and timeline is None:
        raise ValueError(
            f"{in_time or '--ordered'} needs environments whose names give "
            f"their order, unlike {some(map(str, envs), 6)}. Use names with the year first, such "
            "as 2020-03 or 2020Q1, or dates with --env-period and, if need be, --date-format."
        )
    if args.ordered is not None:
        return args.ordered
    return True if in_time or (timeline and args.env_period and len(args.env) == 1) else "auto"


def _implied_task(args: Namespace) -> str | None:
    of_regression = args.exposure or {"loss", "quantile", "tweedie_power"} & vars(args).keys()
    return REGRESSION if of_regression else None


def weighted(
    y: pd.Series, table: pd.DataFrame, args: Namespace, task: str
) -> tuple[pd.Series, pd.Series | None]:
    """As in scikit-learn, an exposure divides the target and weighs the row."""
    weight = None
    if args.sample_weight:
        weight = table[args.sample_weight].astype(float)
        _require(weight, weight >= 0, "--sample-weight must be 0 or more")
    if args.exposure:
        if task == CLASSIFICATION:
            raise ValueError("--exposure is for a quantity. With classes, pass --sample-weight.")
        exposure = table[args.exposure].astype(float)
        _require(exposure, exposure > 0, "--exposure must be above 0")
        y = (y / exposure).rename(f"{y.name} per unit of {exposure.name}")
        if weight is None:
            return y, exposure
        weight = (weight * exposure).rename(f"{weight.name} times {exposure.name}")
    return y, weight


def _require(column: pd.Series, valid: pd.Series, rule: str) -> None:
    if len(wrong := column[~(valid & np.isfinite(column))]):
        raise ValueError(f"{cell(wrong)}. {rule} in every row. Mend those rows, or remove them.")


def _roles_with_codes(file: TableFile, args: Namespace, dates: Sequence[str]) -> list[str]:
    """The environment and the classes, if they look like numbers but would not survive as such."""
    if file.is_typed:
        return []
    patterns = {name: _CODE_OR_FRACTION for name in args.env if name not in dates}
    y = file.values[args.target]
    if y.dtype.kind in "iuf" and REGRESSION not in (args.task, _implied_task(args), infer_task(y)):
        patterns[args.target] = _CODE
    return [
        name
        for name, written in file.as_written(list(patterns)).items()
        if written.drop_duplicates().str.strip().str.fullmatch(patterns[name]).any()
    ]


def _features(values: pd.DataFrame, taken: list[str], may_be_empty: list[str]) -> list[str]:
    names = [name for name in values if name not in taken]
    empty = [name for name in names if name not in may_be_empty and values[name].isna().all()]
    unnamed = [name for name in names if name.startswith(UNNAMED) and name not in empty]
    for left_out, reason in (empty, "no values"), (unnamed, "no name in the header"):
        if left_out:
            warn(f"Left out {count(len(left_out), 'column')} with {reason}: {some(left_out)}.")
    features = [name for name in names if name not in empty and name not in unnamed]
    if not features:
        raise ValueError("No column is left as a feature. Add one, or --drop fewer.")
    return features


def _refuse_doubtful_labels(column: pd.Series, inferred: pd.Series) -> None:
    """NA may be a region or a gap. In a class or an environment, the difference matters."""
    doubtful = column[column.notna() & inferred.isna()]
    if len(doubtful):
        mark = doubtful.iloc[0]
        raise ValueError(
            f"{cell(doubtful)}. If that is a missing value, pass --na-values {mark!r}; if a "
            f"label, --categories {column.name!r}."
        )


def _refuse_times(X: pd.DataFrame) -> None:
    for _, column in X.select_dtypes("category").items():
        counts = column.value_counts()
        if mostly(LOOKS_LIKE_A_MONTH_OR_TIME.fullmatch, counts.index.astype(str), counts):
            raise ValueError(
                f"{cell(column.dropna())}, which may be a time or a label. Name it in --dates, "
                "with --date-format if need be, or in --categories or --drop."
            )


def _check_spellings(table: pd.DataFrame, roles: list[str]) -> None:
    """The trees can group two spellings of a feature's label, but not of a class or a site."""
    for name, column in table.select_dtypes("category").items():
        labels = pd.Series(column.cat.categories.astype(str))
        loose = labels.map(lambda label: loosely(label).rstrip(". "))
        if loose.duplicated().any():
            alike = labels[loose == loose[loose.duplicated()].iloc[0]]
            message = (
                f"Column {name!r} has {some(alike)}, which count as different labels. Spell them "
                f"alike or, if they do differ, pass --categories {name!r}."
            )
            if name in roles:
                raise ValueError(message)
            warn(message)


def _task(y: pd.Series, asked: str | None) -> str:
    if y.nunique() < 2:
        raise ValueError(f"The target {y.name!r} is {some(y[:1])} in every row. Check --target.")
    if y.dtype.kind in "Mm":
        raise ValueError(f"The target {y.name!r} holds times. Turn it into numbers or classes.")
    if asked == REGRESSION and y.dtype.kind not in "iuf" and infer_task(y) == CLASSIFICATION:
        raise ValueError(f"Regression needs numbers, but {y.name!r} holds {some(y.unique(), 3)}.")
    if asked == CLASSIFICATION and infer_task(y) == REGRESSION:
        raise ValueError(
            f"The target {y.name!r} is not all whole numbers. Pass --task regression or, if they "
            f"are labels, --categories {y.name!r}."
        )
    return choose_task(y, asked, name=f"The target {y.name!r}", option="--task {}")

"""The features, target and environments that `fit` and `sweep` take from a table."""

from argparse import Namespace
from typing import NamedTuple

import pandas as pd

from gpuirf._input.dates import LOOKS_LIKE_A_MONTH_OR_TIME
from gpuirf._input.task import CLASSIFICATION, REGRESSION, choose_task, infer_task
from gpuirf._input.text import CATEGORY, DATE, mostly
from gpuirf._warnings import warn

from .cells import read_cells, respelled
from .environments import names_in_order, plain_values, read_environments
from .files import UNNAMED, TableFile
from .header import fold
from .reading import Reading
from .wording import cell, count, some

# As numbers, 007 would become 7, the longest would be rounded, and 2020.10 would join 2020.1.
_CODE = r"0\d+|\d{16,}"
_CODE_OR_FRACTION = rf"{_CODE}|\d+[.,eE]\d*[1-9]\d*"


class TrainingRows(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    env: pd.Series
    task: str
    reading: Reading

    def env_names(self) -> list[str]:
        return names_in_order(self.env)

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


def read_training_rows(args: Namespace) -> TrainingRows:
    roles = [args.target, args.env]
    if args.target == args.env:
        raise ValueError(f"--target and --env are both {args.env!r}. Name two columns.")
    dates = [*args.dates, args.env] if args.env_period else args.dates
    if both := set(dates) & set(args.categories):
        raise ValueError(f"{some(sorted(both))} cannot be both dates and --categories. Choose one.")
    needed = [*roles, *args.drop, *args.categories, *dates, *args.increasing, *args.decreasing]
    file = TableFile(args.table, needed, Reading.from_flags(args))
    features = _features(file.values, [*roles, *args.drop], args.categories)
    labels = [*args.categories, *_roles_with_codes(file, args)]
    asked = dict.fromkeys(labels, CATEGORY) | dict.fromkeys(dates, DATE)
    table = read_cells(file, {name: asked.get(name) for name in [*roles, *features]})

    for name in roles:
        known = table[name].notna()
        if not known.any():
            raise ValueError(f"Column {name!r} is empty. Check --target, --env and --na-values.")
        if name not in args.categories:
            _refuse_doubtful_labels(table[name], file.values[name])
        if not known.all():
            warn(
                f"Left out {count((~known).sum(), 'row')} with no {name!r}, starting at data row "
                f"{known.idxmin()}."
            )
            table = table[known]
    for name in table.select_dtypes("category"):
        table[name] = respelled(table[name])
    _warn_of_spellings(table.drop(columns=args.categories, errors="ignore"))
    _warn_of_times(table[features].drop(columns=args.categories, errors="ignore"))
    task = _task(table[args.target], args.task)
    y = plain_values(table[args.target]) if task == CLASSIFICATION else table[args.target]
    env = read_environments(table[args.env], args.env_period, args.env in args.categories)
    return TrainingRows(table[features], y, env, task, file.reading)


def _roles_with_codes(file: TableFile, args: Namespace) -> list[str]:
    """The environment and the classes, if they look like numbers but would not survive as such."""
    if file.is_typed:
        return []
    patterns = {} if args.env_period else {args.env: _CODE_OR_FRACTION}
    y = file.values[args.target]
    if y.dtype.kind in "iuf" and REGRESSION not in (args.task, infer_task(y)):
        patterns[args.target] = _CODE
    return [
        name
        for name, written in file.as_written(list(patterns)).items()
        if written.drop_duplicates().str.strip().str.fullmatch(patterns[name]).any()
    ]


def _features(values: pd.DataFrame, taken: list[str], categories: list[str]) -> list[str]:
    names = [name for name in values if name not in taken]
    empty = [name for name in names if name not in categories and values[name].isna().all()]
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


def _warn_of_times(X: pd.DataFrame) -> None:
    for _, column in X.select_dtypes("category").items():
        counts = column.value_counts()
        if mostly(LOOKS_LIKE_A_MONTH_OR_TIME, counts.index.astype(str), counts):
            warn(
                f"{cell(column.dropna())}. Such periods or times count as labels with no order, "
                "and new ones as missing. Name it in --dates, with --date-format if need be, or "
                "in --categories."
            )


def _warn_of_spellings(table: pd.DataFrame) -> None:
    for name, column in table.select_dtypes("category").items():
        labels = pd.Series(column.cat.categories.astype(str))
        folded = labels.map(lambda label: " ".join(fold(label).rstrip(".").split()))
        if folded.duplicated().any():
            alike = labels[folded == folded[folded.duplicated()].iloc[0]]
            warn(
                f"Column {name!r} has {some(alike)}, which count as different labels. Spell them "
                f"alike or, if they do differ, pass --categories {name!r}."
            )


def _task(y: pd.Series, asked: str | None) -> str:
    if y.nunique() < 2:
        raise ValueError(f"The target {y.name!r} is {some(y[:1])} in every row. Check --target.")
    if y.dtype.kind in "Mm":
        raise ValueError(f"The target {y.name!r} holds times. Turn it into numbers or classes.")
    if asked == REGRESSION and y.dtype.kind not in "iuf" and infer_task(y) == CLASSIFICATION:
        raise ValueError(
            f"--task regression needs numbers, but {y.name!r} holds {some(y.unique(), 3)}."
        )
    if asked == CLASSIFICATION and infer_task(y) == REGRESSION:
        raise ValueError(
            f"The target {y.name!r} is not all whole numbers. Pass --task regression or, if they "
            f"are labels, --categories {y.name!r}."
        )
    return choose_task(y, asked, name=f"The target {y.name!r}", option="--task {}")

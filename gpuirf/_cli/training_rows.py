"""The features, target and environments that `fit` and `sweep` take from a table."""

import unicodedata
from argparse import Namespace
from typing import NamedTuple

import pandas as pd
from pandas.api.types import infer_dtype

from gpuirf._input.columns import CATEGORY, DATE
from gpuirf._warnings import warn

from .cells import read_cells
from .files import UNNAMED, TableFile
from .forests import CLASSIFICATION, REGRESSION
from .wording import count, some

PERIODS = {"year": "Y", "quarter": "Q", "month": "M"}


class TrainingRows(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    env: pd.Series
    task: str

    def env_names(self) -> list[str]:
        return list(self.env.drop_duplicates().sort_values().astype(str))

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
        return "\n".join(lines)


def read_training_rows(args: Namespace) -> TrainingRows:
    roles = [args.target, args.env]
    if args.target == args.env:
        raise ValueError(f"--target and --env are both {args.env!r}. Name two columns.")
    dates = [*args.dates, args.env] if args.env_period else args.dates
    if both := set(dates) & set(args.categories):
        raise ValueError(f"{some(sorted(both))} cannot be both dates and --categories. Choose one.")
    file = TableFile(args, [*roles, *args.drop, *args.categories, *dates])
    features = _features(file.values, [*roles, *args.drop], args.categories)
    asked = dict.fromkeys(args.categories, CATEGORY) | dict.fromkeys(dates, DATE)
    table = read_cells(file, {name: asked.get(name) for name in [*roles, *features]}, args)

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
    _warn_of_identifiers(table[features])
    _warn_of_spellings(table.drop(columns=args.categories, errors="ignore"))
    task = _task(table[args.target], args.task)
    y = _labels(table[args.target]) if task == CLASSIFICATION else table[args.target]
    return TrainingRows(table[features], y, _environments(table[args.env], args.env_period), task)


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
            f"Column {column.name!r} has {mark!r} in data row {doubtful.index[0]}. If that is a "
            f"missing value, pass --na-values {mark!r}; if a label, --categories {column.name!r}."
        )


def _warn_of_identifiers(X: pd.DataFrame) -> None:
    for name, column in X.select_dtypes("category").items():
        if column.nunique() > max(20, column.count() / 2):
            warn(
                f"Column {name!r} has {column.nunique():,} different labels in {len(X):,} rows. If "
                "it is an identifier, --drop it, or the trees will learn the rows by heart."
            )


def _warn_of_spellings(table: pd.DataFrame) -> None:
    for name, column in table.select_dtypes("category").items():
        labels = pd.Series(column.cat.categories.astype(str))
        folded = labels.map(lambda v: unicodedata.normalize("NFKC", v).casefold().rstrip("."))
        if folded.duplicated().any():
            alike = labels[folded == folded[folded.duplicated()].iloc[0]]
            warn(
                f"Column {name!r} has {some(alike)}, which count as different labels. Spell them "
                f"alike or, if they do differ, pass --categories {name!r}."
            )


def _task(y: pd.Series, asked: str | None) -> str:
    n_values = y.nunique()
    if n_values < 2:
        raise ValueError(f"The target {y.name!r} is {some(y[:1])} in every row. Check --target.")
    if y.dtype.kind in "Mm":
        raise ValueError(f"The target {y.name!r} holds times. Turn it into numbers or classes.")
    if infer_dtype(y) in ("categorical", "boolean"):
        if asked == REGRESSION:
            raise ValueError(
                f"--task regression needs numbers, but {y.name!r} holds {some(y.unique(), 3)}."
            )
        return CLASSIFICATION
    if not (y % 1 == 0).all():
        if asked == CLASSIFICATION:
            raise ValueError(
                f"The target {y.name!r} is not all whole numbers. Pass --task regression or, if "
                f"they are labels, --categories {y.name!r}."
            )
        return REGRESSION
    if asked is None and n_values > 2:
        raise ValueError(
            f"The target {y.name!r} has {n_values:,} different whole numbers, which may be classes "
            "or amounts. Pass --task classification or --task regression."
        )
    return asked or CLASSIFICATION


def _environments(env: pd.Series, period: str | None) -> pd.Series:
    if period:
        return (
            pd.to_datetime(env, utc=True)
            .dt.tz_localize(None)
            .dt.to_period(PERIODS[period])
            .astype(str)
        )
    if env.dtype.kind == "M":
        raise ValueError(
            f"The environment {env.name!r} holds dates. Group them with --env-period year, quarter "
            f"or month, or keep each apart with --categories {env.name!r}."
        )
    return _labels(env)


def _labels(column: pd.Series) -> pd.Series:
    """Plain values. A gap that has since been left out must not turn 2017 into 2017.0."""
    return column.astype(object).infer_objects().convert_dtypes().astype(object).infer_objects()

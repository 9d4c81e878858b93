"""A column as environments: their names, and their order."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

from .wording import some

PERIODS = {"year": "Y", "quarter": "Q", "month": "M"}
# Months that read like fractions, and would sort wrongly as such.
_YEAR_FIRST, _YEAR_LAST = r"(19|20)\d\d\.(0?[1-9]|1[0-2])", r"\d\d?\.(19|20)\d\d"


def read_environments(column: pd.Series, period: str | None, keep_text: bool) -> pd.Series:
    if period:
        times = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        return times.dt.to_period(PERIODS[period]).astype(str)
    if column.dtype.kind == "M":
        raise ValueError(
            f"The environment {column.name!r} holds dates. Group them with --env-period year, "
            f"quarter or month, or keep each apart with --categories {column.name!r}."
        )
    if isinstance(column.dtype, pd.CategoricalDtype) and not keep_text:
        labels = pd.Series(column.unique()).astype(str)
        numbers = pd.to_numeric(labels, errors="coerce")
        same = numbers.astype(str).str.removesuffix(".0") == labels.str.removesuffix(".0")
        if numbers.dtype.kind == "f" and same.all() and not _all_match(_YEAR_FIRST, labels):
            return column.astype(float)  # no name changes, and 0.25 comes before 0.5
    return plain_values(column)


def plain_values(column: pd.Series) -> pd.Series:
    """A gap that has since been left out must not turn 2017 into 2017.0."""
    return column.astype(object).infer_objects().convert_dtypes().astype(object).infer_objects()


def names_in_order(env: pd.Series) -> list[str]:
    """Numbers within text count as numbers, so 2020.2 comes before 2020.10."""
    distinct = env.drop_duplicates().sort_values()
    names = list(distinct.astype(str))
    return names if distinct.dtype.kind in "iuf" else sorted(names, key=_by_numbers)


def _by_numbers(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def have_an_order(names: Sequence[str]) -> bool:
    """Numbers do, and so do names that differ only in one number, or in several from a year on."""
    if _all_match(_YEAR_LAST, names):
        return False
    if pd.to_numeric(pd.Series(names), errors="coerce").notna().all():
        return True
    alike = len({re.sub(r"\d+", "0", name) for name in names}) == 1
    return alike and re.fullmatch(r"\D*(\d+\D*|\d{4}\D.*)", names[0]) is not None


def _all_match(pattern: str, names: Iterable[str]) -> bool:
    return all(re.fullmatch(pattern, name) for name in names)


def look_like_times(names: Sequence[str]) -> bool:
    return have_an_order(names) and all(re.match(r"(19|20)\d\d", name) for name in names)


def find_holdout(names: list[str], holdout: Sequence[str]) -> list[str]:
    """The names that --holdout means. 7 also finds 07, where nothing else is 7."""
    numbers = pd.to_numeric(pd.Series(names, names), errors="coerce")
    found = set()
    for name in holdout:
        equal = numbers.index[numbers == pd.to_numeric(name, errors="coerce")]
        if name not in names and len(equal) != 1:
            raise ValueError(
                f"--holdout names {name!r}, but the environments are {some(names, 24)}."
            )
        found.add(name if name in names else equal[0])
    return [name for name in names if name in found]

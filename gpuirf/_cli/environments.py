"""One or more columns as environments: their names, and their order."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from gpuirf._data.periods import JOINER, Timeline, timeline
from gpuirf._data.vectors import encode_environments
from gpuirf._reader.reading import some

PERIODS = {"year": "Y", "quarter": "Q", "month": "M"}


def read_environments(table: pd.DataFrame, period: str | None, labels: Sequence[str]) -> pd.Series:
    """Each combination of the columns' values is an environment. `labels` are to stay text."""
    if period and not any(dtype.kind == "M" for dtype in table.dtypes):
        raise ValueError(
            f"--env-period groups dates, and none of {some(table)} holds any. Name the one that "
            "does in --dates."
        )
    first, *rest = (_read_column(column, period, name in labels) for name, column in table.items())
    if not rest:
        return first
    joined = first.astype(str).str.cat([column.astype(str) for column in rest], sep=JOINER)
    if joined.nunique() < len(pd.concat([first, *rest], axis=1).drop_duplicates()):
        raise ValueError(f"The labels of {some(table)} hold {JOINER!r}, their joiner. Rename them.")
    return joined.astype(object).rename(JOINER.join(table))


def _read_column(column: pd.Series, period: str | None, keep_text: bool) -> pd.Series:
    if column.dtype.kind == "M" and period:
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
        # Fractions become numbers if no name changes, and unless they are months such as 2019.11.
        if numbers.dtype.kind == "f" and same.all():
            found = in_order(labels)[1]
            if not (found and found.evident):
                return column.astype(float)
    return plain_values(column)


def plain_values(column: pd.Series) -> pd.Series:
    """A gap that has since been left out must not turn 2017 into 2017.0."""
    return column.astype(object).infer_objects().convert_dtypes().astype(object).infer_objects()


def in_order(env: pd.Series) -> tuple[list[Any], Timeline | None]:
    """The distinct environments, in time order if they have one, and sorted if not."""
    envs = encode_environments(env.to_numpy())[0]
    found = timeline(envs)
    return (envs[found.order] if found else envs).tolist(), found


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

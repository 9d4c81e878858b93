"""Whether environments are periods, and their order in time. Nothing else decides either.

`encode_periods` is the way in. An order comes only from labels that show it for certain: the table
in docs/reference/input.md lists them. Any other is refused where an order is needed.
"""

import datetime as dt
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuirf._types import Array

from .frames import to_pandas
from .text import FORMS, LOOKS_LIKE_A_DATE, MONTH_NAME, best_readings, iso_dates
from .values import is_ordered, without_backing
from .vectors import as_vector, check_environment_count, encode_environments, plain_labels

_YEAR = r"(?:19|20)\d\d"
_IN_FULL = tuple(form for form in FORMS if "%Y" in form)
_NAMES_A_MONTH = re.compile(rf"(?i){MONTH_NAME}\W*{_YEAR}|{_YEAR}\W*{MONTH_NAME}")
# The words that stand beside a year in the name of a period, and not in that of a place.
_PERIOD_WORDS = re.compile(r"([\W_]|fy|cy|q|quarter|h|m|month|w|wk|week|y|year)*")
# Between the labels of several columns. Their whole numbers may as well be a site and a year.
JOINER = " / "
_MONTH, _DAY, _SHORT_YEAR = r"0?[1-9]|1[0-2]", r"0?[1-9]|[12]\d|3[01]", r"1[3-9]|[23]\d"
# A whole number is a period if it is a year, alone or before a month, a week or a day.
_AFTER_A_YEAR = ("", r"[0-5]\d", r"[01]\d[0-3]\d")
# Dates without their marks, which as numbers may be out of order.
_PACKED_DATES = [
    rf"(?P<y>{_YEAR})(?P<m>\d{{1,4}})",  # 20199 and 201910, with no zero to pad them
    rf"(?P<m>\d\d?)(?P<y>{_YEAR})",  # or a quarter, or a week
    rf"(?P<m>{_MONTH})(?P<y>{_SHORT_YEAR})",
    rf"(?P<d>{_DAY})(?P<m>0[1-9]|1[0-2])(?P<y>{_YEAR}|{_SHORT_YEAR})",
    rf"(?P<m>{_MONTH})(?P<d>[0-3]\d)(?P<y>{_YEAR}|{_SHORT_YEAR})",
]


class Timeline(NamedTuple):
    order: Array  # the labels' positions, from the earliest
    evident: bool  # whether the labels show that they are times, as 2019 does and 7 does not


def as_environments(env: Any, n_rows: int | None) -> Any:
    """`as_vector`, except that an ordered category stays one. Either can be indexed by rows."""
    labels, env = as_vector(env, "env", n_rows), to_pandas(env)
    env = without_backing(env) if isinstance(env, pd.Series) else env
    return pd.Categorical(env) if is_ordered(env) else labels


def encode_periods(
    env: Any, ordered: bool | str, needed_by: str = "ordered=True"
) -> tuple[Array, Array, bool]:
    """The distinct labels, each row's index among them, and whether those are in time order.

    `env` comes from `as_environments`. With `ordered` True they are in time order, or refused.
    With "auto" they are if they evidently are periods. Otherwise they are sorted.
    """
    envs, codes = encode_environments(np.asarray(env))
    check_environment_count(len(envs), len(codes))
    if not ordered:
        return envs, codes, False
    found = timeline(envs, env.categories if is_ordered(env) else None)
    if ordered == "auto" and not (found and found.evident):
        return envs, codes, False
    if found is None:
        raise ValueError(
            f"{needed_by} needs environments whose names give their order, and "
            f"{envs[:12].tolist()} do not show for certain how time runs. Write them with the year "
            "first and in full, as in 2024-03 or 2024Q1, or pass dates, or declare the order with "
            "pandas.Categorical(env, categories=[...], ordered=True)."
        )
    return envs[found.order], np.argsort(found.order).astype(codes.dtype)[codes], True


def timeline(envs: Array, declared: pd.Index | None = None) -> Timeline | None:
    """The order of sorted, distinct labels, or None if it is in doubt."""
    if declared is not None:
        return Timeline(np.argsort(declared.get_indexer(envs)), True)
    envs, as_sorted = plain_labels(envs), np.arange(len(envs))
    if envs.dtype.kind in "iuf":
        return _of_numbers(envs)
    if any(isinstance(label, str | bytes | tuple) for label in envs):
        return _of_text(pd.Series([_as_text(label) for label in envs], dtype=object))
    return Timeline(as_sorted, isinstance(envs[0], dt.date | np.datetime64 | pd.Period))


def _as_text(label: Any) -> str:
    if isinstance(label, tuple):
        return JOINER.join(map(_as_text, label))
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()


def _of_numbers(numbers: Array) -> Timeline | None:
    """Fractions other than quarters may be months, and 2019.11 is below 2019.2."""
    if (numbers % 0.25).any() or _may_wrap(numbers, ""):
        return None
    written = [str(number).removesuffix(".0") for number in np.sort(numbers).tolist()]
    if _are_dates_out_of_order(written):
        return None
    evident = any(_all_match(_YEAR + rest, written) for rest in _AFTER_A_YEAR)
    return _agreed([numbers.tolist()], evident)


def _of_text(labels: pd.Series) -> Timeline | None:
    if all(LOOKS_LIKE_A_DATE.fullmatch(v) or _NAMES_A_MONTH.fullmatch(v) for v in labels):
        readings = iso_dates(labels).to_frame()
        if readings.isna().any(axis=None):
            readings = best_readings(labels, _IN_FULL)
        if readings.notna().all(axis=None):
            return _agreed([list(dates) for _, dates in readings.items()], True)
    numbers = pd.to_numeric(labels, errors="coerce").to_numpy()
    has_month = _all_match(rf"{_YEAR}\.({_MONTH})|({_MONTH})\.{_YEAR}", labels)
    if not has_month and np.isfinite(numbers).all():
        return _of_numbers(numbers)
    pieces = [re.split(r"([0-9]+)", label.lower()) for label in labels]  # words and digits in turn
    if len(labels) == 1:
        return Timeline(np.arange(1), False)
    if len({tuple(own[::2]) for own in pieces}) == 1:
        fields = list(zip(*(own[1::2] for own in pieces), strict=True))
        found = _of_fields(" ".join(pieces[0][::2]), fields)
        return found._replace(evident=False) if found and JOINER in labels[0] else found
    if _all_match(r"[0-9]+[^0-9]+", labels):  # as in 1-before and 2-after
        steps = [int(own[1]) for own in pieces]
        if min(steps) <= 1 and max(steps) - min(steps) < len(steps):
            return _agreed([steps], False)
    return None


def _of_fields(words: str, fields: list[tuple[str, ...]]) -> Timeline | None:
    """Of labels with the same `words`. Each field holds one of their numbers, from every label."""
    values = [np.array([int(digits) for digits in field], object) for field in fields]
    years = [j for j, field in enumerate(fields) if _all_match(_YEAR, field)]
    evident = bool(years and _PERIOD_WORDS.fullmatch(words))
    evident &= all(max(own) < 100 for j, own in enumerate(values) if j not in years)
    if not years and len(fields) == 2 and re.search(r"\b[qh]\b", words):
        years = [j for j, field in enumerate(fields) if _all_match(r"\d\d", field)]
        years = years if len(years) == 1 and not _may_wrap(values[years[0]], "y") else []
    changing = [j for j, own in enumerate(values) if len(set(own)) > 1]
    if years and len(fields) == 2:
        return _agreed([list(zip(values[years[0]], values[1 - years[0]], strict=True))], evident)
    if years[:1] == [0] and len(fields) > 2 and not re.search(r"\b[ap]m\b", words):
        day_may_lead = max(values[1]) > 12 and "w" not in words
        return None if day_may_lead else _agreed([list(zip(*values, strict=True))], evident)
    if len(changing) != 1:
        return None
    [j] = changing
    wraps = _all_match(r"\d\d?", fields[j]) and _may_wrap(values[j], words)
    doubtful = wraps or _are_dates_out_of_order(sorted(values[j]))
    return None if doubtful else _agreed([values[j]], evident)


def _agreed(readings: Sequence[Any], evident: bool) -> Timeline | None:
    """The order that every reading gives, unless one takes two labels for the same time."""
    orders = {tuple(sorted(range(len(keys)), key=keys.__getitem__)) for keys in readings}
    if len(orders) > 1 or any(len(set(keys)) < len(keys) for keys in readings):
        return None
    return Timeline(np.array(orders.pop()), evident)


def _may_wrap(numbers: Array, words: str) -> bool:
    """Whether small numbers may have started again, like weeks 51, 52, 1 or years 98, 99, 00."""
    steps, unit = np.diff(np.sort(numbers)), words.strip()[:1]
    last = {"q": [4], "m": [12], "w": [52, 53], "": [12, 52, 53]}.get(unit, [])
    # One month or week that is missing is a hole in the data, far more often than a new year.
    skips = np.count_nonzero(steps > 1) == 1 and (unit == "q" or steps.max() > 2)
    if min(numbers) == 1 and max(numbers) in last and skips:
        return True
    return unit not in ("d", "w") and 90 <= max(numbers) < 100 and steps.max(initial=0) > 50


def _are_dates_out_of_order(ascending: Sequence[Any]) -> bool:
    for pattern in _PACKED_DATES:
        if _all_match(pattern, map(str, ascending)):
            found = pd.Series(map(str, ascending)).str.extract(f"^{pattern}$").astype(int)
            dates = found.filter(["y", "m", "d"]).to_numpy().tolist()
            if dates != sorted(dates):
                return True
    return False


def _all_match(pattern: str, labels: Any) -> bool:
    return all(re.fullmatch(pattern, label) for label in labels)

"""Labels and parameter values as JSON, and back with their types.

None, booleans, integers, strings and finite floats are themselves. Any other value is a list of a
tag and its parts, which are spelled the same way: (1, date(2024, 5, 17)) is
["tuple", 1, ["date", "2024-05-17"]]. Model files hold these spellings, so none may ever change.
"""

import datetime as dt
import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from gpuirf._types import Array


def to_json(value: Any) -> Any:
    """Spell `value`, or raise a TypeError if it could not be read back."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    kind = next((family for family in _FAMILIES if isinstance(value, family)), kind)
    if kind not in _TAG_OF:
        raise TypeError(f"a model file has no spelling for {value!r}, of type {kind.__name__}")
    tag = "numbers" if kind is np.ndarray and value.dtype.kind in "biuf" else _TAG_OF[kind]
    return [tag, *map(to_json, _SPELLINGS[tag].split(value))]


def from_json(spelled: Any) -> Any:
    if not isinstance(spelled, list | dict):
        return spelled
    if isinstance(spelled, dict) or not spelled or spelled[0] not in _SPELLINGS:
        raise ValueError(f"{str(spelled)[:60]} is not a known kind of value")
    return _SPELLINGS[spelled[0]].join(*map(from_json, spelled[1:]))


def _split_scalar(value: Any) -> tuple[str, Any]:
    item = int(value.astype(np.int64)) if value.dtype.kind in "Mm" else value.item()
    if value.dtype.kind in "cV" or isinstance(item, np.generic):
        raise TypeError(f"a model file has no spelling for {value!r}, of dtype {value.dtype}")
    return value.dtype.str[1:], item


def _join_scalar(name: str, item: Any) -> Any:
    dtype = np.dtype(name)
    if dtype.kind in "Mm":
        return np.int64(item).astype(dtype)
    # Given a number, the types of bytes and of records would allocate that many bytes.
    if dtype.kind not in "biuf" and (dtype.kind, type(item)) not in [("U", str), ("S", bytes)]:
        raise ValueError(f"{item!r} is not a scalar of dtype {name!r}")
    return dtype.type(item)


def _split_zone(zone: dt.tzinfo) -> tuple[str | dt.timedelta]:
    """The zone's IANA name, as zoneinfo or pytz gives it, or else its fixed offset."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    offset = zone.utcoffset(None)
    if name:
        return (name,)
    if offset is None:
        raise TypeError(f"the time zone {zone!r} has neither an IANA name nor a fixed offset")
    return (offset,)


def _join_zone(zone: str | dt.timedelta) -> dt.tzinfo:
    return ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(zone)


def _join_datetime(text: str, zone: dt.tzinfo | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(zone)


def _join_timestamp(utc: np.datetime64, zone: dt.tzinfo | None) -> pd.Timestamp:
    moment = pd.Timestamp(utc)
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(zone)


def _split_objects(array: Array) -> Array:
    if array.dtype != object or array.ndim != 1:
        raise TypeError(f"a model file has no spelling for an array of dtype {array.dtype}")
    return array


def _join_numbers(name: str, items: list[Any]) -> Array:
    if np.dtype(name).kind not in "biuf":
        raise ValueError(f"{name!r} is not a dtype of numbers")
    return np.array(items, name)


class _Spelling(NamedTuple):
    kind: type
    split: Callable[[Any], Iterable[Any]]
    join: Callable[..., Any]


_SPELLINGS = {
    "float": _Spelling(float, lambda v: [repr(v)], float),
    "decimal": _Spelling(Decimal, lambda v: [str(v)], Decimal),
    "fraction": _Spelling(Fraction, Fraction.as_integer_ratio, lambda n, d: Fraction(n, d)),
    "bytes": _Spelling(bytes, lambda v: [v.hex()], bytes.fromhex),
    "uuid": _Spelling(UUID, lambda v: [str(v)], UUID),
    "tuple": _Spelling(tuple, iter, lambda *items: items),
    "list": _Spelling(list, iter, lambda *items: list(items)),
    "dict": _Spelling(Mapping, lambda v: v.items(), lambda *pairs: dict(pairs)),
    "scalar": _Spelling(np.generic, _split_scalar, _join_scalar),
    "numbers": _Spelling(np.ndarray, lambda v: [v.dtype.str[1:], v.tolist()], _join_numbers),
    "objects": _Spelling(np.ndarray, _split_objects, lambda *items: np.fromiter(items, object)),
    "zone": _Spelling(dt.tzinfo, _split_zone, _join_zone),
    "date": _Spelling(dt.date, lambda v: [v.isoformat()], dt.date.fromisoformat),
    "time": _Spelling(
        dt.time,
        lambda v: [v.replace(tzinfo=None).isoformat(), v.tzinfo],
        lambda text, zone: dt.time.fromisoformat(text).replace(tzinfo=zone),
    ),
    "datetime": _Spelling(dt.datetime, lambda v: [v.isoformat(), v.tzinfo], _join_datetime),
    "timedelta": _Spelling(
        dt.timedelta, lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta
    ),
    "pandas.timestamp": _Spelling(pd.Timestamp, lambda v: [v.asm8, v.tzinfo], _join_timestamp),
    "pandas.timedelta": _Spelling(pd.Timedelta, lambda v: [v.asm8], pd.Timedelta),
    "pandas.period": _Spelling(
        pd.Period,
        lambda v: [v.ordinal, v.freqstr],
        lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    ),
    "pandas.interval": _Spelling(pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
}
_TAG_OF = {spelling.kind: tag for tag, spelling in _SPELLINGS.items() if tag != "numbers"}
# Other types must match exactly: a subclass, such as an enum, would come back as something else.
_FAMILIES: tuple[type, ...] = (np.generic, dt.tzinfo, Mapping)

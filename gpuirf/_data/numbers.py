"""Numbers as a spreadsheet shows them: 1.234,5 or $1,251.46 or 4.86% or (12)."""

import math
import re
from collections.abc import Callable, Iterable
from functools import cache

UNIT = re.compile(r"\s?([%$€£¥₹₩₽])\s?")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_GROUP_MARKS = ".,'’ \u00a0\u2009\u202f"


@cache
def number_parser(decimal: str, thousands: str = "", more_marks: str = "") -> Callable[..., float]:
    """From text to its number, or to NaN.

    `thousands` is dropped wherever it stands. The usual marks between groups of digits, and
    `more_marks`, are dropped only where they part thousands, or lakhs as in 12,34,567.
    """
    groups = (_GROUP_MARKS + more_marks).replace(decimal, "")
    group, point = f"[{re.escape(groups)}]", re.escape(decimal)
    whole = rf"[1-9]\d{{0,2}}({'' if decimal == ',' else '(,[0-9]{2})*'})({group}\d{{3}})+|\d*"
    form = re.compile(rf"[-+]?((?={point}?\d)({whole})({point}\d*)?(e[-+]?\d+)?|inf)", re.I)
    to_plain = str.maketrans(decimal, ".", groups)

    def parse(text: str) -> float:
        text = UNIT.sub("", text.strip(), count=1).replace("−", "-").replace(thousands, "")
        if negative := _NEGATIVE.fullmatch(text):
            text = f"-{negative[1] or negative[2]}"
        return float(text.translate(to_plain)) if form.fullmatch(text) else math.nan

    return parse


def is_number(text: str) -> bool:
    return bool(numbers_among([text]))


def numbers_among(texts: Iterable[str], decimal: str | None = None) -> list[float]:
    """Those that are numbers under `decimal`, or else under a point or a comma."""
    parsers = [number_parser(mark) for mark in (decimal, ".", ",") if mark]
    read = ([parse(text) for parse in parsers] for text in texts)
    return [found[0] for row in read if (found := [n for n in row if not math.isnan(n)])]

"""The table of split rules. A split scores base + penalty * disagreement, and the lowest wins.

A rule is one row here, its disagreement in `cpu/criteria.py` and `kernels/criteria.cuh`, and its
naive version in the tests. A disagreement is never negative, which lets both backends skip a
candidate whose base alone has lost.
"""

from enum import IntEnum
from typing import NamedTuple


class Base(IntEnum):
    """How the children's impurity G combines the environments."""

    POOLED = 0  # one G, over the rows of all of them
    WORST = 1  # the highest of their own
    MEAN = 2


class Criterion(IntEnum):
    """The number by which compiled code knows a rule."""

    INVARIANT = 0
    WORST_ENV = 1
    MEAN_ENV = 2
    STABLE = 3
    DIRECTIONAL = 4


class SplitRule(NamedTuple):
    base: Base
    has_disagreement: bool = False
    # With two classes, one more environment never lowers the disagreement. So a candidate that is
    # behind part of the way through them has lost.
    only_grows: bool = False
    # An environment of one class, or of one row, adds no disagreement, and may be skipped.
    needs_contrast: bool = False


RULES: dict[int, SplitRule] = {
    Criterion.INVARIANT: SplitRule(Base.POOLED, has_disagreement=True, only_grows=True),
    Criterion.WORST_ENV: SplitRule(Base.WORST),
    Criterion.MEAN_ENV: SplitRule(Base.MEAN),
    Criterion.STABLE: SplitRule(Base.POOLED, has_disagreement=True, needs_contrast=True),
    # For boosters, whose trees are all regressions. It has no disagreement for classes.
    Criterion.DIRECTIONAL: SplitRule(Base.POOLED, has_disagreement=True),
}


def look_up(criterion: int) -> SplitRule:
    if criterion not in RULES:
        known = ", ".join(f"{Criterion(number).name} ({number:d})" for number in RULES)
        raise ValueError(f"There is no split rule {criterion!r}. The rules are {known}.")
    return RULES[criterion]

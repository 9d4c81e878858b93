"""The table of split rules. A split scores base + penalty * loss, and the lowest score wins.

A rule is one row here, its loss in `cpu/criteria.py` and `kernels/criteria.cuh`, and its naive
version in the tests. A loss is never negative, which lets both backends skip a candidate whose base
alone has lost.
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
    has_loss: bool = False
    # With two classes, one more environment never lowers the loss. So a candidate that is behind
    # part of the way through them has lost.
    loss_only_grows: bool = False
    # An environment of one class, or of one row, adds nothing to the loss, and may be skipped.
    needs_contrast: bool = False


RULES: dict[int, SplitRule] = {
    Criterion.INVARIANT: SplitRule(Base.POOLED, has_loss=True, loss_only_grows=True),
    Criterion.WORST_ENV: SplitRule(Base.WORST),
    Criterion.MEAN_ENV: SplitRule(Base.MEAN),
    Criterion.STABLE: SplitRule(Base.POOLED, has_loss=True, needs_contrast=True),
    # For boosters, whose trees are all regressions. It has no loss for classes.
    Criterion.DIRECTIONAL: SplitRule(Base.POOLED, has_loss=True),
}


def look_up(criterion: int) -> SplitRule:
    if criterion not in RULES:
        known = ", ".join(f"{Criterion(number).name} ({number:d})" for number in RULES)
        raise ValueError(f"There is no split rule {criterion!r}. The rules are {known}.")
    return RULES[criterion]

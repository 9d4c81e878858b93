"""The kinds of model, by the `_name` of their classes. Whatever depends on the kind asks here."""

from typing import NamedTuple


class Kind(NamedTuple):
    title: str  # what a message calls it
    # Its leaves add up to a score under a link, as its `Boosting` says. A forest averages them.
    sums_trees: bool = False
    stable: bool = False  # it judges its features, and holds a `Selection`
    has_members: bool = False  # it holds their weights, and no rounds or penalty of its own
    chooses_penalty: bool = False  # it can, and holds the one that it used


KINDS = {
    "stable": Kind("stable forest", stable=True),
    "invariant": Kind("invariant forest", chooses_penalty=True),
    "time-robust": Kind("time-robust forest"),
    "stable-boosting": Kind("booster", sums_trees=True, stable=True, chooses_penalty=True),
    "stable-ensemble": Kind("ensemble", sums_trees=True, stable=True, has_members=True),
}

"""Warn of trees that were kept from growing, and say by what."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuirf._backends.host.extract import extract
from gpuirf._backends.protocol import WEIGHT, Criterion, Plan
from gpuirf._types import Array
from gpuirf._warnings import warn

from .out_of_bag import predict_out_of_bag
from .training import Training

# Trees are in doubt if they have at most so many leaves, and a quarter of what they have room for.
_SMALL = 64
_ROWS_PER_LEAF = 8
# The limit is to blame if without it trees this tiny would be as many times larger, or if it costs
# this share of what they could explain.
_TINY, _COST = 8, 0.15
_PROBE_TREES, _PROBE_DEPTH = 8, 10


class _Probe(NamedTuple):
    leaves: float
    error: Array  # each row's weighted squared error out of bag; NaN where every tree drew it


def warn_if_stunted(n_nodes: Array, training: Training, plan: Plan) -> None:
    """Say why, if most trees could not split even once, or if `min_samples_env` cut them short."""
    if training.y.min() == training.y.max():
        return
    rule, stumps = plan.rule, np.count_nonzero(n_nodes == 1)
    if 2 * stumps > len(n_nodes):
        cause = _why_no_split(training, plan)
        warn(f"{stumps} of {len(n_nodes)} trees have no split and predict a constant. {cause}")
        return
    depth = min(rule.max_depth, _PROBE_DEPTH)
    room = min(2**depth, plan.draw_start[-1] / max(_ROWS_PER_LEAF, rule.min_samples_leaf))
    if not rule.min_samples_env or (n_nodes.mean() + 1) / 2 > min(_SMALL, room / 4):
        return
    plain = replace(
        plan,
        rule=rule._replace(criterion=int(Criterion.INVARIANT), max_depth=depth),
        bootstrap=True,
    )
    # The forests of a sweep share their verdict.
    if cost := training.once(("stunting", plain.rule), lambda: _cost_of_the_limit(training, plain)):
        sizes = np.diff(training.table.env_start)
        warn(
            f"min_samples_env={rule.min_samples_env} stunts the trees: {cost}. Each split must "
            f"leave that many rows of all {len(sizes):,} environments on both sides, which small "
            "environments prevent, as do those whose features barely overlap. The smallest are "
            f"{_name(training, np.argsort(sizes, kind='stable')[:3], sizes)}. Merge or drop small "
            "environments, or lower min_samples_env (0 turns it off)."
        )


def _why_no_split(training: Training, plan: Plan) -> str:
    least, sizes = plan.rule.min_samples_env, np.diff(plan.draw_start)
    small = np.flatnonzero(sizes < 2 * least)
    if np.count_nonzero(training.table.bins.weight[plan.features], axis=1).max() < 2:
        return "Every feature is constant, or has a new label in each row. Pass features that vary."
    if len(small):
        return (
            f"min_samples_env={least} needs {2 * least} rows of every environment, and "
            f"{len(small)} have fewer: {_name(training, small[:5], sizes)}. Merge or drop those "
            "environments, or lower min_samples_env (0 turns it off)."
        )
    if least:
        return (
            f"No split left min_samples_env={least} rows of every environment on both sides; the "
            f"smallest is {_name(training, sizes.argmin(0, keepdims=True), sizes)}. "
            "Lower min_samples_env (0 turns it off), min_samples_leaf or min_impurity_decrease."
        )
    return "Lower min_samples_leaf, min_samples_split or min_impurity_decrease."


def _name(training: Training, envs: Array, sizes: Array) -> str:
    return ", ".join(f"{training.envs[e]} ({sizes[e]} rows)" for e in envs)


def _cost_of_the_limit(training: Training, plan: Plan) -> str | None:
    """Grow a few plain trees with the limit and without, as small trees may be all that y needs."""
    limited = _probe(training, plan)
    free = _probe(training, replace(plan, rule=plan.rule._replace(min_samples_env=0)))
    if limited.leaves <= _TINY and free.leaves >= _TINY * limited.leaves:
        return f"plain ones have {limited.leaves:.0f} leaves with it, and {free.leaves:.0f} without"
    constant = _probe(training, replace(plan, rule=plan.rule._replace(min_samples_leaf=2**30)))
    lost = limited.error - free.error
    known = ~np.isnan(lost)
    lost, total = lost[known], constant.error[known].sum()
    explained = total - free.error[known].sum()
    if explained > 0 and lost.sum() > _COST * explained + 2 * np.sqrt(lost @ lost):
        return (
            f"out of bag, plain ones explain {max(explained - lost.sum(), 0) / total:.0%} of the "
            f"variation in y with it, and {explained / total:.0%} without"
        )
    return None


def _probe(training: Training, plan: Plan) -> _Probe:
    table, y, penalty = training.table, training.y, np.zeros(1)
    parts = list(training.backend.grow(table, plan, range(_PROBE_TREES), penalty))
    forest = extract(parts, penalty, 0, table)
    values = predict_out_of_bag(forest, training, plan)[training.order]
    if table.n_classes:
        values[np.arange(len(y)), y] -= 1
    else:
        values = (values - y[:, None]) / np.ptp(y)
    weight = table.sums[:, WEIGHT] if table.weighted else 1
    return _Probe((forest.n_nodes.mean() + 1) / 2, weight * (values**2).sum(axis=1))

"""The default metrics, in the fixed order of operations that `Sample` describes."""

import numpy as np

from gpuirf._backends.protocol import SUM_RUN, WEIGHT_UNIT, Metric, Sample
from gpuirf._types import Array

from .jit import entry_point, frozen
from .sampling import u64


def outputs_for(metric: Metric) -> slice:
    """The columns of a prediction that a metric reads."""
    return slice(-1, None) if metric == Metric.AUC else slice(None)


def judge_rows(metric: Metric, predicted: Array, y: Array) -> Array:
    """Reduce (..., rows, outputs) to a number a row: its hit, its squared error, or its share."""
    if metric == Metric.ACCURACY:
        return predicted.argmax(axis=-1) == y
    return (predicted[..., 0] - y) ** 2 if metric == Metric.MSE else predicted[..., -1]


def measure(sample: Sample, judged: Array) -> Array:
    """One model's metric in each environment, from what `judge_rows` made of the sample's rows."""
    start, weight = frozen(sample.env_start), frozen(sample.weight)
    values, counted = np.ascontiguousarray(judged, np.float64), weight
    if sample.metric == Metric.AUC:
        envs = np.repeat(np.arange(len(start) - 1, dtype=np.uint32), np.diff(start))
        shares, values, counted = values, np.empty(len(values)), weight * sample.y
        below = np.empty(len(start) - 1, np.int64)
        _outrank(shares, _ascending(shares), envs, weight - counted, below, values)
    total = np.empty(len(start) - 1)
    _sum_in_runs(frozen(values), frozen(counted), start, total)
    with np.errstate(invalid="ignore"):
        return total / divisors(sample)


def divisors(sample: Sample) -> Array:
    """What each environment's sum of terms is divided by."""
    weight = np.add.reduceat(sample.weight, sample.env_start[:-1])
    if sample.metric != Metric.AUC:
        return weight * WEIGHT_UNIT
    positives = np.add.reduceat(sample.weight * sample.y, sample.env_start[:-1])
    return positives * WEIGHT_UNIT * (weight - positives)


def _ascending(shares: Array) -> Array:
    """`argsort` of numbers from 0 to 1. Radix sorts of 32 bits leave the last pass little to do."""
    halves = (shares * (2**32 - 1)).astype("<u4").view("<u2")
    order = np.lexsort((halves[::2], halves[1::2]))
    return order[shares[order].argsort(kind="stable")]


@entry_point
def _outrank(
    shares: Array, order: Array, envs: Array, negative: Array, below: Array, out: Array
) -> None:
    """Give each row the `negative` weight under it in its environment, and half of that tied.

    `below` ends as each environment's total.
    """
    below[:] = 0
    twice, first = out.view(np.int64), 0
    while first < len(order):
        stop, share = first + 1, shares[u64(order[first])]
        while stop < len(order) and shares[u64(order[stop])] == share:
            stop += 1
        for at in range(u64(first), u64(stop)):
            twice[u64(order[at])] = below[envs[u64(order[at])]]
        for at in range(u64(first), u64(stop)):
            below[envs[u64(order[at])]] += negative[u64(order[at])]
        for at in range(u64(first), u64(stop)):
            row = u64(order[at])
            out[row] = 0.5 * (twice[row] + below[envs[row]])
        first = stop


@entry_point
def _sum_in_runs(values: Array, weight: Array, start: Array, total: Array) -> None:
    for env in range(len(total)):
        total[env] = 0.0
        for first in range(start[env], start[env + 1], SUM_RUN):
            run = 0.0
            for row in range(first, min(first + SUM_RUN, start[env + 1])):
                run += weight[u64(row)] * WEIGHT_UNIT * values[u64(row)]
            total[env] += run

"""How large a model's errors are in each row, learnt from its errors on held-out environments."""

from dataclasses import replace

import numpy as np

from gpuirf._backends.protocol import Criterion
from gpuirf._model.forest import Forest
from gpuirf._model.links import inverse_link
from gpuirf._model.side_sums import LEVELS, Spread
from gpuirf._types import Array

from .boosting import BoostingRun, grow_booster
from .losses import Loss, SquaredError, Tweedie
from .sampling import binned, regrouped, with_columns
from .settings import BoostSettings, TreeSettings
from .training import Training
from .validation import FEW_STEPS, FOLD_RATE, InnerCV

_TREES = TreeSettings(Criterion.STABLE, 1, 0.0, 3, None, min_samples_leaf=0.02, bootstrap=False)
_MOST_STEPS, _MOST_FEATURES = 12, 16
# Near the gamma's 2, so that small errors count as much as large ones. An error may be 0.
_POWER = 1.8
_MOST_RANGES, _RANGE_ROWS, _TOP_ROWS = 8, 400, 100


def fit_spread(cv: InnerCV, loss: Loss, scores: Array, floor: float) -> Spread:
    """`scores` are the model's own, in the validation rows."""
    mean = inverse_link(loss.link, scores)[:, 0]
    errors, weight, columns = cv.targets[0] - mean, cv.targets[1], cv.sample.columns
    n_features, scale = len(columns.kinds), np.abs(errors).max() or 1.0
    rows = _validation_set(cv, np.abs(errors) / scale + 1e-9)
    rows = with_columns(rows, binned(rows, mean[:, None]))
    features = np.setdiff1d(np.arange(n_features + 1), list(columns.categories))
    trees = replace(_TREES, max_features=max(_MOST_FEATURES, len(features) // 3))
    settings = BoostSettings(Tweedie(_POWER), trees, FOLD_RATE, None, None, 0.0, False)

    # A size that had seen its own error would make every ratio look small.
    sizes, steps = np.full(len(mean), np.nan), float(FEW_STEPS)
    if (inner := InnerCV.of(rows, most_rows=len(mean))).folds:
        [found] = inner.run([inner.jobs(settings, 0, features, _MOST_STEPS)])
        sizes[inner.sample.order[inner.validation_rows]] = np.exp(found.scores[:, 0])
        steps = min(found.steps, _MOST_STEPS)
    settings = replace(settings, n_rounds=settings.rounds_for(steps))
    total = grow_booster(rows, settings, 0, features, lambda: None)
    assert total.in_sample is not None
    fitted = np.exp(total.in_sample[:, 0])
    # The folds stop early, so their sizes have a level of their own.
    sizes *= np.exp(np.nansum(np.log(fitted / sizes)) / max(np.isfinite(sizes).sum(), 1))
    ratios = errors / scale / np.where(np.isnan(sizes), fitted, sizes)

    n_ranges = int(np.clip(len(mean) // _RANGE_ROWS, 1, _MOST_RANGES))
    # The highest means often lie far beyond the rest, so they are ranges of their own.
    top = [1 - 0.25**k / n_ranges for k in (1, 2) if 0.25**k / n_ranges * len(mean) >= _TOP_ROWS]
    edges = np.quantile(mean, [*np.arange(1, n_ranges) / n_ranges, *top])
    which = np.searchsorted(edges, mean)
    ranges = [which == own for own in np.unique(which)]
    return Spread(
        total.base + np.log(scale),
        total.forest.arrays(),
        np.array([np.median(mean[own]) for own in ranges]),
        np.array([quantiles_of(ratios[own], weight[own]) for own in ranges]),
        np.array([floor]),
    )


def quantiles_of(values: Array, weight: Array) -> Array:
    """At `LEVELS`. Between each two of n equal rows lies 1 / (n + 1), as it does for a new one."""
    order = np.argsort(values, kind="stable")
    weight = weight[order]
    places = (np.cumsum(weight) - weight / 2 + weight.mean() / 2) / (weight.sum() + weight.mean())
    return np.interp(LEVELS, places, values[order])


def size_tree(
    cv: InnerCV, errors: Array, features: Array, directions: Array | None
) -> tuple[Forest, Array]:
    """One tree whose leaves are the errors' typical sizes, and those of the validation rows."""
    sizes = np.abs(errors)
    least = np.quantile(sizes[sizes > 0], 0.02) if sizes.any() else 1.0
    rows = _validation_set(cv, np.log(np.maximum(sizes, least)))
    trees = replace(_TREES, max_depth=4, min_samples_leaf=0.05, monotonic_cst=directions)
    settings = BoostSettings(SquaredError(), trees, 1.0, None, 1, 0.0, False)
    with BoostingRun(rows, settings, 0, features) as run:
        run.grow_round()
        tree, found = run.trees(), np.exp(run.base + run.leaf_sums())[:, 0]
        value = np.exp(run.base + tree.value)
    for node in np.flatnonzero(tree.left >= 0)[::-1]:
        children = tree.left[node] + np.arange(2)
        value[node] = np.average(value[children], axis=0, weights=tree.weight[children])
    return replace(tree, value=value), found


def _validation_set(cv: InnerCV, y: Array) -> Training:
    """The validation rows, in their order, with a new target."""
    envs, env = np.unique(cv.targets[2], return_inverse=True)
    rows = regrouped(cv.sample, cv.validation_rows, env, envs)
    return replace(rows, y=y, order=np.arange(len(y)), in_time=False)

"""What a model remembers of its training rows: enough for `drift_report`, and nothing of one row.

The order of the rows plays no part. Rows that are alike often lie together in time, as in a dry
week, and that shows instead in how unevenly the environments share them.
"""

from dataclasses import replace

import numpy as np

from gpuirf._backends.protocol import MISSING_CODE, Bins
from gpuirf._model.fitted import N_PERCENTILES, Fitted, Profile
from gpuirf._model.limits import FEWEST_ROWS
from gpuirf._types import Array, on_host

from .training import Training

# A larger table is read in a random sample: of so many cells, within these numbers of rows.
_CELLS, _ROWS = 2**18, (2048, 16_384)
_FEATURES_AT_ONCE = 256
# A value or a label with this share of the rows describes the column, and not one of its rows.
_COMMON = 0.02
# A stretch of rows may hold this many times the largest surplus that any environment shows.
_RUN_PER_SURPLUS = 4
# What fills more than this share of the environments, and more than one, is ordinary.
_ORDINARY_ENVS = 0.25
_OFF_GRID = 2**0.5 - 1  # no round number lies this far between two points of a grid


def stored_envs(training: Training) -> Array:
    """The environments' labels, with None for those of few rows. A period names no one."""
    envs, small = training.envs, np.diff(training.table.env_start) < FEWEST_ROWS
    if training.in_time or not small.any():
        return envs
    kept = (None if hidden else label for label, hidden in zip(envs, small, strict=True))
    return np.fromiter(kept, object, len(envs))


def forget_unused_labels(fitted: Fitted) -> Fitted:
    """Where no tree splits on a column, keep only its common labels, and sort those as text."""
    columns, profile = fitted.columns, fitted.profile
    ranked = [j for j, labels in columns.known.items() if labels and j not in columns.ordered]
    read = [own.forest.feature for own in (fitted, fitted.aligned) if own]
    read.append(columns.sources[len(columns.kinds) :])
    unused = np.setdiff1d(ranked, np.concatenate(read)).tolist() if ranked else []
    if not unused or profile is None:
        return fitted
    percentiles = profile.percentiles.copy()
    for j in unused:
        held = percentiles[j][~np.isnan(percentiles[j])].astype(int)  # all of them, or none
        shares = np.bincount(held[1:-1], minlength=len(columns.categories[j]))
        common = shares >= _COMMON * (N_PERCENTILES - 1)
        labels = sorted(label for label, code in columns.known[j].items() if common[code])
        codes = np.full(len(common), len(labels))
        codes[[columns.known[j][label] for label in labels]] = range(len(labels))
        percentiles[j, : len(held)] = np.sort(codes[held])
        # No prediction depends on this column, so any share of unlisted labels is to be expected.
        columns = columns.with_labels(j, labels, float(len(labels) < len(codes)))
    return replace(fitted, columns=columns, profile=replace(profile, percentiles=percentiles))


def rows_to_read(training: Training) -> Array:
    """The rows of the table that a profile is made from."""
    n_rows, n_features = len(training.order), len(training.columns.kinds)
    n_read = min(n_rows, int(np.clip(_CELLS // n_features, *_ROWS)))
    return np.sort(np.random.default_rng(0).choice(n_rows, n_read, replace=False))


def profile_of(training: Training, X: Array | None = None) -> Profile:
    """`X` holds just the `rows_to_read`, for a training set that lacks its table."""
    table, n_rows, n_features = training.table, len(training.order), len(training.columns.kinds)
    read = rows_to_read(training)
    X, rows = (training.X, training.order[read]) if X is None else (X, np.arange(len(read)))
    starts = np.unique(read.searchsorted(table.env_start))[:-1]
    is_label = np.isin(np.arange(n_features), list(training.columns.categories))
    extremes, has_missing = _extremes(table.bins), table.bins.weight[:, MISSING_CODE] > 0
    parts = []
    for j in range(0, n_features, _FEATURES_AT_ONCE):
        some = slice(j, j + _FEATURES_AT_ONCE)
        values = np.array(on_host(X[rows, some]).T, np.float64, order="C")
        with np.errstate(all="ignore"):
            parts.append(_summarise(values, starts, n_rows, extremes[some], is_label[some]))
    profile = Profile(*(np.concatenate(own, dtype=np.float64) for own in zip(*parts, strict=True)))
    profile.missing_run[~has_missing] = 0
    return profile


def _extremes(bins: Bins) -> Array:
    highest = bins.high.max(axis=1, where=bins.weight[:, :MISSING_CODE] > 0, initial=-np.inf)
    return np.column_stack([bins.low[:, 0], highest])


def _summarise(
    values: Array, starts: Array, n_rows: int, extremes: Array, is_label: Array
) -> tuple[Array, ...]:
    """The fields of a `Profile`, from (features, rows read). Environments begin at `starts`."""
    n_read, absent = values.shape[1], np.isnan(values)
    scale, sizes = n_rows / n_read, np.diff(starts, append=n_read)

    def at_most(count: Array) -> Array:
        """How many rows of the table a count of those that were read may stand for."""
        return count if scale == 1 else np.minimum(scale * (count + 3 * count**0.5 + 6), n_rows)

    def by_env(flags: Array) -> Array:
        return np.add.reduceat(flags, starts, axis=1, dtype=np.int32)

    def run(counts: Array) -> Array:
        surplus = abs(counts - counts.sum(axis=1, keepdims=True) * sizes / n_read).max(axis=1)
        return _RUN_PER_SURPLUS * scale * surplus if len(sizes) > 1 else surplus + n_rows

    def ordinary(filled: Array, by_chance: Array) -> Array:
        expected = by_chance.sum(axis=1)
        least = np.maximum(_ORDINARY_ENVS * (len(sizes) - expected), 1.5)
        return filled.sum(axis=1) - expected > least

    holes = by_env(absent)
    n_missing, held = holes.sum(axis=1), sizes - holes
    missing, n_present = n_missing / n_read, n_read - n_missing
    missing_run = np.minimum(run(holes), at_most(n_missing))
    missing_run[ordinary(holes >= 0.9 * sizes, missing[:, None] ** sizes)] = np.inf

    ranked, place = np.sort(values) + 0.0, np.arange(n_read, dtype=np.int32)
    first_equal = np.maximum.accumulate((ranked != np.roll(ranked, 1, axis=1)) * place, axis=1)
    most_equal = (place - first_equal).max(axis=1) + 1
    places = np.outer(n_present - 1, np.linspace(0, 1, N_PERCENTILES)).round().astype(np.intp)
    exact = np.take_along_axis(ranked, places, axis=1)
    commonest = np.take_along_axis(ranked, (place - first_equal).argmax(axis=1)[:, None], axis=1)
    low, high = (own.reduceat(values, starts, axis=1) for own in (np.fmin, np.fmax))
    constant_rows = held.sum(axis=1, where=low == high)
    equal_run = run(by_env(values == commonest)) + at_most(constant_rows) * (constant_rows > 0)
    by_chance = (most_equal / n_present.clip(1))[:, None] ** (held - 1.0).clip(0) * (held > 0)
    most_equal = np.minimum(at_most(most_equal), 2 * scale * most_equal).astype(float)
    most_equal[ordinary(low == high, by_chance)] = np.inf
    ranges = high.clip(exact[:, [5]], exact[:, [95]]) - low.clip(exact[:, [5]], exact[:, [95]])
    spread = _power_of_two(np.median(np.where(np.isfinite(ranges), ranges, 0), axis=1))

    exact[:, 0] = np.minimum(exact[:, 0], extremes[:, 0])
    exact[:, -1] = np.maximum(exact[:, -1], extremes[:, 1])
    first = np.take_along_axis(first_equal, places, axis=1)
    percentiles = np.where(is_label[:, None], exact, _blur(exact, places, first, ranked))
    return percentiles, missing, scale * n_present, most_equal, spread, missing_run, equal_run


def _blur(exact: Array, places: Array, first_equal: Array, ranked: Array) -> Array:
    """Move each percentile to a grid as coarse as the rows around it, and the extremes outward.

    Only a common value stays exact. `places` and `first_equal` are positions in `ranked`.
    """
    last = places[:, -1:]
    few = np.maximum(np.ceil(_COMMON * (last + 1)), FEWEST_ROWS).astype(np.intp)

    def at(positions: Array) -> Array:
        return np.take_along_axis(ranked, positions.clip(0, last.clip(0)), axis=1)

    common = (first_equal + few - 1 <= last) & (at(first_equal + few - 1) == exact)
    widths = abs(np.array([at(places - few), at(places + few)]) - exact)
    widths[0, :, 0] = widths[1, :, -1] = 0  # a sample's extreme may be beside the table's
    width = widths.min(axis=0, where=widths > 0, initial=np.inf)
    step = _power_of_two(np.where(width < np.inf, width, abs(exact) + 1))
    blurred = (np.floor(exact / step) + _OFF_GRID) * step
    blurred[:, 0] -= step[:, 0]
    blurred[:, -1] += step[:, -1]
    # Positive amounts stay so, as a zero among them is news.
    blurred[:, 0] = np.maximum(
        blurred[:, 0], np.where(exact[:, 0] > 0, _OFF_GRID * _power_of_two(exact[:, 0]), -np.inf)
    )
    blurred = np.where(common | ~np.isfinite(exact), exact, blurred)
    return np.sort(blurred.clip(blurred[:, :1], blurred[:, -1:]))


def _power_of_two(sizes: Array) -> Array:
    """The greatest one that is no larger, or 0 for 0."""
    return 2.0 ** np.floor(np.log2(sizes))

"""Training sets that are made from the binned rows of another.

Samples lie on one thread of the CPU. Fits of this size are quickest there, side by side, and give
the same bits. Rows are picked by a hash of what they hold, so their order plays no part.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.util import hash_array

from gpuirf._backends.choice import choose_backend
from gpuirf._backends.host.sampling import sort_rows
from gpuirf._backends.protocol import MISSING_CODE, WEIGHT, Bins
from gpuirf._types import Array

from .fixed_point import to_sums
from .training import Training

_HASHED_ROWS = 1 << 14  # at a time
# Rare classes get up to this share of a sample between them, if they have the rows.
_RARE_SHARE = 0.25
_MIXED_SHARE = 0.2  # of the weight, that counts as many


def on_the_cpu(training: Training) -> Training:
    table = training.table
    bins = table.bins._replace(codes=training.backend.host_codes(table.bins))
    return replace(training, table=replace(table, bins=bins), backend=choose_backend("cpu", 1))


def sample_rows(training: Training, most_rows: int) -> Training:
    """About `most_rows` rows at most, of every environment.

    A rare class, or the rare values of a target that is mostly one number, get more than their
    share of the rows. Their weights are lowered to match.
    """
    training, n_rows = on_the_cpu(training), len(training.y)
    if n_rows <= most_rows:
        return training
    y, env = training.y, training.env_of_rows()
    kind = y.astype(np.intp) if training.table.n_classes else _off_the_usual_value(y)
    sizes = np.bincount(kind)
    least = _RARE_SHARE * most_rows / max(len(sizes) - 1, 1)
    rate = np.clip(least / np.maximum(sizes, 1), most_rows / n_rows, 1.0)
    # Laid end to end, each row is as long as its chance. Those that hold a whole number are taken.
    order = shuffled(training, env * len(sizes) + kind)
    taken = np.diff(np.ceil(np.cumsum(rate[kind[order]])), prepend=0) > 0
    lacking = np.bincount(env[order], taken) == 0
    taken[training.table.env_start[:-1][lacking]] = True
    rows = order[taken]
    if rate.min() == rate.max():
        return regrouped(training, rows, env[rows], training.envs)
    weight = training.row_weights()[rows] / rate[kind[rows]] * (len(rows) / n_rows)
    return regrouped(training, rows, env[rows], training.envs, weight)


def _off_the_usual_value(y: Array) -> Array:
    """1 for the other rows of a target that is mostly one number, and otherwise 0."""
    other = y != np.median(y)
    return (other & (2 * other.sum() < len(y))).astype(np.intp)


def observations(training: Training) -> Training:
    """Each distinct row once, with weights that add up to the evidence in its environment.

    That is Kish's effective sample size. So repeating rows, or scaling weights, changes nothing.
    """
    training = on_the_cpu(training)
    env, weight = training.env_of_rows(), training.row_weights()
    of_x = hash_array(hash_array(_hash_codes(training)) + env.astype(np.uint64))
    row, keys = pd.factorize(of_x + hash_array(training.y.astype(np.float64)))
    if len(keys) == len(row) and not training.table.weighted:
        return training
    first = np.empty(len(keys), np.intp)
    first[row] = np.arange(len(row))
    # Class weights make no row more certain.
    own = weight if training.classes is None else weight / training.class_weight[training.y]
    total = np.bincount(row, own)
    squares = total**2
    if has_few_values(of_x[first], total):
        counts = np.rint(total)
        whole = np.allclose(total, counts, rtol=1e-6, atol=0)
        squares = total * np.gcd.reduce(counts.astype(int)) if whole else np.bincount(row, own**2)
    env = env[first]
    rows_each = np.bincount(env, squares) / np.bincount(env, total)
    # Rounding removes the last bits, in which scaled weights would differ.
    weight = (np.bincount(row, weight) / rows_each[env]).astype(np.float32).astype(np.float64)
    return regrouped(training, first, env, training.envs, weight)


def has_few_values(of_x: Array, weight: Array) -> bool:
    """Whether equal rows are a matter of course, and no copies: many agree in X but differ in y.

    For each distinct row, `of_x` stands for its X.
    """
    cell = pd.factorize(of_x)[0]
    return bool(weight @ (np.bincount(cell)[cell] > 1) >= _MIXED_SHARE * weight.sum())


def shuffled(training: Training, group: Array) -> Array:
    """The rows by group, and at random within each."""
    key = _hash_codes(training) + hash_array(training.row_weights())
    key = hash_array(key + hash_array(training.y.astype(np.float64)))
    return np.argsort(group.astype(np.uint64) << np.uint64(36) | key >> np.uint64(28))


def dealt(training: Training, n_folds: int, fewest_rows: int) -> Array:
    """Each row's fold, at random. Copies stay together, or each would give the others away.

    Among under `fewest_rows` distinct rows, equal ones are a matter of course, and no copies.
    """
    order = shuffled(training, np.zeros(len(training.y), np.intp))
    of_x = hash_array(_hash_codes(training))[order]
    row = pd.factorize(of_x + hash_array(training.y[order].astype(np.float64)))[0]
    first, total = np.unique(row, return_index=True)[1], np.bincount(row)
    if len(first) < fewest_rows or has_few_values(of_x[first], total):
        row = np.arange(len(row))
    return row[np.argsort(order)] % n_folds


def regrouped(
    training: Training, rows: Array, env: Array, envs: Array, weight: Array | None = None
) -> Training:
    """Some rows of the table as a training set, with its bins. `env` indexes `envs`."""
    table = training.table
    y = training.y[rows] if table.n_classes else None
    by_group, _, place, entries, env_start = sort_rows(env, y, len(envs), table.n_classes)
    rows = rows[by_group]
    y, bins = training.y[rows], table.bins._replace(codes=table.bins.codes[rows])
    table = replace(
        table, bins=bins, entries=entries, place=place, env_start=env_start, sums=table.sums[rows]
    )
    if weight is not None:
        sums, units = to_sums(len(rows), weight[by_group], None if table.n_classes else y, False)
        table = replace(table, sums=sums, units=units, weighted=True)
    return replace(training, table=table, order=training.order[rows], y=y, envs=envs)


def binned(training: Training, values: Array, max_bins: int = MISSING_CODE) -> Bins:
    """The bins of further columns, given for each row of the table."""
    table, backend = training.table, choose_backend("cpu", training.settings.n_jobs)
    weight = table.sums[:, WEIGHT] if table.weighted else None
    return backend.bin(values, np.arange(len(values), dtype=np.int32), weight, max_bins)


def with_columns(training: Training, bins: Bins) -> Training:
    """The training set with more columns of codes, after its own."""
    own = training.table.bins
    codes = np.hstack([training.backend.host_codes(own), bins.codes])
    joined = Bins(codes, *map(np.vstack, zip(own[1:], bins[1:], strict=True)))
    return replace(training, table=replace(training.table, bins=joined))


def _hash_codes(training: Training) -> Array:
    codes = training.table.bins.codes
    factors = hash_array(np.arange(codes.shape[1], dtype=np.uint64) + np.uint64(1))
    parts = (codes[first : first + _HASHED_ROWS] for first in range(0, len(codes), _HASHED_ROWS))
    return np.concatenate([np.einsum("ij,j->i", part, factors, dtype=np.uint64) for part in parts])

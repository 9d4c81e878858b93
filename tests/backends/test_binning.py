from itertools import pairwise

import numpy as np
import pytest

import gpuirf
from gpuirf._backends.choice import choose_backend
from tests import naive


def bin_column(backend, column, max_bins=255, weight=None):
    chosen = choose_backend(backend, 1)
    bins = chosen.bin(np.asarray(column)[:, None], np.arange(len(column)), weight, max_bins)
    used = bins.weight[0, :255] > 0
    assert (bins.low[0, ~used] == np.inf).all() and (bins.high[0, ~used] == np.inf).all()
    found = zip(bins.low[0, used], bins.high[0, used], bins.weight[0, :255][used], strict=True)
    return chosen.host_codes(bins)[:, 0], [naive.Bin(*own) for own in found], bins.weight[0]


@pytest.mark.parametrize("seed", range(12))
def test_bins_are_the_naive_ones(seed, backend):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 700))
    column = np.round(rng.normal(size=n), rng.integers(1, 4))
    column += rng.choice([0, 30, 1000], n, p=[0.8, 0.19, 0.01]) * (seed % 3)
    for special in rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5], 3):
        column[rng.random(n) < rng.choice([0.01, 0.3])] = special
    weight = rng.integers(1, 10**6, n) if seed % 2 else None
    max_bins = int(rng.choice([2, 7, 61, 251]))
    codes, bins, held = bin_column(backend, column, max_bins, weight)
    weights = [1] * n if weight is None else weight.tolist()
    assert bins == naive.bins(column.tolist(), weights, max_bins)
    found = np.searchsorted([own.high for own in bins], column)
    np.testing.assert_array_equal(codes, np.where(np.isnan(column), 255, found))
    np.testing.assert_array_equal(held, np.bincount(codes, weights, 256))


@pytest.mark.parametrize("heavy", [-5.0, 0.5, 5.0])
def test_a_heavy_value_wastes_no_bins(heavy, backend):
    column = np.concatenate([np.full(9000, heavy), np.linspace(0, 1, 1000)])
    codes, _, _ = bin_column(backend, column, 64)
    assert len(np.unique(codes)) >= 63  # a gap's edge may be a quantile too
    assert np.bincount(codes[9000:]).max() <= 17


@pytest.mark.parametrize(
    "values",
    [
        [1.0, np.nextafter(1.0, 2), np.nextafter(np.nextafter(1.0, 2), 2)],
        [-np.inf, -1.7e308, 1.6e308, 1.7e308, np.inf],
        [-np.inf, np.inf],
        [-5e-324, 0.0, 5e-324, 1e-323],
        np.array([-1e-44, 0, 1e-45, 3e-45, 1e-38, 3e38], np.float32),
    ],
)
def test_neighbouring_and_extreme_values_get_their_own_bins(values, backend):
    codes, _, _ = bin_column(backend, values)
    assert codes.tolist() == list(range(len(values)))
    X, y = np.array(values)[:, None], np.arange(len(values))
    tree = gpuirf.InvariantRandomForestClassifier(
        1, invariance_penalty=0, min_samples_env=0, bootstrap=False, backend=backend
    )
    assert tree.fit(X, y).predict(X).tolist() == y.tolist()


@pytest.mark.parametrize("max_bins", [7, 16, 64, 255])
def test_only_the_widest_gaps_get_edges_and_they_mirror(max_bins, backend):
    rng = np.random.default_rng(max_bins)
    shores = np.cumsum(2.0 ** rng.permutation(40))
    column = (shores[:, None] + rng.random((40, 101))).ravel()
    _, bins, _ = bin_column(backend, column, max_bins)
    assert bins == naive.bins(column.tolist(), [1] * len(column), max_bins)
    assert len(bins) <= max_bins
    _, mirrored, _ = bin_column(backend, -column, max_bins)
    gaps = [(a.high, b.low) for a, b in pairwise(bins) if b.low - a.high > 1]
    assert len(gaps) >= max_bins // 8
    assert [(-b.low, -a.high) for a, b in pairwise(mirrored) if b.low - a.high > 1] == gaps[::-1]

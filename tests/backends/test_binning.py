import numpy as np
import pytest

from gpuirf._backends.choice import choose_backend
from tests import naive


def bin_column(backend, column, max_bins=255, weight=None):
    chosen = choose_backend(backend, 1)
    bins = chosen.bin(np.asarray(column)[:, None], np.arange(len(column)), weight, max_bins)
    edges = bins.edges[0]
    return chosen.host_codes(bins)[:, 0], edges[edges < np.inf], bins.weight[0]


@pytest.mark.parametrize("seed", range(12))
def test_edges_are_the_naive_weighted_quantiles(seed, backend):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 700))
    column = np.round(rng.normal(size=n), rng.integers(1, 4))
    for special in rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5], 3):
        column[rng.random(n) < rng.choice([0.01, 0.3])] = special
    weight = rng.integers(1, 10**6, n) if seed % 2 else None
    max_bins = int(rng.choice([2, 7, 61, 251]))
    codes, edges, held = bin_column(backend, column, max_bins, weight)
    weights = [1] * n if weight is None else weight.tolist()
    assert edges.tolist() == naive.thresholds(column.tolist(), weights, max_bins)
    np.testing.assert_array_equal(
        codes, np.where(np.isnan(column), 255, edges.searchsorted(column))
    )
    np.testing.assert_array_equal(held, np.bincount(codes, weights, 256))


@pytest.mark.parametrize("heavy", [-5.0, 0.5, 5.0])
def test_a_heavy_value_wastes_no_bins(heavy, backend):
    column = np.concatenate([np.full(9000, heavy), np.linspace(0, 1, 1000)])
    codes, _, _ = bin_column(backend, column, 64)
    assert len(np.unique(codes)) == 64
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
    codes, edges, _ = bin_column(backend, values)
    assert codes.tolist() == list(range(len(values)))
    assert ((np.array(values[:-1]) <= edges) & (edges < np.array(values[1:]))).all()

"""The samples that inner cross-validation runs on."""

import numpy as np
import pytest

from gpuirf._training.sampling import observations, sample_rows
from gpuirf._training.settings import DataSettings
from gpuirf._training.training import prepare


def training(X, y, classifies=True):
    return prepare(DataSettings(classifies, backend="cpu"), X, y, None, np.arange(len(y)) % 7)


@pytest.mark.parametrize("classifies", [True, False])
def test_a_sample_keeps_the_rare_rows_and_their_share_of_the_weight(classifies):
    rng = np.random.default_rng(0)
    y = (rng.random(20000) < 0.005) * (1 if classifies else rng.gamma(2, size=20000))
    sample = sample_rows(training(rng.normal(size=(20000, 3)), y, classifies), 1000)
    assert len(sample.y) < 1200 and np.count_nonzero(sample.y) == np.count_nonzero(y)
    share = np.average(sample.y > 0, weights=sample.row_weights())
    assert share == pytest.approx(np.mean(y > 0), rel=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_a_sample_has_every_environment_whatever_the_order_of_the_rows(seed):
    rng = np.random.default_rng(seed)
    X, env = rng.normal(size=(3000, 2)), np.minimum(rng.geometric(0.05, 3000), 90)
    picked = []
    for order in np.arange(3000), rng.permutation(3000):
        whole = prepare(DataSettings(False, backend="cpu"), X[order], X[order, 0], None, env[order])
        sample = sample_rows(whole, 200)
        assert np.diff(sample.table.env_start).min() >= 1
        picked.append(sorted(order[sample.order]))
    assert picked[0] == picked[1]


def test_equal_rows_of_a_table_with_few_values_are_no_copies():
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(4200, 2)), rng.integers(2, size=4200)
    for times in 1, 3:
        found = observations(training(np.tile(X, (times, 1)), np.tile(y, times)))
        assert found.row_weights().sum() == pytest.approx(4200)

"""The period's splits cut out, and a linear model as trees, both predict what they stand for."""

import numpy as np
import pytest

from gpuirf import InvariantRandomForestRegressor
from gpuirf._backends.choice import choose_backend
from gpuirf._training.linear import fit_linear, make_terms
from gpuirf._training.losses import SquaredError, log_loss
from gpuirf._training.period import at_last_period
from gpuirf._training.settings import DataSettings
from gpuirf._training.training import prepare
from tests.helpers import make_table

predict = choose_backend("cpu", 1).predict


def assert_nodes_add_up(forest):
    parent, _ = forest.ancestry()
    below, inner = parent >= 0, forest.left >= 0
    for amount in forest.weight, forest.weight * forest.value[:, 0]:
        sums = np.bincount(parent[below], amount[below], len(parent))
        np.testing.assert_allclose(sums[inner], amount[inner], atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_without_the_period_trees_predict_as_at_the_last_one(seed):
    X, y, period = make_table(seed, n_envs=5, n_classes=0, missing=0.1)
    model = InvariantRandomForestRegressor(
        6, invariance_penalty=0, min_samples_env=0, max_depth=1 + seed, random_state=seed
    )
    forest = model.fit(np.column_stack([X, period]), y + 2 * period)._forest
    cut = at_last_period(forest, 4)
    assert 4 in forest.feature and 4 not in cut.feature
    expected = predict(forest, np.column_stack([X, np.full(len(X), 4)]))
    np.testing.assert_array_equal(predict(cut, X), expected)
    assert_nodes_add_up(cut)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("max_bins", [2, 7, 255])
def test_a_linear_model_is_its_trees(n_classes, max_bins):
    X, y, env = make_table(max_bins, 600, n_classes=n_classes, missing=0.05)
    training = prepare(
        DataSettings(n_classes > 0, max_bins=max_bins, backend="cpu"), X, y, None, env
    )
    loss = log_loss(n_classes) if n_classes else SquaredError()
    model = fit_linear(
        training, np.ones(600, bool), make_terms(training, np.arange(4), None, loss), loss
    )
    base, forest, _ = model.as_trees(training.table)
    sums = [own.n_trees * predict(own, X[training.order]) for own in forest.parts(len(base))]
    scores = model.scores(training.table.bins.codes)
    np.testing.assert_allclose(base + np.hstack(sums), scores, atol=1e-12)
    assert np.corrcoef(scores[:, -1], training.y)[0, 1] > 0.4
    assert_nodes_add_up(forest)

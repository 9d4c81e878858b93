"""A loss on the host agrees with its own derivatives, with scikit-learn, and with its twin."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from gpuirf._backends.boosting import Objective
from gpuirf._backends.cpu.losses import derivatives
from gpuirf._training.losses import Logistic, Quantile, Softmax, SquaredError, Tweedie

LOSSES = pytest.mark.parametrize(
    "loss",
    [
        SquaredError(),
        Quantile(0.2),
        Tweedie(1),
        Tweedie(1.3),
        Tweedie(2),
        Logistic(),
        Softmax(0, 3),
    ],
    ids=repr,
)


def rows(loss):
    rng = np.random.default_rng(0)
    y = rng.integers(max(loss.n_outputs, 2), size=50) if loss.classifies else rng.gamma(2, 0.5, 50)
    return y.astype(float), 0.4 * rng.normal(size=(50, loss.n_outputs))


@LOSSES
def test_the_gradient_is_that_of_the_value(loss):
    y, scores = rows(loss)
    for k, step in enumerate(1e-6 * np.eye(loss.n_outputs)):
        slope = (loss.value(y, scores + step) - loss.value(y, scores - step)) / 2e-6
        np.testing.assert_allclose(loss.derivatives(y, scores)[0][:, k], slope, atol=1e-6)


@LOSSES
def test_no_constant_beats_the_best(loss):
    y, scores = rows(loss)
    weight = np.arange(50.0) % 4 + 1
    best = np.tile(loss.best_constant(y, weight), (50, 1))
    assert all(weight @ loss.value(y, best) <= weight @ loss.value(y, best + own) for own in scores)


@pytest.mark.parametrize("power", [1, 1.01, 1.5, 2])
def test_the_deviance_is_scikit_learns(power):
    y, scores = rows(loss := Tweedie(power))
    y[:9] *= power == 2
    expected = metrics.mean_tweedie_deviance(y, np.exp(scores[:, 0]), power=power)
    assert 2 * loss.value(y, scores).mean() == pytest.approx(expected)


@LOSSES
def test_the_twin_has_the_same_gradient_up_to_its_scale(loss):
    y, scores = rows(loss)
    own = Objective(y, y, int(loss.kind), loss.parameter, loss.n_outputs, 8.0, 64.0, 1.0)
    values = special.softmax(scores, axis=1) if loss.n_outputs > 1 else scores
    g, h, _ = np.transpose(
        [derivatives(own.loss, own, *row, 0, 0.5) for row in zip(y, values[:, 0], strict=True)]
    )
    ratio = g / loss.derivatives(y, scores)[0][:, 0]
    np.testing.assert_allclose(ratio, ratio[0])
    assert ratio[0] > 0 and (np.abs(g) <= h).all() and (h <= 64).all()

import numpy as np
import pytest

from gpuirf._deploy.adaptation import shrunk_step


@pytest.mark.parametrize("seed", range(20))
def test_for_squared_error_it_is_the_james_stein_estimate(seed):
    rng = np.random.default_rng(seed)
    residual = rng.normal(rng.normal(), size=rng.integers(1, 50))
    z_squared = residual.sum() ** 2 / np.square(residual).sum()
    expected = max(0, 1 - 2 * (1 + 5 / len(residual)) / z_squared) * residual.mean()
    assert shrunk_step(lambda step: step - residual, 0, 2) == pytest.approx(expected, abs=1e-5)


def test_limits_and_the_least_variance():
    def gradients(step):
        return np.full(100, step - 5.0)

    assert shrunk_step(gradients, 0, 2, (-1, 3)) == 3
    assert shrunk_step(gradients, 0, 2, (-1, 0)) == 0
    assert shrunk_step(gradients, 500**2 / 2, 2) == 0

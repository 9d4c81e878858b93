import numpy as np
import pytest

from gpuirf._backends.host.sampling import sort_rows
from gpuirf._backends.protocol import CLASS_SHIFT, ENV_SHIFT, ROW_SHIFT


@pytest.mark.parametrize(("n_envs", "n_classes"), [(1, 2), (7, 0), (7, 5), (40_000, 4096)])
def test_rows_are_sorted_stably_by_environment_and_class(n_envs, n_classes):
    rng, n = np.random.default_rng(n_envs), n_envs + 300
    env = rng.permutation(np.arange(n) % n_envs).astype(np.uint16)
    y = rng.integers(n_classes or 1, size=n).astype(np.int16)
    order, classes, place, entries, env_start = sort_rows(
        env, y if n_classes else None, n_envs, n_classes
    )
    np.testing.assert_array_equal(order, np.lexsort((y, env)))
    np.testing.assert_array_equal(np.argsort(env, kind="stable")[place], order)
    np.testing.assert_array_equal(np.diff(env_start), np.bincount(env))
    np.testing.assert_array_equal(classes, y[order])
    fields = {ENV_SHIFT: env[order], CLASS_SHIFT: y[order], ROW_SHIFT: np.arange(n)}
    np.testing.assert_array_equal(entries, sum(v.astype("u8") << k for k, v in fields.items()))

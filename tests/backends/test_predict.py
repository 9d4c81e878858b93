"""Many rows go down shallow trees as heaps of integer keys, and reach the same leaves."""

import numpy as np
import pytest

import gpuirf
from gpuirf._backends.cpu import predict
from gpuirf._backends.cpu.backend import CpuBackend
from tests import naive
from tests.helpers import make_table

ODD = [-np.inf, -1e30, -1e-40, -0.0, 0.0, 1e-40, 1e30, np.inf]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(("n_classes", "max_depth"), [(0, 1), (0, 10), (3, 6)])
def test_heaps_give_the_leaves_of_a_plain_walk(n_classes, max_depth, missing, dtype, monkeypatch):
    rng = np.random.default_rng(max_depth)
    X, y, env = make_table(rng, 300, 5, 2, n_classes, missing=0.2)
    X[:, 1] = np.sign(X[:, 1])  # which gives thresholds of 0
    task = "Classifier" if n_classes else "Regressor"
    model = getattr(gpuirf, f"InvariantRandomForest{task}")(
        70, max_depth=max_depth, max_features=2, backend="cpu", random_state=0
    )
    forest = model.set_params(invariance_penalty=0, min_samples_env=0).fit(X, y, env=env)._forest
    assert forest.depths.max() == max_depth
    values = np.concatenate([forest.threshold, np.nextafter(forest.threshold, np.inf), ODD * 20])
    new = rng.choice(values, (301, 5)).astype(dtype)
    new[rng.random(new.shape) < missing] = np.nan
    backend = CpuBackend(1)
    with monkeypatch.context() as patched:
        patched.setattr(predict, "_walk", None)
        predicted, leaves = backend.predict(forest, new), backend.apply(forest, new)
    monkeypatch.setattr(predict, "_HEAP_DEPTH", 0)
    np.testing.assert_array_equal(leaves, backend.apply(forest, new))
    np.testing.assert_array_equal(predicted, backend.predict(forest, new))
    rows = new[:10].astype(np.float64)
    np.testing.assert_array_equal(predicted[:10], [naive.predict(forest, row) for row in rows])

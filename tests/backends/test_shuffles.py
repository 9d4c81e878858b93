"""The shuffles of AVX2 and AVX-512 change the speed, and never a tree."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import gpuirf
from gpuirf._backends.cpu import intrinsics
from tests.helpers import assert_same_forest, make_table

from .test_process import run

# Each size of vector takes the rows between two of these widths.
WIDTHS = [15, 16, 17, 32, 33, 64, 65, 127, 128, 129]


def random_fits():
    rng = np.random.default_rng(0)
    for n_features in WIDTHS:
        for n_classes in 2, 5, 0:
            X, y, env = make_table(rng, rng.integers(600, 900), n_features, 3, n_classes, 0.1)
            X[:, 2] *= 0  # both zeros, which two sorts may order differently
            task = "Classifier" if n_classes else "Regressor"
            model = getattr(gpuirf, f"InvariantRandomForest{task}")(
                3,
                max_depth=6,
                max_features=int(rng.integers(1, 16)),
                min_samples_leaf=int(rng.integers(1, 3)),
                invariance_penalty=rng.choice([0, 0.01]),
                min_samples_env=0,
                backend="cpu",
                random_state=0,
            )
            weight = rng.lognormal(size=len(y)) if rng.random() < 0.3 else None
            yield model.fit(X.astype(rng.choice(["f4", "f8"])), y, env=env, sample_weight=weight)


@pytest.mark.slow
@pytest.mark.skipif(not intrinsics.HAS_AVX2, reason="this processor has none either")
def test_a_processor_with_none_grows_the_same_trees(tmp_path):
    script = """
        import pickle
        from gpuirf._backends.cpu import intrinsics
        from tests.backends.test_shuffles import random_fits

        print(intrinsics.HAS_AVX2 or intrinsics.HAS_SHUFFLES)
        with open("fits.pickle", "wb") as file:
            pickle.dump(list(random_fits()), file)
    """
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    root = str(Path(__file__).parents[2])
    assert run(script, folder=tmp_path, PYTHONPATH=root, **variables) == ["False"]
    without = pickle.loads((tmp_path / "fits.pickle").read_bytes())
    for a, b in zip(random_fits(), without, strict=True):
        assert_same_forest(a, b)

"""Random fits, to compare the backends on."""

import collections
import contextlib
import dataclasses
import warnings
from unittest import mock

import numpy as np
from sklearn.base import clone

import gpuirf
from gpuirf._backends.cuda.device import Launcher
from gpuirf._backends.cuda.sizing import Tuning

from .helpers import assert_same_forest, make_table

FAMILIES = ["InvariantRandomForest", "TimeRobustForest", "StableForest"]

# Sends nodes of a few hundred rows down all three paths, and across several tiles.
SMALL_CUTOFFS = Tuning(
    large_rows=100, large_rows_per_env=1, large_tile=70, cut_tile=64, most_slices=2
)


def random_fit(seed, family, n_classes, weighted):
    """An estimator, its data, the penalties to grow together, and the kernels' settings."""
    rng = np.random.default_rng([seed, FAMILIES.index(family), n_classes, weighted])

    def pick(*options):
        return options[rng.integers(len(options))]

    n_rows, n_features = int(rng.integers(250, 700)), pick(1, 3, 6, 14)
    X, y, env = make_table(rng, n_rows, n_features, pick(2, 3, 9, 21), n_classes, pick(0, 0.2))
    if n_features > 3:
        X[:, 1:3] = X[:, 1:3] > pick(1.5, 9)
    params = {
        "n_estimators": pick(1, 3),
        "max_depth": pick(3, 6) if n_features > 3 else pick(5, None),
        "max_features": pick(1, "sqrt", None),
        "max_bins": pick(5, 255, 255),
        "min_samples_split": pick(2, 2, 9),
        "min_samples_leaf": pick(1, 1, 3),
        "min_samples_env": pick(0, 0, 1, 2),
        "min_weight_fraction_leaf": pick(0, 0, 0.02),
        "min_impurity_decrease": pick(0, 0, 1e-4),
        "bootstrap": pick(True, True, False),
        "n_jobs": pick(1, 2, 5),
        "random_state": int(rng.integers(2**62)),
    }
    if params["bootstrap"]:
        params["max_samples"] = pick(None, 0.8)
    if weighted and n_classes:
        params["class_weight"] = pick(None, "balanced", "balanced_subsample")
    if family == "TimeRobustForest":
        params["env_criterion"] = pick("max", "mean")
    if n_classes <= 2 and seed % 2:
        params["monotonic_cst"] = rng.integers(-1, 2, n_features).tolist()
    estimator = getattr(gpuirf, family + ("Classifier" if n_classes else "Regressor"))(**params)
    weight = rng.lognormal(size=n_rows) * (rng.random(n_rows) > 0.05) if weighted else None
    data = {
        "X": X.astype(pick("f4", "f8"), pick("C", "F")),
        "y": y,
        "env": env,
        "sample_weight": weight,
    }
    penalties = pick([0], [0.01], [0, 0.03, 1e21], [0, *np.logspace(-3, 2, 10)])
    tuning = {"tiny_rows": pick(32, 32, 9), "most_slices": pick(1, 2, 3, 99)}
    return estimator, data, penalties, dataclasses.replace(SMALL_CUTOFFS, **tuning)


@contextlib.contextmanager
def nodes_by_path():
    """Counts the nodes that the kernels send down each path, from the levels' read-backs."""
    counts, download = collections.Counter(), Launcher.download

    def spy(gpu, buffer, length=None):
        found = download(gpu, buffer, length)
        if buffer.kind == "Counters":
            large = int(found["large_and_tiles"][0]) >> 32
            tiny, remainders = int(found["tiny_nodes"][0]), int(found["remainders"][0])
            middle = max(0, int(found["block_nodes"][0]) - large - remainders)
            counts.update(tiny=tiny, middle=middle, large=large, remainders=remainders)
        return found

    with mock.patch.object(Launcher, "download", spy):
        yield counts


def assert_backends_agree(estimator, data, penalties, tuning):
    def fit(backend):
        own = clone(estimator).set_params(backend=backend)
        if "invariance_penalty" not in own.get_params():
            return [own.fit(**data)]
        return gpuirf.penalty_path(own, **data, penalties=penalties)

    with (
        warnings.catch_warnings(),
        mock.patch("gpuirf._backends.cuda.backend.TUNING", tuning),
        mock.patch("gpuirf._estimators.model.MIN_DEVICE_ROWS", 0),
    ):
        warnings.filterwarnings("ignore", ".*(trees have no split|stunts the trees)")
        for cpu, cuda in zip(fit("cpu"), fit("cuda"), strict=True):
            assert (cpu.backend_, cuda.backend_) == ("cpu", "cuda")
            assert_same_forest(cpu, cuda)
        np.testing.assert_array_equal(cpu.apply(data["X"]), cuda.apply(data["X"]))
        method = "predict_proba" if hasattr(cpu, "classes_") else "predict"
        np.testing.assert_array_equal(
            getattr(cpu, method)(data["X"]), getattr(cuda, method)(data["X"])
        )
        if hasattr(cpu, "feature_instability_"):
            np.testing.assert_array_equal(cpu.feature_instability_, cuda.feature_instability_)
    return cuda

"""Small tables and comparisons that many tests share."""

import numpy as np

import gpuirf

CLASSIFIERS = [
    gpuirf.InvariantRandomForestClassifier,
    gpuirf.TimeRobustForestClassifier,
    gpuirf.StableForestClassifier,
]
REGRESSORS = [
    gpuirf.InvariantRandomForestRegressor,
    gpuirf.TimeRobustForestRegressor,
    gpuirf.StableForestRegressor,
]
FORESTS = CLASSIFIERS + REGRESSORS


def make_table(seed=0, n_rows=200, n_features=4, n_envs=3, n_classes=2, missing=0.0):
    """X, y and env with a stable and an unstable signal. `n_classes=0` is for regression."""
    rng = np.random.default_rng(seed)
    env = rng.permutation(np.arange(n_rows) % n_envs)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1::3] = np.round(2 * X[:, 1::3])
    y = X[:, 0] + (env % 2) * X[:, -1] + rng.normal(size=n_rows)
    if n_classes:
        y = np.argsort(np.argsort(y)) * n_classes // n_rows
    X[rng.random(X.shape) < missing] = np.nan
    return X, y, env


def table_for(forest_class, **options):
    return make_table(n_classes=2 if forest_class in CLASSIFIERS else 0, **options)


def assert_same_forest(a, b):
    """Every array of the two fitted forests, scores included, is the same to the bit."""
    for name, array in a._forest.arrays().items():
        other = getattr(b._forest, name)
        np.testing.assert_array_equal(array, other, err_msg=name, strict=True)
        assert array.tobytes() == other.tobytes(), name


def smooth(n_rows, seed=0, noise=0.5):
    """X and y, where two of six normal columns matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    return X, 2 * X[:, 0] + np.sin(2 * X[:, 1]) + noise * rng.normal(size=n_rows)


def in_doubt():
    """A task whose last column fades too little to be dropped, so that it is hedged."""
    return gpuirf.datasets.make_shortcut_task(4000, random_state=0)

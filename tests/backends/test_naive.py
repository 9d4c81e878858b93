"""Both backends grow the trees that the formulas define."""

from dataclasses import replace
from fractions import Fraction

import joblib
import numpy as np
import pytest

import gpuirf
from gpuirf._backends.protocol import Plan
from tests import naive
from tests.helpers import make_table

pytestmark = pytest.mark.filterwarnings("ignore:.*trees have no split")

KINDS = {
    "plain": ("InvariantRandomForest", {"invariance_penalty": 0, "min_samples_env": 0}),
    "invariant": ("InvariantRandomForest", {"invariance_penalty": 0.05}),
    "harsh": ("InvariantRandomForest", {"invariance_penalty": 1000}),
    "worst": ("TimeRobustForest", {"env_criterion": "max"}),
    "mean": ("TimeRobustForest", {"env_criterion": "mean"}),
    "stable": ("StableForest", {"invariance_penalty": 3, "max_instability": None}),
}


def random_case(kind, n_classes, seed):
    rng = np.random.default_rng([seed, n_classes, list(KINDS).index(kind)])
    n_rows = 90
    X, y, env = make_table(rng, n_rows, 4, rng.integers(2, 4), n_classes, missing=0.15 * (seed % 2))
    X[:, 2] = X[:, 2] > 1.0  # often constant in a node
    if kind == "stable":
        X[:, 0] *= 1 - 2 * (env == 1)  # differs by more than chance
    if not n_classes:
        y = np.round(y * 64) / 64  # exact in fixed point
    name, own = KINDS[kind]
    params = {
        "n_estimators": 2,
        "max_depth": 4,
        "max_features": int(rng.integers(1, 5)),
        "max_bins": int(rng.choice([7, 13, 255])),
        "min_samples_split": int(rng.choice([2, 12])),
        "min_samples_leaf": int(rng.choice([1, 1, 4])),
        "min_samples_env": int(rng.integers(3)),
        "min_impurity_decrease": float(rng.choice([0, 0, 0.0031])),
        "bootstrap": seed >= 2,
        "random_state": seed,
    } | own
    weights = rng.integers(4, 12, n_rows) / 4 if rng.random() < 0.5 else np.ones(n_rows)
    forest = getattr(gpuirf, name + ("Classifier" if n_classes else "Regressor"))(**params)
    return forest, X, y, env, weights


def _but_features(rows):
    return sorted((row.y, row.env, row.draws, row.weight) for row in rows)


_CHECKED = {}


def check_tree(model, tree, *rest):
    """As `_walk_beside`. A tree that the other backend has grown too is not walked again."""
    params = model.get_params() | {"backend": None}
    key = joblib.hash((params, model._forest.trees(tree, tree + 1).arrays(), tree, rest))
    if key not in _CHECKED:
        _CHECKED[key] = _walk_beside(model, tree, *rest)
    return _CHECKED[key]


def _walk_beside(model, tree, X, y, env, weights, n_classes, ignored=()):
    """Walk a fitted tree beside the naive one. Return the numbers of splits and of close calls."""
    params, forest = model.get_params(), model._forest.trees(tree, tree + 1)
    sample_key, root_key, shares_key = naive.tree_keys(model.seed_, tree)
    if "max_instability" not in params or params["min_samples_env"] or n_classes > 2:
        shares_key = None
    if "max_instability" in params:  # a stable forest levels its penalty off, and has plain trees
        penalty = 0 if tree % 2 == 1 else Fraction(params["invariance_penalty"])
        params["invariance_penalty"] = 20 * penalty / (1 + 19 * penalty)
    definition = naive.Definition(params, n_classes)
    bins = [naive.bins(column, weights, params["max_bins"]) for column in X.T.tolist()]
    draws = dict.fromkeys(range(len(y)), 1)
    if params["bootstrap"]:
        draws = naive.bootstrap(env, sample_key, shares_key)
    targets = [value if n_classes else Fraction(value) for value in y.tolist()]
    root = [
        naive.Row(tuple(X[i].tolist()), targets[i], env[i], n, n * Fraction(weights[i]))
        for i, n in draws.items()
    ]
    n_splits = n_close = 0
    pending = [(0, root, 0, root_key, (-np.inf, np.inf))]
    while pending:
        node, rows, depth, key, bounds = pending.pop()
        assert forest.weight[node] == naive.weight(rows)
        assert forest.value[node] == pytest.approx(
            list(map(float, definition.clipped_value(rows, bounds))), abs=1e-12
        )
        splits = definition.splits(rows, depth, key, bins, root, bounds, ignored)
        assert (forest.left[node] >= 0) == bool(splits)
        if not splits:
            continue
        taken = forest.feature[node], forest.threshold[node], forest.missing_left[node]
        [split] = [split for split in splits if split[2:5] == taken]
        assert forest.score[node] == pytest.approx(float(split.score), rel=1e-9, abs=1e-9)
        if split is not splits[0]:
            # Only rounding may decide otherwise: between equal scores that come from other sums.
            assert float(split.score) == pytest.approx(float(splits[0].score), rel=1e-12, abs=1e-12)
            assert _but_features(split.left) != _but_features(splits[0].left)
            n_close += 1
        n_splits += 1
        right_is_heavier = naive.weight(split.right) > naive.weight(split.left)
        for side, child in enumerate([split.left, split.right]):
            own_key = naive.splitmix(key, side ^ right_is_heavier)
            pending.append(
                (forest.left[node] + side, child, depth + 1, own_key, split.bounds[side])
            )
    return n_splits, n_close


@pytest.mark.parametrize("n_classes", [2, 4, 0], ids=["two classes", "four classes", "regression"])
@pytest.mark.parametrize("kind", KINDS)
def test_trees_are_the_naive_ones(kind, n_classes, backend):
    counts = []
    for seed in range(3):
        model, X, y, env, weights = random_case(kind, n_classes, seed)
        model.set_params(backend=backend).fit(X, y, weights, env=env)
        counts += [check_tree(model, tree, X, y, env, weights, n_classes) for tree in range(2)]
    n_splits, n_close = np.sum(counts, axis=0)
    assert n_splits >= 15
    assert n_close <= (0 if kind == "plain" and n_classes else n_splits // 10)


@pytest.mark.parametrize(
    ("kind", "n_classes"), [("plain", 2), ("plain", 0), ("invariant", 2), ("worst", 0)]
)
def test_monotonic_trees_are_the_naive_ones(kind, n_classes, backend):
    model, X, y, env, weights = random_case(kind, n_classes, seed=3)
    model.set_params(monotonic_cst=[1, -1, 0, -1], max_features=3, max_depth=5, backend=backend)
    model.set_params(min_samples_env=0, min_samples_leaf=1, min_impurity_decrease=0)
    model.fit(X, y, weights, env=env)
    assert sum(check_tree(model, tree, X, y, env, weights, n_classes)[0] for tree in (0, 1)) >= 10


@pytest.mark.parametrize("n_classes", [2, 11, 0])
def test_predictions_are_the_mean_of_the_leaves(n_classes, backend, monkeypatch):
    monkeypatch.setattr("gpuirf._estimators.model.MIN_DEVICE_ROWS", 0)
    X, y, env = make_table(n_rows=300, n_classes=n_classes, missing=0.1)
    X[:6, 0] = [np.inf, -np.inf] * 3
    kind = gpuirf.StableForestClassifier if n_classes else gpuirf.StableForestRegressor
    model = kind(3, max_depth=None, backend=backend, random_state=0).fit(X, y, env=env)
    inner = model._forest.left >= 0
    X[10:40] = model._forest.threshold[inner][:30, None]
    predicted = model.predict_proba(X) if n_classes else model.predict(X)[:, None]
    np.testing.assert_array_equal(predicted, [naive.predict(model._forest, x) for x in X])
    leaves = model.apply(X) + model._forest.start[:-1]
    np.testing.assert_allclose(model._forest.value[leaves].mean(axis=1), predicted, atol=1e-14)


@pytest.mark.parametrize("n_classes", [2, 0])
def test_a_stable_forest_resamples_environments_as_the_naive_one(n_classes, backend):
    model, X, y, env, weights = random_case("stable", n_classes, 2)
    model.set_params(backend=backend, min_samples_env=0).fit(X, y, weights, env=env)
    assert sum(check_tree(model, tree, X, y, env, weights, n_classes)[0] for tree in range(2)) > 5


@pytest.mark.parametrize(("n_classes", "max_features"), [(2, 1), (0, 4)])
def test_hedged_columns_are_constant_in_half_of_the_trees(
    n_classes, max_features, backend, monkeypatch
):
    hedged = np.array([True, False, False, True])
    monkeypatch.setattr(Plan, "for_penalty", lambda plan, _: replace(plan, hedged=hedged))
    model, X, y, env, weights = random_case("invariant", n_classes, 3)
    model.set_params(n_estimators=5, max_features=max_features, min_samples_env=0, backend=backend)
    model.fit(X, y, weights, env=env)
    for tree, ignored in enumerate([(), (), (0, 3), (0, 3), ()]):
        assert check_tree(model, tree, X, y, env, weights, n_classes, ignored)[0] > 0

"""Both backends boost as the formulas say, and to the same bits."""

import math
from fractions import Fraction

import numpy as np
import pytest
from sklearn.base import clone

import gpuirf
from gpuirf._backends.cpu.losses import decay
from gpuirf._training.boosting import _SMOOTHING
from tests import naive
from tests.helpers import assert_same_forest, make_table
from tests.parity import SMALL_CUTOFFS

CASES = pytest.mark.parametrize(
    ("rule", "n_classes"),
    [("ordinary", 0), ("ordinary", 2), ("ordinary", 3), ("stable", 2), ("directional", 0)],
)
POWERS = {"poisson": 1, "tweedie": 1.3, "gamma": 2}
RULES = {
    "ordinary": {"invariance_penalty": 0},
    "stable": {"invariance_penalty": 3},
    "directional": {"invariance_penalty": 0.5, "split_rule": "directional"},
}


def booster(n_classes, **params):
    kind = gpuirf.StableBoostingClassifier if n_classes else gpuirf.StableBoostingRegressor
    return kind(max_instability=None, random_state=0).set_params(**params)


def scores_of(model, X):
    return getattr(model, "decision_function", model.predict)(X).reshape(len(X), -1)


def naive_steps(y, scores, n_classes):
    """Each output's (Hessian, Newton step) for one row. No step is longer than 4 in log odds."""
    if not n_classes:
        return [(1.0, y - scores[0])]
    odds = [1.0, math.exp(scores[0])] if n_classes == 2 else [math.exp(s) for s in scores]
    found = []
    for k in range(n_classes == 2, n_classes):
        p = odds[k] / sum(odds)
        hessian = max(p * (1 - p), abs((y == k) - p) / 4)
        found.append((hessian, ((y == k) - p) / hessian))
    return found


def naive_tree(definition, rows, depth, key, bins, bounds=(-math.inf, math.inf)):
    """A function from a row's features to its leaf's mean step."""
    splits = definition.splits(rows, depth, key, bins, rows, bounds)
    least = definition.params["min_child_weight"] * definition.params["scale"]
    allowed = [s for s in splits if min(naive.weight(s.left), naive.weight(s.right)) >= least]
    if not allowed:
        return lambda x: float(definition.clipped_value(rows, bounds)[0])
    best = allowed[0]
    heavier = naive.weight(best.right) > naive.weight(best.left)
    left, right = (
        naive_tree(definition, child, depth + 1, naive.splitmix(key, side ^ heavier), bins, own)
        for side, (child, own) in enumerate(zip([best.left, best.right], best.bounds, strict=True))
    )

    def leaf(x):
        value = x[best.feature]
        goes_left = best.missing_left if math.isnan(value) else value <= best.threshold
        return (left if goes_left else right)(x)

    return leaf


def naive_boosting(params, X, y, env, weights, n_classes):
    """The scores of the training rows."""
    # A row at even odds counts as one row, where the stable loss asks what chance would give.
    scale = 4 if n_classes else 1
    unused = {"min_samples_split": 2, "min_samples_env": 0, "min_impurity_decrease": 0}
    if params["split_rule"] == "stable":
        penalty = Fraction(params["invariance_penalty"])
        params = params | {"invariance_penalty": 20 * penalty / (1 + 19 * penalty)}
    definition = naive.Definition(params | unused | {"scale": scale}, 0)
    bins = [naive.bins(column, weights, params["max_bins"]) for column in X.T.tolist()]
    logs = [math.log(weights[y == k].sum() / weights.sum()) for k in range(n_classes)]
    base = {0: [np.average(y, weights=weights)], 2: np.diff(logs)}.get(n_classes, logs)
    scores, xs, tree = np.tile(base, (len(y), 1)), list(map(tuple, X.tolist())), 0
    rate = params["learning_rate"] * ((n_classes - 1) / n_classes if n_classes > 2 else 1)
    for _ in range(params["n_estimators"]):
        steps = [naive_steps(*row, n_classes) for row in zip(y, scores, strict=True)]
        for k, own in enumerate(zip(*steps, strict=True)):
            rows = [
                naive.Row(x, short(step), e, 1, short(scale * w * hessian))
                for x, e, w, (hessian, step) in zip(xs, env, weights, own, strict=True)
            ]
            for _ in range(params["trees_per_round"]):
                leaf = naive_tree(definition, rows, 0, naive.tree_keys(0, tree)[1], bins)
                scores[:, k] += [rate * leaf(x) / params["trees_per_round"] for x in xs]
                tree += 1
    return scores


def short(value):
    return Fraction(round(value * 2**36), 2**36)


@CASES
def test_scores_are_the_naive_ones(rule, n_classes):
    X, y, env = make_table(n_classes, 54, 3, 3, n_classes, missing=0.1)
    weights = np.random.default_rng(0).uniform(1, 3, len(y))
    model = booster(n_classes, n_estimators=3, learning_rate=0.9, max_depth=2, **RULES[rule])
    model.set_params(trees_per_round=1 + (n_classes < 3), max_features=2, max_bins=5)
    model.set_params(min_child_weight=1.5, backend="cpu").fit(X, y, weights, env=env)
    expected = naive_boosting(model.get_params(), X, y, env, weights, n_classes)
    np.testing.assert_allclose(scores_of(model, X), expected, atol=1e-7)
    assert model.n_nodes_.mean() > 4


def naive_other_loss(params, X, y, env, weights):
    """The scores of the training rows, under a quantile or a Tweedie loss."""
    level, power = params["quantile"], POWERS.get(params["loss"])
    mean = np.average(y, weights=weights)
    if power:
        scores, scale = np.full(len(y), math.log(mean)), mean ** (power - 2)
    else:
        order = np.argsort(y)
        reached = np.cumsum(weights[order]) >= level * weights.sum()
        scores, scale = np.full(len(y), y[order][reached.argmax()]), 2 * min(level, 1 - level)
    unused = {"min_samples_split": 2, "min_samples_env": 0, "min_impurity_decrease": 0}
    definition = naive.Definition(params | unused | {"scale": scale}, 0)
    bins = [naive.bins(column, weights, params["max_bins"]) for column in X.T.tolist()]
    xs, earlier = list(map(tuple, X.tolist())), scores
    for tree in range(params["n_estimators"]):
        if power:
            expected = np.exp((2 - power) * scores)
            gradient = scale * (expected - y * np.exp((1 - power) * scores))
            hessian = np.maximum(scale * expected, np.abs(gradient) / 4)
        else:
            # A residual counts as at least a share of their typical size, as of a round before.
            pinball = np.maximum(level * (y - earlier), (level - 1) * (y - earlier))
            least = _SMOOTHING * np.average(pinball, weights=weights) / (2 * level * (1 - level))
            slope = np.where(y > scores, level, 1 - level) / max(level, 1 - level)
            gradient = least * slope * np.sign(scores - y)
            hessian = least * slope / np.maximum(np.abs(y - scores), least)
        rows = [
            naive.Row(x, short(-g / h), e, 1, short(w * h))
            for x, e, w, g, h in zip(xs, env, weights, gradient, hessian, strict=True)
        ]
        leaf = naive_tree(definition, rows, 0, naive.tree_keys(0, tree)[1], bins)
        earlier, scores = scores, scores + [params["learning_rate"] * leaf(x) for x in xs]
    if power:  # the predictions are made to add up
        scores = scores + math.log(mean / np.average(np.exp(scores), weights=weights))
    return scores


def other_loss_case(loss, n_rows, constrained):
    X, y, env = make_table(len(loss), n_rows, 3, 3, 0, missing=0.1)
    rng = np.random.default_rng(0)
    y = np.exp(y / 2) * (1 if loss == "gamma" else rng.random(n_rows) < 0.8)
    own = {"quantile": {"quantile": 0.8}, "tweedie": {"tweedie_power": 1.3}}.get(loss, {})
    model = booster(0, loss=loss, n_estimators=3, **own)
    model.set_params(learning_rate=0.9, trees_per_round=1, max_features=2, min_child_weight=1.5)
    model.set_params(monotonic_cst=[1, -1, 0] if constrained else None, env_intercepts=False)
    return model, X, y, env, rng.uniform(1, 3, n_rows)


@pytest.mark.parametrize("constrained", [False, True], ids=["free", "monotonic"])
@pytest.mark.parametrize("loss", ["quantile", *POWERS])
def test_scores_under_the_other_losses_are_the_naive_ones(loss, constrained):
    model, X, y, env, weights = other_loss_case(loss, 54, constrained)
    model.set_params(invariance_penalty=0, max_depth=3, max_bins=5, backend="cpu")
    predicted = model.fit(X, y, weights, env=env).predict(X)
    expected = naive_other_loss(model.get_params(), X, y, env, weights)
    np.testing.assert_allclose(
        np.log(predicted) if loss in POWERS else predicted, expected, atol=1e-6
    )
    assert model.n_nodes_.mean() > 4


@pytest.mark.parametrize("loss", ["quantile", *POWERS])
def test_backends_agree_under_the_other_losses(loss, cuda, monkeypatch):
    monkeypatch.setattr("gpuirf._backends.cuda.backend.TUNING", SMALL_CUTOFFS)
    model, X, y, env, weights = other_loss_case(loss, 333, constrained=loss != "gamma")
    model.set_params(invariance_penalty=1, max_depth=3, bootstrap=loss in ("quantile", "gamma"))
    model.set_params(env_intercepts=loss == "poisson")
    cpu, gpu = (
        clone(model).set_params(backend=name).fit(X, y, weights, env=env)
        for name in ("cpu", "cuda")
    )
    assert gpu.backend_ == "cuda" and gpu.n_nodes_.mean() > 5
    assert_same_forest(cpu, gpu)
    np.testing.assert_array_equal(cpu.base_score_, gpu.base_score_)


def test_the_directional_rule_takes_the_best_gain_among_the_most_agreed():
    # Each environment has every combination of the columns equally often, so effects are exact.
    env, X = np.arange(384) // 64, np.arange(384)[:, None] >> np.arange(4) & 1
    slopes = np.array([[9, 9, 9, 9, 9, -1], [1] * 6, [2] * 6, [0] * 6])
    y = (X * slopes.T[env]).sum(axis=1)
    stump = booster(0, n_estimators=1, max_depth=1, max_features=None)
    roots = [
        clone(stump).set_params(**own).fit(X, y, env=env)._forest.feature[0]
        for own in (RULES["ordinary"], {"split_rule": "directional"})
    ]
    assert roots == [0, 2]


def test_the_exponential_is_exact_enough():
    for x in [0.0, 1e-9, *np.linspace(0.01, 64, 200)]:
        assert decay(x) == pytest.approx(math.exp(-x), rel=1e-11)
    assert 0 < decay(math.inf) < 1e-27


@CASES
def test_backends_grow_the_same_booster(rule, n_classes, cuda, monkeypatch):
    monkeypatch.setattr("gpuirf._backends.cuda.backend.TUNING", SMALL_CUTOFFS)
    monkeypatch.setattr("gpuirf._estimators.model.MIN_DEVICE_ROWS", 0)
    case = list(RULES).index(rule) + n_classes
    X, y, env = make_table(case, 333, 4, 5, n_classes, missing=0.1)
    weights = np.random.default_rng(0).lognormal(size=len(y)) if case % 2 else None
    model = booster(n_classes, n_estimators=3, max_depth=3, min_child_weight=0.5, **RULES[rule])
    model.set_params(env_intercepts=case % 3 > 0, bootstrap=case > 2, min_samples_leaf=1 + case % 2)
    if rule == "stable" and n_classes < 3:
        model.set_params(monotonic_cst=[1, 0, -1, 0])
    cpu, gpu = (
        clone(model).set_params(backend=name).fit(X, y, weights, env=env)
        for name in ("cpu", "cuda")
    )
    assert gpu.backend_ == "cuda" and gpu.n_nodes_.mean() > 5
    assert_same_forest(cpu, gpu)
    np.testing.assert_array_equal(scores_of(cpu, X), scores_of(gpu, X))


def test_backends_choose_the_same_rounds(cuda, monkeypatch):
    monkeypatch.setattr("gpuirf._training.booster.MOST_STEPS", 4)
    X, y, env = make_table(n_rows=150)
    model = booster(2, learning_rate=1.0, trees_per_round=1, max_depth=2)
    cpu, gpu = (clone(model).set_params(backend=b).fit(X, y, env=env) for b in ("cpu", "cuda"))
    assert_same_forest(cpu, gpu)
    np.testing.assert_array_equal(cpu.base_score_, gpu.base_score_)


def test_a_round_moves_only_its_trees_between_host_and_device(harness):
    def traffic(n_rows, n_rounds):
        X, y, env = make_table(n_rows=n_rows)
        model = booster(2, n_estimators=n_rounds, invariance_penalty=1, env_intercepts=True)
        harness.traffic.clear()
        model.set_params(max_depth=2, trees_per_round=1, backend="cuda").fit(X, y, env=env)
        return harness.traffic["uploaded"] + harness.traffic["downloaded"]

    few, many = ((traffic(n_rows, 3) - traffic(n_rows, 1)) / 2 for n_rows in (500, 4000))
    assert 0 < few == many < 2000

"""The stable forest: its screen, its trial, its symmetries and its report."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import gpuirf
from gpuirf import StableForestClassifier, StableForestRegressor, datasets, instability_report
from gpuirf._stability.screen import cut_buckets
from tests.helpers import assert_same_forest


def fit(rows, kind=StableForestClassifier, n_trees=20, weight=None, **params):
    forest = kind(n_trees, **{"backend": "cpu", "random_state": 0} | params)
    return forest.fit(rows.X, rows.y, weight, env=rows.env)


def auc(model, rows):
    return roc_auc_score(rows.y, model.predict_proba(rows.X)[:, 1])


def instability(X, y, env, **options):
    report = instability_report(X, y, env=env, backend="cpu", **options)
    return report.features["instability"].sort_index().to_numpy()


@pytest.mark.parametrize("seed", range(3))
def test_it_keeps_exactly_the_stable_columns_of_the_synthetic_task(seed):
    train, holdout = datasets.make_classification_task(5000, 5, random_state=seed)
    model = fit(train, n_trees=50)
    assert model.features_kept_.tolist() == [True] * 5 + [False] * 5
    assert not model.feature_importances_[5:].any()
    assert model.feature_instability_[5:] == pytest.approx(0.75, abs=0.15)
    assert auc(model, holdout) > 0.68
    assert fit(train, n_trees=1, max_instability=None).features_kept_.all()


def test_the_penalty_helps_without_the_screen():
    train, holdout = datasets.make_classification_task(3000, 10, random_state=0)
    none, some = (fit(train, max_instability=None, invariance_penalty=p) for p in (0, 10))
    assert auc(some, holdout) > auc(none, holdout) + 0.04


@pytest.mark.parametrize("n_classes", [2, 4, 0])
def test_both_backends_screen_and_try_alike(n_classes, cuda):
    rng = np.random.default_rng(0)
    env, y = np.arange(900) % 3, rng.integers(n_classes or 50, size=900)
    signal = (y - y.mean()) / y.std()
    X = np.column_stack([signal, 3 * signal * np.where(env == 0, -0.3, 1), 0 * signal])
    X += rng.normal(size=X.shape)
    X[::9, 0] = np.nan
    kind = StableForestClassifier if n_classes else StableForestRegressor
    rows, weight = datasets.Rows(X, y, env), 1 + rng.random(900)
    cpu, gpu = (fit(rows, kind, 2, weight, max_depth=3, backend=b) for b in ("cpu", "cuda"))
    assert gpu.features_kept_.tolist() == [True, False, True]
    np.testing.assert_array_equal(cpu.feature_instability_, gpu.feature_instability_)
    assert_same_forest(cpu, gpu)


@pytest.mark.parametrize("n_envs", [2, 10, 200])
@pytest.mark.parametrize("target", ["balanced", "rare", "five classes", "skewed quantity"])
def test_noise_columns_are_hardly_ever_called_unstable(n_envs, target):
    rng = np.random.default_rng(n_envs)
    n = 3000
    y = {
        "balanced": rng.random(n) < 0.5,
        "rare": rng.random(n) < 0.03,
        "five classes": rng.integers(5, size=n),
        "skewed quantity": rng.exponential(size=n),
    }[target]
    X = rng.normal(size=(n, 300))
    X[:, :100] = X[:, :100] > 2
    assert np.count_nonzero(instability(X, y, np.arange(n) % n_envs)) <= 3


@pytest.mark.parametrize("seed", range(5))
def test_a_stable_xor_pair_survives_beside_a_spurious_column(seed):
    train, holdout = datasets.make_xor_task(3000, random_state=seed)
    model = fit(train, n_trees=30)
    assert np.flatnonzero(~model.features_kept_).tolist() == [2]
    assert auc(model, holdout) > 0.85


def test_shifting_class_shares_are_no_instability():
    train, _ = datasets.make_classification_task(
        5000, flip_rates=[0.3] * 3, class_shares=[0.05, 0.5, 0.9, 0.5], random_state=0
    )
    assert not instability(*train).any()


@pytest.mark.parametrize(("scale", "noise"), [(5, 5), (1, 6)], ids=["larger", "noisier"])
def test_a_larger_or_noisier_target_is_no_instability(scale, noise):
    rng = np.random.default_rng(0)
    X, env = rng.normal(size=(8000, 1)), np.arange(8000) % 2
    y = X[:, 0] * np.where(env, scale, 1) + rng.normal(size=8000) * np.where(env, noise, 1)
    assert instability(X, y, env) < 0.2


def test_many_small_environments_neither_hide_instability_nor_drown_the_loss():
    def task(rates):
        return datasets.make_classification_task(
            50, 3, flip_rates=rates * 100, holdout_flip_rates=[0.3] * 100, random_state=0
        )

    train, _ = task((0.05, 0.45))
    assert fit(train, n_trees=1).features_kept_.tolist() == [True] * 3 + [False] * 3
    train, holdout = task((0.3, 0.3))
    plain = fit(train, invariance_penalty=0, max_instability=None)
    assert auc(fit(train, invariance_penalty=10), holdout) > auc(plain, holdout) - 0.005


def test_lopsided_flags_and_missingness_are_judged():
    rng = np.random.default_rng(0)
    env, y = np.arange(20000) % 2, rng.integers(2, size=20000)
    flag = (rng.random(20000) < 0.04) & (y == env)
    X = np.column_stack([flag, np.where(flag, np.nan, 1.0), np.ones(20000), np.full(20000, np.nan)])
    found = instability(X, y, env)
    assert (found[:2] > 1).all()
    assert found[2:].tolist() == [0, 0]


def test_a_column_that_is_idle_in_one_environment_is_unstable():
    rng = np.random.default_rng(0)
    env, y = np.arange(9000) % 3, rng.integers(2, size=9000)
    assert instability((y * (env > 0))[:, None], y, env) > 0.5


def test_unstable_columns_stay_when_the_rest_are_no_use():
    train, _ = datasets.make_classification_task(3000, 2, flip_rates=(0, 0.3), random_state=0)
    noise = np.random.default_rng(0).normal(size=(6000, 3))
    for X in (train.X[:, 2:], np.hstack([train.X[:, 2:], noise])):
        model = fit(train._replace(X=X), n_trees=1)
        assert (model.feature_instability_[:2] > 0.5).all()
        assert model.features_kept_.all()


def test_noise_columns_change_no_verdict():
    train, _ = datasets.make_classification_task(3000, 3, random_state=1)
    noise = np.random.default_rng(0).normal(size=(6000, 30))
    alone, beside = (
        fit(train._replace(X=X), n_trees=1) for X in (train.X, np.hstack([train.X, noise]))
    )
    np.testing.assert_allclose(
        beside.feature_instability_[:6], alone.feature_instability_, rtol=1e-12
    )
    assert beside.features_kept_.tolist() == alone.features_kept_.tolist() + [True] * 30


@pytest.mark.parametrize("seed", range(20))
def test_cuts_mirror_when_a_column_is_negated(seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, rng.choice([2, 4, 1000]), rng.integers(1, 40))
    forward, backward = (
        cut_buckets(np.pad(w, (0, 256 - len(w))))[: len(w)] for w in (weights, weights[::-1])
    )
    np.testing.assert_array_equal(forward, backward.max() - backward[::-1])
    assert min(len(weights) - 1, 1) <= forward.max() <= 6


def test_negating_a_column_or_swapping_the_classes_changes_nothing():
    train, _ = datasets.make_classification_task(4000, 2, random_state=0)
    train = train._replace(X=np.round(train.X * 2).clip(-2, 4))
    options = {"max_depth": 3, "n_trees": 5, "max_instability": None, "invariance_penalty": 5}
    model = fit(train, **options)
    expected = model.predict_proba(train.X)
    assert np.count_nonzero(model.feature_instability_) == 2
    for X, y in [(train.X * [-1, 1, -1, 1], train.y), (train.X, 1 - train.y)]:
        other = fit(train._replace(X=X, y=y), **options)
        np.testing.assert_allclose(other.feature_instability_, model.feature_instability_)
        shares = other.predict_proba(X)
        np.testing.assert_allclose(shares if y is train.y else shares[:, ::-1], expected)


def test_weights_are_copies_and_class_weights_are_no_evidence():
    train, _ = datasets.make_classification_task(1500, 2, random_state=0)
    counts = np.random.default_rng(0).integers(1, 4, 3000)
    copies = datasets.Rows(*(np.repeat(part, counts, axis=0) for part in train))
    np.testing.assert_allclose(instability(*train, sample_weight=counts), instability(*copies))
    weighed = fit(train, n_trees=1, class_weight={0: 1, 1: 500}).feature_instability_
    assert np.flatnonzero(weighed).tolist() == [2, 3]


def test_it_beats_the_invariant_forest_on_the_regression_task():
    train, holdout = datasets.make_regression_task(1000, 5, random_state=0)
    invariant = fit(train, gpuirf.InvariantRandomForestRegressor, invariance_penalty=10)
    stable = fit(train, StableForestRegressor)
    assert stable.score(holdout.X, holdout.y) > invariant.score(holdout.X, holdout.y) + 0.02


@pytest.fixture(scope="module")
def report():
    rng = np.random.default_rng(0)
    env, y = np.array(["north", "south", "west"]).repeat(6000), rng.integers(2, size=18000)
    in_south = {"flips": -1, "fades": 0.25, "wobbles": 0.7, "steady": 1}
    X = pd.DataFrame({name: y * np.where(env == "south", s, 1) for name, s in in_south.items()})
    X = X.assign(noise=0) + rng.normal(size=(18000, 5))
    return instability_report(X.iloc[:, ::-1], y, env=env, backend="cpu")


def test_the_report_says_which_columns_differ_and_how(report):
    assert list(report.features["pattern"].items()) == [
        ("flips", "reverses"),
        ("fades", "fades"),
        ("wobbles", "varies"),
        ("steady", "stable"),
        ("noise", "no effect"),
    ]
    assert report.features["weakest_env"].tolist() == ["south"] * 3 + [None] * 2
    effects = report.effects.set_index(["feature", "env"])
    assert effects.loc["flips", "effect"].tolist() == pytest.approx([1.7, -1.7, 1.7], abs=0.15)
    assert (effects.loc["noise", "effect"].abs() < 3 * effects.loc["noise", "error"]).all()


def test_the_report_is_drawn(report):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = report.plot(figure.subplots(), n_features=2)
    assert [label.get_text().split()[0] for label in ax.get_yticklabels()] == ["flips", "fades"]
    south = ax.containers[1].lines[0].get_xdata()
    assert south[0] < 0 < south[1]


def test_the_report_gives_regression_effects_in_the_units_of_y():
    rng = np.random.default_rng(0)
    flag, env = rng.integers(2, size=4000), np.arange(4000) % 2
    y = 1e6 + flag * np.where(env, 300, -100) + rng.normal(size=4000)
    effects = instability_report(flag[:, None], y, env=env, backend="cpu").effects
    assert effects["effect"].tolist() == pytest.approx([-100, 300], rel=0.01)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"y": np.arange(60)}, "Pass task="),
        ({"task": "ranking"}, "task='ranking'"),
        ({"env": np.zeros(60)}, "single environment"),
        ({"backend": "gpu"}, "backend='gpu'"),
    ],
)
def test_the_report_refuses_what_it_cannot_answer(change, says):
    arguments = {"X": np.eye(60, 3), "y": np.arange(60) % 2, "env": np.arange(60) % 3}
    with pytest.raises(ValueError, match=says):
        instability_report(**arguments | change)


@pytest.mark.parametrize("seed", range(8))
def test_without_a_bootstrap_the_trial_takes_weights_as_copies(seed):
    """On so few rows the trial is a close call, which any sampling of rows would tip."""
    train, _ = datasets.make_classification_task(150, 3, random_state=seed)
    counts = np.random.default_rng(seed).integers(1, 6, 300)
    copies = datasets.Rows(*(np.repeat(part, counts, axis=0) for part in train))
    weighted = fit(train, n_trees=2, weight=counts, bootstrap=False)
    assert (weighted.feature_instability_ >= 0.5).any()
    assert_same_forest(weighted, fit(copies, n_trees=2, bootstrap=False))

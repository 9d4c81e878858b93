"""The stable forest: its screen, its stake, its loss and its symmetries."""

import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import gpuirf
from gpuirf import StableForestClassifier, StableForestRegressor, datasets, instability_report
from gpuirf._backends.host.sampling import draw_start
from gpuirf._backends.protocol import MOST_SHARE, Plan
from gpuirf._training.screen import cut_buckets
from tests.helpers import assert_same_forest, in_doubt


def fit(rows, kind=StableForestClassifier, n_trees=20, weight=None, **params):
    forest = kind(n_trees, **{"backend": "cpu", "random_state": 0} | params)
    return forest.fit(rows.X, rows.y, weight, env=rows.env)


def auc(model, rows):
    return roc_auc_score(rows.y, model.predict_proba(rows.X)[:, 1])


def distrusted(model):
    return np.flatnonzero(~model.features_kept_ | model.features_hedged_).tolist()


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
    none, some = (
        fit(train, n_trees=60, max_instability=None, invariance_penalty=p) for p in (0, 1)
    )
    assert auc(some, holdout) > auc(none, holdout) + 0.02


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
    task = "regression" if y.dtype.kind == "f" else "classification"
    assert np.count_nonzero(instability(X, y, np.arange(n) % n_envs, task=task)) <= 3


@pytest.mark.parametrize("seed", range(5))
def test_a_stable_xor_pair_survives_beside_a_spurious_column(seed):
    train, holdout = datasets.make_xor_task(3000, random_state=seed)
    model = fit(train, n_trees=30)
    assert distrusted(model) in ([2], [])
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
    assert distrusted(fit(train, n_trees=1)) == [3, 4, 5]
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


def test_an_environment_where_a_column_does_not_vary_is_no_evidence():
    rng = np.random.default_rng(0)
    env, y = np.arange(9000) % 3, rng.integers(2, size=9000)
    assert instability((y * (env > 0))[:, None], y, env) == 0


def test_a_column_that_stands_in_for_an_unstable_one_goes_with_it():
    rng, env = np.random.default_rng(0), np.arange(6000) % 6
    y = rng.integers(2, size=6000)
    lamp = y * np.array([0, 3, 1, 2, 3, 1])[env]  # it was off at the first site
    X = np.column_stack([2 * y + rng.normal(size=6000), lamp, lamp + rng.normal(size=6000)])
    model = fit(datasets.Rows(X, y, env), n_trees=1)
    assert model.features_kept_.tolist() == [True, False, False]
    assert "stand in" in model.drop_reasons_[1]


def test_a_cause_that_another_column_switches_on_stays():
    rng, env = np.random.default_rng(0), np.repeat(np.arange(12), 300)
    X = np.column_stack([rng.normal(size=(3600, 3)), env % 2])
    y = X[:, 0] + X[:, 1] + 3 * X[:, 2] * X[:, 3] + 0.5 * rng.normal(size=3600)
    model = fit(datasets.Rows(X, y, env), StableForestRegressor, 1)
    assert model.feature_instability_[2] > 0.5 and model.features_kept_.all()


@pytest.mark.parametrize("seed", range(4))
def test_repeating_rows_or_scaling_weights_changes_no_verdict(seed):
    train, _ = datasets.make_classification_task([60, 200, 600, 1500][seed], 3, random_state=seed)
    once = fit(train, n_trees=1)
    copies = datasets.Rows(*(np.repeat(part, 7, axis=0) for part in train))
    scaled = [fit(train, n_trees=1, weight=np.full(len(train.y), w)) for w in (0.01, 37.5)]
    for other in fit(copies, n_trees=1), *scaled:
        np.testing.assert_allclose(other.feature_instability_, once.feature_instability_, atol=1e-6)
        assert other.drop_reasons_ == once.drop_reasons_
        assert other.features_hedged_.tolist() == once.features_hedged_.tolist()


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


@pytest.mark.parametrize("seed", range(8))
def test_without_a_bootstrap_the_stake_takes_weights_as_copies(seed):
    """On so few rows the stake is a close call, which any sampling of rows would tip."""
    train, _ = datasets.make_classification_task(600, 3, random_state=seed)
    counts = np.random.default_rng(seed).integers(1, 6, 1200)
    copies = datasets.Rows(*(np.repeat(part, counts, axis=0) for part in train))
    weighted = fit(train, n_trees=2, weight=counts, bootstrap=False)
    assert (weighted.feature_instability_ >= 0.5).any()
    assert_same_forest(weighted, fit(copies, n_trees=2, bootstrap=False))


@pytest.mark.parametrize("seed", range(3))
def test_one_unstable_column_is_distrusted_though_it_helps_a_little(seed):
    train, _ = datasets.make_shortcut_task(4000, random_state=seed)
    order = np.random.default_rng(seed).permutation(len(train.y))
    model = fit(datasets.Rows(*(part[order] for part in train)), n_trees=1)
    assert distrusted(model) == [5]


@pytest.mark.parametrize("n_envs", [8, 40])
def test_spurious_columns_are_distrusted_when_they_fade_by_small_steps(n_envs):
    rates = np.linspace(0.1, 0.4, n_envs).tolist()
    train, _ = datasets.make_classification_task(
        20000 // n_envs, 10, flip_rates=rates, random_state=0
    )
    found = distrusted(fit(train, n_trees=1))
    assert min(found) >= 10 and len(found) >= 8  # the screen misses a few


def test_the_main_cause_of_a_count_stays_though_its_effect_scales():
    rng, env = np.random.default_rng(0), np.arange(12000) % 12
    X = rng.normal(size=(12000, 3))
    y = rng.poisson(np.geomspace(0.005, 0.5, 12)[env] * np.exp(1.5 * X[:, 0] + 0.2 * X[:, 1]))
    model = fit(datasets.Rows(X, y, env), StableForestRegressor, 1)
    assert model.feature_instability_[0] > 0.5 and model.features_kept_.all()


def test_weak_features_are_no_steady_ground_for_dropping_the_strong():
    rng, env = np.random.default_rng(0), np.arange(20000) % 8
    X = rng.normal(size=(20000, 6))
    y = 0.1 * X[:, :5].sum(axis=1) + np.linspace(0.12, 0.45, 8)[env] * X[:, 5]
    model = fit(datasets.Rows(X, y + rng.normal(size=20000), env), StableForestRegressor, 1)
    assert model.feature_instability_[5] > 0.5 and model.features_kept_.all()


def test_a_column_in_doubt_is_hedged_in_half_of_the_trees(caplog):
    train, holdout = in_doubt()
    with caplog.at_level("INFO", "gpuirf"):
        model = fit(train)
    assert model.features_kept_.all() and model.features_hedged_.tolist() == [False] * 5 + [True]
    assert "hedged column 5. Its effect fades in environment 2, and " in caplog.text
    uses = [5 in tree.feature for tree in model._forest.parts(20)]
    assert uses == [True, True, False, False] * 5
    assert auc(model, holdout) > auc(fit(train, max_instability=None), holdout)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_real_cause_stays_where_the_rest_explain_nearly_all(seed):
    rng = np.random.default_rng(seed)
    env, X = np.arange(8000) % 8, rng.normal(size=(8000, 4))
    y = 5 * np.sin(2 * X[:, 0]) * X[:, 1] + 4 * X[:, 2] + X[:, 3] * np.where(env, 1, 0.3)
    model = fit(datasets.Rows(X, y + rng.normal(size=8000), env), StableForestRegressor, 1)
    assert model.features_kept_.all()


def test_a_reversing_column_is_distrusted_while_a_needed_one_that_fades_stays():
    rng = np.random.default_rng(0)
    env, y = np.arange(10000) % 5, rng.integers(2, size=10000)
    strengths = np.array([[0.4] * 5, [3, 3, 3, 3, 1.2], [-1, 1, 1, 1, 1]]).T
    model = fit(datasets.Rows(y[:, None] * strengths[env] + rng.normal(size=(10000, 3)), y, env))
    assert (model.feature_instability_[1:] > 0.5).all()
    assert distrusted(model) == [2]


@pytest.mark.parametrize("n_classes", [2, 3, 0])
def test_a_split_that_only_tells_environments_apart_earns_next_to_nothing(n_classes):
    rng, env = np.random.default_rng(0), np.arange(3000) % 3
    X = np.column_stack([env, rng.normal(size=3000)])
    y = 2 * env + X[:, 1] + rng.normal(size=3000)
    y = np.digitize(y, [2, 4][: n_classes - 1]) if n_classes else y
    kind = StableForestClassifier if n_classes else StableForestRegressor
    stump = {"n_trees": 1, "max_depth": 1, "max_features": None, "max_instability": None}
    chosen = [
        fit(datasets.Rows(X, y, env), kind, invariance_penalty=p, **stump).feature_importances_
        for p in (0, 1, 1e9)
    ]
    assert np.argmax(chosen, axis=1).tolist() == [0, 1, 1]


def test_every_second_tree_is_a_plain_one():
    train, _ = datasets.make_classification_task(500, 3, random_state=0)
    leaves = [
        fit(train, n_trees=4, max_instability=None, invariance_penalty=p).apply(train.X)
        for p in (1e-12, 1)
    ]
    assert (leaves[0] == leaves[1]).all(axis=0).tolist() == [False, True, False, True]


@pytest.mark.parametrize("seed", range(10))
def test_trees_share_their_draws_among_the_environments_at_random(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, rng.choice([4, 100, 10**6]), rng.integers(2, 30))
    usual = np.cumsum([0, *sizes])
    plan = Plan(None, seed, None, usual, True, False, resample_envs=True)
    draws = np.diff([draw_start(plan, tree) for tree in range(300)])
    assert (draws >= 0).all() and (draws <= MOST_SHARE * sizes).all()
    assert (draws.sum(axis=1) > 0).all() and (draws.sum(axis=1) <= sizes.sum()).all()
    assert (draws / sizes).mean(axis=0) == pytest.approx(1, abs=0.35)
    assert (draws / sizes).std(axis=0).max() > 0.5


@pytest.mark.parametrize("kind", [StableForestClassifier, StableForestRegressor])
def test_with_no_penalty_and_no_screen_it_is_the_plain_forest_even_in_a_path(kind, backend):
    train, _ = datasets.make_classification_task(300, 2, random_state=0)
    options = {"max_depth": 3, "oob_score": True, "backend": backend, "random_state": 0}
    stable, data = kind(40, max_instability=None, **options), train._asdict()
    invariant = getattr(gpuirf, kind.__name__.replace("Stable", "InvariantRandom"))
    plain = invariant(40, invariance_penalty=0, min_samples_env=0, **options).fit(**data)
    path = gpuirf.penalty_path(stable, **data, penalties=[0, 1])
    for together, alone in zip(path, [plain, stable.fit(**data)], strict=True):
        assert_same_forest(together, alone)
        assert together.oob_score_ == alone.oob_score_


@pytest.mark.parametrize("seed", range(4))
def test_it_drops_the_spurious_columns_of_a_small_table(seed):
    train, _ = datasets.make_classification_task(1500, 5, random_state=seed)
    assert fit(train, n_trees=1).features_kept_.tolist() == [True] * 5 + [False] * 5


@pytest.mark.parametrize("weight", [None, 0.25, 3.0])
def test_the_scale_of_the_class_weights_changes_nothing(weight, backend):
    train, _ = datasets.make_classification_task(
        1000, 2, flip_rates=(0, 0.45), class_shares=[0.1] * 3, random_state=0
    )
    weights = None if weight is None else np.full(2000, weight)
    light, heavy = (
        fit(train, n_trees=1, weight=weights, max_depth=2, class_weight=given, backend=backend)
        for given in ({0: 0.05, 1: 0.95}, {0: 100, 1: 1900})
    )
    assert light.feature_instability_.any()
    np.testing.assert_allclose(light.feature_instability_, heavy.feature_instability_)
    assert light.drop_reasons_ == heavy.drop_reasons_
    np.testing.assert_allclose(light._forest.score, heavy._forest.score)


@pytest.mark.parametrize("limit", [None, 0.5])
def test_after_a_warm_start_no_tree_splits_on_a_dropped_feature(limit):
    train, _ = datasets.make_classification_task(2000, 2, random_state=0)
    model = fit(train, n_trees=2, max_instability=0.5, warm_start=True)
    model.set_params(n_estimators=4, max_instability=limit).fit(*train[:2], env=train.env)
    np.testing.assert_array_equal(model.features_kept_, model.feature_importances_ > 0)
    assert list(model.drop_reasons_) == ([2, 3] if limit else [])


def test_a_warm_start_refuses_to_keep_trees_that_split_on_a_dropped_feature():
    train, _ = datasets.make_classification_task(2000, 2, random_state=0)
    model = fit(train, n_trees=2, max_instability=None, warm_start=True)
    before = model.predict_proba(train.X)
    with pytest.raises(ValueError, match=r"\[2, 3\] would now be dropped.*warm_start=False"):
        model.set_params(n_estimators=4, max_instability=0.5).fit(*train[:2], env=train.env)
    np.testing.assert_array_equal(model.predict_proba(train.X), before)


@pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")
def test_memory_follows_the_occupied_cells():
    rng = np.random.default_rng(0)
    rows = datasets.Rows(
        rng.normal(size=(20000, 5)), rng.integers(1000, size=20000), np.arange(20000) % 2000
    )
    fit(datasets.Rows(*(part[:3000] for part in rows)), n_trees=1, max_depth=1)  # compiles
    tracemalloc.start()
    fit(rows, n_trees=1, max_depth=3, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # one feature's sums by environment and class would take 128 MB


@pytest.mark.filterwarnings("ignore:.*drawn by every tree")
@pytest.mark.parametrize("change", [{"invariance_penalty": 0}, {"max_samples": 0.5}])
def test_a_warm_start_that_changes_the_samples_does_not_flatter_the_oob_score(change, backend):
    rng = np.random.default_rng(0)
    noise = datasets.Rows(rng.normal(size=(300, 3)), rng.integers(2, size=300), np.arange(300) % 5)
    model = fit(noise, n_trees=12, oob_score=True, warm_start=True, backend=backend)
    with pytest.warns(gpuirf.GpuirfWarning, match="12 trees already grown drew other rows"):
        model.set_params(n_estimators=16, **change).fit(*noise[:2], env=noise.env)
    assert model.oob_score_ < 0.6


def test_reasons_name_dates_as_dates_and_are_logged(caplog):
    caplog.set_level("INFO", "gpuirf")
    train, _ = datasets.make_classification_task(2000, 2, random_state=0)
    days = np.datetime64("2024-01-01", "us") + train.env * np.timedelta64(1, "D")
    assert "2024-01-02, and" in (reason := fit(train._replace(env=days)).drop_reasons_[3])
    assert f"left out column 3. {reason}" in caplog.text

"""The boosters as estimators: what they choose, what they find, and what takes them."""

import itertools
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks

import gpuirf
from gpuirf import StableBoostingClassifier, StableBoostingRegressor, datasets
from gpuirf._cli import main
from gpuirf._training.boosting import BoostingRun
from gpuirf.model_selection import EnvGridSearchCV
from tests.helpers import assert_same_forest, in_doubt, make_table, smooth

BOTH = pytest.mark.parametrize("kind", [StableBoostingClassifier, StableBoostingRegressor])
ORDINARY = {"invariance_penalty": 0, "max_instability": None}
QUICK = {"learning_rate": 0.5, "trees_per_round": 1, "max_depth": 3, "n_jobs": 1, "random_state": 0}


def table_for(kind, **options):
    return make_table(n_classes=2 * (kind is StableBoostingClassifier), **options)


@BOTH
@pytest.mark.filterwarnings("ignore")
def test_check_estimator(kind):
    model = kind(learning_rate=1.0, trees_per_round=1, max_depth=3, backend="cpu", n_jobs=1)
    results = estimator_checks.check_estimator(model, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 40


@BOTH
def test_ordinary_boosting_ignores_the_environments(kind):
    X, y, env = table_for(kind)
    model = kind(5, **ORDINARY, **QUICK)
    assert_same_forest(clone(model).fit(X, y, env=env), clone(model).fit(X, y))


@BOTH
def test_a_weight_is_a_number_of_copies(kind):
    X, y, env = table_for(kind)
    weight = np.arange(len(y)) % 4
    copies = np.repeat(np.arange(len(y)), weight)
    model = kind(5, invariance_penalty=1, env_intercepts=True, max_instability=None, **QUICK)
    weighted = clone(model).fit(X, y, weight, env=env)
    repeated = clone(model).fit(X[copies], y[copies], env=env[copies])
    np.testing.assert_allclose(weighted._scores(X), repeated._scores(X), atol=1e-9)


def test_a_rare_class_is_learned():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    y = np.where(X[:, 0] > np.sort(X[:, 0])[-7], 2, X[:, 1] > 0)
    model = StableBoostingClassifier(20, max_features=None, **ORDINARY, **QUICK).fit(X, y)
    assert (model.predict(X)[y == 2] == 2).all()


def test_class_weights_move_the_odds():
    X, y, env = make_table()
    plain, tilted = (
        StableBoostingClassifier(1, class_weight=own, **ORDINARY, **QUICK).fit(X, y, env=env)
        for own in (None, {0: 1, 1: 9})
    )
    assert tilted.base_score_ - plain.base_score_ == pytest.approx(np.log(9))


@BOTH
@pytest.mark.parametrize("seed", range(3))
def test_monotonic_constraints_hold(kind, seed):
    X, y, env = table_for(kind, seed=seed, n_rows=400, missing=0.1)
    model = kind(20, monotonic_cst=[1, -1, 0, 0], env_intercepts=seed == 1, min_child_weight=0.5)
    model.set_params(**QUICK, invariance_penalty=seed / 2).fit(X, y, env=env)
    for column, direction in [(0, 1), (1, -1)]:
        grid = np.repeat(X[:50, None], 30, axis=1)
        grid[:, :, column] = np.linspace(-4, 4, 30)
        steps = direction * np.diff(model._scores(grid.reshape(-1, 4)).reshape(50, 30))
        assert steps.min() >= -1e-12
        assert column == 1 or steps.max() > 0


@pytest.mark.parametrize("n_envs", [1, 2, 6])
@pytest.mark.filterwarnings("ignore:.*single environment")
def test_rounds_follow_what_there_is_to_learn(n_envs):
    rng = np.random.default_rng(0)
    X, noise, env = rng.normal(size=(900, 3)), rng.normal(size=900), np.arange(900) % n_envs
    hard = np.sin(3 * X).sum(axis=1) + 0.05 * noise
    few, many = (StableBoostingRegressor(**QUICK).fit(X, y, env=env) for y in (noise, hard))
    assert 4 <= few.n_estimators_ <= 6 and many.n_estimators_ > 30
    again = clone(many).set_params(
        n_estimators=many.n_estimators_,
        invariance_penalty=many.invariance_penalty_,
        env_intercepts=many.env_intercepts_,
    )
    assert_same_forest(again.fit(X, hard, env=env), many)


def test_intercepts_keep_levels_out_of_the_trees():
    rng = np.random.default_rng(0)
    env, levels = np.arange(1200) % 6, np.array([0.0, 9, -4, 6, -8, 3])
    X = np.column_stack([rng.normal(size=1200), env + rng.uniform(size=1200)])
    y = X[:, 0] + levels[env] + 0.1 * rng.normal(size=1200)
    model = StableBoostingRegressor(30, max_features=None, **ORDINARY, **QUICK)
    assert clone(model).fit(X, y, env=env).feature_importances_[1] > 0.9
    model.set_params(env_intercepts=True).fit(X, y, env=env)
    assert np.abs(model.predict(X) - X[:, 0] - levels.mean()).mean() < 0.15


@pytest.mark.parametrize("most_rows", [25_000, 700], ids=["all rows", "thinned"])
def test_held_out_environments_decide_how_they_count(most_rows, monkeypatch):
    monkeypatch.setattr("gpuirf._training.validation.SAMPLE_ROWS", most_rows)
    rng = np.random.default_rng(0)
    env, noise = np.arange(1800) % 18, rng.normal(size=(1800, 2))
    model = StableBoostingRegressor(6, max_instability=None, max_features=None, **QUICK)
    # The second column is constant in each environment, and y follows it.
    X = np.column_stack([noise[:, 0], rng.normal(size=18)[env]])
    model.fit(X, X.sum(axis=1) + 0.3 * noise[:, 1], env=env)
    assert model.score(X, X.sum(axis=1)) > 0.8  # so it has learnt the levels
    # It tells the environments apart, but says nothing of a new one's level.
    X[:, 1] = env + rng.uniform(-1, 1, 1800)
    model.fit(X, X[:, 0] + 3 * (-1) ** (env // 3) + 0.3 * noise[:, 1], env=env)
    assert model.env_intercepts_


def test_it_survives_a_reversal():
    train, holdout = datasets.make_classification_task(2000, 5, random_state=0)
    stable, ordinary = (
        StableBoostingClassifier(**QUICK, **own).fit(*train[:2], env=train.env)
        for own in ({}, ORDINARY)
    )
    assert stable.features_kept_.tolist() == [True] * 5 + [False] * 5
    assert stable.score(*holdout[:2]) > 0.62 > 0.55 > ordinary.score(*holdout[:2])


def test_the_directional_rule_finds_the_spiral():
    train, holdout = datasets.make_spiral_task(200, random_state=0)
    model = StableBoostingClassifier(random_state=0)
    directional = clone(model).set_params(split_rule="directional").fit(*train[:2], env=train.env)
    ordinary = model.set_params(n_estimators=20, **ORDINARY).fit(*train[:2], env=train.env)
    assert directional.score(*holdout[:2]) > 0.9
    assert ordinary.score(*train[:2]) > 0.99 and ordinary.score(*holdout[:2]) < 0.6


def test_it_takes_a_data_frame_as_the_forests_do():
    X, y, env = make_table(n_classes=3, missing=0.1)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(b=np.where(X[:, 1] > 0, "u", "v"), e=env)
    labels = np.array(["low", "mid", "top"])[y]
    model = StableBoostingClassifier(5, env_column="e", **QUICK).fit(frame, labels)
    shares = model.predict_proba(frame[list("dcba")])
    np.testing.assert_allclose(np.log(shares), model.predict_log_proba(frame))
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert model.score(frame, labels) > 0.55 and model.apply(frame).shape == (200, 15)


@pytest.mark.parametrize(("scale", "shift"), [(2.0**-200, 0), (2.0**200, 0), (1, 2.0**20)])
def test_the_units_of_y_do_not_matter(scale, shift):
    X, y, env = make_table(n_classes=0)
    X[:4, 0] = [np.inf, -np.inf] * 2
    model = StableBoostingRegressor(**QUICK)
    expected = clone(model).fit(X, y, env=env).predict(X)
    found = model.fit(X, scale * y + shift, env=env).predict(X)
    np.testing.assert_allclose((found - shift) / scale, expected, atol=1e-6)


@BOTH
def test_a_constant_target_is_predicted(kind):
    X, _, env = make_table()
    assert (kind(**QUICK).fit(X, np.full(len(X), 7), env=env).predict(X) == 7).all()


def test_a_class_may_lie_in_one_environment():
    X, y, env = make_table(n_rows=600)
    y[(env == 2) & (X[:, 1] > 1)] = 2
    model = StableBoostingClassifier(env_intercepts=True, **QUICK).fit(X, y, env=env)
    shares = model.predict_proba(X)
    assert np.isfinite(shares).all()
    assert shares[X[:, 1] > 1, 2].mean() > 5 * shares[X[:, 1] < 1, 2].mean()


def test_it_warns_of_one_environment_and_of_no_split():
    X, y, env = make_table()
    with pytest.warns(gpuirf.GpuirfWarning, match="single environment"):
        assert StableBoostingClassifier(2).fit(X, y).invariance_penalty_ == 0
    with pytest.warns(gpuirf.GpuirfWarning, match="lower min_child_weight"):
        StableBoostingClassifier(2, min_child_weight=100).fit(X, y, env=env)


@pytest.mark.parametrize(
    "bad",
    [
        {"n_estimators": None},
        {"learning_rate": 0},
        {"trees_per_round": 0},
        {"invariance_penalty": "best"},
        {"env_intercepts": 1},
        {"split_rule": "era"},
        {"min_child_weight": -1},
        {"class_weight": "balanced_subsample"},
        {"max_samples": 0.5},
        {"ordered": "yes"},
    ],
    ids=lambda bad: next(iter(bad)),
)
def test_a_bad_parameter_is_named(bad):
    X, y, env = make_table()
    with pytest.raises(ValueError, match=f"^{next(iter(bad))}="):
        StableBoostingClassifier(**bad).fit(X, y, env=env)


@BOTH
def test_paths_sweeps_and_searches_take_it(kind):
    X, y, env = table_for(kind)
    model, holdout = kind(3, **QUICK), table_for(kind, seed=1)
    path = gpuirf.penalty_path(model, X, y, env=env, penalties=[0, 1])
    assert_same_forest(path[1], clone(model).set_params(invariance_penalty=1).fit(X, y, env=env))
    result = gpuirf.penalty_sweep(model, X, y, env=env, penalties=[0, 1], holdout=holdout)
    expected = [gpuirf.model_selection.score_by_env(m, *holdout[:2], env=holdout[2]) for m in path]
    np.testing.assert_allclose(result.summary()["mean"][1:], np.mean(expected, axis=1))
    search = EnvGridSearchCV(model, {"max_depth": [1, 2]}, cv=3).fit(X, y, env=env)
    best = clone(model).set_params(**search.best_params_)
    assert_same_forest(search.best_estimator_, best.fit(X, y, env=env))


def test_the_command_line_takes_it(tmp_path, capsys):
    X, y, env = make_table()
    table, path = str(tmp_path / "rows.csv"), str(tmp_path / "model.gpuirf")
    pd.DataFrame(X, columns=list("abcd")).assign(y=y, e=env).to_csv(table, index=False)
    flags = [table, "--target", "y", "--env", "e", "--forest", "boosting", "--n-estimators", "3"]
    main(["fit", *flags, "--learning-rate", "0.5", "--split-rule", "directional", "--out", path])
    main(["info", path])
    main(["sweep", *flags, "--penalties", "0", "1", "--n-repeats", "1"])
    printed = capsys.readouterr().out
    for words in ["Fitted the booster", "3 rounds at the penalty 3", "the plain booster's"]:
        assert words in printed
    assert gpuirf.load(path).learning_rate == 0.5


def test_only_the_ratio_of_the_class_weights_counts():
    (X, y, env), _ = datasets.make_classification_task(500, 2, random_state=0)
    light, heavy = (
        StableBoostingClassifier(5, class_weight=own, random_state=0).fit(X, y, env=env)
        for own in ({0: 0.25, 1: 1}, {0: 16, 1: 64})
    )
    np.testing.assert_array_equal(light.predict_proba(X), heavy.predict_proba(X))


def test_it_learns_where_each_environment_has_one_label():
    env = np.arange(1500) // 50
    y = env % 3 == 0
    X = np.random.default_rng(0).normal(size=(1500, 5)) + np.outer(y, [2, 0, 0, 0, 0])
    assert StableBoostingClassifier(random_state=0).fit(X, y, env=env).score(X, y) > 0.85


@pytest.mark.parametrize("n_classes", [2, 3])
def test_intercepts_keep_a_class_that_some_environments_lack(n_classes):
    rng, env = np.random.default_rng(0), np.arange(2400) % 12
    y = rng.integers(n_classes - env % 2)
    X = rng.normal(size=(2400, 5)) + 1.5 * np.eye(5)[y]
    model = StableBoostingClassifier(40, env_intercepts=True, invariance_penalty=1, random_state=0)
    shares = model.fit(X, y, env=env).predict_proba(X).mean(axis=0)
    assert shares == pytest.approx(np.bincount(y) / len(y), abs=0.02)


@pytest.mark.parametrize("weight", [1e-9, 1e6, 1e15])
def test_the_scale_of_the_weights_does_no_harm(weight):
    (X, y), env = smooth(2000), np.arange(2000) % 4
    model = StableBoostingRegressor(random_state=0).fit(X, y, np.full(2000, weight), env=env)
    assert model.score(*smooth(2000, seed=1, noise=0)) > 0.975


@pytest.mark.parametrize("seed", range(3))
def test_intercepts_are_used_where_levels_are_noise(seed):
    (X, y), env = smooth(3000, seed), np.arange(3000) % 6
    levels = 10 * np.random.default_rng(seed).normal(size=6)
    model = StableBoostingRegressor(random_state=seed).fit(
        X, y + (levels - levels.mean())[env], env=env
    )
    assert model.env_intercepts_ and model.score(*smooth(2000, seed=9, noise=0)) > 0.98


def test_intercepts_are_mostly_used_where_the_levels_of_counts_are_noise():
    assert sum(map(learns_the_counts_with_intercepts, range(5))) >= 3


def learns_the_counts_with_intercepts(seed):
    rng, env = np.random.default_rng(seed), np.repeat(np.arange(12), 500)
    X = rng.normal(size=(len(env), 5))
    X[:, 4] += 3 * rng.normal(size=12)[env]  # tells the environments apart, and causes nothing
    y = rng.poisson(np.exp(1 + 0.5 * X[:, 0] - 0.4 * X[:, 1] + rng.normal(size=12)[env]))
    model = StableBoostingRegressor(loss="poisson", random_state=0).fit(X, y, env=env)
    new = rng.normal(size=(2000, 5)) * [1, 1, 1, 1, 3]
    misses = np.log(model.predict(new)) - (0.5 * new[:, 0] - 0.4 * new[:, 1])
    return model.env_intercepts_ and misses.std() < 0.2


def test_intercepts_keep_the_levels_that_a_feature_explains():
    (X, y), env = smooth(2400), np.arange(2400) % 12
    X[:, 2] = env % 2
    model = StableBoostingRegressor(env_intercepts=True, random_state=0)
    assert model.fit(X, y + 8 * X[:, 2], env=env).score(X, y + 8 * X[:, 2]) > 0.97


@pytest.mark.parametrize("n_apart", [1, 20])
def test_a_few_rows_in_an_environment_of_their_own_do_no_harm(n_apart):
    X, y = smooth(5000)
    model = StableBoostingRegressor(random_state=0).fit(X, y, env=np.arange(5000) < n_apart)
    assert model.score(*smooth(2000, seed=1, noise=0)) > 0.985


@BOTH
@pytest.mark.parametrize("n_envs", [1, 4])
@pytest.mark.filterwarnings("ignore:.*single environment")
def test_the_order_of_the_rows_changes_nothing(kind, n_envs, monkeypatch):
    monkeypatch.setattr("gpuirf._training.validation.SAMPLE_ROWS", 500)
    X, y, env = table_for(kind, n_rows=900, n_envs=n_envs)
    first, second = (
        kind(random_state=0).fit(X[rows], y[rows], env=env[rows])
        for rows in (slice(None), np.random.default_rng(0).permutation(900))
    )
    assert first.n_estimators_ == second.n_estimators_
    np.testing.assert_allclose(first._scores(X), second._scores(X), atol=1e-9)


@pytest.fixture
def ctrl_c():
    """Handle Ctrl-C, which a background job ignores, as Polars does: an untimed wait sleeps on."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.siginterrupt(signal.SIGINT, False)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_stops_every_trial_at_its_next_round(monkeypatch, ctrl_c):
    rounds, grow = itertools.count(), BoostingRun.grow_round

    def grow_or_interrupt(self, intercepts=False):
        if next(rounds) == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)
        grow(self, intercepts)

    monkeypatch.setattr(BoostingRun, "grow_round", grow_or_interrupt)
    monkeypatch.setattr("gpuirf._training.validation.FEW_STEPS", 60)  # 200 rounds in each trial
    X, y = smooth(600)
    with pytest.raises(KeyboardInterrupt):
        StableBoostingRegressor(n_jobs=2).fit(X, y, env=np.arange(600) % 6)
    for thread in threading.enumerate():
        if thread.name.startswith("gpuirf"):
            thread.join(20)
    assert next(rounds) < 100


def test_a_hedged_booster_is_a_blend_of_two():
    train, _ = in_doubt()
    model = StableBoostingClassifier(4, invariance_penalty=1, max_features=None, **QUICK)
    model.fit(*train[:2], env=train.env)
    assert model.features_hedged_.tolist() == [False] * 5 + [True]
    alone = clone(model).set_params(max_instability=None)
    both = [
        clone(alone).fit(X, train.y, env=train.env)._scores(X) for X in (train.X, train.X[:, :5])
    ]
    blend = model._scores(train.X)[:, 0]
    weights = np.linalg.lstsq(np.hstack(both), blend)[0]
    np.testing.assert_allclose(np.hstack(both) @ weights, blend, atol=1e-9)
    assert weights.sum() == pytest.approx(1) and weights.min() > 0.2


@pytest.mark.parametrize("limit", ["min_samples_leaf", "min_child_weight"])
def test_a_large_leaf_does_not_cut_short_a_fit_whose_trials_take_a_sample(limit, monkeypatch):
    monkeypatch.setattr("gpuirf._training.validation.SAMPLE_ROWS", 300)
    model = StableBoostingRegressor(**ORDINARY, n_jobs=1, random_state=0, **{limit: 150})
    model.fit(*smooth(3000), env=np.arange(3000) % 3)
    assert model.n_estimators_ > 80 and model.score(*smooth(1000, seed=1, noise=0)) > 0.95

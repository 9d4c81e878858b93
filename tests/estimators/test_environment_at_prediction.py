"""Known sites, adapting without labels, and quantiles from one ensemble."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from onnxruntime import InferenceSession
from sklearn import config_context
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

import gpuirf
from gpuirf import StableEnsembleClassifier, StableEnsembleRegressor, adapt
from gpuirf.inspection import shap_explanation
from tests.deploy.test_onnx_raw import as_inputs
from tests.fixtures.contents import FOLDER, table
from tests.helpers import assert_same_forest, smooth

QUICK = {"n_jobs": 1, "random_state": 0}
LEVELS = [0.001, 0.1, 0.5, 0.9, 0.999]


def sites(seed, n_rows=1500):
    """Twelve sites, each with a level and a slope of its own."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(2, 12))
    site = rng.integers(12, size=n_rows)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    y = X["a"] + 3 * effects[0, site] + effects[1, site] * X["b"] + 0.3 * rng.normal(size=n_rows)
    return (
        X.assign(kind=rng.choice(list("xyz"), n_rows)),
        y.to_numpy(),
        np.char.add("s", site.astype(str)),
    )


@pytest.fixture(scope="module")
def knowing():
    X, y, env = sites(0)
    return StableEnsembleRegressor(known_envs=True, align_envs=True, **QUICK).fit(X, y, env=env)


def test_a_training_site_gets_its_own_prediction_and_any_other_the_usual_one(knowing):
    X, y, env = sites(1)
    usual = StableEnsembleRegressor(**QUICK).fit(*sites(0)[:2], env=sites(0)[2])
    assert_same_forest(knowing, usual)
    assert r2_score(y, knowing.predict(X, env=env)) > 0.95 > 0.5 > usual.score(X, y)
    mixed = np.where(np.arange(len(y)) % 3, env.astype(object), [None, "new"] * 750)
    expected = np.where(np.arange(len(y)) % 3, knowing.predict(X, env=env), usual.predict(X))
    np.testing.assert_array_equal(knowing.predict(X, env=mixed), expected)
    with pytest.raises(ValueError, match="fit with known_envs=True"):
        usual.predict(X, env=env)


@pytest.mark.parametrize("labels", [np.arange(4), pd.date_range("2020", periods=4, freq="YS")])
def test_a_classifier_reads_its_sites_from_env_column(labels):
    X, y = smooth(800)
    site = np.arange(800) % 4
    frame, classes = (
        pd.DataFrame(X).add_prefix("x").assign(site=labels[site]),
        np.sign(y) * (-1) ** site,
    )
    model = StableEnsembleClassifier(known_envs=True, env_column="site", **QUICK).fit(
        frame, classes
    )
    assert model.score(frame, classes) > 0.85
    scores = model.decision_function(frame.drop(columns="site"), env=frame["site"])
    np.testing.assert_allclose(np.diff(model.predict_log_proba(frame))[:, 0], scores, atol=1e-9)


def test_a_pipeline_routes_env_to_every_kind_of_prediction():
    X, y, env = sites(0, 300)
    model = StableEnsembleClassifier(known_envs=True, **QUICK)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline("passthrough", model).fit(X, y > 0, env=env)
        for name in "predict", "predict_proba", "predict_log_proba", "decision_function":
            routed = getattr(pipeline, name)(X, env=env)
            np.testing.assert_array_equal(routed, getattr(model, name)(X, env=env))
            assert (routed != getattr(model, name)(X)).any()


def test_a_crossed_site_is_known_whether_it_is_zipped_from_arrays_or_from_series():
    X, y, env = sites(0, 300)
    parts = env, np.zeros(300, int)
    of_arrays, of_series = (list(zip(*own, strict=True)) for own in (parts, map(pd.Series, parts)))
    model = StableEnsembleRegressor(known_envs=True, **QUICK).fit(X, y, env=of_arrays)
    assert r2_score(y, model.predict(X, env=of_series)) > 0.9


def test_a_site_of_few_rows_is_shrunk():
    X, y = smooth(1206, noise=1.0)
    env = np.append(np.arange(1200) % 6, [6] * 6)
    model = StableEnsembleRegressor(known_envs=True, **QUICK).fit(X, y + 2 * (env == 6), env=env)
    small, large = (model.predict(X, env=np.full(len(X), own)).mean() for own in (6, 0))
    assert -0.1 < small - large < 1.5


def test_intervals_are_narrower_at_a_known_site_and_cover_there(knowing):
    X, y, env = sites(1)
    known, new = (knowing.predict_quantiles(X, [0.1, 0.9], env=own) for own in (env, None))
    assert np.diff(known).mean() < np.diff(new).mean() / 3
    assert 0.75 < np.mean((known[:, 0] < y) & (y < known[:, 1])) < 0.92


def test_copies_of_the_training_rows_do_not_narrow_the_intervals_at_a_known_site():
    (X, y, env), twice = sites(0, 500), np.arange(500).repeat(2)
    model = StableEnsembleRegressor(known_envs=True, **QUICK)
    model.fit(X.iloc[twice], y[twice], env=env[twice])
    X, y, env = sites(1)
    low, high = model.predict_quantiles(X, [0.1, 0.9], env=env).T
    assert 0.7 < np.mean((low <= y) & (y <= high)) < 0.93


def test_shap_explains_a_known_sites_prediction(knowing):
    X, _, env = sites(1, 20)
    found = shap_explanation(knowing, X, env=env)
    assert found.feature_names == ["a", "b", "kind", "env"]
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, knowing.predict(X, env=env), atol=1e-6)
    with pytest.raises(ValueError, match="apart from other rows"):
        shap_explanation(knowing, X, env=["new", *env[1:]])


def test_raw_onnx_gives_known_sites_and_quantiles(knowing):
    X, _, env = sites(1, 200)
    env = np.where(np.arange(200) % 4, env, "new")
    session = InferenceSession(gpuirf.to_onnx(knowing, True, LEVELS).SerializeToString())
    mean, quantiles = session.run(None, as_inputs(session, X.assign(env=env)))
    np.testing.assert_allclose(mean, knowing.predict(X, env=env), atol=1e-9)
    np.testing.assert_allclose(quantiles, knowing.predict_quantiles(X, LEVELS, env=env), atol=1e-9)


@pytest.mark.parametrize("name", ["aligned/mean", "aligned/deviation", "spread/floor"])
def test_a_further_sum_that_holds_nan_is_refused(knowing, name, tmp_path):
    folder, field = name.split("/")
    side = getattr(knowing._fitted, folder)
    side = replace(side, **{field: getattr(side, field) * np.nan})
    with pytest.raises(ValueError, match=name):
        gpuirf.save(
            pickle.loads(pickle.dumps(knowing))._amend(**{folder: side}), tmp_path / "model"
        )


def test_files_and_pickles_keep_all_three(knowing, tmp_path):
    X, _, env = sites(1, 200)
    gpuirf.save(knowing, tmp_path / "model")
    for copy in gpuirf.load(tmp_path / "model"), pickle.loads(pickle.dumps(knowing)):
        expected = knowing.predict_quantiles(X, LEVELS, env=env)
        np.testing.assert_array_equal(copy.predict_quantiles(X, LEVELS, env=env), expected)
        assert_same_forest(adapt(copy, X), adapt(knowing, X))
    assert b"gpuirf._" not in pickle.dumps(knowing)


def test_both_backends_give_all_three(cuda):
    X, y, _ = sites(0, 120)
    a, b = (
        StableEnsembleRegressor(known_envs=True, align_envs=True, backend=name, random_state=0).fit(
            X[["a"]], y, env=np.arange(120) % 2
        )
        for name in ("cpu", "cuda")
    )
    assert_same_forest(a._part(a._fitted.known), b._part(b._fitted.known))
    assert_same_forest(adapt(a, X[["a"]]), adapt(b, X[["a"]]))
    np.testing.assert_array_equal(*(own.predict_quantiles(X[["a"]], LEVELS) for own in (a, b)))


def instruments(seed, n_sites):
    """Each site's instruments have an offset and a gain of their own."""
    rng, env = np.random.default_rng(seed), np.arange(300 * n_sites) % n_sites
    X, y = smooth(len(env), seed)
    return (
        X * rng.lognormal(0, 0.4, (n_sites, 6))[env] + 2 * rng.normal(size=(n_sites, 6))[env],
        y,
        env,
    )


def test_unlabelled_rows_show_where_a_sites_columns_lie():
    X, y, env = instruments(0, 9)
    model = StableEnsembleRegressor(align_envs=True, **QUICK).fit(X, y, env=env)
    X, y, _ = instruments(1, 1)
    assert adapt(model, X).score(X, y) > max(0.75, model.score(X, y) + 0.2)
    for few in X[:2], X[:2].repeat(100, axis=0):
        assert np.abs(adapt(model, few).predict(X) - model.predict(X)).mean() < 0.1 * y.std()
    with pytest.raises(ValueError, match="fitted with align_envs=True"):
        adapt(gpuirf.StableForestRegressor(2).fit(X, y, env=np.arange(300) % 2), X)


def items(seed):
    """They sell about 5, 50, 500 and 5,000."""
    rng = np.random.default_rng(seed)
    item = rng.integers(4, size=3000)
    X = pd.DataFrame({"item": np.array(list("abcd"))[item], "noise": rng.normal(size=3000)})
    return X, 5 * 10.0**item * rng.lognormal(0, 0.2, 3000), item


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_quantiles_scale_with_the_row_and_never_cross_or_go_below_0(loss):
    model = StableEnsembleRegressor(loss=loss, **QUICK).fit(*items(0)[:2], env=np.arange(3000) % 6)
    X, y, item = items(1)
    found = model.predict_quantiles(X, LEVELS)
    assert (np.diff(found) >= 0).all() and found.min() >= 0
    covered = pd.Series((found[:, 1] < y) & (y < found[:, 3])).groupby(item).mean()
    assert covered.between(0.6, 0.97).all()
    assert np.median((found[:, 3] - found[:, 1])[item == 0]) < 25


@pytest.mark.parametrize("zeros", [False, True])
def test_a_quantile_boosters_widening_scales_with_the_row(zeros):
    rng, env = np.random.default_rng(0), np.arange(3000) % 6
    X, y, item = items(0)
    y = y * rng.lognormal(0, 0.3, 6)[env] * (np.arange(3000) > 10 if zeros else 1)
    model = gpuirf.StableBoostingRegressor(loss="quantile", quantile=0.9, **QUICK).fit(
        X, y, env=env
    )
    assert np.median(model.predict(X)[item == 0]) < (100 if zeros else 15)
    assert 0.85 < np.mean(y < model.predict(X)) < 0.995
    assert np.mean(y + 1 < adapt(model, X[:300], y[:300] + 1).predict(X)) > 0.8


def test_adapting_keeps_intervals_honest():
    model = StableEnsembleRegressor(**QUICK).fit(*smooth(1500), env=np.arange(1500) % 3)
    X, y = smooth(2100, seed=1, noise=2.5)
    low, high = adapt(model, X[:100], y[:100] + 4).predict_quantiles(X[100:], [0.1, 0.9]).T
    assert 0.72 < np.mean((low < y[100:] + 4) & (y[100:] + 4 < high)) < 0.88


def test_adapt_takes_copies_for_one_heavier_row():
    model = StableEnsembleRegressor(**QUICK).fit(*smooth(600), env=np.arange(600) % 3)
    X, y = smooth(30, seed=1, noise=2)
    assert_same_forest(adapt(model, X.repeat(10, axis=0), y.repeat(10)), adapt(model, X, y))


def test_adapt_takes_a_class_that_the_model_had_all_but_ruled_out():
    X, _, env = sites(0, 300)
    y = np.digitize(X["a"], [-0.5, 0.5])
    model = StableEnsembleClassifier(class_weight={0: 1e-9}, **QUICK).fit(X, y, env=env)
    assert adapt(model, X[:50], y[:50]).score(X[y > 0], y[y > 0]) > 0.9


def test_few_rows_give_quantiles_and_bad_requests_a_clear_error():
    model = StableEnsembleRegressor(**QUICK).fit(*smooth(40), env=np.arange(40) % 2)
    assert (np.diff(model.predict_quantiles(smooth(5)[0], [0.1, 0.9])) > 0).all()
    for levels in [10, 90], [], [0.5, np.nan], "0.5":
        with pytest.raises(ValueError, match="levels between 0 and 1"):
            model.predict_quantiles(smooth(5)[0], levels)
    with pytest.raises(ValueError, match="Fit it again"):
        gpuirf.load(FOLDER / "v3" / "ensemble.gpuirf").predict_quantiles(table()[0], [0.5])

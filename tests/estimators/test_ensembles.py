"""The ensembles: what they weigh, what they survive, and that they are one sum of trees."""

import io
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.utils import estimator_checks
from threadpoolctl import threadpool_info, threadpool_limits

from gpuirf import GpuirfWarning, StableEnsembleClassifier, StableEnsembleRegressor, datasets
from gpuirf._training import linear
from tests.helpers import assert_same_forest, make_table, smooth


def ensemble(n_classes=0, **params):
    kind = StableEnsembleClassifier if n_classes else StableEnsembleRegressor
    return kind(**{"backend": "cpu", "n_jobs": 1, "random_state": 0} | params)


@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.filterwarnings("ignore")
def test_check_estimator(n_classes):
    results = estimator_checks.check_estimator(ensemble(n_classes), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 40


@pytest.mark.parametrize(("ordered", "last"), [(False, "within"), (True, "latest")])
def test_the_weights_go_to_the_members_that_predict(ordered, last):
    rng, env = np.random.default_rng(0), np.arange(1500) % 6
    X, noise = rng.normal(size=(1500, 5)), 0.3 * rng.normal(size=1500)
    straight, bent = (
        ensemble(ordered=ordered).fit(X, y + noise, env=env).weights_
        for y in (X.sum(axis=1), 2 * X[:, 0] * np.sign(X[:, 1]))
    )
    assert list(straight) == ["ordinary", "stable", last, "linear"]
    assert sum(straight.values()) == pytest.approx(1) and min(bent.values()) >= 0
    assert straight["linear"] > 0.7 and bent["linear"] < 0.1


def test_it_survives_a_reversal():
    train, holdout = datasets.make_classification_task(5000, 5, random_state=0)
    model = ensemble(2).fit(train.X, train.y, env=train.env)
    assert not model.feature_importances_[5:].any()
    assert roc_auc_score(holdout.y, model.decision_function(holdout.X)) > 0.7


def test_levels_that_are_noise_do_not_blur_it():
    (X, y), env = smooth(3000), np.arange(3000) % 6
    levels = np.array([12.0, -9, 3, -15, 8, 1])
    model = ensemble().fit(X, y + levels[env], env=env)
    assert model.weights_["within"] > 0.25
    assert model.score(*smooth(2000, seed=1, noise=0)) > 0.9


def test_it_carries_a_trend_on():
    (X, y), month = smooth(2400), np.arange(2400) % 12
    model = ensemble().fit(X, y + month, env=[f"2024-{m + 1:02d}" for m in month])
    assert model.ordered_ and model.weights_["latest"] > 0.9
    assert 11 < np.mean(model.predict(X) - y) < 14  # the next three months have 12 to 14


@pytest.mark.filterwarnings("ignore:.*single environment")
@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize(("n_rows", "n_envs"), [(40, 1), (40, 4), (300, 1), (300, 2)])
def test_few_rows_or_environments_give_a_sensible_model(n_classes, n_rows, n_envs):
    def table(n, seed):
        X, y = smooth(n, seed)
        return X, np.digitize(y, [[0], [-1, 1]][n_classes - 2]) if n_classes else y

    model = ensemble(n_classes).fit(*table(n_rows, 0), env=np.arange(n_rows) % n_envs)
    assert model.score(*table(500, 1)) > (0.7 if n_classes == 3 else 0.8) - 0.15 * (n_rows == 40)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("n_classes", "params"), [(2, {}), (0, {}), (0, {"loss": "poisson"})])
def test_monotonic_constraints_hold_even_against_the_data(seed, n_classes, params):
    X, y, env = make_table(seed, 400, n_envs=4, n_classes=n_classes, missing=0.1)
    y = np.exp(y / 2) if params else y
    model = ensemble(n_classes, monotonic_cst=[1, 0, 1, -1], ordered=seed % 2 == 0, **params)
    model.fit(X, y, env=env)
    for column, direction in [(0, 1), (2, 1), (3, -1)]:
        grid = np.repeat(X[:30, None], 40, axis=1)
        grid[:, :, column] = np.linspace(-4, 4, 40)
        steps = direction * np.diff(model._scores(grid.reshape(-1, 4)).reshape(30, 40))
        assert steps.min() >= -1e-12 and (column or steps.max() > 0)


def test_class_weights_move_the_odds():
    X, y, env = make_table(n_rows=600)
    plain, tilted = (ensemble(2, class_weight=w).fit(X, y, env=env) for w in (None, {0: 1, 1: 9}))
    assert tilted.predict(X).mean() > plain.predict(X).mean() + 0.1


@pytest.mark.parametrize("n_classes", [0, 3])
def test_threads_change_no_bit(n_classes):
    X, y, env = make_table(n_rows=900, n_envs=5, n_classes=n_classes, missing=0.1)
    one, many = (ensemble(n_classes, n_jobs=n).fit(X, y, env=env) for n in (1, 7))
    assert_same_forest(one, many)


def blas_threads():
    return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}


def test_the_linear_member_has_one_thread_of_blas(monkeypatch):
    seen, solve = set(), linear._solve
    monkeypatch.setattr(linear, "_solve", lambda *own: seen.update(blas_threads()) or solve(*own))
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        ensemble(n_jobs=2).fit(*smooth(40), env=np.arange(40) % 2)
        assert seen <= {1} and blas_threads() == before


def test_fits_that_overlap_leave_blas_and_the_warnings_as_they_were(monkeypatch):
    """The first fit starts, then the second, and then the first one ends."""
    first_inside, second_inside, first_done, solve = Event(), Event(), Event(), linear._solve

    def in_turn(design, *rest):
        first = len(design) == 40
        (first_inside if first else second_inside).set()
        assert (second_inside if first else first_done).wait(60)
        return solve(design, *rest)

    def fit(n_rows):
        X, y = smooth(n_rows)
        ensemble(2).fit(X, y > 0, env=np.arange(n_rows) % 2)

    fit(40)
    monkeypatch.setattr(linear, "_solve", in_turn)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = blas_threads(), list(warnings.filters)
        first = pool.submit(fit, 40)
        assert first_inside.wait(60)
        second = pool.submit(fit, 50)
        first.result()
        first_done.set()
        second.result()
        assert (blas_threads(), warnings.filters) == before


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_what_is_too_rare_for_the_sample_is_not_ruled_out(n_classes, monkeypatch):
    monkeypatch.setattr("gpuirf._training.validation.SAMPLE_ROWS", 100)
    X, y, env = make_table(n_rows=2000)
    y = y * (n_classes == 3)
    y[:2] = 2
    model = ensemble(n_classes, **({} if n_classes else {"loss": "poisson"})).fit(X, y, env=env)
    rare = model.predict_proba(X)[:, -1] if n_classes else model.predict(X) / 2
    assert model.weights_["linear"] > 0.05 and 0.2 < rare.sum() < 20


def test_the_linear_member_of_a_wide_table_takes_the_strongest_columns(monkeypatch):
    monkeypatch.setattr(linear, "_MOST_CELLS", 600 * 5)
    shapes, solve = [], linear._solve
    monkeypatch.setattr(linear, "_solve", lambda *own: shapes.append(own[0].size) or solve(*own))
    X = np.random.default_rng(0).normal(size=(1200, 40))
    y = X[:, 7] - X[:, 20] + X[:, 33]
    model = ensemble().fit(X[:600], y[:600], env=np.arange(600) % 3)
    assert max(shapes) <= 600 * 5 and model.score(X[600:], y[600:]) > 0.97


def test_it_takes_awkward_columns_and_a_class_that_a_fold_lacks():
    X, y, env = make_table(n_rows=600, n_classes=2, missing=0.1)
    y[(env == 2) & (X[:, 1] > 1)] = 2
    X[:5, 0] = [np.inf, -np.inf, 1e300, -1e300, 0]
    frame = pd.DataFrame(X, columns=list("abcd")).assign(
        empty=np.nan, flat=1, text=np.array(list("uvw"))[y], site=env
    )
    model = ensemble(3, env_column="site").fit(frame, y)
    assert model.score(frame, y) > 0.95
    with pytest.warns(GpuirfWarning, match="text"):
        assert np.isfinite(model.predict_log_proba(frame.assign(text="new"))).all()


@pytest.mark.parametrize("n_classes", [0, 2])
def test_a_constant_target_or_constant_columns_give_a_constant(n_classes):
    X, y, env = make_table(n_classes=n_classes)
    assert (ensemble(n_classes).fit(X, 0 * y + 7, env=env).predict(X) == 7).all()
    assert np.ptp(ensemble(n_classes).fit(0 * X, y, env=env)._scores(X)) == 0


def test_the_units_of_y_and_of_the_columns_do_not_matter():
    X, y, env = make_table(n_classes=0)
    expected = ensemble().fit(X, y, env=env).predict(X)
    for scale in 2.0**-200, 2.0**200:
        found = ensemble().fit(X * scale, y * scale, env=env).predict(X * scale)
        np.testing.assert_allclose(found / scale, expected, atol=1e-6)


@pytest.mark.parametrize("loss", ["quantile", "absolute_error"])
def test_a_quantile_is_sent_to_the_booster(loss):
    X, y, env = make_table(n_classes=0)
    with pytest.raises(ValueError, match="Use StableBoostingRegressor"):
        ensemble(loss=loss).fit(X, y, env=env)


@pytest.mark.parametrize(
    ("verbose", "terminal", "seconds", "shown"),
    [
        ("auto", True, 0, True),
        ("auto", True, 99, False),
        ("auto", False, 0, False),
        (0, True, 0, False),
        (1, False, 99, True),
    ],
)
def test_a_long_fit_shows_progress_in_a_terminal(verbose, terminal, seconds, shown, monkeypatch):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr("gpuirf._training.ensemble._LONG_FIT", seconds)
    X, y, env = make_table()
    clone(ensemble(2, verbose=verbose)).fit(X, y, env=env)
    assert ("Fitting the ensemble" in screen.getvalue()) == shown

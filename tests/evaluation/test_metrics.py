"""Scores, also in environments that lack one of the model's classes or hold a new one."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import make_scorer

from gpuirf import GpuirfWarning, InvariantRandomForestClassifier, compare, penalty_sweep
from gpuirf.model_selection import EnvGridSearchCV, EnvKFold, WalkForward, score_by_env
from tests.helpers import make_table

pytestmark = pytest.mark.filterwarnings("error")
NAMES = np.array(["bee", "cat", "dog", "ant"], object)  # the last sorts first


def forest():
    return InvariantRandomForestClassifier(4, invariance_penalty=1, max_depth=3, random_state=0)


def fitted(kind, n_classes, names=NAMES):
    X, y, env = make_table(n_classes=n_classes)
    y = names[y]
    model = forest().fit(X, y, env=env) if kind == "ours" else LogisticRegression().fit(X, y)
    return model, X, y, env


def log_loss(model, X, y, weight=None):
    """By its definition. A class that the model never saw gets scikit-learn's least probability."""
    chance = (model.predict_proba(X) * (y[:, None] == model.classes_)).sum(axis=1)
    return np.average(np.log(chance.clip(np.finfo(float).eps)), weights=weight)


def own_log_loss(model, X, y, sample_weight=None):
    return -metrics.log_loss(y, model.predict_proba(X), sample_weight=sample_weight)


LOG_LOSSES = [
    "neg_log_loss",
    make_scorer(metrics.log_loss, response_method="predict_proba", greater_is_better=False),
    own_log_loss,
]


@pytest.mark.parametrize("scoring", LOG_LOSSES)
@pytest.mark.parametrize("kind", ["ours", "other"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_year_that_lacks_a_class_has_its_log_loss(n_classes, kind, scoring):
    model, X, y, env = fitted(kind, n_classes)
    for lacking, weight in (NAMES[0], None), (NAMES[1], 1.0 + np.arange(200) % 3):
        rows = (env != 1) | (y != lacking)
        given = {"env": env[rows], "sample_weight": None if weight is None else weight[rows]}
        scores = score_by_env(model, X[rows], y[rows], scoring=scoring, **given)
        own = rows & (env == 1)
        expected = log_loss(model, X[own], y[own], None if weight is None else weight[own])
        assert scores[1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("names", "scoring"),
    [(NAMES, "neg_brier_score"), ([1, 2], metrics.get_scorer("neg_brier_score"))],
)
def test_a_brier_score_of_one_class_knows_which_class_that_is(names, scoring):
    model, X, y, _ = fitted("ours", 2, np.array(names))
    errors = (model.predict_proba(X)[:, 1] - (y == names[1])) ** 2
    scores = score_by_env(model, X, y, env=y, scoring=scoring)
    np.testing.assert_allclose(scores, [-errors[y == name].mean() for name in names[:2]])


@pytest.mark.parametrize("kind", ["ours", "other"])
def test_other_scores_of_a_year_that_lacks_a_class(kind):
    model, X, y, _ = fitted(kind, 3)
    X, y = X[y != "cat"], y[y != "cat"]
    chances, is_class = model.predict_proba(X), y[:, None] == model.classes_
    ranks = getattr(model, "decision_function", model.predict_proba)(X)
    auc = [metrics.roc_auc_score(is_class[:, k], chances[:, k]) for k in (0, 2)]
    precision = [metrics.average_precision_score(is_class[:, k], ranks[:, k]) for k in (0, 2)]
    expected = {
        "roc_auc_ovr": np.mean(auc),
        "roc_auc_ovo": np.mean(auc),
        "roc_auc_ovr_weighted": np.average(auc, weights=is_class.sum(axis=0)[[0, 2]]),
        "average_precision": np.mean(precision),
        "top_k_accuracy": metrics.top_k_accuracy_score(y, ranks, labels=model.classes_),
        "f1_macro": metrics.f1_score(y, model.predict(X), average="macro"),
    }
    for scoring, score in expected.items():
        found = score_by_env(model, X, y, env=np.zeros(len(y)), scoring=scoring)
        assert found.item() == pytest.approx(score), scoring


def test_a_function_that_cannot_be_given_the_classes_is_told_how_to_take_them():
    model, X, y, env = fitted("ours", 3)
    y = np.where((env == 1) & (y == "cat"), "dog", y)
    with pytest.warns(GpuirfWarning, match=r"environments 1,.*labels=estimator.classes_"):
        scores = score_by_env(model, X, y, env=env, scoring=lambda *given: own_log_loss(*given))
    assert scores.index.tolist() == [0, 2]


@pytest.mark.parametrize("scoring", LOG_LOSSES)
@pytest.mark.parametrize("kind", ["ours", "other"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("in_place_of_one", [True, False])
def test_a_new_class_is_matched_by_name_and_told(in_place_of_one, n_classes, kind, scoring):
    model, X, y, env = fitted(kind, n_classes)
    y = np.where((env == 2) & ((y == "cat") if in_place_of_one else (X[:, 2] > 1)), "ant", y)
    with pytest.warns(GpuirfWarning, match="environments 2 hold .* never saw: ant") as told:
        scores = score_by_env(model, X, y, env=env, scoring=scoring)
    assert len(told) == 1
    np.testing.assert_allclose(
        scores, [log_loss(model, X[env == e], y[env == e]) for e in range(3)]
    )


@pytest.mark.parametrize("kind", ["ours", "other"])
@pytest.mark.parametrize("scoring", [None, "average_precision", "f1"])
@pytest.mark.parametrize("in_place_of_one", [True, False])
def test_a_score_of_two_classes_takes_a_new_one_as_not_the_second(in_place_of_one, scoring, kind):
    model, X, y, env = fitted(kind, 2, np.array([0, 1]))
    new = np.where((y == 0) & (in_place_of_one | (X[:, 2] > 0)), 5, y)
    with pytest.warns(GpuirfWarning, match="never saw: 5.*counts them with 0"):
        scores = score_by_env(model, X, new, env=env, scoring=scoring)
    np.testing.assert_allclose(scores, score_by_env(model, X, y, env=env, scoring=scoring))


@pytest.mark.parametrize("kind", ["ours", "other"])
def test_auc_of_three_classes_is_refused(kind):
    model, X, y, env = fitted(kind, 3)
    with pytest.raises(ValueError, match="AUC needs two classes"):
        score_by_env(model, X, y, env=env, scoring="roc_auc")


def test_a_fault_of_the_model_is_not_taken_for_a_lacking_class():
    model, X, y, env = fitted("other", 2)
    X, y = np.where(env[:, None] == 1, np.nan, X), np.where(env == 1, "cat", y)
    with pytest.raises(ValueError, match="contains NaN"):
        score_by_env(model, X, y, env=env, scoring="neg_log_loss")


def test_a_search_does_not_miss_its_worst_year():
    X, y, env = make_table(n_rows=400, n_envs=4, n_classes=3)
    y = np.where(env == 3, 2 * (y == 0), y)  # it lacks class 1, and the others are swapped
    search = EnvGridSearchCV(forest(), {"max_depth": [3]}, cv=WalkForward(), scoring="neg_log_loss")
    model = forest().fit(X[env < 3], y[env < 3], env=env[env < 3])
    expected = log_loss(model, X[env == 3], y[env == 3])
    assert search.fit(X, y, env=env).best_score_ == pytest.approx(expected)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_a_sweep_scores_a_year_with_a_new_class_and_tells_once(scoring):
    X, y, env = make_table(n_rows=400, n_envs=4, n_classes=3)
    y = np.where((env == 3) & (y == 1), -1, y)
    with pytest.warns(GpuirfWarning, match="environments 3 hold .* never saw: -1") as told:
        result = penalty_sweep(
            forest(), X, y, env=env, penalties=[0, 1], cv=WalkForward(), scoring=scoring
        )
    assert len(told) == 1
    model = forest().fit(X[env < 3], y[env < 3], env=env[env < 3])
    last = X[env == 3], y[env == 3]
    expected = log_loss(model, *last) if scoring else model.score(*last)
    assert result.summary()["env 3"].iloc[-1] == pytest.approx(expected)


@pytest.mark.parametrize("scoring", ["f1", "precision", "recall", "jaccard", "average_precision"])
@pytest.mark.parametrize("kind", ["ours", "other"])
def test_the_positive_class_is_1_or_else_the_second(kind, scoring):
    def scores(names):
        """The second environment holds only the second class, and the third a new one too."""
        model, X, y, env = fitted(kind, 2, np.array(names))
        y[env == 1] = names[1]
        y[np.flatnonzero(env == 2)[:3]] = names[2]
        with pytest.warns(GpuirfWarning, match="never saw"):
            return score_by_env(model, X, y, env=env, scoring=scoring)

    for names in NAMES, [2, 4, 3]:
        np.testing.assert_allclose(scores(names), scores([0, 1, 2]))
    model, X, y, _ = fitted(kind, 2, np.array([1, 2]))
    [score] = score_by_env(model, X, y, env=np.zeros(len(y)), scoring=scoring)
    assert score == metrics.get_scorer(scoring)(model, X, y)


@pytest.mark.parametrize("scoring", ["recall", "average_precision"])
@pytest.mark.parametrize(("names", "negative"), [(NAMES, "bee"), ([0, 1], 0), ([1, 2], 2)])
def test_a_year_with_no_positive_row_is_left_out_and_not_the_worst(names, negative, scoring):
    model, X, y, env = fitted("other", 2, np.array(names))
    y[env == 1] = negative
    with pytest.warns(GpuirfWarning, match="undefined.*environments 1,"):
        assert 1 not in score_by_env(model, X, y, env=env, scoring=scoring).index


def test_the_scorer_of_a_search_knows_the_positive_class():
    _, X, y, env = fitted("ours", 2)
    search = EnvGridSearchCV(forest(), {"max_depth": [2]}, scoring="f1", cv=EnvKFold(2)).fit(
        X, y, env=env
    )
    assert search.scorer_(search, X, y) == metrics.f1_score(y, search.predict(X), pos_label="cat")


def test_a_regressor_with_empty_classes_is_scored_as_any_other():
    class WithClasses(LinearRegression):
        classes_ = np.array([])

    X, _, env = make_table()
    X, y = X[:, 1:], X[:, 0]
    models = {"with": WithClasses(), "without": LinearRegression()}
    fitted = [score_by_env(model.fit(X, y), X, y, env=env) for model in models.values()]
    np.testing.assert_array_equal(*fitted)
    np.testing.assert_array_equal(*compare(X, y, env=env, models=models).by_env().to_numpy().T)


@pytest.mark.parametrize("seed", range(4))
def test_spearman_is_scipys_with_weights_as_repeats(seed):
    X, y, env = make_table(seed, n_classes=0)
    X, y, weight = X[:, 1:2], y.round(), np.random.default_rng(seed).integers(4, size=200)
    model = LinearRegression().fit(X, y)
    found = score_by_env(model, X, y, env=env, scoring="spearman", sample_weight=weight)
    for e, score in found.items():
        rows = np.flatnonzero(env == e).repeat(weight[env == e])
        assert score == pytest.approx(stats.spearmanr(y[rows], model.predict(X[rows]))[0])


def test_spearman_gives_a_constant_0_and_refuses_classes():
    X, y, env = make_table(n_classes=0)
    models = {"line": LinearRegression(), "constant": DummyRegressor()}
    result = compare(X, y, env=env, models=models, scoring="spearman")
    assert result.by_env()["constant"].tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="is for regression"):
        compare(X, y > 0, env=env, models={"ours": forest()}, scoring="spearman")

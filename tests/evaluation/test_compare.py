"""`compare`, against plain loops over scikit-learn's metrics."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import gpuirf
from gpuirf import GpuirfWarning, compare
from gpuirf.model_selection import WalkForward
from tests.helpers import make_table

pytestmark = pytest.mark.filterwarnings("error")
X, y, env = make_table(n_rows=240, n_envs=4)
noise = np.random.default_rng(1).random(240)
LINEAR = {"linear": LogisticRegression()}


def forest(**settings):
    return gpuirf.InvariantRandomForestClassifier(3, max_depth=3, random_state=0, **settings)


def in_each(metric, y, predicted, env=env):
    return [metric(y[env == e], predicted[env == e]) for e in np.unique(env)]


@pytest.mark.parametrize("cv", [None, WalkForward()])
def test_the_scores_are_those_of_a_plain_loop(cv, backend):
    models, weight = {"ours": forest(backend=backend), **LINEAR}, 1 + np.arange(240) % 3
    result = compare(X, y, env=env, models=models, cv=cv, sample_weight=weight)
    expected = {}
    for a, b in (cv or LeaveOneGroupOut()).split(X, y, env):
        for name, given in ("ours", {"env": env[a]}), ("linear", {}):
            model = clone(models[name]).fit(X[a], y[a], weight[a], **given)
            chances = model.predict_proba(X[b])[:, 1]
            expected[name, env[b[0]]] = metrics.roc_auc_score(
                y[b], chances, sample_weight=weight[b]
            )
    assert result.scores.set_index(["model", "env"])["score"].to_dict() == pytest.approx(expected)
    assert set(result.scores["n_rows"]) == {60}
    assert (result.scoring, result.notes) == ("roc_auc", ())
    table, summary = pd.Series(expected).unstack(0), result.summary().set_index("model")
    assert summary["mean"].to_dict() == pytest.approx(table.mean().to_dict())
    assert summary["worst"].to_dict() == pytest.approx(table.min().to_dict())
    assert summary["worst_env"].to_dict() == table.idxmin().to_dict()
    assert not hasattr(models["linear"], "coef_")


@pytest.mark.parametrize(("n_envs", "cv", "n_folds"), [(6, 3, 3), (4, 5, 4), (21, None, 10)])
def test_whole_environments_are_held_out_once_each(n_envs, cv, n_folds):
    X, y, env = make_table(n_rows=240, n_envs=n_envs, n_classes=0)
    result = compare(X, y, env=env, models={"line": LinearRegression()}, cv=cv)
    assert result.scores["env"].tolist() == list(range(n_envs))
    assert (result.scores["fold"].nunique(), result.notes) == (n_folds, ())


def test_folds_that_flatter_are_noted():
    assert (
        "both trained on and scored" in compare(X, y, env=env, models=LINEAR, cv=KFold(2)).verdict()
    )
    months = np.array(["Nov 2023", "Dec 2023", "Jan 2024", "Feb 2024"])
    result = compare(X, y, env=months[env], models=LINEAR, cv=LeaveOneGroupOut())
    assert "also trained on later ones" in result.verdict()
    assert result.by_env().index.tolist() == months.tolist()


@pytest.mark.parametrize(
    "labels",
    [
        pd.period_range("2020", periods=4, freq="Y"),
        pd.date_range("2020", periods=4),
        pd.Categorical(list("dcba"), list("dcba"), ordered=True),
        pd.Series([(2020, 1), (2020, 2), (2021, 1), (2021, 2)]).to_numpy(),
        pd.Index(["week 8", "week 9", "week 10", "week 11"]),
    ],
)
def test_any_labels_walk_forward_alike(labels):
    named, numbered = (
        compare(X, y, env=own, models=LINEAR, cv=WalkForward()) for own in (labels[env], env)
    )
    assert named.by_env().index.tolist() == list(labels[2:])
    assert named.scores["score"].equals(numbered.scores["score"])
    assert str(labels[2])[:10] in named.verdict() or str(labels[3])[:10] in named.verdict()


def test_env_may_name_a_column_and_a_holdouts_columns_go_by_name():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(site=env)
    a, b = env < 2, env >= 2
    given = compare(X[a], y[a], env=env[a], models=LINEAR, holdout=(X[b], y[b], env[b]))
    for own in None, env[b]:
        holdout = frame[b].iloc[:, ::-1], y[b], own
        named = compare(frame[a], y[a], env="site", models=LINEAR, holdout=holdout)
        pd.testing.assert_frame_equal(named.scores, given.scores)


@pytest.mark.parametrize("named", ["site", None])
def test_models_with_an_env_column_get_it_and_the_others_never_see_it(named):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(site=env)

    def models(**settings):
        return {"ours": forest(**settings), "piped": make_pipeline(forest(**settings)), **LINEAR}

    result = compare(frame, y, env=named, models=models(env_column="site"))
    pd.testing.assert_frame_equal(result.scores, compare(X, y, env=env, models=models()).scores)


def test_crossed_environments_are_named_plainly():
    crossed = list(zip(env // 2, np.array(["a", "b"])[env % 2], strict=True))
    assert re.search(r"in \([01], [ab]\)\.", str(compare(X, y, env=crossed, models=LINEAR)))


def test_an_environment_with_no_score_is_left_out_for_all_and_noted():
    with pytest.warns(GpuirfWarning, match="undefined.*environments 3,"):
        result = compare(X, y * (env < 3), env=env, models=LINEAR, baseline=noise)
    assert result.by_env().index.tolist() == [0, 1, 2]
    assert result.notes[0].endswith("one class: 3.")


def test_a_tiny_environment_is_noted():
    tiny = np.where(np.arange(240) < 3, 9, env)
    [note] = compare(X, y, env=tiny, models=LINEAR, scoring="accuracy").notes
    assert note.endswith("count the same: 9.")


def test_a_column_that_gives_the_target_away_is_told_and_noted():
    with pytest.warns(GpuirfWarning, match="target away: 4"):
        assert "target away: 4" in compare(np.c_[X, y], y, env=env, models=LINEAR).verdict()


# Models of other libraries.

PLANS = np.array(["free", "paid", None], object)[np.where(noise < 0.1, 2, y ^ (noise > 0.8))]
MIXED = pd.DataFrame(
    {
        "plan": PLANS,
        "size": pd.Categorical(np.where(X[:, 2] > 0, "big", "small")),
        "gappy": np.where(noise > 0.9, np.nan, X[:, 1]),
    }
)


def booster(library):
    if library == "lightgbm":
        return pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
    return HistGradientBoostingClassifier(max_iter=5)


@pytest.mark.parametrize("library", ["lightgbm", "scikit-learn"])
def test_a_booster_that_refuses_text_gets_categories(library):
    models = {"theirs": booster(library)}
    declared = compare(MIXED.astype({"plan": "category"}), y, env=env, models=models, cv=2)
    assert declared.summary()["mean"].item() > 0.7
    in_polars = pl.DataFrame(
        {name: list(column) for name, column in MIXED.items()} | {"plan": list(PLANS)}
    )
    for table in MIXED, MIXED.astype({"plan": object}), in_polars:
        found = compare(table, y, env=env, models=models, cv=2)
        np.testing.assert_allclose(found.scores["score"], declared.scores["score"])


def test_a_pipeline_gets_the_table_as_it_is():
    encoder = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include=object)), (SimpleImputer(), ["gappy"])
    )
    models = {"pipeline": make_pipeline(encoder, LogisticRegression())}
    result = compare(MIXED.astype({"plan": object}), y, env=env, models=models)
    assert result.summary()["worst"].item() > 0.7


def test_documents_are_compared_and_have_a_page(tmp_path):
    models = {"words": make_pipeline(CountVectorizer(), LinearSVC())}
    result = compare([f"a {plan} plan" for plan in PLANS], y, env=env, models=models)
    assert result.summary()["mean"].item() > 0.7
    with pytest.warns(UserWarning, match="leaves out a section"):
        result.to_html(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8").count("could not be worked out") == 2


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (
            LogisticRegression(),
            {"X": MIXED},
            r"fitted.*Pipeline.*\['plan', 'size'\].*Imputer.*gappy",
        ),
        (LogisticRegression(), {"X": np.where(X > 2, np.nan, X)}, "(?s)fitted.*SimpleImputer for"),
        (KNeighborsClassifier(), {"sample_weight": 1 + y}, "fitted.*Leave sample_weight out"),
        (LinearSVC(), {"scoring": "neg_log_loss"}, "scored.*predict_proba.*the scoring"),
        (LogisticRegression, {}, "cannot be compared.*instance"),
        (forest(max_bins=1), {}, "cannot be compared.*max_bins=1"),
        (forest(), {"X": pd.DataFrame({"a": noise.astype(str)})}, "fitted.*mostly numbers"),
    ],
)
def test_a_failure_names_the_model_and_the_mend(model, given, message):
    with pytest.raises(ValueError, match=r"^The model 'mine' ") as caught:
        compare(**{"X": X, "y": y, "env": env, "models": {"mine": model}} | given)
    caught.match(message)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"models": [LogisticRegression()]}, TypeError, "Pass a dict"),
        ({"models": {}}, TypeError, "Pass a dict"),
        ({"models": LINEAR | {"line": LinearRegression()}}, ValueError, "'line' is not"),
        ({"models": {"baseline": forest()}, "baseline": y}, ValueError, "Rename"),
        ({"env": 0 * env}, ValueError, "one environment"),
        ({"env": noise}, ValueError, "nearly all distinct"),
        ({"cv": 1}, ValueError, "cv=1"),
        ({"cv": 2, "holdout": (X, y, env)}, ValueError, "only one"),
        ({"holdout": (X, y.astype(str), env)}, ValueError, "none of the classes"),
        ({"task": "regression"}, ValueError, "not that of the models"),
        ({"y": np.where(y, np.nan, 0)}, ValueError, "y is missing"),
        (
            {"y": np.where(env, noise, np.nan), "models": {"line": LinearRegression()}},
            ValueError,
            "in 60 of 240 rows",
        ),
    ],
)
def test_bad_arguments_are_refused(given, error, message):
    with pytest.raises(error, match=message):
        compare(**{"X": X, "y": y, "env": env, "models": LINEAR} | given)


# The baseline.

chance = 1 / (1 + np.exp(-X[:, 0]))
words = np.array(["no", "yes"])


@pytest.mark.parametrize(
    "baseline",
    [
        chance,
        chance.tolist(),
        chance[:, None],
        np.c_[1 - chance, chance],
        pd.DataFrame({"yes": chance, "no": 1 - chance}),
        pl.Series(chance),
    ],
)
def test_a_baseline_of_probabilities_in_any_form(baseline):
    result = compare(X, words[y], env=env, models=LINEAR, baseline=baseline, scoring="neg_log_loss")
    np.testing.assert_allclose(-result.by_env()["baseline"], in_each(metrics.log_loss, y, chance))


def test_every_model_is_set_against_the_baseline_whose_ranks_suffice_for_auc():
    result = compare(X, y, env=env, models={"ours": forest(), **LINEAR}, baseline=900 * noise)
    summary, expected = result.summary(), in_each(metrics.roc_auc_score, y, noise)
    np.testing.assert_allclose(result.by_env()["baseline"], expected)
    assert summary["rival"].tolist() == ["baseline", "baseline", summary["model"][0]]
    np.testing.assert_allclose(summary["lead"][:2], summary["mean"][:2] - np.mean(expected))
    assert "beats the baseline" in result.verdict()


@pytest.mark.parametrize("labels", [words, np.array([1, 2]), np.array([False, True])])
def test_a_baseline_of_labels_is_scored_by_accuracy(labels):
    given = {"env": env, "models": LINEAR, "baseline": labels[(chance > 0.5) * 1]}
    result = compare(X, labels[y], **given)
    assert result.scoring == "accuracy"
    expected = in_each(metrics.accuracy_score, y, chance > 0.5)
    np.testing.assert_allclose(result.by_env()["baseline"], expected)
    with pytest.raises(ValueError, match="only labels, so it would lose unfairly in roc_auc"):
        compare(X, labels[y], scoring="roc_auc", **given)


def test_what_may_be_the_probability_of_the_wrong_class_needs_a_column_for_each():
    with pytest.raises(ValueError, match=r"As the chance of 'yes'.*give 1 minus it"):
        compare(X, words[y], env=env, models=LINEAR, baseline=1 - chance)
    result = compare(X, words[y], env=env, models=LINEAR, baseline=np.c_[chance, 1 - chance])
    assert result.by_env()["baseline"].max() < 0.4


def test_a_baseline_of_three_classes_in_a_year_that_lacks_one():
    X, y, env = make_table(n_rows=240, n_envs=4, n_classes=3)
    y, chances = np.where(env == 3, y % 2, y), np.random.default_rng(0).dirichlet([1] * 3, 240)
    result = compare(X, y, env=env, models=LINEAR, baseline=chances, scoring="neg_log_loss")
    expected = pd.Series(np.log(chances[np.arange(240), y])).groupby(env).mean()
    np.testing.assert_allclose(result.by_env()["baseline"], expected)


def test_a_baseline_of_quantities_for_a_holdout_and_a_scorer_that_reads_the_rows():
    def cost(model, X, y):
        return -np.mean(np.abs(X[:, 1] * (model.predict(X) - y)))

    a, b, amount = env < 2, env >= 2, X[:, 0] + noise
    options = {"baseline": X[b, 0], "holdout": (X[b], amount[b], env[b]), "scoring": cost}
    result = compare(X[a], amount[a], env=env[a], models={"line": LinearRegression()}, **options)
    expected = pd.Series(-np.abs(X[:, 1] * noise)).groupby(env).mean()[2:]
    np.testing.assert_allclose(result.by_env()["baseline"], expected)


@pytest.mark.parametrize("values", [chance, pd.array(words[y], "string")])
def test_a_baseline_may_be_missing_only_in_whole_environments(values):
    given = {"env": env, "models": LINEAR, "baseline": pd.Series(values).where(env > 0)}
    assert len(compare(X, words[y], cv=WalkForward(), **given).by_env()) == 2
    with pytest.warns(GpuirfWarning, match=r"have no baseline.*: 0\.$"):
        result = compare(X, words[y], **given)
    whole = compare(X, words[y], **given | {"baseline": values})
    pd.testing.assert_frame_equal(result.by_env(), whole.by_env()[1:])
    assert "have no baseline" in result.verdict()
    for known, n_missing in (np.arange(240) != 7, 1), (env < 0, 240):
        with pytest.raises(ValueError, match=f"missing or infinite in {n_missing} of"):
            compare(X, words[y], **given | {"baseline": pd.Series(values).where(known)})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"baseline": chance[:9]}, "each of the 240 rows of X"),
        ({"baseline": chance, "holdout": (X[:9], y[:9], env[:9])}, "9 rows of the holdout"),
        ({"baseline": words[y]}, "'(no|yes)', which is none of the classes"),
        ({"baseline": 100 * chance, "scoring": "accuracy"}, "is no probability"),
        ({"baseline": np.c_[chance, chance]}, "add up to 1"),
        ({"baseline": X}, "has 4 columns"),
        ({"baseline": chance, "y": np.arange(240) % 3}, "a column for each class"),
        ({"baseline": words[y], "models": {"line": LinearRegression()}}, "must hold numbers"),
        ({"baseline": X, "models": {"line": LinearRegression()}}, "For regression, pass one"),
        ({"baseline": LogisticRegression()}, "Pass the predictions"),
    ],
)
def test_a_bad_baseline_is_refused(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(**{"X": X, "y": y, "env": env, "models": LINEAR} | given)


# The default models.


@pytest.mark.parametrize(
    ("cv", "labels", "ordered"),
    [
        (WalkForward(n_splits=1), np.arange(4), True),
        (GroupKFold(2), pd.period_range("2020", periods=4, freq="Y"), False),
    ],
)
def test_ours_stands_beside_two_ordinary_models_and_is_ordered_going_forward(cv, labels, ordered):
    amount = X[:, 0] + noise + env
    result = compare(X, amount, env=labels[env], cv=cv)
    models = {
        "stable ensemble": gpuirf.StableEnsembleRegressor(ordered=ordered, random_state=0),
        "plain forest": gpuirf.InvariantRandomForestRegressor(
            invariance_penalty=0, min_samples_env=0, random_state=0
        ),
        "ordinary booster": gpuirf.StableBoostingRegressor(
            invariance_penalty=0,
            max_instability=None,
            env_intercepts=False,
            ordered=False,
            random_state=0,
        ),
    }
    expected = compare(X, amount, env=labels[env], cv=cv, models=models)
    pd.testing.assert_frame_equal(result.scores, expected.scores)


@pytest.mark.parametrize("study", [compare, gpuirf.instability_report])
@pytest.mark.parametrize("n_values", [3, 30])
def test_the_task_is_not_guessed_from_whole_numbers(study, n_values):
    X, y, env = make_table(n_rows=120, n_classes=n_values)
    with pytest.raises(ValueError, match=f"{n_values} different whole numbers.*task="):
        study(X, y, env=env)

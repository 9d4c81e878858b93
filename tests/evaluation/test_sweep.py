"""`penalty_path` and `penalty_sweep`, against separate fits."""

import weakref

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, LeaveOneGroupOut

from gpuirf import (
    InvariantRandomForestClassifier,
    InvariantRandomForestRegressor,
    StableForestClassifier,
    StableForestRegressor,
    SweepResult,
    TimeRobustForestClassifier,
    penalty_path,
    penalty_sweep,
)
from gpuirf._training import forest as together
from gpuirf.model_selection import EnvKFold
from tests.helpers import assert_same_forest, make_table

from . import slow_on_cuda

X, y, env = make_table(n_rows=150)
TASKS = [
    (InvariantRandomForestClassifier, 2),
    (InvariantRandomForestClassifier, 3),
    (InvariantRandomForestRegressor, 0),
    (StableForestClassifier, 2),
    (StableForestClassifier, 3),
    (StableForestRegressor, 0),
]


def small(forest_class=InvariantRandomForestClassifier, **parameters):
    return forest_class(**{"n_estimators": 2, "max_depth": 3, "random_state": 5} | parameters)


def assert_path_equals_fits(forest, penalties, X, y, **given):
    path = penalty_path(forest, X, y, penalties=penalties, **given)
    assert [model.invariance_penalty for model in path] == list(penalties)
    for model in path:
        alone = clone(model).set_params(backend="cpu", random_state=model.seed_)
        assert_same_forest(model, alone.fit(X, y, **given))
    return path


@pytest.mark.parametrize("group_bytes", [1 << 30, 4000])
@pytest.mark.parametrize(("forest_class", "n_classes"), TASKS)
@slow_on_cuda
def test_a_path_equals_separate_fits(forest_class, n_classes, group_bytes, backend, monkeypatch):
    monkeypatch.setattr(together, "GROUP_BYTES", group_bytes)
    X, y, env = make_table(n_rows=150, n_classes=n_classes, missing=0.05)
    X[:, 0] *= np.where(env, 1, -1)  # unstable beyond doubt, so that penalties matter
    X[:, 2] = np.where(env, y, y.max() + y.min() - y)
    forest = small(forest_class, max_features=3, backend=backend)
    if hasattr(forest, "max_instability"):
        forest.set_params(max_instability=None)
    path = assert_path_equals_fits(forest, [10, 0, 1e21, 0.1, 10.0, 1e-9, 1], X, y, env=env)
    assert len({model._forest.score.tobytes() for model in path}) > 1
    assert not hasattr(forest, "seed_")


@pytest.mark.parametrize("seed", range(12))
def test_a_path_equals_separate_fits_at_random_settings(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(together, "GROUP_BYTES", [1, 100_000, 1 << 30][rng.integers(3)])
    forest_class, n_classes = TASKS[seed % len(TASKS)]
    X, y, env = make_table(seed, 300, n_envs=rng.integers(2, 6), n_classes=n_classes, missing=0.1)
    forest = forest_class(
        3,
        max_depth=[None, 6][rng.integers(2)],
        min_samples_env=rng.integers(3),
        min_impurity_decrease=rng.choice([0, 1e-3]),
        max_bins=rng.choice([4, 255]),
        bootstrap=rng.random() < 0.7,
        backend="cpu",
        random_state=np.random.RandomState(seed),
    )
    weight = rng.uniform(0, 3, 300) if rng.random() < 0.5 else None
    penalties = np.append(10 ** rng.uniform(-3, 3, 12), [0, 1e21])
    path = assert_path_equals_fits(forest, penalties, X, y, env=env, sample_weight=weight)
    assert len({model.seed_ for model in path}) == 1


def test_a_path_warns_of_one_environment_whichever_penalty_comes_first():
    with pytest.warns(UserWarning, match="single environment"):
        first, second = penalty_path(small(min_samples_env=0), X, y, penalties=[0, 10])
    assert_same_forest(first, second)


@pytest.mark.parametrize("function", [penalty_path, penalty_sweep])
@pytest.mark.parametrize(
    ("forest", "penalties", "error", "message"),
    [
        (small(), [], ValueError, "Pass a list"),
        (small(), 10, ValueError, "Pass a list"),
        (small(), [1, -1], ValueError, "invariance_penalty=-1"),
        (small(), [np.inf], ValueError, "finite"),
        (small(max_depth=0), [1], ValueError, "max_depth=0"),
        (TimeRobustForestClassifier(), [1], TypeError, "no penalty"),
        (RandomForestClassifier(), [1], TypeError, "Expected a gpuirf forest"),
    ],
)
def test_bad_arguments_are_refused_before_the_data(function, forest, penalties, error, message):
    with pytest.raises(error, match=message):
        function(forest, None, None, penalties=penalties)


def naive_sweep(forest, penalties, X, y, env, weight, folds, scoring, n_repeats):
    name = "stable" if "Stable" in type(forest).__name__ else "invariant"
    twin = (
        InvariantRandomForestRegressor if "squared" in scoring else InvariantRandomForestClassifier
    )
    models = [("plain", small(twin, invariance_penalty=0, min_samples_env=0))]
    models += [(name, clone(forest).set_params(invariance_penalty=p)) for p in penalties]
    scores = {}
    for fold, (train, test) in enumerate(folds):
        for repeat in range(n_repeats):
            for name, model in models:
                model.set_params(random_state=forest.random_state + repeat, backend="cpu")
                model.fit(X.iloc[train], y[train], weight[train], env=env[train])
                for split, rows in [("train", train), ("holdout", test)]:
                    for label in np.unique(env[rows]):
                        own = rows[env[rows] == label]
                        key = name, model.invariance_penalty, repeat, fold, split, label
                        scorer = get_scorer(scoring)
                        scores[key] = scorer(model, X.iloc[own], y[own], sample_weight=weight[own])
    return scores


@pytest.mark.parametrize(
    ("forest_class", "n_classes", "scoring", "cv", "n_repeats"),
    [
        (InvariantRandomForestClassifier, 2, "roc_auc", None, 1),
        (StableForestClassifier, 3, "accuracy", EnvKFold(2), 1),
        (InvariantRandomForestRegressor, 0, "neg_mean_squared_error", KFold(2), 1),
        (StableForestClassifier, 2, "roc_auc", "holdout", 2),
    ],
)
@slow_on_cuda
def test_a_sweep_equals_a_naive_loop(forest_class, n_classes, scoring, cv, n_repeats, backend):
    X, y, env = make_table(n_rows=150, n_classes=n_classes)
    X = pd.DataFrame(X).assign(word=[f"w{i % 11}" for i in range(150)])
    forest, weight = small(forest_class, backend=backend), 1 + np.arange(150) % 4
    options = {"penalties": [10, 0.5, 10], "n_repeats": n_repeats}
    if cv == "holdout":
        folds = [(a, b)] = [(np.flatnonzero(env), np.flatnonzero(env == 0))]
        options |= {"holdout": (X.iloc[b], y[b], env[b], weight[b]), "sample_weight": weight[a]}
        result = penalty_sweep(forest, X.iloc[a], y[a], env=env[a], **options)
    else:
        folds = (
            cv.split(X) if isinstance(cv, KFold) else (cv or LeaveOneGroupOut()).split(X, y, env)
        )
        result = penalty_sweep(forest, X, y, env=env, sample_weight=weight, cv=cv, **options)
    keys = ["model", "penalty", "repeat", "fold", "split", "env"]
    assert list(result.scores) == [*keys, "score"]
    assert result.scoring == scoring
    expected = naive_sweep(forest, [0.5, 10], X, y, env, weight, folds, scoring, n_repeats)
    assert len(result.scores) == len(expected)
    assert result.scores.set_index(keys)["score"].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize(
    "labels", [pd.period_range("2020", periods=3, freq="Y"), [("a", 1), ("a", 2), ("b", 1)]]
)
def test_a_sweep_is_judged_alike_under_any_labels(labels):
    named, numbered = (
        penalty_sweep(small(), X, y, env=own, penalties=[1, 10], cv=LeaveOneGroupOut())
        for own in ([labels[e] for e in env], env)
    )
    assert named.block_scores["score"].equals(numbered.block_scores["score"])
    assert (named.best_penalty, named.beats_plain) == (numbered.best_penalty, numbered.beats_plain)


def test_a_sweep_takes_env_column_in_its_holdout():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(site=env)
    named = penalty_sweep(
        small(env_column="site"), frame[:90], y[:90], penalties=[1], holdout=(frame, y, None)
    )
    given = penalty_sweep(small(), X[:90], y[:90], env=env[:90], penalties=[1], holdout=(X, y, env))
    pd.testing.assert_frame_equal(named.scores, given.scores)


@pytest.mark.parametrize("cv", [None, EnvKFold(2)])
def test_rows_of_weight_zero_take_no_part_in_a_sweep(cv):
    junk = X[:5], [7, 7, 7, 7, np.nan], [9, 9, 9, 9, np.nan]
    more_X, more_y, more_env = (
        np.concatenate(pair) for pair in zip(junk, (X, y, env), strict=True)
    )
    options = {"penalties": [1], "cv": cv}
    weighted = penalty_sweep(
        small(), more_X, more_y, env=more_env, sample_weight=np.arange(155) >= 5, **options
    )
    expected = penalty_sweep(small(), X, y, env=env, **options)
    pd.testing.assert_frame_equal(weighted.scores, expected.scores, check_dtype=False)


def test_a_fold_of_weight_zero_has_no_scores():
    X, y, env = make_table(n_envs=4)
    options = {"sample_weight": env > 0, "cv": LeaveOneGroupOut(), "penalties": [1]}
    scores = penalty_sweep(small(), X, y, env=env, **options).scores
    assert set(scores.loc[scores["split"] == "holdout", "env"]) == {1, 2, 3}


def test_a_left_out_environment_of_a_new_class_scores_zero():
    labels = np.where(env == 2, 2, y)
    with pytest.warns(UserWarning, match="never saw: 2"):
        summary = penalty_sweep(small(), X, labels, env=env, penalties=[1]).summary()
    assert summary["env 2"].tolist() == [0, 0]


def test_a_one_class_environment_is_left_out_of_a_sweep():
    with pytest.warns(UserWarning, match="undefined.*environments 2,"):
        result = penalty_sweep(small(), X, np.where(env == 2, 1, y), env=env, penalties=[1])
    assert set(result.scores["env"]) == {0, 1}
    assert result.summary()["worst"].notna().all()


def test_repeats_differ_even_from_the_largest_seed():
    forest = small(random_state=2**63 - 1)
    result = penalty_sweep(forest, X, y, env=env, penalties=[1], n_repeats=2)
    assert (result.summary()["mean_std"] > 0).all()


def test_a_sweep_holds_few_forests_and_grows_few_penalties_at_once(monkeypatch):
    monkeypatch.setattr(together, "GROUP_BYTES", 10_000)
    alive, held, grown = weakref.WeakSet(), [], []

    def count(model, X, y):
        alive.add(model._forest)
        held.append(len(alive))
        return 0.0

    def grow(training, plan, trees, penalties):
        grown.append(len(penalties))
        return together.grow_here(training, plan, trees, penalties)

    monkeypatch.setattr("gpuirf._evaluation.cross_validation.grow_here", grow)
    penalty_sweep(
        small(), X, y, env=env, penalties=range(60), holdout=(X[:9], y[:9], env[:9]), scoring=count
    )
    assert max(held) <= 2
    assert sum(grown) == 61  # with the constant. The plain forest is that of penalty 0.
    assert max(grown) <= 10


def test_verbose_shows_a_sweeps_progress(capsys):
    penalty_sweep(small(verbose=1), X, y, env=env, penalties=[0, 1], n_repeats=2)
    assert "18/18" in capsys.readouterr().err


@pytest.mark.filterwarnings("error")
def test_the_summary_averages_folds_then_environments_then_repeats():
    rows = [("invariant", 1.0, 0, 0, "train", "a", 1.0), ("plain", 0.0, 0, 0, "holdout", "a", 0.5)]
    by_repeat_and_fold = {(0, 0): (1, 5), (0, 1): (3, 7), (1, 0): (9, 3), (1, 1): (9, 5)}
    for (repeat, fold), pair in by_repeat_and_fold.items():
        for label, score in zip("ab", pair, strict=True):
            rows.append(("invariant", 1.0, repeat, fold, "holdout", label, score))
    columns = ["model", "penalty", "repeat", "fold", "split", "env", "score"]
    result = SweepResult(pd.DataFrame(rows, columns=columns), "score")
    expected = {
        "model": ["plain", "invariant"],
        "penalty": [0.0, 1.0],
        "mean": [0.5, 5.25],
        "mean_std": [np.nan, np.std([4, 6.5], ddof=1)],
        "worst": [0.5, 3.0],
        "worst_std": [np.nan, np.std([2, 4], ddof=1)],
        "env a": [0.5, 5.5],
        "env b": [np.nan, 5.0],
    }
    pd.testing.assert_frame_equal(result.summary(), pd.DataFrame(expected))
    assert result.summary("train")["mean"].tolist() == [1.0]
    with pytest.raises(ValueError, match="split='test'"):
        result.summary("test")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": None}, "pass env="),
        ({"env": 0 * env}, "one environment, so none can be left out"),
        ({"env": env % 2}, "single environment, where no penalty acts"),
        ({"env": X[:, 0]}, "nearly all distinct"),
        ({"holdout": (X, y, env), "cv": 2}, "Both holdout and cv"),
        ({"holdout": (X, y)}, r"must be \(X, y, env\)"),
        ({"holdout": (X, y.astype(str), env)}, "none of the classes"),
        ({"holdout": (X, np.where(y, np.nan, 0), env)}, "y is missing"),
        ({"cv": []}, "gave no folds"),
        ({"n_repeats": 0}, "n_repeats=0"),
        ({"scoring": "best"}, "best"),
        ({"scoring": ["accuracy"]}, "Pass one"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_tree(options, message, monkeypatch):
    monkeypatch.setattr("gpuirf._evaluation.cross_validation.grow_here", None)
    with pytest.raises(ValueError, match=message):
        penalty_sweep(small(), X, y, penalties=[1], **{"env": env} | options)


def test_a_holdouts_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    same, turned = (
        penalty_sweep(small(), frame, y, env=env, penalties=[1], holdout=(table, y, env))
        for table in (frame, frame[list("dcba")])
    )
    pd.testing.assert_frame_equal(same.scores, turned.scores)
    for table, message in [
        (frame.rename(columns={"b": "e"}), r"lacks the columns \['b'\].*extra columns \['e'\]"),
        (X[:, :3], "has 3 features, and X has 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            penalty_sweep(small(), frame, y, env=env, penalties=[1], holdout=(table, y, env))

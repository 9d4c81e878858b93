"""The parameters and fitted attributes that all forests share."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score, r2_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpuirf import InvariantRandomForestClassifier, InvariantRandomForestRegressor
from tests.helpers import FORESTS, assert_same_forest, make_table, table_for

X, y, env = make_table()
PLAIN = {"invariance_penalty": 0, "min_samples_env": 0}


def small(forest_class=InvariantRandomForestClassifier, **parameters):
    usual = {"n_estimators": 3, "max_depth": 3, "random_state": 0}
    if forest_class is InvariantRandomForestClassifier:
        usual |= {"invariance_penalty": 1.0, "min_samples_env": 1}
    return forest_class(**usual | parameters)


def root_weights(forest):
    return forest._forest.weight[forest._forest.start[:-1]]


def leaf_weights(forest):
    return forest._forest.weight[forest._forest.left < 0]


BAD_VALUES = {
    "n_estimators": [0, 1.5, True, "10"],
    "invariance_penalty": [-1, np.inf, np.nan, None],
    "max_instability": [0, "auto"],
    "env_criterion": ["min", ["max"]],
    "max_depth": [0, -1, 2.0],
    "max_features": [0, 0.0, 1.5, "auto"],
    "min_samples_split": [1, 1.5],
    "min_samples_leaf": [0, 1.5],
    "min_samples_env": [-1, 0.5, 2**40],
    "min_weight_fraction_leaf": [0.6],
    "min_impurity_decrease": [-0.1],
    "max_bins": [1, 256],
    "bootstrap": ["no"],
    "max_samples": [0, 1.5],
    "oob_score": ["accuracy"],
    "warm_start": [None],
    "class_weight": ["auto", {0: -1}, [{0: 1}]],
    "env_column": [["a", "b"]],
    "backend": ["gpu"],
    "n_jobs": [0, 1.0],
    "random_state": [-1, 0.5, 2**63],
    "verbose": [-1],
    "monotonic_cst": ["up", [2], {"x": 0.5}],
}


@pytest.mark.parametrize("forest_class", FORESTS)
def test_a_bad_parameter_is_refused_before_the_data_is_read(forest_class):
    for name in forest_class().get_params().keys() - {"criterion"}:  # it has its own test
        for value in BAD_VALUES[name]:
            with pytest.raises(ValueError, match=f"^{name}=.* is not valid. It must be"):
                forest_class(**{name: value}).fit(None, None)


@pytest.mark.parametrize("parameters", [{"oob_score": True}, {"max_samples": 0.5}])
def test_some_parameters_need_a_bootstrap(parameters):
    with pytest.raises(ValueError, match="needs a bootstrap"):
        small(bootstrap=False, **parameters).fit(None, None)


def test_numpy_scalars_are_taken_as_numbers():
    given = {"n_estimators": np.uint8(3), "max_depth": np.int8(3), "max_bins": np.uint8(255)}
    given |= {"max_samples": np.uint8(200), "invariance_penalty": np.float32(1)}
    given |= {"random_state": np.int32(0), "n_jobs": np.int8(-1), "bootstrap": np.True_}
    assert_same_forest(small(**given).fit(X, y, env=env), small().fit(X, y, env=env))


def test_a_failed_fit_leaves_the_last_one():
    forest = small().fit(X, y, env=env)
    with pytest.raises(ValueError, match="max_samples=201 is more than the 200"):
        forest.set_params(max_samples=201).fit(X[:, :2], 5 + y, env=env)
    np.testing.assert_array_equal(forest.predict(X), small().fit(X, y, env=env).predict(X))


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(0), np.random.default_rng(0)])
def test_the_seed_repeats_a_fit(random_state):
    first, second = (small(random_state=random_state).fit(X, y, env=env) for _ in range(2))
    assert first.seed_ != second.seed_
    assert_same_forest(first, small(random_state=first.seed_).fit(X, y, env=env))


@pytest.mark.parametrize(
    ("given", "count"), [("sqrt", 4), ("log2", 4), (0.5, 10), (0.01, 1), (None, 20), (99, 20)]
)
def test_max_features_as_a_count(given, count):
    X, y, env = make_table(n_features=20)
    forests = [small(max_features=value).fit(X, y, env=env) for value in (given, count)]
    assert_same_forest(*forests)


@pytest.mark.parametrize(("max_samples", "drawn"), [(None, 200), (0.5, 100), (37, 37), (1.0, 200)])
def test_max_samples_sets_the_rows_drawn(max_samples, drawn, backend):
    forest = small(max_samples=max_samples, backend=backend).fit(X, y, env=env)
    assert root_weights(forest).tolist() == [drawn] * 3


def test_max_samples_draws_from_each_environment_by_size_and_at_least_once(backend):
    env = np.repeat([0, 1, 2], [1, 49, 150])
    forest = small(max_samples=0.2, backend=backend, **PLAIN).fit(X, env, env=env)
    draws = forest._forest.value[forest._forest.start[:-1]] * root_weights(forest)[:, None]
    np.testing.assert_allclose(draws, [[1, 10, 30]] * 3)


@pytest.mark.parametrize("minimum", [20, 0.1])
def test_min_samples_leaf_counts_drawn_rows(minimum, backend):
    forest = small(min_samples_leaf=minimum, max_depth=5, backend=backend).fit(X, y, env=env)
    assert 20 <= leaf_weights(forest).min() < 25


def test_min_samples_leaf_ignores_weights(backend):
    forest = small(min_samples_leaf=20, max_depth=5, backend=backend)
    assert 200 <= leaf_weights(forest.fit(X, y, np.full(200, 10), env=env)).min() < 250


@pytest.mark.parametrize("minimum", [50, 0.25])
def test_min_samples_split(minimum, backend):
    forest = small(min_samples_split=minimum, max_depth=5, backend=backend).fit(X, y, env=env)
    assert 50 <= forest._forest.weight[forest._forest.left >= 0].min() < 65


@pytest.mark.parametrize("forest_class", FORESTS)
def test_min_samples_env_holds_in_every_leaf(forest_class, backend):
    X, y, env = table_for(forest_class)
    forest = small(forest_class, min_samples_env=7, bootstrap=False, backend=backend)
    for leaves in forest.fit(X, y, env=env).apply(X).T:
        counts = pd.crosstab(leaves, env).to_numpy()
        assert len(counts) > 1
        assert counts.min() >= 7


@pytest.mark.parametrize(
    "parameters",
    [{}, {"min_weight_fraction_leaf": 0.15}, {"min_impurity_decrease": 0.02}],
    ids=str,
)
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (InvariantRandomForestClassifier, DecisionTreeClassifier),
        (InvariantRandomForestRegressor, DecisionTreeRegressor),
    ],
)
def test_one_plain_tree_matches_scikit_learns(ours, theirs, parameters, backend):
    X, y, _ = table_for(ours)
    weight = np.random.default_rng(0).uniform(1, 3, 200)
    tree = theirs(max_depth=3, random_state=0, **parameters).fit(X, y, weight)
    options = {"n_estimators": 1, "bootstrap": False, "max_features": None, "backend": backend}
    forest = small(ours, **options, **PLAIN, **parameters).fit(X, y, weight)
    assert forest.n_nodes_.tolist() == [tree.tree_.node_count]
    np.testing.assert_allclose(forest.predict(X), tree.predict(X), atol=1e-8)
    np.testing.assert_allclose(forest.feature_importances_, tree.feature_importances_, atol=1e-8)


def test_apply_gives_the_leaves_behind_the_prediction(backend):
    forest = small(backend=backend).fit(X, y, env=env)
    nodes = forest.apply(X) + forest._forest.start[:-1]
    assert nodes.shape == (200, 3)
    assert (forest._forest.left[nodes] == -1).all()
    np.testing.assert_allclose(forest._forest.value[nodes].mean(axis=1), forest.predict_proba(X))
    np.testing.assert_allclose(np.exp(forest.predict_log_proba(X)), forest.predict_proba(X))


def test_verbose_shows_a_progress_bar(capsys):
    small().fit(X, y, env=env)
    assert "3/3" not in capsys.readouterr().err
    small(verbose=1).fit(X, y, env=env)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*drawn by every tree")
@pytest.mark.parametrize("max_samples", [None, 0.5])
@pytest.mark.parametrize("forest_class", FORESTS[::3])
def test_out_of_bag_matches_a_naive_computation(forest_class, max_samples, backend, monkeypatch):
    monkeypatch.setattr("gpuirf._training.out_of_bag._LEAVES_AT_ONCE", 130)
    X, y, env = table_for(forest_class, n_rows=60)
    weight = (np.arange(60) % 10 > 0).astype(float)
    same = {"n_estimators": 5, "max_samples": max_samples}
    forest = small(forest_class, oob_score=True, backend=backend, **same).fit(X, y, weight, env=env)

    # With a class for each row, the roots' class shares show which rows a tree drew.
    spy = small(**same).fit(X, np.arange(60), weight, env=env)
    out = np.ones((60, 5), bool)
    out[spy.classes_] = spy._forest.value[spy._forest.start[:-1]].T == 0
    values = forest._forest.value[forest.apply(X) + forest._forest.start[:-1]]
    with np.errstate(invalid="ignore"):
        expected = (values * out[:, :, None]).sum(axis=1) / out.sum(axis=1)[:, None]
    scored = out.any(axis=1) & (weight > 0)
    if forest_class is InvariantRandomForestClassifier:
        np.testing.assert_allclose(forest.oob_decision_function_, expected)
        score = accuracy_score(y[scored], expected[scored].argmax(axis=1))
    else:
        np.testing.assert_allclose(forest.oob_prediction_, expected[:, 0])
        score = r2_score(y[scored], expected[scored, 0])
    assert forest.oob_score_ == pytest.approx(score)


def test_out_of_bag_takes_a_metric_and_warns_of_rows_left_out():
    labels = np.array(["no", "yes"])[y]
    forest = small(oob_score=lambda true, guess: f1_score(true, guess, pos_label="yes"))
    with pytest.warns(UserWarning, match="drawn by every tree.*Raise n_estimators"):
        shares = forest.fit(X, labels, env=env).oob_decision_function_
    known = ~np.isnan(shares[:, 0])
    assert forest.oob_score_ == f1_score(y[known], shares[known].argmax(axis=1))
    assert not hasattr(forest.set_params(oob_score=False).fit(X, y, env=env), "oob_score_")


@pytest.mark.parametrize("forest_class", FORESTS)
def test_a_warm_start_equals_one_fit(forest_class, backend):
    X, y, env = table_for(forest_class, n_rows=120)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(word=list("uvwxy") * 24, site=env)
    forest = small(forest_class, env_column="site", warm_start=True, random_state=None)
    forest.set_params(n_estimators=1, min_samples_env=0, backend=backend).fit(frame, y)
    forest.set_params(n_estimators=3).fit(frame.iloc[:, ::-1], y)
    once = small(forest_class, env_column="site", min_samples_env=0, random_state=forest.seed_)
    assert_same_forest(forest, once.fit(frame, y))


def test_a_warm_start_scores_all_its_trees_out_of_bag():
    once = small(n_estimators=30, oob_score=True).fit(X, y, env=env)
    grown = small(warm_start=True).fit(X, y, env=env)
    grown.set_params(n_estimators=30, oob_score=True).fit(X, y, env=env)
    scored = small(n_estimators=30, warm_start=True).fit(X, y, env=env)
    with pytest.warns(UserWarning, match="adds no trees"):
        scored.set_params(oob_score=True).fit(X, y, env=env)
    for forest in (grown, scored):
        np.testing.assert_array_equal(forest.oob_decision_function_, once.oob_decision_function_)


def test_a_warm_start_on_new_rows_keeps_the_first_trees_and_their_categories():
    frame = pd.DataFrame({"word": np.array(["a", "b"])[y], "x": X[:, 0]})
    forest = small(warm_start=True).fit(frame, y, env=env)
    before = forest.apply(frame)
    forest.set_params(n_estimators=5).fit(frame[50:], 1 - y[50:], env=env[50:])
    np.testing.assert_array_equal(forest.apply(frame)[:, :3], before)


@pytest.mark.parametrize(
    ("n_estimators", "table", "labels", "message"),
    [
        (2, X, y, "fewer than the 3 trees"),
        (4, X[:, :3], y, "3 features"),
        (4, X, y + 1, r"needs the classes \[0, 1\]"),
    ],
)
def test_a_warm_start_refuses_what_its_trees_do_not_fit(n_estimators, table, labels, message):
    forest = small(warm_start=True).fit(X, y, env=env).set_params(n_estimators=n_estimators)
    with pytest.raises(ValueError, match=message):
        forest.fit(table, labels, env=env)


@pytest.mark.parametrize("forest_class", FORESTS)
def test_criterion_is_accepted_if_it_names_the_impurity_in_use(forest_class):
    X, y, env = table_for(forest_class)
    classifies = hasattr(forest_class, "predict_proba")
    own, other = ("gini", "squared_error") if classifies else ("squared_error", "gini")
    named = small(forest_class, criterion=own).fit(X, y, env=env)
    assert_same_forest(named, small(forest_class).fit(X, y, env=env))
    for criterion in (other, "entropy"):
        with pytest.raises(ValueError, match=f'Pass "{own}"'):
            small(forest_class, criterion=criterion).fit(X, y, env=env)

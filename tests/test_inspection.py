"""Trees as tables, importances by environment, and their pictures."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import gpuirf
from gpuirf import plots
from gpuirf.inspection import importances_by_env, shap_explanation, tree_table
from tests.helpers import make_table

PLAIN = {"invariance_penalty": 0, "min_samples_env": 0, "max_features": None, "random_state": 0}


def fit(X, y, env, **parameters):
    numeric = np.asarray(y).dtype.kind == "f"
    kind = getattr(gpuirf, "InvariantRandomForest" + ("Regressor" if numeric else "Classifier"))
    return kind(**{"n_estimators": 2, "max_depth": 4} | PLAIN | parameters).fit(X, y, env=env)


def mixed_table(seed, n_classes):
    X, y, env = make_table(seed, 400, n_classes=n_classes, missing=0.1)
    frame = pd.DataFrame(
        {
            "job": pd.qcut(X[:, 0], 8, labels=list("cahdbgef")).astype(object),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 1], "D"),
            "wait": pd.to_timedelta(np.round(100 * X[:, 2]), "s"),
            "x": X[:, 3],
        }
    )
    return frame, y, np.array(["north", "south", "west"])[env]


def rows_in_each_node(table, frame):
    """Follow the table as a reader would, with the user's own values."""
    rows = {0: np.ones(len(frame), bool)}
    for node, split in table[table["left"].notna()].iterrows():
        column = frame[split["feature"]]
        if split["categories"] is not None:
            left = column.isin(split["categories"])
        else:
            left = split["threshold"] == np.inf or column <= split["threshold"]
        left = np.where(column.isna(), split["missing"] == "left", left)
        rows[split["left"]], rows[split["right"]] = rows[node] & left, rows[node] & ~left
    return rows


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_the_table_leads_rows_to_their_leaves_and_measures_each_split(seed, n_classes):
    frame, y, env = mixed_table(seed, n_classes)
    weight = np.random.default_rng(seed).integers(0, 4, len(y))
    model = fit(frame, y, env, max_features=2, max_depth=5)
    table = tree_table(model, frame, y, env=env, sample_weight=weight, tree=1)
    rows, leaves = rows_in_each_node(table, frame), model.apply(frame)[:, 1]
    assert len(table) == model.n_nodes_[1] and table["depth"].max() == 5
    for node, split in table.iterrows():
        if split["rule"] is None:
            np.testing.assert_array_equal(rows[node], leaves == node)
            assert split.filter(like="effect").isna().all()
            continue
        target = y == split["class"] if n_classes else y
        groups = {"effect": True} | {f"effect {label}": env == label for label in set(env)}
        for name, group in groups.items():
            sides = [weight * rows[split[side]] * group for side in ("left", "right")]
            means = [target @ w / w.sum() if w.any() else np.nan for w in sides]
            assert split[name] == pytest.approx(means[0] - means[1], abs=1e-12, nan_ok=True)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_values_and_weights_are_those_of_the_training_rows(n_classes):
    X, y, env = make_table(n_classes=n_classes)
    table = tree_table(fit(X, y, env, bootstrap=False))
    for node, rows in rows_in_each_node(table, pd.DataFrame(X).add_prefix("x")).items():
        target = y == table["class"][node] if n_classes else y
        assert table["weight"][node] == rows.sum()
        assert table["value"][node] == pytest.approx(target[rows].mean(), abs=1e-6)


def test_errors_match_the_spread_of_effects_on_noise():
    rng = np.random.default_rng(0)
    X, env = rng.normal(size=(20_000, 1)), np.arange(20_000) % 400
    model = fit(X, X[:, 0], env, max_depth=1)
    noise, weight = 1e9 + 3 * rng.normal(size=len(X)), rng.uniform(0.001, 0.01, len(X))
    root = tree_table(model, X, noise, env=env, sample_weight=weight).loc[0]
    z = root.filter(like="effect ").to_numpy(float) / root.filter(like="error ").to_numpy(float)
    assert z.std() == pytest.approx(1, abs=0.1)


MANY = [f"place {i:02}" for i in range(30)]


@pytest.mark.parametrize(
    ("low", "high", "rule"),
    [
        ([1.25], [2.0], "it <= 1.625"),
        ([20240517], [20240518], "it <= 20240517.5"),
        ([1.0], [np.nan], "it is not missing"),
        (["a"], [None], "it is not missing"),
        (["retired"], ["a", "b"], "it = retired"),
        (["a", "b"], ["retired"], "it != retired"),
        (["a", "b"], ["c", "d"], "it in {a, b}"),
        (MANY[10:], MANY[:10], "it not in {place 00, place 01, place 02, place 03, and 6 more}"),
        ([pd.Timestamp("2024-05-16")], [pd.Timestamp("2024-05-18")], "it <= 2024-05-17"),
        ([pd.Timestamp("1900-01-01")], [pd.Timestamp("1900-01-02")], "it <= 1900-01-01 12:00"),
        ([pd.Timedelta(1, "h")], [pd.Timedelta(2, "h")], "it <= 01:30:00"),
    ],
)
def test_rules_speak_in_the_terms_of_the_table(low, high, rule):
    frame = pd.DataFrame({"it": (low + high) * 40})
    y = np.tile(np.repeat([0, 1], [len(low), len(high)]), 40)
    model = fit(frame, y, np.arange(len(y)) // 3 % 2, bootstrap=False)
    assert tree_table(model)["rule"][0] == rule


@pytest.mark.parametrize(
    ("column", "middle", "rule"),
    [
        ([-1.0, 1], 0, "it < 0"),
        ([3.0, 5], 4, "it < 4"),
        (pd.to_datetime([0, 2], unit="D"), 86_400, "it < 1970-01-02"),
    ],
)
def test_a_threshold_just_below_a_round_value_leaves_it_out(column, middle, rule):
    model = fit(pd.DataFrame({"it": list(column) * 8}), [0, 1] * 8, [0] * 8 + [1] * 8)
    model._forest.threshold[0] = np.nextafter(middle, -np.inf)
    root = tree_table(model).loc[0]
    assert root["rule"] == rule
    assert root["threshold"] < column[0] + (column[1] - column[0]) / 2


def test_a_split_lists_only_the_categories_that_reach_it():
    frame, y = pd.DataFrame({"it": list("abcd") * 50}), np.tile([0.0, 1, 5, 6], 50)
    table = tree_table(fit(frame, y, np.arange(200) // 100, bootstrap=False))
    assert table["rule"][:3].tolist() == ["it in {a, b}", "it = a", "it = c"]


def test_the_top_of_a_tree_with_an_environment_column():
    frame, y, env = mixed_table(0, 2)
    model = fit(frame.assign(site=env), y, None, env_column="site")
    top = tree_table(model, frame.assign(site=env), y, max_depth=2)
    assert top["depth"].tolist() == [0, 1, 1, 2, 2, 2, 2]
    assert top["rule"][3:].isna().all()
    pd.testing.assert_frame_equal(top[:3], tree_table(model, frame, y, env=env)[:3])


def test_what_cannot_be_inspected():
    X, y, env = make_table()
    model = fit(X, y, env)
    with pytest.raises(NotFittedError):
        tree_table(gpuirf.StableForestClassifier())
    for arguments, message in [
        ({"tree": 2}, "from 0 to 1"),
        ({"max_depth": 0}, "max_depth=0"),
        ({"X": X, "env": env}, "both X and y"),
        ({"X": X, "y": y}, "pass env="),
        ({"X": X, "y": y + 1, "env": env}, "y holds 2"),
        ({"X": X, "y": y, "env": X[:, 0]}, "nearly all distinct"),
    ]:
        with pytest.raises(ValueError, match=message):
            tree_table(model, **arguments)


def reversing_table():
    """`fickle` acts in the other direction in the last environment, and `level` only names them."""
    rng, env = np.random.default_rng(0), np.arange(3000) % 3
    frame = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["steady", "fickle", "noise"])
    y = frame["steady"] + np.where(env == 2, -1, 1) * frame["fickle"] + env
    return frame.assign(level=env), y.to_numpy(), env


def test_importances_of_a_linear_model_follow_their_formula():
    frame, y, env = reversing_table()
    model = LinearRegression().fit(frame[env < 2].to_numpy(), y[env < 2])
    table = importances_by_env(model, frame.to_numpy(), y, env=env)
    # Shuffling a column of variance 1 adds twice its true slope times its fitted slope to the MSE.
    np.testing.assert_allclose(table[:3], [[2, 2, 2], [2, 2, -2], [0, 0, 0]], atol=0.25)
    assert (table.loc["x3"] == 0).all()


def test_importances_take_a_frame_as_it_is_and_leave_it_alone():
    frame, y, env = reversing_table()
    frame = frame.assign(steady=np.where(frame["steady"] > 0, "high", "low"), level=env + 2020)
    frame.index = env
    model = fit(frame[env < 2], y[env < 2] > 0.5, None, env_column="level")
    before, weight = frame.copy(), np.arange(3000) < 1500
    table = importances_by_env(model, frame, y > 0.5, sample_weight=weight, n_repeats=2)
    assert (table.index.tolist(), table.columns.tolist()) == (list(frame)[:3], [2020, 2021, 2022])
    assert (table.loc["steady"] > 0.03).all()
    assert np.sign(table.loc["fickle"]).tolist() == [1, 1, -1]
    pd.testing.assert_frame_equal(frame, before)
    half = importances_by_env(model, frame[:1500], y[:1500] > 0.5, n_repeats=2)
    pd.testing.assert_frame_equal(table, half)


@pytest.fixture
def close_figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def test_shap_plots_show_labels_and_dates(close_figures):
    import shap

    frame, y, env = mixed_table(0, 2)
    model = fit(frame, y, env)
    rows = frame[:2].assign(job=["h", "unseen"], day=[pd.Timestamp("2024-01-03"), pd.NaT])
    explanation = shap_explanation(model, rows[rows.columns[::-1]])
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, model.predict_proba(rows), atol=1e-12)
    assert explanation.display_data[1, :2].tolist() == ["unseen", "missing"]
    shap.plots.waterfall(explanation[0, :, 1], show=False)
    labels = {label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels()}
    assert {"h = job", "2024-01-03 = day"} <= labels


def test_the_tree_picture_shows_each_effect_and_marks_reversals(close_figures):
    frame, y, env = reversing_table()
    model = fit(frame.loc[env < 2, ["fickle"]], y[env < 2], env[env < 2])
    table = tree_table(model, frame[["fickle"]], y, env=env)
    ax = plots.tree(table, max_depth=2)
    assert len(ax.child_axes) == 3
    for node, chart in enumerate(ax.child_axes):
        heights = [bar.get_height() for bar in chart.patches]
        assert heights == table.filter(like="effect ").loc[node].tolist()
        first, second, third = (bar.get_facecolor() for bar in chart.patches)
        assert first == second != third
    assert table["rule"][0].removeprefix("fickle ") in [text.get_text() for text in ax.texts]
    assert not plots.tree(tree_table(model), max_depth=1).child_axes


def test_long_names_and_many_categories_stay_inside_their_boxes(close_figures):
    rng, env = np.random.default_rng(0), np.arange(2000) % 40
    place = rng.integers(60, size=2000)
    names = ["the $ region of the $ branch that first opened the account", "balance_" * 12]
    columns = [[f"Province of Somewhere {i}" for i in place], rng.normal(size=2000)]
    frame = pd.DataFrame(dict(zip(names, columns, strict=True)))
    y = np.digitize(place % 3 + frame[names[1]], [0.5, 1.5])
    ax = plots.tree(tree_table(fit(frame, y, env), frame, y, env=env), max_depth=2)
    ax.figure.canvas.draw()
    width = ax.patches[0].get_window_extent().width
    boxes = [text.get_window_extent() for text in ax.texts]
    assert max(box.width for box in boxes) < width
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)


@pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")
def test_a_tree_of_one_leaf_is_drawn(close_figures):
    X, y, env = make_table()
    table = tree_table(fit(X, y, env, min_samples_leaf=150), X, y, env=env)
    assert "100.0% of weight" in plots.tree(table).texts[0].get_text()


def test_the_importances_picture_shows_the_largest_first(close_figures):
    table = pd.DataFrame([[0.0, 0.01], [0.2, -0.3], [0.1, 0.1]], list("abc"), ["x", "y"])
    ax = plots.importances(table, n_features=2)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "c"]
    assert ax.images[0].get_array().tolist() == [[0.2, -0.3], [0.1, 0.1]]
    assert ax.images[0].get_clim() == (-0.3, 0.3)
    with pytest.raises(TypeError, match="tree_table"):
        plots.tree(table)
    with pytest.raises(ValueError, match="n_features=0"):
        plots.importances(table, n_features=0)

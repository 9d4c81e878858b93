"""What the plots draw, read back from their axes."""

import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import gpuirf
from gpuirf import plots
from gpuirf.model_selection import score_by_env

from .helpers import make_table

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def ax():
    return Figure().subplots()


def made_up_sweep(penalties, n_repeats=2, holdout_envs=("a", "b")):
    """Scores rise by 0.01 a penalty, 0.02 a repeat and 0.1 an environment."""
    models = [("plain", 0.0, 0.3), *(("stable", p, 0.5 + i / 100) for i, p in enumerate(penalties))]
    rows = [
        (model, float(penalty), repeat, 0, split, env, score + lift + repeat / 50 + e / 10)
        for model, penalty, score in models
        for repeat in range(n_repeats)
        for split, lift, envs in [("train", 0.2, ["c"]), ("holdout", 0.0, holdout_envs)]
        for e, env in enumerate(envs)
    ]
    names = ["model", "penalty", "repeat", "fold", "split", "env", "score"]
    return gpuirf.SweepResult(pd.DataFrame(rows, columns=names), "roc_auc")


def lines(ax):
    return {line.get_label(): line for axes in (ax, *ax.child_axes) for line in axes.lines}


def tick_labels(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def across(ax, penalties):
    """Where the penalties are drawn, from 0 at the left of the axes to 1 at the right."""
    points = np.column_stack([penalties, np.zeros(len(penalties))])
    return (ax.transData - ax.transAxes).transform(points)[:, 0]


def heights(ax):
    return [[bar.get_height() for bar in bars] for bars in ax.containers]


def test_the_curve_has_train_holdout_worst_and_plain(ax):
    assert plots.penalty_curve(made_up_sweep([0, 1, 10]), ax) is ax
    drawn = lines(ax)
    assert len(drawn) == 7
    for label, first in {"train": 0.71, "holdout": 0.56, "worst holdout": 0.51}.items():
        np.testing.assert_array_equal(drawn[label].get_xdata(), [0, 1, 10])
        np.testing.assert_allclose(drawn[label].get_ydata(), first + np.arange(3) / 100)
        np.testing.assert_allclose(drawn[f"{label}, plain"].get_ydata(), first - 0.2)
    assert ax.get_ylabel() == "AUC"
    assert "stable" in ax.get_title()


def test_the_best_penalty_is_marked_and_training_scores_have_their_own_scale(ax):
    plots.penalty_curve(made_up_sweep([0, 1, 10]), ax)
    np.testing.assert_allclose(lines(ax)["best penalty, 10"].get_xydata(), [[10, 0.58]])
    [strip] = ax.child_axes
    assert ax.get_ylim()[1] < 0.71 < strip.get_ylim()[1]
    np.testing.assert_allclose(across(strip, [0, 1, 10]), across(ax, [0, 1, 10]))


def test_bands_are_one_standard_deviation_over_repeats(ax):
    plots.penalty_curve(made_up_sweep([0, 1]), ax)
    spread = np.std([0, 0.02], ddof=1)
    x, y = ax.collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose([y[x == 0].min(), y[x == 0].max()], [0.56 - spread, 0.56 + spread])
    assert [band.get_height() for band in ax.patches] == pytest.approx([2 * spread] * 2)


def test_one_repeat_has_no_band_and_one_environment_no_worst(ax):
    plots.penalty_curve(made_up_sweep([0, 1], n_repeats=1, holdout_envs=["a"]), ax)
    assert set(lines(ax)) == {
        "train",
        "train, plain",
        "holdout",
        "holdout, plain",
        "best penalty, 1",
    }
    assert not ax.collections
    assert not ax.patches


def test_zero_and_a_huge_penalty_leave_room_for_the_rest(ax):
    penalties = [0, 0.1, 1, 10, 1e21]
    plots.penalty_curve(made_up_sweep(penalties), ax)
    gaps = np.diff(across(ax, penalties))
    np.testing.assert_allclose(gaps / gaps[0], [1, 1, 1, 2])
    assert tick_labels(ax) == ["0", "0.1", "1", "10", "1e21"]


def test_long_labels_of_penalties_do_not_overlap():
    ax = plots.penalty_curve(made_up_sweep([0, *np.logspace(-4, 1, 11)]))
    edges = [label.get_window_extent().intervalx for label in ax.get_xticklabels()]
    assert len(edges) > 4 and (np.diff(np.ravel(edges)) > 0).all()


def test_many_penalties_are_labelled_by_decade(ax):
    plots.penalty_curve(made_up_sweep([0, *np.logspace(-2, 2, 128)]), ax)
    assert tick_labels(ax) == ["0", "0.01", "0.1", "1", "10", "100"]


@pytest.mark.parametrize(
    "penalties", [[0], [5], [1e21], [0, 1e21], [1e-9, 1e21], np.linspace(2, 3, 30)]
)
def test_every_penalty_is_inside_the_axes(ax, penalties):
    plots.penalty_curve(made_up_sweep(penalties), ax)
    ax.figure.draw_without_rendering()
    places = across(ax, penalties)
    assert (np.diff([0, *places, 1]) > 0).all()


def test_a_real_sweep_plots_itself_on_a_new_figure():
    X, y, env = make_table()
    forest = gpuirf.InvariantRandomForestClassifier(3, max_depth=3, random_state=0)
    result = gpuirf.penalty_sweep(forest, X, y, env=env, penalties=[10, 0])
    pyplot.switch_backend("agg")
    ax = result.plot()
    pyplot.close(ax.figure)
    np.testing.assert_array_equal(lines(ax)["holdout"].get_ydata(), result.summary()["mean"][1:])


def test_scores_line_up_by_environment(ax):
    repeats = [pd.Series({2018: 0.6, 2017: 0.4}), pd.Series({2017: 0.6, 2018: 0.6})]
    assert plots.scores_by_env({"once": pd.Series({2018: 0.7}), "twice": repeats}, ax) is ax
    once, twice = ax.containers
    assert tick_labels(ax) == ["2017", "2018"]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["once", "twice"]
    np.testing.assert_allclose(once[0].get_ydata().astype(float), [np.nan, 0.7])
    np.testing.assert_allclose(twice[0].get_ydata().astype(float), [0.5, 0.6])
    assert not once.has_yerr
    bar = twice[2][0].get_segments()[0][:, 1]
    np.testing.assert_allclose(bar, 0.5 + np.array([-1, 1]) * np.std([0.4, 0.6], ddof=1))


def test_scores_come_straight_from_score_by_env(ax):
    X, y, env = make_table()
    forest = gpuirf.StableForestClassifier(3, max_depth=2, random_state=0).fit(X, y, env=env)
    scores = score_by_env(forest, X, y, env=env)
    plots.scores_by_env({"stable": scores}, ax)
    np.testing.assert_array_equal(ax.containers[0][0].get_ydata(), scores)


@pytest.mark.parametrize(
    ("y", "label", "expected"),
    [
        ([1, 1, 0, 1], "share of y = 1", [[0.5, 1]]),
        (pd.Series(["up", "up", "down", "up"], name="move"), "share of move = up", [[0.5, 1]]),
        ([1, 2, 3, 7], "mean of y", [[5, 1.5]]),
        ([0.5, 0.5, 0.5, 1.5], "mean of y", [[1, 0.5]]),
        (list("abcc"), "share of rows", [[0, 0.5], [0, 0.5], [1, 0]]),
        (pd.Series([1, 2, 3, 3], dtype="category"), "share of rows", [[0, 0.5], [0, 0.5], [1, 0]]),
    ],
)
def test_the_target_is_shares_or_a_mean(ax, y, label, expected):
    assert plots.target_by_env(y, ["south", "south", "north", "north"], ax) is ax
    assert tick_labels(ax) == ["north", "south"]
    assert ax.get_ylabel() == label
    assert heights(ax) == expected


def test_hundreds_of_environments_keep_legible_labels(ax):
    plots.target_by_env(np.arange(300.0), [f"${i:03}_-$" for i in range(300)], ax)
    ax.figure.draw_without_rendering()
    assert len(heights(ax)[0]) == 300
    assert len(tick_labels(ax)) == 30


def test_wrong_arguments_are_named(ax):
    with pytest.raises(TypeError, match="Pass what penalty_sweep returned"):
        plots.penalty_curve(made_up_sweep([0]).scores, ax)
    with pytest.raises(TypeError, match="map names to scores"):
        plots.scores_by_env(pd.Series([0.5]), ax)
    with pytest.raises(TypeError, match=r"scores\['a'\] must be a result of score_by_env"):
        plots.scores_by_env({"a": [0.5]}, ax)
    with pytest.raises(ValueError, match="y is missing"):
        plots.target_by_env([1, np.nan], [0, 1], ax)


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"gpuirf\[plot\]"):
        plots.target_by_env([0, 1], [0, 1])


def test_long_names_that_differ_in_the_middle_are_told_apart(ax):
    names = [f"St Bartholomew University Hospital {i} Department of Surgery" for i in range(30)]
    plots.scores_by_env({"model": pd.Series(np.arange(30.0), names)}, ax)
    labels = ax.get_xticklabels()
    assert len({label.get_text() for label in labels}) == 30
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in labels]
    assert not any(a.overlaps(b) for a, b in pairwise(boxes))

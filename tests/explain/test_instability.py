"""The instability report, and its picture."""

import numpy as np
import pandas as pd
import pytest

from gpuirf import StableForestClassifier, datasets, instability_report


@pytest.fixture(scope="module")
def report():
    rng = np.random.default_rng(0)
    env, y = np.array(["north", "south", "west"]).repeat(6000), rng.integers(2, size=18000)
    in_south = {"flips": -1, "fades": 0.25, "wobbles": 0.7, "steady": 1}
    X = pd.DataFrame({name: y * np.where(env == "south", s, 1) for name, s in in_south.items()})
    X = X.assign(noise=0) + rng.normal(size=(18000, 5))
    return instability_report(X.iloc[:, ::-1], y, env=env, backend="cpu")


def test_the_report_says_which_columns_differ_and_how(report):
    assert list(report.features["pattern"].items()) == [
        ("flips", "reverses"),
        ("fades", "fades"),
        ("wobbles", "varies"),
        ("steady", "stable"),
        ("noise", "no effect"),
    ]
    assert report.features["weakest_env"].tolist() == ["south"] * 3 + [None] * 2
    effects = report.effects.set_index(["feature", "env"])
    assert effects.loc["flips", "effect"].tolist() == pytest.approx([1.7, -1.7, 1.7], abs=0.15)
    assert (effects.loc["noise", "effect"].abs() < 3 * effects.loc["noise", "error"]).all()


def test_the_report_is_drawn(report):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = report.plot(figure.subplots(), n_features=2)
    assert [label.get_text().split()[0] for label in ax.get_yticklabels()] == ["flips", "fades"]
    south = ax.containers[1].lines[0].get_xdata()
    assert south[0] < 0 < south[1]


def test_the_report_gives_regression_effects_in_the_units_of_y():
    rng = np.random.default_rng(0)
    flag, env = rng.integers(2, size=4000), np.arange(4000) % 2
    y = 1e6 + flag * np.where(env, 300, -100) + rng.normal(size=4000)
    effects = instability_report(flag[:, None], y, env=env, backend="cpu").effects
    assert effects["effect"].tolist() == pytest.approx([-100, 300], rel=0.01)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"y": np.arange(60)}, "Pass task="),
        ({"task": "ranking"}, "task='ranking'"),
        ({"env": np.zeros(60)}, "single environment"),
        ({"env": None}, "Pass env="),
        ({"backend": "gpu"}, "backend='gpu'"),
    ],
)
def test_the_report_refuses_what_it_cannot_answer(change, says):
    arguments = {"X": np.eye(60, 3), "y": np.arange(60) % 2, "env": np.arange(60) % 3}
    with pytest.raises(ValueError, match=says):
        instability_report(**arguments | change)


def test_the_report_drops_what_the_forest_drops():
    train, _ = datasets.make_shortcut_task(2000, random_state=0)
    frame = pd.DataFrame(train.X).add_prefix("x").assign(site=train.env)
    features = instability_report(frame, train.y, env_column="site", backend="cpu").features
    model = StableForestClassifier(1, env_column="site", backend="cpu").fit(frame, train.y)
    assert features.loc[features["dropped"], "reason"].to_dict() == model.drop_reasons_
    assert features["hedged"].sort_index().tolist() == model.features_hedged_.tolist()
    assert features.index[features["dropped"] | features["hedged"]].tolist() == ["x5"]
    assert "site" not in features.index


@pytest.fixture(scope="module")
def monthly():
    rng, month = np.random.default_rng(0), np.arange(26).repeat(400)
    rate, X = rng.normal(size=26)[month], pd.DataFrame({"steady": rng.normal(size=len(month))})
    X = X.assign(
        rate=rate,
        rate_with_gaps=np.where(rng.random(len(X)) < 0.05, np.nan, rate),
        clock=np.arange(len(X)),
        once=(month == 3) & (rng.random(len(X)) < 0.1),
        shifting=rng.normal(size=len(X)) + month / 13,
        turning=rng.normal(size=len(X)),
        constant=1,
    )
    y = X["steady"] + rate + X["turning"] * (1 - month / 13) + rng.logistic(size=len(X)) > 0
    return instability_report(X, y, env=month, backend="cpu")


def test_the_report_does_not_clear_what_it_cannot_judge(monthly):
    assert monthly.features["pattern"].to_dict() == {
        "turning": "reverses",
        "rate": "tracks env",
        "rate_with_gaps": "tracks env",
        "clock": "tracks env",
        "once": "unjudged",
        "steady": "stable",
        "shifting": "no effect",
        "constant": "no effect",
    }


def test_drift_runs_from_the_same_values_to_a_value_for_each_environment(monthly):
    drift = monthly.features["drift"]
    assert drift["rate"] == pytest.approx(1)
    assert drift["clock"] > 0.9 > drift["shifting"] > 0.15
    assert drift[["steady", "turning", "constant"]].max() < 0.04


def test_many_environments_are_drawn_in_order(monthly):
    ax = monthly.plot(pytest.importorskip("matplotlib.figure").Figure().subplots())
    labels = [label.get_text() for label in ax.get_yticklabels()]
    cells = ax.images[0].get_array()
    assert np.corrcoef(cells[0], np.arange(26))[0, 1] < -0.9
    assert cells[labels.index("rate (tracks env)")].mask.all()


def test_the_report_prints_as_its_verdict(report):
    lines = str(report).splitlines()
    assert lines[0] == "3 of 5 columns act differently between environments."
    assert lines[1].startswith("flips: Points the opposite way in south. A stable model ")
    assert lines[3] == "wobbles: Is weakest in south. A stable model keeps it."

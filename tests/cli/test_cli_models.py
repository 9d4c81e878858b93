"""The flags for environments of several columns, periods, losses, weights and the ensemble."""

import numpy as np
import pandas as pd
import pytest

import gpuirf
from gpuirf._training import selection
from tests.helpers import assert_same_forest

from .tables import FIT, read, save

BOOST = f"fit t.csv {FIT} --forest boosting --invariance-penalty 1"
ENSEMBLE = "t.csv --target y --env site --forest ensemble"


def facts(cli):
    return {line[:14].strip(): line[14:] for line in cli("info model").out.splitlines()}


@pytest.fixture
def claims():
    rng, n = np.random.default_rng(0), 120
    age, years = rng.integers(18, 80, n), rng.choice([0.25, 0.5, 1, 2], n)
    y = rng.poisson(years * 100 / age)
    table = pd.DataFrame({"age": age, "years": years, "site": np.arange(n) % 3, "y": y})
    save(table)
    return table


def test_several_columns_make_an_environment_of_each_combination(cli, table):
    save(table)
    cli(f"fit t.csv {FIT} --env site listed")
    model = gpuirf.load("model")
    assert list(model.feature_names_in_) == ["size", "région", "day"]
    assert list(model.envs_[:3]) == ["2016 / False", "2016 / True", "2017 / False"]
    cli(f"fit t.csv {FIT} --env listed day --env-period year")
    assert list(gpuirf.load("model").envs_[:2]) == ["False / 2003", "False / 2004"]
    assert "--dates" in cli(f"fit t.csv {FIT} --env listed site --env-period year", 1).err


def test_a_gap_reaches_the_model_and_needs_periods(cli, claims, monkeypatch):
    save(claims.assign(site=claims.index % 8, town=np.resize([*"abc"], len(claims))))
    given = "t.csv --target y --task regression --env site --gap 2"
    fit = f"fit {given} --out model --n-estimators 2"
    cli(f"{fit} --forest boosting --invariance-penalty auto")
    model = gpuirf.load("model")
    assert (model.gap, model.ordered_, model.invariance_penalty) == (2, True, "auto")
    assert "has no --gap" in cli(f"{fit} --forest invariant", 1).err
    assert "--gap needs environments" in cli(f"{fit} --env town", 1).err
    assert "Leave one of them out" in cli(f"{fit} --no-ordered", 1).err
    assert "--forest invariant" in cli(f"{fit} --invariance-penalty auto", 1).err

    def refuse(models, **_):
        raise ValueError(repr(models["stable ensemble"]))

    monkeypatch.setattr(gpuirf, "compare", refuse)
    assert "(--gap 2, --ordered" in cli(f"compare {given} --holdout 7", 1).err


def test_a_year_and_a_month_can_be_walked(cli, table):
    save(table.assign(year=table.day.dt.year, month=table.day.dt.month_name()))
    flags = "--n-estimators 1 --penalties 1 --n-repeats 1 --walk-forward"
    out = cli(f"sweep t.csv --target y --env year month {flags}").out
    assert "'2003 / November' to '2003 / December', and scores on '2004 / January'" in out


@pytest.mark.parametrize(
    ("flags", "last"),
    [
        ("", "2018"),
        ("--env shop --ordered", "2"),
        ("--env day --env-period year", "2004"),
        ("--env day --env-period month --no-ordered", None),
        ("--env month", "May 2004"),
        ("--env shop site", None),
        ("--env shop day --env-period year", None),
    ],
)
def test_periods_make_a_booster_ordered(cli, table, flags, last):
    save(table.assign(month=table.day.dt.strftime("%b %Y"), shop=table.listed + 1))
    out = cli(f"{BOOST} --categories month {flags}").out
    assert (f"the period after {last}." in out) == gpuirf.load("model").ordered_ == bool(last)
    assert facts(cli)["Ordered"].endswith(last or "no")


def test_walking_forward_makes_a_booster_ordered(cli, table, monkeypatch):
    def penalty_sweep(model, *_, **__):
        raise ValueError(f"It is {model.ordered}.")

    save(table)
    monkeypatch.setattr(gpuirf, "penalty_sweep", penalty_sweep)
    line = "sweep t.csv --target y --env site --forest boosting"
    assert "It is True." in cli(f"{line} --walk-forward", 1).err
    assert "It is auto." in cli(line, 1).err


def test_an_exposure_divides_the_target_and_weighs_the_row(cli, claims):
    cli(f"{BOOST} --loss poisson --exposure years")
    expected = gpuirf.StableBoostingRegressor(
        3, max_depth=4, invariance_penalty=1.0, loss="poisson", random_state=0
    ).fit(claims[["age"]], claims.y / claims.years, claims.years, env=claims.site)
    assert_same_forest(gpuirf.load("model"), expected)
    written = read(cli("predict model t.csv")).prediction.astype(float)
    np.testing.assert_array_equal(written, expected.predict(claims[["age"]]))
    assert facts(cli).items() >= {"Loss": "poisson", "Predicts": "per unit of 'years'"}.items()


def test_weights_count_in_a_sweeps_training_and_scores(cli, claims):
    flags = "--task regression --sample-weight years --n-estimators 2 --penalties 1 --n-repeats 1"
    cli(f"sweep t.csv --target y --env site {flags} --holdout 2 --out .")
    train, held = ((t[["age"]], t.y, t.site, t.years) for _, t in claims.groupby(claims.site == 2))
    options = {"env": train[2], "sample_weight": train[3], "holdout": held, "penalties": [1]}
    expected = gpuirf.penalty_sweep(
        gpuirf.StableForestRegressor(2, random_state=0), *train[:2], **options
    )
    np.testing.assert_allclose(pd.read_csv("scores.csv").score, expected.scores.score)


@pytest.mark.parametrize(
    ("flags", "loss"),
    [
        ("--quantile 0.9", "quantile, with quantile=0.9"),
        ("--loss tweedie --tweedie-power 1.2", "tweedie, with tweedie_power=1.2"),
    ],
)
def test_the_setting_of_a_loss_reaches_the_booster(cli, claims, flags, loss):
    cli(f"{BOOST} {flags}")
    assert facts(cli)["Loss"] == loss


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"fit t.csv {FIT} --loss poisson", "no --loss. Leave it out, or pass --forest"),
        (f"fit t.csv {FIT} --task regression --ordered", "stable forest has no --ordered"),
        (f"{BOOST} --loss poisson --quantile 0.5", "--quantile is for --loss quantile"),
        (f"{BOOST} --loss poisson --task classification", "pass --task regression"),
        (f"{BOOST} --loss huber", "--loss 'huber' is not valid"),
        (f"{BOOST} --exposure site", "'site' has two roles"),
        (f"{BOOST} --env age --exposure site", "'0.0' in data row 1. --exposure must be above 0"),
        (f"fit {ENSEMBLE} --task regression --max-depth 3 --out m", "ensemble has no --max-depth"),
        (f"sweep {ENSEMBLE}", "no penalty to sweep"),
    ],
)
def test_flags_that_do_not_go_together_are_named(cli, claims, line, message):
    assert message in cli(line, 1).err


def test_the_ensemble_is_fitted_described_and_used(cli, table):
    save(table)
    out = cli(f"fit {ENSEMBLE} --out model").out
    X = table.drop(columns=["y", "site"])
    expected = gpuirf.StableEnsembleClassifier(random_state=0).fit(X, table.y, env=table.site)
    written = read(cli("predict model t.csv")).probability_1.astype(float)
    np.testing.assert_array_equal(written, expected.predict_proba(X)[:, 1])
    weights = facts(cli)["Weights"]
    assert weights in out
    assert all(f"{name} {weight:.2f}" in weights for name, weight in expected.weights_.items())


def test_predict_warns_of_a_column_in_other_units(cli, table):
    save(table)
    cli(f"fit t.csv {FIT} --max-features 1.0")
    assert cli("predict model t.csv").err == ""
    save(table.assign(size=table["size"] * 1000))
    assert "'size'" in cli("predict model t.csv").err


def test_fit_names_the_dropped_and_the_hedged_columns(cli, table, monkeypatch):
    def judge_features(training, *arguments):
        screen, _ = judge(training, *arguments)
        place = np.arange(4)
        return screen, (place == 1, place == 2, {1: "It reverses.", 2: "It may reverse."})

    judge = selection.judge_features
    monkeypatch.setattr(selection, "judge_features", judge_features)
    save(table)
    out = cli(f"fit t.csv {FIT}").out
    assert "It dropped 1 of 4 features:\n  'région': It reverses.\nIt hedged 'day': in" in out
    assert facts(cli).items() >= {"Dropped": "'région'", "Hedged": "'day'"}.items()


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        ("", gpuirf.StableEnsembleClassifier),
        ("--increasing size --n-jobs 1", gpuirf.StableEnsembleClassifier),
        ("--max-depth 2", gpuirf.StableForestClassifier),
        ("--env-criterion mean --max-depth 2", gpuirf.TimeRobustForestClassifier),
    ],
)
def test_fit_fits_the_ensemble_unless_a_flag_asks_for_a_forest(cli, table, flags, kind):
    table.to_csv("t.csv", index=False)
    cli(f"fit t.csv --target y --env site --out model {flags}")
    assert type(gpuirf.load("model")) is kind

"""The drift report: what it flags, and what it must not."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import gpuirf
from gpuirf._deploy import drift
from gpuirf.model_selection import EnvGridSearchCV
from tests.fixtures.contents import FOLDER, table
from tests.harness.device import DeviceArray
from tests.helpers import make_table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::gpuirf.GpuirfWarning")


def patients(seed, n=400, years=(2020, 2021, 2022)):
    """Rows in order of time, whose environments are the years."""
    rng = np.random.default_rng(seed)
    day = np.sort(rng.integers(365 * len(years), size=n))
    year = np.array(years)[day // 365]
    X = pd.DataFrame(
        {
            "age": rng.integers(29, 78, n),
            "cholesterol": rng.normal(240, 50, n).round(),
            "income": rng.lognormal(10, 1, n),
            "change": rng.normal(size=n),
            "rain": rng.exponential(5, n) * (rng.random(n) < 0.3),
            "patchy": np.where(rng.random(n) < 0.3, np.nan, rng.random(n)),
            "rare": rng.random(n) < 0.01,
            "ward": rng.choice(["east", "west", "north"], n),
            "wait": pd.to_timedelta(rng.integers(5, 60, n), "min"),
            "day": pd.Timestamp(years[0], 1, 1) + pd.to_timedelta(day, "D"),
            "year": year,
            "month": day % 365 // 31,
        }
    )
    return X, X["age"] / 10 + X["cholesterol"] / 40 + rng.normal(size=n), year


def fit(X, y, env, weight=None, **parameters):
    kind = "Regressor" if y.dtype.kind == "f" else "Classifier"
    forest = getattr(gpuirf, f"InvariantRandomForest{kind}")
    return forest(3, max_depth=3, random_state=0, **parameters).fit(X, y, weight, env=env)


def problems(model, X):
    return gpuirf.drift_report(model, X)["problem"].dropna().to_dict()


TRAIN = patients(0, 5000)
NEW = patients(1, years=[2023])[0]


@pytest.fixture(scope="module")
def model():
    return fit(*TRAIN)


def test_the_report_has_a_row_for_each_feature_with_the_problems_first(model):
    report = gpuirf.drift_report(model, NEW.assign(cholesterol=0, patchy=np.nan).iloc[:, ::-1])
    assert report.columns.tolist() == ["drift", "importance", "problem"]
    assert report.index[:2].tolist() == ["cholesterol", "patchy"]
    assert report["problem"].iloc[2:].tolist() == [None] * 10
    assert report["drift"].iloc[2:].is_monotonic_decreasing
    assert report["importance"][NEW.columns].tolist() == model.feature_importances_.tolist()
    assert drift.problems_that_matter(report).index.tolist() == ["cholesterol"]


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("cholesterol", lambda x: 0, "gone constant: 0 in 100% of rows, against 0%"),
        ("cholesterol", lambda x: x.where(x.index % 50 == 0, 240), "gone constant: 240 in 98%"),
        ("rain", lambda x: 0, "gone constant: 0"),
        ("ward", lambda x: "east", "gone constant: 'east'"),
        ("age", lambda x: np.nan, "gone missing: in 100% of rows, against 0%"),
        ("age", lambda x: x.where(x.index % 4 == 0), "gone missing: in 75%"),
        ("patchy", lambda x: None, "gone missing"),
        ("ward", lambda x: None, "gone missing"),
        ("day", lambda x: pd.NaT, "gone missing"),
        ("age", lambda x: 12 * x, "out of range, as with other units: mostly 3"),
        ("age", lambda x: x / 12, "out of range"),
        ("cholesterol", lambda x: x / 38.67, "out of range"),
        ("cholesterol", lambda x: x.where(x.index % 3 == 0, 0), "out of range"),
        ("cholesterol", lambda x: -x, "out of range"),
        ("income", lambda x: x * 12, "out of range"),
        ("income", lambda x: x / 1000, "out of range"),
        ("change", lambda x: x / 100, "out of range"),
        ("change", lambda x: x + 273, "out of range"),
        ("rain", lambda x: x * 25.4, "out of range"),
        ("wait", lambda x: x * 60, "out of range"),
        ("day", lambda x: x - pd.Timedelta(days=53 * 365), "out of range"),
        ("age", lambda x: x.where(x.index % 10 > 0, -999), "out of range: -999 in 10% of rows"),
        ("rain", lambda x: x.where(x.index % 10 > 0, 9999), "out of range: 9,999 in 10%"),
        ("cholesterol", lambda x: x.where(x.index % 10 > 0, 0), "out of range: 0 in 10%"),
        ("ward", lambda x: x.str.upper(), "mostly new labels: in 100% of rows, such as '"),
        ("ward", lambda x: x.where(x == "east", "south"), "mostly new labels"),
    ],
)
def test_a_fault_is_flagged_in_its_own_column(model, column, change, words):
    found = problems(model, NEW.assign(**{column: change(NEW[column])}))
    assert list(found) == [column]
    assert found[column].startswith(words)


def test_ten_rows_are_enough(model):
    rows = NEW[:10].assign(age=NEW["age"] * 12, cholesterol=0, income=np.nan, ward="south")
    assert problems(model, rows).keys() == {"age", "cholesterol", "income", "ward"}


@pytest.mark.parametrize(
    "rows",
    [
        NEW,
        patients(2, years=[2030])[0],
        NEW.assign(age=NEW["age"] + 15, income=NEW["income"] * 2, change=NEW["change"] * 2 + 1),
        NEW.assign(rare=False),
        NEW.assign(day=NEW["day"].max(), month=11),
        NEW.assign(ward=NEW["ward"].replace("north", "south")),
        NEW.assign(cholesterol=NEW["cholesterol"].where(NEW.index % 4 > 0)),
        NEW[:1].assign(ward="south", age=np.nan),
    ],
    ids=["next", "later", "shift", "rare", "one day", "some new", "some missing", "one row"],
)
def test_ordinary_change_is_no_problem(model, rows):
    assert problems(model, rows) == {}


def test_no_sample_of_the_training_rows_has_a_problem(model):
    X, _, year = TRAIN
    sizes = [1, 1, 2, 3, 5, 8, 13, 30, 100, 1000]
    samples = [X.sample(n, random_state=seed) for seed, n in enumerate(sizes)]
    for rows in [*samples, X, X[:20], X[-200:], X[year == 2021], X.nlargest(1, "income")]:
        assert problems(model, rows) == {}


@pytest.mark.parametrize("seed", range(12))
def test_nor_has_any_in_odd_tables(seed):
    """Long tails, sentinels, infinities, sites that lack a column, weights and coarse bins."""
    rng = np.random.default_rng(seed)
    n = [2, 40, 3000][seed % 3]
    env, y = rng.integers(4, size=n), rng.random(n) < 0.05
    X = np.column_stack(
        [
            rng.standard_cauchy(n),
            np.sort(rng.lognormal(0, 3, n)),
            rng.choice([0, 1, -999, np.inf, -np.inf, np.nan], n, p=rng.dirichlet([0.3] * 6)),
            np.where(env == 0, rng.choice([0, np.nan]), rng.normal(200, 9, n)),
            np.where(y, rng.normal(size=n), rng.choice([0, np.nan])),
            10.0**env,
            np.full(n, rng.choice([7, np.nan])),
        ]
    ).astype(rng.choice(["f4", "f8"]))
    weight = None if seed % 2 else 10 ** rng.uniform(-6, 6, n)
    model = fit(X, y, env, weight, class_weight="balanced", max_bins=[2, 255][seed // 6])
    samples = [rng.choice(n, size) for size in (1, 6, 25, 500)] + [env == e for e in set(env)]
    for rows in [*samples, slice(50), slice(-50, None)]:
        report = gpuirf.drift_report(model, X[rows])
        assert report["problem"].dropna().to_dict() == {}
        assert report["drift"].between(0, 1).all()


@pytest.mark.parametrize("size", [6, 20, 150, 1200])
def test_nor_has_a_small_environment_that_is_unlike_the_rest(size):
    rng = np.random.default_rng(size)
    env = np.where(np.arange(20_000) < size, 2, rng.choice([0, 1, 3], 20_000))
    X = rng.lognormal(size=(20_000, 6))
    X[:size, :4] *= [0, np.nan, 30, 1 / 30]
    model = fit(X, X[:, 5], env)
    assert problems(model, X[:size]) == {}
    assert [*problems(model, X[-200:] * [1, 1, 1, 1, 12, 1])] == [4]


@pytest.mark.parametrize("by", ["ward", "rain", "patchy", "income"])
def test_the_order_of_the_training_rows_plays_no_part(model, by):
    X, y, year = TRAIN
    order = X.sort_values(by).index
    other = fit(X.loc[order], y[order], year[order])
    for name, array in vars(model._profile).items():
        np.testing.assert_array_equal(getattr(other._profile, name), array, name)


@pytest.mark.parametrize("gap", [slice(700, 900), slice(0, 500)], ids=["a run", "an environment"])
def test_one_old_gap_hides_no_longer_one(gap):
    X = np.random.default_rng(0).normal(size=(3000, 2))
    X[gap, 1] = np.nan
    model = fit(X, X[:, 0], np.arange(3000) // 500)
    assert problems(model, X[gap]) == {}
    assert problems(model, X[-600:] * [1, np.nan])[1].startswith("gone missing")


@pytest.mark.parametrize("period", ["M", "Y"])
def test_no_window_of_hourly_weather_has_a_problem(period):
    rng, when = np.random.default_rng(0), pd.date_range("2022", periods=2 * 8760, freq="h")
    X = pd.DataFrame({"hour": when.hour, "weekday": when.day_of_week, "month": when.month})
    X["heat"] = rng.normal(size=730).repeat(24) - np.cos(when.hour / 3.82)
    X["rain"] = rng.exponential(size=len(X)) * (rng.random(730) < 0.3).repeat(24)
    X["wind"] = np.where((rng.random(730) < 0.1).repeat(24), np.nan, rng.random(len(X)))
    model = fit(X, X["heat"], when.to_period(period))
    for start, size in zip(range(0, 16_000, 192), [24, 72, 168, 720] * 21, strict=True):
        assert problems(model, X[start : start + size]) == {}, (start, size)


def test_pooled_labels_are_not_new_but_others_are():
    rng = np.random.default_rng(0)
    agent = np.where(np.arange(2000) < 600, np.arange(2000) + 10, rng.integers(10, size=2000))
    X = pd.DataFrame({"agent": [f"a{i}" for i in agent]})
    model = fit(X, agent % 2 + rng.random(2000), np.arange(2000) // 500, min_samples_env=0)
    assert problems(model, X[:600]) == {}
    assert problems(model, X[-200:] + "!")["agent"].startswith("mostly new labels")


def test_many_tiny_environments_do_not_hide_a_fault():
    X = np.random.default_rng(0).integers(2, size=(6000, 2)).astype(float)
    X[::2, 1] = np.nan
    env = np.random.default_rng(1).permutation(6000) // 6
    assert {*problems(fit(X, X[:, 0], env), np.tile([1, np.nan], (200, 1)))} == {0, 1}


def test_drift_is_the_share_of_rows_that_moved(model):
    rows = patients(3, 20_000)[0]

    def measure(values):
        return gpuirf.drift_report(model, rows.assign(change=values))["drift"]["change"]

    assert gpuirf.drift_report(model, rows)["drift"].max() < 0.06
    assert measure(rows["change"] + 1) == pytest.approx(0.383, abs=0.04)  # 2 Φ(1/2) - 1
    assert measure(rows["change"].where(rows.index % 4 > 0)) == pytest.approx(0.25, abs=0.04)
    assert measure(rows["change"] + 100) == 1
    assert gpuirf.drift_report(model, rows.sample(10, random_state=0))["drift"].mean() < 0.15


def test_a_long_table_is_sampled(model, monkeypatch):
    monkeypatch.setattr(drift, "_MOST_ROWS", 100)
    assert list(problems(model, NEW.assign(age=NEW["age"].where(NEW.index < 100)))) == ["age"]


def test_both_backends_remember_the_same(cuda):
    X, y, env = make_table(n_rows=300, missing=0.1)
    X = X.astype(np.float32)
    cpu, gpu = (fit(X, y, env, backend=name) for name in ("cpu", "cuda"))
    for name, array in vars(cpu._profile).items():
        assert array.tobytes() == getattr(gpu._profile, name).tobytes(), name
    X[:, 2] = 0
    assert list(problems(cpu, DeviceArray(X))) == [2]


def test_every_model_can_be_checked_however_it_was_made(tmp_path):
    X, y, env = patients(0)
    forest = gpuirf.StableForestRegressor(2, max_depth=2)
    models = [
        gpuirf.StableBoostingRegressor(2).fit(X, y, env=env),
        gpuirf.StableEnsembleRegressor().fit(X, y, env=env),
        *gpuirf.penalty_path(forest, X, y, env=env, penalties=[0, 1]),
        EnvGridSearchCV(forest, {"max_depth": [1]}, cv=2).fit(X, y, env=env).best_estimator_,
    ]
    gpuirf.save(models[0], tmp_path / "model")
    for model in [*models, gpuirf.load(tmp_path / "model"), pickle.loads(pickle.dumps(models[1]))]:
        assert list(problems(model, NEW.assign(cholesterol=0))) == ["cholesterol"]


def test_a_profile_of_release_0_3_still_finds_faults():
    old, X = gpuirf.load(FOLDER / "v3" / "ensemble.gpuirf"), table()[0]
    assert problems(old, X) == {}
    assert problems(old, X.assign(x=-999.0, wait=pd.NaT)).keys() == {"x", "wait"}


def test_what_cannot_be_checked_says_why(model):
    old = gpuirf.load(FOLDER / "v2" / "booster.gpuirf")
    with pytest.raises(ValueError, match=r"earlier release.*must be refitted"):
        gpuirf.drift_report(old, table()[0])
    with pytest.raises(NotFittedError):
        gpuirf.drift_report(gpuirf.StableForestClassifier(), NEW)
    with pytest.raises(ValueError, match="age"):
        gpuirf.drift_report(model, NEW.drop(columns="age"))

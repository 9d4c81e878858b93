"""The docs' figures are the results files', and the benchmarks judge fairly."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import PoissonRegressor

from benchmarks import (
    forecast,
    quality,
    quality_picture,
    quality_tables,
    speed,
    tables,
    tasks,
    time_to_score,
)
from benchmarks.models import MODELS, Case
from benchmarks.recording import record
from gpuirf.datasets import Rows


@pytest.mark.parametrize(
    "page",
    [page for page in tables.PAGES if "<!-- " in page.read_text(encoding="utf-8")],
    ids=lambda page: page.name,
)
def test_a_pages_tables_and_figures_come_from_the_results(page):
    assert page.read_text(encoding="utf-8") == tables.filled_in(page)


def test_ratios_rest_on_a_peer_that_grew_every_tree(monkeypatch, tmp_path):
    estimated = {"gpuirf plain": 2, "oneDAL": 11, "XGBoost": 12, "LightGBM": math.nan}
    whole = {"gpuirf plain": 2, "oneDAL": 20, "XGBoost": 14}

    def measure(name, settings, folder, may_estimate, limit):
        taken = (estimated if may_estimate else whole)[name]
        return {"fit_seconds": taken, "trees_timed": 10 if may_estimate else settings.n_trees}

    monkeypatch.setattr(speed, "_measure_apart", measure)
    table = speed.run("small", list(estimated), 1, 1, tmp_path)
    assert table["speed_up"].tolist()[:3] == [7, 0.7, 1]


def test_a_model_is_credited_with_its_first_score_that_ties_the_target():
    series = [("LightGBM", 2, 0.8), ("ours", 5, 0.9), ("peer", 1, 0.798), ("peer", 9, 0.85)]
    results = pd.DataFrame(series, columns=["model", "seconds", "score"]).assign(table="t")
    _, rows = time_to_score.tables(results)["time to a score"]
    assert rows == [
        ["t", "default LightGBM's, 0.800", "2.00", "5.00", "1.00"],
        ["t", "the best, 0.900", "never (0.800)", "5.00", "never (0.850)"],
    ]


def results_of(scores, **columns):
    """A row of quality.csv for each (task, model) of `scores`."""
    usual = {"seed": 0, "dropped": 0, "seconds": 1.0, "cpu_seconds": 1.0, "threads": 1, "run": "a"}
    rows = [{"task": t, "model": m, "score": score} for (t, m), score in scores.items()]
    return pd.DataFrame(rows).assign(**usual | columns)


def with_leads(leads):
    scores = {(task, rival): 0.7 for task in leads for rival in ("LightGBM", "CatBoost")}
    return results_of(scores | {(task, "ensemble"): 0.7 + lead for task, lead in leads.items()})


def test_one_margin_counts_wins_and_losses_and_held_back_tables_count_apart():
    shaping = {"rain": 0.003, "hotels": -0.003, "flights": 0.0029, "sachs": -0.0029}
    results = with_leads(shaping | {"loans": -0.02, "hits": 0.1, "stops": 0.01, "one shortcut": 1})
    _, rows = quality_tables.tables(results)["wins and losses"]
    assert rows[0][2:] == ["3–2 of 7", "1–1 of 4", "2–1 of 3", "+0.003", "-0.020, loans"]


def test_a_stale_figure_is_written_anew_and_an_unknown_one_is_refused(monkeypatch, tmp_path):
    with_leads({"rain": 0.01, "hits": 0.01}).to_csv(tmp_path / "quality.csv")
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    marked = "<!-- figure: ensemble against LightGBM, all, {} -->{}<!-- -->".format
    page = tmp_path / "page.md"
    page.write_text(f"It wins {marked('wins', 35)} and loses {marked('losses', '')}.")
    assert tables.filled_in(page) == f"It wins {marked('wins', 2)} and loses {marked('losses', 0)}."
    page.write_text(marked("triumphs", 35))
    with pytest.raises(LookupError, match="triumphs"):
        tables.filled_in(page)


def test_times_are_compared_only_within_one_run():
    names = ["rain", "hits", "loans"]
    theirs = results_of({(name, "LightGBM"): 0 for name in names}, seconds=[8, 1, 1])
    ours = results_of({(name, "ensemble"): 0 for name in names}, seconds=[16, 6, 8])
    found = quality_tables.figures(pd.concat([theirs, ours]))
    assert (found["ensemble time, total"], found["ensemble time, median"]) == ("3.0", "6.0")
    partly_later = pd.concat([theirs, ours.assign(run=["a", "a", "b"])])
    assert "ensemble time, total" not in quality_tables.figures(partly_later)


def test_new_rows_replace_every_seed_of_their_like_and_outlast_an_interruption(tmp_path):
    def rows(models, seeds, score):
        return [{"model": m, "seed": s, "score": score} for m in models for s in range(seeds)]

    def interrupted():
        yield from rows("a", 2, 0.9)
        raise KeyboardInterrupt

    file = tmp_path / "new" / "quality.csv"
    record(rows("ab", 3, 0.5), file, ["model"])
    with pytest.raises(KeyboardInterrupt):
        record(interrupted(), file, ["model"])
    assert pd.read_csv(file).to_dict("records") == rows("a", 2, 0.9) + rows("b", 3, 0.5)


def test_the_picture_is_drawn_only_from_both_groups_of_tables(tmp_path):
    picture = tmp_path / "quality.png"
    quality_picture.draw(with_leads({"rain": 0.3}), picture)
    assert not picture.exists()
    quality_picture.draw(with_leads({"rain": 0.3, "hits": -0.01}), picture)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_each_environment_counts_once_in_a_score():
    rows = Rows(np.zeros((8, 1)), np.array([0, 0, 0, 0, 1, 2, 3, 3]), np.repeat([0, 1], [6, 2]))
    classifier, regressor = DummyClassifier(), DummyRegressor(strategy="constant", constant=0)
    assert tasks.score(classifier.fit(rows.X, rows.y), rows) == pytest.approx((4 / 6 + 0) / 2)
    mse = (5 / 6 + 9) / 2
    assert tasks.score(regressor.fit(rows.X, rows.y), rows) == pytest.approx(-np.log(mse) / 5)


def test_the_quality_benchmark_runs_without_the_real_tables(monkeypatch, tmp_path, capsys):
    flags = ["--tasks", "regression d=5", "rain", "--models", "plain forest", "--seeds", "2"]
    monkeypatch.setattr("sys.argv", ["quality", *flags, "--out", str(tmp_path)])
    monkeypatch.setitem(MODELS, "plain forest", partial(MODELS["plain forest"], n_estimators=2))
    quality.main()
    printed = capsys.readouterr()
    assert "| regression d=5 |" in printed.out and "rain" in printed.err
    assert pd.read_csv(tmp_path / "quality.csv")["score"].nunique() == 2


def in_place_of_the_booster(monkeypatch, model):
    def prepare(case, **params):
        train, holdout = case.task
        return partial(model.fit, train.X, train.y), holdout

    monkeypatch.setitem(MODELS, "booster", prepare)


def test_a_month_is_forecast_from_all_earlier_months_and_no_other(monkeypatch):
    in_place_of_the_booster(monkeypatch, DummyRegressor())
    y, month = np.array([-3.0, 1, 8, 6]), np.array(["2012-02", "2012-03", "2012-04", "2012-05"])
    task = tuple(Rows(pd.DataFrame({"x": y[p]}), y[p], month[p]) for p in (slice(2), slice(2, 4)))
    found = forecast.months("booster", Case("bike_sharing", task, 0, 1))
    rmse = math.sqrt(((8 - -1) ** 2 + (6 - 2) ** 2) / 2)
    assert found == pytest.approx({"rmse": rmse, "negative": 0.5, "most_negative": 1})


def test_an_exposure_is_a_weight_on_a_rate_and_no_feature(monkeypatch):
    model = PoissonRegressor(tol=1e-10)
    in_place_of_the_booster(monkeypatch, model)
    rows = Rows(pd.DataFrame({"x": 0.0, "expo": [1.0, 3.0]}), np.array([2.0, 0.0]), np.zeros(2))
    found = forecast.counts("booster", Case("motor", (rows, rows), 0, 1))
    assert list(model.feature_names_in_) == ["x"]
    # The rate is 2 / 4, so 0.5 and 1.5 claims are expected.
    assert found["deviance"] == pytest.approx(2 * 2 * math.log(2 / 0.5) / 4)


def test_the_interval_score_is_the_width_and_ten_times_the_miss():
    rng = np.random.default_rng(0)
    y, low, width = rng.normal(size=200), rng.normal(size=200) - 1, rng.uniform(0, 3, 200)
    miss = np.abs(y - y.clip(low, low + width))
    expected = {"coverage": np.mean(miss == 0), "interval_score": np.mean(width + 10 * miss)}
    assert forecast.judge_interval(y, low, low + width) == pytest.approx(expected)

"""The docs' figures are the results files', and the speed benchmark rests on no estimate."""

import math

import pytest

from benchmarks import speed, tables


@pytest.mark.parametrize(
    "page",
    [page for page in tables.PAGES if "<!-- table:" in page.read_text(encoding="utf-8")],
    ids=lambda page: page.name,
)
def test_a_pages_tables_come_from_the_results(page):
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

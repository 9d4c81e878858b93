"""Cells that could be misread are read rightly, or with a word."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuirf
from tests.helpers import assert_same_forest

from .tables import FIT, fitted, read, save

WALK = "sweep t.csv --target y --env site --n-estimators 2 --penalties 1 --walk-forward"


def test_two_spaces_hold_an_empty_cell_unless_they_line_columns_up(cli, table):
    numbers = table[["site", "size", "y"]]
    save(numbers, sep=" ")
    cli(f"fit t.csv {FIT} --sep ' '")
    assert_same_forest(gpuirf.load("model"), fitted(numbers))
    Path("t.csv").write_text(numbers.to_string(index=False))
    cli(f"fit t.csv {FIT} --sep ' '")
    assert_same_forest(gpuirf.load("model"), fitted(numbers))


def test_a_blank_line_in_a_single_column_is_told(cli, table):
    save(table[["size", "site", "y"]])
    cli(f"fit t.csv {FIT}")
    Path("t.csv").write_text("\nsize\n1.5\n\n-2\n")
    output = cli("predict model t.csv")
    assert len(read(output)) == 2 and "Left out 1 empty row" in output.err


def test_months_that_look_like_numbers_never_train_on_the_future(cli, table):
    def with_months(*names):
        save(table.assign(site=np.resize(names, len(table))))

    for months in "112019 122019 012020", "112019 122019 12020", "11/19 12/19 01/20":
        with_months(*months.split())
        assert "names give their order" in cli(WALK, 1).err
    with_months("11.2019", "12.2019", "01.2020")
    assert "'11.2019' to '12.2019', and scores on '01.2020'" in cli(WALK).out
    with_months("2019.8", "2019.9", "2019.11", "2019.12")
    assert "'2019.8' to '2019.9', and scores on '2019.11'" in cli(WALK).out


def test_a_short_year_that_lands_far_ahead_is_refused(cli, table):
    save(table.assign(day=np.resize(["25/12/68", "26/12/69", "27/12/85"], len(table))))
    assert "'25/12/68' in data row 1, which may be in 2068" in cli(f"fit t.csv {FIT}", 1).err


def test_excels_months_are_periods(cli, table):
    save(table.assign(site=np.resize(["Feb-21", "Mar-22"], len(table))))
    cli(f"fit t.csv {FIT} --env-period year")
    assert gpuirf.load("model").envs_.tolist() == ["2021", "2022"]


def test_dotted_times_are_no_dates(cli, table):
    save(table.assign(day=[f"{hour % 24:02}.00.00" for hour in range(len(table))]))
    assert "'day'" in cli(f"fit t.csv {FIT}", 1).err


@pytest.mark.parametrize("kind", ["duration", "time of day"])
def test_a_model_of_durations_predicts_a_csv(cli, table, kind):
    wait = pd.to_timedelta(table.pop("size").round() * 10, "s").abs()
    table["wait"] = wait if kind == "duration" else (pd.Timestamp(0) + wait).dt.time
    table.to_parquet("t.parquet")
    save(table)
    cli(f"fit t.parquet {FIT}")
    assert cli("predict model t.csv --keep y").out == cli("predict model t.parquet --keep y").out


def test_an_identifier_that_gets_an_apostrophe_is_told(cli, table):
    save(table.assign(phone="+44 20", number="-12"))
    cli(f"fit t.csv {FIT} --drop phone number")
    assert "Text in 'phone' got a leading apostrophe" in cli("predict model t.csv").err

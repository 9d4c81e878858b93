"""Environments are put in time order, or refused. They are never put in another."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gpuirf._data.periods import as_environments, encode_periods

pytestmark = pytest.mark.filterwarnings("error::gpuirf.GpuirfWarning")

SEASONS = ["spring", "summer", "autumn"]


def encode(labels, ordered):
    env = as_environments(labels, None)[np.tile(np.arange(len(labels))[::-1], 2)]
    envs, codes, in_time = encode_periods(env, ordered)
    assert list(envs[codes]) == list(np.asarray(env))
    return codes[: len(labels)][::-1].tolist(), in_time


@pytest.mark.parametrize(
    "labels",
    [
        [2019, 2020, 2021],
        [1999.0, 2000.0],
        ["2019", "2021"],
        ["FY2019", "FY2020"],
        [201911, 201912, 202001],
        [20191231, 20200101],
        ["2019-12", "2020-01", "2020-10"],
        ["2019-12", "2020-2", "2020-10"],
        ["2019Q4", "2020Q1", "2020Q2"],
        ["Q4 2019", "Q1 2020", "Q2 2020"],
        ["2019-W52", "2020-W9", "2020-W10"],
        ["2019.8", "2019.10", "2020.1"],
        ["2019-12-23/2019-12-29", "2019-12-30/2020-01-05"],
        ["11/2019", "12/2019", "1/2020"],
        ["11.2019", "12.2019", "01.2020"],
        ["Dec 2019", "January 2020", "FEB-2020"],
        ["2019 Dec", "2020 Jan", "2020 Feb"],
        ["2019-12-31", "2020-01-01", "2020-01-02"],
        ["2020-01-01 12:00 AM", "2020-01-01 1:00 AM", "2020-01-01 1:00 PM"],
        ["20191231T0900", "20191231T1000", "20200101T0900"],
        ["15/01/2020", "14/02/2020", "13/03/2020"],
        ["01/12/2019", "01/01/2020", "01/02/2020"],
        [(2019, "Dec"), (2020, "Jan")],
        [dt.date(2019, 12, 31), dt.date(2020, 1, 1)],
        np.array(["2019", "2020"], "M8[ns]"),
        pd.period_range("2019-11", periods=3, freq="M"),
        pd.date_range("2019-12-31", periods=3, tz="UTC"),
        pd.Categorical(SEASONS, ["winter", *SEASONS], ordered=True),
        pd.Categorical([3, 1, 2], [3, 1, 2], ordered=True),
        pl.Series(SEASONS, dtype=pl.Enum(SEASONS)),
    ],
    ids=lambda labels: str(labels[0]),
)
def test_periods_are_evident(labels):
    assert encode(labels, "auto") == encode(labels, True) == (list(range(len(labels))), True)
    assert not encode(labels, False)[1]


@pytest.mark.parametrize(
    "labels",
    [
        [-1, 0, 7],
        list(range(90, 1300)),
        [1811, 1912, 2001],
        [20105, 20120, 20191],
        ["store 2019", "store 2020"],
        ["7 / 2019", "7 / 2020"],
        [2019.25, 2019.5, 2019.75],
        ["2019.25", "2019.5", "2020"],
        ["-1", "9", "10"],
        ["week 1", "week 2", "week 10"],
        ["FY19", "FY20", "FY21"],
        ["Q4 19", "Q1 20", "Q2 20"],
        ["19Q4", "20Q1", "20Q2"],
        ["store 2019-1", "store 2019-2"],
        ["2019-1043", "2020-0007"],
        [(12, 2019), (1, 2020), (2, 2020)],
        ["1-before", "2-during", "3-after"],
        [f"week {n}" for n in range(1, 53) if n != 30],
        ["only"],
        ["Q1", "Q2", "Q3", "Q4"],
        ["sales_2019_12_31", "sales_2020_01_01"],
        pd.to_timedelta([1, 2], "D"),
    ],
    ids=lambda labels: str(labels[0]),
)
def test_other_labels_have_an_order_when_asked(labels):
    assert encode(labels, True) == (list(range(len(labels))), True)
    assert not encode(labels, "auto")[1]


@pytest.mark.parametrize(
    "labels",
    [
        SEASONS,
        pd.Categorical(SEASONS, SEASONS),
        ["Nov", "Dec", "Jan"],
        ["Okt 2019", "Dez 2019", "Mai 2020"],
        ["11/19", "12/19", "01/20"],
        ["02/01/2020", "01/02/2020"],
        ["FY98", "FY99", "FY00"],
        ["Q4 99", "Q1 00"],
        ["week 51", "week 52", "week 1"],
        ["Q3", "Q4", "Q1"],
        ["11", "12", "01"],
        [20199, 201910, 20201],
        ["2020-01", "2020-1"],
        ["2019", "2020", "total"],
        ["north 2019", "south 2019"],
        ["15 Okt", "1 Dez"],
        ["autumn 1", "spring 2"],
        ["M122019", "M012020"],
        [2019.9, 2019.11, 2019.12],
        [11, 12, 1],
        [51.0, 52.0, 1.0, 2.0],
        [98, 99, 0],
    ],
    ids=lambda labels: str(labels[0]),
)
def test_labels_in_doubt_are_refused(labels):
    with pytest.raises(ValueError, match=r"ordered=True needs.*year first"):
        encode(labels, True)
    assert not encode(labels, "auto")[1]


@pytest.mark.parametrize(
    "form",
    [
        *("%m/%y", "%y/%m", "%m%Y", "%Y%m", "%m%y", "%m.%Y", "%m.%y", "%Y.%m", "%b %y", "%y-%b"),
        *("%d%m%Y", "%m%d%Y", "%d%m%y", "%m%d%y", "%d/%m/%y", "%y-%m-%d", "%d.%m.%Y", "%Y-%d-%m"),
        *("%V%G", "W%V %G", "%G-W%V", "%V/%G", "%d %B %Y", "%b%Y", "%d%b%y", "%m/%d", "%j/%Y"),
    ],
)
def test_no_spelling_of_a_turn_of_the_year_is_put_out_of_time(form):
    rng = np.random.default_rng(0)
    for year in 2018, 2019:
        days = pd.Timestamp(year, 10, 1) + pd.to_timedelta(rng.integers(20, 45, 6).cumsum(), "D")
        texts = pd.Series(days.strftime(form)).drop_duplicates()
        numbers = pd.to_numeric(texts, errors="coerce")
        for labels in [texts] if numbers.isna().any() else [texts, numbers]:
            try:
                assert encode(labels, True)[0] == list(range(len(labels))), list(labels)
            except ValueError as error:
                assert "how time runs" in str(error)

"""A file at prediction means what the file at the fit meant, in the shell and in Python."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuirf
from gpuirf import GpuirfWarning
from tests.helpers import assert_same_forest

from .tables import FIT, fitted, grouped, read, save

pytestmark = pytest.mark.filterwarnings("error::gpuirf.GpuirfWarning")


def features(**options):
    return pd.read_csv("t.csv", **options).drop(columns=["y", "site"])


@pytest.fixture
def plain(table):
    return table.drop(columns=["day", "région"])


def test_a_model_from_the_shell_predicts_the_same_in_python(cli, table):
    german = {"sep": ";", "float_format": grouped(".", ","), "date_format": "%d.%m.%Y"}
    save(table, lambda text: "Report\n" + text, na_rep="-200", **german)
    cli(f"fit t.csv {FIT} --na-values -200")
    model = gpuirf.load("model")
    X = gpuirf.read_table("t.csv", model=model)
    expected = read(cli("predict model t.csv")).probability_1.astype(float)
    np.testing.assert_array_equal(model.predict_proba(X)[:, 1], expected)
    both = gpuirf.read_table("t.csv", model=model, keep=["y"])
    pd.testing.assert_frame_equal(both, X.assign(y=table.y))


def test_without_a_model_every_column_is_read(table):
    save(table, sep=";", decimal=",", na_rep="-200,0", date_format="%d%m%Y", lineterminator=";\n")
    found = gpuirf.read_table("t.csv", na_values=-200, dates="day", date_format="%d%m%Y")
    assert list(found) == list(table)
    assert_same_forest(fitted(found), fitted(table))


def test_excels_line_that_names_the_separator_is_no_header():
    Path("t.csv").write_text("sep=;\na;b\n1;2\n")
    assert gpuirf.read_table("t.csv").to_dict("list") == {"a": [1], "b": [2]}


def test_none_names_no_column_and_no_mark():
    Path("t.csv").write_text("cover\nNone\nFull\n")
    found = gpuirf.read_table("t.csv", na_values=None, categories=None, dates=None)
    assert list(found.cover) == ["None", "Full"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n01/02/2020,1\n", {}, "date_format='%d/%m/%Y' or"),
        ('a,b\n"1,234",1\n', {}, "decimal='.' or decimal=','"),
        ("a,b\n1,1\n2,1\nx,1\n", {}, "na_values=.*categories="),
        ("a,b\né,1\n", {"encoding": "ascii"}, "encoding='cp1252'"),
        ("a,b\n1,1\n", {"keep": ["c"]}, "sep=, skip_rows= or no_header=True"),
        ("Sales,,\na,b,c\n", {}, "2 columns .* have no name.*skip_rows="),
        ("a,b\n1,1\n", {"keep": []}, "keep is empty"),
        ("a,b\n1,1\n", {"na_values": {"a": [1]}}, "na_values is a dict"),
        ("1,1\n2,3\n", {}, "several columns named '1'.*no_header=True"),
        ("a,b\n1,1\n", {"sep": ";;"}, "sep=';;' is not valid"),
        ("a,b\n1,1\n", {"skip_rows": -1}, "skip_rows=-1 is not valid"),
        ("a,b\n1,1\n", {"dates": ["a"], "categories": ["a"]}, "Choose one"),
        ("a,b\n1,1\n", {"model": "model"}, "gpuirf.load"),
        ("a,b\n1,1\n", {"model": gpuirf.StableForestRegressor()}, "not fitted"),
        ("a,b\n2020-01-31 09:30 EST,1\n", {}, "time zone EST.*offset"),
        ("a,b\n31/01/2020 9:30 PM America/Chicago,1\n", {}, "time zone America/Chicago"),
        ("a,b\n1580428800,1\n", {"dates": ["a"]}, "Unix time"),
    ],
)
def test_errors_name_arguments_and_no_flags(text, options, message):
    Path("t.csv").write_text(text, encoding="utf-8")
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        gpuirf.read_table("t.csv", **options)
    assert "--" not in str(caught.value)


@pytest.mark.parametrize(("mark", "later"), [("NA", ""), ("NULL", "NA"), ("?", ""), ("n/a", "")])
def test_gaps_that_were_a_label_at_the_fit_are_told(cli, plain, mark, later):
    table = plain.fillna(0).assign(tier=np.resize(["gold", None, "tin", "tin"], len(plain)))
    save(table, na_rep=mark)
    cli(f"fit t.csv {FIT}")
    assert "'tier'" not in cli("predict model t.csv").err
    save(table, lambda text: text.replace(f",{mark}\n", f",{later}\n", 1), na_rep=mark)
    assert f"1 of its rows, and at fit it had the label {mark!r}" in cli("predict model t.csv").err
    with pytest.warns(GpuirfWarning, match="'tier'.*read_table"):
        gpuirf.load("model").predict(features())


def test_a_label_na_beside_real_gaps_is_told_only_once_it_is_lost(cli, plain):
    save(plain.assign(land=np.resize(["NA", None, "ZA", "ZA"], len(plain))))
    cli(f"fit t.csv {FIT}")
    assert "'land'" not in cli("predict model t.csv").err
    with pytest.warns(GpuirfWarning, match="'land'.*label 'NA'"):
        gpuirf.load("model").predict(features())


@pytest.mark.parametrize(
    ("values", "flags", "message"),
    [
        ([1.5, -200, 7], "--na-values -200", "has -200.0 in 30 of 90 rows"),
        (["007", "7", "8"], "--categories c", "holds 7.*label '007'"),
        (["1.50", "2.25"], "--categories c", "label '1.50'"),
        (["TRUE", "FALSE"], "--categories c", "label 'TRUE'"),
        (["1.250", "999"], "--decimal , --thousands .", "1.234 for 1234"),
    ],
)
def test_what_read_csv_reads_otherwise_is_refused(cli, plain, values, flags, message):
    save(plain.drop(columns="size").assign(c=np.resize(values, len(plain))))
    cli(f"fit t.csv {FIT} {flags}")
    model = gpuirf.load("model")
    marks = {"decimal": ",", "thousands": "."} if "--decimal" in flags else {}
    model.predict(gpuirf.read_table("t.csv", model=model, **marks))
    with pytest.raises(ValueError, match=f"Column 'c'.*{message}.*read_table"):
        model.predict(features())


@pytest.mark.parametrize("truth", [[True, False], ["TRUE", "", "false"]])
def test_true_and_false_among_amounts_are_refused(cli, plain, truth):
    save(plain.astype({"listed": int}))
    cli(f"fit t.csv {FIT} --max-features 1.0")
    save(plain)
    assert "True or False" not in cli("predict model t.csv").err
    save(plain.assign(size=np.resize(truth, len(plain))))
    assert "'size' held amounts at fit, but now holds True" in cli("predict model t.csv", 1).err
    for model in gpuirf.load("model"), gpuirf.load("model")._amend(profile=None):
        with pytest.raises(ValueError, match="'size' held amounts"):
            model.predict(features())


@pytest.mark.parametrize("note", ["note\r=1+1", "note\n=1+1", "note\r\n=1+1", 'a"\r,=1'])
def test_a_line_break_in_a_kept_cell_stays_in_it(cli, plain, note):
    save(plain)
    cli(f"fit t.csv {FIT}")
    save(plain.assign(note=note), quoting=csv.QUOTE_NONNUMERIC)
    cli("predict model t.csv --keep note --multiline --out p.csv")
    text = Path("p.csv").read_bytes().decode()
    assert [row[0] for row in csv.reader(io.StringIO(text, newline=""))] == ["note", *[note] * 90]


@pytest.mark.parametrize(
    ("sep", "quoting", "title"),
    [(" ", csv.QUOTE_NONNUMERIC, ""), ("\t", csv.QUOTE_NONNUMERIC, "Report\n\n"), (",", 0, "")],
)
def test_row_names_as_r_writes_them_are_read(cli, table, sep, quoting, title):
    named = table.rename(index=lambda i: str(i + 1))
    options = {"index": True, "index_label": False, "sep": sep, "quoting": quoting, "na_rep": "NA"}
    save(named, lambda text: title + text, **options)
    assert "taken for a row name" in cli(f"fit t.csv {FIT}").err
    assert_same_forest(gpuirf.load("model"), fitted(table))
    assert list(read(cli("predict model t.csv")).iloc[:, 0]) == list(named.index)


def test_row_names_are_found_before_a_column_of_gaps():
    Path("t.csv").write_text('"a" "b"\n"1" 5 NA\n"2" 6 NA\n')
    with pytest.warns(GpuirfWarning, match="row name"):
        assert list(gpuirf.read_table("t.csv").a) == [5, 6]


@pytest.mark.parametrize("serials", [["43911"], ["43831.5"], ["2020-01-31", "2020-02-01", "43831"]])
def test_excels_serial_dates_are_named(cli, table, serials):
    save(table, date_format="%Y%m%d")
    cli(f"fit t.csv {FIT} --dates day --date-format %Y%m%d")
    save(table.assign(day=np.resize(serials, len(table))))
    for line in "predict model t.csv", f"fit t.csv {FIT} --env day --env-period year":
        error = cli(line, 1).err
        assert "Excel's serial dates" in error and "--date-format" not in error
    with pytest.raises(ValueError, match=r"'day'.*Excel's serial dates"):
        gpuirf.load("model").predict(table.drop(columns=["y", "site"]).assign(day=43831))

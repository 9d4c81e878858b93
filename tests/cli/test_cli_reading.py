"""However a table was saved, the command line reads the same rows or names the flag to pass."""

import shlex
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuirf
from tests.helpers import assert_same_forest

from .tables import FIT, fitted, grouped, read, save

# Options of `save`, and the flags that describe the result.
SAVED = {
    "clean": ({}, ""),
    "excel": ({"encoding": "utf-8-sig", "lineterminator": "\r\n"}, ""),
    "quoted": ({"quoting": 1}, ""),
    "index": ({"index": True}, ""),
    "NA": ({"na_rep": "#N/A"}, ""),
    "padded": (
        {"sep": "|", "edit": lambda t: t.replace("|", " | ").replace("e |", "e|")},
        "--sep |",
    ),
    "empty rows": ({"edit": lambda t: t.replace("\n", "\n\n,,,,,\n", 3) + ",,,,,\n"}, ""),
    "empty columns": ({"lineterminator": ",,\n"}, ""),
    "tabs": ({"sep": "\t", "encoding": "utf-16"}, "--sep tab --encoding utf-16"),
    "windows": ({"encoding": "cp1252"}, "--encoding cp1252"),
    "title": ({"edit": lambda t: "Report\n\n" + t}, "--skip-rows 2"),
    "question marks": ({"na_rep": "?"}, "--na-values ?"),
    "padded marks": ({"na_rep": "? "}, "--na-values ?"),
    "day first": ({"date_format": "%d/%m/%Y"}, "--date-format %d/%m/%Y"),
    "month names": ({"date_format": "%d-%b-%y"}, "--date-format %d-%b-%y"),
    "thousands": ({"float_format": grouped(",", ".")}, "--thousands ,"),
    "semicolons": ({"sep": ";"}, "--sep ;"),
    "sep line": ({"sep": ";", "edit": lambda t: "sep=;\n" + t}, "--sep ; --skip-rows 1"),
    "odd sep line": ({"sep": "~", "edit": lambda t: "sep=~\n" + t}, "--sep ~ --skip-rows 1"),
    "padded title": ({"edit": lambda t: "y by site,,,,,\n,,,,,\n" + t}, "--skip-rows 2"),
    "tall title": ({"edit": lambda t: '"Sales,\nby site"\nTarget:,y\n' + t}, "--skip-rows 2"),
    "title with commas": (
        {"sep": "\t", "edit": lambda t: "Sales, costs, and more\n" + t},
        "--sep tab --skip-rows 1",
    ),
    "old line ends": ({"edit": lambda t: ("Report\n\n" + t).replace("\n", "\r")}, ""),
    "capitals": ({"edit": lambda t: t.replace(t.split()[0], t.split()[0].upper())}, ""),
    "loose accents": ({"edit": lambda t: unicodedata.normalize("NFD", t)}, ""),
    "month first": ({"date_format": "%m/%d/%Y"}, "--date-format %m/%d/%Y"),
    "dotted": ({"date_format": "%d.%m.%Y %H:%M"}, "--date-format '%d.%m.%Y %H:%M'"),
    "long dates": ({"date_format": "%A, %B %d, %Y %I:%M %p"}, ""),
    "decimal commas": ({"sep": ";", "decimal": ","}, "--sep ; --decimal ,"),
    "french": ({"sep": ";", "float_format": grouped("\u202f", ",")}, "--decimal ,"),
    "dollars": ({"float_format": lambda v: f"${v:,.2f}"}, ""),
    "german": (
        {"sep": ";", "float_format": grouped(".", ","), "date_format": "%d.%m.%Y"},
        "--sep ; --decimal , --thousands . --date-format %d.%m.%Y",
    ),
}


# Nothing in a file settles these.
NEEDED = ("--encoding", "--na-values")


def needed(flags):
    words = shlex.split(flags)
    return shlex.join(
        w for pair in zip(words[::2], words[1::2], strict=True) if pair[0] in NEEDED for w in pair
    )


WITH_FLAGS = [(name, needed(flags)) for name, (_, flags) in SAVED.items()] + [
    pytest.param(name, flags, marks=[] if name in ("german", "title") else pytest.mark.slow)
    for name, (_, flags) in SAVED.items()
    if shlex.split(flags) != shlex.split(needed(flags))
]


@pytest.mark.parametrize(("name", "flags"), WITH_FLAGS)
def test_a_saved_table_gives_the_same_forest_and_predictions(cli, table, name, flags):
    save(table, **SAVED[name][0])
    hint = cli(f"fit t.csv {FIT} {flags}").out.splitlines()[-1]
    expected = fitted(table)
    assert_same_forest(gpuirf.load("model"), expected)
    shares = expected.predict_proba(table.drop(columns=["y", "site"]))[:, 1]
    table.to_csv("clean.csv", index=False)
    for command in hint.partition(": gpuirf ")[2], "predict model clean.csv":
        np.testing.assert_array_equal(read(cli(command)).probability_1.astype(float), shares)


@pytest.mark.parametrize("name", [name for name in SAVED if needed(SAVED[name][1])])
def test_a_forgotten_flag_is_named(cli, table, name):
    options, flags = SAVED[name]
    save(table, **options)
    [line] = cli(f"fit t.csv {FIT}", status=1).err.splitlines()
    assert needed(flags).split()[0] in line
    assert not Path("model").exists()


def test_a_number_can_mark_missing_values(cli, table):
    save(table, sep=";", decimal=",", na_rep="-200,0")
    cli(f"fit t.csv {FIT} --sep ; --decimal , --na-values -200")
    assert_same_forest(gpuirf.load("model"), fitted(table))


def test_parquet_reads_like_csv(cli, table):
    stored = table.fillna({"size": -200}).assign(day=table.day.dt.date)
    stored.set_index("size").to_parquet("t.parquet")
    cli(f"fit t.parquet {FIT} --na-values -200")
    expected = fitted(table)
    assert_same_forest(gpuirf.load("model"), expected)
    cli("predict model t.parquet --out p.parquet")
    written = pd.read_parquet("p.parquet")
    pd.testing.assert_frame_equal(written[["site", "y"]], table[["site", "y"]])
    X = table.drop(columns=["y", "site"])
    np.testing.assert_array_equal(written.prediction, expected.predict(X))
    assert "--sep is for CSV" in cli(f"fit t.parquet {FIT} --sep ;", status=1).err


def test_columns_without_a_header_are_numbered(cli, table):
    save(table, header=False)
    cli(f"fit t.csv {FIT} --no-header --target 6 --env 5")
    assert_same_forest(gpuirf.load("model"), fitted(table))


def test_labels_read_the_same_at_fit_and_predict(cli):
    codes = ["007", "7", "NA", "7.0"] * 15
    save(pd.DataFrame({"code": codes, "site": np.arange(60) % 3, "y": codes}))
    cli(f"fit t.csv {FIT} --categories code y")
    for code in codes[:4]:
        Path("one.csv").write_text(f"code\n{code}\n")
        output = cli("predict model one.csv")
        assert (list(read(output).prediction), output.err) == ([code], "")
    Path("one.csv").write_text("code\n" + "07\n" * 5)
    assert "never saw in 5 of 5 rows, such as '07'" in cli("predict model one.csv").err


def test_what_is_left_out_is_said(cli, table):
    gaps = table.astype({"y": "Int64", "site": "Int64"}).assign(blank=np.nan)
    gaps.loc[[2, 5], "y"], gaps.loc[7, "site"] = None, None
    save(gaps, index=True, edit=lambda text: text + ",,,,,,,\n")
    output = cli(f"fit t.csv {FIT}")
    assert [line.removeprefix("gpuirf: warning: ") for line in output.err.splitlines()] == [
        "Left out 1 empty row.",
        "Left out 1 column with no values: 'blank'.",
        "Left out 1 column with no name in the header: 'Unnamed: 0'.",
        "Left out 2 rows with no 'y', starting at data row 3.",
        "Left out 1 row with no 'site', starting at data row 8.",
    ]
    assert "classification into 0, 1\nEnvironments (3): '2016', '2017', '2018'" in output.out
    assert "Read as categories: 'région'\nRead as dates: 'day'" in output.out
    assert_same_forest(gpuirf.load("model"), fitted(table.drop(index=[2, 5, 7])))


@pytest.mark.parametrize(
    ("period", "first", "n_envs"),
    [("year", "2003", 2), ("quarter", "2003Q4", 3), ("month", "2003-11", 7)],
)
def test_dates_are_grouped_into_environments(cli, table, period, first, n_envs):
    save(table, date_format="%Y%m%d")
    cli(f"fit t.csv {FIT} --env day --env-period {period}")
    model = gpuirf.load("model")
    assert (model.envs_[0], len(model.envs_)) == (first, n_envs)
    assert "day" not in model.feature_names_in_


def test_dates_that_look_like_numbers_can_be_named(cli, table):
    save(table, date_format="%d%m%Y")
    cli(f"fit t.csv {FIT} --dates day --date-format %d%m%Y")
    assert_same_forest(gpuirf.load("model"), fitted(table))


@pytest.mark.parametrize(
    ("values", "flags", "classes"),
    [
        (["no", "yes"], "", ["no", "yes"]),
        ([False, True], "", [False, True]),
        ([0.0, 1.0], "", [0, 1]),
        ([1, 2, 3], "--task classification", [1, 2, 3]),
        (["a", "b", "NA"], "--na-values NA", ["a", "b"]),
        ([0.5, 1.5], "--categories y", ["0.5", "1.5"]),
        ([1, 2, 3], "--task regression", None),
        ([1, 2.5, 3], "", None),
    ],
)
def test_the_task_follows_the_target(cli, table, values, flags, classes):
    save(table.assign(y=np.resize(np.repeat(values, 3), len(table))))
    cli(f"fit t.csv {FIT} {flags}")
    model = gpuirf.load("model")
    assert repr(model.classes_.tolist() if hasattr(model, "classes_") else None) == repr(classes)


@pytest.mark.parametrize(
    ("column", "values", "flags", "message"),
    [
        ("y", [1, 2, 3], "", "Pass --task classification or --task regression"),
        ("y", ["a", "b"], "--task regression", "needs numbers"),
        ("y", [0.5, 1], "--task classification", "not all whole numbers"),
        ("y", [1], "", "in every row"),
        ("y", [None], "", "'y' is empty"),
        ("y", ["a", "b", "NA"], "", "pass --na-values 'NA'; if a label, --categories 'y'"),
        ("site", ["EU", "NA"], "", "has 'NA' in data row 2"),
        ("site", [1], "", "two or more environments"),
        ("site", ["2020-01-01", "2021-01-01"], "", "--env-period"),
        ("size", ["1", "2", "oops"], "", "has 'oops' in data row 3"),
        ("size", ["5%", "0.07"], "", "mixes units: '5%', '0.07'"),
        ("size", ["$5", "€7"], "", "mixes units"),
        ("size", ["1,234", "56"], "", "may be a decimal mark or may part thousands"),
        ("size", ["1.5", "2.5", "3,5"], "", "has '3,5' in data row 3"),
        ("day", ["01/02/2020", "03/04/2020"], "", "reads both day first and month first"),
        ("day", ["13/02/2020", "02/14/2020"], "", "has '02/14/2020' in data row 2"),
        ("day", ["13/02/2020 10:00", "14/02/2020 25:00"], "", "in data row 2"),
        ("day", ["2020-01-01", "2020-02-30"], "", "has '2020-02-30' in data row 2"),
        ("y", [0, 1], "--drop sizes", "Is it 'size'?"),
        ("y", [0, 1], "--env y", "Name two columns"),
        ("y", [0, 1], "--dates day --categories day", "Choose one"),
        ("y", [0, 1], "--drop size région day listed", "No column is left"),
        ("y", [0, 1], "--encoding klingon", "--encoding"),
    ],
)
def test_doubtful_columns_stop_the_fit(cli, table, column, values, flags, message):
    save(table.assign(**{column: np.resize(values, len(table))}))
    [line] = cli(f"fit t.csv {FIT} {flags}", status=1).err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "x,site,y\n", "no rows"),
        ("t.csv", "y,site,y\n1,2,3\n", "several columns named 'y'"),
        ("t.csv", "x,site,y\n1,5,2,3\n1,5,2,3\n", "more fields than its header"),
        ("t.csv", "x,site,y\n1,2,3\n1,5,2,3\n", "line 3"),
        ("t.csv", 'x,site,y\n1,2,3\n"1,2,3\n', "quotes"),
        ("t.xlsx", "", "Save the sheet as CSV"),
        ("t.parquet", "x,site,y\n", "not readable as Parquet"),
    ],
)
def test_broken_files_are_refused(cli, name, text, message):
    Path(name).write_text(text)
    [line] = cli(f"fit {name} {FIT}", status=1).err.splitlines()
    assert message in line


def test_an_identifier_among_the_features_is_pointed_out(cli, table):
    save(table.assign(name=[f"firm {i}" for i in table.index]))
    assert "like an identifier" in cli(f"fit t.csv {FIT}").err


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%b %Y"])
def test_months_among_the_features_need_a_flag(cli, table, form):
    save(table, date_format=form)
    assert "Name it in --dates" in cli(f"fit t.csv {FIT}", 1).err
    assert cli(f"fit t.csv {FIT} --dates day").err == ""
    months = table.day.dt.to_period("M").dt.to_timestamp()
    assert_same_forest(gpuirf.load("model"), fitted(table.assign(day=months)))


def test_two_spellings_of_a_class_are_refused(cli, table):
    save(table.assign(y=np.resize(["up", "down", "UP", "down"], len(table))))
    assert "has 'UP', 'up', which count as different labels" in cli(f"fit t.csv {FIT}", 1).err
    assert cli(f"fit t.csv {FIT} --categories y").err == ""


def test_predictions_keep_other_columns_as_written_but_defuse_formulas(cli, table):
    save(table.assign(y=np.where(table.y, "=up", "down")))
    cli(f"fit t.csv {FIT}")
    ids = ["007", "NA", "1.50", "-3", "", "=1+1", "@a", "-2+3", "+b"]
    save(table.iloc[:9, ::-1].drop(columns=["y", "site"]).assign(**{"=id": ids}))
    written = read(cli("predict model t.csv"))
    assert list(written) == ["'=id", "prediction", "probability_=up", "probability_down"]
    assert list(written["'=id"]) == [*ids[:5], *(f"'{text}" for text in ids[5:])]
    assert set(written.prediction) == {"'=up", "down"}
    assert read(cli("predict model t.csv --keep")).columns[0] == "prediction"


def test_predict_refuses_a_table_that_does_not_match(cli, table):
    save(table)
    cli(f"fit t.csv {FIT}")
    for changed, message in [
        (table.drop(columns="day"), "no column 'day'"),
        (table.assign(size="big"), "has 'big' in data row 1"),
        (table.assign(prediction=1), "already has 'prediction'"),
    ]:
        save(changed)
        assert message in cli("predict model t.csv --out p.csv", status=1).err
        assert not Path("p.csv").exists()


def test_predict_takes_a_model_saved_in_python(cli, table):
    forest = fitted(table, gpuirf.InvariantRandomForestRegressor)
    gpuirf.save(forest, "model")
    save(table)
    expected = forest.predict(table.drop(columns=["y", "site"]))
    written = read(cli("predict model t.csv"))
    np.testing.assert_array_equal(written.prediction.astype(float), expected)

    gpuirf.save(forest.fit(table[["size"]].to_numpy(), table.y, env=table.site), "model")
    assert "without column names" in cli("predict model t.csv", status=1).err

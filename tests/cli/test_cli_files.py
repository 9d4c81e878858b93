"""No row is lost, no identifier is changed, and a model remembers how its table was read."""

import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuirf
from tests.helpers import assert_same_forest

from .tables import FIT, fitted, grouped, read, save


def cells(text, keep=None, **options):
    Path("t.csv").write_text(text, encoding="utf-8")
    return gpuirf.read_table("t.csv", keep=keep, **options)


def shares(output):
    return list(read(output).probability_1)


@pytest.mark.parametrize(
    ("written", "numbers"),
    [
        (["4.86%", "0", "-2 %"], [4.86, 0, -2]),
        (["$1,251.46", "-$3.00", "($4.50)", "7"], [1251.46, -3, -4.5, 7]),
        (["1.251,46 €", "3,5 €", "1.000 €"], [1251.46, 3.5, 1000]),
        (["−1.5", "2.5-", "3-"], [-1.5, -2.5, -3]),
        (["₹12,34,567", "₹5"], [1234567, 5]),
        (["1,234,567", "12,34,567", "1,000"], [1234567, 1234567, 1000]),
        (["1'234.5", "1 000"], [1234.5, 1000]),
        (["0,125", "1,125"], [0.125, 1.125]),
        (["TRUE ", "false"], [1, 0]),
    ],
)
def test_numbers_as_they_are_shown(written, numbers):
    assert list(cells("a\tb\n" + "".join(f"{text}\t1\n" for text in written)).a) == numbers


def test_one_column_settles_the_decimal_mark_of_another():
    assert list(cells("a;b\n1.234;2,5\n999;3\n").a) == [1234, 999]
    assert list(cells("a;b\n1,234;2.5\n999;3\n").a) == [1234, 999]
    with pytest.raises(ValueError, match=r"'1.200' in data row 1.*decimal='.' or decimal=','"):
        cells("a;b\n1.200;2\n999;3\n")
    for decimal, number in (".", 1.2), (",", 1200):
        assert list(cells("a;b\n1.200;2\n999;3\n", decimal=decimal).a) == [number, 999]
    with pytest.raises(ValueError, match=r"'a' has '2,5'.*Use one mark"):
        cells("a;b\n2,5;0.12345\n")


def test_every_unreadable_column_is_named_at_once():
    with pytest.raises(ValueError, match=r"'a' has 'ten'.*'b' has 'n\.d\.'.*'c' has '1/2/2020'"):
        cells("a,b,c\n1,$2,1/2/2020\n2,$3,1/3/2020\nten,n.d.,1/4/2020\n")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "day",
    [
        *("%d/%m/%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"),
        *("%d/%b/%Y", "%b-%d-%Y", "%d%b%Y", "%B %dth, %Y", "%Y-%b-%d", "%a %d. %B %Y"),
    ],
)
def test_dates_come_back_from_any_spelling(day, seed):
    time, unit = [("", "D"), (" %H:%M", "min"), (" %I:%M:%S %p", "s")][seed]
    seconds = np.random.default_rng(seed).integers(0, 17 * 10**8, 40)
    dates = pd.Series(pd.to_datetime(seconds, unit="s", utc=True)).dt.floor(unit)
    text = pd.DataFrame({"a": dates.dt.strftime(day + time), "b": 1}).to_csv(index=False)
    assert list(cells(text).a) == list(dates)


@pytest.mark.parametrize(
    "form",
    [
        *("%d%b%Y:%H:%M:%S", "%d%b%y:%H:%M:%S", "%d/%b/%Y:%H:%M:%S %z"),
        *("%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%B %d, %Y at %I:%M:%S %p"),
    ],
)
def test_a_time_may_be_joined_to_its_day_in_other_ways(form):
    seconds = np.random.default_rng(0).integers(0, 17 * 10**8, 100)
    dates = pd.Series(pd.to_datetime(seconds, unit="s", utc=True))
    text = pd.DataFrame({"a": dates.dt.strftime(form).str.upper(), "b": 1}).to_csv(index=False)
    assert list(cells(text).a) == list(dates)


def test_a_date_format_also_orders_columns_of_other_forms():
    table = cells("a,b,c\n01/02/2020,1.2.2020 0:00,2020-02-01\n", date_format="%d/%m/%Y")
    assert list(table.iloc[0]) == [pd.Timestamp("2020-02-01", tz="UTC")] * 3


def test_a_short_year_that_may_come_first_is_refused():
    with pytest.raises(ValueError, match=r"day first and year first.*'%d.%m.%y' or .*'%y.%m.%d'"):
        cells("a,b\n13.02.20,1\n")
    assert cells("a,b\n13.02.20,1\n", date_format="%d.%m.%y").a[0].year == 2020


def test_names_that_differ_only_by_case_stay_apart():
    assert list(cells("A,a\n1,2\n").a) == [2]
    with pytest.raises(ValueError, match="Which is meant"):
        cells("A,\uff21\n1,2\n", ["a"])


@pytest.mark.parametrize(
    "text",
    ["a;Price, EUR\n1,5;2,5\n3,5;4\n", "a,P(y|x)\n1.5,x|y\n3.5,z\n", "a;b;c\n1.5;2\n3.5;2;1\n"],
)
def test_other_marks_do_not_hide_the_separator(text):
    assert list(cells(text).a) == [1.5, 3.5]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_no_title_takes_a_row_with_it(end):
    rng = np.random.default_rng(0)
    for _ in range(15):
        title = rng.choice(["", "Report", "a,,", ",,", '"x\ny"', "1;2;3;4,5,6,7"], rng.integers(5))
        table = cells(end.join([*title, "a,b,c", "1,2,3", "4,5,6"]), list("abc"))
        assert table.values.tolist() == [[1, 2, 3], [4, 5, 6]], title


@pytest.mark.parametrize(
    ("footer", "words"),
    [("Summe,21,", "sums of 'b'"), ("Grand Total,3.5,y", "a total"), ("Source", "a note")],
)
def test_a_footer_is_refused(footer, words):
    rows = "".join(f"x,{i},y\n" for i in range(1, 7))
    with pytest.raises(ValueError, match=f"Data row 7, the last.*{words}.*Remove it"):
        cells(f"a,b,c\n{rows}{footer}")
    assert len(cells(f"a,b,c\n{footer}\n{rows}")) == 7


def test_no_line_under_the_header_is_a_comment():
    assert list(cells("# by hand\na,b\n#x,1\n'y,2\nz',3\n", ["a"]).a) == ["#x", "'y", "z'"]


@pytest.mark.parametrize(("first", "last"), [(11, 70), (11, 12), (0, 5)])
@pytest.mark.parametrize("sep", [",", ";"])
def test_stray_quotes_do_not_swallow_rows(cli, table, first, last, sep):
    lines = table.drop(columns="région").assign(note="a").to_csv(index=False, sep=sep).split()
    lines[first] = f'{sep}"'.join(lines[first].rsplit(sep, 1))
    lines[last] += '"'
    Path("t.csv").write_text("\n".join(lines))
    error = cli(f"fit t.csv {FIT}", status=1).err
    assert f"One cell took {last - first + 1} lines" in error
    assert ("data row 11, column 'note'" if first else "the header") in error
    assert f"Rows: {len(table) - last + first}" in cli(f"fit t.csv {FIT} --multiline").out


def test_prose_of_several_lines_is_a_cell(cli, table):
    save(table.assign(**{"the\nnote": np.resize(["dry,\nwarm", "wet\n\nand cold"], len(table))}))
    output = cli(f"fit t.csv {FIT}")
    assert ("Rows: 90" in output.out, output.err) == (True, "")


@pytest.mark.parametrize("kind", [pa.int64(), pa.uint64()])
def test_long_identifiers_survive_a_gap_in_parquet(cli, table, kind):
    ids = [None, *(2**62 + i for i in range(1, len(table)))]
    pq.write_table(pa.table(table).append_column("id", pa.array(ids, kind)), "t.parquet")
    cli(f"fit t.parquet {FIT} --drop id --na-values -1")
    cli("predict model t.parquet --keep id --out p.parquet")
    assert pq.read_table("p.parquet")["id"].equals(pa.chunked_array([ids], kind))
    assert list(read(cli("predict model t.parquet --keep id")).id) == ["", *map(str, ids[1:])]


def test_gaps_in_parquets_whole_numbers_and_durations_are_missing_values(cli, table):
    table = table.assign(size=table["size"].round(), wait=table.day.diff())
    gaps = table.astype(dict.fromkeys(["size", "site", "y"], "Int64"))
    gaps.loc[0, "y"], gaps.loc[1, "site"] = None, None
    pq.write_table(pa.table(gaps).replace_schema_metadata(), "t.parquet")
    cli(f"fit t.parquet {FIT}")
    assert_same_forest(gpuirf.load("model"), fitted(table[2:]))
    cli(f"fit t.parquet {FIT} --target size --task regression")


@pytest.mark.parametrize(
    ("written", "envs"),
    [
        (["2020.1", "2020.10", "2020.2"], ["2020.1", "2020.10", "2020.2"]),
        (["007", "07", "7"], ["007", "07", "7"]),
        ([str(10**17), str(10**17 + 1), ""], [str(10**17), str(10**17 + 1)]),
        (["0.25", "0.5", "10"], [0.25, 0.5, 10.0]),
        (["2020", "2020.0", "2021"], [2020, 2021]),
    ],
)
def test_environments_keep_their_names(cli, table, written, envs):
    save(table.assign(site=np.resize(written, len(table))))
    cli(f"fit t.csv {FIT}")
    assert repr(gpuirf.load("model").envs_.tolist()) == repr(envs)


def test_classes_keep_their_leading_zeros(cli, table):
    save(table.assign(y=np.where(table.y, "01", "02")))
    cli(f"fit t.csv {FIT}")
    assert set(read(cli("predict model t.csv")).prediction) == {"01", "02"}


@pytest.mark.parametrize("name", ["t*.csv", "t[1].csv", "~", "file:t1.csv"])
def test_a_path_is_only_a_path(cli, table, name):
    table[:30].to_csv("t1.csv", index=False)
    Path(name).write_text(table.to_csv(index=False), encoding="utf-8")
    assert "Rows: 90" in cli(f"fit {name} {FIT}").out


@pytest.mark.parametrize("mark", ["-200", "-200,0"])
def test_a_model_remembers_its_missing_values(cli, table, mark):
    table.loc[table["size"].isna(), "y"] = 1
    save(table, sep=";", decimal=",", na_rep="-200,0")
    cli(f"fit t.csv {FIT} --na-values={mark}")
    assert_same_forest(gpuirf.load("model"), fitted(table))
    expected = shares(cli(f"predict model t.csv --na-values={mark}"))
    assert shares(cli("predict model t.csv")) == expected
    assert shares(cli("predict model t.csv --forget-reading")) != expected
    save(table, na_rep="-200.00")
    assert shares(cli("predict model t.csv --na-values ?")) == expected


def test_a_model_settles_what_one_row_leaves_open(cli, table):
    table["size"] = table["size"].round()
    options = {"sep": ";", "date_format": "%d/%m/%Y"}
    save(table, float_format=grouped(".", ","), **options)
    cli(f"fit t.csv {FIT}")
    expected = shares(cli("predict model t.csv"))
    for row in table.index[(table.day.dt.day <= 12) & (table["size"] > 1000)][:4]:
        save(table.loc[[row]], float_format=lambda v: f"{v / 1000:.3f}", **options)
        assert shares(cli("predict model t.csv")) == [expected[row]]
    assert "both day first" in cli("predict model t.csv --forget-reading --decimal ,", 1).err


def test_a_model_remembers_a_rare_separator_and_no_header(cli, table):
    save(table, sep="~", header=False, edit=lambda text: "Report\n" + text)
    cli(f"fit t.csv {FIT} --sep ~ --skip-rows 1 --no-header --target 6 --env 5")
    assert "--skip-rows 0" in cli("predict model t.csv", 1).err
    output = cli("predict model t.csv --skip-rows 1")
    assert len(shares(output)) == len(table)
    save(table, header=False)
    assert shares(cli("predict model t.csv --skip-rows 0")) == shares(output)


def test_the_encoding_of_the_fit_is_suggested(cli, table):
    save(table, encoding="cp1252")
    cli(f"fit t.csv {FIT} --encoding cp1252")
    assert "--encoding cp1252, which the model" in cli("predict model t.csv", status=1).err


def test_a_changed_unit_is_refused(cli, table):
    save(table, float_format="%.2f%%")
    cli(f"fit t.csv {FIT}")
    assert cli("predict model t.csv").err == ""
    save(table)
    assert "'size' had % and has none" in cli("predict model t.csv", 1).err


def test_a_replaced_file_keeps_its_mode(cli, table):
    save(table)
    for name, line in ("model", f"fit t.csv {FIT}"), ("p.gz", "predict model t.csv --out p.gz"):
        Path(name).touch(0o600)
        cli(line)
        assert stat.S_IMODE(Path(name).stat().st_mode) == 0o600
    assert len(pd.read_csv("p.gz")) == len(table)


@pytest.mark.slow
def test_sigterm_during_a_save_leaves_nothing(table):
    save(table)
    script = (
        "import signal, sys, numpy, gpuirf._cli;"
        "numpy.lib.format.write_array = lambda *_: signal.raise_signal(signal.SIGTERM);"
        "gpuirf._cli.main(sys.argv[1:])"
    )
    done = subprocess.run([sys.executable, "-c", script, "fit", "t.csv", *FIT.split()])
    assert done.returncode == -signal.SIGTERM
    assert list(Path().iterdir()) == [Path("t.csv")]

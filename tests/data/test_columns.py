"""X in every container, and columns of every type."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from gpuirf import InvariantRandomForestClassifier
from tests.helpers import assert_same_forest, make_table

NAN, DAY = np.nan, 86400.0
X, y, env = make_table(n_rows=120)
NAMED = pd.DataFrame(X, columns=list("abcd"))


def small(**parameters):
    return InvariantRandomForestClassifier(3, max_depth=3, random_state=0, **parameters)


def plain(forest_class=InvariantRandomForestClassifier, **parameters):
    return forest_class(
        1, invariance_penalty=0, min_samples_env=0, bootstrap=False, random_state=0, **parameters
    )


def five(frame):
    """As many copies as it takes for a label to be kept."""
    return pd.concat([frame] * 5)


DATES = [dt.date(1970, 1, 2), None, dt.date(1969, 12, 31)]
TIMES = [dt.time(1), None, dt.time(0, 0, 30)]
SPANS = [dt.timedelta(days=2), None, dt.timedelta(hours=-1)]
IN_TOKYO = pd.to_datetime(DATES).tz_localize("Asia/Tokyo")
COLUMNS = {
    "Int64": (pd.Series([3, None, -1], dtype="Int64"), [3, NAN, -1]),
    "Float64": (pd.Series([0.5, None, -np.inf], dtype="Float64"), [0.5, NAN, -np.inf]),
    "boolean": (pd.Series([True, None, False], dtype="boolean"), [1, NAN, 0]),
    "bool": (pd.Series([True, True, False]), [1, 1, 0]),
    "objects": (pd.Series([1, pd.NA, 2.5], dtype=object), [1, NAN, 2.5]),
    "decimals": (pd.Series([Decimal("1.5"), None, Decimal(2)]), [1.5, NAN, 2]),
    "sparse": (pd.Series(pd.arrays.SparseArray([1, NAN, 2])), [1, NAN, 2]),
    "dates": (pd.Series(DATES), [DAY, NAN, -DAY]),
    "seconds": (pd.Series(np.array(DATES, "M8[s]")), [DAY, NAN, -DAY]),
    "nanoseconds": (pd.Series(np.array(DATES, "M8[ns]")), [DAY, NAN, -DAY]),
    "time zone": (pd.Series(IN_TOKYO), [DAY - 9 * 3600, NAN, -DAY - 9 * 3600]),
    "periods": (pd.Series(pd.PeriodIndex(DATES, freq="M")), [0, NAN, -31 * DAY]),
    "arrow dates": (pd.Series(DATES, dtype=pd.ArrowDtype(pa.date32())), [DAY, NAN, -DAY]),
    "durations": (pd.Series(SPANS), [2 * DAY, NAN, -3600]),
    "duration objects": (pd.Series(SPANS, dtype=object), [2 * DAY, NAN, -3600]),
    "times": (pd.Series(TIMES), [3600, NAN, 30]),
    "ISO text": (pd.Series(["1970-01-02", "", "1969-12-31T02:00+02:00"]), [DAY, NAN, -DAY]),
    "ISO months": (pd.Series(["1970-01", None, "1969-12"]), [0, NAN, -31 * DAY]),
    "empty text": (pd.Series(["a", "", "b"]), [1, NAN, 0]),
    "text": (pd.Series(["a", None, "b"]), [1, NAN, 0]),
    "category": (pd.Series([7, None, 9], dtype="category"), [1, NAN, 0]),
    "ordered": (pd.Series(pd.Categorical(["a", None, "b"], ordered=True)), [0, NAN, 1]),
    "polars integers": (pl.Series([3, None, -1]), [3, NAN, -1]),
    "polars decimals": (pl.Series([3, None, -1], dtype=pl.Decimal(9, 2)), [3, NAN, -1]),
    "polars booleans": (pl.Series([True, None, False]), [1, NAN, 0]),
    "polars dates": (pl.Series(DATES), [DAY, NAN, -DAY]),
    "polars times": (pl.Series(TIMES), [3600, NAN, 30]),
    "polars durations": (pl.Series(SPANS), [2 * DAY, NAN, -3600]),
    "polars text": (pl.Series(["a", None, "b"]), [1, NAN, 0]),
    "polars category": (pl.Series(["7", None, "9"], dtype=pl.Categorical), [1, NAN, 0]),
    "polars enum": (pl.Series(["a", None, "b"], dtype=pl.Enum(["a", "b"])), [0, NAN, 1]),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_becomes_these_numbers(kind):
    column, numbers = COLUMNS[kind]
    frame = column.to_frame("c")
    forest = plain().fit(frame[[0, 1, 2] * 5] if "polars" in kind else five(frame), [1, 1, 0] * 5)
    np.testing.assert_array_equal(forest.encode(frame)[:, 0], numbers)
    assert forest.predict(frame).tolist() == [1, 1, 0]
    assert np.isnan(forest.encode(pd.DataFrame({"c": [None]}))).all()


def test_a_mixed_table_reads_the_same_from_pandas_polars_and_lists():
    columns = {
        "x": X[:, 0].tolist(),
        "word": np.array(["a", "b", "c", None])[np.arange(120) % 7 % 4].tolist(),
        "day": [dt.date(2020, 1, 1 + i % 28) for i in range(120)],
    }
    tables = pd.DataFrame(columns), pl.DataFrame(columns), list(zip(*columns.values(), strict=True))
    first, *others = (small().fit(table, y, env=env) for table in tables)
    for other, table in zip(others, tables[1:], strict=True):
        assert_same_forest(first, other)
        np.testing.assert_array_equal(other.encode(table), first.encode(tables[0]))


def test_categories_match_by_value_and_an_unseen_one_is_missing():
    forest = plain().fit(five(pd.DataFrame({"c": pd.Categorical([7, 8, 9])})), [1, 0, 1] * 5)
    for column in (pd.Categorical([9, 5, 8], [9, 8, 5]), [9.0, NAN, 8.0], ["9", "new", "8"]):
        np.testing.assert_array_equal(forest.encode(pd.DataFrame({"c": column})).T, [[2, NAN, 0]])


@pytest.mark.parametrize(
    ("values", "example"),
    [(["1,5", "2,5", "3,5"], "1,5"), (["1", "?", "3"], r"\?"), ([1.5, "n/a", 3], "n/a")],
)
def test_numbers_held_as_text_are_refused_unless_categorical(values, example):
    frame = pd.DataFrame({"price": values})
    with pytest.raises(ValueError, match=rf"'price'.*'{example}'.*to_numeric.*category"):
        plain().fit(frame, [0, 1, 0])
    frame = frame.astype("category")
    assert plain().fit(five(frame), [0, 1, 0] * 5).predict(frame).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("at_fit", "later", "message"),
    [
        ([1.0, 2.0], ["1", "?"], r"'c' held a number.*'\?'.*to_numeric"),
        (
            pd.to_datetime(["2020", "2021"]),
            ["2020-01-01", "1/2/2020"],
            "a date.*'1/2/2020'.*to_datet",
        ),
        (pd.to_datetime(["2020", "2021"]), [1.6e9], "'c' held a date"),
    ],
)
def test_a_column_that_changed_its_kind_is_refused(at_fit, later, message):
    forest = plain().fit(pd.DataFrame({"c": at_fit}), [0, 1])
    with pytest.raises(ValueError, match=message):
        forest.predict(pd.DataFrame({"c": later}))


@pytest.mark.parametrize(
    "labels",
    [
        list("abcd"),
        ["a", 1, 2.5, "d"],
        [3, 0, 2, 1],
        pd.MultiIndex.from_product([["a", "b"], ["c", "d"]]),
    ],
    ids=["text", "mixed", "numbers", "tuples"],
)
def test_reordered_columns_give_the_same_result(labels):
    frame = pd.DataFrame(X, columns=labels)
    forest = small().fit(frame, y, env=env)
    np.testing.assert_array_equal(forest.encode(frame.iloc[:, [1, 3, 2, 0]]), X)


def test_reordered_columns_without_names_are_refused():
    forest = small().fit(pd.DataFrame(X), y, env=env)
    assert not hasattr(forest, "feature_names_in_")
    with pytest.raises(ValueError, match=r"\[1, 0, 2, 3\], are out of order"):
        forest.predict(pd.DataFrame(X)[[1, 0, 2, 3]])


def test_other_columns_are_refused_by_name():
    forest = small().fit(NAMED, y, env=env)
    with pytest.raises(ValueError, match=r"(?s)unseen.*- e\n.*missing.*- d"):
        forest.predict(NAMED.rename(columns={"d": "e"}))
    with pytest.warns(UserWarning, match="valid feature names"):
        np.testing.assert_array_equal(forest.encode(X), X)


def test_a_refit_forgets_the_names():
    assert not hasattr(small().fit(NAMED, y, env=env).fit(X, y, env=env), "feature_names_in_")


def test_encode_returns_a_copy():
    assert not np.shares_memory(small().fit(X, y, env=env).encode(X), X)


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (X[:, 0], ValueError, "Expected 2D"),
        (X[:, :, None], ValueError, "dim 3"),
        (X[:0], ValueError, "0 sample"),
        (NAMED[[]], ValueError, "at least one row and one feature"),
        (X * 1j, ValueError, "Complex"),
        (NAMED * 1j, ValueError, "Complex.*'a'"),
        (NAMED[["a", "b", "a"]], ValueError, r"more than one column named \['a'\]"),
        (NAMED.set_axis([1, "1", 2, 3], axis=1), ValueError, "more than one column"),
        (NAMED.assign(e=[[1]] * 120), TypeError, "column 'e'"),
        ("rows.csv", TypeError, "X is a str"),
        (NAMED.to_dict(), TypeError, "X is a dict"),
        (NAMED.to_records(), TypeError, "X is a recarray"),
        (pl.DataFrame(X).lazy(), TypeError, "X is a LazyFrame"),
        (np.broadcast_to(0.0, (2**31, 1)), ValueError, "2,147,483,648 rows; the limit"),
        (np.broadcast_to(0.0, (120, 2**20 + 1)), ValueError, "1,048,577 columns; the limit"),
        (sparse.coo_array((2**15, 2**15)), ValueError, "sparse.*toarray"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused(table, error, message):
    with pytest.raises(error, match=message):
        small().fit(table, y, env=env)


def test_too_many_categories_are_refused():
    ids = np.arange(1_000_001)
    with pytest.raises(ValueError, match="'id' has 1,000,001 categories; the limit"):
        plain().fit(pd.DataFrame({"id": pd.Categorical(ids)}), ids % 2)

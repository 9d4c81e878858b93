"""The same values give the same model in any dtype, and a column that misleads is pointed out."""

import datetime as dt
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.feature_selection import RFE, SelectFromModel

from gpuirf import InvariantRandomForestClassifier
from tests.helpers import assert_same_forest

pytestmark = pytest.mark.filterwarnings("error")
N = 200
Y = np.arange(N) % 2
GRADES = list("ABCDE")


def plain(**parameters):
    return InvariantRandomForestClassifier(
        2, invariance_penalty=0, min_samples_env=0, max_features=None, random_state=0, **parameters
    )


def one(column):
    return pd.DataFrame({"c": column})


def in_arrow(*types):
    return [lambda v, t=t: pd.arrays.ArrowExtensionArray(pa.array(v).cast(t)) for t in types]


def in_pandas(*dtypes):
    return [lambda v, d=d: pd.Series(v, dtype=d) for d in dtypes]


def objects(*converters):
    """The values take the converters in turn."""

    def wrap(values):
        turns = zip(values, converters * len(values), strict=False)
        return pd.Series([None if v is None else convert(v) for v, convert in turns], dtype=object)

    return wrap


def in_tokyo(values):
    return pd.to_datetime(values, utc=True).tz_convert("Asia/Tokyo")


ARROW_WORDS = pa.dictionary(pa.int32(), pa.string())
# By column: how a value is made from a whole number, and the ways to hold a list of them.
KINDS = {
    "count": (int, [*in_pandas("Int8", "UInt64", "f4", "Sparse[float]"), *in_arrow("int16")]),
    "price": (
        lambda i: i / 4,
        [*in_pandas("Float32", object), *in_arrow("float32", pa.decimal128(9, 2))],
    ),
    "mixed": (float, [objects(Decimal, int, float), objects(Fraction, np.float32, np.int8)]),
    "flag": (lambda i: i % 2 == 0, [*in_pandas("boolean", "f8"), objects(bool, int, np.bool_)]),
    "time": (
        lambda i: dt.datetime(2020, 1, 1) + dt.timedelta(milliseconds=1_234_567 * i),
        [*in_pandas("M8[ms]", "M8[ns]", object), *in_arrow(pa.timestamp("ns")), in_tokyo],
    ),
    "day": (
        lambda i: dt.date(1969, 12, 1) + dt.timedelta(i),
        [
            *in_pandas("M8[s]", "period[D]"),
            *in_arrow("date32", "date64"),
            objects(pd.Timestamp, np.datetime64, lambda v: v),
        ],
    ),
    "wait": (
        lambda i: dt.timedelta(seconds=i / 8),
        [*in_pandas("m8[ms]", "m8[ns]"), *in_arrow("duration[us]"), objects(np.timedelta64)],
    ),
    "clock": (lambda i: dt.time(i % 24, i), in_arrow("time64[us]", "time32[s]")),
    "word": (
        lambda i: f"wörd {i}",
        [
            *in_pandas(object, "string[python]", "string[pyarrow]", "category"),
            *in_arrow("large_string", "binary", ARROW_WORDS),
        ],
    ),
    "code": (
        lambda i: i,
        [lambda v, to=to: objects(to)(v).astype("category") for to in (int, float, str, Decimal)],
    ),
    "grade": (
        lambda i: GRADES[::-1][i % 4],
        [
            lambda v: pd.Categorical(v, GRADES[::-1], ordered=True),
            lambda v: pd.arrays.ArrowExtensionArray(
                pa.array(pd.Categorical(v, GRADES[::-1], ordered=True))
            ),
        ],
    ),
}


@pytest.mark.parametrize("seed", [0, 1, pytest.param(2, marks=pytest.mark.slow)])
def test_one_table_in_many_dtypes_gives_one_answer(seed):
    rng = np.random.default_rng(seed)
    values = {
        name: [None if i < 0 else make(i) for i in rng.integers(-3, 40, N).tolist()]
        for name, (make, _) in KINDS.items()
    }
    tables = [
        pd.DataFrame({name: ways[k % len(ways)](values[name]) for name, (_, ways) in KINDS.items()})
        for k in range(7)
    ]
    typed = pl.DataFrame(values).with_columns(
        pl.col("code").cast(pl.String).cast(pl.Categorical),
        pl.col("grade").cast(pl.Enum(GRADES[::-1])),
    )
    narrow = {"count": pl.UInt8, "price": pl.Decimal(9, 2), "word": pl.Categorical}
    arrow = pa.table(values | {name: tables[0][name] for name in ("code", "grade")})
    tables += [typed, typed.cast(narrow), arrow, arrow.to_batches()[0]]

    y = rng.integers(2 + seed, size=N)
    first = plain().fit(tables[0], y)
    for table in tables[1:]:
        assert_same_forest(plain().fit(table, y), first)
        np.testing.assert_array_equal(first.encode(table), first.encode(tables[0]))


def test_decimals_after_fillna_are_numbers():
    X = one([Decimal("1.5"), None, Decimal(3)]).fillna(0)
    assert plain().fit(X, [0, 1, 0]).encode(X)[:, 0].tolist() == [1.5, 0, 3]


def test_masked_dates_are_dates():
    X = np.ma.masked_array(np.array([[0], [1], [2]], "M8[D]").astype("M8[ns]"), [0, 1, 0])
    np.testing.assert_array_equal(plain().fit(X, [0, 1, 0]).encode(X).T, [[0, np.nan, 172800]])


@pytest.mark.parametrize(
    ("at_fit", "later"),
    [
        ([False, True], [0.0, 1.0]),
        ([0, 1], [False, True]),
        ([1.5, 2.0], [Decimal("1.50"), Decimal("2.00")]),
        (pd.to_datetime(["2020", "2021"]), [dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
    ],
)
def test_a_category_is_found_in_another_dtype(at_fit, later):
    model = plain().fit(one(pd.Categorical([*at_fit] * 5)), [0, 1] * 5)
    assert model.encode(one(later))[:, 0].tolist() == [0, 1]


WORDS = pd.Series(["red", "green", "blue", "dark red"] * (N // 4))


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (["pink"] * 5, "in 5 of 5 rows"),
        (WORDS.str.upper(), "'RED' was 'red'.*Spell the labels alike"),
        (WORDS.replace("red", "rouge"), "in 50 of 200 rows, such as 'rouge'.*same column"),
    ],
)
def test_labels_that_changed_are_pointed_out(later, message):
    model = plain().fit(one(WORDS), Y)
    with pytest.warns(UserWarning, match=f"Column 'c'.*{message}"):
        model.predict(one(later))


def test_a_few_new_labels_are_ordinary():
    model = plain().fit(one(WORDS), Y)
    for later in ["pink"], [2.0], ["Red ", "7"] * 10 + WORDS.tolist(), [None] * 20, [""] * 20:
        assert np.isnan(model.encode(one(later))[0, 0])


def test_codes_in_place_of_labels_are_refused():
    with pytest.raises(ValueError, match=r"Column 'c'.*not their codes"):
        plain().fit(one(WORDS), Y).predict(one(pd.factorize(WORDS)[0]))


def test_rare_and_unseen_labels_share_a_pool_and_only_new_ones_are_warned_of():
    words = one([*(f"w{i // 4}" for i in range(60)), *[None] * 20, *WORDS[:120]])
    model = plain(bootstrap=False).fit(words, np.arange(N) < 60)
    assert model.predict(words[:60]).all()
    assert model.predict(one(["w3", "new", None, "", "red"])).tolist() == [1, 1, 0, 0, 0]
    with pytest.warns(UserWarning, match="never saw in 120 of 180 rows.*count as rare labels"):
        model.predict(one(words["c"].str.replace("e", "E")))


@pytest.mark.parametrize("declared", [GRADES, GRADES[:4]])
def test_a_grade_that_no_row_had_acts_as_its_neighbour(declared):
    grades = pd.Categorical(GRADES[:4] * 50, declared, ordered=True)
    model = plain(monotonic_cst=[1]).fit(one(grades), grades == "D")
    later = one(pd.Categorical(GRADES, ordered=True))
    assert model.predict(later).tolist() == [False, False, False, True, True]
    with pytest.warns(UserWarning, match="'c' now declares the order"):
        model.predict(one(pd.Categorical(["A"], GRADES[::-1], ordered=True)))


DAYS = pd.Series(pd.date_range("2020", periods=N, freq="25h"))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"u{i}" for i in range(N)], "identifier.*Drop"),
        (pd.Categorical(range(N)), "identifier.*Drop"),
        (np.random.default_rng(0).permutation(2 * N)[:N] + 10**6, "identifier.*Drop"),
        (np.arange(float(N)), "identifier.*Drop"),
    ],
)
def test_identifiers_are_pointed_out(column, message):
    with pytest.warns(UserWarning, match=f"Column 'c'.*{message}"):
        plain().fit(one(column).assign(x=Y), Y)


@pytest.mark.parametrize("form", ["%d.%m.%Y %H:%M", "%m/%d/%y", "%B %d, %Y", "%b %Y", "%H:%M:%S"])
def test_dates_as_text_are_refused_unless_they_are_iso_8601(form):
    with pytest.raises(ValueError, match=r"Column 'c'.*as text.*to_datetime.*category"):
        plain().fit(one(DAYS.dt.strftime(form)), Y)
    assert_same_forest(plain().fit(one(DAYS.astype(str)), Y), plain().fit(one(DAYS), Y))


def test_numbers_that_floats_cannot_tell_apart_are_refused():
    with pytest.raises(ValueError, match=r"Column 'c'.*become equal"):
        plain().fit(one(2**60 + np.arange(N)), Y)


def test_measurements_that_never_repeat_are_no_identifiers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"cents": rng.integers(10**8, size=N), "x": rng.random(N), "day": DAYS})
    assert (X.nunique() == N).all()
    assert plain().fit(X, Y).n_features_in_ == 3


def test_feature_selectors_are_told_how_to_pass_environments():
    X = pd.DataFrame({"site": np.arange(N) // 100, "noise": np.arange(N) // 2 % 3, "signal": Y})
    with pytest.raises(ValueError, match=r"env_column='site'.*fit\(X, y, env="):
        SelectFromModel(plain(env_column="site")).fit(X, Y)
    fitted = plain(env_column="site").fit(X, Y)
    with pytest.raises(ValueError, match="one importance fewer"):
        SelectFromModel(fitted, prefit=True).get_support()
    with pytest.raises(ValueError, match=r"env_column='site'.*RFE.*fit\(X, y, env="):
        RFE(plain(env_column="site")).fit(X, Y)
    for selector in SelectFromModel(plain()), RFE(plain()):
        selector.fit(X.drop(columns="site"), Y, env=X["site"])
        assert selector.get_feature_names_out().tolist() == ["signal"]

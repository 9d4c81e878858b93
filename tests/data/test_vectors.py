"""Targets and environments: the types they come in, and the ones that are refused."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gpuirf import InvariantRandomForestClassifier, InvariantRandomForestRegressor
from gpuirf._data.vectors import encode_classes, encode_environments
from tests.helpers import FORESTS, assert_same_forest, make_table, table_for

X, y, env = make_table(n_rows=90)
WORDS = np.array(["east", "north", "south"])
FRAME = pd.DataFrame(X, columns=list("abcd"), index=np.arange(90) // 2).assign(site=WORDS[env])


def small(**parameters):
    return InvariantRandomForestClassifier(3, max_depth=3, random_state=0, **parameters)


ENVS = {
    "floats": env / 2,
    "big-endian": env.astype(">i4"),
    "strings": WORDS[env],
    "variable-width strings": WORDS[env].astype("T"),
    "list": WORDS[env].tolist(),
    "column": env[:, None],
    "series": pd.Series(WORDS[env], index=np.arange(90)[::-1]),
    "nullable": pd.array(env, dtype="Int64"),
    "categorical": pd.Categorical(WORDS[env], ["unused", *WORDS]),
    "datetime64": env.astype("M8[Y]"),
    "dates": [dt.date(2020, 1 + e, 1) for e in env.tolist()],
    "time zone": pd.to_datetime(env, unit="D", utc=True),
    "periods": pd.PeriodIndex([f"2020Q{e + 1}" for e in env], freq="Q"),
    "intervals": pd.cut(env, 3),
    "tuples": [(e // 2, WORDS[e]) for e in env],
    "polars": pl.Series(WORDS[env]),
    "polars categories": pl.Series(WORDS[env], dtype=pl.Categorical),
}


@pytest.mark.parametrize("kind", ENVS)
def test_env_takes_labels_of_any_ordinary_type(kind):
    forest = small().fit(X, y, env=ENVS[kind])
    assert_same_forest(forest, small().fit(X, y, env=env))
    labels = list(ENVS[kind])
    assert all(forest.envs_[e] == label for e, label in zip(env, labels, strict=True))


@pytest.mark.parametrize(
    "wrap",
    [
        pl.Series,
        pa.array,
        lambda a: pa.chunked_array([a[:40], a[40:]]),
        lambda a: pa.array(a).dictionary_encode(),
        lambda a: pa.table({"only": a}),
        lambda a: pl.DataFrame({"only": a}),
        lambda a: [Decimal(v) for v in a.tolist()],
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_vectors_come_from_any_library(wrap):
    forest = small().fit(X, wrap(y), wrap(env + y), env=wrap(env))
    assert_same_forest(forest, small().fit(X, y, env + y, env=env))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "i8", "u8"])
@pytest.mark.parametrize("span", [1, 3, 200, 65_535, 65_536])
def test_whole_labels_are_numbered_in_sorted_order(dtype, span):
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    span, rng = min(span, high - low), np.random.default_rng(span)
    for start in low, high - span:
        steps = [0, span, *rng.integers(span, size=20).tolist()]
        labels = np.array([start + step for step in steps], dtype)[rng.integers(1, 22, 30_000)]
        labels[1] = start  # in one row only
        expected, inverse = np.unique(labels, return_inverse=True)
        for encode in encode_classes, encode_environments:
            found, codes = encode(labels)
            np.testing.assert_array_equal(found, expected, strict=True)
            np.testing.assert_array_equal(codes, inverse)
            assert codes.itemsize == 2


@pytest.mark.parametrize("frame", [FRAME, pl.DataFrame(FRAME.to_dict("list"))], ids=["pd", "pl"])
def test_env_column_is_no_feature_and_is_optional_at_prediction(frame):
    forest = small(env_column="site").fit(frame, y)
    assert_same_forest(forest, small().fit(X, y, env=env))
    assert forest.envs_.tolist() == WORDS.tolist()
    assert forest.feature_names_in_.tolist() == list("abcd")
    assert forest.n_features_in_ == 4
    for columns in (["site", *"dcba"], list("abcd")):
        np.testing.assert_array_equal(forest.encode(frame[columns]), X)


def test_env_column_may_be_a_number():
    frame = pd.DataFrame(np.column_stack([env, X]))
    forest = small(env_column=0).fit(frame, y)
    np.testing.assert_array_equal(forest.encode(frame), X)


@pytest.mark.parametrize(
    ("table", "name", "given", "message"),
    [
        (FRAME, "site", env, "Both env and env_column"),
        (X, "site", None, "needs X to be a data frame"),
        (FRAME, "year", None, "'year' is not a column.*'site'"),
        (FRAME[["site"]], "site", None, "Add a feature"),
    ],
)
def test_a_bad_env_column_is_refused(table, name, given, message):
    with pytest.raises(ValueError, match=message):
        small(env_column=name).fit(table, y, env=given)


@pytest.mark.parametrize("forest_class", FORESTS)
def test_without_environments_the_fit_is_a_plain_forest_and_warns(forest_class):
    X, y, _ = table_for(forest_class)
    with pytest.warns(UserWarning, match="single environment"):
        forest = forest_class(3, max_depth=3, random_state=0).fit(X, y)
    twin = (
        InvariantRandomForestClassifier if y.dtype.kind == "i" else InvariantRandomForestRegressor
    )
    plain = twin(3, max_depth=3, random_state=0, invariance_penalty=0, min_samples_env=0)
    assert_same_forest(forest, plain.fit(X, y))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (env[1:], "90 rows and 89 values"),
        ("site", "env_column"),
        (np.column_stack([env, env]), "cross several columns"),
        (np.where(env, env, np.nan), "env is missing.* 30 of 90"),
        (["a", None] * 45, "env is missing"),
        (["a", np.nan] * 45, "env is missing"),
        (np.array(["2020", "NaT"] * 45, "M8[D]"), "env is missing"),
        (pd.Categorical(["a", None] * 45), "env is missing"),
        (pl.Series(["a", None] * 45), "env is missing"),
        (np.ma.masked_equal(env, 0), "env is missing"),
        ([1, dt.date(2020, 1, 1)] * 45, "env holds labels that cannot be sorted"),
        (X[:, 0], "nearly all distinct"),
    ],
)
def test_a_bad_env_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        small().fit(X, y, env=given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "requires y"),
        (y[1:], "90 rows and 89 values"),
        (np.column_stack([y, y]), "Several outputs"),
        (X[:, 0], "continuous.*Use a regressor"),
        (X[:, 0].astype(object), "continuous"),
        (np.where(y, np.inf, 0), "continuous"),
        (np.where(y, np.nan, 0), "y is missing"),
        (np.ma.masked_equal(y, 0), "y is missing"),
        (["a", 1] * 45, "all whole numbers or all strings"),
    ],
)
def test_bad_classes_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        small().fit(X, given, env=env)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (WORDS[y], "y must hold numbers"),
        (y.astype("M8[D]"), "Convert it to real numbers"),
        (np.where(y, np.nan, 0), "y is missing"),
        (np.where(y, np.inf, 0), "infinity"),
        (y * 1e200, "the limit is 1e.150"),
        (y * 1e-310, "the limit is 1e-150"),
    ],
)
def test_bad_targets_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        InvariantRandomForestRegressor().fit(X, given, env=env)


def test_the_limits_on_classes_and_environments():
    rows = np.arange(2 * 65_537)
    forest = small(min_samples_env=0, backend="cpu")
    with pytest.raises(ValueError, match="4,097 classes; the limit is 4,096"):
        forest.fit(rows[:, None], rows % 4097, env=rows % 2)
    with pytest.raises(ValueError, match="65,537 distinct labels; the limit is 65,536"):
        forest.fit(rows[:, None], rows % 2, env=rows // 2)
    rows = rows[:-2]
    forest.set_params(n_estimators=1).fit(rows[:, None] % 2, rows % 2, env=rows // 2)
    assert len(forest.envs_) == 65_536
    assert forest.predict([[0], [1]]).tolist() == [0, 1]
    rows = rows[: 2 * 4096]
    forest.set_params(bootstrap=False).fit(rows[:, None] // 8190, rows // 2, env=rows % 2)
    assert forest.predict([[1]]).tolist() == [4095]

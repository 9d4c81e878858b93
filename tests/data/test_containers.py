"""Tables and labels on both backends, with no optional library needed to collect the tests."""

import numpy as np
import pandas as pd
import pytest
from pytest import importorskip
from scipy import sparse

from gpuirf import InvariantRandomForestClassifier, InvariantRandomForestRegressor
from tests.helpers import assert_same_forest, make_table

X, y, env = make_table(n_rows=90)
WORDS = np.array(["east", "north", "south"])
FRAME = pd.DataFrame(X, columns=list("abcd"), index=np.arange(90) // 2).assign(site=WORDS[env])


def small(**parameters):
    return InvariantRandomForestClassifier(3, max_depth=3, random_state=0, **parameters)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


CONTAINERS = {
    "sliced": lambda a: np.repeat(np.repeat(a, 2, axis=0), 2, axis=1)[::2, ::2],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "transposed": lambda a: a.T.copy().T,
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "float32": lambda a: a.astype(np.float32),
    "float16": lambda a: a.astype(np.float16),
    "big-endian": lambda a: a.astype(">f8"),
    "objects": lambda a: a.astype(object),
    "lists": lambda a: a.tolist(),
    "masked": lambda a: np.ma.masked_equal(np.nan_to_num(a, nan=-99), -99),
    "csr": sparse.csr_array,
    "coo": sparse.coo_matrix,
    "pandas": pd.DataFrame,
    "nullable": lambda a: pd.DataFrame(a).astype("Float64"),
    "arrow": lambda a: pd.DataFrame(a).astype("float64[pyarrow]"),
    "arrow table": lambda a: importorskip("pyarrow").table(pd.DataFrame(a)),
    "polars": lambda a: importorskip("polars").DataFrame(a, nan_to_null=True, orient="row"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_container_gives_the_model_of_a_plain_copy(container, backend):
    plain_copy = np.round(4 * make_table(n_rows=60, missing=0.1)[0]) / 4 + 0.0
    given, rows = CONTAINERS[container](plain_copy), slice(60)
    forest = small(backend=backend).fit(given, y[rows], env=env[rows])
    expected = small(backend="cpu").fit(plain_copy, y[rows], env=env[rows])
    assert_same_forest(forest, expected)
    np.testing.assert_array_equal(forest.predict_proba(given), expected.predict_proba(plain_copy))
    np.testing.assert_array_equal(forest.encode(given), plain_copy, strict=True)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-3, 0, 4]),
        np.array([1, 2], np.uint8),
        np.array([1.0, 2.0]),
        np.array([False, True]),
        np.array(["no", "yes"]),
        np.array(["no", "yes"], object),
        np.array(["no", "yes"], "T"),
        pd.array([False, True], dtype="boolean"),
        pd.array([-1, 2**60], dtype="Int64"),
        pd.Categorical(["low", "top"], ["top", "low"]),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_the_same_labels_come_back(classes, backend):
    index = np.arange(90) % len(classes)
    forest = small(backend=backend).fit(index[:, None], classes[index], env=np.arange(90) // 45)
    assert forest.classes_.tolist() == classes.tolist()
    predicted = forest.predict(index[:, None]).tolist()
    assert predicted == classes[index].tolist()
    assert type(predicted[0]) is type(classes.tolist()[0])


def test_one_class_or_one_value_is_predicted(backend):
    assert set(small(backend=backend).fit(X, ["only"] * 90, env=env).predict(X)) == {"only"}
    regressor = InvariantRandomForestRegressor(2, backend=backend)
    assert set(regressor.fit(X, np.full(90, 0.1), env=env).predict(X)) == {0.1}


def test_fitting_leaves_the_callers_data_unchanged(backend):
    frame, labels, weight = FRAME.assign(word=WORDS[y]), y.copy(), np.linspace(0, 1, 90)
    forest = small(env_column="site", class_weight="balanced", backend=backend)
    for _ in range(2):
        forest.fit(frame, labels, weight).predict(frame)
    pd.testing.assert_frame_equal(frame, FRAME.assign(word=WORDS[y]))
    np.testing.assert_array_equal([labels, weight], [y, np.linspace(0, 1, 90)])

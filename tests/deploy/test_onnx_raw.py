"""ONNX with an input for each column, served by onnxruntime with no help from gpuirf."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gpuirf
from tests.fixtures.contents import FOLDER
from tests.helpers import make_table

from .test_export import fit, onnx_session, outputs

pytestmark = pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")


def as_inputs(session, X):
    """What the documentation tells a server to send."""
    inputs = {}
    for port, (_, column) in zip(session.get_inputs(), pd.DataFrame(X).items(), strict=True):
        if port.type == "tensor(string)":
            inputs[port.name] = np.where(column.isna(), "", column.astype(str)).astype(object)
            continue
        if column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        inputs[port.name] = column.to_numpy(np.float64, na_value=np.nan)
    return inputs


def assert_served_alike(model, X):
    session = onnx_session(model, raw=True)
    served = session.run(None, as_inputs(session, X))
    np.testing.assert_allclose(served[-1].reshape(len(X), -1), outputs(model, X), rtol=1e-12)
    if len(served) == 2:
        assert served[0].tolist() == model.predict(X).tolist()
    return session


def every_kind(x):
    """Columns that each hold the signal in `x`, and have a gap where it has."""
    x = pd.Series(x)
    step = x.clip(-2, 2).round()
    noon = pd.Timestamp("2024-03-31 12:00") + pd.to_timedelta((x * 1e4).round(), "s")
    return {
        "number": x,
        "whole": step.astype("Int64"),
        "flag": (x > 0).astype("boolean").mask(x.isna()),
        "text": step.map({-2: "nö", -1: " a", 0: "None", 1: "nan", 2: "日本"}),
        "codes": step.astype("Int64").astype("category"),
        "codes as floats": step.astype("category"),
        "long codes": (step + 1e15).astype("category"),
        "fractions": (step / 10).astype("category"),
        "padded codes": step.map({-2: "007", -1: "7", 0: "07", 1: "1", 2: "1.0"}).astype(
            "category"
        ),
        "truths": (x > 0).astype(object).mask(x.isna()).astype("category"),
        "grades": pd.cut(x, 4, labels=list("dcba")),
        "days": (pd.Timestamp("2024-01-05") + pd.to_timedelta(step, "D")).astype("category"),
        "date": noon,
        "zoned": noon.dt.tz_localize("UTC").dt.tz_convert("Europe/Zurich"),
        "duration": pd.to_timedelta(x.round(3), "h"),
    }


@pytest.mark.parametrize("name", every_kind([0.0, 1.0]))
def test_each_kind_of_column(name):
    X, y, env = make_table(n_classes=0, missing=0.1)
    frame = pd.DataFrame({name: every_kind(X[:, 0])[name]})
    model = fit(frame, y, env)
    assert len(np.unique(model.predict(frame))) > 2
    assert_served_alike(model, frame)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_whole_table_with_unseen_labels(n_classes):
    X, y, env = make_table(n_classes=n_classes, missing=0.1)
    frame = pd.DataFrame(every_kind(X[:, 0]) | {"empty": pd.Categorical([None] * len(y))})
    model = fit(frame.assign(site=env), y, None, env_column="site")
    frame.loc[:20, "text"] = "unseen"
    session = assert_served_alike(model, frame)
    assert [port.name for port in session.get_inputs()] == list(frame)
    assert {port.type for port in session.get_inputs()} == {"tensor(string)", "tensor(double)"}
    assert_served_alike(model, frame[:1])


def test_a_label_may_come_in_another_dtype():
    X, y, env = make_table(n_classes=0)
    frame = pd.DataFrame({"truth": X[:, 0] > 0, "code": X[:, -1].round().astype(int)})
    model = fit(frame.astype("category"), y, env)
    for dtype in int, float:
        assert_served_alike(model, frame.astype(dtype))


def test_empty_missing_rare_and_unseen_labels():
    kind = np.arange(200) % 4
    labels = np.where(kind == 3, [f"r{i}" for i in range(200)], np.array(["", None, "a", ""])[kind])
    frame = pd.DataFrame({"c": labels})
    model = fit(frame, 3.0 * kind, np.arange(200) % 3)
    assert len(np.unique(model.predict(frame))) == 3
    assert_served_alike(model, pd.DataFrame({"c": [*labels, "unseen", "(rare labels)"]}))


def test_an_earlier_model_that_tells_empty_from_missing_is_refused():
    model = gpuirf.load(FOLDER / "v3" / "ensemble.gpuirf")
    columns = replace(model._columns, categories={1: ("", "red", "blue")}, with_gaps=(1,))
    with pytest.raises(ValueError, match=r"'colour' had both empty and missing.*Fit it again"):
        gpuirf.to_onnx(model._amend(columns=columns), raw=True)


def test_columns_with_no_names():
    X, y, env = make_table(missing=0.1)
    session = assert_served_alike(fit(X, y, env), X)
    assert [port.name for port in session.get_inputs()] == ["x0", "x1", "x2", "x3"]


def test_awkward_names():
    names = ["", "x0", "label", "probabilities", "X", "rows", "constant0", "Unsqueeze0", "a b/é:0"]
    X, y, env = make_table(n_features=len(names))
    frame = pd.DataFrame(X, columns=names)
    model = fit(frame, y, env)
    with pytest.warns(gpuirf.GpuirfWarning) as told:
        session = assert_served_alike(model, frame)
    assert [port.name for port in session.get_inputs()] == ["x0_", *names[1:]]
    assert [port.name for port in session.get_outputs()] == ["label_", "probabilities_"]
    for name in "'x0_'", "'label_'", "'probabilities_'":
        assert any(name in str(warning.message) for warning in told)


def test_raw_is_true_or_false():
    with pytest.raises(ValueError, match="raw='yes'"):
        gpuirf.to_onnx(fit(*make_table()), raw="yes")

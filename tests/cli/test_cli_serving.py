"""`gpuirf adapt` and `gpuirf export`."""

import io
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import gpuirf
from tests.deploy.test_onnx_raw import as_inputs

FIT = "fit t.csv --target y --env site --n-estimators 10 --out model"


def predictions(cli, model, table="t.csv"):
    return pd.read_csv(io.StringIO(cli(f"predict {model} {table} --keep").out))


@pytest.mark.parametrize("labels", [["no", "yes"], [0, 1], [False, True], ["007", "07"]])
def test_adapt_reads_the_table_as_the_fit_did(cli, table, labels):
    table.assign(y=np.array(labels)[table["y"]]).to_csv("t.csv", sep=";", decimal=",", index=False)
    table.assign(y=labels[1])[:60].to_csv("new.csv", sep=";", decimal=",", index=False)
    cli(FIT)
    saved = Path("model").read_bytes()
    assert "probabilities moved" in cli("adapt model new.csv --target y --out local").out
    assert predictions(cli, "model").iloc[:, -1].mean() < 0.7
    assert predictions(cli, "local").iloc[:, -1].mean() > 0.85
    assert Path("model").read_bytes() == saved


def test_adapt_says_when_nothing_changed(cli, table):
    table.to_csv("t.csv", index=False)
    table[:2].to_csv("new.csv", index=False)
    cli(FIT)
    assert "as before" in cli("adapt model new.csv --target y --out local").out


def test_adapt_warns_of_a_column_in_other_units(cli, table):
    table.to_csv("t.csv", index=False)
    table.assign(size=12 * table["size"]).to_csv("new.csv", index=False)
    cli(FIT)
    assert "Column 'size'" in cli("adapt model new.csv --target y --out local").err


def test_adapt_fits_rates_given_an_exposure(cli, table):
    table = table.assign(years=np.arange(90) % 4 + 1.0, y=lambda t: (t["y"] + 1) * t["years"])
    table.to_csv("t.csv", index=False)
    table.assign(y=3 * table["y"]).to_csv("new.csv", index=False)
    cli(f"{FIT} --exposure years")
    cli("adapt model new.csv --target y --exposure years --out local")
    before, after = (predictions(cli, name)["prediction"].mean() for name in ("model", "local"))
    assert after == pytest.approx(3 * before, rel=0.1)
    assert "--exposure" in cli("adapt model new.csv --target y --out local", 1).err


def test_adapt_refuses_a_new_class_and_its_own_input(cli, table):
    table.to_csv("t.csv", index=False)
    table.assign(y=2).to_csv("new.csv", index=False)
    cli(FIT)
    refused = cli("adapt model new.csv --target y --out local", 1)
    assert "not one of the model's classes" in refused.err and not Path("local").exists()
    assert "replace an input" in cli("adapt model t.csv --target y --out model", 1).err


def test_export_serves_what_predict_writes(cli, table):
    table["size"] = table["size"].fillna(-200)
    table.loc[::7, "day"] = pd.Timestamp("1900-01-01")
    table["shop"] = np.where(table["y"], "007", "7")
    table["share"] = np.arange(90.0)
    table.assign(share=table["share"].map("{:g}%".format)).to_csv("t.csv", index=False)
    cli(f"{FIT} --na-values -200 1900-01-01 --categories shop --max-features 1")
    said = cli("export model --out served/model.onnx").out
    assert "'day': seconds since 1970" in said and "without its %" in said

    session = onnxruntime.InferenceSession("served/model.onnx")
    X = table[gpuirf.load("model").feature_names_in_]
    label, probabilities = session.run(None, as_inputs(session, X))
    expected = predictions(cli, "model")
    np.testing.assert_allclose(probabilities, expected.iloc[:, 1:])
    np.testing.assert_array_equal(label, expected["prediction"])
    assert "must end in .onnx" in cli("export model --out model.json", 1).err


@pytest.mark.parametrize("names", [[2016, 2017, 2018], ["a", "b", "c"], [0.5, 1.5, 2.5]])
def test_known_sites_quantiles_and_adapting_without_a_target(cli, names):
    rng, site = np.random.default_rng(0), np.arange(300) % 3
    table = pd.DataFrame({"x": rng.normal(size=300), "site": np.array(names)[site]})
    table.assign(y=table["x"] + 5.0 * site + rng.normal(size=300)).to_csv("t.csv", index=False)
    cli("fit t.csv --target y --env site --no-ordered --known-envs --align-envs --out model")
    table.assign(site=table["site"].where(table.index > 0)).to_csv("new.csv", index=False)
    cli("predict model new.csv --quantiles 0.1 0.9 --out out.csv")
    out = pd.read_csv("out.csv")
    assert (out["prediction"] - table["x"] - 5 * site)[1:].abs().mean() < 0.6
    assert out["prediction"][0] == pytest.approx(gpuirf.load("model").predict(table[["x"]])[0])
    assert (out["quantile_0.1"] < out["quantile_0.9"]).all()
    table.to_parquet("new.parquet")
    cli("predict model new.parquet --out typed.csv")
    assert pd.read_csv("typed.csv")["prediction"][1:].equals(out["prediction"][1:])
    assert "Adapted the ensemble to 300 rows" in cli("adapt model new.csv --out local").out
    table[["x"]].to_csv("local.csv", index=False)
    assert "sites" not in cli("predict local local.csv").err
    assert "need a --target" in cli("adapt model new.csv --sample-weight x --out local", 1).err

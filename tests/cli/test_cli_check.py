"""`gpuirf check`, and the same warning from `gpuirf predict`."""

import shutil

import numpy as np
import pandas as pd
import pytest

import gpuirf
from tests.fixtures.contents import FOLDER


@pytest.fixture
def fitted(table, cli):
    table.to_csv("train.csv", index=False)
    cli("fit train.csv --target y --env site --out model --max-depth 1 --max-features 1.0")


@pytest.mark.usefixtures("fitted")
def test_the_training_rows_pass(cli):
    lines = cli("check model train.csv").out.splitlines()
    assert lines[0].split() == ["column", "drift", "importance", "problem"]
    assert {line.split()[0] for line in lines[1:5]} == {"size", "région", "day", "listed"}
    assert lines[-1] == "Checked 90 rows. No column has a problem."


@pytest.mark.usefixtures("fitted")
def test_a_problem_in_a_column_that_matters_fails(table, cli):
    table.drop(columns="y").assign(size=table["size"] * 12).to_csv("new.csv", index=False)
    out = cli("check model new.csv", status=3).out
    assert "out of range" in out.splitlines()[1]
    assert "The model relies on 'size'" in out


@pytest.mark.usefixtures("fitted")
def test_a_problem_in_an_unused_column_is_shown_and_passes(table, cli):
    table.assign(listed=np.nan).to_csv("new.csv", index=False)
    out = cli("check model new.csv").out
    assert "gone missing" in out and "hardly uses" in out
    assert cli("predict model new.csv").err == ""


def test_an_earlier_model_must_be_refitted_but_predicts_quietly(cli):
    for name in "shell.gpuirf", "new.csv":
        shutil.copy(FOLDER / "release-0.2.0" / name, name)
    assert "must be refitted" in cli("check shell.gpuirf new.csv", status=1).err
    assert cli("predict shell.gpuirf new.csv").err == ""


@pytest.fixture
def shops(cli):
    rng, shop = np.random.default_rng(0), np.array(["007", "north", "south"]).repeat(400)
    table = pd.DataFrame(rng.normal(size=(1200, 2)), columns=["price", "ads"]).assign(shop=shop)
    table["sales"] = 2 * table["price"] + table["ads"] + rng.normal(size=1200)
    table.to_csv("train.csv", index=False)
    cli("fit train.csv --target sales --env shop --out model --forest stable --max-depth 6")
    table["sales"] += 9 * (shop == "007") - 2 * table["ads"] * (shop == "north")
    return table.assign(day=pd.Timestamp("2024") + pd.to_timedelta(np.arange(1200) // 20, "D"))


def test_with_labels_and_env_it_says_why_the_model_errs_in_each(shops, cli):
    shops.to_csv("new.csv", index=False)
    lines = cli("check model new.csv --env shop").out.splitlines()
    worst, changed, same = lines[6:9]
    assert lines[4].startswith("The score is typical miss, and lower is better.")
    assert worst.startswith("007 ") and "adapt: the predictions are 9 too low" in worst
    assert changed.startswith("north ") and "'ads'" in changed and "refit" in changed
    assert same.startswith("south ") and same.endswith("nothing")
    assert "\n2024-02 " in cli("check model new.csv --env day --env-period month").out
    assert "advice" not in cli("check model new.csv").out


def test_labels_under_another_name_must_be_named(shops, cli):
    shops.rename(columns={"sales": "sold"}).to_csv("new.csv", index=False)
    assert "Name their column in --target" in cli("check model new.csv --env shop").err
    assert "adapt" in cli("check model new.csv --env shop --target sold").out
    assert "in --env" in cli("check model new.csv --target sold", 1).err


def test_info_says_which_columns_are_trusted_or_dropped_and_why(cli):
    (X, y, env), _ = gpuirf.datasets.make_classification_task(3000, 1, random_state=0)
    X = pd.DataFrame(X, columns=["steady", "fickle"])
    model = gpuirf.StableForestClassifier(2, random_state=0).fit(X, y, env=env)
    doubt = model._fitted.selection._replace(
        kept=np.ones(2, bool), hedged=np.arange(2) > 0, reasons={}
    )
    dropped = doubt._replace(kept=~doubt.hedged, hedged=None, reasons={"fickle": "It fades."})
    for selection, words in (doubt, "hedged   Its effect loses"), (dropped, "dropped  It fades."):
        gpuirf.save(model._amend(selection=selection), "model")
        *_, first, second = cli("info model").out.splitlines()
        assert first.startswith(f"fickle  {words}")
        assert second.startswith("steady  trusted  Its effect does not differ")

"""`gpuirf check`, and the same warning from `gpuirf predict`."""

import shutil

import numpy as np
import pytest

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

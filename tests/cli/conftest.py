import shlex

import numpy as np
import pandas as pd
import pytest

from gpuirf._cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 90
    size = np.round(rng.normal(2000, 900, n), 2)
    return pd.DataFrame(
        {
            "size": np.where(np.arange(n) % 9 == 4, np.nan, size),
            "région": rng.choice(["NA", "Côte d’Or", "x, y; z"], n),
            "day": pd.Timestamp("2003-11-20") + pd.to_timedelta(np.arange(n) * 2, "D"),
            "listed": rng.random(n) < 0.5,
            "site": np.arange(n) % 3 + 2016,
            "y": (size + rng.normal(0, 500, n) > 2000).astype(int),
        }
    )


@pytest.fixture
def cli(capsys):
    def run(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run

"""`gpuirf compare`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.helpers import make_table


@pytest.fixture
def sales():
    X, y, env = make_table(n_rows=240, n_envs=4)
    table = pd.DataFrame(X, columns=["<b>price", "b", "c", "d"])
    table = table.assign(sold=np.where(y, "yes", "no"), year=2020 + env // 2, half=1 + env % 2)
    table["old"] = pd.Series(1 / (1 + np.exp(-X[:, 0] - X[:, 2]))).where(env > 0)
    table["guess"] = np.where(X[:, 0] > 0, "yes", "no")
    table.to_csv("sales.csv", index=False)
    return table


COLUMNS = "sales.csv --target sold --env year half"


def test_it_prints_the_verdict_and_writes_the_page(cli, sales):
    sales.assign(sold=sales["sold"].mask(sales.index == sales["year"].idxmin())).to_csv(
        "sales.csv", index=False
    )
    out = cli(f"compare {COLUMNS} --baseline old --drop guess --walk-forward --out a/b.html").out
    assert "Features (4): '<b>price', 'b', 'c', 'd'" in out
    page = Path("a/b.html").read_text("utf-8")
    last = sales[sales["year"] == 2021].groupby("half")
    aucs = [roc_auc_score(own["sold"], own["old"]) for _, own in last]
    [row] = [line.split() for line in out.splitlines() if line.split()[:1] == ["baseline"]]
    assert row[1:3] == [f"{np.mean(aucs):.3f}", f"{min(aucs):.3f}"]
    for words in "stable ensemble", "plain forest", "ordinary booster", "cannot be tested", row[1]:
        assert words in out
        assert words in page
    for words in "&lt;b&gt;price", "“old”", "“year / half”", "Left out 1 row with no target":
        assert words in page
    assert "<b>" not in page


def test_a_holdout_takes_its_own_rows_of_a_baseline_of_labels(cli, sales):
    line = "compare sales.csv --target sold --env site --baseline guess --drop old --holdout c"
    sales.assign(site=list("abc") * 80).to_csv("sales.csv", index=False)
    out, held = cli(line).out, sales[2::3]
    assert "The score is accuracy" in out
    [row] = [line.split() for line in out.splitlines() if line.split()[:1] == ["baseline"]]
    assert row[1] == f"{(held['guess'] == held['sold']).mean():.3f}"


def test_the_loss_that_a_warning_advises_is_a_flag(cli, sales):
    counts = np.round(np.exp(2 * sales["<b>price"] + sales["b"]))
    sales.assign(sold=counts).drop(columns=["old", "guess"]).to_csv("sales.csv", index=False)
    assert '--loss "poisson"' in cli(f"compare {COLUMNS} --task regression").err
    assert "negative" not in cli(f"compare {COLUMNS} --loss poisson").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--baseline b --scoring accuracy", "is no probability"),
        ("--baseline older", "older"),
        ("--baseline sold", "two roles"),
        ("--out sales.csv", "would replace an input"),
        ("--n-jobs 0", "--n-jobs 0"),
        ("--task classification --loss poisson", "--loss is for regression"),
    ],
)
def test_a_mistake_is_one_line(cli, sales, flags, message):
    assert message in cli(f"compare {COLUMNS} {flags}", 1).err.splitlines()[-1]


def test_a_sweep_names_the_column_that_gives_the_target_away(cli, sales):
    sales.assign(guess=sales["sold"].map({"yes": "paid", "no": "lost"})).to_csv(
        "sales.csv", index=False
    )
    said = cli(f"sweep {COLUMNS} --n-estimators 5 --n-repeats 1 --penalties 1 --walk-forward")
    assert "may give the target away: 'guess'" in said.err

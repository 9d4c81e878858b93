"""The commands, end to end. What must be seen from outside runs as a subprocess."""

import re
import subprocess
import sys
from importlib.metadata import entry_points

import numpy as np
import pandas as pd
import pytest

import gpuirf
from gpuirf._cli import main
from gpuirf._cli.parser import COMMANDS

TRAINING = "stocks.csv --target Class --env year --drop ticker --n-estimators 5 --max-depth 4"
FEATURES = list("abcd")
EXTRAS = ["matplotlib", "pyarrow", "distributed", "dask", "shap", "treelite"]
WITHOUT = """
import runpy
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in {} else find(name, *rest)
runpy.run_module("gpuirf", run_name="__main__")
"""


@pytest.fixture(autouse=True)
def stocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = gpuirf.datasets.make_classification_task(
        100, d=2, holdout_flip_rates=(0.7, 0.9), random_state=0
    )
    X, y, env = (np.concatenate(column) for column in zip(*parts, strict=True))
    table = pd.DataFrame(X, columns=FEATURES).assign(Class=y, year=2015 + env)
    table.insert(0, "ticker", [f"{i:04}" for i in range(len(table))])
    table.to_csv("stocks.csv", index=False)
    return table


def run(line, without=()):
    """Run `python -m gpuirf`, as if the modules `without` were not installed."""
    start = ["-m", "gpuirf"]
    if without:
        start = ["-c", WITHOUT.format(without)]
    return subprocess.run([sys.executable, *start, *line.split()], capture_output=True, text=True)


def files(folder):
    return sorted(path.name for path in folder.iterdir())


def test_sweep_prints_and_writes_what_the_library_measures(cli, stocks, tmp_path):
    done = cli(f"sweep {TRAINING} --holdout 2017 2018 --penalties 0 1 10 --out result --verbose")
    train, held = stocks[stocks.year < 2017], stocks[stocks.year >= 2017]
    expected = gpuirf.penalty_sweep(
        gpuirf.StableForestClassifier(5, max_depth=4, random_state=0),
        train[FEATURES],
        train.Class,
        env=train.year,
        holdout=(held[FEATURES], held.Class, held.year),
        penalties=[0, 1, 10],
        n_repeats=3,
    )
    assert files(tmp_path) == ["result", "stocks.csv"]
    pd.testing.assert_frame_equal(pd.read_csv("result/scores.csv"), expected.scores)
    pd.testing.assert_frame_equal(pd.read_csv("result/summary.csv"), expected.summary())
    assert (tmp_path / "result/curve.png").read_bytes().startswith(b"\x89PNG")
    assert "env 2018" in done.out
    assert expected.verdict() in done.out
    assert "12/12" in done.err


def test_fit_then_predict_equals_the_library(cli, stocks):
    assert cli(f"fit {TRAINING} --forest invariant --invariance-penalty 10 --out model").err == ""
    assert cli("predict model stocks.csv --keep ticker --out predictions.csv").err == ""

    forest = gpuirf.InvariantRandomForestClassifier(
        5, invariance_penalty=10, max_depth=4, random_state=0
    ).fit(stocks[FEATURES], stocks.Class, env=stocks.year)
    written = pd.read_csv("predictions.csv", dtype={"ticker": str})
    assert list(written) == ["ticker", "prediction", "probability_0", "probability_1"]
    assert list(written.ticker) == list(stocks.ticker)
    np.testing.assert_array_equal(written.prediction, forest.predict(stocks[FEATURES]))
    np.testing.assert_allclose(written.iloc[:, 2:], forest.predict_proba(stocks[FEATURES]))


@pytest.mark.slow
def test_the_demo_needs_no_extra():
    done = run("demo", without=EXTRAS)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"Backend: (cpu|cuda)\. Warm-up took", done.stdout)
    auc = dict(re.findall(r"^(\w+)(?: forest)? +[\d.]+ s +([\d.]+)$", done.stdout, re.MULTILINE))
    assert list(auc) == ["plain", "invariant", "stable", "ensemble"]
    assert float(auc["ensemble"]) > 0.65
    assert float(auc["plain"]) < 0.4 < 0.7 < float(auc["invariant"])


@pytest.mark.slow
def test_an_error_is_one_line_and_leaves_nothing(tmp_path):
    done = run(f"sweep {TRAINING} --holdout 2019 --out deep/result")
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert line.startswith("gpuirf: error: --holdout names '2019', but the environments are '2015'")
    assert files(tmp_path) == ["stocks.csv"]


@pytest.mark.slow
def test_a_closed_pipe_ends_predict_quietly():
    main(f"fit {TRAINING} --out model".split())
    command = [sys.executable, "-m", "gpuirf", "predict", "model", "stocks.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_the_installed_command_is_main():
    [script] = entry_points(group="console_scripts", name="gpuirf")
    assert script.load() is main


@pytest.mark.parametrize(
    ("status", "line"),
    [((True, "A GPU"), "in use, on A GPU"), ((False, "Why."), "not in use. Why.")],
)
def test_info_explains_cuda(capsys, monkeypatch, status, line):
    monkeypatch.setattr(gpuirf, "cuda_status", lambda: status)
    assert main(["info"]) == 0
    facts = dict(re.split(r"  +", fact) for fact in capsys.readouterr().out.splitlines())
    assert (facts["gpuirf"], facts["numpy"]) == (gpuirf.__version__, np.__version__)
    assert facts["CUDA"] == line


def test_environments_that_are_no_periods_are_left_out_in_turn():
    assert main(f"sweep {TRAINING} --no-ordered --penalties 1 --n-repeats 1 --out .".split()) == 0
    held = pd.read_csv("scores.csv").query("split == 'holdout' and model == 'stable'")
    assert list(zip(held.fold, held.env, strict=True)) == list(enumerate(range(2015, 2019)))


def test_flags_reach_the_forest():
    flags = (
        "--forest time-robust --env-criterion mean --max-depth none --max-features 0.5 --n-jobs 1 "
        "--min-samples-leaf 2 --min-samples-env 3 --min-impurity-decrease 1e-4 --random-state 7 "
        "--backend cpu --task regression --verbose --increasing a b --decreasing d"
    )
    assert main(f"fit {TRAINING} {flags} --out model".split()) == 0
    expected = gpuirf.TimeRobustForestRegressor(
        5,
        env_criterion="mean",
        max_depth=None,
        max_features=0.5,
        n_jobs=1,
        min_samples_leaf=2,
        min_samples_env=3,
        min_impurity_decrease=1e-4,
        random_state=7,
        backend="cpu",
        monotonic_cst={"a": 1, "b": 1, "d": -1},
    )
    assert repr(gpuirf.load("model")) == repr(expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit {} --out m --max-depth 0", "--max-depth 0 is not valid"),
        ("fit {} --out m --forest invariant --max-instability 1", "has no --max-instability"),
        ("fit {} --out m --increasing a --decreasing a", "cannot be both"),
        ("fit {} --out m --increasing ticker", "--increasing or --decreasing names ['ticker']"),
        ("fit {} --out stocks.csv", "would replace an input"),
        ("fit {} --out .", "is not a file"),
        ("sweep {} --out stocks.csv", "Cannot write in"),
        ("sweep {} --penalties 1 nan", "--penalties has nan"),
        ("sweep {} --holdout 2018 --n-repeats 0", "--n-repeats 0 is not valid"),
        ("sweep {} --scoring auc", "--scoring auc is not"),
        ("sweep {} --holdout 2016 2017 2018", "Put fewer in --holdout"),
        ("predict model stocks.csv", "Make a model with"),
        ("predict stocks.csv stocks.csv --out p.csv", "stocks.csv"),
    ],
)
def test_bad_flags_are_named(capsys, tmp_path, line, message):
    assert main(line.format(TRAINING).split()) == 1
    [error] = capsys.readouterr().err.splitlines()
    assert message in error
    assert files(tmp_path) == ["stocks.csv"]


@pytest.mark.parametrize(
    "line",
    ["", "fit stocks.csv", "fit --target Class --out m --env year", "demo --back"]
    + [f"sweep {TRAINING} {flags}" for flags in ("--sep ;;", "--walk-forward --holdout 2018")]
    + [f"sweep {TRAINING} --penalties {text}" for text in ("0:1:5", "1:9", "1:9:99999999", "x")],
)
def test_a_usage_error_is_one_line(capsys, line):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    [error] = capsys.readouterr().err.splitlines()
    assert error.endswith("--help")


@pytest.mark.parametrize("command", [module.__name__.rpartition(".")[2] for module in COMMANDS])
def test_each_command_has_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: gpuirf {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError("Disk full"), 1), (KeyboardInterrupt, 130)]
)
def test_a_late_failure_keeps_the_earlier_results(monkeypatch, tmp_path, failure, status):
    def fail(*_):
        raise failure

    (tmp_path / "result").mkdir()
    (tmp_path / "result/scores.csv").write_text("earlier")
    monkeypatch.setattr(gpuirf.SweepResult, "plot", fail)
    assert main(f"sweep {TRAINING} --holdout 2018 --penalties 1 --out result".split()) == status
    assert files(tmp_path / "result") == ["scores.csv"]
    assert (tmp_path / "result/scores.csv").read_text() == "earlier"


def test_a_missing_extra_is_found_before_the_work(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(f"sweep {TRAINING} --out result".split()) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert "gpuirf[cli]" in err


def test_a_warning_is_one_line_said_once(capsys):
    flags = "--forest invariant --min-samples-env 99 --holdout 2017 2018 --penalties 0 1"
    assert main(f"sweep {TRAINING} {flags}".split()) == 0
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("gpuirf: warning: 5 of 5 trees have no split")
    assert "--min-samples-env 99" in line


@pytest.mark.parametrize("names", ["2015 2016 2017 2018", "2020.1 2020.2 2020.10 2021.1"])
def test_walking_forward_trains_only_on_the_past(capsys, stocks, names):
    names = names.split()
    stocks.assign(year=np.array(names)[stocks.year - 2015]).to_csv("stocks.csv", index=False)
    assert main(f"sweep {TRAINING} --walk-forward --penalties 1 --n-repeats 1 --out .".split()) == 0
    out = capsys.readouterr().out
    used = pd.read_csv("scores.csv", dtype={"env": str}).groupby(["fold", "split"]).env.agg(set)
    for fold, tested in enumerate([2, 3]):
        assert (used[fold, "train"], used[fold, "holdout"]) == ({*names[:tested]}, {names[tested]})
        assert f"{names[0]!r} to {names[tested - 1]!r}, and scores on {names[tested]!r}." in out
    assert "later ones" not in out


@pytest.mark.parametrize("folds", ["", "--walk-forward", "--holdout 2018"])
def test_a_gap_keeps_the_last_periods_out_of_training(cli, folds):
    cli(f"sweep {TRAINING} {folds} --gap 1 --penalties 1 --n-repeats 1 --out .")
    used = pd.read_csv("scores.csv").groupby("split").env.agg(set)
    assert used.to_dict() == {"train": {2015, 2016}, "holdout": {2018}}


def test_a_long_walk_is_told_briefly(capsys, stocks):
    stocks.assign(year=stocks.index % 16).to_csv("stocks.csv", index=False)
    assert main(f"sweep {TRAINING} --walk-forward --penalties 1 --n-repeats 1".split()) == 0
    assert "on '3'.\n...\nTrains on '0' to '14', and scores on '15'." in capsys.readouterr().out


def test_names_with_no_order_cannot_be_walked(capsys, stocks):
    months = np.array(["Jan", "Feb", "Mar", "Apr"])[stocks.year - 2015]
    stocks.assign(year=months).to_csv("stocks.csv", index=False)
    assert main(f"sweep {TRAINING} --walk-forward".split()) == 1
    assert "--env-period" in capsys.readouterr().err
    assert main(f"sweep {TRAINING} --holdout Apr --penalties 1 --n-repeats 1".split()) == 0
    assert "later ones" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "plan", "flatters"),
    [
        ("--holdout 2018", "Trains on '2015', '2016', '2017', and scores on '2018'.", False),
        ("--holdout 2018 2016.0", "Trains on '2015', '2017', and", True),
        ("", "Trains on '2015' to '2017', and scores on '2018'.", False),
    ],
)
def test_years_are_walked_unless_a_holdout_is_named(cli, flags, plan, flatters):
    out = cli(f"sweep {TRAINING} {flags} --penalties 1 --n-repeats 1").out
    assert plan in out
    assert ("also trained on later ones" in out) == flatters


def test_a_long_range_of_penalties_prints_a_short_table(capsys):
    flags = "--holdout 2018 --penalties 0 0.01:100:41 --n-repeats 1 --out ."
    assert main(f"sweep {TRAINING} {flags}".split()) == 0
    summary = pd.read_csv("summary.csv")[1:]
    np.testing.assert_allclose(summary.penalty, [0, *np.logspace(-2, 2, 41)], rtol=1e-5)
    out = capsys.readouterr().out
    shown = [float(penalty) for penalty in re.findall(r"^ *stable +(\S+)", out, re.MULTILINE)]
    assert {0, summary.penalty[summary["mean"].idxmax()], 100} <= set(shown)
    assert len(shown) <= 12
    assert f"{len(shown)} of the 42 penalties" in out


@pytest.mark.filterwarnings("ignore:.*single environment")
def test_info_describes_a_model(capsys, stocks):
    main(f"fit {TRAINING} --na-values ? --categories d --max-instability none --out model".split())
    gpuirf.save(gpuirf.TimeRobustForestRegressor(2).fit(stocks[FEATURES].values, stocks.a), "bare")
    capsys.readouterr()

    def facts(model):
        assert main(["info", model]) == 0
        return {line[:14].strip(): line[14:] for line in capsys.readouterr().out.splitlines()}

    assert (
        facts("model").items()
        >= {
            "Model": "StableForestClassifier",
            "Classes": "0, 1",
            "Environments": "4: '2015', '2016', '2017', '2018'",
            "Features": "4: 'a', 'b', 'c', 'd'",
            "Categories": "'d'",
            "Read as with": "--na-values '?'",
        }.items()
    )
    assert "max_depth=4" in facts("model")["Parameters"]
    assert facts("bare")["Features"] == "4: 0, 1, 2, 3"
    assert "Classes" not in facts("bare")


@pytest.mark.parametrize("line", ["--debug info nothing", "info nothing --debug"])
def test_debug_shows_the_traceback(capsys, line):
    assert main(line.split()) == 1
    error = capsys.readouterr().err
    assert error.startswith("Traceback") and "in load_model" in error

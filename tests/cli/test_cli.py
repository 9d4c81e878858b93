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
from gpuirf._cli.sweep import verdict

TRAINING = "stocks.csv --target Class --env year --drop ticker --n-estimators 5 --max-depth 4"
FEATURES = list("abcd")
EXTRAS = ["matplotlib", "pyarrow", "distributed", "dask", "shap", "treelite"]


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
        hide = f"import runpy, sys; sys.modules.update(dict.fromkeys({without}))"
        start = ["-c", f"{hide}; runpy.run_module('gpuirf', run_name='__main__')"]
    return subprocess.run([sys.executable, *start, *line.split()], capture_output=True, text=True)


def files(folder):
    return sorted(path.name for path in folder.iterdir())


def test_sweep_prints_and_writes_what_the_library_measures(stocks, tmp_path):
    done = run(f"sweep {TRAINING} --holdout 2017 2018 --penalties 0 1 10 --out result --verbose")
    assert done.returncode == 0, done.stderr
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
    assert "env 2018" in done.stdout
    assert verdict(expected.summary()) in done.stdout
    assert "12/12" in done.stderr


def test_fit_then_predict_equals_the_library(stocks):
    fitted = run(f"fit {TRAINING} --forest invariant --invariance-penalty 10 --out model")
    assert (fitted.returncode, fitted.stderr) == (0, "")
    done = run("predict model stocks.csv --keep ticker --out predictions.csv")
    assert (done.returncode, done.stderr) == (0, "")

    forest = gpuirf.InvariantRandomForestClassifier(
        5, invariance_penalty=10, max_depth=4, random_state=0
    ).fit(stocks[FEATURES], stocks.Class, env=stocks.year)
    written = pd.read_csv("predictions.csv", dtype={"ticker": str})
    assert list(written) == ["ticker", "prediction", "probability_0", "probability_1"]
    assert list(written.ticker) == list(stocks.ticker)
    np.testing.assert_array_equal(written.prediction, forest.predict(stocks[FEATURES]))
    np.testing.assert_allclose(written.iloc[:, 2:], forest.predict_proba(stocks[FEATURES]))


def test_the_demo_needs_no_extra():
    done = run("demo", without=EXTRAS)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"Backend: (cpu|cuda)\. Warm-up took", done.stdout)
    auc = dict(re.findall(r"^(\w+) +[\d.]+ s +([\d.]+)$", done.stdout, re.MULTILINE))
    assert list(auc) == ["plain", "invariant", "stable"]
    assert float(auc["plain"]) < 0.4 < 0.7 < float(auc["invariant"])


def test_an_error_is_one_line_and_leaves_nothing(tmp_path):
    done = run(f"sweep {TRAINING} --holdout 2019 --out deep/result")
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert line.startswith("gpuirf: error: --holdout names '2019', but the environments are '2015'")
    assert files(tmp_path) == ["stocks.csv"]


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


def test_without_a_holdout_each_environment_is_left_out():
    assert main(f"sweep {TRAINING} --penalties 1 --n-repeats 1 --out .".split()) == 0
    held = pd.read_csv("scores.csv").query("split == 'holdout' and model == 'stable'")
    assert list(zip(held.fold, held.env, strict=True)) == list(enumerate(range(2015, 2019)))


def test_flags_reach_the_forest():
    flags = (
        "--forest time-robust --env-criterion mean --max-depth none --max-features 0.5 --n-jobs 1 "
        "--min-samples-leaf 2 --min-samples-env 3 --min-impurity-decrease 1e-4 --random-state 7 "
        "--backend cpu --task regression --verbose"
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
    )
    assert repr(gpuirf.load("model")) == repr(expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit {} --out m --max-depth 0", "--max-depth 0 is not valid"),
        ("fit {} --out m --forest invariant --max-instability 1", "has no --max-instability"),
        ("fit {} --out stocks.csv", "would replace an input"),
        ("fit {} --out .", "is not a file"),
        ("sweep {} --out stocks.csv", "Cannot write in"),
        ("sweep {} --penalties 1 nan", "--penalties has nan"),
        ("sweep {} --n-repeats 0", "--n-repeats 0 is not valid"),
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
    "line", ["", "fit stocks.csv", f"sweep {TRAINING} --sep ;;", "demo --back"]
)
def test_a_usage_error_is_one_line(capsys, line):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    [error] = capsys.readouterr().err.splitlines()
    assert error.endswith("--help")


@pytest.mark.parametrize("command", ["sweep", "fit", "predict", "info", "demo"])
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


@pytest.mark.parametrize(
    ("means", "spread", "words"),
    [
        ([0.5, 0.7, 0.6], 0.01, "by 0.2, more than the spread over repeats (0.014)."),
        ([0.5, 0.51, 0.4], 0.01, "not clearly better."),
        ([0.5, 0.5, 0.4], 0.01, "No penalty beats the plain forest here."),
        ([0.5, 0.7, 0.6], np.nan, "Pass --n-repeats 3 to see if that is above the spread."),
        ([0.5, 0.6, 0.7], 0.01, "try larger --penalties too."),
    ],
)
def test_the_verdict(means, spread, words):
    summary = pd.DataFrame({"penalty": [0, 1, 10], "mean": means, "mean_std": spread})
    said = verdict(summary)
    assert said.startswith(f"The best penalty is {1 if means[1] > means[2] else 10},")
    assert said.endswith(words)

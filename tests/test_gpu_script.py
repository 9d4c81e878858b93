"""The script for a machine with a GPU is rehearsed here, so that no GPU time goes on a typo."""

import json
import os
import sys
from importlib.util import find_spec

import pandas as pd
import pytest

from benchmarks import gpu, gpu_stages, kernels


@pytest.mark.slow
def test_a_rehearsal_runs_every_stage(harness, tmp_path):
    out = tmp_path / "report.json"
    assert gpu.main(["--rehearse", "--out", str(out)]) == 0
    report = json.loads(out.read_text())
    assert (report["gpu"], report["rehearsal"], report["parity"]) == ("host harness", True, True)
    assert report["commit"]
    assert min(value for name, value in report.items() if name.endswith("_seconds")) > 0
    stages = report["stages"]
    statuses = {name: stage["status"] for name, stage in stages.items()}
    assert statuses == dict.fromkeys(gpu_stages.STAGES, "passed")
    assert list(stages["parity"]["results"].values()) == ["passed"] * 2
    assert stages["flights"]["results"]["same_scores_as_cpu"] is True
    assert stages["flights"]["results"]["same_ensemble_as_cpu"] is True
    assert ("xgboost_as_many" in stages["ensemble"]["results"]) == bool(find_spec("xgboost"))
    assert None not in report["within_h100_targets"].values()
    assert stages["timings"]["results"]["fit_breakdown"]["score_nodes"]["calls"] == 2
    assert len(stages["tuning"]["results"]) == len(gpu_stages.TRIALS) + 2


def test_the_full_run_is_as_large_and_as_short_as_promised():
    n_rows, n_columns = gpu_stages.SIZES["full"].many_cells
    assert n_rows * n_columns > 2**31
    assert sum(gpu.LIMITS.values()) <= 8 * 60 - 10


def test_a_rehearsal_cannot_write_results(tmp_path, capsys):
    (tmp_path / "link").symlink_to(gpu.RESULTS)
    for folder in (gpu.RESULTS, gpu.RESULTS / ".." / "results", tmp_path / "link"):
        with pytest.raises(SystemExit):
            gpu.main(["--rehearse", "--out", str(folder / "gpu.json")])
        assert "may not write" in capsys.readouterr().err


def test_nothing_is_written_without_a_gpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu.main(["--out", str(tmp_path / "report.json")]) == 1
    assert "pass --rehearse" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_a_command_that_hangs_is_stopped():
    command = [sys.executable, "-uc", "import time; print('begun'); time.sleep(600)"]
    assert gpu.run_command(command, 3, dict(os.environ)) == ("timed out", "begun\n")


@pytest.mark.parametrize(
    ("says", "code", "status"),
    [
        ("ERROR SUMMARY: 0 errors", 0, "passed"),
        ("ERROR SUMMARY: 1 error", 9, "failed"),
        ("Error: Device not supported", 9, "unavailable"),
    ],
)
def test_the_verdict_of_the_sanitizer_is_recorded(says, code, status, tmp_path, monkeypatch):
    stand_in = tmp_path / "compute-sanitizer"
    stand_in.write_text(f'#!/bin/sh\necho "{says}"\nexit {code}\n')
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpu.run_stage("memcheck", 60, rehearse=False)["status"] == status


@pytest.mark.parametrize(
    ("tests", "same", "verdict"),
    [
        ("passed", True, True),
        ("timed out", True, None),
        ("passed", None, None),
        ("passed", False, False),
        ("failed", None, False),
    ],
)
def test_parity_needs_both_the_tests_and_the_large_fit(tests, same, verdict):
    stages = {
        "device": {"results": {"gpu": "any"}},
        "parity": {"status": tests},
        "timings": {"results": {} if same is None else {"same_forest_as_cpu": same}},
    }
    assert gpu.headlines(stages)["parity"] is verdict


def test_the_counts_of_a_fit_add_up(driver, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(kernels.nvrtc, "programs", lambda: [("select.cu", ())])
    kernels.main(["--rows", "400", "--columns", "4", "--out", str(tmp_path / "counts.csv")])
    assert "`score_nodes`" in capsys.readouterr().out
    results = pd.read_csv(tmp_path / "counts.csv").query("shared")
    results = results.set_index(["case", "kernel"]).sort_index()
    assert results.loc[(kernels.ALL, "select_splits"), "depth"].tolist() == [*range(6)]
    assert results.loc[(kernels.FOREST, "draw_places"), "global_atomics"].sum() == 10 * 400
    assert (results["longest_block"] <= results["instructions"]).all()

"""The host harness notices the loss of any one barrier. Each loss is tried in its own process."""

import re
import subprocess
import sys
import traceback
from pathlib import Path
from unittest import mock

import pytest

import gpuirf
from gpuirf._backends.cuda import runtime, source
from tests.harness import build
from tests.harness.device import HostDevice
from tests.helpers import make_table
from tests.parity import SMALL_CUTOFFS, assert_backends_agree

ROOT = Path(__file__).parents[3]
BARRIER = re.compile(r"__sync(threads|warp)\(\);")
BARRIERS = [
    (path.name, number)
    for path in sorted((ROOT / "kernels").iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if BARRIER.search(line)
]
NOTICED = 3


def compare_without(file, number):
    read = source.read

    def read_without(name):
        lines = read(name).splitlines(keepends=True)
        if name == file:
            lines[number - 1] = BARRIER.sub(";", lines[number - 1])
        return "".join(lines)

    X, y, env = make_table(n_rows=700, n_envs=11, missing=0.1)
    # A heavy value, and some that turn heavy once it is set aside: binning takes several rounds.
    X[:200, 0], X[200:260, 0] = 0.5, X[260:320, 0]
    forest = gpuirf.InvariantRandomForestClassifier(
        2, max_depth=6, min_samples_env=0, random_state=0
    )
    device = HostDevice(find_races=True)
    with (
        mock.patch.object(source, "read", read_without),
        mock.patch.object(runtime, "find_device", lambda: (device, "")),
    ):
        try:
            assert_backends_agree(forest, {"X": X, "y": y, "env": env}, [0, 1e-3], SMALL_CUTOFFS)
        except build.CompileError:
            raise
        except Exception:
            traceback.print_exc()
            sys.exit(NOTICED)


def run_without(file, number):
    command = [sys.executable, "-m", __name__, file, str(number)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


def test_the_comparison_passes_with_every_barrier(harness):
    done = run_without("none", 0)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("file", "number"), BARRIERS)
def test_the_comparison_fails_without_a_barrier(file, number, harness):
    done = run_without(file, number)
    crashed = done.returncode < 0 or "runtime error" in done.stderr
    assert done.returncode == NOTICED or crashed, done.stderr


if __name__ == "__main__":
    compare_without(sys.argv[1], int(sys.argv[2]))

"""The host harness notices the loss of any one barrier. Each loss is tried in its own process."""

import faulthandler
import multiprocessing
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import gpuirf
from tests.helpers import make_table
from tests.parity import SMALL_CUTOFFS, assert_backends_agree

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*use of fork")]

KERNELS = Path(__file__).parents[3] / "kernels"
BARRIERS = [
    (path.name, number)
    for path in sorted(KERNELS.iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if re.search(r"__sync(threads|warp)\(\);", line)
]


def compare():
    # More environments than a block counts at once.
    X, y, env = make_table(n_rows=500, n_features=3, n_envs=20, missing=0.1)
    # A heavy value, and some that turn heavy once it is set aside: binning takes several rounds.
    X[:100, 0], X[100:130, 0] = 0.5, X[130:160, 0]
    forest = gpuirf.InvariantRandomForestClassifier(
        1, max_depth=5, max_features=2, min_samples_env=0, random_state=0
    )
    whole_nodes = replace(SMALL_CUTOFFS, most_slices=1)  # so that a block has several features
    assert_backends_agree(forest, {"X": X, "y": y, "env": env}, [0, 1e-3], whole_nodes)
    # More features than a warp draws at once.
    X, y, env = make_table(n_rows=8, n_features=100)
    forest.set_params(n_estimators=4, max_depth=1, max_features=None)
    assert_backends_agree(forest, {"X": X, "y": y, "env": env}, [0], SMALL_CUTOFFS)


def compare_quietly():
    faulthandler.disable()
    compare()


def status_of_a_child():
    child = multiprocessing.get_context("fork").Process(target=compare_quietly)
    child.start()
    child.join(120)
    status = child.exitcode
    child.kill()
    return status


@cache
def passes_with_every_barrier():
    compare()  # which compiles all that the children run
    return status_of_a_child() == 0


@pytest.mark.parametrize(("file", "number"), BARRIERS)
def test_the_comparison_fails_without_a_barrier(file, number, harness):
    harness.find_races = True
    assert passes_with_every_barrier()
    harness.lost_barrier = "".join((KERNELS / file).read_text().splitlines(True)[number - 1 :])
    assert status_of_a_child() not in (0, None)

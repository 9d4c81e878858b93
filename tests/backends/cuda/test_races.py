"""The host harness finds data races, and finds none in the kernels."""

import numpy as np
import pytest

import gpuirf
from gpuirf._backends.cuda import self_check, source
from gpuirf._backends.cuda.backend import CudaBackend
from gpuirf.model_selection import EnvGridSearchCV
from tests.helpers import make_table
from tests.parity import SMALL_CUTOFFS, assert_backends_agree, nodes_by_path

PROGRAM = """
KERNEL between_blocks(i32 safe, u32* total) {
  if (threadIdx.x) return;
  if (safe) atomicAdd(total, 1u);
  else *total += 1;
}

KERNEL inside_a_block(i32 safe, u32* total) {
  __shared__ u32 count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  if (safe) atomicAdd(&count, 1u);
  else count += 1;
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(total, count);
}

KERNEL after_a_shuffle(i32 safe, u32* total) {
  __shared__ u32 written[WARPS];
  if (lane_index() == 0) written[warp_in_block()] = 1;
  const u32 one = __shfl_sync(ALL_LANES, 1u, 0);
  if (safe) __syncwarp();
  atomicAdd(total, one * written[warp_in_block()]);
}
"""


@pytest.fixture
def watchful(harness):
    harness.find_races = True
    return harness


@pytest.mark.parametrize(
    ("kernel", "memory", "expected"),
    [
        ("between_blocks", "global", 2),
        ("inside_a_block", "shared", 128),
        ("after_a_shuffle", "shared", 128),
    ],
)
def test_a_race_is_reported(kernel, memory, expected, watchful):
    def run(safe):
        total = np.zeros(1, np.uint32)
        args = [np.array([safe], np.int32), np.array([total.ctypes.data], np.uint64)]
        watchful.launch(source.program("records.cuh") + PROGRAM, kernel, 2, 64, args)
        return total[0]

    with pytest.raises(RuntimeError, match=f"race in {memory} memory"):
        run(safe=False)
    assert run(safe=True) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forest", "n_classes", "weighted"),
    [
        (gpuirf.StableForestClassifier, 2, False),
        (gpuirf.InvariantRandomForestClassifier, 4, True),
        (gpuirf.TimeRobustForestRegressor, 0, True),
    ],
)
def test_the_kernels_have_no_race(forest, n_classes, weighted, watchful):
    X, y, env = make_table(n_rows=400, n_envs=5, n_classes=n_classes, missing=0.1)
    data = {"X": X, "y": y, "env": env, "sample_weight": 1 + env / 3 if weighted else None}
    model = forest(2, max_depth=4, max_features=2, min_samples_env=0, random_state=0)
    model.set_params(min_impurity_decrease=1e-6)
    if "max_instability" in model.get_params():
        model.set_params(max_instability=1e9)  # screens the features, and spares their trial
    with nodes_by_path() as nodes:
        assert_backends_agree(model, data, [0, 0.1], SMALL_CUTOFFS)
    assert nodes["tiny"] and nodes["middle"] and nodes["large"]
    search = EnvGridSearchCV(
        model.set_params(backend="cuda"), {"max_depth": [1, 2]}, cv=2, refit=False
    )
    search.fit(**data)
    assert watchful.launches["sum_runs"]


@pytest.mark.slow
def test_the_self_check_and_its_booster_have_no_race(watchful):
    for name, check in self_check.CHECKS.items():
        assert self_check.digest(name, CudaBackend(watchful, self_check.TUNING)) == check.known

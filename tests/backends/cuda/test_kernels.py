"""The kernels compile for real GPUs, and agree with the Python that launches them."""

import re
from pathlib import Path

import numpy as np
import pytest

from gpuirf._backends import boosting, protocol, rules
from gpuirf._backends.cpu import binning, criteria
from gpuirf._backends.cuda import source
from gpuirf._backends.cuda.device import Launcher
from gpuirf._backends.host import sampling
from gpuirf._model import forest, limits
from tests.conftest import need
from tests.harness import nvrtc
from tests.harness.device import HostDevice

ARCHITECTURES = ["sm_75", "sm_89", "sm_90", "sm_120"]


def assert_fits_a_block(file, variant, architecture):
    need(nvrtc.find_library(), "NVRTC, from the nvidia-cuda-nvrtc wheel")
    threads = source.constant("common.cuh", "THREADS")
    kernels = nvrtc.compile_for(source.program(file, variant), architecture)
    assert kernels.keys() == source.kernels(file).keys()
    for name, used in kernels.items():
        assert 0 < used.registers * threads <= 65536, (name, variant, used)
        assert used.shared_bytes <= 48 * 1024, (name, variant, used)
        assert used.spilled_bytes == used.stack_bytes == 0, (name, variant, used)


def test_every_file_compiles_and_fits_a_block():
    for file, variant in dict(reversed(nvrtc.programs())).items():
        assert_fits_a_block(file, variant, "sm_90")


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_variant_compiles_and_fits_a_block(architecture):
    """The many variants of split.cu are dealt among the architectures. The first goes to all."""
    splits = [program for program in nvrtc.programs() if program[0] == "split.cu"]
    own = splits[ARCHITECTURES.index(architecture) :: len(ARCHITECTURES)]
    for file, variant in [p for p in nvrtc.programs() if p not in splits[1:] or p in own]:
        assert_fits_a_block(file, variant, architecture)


def test_a_checkout_needs_no_link_to_its_kernels():
    """Where links are not made, git writes a small file in their place."""
    root = Path(__file__).parents[3]
    assert not [path for path in (root / "gpuirf").rglob("*") if path.is_symlink()]
    assert source.read("bin.cu") == (root / "kernels" / "bin.cu").read_text(encoding="utf-8")


def test_constants_match_their_python_twins():
    python = vars(protocol) | vars(limits) | vars(sampling)
    python |= rules.Criterion.__members__ | rules.Base.__members__ | protocol.Metric.__members__
    python |= vars(boosting) | boosting.LossKind.__members__
    python |= {name.lstrip("_"): value for name, value in vars(binning).items()}
    for file in ("common.cuh", "sampling.cuh", "metrics.cu", "bin.cu", "boost.cu", "losses.cuh"):
        names = set(re.findall(r"^constexpr int (\w+) = \d+;", source.read(file), re.M))
        names -= {"THREADS", "ASSIGN_FEATURES", "ASSIGN_ROWS"}
        assert {name: source.constant(file, name) for name in names} == {
            n: python[n] for n in names
        }
        assert names


def test_shared_records_match_their_python_twins():
    assert source.dtype_of("Split") == protocol.SPLIT
    assert source.dtype_of("Route") == forest.ROUTE
    assert source.dtype_of("Wanted").names == protocol.Wanted._fields
    assert source.dtype_of("Rule").names == protocol.Rule._fields


def test_twin_criteria_share_names_and_argument_order():
    twins = re.findall(r"^INLINE \w+ (\w+)\((.*?)\)", source.read("criteria.cuh"), re.M)
    assert len(twins) > 10
    for name, parameters in twins:
        code = getattr(criteria, name).__code__
        assert list(code.co_varnames[: code.co_argcount]) == re.findall(r"\w+ (\w+)", parameters)


def test_a_launch_that_does_not_fit_the_signature_is_refused():
    gpu = Launcher(HostDevice())
    codes = gpu.zeros("u8", 1)
    right = {"codes": codes, "n_rows": 1, "n_features": 1, "columns": codes}
    for wrong in [
        {"n_columns": 1},
        {"n_rows": 1.0},
        {"codes": gpu.zeros("i32", 1)},
        {"codes": np.zeros(1, np.uint8)},
    ]:
        with pytest.raises(TypeError, match="transpose_codes"):
            gpu.launch("bin.cu", "transpose_codes", 1, **right | wrong)
    with pytest.raises(OverflowError):
        gpu.launch("bin.cu", "transpose_codes", 1, **right | {"n_rows": 2**63})
    assert not gpu.device.launches


def test_the_harness_reports_a_barrier_that_some_threads_skip(harness):
    program = (
        source.program("records.cuh")
        + "KERNEL skip(i32 n) { if (threadIdx.x < n) __syncthreads(); }"
    )
    harness.launch(program, "skip", 1, 64, [np.array([64], np.int32)])
    with pytest.raises(RuntimeError, match="diverge"):
        harness.launch(program, "skip", 1, 64, [np.array([32], np.int32)])

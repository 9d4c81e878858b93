"""The kernels compile for real GPUs, and agree with the Python that launches them."""

import re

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


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_variant_compiles_and_fits_a_block(architecture):
    """The many variants of split.cu are dealt among the architectures. The first goes to all."""
    need(nvrtc.find_library(), "NVRTC, from the nvidia-cuda-nvrtc wheel")
    threads = source.constant("common.cuh", "THREADS")
    splits = [program for program in nvrtc.programs() if program[0] == "split.cu"]
    own = splits[ARCHITECTURES.index(architecture) :: len(ARCHITECTURES)]
    for file, variant in [p for p in nvrtc.programs() if p not in splits[1:] or p in own]:
        kernels = nvrtc.compile_for(source.program(file, variant), architecture)
        assert kernels.keys() == source.kernels(file).keys()
        for name, used in kernels.items():
            assert 0 < used.registers * threads <= 65536, (name, variant, used)
            assert used.shared_bytes <= 48 * 1024, (name, variant, used)
            assert used.spilled_bytes == used.stack_bytes == 0, (name, variant, used)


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
    answer = gpu.zeros("i64", 1)
    for wrong in [
        {"question": 1},
        {"question": 1.0, "answer": answer},
        {"question": 1, "answer": gpu.zeros("i32", 2)},
        {"question": 1, "answer": np.zeros(1, np.int64)},
    ]:
        with pytest.raises(TypeError, match="probe"):
            gpu.launch("probe.cu", "probe", 1, **wrong)
    with pytest.raises(OverflowError):
        gpu.launch("probe.cu", "probe", 1, question=2**63, answer=answer)
    assert not gpu.device.launches


def test_the_harness_reports_a_barrier_that_some_threads_skip(harness):
    program = (
        source.program("probe.cu") + "KERNEL skip(i32 n) { if (threadIdx.x < n) __syncthreads(); }"
    )
    harness.launch(program, "skip", 1, 64, [np.array([64], np.int32)])
    with pytest.raises(RuntimeError, match="diverge"):
        harness.launch(program, "skip", 1, 64, [np.array([32], np.int32)])

"""The PTX harness itself: what it counts, what it refuses, and what only it can show."""

import numpy as np
import pytest

from gpuirf._backends.choice import choose_backend
from gpuirf._backends.cuda import source
from tests.harness import ptx

KERNEL = """
.visible .entry add_one(.param .u64 add_one_param_0)
{
    .reg .b32 %r<3>;
    .reg .b64 %rd<2>;
    ld.param.u64 %rd1, [add_one_param_0];
    INSTRUCTION;
    ret;
}
"""


@pytest.mark.parametrize(
    "instruction",
    [
        "sin.approx.f32 %r1, %r1",
        "add.f64 %rd1, %rd1, %rd1",
        "add.sat.s32 %r1, %r1, 1",
        "ld.volatile.global.u32 %r1, [%rd1]",
        "mov.u32 %r1, %laneid",
        "bar.sync 1, 64",
    ],
)
def test_an_unknown_instruction_is_refused(instruction):
    assert "launch_add_one" in ptx.translate(KERNEL.replace("INSTRUCTION", "add.s32 %r1, %r1, 1"))
    with pytest.raises(ptx.UnknownInstruction, match="add_one, line 7") as raised:
        ptx.translate(KERNEL.replace("INSTRUCTION", instruction))
    assert instruction in str(raised.value)


def run(body, n_blocks, *values, options=source.OPTIONS):
    """The kernel's `data`, which starts as 64 zeros. Its `n` is the first of `values`, or 0."""
    import cupy

    program = source.program("common.cuh") + f"KERNEL own(f64* data, i32 n) {{ {body} }}"
    data = cupy.zeros(64)
    kernel = cupy.RawKernel(program, "own", options)
    kernel((n_blocks,), (64,), (data, np.int32(*values)))
    return data.get()


def test_a_blocks_work_is_counted(driver):
    body = """
      __shared__ u32 count;
      if (blockIdx.x) return;
      if (threadIdx.x == 0) count = 0;
      __syncthreads();
      for (int i = 0; i < n; i++) atomicAdd(&count, 1u);
      __syncthreads();
      data[threadIdx.x] += count;
    """
    assert run(body, 2, 3).tolist() == [3 * 64] * 64
    run(body, 2, 103)
    (_, (few, idle)), (_, (many, _)) = driver.launches[-2:]
    assert (few["shared_atomics"], few["global_atomics"]) == (3 * 64, 0)
    assert few["global_bytes"] == 2 * 8 * 64
    assert 100 * 64 <= many["instructions"] - few["instructions"] <= 4 * 100 * 64
    assert idle["stores"] == 0 < idle["instructions"] < 10 * 64


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("*(f64*)((u8*)data + n) = 1.0;", "misaligned"),
        ("__shared__ f64 few[2]; few[n] = 1.0; data[0] = few[threadIdx.x % 2];", "outside shared"),
        ("if (threadIdx.x < 8 * n) __syncthreads();", "diverge"),
    ],
)
def test_a_fault_in_a_launch_is_raised(body, says, driver):
    run(body, 1, 0)
    with pytest.raises(RuntimeError, match=says):
        run(body, 1, 4)


def test_arithmetic_that_a_gpu_may_fuse_is_refused(driver):
    body = "data[threadIdx.x] = data[n] * data[n + 1];"
    run(body, 1)
    with pytest.raises(ptx.UnknownInstruction, match=r"mul\.f64"):
        run(body, 1, options=("--std=c++17",))


def test_subnormal_floats_survive_although_cupy_flushes_them(driver):
    X = np.arange(-3, 4, dtype=np.float32)[:, None] * np.float32(1e-42)
    cpu, gpu = (choose_backend(name, 1).bin(X, np.arange(7), None, 255) for name in ("cpu", "cuda"))
    np.testing.assert_array_equal(gpu.low, cpu.low)
    body = "data[0] = __int_as_float(n);"
    assert run(body, 1, 1)[0] == 0 < run(body, 1, 1 << 23)[0]

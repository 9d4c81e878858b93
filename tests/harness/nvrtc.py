"""Compile a kernel program for a real GPU, with NVRTC from its wheel. No GPU is needed."""

import ctypes
import importlib.util
import re
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from gpuirf._backends.cuda import source
from gpuirf._backends.rules import RULES, Criterion


class Resources(NamedTuple):
    registers: int
    shared_bytes: int
    stack_bytes: int
    spilled_bytes: int


@cache
def find_library():
    spec = importlib.util.find_spec("nvidia")
    for folder in spec.submodule_search_locations if spec else []:
        for path in sorted(Path(folder).glob("*/lib/libnvrtc.so.*")):
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))  # NVRTC asks for it by name
            return ctypes.CDLL(str(path))
    return None


def programs():
    """(file, variant) for everything that the backend can compile."""
    files = sorted(path.name for path in (Path(__file__).parents[2] / "kernels").glob("*.cu"))
    variants = [
        source.variant_of(classes, weighted, rule, constrained)
        for classes, weighted, rule, constrained in product((2, 3, 0), (0, 1), RULES, (0, 1))
        if rule != Criterion.DIRECTIONAL or (weighted and not classes)
    ]
    distinct = {}
    for program in product(files, variants):
        distinct.setdefault(source.program(*program), program)
    return list(distinct.values())


def compile_for(program, architecture):
    """Each kernel's `Resources`, under the options that CuPy would pass."""
    nvrtc, handle = find_library(), ctypes.c_void_p()
    assert (
        nvrtc.nvrtcCreateProgram(ctypes.byref(handle), program.encode(), b"k.cu", 0, None, None)
        == 0
    )
    options = [
        *source.OPTIONS,
        "-ftz=true",
        f"-arch={architecture}",
        "--ptxas-options=-v",
        "--no-cache",
    ]
    options.append("--diag-suppress=177")  # a header's constants that one program does not use
    failed = nvrtc.nvrtcCompileProgram(
        handle, len(options), (ctypes.c_char_p * len(options))(*[o.encode() for o in options])
    )
    size = ctypes.c_size_t()
    nvrtc.nvrtcGetProgramLogSize(handle, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(handle, text)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(handle))
    log = text.value.decode()
    assert not failed and "warning" not in log, log

    def number(pattern, report):
        return sum(map(int, re.findall(rf"(\d+) {pattern}", report)))

    return {
        report.split("'")[0]: Resources(
            number("registers", report),
            number("bytes smem", report),
            number("bytes stack frame", report),
            number("bytes spill", report),
        )
        for report in log.split("Compiling entry function '")[1:]
    }

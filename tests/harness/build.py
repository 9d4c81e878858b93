"""Compile a kernel program for the host, with g++."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

from gpuirf._cuda import source

HEADER = Path(__file__).with_name("cuda_on_host.h")
FOLDER = Path(__file__).parents[2] / "build" / "harness"
FLAGS = [
    *("-std=c++17", "-O1", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"),
    *("-U_FORTIFY_SOURCE", "-fcf-protection=none"),  # both forbid a jump to another stack
    # An index past a fixed array, or a signed overflow, stops the process.
    *("-fsanitize=bounds,signed-integer-overflow,shift-exponent", "-fno-sanitize-recover=all"),
]


class CompileError(Exception):
    pass


def _layout_checks():
    """The compiler confirms the layouts that the launch code has read from records.cuh."""
    for record in source.records():
        dtype = source.dtype_of(record)
        yield f"static_assert(sizeof({record}) == {dtype.itemsize});"
        for name, (_, offset) in dtype.fields.items():
            yield f"static_assert(offsetof({record}, {name}) == {offset});"


@cache
def library(program):
    exports = [f"EXPORT({name})" for name in re.findall(r"^KERNEL (\w+)", program, re.M)]
    unit = "\n".join([HEADER.read_text(), "#line 1", program, *_layout_checks(), *exports])
    path = FOLDER / f"{hashlib.sha256((unit + str(FLAGS)).encode()).hexdigest()[:20]}.so"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        command = ["g++", *FLAGS, "-x", "c++", "-", "-o", draft]
        done = subprocess.run(command, input=unit, text=True, capture_output=True)
        if done.returncode:
            raise CompileError(done.stderr[:3000])
        draft.replace(path)
    return ctypes.PyDLL(str(path))  # holds the GIL, as the scheduler is not thread-safe

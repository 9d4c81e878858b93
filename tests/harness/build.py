"""Compile a kernel program, or its PTX, for the host with g++."""

import ctypes
import hashlib
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from gpuirf._backends.cuda import source

from . import ptx

FOLDER = Path(__file__).parents[2] / "build" / "harness"
FLAGS = [
    *("-std=c++17", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"),
    *("-U_FORTIFY_SOURCE", "-fcf-protection=none"),  # both forbid a jump to another stack
]
# An index past a fixed array, a signed overflow or a misaligned access stops the process.
SOURCE_FLAGS = [
    "-O1",
    "-fsanitize=bounds,signed-integer-overflow,shift-exponent,alignment",
    "-fno-sanitize-recover=all",
]
# For compiling only: races.h takes the place of the library that linking with them would add.
RACE_FLAGS = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"]
PTX_FLAGS = ["-O1", "-fwrapv", "-w"]


class CompileError(Exception):
    pass


def _layout_checks():
    """The compiler confirms the layouts that the launch code has read from records.cuh."""
    for record in source.records():
        dtype = source.dtype_of(record)
        yield f"static_assert(sizeof({record}) == {dtype.itemsize});"
        for name, (_, offset) in dtype.fields.items():
            yield f"static_assert(offsetof({record}, {name}) == {offset});"


def _gxx(*arguments, unit=None):
    done = subprocess.run(["g++", *FLAGS, *arguments], input=unit, text=True, capture_output=True)
    if done.returncode:
        raise CompileError(done.stderr[:3000])


def _headers(*names):
    return [Path(__file__).with_name(name).read_text() for name in ("cuda_on_host.h", *names)]


@cache
def library(program, find_races=False):
    exports = [f"EXPORT({name})" for name in re.findall(r"^\w*KERNEL (\w+)", program, re.M)]
    headers = _headers("races.h") if find_races else _headers()
    unit = "\n".join([*headers, "#line 1", program, *_layout_checks(), *exports])
    return compile_unit(unit, SOURCE_FLAGS, RACE_FLAGS if find_races else [])


def ptx_library(text):
    return compile_unit("\n".join([*_headers("ptx.h"), ptx.translate(text)]), PTX_FLAGS)


def compile_unit(unit, flags=(), compile_flags=()):
    key = hashlib.sha256(str([unit, FLAGS, flags, compile_flags]).encode()).hexdigest()
    path = FOLDER / f"{key[:20]}.so"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            compiled, draft = Path(folder, "unit.o"), Path(folder, "unit.so")
            _gxx(*flags, *compile_flags, "-c", "-x", "c++", "-", "-o", compiled, unit=unit)
            _gxx(*flags, "-shared", "-Wl,-Bsymbolic", compiled, "-o", draft)
            draft.replace(path)
    return ctypes.PyDLL(str(path))  # holds the GIL, as the scheduler is not thread-safe

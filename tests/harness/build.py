"""Compile a kernel program for the host, with g++."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

from gpuirf._backends.cuda import source

HEADER = Path(__file__).with_name("cuda_on_host.h")
RACES = Path(__file__).with_name("races.h")
FOLDER = Path(__file__).parents[2] / "build" / "harness"
FLAGS = [
    *("-std=c++17", "-O1", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"),
    *("-U_FORTIFY_SOURCE", "-fcf-protection=none"),  # both forbid a jump to another stack
    # An index past a fixed array, a signed overflow or a misaligned access stops the process.
    "-fsanitize=bounds,signed-integer-overflow,shift-exponent,alignment",
    "-fno-sanitize-recover=all",
]
# For compiling only: races.h takes the place of the library that linking with them would add.
RACE_FLAGS = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"]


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


@cache
def library(program, find_races=False):
    exports = [f"EXPORT({name})" for name in re.findall(r"^\w*KERNEL (\w+)", program, re.M)]
    headers = [HEADER.read_text(), RACES.read_text() if find_races else ""]
    flags = RACE_FLAGS if find_races else []
    unit = "\n".join([*headers, "#line 1", program, *_layout_checks(), *exports])
    path = FOLDER / f"{hashlib.sha256((unit + str(FLAGS + flags)).encode()).hexdigest()[:20]}.so"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        compiled, draft = (path.with_suffix(f".{os.getpid()}.{end}") for end in ("o", "so"))
        _gxx(*flags, "-c", "-x", "c++", "-", "-o", compiled, unit=unit)
        _gxx("-shared", "-Wl,-Bsymbolic", compiled, "-o", draft)
        compiled.unlink()
        draft.replace(path)
    return ctypes.PyDLL(str(path))  # holds the GIL, as the scheduler is not thread-safe

"""The kernels' text, and the layouts and signatures that the launch code reads from it."""

import re
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuirf._backends.rules import Base, look_up

# With fused multiply-adds, scores would differ from the CPU's in their last bits.
OPTIONS = ("--std=c++17", "--fmad=false")

_SCALARS = {"u8": "u1", "i32": "i4", "u32": "u4", "i64": "i8", "u64": "u8", "f64": "f8"}
_DECLARATION = re.compile(r"(?:const\s+)?(\w+)(\*?)\s+(\w[\w\s,]*)")
_BASE_ONLY = -1

Variant = tuple[tuple[str, int], ...]


class Field(NamedTuple):
    """A kernel's parameter, or a record's field."""

    name: str
    kind: str
    pointer: bool


def read(name: str) -> str:
    folder = files("gpuirf") / "kernels"
    # A wheel has them inside the package, and a checkout beside it.
    if not (folder / name).is_file():
        folder = Path(__file__).parents[3] / "kernels"
    return (folder / name).read_text(encoding="utf-8")


def variant_of(n_classes: int, weighted: bool, criterion: int, constrained: bool) -> Variant:
    """The macros of `sums.cuh`. `constrained` is by a least decrease, or monotonic features."""
    rule = look_up(criterion)
    usual = n_classes in (0, 2) and not weighted and rule.base == Base.POOLED
    return (
        ("VARIANT_CLASSES", n_classes if n_classes in (0, 2) else 3),
        ("VARIANT_WEIGHTED", int(weighted)),
        ("VARIANT_RULE", int(criterion) if rule.has_disagreement else _BASE_ONLY),
        ("VARIANT_POOLED", int(rule.base == Base.POOLED)),
        ("VARIANT_LEAN", int(usual and not constrained)),
    )


@cache
def program(name: str, variant: Variant = ()) -> str:
    """One file with its headers pasted in, since CuPy's cache does not look inside an #include.

    Only the macros that it reads are defined, so variants that differ in others share a program.
    """
    pasted: set[str] = set()

    def paste(file: str) -> str:
        if file in pasted:
            return ""
        pasted.add(file)
        text = read(file).replace("#pragma once\n", "")
        return re.sub(r'^#include "(.+)"$', lambda match: paste(match[1]), text, flags=re.M)

    text = paste(name)
    return "".join(f"#define {macro} {value}\n" for macro, value in variant if macro in text) + text


@cache
def constant(file: str, name: str) -> int:
    [value] = re.findall(rf"^constexpr int {name} = (\d+);", read(file), re.M)
    return int(value)


@cache
def kernels(file: str) -> dict[str, list[Field]]:
    found = re.findall(r"^\w*KERNEL (\w+)\((.*?)\)", read(file), re.M | re.S)
    return {name: _fields(parameters.split(",")) for name, parameters in found}


@cache
def records() -> dict[str, list[Field]]:
    found = re.findall(r"struct (\w+) {(.*?);\s*};", re.sub("//.*", "", read("records.cuh")), re.S)
    return {name: _fields(body.split(";")) for name, body in found}


@cache
def dtype_of(kind: str) -> np.dtype:
    """The NumPy twin of a scalar type or a record."""
    if kind in _SCALARS:
        return np.dtype(_SCALARS[kind])
    layout = [(f.name, np.dtype("u8") if f.pointer else dtype_of(f.kind)) for f in records()[kind]]
    return np.dtype(layout, align=True)


def _fields(declarations: list[str]) -> list[Field]:
    fields = []
    for declaration in declarations:
        [(kind, star, names)] = _DECLARATION.findall(declaration)
        fields += [Field(name.strip(), kind, bool(star)) for name in names.split(",")]
    return fields

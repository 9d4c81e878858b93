"""The little that the launch code asks of a GPU, and typed buffers and checked launches on top."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuirf._types import Array, Matrix, on_device

from . import source

_MAX_BLOCKS = 2**31 - 1


class Memory(NamedTuple):
    owner: Any  # keeps it allocated
    address: int


class Device(Protocol):
    """All work is in order, on one stream. Running out of memory raises a MemoryError."""

    name: str

    def free_bytes(self) -> int: ...

    def allocate(self, n_bytes: int, zeroed: bool) -> Memory: ...

    def upload(self, memory: Memory, data: Array) -> None:
        """Fill all of `memory` from as many uint8."""

    def download(self, memory: Memory, n_bytes: int) -> Array:
        """The first bytes, as uint8. This waits for the device."""

    def adopt(self, X: Matrix) -> tuple[Memory, tuple[int, ...], int]:
        """A caller's device array as float32 or float64: its memory, strides and item size."""

    def sort(self, keys: Memory, shape: tuple[int, ...], rank: Memory | None) -> None:
        """Sort each row of uint64 keys or, given `rank`, write the int64 order that would."""

    def launch(
        self, program: str, kernel: str, blocks: int, threads: int, args: Sequence[Array]
    ) -> None:
        """Each argument is an array of one item, passed by value."""


@dataclass(frozen=True)
class Buffer:
    memory: Memory
    kind: str  # a type in the kernels
    shape: tuple[int, ...]


class Launcher:
    """CuPy checks no argument, so every launch is checked here against the kernel's signature."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.threads = source.constant("common.cuh", "THREADS")

    def empty(self, kind: str, *shape: int, zeroed: bool = False) -> Buffer:
        n_bytes = math.prod(shape) * source.dtype_of(kind).itemsize
        try:
            return Buffer(self.device.allocate(n_bytes, zeroed), kind, shape)
        except MemoryError:
            raise MemoryError(
                f"The GPU has {self.device.free_bytes():,} bytes free, and the next buffer "
                f'needs {n_bytes:,}. Free some, pass fewer rows, or use backend="cpu".'
            ) from None

    def zeros(self, kind: str, *shape: int) -> Buffer:
        return self.empty(kind, *shape, zeroed=True)

    def upload(self, kind: str, array: Array) -> Buffer:
        buffer = self.empty(kind, *array.shape)
        if array.size:
            data = np.ascontiguousarray(
                array.astype(source.dtype_of(kind), casting="safe", copy=False)
            )
            self.device.upload(buffer.memory, data.reshape(-1).view(np.uint8))
        return buffer

    def download(self, buffer: Buffer, length: int | None = None) -> Array:
        """The buffer, or its first `length` rows."""
        shape = buffer.shape if length is None else (length, *buffer.shape[1:])
        dtype = source.dtype_of(buffer.kind)
        data = self.device.download(buffer.memory, math.prod(shape) * dtype.itemsize)
        return data.view(dtype).reshape(shape)

    def matrix(self, X: Matrix) -> dict[str, Any]:
        """The `Matrix` record for a float array on the host, or any real array on the device."""
        if on_device(X):
            memory, strides, itemsize = self.device.adopt(X)
            data = Buffer(memory, "u8", ())
        else:
            X = X if X.flags.f_contiguous else np.ascontiguousarray(X)
            data = self.upload("u8", X.ravel("K").view(np.uint8))
            strides, itemsize = X.strides, X.itemsize
        return {
            "data": data,
            "n_rows": X.shape[0],
            "n_columns": X.shape[1],
            "row_stride": strides[0],
            "column_stride": strides[1],
            "is_double": itemsize == 8,
        }

    def launch(
        self, file: str, kernel: str, n_threads: int, variant: source.Variant = (), /, **args: Any
    ) -> None:
        """Run at least `n_threads` threads. Records are dicts, and pointers are buffers or None."""
        fields = source.kernels(file)[kernel]
        values = _pack(kernel, fields, args)
        packed = [
            np.array([value], np.uint64 if field.pointer else source.dtype_of(field.kind))
            for field, value in zip(fields, values, strict=True)
        ]
        blocks = -(-n_threads // self.threads)
        if blocks > _MAX_BLOCKS:
            raise MemoryError(f"{kernel} would need {blocks:,} blocks, more than one launch has.")
        if blocks:
            self.device.launch(source.program(file, variant), kernel, blocks, self.threads, packed)


def _pack(owner: str, fields: list[source.Field], given: Mapping[str, Any]) -> tuple[Any, ...]:
    if given.keys() != {field.name for field in fields}:
        raise TypeError(f"{owner} takes {[field.name for field in fields]}, not {list(given)}")
    return tuple(_pack_one(owner, field, given[field.name]) for field in fields)


def _pack_one(owner: str, field: source.Field, value: Any) -> Any:
    if field.pointer:
        if value is None:
            return 0
        if isinstance(value, Buffer) and value.kind == field.kind:
            return value.memory.address
    elif field.kind in source.records():
        return _pack(field.kind, source.records()[field.kind], value)
    elif isinstance(value, float | np.floating if field.kind == "f64" else int | np.integer):
        return float(value) if field.kind == "f64" else int(value)  # NumPy refuses an overflow
    raise TypeError(f"{owner}: {field.name} is a {field.kind}{'*' * field.pointer}, not {value!r}")

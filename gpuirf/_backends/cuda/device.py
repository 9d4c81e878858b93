"""The little that the launch code asks of a GPU, and typed buffers and checked launches on top."""

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuirf._types import Array, Matrix, on_device

from . import source

_MAX_BLOCKS = 2**31 - 1
_REAL, _WHOLE = (float, np.floating), (int, np.integer)


class Memory(NamedTuple):
    lease: Any  # first, as a tuple drops its fields last to first, and this must outlive the owner
    owner: Any  # keeps it allocated
    address: int


class Device(Protocol):
    """All work is in order, on one stream. Running out of memory raises a MemoryError."""

    name: str
    n_processors: int  # multiprocessors

    def free_bytes(self) -> int: ...

    def used_bytes(self) -> int:
        """What the buffers from `allocate` take now."""

    def held_bytes(self) -> int:
        """That, and the spare blocks that are kept for later buffers."""

    def allocate(self, n_bytes: int) -> Memory: ...

    def clear(self, memory: Memory, n_bytes: int) -> None:
        """Set the first bytes to 0."""

    def upload(self, memory: Memory, data: Array) -> Callable[[], None]:
        """Start filling all of `memory` from as many uint8. The result waits until that is done."""

    def as_matrix(self, memory: Memory, like: Array) -> Matrix:
        """A device array over `memory`, with the shape, dtype and strides of `like`."""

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

    @staticmethod
    def size_of(kind: str, shape: tuple[int, ...]) -> int:
        return math.prod(shape) * source.dtype_of(kind).itemsize

    def first_rows(self, length: int | None) -> tuple[int, ...]:
        """The shape of so many rows, or of all."""
        return self.shape if length is None else (length, *self.shape[1:])


class Packed(NamedTuple):
    """A record that is checked once, and then passed to many launches."""

    kind: str
    value: Array
    fields: Mapping[str, Any]  # as first packed; keeps its buffers allocated

    def set(self, **numbers: float) -> None:
        """Change some fields for all later launches, replayed ones included."""
        for name, number in numbers.items():
            self.value[name] = number


class Launcher:
    """CuPy checks no argument, so every launch is checked here against the kernel's signature."""

    reads_back = True

    def __init__(self, device: Device) -> None:
        self.device = device
        self.threads = source.constant("common.cuh", "THREADS")
        self.peak_bytes = 0  # the most that has been in use, since a caller last set this
        self._copies: dict[tuple[int, str], tuple[weakref.ref[Any], Buffer]] = {}

    def empty(self, kind: str, *shape: int) -> Buffer:
        n_bytes = Buffer.size_of(kind, shape)
        try:
            memory = self.device.allocate(n_bytes)
        except MemoryError:
            raise self._lacking(n_bytes) from None
        self.peak_bytes = max(self.peak_bytes, self.device.used_bytes())
        return Buffer(memory, kind, shape)

    def zeros(self, kind: str, *shape: int) -> Buffer:
        buffer = self.empty(kind, *shape)
        self.clear(buffer)
        return buffer

    def clear(self, buffer: Buffer, length: int | None = None) -> None:
        """The buffer, or its first `length` rows."""
        if n_bytes := Buffer.size_of(buffer.kind, buffer.first_rows(length)):
            self._submit(self.device.clear, buffer.memory, n_bytes)

    def upload(self, kind: str, array: Array) -> Buffer:
        buffer = self.empty(kind, *array.shape)
        self.write(buffer, array)
        return buffer

    def write(self, buffer: Buffer, array: Array) -> None:
        if array.size:
            data = array.astype(source.dtype_of(buffer.kind), "C", casting="safe", copy=False)
            self.device.upload(buffer.memory, data.reshape(-1).view(np.uint8))()

    def once(self, owner: Any, what: str, make: Callable[[], Buffer]) -> Buffer:
        """What `make` gives, made once for as long as `owner` lives."""
        self._copies = {name: held for name, held in self._copies.items() if held[0]() is not None}
        if (key := (id(owner), what)) not in self._copies:
            self._copies[key] = weakref.ref(owner), make()
        return self._copies[key][1]

    def resident(self, kind: str, array: Array | Buffer) -> Buffer:
        """An array that no one will change, uploaded once however often it is asked for."""
        if isinstance(array, Buffer):
            return array
        return self.once(array, kind, lambda: self.upload(kind, array))

    def send(self, X: Array) -> Callable[[], Matrix]:
        """Start uploading a float matrix. The result waits for it, and gives a device array."""
        X = X if X.flags.f_contiguous else np.ascontiguousarray(X)
        memory = self.empty("u8", X.nbytes).memory
        wait = self.device.upload(memory, X.ravel("K").view(np.uint8))

        def finish() -> Matrix:
            wait()
            return self.device.as_matrix(memory, X)

        return finish

    def download(self, buffer: Buffer, length: int | None = None) -> Array:
        """The buffer, or its first `length` rows."""
        shape = buffer.first_rows(length)
        data = self.device.download(buffer.memory, Buffer.size_of(buffer.kind, shape))
        return data.view(source.dtype_of(buffer.kind)).reshape(shape)

    def sort(self, keys: Buffer, rank: Buffer | None, as_one: bool = False) -> None:
        """As `Device.sort`. `as_one` takes all the rows as one, which is much the faster."""
        shape = (1, math.prod(keys.shape)) if as_one else keys.shape
        try:
            self.device.sort(keys.memory, shape, rank.memory if rank else None)
        except MemoryError:
            raise self._lacking(2 * 8 * math.prod(shape)) from None

    def _lacking(self, n_bytes: int) -> MemoryError:
        return MemoryError(
            f"The GPU has {self.device.free_bytes():,} bytes free, and the next buffer "
            f'needs {n_bytes:,}. Free some, pass fewer rows, or use backend="cpu".'
        )

    def matrix(self, X: Matrix) -> dict[str, Any]:
        """The `Matrix` record for a float array on the host, or any real array on the device."""
        memory, strides, itemsize = self.device.adopt(X if on_device(X) else self.send(X)())
        return {
            "data": Buffer(memory, "u8", ()),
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
        _check_names(kernel, fields, args)
        values = (_as_argument(kernel, field, args[field.name]) for field in fields)
        # As plain bytes: CuPy asks each for its array interface, which is slow to list fields.
        packed = tuple(value.view((np.void, value.itemsize)) for value in values)
        blocks = -(-n_threads // self.threads)
        if blocks > _MAX_BLOCKS:
            raise MemoryError(f"{kernel} would need {blocks:,} blocks, more than one launch has.")
        if blocks:
            program = source.program(file, variant)
            self._submit(self.device.launch, program, kernel, blocks, self.threads, packed)

    def _submit(self, work: Callable[..., None], *args: Any) -> None:
        work(*args)


class Recording(Launcher):
    """Launches and zeroings that are checked once, and replayed many times over the same memory.

    Nothing runs before the first replay, so nothing can be read back. As in a pool, a dropped
    buffer's memory serves a later one. Between replays, `Packed.set` changes the arguments.
    """

    reads_back = False

    def __init__(self, gpu: Launcher) -> None:
        super().__init__(gpu.device)
        self._gpu = gpu
        self._steps: list[Callable[[], None]] = []
        self._uploads: list[Buffer] = []
        self._held: list[tuple[int, Memory, weakref.ref[Buffer]]] = []

    def empty(self, kind: str, *shape: int) -> Buffer:
        n_bytes = Buffer.size_of(kind, shape)
        n_bytes += -n_bytes % (1 << max(0, n_bytes.bit_length() - 4))  # so that near sizes match
        spare = [i for i, held in enumerate(self._held) if held[0] == n_bytes and not held[2]()]
        memory = self._held.pop(spare[0])[1] if spare else self._gpu.empty("u8", n_bytes).memory
        buffer = Buffer(memory, kind, shape)
        self._held.append((n_bytes, memory, weakref.ref(buffer)))
        return buffer

    def upload(self, kind: str, array: Array) -> Buffer:
        """At once, into memory that nothing else will use."""
        self._uploads.append(self._gpu.upload(kind, array))
        return self._uploads[-1]

    def _submit(self, work: Callable[..., None], *args: Any) -> None:
        self._steps.append(partial(work, *args))

    def replay(self) -> None:
        for step in self._steps:
            step()


def pack(kind: str, fields: Mapping[str, Any]) -> Packed:
    return Packed(kind, _as_argument(kind, source.Field(kind, kind, False), fields), fields)


def _as_argument(owner: str, field: source.Field, value: Any) -> Array:
    if isinstance(value, Packed) and value.kind == field.kind:
        return value.value
    dtype = np.uint64 if field.pointer else source.dtype_of(field.kind)
    return np.array([_pack_one(owner, field, value)], dtype)


def _check_names(owner: str, fields: list[source.Field], given: Mapping[str, Any]) -> None:
    if given.keys() != {field.name for field in fields}:
        raise TypeError(f"{owner} takes {[field.name for field in fields]}, not {list(given)}")


def _pack(owner: str, fields: list[source.Field], given: Mapping[str, Any]) -> tuple[Any, ...]:
    _check_names(owner, fields, given)
    return tuple(_pack_one(owner, field, given[field.name]) for field in fields)


def _pack_one(owner: str, field: source.Field, value: Any) -> Any:
    if field.pointer:
        if value is None:
            return 0
        if isinstance(value, Buffer) and value.kind == field.kind:
            return value.memory.address
    elif field.kind in source.records():
        return _pack(field.kind, source.records()[field.kind], value)
    elif isinstance(value, _REAL if field.kind == "f64" else _WHOLE):
        return float(value) if field.kind == "f64" else int(value)  # NumPy refuses an overflow
    raise TypeError(f"{owner}: {field.name} is a {field.kind}{'*' * field.pointer}, not {value!r}")

"""Launches that are checked and packed once, and then run many times over the same memory."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from gpuirf._types import Array

from .device import Buffer, Launcher, Memory


class Recording(Launcher):
    """Notes its launches and zeroings instead of running them, so nothing can be read back.

    It keeps all its memory. As in a pool, a dropped buffer's serves a later one. Between replays,
    `Packed.set` changes what the launches are given.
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

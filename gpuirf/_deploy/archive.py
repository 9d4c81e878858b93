"""A zip of one JSON manifest and some .npy arrays.

Nothing in it is compressed, so the size of a file bounds the memory that reading it can take.
"""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpuirf._types import Array

from .atomic import replacing

MANIFEST = "model.json"
# The kinds of dtype that a .npy file holds as plain bytes.
PLAIN_KINDS = "biufcMmSU"

_MAX_HEADER_BYTES = 256


def write_archive(path: Path, manifest: dict[str, Any], arrays: Mapping[str, Array]) -> None:
    """Replace `path` in one step. The same contents give the same bytes."""
    with replacing(path) as [draft], zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), (1, 0), False)


class ArchiveReader:
    """Reads an open file, verifying each member's checksum before interpreting it."""

    def __init__(self, file: IO[bytes]) -> None:
        size = file.seek(0, os.SEEK_END)
        self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        if MANIFEST not in self._zip.namelist():
            raise ValueError(f"it has no {MANIFEST}")
        if len(set(self._zip.namelist())) < len(members):
            raise ValueError("two of its members have the same name")
        if sum(member.compress_size for member in members) > size:
            raise ValueError("its members claim more bytes than it has")

    def manifest(self) -> Any:
        return json.loads(self._read(MANIFEST))

    def arrays(self) -> dict[str, Array]:
        names = [name for name in self._zip.namelist() if name != MANIFEST]
        return {name.removesuffix(".npy"): self._array(name) for name in names}

    def _read(self, name: str) -> bytes:
        if self._zip.getinfo(name).compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name} is compressed, which gpuirf.save never does")
        return self._zip.read(name)

    def _array(self, name: str) -> Array:
        # numpy.load allocates whatever the header claims, before it reads any of the data.
        data = self._read(name)
        stream = io.BytesIO(data)
        if np.lib.format.read_magic(stream) != (1, 0):
            raise ValueError(f"{name} is not in version 1.0 of the .npy format")
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream, _MAX_HEADER_BYTES)
        if fortran or dtype.kind not in PLAIN_KINDS:
            raise ValueError(f"{name} is not a row-major array of numbers, dates or text")
        array = np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape)
        return array.astype(dtype.newbyteorder("="))

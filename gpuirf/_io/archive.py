"""A zip of one JSON manifest and some .npy arrays.

Nothing in it is compressed, so the size of a file bounds the memory that reading it can take.
"""

import io
import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpuirf._types import Array

MANIFEST = "model.json"
# The kinds of dtype that a .npy file holds as plain bytes.
PLAIN_KINDS = "biufcMmSU"

_MAX_HEADER_BYTES = 256


def write_archive(path: Path, manifest: dict[str, Any], arrays: Mapping[str, Array]) -> None:
    """Replace `path` in one step. The same contents give the same bytes."""
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), (1, 0), False)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is complete and on the disk."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder, a pipe or a device. Name a file.")
    # tempfile would make it private to its owner, whatever the umask says.
    draft = target.with_name(f".gpuirf-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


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

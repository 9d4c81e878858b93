"""Keep compiled code on disk. Whatever is wrong there costs a compilation, and never a fit."""

import contextlib
import hashlib
import pickle
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from numba.core import caching, serialize


def _digest_of_sources() -> str:
    """Of all that compiled code is made from, in a folder or a zip, as source or as bytecode."""
    backends = files("gpuirf") / "_backends"
    folders = backends, backends / "host", backends / "cpu"
    sources = [
        f for folder in folders for f in folder.iterdir() if f.name.endswith((".py", ".pyc"))
    ]
    return hashlib.sha256(b"".join(sorted(f.read_bytes() for f in sources))).hexdigest()[:12]


_DIGEST = _digest_of_sources()


class _Checked(caching.CompileResultCacheImpl):
    """Machine code with a checksum, since damaged code would crash the process."""

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        payload = serialize.dumps(super().reduce(result))
        return hashlib.sha256(payload).digest(), payload

    def rebuild(self, target_context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, payload = stored
        if hashlib.sha256(payload).digest() != checksum:
            raise ValueError("The cached code is damaged.")
        return super().rebuild(target_context, pickle.loads(payload))


class _Forgiving(caching.FunctionCache):
    _impl_class = _Checked

    def load_overload(self, arguments: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(arguments, target_context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()  # so that the next save mends it
            return None
        # Two processes that save at once can leave one's code under the other's argument types.
        return found if found and tuple(found.signature.args) == tuple(arguments) else None

    def save_overload(self, arguments: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(arguments, result)


def cache_for(function: Callable[..., Any]) -> Any:
    # Numba's cache watches only the function's own file. The name covers all that it calls.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return _Forgiving(function)
    except Exception:  # no source file, or no writable folder
        return caching.NullCache()

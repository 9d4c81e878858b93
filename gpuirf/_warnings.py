"""The package's warnings."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

# Their frames may lie between the user's line and ours, as in a pipeline or a search.
_NOT_THE_USER = ("gpuirf", "sklearn", "joblib", "contextlib", "functools")
_COLLECTED: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class GpuirfWarning(UserWarning):
    """The class of every warning that gpuirf gives. Each names a cause and its mend."""


def warn(message: str) -> None:
    """Warn at the line of the user's that led here, however deep this is."""
    if (collected := _COLLECTED.get()) is not None:
        return collected.append(message)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GpuirfWarning, stacklevel=level)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """List this thread's warnings instead of giving them, as a worker must for its client."""
    token = _COLLECTED.set(messages := list[str]())
    try:
        yield messages
    finally:
        _COLLECTED.reset(token)


def called_from(package: str) -> bool:
    """Whether code of `package` led here."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(frame.f_globals.get("__name__", "").startswith(package) for frame in frames)

"""The package's warnings."""

import sys
import traceback
import warnings
from types import FrameType

# Their frames may lie between the user's line and ours, as in a pipeline or a search.
_NOT_THE_USER = ("gpuirf", "sklearn", "joblib", "contextlib", "functools")


class GpuirfWarning(UserWarning):
    """The class of every warning that gpuirf gives. Each names a cause and its mend."""


def warn(message: str) -> None:
    """Warn at the line of the user's that led here, however deep this is."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GpuirfWarning, stacklevel=level)


def called_from(package: str) -> bool:
    """Whether code of `package` led here."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(frame.f_globals.get("__name__", "").startswith(package) for frame in frames)

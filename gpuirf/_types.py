"""Type aliases used across the package."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A numeric 2-D array, in NumPy or behind `__cuda_array_interface__`.
Matrix: TypeAlias = Any
# One element of a structured array, which compiled code passes by reference.
Record: TypeAlias = Any


def on_device(values: Any) -> bool:
    """Whether `values` lives in GPU memory."""
    return hasattr(values, "__cuda_array_interface__")

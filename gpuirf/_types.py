"""Type aliases used across the package."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A numeric 2-D array, in NumPy or CuPy.
Matrix: TypeAlias = Any
# One element of a structured array, which compiled code passes by reference.
Record: TypeAlias = Any


def on_device(values: Any) -> bool:
    """Whether `values` is a CuPy array. Other libraries' GPU arrays are refused."""
    if not hasattr(values, "__cuda_array_interface__"):
        return False
    if not (hasattr(values, "get") and hasattr(values, "strides")):
        raise TypeError(
            f"A {type(values).__name__} on the GPU is not supported. Wrap it in cupy.asarray, "
            "which makes no copy."
        )
    return True


def on_host(X: Matrix) -> Array:
    """An encoded matrix in host memory. Only on the device may it be of other types than floats."""
    if not on_device(X):
        return X
    return X.get() if X.dtype in ("float32", "float64") else X.get().astype("float64")

from typing import Any


def find_device() -> tuple[Any, str]:
    return None, "CuPy is not installed. Install it with: pip install 'gpuirf[cuda13]'."

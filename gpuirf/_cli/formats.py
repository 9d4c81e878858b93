"""Which file is Parquet, and what that takes."""

from importlib.util import find_spec
from pathlib import Path


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def need_pyarrow() -> None:
    need("pyarrow", "Parquet")


def need(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise ImportError(f"{purpose} needs {module}. Install it with: pip install 'gpuirf[cli]'.")

"""Import a package that only an extra installs."""

import importlib
from typing import Any


def import_extra(module: str, user: str, extra: str) -> Any:
    """The module, or an error that says what needs it and which extra has it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{user} needs {module.partition('.')[0]}. Install it with: "
            f"pip install 'gpuirf[{extra}]'."
        ) from error

"""A Griffe extension for the API reference, which shows docstrings and defaults as `help` does.

Inspecting the whole package would not do, since public classes claim the public module as theirs.
"""

import re
from typing import Any

import griffe


class CompletedDocstrings(griffe.Extension):
    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        """The estimators' docstrings are completed at import."""
        if cls.docstring and any(str(own.value) == "documented" for own in cls.decorators):
            cls.docstring.value = griffe.dynamic_import(cls.path).__doc__
        _keep_types(cls)

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        """A default that is a constant is shown by its value."""
        for parameter in func.parameters:
            if re.fullmatch("_?[A-Z][A-Z_]+", name := str(parameter.default)):
                parameter.default = repr(griffe.dynamic_import(f"{func.module.path}.{name}"))
        _keep_types(func)


def _keep_types(owner: griffe.Object) -> None:
    """Griffe takes the first of some choices in braces for the default, and a type for Python."""
    if owner.docstring:
        text = re.sub(r"(?m)^(\w[\w, ]* : )\{", r"\1one of {", owner.docstring.value)
        owner.docstring.value = text.replace(" : array-like", " : array\N{NON-BREAKING HYPHEN}like")

"""A Griffe extension for the API reference: the estimators' docstrings are completed at import.

Inspecting the whole package would not do, since public classes claim the public module as theirs.
"""

from typing import Any

import griffe


class CompletedDocstrings(griffe.Extension):
    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.docstring and any(str(own.value) == "documented" for own in cls.decorators):
            cls.docstring.value = griffe.dynamic_import(cls.path).__doc__

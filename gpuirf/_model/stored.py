"""What a pickle holds of an estimator or a splitter: plain data, and no private class."""

import dataclasses
import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar


class Stored:
    """Put it first among a class's bases, and its pickles open in every later release."""

    # Attributes that hold a private dataclass. It is stored as a dict of its fields, and a field
    # that an earlier release lacked takes its default.
    _records: ClassVar[Mapping[str, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self._as_plain_data(dict(vars(self)))

    def _as_plain_data(self, state: dict[str, Any]) -> dict[str, Any]:
        for name, kind in self._records.items():
            if name in state:
                state[name] = _fields_of(kind, state[name])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_defaults(type(self)) | state)
        for name, kind in self._records.items():
            if name in state:
                vars(self)[name] = kind(**_fields_of(kind, state[name]))


def _fields_of(kind: Any, record: Any) -> dict[str, Any]:
    """Release 0.1 pickled the record itself, with whatever it had cached."""
    held = record if isinstance(record, dict) else vars(record)
    return {f.name: held[f.name] for f in dataclasses.fields(kind) if f.name in held}


def _defaults(kind: type) -> dict[str, Any]:
    """The default parameters of the nearest class of ours. A user's subclass may have others."""
    return _own_defaults(next(c for c in kind.__mro__ if c.__module__.split(".")[0] == "gpuirf"))


@cache
def _own_defaults(kind: type) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}

"""Put an ONNX graph together, under names that no column of the user's can clash with."""

from typing import Any

import numpy as np

from gpuirf._types import Array
from gpuirf._version import __version__
from gpuirf._warnings import warn

ML = "ai.onnx.ml"
_OPSETS = {"": 21, ML: 5}
_IR_VERSION = 10


class Graph:
    """Each method returns the name of the value that it adds. Add every input first."""

    def __init__(self, onnx: Any) -> None:
        self._make, self._tensor = onnx.helper, onnx.numpy_helper.from_array
        self._names: set[str] = set()
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constants: list[Any] = []

    def input(self, name: str, dtype: Any, *width: int, doc: str = "") -> str:
        if name not in self._names:  # two sums of trees may read one input
            self._inputs.append(self._port(name, dtype, width, doc))
        self._names.add(name)
        return name

    def constant(self, value: Array) -> str:
        name = self._unused(f"constant{len(self._constants)}")
        self._constants.append(self._tensor(value, name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """An attribute that is an array becomes a tensor."""
        name = self._unused(f"{operator}{len(self._nodes)}")
        given = {
            key: self._tensor(value) if isinstance(value, np.ndarray) else value
            for key, value in attributes.items()
        }
        self._nodes.append(self._make.make_node(operator, inputs, [name], **given))
        return name

    def output(self, wanted: str, value: str, dtype: Any, *width: int) -> str:
        name = self._unused(wanted)
        if name != wanted:
            warn(
                f"A column is named {wanted!r}, and ONNX gives a name one meaning. So the output "
                f"{wanted!r} is named {name!r}."
            )
        self._nodes.append(self._make.make_node("Identity", [value], [name]))
        self._outputs.append(self._port(name, dtype, width))
        return name

    def finish(self, title: str) -> Any:
        make = self._make
        return make.make_model(
            make.make_graph(self._nodes, title, self._inputs, self._outputs, self._constants),
            opset_imports=[make.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="gpuirf",
            producer_version=__version__,
        )

    def _port(self, name: str, dtype: Any, width: tuple[int, ...], doc: str = "") -> Any:
        kind = self._make.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._make.make_tensor_value_info(name, kind, ["rows", *width], doc)

    def _unused(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

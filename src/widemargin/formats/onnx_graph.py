"""Writing an ONNX graph as arithmetic on its tensors."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np

from widemargin.runtime.extras import require

OPSET, ML_OPSET, IR_VERSION = 18, 3, 8
ROWS = "rows"  # the name of the dimension that is left open
MOST_BYTES = 2**31 - 2**24  # protobuf's limit, with room for the nodes


class Tensor:
    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def then(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.apply(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> "Tensor":
        return self if np.isscalar(other) and other == 0 else self.then("Add", _real(other))

    def __mul__(self, other: Any) -> "Tensor":
        return self if np.isscalar(other) and other == 1 else self.then("Mul", _real(other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> "Tensor":
        return self.then("Sub", _real(other))

    def __rsub__(self, other: Any) -> "Tensor":
        return self.graph.apply("Sub", _real(other), self)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.then("Div", _real(other))

    def __matmul__(self, other: Any) -> "Tensor":
        return self.then("MatMul", _real(other))

    def __pow__(self, other: Any) -> "Tensor":
        return self.then("Pow", _real(other))

    def __gt__(self, other: Any) -> "Tensor":
        """One or zero."""
        return self.then("Greater", _real(other)).cast(np.float64)

    def cast(self, dtype: Any) -> "Tensor":
        return self.then("Cast", to=self.graph.type_of(dtype))

    def take(self, places: Any, axis: int = 1) -> "Tensor":
        return self.then("Gather", np.asarray(places, np.int64), axis=axis)

    def reduce(self, kind: str, axis: int = 1, keep: bool = True) -> "Tensor":
        return self.then(f"Reduce{kind}", np.array([axis]), keepdims=int(keep))

    def clip(self, lowest: float, highest: float) -> "Tensor":
        return self.then("Clip", _real(lowest), _real(highest))

    def as_column(self) -> "Tensor":
        return self.then("Unsqueeze", np.array([1]))

    def beside(self, *others: "Tensor", axis: int = 1) -> "Tensor":
        return self.then("Concat", *others, axis=axis)

    def for_each_row(self, work: Callable[["Tensor"], "Tensor"]) -> "Tensor":
        """The stacked vectors that `work` makes of each row, without a 3-D tensor."""
        body = Graph(self.graph.numbers)
        row = body.input(body._new().name, np.float64, [None])
        body.output(body._new().name, work(row), np.float64, [None])
        self.graph.size += body.size
        padded = self.then("Pad", np.array([0, 0, 1, 0]))  # onnxruntime cannot scan no rows
        stacked = padded.then("Scan", body=body.built(), num_scan_inputs=1)
        return stacked.then("Slice", np.array([0]), np.array([-1]))


def _real(value: Any) -> Any:
    return value if isinstance(value, Tensor) else np.asarray(value, np.float64)


class Graph:
    """It also supplies `exp`, `sqrt` and `tanh` to a kernel's formula."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self._onnx, self.numbers, self.size = require("onnx", "onnx"), numbers or count(), 0
        self._nodes: list[Any] = []
        self._ends: dict[str, list[Any]] = {"inputs": [], "outputs": [], "initializer": []}

    def type_of(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def input(self, name: str, dtype: Any, shape: list[Any]) -> Tensor:
        self._ends["inputs"].append(
            self._onnx.helper.make_tensor_value_info(name, self.type_of(dtype), shape)
        )
        return Tensor(self, name)

    def output(self, name: str, tensor: Tensor, dtype: Any, shape: list[Any]) -> None:
        while name in (end.name for end in self._ends["inputs"]):  # a column may have that name
            name += "_"
        self._nodes.append(self._onnx.helper.make_node("Identity", [tensor.name], [name]))
        self._ends["outputs"].append(
            self._onnx.helper.make_tensor_value_info(name, self.type_of(dtype), shape)
        )

    def reserve(self, size: int) -> None:
        if self.size + size > MOST_BYTES:
            raise ValueError("ONNX cannot hold this model: as dense arrays, it is over 2 GB.")

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        names, result = [self._tensor(operand).name for operand in operands], self._new()
        self._nodes.append(
            self._onnx.helper.make_node(operator, names, [result.name], **attributes)
        )
        return result

    def _new(self) -> Tensor:
        return Tensor(self, f"widemargin.{next(self.numbers)}")

    def _tensor(self, operand: Any) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        self.reserve(operand.nbytes)
        tensor, self.size = self._new(), self.size + operand.nbytes
        self._ends["initializer"].append(self._onnx.numpy_helper.from_array(operand, tensor.name))
        return tensor

    def exp(self, tensor: Tensor) -> Tensor:
        return tensor.then("Exp")

    def sqrt(self, tensor: Tensor) -> Tensor:
        return tensor.then("Sqrt")

    def tanh(self, tensor: Tensor) -> Tensor:
        return tensor.then("Tanh")

    def built(self) -> Any:
        return self._onnx.helper.make_graph(
            self._nodes, f"widemargin{next(self.numbers)}", **self._ends
        )

    def model(self, version: str, notes: dict[str, str]) -> Any:
        helper = self._onnx.helper
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        model = helper.make_model(
            self.built(), opset_imports=opsets, ir_version=IR_VERSION,
            producer_name="widemargin", producer_version=version,
        )  # fmt: skip
        helper.set_model_props(model, notes)
        return model

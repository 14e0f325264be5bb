"""Evaluate one operator, for a later operator whose REQUIREs depend on its outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from onnx_cases.dtypes import Array
from onnx_cases.limits import ConversionOptions
from onnx_cases.lowering.builder import Builder
from onnx_cases.tosa.graph import Block, Graph, Operator, Tensor
from onnx_cases.tosa.rules.node import Node

# The operators that loops in Arm's suites use. Importing the oracle for them would take longer than
# converting those tests.
_NUMPY_KERNELS: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "IDENTITY": np.asarray,
    "LOGICAL_RIGHT_SHIFT": lambda x, bits: (x.view(f"u{x.itemsize}") >> bits).astype(x.dtype),
}


def has_numpy_kernel(node: Node) -> bool:
    """Return whether `node` can be evaluated without the oracle."""
    return node.op in _NUMPY_KERNELS


def evaluate_node(node: Node) -> list[Array] | None:
    """Return the outputs of `node`, or None if unsupported. Its inputs must meet its REQUIREs."""
    with np.errstate(all="ignore"):
        if function := _NUMPY_KERNELS.get(node.op):
            result = function(*(node.values[tensor.name] for tensor in node.inputs))
            return [np.broadcast_to(result, node.output.shape)]
        return _evaluate_with_oracle(node)


def _evaluate_with_oracle(node: Node) -> list[Array] | None:
    from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
    from onnx_cases.oracle.evaluate import compute_output_arrays
    from onnx_cases.tosa.lower import lower_graph

    constants = {t.name: Tensor(t.name, t.type, t.shape, node.values[t.name]) for t in node.inputs}
    operators = [
        Operator("CONST_SHAPE" if tensor.type == "SHAPE" else "CONST", {}, [], [name])
        for name, tensor in constants.items()
    ]
    outputs = [tensor.name for tensor in node.outputs]
    operators.append(Operator(node.op, node.attributes, [t.name for t in node.inputs], outputs))
    block = Block("main", operators, constants | {t.name: t for t in node.outputs}, [], outputs)
    g = Builder(ConversionOptions(node.graph.limits))
    lower_graph(Graph(node.graph.version, block, {}, g.limits), g, {})
    model = onnx.ModelProto.FromString(g.serialize_model(name="", source=""))
    try:
        return compute_output_arrays(model, {})
    except OracleUnsupportedError, UndefinedBehaviorError:
        # The test is still valid if the oracle does not support it, and a runtime may run it.
        return None

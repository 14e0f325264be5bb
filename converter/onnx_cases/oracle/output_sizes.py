"""The size limit on a node's outputs, applied before the node is computed.

Broadcasting, products and gathers give outputs of at most the product of their operands' sizes.
Only where that product is large does ONNX's shape inference run, so a small node costs nothing.
An operator that takes a size from a value or an attribute, or that has a larger temporary array,
calls `budget.check_size` itself.
"""

import contextlib
import math
from collections.abc import Sequence

from onnx import NodeProto, checker, shape_inference

from onnx_cases import dtypes
from onnx_cases.graph.schemas import Schema
from onnx_cases.graph.serialization import make_tensor_type
from onnx_cases.oracle import budget
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.values import Value

_MAX_ITEMSIZE = 16


def check_output_sizes(schema: Schema, node: NodeProto, inputs: Sequence[Value]) -> None:
    """Raise SizeLimitError if an output of `node` on `inputs` would exceed --max-tensor-mb."""
    max_bytes = _MAX_ITEMSIZE
    for value in inputs:
        if isinstance(value, IntervalTensor):
            # A product over an empty axis keeps the other axes.
            max_bytes *= value.size or math.prod(filter(None, value.shape))
    if max_bytes <= budget.get_limits().max_tensor_bytes:
        return
    types = {
        name: make_tensor_type(value.dtype, value.shape)
        for name, value in zip(node.input, inputs, strict=False)
        if isinstance(value, IntervalTensor)
    }
    # Invalid operands are reported by the operator. A subgraph's nodes are checked as they run.
    with contextlib.suppress(shape_inference.InferenceError, checker.ValidationError, KeyError):
        for output in schema.infer_outputs(node, types).values():
            if (tensor := output.tensor_type).elem_type:
                shape = [dimension.dim_value for dimension in tensor.shape.dim]
                budget.check_size(shape, dtypes.from_onnx(tensor.elem_type))

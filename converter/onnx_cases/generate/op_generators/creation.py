"""Operators that create a tensor from attributes or from a shape."""

from collections.abc import Sequence

import numpy as np
from onnx import helper

from onnx_cases import dtypes
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require
from onnx_cases.graph.serialization import encode_tensor

_SCALAR_ATTRIBUTES = {"float32": "value_float", "int64": "value_int", "string": "value_string"}


@generates("Constant", cases=12)
def constant(n: Node) -> Sequence[Value]:
    """No provider runs a graph that has only a Constant, so an Identity consumes its output."""
    require(not n.supplied)
    data = values.draw_array(n, n.dtype, n.draw_shape(), n.g.distribution)
    attribute = _SCALAR_ATTRIBUTES.get(dtypes.get_name(n.dtype))
    if attribute and n.has_parameter(attribute) and data.ndim < 2 and data.size and n.draw_bool(0.7):
        (output,) = n(**{attribute + "s" * data.ndim: data.tolist()})
    elif n.has_parameter("sparse_value") and n.dtype.kind in "fi" and data.size > 1 and n.draw_bool(0.15):
        flat_indices = np.arange(0, data.size, 2, dtype=np.int64)
        indices = n.pick(flat_indices, np.stack(np.unravel_index(flat_indices, data.shape), -1).astype(np.int64))
        sparse_values, sparse_indices = map(encode_tensor, (data.reshape(-1)[flat_indices], indices))
        (output,) = n(sparse_value=helper.make_sparse_tensor(sparse_values, sparse_indices, data.shape))
    else:
        (output,) = n(value=data)
    return [n.g.add_helper("Identity", output)] if n.g.accepts_inputs("Identity", output) else [output]


@generates("ConstantOfShape", cases=20)
def constant_of_shape(n: Node) -> Sequence[Value]:
    require(not n.supplied)
    value = values.draw_array(n, n.dtype, (1,), n.g.distribution)
    return n(input=n.draw_shape(), value=n.draw_optional(value, 0.7) if n.dtype == dtypes.FLOAT32 else value)


@generates("Shape", cases=25)
def shape(n: Node) -> Sequence[Value]:
    x = n.draw_input()
    start, end = (n.draw_optional(n.draw_int(-x.rank - 2, x.rank + 2), 0.6) for _ in range(2))
    return n(x, start=start, end=end)


@generates("Size", cases=6)
def size(n: Node) -> Sequence[Value]:
    return n(n.draw_input())


@generates("EyeLike", cases=35)
def eye_like(n: Node) -> Sequence[Value]:
    x = n.draw_input(2, 2)
    k = n.pick(None, 1, -1, n.draw_int(-x.shape[0] - 1, x.shape[1] + 1))
    return n(x, k=k, dtype=n.draw_optional(n.resolve_type("T2")))


@generates("Range", cases=100)
def range_(n: Node) -> Sequence[Value]:
    require(not n.supplied)
    steps = (1, 1, -1, 2, 3, -2, 7, *((0.5, 0.1, -0.25, 0.3) if n.is_float else (100, -1000)))
    delta, start = n.pick_from(steps), values.draw_array(n, n.dtype, (), n.g.distribution).item()
    count = n.pick(0, -2, n.draw_size(), n.draw_size(), n.draw_size())
    limit = start + count * delta - n.pick(0, delta / 2 if n.is_float else delta // 2)
    if not n.is_float:
        minimum, maximum = dtypes.get_integer_range(n.dtype)
        require(minimum <= limit <= maximum)
    return n(start=start, limit=limit, delta=delta)

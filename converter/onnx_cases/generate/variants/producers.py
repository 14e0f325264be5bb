"""A node before any operand: weights, biases, bounds, shapes and axes as well as the data input.

A rewrite that matches a producer and its consumer must check which operand connects them, and
must not read a computed operand as if it were absent or an initializer.
"""

import contextlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64, Array
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import NUMERIC_TYPES, Pattern, PatternDefinition
from onnx_cases.generate.sampler import SampleRejectedError, require
from onnx_cases.generate.variants.operands import is_float_data

_MAX_ATTEMPTS = 4
_MAX_SHAPE_SOURCE_ELEMENTS = 2000

type MakeSource = Callable[[Array], Value]


def build_with_producers(base: PatternDefinition, p: Pattern) -> Sequence[Value]:
    """Build `base` with a producer on at least one operand."""
    produced: list[Value] = []

    def add_producer(op_type: str, index: int, x: Value) -> Value:
        is_supported = x.dtype in NUMERIC_TYPES or x.dtype == dtypes.BOOL
        if x.data is None or not is_supported or not p.draw_bool(0.5 if index else 0.15):
            return x
        for _ in range(_MAX_ATTEMPTS):
            with contextlib.suppress(SampleRejectedError):
                may_change = is_float_data(op_type, index, x) and p.draw_bool()
                produced.append(add_fusable_producer(p, x) if may_change else add_exact_producer(p, x))
                return produced[-1]
        return x

    with p.g.transform_edges(add_producer):
        results = base.build(p)
    require(produced)
    return results


def add_fusable_producer(p: Pattern, x: Value) -> Value:
    """Return other values shaped like `x`, from an operator that optimisers fuse into its consumer."""
    g = p.g

    def draw_source(shape: Sequence[int]) -> Value:
        return g.draw_tensor(x.dtype, shape, -4, 4, p_constant=x.is_constant and p.draw_bool())

    match op_type := p.pick("Pad", "Pad", "MatMul", "Relu", "Clip", "Sigmoid", "Mul", "Div", "Add"):
        case "Pad":
            pads = [p.draw_int(0, size // 3) if axis >= min(2, x.rank - 1) else 0 for axis, size in enumerate(x.shape)]
            require(any(pads))
            source = draw_source([size - 2 * pad for size, pad in zip(x.shape, pads, strict=True)])
            return g.add_op("Pad", source, g.make_value(pads * 2, INT64))
        case "MatMul":
            require(x.rank)
            return g.add_op("MatMul", draw_source([*x.shape[:-1], 2]), draw_source([2, x.shape[-1]]))
        case "Relu" | "Sigmoid":
            return g.add_op(op_type, draw_source(x.shape))
        case "Clip":
            return g.add_op("Clip", draw_source(x.shape), g.make_value(-1, x.dtype), g.make_value(2, x.dtype))
    return g.add_op(op_type, draw_source(x.shape), g.make_value(p.pick(2, -4, 0.5), x.dtype))


def add_exact_producer(p: Pattern, x: Value) -> Value:
    """Return the output of a node that computes exactly the input or constant `x`, so that any operand stays valid."""
    assert x.data is not None
    is_constant = x.is_constant and p.draw_bool(0.6)
    return p.pick_from(_EXACT_PRODUCERS)(p, x.data, lambda data: p.g.make_value(data, p_constant=is_constant))


def _add_transpose(p: Pattern, data: Array, make_source: MakeSource) -> Value:
    require(data.ndim > 1)
    perm = p.permute(range(data.ndim))
    return p.g.add_op("Transpose", make_source(data.transpose(np.argsort(perm))), perm=perm)


def _add_reshape(p: Pattern, data: Array, make_source: MakeSource) -> Value:
    g = p.g
    if 1 in data.shape and p.draw_bool(0.7):
        axis = data.shape.index(1)
        return g.add_op("Unsqueeze", make_source(data.squeeze(axis)), g.make_value([axis], INT64))
    if p.draw_bool() or not data.size:
        return g.add_op("Squeeze", make_source(data[None]), g.make_value([0], INT64))
    return g.add_op("Reshape", make_source(data.reshape(-1)), g.make_value(data.shape, INT64))


def _add_concat(p: Pattern, data: Array, make_source: MakeSource) -> Value:
    axis = p.draw_int(0, data.ndim - 1)
    chunks = np.split(data, [p.draw_int(1, data.shape[axis] - 1)], axis)
    return p.g.add_op(
        "Concat", *p.pick(map(make_source, chunks), [p.g.make_value(chunks[0]), make_source(chunks[1])]), axis=axis
    )


def _add_selection(p: Pattern, data: Array, make_source: MakeSource) -> Value:
    """Select `data` from a tensor that starts with other values. For Split it is the second output."""
    g, op_type = p.g, p.pick("Gather", "Slice", "Split") if data.ndim and data.size else "Gather"
    stacked = np.stack([np.zeros_like(data), data])
    if op_type == "Gather":
        return g.add_op("Gather", make_source(stacked), g.make_value(p.pick(1, -1), INT64))
    source, length = make_source(np.concatenate(stacked)), len(data)
    if op_type == "Slice":
        return g.add_op("Slice", source, g.make_value([length], INT64), g.make_value([2 * length], INT64))
    return g.add_multi_output_op("Split", source, g.make_value([length] * 2, INT64), outputs=2)[1]


def _add_cast(p: Pattern, data: Array, make_source: MakeSource) -> Value:
    source = data.astype(p.pick(FLOAT16, FLOAT32, FLOAT64) if dtypes.is_float(data.dtype) else p.pick(INT32, INT64))
    require(source.astype(data.dtype).tobytes() == data.tobytes())
    return p.g.add_op("Cast", make_source(source), to=data.dtype)


def _add_negation(p: Pattern, data: Array, make_source: MakeSource) -> Value:
    if data.dtype == dtypes.BOOL:
        return p.g.add_op("Not", make_source(~data))
    require(dtypes.is_float(data.dtype) or (data > dtypes.get_integer_range(data.dtype)[0]).all())
    return p.g.add_op("Neg", make_source(-data))


def _add_fill(p: Pattern, data: Array, make_source: MakeSource) -> Value:
    first = data.reshape(-1)[:1]
    require(data.size and first.tobytes() * data.size == data.tobytes())
    shape = p.g.make_value(data.shape, INT64)
    if p.draw_bool() and data.dtype != dtypes.BFLOAT16:
        return p.g.add_op("ConstantOfShape", shape, value=first)
    return p.g.add_op("Expand", make_source(first.reshape(())), shape)


def _add_shape(p: Pattern, data: Array, make_source: MakeSource) -> Value:
    require(data.dtype == INT64 and data.ndim == 1 and 0 < data.size <= 6 and data.min() >= 0)
    require(math.prod(filter(None, data.tolist())) <= _MAX_SHAPE_SOURCE_ELEMENTS)
    return p.g.add_op("Shape", p.g.make_value(np.zeros(data.tolist(), FLOAT32), p_constant=0))


def _add_constant(p: Pattern, data: Array, make_source: MakeSource) -> Value:
    """Use a Constant node, with the attribute for a number or a list if `data` has that form."""
    name = {INT64: "value_int", FLOAT32: "value_float"}.get(data.dtype)
    if name and data.ndim <= 1 and data.size:
        return p.g.add_op("Constant", **{name + "s" * data.ndim: data.tolist()})
    return p.g.add_op("Constant", value=data)


_EXACT_PRODUCERS = (
    _add_transpose, _add_transpose, _add_reshape, _add_concat, _add_selection, _add_selection, _add_cast, _add_cast,
    _add_negation, _add_fill, _add_shape, _add_shape, _add_constant,
)  # fmt: skip

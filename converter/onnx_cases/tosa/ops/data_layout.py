"""Data layout operators, and IDENTITY."""

from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.shapes import replace_axis
from onnx_cases.lowering.widening import emit_op
from onnx_cases.tosa.ops.arithmetic import to_scalar
from onnx_cases.tosa.ops.binding import ComputedShape, get_dims, lowering, map_to_onnx

map_to_onnx("IDENTITY")


@lowering("CONCAT")
def concat(g: Builder, *parts: Value, axis: int) -> Value:
    shape = replace_axis(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return emit_op(g, "Concat", *parts, data_count=len(parts), shape=shape, axis=axis)


@lowering("PAD")
def pad(g: Builder, x: Value, padding: Value, pad_const: Value) -> Value:
    sizes = get_dims(padding)
    return g.op("Pad", x, g.make_ints(sizes[::2] + sizes[1::2]), to_scalar(g, pad_const))


@lowering("RESHAPE")
def reshape(g: Builder, x: Value, shape: Value) -> Value:
    if isinstance(shape, ComputedShape):
        return emit_op(g, "Reshape", x, shape, shape=get_dims(shape))
    return g.reshape(x, get_dims(shape))


@lowering("REVERSE")
def reverse(g: Builder, x: Value, *, axis: int) -> Value:
    start, end, step = -1, -x.shape[axis] - 1, -1
    return emit_op(g, "Slice", x, *(g.make_ints([n]) for n in (start, end, axis, step)))


@lowering("SLICE")
def slice_(g: Builder, x: Value, start: Value, size: Value) -> Value:
    starts = get_dims(start)
    ends = [first + length for first, length in zip(starts, get_dims(size), strict=True)]
    return emit_op(g, "Slice", x, g.make_ints(starts), g.make_ints(ends), shape=get_dims(size))


@lowering("TILE")
def tile(g: Builder, x: Value, multiples: Value) -> Value:
    shape = [size * multiple for size, multiple in zip(x.shape, get_dims(multiples), strict=True)]
    return emit_op(g, "Tile", x, multiples, shape=shape)


@lowering("TRANSPOSE")
def transpose(g: Builder, x: Value, *, perms: list[int]) -> Value:
    return g.transpose(x, perms)

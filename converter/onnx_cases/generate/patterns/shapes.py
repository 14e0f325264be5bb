"""Nodes that move elements, which an optimiser merges, cancels or replaces."""

import itertools
import math
from typing import Any

import numpy as np

from onnx_cases.dtypes import INT32, INT64
from onnx_cases.generate.op_generators.data_movement import draw_partition
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import NUMERIC_TYPES, Pattern, pattern
from onnx_cases.generate.sampler import require

_RESHAPES = ("Reshape", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
MOVEMENT_OPS = (
    *_RESHAPES, "Transpose", "Transpose", "Slice", "Slice", "Concat", "Split", "Gather", "Expand",
    "Pad", "Tile",
)  # fmt: skip
_REDUCTIONS = (
    "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2",
)  # fmt: skip
_INT64_MAX = 2**63 - 1


@pattern("chain of reshapes", 700, NUMERIC_TYPES)
def build_reshape_chain(p: Pattern) -> Value:
    y = x = p.input(shape=p.draw_shape(0, 5))
    for _ in range(p.draw_int(2, 4)):
        y = p.draw_output(p.pick_from(_RESHAPES), y)
    return p("Reshape", y, shape=x.shape) if x.size and p.draw_bool(0.2) else y


@pattern("chain of moves", 2000, NUMERIC_TYPES)
def build_movement_chain(p: Pattern) -> Value:
    y = p.input(1)
    for _ in range(p.draw_int(2, 4)):
        y = p.pick_from(p.draw_outputs(p.pick_from(MOVEMENT_OPS), y))
    return y


@pattern("move that changes nothing", 600, NUMERIC_TYPES)
def build_noop_movement(p: Pattern) -> Value:
    x = p.input(1, 4)
    axis = p.draw_int(0, x.rank - 1)
    size, identity = x.shape[axis], list(range(x.shape[axis]))
    start = p.mutate(0, 1, -1, -size)
    end = p.mutate(p.pick(_INT64_MAX, size), -1, size - 1, 2**31 - 1)
    steps = p.mutate(None, [2], [-1])
    candidates: tuple[tuple[str, dict[str, Any]], ...] = (
        ("Slice", {"starts": [start], "ends": [end], "axes": [axis], "steps": steps}),
        ("Gather", {"indices": p.mutate(identity, identity[::-1], [identity], identity[:-1], 0), "axis": axis}),
        ("Expand", {"shape": p.mutate(x.shape, [1, *x.shape], [1], p.draw_broadcastable(x.shape))}),
        ("Tile", {"repeats": [p.mutate(1, 2, 0) for _ in x.shape]}),
        ("Pad", {"pads": p.mutate([0, 0] * x.rank, [1] * x.rank + [-1] * x.rank)}),
        ("Transpose", {"perm": p.mutate(list(range(x.rank)), None)}),
        ("Reshape", {"shape": p.mutate(x.shape, x.shape[::-1], [0] * x.rank)}),
    )
    op_type, attributes = p.pick_from(candidates)
    return p("Add", p(op_type, x, **attributes), 1)


@pattern("shape worked out in the graph", 800, NUMERIC_TYPES)
def build_computed_shape(p: Pattern) -> Value:
    x = p.input(2, 4)
    source = p.mutate(x, p("Transpose", x), p("Cast", x, to=INT32))
    sizes = p("Shape", source, start=p.mutate(None, 1, -2), end=p.mutate(None, -1))

    def extract_dim(axis: int) -> Value:
        axis = p.mutate(axis, axis - x.rank, 0, 1)
        if p.draw_bool(0.25):
            return p("Slice", sizes, starts=[axis], ends=[axis + 1 or _INT64_MAX])
        dim = p("Gather", sizes, indices=axis)
        dim = p("Cast", p("Cast", dim, to=INT32), to=INT64) if p.draw_bool(0.1) else dim
        return p("Unsqueeze", dim, axes=[0])

    leading_rank = p.draw_int(1, x.rank - 1)
    dims = [
        extract_dim(axis) if p.draw_bool(0.8) else p.g.make_value([x.shape[axis]], INT64)
        for axis in range(leading_rank)
    ]
    if leading_rank == x.rank - 2 and p.draw_bool():
        dims.append(p.add_node("Mul", extract_dim(leading_rank), extract_dim(leading_rank + 1))[0])
    else:
        dims.append(p.g.make_value(p.pick([-1], [-1, 1], [math.prod(x.shape[leading_rank:])]), INT64))
    shape = p.add_node("Concat", *(p.permute(dims) if p.should_mutate(3) else dims), axis=0)[0]
    return p("Reshape", x, shape=shape, allowzero=p.mutate(None, 1))


def _split_into_chunks(p: Pattern, x: Value, axis: int) -> list[Value]:
    """Split `x` into chunks along `axis`. A mutation leaves a gap or an overlap."""
    sizes = draw_partition(p, x.shape[axis], p.pick(2, 2, 3), allow_empty=p.should_mutate())
    if p.draw_bool(0.4):
        return p.add_node("Split", x, split=sizes, axis=axis, outputs=len(sizes))
    chunks = []
    for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
        start, signed_axis = start + p.mutate(0, 1, -1, -x.shape[axis]), p.pick(axis, axis - x.rank)
        if end - start == 1 and p.draw_bool(0.7):
            chunks.append(p("Gather", x, indices=p.pick(start, [start]), axis=signed_axis))
        else:
            steps = p.mutate(p.draw_optional([1]), [2])
            chunks.append(p("Slice", x, starts=[start], ends=[end], axes=[signed_axis], steps=steps))
    return chunks


@pattern("tensor cut into pieces", 600, NUMERIC_TYPES)
def build_split(p: Pattern) -> list[Value]:
    x = p.input(1, 4)
    return [p("Add", chunk, 1) for chunk in p.permute(_split_into_chunks(p, x, p.draw_int(0, x.rank - 1)))]


@pattern("pieces joined again", 600, NUMERIC_TYPES)
def build_split_concat(p: Pattern) -> Value:
    x = p.input(1, 4)
    axis = p.draw_int(0, x.rank - 1)
    chunks = _split_into_chunks(p, x, axis)
    chunks = p.mutate(chunks, chunks[::-1], chunks[:-1], chunks + chunks[:1])
    return p.add_node("Concat", *chunks, axis=p.mutate(axis, 0, -1))[0]


@pattern("joined and cut again", 400, NUMERIC_TYPES)
def build_concat_split(p: Pattern) -> list[Value]:
    x = p.input(1, 4)
    axis = p.draw_int(0, x.rank - 1)
    others = (p.pick(p.input(shape=x.shape), x, p.draw_weights(x.shape)) for _ in range(p.pick(1, 2)))
    concatenated = p.add_node("Concat", x, *others, axis=axis)[0]
    return _split_into_chunks(p, concatenated, p.mutate(axis, 0, x.rank - 1))


@pattern("gather of a range", 250, NUMERIC_TYPES)
def build_range_gather(p: Pattern) -> Value:
    x = p.input(1, 3)
    axis, dtype = p.draw_int(0, x.rank - 1), p.pick(INT64, INT64, INT32)
    size = x.shape[axis]
    bounds = p.mutate((0, size, p.pick(1, 2)), (-size, 0, 1), (size - 1, -1, -1), (-1, size, 1))
    indices = p.add_node("Range", *(p.g.make_value(bound, dtype) for bound in bounds))[0]
    return p("Gather", x, indices, axis=axis)


@pattern("shuffle by reshape and transpose", 500, NUMERIC_TYPES)
def build_shuffle(p: Pattern) -> Value:
    """DepthToSpace in both modes, SpaceToDepth, and a shuffle of channels."""
    n, c, h, w, b = p.pick(1, 2), p.pick(1, 2, 3), p.pick(1, 2, 3), p.pick(2, 3), p.pick(2, 2, 3)
    depth_shape, space_shape = (n, c * b * b, h, w), (n, c, h * b, w * b)
    input_shape, split_shape, perm, output_shape = p.pick(
        (depth_shape, (n, b, b, c, h, w), [0, 3, 4, 1, 5, 2], space_shape),
        (depth_shape, (n, c, b, b, h, w), [0, 1, 4, 2, 5, 3], space_shape),
        (space_shape, (n, c, h, b, w, b), [0, 3, 5, 1, 2, 4], depth_shape),
        (depth_shape, (n, b, c * b, h, w), [0, 2, 1, 3, 4], depth_shape),
        (depth_shape, (n, b, c * b, h * w), [0, 2, 1, 3], depth_shape),
    )
    if p.should_mutate(3):
        i, j = p.permute(range(len(perm)))[:2]
        perm[i], perm[j] = perm[j], perm[i]
    y = p("Transpose", p("Reshape", p.input(shape=input_shape), shape=split_shape), perm=perm)
    return p("Reshape", y, shape=p.mutate(output_shape, output_shape[::-1]))


@pattern("chain of reductions", 900, NUMERIC_TYPES)
def build_reduction_chain(p: Pattern) -> Value:
    reduce_op = p.pick_from(_REDUCTIONS)
    preceding_op = p.pick(reduce_op, reduce_op, "Unsqueeze", "Reshape", "Transpose", "Concat", "Abs", "Mul")
    y = p.draw_output(reduce_op, p.draw_output(preceding_op, p.input(1)))
    require(y.size)
    if p.draw_bool(0.3):
        return p("Div", y, p.pick(2, 3, 4))
    return p.draw_output(p.pick_from(_RESHAPES), y) if p.draw_bool(0.4) else y


@pattern("reduction over whole planes", 200)
def build_spatial_reduction(p: Pattern) -> Value:
    x = p.input(3, 5)
    axes = np.array(p.mutate(range(2, x.rank), range(1, x.rank - 1), [2], [1])) - x.rank * p.draw_bool()
    y = p(p.pick_from(_REDUCTIONS[:3]), x, axes=axes.tolist(), keepdims=p.draw_flag())
    return p("Flatten", y) if p.draw_bool() else y

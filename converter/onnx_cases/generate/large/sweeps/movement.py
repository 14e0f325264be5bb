"""Operators that move, gather or scatter elements."""

from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.generate.large import data
from onnx_cases.generate.large.node import LargeNode
from onnx_cases.generate.large.sweep import TYPES, sweeps
from onnx_cases.generate.operand import Value

_NUMBERS = TYPES[:-1]


@sweeps("CenterCropPad Flatten Pad Reshape Split Trilu Unsqueeze", length=(2, 5), inner=(1, 2, 17), outer=(1, 2))
@sweeps("Compress ReverseSequence TensorScatter", length=(2, 5), inner=(1, 2, 17), outer=(1, 2))
@sweeps(
    "SplitToSequence",
    types=("float32", "float16", "int64"),
    max_thresholds={"length": 1024},
    length=(2, 5),
    inner=(1, 2, 17),
    outer=(1, 2),
)
@sweeps("Scan", max_thresholds={"length": 256, "inner": 256, "outer": 256}, length=(2, 5), inner=(2,), outer=(2,))
def build_rank_3(n: LargeNode, length: int, inner: int, outer: int) -> Sequence[Value]:
    return n.run_generator((outer, length, inner), axis=1)


@sweeps("Compress Split", "last axis", max_thresholds={"rows": 4096}, length=(5, 7), rows=(2, 3))
def build_rank_2(n: LargeNode, length: int, rows: int) -> Sequence[Value]:
    return n.run_generator((rows, length), axis=1)


@sweeps("NonZero Squeeze", rows=(2, 3), columns=(2, 5))
def build_with_unit_axis(n: LargeNode, rows: int, columns: int) -> Sequence[Value]:
    return n.run_generator((rows, 1, columns))


@sweeps("Unique", length=(1,))
def unique(n: LargeNode, length: int) -> Sequence[Value]:
    """A float32 or wide integer operand may have as many distinct values as elements."""
    value_count = n.pick(5, length if n.dtype.itemsize > 2 else 100)
    return n(n.make_input(n.draw_indices([length], value_count)), sorted=n.draw_flag(), outputs=4)


@sweeps("Transpose", "matrix", rows=(2, 3, 17), columns=(2, 3, 17))
def transpose_matrix(n: LargeNode, rows: int, columns: int) -> Sequence[Value]:
    return n(n.draw_input(shape=(rows, columns)), perm=[1, 0])


@sweeps("Transpose", second=(2, 3), last=(2, 3, 8), third=(2, 3), first=(1, 2))
def transpose(n: LargeNode, second: int, last: int, third: int, first: int) -> Sequence[Value]:
    perm = n.pick([0, 2, 1, 3], [0, 2, 3, 1], [0, 3, 1, 2], [0, 1, 3, 2], [3, 2, 1, 0], [2, 0, 3, 1])
    return n(n.draw_input(shape=(first, second, third, last)), perm=perm)


@sweeps("Slice", rows=(3, 5), columns=(3, 17))
def slice_(n: LargeNode, rows: int, columns: int) -> Sequence[Value]:
    steps = [n.pick(1, 1, 2, -1) for _ in range(2)]
    starts = [n.pick(0, 1) if step > 0 else n.pick(-1, -2) for step in steps]
    ends = [
        n.pick(size, 2**31 - 1) if step > 0 else -size - 1 for size, step in zip((rows, columns), steps, strict=True)
    ]
    return n(n.draw_input(shape=(rows, columns)), starts=starts, ends=ends, axes=[0, 1], steps=steps)


@sweeps(
    "Concat ConcatFromSequence", max_thresholds={"count": 256}, length=(1, 3), inner=(1, 5), outer=(1, 2), count=(2, 3)
)
def concat(n: LargeNode, length: int, inner: int, outer: int, count: int) -> Sequence[Value]:
    sizes = n.permute([length, *(n.pick(1, 2, 3) for _ in range(count - 1))])
    operands = [n.draw_input(shape=(outer, size, inner)) for size in sizes]
    return n(*operands, axis=1) if n.op_type == "Concat" else n(n.g.add_helper("SequenceConstruct", *operands), axis=1)


@sweeps("Expand Tile", repeats=(2, 3), inner=(1, 3), outer=(1, 2))
def build_repetition(n: LargeNode, repeats: int, inner: int, outer: int) -> Sequence[Value]:
    if n.op_type == "Expand":
        return n(n.draw_input(shape=(outer, 1, inner)), shape=[outer, repeats, inner])
    return n(n.draw_input(shape=(outer, inner)), repeats=n.pick([repeats, 1], [1, repeats]))


@sweeps(
    "DepthToSpace SpaceToDepth",
    max_thresholds={"batch": 4096},
    width=(1, 3),
    batch=(1, 2),
    height=(1, 2),
    channels=(1, 2),
)
def build_block_rearrangement(n: LargeNode, width: int, batch: int, height: int, channels: int) -> Sequence[Value]:
    is_depth = n.op_type == "DepthToSpace"
    shape = (batch, 4 * channels, height, width) if is_depth else (batch, channels, 2 * height, 2 * width)
    return n(n.draw_input(shape=shape), blocksize=2, mode=n.pick("DCR", "CRD"))


def _draw_signs(n: LargeNode, indices: Array, size: int) -> Array:
    """Replace some `indices` by their negative form, but not the first, which is the largest."""
    is_negative = data.draw_small_integers(n, indices.shape, n.pick(1, 2)).astype(np.int64)
    is_negative.flat[0] = 0
    return indices - size * is_negative


@sweeps("Gather GatherElements GatherND", indices=(2, 3), inner=(1, 3, 16), length=(2, 5), outer=(1, 2))
def build_gather(n: LargeNode, indices: int, inner: int, length: int, outer: int) -> Sequence[Value]:
    x = n.draw_input(shape=(outer, length, inner))
    # A few indices into a long axis would rarely include a faulty one.
    count = max(indices, min(length, 64))
    shape = {"Gather": (count,), "GatherElements": (outer, count, inner), "GatherND": (outer, count, 1)}[n.op_type]
    index_array = _draw_signs(n, n.draw_indices(shape, length), length)
    return n(x, indices=index_array, **{"batch_dims" if n.op_type == "GatherND" else "axis": 1})


def _add_scatter(n: LargeNode, x: Value, rows: Array, updates: Value, reduction: str | None) -> Sequence[Value]:
    """Scatter each row of `updates` into the row of `x` that `rows` gives."""
    indices = rows[:, None] if n.op_type == "ScatterND" else np.repeat(rows[:, None], x.shape[1], 1)
    return n(x, indices=indices, updates=updates, reduction=reduction)


@sweeps("ScatterElements ScatterND", updates=(2, 3), inner=(1, 3, 16), length=(3, 5))
def build_scatter(n: LargeNode, updates: int, inner: int, length: int) -> Sequence[Value]:
    length = max(length, updates + 2)
    rows = np.append(length - 1, data.draw_permutation(n, length - 1)[: updates - 1])
    x, update_values = n.draw_input(shape=(length, inner)), n.draw_input(shape=(updates, inner))
    return _add_scatter(n, x, _draw_signs(n, rows, length), update_values, None)


@sweeps(
    "ScatterElements ScatterND", "contended add", reduced="updates", types=_NUMBERS,
    max_thresholds={"inner": 4096, "length": 0}, updates=(40,), inner=(1, 4, 16), length=(1, 2, 4),
)  # fmt: skip
def build_contended_sum(n: LargeNode, updates: int, inner: int, length: int) -> Sequence[Value]:
    """The terms are not negative, so that lost updates cannot cancel."""
    terms = n.make_input(np.abs(n.draw_terms((updates, inner), [0], max_factor=2)))
    return _add_scatter(n, n.make_input(n.draw_terms((length, inner))), n.draw_indices([updates], length), terms, "add")


@sweeps(
    "ScatterElements ScatterND", "contended", types=("float32", "int32", "int64"),
    max_thresholds={"inner": 0, "length": 0}, updates=(1,), inner=(4, 16), length=(1, 2, 4),
)  # fmt: skip
def build_contended_reduction(n: LargeNode, updates: int, inner: int, length: int) -> Sequence[Value]:
    """A lost factor of -1 changes the sign, and each update of a maximum or minimum is a new extremum."""
    reduction = n.pick("mul", "mul", "max", "min")
    if reduction == "mul":
        terms = np.sign(n.draw_terms((updates, inner)))
    else:
        terms = (np.arange(updates)[:, None] + np.arange(inner)) * (1 if reduction == "max" else -1)
    x = n.make_input(n.draw_terms((length, inner)))
    return _add_scatter(n, x, n.draw_indices([updates], length), n.make_input(terms), reduction)


@sweeps("OneHot", types=("int64", "int32", "float32"), indices=(2, 3), depth=(2, 5))
def one_hot(n: LargeNode, indices: int, depth: int) -> Sequence[Value]:
    n.bind_type("T2", n.dtype)
    off_and_on = n.g.make_value([-1, 3], n.bind_type("T3", dtypes.FLOAT32))
    return n(n.make_input(n.draw_indices([indices], depth)), depth=depth, values=off_and_on, axis=n.pick(0, -1))


@sweeps("DequantizePacked", max_thresholds={"rows": 4096, "blocks": 4096}, rows=(1, 2), blocks=(1, 2))
def dequantize_packed(n: LargeNode, rows: int, blocks: int) -> Sequence[Value]:
    name, block_bytes = n.pick(("q4_0", 18), ("q8_0", 34))
    payload = n.g.make_value(data.draw_small_integers(n, [rows * blocks * block_bytes], 64), dtypes.UINT8, 0)
    return n(payload, format=f"gguf:{name}", shape=[rows, 32 * blocks], output_dtype=n.dtype)

"""Operators that only move elements."""

import itertools
import math
from collections.abc import Sequence

from onnx_cases import dtypes
from onnx_cases.dtypes import Shape
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import Condition, Sampler, require


def draw_reshape(sampler: Sampler, shape: Shape) -> list[int]:
    """Draw a shape with the same element count as `shape`."""
    remaining, sizes = math.prod(filter(None, shape)), []
    for _ in range(sampler.draw_int(0 if remaining == 1 else 1, 5)):
        sizes.append(math.gcd(remaining, sampler.pick(1, 2, 3, 4, 6, *filter(None, shape))))
        remaining //= sizes[-1]
    if sizes:
        sizes[sampler.draw_int(0, len(sizes) - 1)] *= remaining
    return sampler.permute([*sizes, 0]) if 0 in shape else sizes


def draw_partition(sampler: Sampler, size: int, count: int, allow_empty: bool = True) -> list[int]:
    """Draw `count` sizes whose sum is `size`."""
    if allow_empty and sampler.draw_bool(0.2):
        boundaries = [sampler.draw_int(0, size) for _ in range(count - 1)]
    else:
        require(count <= size)
        boundaries = sampler.permute(range(1, size))[: count - 1]
    return [b - a for a, b in itertools.pairwise([0, *sorted(boundaries), size])]


@generates("Reshape", cases=50)
def reshape(n: Node) -> Sequence[Value]:
    x, allowzero = n.draw_input(), n.draw_flag() if n.has_parameter("allowzero") else None
    shape = draw_reshape(n, x.shape)
    if not x.size and n.draw_condition(Condition.EMPTY_TENSOR):
        # With `allowzero` any sizes may be 0. Without it, -1 resolves to 0 at any index.
        shape = [size * n.draw_bool(0.7) if allowzero else size or -1 for size in shape]
    require(allowzero or all(x.shape[i : i + 1] == (0,) for i, size in enumerate(shape) if not size))
    if not allowzero:
        shape = [0 if (size,) == x.shape[i : i + 1] and n.draw_bool() else size for i, size in enumerate(shape)]
    if shape and x.size and n.draw_bool(0.4):
        shape[n.draw_int(0, len(shape) - 1)] = -1
    return n(x, shape=shape, allowzero=allowzero)


@generates("Flatten", cases=25)
def flatten(n: Node) -> Sequence[Value]:
    x = n.draw_input()
    axis = n.draw_int(-x.rank if n.version >= 11 else 0, x.rank)
    return n(x, axis=n.draw_optional(axis, 0.8) if x.rank else axis)


@generates("Squeeze", cases=30)
def squeeze(n: Node) -> Sequence[Value]:
    x = n.draw_input()
    unit_axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    require(unit_axes or n.draw_bool(0.1))
    return n(
        x,
        axes=n.draw_optional([n.draw_axis_sign(a, x.rank) for a in n.draw_subset(unit_axes)], 0.75)
        if unit_axes
        else None,
    )


@generates("Unsqueeze", cases=30)
def unsqueeze(n: Node) -> Sequence[Value]:
    x, count = n.draw_input(0, 5), n.pick(1, 1, 2, 3)
    rank = x.rank + count
    return n(x, axes=[n.draw_axis_sign(axis, rank) for axis in n.permute(range(rank))[:count]])


@generates("Transpose", cases=70)
def transpose(n: Node) -> Sequence[Value]:
    x = n.draw_input()
    return n(x, perm=n.draw_optional(n.permute(range(x.rank)), 0.85) if x.rank else None)


@generates("Expand", cases=70)
def expand(n: Node) -> Sequence[Value]:
    x = n.draw_input(0, 5)
    shape = [n.pick(1, 2, 3, 5, 0 if n.draw_bool(0.1) else 2) if size == 1 else n.pick(1, size) for size in x.shape]
    leading_sizes = [n.pick(1, 2, 3) for _ in range(n.pick(0, 1, 2))]
    return n(x, shape=[*leading_sizes, *shape] if n.draw_bool(0.8) else shape[n.draw_int(0, x.rank) :])


@generates("Tile", cases=60)
def tile(n: Node) -> Sequence[Value]:
    x = n.draw_input(0, 5)
    return n(x, repeats=[0 if n.draw_bool(0.03) else n.pick(1, 1, 2, 3) for _ in x.shape])


@generates("Concat", cases=70)
def concat(n: Node) -> Sequence[Value]:
    x = n.draw_input(1)
    axis, operands = n.draw_int(0, x.rank - 1), [x]
    for _ in range(n.pick(0, 1, 1, 1, 2, 2, 4, 9)):
        shape = (*x.shape[:axis], n.pick(0, 1, 1, 2, 3, 5, x.shape[axis]), *x.shape[axis + 1 :])
        operands.append(x if n.draw_bool(0.1) else n.draw_tensor(shape))
    return n(*n.permute(operands), axis=n.draw_axis_sign(axis, x.rank))


@generates("Split", cases=80)
def split(n: Node) -> Sequence[Value]:
    x = n.draw_input(1)
    axis = n.draw_optional(n.draw_axis(x.rank), 0.85)
    size, count = x.shape[axis or 0], n.pick(1, 2, 2, 3, 3, 4)
    if n.draw_bool():
        return n(x, split=draw_partition(n, size, count), axis=axis, outputs=count)
    # With `num_outputs` the last chunk may be smaller, but ONNX requires it to be nonempty.
    require((count - 1) * -(-size // count) < size if n.version >= 18 else size % count == 0)
    return n(x, axis=axis, num_outputs=count, outputs=count)


@generates("Slice", cases=200)
def slice_(n: Node) -> Sequence[Value]:
    x = n.draw_input(1)
    index_limits = dtypes.get_integer_range(n.resolve_type("Tind") if n.version >= 10 else dtypes.INT64)
    axes = n.draw_subset(range(x.rank))
    has_steps = n.version >= 10 and bool(n.draw_optional(True, 0.7))
    starts, ends, steps = [], [], []
    for axis in axes:
        size = x.shape[axis]
        step = n.pick(1, 1, 2, 3, -1, -1, -2, size + 1, *index_limits[: 2 * n.draw_bool(0.1)]) if has_steps else 1
        low, high = sorted(n.draw_int(0, size) for _ in range(2))
        high += low == high
        start, end = (low, high) if step > 0 else (high - 1, low - 1 if low else -size - 1)
        start, end = (b - size if 0 <= b < size and n.draw_bool(0.3) else b for b in (start, end))
        below_range = n.pick(index_limits[0], -size - 1, -1000)
        above_range = n.pick(index_limits[1], size + 1, 2**31 - 1)
        out_of_range = (below_range, above_range) if (step > 0) != n.draw_bool(0.1) else (above_range, below_range)
        starts.append(out_of_range[0] if n.draw_bool(0.2) else start)
        ends.append(out_of_range[1] if n.draw_bool(0.3) else end)
        steps.append(step)
    is_default = axes == list(range(len(axes))) and len(axes) == x.rank and n.draw_bool()
    signed_axes = None if is_default else [n.draw_axis_sign(axis, x.rank) for axis in axes]
    return n(x, starts=starts, ends=ends, axes=signed_axes, steps=steps if has_steps else None)


@generates("Pad", cases=170)
def pad(n: Node) -> Sequence[Value]:
    mode = n.pick(None, "constant", "reflect", "edge", *["wrap"] * (n.version >= 19))
    is_constant = mode in (None, "constant")
    x = n.draw_input(1, 5, allow_empty=is_constant)
    axes = n.draw_axes(x.rank) if n.has_parameter("axes") and n.draw_bool(0.35) else None
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    allow_crop, allow_wide = n.draw_bool(0.2), n.draw_bool(0.15) and mode != "reflect"

    def draw_pad(size: int) -> int:
        if allow_crop and n.draw_bool(0.3):
            return -n.draw_int(0, size // 2)
        max_pad = size - 1 if mode == "reflect" else 3
        return n.pick(0, n.draw_int(0, min(2 * size + 1, 9) if allow_wide else min(max_pad, 3)))

    pads = [draw_pad(size) for size in sizes * 2]
    if axes is not None:
        # The schema allows int32 too, but ONNX's shape inference then rejects the model.
        n.bind_type("Tind", dtypes.INT64)
    pad_value = n.draw_optional(n.draw_tensor(()), 0.6 if is_constant else 0.1)
    value = n.pick(None, 0.0, 1.5, -2.0)
    return n(x, pads=pads, constant_value=pad_value, value=value, axes=axes, mode=mode)


@generates("CenterCropPad", cases=25)
def center_crop_pad(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 4, allow_empty=False)
    axes = n.draw_optional(n.draw_axes(x.rank))
    shape = [max(x.shape[axis] + n.draw_int(-3, 3), 1) for axis in axes or range(x.rank)]
    return n(x, shape=shape, axes=axes)


@generates("DepthToSpace", "SpaceToDepth", cases=45)
def generate_block_rearrangement(n: Node) -> Sequence[Value]:
    block_size = n.pick(1, 2, 2, 2, 3, 4)
    factors = (1, block_size**2, 1, 1) if n.op_type == "DepthToSpace" else (1, 1, block_size, block_size)
    x = n.draw_input(4, 4, shape=None if n.supplied else [n.pick(1, 2, 3) * f for f in factors])
    require(all(size % factor == 0 for size, factor in zip(x.shape, factors, strict=True)))
    return n(x, blocksize=block_size, mode=n.pick(None, "DCR", "CRD"))


@generates("Trilu", cases=70)
def trilu(n: Node) -> Sequence[Value]:
    x = n.draw_input(2, 5)
    k = n.pick(None, 0, 1, -1, n.draw_int(-x.shape[-2] - 1, x.shape[-1] + 1), n.pick(2**40, -(2**40)))
    return n(x, k=k, upper=n.draw_flag())


@generates("ReverseSequence", cases=40)
def reverse_sequence(n: Node) -> Sequence[Value]:
    x, time_axis = n.draw_input(2, 4, allow_empty=False), n.pick(0, 1)
    lengths = [n.draw_int(1, x.shape[time_axis]) for _ in range(x.shape[1 - time_axis])]
    axes = {"time_axis": time_axis, "batch_axis": 1 - time_axis} if time_axis or n.draw_bool() else {}
    return n(x, sequence_lens=lengths, **axes)

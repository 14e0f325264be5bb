"""Operators that only move elements."""

import itertools
import math

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.ops.reduction import normalize_axes
from onnx_cases.oracle.registry import Ints, op
from onnx_cases.oracle.values import Value, make_zero


@op("Identity")
def identity(x: Value) -> Value:
    # As after any other node, a value that was cast to 16 bits may remain in float32.
    return x.move_elements(np.asarray) if isinstance(x, FloatInterval) and x.is_cast_output else x


@op("Reshape")
def reshape(x: IntervalTensor, shape: Ints, *, allowzero: int = 0) -> IntervalTensor:
    if min(shape, default=0) < -1:
        raise UndefinedBehaviorError(f"shape {shape} has a dimension below -1")
    return x.reshape([x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)])


@op("Flatten")
def flatten(x: IntervalTensor, *, axis: int) -> IntervalTensor:
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@op("Squeeze")
def squeeze(x: IntervalTensor, axes: Ints | None = None) -> IntervalTensor:
    return x.move_elements(lambda a: a.squeeze(None if axes is None else tuple(axes)))


@op("Unsqueeze")
def unsqueeze(x: IntervalTensor, axes: Ints) -> IntervalTensor:
    return x.move_elements(lambda a: np.expand_dims(a, tuple(axes)))


@op("Transpose")
def transpose(x: IntervalTensor, *, perm: Ints | None = None) -> IntervalTensor:
    return x.move_elements(lambda a: a.transpose(perm))


@op("Expand")
def expand(x: IntervalTensor, shape: Ints) -> IntervalTensor:
    return x.expand(np.broadcast_shapes(x.shape, shape))


@op("Tile")
def tile(x: IntervalTensor, repeats: Ints) -> IntervalTensor:
    if len(repeats) != x.rank:
        raise UndefinedBehaviorError(f"repeats has {len(repeats)} elements for rank {x.rank}")
    check_size([size * count for size, count in zip(x.shape, repeats, strict=True)], x.dtype)
    return x.move_elements(lambda a: np.tile(a, repeats))


@op("Concat")
def concat(*parts: IntervalTensor, axis: int) -> IntervalTensor:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    check_size(shape, parts[0].dtype)
    return parts[0].concatenate(parts[1:], axis)


def index_axis(x: IntervalTensor, axis: int, index: slice | int | Array) -> IntervalTensor:
    """Apply `index` to `axis` of `x`."""
    # SplitToSequence calls this once for each element of an axis.
    check_deadline()
    return x[(*[slice(None)] * normalize_axes(x, [axis])[0], index)]


def split_axis(x: IntervalTensor, axis: int, sizes: Ints) -> list[IntervalTensor]:
    """Split `x` along `axis` into chunks of `sizes`."""
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise UndefinedBehaviorError(f"split sizes {sizes} do not partition length {x.shape[axis]}")
    ends = itertools.accumulate(sizes, initial=0)
    return [index_axis(x, axis, slice(*bounds)) for bounds in itertools.pairwise(ends)]


@op("Split")
def split(
    x: IntervalTensor, split: Ints | None = None, *, axis: int, num_outputs: int | None = None, outputs: int
) -> tuple[IntervalTensor, ...]:
    """With `num_outputs`, the last part may be smaller."""
    size = -(-x.shape[axis] // outputs)
    last_size = x.shape[axis] - size * (outputs - 1) if num_outputs else size
    return tuple(split_axis(x, axis, split or [*[size] * (outputs - 1), last_size]))


@op("Slice")
def slice_(
    x: IntervalTensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> IntervalTensor:
    index = [slice(None)] * x.rank
    selected_axes = normalize_axes(x, range(len(starts)) if axes is None else axes)
    for axis, start, end, step in zip(selected_axes, starts, ends, steps or [1] * len(ends), strict=True):
        # With a negative step, ONNX clamps a start below -size to 0, where Python's slice is empty.
        size = x.shape[axis]
        index[axis] = slice(max(start, -size) if size else start, end, step)
    return x[(*index, ...)]


@op("Pad")
def pad(
    x: IntervalTensor, pads: Ints, value: IntervalTensor | None = None, axes: Ints | None = None, *, mode: str
) -> IntervalTensor:
    """Until version 11 `pads` and `value` are attributes."""
    selected_axes = normalize_axes(x, axes)
    axis_pads = list(zip(selected_axes, pads[: len(selected_axes)], pads[len(selected_axes) :], strict=True))
    if any(x.shape[axis] + before + after < 0 for axis, before, after in axis_pads):
        raise UndefinedBehaviorError(f"pads {pads} give a negative dimension")
    padded_shape = list(x.shape)
    for axis, before, after in axis_pads:
        padded_shape[axis] += max(before, 0) + max(after, 0)
    check_size(padded_shape, x.dtype)
    if mode != "constant":
        for side in axis_pads:
            x = _pad_with_elements(x, *side, mode)
        return x
    fill_value = (
        make_zero(x) if value is None else value if isinstance(value, IntervalTensor) else x.make_constant(value)
    )
    for axis, before, after in axis_pads:
        shapes = ((*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]) for n in (before, after))
        leading_pad, trailing_pad = map(fill_value.reshape(()).expand, shapes)
        padded = concat(leading_pad, x, trailing_pad, axis=axis) if max(before, after) > 0 else x
        x = index_axis(padded, axis, slice(max(-before, 0), padded.shape[axis] + min(after, 0)))
    return x


def _pad_with_elements(x: IntervalTensor, axis: int, before: int, after: int, mode: str) -> IntervalTensor:
    """Pad `axis` of `x` by `mode`. Negative padding may be applied either first or last."""
    if mode not in ("edge", "reflect", "wrap"):
        raise UndefinedBehaviorError(f"mode {mode!r} is invalid")
    source_indices, pad_widths = np.arange(x.shape[axis]), (max(before, 0), max(after, 0))

    def crop_indices(indices: Array) -> Array:
        return indices[max(-before, 0) : max(len(indices) + min(after, 0), 0)]

    def pad_indices(indices: Array) -> Array:
        return np.asarray(np.pad(indices, pad_widths, mode))  # type: ignore[call-overload]

    # ONNX reflects once: https://github.com/onnx/onnx/pull/7700
    is_too_long = mode == "reflect" and max(pad_widths) >= max(len(crop_indices(source_indices)), 1)
    crop_first = index_axis(x, axis, pad_indices(crop_indices(source_indices))).mark_illegal(is_too_long)
    return (
        crop_first.extend_bounds(index_axis(x, axis, crop_indices(pad_indices(source_indices))))
        if min(before, after) < 0
        else crop_first
    )


@op("CenterCropPad")
def center_crop_pad(x: IntervalTensor, shape: Ints, *, axes: Ints | None = None) -> IntervalTensor:
    selected_axes = normalize_axes(x, axes)
    size_changes = [size - x.shape[axis] for axis, size in zip(selected_axes, shape, strict=True)]
    before = [int(n / 2) for n in size_changes]
    after = [n - first for n, first in zip(size_changes, before, strict=True)]
    return pad(x, before + after, None, list(selected_axes), mode="constant")


@op("DepthToSpace")
def depth_to_space(x: IntervalTensor, *, blocksize: int, mode: str = "DCR") -> IntervalTensor:
    (n, channels, height, width), b = x.shape, blocksize
    depth = channels // b**2
    if mode == "DCR":
        blocks = x.reshape([n, b, b, depth, height, width]).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape([n, depth, b, b, height, width]).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape([n, depth, height * b, width * b])


@op("SpaceToDepth")
def space_to_depth(x: IntervalTensor, *, blocksize: int, mode: str = "DCR") -> IntervalTensor:
    (n, channels, height, width), b = x.shape, blocksize
    blocks = x.reshape([n, channels, height // b, b, width // b, b])
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(*order).reshape([n, channels * b * b, height // b, width // b])


@op("Trilu")
def trilu(x: IntervalTensor, k: int | None = None, *, upper: int) -> IntervalTensor:
    rows, columns = x.shape[-2:]
    offset = np.arange(columns) - np.arange(rows)[:, None]
    is_kept = offset >= (k or 0) if upper else offset <= (k or 0)
    return make_zero(x).replace_where(is_kept, x)


@op("ReverseSequence")
def reverse_sequence(x: IntervalTensor, sequence_lens: Array, *, batch_axis: int, time_axis: int) -> IntervalTensor:
    times, lengths = np.arange(x.shape[time_axis])[:, None], sequence_lens
    if ((lengths < 0) | (lengths > len(times))).any():
        raise UndefinedBehaviorError("sequence_lens is out of range")
    source, batches = np.where(times < lengths, lengths - 1 - times, times), np.arange(len(lengths))
    return x[source, batches] if time_axis == 0 else x[batches[:, None], source.T]

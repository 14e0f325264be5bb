"""Sliding windows over the spatial axes of an array of shape (N, C, D1, ..., Dn)."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.graph.windows import Axis
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError

OptionalInts = Sequence[int] | None

# The maximum number of unfolded elements that a convolution stores at once.
_MAX_UNFOLDED_SIZE = 1 << 20


class Attributes(TypedDict, total=False):
    """The attributes that convolutions and pools share."""

    auto_pad: str
    kernel_shape: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]


def parse_axes(sizes: Sequence[int], kernel_shape: Sequence[int], window: Attributes) -> list[Axis]:
    """Return the window axes for input `sizes`, `kernel_shape` and the attributes `window`."""
    if list(kernel_shape) != window.get("kernel_shape", list(kernel_shape)):
        raise UndefinedBehaviorError(
            f"kernel_shape {window['kernel_shape']} differs from the filter shape {kernel_shape}"
        )
    steps = window.get("strides"), window.get("dilations")
    return make_axes(sizes, kernel_shape, *steps, window.get("pads"), window.get("auto_pad", "NOTSET"))


def make_axes(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    strides: OptionalInts = None,
    dilations: OptionalInts = None,
    pads: OptionalInts = None,
    auto_pad: str = "NOTSET",
) -> list[Axis]:
    """Return the window axes for input `sizes` and `kernel_shape`, with `auto_pad` resolved."""
    rank = len(sizes)
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise UndefinedBehaviorError(f"auto_pad is {auto_pad!r}")
    pads = pads or [0] * 2 * rank
    strides = strides or [1] * rank
    dilations = dilations or [1] * rank
    if min(*kernel_shape, *strides, *dilations) < 1 or min(pads) < 0:
        raise UndefinedBehaviorError("kernel_shape, strides and dilations must be positive, and pads non-negative")
    if auto_pad != "NOTSET" and any(pads):
        raise UndefinedBehaviorError("pads and auto_pad are mutually exclusive")
    columns = sizes, kernel_shape, strides, dilations, pads[:rank], pads[rank:]
    axes = [Axis(*row) for row in zip(*columns, strict=True)]
    if auto_pad.startswith("SAME"):
        return [axis.split_padding(max(axis.compute_same_padding(), 0), auto_pad == "SAME_UPPER") for axis in axes]
    return axes


def with_window_count(axis: Axis, count: int) -> Axis:
    """Pad or crop the end of `axis` so that it has `count` windows."""
    return axis._replace(pad_end=axis.compute_extent(count) - axis.size - axis.pad_begin)


def count_windows(axes: Sequence[Axis]) -> Shape:
    """Return the number of windows along each of `axes`."""
    window_counts = tuple(axis.count_windows() for axis in axes)
    if min(window_counts) < 1:
        raise UndefinedBehaviorError("the kernel is larger than the padded input")
    return window_counts


def compute_tap_indices(axis: Axis) -> Array:
    """Return the input index of each window and tap of `axis`. Padding indices are out of range."""
    check_size((axis.count_windows(), axis.kernel_size), dtypes.INT32)
    starts = np.arange(axis.count_windows()) * axis.stride - axis.pad_begin
    return np.add.outer(starts, np.arange(axis.kernel_size) * axis.dilation)


def _iterate_taps(axis: Axis) -> Iterator[tuple[int, slice, slice]]:
    """Yield each tap, the windows in which it overlaps the input, and the elements it reads."""
    stride, count = axis.stride, axis.count_windows()
    for tap in range(axis.kernel_size):
        check_deadline()
        start = tap * axis.dilation - axis.pad_begin
        first = max(-(start // stride), 0)
        end = min(-((start - axis.size) // stride), count)
        if first < end:
            last = start + (end - 1) * stride
            yield tap, slice(first, end), slice(start + first * stride, last + 1, stride)


def _allocate_array(shape: Sequence[int], fill_value: Any, dtype: DType) -> Array:
    # Every float type is stored as float64 here, so the limit is applied as for float32.
    check_size(shape, dtypes.FLOAT32 if dtype == dtypes.FLOAT64 else dtype)
    return np.full(shape, fill_value, dtype)


def pool_windows(x: Array, axes: Sequence[Axis], combine: np.ufunc, initial: Any) -> Array:
    """Reduce each window of `x` with `combine`, from `initial`. Padding is ignored."""
    for index, (axis, count) in enumerate(zip(axes, count_windows(axes), strict=True), 2):
        shape = *x.shape[:index], count, *x.shape[index + 1 :]
        pooled = _allocate_array(shape, initial, x.dtype)
        outer = (slice(None),) * index
        for _, windows, elements in _iterate_taps(axis):
            part = pooled[(*outer, windows)]
            combine(part, x[(*outer, elements)], out=part)
        x = pooled
    return x


def unfold_windows(x: Array, axes: Sequence[Axis], padding: Any = 0) -> Array:
    """Return the windows of `x` along `axes`, as a view of shape (N, C, *taps, *windows)."""
    if any(axis.pad_begin or axis.pad_end > 0 for axis in axes):
        sizes = (axis.pad_begin + axis.size + max(axis.pad_end, 0) for axis in axes)
        padded = _allocate_array((*x.shape[:2], *sizes), padding, x.dtype)
        inner = (slice(axis.pad_begin, axis.pad_begin + axis.size) for axis in axes)
        padded[:, :, *inner] = x
        x = padded
    steps = list(zip(axes, x.strides[2:], strict=True))
    tap_strides = (axis.dilation * step for axis, step in steps)
    window_strides = (axis.stride * step for axis, step in steps)
    return np.lib.stride_tricks.as_strided(
        x,
        (*x.shape[:2], *(axis.kernel_size for axis in axes), *count_windows(axes)),
        (*x.strides[:2], *tap_strides, *window_strides),
        writeable=False,
    )


def fold_windows(x: Array, axes: Sequence[Axis]) -> Array:
    """Scatter-add `x`, of shape (N, C, *taps, *windows), to the input positions of `axes`."""
    index = 1 + len(axes)
    for axis in axes:
        # Once this axis's tap dimension is removed, its window dimension is at `index`.
        shape = [*x.shape[:2], *x.shape[3:]]
        shape[index] = axis.size
        folded = _allocate_array(shape, 0, x.dtype)
        outer = (slice(None),) * index
        for tap, windows, elements in _iterate_taps(axis):
            folded[(*outer, elements)] += x[:, :, tap][(*outer, windows)]
        x = folded
    return x


def convolve(x: Array, w: Array, axes: Sequence[Axis], groups: int) -> Array:
    """Convolve `x` with `w`, of shape (M, C / groups, *taps), by im2col and a matrix product."""
    row_count, *row_shape = sizes = count_windows(axes)
    batch, filter_count, depth = len(x), len(w), math.prod(w.shape[1:])
    row_size = math.prod(row_shape)
    unfolded = unfold_windows(x, axes)
    filters = w.reshape(groups, filter_count // groups, depth)
    y = _allocate_array((batch, groups, filter_count // groups, row_count * row_size), 0, x.dtype)
    check_size((batch, groups, depth, row_size), dtypes.FLOAT32)
    chunk_rows = max(_MAX_UNFOLDED_SIZE // max(batch * groups * depth * row_size, 1), 1)
    for start in range(0, row_count, chunk_rows):
        check_deadline()
        end = min(start + chunk_rows, row_count)
        chunk = unfolded[(*[slice(None)] * (2 + len(axes)), slice(start, end))]
        columns = np.ascontiguousarray(chunk).reshape(batch, groups, depth, (end - start) * row_size)
        np.matmul(filters, columns, out=y[..., start * row_size : end * row_size])
    return y.reshape(batch, filter_count, *sizes)

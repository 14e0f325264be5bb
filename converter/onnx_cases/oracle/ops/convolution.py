"""Convolutions, and Col2Im, which is the last stage of a transposed convolution."""

import functools
import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph.windows import Axis
from onnx_cases.oracle import windows
from onnx_cases.oracle.accumulation import accumulate_terms, sum_products
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError, UndeterminedValueError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import UNSPECIFIED, IntervalTensor, propagate_flags
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.registry import Ints, op


def align_to_axis[N: NumericInterval](values: N, axis: int, rank: int) -> N:
    """Reshape the scalar or vector `values` to broadcast along `axis` in a tensor of `rank`."""
    return values.reshape([values.value.size, *[1] * (rank - 1 - axis)])


def make_filter_axes(x: IntervalTensor, w: IntervalTensor, group: int, window: windows.Attributes) -> list[Axis]:
    """Return the window axes for convolving `x` with `w`, of shape (M, C / group, *taps)."""
    if x.rank < 3 or x.shape[1] != w.shape[1] * group or w.shape[0] % group:
        raise UndefinedBehaviorError(f"filter shape {w.shape} with group={group} does not match input shape {x.shape}")
    return windows.parse_axes(x.shape[2:], w.shape[2:], window)


def compute_convolution[N: NumericInterval](x: N, w: N, bias: N | None, axes: Sequence[Axis], group: int) -> N:
    """Convolve `x` with `w` along `axes`, in `group` groups, and add `bias`."""
    multiply = functools.partial(windows.convolve, axes=axes, groups=group)
    return sum_products(
        x, w, multiply, math.prod(w.shape[1:]), bias and align_to_axis(bias, 1, x.rank), is_direct=False
    )


@op("Conv")
def conv(
    x: FloatInterval,
    w: FloatInterval,
    bias: FloatInterval | None = None,
    *,
    group: int,
    **window: Unpack[windows.Attributes],
) -> FloatInterval:
    axes = make_filter_axes(x, w, group, window)
    y = compute_convolution(x, w, bias, axes, group)
    if not x.tracks_bounds or np.isfinite(w.get_magnitude()).all():
        return y
    # Padding may be skipped or multiplied, and zero times an infinity is NaN.
    is_nonfinite = ~np.isfinite(w.get_magnitude()) * 1.0
    overlap_count = windows.convolve(np.ones(x.shape), is_nonfinite, axes, group)
    return y.mark_undefined(overlap_count < is_nonfinite.sum(tuple(range(1, w.rank)), keepdims=True)[:, 0])


@op("ConvTranspose")
def conv_transpose(
    x: FloatInterval,
    w: FloatInterval,
    bias: FloatInterval | None = None,
    *,
    group: int,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    version: int,
    **window: Unpack[windows.Attributes],
) -> FloatInterval:
    """Each element of the input adds a scaled filter to a window of the output."""
    if x.rank < 3 or x.shape[1] != w.shape[0] or w.shape[0] % group:
        raise UndefinedBehaviorError(f"filter shape {w.shape} with group={group} does not match input shape {x.shape}")
    auto_pad = window["auto_pad"]
    input_axes = windows.parse_axes(x.shape[2:], w.shape[2:], window)
    output_pads = output_padding or [0] * len(input_axes)
    sizes: Sequence[int | None] = output_shape if output_shape else [None for _ in input_axes]
    axes = [_make_output_axis(*row, auto_pad) for row in zip(input_axes, output_pads, sizes, strict=True)]
    # The specified length is size * stride, but shape inference omits what no window covers.
    is_same = auto_pad.startswith("SAME") and not output_shape
    if x.tracks_bounds and is_same and any(_compute_uncovered_lengths(axes, output_pads)):
        raise UndeterminedValueError(UNSPECIFIED)
    multiply = functools.partial(_convolve_transposed, axes=axes, groups=group)
    term_count = w.shape[0] // group * math.prod(map(_count_max_overlaps, axes))
    y = sum_products(x, w, multiply, term_count, bias and align_to_axis(bias, 1, x.rank), is_direct=False)
    if not x.tracks_bounds:
        return y
    # Negative pads are unspecified, and version 1 puts an odd padding element on the other side.
    is_shifted = any(axis.pad_begin < 0 for axis in axes)
    is_odd = any((a.pad_begin + a.pad_end + output_pad) % 2 for a, output_pad in zip(axes, output_pads, strict=True))
    is_derived = bool(output_shape) or auto_pad.startswith("SAME")
    y = y.mark_undefined(is_shifted or (version == 1 and is_derived and is_odd))
    # If the output is too long by a full stride, no convolution of it has the input's length.
    excess = zip(_compute_uncovered_lengths(axes, output_pads), output_pads, axes, strict=True)
    y = y.mark_illegal(any(n > 0 and n + output_pad >= axis.stride for n, output_pad, axis in excess))
    # A runtime may insert zeros into the input and convolve, and zero times an infinity is NaN.
    if not (is_finite := np.isfinite(w.get_magnitude())).all():
        is_filter_finite = is_finite.reshape(group, w.shape[0] // group, w.shape[1], -1).all((1, 3))
        y = y.mark_undefined(~is_filter_finite.reshape(-1, *[1] * len(axes)))
    return y


def _make_output_axis(input_axis: Axis, output_pad: int, size: int | None, auto_pad: str) -> Axis:
    """Return an output axis, which has one window for each element of `input_axis`."""
    count, full_size = input_axis.size, input_axis.compute_extent(input_axis.size) + output_pad
    if size is None and auto_pad.startswith("SAME"):
        size = count * input_axis.stride
    if size is None:
        size = full_size - input_axis.pad_begin - input_axis.pad_end
    else:
        input_axis = input_axis.split_padding(full_size - size, auto_pad == "SAME_UPPER")
    if min(size, count) < 1 or not 0 <= output_pad < max(input_axis.stride, input_axis.dilation):
        raise UndefinedBehaviorError("an axis has no elements, or output_padding is too large")
    return windows.with_window_count(input_axis._replace(size=size), count)


def _compute_uncovered_lengths(axes: Sequence[Axis], output_pads: Sequence[int]) -> list[int]:
    """Return the length of each of `axes` that neither windows nor output_padding cover."""
    return [max(-(a.pad_begin + a.pad_end + output_pad), 0) for a, output_pad in zip(axes, output_pads, strict=True)]


def _count_max_overlaps(axis: Axis) -> int:
    return min(axis.count_windows(), -(-axis.kernel_size * math.gcd(axis.stride, axis.dilation) // axis.stride))


def _convolve_transposed(x: Array, w: Array, axes: Sequence[Axis], groups: int) -> Array:
    batch, depth = len(x), len(w) // groups
    filters = w.reshape(groups, depth, math.prod(w.shape[1:])).swapaxes(1, 2)
    check_size((batch, groups, *w.shape[1:], *x.shape[2:]), dtypes.FLOAT32)
    columns = filters @ x.reshape(batch, groups, depth, math.prod(x.shape[2:]))
    shape = batch, groups * w.shape[1], *w.shape[2:], *x.shape[2:]
    return windows.fold_windows(columns.reshape(shape), axes)


@op("Col2Im")
def col2im(
    x: IntervalTensor, image_shape: Ints, block_shape: Ints, **window: Unpack[windows.Attributes]
) -> IntervalTensor:
    axes = windows.parse_axes(image_shape, block_shape, window)
    counts = windows.count_windows(axes)
    if x.rank != 3 or x.shape[2] != math.prod(counts):
        raise UndefinedBehaviorError(f"block counts {counts} do not match input shape {x.shape}")
    blocks = x.reshape([x.shape[0], x.shape[1] // math.prod(block_shape), *block_shape, *counts])
    add = functools.partial(windows.fold_windows, axes=axes)
    term_count = add(np.ones((1, 1, *blocks.shape[2:])))
    if isinstance(blocks, NumericInterval):
        return accumulate_terms(blocks.allow_flush(), add, term_count).allow_flush()
    if x.dtype.kind == "O":
        # Strings have neither addition nor a zero value.
        sources = add(np.arange(x.value.size).reshape(blocks.shape)) * (term_count == 1)
        return x.reshape([-1])[sources].mark_undefined(term_count != 1)
    # Addition of bools is unspecified, and complex numbers have no tolerance interval.
    y = x.with_arrays(add(blocks.value), undefined_flags=propagate_flags(blocks.get_uncertainty_flags(), add))
    return y.mark_undefined(term_count > 1)

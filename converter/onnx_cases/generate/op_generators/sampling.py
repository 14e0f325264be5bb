"""Operators that sample an image at points or in regions of interest."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.generate import values, windows
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.convolution import draw_filters, draw_image
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require
from onnx_cases.oracle.windows import count_windows, make_axes


def _draw_coordinates(n: Node, shape: Shape, radius: float, dtype: DType) -> Value:
    """Draw coordinates within `radius` of 0. Rounded ones hit pixels, midpoints and borders."""
    points = (2 * values.draw_uniform(n, math.prod(shape)) - 1) * radius
    if steps := n.pick(0, 0, 2, 4, 8):
        points = np.rint(points * steps) / steps
    if points.size and n.draw_bool(0.06):
        points[n.draw_int(0, points.size - 1)] = n.pick(np.nan, np.inf, -np.inf, 3e9, -1e20)
    return n.g.make_value(points.reshape(shape), dtype, 0.3)


@generates("GridSample", cases=160)
def grid_sample(n: Node) -> Sequence[Value]:
    x = draw_image(n, 2 if n.version < 20 or n.draw_bool(0.4) else None)
    rank, prefix = x.rank - 2, "bi" * (n.version < 20)
    sizes = [n.draw_int(1, 24 if n.is_large else 5) for _ in range(rank - 1)]
    shape = x.shape[0], *sizes, n.pick(1, 2, 3, 4, 5, 9, 17), rank
    grid_dtype = n.dtype if n.is_float and n.dtype != dtypes.BFLOAT16 else dtypes.FLOAT32
    grid = _draw_coordinates(
        n, shape, n.pick(1, 1, 1.25, 1.5, 3, 12), grid_dtype if n.draw_bool(0.8) else n.resolve_type("T2")
    )
    is_numeric = n.is_float or dtypes.is_integer(n.dtype)
    mode = n.pick(None, prefix + "linear", prefix + "cubic", "nearest") if is_numeric else "nearest"
    padding_mode = n.pick(None, "zeros", "border", "border", "reflection", "reflection")
    return n(x, grid, mode=mode, padding_mode=padding_mode, align_corners=n.draw_flag())


@generates("AffineGrid", cases=50)
def affine_grid(n: Node) -> Sequence[Value]:
    rank = n.supplied.shape[1] if n.supplied and n.supplied.rank == 3 else n.pick(2, 2, 3)
    batch = n.supplied.shape[0] if n.supplied and n.supplied.rank else n.pick(1, 1, 2, 3)
    require(rank in (2, 3))
    sizes = windows.draw_image_shape(n, rank)[1:]
    return n(n.draw_input(shape=(batch, rank, rank + 1)), size=(batch, *sizes), align_corners=n.draw_flag())


@generates("DeformConv", cases=70)
def deform_conv(n: Node) -> Sequence[Value]:
    x = draw_image(n, n.draw_optional(2, 0.7))
    w, attributes = draw_filters(n, x, auto_pad=False)
    del attributes["auto_pad"]
    window = (attributes[name] for name in ("strides", "dilations", "pads"))
    sizes = count_windows(make_axes(x.shape[2:], w.shape[2:], *window))
    offset_group, kernel_size = n.pick(1, 1, n.draw_divisor(x.shape[1])), math.prod(w.shape[2:])
    require(math.prod((*x.shape[:2], kernel_size, *sizes)) < (200_000 if n.is_large else 5000))
    shape = x.shape[0], offset_group * kernel_size * len(sizes), *sizes
    offset = _draw_coordinates(n, shape, n.pick(0, 1, 1, 2.5, 8), n.dtype)
    mask = n.draw_tensor((x.shape[0], offset_group * kernel_size, *sizes), low=0, high=1)
    return n(
        x, w, offset, n.draw_optional(n.draw_tensor(w.shape[:1])), n.draw_optional(mask),
        offset_group=offset_group if offset_group > 1 else n.draw_optional(1), **attributes,
    )  # fmt: skip


def _draw_regions(n: Node, x: Value, scale: float | None, steps: int) -> tuple[Array, Array]:
    """Draw the batch index and the corners of each region. Some extend beyond the image."""
    count = n.pick(1, 2, 3, 5, 9) * n.draw_bool(0.98)
    require(x.shape[0])
    sizes = np.array(x.shape[:1:-1]) - n.pick(1, 0, 0)
    start_fraction, size_fraction = values.draw_uniform(n, 4 * count).reshape(2, count, 2)
    start = start_fraction * np.maximum(sizes - 1, 0)
    corners = np.hstack([start, start + 1.25 + size_fraction * np.maximum(sizes - start - 1.25, 0)])
    corners = np.floor(corners * steps) / steps if steps else corners
    return values.draw_indices(n, count, x.shape[0]), corners / (scale or 1)


@generates("RoiAlign", cases=70)
def roi_align(n: Node) -> Sequence[Value]:
    x, scale = draw_image(n, 2), n.pick(None, 1.0, 0.5, 0.0625, 0.3, 2.0)
    batch_indices, corners = _draw_regions(n, x, scale, n.pick(0, 0, 1, 4))
    return n(
        x, n.g.make_value(corners, n.dtype, 0.3), n.g.make_value(batch_indices, dtypes.INT64, 0.3),
        coordinate_transformation_mode=n.pick(None, "half_pixel", "output_half_pixel"),
        mode=n.pick(None, "avg", "max"), output_height=n.pick(None, 1, 2, 3, 7),
        output_width=n.pick(None, 1, 2, 3, 5), sampling_ratio=n.pick(None, 0, 1, 2, 3),
        spatial_scale=scale,
    )  # fmt: skip


@generates("MaxRoiPool", cases=50)
def max_roi_pool(n: Node) -> Sequence[Value]:
    x, scale = draw_image(n, 2), n.pick(None, 1.0, 0.5, 0.0625, 2.0)
    batch_indices, corners = _draw_regions(n, x, scale, n.pick(0, 1, 1))
    rois = n.g.make_value(np.column_stack([batch_indices, corners]), n.dtype, 0.3)
    return n(x, rois, pooled_shape=[n.pick(1, 2, 2, 3, 4) for _ in range(2)], spatial_scale=scale)

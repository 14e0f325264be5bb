"""Pooling, resizing and sampling of images."""

from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.generate.large import data
from onnx_cases.generate.large.node import LargeNode
from onnx_cases.generate.large.sweep import TYPES, sweeps
from onnx_cases.generate.operand import Value

_FLOATS = TYPES[:2]
_POOLS = "AveragePool LpPool MaxPool"


@sweeps(_POOLS, width=(2, 7), height=(2, 3), channels=(1, 3, 8), batch=(1, 2))
def pool_image(n: LargeNode, width: int, height: int, channels: int, batch: int) -> Sequence[Value]:
    x = n.draw_input(shape=(batch, channels, height, width))
    kernel, stride, pad = n.pick((3, 2, 1), (3, 1, 1), (2, 1, 0), (2, 2, 1))
    outputs = n.pick(1, 1, 2) if n.op_type == "MaxPool" else 1
    attributes = {"count_include_pad": n.pick(0, 1)} if n.op_type == "AveragePool" else {}
    return n(x, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[pad] * 4, outputs=outputs, **attributes)


@sweeps(_POOLS, "3-D", types=["float32"], max_thresholds={"depth": 4096, "width": 4096}, depth=(2, 3), width=(2, 3))
def pool_volume(n: LargeNode, depth: int, width: int) -> Sequence[Value]:
    return n(n.draw_input(shape=(1, 2, depth, 2, width)), kernel_shape=[2, 2, 2])


@sweeps(_POOLS, "ceil_mode", max_thresholds={"width": 4096, "height": 4096}, width=(4, 7), height=(4, 7))
def pool_partial_windows(n: LargeNode, width: int, height: int) -> Sequence[Value]:
    """The last window of each axis extends beyond the input."""
    x = n.draw_input(shape=(1, 2, height, width))
    return n(x, kernel_shape=[2 if size % 2 else 3 for size in (height, width)], strides=[2, 2], ceil_mode=1)


@sweeps(
    f"{_POOLS} Conv ConvTranspose Pad Resize Slice", "any attributes", types=["float32"],
    max_thresholds={"width": 4096, "height": 4096, "channels": 1024}, width=(4, 7), height=(4, 5), channels=(2, 4),
)  # fmt: skip
def build_any_attributes(n: LargeNode, width: int, height: int, channels: int) -> Sequence[Value]:
    """A rare attribute may select its own kernel, which has its own thresholds."""
    return n.run_generator(n.draw_input(shape=(1, channels, height, width)))


@sweeps(_POOLS, "1-D", reduced="kernel", max_thresholds={"kernel": 4096}, kernel=(1,))
def pool_signal(n: LargeNode, kernel: int) -> Sequence[Value]:
    shape = (1, 2, 2, kernel)
    if n.op_type == "AveragePool":
        array = n.draw_inexact_terms(shape, [3], 1 / kernel)
    elif n.op_type == "LpPool":
        array = n.draw_lines(data.draw_outliers, shape, [3], n.is_narrow)
    else:
        array = n.draw_lines(data.draw_maxima, shape, [3])
    return n(n.make_input(array.reshape(1, 2, -1)), kernel_shape=[kernel], strides=[kernel])


@sweeps("MaxUnpool", width=(2, 3), channels=(1, 2), batch=(1, 2))
def max_unpool(n: LargeNode, width: int, channels: int, batch: int) -> Sequence[Value]:
    x = n.draw_input(shape=(batch, channels, width))
    indices = 2 * np.arange(x.size).reshape(x.shape) + data.draw_small_integers(n, x.shape, 2)
    return n(x, n.g.make_value(indices, dtypes.INT64, 0), kernel_shape=[2], strides=[2])


@sweeps(
    "Col2Im",
    types=TYPES[:3],
    max_thresholds={"channels": 4096, "batch": 4096},
    width=(2, 5),
    channels=(1, 2),
    batch=(1, 2),
)
def col2im(n: LargeNode, width: int, channels: int, batch: int) -> Sequence[Value]:
    """The blocks overlap, so several of them add to one pixel."""
    x = n.make_input(n.draw_terms((batch, 4 * channels, width)))
    return n(x, image_shape=[2, width + 1], block_shape=[2, 2])


def _build_resize(n: LargeNode, mode: str, width: int, height: int, channels: int) -> Sequence[Value]:
    scales = [1, 1, *(n.pick(0.5, 0.5, 2) if size > 1000 else 2 for size in (height, width))]
    transformation = n.pick("half_pixel", "asymmetric", "align_corners")
    x = n.make_input(data.draw_small_integers(n, (1, channels, height, width), 100))
    return n(x, scales=scales, mode=mode, coordinate_transformation_mode=transformation)


@sweeps(
    "Resize",
    "nearest",
    types=TYPES[:-1],
    max_thresholds={"height": 65536},
    width=(1, 3),
    height=(1, 2),
    channels=(1, 3),
)
def resize_nearest(n: LargeNode, width: int, height: int, channels: int) -> Sequence[Value]:
    return _build_resize(n, "nearest", width, height, channels)


@sweeps(
    "Resize", "linear", types=TYPES[:5], max_thresholds={"height": 4096}, width=(2, 3), height=(1, 2), channels=(1, 3)
)
def resize_linear(n: LargeNode, width: int, height: int, channels: int) -> Sequence[Value]:
    return _build_resize(n, "linear", width, height, channels)


@sweeps(
    "Resize", "cubic", types=_FLOATS, max_thresholds={"width": 4096, "height": 4096, "channels": 4096},
    width=(2, 3), height=(1, 2), channels=(1, 3),
)  # fmt: skip
def resize_cubic(n: LargeNode, width: int, height: int, channels: int) -> Sequence[Value]:
    return _build_resize(n, "cubic", width, height, channels)


@sweeps(
    "GridSample", types=["float32"], max_thresholds={"points": 65536, "width": 4096, "batch": 4096},
    points=(2, 17), width=(3, 8), channels=(1, 3), batch=(1, 2),
)  # fmt: skip
def grid_sample(n: LargeNode, points: int, width: int, channels: int, batch: int) -> Sequence[Value]:
    x = n.draw_input(shape=(batch, channels, 2, width))
    grid = n.draw_input(shape=(batch, 1, max(points, min(width, 256)), 2), low=-1, high=1)
    return n(x, grid, mode=n.pick("linear", "nearest"), align_corners=n.draw_flag())


@sweeps("AffineGrid", types=["float32"], width=(2, 3), height=(2, 3), batch=(1, 2))
def affine_grid(n: LargeNode, width: int, height: int, batch: int) -> Sequence[Value]:
    return n(n.draw_input(shape=(batch, 2, 3)), size=[batch, 1, height, width], align_corners=n.draw_flag())


@sweeps(
    "DeformConv", types=["float32"], max_thresholds={"width": 4096, "channels": 1024, "filters": 4096},
    width=(2, 5), channels=(1, 3), filters=(1, 2),
)  # fmt: skip
def deform_conv(n: LargeNode, width: int, channels: int, filters: int) -> Sequence[Value]:
    x = n.make_input(n.draw_terms((1, channels, 2, width + 1)))
    weights = n.make_input(n.draw_lines(data.draw_terms, (filters, channels, 2, 2), [1, 2, 3], 32), 0.5)
    return n(x, weights, n.make_input(n.draw_terms((1, 8, 1, width)) / 4))


@sweeps(
    "MaxRoiPool RoiAlign", types=["float32"], max_thresholds={"regions": 1024, "width": 4096, "channels": 4096},
    regions=(2, 3), width=(8, 9), channels=(1, 3),
)  # fmt: skip
def pool_regions(n: LargeNode, regions: int, width: int, channels: int) -> Sequence[Value]:
    x, left = n.draw_input(shape=(1, channels, 5, width)), n.draw_indices([regions], width - 3)
    corners = np.stack([left, 0 * left, left + 3, 0 * left + 3], 1)
    if n.op_type == "MaxRoiPool":
        return n(x, n.make_input(np.column_stack([0 * left, corners])), pooled_shape=[2, 2])
    return n(x, n.make_input(corners), n.g.make_value(0 * left), output_height=2, output_width=2, sampling_ratio=2)

"""Sampling of image shapes and of sliding window attributes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx_cases.dtypes import Shape
from onnx_cases.generate.sampler import Condition, Sampler
from onnx_cases.graph.windows import Axis

_CHANNELS = (1, 1, 2, 2, 3, 3, 4, 4, 6)
_VECTOR_WIDTH_CHANNELS = (7, 8, 8, 9, 12, 15, 16, 16, 17, 24, 32, 33)
_LONG_SIZES = (12, 15, 16, 17, 23, 31, 32, 33)
_MAX_ELEMENTS = 1200
_MAX_LARGE_ELEMENTS = 60_000


def draw_channels(sampler: Sampler) -> int:
    """Draw a channel count, often near a SIMD vector width."""
    if sampler.is_large:
        return sampler.pick(3, 16, 32, 33, 48, 64, 96)
    return sampler.pick_from(_VECTOR_WIDTH_CHANNELS if sampler.draw_bool(0.3) else _CHANNELS)


def draw_image_shape(sampler: Sampler, spatial_rank: int | None = None) -> Shape:
    """Draw (N, C, D1, ..., Dn), where n is `spatial_rank`. One in 70 has an empty batch."""
    spatial_rank = spatial_rank or sampler.pick(1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 3, 3)
    sizes = [sampler.draw_int(14, 70) if sampler.is_large else sampler.draw_int(1, 9) for _ in range(spatial_rank)]
    if sampler.is_large and spatial_rank == 1:
        sizes = [sampler.pick(257, 600, 1025)]
    elif sampler.draw_bool(0.2):
        sizes[-1] = sampler.pick_from(_LONG_SIZES)
    leading_sizes = sampler.pick(1, 1, 1, 2, 2, 3), draw_channels(sampler)
    while math.prod((*leading_sizes, *sizes)) > (_MAX_LARGE_ELEMENTS if sampler.is_large else _MAX_ELEMENTS):
        axis = sampler.draw_int(0, spatial_rank - 1)
        sizes[axis] = -(-sizes[axis] * 2 // 3) - (sizes[axis] == 2)
    has_batch = sampler.draw_bool(0.985) and not sampler.draw_condition(Condition.EMPTY_TENSOR)
    return leading_sizes[0] * has_batch, leading_sizes[1], *sizes


def draw_groups(sampler: Sampler, count: int) -> int:
    """Draw a group count for `count` channels: 1, `count` or another divisor."""
    return sampler.pick(1, 1, 1, count, sampler.draw_divisor(count))


class Window(NamedTuple):
    """The geometry of a drawn window, and the node attributes that express it."""

    axes: Sequence[Axis]
    attributes: dict[str, Any]
    """`strides`, `dilations`, `pads` and `auto_pad`. None selects the default."""

    @property
    def kernel_shape(self) -> list[int]:
        return [axis.kernel_size for axis in self.axes]


def draw_window(
    sampler: Sampler,
    sizes: Sequence[int],
    *,
    dilated: bool = True,
    auto_pad: bool = True,
    p_wide_pads: float = 0.1,
    must_fit: bool = True,
) -> Window:
    """Draw a window over the spatial `sizes`. `dilated` and `auto_pad` allow those attributes.

    `p_wide_pads` is the probability of allowing padding that is at least as wide as the kernel.
    """
    mode = sampler.pick("SAME_UPPER", "SAME_LOWER", "VALID") if auto_pad and sampler.draw_bool(0.25) else None
    if sampler.draw_bool(0.3):
        kernel_size, stride = sampler.pick(1, 2, 3, 3, 3, 5), sampler.pick(1, 1, 2)
        pad = sampler.pick(0, (kernel_size - 1) // 2, kernel_size // 2)
        axes = [Axis(size, kernel_size, stride, 1, pad, pad) for size in sizes]
    else:
        features = (
            sampler.draw_bool(0.65),
            dilated and sampler.draw_bool(0.4),
            sampler.draw_bool(0.7),
            sampler.draw_bool(p_wide_pads),
        )
        axes = [_draw_axis(sampler, size, len(sizes), *features) for size in sizes]
    axes = [axis._replace(pad_begin=0, pad_end=0) for axis in axes] if mode else axes
    if must_fit and mode in (None, "VALID"):
        axes = [_fit_kernel(axis) for axis in axes]
    _, _, strides, dilations, pad_begin, pad_end = zip(*axes, strict=True)
    attributes = {
        "strides": _omit_default(sampler, strides, 1),
        "dilations": _omit_default(sampler, dilations, 1) if dilated else None,
        "pads": None if mode else _omit_default(sampler, pad_begin + pad_end, 0),
        "auto_pad": mode or (sampler.draw_optional("NOTSET", 0.1) if auto_pad else None),
    }
    return Window(axes, attributes)


def _draw_axis(
    sampler: Sampler, size: int, rank: int, strided: bool, dilated: bool, padded: bool, wide_pads: bool
) -> Axis:
    kernel_size = sampler.pick(1, 2, 2, 3, 3, 3, 4, 5, 7, min(size, 33)) if rank < 3 else sampler.pick(1, 2, 2, 3, 3)
    stride = sampler.pick(1, 2, 2, 2, 3, 3, 4, kernel_size, kernel_size + 1) if strided else 1
    dilation = sampler.pick(1, 2, 2, 3) if dilated else 1
    max_pad = (kernel_size - 1) * dilation + 2 if wide_pads else kernel_size - 1
    pad_begin, pad_end = (sampler.draw_int(0, max_pad) if padded else 0 for _ in range(2))
    return Axis(size, kernel_size, stride, dilation, pad_begin, pad_begin if sampler.draw_bool(0.3) else pad_end)


def _fit_kernel(axis: Axis) -> Axis:
    """Return `axis` with its kernel reduced until it fits in the padded input."""
    while axis.max_offset < 0 and axis.kernel_size > 1:
        kernel_size = axis.kernel_size - 1
        axis = axis._replace(kernel_size=kernel_size, pad_begin=min(axis.pad_begin, kernel_size - 1))
        axis = axis._replace(pad_end=min(axis.pad_end, kernel_size - 1))
    return axis


def _omit_default(sampler: Sampler, numbers: Sequence[int], default: int) -> Sequence[int] | None:
    return None if set(numbers) == {default} and sampler.draw_bool(0.6) else numbers

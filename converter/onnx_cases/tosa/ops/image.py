"""Image operators."""

import math
from typing import NamedTuple

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.dtypes import Array, DType
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.layouts import to_channels_first, to_channels_last
from onnx_cases.lowering.widening import gather_static, narrow_type
from onnx_cases.tosa.ops.binding import get_dims, lowering


class _Axis(NamedTuple):
    """Output element `o` samples the input at `(o * d + offset) / n`."""

    axis: int
    size: int
    n: int
    d: int
    offset: int
    border: int

    @property
    def length(self) -> int:
        return ((self.size - 1) * self.n - self.offset + self.border) // self.d + 1

    def compute_samples(self) -> tuple[Array, Array, Array]:
        """Return each sample's lower and upper input index, and its fraction in units of 1/n."""
        floor, fraction = np.divmod(np.arange(self.length) * self.d + self.offset, self.n)
        lower, upper = (np.clip(i, 0, self.size - 1).astype(t.INT32) for i in (floor, floor + 1))
        return lower, upper, fraction

    def get_onnx_lengths(self) -> dict[str, int]:
        """Map each ONNX coordinate mode with the same sample positions to its output length.

        ONNX derives its scale from that length, so it may be longer than TOSA's output.
        """
        lengths = {}
        scaled, remainder = divmod(self.size * self.n, self.d)
        if not remainder and 2 * self.offset == self.d - self.n:
            lengths["half_pixel"] = scaled
        if not remainder and not self.offset:
            lengths["asymmetric"] = scaled
        steps, remainder = divmod((self.size - 1) * self.n, self.d)
        if steps and not remainder and not self.offset:
            lengths["align_corners"] = steps + 1
        return {mode: length for mode, length in lengths.items() if length >= self.length}

    def has_unambiguous_nearest(self) -> bool:
        """Return whether float32 coordinates, which ONNX allows, round to the same indices."""
        gcd = math.gcd(self.n, self.d)
        if (self.n // gcd).bit_count() == (self.d // gcd).bit_count() == 1:
            return True
        margin = np.abs(self.compute_samples()[2] / self.n - 0.5).min()
        return bool(margin > self.size * 2.0**-20)


@lowering("RESIZE")
def resize(g: Builder, x: Value, scale: Value, offset: Value, border: Value, *, mode: str, out: DType) -> Value:
    h = g.helper
    is_nearest = mode == "NEAREST"
    if not g.supports_types("Resize", x.dtype):
        x_float = h.cast(x, t.FLOAT32)
        return narrow_type(h, resize(g, x_float, scale, offset, border, mode=mode, out=t.FLOAT32), out)
    scales, offsets, borders = get_dims(scale), get_dims(offset), get_dims(border)
    axes = [_Axis(1 + i, x.shape[1 + i], scales[2 * i], scales[2 * i + 1], offsets[i], borders[i]) for i in (0, 1)]
    # Integer BILINEAR leaves its sums unscaled, which ONNX's Resize cannot do.
    if all(axis.has_unambiguous_nearest() for axis in axes) if is_nearest else t.is_float(out):
        rows, columns = (axis.get_onnx_lengths() for axis in axes)
        for coordinate_mode in filter(columns.__contains__, rows):
            lengths = rows[coordinate_mode], columns[coordinate_mode]
            y = _add_resize_node(g, x, lengths, coordinate_mode, is_nearest)
            for axis in axes:
                if y.shape[axis.axis] > axis.length:
                    y = h.slice(y, axis.axis, 0, axis.length)
            return y

    if not is_nearest:
        x = h.cast(x, t.FLOAT32 if t.is_float(out) else out)
    # Resize the axis with the smaller scale first, to minimise the intermediate tensor.
    for axis in sorted(axes, key=lambda axis: axis.length / axis.size):
        x = _resize_nearest(g, x, axis) if is_nearest else _resize_linear(g, x, axis)
    return h.cast(x, out)


def _add_resize_node(g: Builder, x: Value, lengths: tuple[int, int], coordinate_mode: str, is_nearest: bool) -> Value:
    x = to_channels_first(g, x)
    shape = (*x.shape[:2], *lengths)
    y = g.op(
        "Resize",
        x,
        None,
        None,
        g.make_ints(shape),
        mode="nearest" if is_nearest else "linear",
        nearest_mode="round_prefer_ceil" if is_nearest else None,
        coordinate_transformation_mode=coordinate_mode,
        result=(x.dtype, shape),
    )
    return to_channels_last(g, y)


def _resize_nearest(g: Builder, x: Value, axis: _Axis) -> Value:
    lower, upper, fraction = axis.compute_samples()
    return gather_static(g, x, axis.axis, np.where(2 * fraction >= axis.n, upper, lower))


def _resize_linear(g: Builder, x: Value, axis: _Axis) -> Value:
    lower, upper, fraction = axis.compute_samples()
    unit = axis.n if x.is_float else 1

    def take_weighted(index: Array, weight: Array) -> Value:
        weight = (weight / unit).reshape(-1, *[1] * (x.rank - 1 - axis.axis))
        return g.mul(gather_static(g, x, axis.axis, index), g.make_const(weight.astype(x.dtype)))

    return g.add(take_weighted(lower, axis.n - fraction), take_weighted(upper, fraction))

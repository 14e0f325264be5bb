"""The geometry of a sliding window, which convolution and pooling share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx_cases.dtypes import Shape


class Axis(NamedTuple):
    """The window geometry along one spatial axis of length `size`."""

    size: int
    kernel_size: int
    stride: int
    dilation: int
    pad_begin: int
    pad_end: int

    @property
    def max_offset(self) -> int:
        """The distance that a window can move within the padded input. It may be negative."""
        return self.pad_begin + self.size + self.pad_end - self.compute_extent(1)

    def count_windows(self, ceil: bool = False) -> int:
        """Return the number of windows. With `ceil`, the last may extend beyond the padding."""
        return (-(-self.max_offset // self.stride) if ceil else self.max_offset // self.stride) + 1

    def compute_extent(self, count: int) -> int:
        """Return the length that `count` consecutive windows cover."""
        return (count - 1) * self.stride + (self.kernel_size - 1) * self.dilation + 1

    def compute_same_padding(self) -> int:
        """Return the padding for ceil(size / stride) windows. It is negative if trailing elements are unused."""
        return self.compute_extent(-(-self.size // self.stride)) - self.size

    def split_padding(self, padding: int, is_upper: bool) -> Axis:
        """Split `padding` between both ends. With `is_upper`, an odd element goes last."""
        before = padding // 2 if is_upper else padding - padding // 2
        return self._replace(pad_begin=before, pad_end=padding - before)


class Window(NamedTuple):
    """The geometry of a sliding window along all spatial axes."""

    axes: Sequence[Axis]
    has_dilations: bool = True
    """False if the suite's operator has no dilations. The node then omits that attribute."""

    def count_windows(self, ceil: bool = False) -> Shape:
        """Return the number of windows along each axis. `ceil` is as in `Axis.count_windows`."""
        return tuple(axis.count_windows(ceil) for axis in self.axes)

    def make_attributes(self) -> dict[str, Any]:
        """Return the ONNX attributes that describe the window."""
        _, kernel_shape, strides, dilations, begin_pads, end_pads = zip(*self.axes, strict=True)
        attributes = {"kernel_shape": kernel_shape, "strides": strides, "pads": begin_pads + end_pads}
        return attributes | {"dilations": dilations} if self.has_dilations else attributes


def make_window(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    padding: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int] = (),
) -> Window:
    """Return a window over `sizes`. `padding` is [start0, end0, start1, ...], as in both suites."""
    columns = (sizes, kernel_shape, strides, dilations or [1] * len(sizes), padding[::2], padding[1::2])
    return Window([Axis(*row) for row in zip(*columns, strict=True)], bool(dilations))

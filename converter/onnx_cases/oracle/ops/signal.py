"""Fourier transforms, windows and the mel scale."""

import functools
import math
from collections.abc import Callable

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle import casts, elementary_functions
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor, propagate_flags
from onnx_cases.oracle.registry import op

# The error of an angle without range reduction, in roundings of float32 for each point.
_ANGLE_ROUNDINGS = 24


def _compute_dft(x: FloatInterval, length: int, inverse: int, onesided: int) -> FloatInterval:
    """Compute the DFT of `x` along axis -2. An error in one sample affects every output of it."""
    component_count, is_half_spectrum = x.shape[-1], inverse and onesided
    if length < 1 or component_count not in (1, 2) or (onesided and component_count != 1 + inverse):
        raise UndefinedBehaviorError(f"invalid DFT: length {length}, {component_count} components, onesided {onesided}")
    check_size((*x.shape[:-2], length, 1 if onesided else 2), x.dtype)
    x = x[..., : length // 2 + 1 if is_half_spectrum else length, :]
    signal = np.ascontiguousarray(x.value).view(np.complex128 if component_count == 2 else np.float64)[..., 0]
    transforms: list[Callable[..., Array]] = [np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft]
    y = np.ascontiguousarray(transforms[2 * onesided + inverse](signal, length))
    result = x.with_arrays(y[..., None].view(np.float64))
    if not x.tracks_bounds:
        return result

    def sum_signal(terms: Array) -> Array:
        return np.asarray(terms.sum((-1, -2), keepdims=True) * (2 if is_half_spectrum else 1))

    precision, magnitudes = x.precision, zero_nonfinite(x.get_magnitude())
    peak = np.maximum(magnitudes.max((-1, -2), initial=0, keepdims=True), precision.min_normal)
    norm = np.sqrt(sum_signal(np.square(magnitudes / peak))) * peak
    rounding_count = 4 + 2 * math.log2(length) + math.sqrt(length)
    tolerance = (
        sum_signal(magnitudes) * precision.roundoff * rounding_count
        + norm * precision.wide_roundoff * _ANGLE_ROUNDINGS * length
    )
    tolerance = (tolerance + sum_signal(zero_nonfinite(x.get_radius()))) / (length if inverse else 1)
    result = result.widen_absolute(zero_nonfinite(tolerance) + 4 * length * precision.underflow_error).add_flags(
        propagate_flags(x.undefined_flags, sum_signal)
    )
    # The algorithm determines where an infinity becomes NaN, and whether a partial sum overflows.
    # Bluestein's algorithm nests sums, and is not feasible in float16.
    growth_factor = 2 if x.dtype == dtypes.FLOAT16 else 16 * length**2
    return result.mark_undefined(~(growth_factor * sum_signal(x.get_magnitude()) < precision.max_finite), UNSTABLE)


@op("DFT")
def dft(
    x: FloatInterval, length: int | None = None, axis: int | None = None, *, inverse: int, onesided: int
) -> FloatInterval:
    axis = -2 if axis is None else axis
    if not -x.rank <= axis <= x.rank - 2 or axis == -1:
        raise UndefinedBehaviorError(f"axis {axis} is not a signal axis")
    if length is None:
        length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    swap_axes = functools.partial(np.swapaxes, axis1=axis, axis2=-2)
    return _compute_dft(x.move_elements(swap_axes), length, bool(inverse), bool(onesided)).move_elements(swap_axes)


@op("STFT")
def stft(
    x: FloatInterval, step: int, window: FloatInterval | None = None, length: int | None = None, *, onesided: int
) -> FloatInterval:
    """Exporters omit the last axis of a real signal, which is unambiguous and so accepted."""
    x = x[..., None] if x.rank == 2 else x
    if length is None:
        length = x.shape[1] if window is None else window.shape[0]
    if step < 1 or (window is not None and window.shape != (length,)):
        raise UndefinedBehaviorError("frame_step must be positive, and window must have frame_length")
    make_window_view = np.lib.stride_tricks.sliding_window_view
    frames = x.move_elements(lambda a: make_window_view(a, length, 1)[:, ::step].swapaxes(-1, -2))
    check_size(frames.shape, x.dtype)
    frames = frames if window is None else frames * window[:, None]
    return _compute_dft(frames, length, False, bool(onesided))


def _cast_output(x: FloatInterval, output_datatype: int) -> IntervalTensor:
    dtype = dtypes.from_onnx(output_datatype)
    return casts.cast_to_integer(x, dtype) if dtypes.is_integer(dtype) else x.with_dtype(dtype)


def _make_cosine_window(size: int, periodic: int, output_datatype: int, *weights: float) -> IntervalTensor:
    """Return a cosine-sum window of `size`. ONNX's function bodies always compute it in float32."""
    if size < 0:
        raise UndefinedBehaviorError(f"size must be non-negative, not {size}")
    check_size([size], dtypes.from_onnx(output_datatype))
    indices = FloatInterval(dtypes.FLOAT32, np.arange(size, dtype=np.float64))
    angles = (indices * (2 * math.pi / max(size if periodic else size - 1, 1))).add_roundoff(2)
    window = indices.coerce_operand(weights[0])
    for harmonic, weight in enumerate(weights[1:], 1):
        window = window + elementary_functions.cos(angles * harmonic) * weight
    # The formula divides by zero for a symmetric window of one element.
    return _cast_output(window, output_datatype).mark_undefined(size == 1 and not periodic)


@op("HannWindow")
def hann_window(size: int, *, periodic: int, output_datatype: int) -> IntervalTensor:
    return _make_cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@op("HammingWindow")
def hamming_window(
    size: int, *, periodic: int, output_datatype: int, alpha: float = 25 / 46, beta: float = 21 / 46
) -> IntervalTensor:
    return _make_cosine_window(size, periodic, output_datatype, alpha, -beta)


@op("BlackmanWindow")
def blackman_window(size: int, *, periodic: int, output_datatype: int) -> IntervalTensor:
    return _make_cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@op("MelWeightMatrix")
def mel_weight_matrix(
    mel_bin_count: int, length: int, rate: int, lower: FloatInterval, upper: FloatInterval, *, output_datatype: int
) -> IntervalTensor:
    """The specification does not locate the triangles. Its example has corners on integer bins."""
    low, high = lower.value.item(), upper.value.item()
    if min(mel_bin_count, length, rate) < 1 or not 0 <= low < high <= rate / 2:
        raise UndefinedBehaviorError("the edges must satisfy 0 <= lower < upper <= sample_rate / 2")
    check_size((length // 2 + 1, mel_bin_count), dtypes.from_onnx(output_datatype))
    # Equal steps in mel are equal ratios in 700 + hertz.
    shifted = np.geomspace(700 + low, 700 + high, mel_bin_count + 2, endpoint=False)
    margin = 64 * max(lower.precision.roundoff, 2.0**-24) + (lower.get_radius() + upper.get_radius()) / 700
    corners, min_corners, max_corners = (
        np.floor(np.maximum(shifted * factor - 700, 0) * (length + 1) / rate) for factor in (1, 1 - margin, 1 + margin)
    )
    bins = np.arange(length // 2 + 1)[:, None]
    left, center, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < center, (bins - left) / (center - left), (right - bins) / (right - center))
    weights = FloatInterval(dtypes.FLOAT32, np.where(bins == center, 1, np.maximum(zero_nonfinite(slopes), 0)))
    weights = weights.extend_bounds(weights.add_roundoff(5), weights.value < 1)
    may_move = np.convolve(min_corners != max_corners, np.ones(3), "valid") > 0
    is_near = (bins >= min_corners[:-2]) & (bins <= max_corners[2:])
    result = _cast_output(weights, output_datatype).mark_undefined(may_move & is_near, UNSTABLE)
    return result.add_flags(lower.undefined_flags).add_flags(upper.undefined_flags)

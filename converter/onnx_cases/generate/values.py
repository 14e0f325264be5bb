"""The elements of generated tensors."""

import functools
import math
from typing import Literal

import ml_dtypes
import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.generate.sampler import Sampler

type Distribution = Literal["exact", "ordinary", "negative", "positive", "ties", "offset", "wide", "special"]
"""
exact     small integers and quarters, whose sums are the same in any order
ordinary  as in a trained model; `negative` and `positive` are of one sign
ties      a few halves, so that elements are equal and rounding has ties
offset    a large mean with a small variance; integers near 2**24, 2**31, 2**53 or a type limit
wide      any magnitude that the type represents
special   ordinary, with some infinities, NaN, zeros, subnormals or extremes among them
"""

WELL_CONDITIONED: tuple[Distribution, ...] = ("exact", "ordinary")
DISTRIBUTIONS: tuple[Distribution, ...] = (
    *WELL_CONDITIONED * 4, "negative", "positive", "ties", "offset", "offset", "wide", "wide",
    "special", "special", "special", "special",
)  # fmt: skip

_STRINGS = np.array(["", "a", "A", "b", "ab", "a b", " x ", "monday", "Zoë", "日本", "0", "1.5"], object)


def draw_array(
    sampler: Sampler,
    dtype: DType,
    shape: Shape,
    distribution: Distribution,
    low: float | None = None,
    high: float | None = None,
) -> Array:
    """Draw an array from `distribution`, within `low` and `high`. `high` requires `low`."""
    size = math.prod(shape)
    if dtypes.is_float(dtype):
        values = _fit_to_range(_draw_floats(sampler, dtype, size, distribution), dtype, low, high)
    elif dtypes.is_integer(dtype):
        values = _draw_integers(sampler, dtype, size, distribution, low, high)
    elif dtype == dtypes.BOOL:
        values = draw_uniform(sampler, size) < sampler.pick(0.5, 0.5, 0.5, 0.1, 0.9)
    elif dtype.kind == "c":
        values = _draw_floats(sampler, dtypes.FLOAT32, 2 * size, "ordinary").view(np.complex128)
    else:
        values = _STRINGS[draw_indices(sampler, size, len(_STRINGS))]
    return values.astype(dtype, copy=False).reshape(shape)


def _draw_bits(sampler: Sampler, size: int) -> Array:
    return np.frombuffer(sampler.random.randbytes(8 * size), "<u8")


def draw_uniform(sampler: Sampler, size: int) -> Array:
    """Draw `size` floats uniformly from [0, 1)."""
    return np.asarray((_draw_bits(sampler, size) >> np.uint64(11)) * 2.0**-53)


def draw_indices(sampler: Sampler, size: int, bound: int) -> Array:
    """Draw `size` integers uniformly from [0, `bound`)."""
    return (_draw_bits(sampler, size) % np.uint64(max(bound, 1))).astype(np.int64)


def _draw_floats(sampler: Sampler, dtype: DType, size: int, distribution: Distribution) -> Array:
    if distribution == "exact":
        return np.asarray((draw_indices(sampler, size, 17) - 8) * sampler.pick(1.0, 1.0, 0.5, 0.25))
    if distribution == "ties":
        return np.asarray((draw_indices(sampler, size, 13) - 6) * 0.5)
    info = ml_dtypes.finfo(dtype)
    if distribution == "wide":
        max_exponent = min(sampler.pick(8, 16, 40, 2000), int(info.maxexp))
        fractions = draw_uniform(sampler, size) - 0.5
        exponents = draw_indices(sampler, size, 2 * max_exponent) - max_exponent
        return np.asarray(np.ldexp(fractions + np.copysign(0.5, fractions), exponents))
    values = (draw_uniform(sampler, size) - draw_uniform(sampler, size)) * sampler.pick(0.5, 2, 2, 2, 6, 6, 30, 120)
    if distribution == "offset":
        mean = min(sampler.pick(30, 100, 1000, 10_000, 2**20), 2 ** (int(info.nmant) - 3))
        return np.asarray(values / sampler.pick(1, 8) + mean * sampler.pick(1, 1, -1))
    if distribution == "special":
        return _insert_special_values(sampler, values, sampler.pick_from(_list_special_floats(dtype)))
    if distribution == "ordinary":
        return np.asarray(values)
    return np.asarray((np.abs(values) + 0.0625) * (1 if distribution == "positive" else -1))


@functools.cache
def _list_special_floats(dtype: DType) -> list[Array]:
    """Return groups of special values. A tensor uses one group, so NaN does not mask the others."""
    info = ml_dtypes.finfo(dtype)
    subnormal, normal, max_value = map(float, (info.smallest_subnormal, info.smallest_normal, info.max))
    integers = [sign * (2.0**n + k) for n in (7, 8, 15, 23, 24, 31, 53) for k in (-1, 0) for sign in (1, -1)]
    groups = [
        [np.inf], [-np.inf], [np.inf, -np.inf], [np.inf, -np.inf], [np.nan],
        [0.0, -0.0], [0.0, -0.0, 1, -1], [subnormal, -subnormal, normal / 2, normal, -normal],
        [max_value, -max_value], [88.5, -88.5, 89, -104, 11.5, 710, -750], integers,
        [0.5, -0.5, 1.5, 2.5, -2.5, 0.5 - float(info.eps) / 4],
    ]  # fmt: skip
    return [np.array(group, np.float64) for group in groups]


def _insert_special_values(sampler: Sampler, values: Array, special_values: Array) -> Array:
    if size := values.size:
        count = 1 + int(size * sampler.pick(0.01, 0.1, 0.4))
        values[draw_indices(sampler, count, size)] = special_values[draw_indices(sampler, count, len(special_values))]
    return values


def _fit_to_range(values: Array, dtype: DType, low: float | None, high: float | None) -> Array:
    if low is not None and high is not None:
        is_inside = (values >= low) & (values <= high)
        wrapped = low + np.mod(np.where(np.isfinite(values), values, 0), high - low)
        values = np.where(is_inside, values, wrapped)
    elif low is not None:
        values = np.where(values >= low, values, low + np.abs(values))
    if dtypes.get_bit_width(dtype) > 8:
        return values
    max_value = dtypes.get_max_finite(dtype)
    if "e8m0" in dtype.name:
        return np.asarray(np.clip(np.abs(values), 1 / max_value, max_value))
    if dtypes.get_bit_width(dtype) < 8:
        values = np.where(np.isnan(values), 0, values)
    return np.where(np.isinf(values) & (dtype == dtypes.FLOAT8E5M2), values, values.clip(-max_value, max_value))


def _draw_integers(
    sampler: Sampler, dtype: DType, size: int, distribution: Distribution, low: float | None, high: float | None
) -> Array:
    minimum, maximum = dtypes.get_integer_range(dtype)
    minimum = minimum if low is None else max(minimum, math.ceil(low))
    maximum = maximum if high is None else min(maximum, math.floor(high))
    storage_type = np.uint64 if maximum >= 2**63 else np.int64

    def draw_range(start: int, end: int) -> Array:
        start, end = min(max(start, minimum), maximum), max(min(end, maximum), minimum)
        offsets = _draw_bits(sampler, size) % np.uint64(min(end - start + 1, 2**64 - 1))
        return np.asarray(offsets + np.uint64(start % 2**64)).view(storage_type)

    if distribution == "wide":
        radius = 2 ** sampler.draw_int(1, max(maximum, -minimum, 1).bit_length())
        return draw_range(minimum, maximum) if sampler.draw_bool(0.4) else draw_range(-radius, radius)
    if distribution == "offset":
        boundary = sampler.pick_from(_list_boundary_values(minimum, maximum))
        return draw_range(boundary - 4, boundary + 4)
    radius = 2 if distribution == "ties" else 8 if distribution == "exact" else sampler.pick(10, 100, 100, 1000)
    radius = min(radius, max(maximum // 2, 8))
    values = draw_range(
        1 if distribution == "positive" else -radius, -1 if distribution == "negative" and minimum else radius
    )
    if distribution != "special":
        return values
    return _insert_special_values(
        sampler, values, np.array(sampler.draw_subset(_list_boundary_values(minimum, maximum)), storage_type)
    )


@functools.cache
def _list_boundary_values(minimum: int, maximum: int) -> list[int]:
    """Return `minimum`, `maximum`, and values that narrower types cannot represent."""
    magnitudes = [127, 128, 255, 256, 2**15, 2**16, 2**24 + 1, 2**31, 3 * 2**30, 2**32, 2**53 + 1, 2**63]
    in_range = [n for size in magnitudes for n in (size, -size) if minimum < n < maximum]
    inexact_in_float64 = [n for n in in_range if abs(n) == 2**53 + 1]
    return [minimum, maximum, minimum, maximum, *in_range[-12:], *inexact_in_float64 * 2]

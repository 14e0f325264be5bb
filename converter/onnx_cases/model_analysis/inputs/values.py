"""Random values for one input. The names of the distributions are part of the seed."""

import zlib
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from onnx_cases import dtypes
from onnx_cases.case import InputRole
from onnx_cases.dtypes import Array, DType, Shape

ORDINARY = "ordinary"
STRESS_DISTRIBUTIONS = ("large", "ties", "negative", "small", "special")
"""The distributions of additional input sets, each used only if the outputs stay defined."""
_SampleFunction = Callable[[Generator, Shape], Array]


def _make_uniform_sampler(low: float, high: float) -> _SampleFunction:
    return lambda rng, shape: np.asarray(rng.uniform(low, high, shape))


def _make_choice_sampler(*values: float) -> _SampleFunction:
    return lambda rng, shape: np.asarray(rng.choice(np.array(values), shape))


def _make_normal_sampler(mean: float, deviation: float) -> _SampleFunction:
    return lambda rng, shape: np.asarray(rng.normal(mean, deviation, shape))


def _sample_special_floats(rng: Generator, shape: Shape) -> Array:
    values = _make_choice_sampler(np.inf, -np.inf, np.inf, 0.0, -0.0)(rng, shape)
    probability = min(0.5, 4 / max(values.size, 1))
    return np.where(rng.random(shape) < probability, values, rng.normal(0, 1, shape))


_FLOAT_SAMPLERS: dict[str, _SampleFunction] = {
    ORDINARY: _make_normal_sampler(0, 1),
    "large": _make_normal_sampler(30, 10),
    "ties": _make_choice_sampler(-3, -2.5, -1, -0.5, 0, 0, 0.5, 1, 1.5, 2, 3),
    "negative": _make_uniform_sampler(-8, -0.01),
    "small": _make_normal_sampler(0, 2**-8),
    "special": _sample_special_floats,
    "fractions": _make_uniform_sampler(0.05, 0.95),
    "above one": _make_uniform_sampler(1.1, 3),
    "tens": _make_uniform_sampler(20, 60),
    "bytes": _make_uniform_sampler(0, 255),
    "thousands": _make_uniform_sampler(2000, 6000),
    "below zero": _make_uniform_sampler(-60, -20),
}
_INTEGER_RANGES = {ORDINARY: (0, 9), "ties": (1, 3), "negative": (-100, -1), "small": (-9, 9)}
_INTEGER_RANGES |= {"counts": (1, 4), "bits": (0, 1), "ones": (1, 1), "zeros": (0, 0)}
_FLOAT_ALTERNATIVES = ("fractions", "above one", "tens", "bytes", "thousands", "below zero", "small")
_INTEGER_ALTERNATIVES = ("counts", "bits", "ones", "zeros", "rest", "large")


def get_alternative_distributions(role: InputRole, dtype: DType) -> tuple[str, ...]:
    """Return the distributions to try if ordinary values are invalid or uninformative."""
    if not dtypes.is_float(dtype):
        return _INTEGER_ALTERNATIVES[:-1] if role.affects_sizes else _INTEGER_ALTERNATIVES
    return _FLOAT_ALTERNATIVES[:2] if role.affects_sizes else _FLOAT_ALTERNATIVES


def accepts_distribution(role: InputRole, distribution: str) -> bool:
    """Return whether the stress `distribution` is safe for `role` and differs from the ordinary."""
    if role.kind == "index":
        return distribution in ("large", "small") or (distribution == "negative" and role.may_be_negative)
    return role.kind in ("data", "divisor") and not role.affects_sizes


def make_rng(seed: int, sample_index: int, name: str, distribution: str) -> Generator:
    """Return a random generator for the input `name`, independent of those of other inputs."""
    key = zlib.crc32(f"{name} {distribution}".encode(errors="replace"))
    return np.random.default_rng([seed, sample_index, key])


def sample_input(
    role: InputRole, dtype: DType, shape: Shape, distribution: str, rng: Generator, max_length: int
) -> Array:
    """Sample `distribution` for an input of `role`. `max_length` bounds sequence lengths."""
    if dtype.kind == "O":
        words = np.array(["one", "Two", "three", "four", "5", "six"], object)
        return np.asarray(rng.choice(words, shape), object)
    if role.kind == "mask" and distribution == ORDINARY:
        values = sample_mask(rng, shape)
    elif dtypes.is_float(dtype) or dtype.kind == "c":
        is_size_factor = distribution == ORDINARY and role.affects_sizes and np.prod(shape) <= 4
        values = (_make_uniform_sampler(0.7, 1.1) if is_size_factor else _FLOAT_SAMPLERS[distribution])(rng, shape)
    elif dtype == dtypes.BOOL:
        values = np.asarray(rng.random(shape) < {"ones": 1, "zeros": 0}.get(distribution, 0.5))
    else:
        values = _sample_integers(role, dtype, shape, distribution, rng, max_length)
    with np.errstate(all="ignore"):
        return np.array(values).astype(dtype)


def sample_mask(rng: Generator, shape: Shape) -> Array:
    """Return a padding mask like a tokeniser's: every row but the first has trailing zeros."""
    if not shape:
        return np.ones(())
    lengths = _sample_lengths(rng, shape[:-1], shape[-1], maximize_single=False)
    return np.asarray(np.arange(shape[-1]) < lengths[..., None])


def _sample_lengths(rng: Generator, shape: Shape, max_length: int, maximize_single: bool) -> Array:
    min_length = min((max_length + 1) // 2 + 1, max(max_length - 1, 1), max_length)
    lengths = np.asarray(rng.integers(min_length, max(max_length - 1, min_length), shape, endpoint=True))
    if lengths.size > 1 or maximize_single:
        lengths.reshape(-1)[:1] = max_length
    return lengths


def _sample_integers(
    role: InputRole, dtype: DType, shape: Shape, distribution: str, rng: Generator, max_length: int
) -> Array:
    if distribution == "rest":
        # As a Reshape target, this is valid for any tensor.
        values = np.ones(shape, np.int64)
        values.reshape(-1)[-1:] = -1
        return values
    if role.kind == "length" and distribution == ORDINARY:
        return _sample_lengths(rng, shape, max_length, maximize_single=True)
    if role.kind == "index" and distribution in (ORDINARY, "large", "negative", "small"):
        if shape[-1:] == (len(role.coordinate_counts),) and role.coordinate_counts:
            return np.stack(
                [_sample_indices(rng, shape[:-1], dtype, n, distribution) for n in role.coordinate_counts], -1
            )
        return _sample_indices(rng, shape, dtype, role.index_count or min(max_length, 2), distribution)
    if role.kind == "size" and distribution == ORDINARY:
        return _sample_uniform(rng, shape, dtype, 2, 4)
    if distribution in ("large", "special") or (distribution == ORDINARY and dtypes.get_bit_width(dtype) <= 8):
        values = _sample_wide_integers(rng, shape, dtype, is_boundary=distribution == "special")
    else:
        values = _sample_uniform(rng, shape, dtype, *_INTEGER_RANGES[distribution])
    return np.where(values == 0, 3, values) if role.kind == "divisor" else values


def _sample_indices(rng: Generator, shape: Shape, dtype: DType, index_count: int, distribution: str) -> Array:
    """Sample indices into `index_count` items that include both ends, and every item if `shape` has more elements.

    A single index is the last for "large", the first for "small", and -`index_count` for "negative".
    """
    type_min, type_max = dtypes.get_integer_range(dtype)
    low, high = max(-index_count * (distribution == "negative"), type_min), min(max(index_count - 1, 0), type_max)
    values = _sample_uniform(rng, shape, dtype, low, high).reshape(-1)
    ends = [high, low] if distribution == "large" else [low, max(low, -1), high] if low else [low, high]
    if distribution == "large":
        values = np.where(rng.random(values.size) < 0.3, rng.choice(ends, values.size), values)
    if values.size > 1 or distribution != ORDINARY:
        is_exhaustive = distribution != "large" and values.size > high - low + 1
        required = np.arange(low, high + 1) if is_exhaustive else np.array(ends[: values.size], np.int64)
        values[rng.choice(values.size, required.size, replace=False)] = required
    return values.reshape(shape)


def _sample_uniform(rng: Generator, shape: Shape, dtype: DType, low: int, high: int) -> Array:
    type_min, type_max = dtypes.get_integer_range(dtype)
    high = min(max(high, type_min), type_max) if high >= type_min else min(-low, type_max)
    return np.asarray(rng.integers(min(max(low, type_min), high), high, shape, endpoint=True))


def _sample_wide_integers(rng: Generator, shape: Shape, dtype: DType, is_boundary: bool) -> Array:
    """Sample a wide range of `dtype`, or with `is_boundary` just beyond each narrower type's."""
    type_min, type_max = dtypes.get_integer_range(dtype)
    if is_boundary:
        magnitudes = (2**bits + 2 ** (bits - 2) * k + k for bits in (7, 15, 24, 31, 31, 53) for k in (0, 1))
        candidates = [x for magnitude in magnitudes for x in (magnitude, -magnitude) if type_min <= x <= type_max]
        return np.asarray(rng.choice(np.array(candidates or [type_min, type_max]), shape))
    if dtypes.get_bit_width(dtype) <= 8:
        return _sample_uniform(rng, shape, dtype, type_min, type_max)
    values = _sample_uniform(rng, shape, dtype, max(type_min, -(2**32) + 1), 2**32 - 1)
    return np.asarray(values >> rng.choice([0, 0, 8, 16], shape))

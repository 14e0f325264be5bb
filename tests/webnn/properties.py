"""Seeded property tests: random calls of an operator, with the result that WebNN defines.

WEBNN_DRAWS=100 in the environment makes a hundred times as many calls.
"""

import contextlib
import os
import zlib

import numpy as np
import pytest

from onnx_cases import dtypes as t
from onnx_cases.webnn import ops
from webnn.graphs import NoUsableRuntimeError, check_operator


def property_test(*names, draws=4):
    """Turn `draw(sampler, name, dtype)` into a test of each operator in `names`, in each type.

    `draw` returns the arguments of a call, its expected result and, optionally, its options. Each
    operand is randomly a constant or an input.
    """
    pairs = [(name, dtype) for name in names for dtype in ops.LOWERINGS[name].types]

    def decorate(draw):
        @pytest.mark.parametrize(("name", "dtype"), pairs, ids=str)
        def test(name, dtype):
            seeds, checked_count = range(draws * int(os.environ.get("WEBNN_DRAWS", "1"))), 0
            for seed in seeds:
                sampler = Sampler(zlib.crc32(f"{name} {dtype} {seed}".encode()))
                with np.errstate(all="ignore"):
                    call = draw(sampler, name, dtype)
                with contextlib.suppress(NoUsableRuntimeError):
                    check_operator(name, *call, constant=sampler.draw_bool)
                    checked_count += 1
            assert checked_count > len(seeds) / 2

        test.operators, test.draw = names, draw
        return test

    return decorate


def to_exact(array):
    """Convert `array` to float64, or to Python integers, which neither round nor overflow."""
    if t.is_float(array.dtype):
        return array.astype(np.float64)
    return np.array(array.tolist(), object)


def to_dtype(values, dtype):
    """Round `values` to a float `dtype`, or convert them to an integer one that must fit them."""
    if t.is_float(dtype):
        with np.errstate(over="ignore"):
            return np.array(values, np.float64).astype(dtype)
    integers = [int(value) for value in np.ravel(np.array(values, object))]
    assert is_in_range(integers, dtype).all()
    return np.array(integers, dtype).reshape(np.shape(values))


def is_in_range(values, dtype):
    type_min, type_max = t.get_integer_range(dtype)
    values = np.array(values, object)
    return np.asarray((type_min <= values) & (values <= type_max), bool)


def get_or_default(value, default):
    return default if value is None else value


class Sampler:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def draw_int(self, low, high):
        """Return an integer from `low` to `high` inclusive."""
        return int(self.rng.integers(low, high + 1))

    def draw_ints(self, low, high, count):
        return [self.draw_int(low, high) for _ in range(count)]

    def choose(self, *choices):
        return choices[self.draw_int(0, len(choices) - 1)]

    def draw_bool(self):
        return self.choose(False, True)

    def draw_optional(self, value):
        return value if self.draw_bool() else None

    def draw_shape(self, min_rank=0, max_rank=4):
        return self.draw_ints(1, 4, self.draw_int(min_rank, max_rank))

    def draw_shapes(self, count):
        """Return `count` shapes that are mutually broadcastable."""
        full_shape = self.draw_shape(0, 3)
        suffixes = (full_shape[self.choose(0, self.draw_int(0, len(full_shape))) :] for _ in range(count))
        return [[self.choose(1, size, size) for size in suffix] for suffix in suffixes]

    def draw_axes(self, rank):
        """Return a subset of the axes below `rank`, in random order."""
        return self.rng.permutation(rank)[: self.draw_int(0, rank)].tolist()

    def draw_array(self, shape, dtype=t.FLOAT32, low=-7, high=7):
        if t.is_float(dtype):
            return np.array(self.rng.uniform(low, high, shape), dtype)
        low = max(low, t.get_integer_range(dtype)[0])
        return np.array(self.rng.integers(low, high + 1, shape)).astype(dtype)

    def draw_halves(self, shape, dtype, max_magnitude=2):
        """Return multiples of 1/2, whose products sum exactly in any order."""
        return to_dtype(self.rng.integers(-2 * max_magnitude, 2 * max_magnitude + 1, shape) / 2, dtype)

    def draw_extremes(self, shape, dtype, *extra_values):
        """Return values of every magnitude, the type's limits and, for floats, `extra_values`."""
        size = int(np.prod(shape))
        if t.is_float(dtype):
            info = np.finfo(dtype)
            edges = [0, 0.5, 1, 2.5, info.max, info.smallest_subnormal, *extra_values]
            log_uniform = 2 ** self.rng.uniform(info.minexp, info.maxexp - 1, size)
            candidates = self.rng.choice(edges, size), log_uniform, self.rng.uniform(0, 7, size)
            values = np.choose(self.rng.integers(0, 3, size), candidates)
            return to_dtype((values * self.rng.choice([-1, 1], size)).reshape(shape), dtype)
        type_min, type_max = t.get_integer_range(dtype)
        powers = [sign * 2**n for n in (24, 31, 32, 53, 63) for sign in (-1, 1)]
        edges = [0, 0, type_min, type_max, *(n for n in powers if type_min < n < type_max)]
        values = []
        for _ in range(size):
            uniform_value = type_min + int.from_bytes(self.rng.bytes(8)) % (type_max - type_min + 1)
            near_edge = min(max(self.choose(*edges) + self.draw_int(-2, 2), type_min), type_max)
            values.append(self.choose(near_edge, uniform_value >> self.draw_int(0, t.get_bit_width(dtype) - 1)))
        return np.array(values, dtype).reshape(shape)

    def draw_any(self, shape, dtype):
        return self.draw_extremes(shape, dtype, np.inf, np.nan)

    def draw_non_nan(self, shape, dtype):
        """Return any values but NaN, whose ordering neither WebNN nor ONNX specifies."""
        return self.draw_extremes(shape, dtype, np.inf)

"""Reproducible random inputs for tests that have no input data."""

import zlib

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape


def make_random_tensor(seed: str, dtype: DType, shape: Shape, low: float = -100, high: float = 100) -> Array:
    """Return uniform values in [low, high] that fit `dtype`. The caller checks the size limit."""
    random = np.random.default_rng(zlib.crc32(seed.encode(errors="replace")))
    if dtypes.is_float(dtype):
        return np.asarray(random.uniform(low, high, shape)).astype(dtype)
    minimum, maximum = dtypes.get_integer_range(dtype)
    values = random.integers(max(int(low), minimum), min(int(high), maximum), shape, endpoint=True)
    return np.asarray(values).astype(dtype)

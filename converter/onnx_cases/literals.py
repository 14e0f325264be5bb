"""Conversion of numeric literals in test files to arrays, with range checks."""

import math
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits


def to_array(values: Any, dtype: DType, shape: Shape, location: str, limits: Limits) -> Array:
    """Convert the flat list `values` to an array. Floats are rounded; integers must be in range.

    Numbers may be strings ("9007199254740993", "12n", "NaN"). `location` prefixes error messages.
    """
    limits.check_tensor(shape, dtype.itemsize, location)
    if not isinstance(values, list):
        raise InvalidTestError(f"{location}: the data is not a list")
    if len(values) != math.prod(shape):
        raise InvalidTestError(f"{location}: {len(values)} values do not fill shape {list(shape)}")
    value_types = set(map(type, values))
    if dtypes.is_float(dtype):
        if not value_types <= {float, int}:
            values = [_parse_float(value, index, location) for index, value in enumerate(values)]
        try:
            return round_to(np.fromiter(values, np.float64, len(values)), dtype).reshape(shape)
        except OverflowError:
            raise InvalidTestError(f"{location}: a value is too large for any float type") from None
    if not value_types <= {int, bool}:
        values = [_parse_integer(value, index, location) for index, value in enumerate(values)]
    minimum, maximum = dtypes.get_integer_range(dtype)
    if values and not (minimum <= min(values) and max(values) <= maximum):
        index = next(i for i, value in enumerate(values) if not minimum <= value <= maximum)
        raise InvalidTestError(f"{location}: element {index} is {values[index]}, outside {dtype.name}")
    return np.array(values, dtype).reshape(shape)


def round_to(values: Array, dtype: DType) -> Array:
    """Cast `values` to `dtype` without numpy's warning about overflow to infinity."""
    return values if values.dtype == dtype else _cast_silently(values, dtype)


@np.errstate(all="ignore")
def _cast_silently(values: Array, dtype: DType) -> Array:
    return values.astype(dtype)


def _parse_float(value: Any, index: int, location: str) -> float:
    try:
        if not isinstance(value, bool):
            return float(value)
    except TypeError, ValueError, OverflowError:
        pass
    raise InvalidTestError(f"{location}: element {index} is {value!r:.40}, not a number")


def _parse_integer(value: Any, index: int, location: str) -> int:
    try:
        if isinstance(value, str):
            return int(value.removesuffix("n"))
        if value == int(value):
            return int(value)
    except TypeError, ValueError, OverflowError:
        pass
    raise InvalidTestError(f"{location}: element {index} is {value!r:.40}, not an integer")

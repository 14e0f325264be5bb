"""Type sets, validation steps and number casting shared by WebNN's operators."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.dtypes import DType, Shape
from onnx_cases.errors import InvalidTestError
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.webnn.graph import DATA_TYPES

ALL_TYPES = tuple(DATA_TYPES.values())
FLOAT_TYPES = (t.FLOAT32, t.FLOAT16)
SIGNED_TYPES = (*FLOAT_TYPES, t.INT64, t.INT32, t.INT8)
SUMMABLE_TYPES = (*FLOAT_TYPES, t.INT64, t.UINT64, t.INT32, t.UINT32)


def require(condition: object, rule: str) -> None:
    """Raise InvalidTestError with the message `rule` unless `condition` is true."""
    if not condition:
        raise InvalidTestError(rule)


def require_type(x: Value, allowed: Collection[DType], name: str) -> None:
    """Require the type of `x`, the operand `name`, to be in `allowed`."""
    if x.dtype not in allowed:
        names = " or ".join(dtype.name for dtype in allowed)
        raise InvalidTestError(f"the data type of {name} must be {names}, not {x.dtype.name}")


def require_rank(x: Value, rank: int, name: str = "input") -> None:
    """Require `x`, the operand `name`, to have `rank`."""
    if x.rank != rank:
        raise InvalidTestError(f"the rank of {name} must be {rank}, not {x.rank}")


def require_operand(value: Value | None, dtype: DType, shape: Sequence[int], name: str) -> None:
    """Require `value`, the operand `name`, to have `dtype` and `shape` unless it is None."""
    if value:
        require_type(value, [dtype], name)
        if value.shape != tuple(shape):
            raise InvalidTestError(f"the shape of {name} must be {list(shape)}, not {list(value.shape)}")


def require_axis(axis: int, x: Value) -> None:
    """Require `axis` to be less than the rank of `x`."""
    if axis >= x.rank:
        raise InvalidTestError(f"axis {axis} must be less than the input's rank, {x.rank}")


def require_axes(axes: Sequence[int], x: Value) -> None:
    """Require `axes` to be distinct axes of `x`."""
    for axis in axes:
        require_axis(axis, x)
    if len(set(axes)) < len(axes):
        raise InvalidTestError(f"the axes {list(axes)} must not repeat")


def require_per_axis(x: Value, **lists: Sequence[int]) -> None:
    """Require each of `lists` to have one item per axis of `x`."""
    for name, items in lists.items():
        if len(items) != x.rank:
            raise InvalidTestError(f"{name} must have {x.rank} items, one per axis, not {len(items)}")


def require_broadcast_to(shape: Shape, target: Shape) -> None:
    """Require `shape` to be unidirectionally broadcastable to `target`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(size not in (1, target_size) for size, target_size in pairs):
        raise InvalidTestError(f"shape {list(shape)} must be unidirectionally broadcastable to {list(target)}")


def cast_number(number: float, dtype: DType) -> float:
    """Cast `number`, an MLNumber or a double, to `dtype` by WebNN's rules."""
    if t.is_float(dtype):
        if abs(number) > 2**128:
            # A BigInt may be too large even for a double.
            return math.inf if number > 0 else -math.inf
        with np.errstate(over="ignore"):
            return float(dtype.type(number))
    type_min, type_max = t.get_integer_range(dtype)
    # Toward zero, as the conformance tests require, though the specification rounds to nearest.
    return 0 if number != number else math.trunc(min(max(number, type_min), type_max))


def make_filled(g: Builder, number: float, dtype: DType, shape: Sequence[int]) -> Value:
    """Return a constant of `dtype` and `shape` filled with `number`."""
    return g.make_const(np.full(shape, number, dtype))


def widen_4bit(g: Builder, x: Value) -> Value:
    """Cast a 4-bit `x` to int32, for operators whose inputs or results `emit_op` cannot widen."""
    return g.helper.cast(x, t.INT32) if x.bit_width == 4 else x

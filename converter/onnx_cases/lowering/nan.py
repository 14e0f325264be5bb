"""NaN handling for Max, Min, Clip, ReduceMax, ReduceMin, MaxPool, ArgMax and ArgMin.

ONNX does not specify their results for NaN. Each function adds the ONNX operator with `g`, and
helper nodes that correct the elements affected by a NaN. With `propagate` a NaN is always selected;
otherwise it is ignored. Integers, and constants that contain no NaN, need no helpers.
"""

import math
from collections.abc import Callable

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.shapes import replace_axis


def may_contain_nan(x: Value) -> bool:
    """Return whether `x` is a float that is not a NaN-free constant."""
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return x.is_float and (x.data is None or bool(np.isnan(x.data).any()))


def replace_nan(g: Builder, x: Value, number: float) -> Value:
    """Replace every NaN in `x` with `number`."""
    h = g.helper
    return h.where(h.op("IsNaN", x), h.make_scalar(number, like=x), x) if may_contain_nan(x) else x


def select_pairwise(g: Builder, op_type: str, a: Value, b: Value, *, propagate: bool) -> Value:
    """Apply `op_type`, which is Max or Min, to `a` and `b`."""
    h = g.helper
    result = g.op(op_type, a, b)
    for x, other in (a, b), (b, a):
        if may_contain_nan(x):
            result = h.where(h.op("IsNaN", x), x if propagate else other, result)
    return result


def clip(g: Builder, x: Value, low: Value, high: Value, *, propagate: bool) -> Value:
    """Clip `x` to the non-NaN scalars `low` and `high`. Without `propagate`, NaN becomes `low`."""
    h = g.helper
    result = g.op("Clip", x, low, high, result=(x.dtype, x.shape))
    return h.where(h.op("IsNaN", x), x if propagate else low, result) if may_contain_nan(x) else result


def reduce_extremum(
    g: Builder, x: Value, select: Callable[[Builder, Value], Value], *, is_max: bool, propagate: bool
) -> Value:
    """Reduce or pool `x` with `select`, which adds a maximum node if `is_max`, else a minimum.

    A group that contains only NaN gives NaN, with or without `propagate`.
    """
    if not may_contain_nan(x):
        return select(g, x)
    h = g.helper
    is_nan = h.op("IsNaN", x)
    result = select(g, h.where(is_nan, h.make_scalar(-math.inf if is_max else math.inf, like=x), x))
    # To locate the NaN results, apply `select` to a mask with the ordering that NaN should have.
    sentinel = h.make_const(1 if is_max == propagate else -1, t.FLOAT32)
    mask = h.where(is_nan, sentinel, h.make_const(0, t.FLOAT32))
    return h.where(h.op("Equal", select(h, mask), sentinel), h.make_scalar(math.nan, like=x), result)


def find_first_extremum(g: Builder, op_type: str, x: Value, axis: int) -> Value:
    """Apply `op_type`, ArgMax or ArgMin, along `axis` of `x`, which contains no NaN."""
    return g.op(op_type, x, axis=axis, keepdims=0, result=(t.INT64, replace_axis(x.shape, axis)))


def find_extremum_index(g: Builder, op_type: str, x: Value, axis: int, *, propagate: bool) -> Value:
    """Return the int64 index of the first extremum (ArgMax or ArgMin) of `x`, dropping `axis`."""
    if not may_contain_nan(x):
        return find_first_extremum(g, op_type, x, axis)
    h = g.helper
    comparison, identity_value = ("Greater", -math.inf) if op_type == "ArgMax" else ("Less", math.inf)
    is_nan, identity = h.op("IsNaN", x), h.make_scalar(identity_value, like=x)
    without_nan = h.where(is_nan, identity, x)
    index = find_first_extremum(g, op_type, without_nan, axis)

    def reduce_any(flags: Value) -> Value:
        mask, result = h.cast(flags, t.FLOAT32), (t.FLOAT32, index.shape)
        return h.cast(h.op("ReduceMax", mask, h.make_ints([axis]), keepdims=0, result=result), t.BOOL)

    def find_first_true(flags: Value) -> Value:
        return find_first_extremum(h, "ArgMax", h.cast(flags, t.FLOAT32), axis)

    if propagate:
        return h.where(reduce_any(is_nan), find_first_true(is_nan), index)
    # NaN was replaced by an infinity, so it can tie with a real one. Then select the first non-NaN.
    return h.where(reduce_any(h.op(comparison, without_nan, identity)), index, find_first_true(h.op("Not", is_nan)))

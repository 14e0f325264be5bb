"""Operators that pack sub-word codes into words."""

import numpy as np
from onnx import helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import ILLEGAL, IntervalTensor, propagate_flags, reduce_flags
from onnx_cases.oracle.registry import Ints, op
from onnx_cases.oracle.values import make_interval


def _resolve_grouping(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """Return the radix, the number of codes in a group, and the number of bits in a group."""
    if bits and not (radix or group_size):
        radix, group_size = 2**bits, 1
    elif bits or not (radix and group_size):
        raise UndefinedBehaviorError("either bits, or both radix and group_size, must be set")
    if not (2 <= radix <= 256 and 0 < group_size < 64 and radix**group_size < 2**63):
        raise UndefinedBehaviorError(f"invalid radix {radix} or group_size {group_size}")
    return radix, group_size, (radix**group_size - 1).bit_length()


def _compute_powers(base: int, count: int) -> Array:
    return np.array([base**i for i in range(count)], np.uint64)


def _join_digits(digits: Array, base: int, count: int) -> Array:
    """Combine each `count` `digits` of the last axis into a number, least significant first."""
    number_count = -(-digits.shape[-1] // count)
    padded = np.zeros((*digits.shape[:-1], number_count * count), np.uint64)
    padded[..., : digits.shape[-1]] = digits
    return padded.reshape(*digits.shape[:-1], number_count, count) @ _compute_powers(base, count)


def _split_digits(numbers: Array, base: int, count: int) -> Array:
    """Split each of `numbers` into `count` digits of `base`: the inverse of `_join_digits`."""
    digits = numbers.astype(np.uint64)[..., None] // _compute_powers(base, count) % np.uint64(base)
    return np.asarray(digits.reshape(*numbers.shape[:-1], numbers.shape[-1] * count))


def _propagate_uncertainty(y: IntervalTensor, x: IntervalTensor, axis: int) -> IntervalTensor:
    return y.add_flags(reduce_flags(x.get_uncertainty_flags(), axis))


@op("Pack")
def pack(
    x: IntegerInterval,
    *,
    axis: int,
    output_type: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> IntervalTensor:
    dtype = dtypes.from_onnx(output_type)
    radix, group_size, width = _resolve_grouping(bits, radix, group_size)
    groups = _join_digits(np.moveaxis(x.value, axis, -1), radix, group_size)
    words = _join_digits(_split_digits(groups, 2, width), 2, dtypes.get_bit_width(dtype))
    y = make_interval(np.moveaxis(words, -1, axis), dtype, x.tracks_bounds)
    return _propagate_uncertainty(y, x, axis).mark_undefined(int(x.high.max(initial=0)) >= radix, ILLEGAL)


@op("Unpack")
def unpack(
    x: IntegerInterval,
    count: int,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> IntervalTensor:
    radix, group_size, width = _resolve_grouping(bits, radix, group_size)
    word_bits, used_bits = x.bit_width, -(-count // group_size) * width
    if count < 0 or x.shape[axis] != -(-used_bits // word_bits):
        raise UndefinedBehaviorError(f"the word count {x.shape[axis]} does not match count {count}")
    groups = _join_digits(_split_digits(np.moveaxis(x.value, axis, -1), 2, word_bits)[..., :used_bits], 2, width)
    codes = _split_digits(groups, radix, group_size)[..., :count]
    y = make_interval(np.moveaxis(codes, -1, axis), dtypes.UINT8, x.tracks_bounds)
    return _propagate_uncertainty(y, x, axis).mark_undefined((groups >= radix**group_size).any(), ILLEGAL)


@op("DequantizePacked")
def dequantize_packed(x: IntegerInterval, *, format: str, shape: Ints, output_dtype: int) -> IntervalTensor:
    """The specification is an algorithm with codebooks, which ONNX's evaluator follows exactly."""
    from onnx.reference import ReferenceEvaluator

    node = helper.make_node("DequantizePacked", ["x"], ["y"], format=format, shape=shape, output_dtype=output_dtype)
    y = np.asarray(next(iter(ReferenceEvaluator(node).run(None, {"x": x.value}))))
    return make_interval(y, tracks_bounds=x.tracks_bounds).add_flags(propagate_flags(x.get_uncertainty_flags(), np.sum))

"""REQUIREs on single elements."""

import math

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.tosa.preconditions.require import (
    PreconditionError,
    get_operand,
    require,
    require_fit,
    require_within,
    requires,
    widen_integers,
)
from onnx_cases.tosa.rules.elementwise import SHIFTS
from onnx_cases.tosa.rules.node import Node, get_type_range
from onnx_cases.tosa.rules.scatter_gather import get_row_count
from onnx_cases.tosa.rules.signatures import FLOATS


def _get_int64_operand(node: Node, name: str) -> Array:
    return get_operand(node, name).astype(np.int64)


@requires("ADD", "INT32|INT64")
def add(node: Node) -> None:
    total = widen_integers(get_operand(node, "input1")) + get_operand(node, "input2")
    require_fit(node, "the sum", total, node.input.type)


@requires("SUB", "INT32|INT64")
def sub(node: Node) -> None:
    difference = widen_integers(get_operand(node, "input1")) - get_operand(node, "input2")
    require_fit(node, "the difference", difference, node.input.type)


@requires("ABS NEGATE", "INT32|INT64")
def negate(node: Node) -> None:
    _, maximum = get_type_range(node.input.type)
    require_within(node, "input1", get_operand(node, "input1"), -maximum, maximum)


@requires("INTDIV")
def intdiv(node: Node) -> None:
    dividend, divisor = get_operand(node, "input1"), get_operand(node, "input2")
    require(node, divisor != 0, "a divisor other than 0", "input2", divisor)
    type_name = node.input.type
    minimum, _ = get_type_range(type_name)
    fits = (dividend != minimum) | (divisor != -1)
    require(node, fits, f"a quotient that fits {type_name}", "the quotient", np.array(-minimum))


@requires(SHIFTS)
def shift(node: Node) -> None:
    amounts = get_operand(node, "input2")
    is_strict = node.op == "ARITHMETIC_RIGHT_SHIFT" or not node.version.allows_shift_31
    require_within(node, "input2", amounts, 0, dtypes.get_bit_width(amounts.dtype) - 1 if is_strict else 31)


@requires("MUL")
def mul(node: Node) -> None:
    amount, type_name = get_operand(node, "shift"), node.input.type
    if bits := amount.item():
        require_within(node, "shift", amount, 0, 63)
        if type_name != "INT32":
            raise PreconditionError(node, f"a shift of 0 for {type_name}", "shift", [0], bits)
        # Shift by one bit less and then round, so that the sum stays within 64 bits.
        halves = (_get_int64_operand(node, "input1") * get_operand(node, "input2")) >> (bits - 1)
        require_fit(node, "the shifted product", (halves + 1) >> 1, "INT32")


@requires("POW")
def pow_(node: Node) -> None:
    if not node.version.restricts_pow_operands:
        return
    base, exponent = (get_operand(node, name).astype(np.float32) for name in ("input1", "input2"))
    require(node, np.isfinite(base) & (base >= 0), "a finite base >= 0", "input1", base)
    require(node, np.isfinite(exponent), "a finite exponent", "input2", exponent)
    is_valid = (base > 0) | (exponent > 0)
    require(node, is_valid, "a positive exponent where the base is 0", "the exponent", exponent)


@requires("CLAMP", FLOATS)
def clamp(node: Node) -> None:
    # apply_clip requires min_val <= max_val. In 1.0 a NaN bound is an ERROR_IF.
    for name in "min_fp", "max_fp":
        if math.isnan(node.attributes.get(name, 0)):
            raise PreconditionError(node, "min_fp <= max_fp", name, [], math.nan)


@requires("TABLE", "INT16")
def table(node: Node) -> None:
    slopes = np.diff(_get_int64_operand(node, "table"))
    minimum, maximum = get_type_range("INT16")
    slope_fits = (slopes >= minimum) & (slopes <= maximum)
    if not slope_fits.all():
        # Only the entries that the input selects are constrained.
        entry = (_get_int64_operand(node, "input1") - minimum) >> 7
        condition = "neighbouring entries whose difference fits INT16"
        require(node, slope_fits[entry], condition, "the difference for input1", slopes[entry])


@requires("GATHER")
def gather(node: Node) -> None:
    require_within(node, "indices", get_operand(node, "indices"), 0, node.input.shape[1] - 1)


@requires("ROW_GATHER ROW_GATHER_BLOCK_SCALED")
def row_gather(node: Node) -> None:
    last = node.input.shape[1] - get_row_count(node)
    require_within(node, "indices", get_operand(node, "indices"), 0, last)


@requires("SCATTER")
def scatter(node: Node) -> None:
    gather(node)
    indices = get_operand(node, "indices")
    order = np.argsort(indices, axis=1, kind="stable")
    ordered = np.take_along_axis(indices, order, axis=1)
    is_first = np.ones(indices.shape, bool)
    np.put_along_axis(is_first, order[:, 1:], ordered[:, 1:] != ordered[:, :-1], axis=1)
    require(node, is_first, "that no index repeats in a batch", "the repeat at indices", indices)


def extend_operand(node: Node, name: str, side: str) -> Array:
    """Return argument `name` as int64, zero-extended if 1.0's `<side>_unsigned` is set."""
    data = get_operand(node, name)
    is_unsigned = node.attributes.get(f"{side}_unsigned", False)
    return (data.view(f"u{data.itemsize}") if is_unsigned else data).astype(np.int64)


@requires("RESCALE")
def rescale(node: Node) -> None:
    multiplier = _get_int64_operand(node, "multiplier")
    bits = _get_int64_operand(node, "shift")
    require(node, multiplier >= 0, "a multiplier >= 0", "multiplier", multiplier)
    require_within(node, "shift", bits, 2, 62)
    if not node.attributes["per_channel"]:
        multiplier, bits = multiplier[0], bits[0]
    value = extend_operand(node, "input", "input") - extend_operand(node, "input_zp", "input").item()
    half = np.int64(1) << (bits - 1)
    if node.attributes["scale32"]:
        condition = "-(1 << (shift - 1)) <= input - input_zp < (1 << (shift - 1))"
        require(node, (value >= -half) & (value < half), condition, "(input - input_zp)", value)
        return
    scaled = (value * multiplier + half) >> bits
    require_fit(node, "the scaled value", scaled, "INT32")
    zero_point = extend_operand(node, "output_zp", "output").item()
    if zero_point and node.version.rescale_checks_zero_point_sum:
        require_fit(node, "the scaled value with output_zp", scaled + zero_point, "INT32")

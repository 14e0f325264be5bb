"""Elementwise unary, binary and ternary operators, and comparisons."""

from onnx_cases.errors import InvalidTestError
from onnx_cases.lowering.shapes import broadcast_shapes
from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node, get_type_range
from onnx_cases.tosa.rules.signatures import FLOATS, INTEGERS, rules

SHIFTS = "ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT"

_UNARY = "input1:T -> output:T"
_BINARY = "input1:T input2:T -> output:T"
_ARITHMETIC_TYPES = f"INT32|INT64|{FLOATS}"
_INT_TYPES = f"{INTEGERS}|INT64"

rules("ABS", _UNARY, _ARITHMETIC_TYPES)(common.check_same_shape)
rules("BITWISE_NOT", _UNARY, _INT_TYPES)(common.check_same_shape)
rules("CEIL COS EXP FLOOR LOG RECIPROCAL RSQRT SIN", _UNARY, FLOATS)(common.check_same_shape)
rules("CLZ", _UNARY, "INT32|INT64")(common.check_same_shape)
rules("LOGICAL_NOT", _UNARY, "BOOL")(common.check_same_shape)


@rules("NEGATE", "input1:T | input1_zp:T:[1] output_zp:T:[1] -> output:T", f"{_INT_TYPES}|{FLOATS}")
def negate(node: Node) -> None:
    common.check_zero_points(node, "input1", "output")
    common.check_same_shape(node)


@rules("ADD SUB", _BINARY, _ARITHMETIC_TYPES)
@rules(f"BITWISE_AND BITWISE_OR BITWISE_XOR {SHIFTS}", _BINARY, _INT_TYPES)
@rules("INTDIV", _BINARY, "INT32|INT64")
@rules("LOGICAL_AND LOGICAL_OR LOGICAL_XOR", _BINARY, "BOOL")
@rules("POW", _BINARY, FLOATS)
@rules("EQUAL GREATER GREATER_EQUAL", "input1:T input2:T -> output:BOOL", _ARITHMETIC_TYPES)
@rules("SELECT", "input1:BOOL input2:T input3:T -> output:T", f"BOOL|{_INT_TYPES}|{FLOATS}")
def elementwise(node: Node) -> None:
    output = node.output.shape
    shapes = [tensor.shape for name, tensor in node.arguments.items() if name.startswith("input")]
    if all(shape == output for shape in shapes):
        return
    inputs = " and ".join(str(list(shape)) for shape in shapes)
    detail = f"inputs of shapes {inputs} do not broadcast to the output's, {list(output)}"
    node.error_if(any(len(shape) != len(output) for shape in shapes), "RankMismatch", detail)
    broadcasts_to_output = node.version.broadcasts_to_output
    try:
        broadcast_shape = broadcast_shapes(*shapes)
    except InvalidTestError:
        rule = "DimensionMismatch" if broadcasts_to_output else "BroadcastShapesMismatch"
        raise node.make_error(rule, detail) from None
    for size, dim in zip(broadcast_shape, output, strict=True):
        node.error_if(size != dim and not (broadcasts_to_output and size == 1), "DimensionMismatch", detail)


@rules("MAXIMUM MINIMUM", _BINARY, _ARITHMETIC_TYPES)
def extremum(node: Node) -> None:
    common.check_nan_mode(node)
    elementwise(node)


@rules(
    "MUL",
    "input1:T input2:T | shift:INT8:[1] -> output:U",
    f"{INTEGERS},INT32 INT64,INT64 FP16,FP16 BF16,BF16 FP32,FP32",
)
def mul(node: Node) -> None:
    elementwise(node)
    # Where the shift is an input, these two conditions are REQUIREs instead.
    if node.version.constants_are_attributes:
        common.check_attribute_range(node, "shift", (0, 63))
        shift, type_name = node.attributes["shift"], node.input.type
        detail = f"shift is {shift}, but must be 0 for {type_name}"
        node.error_if(shift > 0 and type_name != "INT32", "ShiftNotZero", detail)


@rules("TABLE", "input1:T | table:T:1 -> output:U", "INT8,INT8 INT16,INT32")
def table(node: Node) -> None:
    type_name = node.input.type
    node.get_ints("table", 256 if type_name == "INT8" else 513, "WrongTableSize")
    common.check_attribute_range(node, "table", get_type_range(type_name))
    common.check_same_shape(node)

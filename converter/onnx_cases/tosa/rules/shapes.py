"""Shape operators. Shapes are known before the graph runs, so each rule also computes its result.

For the same reason, a shape that violates a REQUIRE makes the graph invalid.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnx_cases.tosa.graph import Tensor
from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node, get_type_range
from onnx_cases.tosa.rules.signatures import FLOATS, FP8, INTEGERS, MX, MX_BLOCK, rules

_INT64_MIN, _INT64_MAX = get_type_range("INT64")


class _ElementwiseOp(NamedTuple):
    function: Callable[..., int]
    minimums: tuple[int, ...] = (_INT64_MIN, _INT64_MIN)
    """The minimum valid value of each operand."""


_UNARY = {
    # 2**63 is already out of range, and the cap keeps a huge exponent from exhausting memory.
    "EXP2_SHAPE": _ElementwiseOp(lambda x: 1 << min(x, 63), (0,)),
    "LOG2_CEIL_SHAPE": _ElementwiseOp(lambda x: (x - 1).bit_length(), (1,)),
    "LOG2_FLOOR_SHAPE": _ElementwiseOp(lambda x: x.bit_length() - 1, (1,)),
}
_BINARY = {
    "ADD_SHAPE": _ElementwiseOp(operator.add),
    "DIV_CEIL_SHAPE": _ElementwiseOp(lambda a, b: -(-a // b), (0, 1)),
    "DIV_FLOOR_SHAPE": _ElementwiseOp(operator.floordiv, (0, 1)),
    "MAX_SHAPE": _ElementwiseOp(max),
    "MIN_SHAPE": _ElementwiseOp(min),
    "MOD_SHAPE": _ElementwiseOp(operator.mod, (0, 1)),
    "MUL_SHAPE": _ElementwiseOp(operator.mul),
    "SUB_SHAPE": _ElementwiseOp(operator.sub),
}


def _get_length(node: Node, tensor: Tensor, side: str = "Input") -> int:
    if tensor.type != "SHAPE" or len(tensor.shape) != 1:
        raise node.make_error(f"Wrong{side}ShapeType", f"{tensor.name!r} is a tensor, not a shape")
    return tensor.shape[0]


def _check_same_length(node: Node) -> int:
    lengths = [_get_length(node, tensor) for tensor in node.inputs]
    detail = f"its inputs have {lengths[0]} and {lengths[-1]} values"
    node.error_if(lengths[0] != lengths[-1], "InputShapeRankMismatch", detail)
    return lengths[0]


def _check_output_length(node: Node, count: int, rule: str = "OutputShapeRankMismatch") -> None:
    length = _get_length(node, node.output, "Output")
    node.error_if(length != count, rule, f"its output has {length} values, not {count}")


def _get_operands(node: Node) -> list[list[int]] | None:
    """Return the input values of `node`, or None if a lazy constant has no data yet."""
    if any(tensor.name not in node.values for tensor in node.inputs):
        return None
    return [node.values[tensor.name].tolist() for tensor in node.inputs]


def _set_output(node: Node, values: list[int]) -> None:
    fits = all(_INT64_MIN <= value <= _INT64_MAX for value in values)
    node.error_if(not fits, "ShapeOutOfRange", "its result does not fit 64 bits")
    output = node.output
    output.data = node.values[output.name] = np.array(values, np.int64)


@rules(" ".join(_UNARY), "input:? -> output:?")
@rules(" ".join(_BINARY), "input1:? input2:? -> output:?")
def elementwise(node: Node) -> None:
    _check_output_length(node, _check_same_length(node))
    if operands := _get_operands(node):
        function, bounds = (_UNARY | _BINARY)[node.op]
        for name, values, minimum in zip(node.arguments, operands, bounds, strict=False):
            common.check_minimum(node, name, values, minimum, "ShapeOutOfRange")
        _set_output(node, list(map(function, *operands, strict=False)))


@rules("ASSERT_EQUAL_SHAPE", "input1:? input2:? ->")
def assert_equal_shape(node: Node) -> None:
    _check_same_length(node)
    if operands := _get_operands(node):
        for left, right in zip(*operands, strict=False):
            if left != right and not (node.attributes["allow_broadcast"] and 1 in (left, right)):
                raise node.make_error("AssertShapesNotEqual", "{} is not {}".format(*operands))


@rules("CONCAT_SHAPE", "*input:? -> output:?")
def concat_shape(node: Node) -> None:
    node.error_if(not node.inputs, "ConcatNoInputList", "its input list is empty")
    lengths = [_get_length(node, tensor) for tensor in node.inputs]
    node.error_if(0 in lengths, "ConcatShapeRankZeroInput", "an input has no values")
    _check_output_length(node, sum(lengths), "ConcatShapeSumMismatch")
    if operands := _get_operands(node):
        _set_output(node, [value for values in operands for value in values])


@rules("DIM", "input1:T:1+ -> output:?", f"BOOL|{INTEGERS}|INT64|{FP8}|{FLOATS}|{MX}|FP8UE8M0|{MX_BLOCK}")
def dim(node: Node) -> None:
    axis = common.check_axis(node)
    _check_output_length(node, 1)
    _set_output(node, [node.input.shape[axis]])


@rules("SLICE_SHAPE", "input:? | start:INT32:[1] size:INT32:[1] -> output:?")
def slice_shape(node: Node) -> None:
    length = _get_length(node, node.input)
    _get_length(node, node.output, "Output")
    node.error_if(not length, "WrongRank", "its input has no values")
    if operands := _get_operands(node):
        values, (start,), (size,) = operands
        common.check_minimum(node, "start", [start], 0, "StartSmallerZero")
        common.check_minimum(node, "size", [size], 1, "SizeSmallerEqualZero")
        detail = f"start {start} and size {size} exceed the input's {length} values"
        node.error_if(start + size > length, "StartSizeOutsideBounds", detail)
        _check_output_length(node, size, "SizeOutputShapeMismatch")
        _set_output(node, values[start : start + size])

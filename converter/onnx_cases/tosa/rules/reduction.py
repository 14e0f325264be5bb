"""Reductions."""

from onnx_cases.lowering.shapes import replace_axis
from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node
from onnx_cases.tosa.rules.signatures import FLOATS, INTEGERS, rules

_ARGUMENTS = "input:T:1+ -> output:T"


@rules("REDUCE_ALL REDUCE_ANY", _ARGUMENTS, "BOOL")
@rules("REDUCE_PRODUCT", _ARGUMENTS, FLOATS)
@rules("REDUCE_SUM", _ARGUMENTS, f"INT32|INT64|{FLOATS}")
def reduce(node: Node) -> None:
    common.check_max_rank_4(node)
    axis, shape = common.check_axis(node), node.input.shape
    common.check_same_rank(node)
    rule = "WrongOutputShape" if node.output.shape[axis] == 1 else "ShapeOfAxisNotOne"
    common.check_shape(node, "output", replace_axis(shape, axis, 1), rule)


@rules("REDUCE_MAX REDUCE_MIN", _ARGUMENTS, f"{INTEGERS}|INT64|{FLOATS}")
def reduce_extremum(node: Node) -> None:
    common.check_nan_mode(node)
    reduce(node)

"""CONST, CONST_SHAPE and IDENTITY."""

from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node
from onnx_cases.tosa.rules.signatures import FLOATS, FP8, INTEGERS, MX, MX_BLOCK, rules

_TYPES = f"BOOL|{INTEGERS}|{FP8}|{FLOATS}|INT4|INT48|INT64|{MX}|FP8UE8M0|{MX_BLOCK}"

rules("IDENTITY", "input1:T -> output:T", _TYPES)(common.check_same_shape)


# 0.40's table for CONST omits INT4 and INT48, but its convolutions need constants of those types.
@rules("CONST", "-> output:T", _TYPES)
@rules("CONST_SHAPE", "-> output:SHAPE:1")
def const(node: Node) -> None:
    output, main = node.output, node.graph.main
    if output.data is None:
        # A test with lazy data leaves its constants empty and lists them as inputs.
        is_lazy = output.name in main.inputs and main.tensors.get(output.name) is output
        node.error_if(not is_lazy, "ConstWithoutValues", f"{output.name!r} has no values")

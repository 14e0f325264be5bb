"""Comparison operators, and the one ternary operator."""

from onnx_cases.lowering.builder import Builder
from onnx_cases.tosa.ops.binding import lowering, map_to_onnx

map_to_onnx("EQUAL GREATER", GREATER_EQUAL="GreaterOrEqual")


lowering("SELECT")(Builder.where)

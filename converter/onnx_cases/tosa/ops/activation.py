"""Activation functions."""

import numpy as np

from onnx_cases.lowering import nan
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.tosa.ops.binding import lowering, map_to_onnx, propagates_nan

map_to_onnx("ERF SIGMOID TANH")


@lowering("CLAMP")
def clamp(g: Builder, x: Value, *, min_val: list[int], max_val: list[int], nan_mode: str) -> Value:
    """`min_val` and `max_val` are the bytes of one element, optionally followed by padding."""
    low, high = (g.make_const(np.frombuffer(bytes(bound), x.dtype, 1)[0]) for bound in (min_val, max_val))
    return nan.clip(g, x, low, high, propagate=propagates_nan(x, nan_mode))

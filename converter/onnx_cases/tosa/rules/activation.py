"""Activation functions."""

import math

import numpy as np

from onnx_cases.tosa.graph import DTYPES
from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node, get_type_range
from onnx_cases.tosa.rules.signatures import FLOATS, rules

rules("ERF SIGMOID TANH", "input:T -> output:T", FLOATS)(common.check_same_shape)


def _read_clamp_bound(node: Node, end: str) -> float:
    """Read CLAMP's `end`, "min" or "max". 1.0 stores bytes, which Arm's tools pad to eight."""
    type_name = node.input.type
    if f"{end}_val" not in node.attributes:
        if node.is_float:
            return float(node.attributes[f"{end}_fp"])
        common.check_attribute_range(node, f"{end}_int", get_type_range(type_name))
        return int(node.attributes[f"{end}_int"])
    raw, dtype = bytes(node.attributes[f"{end}_val"]), DTYPES[type_name]
    detail = f"{end}_val has {len(raw)} bytes, too few for {type_name}"
    node.error_if(len(raw) < dtype.itemsize, "WrongArgumentLength", detail)
    value = float(np.frombuffer(raw, dtype, 1).item())
    node.error_if(math.isnan(value), "ClampBoundNaN", f"{end}_val is NaN")
    return value if node.is_float else int(value)


@rules("CLAMP", "input:T -> output:T", f"INT8|INT16|{FLOATS}")
def clamp(node: Node) -> None:
    common.check_nan_mode(node)
    low, high = _read_clamp_bound(node, "min"), _read_clamp_bound(node, "max")
    node.error_if(high < low, "MaxSmallerMin", f"max_val {high} is below min_val {low}")
    common.check_same_shape(node)

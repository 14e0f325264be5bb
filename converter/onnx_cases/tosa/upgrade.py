"""Rewrite the operands and attributes of a 0.40 operator in their 1.0 form."""

from typing import Any

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases import literals
from onnx_cases.dtypes import DType
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.shapes import broadcast_shapes
from onnx_cases.tosa.graph import DTYPES, Tensor

_CONVOLUTIONS = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
_BROADCASTING = frozenset(
    "ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR EQUAL GREATER GREATER_EQUAL "
    "INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_OR LOGICAL_RIGHT_SHIFT LOGICAL_XOR MAXIMUM "
    "MINIMUM MUL POW SELECT SUB".split()
)

# The 0.40 attributes that are operands in 1.0, in order. Each has a type, or the index of the
# operand whose type it has, or None for the type of the output.
_OPERANDS: dict[str, dict[str, DType | int | None]] = {
    **{op: {"input_zp": 0, "weight_zp": 1} for op in (*_CONVOLUTIONS, "FULLY_CONNECTED")},
    "AVG_POOL2D": {"input_zp": 0, "output_zp": None},
    "MATMUL": {"a_zp": 0, "b_zp": 1},
    "MUL": {"shift": t.INT32},
    "NEGATE": {"input1_zp": 0, "output_zp": None},
    "PAD": {"padding": t.INT64, "pad_const": 0},
    "RESCALE": {"multiplier": t.INT32, "shift": t.INT32, "input_zp": 0, "output_zp": None},
    "RESHAPE": {"new_shape": t.INT64},
    "RESIZE": {"scale": t.INT64, "offset": t.INT64, "border": t.INT64},
    "SLICE": {"start": t.INT64, "size": t.INT64},
    "TABLE": {"table": 0},
    "TILE": {"multiples": t.INT64},
}


def upgrade_operator(
    g: Builder, op: str, operands: list[Value], attributes: dict[str, Any], outputs: list[Tensor]
) -> None:
    """Convert the `operands` and `attributes` of the 0.40 operator `op` to 1.0, in place."""
    if op in _BROADCASTING and broadcast_shapes(*(x.shape for x in operands)) != outputs[0].shape:
        # 0.40 broadcasts each input to the output, which may be larger than all of them.
        operands[0] = g.helper.expand(operands[0], outputs[0].shape)
    if operands:
        _upgrade_attributes(op, operands[0], attributes)
    for name, source in _OPERANDS.get(op, {}).items():
        dtype = operands[source].dtype if isinstance(source, int) else source
        dtype = DTYPES[outputs[0].type] if dtype is None else dtype
        array = literals.round_to(np.array(attributes.pop(name)), dtype)
        operands.append(g.make_const(array.reshape(-1)))


def _upgrade_attributes(op: str, x: Value, attributes: dict[str, Any]) -> None:
    is_float = x.is_float

    def pop_for_type(stem: str) -> Any:
        as_int = attributes.pop(f"{stem}_int")
        as_float = attributes.pop(f"{stem}_fp")
        return as_float if is_float else as_int

    match op:
        case "ARGMAX":
            # 0.40 tests `value > max_value`, starting from -infinity, so NaN counts as -infinity.
            attributes["nan_mode"] = "LOWEST"
        case "MAXIMUM" | "MINIMUM" | "REDUCE_MAX" | "REDUCE_MIN":
            attributes["nan_mode"] = "PROPAGATE"
        case "MAX_POOL2D":
            # It shares its attribute table with AVG_POOL2D, and has no zero points.
            del attributes["input_zp"], attributes["output_zp"]
            attributes["nan_mode"] = "PROPAGATE"
        case "CLAMP":
            for end in "min", "max":
                bound = np.array(pop_for_type(end))
                bound = bound if is_float else np.clip(bound, *t.get_integer_range(x.dtype))
                attributes[f"{end}_val"] = list(literals.round_to(bound, x.dtype).tobytes())
            attributes["nan_mode"] = "PROPAGATE"
        case "AVG_POOL2D":
            attributes["acc_type"] = "FP32" if is_float else "INT32"
        case _ if op in _CONVOLUTIONS:
            # TRANSPOSE_CONV2D's output_shape is implied by the other arguments, by an ERROR_IF.
            attributes.pop("output_shape", None)
            integer_type = "INT48" if x.dtype == t.INT16 else "INT32"
            attributes["acc_type"] = "FP32" if is_float else integer_type
        case "LOGICAL_LEFT_SHIFT" | "LOGICAL_RIGHT_SHIFT":
            # 0.40 allows amounts up to 31 for every type.
            attributes["past_width"] = x.bit_width < 32
        case "PAD":
            attributes["pad_const"] = pop_for_type("pad_const")
        case "RESHAPE":
            sizes = attributes["new_shape"]
            if -1 in sizes:
                known_size = -int(np.prod(sizes))
                attributes["new_shape"] = [x.size // known_size if n == -1 else n for n in sizes]
        case "RESCALE":
            double_round = attributes.pop("double_round")
            attributes["rounding_mode"] = "DOUBLE_ROUND" if double_round else "SINGLE_ROUND"
        case "COND_IF" | "WHILE_LOOP":
            for key in list(attributes):
                attributes[key.replace("_branch", "_graph")] = attributes.pop(key)

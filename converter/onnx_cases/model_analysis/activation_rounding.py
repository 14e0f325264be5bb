"""Simulated rounding of the activations that ONNX Runtime's own products convert internally."""

import numpy as np
from onnx import NodeProto

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.graph.serialization import get_attribute
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation, Operands
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.ops.contrib.block_quantized import ACCURACY_LEVEL_TYPES, compute_block_int8_radius
from onnx_cases.oracle.precision import round_to_nearest
from onnx_cases.oracle.values import make_interval


def get_activation_type(node: NodeProto) -> DType | None:
    """Return the type to which `accuracy_level` permits `node` to convert its first operand, if any."""
    return ACCURACY_LEVEL_TYPES.get(get_attribute(node, "accuracy_level")) if node.op_type == "MatMulNBits" else None


def round_activations(step: NodeEvaluation, operands: Operands, run_index: int, rng: np.random.Generator) -> Operands:
    """Return `operands`, with the first one as the node of `step` may read it in the run `run_index`."""
    node = step.node
    if not (node.domain and node.input and isinstance(x := operands.get(node.input[0]), FloatInterval)):
        return operands
    if dtype := get_activation_type(node):
        is_int8 = dtype == dtypes.INT8
        values = _quantize_blocks(node, x, run_index, rng) if is_int8 else round_to_nearest(x.value, dtype)
    elif node.op_type == "DynamicQuantizeMatMul" and x is not step.operands[node.input[0]]:
        # A rounding error moves some elements by one step, and a run is unlikely to move the same ones.
        step_size = (x.value.max(initial=0) - x.value.min(initial=0)) / 255
        values = x.value + rng.uniform(-0.5, 0.5, x.shape) * step_size
    else:
        return operands
    return {**operands, node.input[0]: make_interval(values, x.dtype, tracks_bounds=False)}


def _quantize_blocks(node: NodeProto, x: FloatInterval, run_index: int, rng: np.random.Generator) -> Array:
    """Even runs round to the nearest step. Odd runs add a random error, as another choice of scale would."""
    radius = compute_block_int8_radius(x, get_attribute(node, "block_size"))
    if run_index % 2:
        return np.asarray(x.value + rng.uniform(-1, 1, x.shape) * np.minimum(radius, np.abs(x.value)))
    return np.asarray(np.rint(x.value / np.where(radius > 0, 2 * radius, 1)) * 2 * radius)

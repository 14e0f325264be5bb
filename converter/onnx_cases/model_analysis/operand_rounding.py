"""Simulated rounding of a node's operands, under the reduced precision that is allowed."""

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.model_analysis import op_categories
from onnx_cases.model_analysis.activation_rounding import round_activations
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation, Operands
from onnx_cases.oracle import reduced_operands
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.precision import Precision, get_precision
from onnx_cases.oracle.reduced_precision import get_reduced_precision, round_to_format, saturate
from onnx_cases.oracle.values import Value, make_interval


def has_reduced_products(step: NodeEvaluation) -> bool:
    """Return whether `step` is a float32 product whose operands may lose significand bits."""
    first_input = step.operands.get(step.node.input[0]) if step.node.input else None
    is_known = not step.node.domain or step.node.op_type in op_categories.PRODUCTS
    return is_known and reduced_operands.has_reduced_products(step.node, first_input)


def make_representable_operands(step: NodeEvaluation) -> dict[str, Array]:
    """Return the operands that truncation changes, truncated, if the product is then exact."""
    reduced_precision = get_reduced_precision()
    is_direct = has_reduced_products(step) and reduced_operands.multiplies_inputs_directly(step.node)
    if not (is_direct and reduced_precision and reduced_precision.product_format):
        return {}
    truncated = {}
    for name, x in _get_product_operands(step, step.operands).items():
        values = round_to_format(x.value, reduced_precision.product_format, np.trunc)
        if not np.array_equal(values, x.value, equal_nan=True):
            truncated[name] = values.astype(x.dtype)
    return truncated


def round_operands(
    step: NodeEvaluation, operands: Operands, run_index: int, is_worst_case: bool, rng: np.random.Generator
) -> Operands:
    """Return `operands` as the node may read them in the simulated run `run_index`.

    With `is_worst_case`, a conversion to bfloat16 truncates in every other run.
    """
    operands = round_activations(step, operands, run_index, rng)
    if not (reduced_precision := get_reduced_precision()):
        return operands
    rounded = dict(operands)
    # For any other node, the simulation samples an interval that includes these errors.
    for name, x in operands.items() if step.unrounded else ():
        if isinstance(x, FloatInterval) and (types := reduced_precision.get_compute_types(x.dtype)):
            dtype = types[run_index % len(types)]
            is_truncated = is_worst_case and dtype == dtypes.BFLOAT16 and run_index % 4 < 2
            rounded[name] = _replace_values(x, _round_operand(x.value, get_precision(dtype), is_truncated))
    if step.unrounded and reduced_precision.product_format and has_reduced_products(step):
        rounded |= _round_product_operands(step, rounded, reduced_precision.product_format, run_index, rng)
    if reduced_precision.quantizes_activations and _may_quantize_activations(step):
        name = step.node.input[0]
        if isinstance(x := rounded[name], FloatInterval):
            # Equal elements have equal errors, so a part of the error is common to all.
            noise = rng.uniform(-0.5, 0.5, x.shape) + (-1) ** run_index / 4
            error = noise * reduced_operands.compute_int8_radius(x)
            rounded[name] = _replace_values(x, x.value + error)
    return rounded


def _replace_values(x: FloatInterval, values: Array) -> Value:
    return make_interval(values, x.dtype, tracks_bounds=False)


def _round_operand(values: Array, target_format: Precision, is_truncated: bool) -> Array:
    return saturate(round_to_format(values, target_format, np.trunc if is_truncated else np.rint), target_format)


def _get_product_operands(step: NodeEvaluation, operands: Operands) -> dict[str, FloatInterval]:
    indices = reduced_operands.PRODUCT_OPERANDS[step.node.op_type]
    names = (name for index, name in enumerate(step.node.input) if index in indices)
    return {name: x for name in names if isinstance(x := operands.get(name), FloatInterval)}


def _round_product_operands(
    step: NodeEvaluation, operands: Operands, target_format: Precision, run_index: int, rng: np.random.Generator
) -> dict[str, Value]:
    """Run 0 truncates every operand and run 1 rounds it. Later runs mix the two."""
    is_direct = reduced_operands.multiplies_inputs_directly(step.node)
    # A kernel or an optimizer may scale an operand first, and then no value is representable.
    is_scaled = not is_direct or len(step.evaluator.subgraph.nodes) > 1
    # Tensor cores truncate each partial sum.
    term_count = step.term_count
    accumulation_bias = term_count * get_precision(dtypes.FLOAT32).roundoff / 2
    rounded: dict[str, Value] = {}
    for index, (name, x) in enumerate(_get_product_operands(step, operands).items()):
        scale = rng.uniform(0.5, 1) if is_scaled else 1
        is_truncated = run_index % 2 == index * (run_index // 2) % 2
        values = _round_operand(x.value * scale, target_format, is_truncated) / scale
        is_biased = is_truncated and not index
        rounded[name] = _replace_values(x, values * (1 - accumulation_bias * is_biased))
    return rounded


def _may_quantize_activations(step: NodeEvaluation) -> bool:
    """Only a DequantizeLinear of the same subgraph can be fused with the product."""
    if step.node.op_type not in ("MatMul", "Gemm"):
        return False
    names: set[str] = set()
    for node in step.evaluator.subgraph.nodes:
        names.update(reduced_operands.find_dequantized_names(node, names))
    inputs = [step.operands[name] for name in step.node.input[:2]]
    return reduced_operands.may_quantize_activations(step.node, inputs, names)

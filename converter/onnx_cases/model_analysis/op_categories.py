"""Operator categories by rounding behaviour, and estimates of a node's cost."""

import math
from collections.abc import Callable, Mapping, Sequence

from onnx import NodeProto

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.graph import traversal
from onnx_cases.graph.serialization import get_attribute as get_attribute
from onnx_cases.model_analysis import attention_categories
from onnx_cases.model_analysis import contrib_categories as contrib
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.ops import RANDOM_OPERATORS
from onnx_cases.oracle.values import Value, select_tensors

BASIC_ARITHMETIC = frozenset("Add Sub Mul Div Sqrt Reciprocal Pow".split())
"""Operators whose error is a few unit roundoffs of the output."""
DISCONTINUOUS = frozenset(
    "Cast CastLike Ceil Floor Hardmax If Loop Mod Range Round Scan Shrink Sign ThresholdedRelu "
    "TopK Unique QuantizeLinear GridSample RoiAlign MaxRoiPool".split()
)
"""Operators with discontinuous float outputs. Non-float outputs are always discontinuous."""
QUANTIZED_CONSUMERS = frozenset("DequantizeLinear QLinearConv QLinearMatMul".split()) | contrib.QLINEAR
PRODUCTS = frozenset("MatMul Gemm Conv ConvTranspose Einsum".split()) | contrib.PRODUCTS
RECURRENT = frozenset("RNN GRU LSTM".split())
SOFTMAXES = frozenset(["Softmax", "LogSoftmax"])
NORMALIZATIONS = frozenset(f"{kind}Normalization" for kind in ("Layer", "RMS", "Instance", "Group"))
NORMALIZATIONS |= contrib.NORMALIZED_INPUTS.keys()
_QUANTIZERS = frozenset("Ceil DynamicQuantizeLinear Floor QLinearConv QLinearMatMul QuantizeLinear Round".split())
POOLS = frozenset(["AveragePool", "LpPool"])
REDUCTIONS = frozenset(
    "GlobalAveragePool GlobalLpPool ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean "
    "ReduceSum ReduceSumSquare".split()
)
SUMS_OF_EXPONENTIALS = SOFTMAXES | {"ReduceLogSumExp"}
LOGARITHMS_OF_SUMS = frozenset(["LogSoftmax", "ReduceLogSum", "ReduceLogSumExp"])
CORRELATED_FRACTION = 1 / 16
"""If the terms of a sum are similar, up to this fraction of its rounding errors have one sign."""
# In float32 and float64, the oracle's interval for these is narrow enough to use.
_SUMS_IF_NARROW = POOLS | {"GlobalLpPool", "LpNormalization", "ReduceLogSum", "ReduceLogSumExp"}
# The index of the weights, for the products of integers.
_INTEGER_CONVOLUTIONS = {"ConvInteger": 1, "QLinearConv": 3}
_INTEGER_MATMULS = frozenset(["MatMulInteger", "QLinearMatMul"])

_TermCounter = Callable[[Sequence[IntervalTensor], IntervalTensor], float]


def _make_filter_counter(axis: int) -> _TermCounter:
    return lambda x, _: x[1].size / x[1].shape[axis]


def _count_reduced_terms(x: Sequence[IntervalTensor], y: IntervalTensor) -> float:
    return x[0].size / y.size


def _get_longest_axis_size(x: Sequence[IntervalTensor], _: IntervalTensor) -> float:
    return max(x[0].shape, default=1)


# Estimates the term count of one output element, from the operands and the first output.
_TERM_COUNTERS: dict[str, _TermCounter] = {
    "MatMul": lambda x, _: x[0].shape[-1],
    "Gemm": lambda x, y: x[0].size / y.shape[0],
    "Conv": _make_filter_counter(0),
    "ConvTranspose": _make_filter_counter(1),
    "Einsum": lambda x, y: math.sqrt(math.prod(a.size for a in x) / y.size),
    "InstanceNormalization": lambda x, _: math.prod(x[0].shape[2:]),
    "GroupNormalization": lambda x, _: math.prod(x[0].shape[1:]),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], lambda x, _: x[1].size),
    **dict.fromkeys(RECURRENT, lambda x, y: x[0].shape[-1] + y.shape[-1]),
    **dict.fromkeys([*SOFTMAXES, "CumSum", "Attention", "LpNormalization"], _get_longest_axis_size),
    **dict.fromkeys(REDUCTIONS, _count_reduced_terms),
}


def is_quantized_type(dtype: DType) -> bool:
    """Return whether `dtype` is an integer type of at most 16 bits."""
    return dtypes.is_integer(dtype) and dtypes.get_bit_width(dtype) <= 16


def is_quantizer(node: NodeProto, result: Value) -> bool:
    """Return whether `result`, the first output of `node`, changes by one step at a threshold of an operand."""
    return node.op_type in _QUANTIZERS or (node.op_type in contrib.QLINEAR and not isinstance(result, FloatInterval))


def is_float_arithmetic(node: NodeProto, operands: Mapping[str, Value]) -> bool:
    """Return whether `node` is basic arithmetic or a summation on floating-point `operands`."""
    if contrib.is_sum(node):
        return isinstance(operands.get(node.input[0]), FloatInterval)
    if node.domain or not any(node.op_type in group for group in (BASIC_ARITHMETIC, _TERM_COUNTERS, POOLS)):
        return False
    if node.op_type in _SUMS_IF_NARROW:
        x = operands.get(node.input[0])
        return isinstance(x, FloatInterval) and x.precision.is_narrow
    # An axes operand does not affect rounding, but sequence lengths leave elements unspecified.
    has_axes_input = node.op_type.startswith(("Reduce", "CumSum"))
    data_inputs = node.input[:1] if has_axes_input else filter(None, node.input)
    return all(isinstance(operands.get(name), FloatInterval) for name in data_inputs)


def count_terms(node: NodeProto, operands: Mapping[str, Value], result: Value) -> float:
    """Estimate how many terms `node` sums for one element of its first output `result`."""
    tensors = select_tensors(map(operands.get, node.input))
    if node.op_type in POOLS:
        return int(math.prod(get_attribute(node, "kernel_shape")))
    if not (isinstance(result, IntervalTensor) and result.size):
        return 1
    if attention_categories.is_composite(node):
        return attention_categories.count_terms(node, operands)
    if node.op_type in contrib.COUNTED:
        return contrib.count_terms(node, tensors)
    return _TERM_COUNTERS[node.op_type](tensors, result) if node.op_type in _TERM_COUNTERS else 1


def is_row_wise(node: NodeProto) -> bool:
    """Return whether each output row of `node` (axis -2) depends only on the same input row."""
    if node.op_type in SOFTMAXES:
        return any(attribute.name == "axis" and attribute.i == -1 for attribute in node.attribute)
    return node.op_type in BASIC_ARITHMETIC or node.op_type in ("MatMul", "Where", *contrib.BLOCK_QUANTIZED_PRODUCTS)


def is_random(node: NodeProto, intervals: Sequence[Value]) -> bool:
    """Return whether `node` is a random operator whose output `intervals` are not points."""
    return node.op_type in RANDOM_OPERATORS and any(isinstance(y, IntervalTensor) and not y.is_point for y in intervals)


def count_operations(
    node: NodeProto, operands: Mapping[str, Value], results: Sequence[Value], is_opaque: bool
) -> float:
    """Estimate the node's arithmetic: multiply-adds for a product, and otherwise elements.

    `is_opaque` is set if the oracle lacks the operator. It then counts as a product if an operand
    after the first is a matrix.
    """
    size = sum(y.size for y in select_tensors(results))
    tensors = select_tensors(map(operands.get, node.input))
    if bodies := traversal.get_subgraphs(node):
        return size * sum(len(list(traversal.iter_nodes(body))) for body in bodies)
    if not (size and tensors):
        return size
    if attention_categories.is_composite(node) and isinstance(y := results[0], IntervalTensor):
        return y.value.size * attention_categories.count_multiply_adds(node, operands)
    if node.op_type in _INTEGER_MATMULS or (is_opaque and any(x.rank > 1 for x in tensors[1:])):
        return size * math.prod(tensors[0].shape[-1:])
    if is_opaque:
        # An `ai.onnx.ml` operator has its parameters in attributes.
        return size * max([1, *(len(attribute.floats) for attribute in node.attribute)])
    if node.op_type in _INTEGER_CONVOLUTIONS:
        return size * math.prod(tensors[_INTEGER_CONVOLUTIONS[node.op_type]].shape[1:])
    is_one_pass = node.op_type in (*SOFTMAXES, *NORMALIZATIONS, "CumSum", "LpNormalization")
    return size if is_one_pass else size * max(count_terms(node, operands, results[0]), 1)


def estimate_cost(node: NodeProto, operands: Mapping[str, Value], results: Sequence[Value]) -> int:
    """Estimate the oracle's cost of computing `results` from `operands`, in elements."""
    read_operands = () if node.op_type in ("Gather", "Shape", *contrib.LOOKUP_TABLES) else operands.values()
    element_count = sum(x.size for x in select_tensors([*read_operands, *results]))
    if node.op_type in contrib.BLOCK_QUANTIZED_PRODUCTS:
        # Each weight is unpacked and scaled.
        element_count += get_attribute(node, "K", 0) * get_attribute(node, "N", 0)
    if node.op_type in PRODUCTS and results and isinstance(y := results[0], IntervalTensor):
        return element_count + int(y.size * count_terms(node, operands, y)) // 32
    return element_count

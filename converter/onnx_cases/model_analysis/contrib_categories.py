"""The categories and term counts of ONNX Runtime's own operators, which `op_categories` merges with ONNX's."""

import math
from collections.abc import Sequence

from onnx import NodeProto

from onnx_cases.graph.serialization import get_attribute
from onnx_cases.oracle.interval import IntervalTensor

BLOCK_QUANTIZED_PRODUCTS = frozenset(["MatMulBnb4", "MatMulNBits"])
FUSED_MATMULS = frozenset("FusedGemm FusedMatMul TransposeMatMul".split())
CONVOLUTIONS = frozenset("FusedConv NhwcConv NhwcFusedConv".split())
PRODUCTS = BLOCK_QUANTIZED_PRODUCTS | FUSED_MATMULS | CONVOLUTIONS
NORMALIZED_INPUTS = {
    "GroupNorm": (0,),
    "SimplifiedLayerNormalization": (0,),
    "SkipGroupNorm": (0, 3, 4),
    "SkipLayerNormalization": (0, 1, 4),
    "SkipSimplifiedLayerNormalization": (0, 1, 3),
}
"""For each normalisation, the indices of the inputs whose sum it normalises."""
QLINEAR = frozenset(
    "QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul "
    "QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere".split()
)
_INTEGER_PRODUCTS = frozenset("DynamicQuantizeLSTM DynamicQuantizeMatMul MatMulIntegerToFloat QGemm".split())
_EMBEDDING_TABLES = {0: 2, 1: 4, 8: 3}
LOOKUP_TABLES = {
    "EmbedLayerNormalization": _EMBEDDING_TABLES,
    "GatherBlockQuantized": {1: 0},
    "QEmbedLayerNormalization": {0: 2, 1: 4},
}
"""For each operator that looks up rows, the input index of each table, by that of its ids."""
SUMS = PRODUCTS | NORMALIZED_INPUTS.keys()
"""Operators whose rounding error is that of a sum of floats."""
COUNTED = SUMS | _INTEGER_PRODUCTS | {"GemmFastGelu"}
"""The operators that `count_terms` supports."""
VALUE_ONLY = COUNTED | QLINEAR | LOOKUP_TABLES.keys()
"""No input value of these operators determines an output size."""
# Any other activation has an absolute error, which only its interval includes.
_EXACT_ACTIVATIONS = None, b"Clip", b"LeakyRelu", b"Relu"


def is_sum(node: NodeProto) -> bool:
    """Return whether the rounding error of `node` is that of a sum of floats."""
    is_approximate = node.op_type in PRODUCTS and get_attribute(node, "activation") not in _EXACT_ACTIVATIONS
    return node.op_type in SUMS and not is_approximate


def count_terms(node: NodeProto, tensors: Sequence[IntervalTensor]) -> int:
    """Return how many terms `node` sums for one output element. `tensors` are its operands."""
    shape = list(tensors[0].shape)
    if node.op_type in CONVOLUTIONS:
        return math.prod(tensors[1].shape[1:])
    if node.op_type.endswith("GroupNorm"):
        return math.prod(shape[1:]) // int(get_attribute(node, "groups"))
    if node.op_type == "SimplifiedLayerNormalization":
        return math.prod(shape[get_attribute(node, "axis", -1) :])
    if get_attribute(node, "transA"):
        return shape[0 if get_attribute(node, "transBatchA") else max(len(shape) - 2, 0)]
    return shape[-1]

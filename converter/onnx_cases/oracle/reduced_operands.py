"""The intervals of a node's operands under the precision that `reduced_precision` allows."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar

import numpy as np
from onnx import NodeProto

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor
from onnx_cases.oracle.precision import Precision
from onnx_cases.oracle.reduced_precision import ReducedPrecision, get_reduced_precision
from onnx_cases.oracle.values import Value

PRODUCT_OPERANDS: dict[str, Sequence[int]] = {
    **dict.fromkeys(["MatMul", "Gemm", "Conv", "ConvTranspose", "DeformConv"], (0, 1)),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], (0, 1, 2, 5)),
    "Attention": (0, 1, 2, 4, 5),
    **dict.fromkeys(["DecoderMaskedMultiHeadAttention", "MultiHeadAttention", "PackedMultiHeadAttention"], (0, 1, 2)),
    **dict.fromkeys(["DecoderMaskedSelfAttention", "PackedAttention"], (0, 1)),
    "GroupQueryAttention": (0, 1, 2, 3, 4),
    "MoE": (0, 2, 4, 6),
    "LinearAttention": (0, 1, 2, 3),
    "CausalConvWithState": (0, 1, 3),
    "GroupedMatMul": (0, 1),
    "Einsum": range(64),
    **dict.fromkeys(["FusedConv", "FusedGemm", "FusedMatMul", "GemmFastGelu", "TransposeMatMul"], (0, 1)),
    **dict.fromkeys(["NhwcConv", "NhwcFusedConv"], (0, 1)),
    **dict.fromkeys(["MatMulBnb4", "MatMulNBits"], (0, 2)),
}
"""The operators that compute matrix products, and the indices of the products' operands."""
_DIRECT_PRODUCTS = frozenset(["MatMul", "Gemm", "Conv", "ConvTranspose"])
# These commute with a conversion, so it is applied at the next consumer.
_DATA_MOVEMENT = frozenset(
    "CenterCropPad Compress Concat ConcatFromSequence DepthToSpace Expand Flatten Gather "
    "GatherElements GatherND Identity If Loop Optional OptionalGetElement OptionalHasElement Pad "
    "Reshape ReverseSequence Scan SequenceConstruct SequenceInsert SequenceMap Shape Size Slice "
    "SpaceToDepth Split SplitToSequence Squeeze TensorScatter Tile Transpose Trilu Unsqueeze "
    "Where".split()
)
# Their scales determine a shape, which no runtime computes in a reduced type.
_RESIZING = frozenset(["Resize", "Upsample"])
# Half a step of symmetric int8, relative to the largest magnitude, plus the scale's rounding.
_INT8_RELATIVE_ERROR = 1 / 254 + 2.0**-20

# While a product operator is computed: its operand format, and `multiplies_inputs_directly`.
_PRODUCT = ContextVar[tuple[Precision, bool] | None]("product", default=None)


def has_reduced_products(node: NodeProto, first_input: Value) -> bool:
    """Return whether the product operands of `node` may be reduced to `product_format`."""
    reduced = get_reduced_precision()
    if not (reduced and reduced.product_format and isinstance(first_input, FloatInterval)):
        return False
    is_product = node.op_type in PRODUCT_OPERANDS and len(node.input) > 1
    return is_product and first_input.dtype == dtypes.FLOAT32


def multiplies_inputs_directly(node: NodeProto) -> bool:
    """Return whether `node` multiplies its inputs themselves, not scaled or summed values."""
    is_scaled = any(attribute.name == "alpha" and attribute.f != 1 for attribute in node.attribute)
    return node.op_type in _DIRECT_PRODUCTS and not is_scaled


def may_quantize_activations(node: NodeProto, inputs: Sequence[Value], dequantized_names: Collection[str]) -> bool:
    """Return whether `node` is a product whose second input is a matrix in `dequantized_names`."""
    if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in dequantized_names:
        return False
    return isinstance(weights := inputs[1], FloatInterval) and weights.rank == 2


def find_dequantized_names(node: NodeProto, earlier_names: Collection[str]) -> Sequence[str]:
    """Return the outputs of `node` if it dequantizes, or casts one of `earlier_names`."""
    is_cast = node.op_type == "Cast" and node.input[0] in earlier_names
    return node.output if is_cast or node.op_type == "DequantizeLinear" else ()


def widen_inputs(
    node: NodeProto, inputs: Sequence[Value], reduced: ReducedPrecision, dequantized_names: set[str]
) -> Sequence[Value]:
    """Return the node's `inputs`, with the values that `reduced` allows it to read.

    `dequantized_names` holds the dequantized tensors so far, and is updated.
    """
    if node.op_type in _DATA_MOVEMENT:
        return inputs
    # A tensor that occurs twice remains one object.
    widened = {
        id(x): (x.allow_flush() if reduced.flushes_subnormals else x).allow_conversion()
        for x in (inputs[:1] if node.op_type in _RESIZING else inputs)
        if isinstance(x, FloatInterval)
    }
    result = [widened.get(id(x), x) for x in inputs]
    if reduced.product_format and inputs and has_reduced_products(node, inputs[0]):
        for index, x in enumerate(result):
            if index in PRODUCT_OPERANDS[node.op_type] and isinstance(x, FloatInterval):
                result[index] = _allow_overflow(x, reduced.product_format)
    if reduced.quantizes_activations:
        dequantized_names.update(find_dequantized_names(node, dequantized_names))
        is_quantized = may_quantize_activations(node, inputs, dequantized_names)
        if is_quantized and isinstance(activations := result[0], FloatInterval):
            result[0] = allow_int8(activations)
    return result


def _allow_overflow(x: FloatInterval, target: Precision) -> FloatInterval:
    """Widen the elements of `x` that overflow `target`, so each operator's infinity rules apply."""
    if not (overflows := (x.get_magnitude() > target.max_finite) & np.isfinite(x.value)).any():
        return x
    return x.extend_bounds(x.allow_rounding(target, may_truncate=True), overflows)


def compute_int8_radius(x: FloatInterval) -> Array:
    """Return the largest quantization error in each row of `x`. A block is at most one row."""
    return np.asarray(x.get_magnitude().max(-1, keepdims=True, initial=0) * _INT8_RELATIVE_ERROR)


def allow_int8(x: FloatInterval) -> FloatInterval:
    radius = compute_int8_radius(x)
    return x.widen_absolute(zero_nonfinite(radius)).mark_undefined(~np.isfinite(radius), UNSTABLE)


@contextlib.contextmanager
def reduce_products(node: NodeProto, inputs: Sequence[Value], is_fusable: bool) -> Iterator[None]:
    """Enable `widen_product_operand` while `node` is computed, if it has reduced products.

    With `is_fusable`, an optimizer may fold another node's scale into an operand.
    """
    reduced, product = get_reduced_precision(), None
    if reduced and reduced.product_format and inputs and has_reduced_products(node, inputs[0]):
        product = reduced.product_format, multiplies_inputs_directly(node) and not is_fusable
    with _PRODUCT.set(product):
        yield


def is_reducing_products() -> bool:
    """Return whether `reduce_products` is active for a node that has reduced products."""
    return _PRODUCT.get() is not None


def widen_product_operand[B: IntervalTensor](x: B, rounding_count: int = 1) -> B:
    """Return `x` with the values that up to `rounding_count` reductions can give."""
    if not (isinstance(x, FloatInterval) and (product := _PRODUCT.get())):
        return x
    target, is_direct = product
    if is_direct:
        return x.allow_rounding(target, may_truncate=True)
    # The error of truncation is up to twice that of rounding.
    error = 2 * target.roundoff * rounding_count
    return x.widen_relative(error, underflow=error * target.min_normal)

"""The rounding behaviour and the cost of ONNX Runtime's attention and mixture-of-experts operators.

Each chains several sums, so its worst-case interval is far wider than any real error. Where nothing is unspecified,
its error is therefore simulated like that of one sum.
"""

from collections.abc import Mapping, Sequence

from onnx import NodeProto

from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.graph.serialization import get_attribute
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor
from onnx_cases.oracle.ops.contrib.mixture_of_experts import may_quantize_activations, select_experts
from onnx_cases.oracle.reduced_operands import has_reduced_products
from onnx_cases.oracle.values import Value

_MIXTURES = frozenset(["MoE", "QMoE"])
_PROJECTING = frozenset(["Attention", "DecoderMaskedSelfAttention", "PackedAttention", "QAttention"])
# By operator, the indices of the operands whose axis -2 counts keys.
_KEY_OPERANDS = {
    "Attention": (0, 4),
    "DecoderMaskedMultiHeadAttention": (1, 5),
    "DecoderMaskedSelfAttention": (4,),
    "GroupQueryAttention": (0, 3),
    "MultiHeadAttention": (1, 6),
    "PackedAttention": (0,),
    "PackedMultiHeadAttention": (0,),
    "QAttention": (0, 8),
}
MASK_OPERANDS = frozenset(
    [("Attention", 3), ("DecoderMaskedMultiHeadAttention", 3), ("MultiHeadAttention", 4), ("QAttention", 5)]
)
"""The operator and the operand index of each padding mask."""


def is_composite(node: NodeProto) -> bool:
    """Return whether `node` is one of these operators. ONNX's own Attention is not."""
    return node.domain == CONTRIB_DOMAIN and (node.op_type in _KEY_OPERANDS or node.op_type in _MIXTURES)


def is_mixture(node: NodeProto) -> bool:
    """Return whether `node` routes tokens to experts."""
    return node.domain == CONTRIB_DOMAIN and node.op_type in _MIXTURES


def has_uncertain_routing(node: NodeProto, logits: Value) -> bool:
    """Return whether the values in the interval `logits` select different experts in the mixture `node`."""
    return not isinstance(logits, FloatInterval) or bool(select_experts(logits, get_attribute(node, "k", 1))[1].any())


def is_simulated_as_sum(node: NodeProto, operands: Mapping[str, Value], intervals: Sequence[Value]) -> bool:
    """Return whether the error of the composite `node`, whose results are `intervals`, is only that of its sums."""
    x = operands.get(node.input[0])
    if not isinstance(x, FloatInterval) or has_reduced_products(node, x):
        return False
    # In a 16-bit type, the worst-case interval is unstable on most operands.
    ignored_flags = UNSTABLE * x.precision.is_narrow
    for y in intervals:
        if not isinstance(y, FloatInterval):
            return False
        if y.undefined_flags is not None and ((y.undefined_flags | ignored_flags) != ignored_flags).any():
            return False
    return not (is_mixture(node) and (has_uncertain_routing(node, operands[node.input[1]]) or _is_int8(node, operands)))


def _is_int8(node: NodeProto, operands: Mapping[str, Value]) -> bool:
    """Return whether either layer of a QMoE may quantize its activations."""
    default_width, accuracy_level = (
        get_attribute(node, "expert_weight_bits", 4),
        get_attribute(node, "accuracy_level", 0),
    )
    widths = (get_attribute(node, f"fc{layer}_expert_weight_bits", default_width) for layer in (1, 2, 3))
    is_blocked = node.op_type == "QMoE" and len(_get_shape(node, operands, 3)) == 3
    return is_blocked and any(may_quantize_activations(width, accuracy_level) for width in widths)


def _get_shape(node: NodeProto, operands: Mapping[str, Value], index: int) -> tuple[int, ...]:
    operand = operands.get(node.input[index]) if index < len(node.input) else None
    return operand.shape if isinstance(operand, IntervalTensor) else ()


def _count_keys(node: NodeProto, operands: Mapping[str, Value]) -> int:
    shapes = (_get_shape(node, operands, index) for index in _KEY_OPERANDS[node.op_type])
    return sum(sum(shape[-2:-1]) for shape in shapes)


def count_terms(node: NodeProto, operands: Mapping[str, Value]) -> int:
    """Estimate the total length of the sums on which one output element of the composite `node` depends."""
    width = sum(_get_shape(node, operands, 0)[-1:])
    if node.op_type in _MIXTURES:
        return width + sum(_get_shape(node, operands, 2)[1:2])
    head_size = width // max(get_attribute(node, "num_heads", 1), 1)
    return _count_keys(node, operands) + head_size + width * (node.op_type in _PROJECTING)


def count_multiply_adds(node: NodeProto, operands: Mapping[str, Value]) -> int:
    """Estimate the multiply-adds of the composite `node` for each element of its first output."""
    if node.op_type in _MIXTURES:
        return 2 * int(get_attribute(node, "k", 1)) * sum(_get_shape(node, operands, 2)[1:2])
    return 2 * _count_keys(node, operands) + 3 * sum(_get_shape(node, operands, 0)[-1:]) * (node.op_type in _PROJECTING)

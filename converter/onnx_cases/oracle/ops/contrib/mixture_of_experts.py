"""MoE and QMoE: each token passes through the feed-forward networks of its `k` highest-scoring experts."""

import math
from collections.abc import Callable
from typing import NamedTuple, NotRequired, TypedDict, Unpack

import numpy as np

from onnx_cases.dtypes import Array, DType
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.accumulation import matmul, sum_over_axes
from onnx_cases.oracle.budget import check_deadline
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError, UndeterminedValueError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor
from onnx_cases.oracle.ops.activation import gelu, swish
from onnx_cases.oracle.ops.contrib.attention_core import concat_intervals, reject_unimplemented
from onnx_cases.oracle.ops.contrib.block_quantized import unpack_bits
from onnx_cases.oracle.ops.normalization import softmax
from onnx_cases.oracle.reduced_operands import allow_int8
from onnx_cases.oracle.registry import op


class _Attributes(TypedDict):
    k: int
    normalize_routing_weights: int
    use_sparse_mixer: int
    activation_type: str
    activation_alpha: float
    activation_beta: float
    swiglu_fusion: int
    swiglu_limit: NotRequired[float]
    swiglu_limit_after_activation: int


class _Layer(NamedTuple):
    """One fully connected layer of all the experts."""

    get_weights: Callable[[int], FloatInterval]
    """Returns one expert's matrix [outputs, inputs]."""
    bias: FloatInterval | None
    may_quantize_input: bool = False

    def apply(self, x: FloatInterval, expert: int) -> FloatInterval:
        weights = self.get_weights(expert)
        if weights.shape[1] != x.shape[1]:
            # ONNX Runtime also accepts the transposed shapes of its earlier releases.
            raise OracleUnsupportedError(f"expert weights of shape {weights.shape} for {x.shape[1]} inputs")
        x = allow_int8(x) if self.may_quantize_input and x.tracks_bounds else x
        return matmul(x, weights.transpose(1, 0), self.bias and self.bias[expert])


def select_experts(logits: FloatInterval, k: int) -> tuple[Array, Array]:
    """Return each token's `k` experts, and whether a tie or a rounding error could select others."""
    if not 1 <= k <= logits.shape[1]:
        raise UndefinedBehaviorError(f"k={k} is outside [1, {logits.shape[1]}]")
    order = np.argsort(-logits.value, axis=1, kind="stable")
    # A kernel may rank the rounded probabilities instead of the logits.
    ranked = logits.widen_absolute(8 * logits.precision.wide_roundoff).add_argument_error()
    ranked = ranked.move_elements(lambda array: np.take_along_axis(array, order, 1))
    is_certain = ranked.low[:, :k].min(1) > ranked.high[:, k:].max(1, initial=-np.inf)
    return order[:, :k], ~(is_certain & np.isfinite(logits.get_magnitude()).all(1))


def _activate(x: FloatInterval, linear: FloatInterval | None, attributes: _Attributes) -> FloatInterval:
    """Apply the activation to `x`, the first layer's output. `linear` is that of the third, which it gates."""
    name, fusion = attributes["activation_type"], attributes["swiglu_fusion"]
    if name == "swiglu":
        reject_unimplemented(swiglu_fusion=fusion not in ((0,) if linear else (1, 2)))
        if linear is None:
            half = x.shape[1] // 2
            x, linear = (x[:, ::2], x[:, 1::2]) if fusion == 1 else (x[:, :half], x[:, half:])
        if (limit := attributes.get("swiglu_limit", math.inf)) < math.inf:
            x, linear = x.minimum(limit), linear.minimum(limit).maximum(-limit)
        return swish(x, alpha=attributes["activation_alpha"]) * (linear + attributes["activation_beta"])
    reject_unimplemented(swiglu_fusion=fusion)
    match name:
        case "identity":
            y = x
        case "relu":
            y = x.maximum(0)
        case "relu2":
            y = x.maximum(0).square()
        case "silu":
            y = swish(x, alpha=1)
        case "gelu":
            # The documentation does not say which of the two definitions applies.
            y = gelu(x, approximate="tanh").extend_bounds(gelu(x, approximate="none"))
        case _:
            raise OracleUnsupportedError(f"the oracle does not support activation_type {name!r}")
    return y * linear if linear else y


def _mix_experts(
    x: FloatInterval, logits: FloatInterval, router_weights: FloatInterval | None,
    layers: tuple[_Layer, _Layer, _Layer | None], attributes: _Attributes,
) -> FloatInterval:  # fmt: skip
    reject_unimplemented(
        use_sparse_mixer=attributes["use_sparse_mixer"],
        swiglu_limit_after_activation=attributes["swiglu_limit_after_activation"],
    )
    tokens, (first, second, third) = x.reshape([-1, x.shape[-1]]), layers
    if logits.rank != 2 or logits.shape[0] != tokens.shape[0]:
        raise UndefinedBehaviorError(f"router_probs has shape {logits.shape} for {tokens.shape[0]} tokens")
    if not tokens.shape[0]:
        return x
    experts, is_uncertain = select_experts(logits, attributes["k"])
    weights = router_weights or softmax(logits, axis=1)
    weights = weights.move_elements(lambda array: np.take_along_axis(array, experts, 1))
    if attributes["normalize_routing_weights"]:
        weights = weights / sum_over_axes(weights, [1])
    results = []
    for expert in np.unique(experts).tolist():
        check_deadline()
        rows = tokens[(experts == expert).any(1)]
        hidden = _activate(first.apply(rows, expert), third and third.apply(rows, expert), attributes)
        results.append(second.apply(hidden, expert))
    # The results are ordered by expert and then by token.
    indices = np.argsort(np.argsort(experts, axis=None, kind="stable")).reshape(experts.shape)
    y = matmul(weights[:, None], concat_intervals(results, 0)[indices])[:, 0]
    return y.mark_undefined(is_uncertain[:, None], UNSTABLE).reshape(x.shape)


@op("MoE", domain=CONTRIB_DOMAIN)
def mixture_of_experts(
    x: FloatInterval, logits: FloatInterval, weights1: FloatInterval, bias1: FloatInterval | None,
    weights2: FloatInterval, bias2: FloatInterval | None = None, weights3: FloatInterval | None = None,
    bias3: FloatInterval | None = None, **attributes: Unpack[_Attributes],
) -> FloatInterval:  # fmt: skip
    third = _Layer(weights3.__getitem__, bias3) if weights3 else None
    layers = _Layer(weights1.__getitem__, bias1), _Layer(weights2.__getitem__, bias2), third
    return _mix_experts(x, logits, None, layers, attributes)


def may_quantize_activations(bit_width: int, accuracy_level: int) -> bool:
    """Return whether a product with block-wise weights of `bit_width` may use int8 activations."""
    return bit_width == 8 or (bit_width == 4 and accuracy_level == 4)


def _may_be_prepacked(weights_prepacked: int, dtype: DType, bit_widths: set[int]) -> bool:
    """Return whether the layout of the weights depends on the provider, so that the result is unknown.

    By default only CUDA's kernels read a layout of their own. They take 16-bit inputs, and weights of 4 or 8 bits.
    """
    return weights_prepacked > 0 or (weights_prepacked < 0 and dtype.itemsize == 2 and bit_widths in ({4}, {8}))


def _dequantize_weights(
    codes: Array, scales: FloatInterval, zero_points: Array | None, bit_width: int, block_size: int
) -> FloatInterval:
    """Return one expert's matrix. `scales` has one value for each row of `codes`, or for each block of it."""
    integers, offsets = unpack_bits(codes, bit_width), np.asarray(2.0 ** (bit_width - 1))
    (row_count, column_count), block_count = integers.shape, scales.shape[1] if scales.rank == 2 else 1
    if scales.rank == 2 and block_size > 0 and block_count * block_size != column_count:
        raise UndefinedBehaviorError(f"{block_count} blocks of block_size {block_size} for {column_count} columns")
    if zero_points is not None:
        offsets = unpack_bits(zero_points, bit_width)[..., : scales.shape[-1]].reshape(row_count, block_count, 1)
    blocks = scales.make_constant(integers.reshape(row_count, block_count, -1) - offsets)
    return (blocks * scales.reshape([row_count, block_count, 1])).reshape(integers.shape)


@op("QMoE", domain=CONTRIB_DOMAIN)
def quantized_mixture_of_experts(
    x: FloatInterval, logits: FloatInterval, weights1: Array, scales1: FloatInterval | None,
    bias1: FloatInterval | None, weights2: Array, scales2: FloatInterval | None = None,
    bias2: FloatInterval | None = None, weights3: Array | None = None, scales3: FloatInterval | None = None,
    bias3: FloatInterval | None = None, zero_points1: Array | None = None, zero_points2: Array | None = None,
    zero_points3: Array | None = None, router_weights: FloatInterval | None = None,
    *global_scales: IntervalTensor | None, quant_type: str, weights_prepacked: int, accuracy_level: int,
    expert_weight_bits: int, fc1_expert_weight_bits: int = 0, fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0, block_size: int = 0, **attributes: Unpack[_Attributes],
) -> FloatInterval:  # fmt: skip
    reject_unimplemented(quant_type=quant_type != "int", global_scales=any(global_scales))

    def make_layer(
        codes: Array, scales: FloatInterval | None, bias: FloatInterval | None, zero_points: Array | None, bits: int
    ) -> _Layer:
        bit_width = bits or expert_weight_bits
        if scales is None or bit_width not in (2, 4, 8):
            raise UndefinedBehaviorError("integer weights require scales, and 2, 4 or 8 bits")
        if scales.shape[:2] != codes.shape[:2]:
            raise OracleUnsupportedError(f"expert weights of shape {codes.shape} for scales of shape {scales.shape}")

        def get_weights(expert: int) -> FloatInterval:
            row_scales = scales[expert]
            row_scales = row_scales if scales.dtype == x.dtype else row_scales.with_dtype(x.dtype).add_roundoff()
            offsets = None if zero_points is None else zero_points[expert]
            return _dequantize_weights(codes[expert], row_scales, offsets, bit_width, block_size)

        return _Layer(get_weights, bias, scales.rank == 3 and may_quantize_activations(bit_width, accuracy_level))

    layers = (
        make_layer(weights1, scales1, bias1, zero_points1, fc1_expert_weight_bits),
        make_layer(weights2, scales2, bias2, zero_points2, fc2_expert_weight_bits),
        None if weights3 is None else make_layer(weights3, scales3, bias3, zero_points3, fc3_expert_weight_bits),
    )
    bit_widths = {bits or expert_weight_bits for bits in (fc1_expert_weight_bits, fc2_expert_weight_bits)}
    if _may_be_prepacked(weights_prepacked, x.dtype, bit_widths):
        # With UNSPECIFIED the node would count as verified, and if unsupported it would be compared between providers.
        raise UndeterminedValueError(UNSTABLE)
    return _mix_experts(x, logits, router_weights, layers, attributes)

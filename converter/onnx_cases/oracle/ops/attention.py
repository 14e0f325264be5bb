"""Attention and related language model operators."""

import math

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.oracle import elementary_functions
from onnx_cases.oracle.accumulation import matmul, sum_products
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor, propagate_flags, select_where
from onnx_cases.oracle.ops.activation import swish
from onnx_cases.oracle.ops.normalization import softmax
from onnx_cases.oracle.precision import get_precision
from onnx_cases.oracle.recurrence import State, unroll_recurrence
from onnx_cases.oracle.registry import op


def split_heads(x: FloatInterval, head_count: int) -> FloatInterval:
    """Reshape `x` from [batch, time, head_count * size] to [batch, time, head_count, size]."""
    if head_count < 1:
        raise UndefinedBehaviorError("the number of heads must be specified and positive")
    return x.reshape([*x.shape[:2], head_count, x.shape[2] // head_count])


def join_heads(x: FloatInterval) -> FloatInterval:
    return x.reshape([*x.shape[:2], x.shape[2] * x.shape[3]])


def _repeat_heads(x: FloatInterval, head_count: int, axis: int) -> FloatInterval:
    """Repeat `x` along `axis` to `head_count` heads, so that adjacent heads share an entry."""
    repeat_count, remainder = divmod(head_count, x.shape[axis])
    if remainder:
        raise UndefinedBehaviorError(f"{head_count} heads are not a multiple of {x.shape[axis]}")
    check_size((*x.shape[:axis], head_count, *x.shape[axis + 1 :]), x.dtype)
    return x if repeat_count == 1 else x.move_elements(lambda a: np.repeat(a, repeat_count, axis))


def concat_optional(first: FloatInterval | None, second: FloatInterval, axis: int) -> FloatInterval:
    return second if first is None else first.concatenate([second], axis)


def _get_least_precise(*types: DType) -> DType:
    return max(types, key=lambda dtype: get_precision(dtype).roundoff)


def _make_scale(x: FloatInterval, scale: float | None) -> FloatInterval:
    """Return `scale` with the error of the function body, which applies its rounded root twice."""
    exact = 1 / math.sqrt(x.shape[-1]) if scale is None else scale
    return (
        x.make_constant(exact)
        .with_dtype(_get_least_precise(x.dtype, dtypes.FLOAT32))
        .add_roundoff(6)
        .with_dtype(x.dtype)
    )


def _make_bias(mask: IntervalTensor | None, template: FloatInterval, key_count: int, version: int) -> FloatInterval:
    if mask is None:
        return template.make_constant(0)
    if mask.dtype == dtypes.BOOL:
        bias = select_where(mask, template.make_constant(0), template.make_constant(-np.inf))
    elif isinstance(mask, FloatInterval):
        bias = mask if mask.dtype == template.dtype else mask.extend_bounds(mask.convert_to(template.dtype))
    else:
        # The specification does not define integer masks. The function body adds them.
        bias = template.make_constant(mask.value).mark_undefined(True)
    if version < 24 or not bias.rank or bias.shape[-1] >= key_count:
        return bias
    padding = bias.make_constant(np.full((*bias.shape[:-1], key_count - bias.shape[-1]), -np.inf))
    # A last axis of length 1 may be either padded or broadcast.
    return concat_optional(bias, padding, -1).mark_undefined(bias.shape[-1] == 1)


def make_window_mask(shape: Shape, offset: Array | int, is_causal: int, left: int, right: int) -> Array:
    distance = np.arange(shape[-1]) - np.arange(shape[-2])[:, None] - offset
    max_distance = 0 if is_causal else math.inf if right < 0 else right
    return np.asarray((distance <= max_distance) & (distance >= (-math.inf if left < 0 else -left)))


@op("Attention")
def attention(
    q: FloatInterval, k: FloatInterval, v: FloatInterval, mask: IntervalTensor | None = None,
    past_key: FloatInterval | None = None, past_value: FloatInterval | None = None,
    lengths: Array | None = None, *, is_causal: int, kv_num_heads: int = 0, q_num_heads: int = 0,
    qk_matmul_output_mode: int, scale: float | None = None, softcap: float,
    softmax_precision: int = 0, left_window_size: int = -1, right_window_size: int = -1,
    version: int,
) -> tuple[FloatInterval, FloatInterval, FloatInterval, FloatInterval]:  # fmt: skip
    if is_packed := q.rank == 3:
        heads = zip((q, k, v), (q_num_heads, kv_num_heads, kv_num_heads), strict=True)
        q, k, v = (split_heads(x, count).transpose(0, 2, 1, 3) for x, count in heads)
    keys, values = concat_optional(past_key, k, 2), concat_optional(past_value, v, 2)
    key_count = keys.shape[2]
    offset, is_padding = np.asarray(key_count - k.shape[2]), np.asarray(False)
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        if past_key is not None or ((lengths < 0) | (lengths > key_count)).any():
            raise UndefinedBehaviorError(f"nonpad_kv_seqlen must be in [0, {key_count}], and excludes past_key")
        offset, is_padding = lengths - q.shape[2], np.arange(key_count) >= lengths
    k, v = _repeat_heads(keys, q.shape[1], 1), _repeat_heads(values, q.shape[1], 1)

    scores = matmul((q * _make_scale(q, scale)).add_roundoff(), k.transpose(0, 1, 3, 2))
    # A negative scale has no square root, and softcap is specified only if it is positive.
    scores = scores.mark_undefined((scale or 0) < 0 or softcap < 0)
    capped = elementary_functions.tanh(scores / softcap) * softcap if softcap else scores
    is_visible = make_window_mask(scores.shape, offset, is_causal, left_window_size, right_window_size)
    bias = _make_bias(mask, q, key_count, version).replace_where(~is_visible | is_padding, q.make_constant(-np.inf))
    biased = capped if mask is None and not bias.value.any() else capped + bias

    softmax_dtype = dtypes.from_onnx(softmax_precision) if softmax_precision else q.dtype
    is_fully_masked = (bias.high == -np.inf).all(-1, keepdims=True)
    probabilities = softmax(
        biased.with_dtype(softmax_dtype).add_roundoff(softmax_dtype != q.dtype), axis=-1
    ).with_dtype(q.dtype)
    probabilities = probabilities if softmax_dtype == q.dtype else probabilities.add_roundoff()
    if is_fully_masked.any():
        probabilities = probabilities.replace_where(
            is_fully_masked, q.make_constant(0).add_flags(propagate_flags(bias.undefined_flags, np.sum))
        )
    y = matmul(probabilities.with_dtype(_get_least_precise(q.dtype, v.dtype)), v).with_dtype(q.dtype)
    if q.tracks_bounds:
        # A masked element may be skipped, or multiplied by zero, which turns an infinity into NaN.
        is_nonfinite = ~scores.is_bounded().all(-1, keepdims=True)
        biased = biased.mark_undefined(is_nonfinite)
        probabilities = probabilities.mark_undefined(is_nonfinite)
        y = y.mark_undefined(is_nonfinite | ~v.is_bounded().all(-2, keepdims=True))
    qk_output = (scores, capped, biased, probabilities)[qk_matmul_output_mode]
    y = join_heads(y.transpose(0, 2, 1, 3)) if is_packed else y
    return y, keys, values, qk_output.mark_undefined(is_padding & (qk_matmul_output_mode < 3))


@op("RotaryEmbedding")
def rotary_embedding(
    x: FloatInterval, cos: FloatInterval, sin: FloatInterval, positions: Array | None = None, *,
    interleaved: int, num_heads: int = 0, rotary_embedding_dim: int,
) -> FloatInterval:  # fmt: skip
    heads = split_heads(x, num_heads) if x.rank == 3 else x.transpose(0, 2, 1, 3)
    size = rotary_embedding_dim or heads.shape[-1]
    if size != 2 * cos.shape[-1] or size > heads.shape[-1]:
        raise UndefinedBehaviorError(f"cache width {cos.shape[-1]} is invalid for rotary size {size}")
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    cos, sin = cos[:, :, None], sin[:, :, None]
    halves = np.s_[0:size:2, 1:size:2] if interleaved else np.s_[: size // 2, size // 2 : size]
    real_part, imaginary_part = (heads[..., half] for half in halves)

    def write_halves(array: Array, *rotated: Array) -> Array:
        array = array.copy()
        array[..., halves[0]], array[..., halves[1]] = rotated
        return array

    y = heads.merge_elements(
        [real_part * cos - imaginary_part * sin, real_part * sin + imaginary_part * cos], write_halves
    )
    return join_heads(y) if x.rank == 3 else y.transpose(0, 2, 1, 3)


@op("LinearAttention")
def linear_attention(
    query: FloatInterval, key: FloatInterval, value: FloatInterval,
    past: FloatInterval | None = None, decay: FloatInterval | None = None,
    beta: FloatInterval | None = None, *, chunk_size: int, kv_num_heads: int, q_num_heads: int,
    scale: float, update_rule: str, v_num_heads: int = 0,
) -> tuple[FloatInterval, FloatInterval, FloatInterval]:  # fmt: skip
    rule_inputs = {"linear": (0, 0), "gated": (1, 0), "delta": (0, 1), "gated_delta": (1, 1)}
    if rule_inputs.get(update_rule) != (decay is not None, beta is not None):
        raise UndefinedBehaviorError(f"update_rule {update_rule!r} does not match the inputs")
    state_heads = v_num_heads or kv_num_heads

    def to_time_major(x: FloatInterval, head_count: int) -> FloatInterval:
        """Reshape `x` to [time, batch, head_count, size, 1]."""
        return split_heads(x.promote_to_float32(), head_count).transpose(1, 0, 2, 3)[..., None]

    def transpose_matrices(x: FloatInterval) -> FloatInterval:
        return x.move_axis(-1, -2)

    q, v = to_time_major(query, q_num_heads), transpose_matrices(to_time_major(value, state_heads))
    k = _repeat_heads(to_time_major(key, kv_num_heads), state_heads, 2)
    ones = k.make_constant(np.ones((k.shape[0], 1, 1, 1, 1)))
    gate = ones if decay is None else elementary_functions.exp(to_time_major(decay, state_heads))
    rate = ones if beta is None else to_time_major(beta, beta.shape[-1])

    def compute_step(state: State, inputs: State) -> State:
        k, v, gate, rate = inputs
        decayed = state[0] if decay is None else state[0] * gate
        return [decayed + k * (v if beta is None else (v - matmul(transpose_matrices(k), decayed)) * rate)]

    check_size((*k.shape[1:4], v.shape[-1]), k.dtype)
    initial = k.make_constant(np.zeros((*k.shape[1:4], v.shape[-1]))) if past is None else past.promote_to_float32()
    (states,) = unroll_recurrence(compute_step, [initial], [k, v, gate, rate])
    q = _repeat_heads(q, max(state_heads, q_num_heads), 2)
    scaled = transpose_matrices(q) * (scale or 1 / math.sqrt(q.shape[3]))
    y = matmul(scaled.add_roundoff(4), _repeat_heads(states, q.shape[2], 2))[..., 0, :]
    state_dtype, final = (past or query).dtype, states[-1] if states.shape[0] else initial
    output = join_heads(y.transpose(1, 0, 2, 3)).with_dtype(query.dtype)
    return (output, final.with_dtype(state_dtype), states.transpose(1, 0, 2, 3, 4).with_dtype(state_dtype))


@op("CausalConvWithState")
def causal_conv_with_state(
    x: FloatInterval, weight: FloatInterval, bias: FloatInterval | None = None,
    past: FloatInterval | None = None, *, activation: str, dilation: int = 1,
) -> tuple[FloatInterval, FloatInterval]:  # fmt: skip
    check_size((*x.shape[:2], x.shape[2] + (weight.shape[2] - 1) * dilation), x.dtype)
    check_size((*x.shape, weight.shape[2]), x.dtype)
    taps, length = np.arange(weight.shape[2]) * dilation, x.shape[2]
    if dilation < 1 or activation not in ("none", "silu", "swish"):
        raise UndefinedBehaviorError(f"invalid dilation {dilation} or activation {activation!r}")
    padded = concat_optional(past or x.make_constant(np.zeros((*x.shape[:2], taps[-1]))), x, 2)
    windows = padded[:, :, np.arange(length)[:, None] + taps]
    z = matmul(windows, weight.transpose(0, 2, 1), bias and bias[:, None, None])[..., 0]
    return z if activation == "none" else swish(z, alpha=1), padded[:, :, length:]


@op("GroupedMatMul")
def grouped_matmul(
    x: FloatInterval, weights: FloatInterval, groups: Array, bias: FloatInterval | None = None, *, trans_b: int
) -> FloatInterval:
    if ((groups < 0) | (groups >= weights.shape[0])).any():
        raise UndefinedBehaviorError("a group index is out of range")
    weights = weights.transpose(0, 2, 1) if trans_b else weights

    def multiply(rows: Array, matrices: Array) -> Array:
        result = np.empty((*groups.shape, matrices.shape[-1]))
        for group in np.unique(groups):
            tokens, slots = np.nonzero(groups == group)
            result[tokens, slots] = rows[tokens] @ matrices[group]
        return result

    return sum_products(x, weights, multiply, x.shape[-1], bias and bias[groups])

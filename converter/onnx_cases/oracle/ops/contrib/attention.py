"""Attention, QAttention, MultiHeadAttention and their decoder-masked forms."""

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.accumulation import matmul
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.ops.contrib.attention_core import (
    DEFAULT_MASK_FILTER_VALUE,
    Heads,
    PaddingMask,
    compute_cached_attention,
    concat_intervals,
    reject_unimplemented,
    split_projection,
    to_heads,
)
from onnx_cases.oracle.ops.quantization import matmul_integer
from onnx_cases.oracle.registry import Ints, op

# The decoder-masked operators store a key in chunks of this many bytes.
_KEY_CHUNK_BYTES = 16


def make_heads(
    query: FloatInterval, key: FloatInterval | None, value: FloatInterval | None, bias: FloatInterval | None,
    head_count: int,
) -> Heads:  # fmt: skip
    """Unpack the operands of MultiHeadAttention from any of their layouts, and add `bias`."""
    if key is None:
        parts = [query[:, :, :, i] for i in range(3)] if query.rank == 5 else split_projection(query)
        q, k, v = (x.transpose(0, 2, 1, 3) if x.rank == 4 else to_heads(x, head_count) for x in parts)
    elif value is None:
        q = to_heads(query, head_count)
        k, v = (key[:, :, :, i].transpose(0, 2, 1, 3) for i in range(2))
    else:
        q = to_heads(query, head_count)
        k, v = (x if x.rank == 4 else to_heads(x, head_count) for x in (key, value))
    if not q.shape[1] == k.shape[1] == head_count:
        raise UndefinedBehaviorError(f"the operands do not have num_heads={head_count} heads")
    if bias is None:
        return q, k, v
    biases = split_projection(bias, [head_count * x.shape[3] for x in (q, k, v)])
    q_bias, k_bias, v_bias = (x.reshape([head_count, 1, -1]) for x in biases)
    if key and key.rank == 4:
        # ONNX Runtime assumes that the bias of a cached key and value is zero. Another runtime may add it.
        return q + q_bias, k.mark_undefined(k_bias.value != 0), v.mark_undefined(v_bias.value != 0)
    return q + q_bias, k + k_bias, v + v_bias


def _attend_to_projection(
    projection: FloatInterval, head_count: int, sizes: Ints | None, past: FloatInterval | None, mask: PaddingMask,
    bias: FloatInterval | None, scale: float, is_causal: int, past_length: int | None = None,
    beams: Array | None = None,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    """Return the result and, if key and value have one size, both stacked as the present state."""
    q, k, v = (to_heads(x, head_count) for x in split_projection(projection, sizes))
    caches = (past[0], past[1]) if past else (None, None)
    y, k, v, _ = compute_cached_attention((q, k, v), caches, mask, bias, scale, is_causal, past_length, beams)
    return (y, concat_intervals([k[None], v[None]], 0)) if k.shape == v.shape else (y,)


def _get_buffered_length(is_shared: int, past: FloatInterval | None, past_length: int | None) -> int | None:
    if is_shared and past and past_length is None:
        raise UndefinedBehaviorError("past_present_share_buffer requires past_sequence_length")
    return past_length if is_shared else None


@op("Attention", domain=CONTRIB_DOMAIN)
def attention(
    x: FloatInterval, weights: FloatInterval, bias: FloatInterval | None = None, mask: Array | None = None,
    past: FloatInterval | None = None, attention_bias: FloatInterval | None = None, past_length: int | None = None, *,
    num_heads: int, unidirectional: int, qkv_hidden_sizes: Ints | None = None, scale: float = 0,
    mask_filter_value: float = DEFAULT_MASK_FILTER_VALUE, past_present_share_buffer: int = 0, do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    reject_unimplemented(do_rotary=do_rotary, rotary_embedding_dim=rotary_embedding_dim)
    return _attend_to_projection(
        matmul(x, weights, bias), num_heads, qkv_hidden_sizes, past, PaddingMask(mask, mask_filter_value),
        attention_bias, scale, unidirectional, _get_buffered_length(past_present_share_buffer, past, past_length),
    )  # fmt: skip


@op("QAttention", domain=CONTRIB_DOMAIN)
def quantized_attention(
    x: IntegerInterval, weights: IntegerInterval, bias: FloatInterval, x_scale: FloatInterval,
    weight_scale: FloatInterval, mask: Array | None = None, x_zero_point: IntegerInterval | None = None,
    weight_zero_point: IntegerInterval | None = None, past: FloatInterval | None = None, *, num_heads: int,
    unidirectional: int, scale: float = 0, mask_filter_value: float = DEFAULT_MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0, do_rotary: int = 0,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    reject_unimplemented(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    products = matmul_integer(x, weights, x_zero_point, weight_zero_point).to_float(dtypes.FLOAT32).add_roundoff()
    projection = (products * (x_scale * weight_scale)).with_dtype(bias.dtype).add_roundoff() + bias
    padding_mask = PaddingMask(mask, mask_filter_value)
    return _attend_to_projection(projection, num_heads, None, past, padding_mask, None, scale, unidirectional)


@op("MultiHeadAttention", domain=CONTRIB_DOMAIN)
def multi_head_attention(
    query: FloatInterval, key: FloatInterval | None = None, value: FloatInterval | None = None,
    bias: FloatInterval | None = None, mask: Array | None = None, attention_bias: FloatInterval | None = None,
    past_key: FloatInterval | None = None, past_value: FloatInterval | None = None, past_length: int | None = None,
    beams: Array | None = None, *, num_heads: int, unidirectional: int, scale: float = 0,
    mask_filter_value: float = DEFAULT_MASK_FILTER_VALUE,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    heads = make_heads(query, key, value, bias, num_heads)
    # Only a decoding step on a shared buffer has a defined cache indirection.
    is_step = past_length is not None and heads[0].shape[2] == 1
    reject_unimplemented(cache_indirection=beams is not None and past_key is not None and not is_step)
    return compute_cached_attention(
        heads, (past_key, past_value), PaddingMask(mask, mask_filter_value), attention_bias, scale, unidirectional,
        past_length, beams,
    )  # fmt: skip


def _check_decoding_step(query: FloatInterval, beam_width: int | None, beams: Array | None) -> None:
    if query.shape[1] != 1:
        raise UndefinedBehaviorError(f"the sequence length must be 1, not {query.shape[1]}")
    if beam_width is not None and beam_width != (1 if beams is None else beams.shape[1]):
        raise UndefinedBehaviorError(f"cache_indirection does not have beam_width={beam_width} beams")


@op("DecoderMaskedMultiHeadAttention", domain=CONTRIB_DOMAIN)
def decoder_masked_multi_head_attention(
    query: FloatInterval, key: FloatInterval | None = None, value: FloatInterval | None = None,
    mask: Array | None = None, attention_bias: FloatInterval | None = None, past_key: FloatInterval | None = None,
    past_value: FloatInterval | None = None, past_length: int | None = None, beam_width: int | None = None,
    beams: Array | None = None, bias: FloatInterval | None = None, *, num_heads: int, scale: float = 0,
    mask_filter_value: float = DEFAULT_MASK_FILTER_VALUE, past_present_share_buffer: int = 0, output_qk: int = 0,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    _check_decoding_step(query, beam_width, beams)
    if past_key and past_key.shape[3] * past_key.dtype.itemsize != _KEY_CHUNK_BYTES:
        # The documentation and CUDA reorder the chunks of past_key, and the CPU does not.
        raise OracleUnsupportedError("the layout of past_key depends on the execution provider")
    outputs = compute_cached_attention(
        make_heads(query, key, value, bias, num_heads), (past_key, past_value), PaddingMask(mask, mask_filter_value),
        attention_bias, scale, 0, _get_buffered_length(past_present_share_buffer, past_key, past_length), beams,
    )  # fmt: skip
    return outputs if output_qk else outputs[:3]


@op("DecoderMaskedSelfAttention", domain=CONTRIB_DOMAIN)
def decoder_masked_self_attention(
    x: FloatInterval, weights: FloatInterval, bias: FloatInterval, mask: Array | None, past: FloatInterval,
    attention_bias: FloatInterval | None, past_length: int, beam_width: int | None = None, beams: Array | None = None,
    *, num_heads: int, scale: float = 0, mask_filter_value: float = DEFAULT_MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0, do_rotary: int = 0,
) -> tuple[FloatInterval, FloatInterval]:  # fmt: skip
    reject_unimplemented(do_rotary=do_rotary, past_present_share_buffer=not past_present_share_buffer)
    _check_decoding_step(x, beam_width, beams)
    chunk_size, (_, batch_size, _, capacity, head_size) = _KEY_CHUNK_BYTES // x.dtype.itemsize, past.shape

    def swap_key_axes(state: FloatInterval, *sizes: int) -> FloatInterval:
        """Transpose each head's keys, as a matrix of chunks whose shape is `sizes`."""

        def rearrange(array: Array) -> Array:
            keys = array[0].reshape(batch_size, num_heads, *sizes, chunk_size).swapaxes(2, 3)
            return np.stack([keys.reshape(array[1].shape), array[1]])

        return state.move_elements(rearrange)

    y, present = _attend_to_projection(
        matmul(x, weights, bias), num_heads, None, swap_key_axes(past, head_size // chunk_size, capacity),
        PaddingMask(mask, mask_filter_value), attention_bias, scale, 0, past_length, beams,
    )  # fmt: skip
    return y, swap_key_axes(present, capacity, head_size // chunk_size)

"""GroupQueryAttention and the rotary embeddings."""

import functools
from typing import cast

import numpy as np
from onnx import TensorProto

from onnx_cases.dtypes import Array
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.ops import attention
from onnx_cases.oracle.ops.attention import concat_optional, make_window_mask
from onnx_cases.oracle.ops.contrib.attention_core import (
    PROBABILITIES,
    SCORES,
    compute_attention,
    concat_intervals,
    from_heads,
    pad_unspecified,
    reject_unimplemented,
    split_projection,
    to_heads,
)
from onnx_cases.oracle.ops.contrib.quantized_cache import CacheFormat, get_cache_format
from onnx_cases.oracle.ops.normalization import rms_normalization
from onnx_cases.oracle.registry import Ints, op


def _check_positions(positions: Array, cache: FloatInterval) -> None:
    if ((positions < 0) | (positions >= cache.shape[0])).any():
        raise UndefinedBehaviorError(f"a position is outside [0, {cache.shape[0]})")


@op("RotaryEmbedding", domain=CONTRIB_DOMAIN)
def rotary_embedding(
    x: FloatInterval, positions: Array, cos: FloatInterval, sin: FloatInterval, *, interleaved: int = 0,
    num_heads: int = 0, rotary_embedding_dim: int = 0, scale: float = 1, is_packed_batching: int = 0,
) -> FloatInterval:  # fmt: skip
    batch_size, length = x.shape[0], x.shape[-2]
    is_ragged = is_packed_batching and positions.shape != (batch_size, length)
    reject_unimplemented(scale=scale != 1, is_packed_batching=is_ragged)
    if positions.size == 1:
        positions = positions.reshape(1, 1) + np.arange(length)
    elif positions.shape != (batch_size, length):
        raise UndefinedBehaviorError(f"position_ids has shape {positions.shape}, not {(batch_size, length)}")
    _check_positions(positions, cos)
    columns = np.s_[:, : rotary_embedding_dim // 2 or None]
    return attention.rotary_embedding(
        x, cos[columns], sin[columns], positions, interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // (2 * cos.shape[1]), rotary_embedding_dim=rotary_embedding_dim,
    )  # fmt: skip


@op("MRotaryEmbedding", domain=CONTRIB_DOMAIN)
def multimodal_rotary_embedding(
    x: FloatInterval, positions: Array, cos: FloatInterval, sin: FloatInterval, *, mrope_section: Ints,
    mrope_layout: int = 0, interleaved: int = 0, num_heads: int = 0, rotary_embedding_dim: int = 0, scale: float = 1,
    is_packed_batching: int = 0,
) -> FloatInterval:  # fmt: skip
    reject_unimplemented(scale=scale != 1, is_packed_batching=is_packed_batching, mrope_layout=mrope_layout > 1)
    _check_positions(positions, cos)
    # Each column of the caches takes its position from one of three streams: time, height and width.
    columns, streams = np.arange(sum(mrope_section)), np.repeat(range(3), mrope_section)
    if mrope_layout:
        streams = np.where(columns // 3 < np.array(mrope_section)[columns % 3], columns % 3, 0)
    indices = np.moveaxis(positions[streams], 0, -1), columns
    return attention.rotary_embedding(
        x, cos[indices], sin[indices], interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // (2 * cos.shape[1]), rotary_embedding_dim=rotary_embedding_dim,
    )  # fmt: skip


def count_resident_rows(length: int, capacity: int, window_size: int) -> int:
    """Return how many of `length` positions a sliding-window cache holds. It evicts them in blocks."""
    block_size = capacity - window_size + 1
    return length + block_size * (min(capacity - length, 0) // block_size)


def _get_start_positions(lengths: Array, total_length: int, query_shape: tuple[int, ...], is_windowed: int) -> Array:
    """Return the position of each sequence's first query. A first prompt starts at 0, and may be padded."""
    batch_size, _, query_count, _ = query_shape
    if lengths.size != batch_size or ((lengths < 1) | (lengths > total_length)).any():
        raise UndefinedBehaviorError(f"seqlens_k must have {batch_size} values in [0, {total_length})")
    if query_count == total_length and not is_windowed:
        return np.zeros_like(lengths)
    if (lengths < query_count).any():
        raise UndefinedBehaviorError(f"seqlens_k is too small for {query_count} queries")
    if 1 < query_count < total_length and batch_size > 1:
        raise UndefinedBehaviorError("several queries after a past require a batch size of 1")
    return lengths - query_count


def _read_cache(
    cache: IntervalTensor | None, cache_format: CacheFormat | None, query: FloatInterval
) -> FloatInterval | None:
    return cache_format.decode(cache, query.dtype) if cache and cache_format else cast("FloatInterval | None", cache)


def _read_new_rows(x: FloatInterval, cache_format: CacheFormat | None, is_first_prompt: bool) -> FloatInterval:
    """Return the new keys or values `x` as they are attended. A first prompt need not read them from the cache."""
    return cache_format.round_trip(x).extend_bounds(x, is_first_prompt) if cache_format else x


@op("GroupQueryAttention", domain=CONTRIB_DOMAIN)
def group_query_attention(
    query: FloatInterval, key: FloatInterval | None, value: FloatInterval | None, k_cache: IntervalTensor | None,
    v_cache: IntervalTensor | None, last_positions: Array, total_length: int, cos: FloatInterval | None = None,
    sin: FloatInterval | None = None, positions: Array | None = None, bias: FloatInterval | None = None,
    head_sink: FloatInterval | None = None, k_scale: FloatInterval | None = None, v_scale: FloatInterval | None = None,
    q_norm_weight: FloatInterval | None = None, k_norm_weight: FloatInterval | None = None,
    query_seqlens: IntervalTensor | None = None, *, num_heads: int, kv_num_heads: int, causal: int,
    local_window_size: int, sliding_window_cache: int, smooth_softmax: int, qk_output: int, qk_norm_epsilon: float,
    k_quant_type: str, v_quant_type: str, kv_cache_bit_width: int = 0, do_rotary: int = 0, rotary_interleaved: int = 0,
    scale: float = 0, softcap: float = 0,
) -> tuple[IntervalTensor, ...]:  # fmt: skip
    reject_unimplemented(query_seqlens=query_seqlens, qk_output=qk_output and sliding_window_cache)
    k_format = get_cache_format(k_quant_type, kv_cache_bit_width, k_scale, k_cache, query.dtype)
    v_format = get_cache_format(v_quant_type, kv_cache_bit_width, v_scale, v_cache, query.dtype)
    past_key, past_value = _read_cache(k_cache, k_format, query), _read_cache(v_cache, v_format, query)
    if local_window_size == 0 or (local_window_size > 0 and not causal):
        raise UndefinedBehaviorError(f"local_window_size {local_window_size} is invalid for causal={causal}")
    head_counts = num_heads, kv_num_heads, kv_num_heads
    sizes = [query.shape[-1] // sum(head_counts) * count for count in head_counts]
    operands = [query, key, value] if key and value else split_projection(query, sizes)
    q, k, v = map(to_heads, operands, head_counts, strict=True)
    (batch_size, _, query_count, _), new_count = q.shape, k.shape[2]
    lengths = last_positions.reshape(-1).astype(np.int64) + 1
    starts = _get_start_positions(lengths, total_length, q.shape, sliding_window_cache)
    capacity = past_key.shape[2] if past_key else 0
    if sliding_window_cache:
        is_consistent = 0 < local_window_size <= capacity and new_count == query_count
    else:
        # The past is a buffer with room for the new rows, or has exactly the earlier ones.
        is_consistent = new_count in (0, query_count) and (
            total_length <= capacity or total_length == capacity + new_count
        )
    if not is_consistent or (bias and bias.shape[2:] != (query_count, total_length)):
        raise UndefinedBehaviorError(f"total_sequence_length {total_length} does not match the operands' shapes")

    if q_norm_weight and k_norm_weight:
        q, k = (
            rms_normalization(x, weight, axis=-1, epsilon=qk_norm_epsilon, stash_type=TensorProto.FLOAT)
            for x, weight in ((q, q_norm_weight), (k, k_norm_weight))
        )
    elif q_norm_weight or k_norm_weight:
        raise UndefinedBehaviorError("q_norm_weight and k_norm_weight must both be present or both be absent")
    if do_rotary:
        if not (cos and sin):
            raise UndefinedBehaviorError("do_rotary requires cos_cache and sin_cache")
        if positions is None:
            positions = starts[:, None] + np.arange(query_count)
        elif query_count == total_length:
            positions = positions.reshape(-1)[:1]
        rotate = functools.partial(
            rotary_embedding, interleaved=rotary_interleaved, rotary_embedding_dim=2 * cos.shape[1]
        )
        q, k = rotate(q, positions, cos, sin), rotate(k, positions, cos, sin) if new_count else k
    k, v = (_read_new_rows(x, form, query_count == total_length) for x, form in ((k, k_format), (v, v_format)))
    sink = head_sink or (q.make_constant(np.zeros(num_heads)) if smooth_softmax == 1 else None)
    bias = bias and bias.expand((batch_size, *bias.shape[1:]))

    def count_rows(length: int) -> int:
        return count_resident_rows(length, capacity, local_window_size) if sliding_window_cache else length

    def compute_sequence(index: int, start: int, length: int) -> list[FloatInterval]:
        """Return the outputs of one sequence. They never depend on its padding, which may hold anything."""
        entry, cached_count = np.s_[index : index + 1], count_rows(start) if new_count else length
        keys, values = (
            concat_optional(past and past[entry, :, :cached_count], x[entry, :, : length - start], 2)
            for past, x in ((past_key, k), (past_value, v))
        )
        queries, key_count = q[entry, :, : length - start], keys.shape[2]
        score_shape = length - start, key_count
        window = local_window_size - 1 if local_window_size > 0 else -1
        is_visible = make_window_mask(score_shape, key_count - (length - start), causal, window, -1)
        y, qk = compute_attention(
            (queries, keys, values), is_visible, bias and bias[entry, :, : length - start, length - key_count : length],
            scale, softcap, sink, PROBABILITIES if qk_output == 2 else SCORES,
        )  # fmt: skip
        present_length = capacity if sliding_window_cache else max(capacity, total_length)
        present = (pad_unspecified(x[:, :, -count_rows(length) :], present_length, 2) for x in (keys, values))
        outputs = [from_heads(pad_unspecified(y, query_count, 2)), *present]
        return (
            [*outputs, pad_unspecified(pad_unspecified(qk, query_count, 2), total_length, 3)] if qk_output else outputs
        )

    sequences = map(compute_sequence, range(batch_size), starts.tolist(), lengths.tolist(), strict=True)
    y, keys, values, *qk = (concat_intervals(list(parts), 0) for parts in zip(*sequences, strict=True))
    return y, k_format.encode(keys) if k_format else keys, v_format.encode(values) if v_format else values, *qk

"""Attention on a batch whose padding is removed, and the operators that remove and restore it."""

import itertools

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.accumulation import matmul
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.ops.contrib.attention import make_heads
from onnx_cases.oracle.ops.contrib.attention_core import (
    DEFAULT_MASK_FILTER_VALUE,
    compute_attention,
    concat_intervals,
    from_heads,
    reject_unimplemented,
    split_projection,
)
from onnx_cases.oracle.registry import Ints, op
from onnx_cases.oracle.values import make_interval, make_zero


def compute_token_offsets(lengths: Array, max_length: int) -> Array:
    """Return the flat indices of the tokens of sequences of `lengths`, followed by those of their padding."""
    if ((lengths < 0) | (lengths > max_length)).any():
        raise UndefinedBehaviorError(f"a sequence length is outside [0, {max_length}]")
    is_padding = np.arange(max_length) >= lengths[:, None]
    return np.argsort(is_padding, axis=None, kind="stable").reshape(is_padding.shape)


@op("RemovePadding", domain=CONTRIB_DOMAIN)
def remove_padding(x: IntervalTensor, lengths: Array) -> tuple[IntervalTensor, ...]:
    offsets = compute_token_offsets(lengths, x.shape[1])
    tokens = x.reshape([offsets.size, x.shape[2]])[offsets.reshape(-1)[: lengths.sum()]]
    indices = offsets, np.cumsum([0, *lengths]), lengths.max(keepdims=True)
    return tokens, *(make_interval(array.astype(dtypes.INT32)) for array in indices)


@op("RestorePadding", domain=CONTRIB_DOMAIN)
def restore_padding(tokens: IntervalTensor, offsets: Array) -> IntervalTensor:
    if not np.array_equal(np.sort(offsets, axis=None), np.arange(offsets.size)):
        raise UndefinedBehaviorError("token_offset is not a permutation")
    padding = make_zero(tokens).expand((offsets.size - tokens.shape[0], tokens.shape[1]))
    rows = tokens.concatenate([padding], 0)
    return rows[np.argsort(offsets, axis=None).reshape(offsets.shape)]


@op("PackedMultiHeadAttention", domain=CONTRIB_DOMAIN)
def packed_multi_head_attention(
    query: FloatInterval, key: FloatInterval | None, value: FloatInterval | None, bias: FloatInterval | None,
    offsets: Array, boundaries: Array, attention_bias: FloatInterval | None = None, *, num_heads: int,
    scale: float = 0, mask_filter_value: float = DEFAULT_MASK_FILTER_VALUE,
) -> FloatInterval:  # fmt: skip
    reject_unimplemented(mask_filter_value=mask_filter_value > DEFAULT_MASK_FILTER_VALUE)
    expected_offsets = compute_token_offsets(np.diff(boundaries), offsets.shape[1])
    if (boundaries[0], boundaries[-1]) != (0, query.shape[0]) or not np.array_equal(offsets, expected_offsets):
        raise UndefinedBehaviorError("token_offset and cumulative_sequence_length do not describe the tokens")
    q, k, v = make_heads(query[None], key and key[None], value and value[None], bias, num_heads)
    biases = attention_bias and attention_bias.expand((len(offsets), *attention_bias.shape[1:]))
    results = []
    for index, (start, end) in enumerate(itertools.pairwise(boundaries)):
        heads = q[:, :, start:end], k[:, :, start:end], v[:, :, start:end]
        sequence_bias = biases and biases[index, :, : end - start, : end - start]
        results.append(compute_attention(heads, np.asarray(True), sequence_bias, scale)[0])
    return from_heads(concat_intervals(results, 2))[0]


@op("PackedAttention", domain=CONTRIB_DOMAIN)
def packed_attention(
    x: FloatInterval, weights: FloatInterval, bias: FloatInterval, offsets: Array, boundaries: Array,
    attention_bias: FloatInterval | None = None, *, num_heads: int, qkv_hidden_sizes: Ints | None = None,
    scale: float = 0,
) -> FloatInterval:  # fmt: skip
    q, k, v = split_projection(matmul(x, weights, bias), qkv_hidden_sizes)
    return packed_multi_head_attention(
        q, k, v, None, offsets, boundaries, attention_bias, num_heads=num_heads, scale=scale
    )

"""What ONNX Runtime's attention operators share: masks, caches and the product of ONNX's Attention."""

from typing import NamedTuple

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import UNSTABLE
from onnx_cases.oracle.ops import attention
from onnx_cases.oracle.ops.attention import concat_optional, join_heads, split_heads

DEFAULT_MASK_FILTER_VALUE = -10_000.0
# Values of `qk_matmul_output_mode` in ONNX's Attention.
SCORES, PROBABILITIES = 2, 3

type Heads = tuple[FloatInterval, FloatInterval, FloatInterval]
"""Query, key and value, each [batch, head, time, size]."""


class PaddingMask(NamedTuple):
    """An integer mask in any of its encodings, and the value that is added to the score of a masked key."""

    encoded: Array | None
    filter_value: float


def reject_unimplemented(**arguments: object) -> None:
    """Raise OracleUnsupportedError if any of `arguments`, which are inputs or attributes, is true."""
    for name, argument in arguments.items():
        if argument:
            raise OracleUnsupportedError(f"the oracle does not support this value of {name}")


def to_heads(x: FloatInterval, head_count: int) -> FloatInterval:
    """Rearrange `x` from [batch, time, head_count * size] to [batch, head_count, time, size]."""
    if x.rank != 3:
        raise UndefinedBehaviorError(f"expected [batch, time, hidden], not shape {x.shape}")
    return split_heads(x, head_count).transpose(0, 2, 1, 3)


def from_heads(x: FloatInterval) -> FloatInterval:
    """The inverse of `to_heads`."""
    return join_heads(x.transpose(0, 2, 1, 3))


def split_projection(x: FloatInterval, sizes: list[int] | None = None) -> list[FloatInterval]:
    """Split the last axis of `x` into query, key and value of `sizes`, by default equal."""
    sizes = sizes or [x.shape[-1] // 3] * 3
    if len(sizes) != 3 or sum(sizes) != x.shape[-1]:
        raise UndefinedBehaviorError(f"the hidden sizes {sizes} do not add up to {x.shape[-1]}")
    return [x[..., end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def concat_intervals(parts: list[FloatInterval], axis: int) -> FloatInterval:
    """Concatenate `parts` along `axis`."""
    return parts[0].concatenate(parts[1:], axis)


def pad_unspecified(x: FloatInterval, length: int, axis: int) -> FloatInterval:
    """Extend `x` along `axis` to `length`, with unspecified elements."""
    if length == x.shape[axis]:
        return x
    padding = x.make_constant(np.zeros((*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :])))
    return concat_optional(x, padding.mark_undefined(True), axis)


def compute_attention(
    heads: Heads, is_visible: Array, bias: FloatInterval | None, scale: float, softcap: float = 0,
    sink: FloatInterval | None = None, qk_mode: int = SCORES,
) -> tuple[FloatInterval, FloatInterval]:  # fmt: skip
    """Return the output [batch, head, time, size], and the scores or probabilities that `qk_mode` selects.

    `is_visible` and `bias` broadcast to the scores. A `scale` of 0 is the default. Each head's `sink` is the score of
    one more key, whose value is 0.
    """
    q, k, v = heads
    if q.shape[0] != k.shape[0] or k.shape[:3] != v.shape[:3]:
        raise UndefinedBehaviorError(f"the shapes of query, key and value differ: {q.shape}, {k.shape}, {v.shape}")
    score_shape = (*q.shape[:3], k.shape[2])
    bias = (bias or q.make_constant(0)).expand(score_shape).replace_where(~is_visible, q.make_constant(-np.inf))
    has_no_key = (bias.value <= DEFAULT_MASK_FILTER_VALUE).all(-1, keepdims=True)
    if sink:
        bias = concat_optional(bias, sink[:, None, None].expand((*score_shape[:3], 1)), 3)
        k, v = (concat_optional(x, x.make_constant(np.zeros((*x.shape[:2], 1, x.shape[3]))), 2) for x in (k, v))
    y, _, _, qk = attention.attention(
        q, k, v, bias, is_causal=0, qk_matmul_output_mode=qk_mode, scale=scale or None, softcap=softcap, version=23
    )
    if q.tracks_bounds and (may_overflow := _find_unscaled_overflows(q, k)).any():
        y, qk = y.mark_undefined(may_overflow, UNSTABLE), qk.mark_undefined(may_overflow, UNSTABLE)
    # Kernels write 0, the lowest number or -inf as the score of an invisible key.
    is_unspecified = ~is_visible if qk_mode == SCORES else has_no_key
    return y.mark_undefined(has_no_key), qk[..., : score_shape[3]].mark_undefined(is_unspecified)


def _find_unscaled_overflows(q: FloatInterval, k: FloatInterval) -> Array:
    """Return the queries with a product that may overflow, if a kernel applies the scale afterwards."""
    max_keys = k.get_magnitude().max(2, keepdims=True, initial=0).repeat(q.shape[1] // k.shape[1], 1)
    return np.asarray((q.get_magnitude() * max_keys).sum(-1, keepdims=True) > q.precision.max_finite)


def decode_mask(mask: Array, batch_size: int, query_count: int, key_count: int) -> Array:
    """Return whether each key is attended, in a shape that broadcasts to the scores."""
    positions = np.arange(key_count)
    if mask.shape in ((batch_size,), (2 * batch_size,)):
        if ((mask < 0) | (mask > key_count)).any():
            raise UndefinedBehaviorError(f"a mask index is outside [0, {key_count}]")
        ends, starts = mask[:batch_size, None], mask[batch_size:, None] if mask.size > batch_size else 0
        return np.asarray((positions < ends) & (positions >= starts))[:, None, None]
    if mask.ndim == 1:
        raise OracleUnsupportedError(f"the oracle does not support a mask of shape {mask.shape}")
    if not np.isin(mask, (0, 1)).all():
        raise UndefinedBehaviorError("a mask has a value other than 0 and 1")
    if mask.ndim == 4:
        return np.asarray(mask[:, :, key_count - query_count : key_count, :key_count] == 1)
    if mask.shape not in ((batch_size, key_count), (batch_size, query_count, key_count)):
        # Attention broadcasts a mask with one column, which its documentation does not mention.
        error_type = OracleUnsupportedError if mask.shape[1:] == (1,) else UndefinedBehaviorError
        raise error_type(f"the mask's shape {mask.shape} does not match {key_count} keys")
    return np.asarray(mask.reshape(batch_size, 1, -1, key_count) == 1)


def compute_cached_attention(
    heads: Heads, past: tuple[FloatInterval | None, FloatInterval | None], mask: PaddingMask,
    bias: FloatInterval | None, scale: float, is_causal: int, past_length: int | None = None,
    beams: Array | None = None,
) -> tuple[FloatInterval, FloatInterval, FloatInterval, FloatInterval]:  # fmt: skip
    """Return the outputs of MultiHeadAttention: the result, the present key and value, and the scores.

    With `past_length`, each of `past` is a buffer that holds that many rows. `beams` is the cache indirection.
    """
    (q, *new), (past_key, past_value) = heads, past
    if (past_key is None) != (past_value is None):
        raise UndefinedBehaviorError("past_key and past_value must both be present or both be absent")
    is_buffer = past_key is not None and past_length is not None
    if past_key and is_buffer and not 0 <= (past_length or 0) <= past_key.shape[2] - new[0].shape[2]:
        raise UndefinedBehaviorError(f"past_sequence_length {past_length} does not fit in the buffer")
    cached = [x and x[:, :, :past_length] for x in past]
    present = [concat_optional(old, x, 2) for old, x in zip(cached, new, strict=True)]
    k, v = present
    if beams is not None:
        k, v = (concat_optional(old and _select_beams(old, beams), x, 2) for old, x in zip(cached, new, strict=True))
    if past_key and is_buffer:
        present = [pad_unspecified(x, past_key.shape[2], 2) for x in present]

    (batch_size, _, query_count, _), key_count = q.shape, k.shape[2]
    is_visible = attention.make_window_mask((query_count, key_count), key_count - query_count, is_causal, -1, -1)
    # Kernels align the causal mask differently if the new keys are not as many as the queries.
    is_unspecified = np.asarray(bool(is_causal) and new[0].shape[2] != query_count)
    is_attended = np.asarray(True)
    if mask.encoded is not None:
        is_attended = decode_mask(mask.encoded, batch_size, query_count, key_count)
        is_unspecified = is_unspecified | ~(is_attended & is_visible).any(-1, keepdims=True)
        padding = q.coerce_operand(np.where(is_attended, 0, mask.filter_value))
        bias = bias + padding if bias else padding
    y, scores = compute_attention((q, k, v), is_visible, bias, scale)
    scores = scores.mark_undefined(is_unspecified | ~is_attended)
    return from_heads(y.mark_undefined(is_unspecified)), present[0], present[1], scores


def _select_beams(cache: FloatInterval, beams: Array) -> FloatInterval:
    """Take each row of `cache` from the beam that `beams` [batch, beam, time] names."""
    (batch_size, beam_count, _), length = beams.shape, cache.shape[2]
    if ((beams[..., :length] < 0) | (beams[..., :length] >= beam_count)).any():
        raise UndefinedBehaviorError(f"cache_indirection has a beam outside [0, {beam_count})")
    sources = beams[..., :length] + np.arange(batch_size)[:, None, None] * beam_count
    indices = sources.reshape(cache.shape[0], 1, length, 1)
    return cache.move_elements(lambda array: np.take_along_axis(array, indices, 0))

"""GroupQueryAttention in each phase of decoding, and the rotary embeddings."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.contrib.attention import (
    draw_activations,
    draw_query,
    draw_scale,
    draw_score_bias,
    draw_sequence_length,
)
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require


class _Phase(NamedTuple):
    query_count: int
    lengths: list[int]
    """For each sequence, its past and new tokens without padding."""


def _draw_phase(n: Node) -> _Phase:
    """Draw a first prompt, a later prompt or a decoding step. Half of the batches have unequal lengths."""
    name, length = n.pick("prompt", "prompt", "later prompt", "step", "step"), draw_sequence_length(n)
    if name == "later prompt":
        return _Phase(length, [length + draw_sequence_length(n)])
    total = length + (name == "step")
    min_length = n.pick(total, total, 1, (total + 1) // 2)
    lengths = n.permute([total, *(n.draw_int(min_length, total) for _ in range(n.pick(0, 1, 1, 2)))])
    return _Phase(length if name == "prompt" else 1, lengths)


def _draw_rotary_caches(n: Node, row_count: int, column_count: int) -> dict[str, Any]:
    return {name: n.draw_tensor((row_count, column_count), low=-1, high=1) for name in ("cos_cache", "sin_cache")}


def _draw_rotary_arguments(n: Node, phase: _Phase, head_size: int) -> dict[str, Any]:
    # ONNX Runtime's kernels rotate multiples of 16 elements.
    if head_size % 16 or n.draw_bool(0.3):
        return {"do_rotary": n.pick(None, 0)}
    (query_count, lengths), spare_count = phase, n.pick(0, 1, 9)
    row_count = max(lengths) + spare_count
    if query_count == max(lengths):
        positions = np.tile(np.arange(query_count) + n.draw_int(0, spare_count), (len(lengths), 1))
    else:
        positions = values.draw_indices(n, len(lengths) * query_count, row_count).reshape(-1, query_count)
    return _draw_rotary_caches(n, row_count, n.pick(head_size // 2, 8 * n.draw_int(1, head_size // 16))) | {
        "do_rotary": 1,
        "rotary_interleaved": n.draw_flag(),
        "position_ids": n.draw_optional(n.g.make_value(positions, dtypes.INT64, 0.2), 0.3),
    }


def _draw_quantized_cache(n: Node, shape: tuple[int, int, int, int], is_aligned: bool) -> dict[str, Any]:
    """Draw a past of `shape` in 8 or 4 bits. With `is_aligned`, ONNX Runtime needs rows of a multiple of 16 bytes."""
    bit_width, quant_type = n.pick(8, 8, 4), n.pick("PER_TENSOR", "PER_CHANNEL")
    row_bytes, dtype = shape[3] * bit_width // 8, dtypes.INT8 if bit_width == 8 else dtypes.UINT8
    require(not (is_aligned and row_bytes % 16))
    arguments: dict[str, Any] = {
        "kv_cache_bit_width": bit_width,
        "k_quant_type": quant_type,
        "v_quant_type": quant_type,
    }
    scale_shape = (1,) if quant_type == "PER_TENSOR" else (1, shape[1], 1, shape[3])
    for past_name, scale_name in (("past_key", "k_scale"), ("past_value", "v_scale")):
        scales = (values.draw_uniform(n, math.prod(scale_shape)) + 0.9) * 4 / 2**bit_width
        codes = values.draw_indices(n, math.prod(shape[:3]) * row_bytes, 256).astype(dtype)
        arguments[past_name] = n.g.make_value(codes.reshape(*shape[:3], row_bytes), p_constant=0.1)
        arguments[scale_name] = n.g.make_value(scales.reshape(scale_shape), dtypes.FLOAT32, 0.8)
    return arguments


@generates("com.microsoft.GroupQueryAttention", cases=500)
def group_query_attention(n: Node) -> Sequence[Value]:
    query_count, lengths = phase = _draw_phase(n)
    batch, total = len(lengths), max(lengths)
    heads, size = n.pick(1, 2, 2, 3, 4, 6), n.pick(8, 8, 16, 16, 16, 24, 32, 32, 48, 64, 80, 128)
    kv_heads, is_causal = n.draw_divisor(heads), n.pick(*[None] * 9, 1, 0)
    window = None if is_causal == 0 else n.pick(None, None, None, -1, 1, 2, n.draw_int(1, total + 1))
    cache = n.pick(*["exact"] * 8, *["buffer"] * 4, "shared", *["window"] * 3 * ((window or 0) > 0))
    capacity = {
        "exact": total - query_count,
        "buffer": total + n.pick(0, 1, 4),
        "shared": total,
        "window": (window or 0) + n.pick(0, 0, 1, 3),
    }[cache]
    arguments = _draw_rotary_arguments(n, phase, size)
    if n.draw_bool(0.15):
        arguments |= _draw_quantized_cache(n, (batch, kv_heads, capacity, size), is_aligned=cache == "window")
    elif capacity or n.draw_bool():
        arguments |= {name: draw_activations(n, batch, kv_heads, capacity, size) for name in ("past_key", "past_value")}
    if cache != "shared" and n.draw_bool(0.3):
        operands = [draw_query(n, batch, query_count, (heads + 2 * kv_heads) * size)]
    else:
        shape = batch, query_count * (cache != "shared"), kv_heads * size
        operands = [draw_query(n, batch, query_count, heads * size), *(draw_activations(n, *shape) for _ in range(2))]
    if n.draw_bool(0.02):
        arguments |= {name: draw_activations(n, size) for name in ("q_norm_weight", "k_norm_weight")}
    qk_output = None if cache == "window" else n.pick(*[None] * 8, 1, 2)
    requires_present = cache == "window" or "k_scale" in arguments
    return n(
        *operands, **arguments, seqlens_k=n.g.make_value(np.array(lengths) - 1, dtypes.INT32, 0.2),
        total_sequence_length=n.g.make_value(n.pick(total, [total]), dtypes.INT32, 0.3),
        attention_bias=draw_score_bias(n, batch, heads, query_count, total),
        head_sink=n.draw_optional(draw_activations(n, heads), 0.15), num_heads=heads, kv_num_heads=kv_heads,
        causal=is_causal, local_window_size=window, sliding_window_cache=1 if cache == "window" else None,
        scale=draw_scale(n), softcap=n.pick(None, None, None, None, 0.0, 0.5, 30.0),
        smooth_softmax=n.pick(*[None] * 6, 0, 1), qk_output=qk_output,
        outputs=4 if qk_output else 3 if requires_present or n.draw_bool(0.93) else 1,
    )  # fmt: skip


@generates("com.microsoft.RotaryEmbedding", cases=120)
def rotary_embedding(n: Node) -> Sequence[Value]:
    batch, heads, length = n.pick(1, 1, 2, 3), n.pick(1, 2, 3, 4), draw_sequence_length(n)
    size = n.pick(2, 4, 6, 8, 16, 18, 32, 34, 64, 80, 128)
    x = n.draw_input(shape=n.pick((batch, length, heads * size), (batch, heads, length, size)))
    rotary_size, row_count = n.pick(None, 0, size, 2 * n.draw_int(1, size // 2)), length + n.pick(0, 1, n.draw_size())
    if is_offset := n.draw_bool(0.3):
        positions = np.array([n.draw_int(0, row_count - length)])
    else:
        positions = values.draw_indices(n, batch * length, row_count).reshape(batch, length)
    # A partial rotation may have caches as wide as a full one.
    caches = _draw_rotary_caches(n, row_count, (size if n.draw_bool(0.1) else rotary_size or size) // 2)
    return n(
        x, position_ids=positions, **caches, interleaved=n.draw_flag(), rotary_embedding_dim=rotary_size,
        num_heads=n.draw_optional(heads, 1 if rotary_size else 0.5), scale=n.draw_optional(1.0, 0.1),
        is_packed_batching=None if is_offset else n.pick(None, None, None, 0, 1),
    )  # fmt: skip


@generates("com.microsoft.MRotaryEmbedding", cases=40)
def multimodal_rotary_embedding(n: Node) -> Sequence[Value]:
    batch, heads, length, size = n.pick(1, 2), n.pick(1, 2, 3), n.pick(1, 2, 5), n.pick(6, 8, 16, 34, 64)
    x = n.draw_input(shape=n.pick((batch, length, heads * size), (batch, heads, length, size)))
    rotary_size, row_count = n.pick(None, 2 * n.draw_int(1, size // 2)), length + n.draw_size()
    column_count = (rotary_size or size) // 2
    height, width = (n.draw_int(0, column_count // 3) for _ in range(2))
    return n(
        x, position_ids=values.draw_indices(n, 3 * batch * length, row_count).reshape(3, batch, length),
        **_draw_rotary_caches(n, row_count, column_count), mrope_section=[column_count - height - width, height, width],
        mrope_layout=n.draw_flag(), interleaved=n.draw_flag(), rotary_embedding_dim=rotary_size,
        num_heads=n.draw_optional(heads, 1 if rotary_size or x.rank == 3 else 0.5),
    )  # fmt: skip

"""Attention, QAttention, MultiHeadAttention, and their decoder-masked and packed forms."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.recurrent import draw_scaled_weights
from onnx_cases.generate.operand import Value
from onnx_cases.oracle.ops.contrib.packed_attention import compute_token_offsets


class _Sizes(NamedTuple):
    batch: int
    heads: int
    queries: int
    head_size: int

    @property
    def hidden(self) -> int:
        return self.heads * self.head_size


def draw_sequence_length(n: Node) -> int:
    """Draw a length. A few exceed the tiles of flash attention."""
    return (
        n.pick(129, 257, 300)
        if n.draw_bool(0.3 if n.is_large else 0.01)
        else n.pick(1, 2, 3, 4, 5, min(n.draw_size(), 65))
    )


def draw_activations(n: Node, *shape: int, dtype: DType | None = None) -> Value:
    """Draw a tensor that is usually small enough not to saturate a softmax."""
    bound = n.pick(1, 2, 2, 2, 2, 2, 2, None)
    return n.draw_tensor(shape, dtype, bound and -bound, bound)


def draw_query(n: Node, *shape: int) -> Value:
    """Draw the first operand, which is rarely a constant."""
    return n.draw_input(shape=shape, low=-2, high=2)


def draw_score_bias(n: Node, batch: int, heads: int, queries: int, keys: int) -> Value | None:
    """Draw `attention_bias`, or None. Some are additive masks that leave each query its first key."""
    if n.draw_bool(0.65):
        return None
    shape = n.pick(batch, 1), n.pick(heads, 1), queries, keys
    bias = values.draw_array(n, n.dtype, shape, "ordinary", -2, 2)
    if n.draw_bool(0.3):
        is_masked = values.draw_uniform(n, bias.size).reshape(shape) < 0.3
        bias[is_masked & (np.arange(keys) > 0)] = n.pick(-np.inf, -10_000, -dtypes.get_max_finite(n.dtype))
    return n.g.make_value(bias, p_constant=0.3)


def draw_scale(n: Node) -> float | None:
    """Draw the attribute `scale`, for which 0 also means the default."""
    return n.pick(None, None, None, 0.0, 0.01, 0.25, 1.0)


def _draw_sizes(n: Node, queries: int | None = None) -> _Sizes:
    head_size = n.pick(1, 2, 3, 4, 8, 8, 16, 17, 32, 64)
    return _Sizes(n.pick(1, 1, 2, 3), n.pick(1, 2, 2, 3, 4), queries or draw_sequence_length(n), head_size)


def _draw_mask(n: Node, sizes: _Sizes, keys: int, *encodings: str) -> tuple[Value | None, float | None]:
    """Draw a padding mask in one of `encodings`, or None, and its `mask_filter_value`."""
    if n.draw_bool(0.4):
        return None, None
    encoding, filter_values = n.pick_from(encodings), [None, None, None, -30_000.0, -65_504.0]
    mask: Array = values.draw_indices(n, sizes.batch, keys) + 1
    if encoding == "ranges":
        mask = np.array([*mask, *(n.draw_int(0, end - 1) for end in mask)])
    elif encoding != "lengths":
        shape = (sizes.batch, keys) if encoding == "keys" else (sizes.batch, sizes.queries, keys)
        mask = values.draw_uniform(n, math.prod(shape)).reshape(shape) < n.pick(0.5, 0.8)
        mask[..., n.pick(0, 0, -1)] = True
        filter_values += [-2.0, -np.inf]
    return n.g.make_value(mask, dtypes.INT32, 0.2), n.pick_from(filter_values)


def _draw_projection(n: Node, sizes: _Sizes, v_hidden: int, *leading_sizes: int) -> tuple[Value, Value, Value]:
    """Draw the input, the merged weights and their bias."""
    width, columns = n.pick(sizes.hidden, n.draw_size()), 2 * sizes.hidden + v_hidden
    x = draw_query(n, *leading_sizes, width)
    return x, draw_scaled_weights(n, (width, columns), width), draw_activations(n, columns)


def _draw_beams(n: Node, batch: int, capacity: int) -> Value:
    beam_count = n.pick(batch, n.draw_divisor(batch))
    beams = values.draw_indices(n, batch * capacity, beam_count).reshape(-1, beam_count, capacity)
    return n.g.make_value(beams, dtypes.INT32, 0.2)


def _draw_stacked_past(n: Node, sizes: _Sizes, dtype: DType) -> tuple[Value | None, int]:
    """Draw the stacked past key and value, or None, and return it with the total length."""
    if n.draw_bool(0.6):
        return None, sizes.queries
    length = n.pick(0, *[draw_sequence_length(n)] * 4)
    past = draw_activations(n, 2, sizes.batch, sizes.heads, length, sizes.head_size, dtype=dtype)
    return past, length + sizes.queries


@generates("com.microsoft.Attention", cases=250)
def attention(n: Node) -> Sequence[Value]:
    sizes = _draw_sizes(n)
    past, keys = _draw_stacked_past(n, sizes, n.dtype)
    v_hidden = sizes.hidden if past or n.draw_bool(0.7) else sizes.heads * n.pick(1, 3, 8, 20)
    x, weights, bias = _draw_projection(n, sizes, v_hidden, sizes.batch, sizes.queries)
    mask, filter_value = _draw_mask(n, sizes, keys, "lengths", "ranges", "keys", "pairs")
    has_equal_sizes = v_hidden == sizes.hidden
    return n(
        x, weights, n.draw_optional(bias, 0.97), mask, past, None if past else draw_score_bias(n, *sizes[:3], keys),
        num_heads=sizes.heads, unidirectional=n.draw_flag(), scale=draw_scale(n), mask_filter_value=filter_value,
        qkv_hidden_sizes=n.draw_optional([sizes.hidden, sizes.hidden, v_hidden], 0.3 if has_equal_sizes else 1),
        outputs=2 if past or (has_equal_sizes and n.draw_bool(0.3)) else 1,
    )  # fmt: skip


@generates("com.microsoft.QAttention", cases=80)
def quantized_attention(n: Node) -> Sequence[Value]:
    sizes, dtype = _draw_sizes(n), n.bind_type("T3", n.pick(*[dtypes.FLOAT32] * 7, dtypes.FLOAT16))
    width, columns, weight_dtype = n.pick(sizes.hidden, n.draw_size()), 3 * sizes.hidden, n.resolve_type("T2")
    past, keys = _draw_stacked_past(n, sizes, dtype)
    mask, _ = _draw_mask(n, sizes, keys, "lengths", "ranges", "keys", "pairs")
    # Without VNNI, x86 saturates a sum of two uint8 by int8 products, so quantizers keep those weights in 7 bits.
    low, high = (-64, 63) if weight_dtype == dtypes.INT8 else (0, 255)
    weights = values.draw_indices(n, width * columns, high - low + 1).reshape(width, columns) + low
    parameter_shape = n.pick((), (1,), (columns,))
    scales = (values.draw_uniform(n, math.prod(parameter_shape)) + 0.5) / (128 * math.sqrt(width))
    return n(
        n.draw_input(shape=(sizes.batch, sizes.queries, width)), n.g.make_value(weights, weight_dtype, 0.7),
        draw_activations(n, columns, dtype=dtype), n.g.make_value(n.pick(0.004, 0.01, 2**-6), dtype, 0.3),
        n.g.make_value(scales.reshape(parameter_shape), dtype, 0.7), mask, n.draw_optional(n.draw_tensor(()), 0.8),
        n.draw_optional(n.draw_tensor(parameter_shape, weight_dtype, low, high), 0.8), past,
        num_heads=sizes.heads, unidirectional=n.draw_flag(), scale=draw_scale(n),
        outputs=2 if past else n.pick(1, 1, 2),
    )  # fmt: skip


def _draw_bias(n: Node, sizes: _Sizes, value_width: int, is_cached: bool) -> Value | None:
    """Draw the optional bias of the query, key and value. If the last two come from a cache, theirs is zero."""
    bias = n.draw_optional(draw_activations(n, 2 * sizes.hidden + value_width))
    if not (bias and is_cached) or bias.data is None:
        return bias
    data = bias.data.copy()
    data[sizes.hidden :] = 0
    return n.g.make_value(data, p_constant=bias.is_constant)


@generates("com.microsoft.MultiHeadAttention", cases=350)
def multi_head_attention(n: Node) -> Sequence[Value]:
    layout = n.pick(*["separate"] * 8, *["past"] * 5, *["buffer"] * 3, "cached", "cached", "packed kv", "packed qkv")
    batch, heads, queries, size = sizes = _draw_sizes(n, n.pick(1, None) if layout == "buffer" else None)
    is_causal = n.draw_flag()
    new_keys = queries if is_causal or layout in ("packed qkv", "buffer") else n.pick(queries, draw_sequence_length(n))
    v_size = n.pick(size, size, 1, 5, 24) if layout == "separate" else size
    shapes_by_layout: dict[str, list[Shape]] = {
        "cached": [(batch, queries, sizes.hidden), (batch, heads, new_keys, size), (batch, heads, new_keys, size)],
        "packed kv": [(batch, queries, sizes.hidden), (batch, new_keys, heads, 2, size)],
        "packed qkv": [(batch, queries, heads, 3, size)],
        "separate": [
            (batch, queries, heads * size),
            (batch, new_keys, heads * size),
            (batch, new_keys, heads * v_size),
        ],
    }
    shapes = shapes_by_layout.get(layout, shapes_by_layout["separate"])
    inputs: dict[str, Any] = {}
    keys, output_count = new_keys, n.pick(*[1] * 6, 2, 3, 3, 4, 4) if layout == "separate" else 1
    if layout in ("past", "buffer"):
        past_length = n.pick(0, *[draw_sequence_length(n)] * 4)
        keys, capacity, output_count = keys + past_length, past_length, n.pick(3, 3, 4)
        if layout == "buffer":
            capacity, inputs["past_sequence_length"] = keys + n.pick(0, 1, 3), [past_length]
            inputs["cache_indirection"] = _draw_beams(n, batch, capacity) if queries == 1 and n.draw_bool() else None
        elif n.draw_bool(0.12):
            output_count = n.pick(1, 2)
        inputs |= {name: draw_activations(n, batch, heads, capacity, size) for name in ("past_key", "past_value")}
    encodings = ["keys"] if inputs.get("cache_indirection") else ["lengths", "keys", "pairs"]
    mask, filter_value = _draw_mask(n, sizes, keys, *encodings)
    bias = None if layout == "packed kv" else _draw_bias(n, sizes, heads * v_size, layout == "cached")
    return n(
        draw_query(n, *shapes[0]), *(draw_activations(n, *shape) for shape in shapes[1:]), bias=bias,
        key_padding_mask=mask, attention_bias=draw_score_bias(n, batch, heads, queries, keys), **inputs,
        num_heads=heads, unidirectional=is_causal, scale=draw_scale(n), mask_filter_value=filter_value,
        outputs=output_count,
    )  # fmt: skip


def _draw_decoding_state(n: Node, sizes: _Sizes) -> tuple[int, dict[str, Any]]:
    """Return the capacity of a decoder-masked operator's buffer, and the arguments that describe its contents."""
    keys = n.pick(0, *[draw_sequence_length(n)] * 6) + 1
    capacity = keys + n.pick(0, 0, 1, 3)
    beams = n.draw_optional(_draw_beams(n, sizes.batch, capacity))
    mask, filter_value = _draw_mask(n, sizes, keys, "keys")
    return capacity, {
        "mask_index": mask, "mask_filter_value": filter_value, "attention_bias": draw_score_bias(n, *sizes[:3], keys),
        "past_sequence_length": [keys - 1], "beam_width": beams and [beams.shape[1]], "cache_indirection": beams,
        "past_present_share_buffer": 1,
    }  # fmt: skip


@generates("com.microsoft.DecoderMaskedMultiHeadAttention", cases=100)
def decoder_masked_multi_head_attention(n: Node) -> Sequence[Value]:
    sizes, has_qk = _draw_sizes(n, 1), n.draw_bool(0.3)
    if has_past := n.draw_bool(0.6):
        # Providers agree on the layout of past_key only if a key is one chunk of 16 bytes.
        sizes = sizes._replace(head_size=16 // n.dtype.itemsize)
        capacity, arguments = _draw_decoding_state(n, sizes)
        for name in ("past_key", "past_value"):
            arguments[name] = draw_activations(n, sizes.batch, sizes.heads, capacity, sizes.head_size)
        shape: Shape = sizes.batch, 1, sizes.hidden
    else:
        shape = sizes.batch, sizes.heads, draw_sequence_length(n), sizes.head_size
        mask, filter_value = _draw_mask(n, sizes, shape[2], "keys")
        arguments = {"mask_index": mask, "mask_filter_value": filter_value}
    return n(
        draw_query(n, sizes.batch, 1, sizes.hidden), draw_activations(n, *shape), draw_activations(n, *shape),
        bias=_draw_bias(n, sizes, sizes.hidden, not has_past), **arguments, num_heads=sizes.heads,
        scale=draw_scale(n), output_qk=1 if has_qk else None,
        outputs=[True, has_past, has_past, True] if has_qk else 1 + 2 * has_past,
    )  # fmt: skip


@generates("com.microsoft.DecoderMaskedSelfAttention", cases=15)
def decoder_masked_self_attention(n: Node) -> Sequence[Value]:
    sizes = _draw_sizes(n, 1)._replace(head_size=n.pick(32, 64))
    capacity, arguments = _draw_decoding_state(n, sizes)
    past = draw_activations(n, 2, sizes.batch, sizes.heads, capacity, sizes.head_size)
    return n(
        *_draw_projection(n, sizes, sizes.hidden, sizes.batch, 1), past=past, **arguments, num_heads=sizes.heads,
        scale=draw_scale(n), outputs=2,
    )  # fmt: skip


def _draw_packing(n: Node, sizes: _Sizes) -> tuple[int, dict[str, Any]]:
    """Return a token count, and the inputs that distribute the tokens over a padded batch."""
    lengths = values.draw_indices(n, sizes.batch, sizes.queries) + 1
    offsets, boundaries = compute_token_offsets(lengths, sizes.queries), np.cumsum([0, *lengths])
    return int(boundaries[-1]), {"token_offset": offsets, "cumulative_sequence_length": boundaries}


@generates("com.microsoft.PackedAttention", "com.microsoft.PackedMultiHeadAttention", cases=15)
def packed_attention(n: Node) -> Sequence[Value]:
    sizes = _draw_sizes(n)
    token_count, arguments = _draw_packing(n, sizes)
    operands: Sequence[Value]
    if n.has_parameter("weights"):
        operands = _draw_projection(n, sizes, sizes.hidden, token_count)
    elif n.draw_bool(0.3):
        operands = [draw_query(n, token_count, sizes.heads, 3, sizes.head_size)]
    else:
        operands = [draw_query(n, token_count, sizes.hidden) for _ in range(3)]
        arguments["bias"] = n.draw_optional(draw_activations(n, 3 * sizes.hidden))
    bias = draw_score_bias(n, *sizes[:3], sizes.queries)
    return n(*operands, **arguments, attention_bias=bias, num_heads=sizes.heads, scale=draw_scale(n))


@generates("com.microsoft.RemovePadding", cases=8)
def remove_padding(n: Node) -> Sequence[Value]:
    x = n.draw_input(3, 3, allow_empty=False)
    return n(x, sequence_token_count=values.draw_indices(n, x.shape[0], x.shape[1]) + 1, outputs=4)


@generates("com.microsoft.RestorePadding", cases=8)
def restore_padding(n: Node) -> Sequence[Value]:
    sizes = _draw_sizes(n)
    token_count, arguments = _draw_packing(n, sizes)
    return n(n.draw_input(shape=(token_count, sizes.hidden)), token_offset=arguments["token_offset"])

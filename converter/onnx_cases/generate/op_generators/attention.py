"""Attention, and the operators that surround it in a language model."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Shape
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.recurrent import draw_scaled_weights
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require


def _draw_length(n: Node) -> int:
    return n.pick(1, 1, 2, 3, 4, 5, min(n.draw_size(), 129))


def _draw_heads(n: Node, rank: int, is_even: bool = False) -> tuple[Value, Shape]:
    """Return the first operand and (batch, heads, length, head size). Rank 3 packs the heads."""
    if x := n.supplied:
        require(x.rank == rank and x.size)
        heads = n.draw_divisor(x.shape[2])
        return x, x.shape if rank == 4 else (x.shape[0], heads, x.shape[1], x.shape[2] // heads)
    size = n.pick(2, 4, 8, 8, 16, 34, 64) if is_even or n.draw_bool() else min(n.draw_size(), 65)
    sizes = n.pick(1, 1, 2, 3), n.pick(1, 2, 2, 3, 4, 6), _draw_length(n), size
    bound = n.pick(2, 2, 2, None)
    return n.draw_input(shape=_pack_heads(sizes, rank), low=bound and -bound, high=bound), sizes


def _pack_heads(sizes: Shape, rank: int) -> Shape:
    batch, heads, length, size = sizes
    return sizes if rank == 4 else (batch, length, heads * size)


def _draw_mask(n: Node, score_shape: Shape, min_keys: int) -> Value:
    """Draw a mask, which may hide entire rows. From version 24 it may have only `min_keys` keys."""
    key_count = n.draw_int(min_keys, score_shape[3]) if n.version >= 24 and n.draw_bool(0.2) else score_shape[3]
    rows = score_shape[2] if n.draw_bool(0.75) else 1
    shape: Shape = (*(n.pick(size, 1) for size in score_shape[:2]), rows, key_count)
    shape = shape[n.pick(0, 0, 0, 1, 2, 2, 2) :]
    is_attended = values.draw_uniform(n, math.prod(shape)).reshape(shape) < n.pick(0.9, 0.7, 0.4)
    if n.draw_bool(0.45):
        return n.g.make_value(is_attended, p_constant=0.3)
    bias = values.draw_array(n, n.dtype, shape, "ordinary", -2, 2) if n.draw_bool() else 0
    mask_value = n.pick(-np.inf, -np.inf, -10_000, -dtypes.get_max_finite(n.dtype), -1)
    return n.g.make_value(np.where(is_attended, bias, mask_value).astype(n.dtype), p_constant=0.3)


@generates("Attention", cases=450)
def attention(n: Node) -> Sequence[Value]:
    rank = n.supplied.rank if n.supplied else n.pick(3, 4, 4)
    require(rank in (3, 4))
    q, (batch, heads, queries, size) = _draw_heads(n, rank)
    kv_heads, keys = n.pick(heads, n.draw_divisor(heads)), n.pick(queries, _draw_length(n))
    width = n.pick(size, size, n.draw_size())
    v_dtype = n.resolve_type("T2") if n.draw_bool(0.02) else n.dtype
    k = n.draw_tensor(_pack_heads((batch, kv_heads, keys, size), rank), low=-2, high=2)
    v = n.draw_tensor(_pack_heads((batch, kv_heads, keys, width), rank), v_dtype)
    past_key = past_value = lengths = None
    if has_past := n.draw_bool(0.3):
        past_length = n.pick(0, _draw_length(n), _draw_length(n), _draw_length(n))
        past_key = n.draw_tensor((batch, kv_heads, past_length, size), low=-2, high=2)
        past_value = n.draw_tensor((batch, kv_heads, past_length, width), v_dtype)
        keys = keys + past_length
    elif n.has_parameter("nonpad_kv_seqlen") and n.draw_bool(0.3):
        lengths = [n.draw_int(n.pick(0, 1, 1, 1), keys) for _ in range(batch)]
    mask = _draw_mask(n, (batch, heads, queries, keys), max(1, *lengths or [1])) if n.draw_bool() else None
    causal, mode = n.draw_flag(), n.draw_optional(n.draw_int(0, 3), 0.35)
    outputs = [True, has_past, has_past, *[True] * (mode is not None or n.draw_bool(0.1))]
    return n(
        q, k, v, mask, past_key, past_value, nonpad_kv_seqlen=lengths, is_causal=causal,
        q_num_heads=heads if rank == 3 else None, kv_num_heads=kv_heads if rank == 3 else None,
        scale=n.pick(None, None, 0.01, 0.25, 1.0), softcap=n.pick(None, None, None, 0.0, 0.5, 30.0),
        softmax_precision=n.draw_optional(
            n.pick(dtypes.FLOAT32, n.dtype, n.resolve_type("T2")), 0.15
        ),
        left_window_size=n.pick(None, None, -1, 0, 1, 3), qk_matmul_output_mode=mode,
        right_window_size=n.pick(None, None, -1, 0, *[1, 2] * (not causal)),
        outputs=outputs if any(outputs[1:]) else 1,
    )  # fmt: skip


@generates("RotaryEmbedding", cases=120)
def rotary_embedding(n: Node) -> Sequence[Value]:
    rank = n.supplied.rank if n.supplied else n.pick(3, 4)
    require(rank in (3, 4))
    x, (batch, heads, length, size) = _draw_heads(n, rank, is_even=True)
    require(size % 2 == 0)
    rotary_dim = n.pick(None, 0, size, 2 * n.draw_int(1, size // 2))
    max_positions = n.draw_optional(n.pick(length, length + n.draw_size(), n.draw_size()), 0.7)
    cache_shape = (*([max_positions] if max_positions else [batch, length]), (rotary_dim or size) // 2)
    positions = max_positions and values.draw_indices(n, batch * length, max_positions).reshape(batch, length)
    return n(
        x, n.draw_tensor(cache_shape, low=-1, high=1), n.draw_tensor(cache_shape, low=-1, high=1),
        position_ids=positions, interleaved=n.draw_flag(), rotary_embedding_dim=rotary_dim,
        num_heads=n.draw_optional(heads, 1 if rank == 3 else 0.3),
    )  # fmt: skip


@generates("LinearAttention", cases=100)
def linear_attention(n: Node) -> Sequence[Value]:
    query, (batch, queries, length, size) = _draw_heads(n, 3)
    v_heads = queries * n.pick(1, 2, 3) if n.has_parameter("v_num_heads") and n.draw_bool(0.3) else None
    keys, width = queries if v_heads else n.draw_divisor(queries), min(n.draw_size(), 17)
    heads, rule = v_heads or keys, n.pick(None, "linear", "gated", "delta", "gated_delta")
    past = n.draw_tensor((batch, heads, size, width), n.pick(n.dtype, n.resolve_type("S")), -2, 2)
    decay = n.draw_tensor((batch, length, heads * n.pick(1, size)), low=-2, high=0)
    beta = n.draw_tensor((batch, length, n.pick(1, heads)), low=0, high=1)
    return n(
        query, draw_scaled_weights(n, (batch, length, keys * size), 4 * size),
        n.draw_tensor((batch, length, heads * width)), n.draw_optional(past),
        None if rule in ("linear", "delta") else decay,
        None if rule in ("linear", "gated") else beta,
        q_num_heads=queries, kv_num_heads=keys, v_num_heads=v_heads, update_rule=rule,
        scale=n.pick(None, 0.0, 0.3), chunk_size=n.pick(None, None, 1, 2, 16),
        outputs=n.pick(2, 3) if n.version >= 29 else 2,
    )  # fmt: skip


@generates("CausalConvWithState", cases=80)
def causal_conv_with_state(n: Node) -> Sequence[Value]:
    x, kernel_size = n.draw_input(3, 3), n.pick(1, 2, 3, 4, 4, 7)
    dilation = n.pick(None, 1, 2, 3) if n.has_parameter("dilation") else None
    past = n.draw_tensor((*x.shape[:2], (kernel_size - 1) * (dilation or 1)))
    return n(
        x, n.draw_tensor((x.shape[1], 1, kernel_size)),
        n.draw_optional(n.draw_tensor(x.shape[1:2])), n.draw_optional(past),
        activation=n.pick(None, "none", "silu", "swish"), dilation=dilation, outputs=2,
    )  # fmt: skip


@generates("GroupedMatMul", cases=80)
def grouped_matmul(n: Node) -> Sequence[Value]:
    x = n.draw_input(2, 2)
    groups = n.pick(1, 2, 3, 8)
    columns = n.draw_size()
    trans_b = n.draw_flag()
    weights = n.draw_tensor((groups, columns, x.shape[1]) if trans_b else (groups, x.shape[1], columns))
    shape = x.shape[0], n.pick(0, *[1, 2, 3] * 5)
    indices = values.draw_indices(n, math.prod(shape), groups).reshape(shape)
    bias = n.draw_optional(n.draw_tensor((groups, columns)))
    return n(x, weights, group_indices=indices, bias=bias, transB=trans_b)


@generates("SwiGLU", cases=40)
def swiglu(n: Node) -> Sequence[Value]:
    gate = n.draw_input()
    return n(gate, n.draw_tensor(gate.shape), alpha=n.pick(None, 1.702, 0.5, 0.0, -1.0))


@generates("GeGLU", cases=40)
def geglu(n: Node) -> Sequence[Value]:
    gate = n.draw_input()
    return n(gate, n.draw_tensor(gate.shape), approximate=n.pick(None, "none", "tanh"))

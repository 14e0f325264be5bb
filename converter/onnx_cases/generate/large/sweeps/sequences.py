"""Attention, recurrent operators and signal transforms."""

from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, Shape
from onnx_cases.generate.large import data
from onnx_cases.generate.large.node import LargeNode
from onnx_cases.generate.large.sweep import TYPES, sweeps
from onnx_cases.generate.op_generators.recurrent import draw_scaled_weights
from onnx_cases.generate.operand import Value

_GATE_COUNTS = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _draw_attention_operands(n: LargeNode, key_shape: Shape, queries: int, group_size: int = 1) -> list[Array]:
    """Draw Q, K and V. The first component of each key is a logit, so that a few keys dominate."""
    batch, heads, _, head_size = key_shape
    q = n.draw_lines(data.draw_terms, (batch, heads * group_size, queries, head_size), [3], 8) / 8
    k = n.draw_terms(key_shape) / 2
    q[..., 0], k[..., 0] = 1, n.draw_lines(data.draw_logits, key_shape[:3], [2], n.is_narrow)
    return [q, k, data.draw_small_integers(n, key_shape, 256) / 32]


@sweeps(
    "Attention", reduced="keys", types=TYPES[:2], max_thresholds={"queries": 4096, "heads": 4096, "head_size": 4096},
    keys=(2, 5), queries=(1, 2, 3), heads=(1, 2), head_size=(2, 8, 16),
)  # fmt: skip
def attention(
    n: LargeNode, keys: int, queries: int, heads: int, head_size: int, group_size: int = 1
) -> Sequence[Value]:
    q, k, v = map(n.make_input, _draw_attention_operands(n, (1, heads, keys, head_size), queries, group_size))
    return n(q, k, v, scale=1.0, is_causal=n.draw_flag() if queries >= keys else None)


@sweeps("Attention", "masked", types=TYPES[:2], max_thresholds={"queries": 4096}, keys=(3, 5), queries=(2, 3))
def attend_with_mask(n: LargeNode, keys: int, queries: int) -> Sequence[Value]:
    q, k, v = map(n.make_input, _draw_attention_operands(n, (1, 1, keys, 4), queries))
    is_attended = data.draw_small_integers(n, (queries, keys), 2) == 1
    is_attended[0, -1], is_attended[:, 0] = False, True
    mask = n.g.make_value(is_attended, None, 0) if n.draw_bool() else n.make_input(np.where(is_attended, 0, -np.inf))
    return n(q, k, v, mask, scale=1.0)


@sweeps("Attention", "cached", types=TYPES[:2], max_thresholds={"queries": 256}, past=(2, 5), queries=(1, 2))
def attend_with_cache(n: LargeNode, past: int, queries: int) -> Sequence[Value]:
    q, k, v = _draw_attention_operands(n, (1, 1, past + queries, 4), queries, group_size=2)
    q_k_v = map(n.make_input, (q, k[:, :, past:], v[:, :, past:]))
    return n(*q_k_v, None, n.make_input(k[:, :, :past]), n.make_input(v[:, :, :past]), scale=1.0, outputs=3)


@sweeps("RotaryEmbedding", max_thresholds={"pairs": 4096}, length=(1, 3), pairs=(1, 4), heads=(1, 2), batch=(1, 2))
def rotary_embedding(n: LargeNode, length: int, pairs: int, heads: int, batch: int) -> Sequence[Value]:
    cos, sin = (n.draw_tensor((length + 3, pairs), low=-1, high=1) for _ in range(2))
    x, positions = n.draw_input(shape=(batch, heads, length, 2 * pairs)), n.draw_indices((batch, length), length + 3)
    return n(x, cos, sin, position_ids=positions, interleaved=n.draw_flag())


@sweeps("CausalConvWithState", length=(1, 5), channels=(1, 3), batch=(1, 2))
def causal_conv_with_state(n: LargeNode, length: int, channels: int, batch: int) -> Sequence[Value]:
    return n.run_generator((batch, channels, length))


@sweeps("LinearAttention", types=["float32"], max_thresholds={"length": 256, "batch": 256}, length=(2, 3), batch=(1, 2))
def linear_attention(n: LargeNode, length: int, batch: int) -> Sequence[Value]:
    return n.run_generator(n.draw_input(shape=(batch, length, 4)), size=4)


@sweeps(
    "GRU LSTM RNN", types=["float32"], max_thresholds={"steps": 256, "hidden": 256, "batch": 4096, "features": 4096},
    steps=(2, 3), hidden=(2, 5), batch=(1, 2, 3), features=(2, 5),
)  # fmt: skip
def build_recurrence(n: LargeNode, steps: int, hidden: int, batch: int, features: int) -> Sequence[Value]:
    direction = n.pick("forward", "reverse", "bidirectional")
    leading_sizes = 1 + (direction == "bidirectional"), _GATE_COUNTS[n.op_type] * hidden
    x = n.make_input(n.draw_lines(data.draw_terms, (steps, batch, features), [2], 16))
    w = draw_scaled_weights(n, (*leading_sizes, features), 64)
    r = draw_scaled_weights(n, (*leading_sizes, hidden), 16 * hidden)
    return n(x, w, r, hidden_size=hidden, direction=direction, outputs=2)


@sweeps("DFT", types=["float32"], max_thresholds={"length": 4096}, length=(2, 3, 4), batch=(1, 2))
def dft(n: LargeNode, length: int, batch: int) -> Sequence[Value]:
    x = n.draw_lines(data.draw_outliers, (batch, length, n.pick(1, 2)), [1], False)
    return n(n.make_input(x), axis=1, inverse=n.draw_flag())


@sweeps(
    "STFT", types=["float32"], max_thresholds={"frame_length": 4096, "frames": 4096, "batch": 4096},
    frame_length=(4, 8), frames=(2, 3), batch=(1, 2),
)  # fmt: skip
def stft(n: LargeNode, frame_length: int, frames: int, batch: int) -> Sequence[Value]:
    step = frame_length // 2
    x = n.draw_input(shape=(batch, frame_length + step * (frames - 1), 1))
    return n(x, frame_step=step, window=n.draw_tensor([frame_length], low=0.5, high=1))


@sweeps("MelWeightMatrix", types=["int64"], max_thresholds={"length": 4096}, length=(1,))
def mel_weight_matrix(n: LargeNode, length: int) -> Sequence[Value]:
    n.bind_type("T2", dtypes.FLOAT32)
    return n(
        num_mel_bins=n.pick(40, 80),
        dft_length=2 * length,
        sample_rate=16_000,
        lower_edge_hertz=20,
        upper_edge_hertz=7600,
    )

"""The recurrent layers of hybrid language models."""

from collections.abc import Sequence

from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.contrib.attention import draw_activations, draw_query
from onnx_cases.generate.op_generators.recurrent import draw_scaled_weights
from onnx_cases.generate.operand import Value


@generates("com.microsoft.LinearAttention", cases=40)
def linear_attention(n: Node) -> Sequence[Value]:
    batch, length, key_size, value_size = n.pick(1, 2), n.pick(1, 2, 5, 17), n.pick(1, 4, 16), n.pick(1, 3, 16)
    query_heads, heads = n.pick((1, 1), (2, 2), (4, 2), (3, 1), (2, 4))
    rule = n.pick_from([None, "linear", "gated", "delta", "gated_delta"])
    return n(
        draw_query(n, batch, length, query_heads * key_size),
        draw_scaled_weights(n, (batch, length, heads * key_size), 4 * key_size),
        draw_activations(n, batch, length, heads * value_size),
        past_state=n.draw_optional(draw_activations(n, batch, heads, key_size, value_size)),
        decay=None
        if rule in ("linear", "delta")
        else n.draw_tensor((batch, length, heads * n.pick(1, key_size)), low=-2, high=0),
        beta=None if rule in ("linear", "gated") else n.draw_tensor((batch, length, n.pick(1, heads)), low=0, high=1),
        q_num_heads=query_heads, kv_num_heads=heads, update_rule=rule, scale=n.pick(None, 0.3),
        chunk_size=n.pick(None, 1, 4), outputs=2,
    )  # fmt: skip


@generates("com.microsoft.CausalConvWithState", cases=40)
def causal_conv_with_state(n: Node) -> Sequence[Value]:
    batch, channels, kernel_size = n.pick(1, 2), n.draw_size(), n.pick(1, 2, 3, 4, 4, 7)
    dilation, is_channels_last = n.pick(None, None, 1, 2, 3), n.pick(None, None, 0, 1)
    x_shape, past_shape = (
        (batch, length, channels) if is_channels_last else (batch, channels, length)
        for length in (n.pick(1, n.draw_size()), (kernel_size - 1) * (dilation or 1))
    )
    return n(
        draw_query(n, *x_shape), draw_activations(n, channels, 1, kernel_size),
        bias=n.draw_optional(draw_activations(n, channels)), past_state=n.draw_optional(n.draw_tensor(past_shape)),
        activation=n.pick(None, "none", "silu", "swish"), dilation=dilation, channels_last=is_channels_last, outputs=2,
    )  # fmt: skip

"""The recurrent layers of hybrid language models, which ONNX has adopted under the same names."""

import numpy as np

from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.ops import attention
from onnx_cases.oracle.ops.contrib.attention_core import reject_unimplemented
from onnx_cases.oracle.registry import op


@op("LinearAttention", domain=CONTRIB_DOMAIN)
def linear_attention(
    query: FloatInterval, key: FloatInterval, value: FloatInterval, past: FloatInterval | None = None,
    decay: FloatInterval | None = None, beta: FloatInterval | None = None, *, chunk_size: int, kv_num_heads: int,
    q_num_heads: int, scale: float, update_rule: str, state_window: int = 0,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    reject_unimplemented(state_window=state_window)
    # The key may have fewer heads than the value and the state.
    key_heads = key.shape[-1] * q_num_heads // query.shape[-1]
    return attention.linear_attention(
        query, key, value, past, decay, beta, chunk_size=chunk_size, kv_num_heads=key_heads, q_num_heads=q_num_heads,
        scale=scale, update_rule=update_rule, v_num_heads=kv_num_heads,
    )[:2]  # fmt: skip


@op("CausalConvWithState", domain=CONTRIB_DOMAIN)
def causal_conv_with_state(
    x: FloatInterval, weight: FloatInterval, bias: FloatInterval | None = None, past: FloatInterval | None = None, *,
    activation: str, ndim: int = 1, dilation: int = 1, channels_last: int = 0, state_window: int = 0,
    input_channel_offset: int, input_channels: int, state_channels_last: int, state_length: int,
    state_update_capacity: int,
) -> tuple[FloatInterval, FloatInterval]:  # fmt: skip
    reject_unimplemented(
        ndim=ndim != 1, state_window=state_window, channels_last=channels_last and x.rank != 3,
        input_channel_offset=input_channel_offset, input_channels=input_channels, state_length=state_length,
        state_channels_last=state_channels_last != -1, state_update_capacity=state_update_capacity,
    )  # fmt: skip
    axes = (0, 2, 1) if channels_last else (0, 1, 2)
    y, present = attention.causal_conv_with_state(
        x.transpose(*axes), weight, bias, past and past.transpose(*axes), activation=activation, dilation=dilation
    )
    # Without a past, a kernel may skip the padding, which an infinite weight would turn into NaN.
    y = y.mark_undefined(past is None and ~np.isfinite(weight.value).all(-1))
    return y.transpose(*axes), present.transpose(*axes)

"""An LSTM with 8-bit weights."""

from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.generate import quantized
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value


def _draw_weights(n: Node, shape: tuple[int, int, int]) -> tuple[Value, Value, Value]:
    """Draw symmetric weights that do not saturate a gate, with a scale and a zero point."""
    parameter_shape = n.pick(shape[:1], shape[::2])
    scale = quantized.draw_scale(n.g, 1 / 128 / shape[1], parameter_shape)
    zero_point = n.make_control(np.full(parameter_shape, 128 * (n.dtype == dtypes.UINT8)), n.dtype)
    return n.draw_tensor(shape, distribution="wide"), scale, zero_point


@generates("com.microsoft.DynamicQuantizeLSTM", cases=40)
def dynamic_quantize_lstm(n: Node) -> Sequence[Value]:
    direction = n.pick(None, "forward", "reverse", "bidirectional")
    step_count, batch, depth, hidden = n.pick(1, 2, 3, 5), n.pick(1, 2, 3), n.draw_size(), min(n.draw_size(), 33)
    direction_count = 1 + (direction == "bidirectional")

    def draw_floats(*shape: int) -> Value:
        return n.g.draw_tensor(dtypes.FLOAT32, shape, -2, 2, 0.3, "ordinary")

    (w, *w_parameters), (r, *r_parameters) = (
        _draw_weights(n, (direction_count, k, 4 * hidden)) for k in (depth, hidden)
    )
    states = [n.draw_optional(draw_floats(direction_count, batch, hidden)) for _ in range(2)]
    lengths = n.make_control([n.draw_int(1, step_count) for _ in range(batch)], dtypes.INT32)
    return n(
        draw_floats(step_count, batch, depth), w, r, n.draw_optional(draw_floats(direction_count, 8 * hidden), 0.7),
        n.draw_optional(lengths, 0.3), *states,
        n.draw_optional(draw_floats(direction_count, 3 * hidden), 0.25), *w_parameters, *r_parameters,
        direction=direction, hidden_size=hidden, outputs=n.pick(1, 2, 3),
    )  # fmt: skip

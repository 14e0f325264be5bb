"""RNN, GRU and LSTM."""

import math
from collections.abc import Sequence
from typing import Any

from onnx_cases import dtypes
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value

# The numbers of gates, of activations in each direction, and of outputs.
_COUNTS = {"RNN": (1, 1, 2), "GRU": (3, 2, 2), "LSTM": (4, 3, 3)}
_BASIC_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid")
_WITH_ALPHA = ("LeakyRelu", "ThresholdedRelu", "Elu")
_WITH_ALPHA_BETA = ("HardSigmoid", "HardSigmoid", "Affine", "ScaledTanh")
_ALL_ACTIVATIONS = (*_BASIC_ACTIVATIONS, *_WITH_ALPHA, *_WITH_ALPHA_BETA, "Softsign", "Softplus")


def draw_scaled_weights(n: Node, shape: Sequence[int], fan_in: int = 1) -> Value:
    """Draw weights small enough that a sum of `fan_in` inputs does not saturate a gate."""
    scale = n.pick(1, 2, 2, 4) / 2 ** math.isqrt(fan_in).bit_length()
    data = (values.draw_uniform(n, math.prod(shape)) * 2 - 1) * scale
    return n.g.make_value(data.reshape(shape).astype(n.dtype), p_constant=max(n.constant_probabilities[1], 0.8))


def _draw_activations(n: Node, count: int) -> dict[str, Any]:
    if n.draw_bool(0.65):
        return {}
    options = n.pick(_BASIC_ACTIVATIONS, _ALL_ACTIVATIONS)
    names = [n.pick_from(options) for _ in range(count)]
    alphas = [n.pick(0.25, 0.5, 0.7, 1.5) for name in names if name in _WITH_ALPHA + _WITH_ALPHA_BETA]
    betas = [n.pick(0.25, 0.4, 1.0) for name in names if name in _WITH_ALPHA_BETA]
    if not {"Affine", "ScaledTanh"} & set(names) and n.draw_bool(0.3):
        return {"activations": names}
    return {"activations": names, "activation_alpha": alphas or None, "activation_beta": betas or None}


def _draw_sequences(n: Node, layout: int | None) -> Value:
    if n.supplied or n.draw_bool(0.15):
        return n.draw_input(3, 3)
    steps, batch = n.pick(1, 2, 3, 3, 4, 5, 8, 20), n.pick(1, 1, 2, 2, 3, 5, 9)
    shape = (batch, steps, n.draw_size()) if layout else (steps, batch, n.draw_size())
    return n.draw_input(shape=shape, low=-2, high=2)


@generates("RNN", "GRU", "LSTM", cases=220)
def generate_recurrent(n: Node) -> Sequence[Value]:
    gates, activation_count, output_count = _COUNTS[n.op_type]
    layout = n.pick(None, None, None, 0, 1) if n.has_parameter("layout") else None
    x, direction = _draw_sequences(n, layout), n.pick(None, "forward", "reverse", "bidirectional")
    steps, batch = x.shape[1::-1] if layout else x.shape[:2]
    directions, hidden = 1 + (direction == "bidirectional"), min(n.draw_size(), 129)
    state_shape = (batch, directions, hidden) if layout else (directions, batch, hidden)
    min_length = min(steps, n.pick(0, 1, 1, 1, steps))
    lengths = n.make_control([n.draw_int(min_length, steps) for _ in range(batch)], dtypes.INT32)
    inputs = [
        x,
        draw_scaled_weights(n, (directions, gates * hidden, x.shape[2]), x.shape[2]),
        draw_scaled_weights(n, (directions, gates * hidden, hidden), hidden),
        n.draw_optional(draw_scaled_weights(n, (directions, 2 * gates * hidden)), 0.7),
        n.draw_optional(lengths, 0.3),
        n.draw_optional(n.draw_tensor(state_shape, low=-1, high=1)),
    ]
    attributes = _draw_activations(n, activation_count * directions)
    if n.op_type == "GRU":
        attributes["linear_before_reset"] = n.draw_flag()
    if n.op_type == "LSTM":
        inputs.append(n.draw_optional(n.draw_tensor(state_shape, low=-3, high=3)))
        inputs.append(n.draw_optional(draw_scaled_weights(n, (directions, 3 * hidden)), 0.25))
        attributes["input_forget"] = n.pick(*[None] * 8, 0, 1)
        # ONNX does not specify which gate is derived from the other, so the interval is wide.
        n.g.allow_unspecified |= bool(attributes["input_forget"]) and not n.g.scope.is_fusable
    output_indices = n.draw_subset(range(output_count)) if n.draw_bool() else range(output_count)
    return n(
        *inputs, hidden_size=n.draw_optional(hidden, 0.99), direction=direction, layout=layout,
        clip=n.draw_optional(n.pick(0.25, 0.5, 1.0, 3.0), 0.2),
        outputs=[i in output_indices for i in range(max(output_indices) + 1)], **attributes,
    )  # fmt: skip

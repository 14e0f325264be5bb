"""MoE and QMoE."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.contrib.attention import draw_activations, draw_query
from onnx_cases.generate.op_generators.recurrent import draw_scaled_weights
from onnx_cases.generate.operand import Value

type _LayerShapes = dict[str, tuple[int, int, int]]
"""By the prefix of a layer's inputs: its expert, output and input counts."""


def _draw_routing(n: Node, hidden: int, inner: int) -> tuple[list[Value], _LayerShapes, dict[str, Any]]:
    """Return the input and the router's logits, the layers, and the attributes that both operators have."""
    experts = n.pick(1, 2, 3, 4, 4, 8, 17)
    leading_sizes = (1030,) if n.is_large else n.pick((1,), (n.draw_size(),), (n.pick(1, 2), n.pick(1, 3, 5)))
    logits = (values.draw_uniform(n, math.prod(leading_sizes) * experts) - 0.5) * n.pick(1, 4, 4, 12)
    activation = n.pick(None, "relu", "gelu", "silu", "identity", *["swiglu"] * 5)
    attributes: dict[str, Any] = {
        "activation_type": activation,
        "k": n.pick(None, experts, *[min(experts, 2)] * 2, n.draw_int(1, experts)),
        "normalize_routing_weights": n.pick(None, 0, 1, 1, 1, 1),
    }
    fusion = n.pick(*[1] * 10, 0, 2) if activation == "swiglu" else None
    if activation == "swiglu":
        attributes |= {
            "swiglu_fusion": fusion,
            "swiglu_limit": n.pick(None, 0.5, 7.0),
            "activation_alpha": n.pick(None, 1.702),
            "activation_beta": n.pick(None, 1.0, -0.5),
        }
    layers = {"fc1": (experts, inner * (2 if fusion else 1), hidden), "fc2": (experts, hidden, inner)}
    if fusion == 0 or (activation == "silu" and n.draw_bool(0.2)):
        layers["fc3"] = layers["fc1"]
    for name, shape in layers.items():
        attributes[f"{name}_experts_bias"] = n.draw_optional(draw_activations(n, *shape[:2]))
    operands = [draw_query(n, *leading_sizes, hidden), n.g.make_value(logits.reshape(-1, experts), n.dtype, 0.1)]
    return operands, layers, attributes


@generates("com.microsoft.MoE", cases=120)
def mixture_of_experts(n: Node) -> Sequence[Value]:
    operands, layers, arguments = _draw_routing(n, min(n.draw_size(), 65), min(n.draw_size(), 65))
    for name, shape in layers.items():
        arguments[f"{name}_experts_weights"] = draw_scaled_weights(n, shape, shape[2])
    return n(*operands, **arguments)


def _draw_bytes(n: Node, *shape: int) -> Value:
    return n.g.make_value(values.draw_indices(n, math.prod(shape), 256).reshape(shape), dtypes.UINT8, 0.8)


@generates("com.microsoft.QMoE", cases=150)
def quantized_mixture_of_experts(n: Node) -> Sequence[Value]:
    bit_width, block_size = n.pick(None, 4, 4, 8, 8, 2), n.pick(None, None, None, 16, 16, 32, 64)
    hidden, inner = ((block_size or n.pick(4, 8, 16)) * n.pick(1, 1, 2, 3) for _ in range(2))
    operands, layers, arguments = _draw_routing(n, hidden, inner)
    values_per_byte, has_zero_points = 8 // (bit_width or 4), n.draw_bool(0.3)
    for name, (experts, rows, columns) in layers.items():
        shape = (experts, rows, columns // block_size) if block_size else (experts, rows)
        scales = (values.draw_uniform(n, math.prod(shape)) + 0.5) * 4 / 2 ** (bit_width or 4) / math.sqrt(columns)
        signs = np.where(values.draw_uniform(n, scales.size) < n.pick(0, 0, 0.5), -1, 1)
        arguments[f"{name}_experts_weights"] = _draw_bytes(n, experts, rows, columns // values_per_byte)
        arguments[f"{name}_scales"] = n.g.make_value((scales * signs).reshape(shape), n.dtype, 0.8)
        if has_zero_points:
            arguments[f"{name}_zero_points"] = _draw_bytes(n, *shape[:-1], -(-shape[-1] // values_per_byte))
    if n.draw_bool(0.15):
        weights = values.draw_uniform(n, operands[1].size).reshape(operands[1].shape) + 0.01
        arguments["router_weights"] = n.g.make_value(weights, n.dtype, 0.1)
    return n(
        *operands, **arguments, expert_weight_bits=bit_width, block_size=block_size,
        accuracy_level=n.pick(*[None] * 8, 1, 4),
        # The default layout of a 16-bit node depends on the provider.
        weights_prepacked=n.draw_optional(0, 1 if n.dtype.itemsize == 2 else 0.2),
    )  # fmt: skip

"""The Skip, Simplified, Group and Embed normalisations."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.generate import quantized, values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.contrib.layout import move_channels_last
from onnx_cases.generate.op_generators.convolution import draw_image
from onnx_cases.generate.op_generators.normalization import draw_epsilon, draw_normalized_operand
from onnx_cases.generate.op_generators.quantization import draw_input_scale
from onnx_cases.generate.operand import Value


def _draw_token_shape(n: Node) -> tuple[int, int, int]:
    """Draw a batch size, a sequence length and a hidden size. Kernels are specialised for the usual hidden sizes."""
    hidden_size = n.pick(128, 384, 576, 768, 1024, 4096) if n.is_large or n.draw_bool(0.08) else n.draw_size()
    return n.pick(1, 1, 2, 3), n.pick(1, 2, 3, 5, 17 if n.is_large or hidden_size < 64 else 1), hidden_size


@generates("SimplifiedLayerNormalization", cases=130)
def simplified_layer_normalization(n: Node) -> Sequence[Value]:
    x, axis, shape = draw_normalized_operand(n)
    scale = n.draw_tensor(shape, n.resolve_type("V") if n.draw_bool(0.2) else n.dtype)
    stash_type = n.draw_optional(dtypes.FLOAT32, 0.3)
    return n(x, scale, axis=axis, epsilon=draw_epsilon(n), stash_type=stash_type, outputs=n.pick(1, 1, 2))


@generates("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization", cases=200)
def generate_skip_normalization(n: Node) -> Sequence[Value]:
    has_beta = n.has_parameter("beta")
    shape = _draw_token_shape(n)[not has_beta and n.draw_bool(0.25) :]
    x = n.draw_input(shape=shape)
    skip = n.draw_tensor(n.pick(shape, shape, (1, *shape[1:]), shape[1:]) if has_beta else shape)
    optional_vectors = (n.draw_optional(n.draw_tensor(shape[-1:]), 0.6) for _ in range(1 + has_beta))
    outputs = n.pick([True], [True], [True, False, False, True], [True, has_beta, True, True], [True, False, True])
    return n(x, skip, n.draw_tensor(shape[-1:]), *optional_vectors, epsilon=draw_epsilon(n), outputs=outputs)


@generates("com.microsoft.GroupNorm", "com.microsoft.SkipGroupNorm", cases=25)
def generate_group_norm(n: Node) -> Sequence[Value]:
    x, channels_last = draw_image(n, 2), n.pick(None, 1, 1, 0)
    batch, channels = x.shape[:2]
    operands: list[Value | None] = [move_channels_last(n, x, channels_last != 0)]
    operands += [n.draw_tensor([channels], n.resolve_type("M")) for _ in range(2)]
    if has_skip := n.has_parameter("skip"):
        skip = n.draw_tensor(n.pick(x.shape, (batch, channels, 1, 1), (batch, channels)))
        operands += [move_channels_last(n, skip, channels_last != 0), n.draw_optional(n.draw_tensor([channels]))]
    return n(
        *operands, activation=n.pick(0, 1), channels_last=channels_last, epsilon=draw_epsilon(n),
        groups=n.draw_divisor(channels), outputs=n.pick(1, 1 + has_skip),
    )  # fmt: skip


def _draw_ids(n: Node, shape: Sequence[int], count: int) -> Value:
    return n.g.make_value(values.draw_indices(n, math.prod(shape), count).reshape(shape), dtypes.INT32, 0.05)


@generates("com.microsoft.EmbedLayerNormalization", "com.microsoft.QEmbedLayerNormalization", cases=70)
def generate_embed_normalization(n: Node) -> Sequence[Value]:
    batch, length, hidden_size = _draw_token_shape(n)
    word_count, position_count, segment_count = n.pick(1, 5, 19), length + n.pick(0, 0, 3), n.pick(0, 1, 2, 2)
    shapes = [(word_count, hidden_size), (position_count, hidden_size), (segment_count, hidden_size)]
    # The hidden size must be static.
    p_constant = 1 if n.g.dynamic_axis_count > 1 else 0.6
    tables = [
        n.g.draw_tensor(n.dtype, shape, p_constant=p_constant) if shape[0] else None
        for shape in (*shapes, [hidden_size], [hidden_size])
    ]
    ids = _draw_ids(n, (batch, length), word_count), tables[2] and _draw_ids(n, (batch, length), segment_count)
    is_token = np.arange(length) < values.draw_indices(n, batch, length + 1)[:, None]
    mask = n.draw_optional(n.g.make_value(is_token, dtypes.INT32, 0.05), 0.7)
    if not n.is_float:
        scales = [table and draw_input_scale(n) for table in tables]
        zero_points = [table and quantized.draw_zero_point(n.g, n.dtype) for table in tables]
        return n(*ids, *tables, mask, *scales, *zero_points, epsilon=draw_epsilon(n), outputs=2)[: 1 + bool(mask)]
    positions = n.draw_optional(_draw_ids(n, (n.pick(1, batch), length), position_count), 0.4)
    outputs = n.pick([True], [True, True], [True, True, True], [True, False, True])
    index_type = n.draw_optional(1) if any(outputs[1:2]) else 0
    results = n(*ids, *tables, mask, positions, epsilon=draw_epsilon(n), mask_index_type=index_type, outputs=outputs)
    return [y for y in results if mask or y.dtype != dtypes.INT32]

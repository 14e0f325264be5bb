"""Convolutions and matrix products, with the adjacent nodes that an optimiser fuses into them."""

import numpy as np

from onnx_cases.generate.op_generators.linalg import draw_rhs_shape
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import FLOAT_TYPES, NUMERIC_TYPES, Pattern, pattern
from onnx_cases.generate.patterns.algebra import add_clamp
from onnx_cases.generate.sampler import require

_ACTIVATIONS = (
    "Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Elu", "Selu", "Softplus",
    "Softsign", "ThresholdedRelu", "HardSwish", "PRelu", "Clip", "Gelu", "Abs",
)  # fmt: skip


def _add_batch_norm(p: Pattern, x: Value) -> Value:
    require(x.rank >= 2)
    scale, bias, mean = (p.draw_weights(x.shape[1:2]) for _ in range(3))
    variance, epsilon = p.draw_weights(x.shape[1:2], low=0), p.pick(None, 1e-3, 0.5)
    return p("BatchNormalization", x, scale, bias, mean, variance, epsilon=epsilon)


def _add_epilogue(p: Pattern, y: Value, channel_axis: int) -> Value:
    for _ in range(p.pick(1, 1, 1, 2, 2, 3)):
        variant = p.draw_int(0, 9)
        if variant < 4:
            operand = p.draw_axis_weights(y, channel_axis) if p.draw_bool(0.8) else p.pick(2, -0.5)
            y = p(p.pick("Add", "Add", "Mul", "Mul", "Sub", "Div"), y, operand)
        elif variant < 5:
            shape = p.mutate(y.shape, p.draw_broadcastable(y.shape))
            y = p(p.pick("Add", "Add", "Sum"), y, p.input(shape=shape))
        elif variant < 7:
            y = _add_batch_norm(p, y)
        else:
            y = add_clamp(p, y) if p.draw_bool(0.25) else p.draw_output(p.pick_from(_ACTIVATIONS), y)
    return y


@pattern("after a convolution", 2200)
def build_conv_epilogue(p: Pattern) -> Value:
    return _add_epilogue(p, p.draw_output(p.pick("Conv", "Conv", "Conv", "ConvTranspose")), 1)


@pattern("before a convolution", 400)
def build_conv_prologue(p: Pattern) -> Value:
    """Padding is applied after these nodes, so folding a shift into the bias is incorrect."""

    def add_prologue(index: int, x: Value) -> Value:
        if index and not p.should_mutate():
            return x
        op_type = p.pick("Mul", "Mul", "Add", "Sub", "BatchNormalization")
        is_norm = op_type == "BatchNormalization"
        return _add_batch_norm(p, x) if is_norm else p(op_type, x, p.draw_axis_weights(x, 1))

    return p.draw_output(p.pick("Conv", "Conv", "ConvTranspose"), transform=add_prologue)


@pattern("padding before a window", 1500, (*FLOAT_TYPES, *map(np.dtype, ["int8", "uint8"])))
def build_padded_window(p: Pattern) -> Value:
    def add_padding(index: int, x: Value) -> Value:
        if index:
            return x
        begin_pads = [p.draw_int(0, min(2, (size - 1) // 2)) if size else 0 for size in x.shape]
        end_pads = [p.draw_int(0, min(2, size // 2)) for size in x.shape]
        if not p.should_mutate():
            begin_pads[:2] = end_pads[:2] = [0, 0]
        if p.should_mutate():
            begin_pads[-1] = -1
        shape = np.subtract(x.shape, begin_pads) - end_pads
        unpadded = p.g.draw_tensor(p.dtype, shape.tolist(), p_constant=0, distribution=p.draw_optional("negative", 0.3))
        y = p(
            "Pad", unpadded, pads=begin_pads + end_pads,
            constant_value=p.mutate(p.draw_optional(0), 1),
            mode=p.mutate(p.draw_optional("constant"), "edge", "reflect"),
        )  # fmt: skip
        return p("Cast", y, to=p.dtype) if p.draw_bool(0.1) else y

    window_ops = ("Conv", "Conv", "MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    return p.draw_output(p.pick(*window_ops, "ConvTranspose"), transform=add_padding)


@pattern("blocked channels", 700)
def build_blocked_channels(p: Pattern) -> Value:
    """Between convolutions, runtimes keep channels in blocks of 8 or 16."""

    def add_conv(x: Value, channels: int) -> Value:
        groups = p.pick(1, 1, x.shape[1], 2) if channels == x.shape[1] else 1
        require(x.shape[1] % groups == 0)
        size = p.pick(1, 1, 3)
        weights = p.g.draw_tensor(p.dtype, [channels, x.shape[1] // groups, size, size], -1, 1, 1)
        bias = p.draw_optional(p.draw_weights([channels]))
        return p("Conv", x, weights, bias, group=groups, pads=[size // 2] * 4)

    channels = p.mutate(p.pick(8, 16, 16, 32), 4, 12, 20)
    x = p.input(shape=[p.pick(1, 1, 2), p.pick(1, 3, channels), p.draw_int(1, 5), p.draw_int(2, 6)])
    y, variant = add_conv(x, channels), p.draw_int(0, 9)
    if variant < 2:
        other = add_conv(p("GlobalAveragePool", x) if p.draw_bool(0.4) else x, channels)
        y = p(p.pick("Add", "Mul", "Sum"), y, other)
    elif variant < 3:
        y = p("Concat", y, add_conv(x, p.mutate(channels, 4)), axis=p.mutate(1, 0, 2, -3, -1))
    elif variant < 5:
        y = _add_epilogue(p, y, 1)
    else:
        pools = ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
        y = p.draw_output(p.pick(*pools, "Resize", "Resize", "Transpose", "Conv", "Split"), y)
    return add_conv(y, y.shape[1]) if y.rank == 4 and y.size and p.draw_bool(0.3) else y


def _build_matmul(p: Pattern) -> Value:
    a = p.input(2, 2) if p.draw_bool() else p.input(1, 4)
    shape = p.mutate((a.shape[-1], p.draw_size()), draw_rhs_shape(p, a.shape))
    return p("MatMul", a, p.draw_weights(shape) if p.draw_bool(0.7) else p.input(shape=shape))


@pattern("after a matrix product", 2000, NUMERIC_TYPES)
def build_matmul_epilogue(p: Pattern) -> Value:
    y = p.draw_output("Gemm") if p.draw_bool(0.35) else _build_matmul(p)
    if p.draw_bool(0.15):
        y = p.draw_output(p.pick("Reshape", "Transpose"), y)
    return _add_epilogue(p, y, -1)


@pattern("scaled matrix product", 700, NUMERIC_TYPES)
def build_scaled_matmul(p: Pattern) -> Value:
    def add_scaling(x: Value) -> Value:
        return p(p.pick("Mul", "Div"), x, p.pick(2, 8, 0.125, -3)) if p.draw_bool() else x

    a = p.input(1, 4)
    return add_scaling(p("MatMul", add_scaling(a), add_scaling(p.input(shape=draw_rhs_shape(p, a.shape)))))


@pattern("transposed matrix product", 1100, NUMERIC_TYPES)
def build_transposed_matmul(p: Pattern) -> Value:
    def add_transpose(index: int, x: Value) -> Value:
        if index > 1 or not x.rank or p.draw_bool(0.3):
            return x
        axes = list(range(x.rank))
        swapped, rolled = [*axes[:-2], *axes[:-3:-1]], [*axes[1:-1], 0, axes[-1]][-x.rank :]
        perm = p.pick(swapped, swapped, swapped, rolled, [*axes[1:], 0], p.permute(axes), axes)
        y = p.input(shape=[x.shape[perm.index(axis)] for axis in axes])
        y = p("Transpose", y, perm=None if perm == axes[::-1] and p.draw_bool() else perm)
        return p("Cast", y, to=p.dtype) if p.draw_bool(0.1) else y

    y = p.draw_output(p.pick("MatMul", "MatMul", "Gemm"), transform=add_transpose)
    return p.draw_output("Transpose", y) if p.draw_bool(0.3) else y

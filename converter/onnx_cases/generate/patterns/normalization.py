"""Normalisations and attention, as exporters decompose them."""

import math
from collections.abc import Callable

import numpy as np

from onnx_cases import dtypes
from onnx_cases.generate import values
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import Pattern, pattern


def _make_reducer(p: Pattern, x: Value) -> Callable[[str, Value], Value]:
    """Return a function that reduces, usually over the last axis. Each call may mutate the axes."""
    last_axis = p.pick([-1], [-1], [x.rank - 1])
    axes = p.mutate(last_axis, list(range(1, x.rank)) or last_axis, [0], p.draw_subset(range(x.rank)))

    def reduce(op_type: str, y: Value) -> Value:
        node_axes = p.pick(last_axis, [0], None) if p.should_mutate() else axes
        return p(op_type, y, axes=node_axes, keepdims=0 if p.should_mutate() else p.draw_optional(1))

    return reduce


def _draw_operand(p: Pattern) -> Value:
    """Draw an input, often with equal dimensions, so that an incorrect axis is still valid."""
    size = p.pick(2, 3, 4, 8)
    return p.input(shape=[size] * p.draw_int(2, 3)) if p.draw_bool(0.4) else p.input(1, 4)


def _draw_epsilon(p: Pattern) -> float:
    return p.pick(1e-5, 1e-5, 1e-6, 1e-12, 1e-2, 0.5)


def _add_square(p: Pattern, x: Value) -> Value:
    return p("Pow", x, 2) if p.draw_bool(0.85) else p("Mul", x, p.again(x))


def _divide_by_sqrt(p: Pattern, x: Value, square: Value) -> Value:
    is_epsilon_inside = p.mutate(True, False)
    root = p("Sqrt", p("Add", square, _draw_epsilon(p)) if is_epsilon_inside else square)
    root = root if is_epsilon_inside else p("Add", root, _draw_epsilon(p))
    if p.draw_bool(0.75):
        return p("Div", x, root)
    return p("Mul", x, p.pick(p("Div", 1, root), p("Pow", root, -1), p("Reciprocal", root)))


def _add_upcast(p: Pattern, x: Value) -> Value:
    return p("Cast", x, to=dtypes.FLOAT32) if p.draw_bool(0.4 if x.dtype.itemsize != 4 else 0.05) else x


def _add_scaling(p: Pattern, y: Value) -> Value:
    y = y if y.dtype == p.dtype else p("Cast", y, to=p.dtype)
    return p("Mul", y, p.draw_axis_weights(y, -1)) if p.draw_bool(0.9) else y


@pattern("layer normalisation", 900)
def build_layer_norm(p: Pattern) -> Value:
    x = _add_upcast(p, _draw_operand(p))
    reduce = _make_reducer(p, x)
    mean = reduce("ReduceMean", x)
    centered = p("Sub", p.again(x), mean)
    variance = reduce("ReduceMean", _add_square(p, centered))
    y = _divide_by_sqrt(p, p("Sub", p.again(x), mean) if p.draw_bool(0.2) else centered, variance)
    y = _add_scaling(p, y)
    return p("Add", y, p.draw_axis_weights(y, -1)) if p.draw_bool(0.9) else y


@pattern("rms normalisation", 600)
def build_rms_norm(p: Pattern) -> Value:
    x = _add_upcast(p, _draw_operand(p))
    return _add_scaling(p, _divide_by_sqrt(p, p.again(x), _make_reducer(p, x)("ReduceMean", _add_square(p, x))))


@pattern("l2 normalisation", 250)
def build_l2_norm(p: Pattern) -> Value:
    x = _draw_operand(p)
    reduce, epsilon_op = _make_reducer(p, x), p.pick("Max", "Add")
    if p.draw_bool():
        norm = p(epsilon_op, reduce("ReduceL2", x), _draw_epsilon(p))
    else:
        norm = p("Sqrt", p(epsilon_op, reduce("ReduceSum", _add_square(p, x)), _draw_epsilon(p)))
    return p("Div", p.again(x), norm)


def _add_layer_norm(p: Pattern, x: Value) -> Value:
    axis = p.mutate(-1, 0, 1, x.rank - 1, -2)
    scale, bias = (p.draw_weights(p.mutate(x.shape[axis:], x.shape[-1:], (1,))) for _ in range(2))
    return p(
        "LayerNormalization", x, scale, p.mutate(bias, None), axis=axis,
        epsilon=p.draw_optional(_draw_epsilon(p)),
    )  # fmt: skip


@pattern("residual into layer normalisation", 500, since=17)
def build_skip_layer_norm(p: Pattern) -> Value:
    x = p.input(*p.mutate((3, 3), (2, 2), (4, 4)))
    x = p("Add", x, p.draw_axis_weights(x, -1)) if p.draw_bool() else x
    return _add_layer_norm(p, p("Add", x, p.input(shape=p.mutate(x.shape, p.draw_broadcast_source(x.shape)))))


@pattern("embeddings into layer normalisation", 200, since=17)
def build_embed_layer_norm(p: Pattern) -> Value:
    batch, length, width = p.pick(1, 2), p.pick(2, 3, 5), p.pick(4, 8)
    index_type = p.pick(dtypes.INT64, dtypes.INT32)

    def add_lookup(rows: int, ids: dtypes.Array, p_constant: float) -> Value:
        ids = ids - rows * p.should_mutate()
        return p("Gather", p.draw_weights([rows, width]), p.g.make_value(ids, index_type, p_constant))

    def draw_lookup(rows: int) -> Value:
        return add_lookup(rows, values.draw_indices(p, batch * length, rows).reshape(batch, length), 0)

    positions = np.tile(np.arange(length), (p.pick(1, batch), 1))[:, :: p.mutate(1, -1)]
    total = p("Add", draw_lookup(9), add_lookup(p.mutate(length, 7), positions, 1))
    return _add_layer_norm(p, p("Add", total, draw_lookup(2)) if p.draw_bool() else total)


@pattern("group normalisation", 200)
def build_group_norm(p: Pattern) -> Value:
    groups = p.pick(1, 2, 4)
    x = p.input(shape=[p.pick(1, 2), groups * p.pick(1, 2, 3), p.pick(2, 3), p.pick(2, 4)])
    ones, zeros = (p.g.make_value(np.full(groups, v + 0.5 * p.should_mutate(2)), p.dtype) for v in (1, 0))
    grouped = p("Reshape", x, shape=[0, groups, -1])
    y = p("InstanceNormalization", grouped, ones, zeros, epsilon=_draw_epsilon(p))
    y = p("Reshape", y, shape=p.pick(x.shape, p.g.add_helper("Shape", x)))
    return p("Add", p("Mul", y, p.draw_axis_weights(y, 1)), p.draw_axis_weights(y, 1))


@pattern("attention", 500)
def build_attention(p: Pattern) -> Value:
    batch, length, heads, width = p.pick(1, 2), p.pick(1, 2, 4), p.pick(1, 2, 4), p.pick(2, 4, 8)
    hidden_size = heads * width
    x = p.g.draw_tensor(p.dtype, [batch, length, hidden_size], -1, 1, p_constant=0)
    x = _add_layer_norm(p, x) if p.g.opset >= 17 and p.draw_bool(0.3) else x
    is_projected = p.draw_bool(0.4)

    def split_heads(order: list[int]) -> Value:
        if not is_projected:
            return p.g.draw_tensor(p.dtype, [[batch, length, heads, width][i] for i in order], -2, 2, 0)
        y = p("MatMul", x, p.g.draw_tensor(p.dtype, [hidden_size, hidden_size], -0.5, 0.5, p_constant=1))
        y = p("Add", y, p.g.draw_tensor(p.dtype, [hidden_size], -1, 1, p_constant=1))
        return p("Transpose", p("Reshape", y, shape=[0, 0, heads, width]), perm=order)

    query, key = split_heads([0, 2, 1, 3]), split_heads(p.pick([0, 2, 3, 1], [0, 2, 1, 3]))
    key = p("Transpose", key, perm=[0, 1, 3, 2]) if key.shape[2] != width or p.should_mutate() else key
    scores = p("MatMul", query, key)
    scores = p("Div", scores, math.sqrt(width)) if p.draw_bool() else p("Mul", scores, width**-0.5)
    if p.draw_bool(0.7):
        shape = p.pick([batch, 1, 1, length], [length, length], p.draw_broadcast_source(scores.shape))
        is_masked = values.draw_uniform(p, math.prod(shape)).reshape(shape) < 0.3
        mask = np.where(is_masked, p.pick(-10_000, -np.inf, -1), 0)
        scores = p("Add", scores, p.g.make_value(mask, p.dtype, 0.3))
    y = p("MatMul", p("Softmax", scores, axis=p.mutate(p.pick(-1, 3), 2, 1)), split_heads([0, 2, 1, 3]))
    return p("Reshape", p("Transpose", y, perm=[0, 2, 1, 3]), shape=[0, 0, hidden_size])

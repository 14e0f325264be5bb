"""Products, normalisation, quantisation and recurrent networks against numpy."""

import numpy as np
import pytest

from onnx_cases import dtypes as t
from webnn.graphs import check_operator
from webnn.properties import get_or_default, property_test, to_dtype, to_exact

ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0), "sigmoid": lambda x: 1 / (1 + np.exp(-x)), "tanh": np.tanh}


@property_test("gemm", draws=12)
def test_gemm(sampler, name, dtype):
    m, k, n = sampler.draw_ints(1, 4, 3)
    a, b = sampler.draw_halves([m, k], dtype), sampler.draw_halves([k, n], dtype)
    c = sampler.draw_optional(sampler.draw_halves(sampler.choose([], [1], [n], [m, 1], [m, n]), dtype))
    alpha, beta = (sampler.choose(None, 0, 1, 0.5, -2) for _ in range(2))
    options = {
        "c": c,
        "alpha": alpha,
        "beta": beta,
        "aTranspose": sampler.draw_bool(),
        "bTranspose": sampler.draw_bool(),
    }
    operands = [a.T if options["aTranspose"] else a, b.T if options["bTranspose"] else b]
    y = get_or_default(alpha, 1) * to_exact(a) @ to_exact(b) + get_or_default(beta, 1) * get_or_default(c, 0)
    return operands, to_dtype(y, dtype), options


@property_test("matmul", draws=16)
def test_matmul(sampler, name, dtype):
    (m, k, n), (left, right) = sampler.draw_ints(1, 4, 3), sampler.draw_shapes(2)
    a, b = sampler.draw_halves([*left, m, k], dtype), sampler.draw_halves([*right, k, n], dtype)
    vector = sampler.draw_halves([k], dtype)
    operands, y = sampler.choose(
        *[([a, b], a @ b)] * 3,
        ([vector, b], vector[None] @ b),
        ([a, vector], a @ vector[:, None]),
        ([vector, vector], vector @ vector),
    )
    return operands, y


def compute_normalization(sampler, x, mean, variance, axes):
    """Return the normalised `x`, and options whose scale and bias lie along `axes` in that order.

    Cancellation would make ULP errors meaningless, so the bias is large, and is always present if
    an element equals a mean whose computation rounds.
    """
    shape, epsilon = [x.shape[axis] for axis in axes], sampler.choose(None, 0.25)
    scale, bias = (
        sampler.draw_optional(sampler.draw_array(shape, x.dtype, -1, 1)),
        sampler.draw_array(shape, x.dtype, 32, 64),
    )
    bias = bias if ((x == mean) & (variance > 0)).any() else sampler.draw_optional(bias)
    trailing_axes = range(x.ndim - len(axes), x.ndim)
    y = (to_exact(x) - mean) / np.sqrt(variance + to_exact(to_dtype(get_or_default(epsilon, 1e-5), x.dtype)))
    y = np.moveaxis(y, axes, trailing_axes) * get_or_default(scale, 1) + get_or_default(bias, 0)
    options = {"scale": scale, "bias": bias, "epsilon": epsilon}
    return to_dtype(np.moveaxis(y, trailing_axes, axes), x.dtype), options


@property_test("batchNormalization", draws=12)
def test_batch_normalization(sampler, name, dtype):
    x = sampler.draw_array(sampler.draw_shape(1, 5), dtype, 1, 7)
    axis, activation = sampler.draw_int(0, x.ndim - 1), sampler.draw_optional("relu")
    mean, variance = (
        sampler.draw_array([x.shape[axis]], dtype, -7, 0),
        sampler.draw_array([x.shape[axis]], dtype, 1, 7),
    )
    broadcast_shape = (-1,) + (1,) * (x.ndim - axis - 1)
    y, options = compute_normalization(
        sampler, x, to_exact(mean).reshape(broadcast_shape), to_exact(variance).reshape(broadcast_shape), [axis]
    )
    options |= {"axis": axis, "activation": activation}
    return [x, mean, variance], np.maximum(y, 0) if activation else y, options


def draw_centered(sampler, shape, dtype, axes):
    """Return data whose means over `axes` are integers, with those means and the variances."""
    x, reduce_options = (to_exact(sampler.draw_halves(shape, dtype, 4)), {"axis": tuple(axes), "keepdims": True})
    x = x - np.flip(x, axes) + np.round(x.mean(**reduce_options))
    return to_dtype(x, dtype), x.mean(**reduce_options), x.var(**reduce_options)


@property_test("instanceNormalization", draws=8)
def test_instance_normalization(sampler, name, dtype):
    layout = sampler.choose("nchw", "nhwc")
    x, mean, variance = draw_centered(sampler, sampler.draw_shape(4, 4), dtype, [layout.index("h"), layout.index("w")])
    y, options = compute_normalization(sampler, x, mean, variance, [layout.index("c")])
    return [x], y, options | {"layout": layout}


@property_test("layerNormalization", draws=16)
def test_layer_normalization(sampler, name, dtype):
    shape = sampler.draw_shape()
    axes_option = sampler.draw_optional(sampler.draw_axes(len(shape)))
    axes = get_or_default(axes_option, list(range(1, len(shape))))
    x, mean, variance = draw_centered(sampler, shape, dtype, axes)
    y, options = compute_normalization(sampler, x, mean, variance, axes)
    return [x], y, options | {"axes": axes_option}


def draw_blockwise(sampler, float_dtype, integer_dtype):
    """Return a shape, a per-block scale and zero point, and their per-element expansions."""
    blocks = sampler.draw_ints(1, 3, sampler.draw_int(0, 3))
    block = sampler.draw_ints(1, 3, len(blocks))
    shape = [count * size for count, size in zip(blocks, block, strict=True)]
    scale = to_dtype(2 ** sampler.rng.uniform(-12, 4, blocks), float_dtype)
    zero_point = sampler.choose(np.zeros, sampler.draw_array, sampler.draw_extremes)(blocks, integer_dtype)
    block_indices = np.kron(np.arange(scale.size).reshape(blocks), np.ones(block, int))
    per_element = [to_exact(value).ravel()[block_indices] for value in (scale, zero_point)]
    if blocks[:1] == [1] and sampler.draw_bool():
        scale, zero_point = scale[0, ...], zero_point[0, ...]
    return shape, scale, zero_point, *per_element


@property_test("quantizeLinear", draws=36)
def test_quantize_linear(sampler, name, dtype):
    integer_dtype = sampler.choose(t.INT4, t.UINT4, t.INT8, t.UINT8, t.INT32, t.UINT32)
    shape, scale, zero_point, scales, zero_points = draw_blockwise(sampler, dtype, integer_dtype)
    x = sampler.choose(
        sampler.draw_non_nan(shape, dtype),
        to_dtype(to_exact(sampler.draw_extremes(shape, integer_dtype)) * scales, dtype),
    )
    y = np.clip(np.rint(to_exact(x) / scales) + zero_points, *t.get_integer_range(integer_dtype))
    return [x, scale, zero_point], to_dtype(y, integer_dtype)


@property_test("dequantizeLinear", draws=12)
def test_dequantize_linear(sampler, name, dtype):
    float_dtype = sampler.choose(t.FLOAT32, t.FLOAT16)
    shape, scale, zero_point, scales, zero_points = draw_blockwise(sampler, float_dtype, dtype)
    x = sampler.draw_extremes(shape, dtype)
    return [x, scale, zero_point], to_dtype((to_exact(x) - zero_points) * scales, float_dtype)


@pytest.mark.parametrize(
    ("dtype", "x", "scale", "y"),
    [(t.FLOAT16, 1000, 2**-10, 1024000), (t.FLOAT16, 1001, 3 / 64, 21355), (t.FLOAT32, 2**31, 3, 715827883)],
    ids=str,
)
def test_quantization_to_32_bits_keeps_every_bit_of_the_quotient(dtype, x, scale, y):
    check_operator("quantizeLinear", [to_dtype([x], dtype), to_dtype([scale], dtype), np.int32([0])], np.int32([y]))


def test_quantization_to_32_bits_saturates():
    x, one = np.float32([3e9, -3e9, np.inf, 2.5]), np.float32([1])
    check_operator("quantizeLinear", [x, one, np.int32([1])], np.int32([2**31 - 1, -(2**31), 2**31 - 1, 3]))


def test_scale_and_zero_point_of_different_shapes():
    q, scale, zero_point = np.int8([[1, 2], [3, 4]]), np.float32([[1], [2]]), np.int8([1, 0])
    check_operator("dequantizeLinear", [q, scale, zero_point], np.float32([[0, 2], [4, 8]]))


def split_gates(array, layout):
    return dict(zip(layout, np.split(array, len(layout), -1), strict=True))


def compute_gru_step(x, w, u, state, options):
    (h,), layout = state, options["layout"]
    gate_activation, candidate_activation = (
        ACTIVATIONS[name] for name in options["activations"] or ["sigmoid", "tanh"]
    )
    reset_after = get_or_default(options["resetAfter"], True)
    input_terms = split_gates(x @ w.T + get_or_default(options["bias"], 0), layout)

    def compute_recurrent_terms(hidden):
        return split_gates(hidden @ u.T + get_or_default(options["recurrentBias"], 0), layout)

    z, reset = (gate_activation(input_terms[k] + compute_recurrent_terms(h)[k]) for k in "zr")
    n = candidate_activation(
        input_terms["n"]
        + (reset * compute_recurrent_terms(h)["n"] if reset_after else compute_recurrent_terms(reset * h)["n"])
    )
    return [z * h + (1 - z) * n]


def compute_lstm_step(x, w, u, state, options):
    h, c = state
    names = options["activations"] or ["sigmoid", "tanh", "tanh"]
    gate_activation, candidate_activation, output_activation = (ACTIVATIONS[name] for name in names)
    total = x @ w.T + h @ u.T + get_or_default(options["bias"], 0) + get_or_default(options["recurrentBias"], 0)
    sums = split_gates(total, options["layout"])
    peepholes = split_gates(get_or_default(options["peepholeWeight"], np.zeros(3)), "iof")
    i, o, f = (gate_activation(sums[k] + peepholes[k] * c) for k in "iof")
    c = f * c + i * candidate_activation(sums["g"])
    return [o * output_activation(c), c]


@property_test("gru", "gruCell", "lstm", "lstmCell", draws=10)
def test_recurrent(sampler, name, dtype):
    """Only float16, computed in float32, is within a few ULP after sigmoid or tanh.

    In float32 the values are integers and stay exact: either the activations are relu, or the
    weights are so large that every gate is saturated or at its midpoint.
    """
    is_cell, is_gru = name.endswith("Cell"), name.startswith("gru")
    batch, width, size = sampler.draw_ints(1, 3, 3)
    steps = 1 if is_cell else sampler.draw_int(1, 3 if dtype == t.FLOAT16 else 2)
    direction = "forward" if is_cell else sampler.choose("forward", "backward", "both")
    direction_count = 2 if direction == "both" else 1
    layout = sampler.choose("zrn", "rzn") if is_gru else sampler.choose("iofg", "ifgo")
    rows, step = len(layout) * size, compute_gru_step if is_gru else compute_lstm_step

    def draw_small(*shape):
        if dtype == t.FLOAT16:
            return to_exact(sampler.draw_array(shape, dtype, -0.25, 1))
        return sampler.rng.choice([-1.0, 0, 0, 1, 1], shape)

    names = ACTIVATIONS if dtype == t.FLOAT16 else ["relu"]
    activations = sampler.draw_optional([sampler.choose(*names) for _ in layout[1:]])

    def draw_weights(*shape):
        return draw_small(direction_count, *shape) * (1 if activations or dtype == t.FLOAT16 else 2**16)

    x, w, u = draw_small(steps, batch, width), draw_weights(rows, width), draw_weights(rows, size)
    options = {
        "bias": sampler.draw_optional(draw_weights(rows)),
        "recurrentBias": sampler.draw_optional(draw_weights(rows)),
    }
    options |= {"layout": layout, "activations": activations}
    initial_states = {"initialHiddenState": sampler.draw_optional(draw_small(direction_count, batch, size))}
    if is_gru:
        options["resetAfter"] = sampler.choose(None, False, True)
    else:
        # With a constant peephole that is zero for the output gate, ONNX's LSTM is used.
        options["peepholeWeight"] = sampler.draw_optional(draw_weights(3 * size))
        if options["peepholeWeight"] is not None and sampler.draw_bool():
            options["peepholeWeight"][:, size : 2 * size] = 0
        initial_states["initialCellState"] = sampler.draw_optional(draw_small(direction_count, batch, size))

    sequence, final_states = np.zeros([steps, direction_count, batch, size]), []
    for d in range(direction_count):
        direction_options = {k: v[d] if isinstance(v, np.ndarray) else v for k, v in options.items()}
        state = [get_or_default(value, sequence[0] * 0)[d] for value in initial_states.values()]
        for i in reversed(range(steps)) if d or direction == "backward" else range(steps):
            previous_state, state = state, step(x[i], w[d], u[d], state, direction_options)
            sequence[i, d] = state[0]
        final_states.append(state)
    if is_cell:
        arguments, results, options = ([x[0], w[0], u[0], *previous_state, size], state, direction_options)
    else:
        options |= initial_states | {"direction": direction, "returnSequence": sampler.draw_bool()}
        arguments = [x, w, u, steps, size]
        results = [*np.stack(final_states, 1), *[sequence] * options["returnSequence"]]

    def cast_operand(value):
        return to_dtype(value, dtype) if isinstance(value, np.ndarray) else value

    options = {key: cast_operand(value) for key, value in options.items()}
    return list(map(cast_operand, arguments)), list(map(cast_operand, results)), options


def test_an_unrolled_float16_lstm_has_no_intermediate_overflow():
    """Each gate adds 300 * 300 and -300 * 300, and then the peephole's 2 * 1."""
    x, weight = np.float16([[300]]), np.full((4, 1), 300, np.float16)
    options = {"peepholeWeight": np.float16([1, 1, 1]), "activations": ["relu"] * 3}
    arguments = [x, weight, -weight, x, np.float16([[2]]), 1]
    check_operator("lstmCell", arguments, [np.float16([[8]]), np.float16([[4]])], options)

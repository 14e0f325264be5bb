import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

from one_node import f32, run_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ONE = f32([[[1]]])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def make_column(*values):
    return f32(values).reshape(-1, 1, 1)


def make_weights(*values):
    return f32(values).reshape(1, -1, 1)


def run_cumulative_rnn(x, lengths=None, **attributes):
    ones = np.ones((2 if attributes.get("direction") == "bidirectional" else 1, 1, 1), np.float32)
    names = ["Relu"] * len(ones)
    return run_node("RNN", x, ones, ones, None, lengths, activations=names, outputs=2, **attributes)


def test_clip_bounds_the_input_of_an_activation():
    y = run_node("RNN", make_column(3, -3), ONE, ONE, clip=0.5)
    assert y.encloses_values(f32([math.tanh(0.5), math.tanh(-0.5)]).reshape(2, 1, 1, 1))


def test_the_reverse_direction_starts_at_the_end_of_each_sequence():
    x = f32([[1, 10], [2, 20], [4, 40]])[..., None]
    y, last = run_cumulative_rnn(x, np.int32([3, 2]), direction="bidirectional")
    assert y.value[:, :, 0, 0].tolist() == [[1, 7], [3, 6], [7, 4]]
    assert y.value[:2, :, 1, 0].tolist() == [[10, 30], [30, 20]]
    assert y.undefined_flags[..., 0].tolist() == [[[False, False]] * 2] * 2 + [[[False, True]] * 2]
    assert last.encloses_values(f32([[7, 30], [7, 30]])[..., None])


def test_layout_puts_the_batch_first():
    y, last = run_cumulative_rnn(f32([[1, 2, 4], [10, 20, 40]])[..., None], layout=1)
    assert y.encloses_values(f32([[1, 3, 7], [10, 30, 70]])[..., None, None])
    assert last.encloses_values(make_column(7, 70))


def test_an_empty_sequence_has_an_unspecified_state_and_an_excess_length_is_illegal():
    assert run_cumulative_rnn(make_column(1, 2), np.int32([0]))[1].undefined_flags.all()
    assert run_cumulative_rnn(make_column(1, 2), np.int32([3]))[0].is_unknown


def test_only_activations_that_have_an_alpha_consume_one():
    names = ["Sigmoid", "LeakyRelu", "Affine"]
    y = run_node(
        "LSTM", ONE, make_weights(0, 0, 0, -4), make_weights(0, 0, 0, 0), activations=names,
        activation_alpha=[0.25, 3.0], activation_beta=[7.0],
    )  # fmt: skip
    assert y.value.item() == 0.5 * (3 * (0.5 * -1) + 7)


def test_activation_defaults_match_the_standalone_operator():
    y = run_node("RNN", f32([[[0.9], [1.1]]]), ONE, ONE, activations=["ThresholdedRelu"])
    assert y.encloses_values(f32([0, 1.1]).reshape(1, 1, 2, 1))


@pytest.mark.parametrize(("linear", "inner"), [(0, 0.5 * 2 + 1), (1, 0.5 * (2 + 1))])
def test_linear_before_reset_orders_the_reset_gate_and_the_bias(linear, inner):
    bias = f32([[0, 0, 0, 0, 0, 1]])
    y = run_node("GRU", ONE, make_weights(0, 0, 0), make_weights(0, 0, 2), bias, None, ONE, linear_before_reset=linear)
    assert y.value.item() == pytest.approx(0.5 * math.tanh(inner) + 0.5)


def test_the_output_peephole_reads_the_new_cell_state_before_clipping():
    w, r, peepholes = make_weights(0, 0, 0, 1), make_weights(0, 0, 0, 0), f32([[0.1, 0.2, 0.3]])
    _, h, c = run_node("LSTM", ONE, w, r, None, None, None, 3 * ONE, peepholes, clip=1.5, outputs=3)
    cell = sigmoid(0.9) * 3 + sigmoid(0.3) * math.tanh(1)
    assert c.value.item() == pytest.approx(cell)
    assert h.value.item() == pytest.approx(sigmoid(0.2 * cell) * math.tanh(1.5))


def test_lstm_clip_excludes_an_unclipped_cell_state():
    ones = make_weights(1, 1, 1, 1)
    y = run_node("LSTM", ONE, ones, ones, None, None, None, 3 * ONE, clip=0.5)
    cell = sigmoid(0.5) * (3 + math.tanh(0.5))
    assert y.encloses_values(ONE[None] * sigmoid(0.5) * math.tanh(0.5))
    assert not y.accepts_values(ONE[None] * sigmoid(0.5) * math.tanh(cell)).any()


def test_either_coupled_gate_may_be_derived_from_the_other():
    w, r = make_weights(1, 0, 2, 0), make_weights(0, 0, 0, 0)
    c = run_node("LSTM", ONE, w, r, None, None, None, ONE, input_forget=1, outputs=3)[2]
    assert c.encloses_values(ONE * (1 - sigmoid(1))) and c.encloses_values(ONE * sigmoid(2))
    assert not c.encloses_values(ONE * 0.9)


def sample_network(op_type, dtype, step_count, size, seed=0):
    rng, rows = np.random.default_rng(seed), GATES[op_type] * size
    scaled = [((step_count, 2, size), 1), ((1, rows, size), size**-0.5), ((1, rows, size), size**-0.5)]
    return [(rng.normal(size=shape) * scale).astype(dtype) for shape, scale in scaled]


def run_reference(op_type, x, w, r, tanh=np.tanh):
    """Run `op_type` in the dtype of `x`, rounding every operation and summing in reverse order."""

    def dot(a, matrix):
        return np.add.accumulate((a[:, None] * matrix)[..., ::-1], -1, a.dtype)[..., -1]

    def compute_gate(a):
        return (tanh(a / a.dtype.type(2)) + a.dtype.type(1)) / a.dtype.type(2)

    h = c = np.zeros((x.shape[1], r.shape[2]), x.dtype)
    states, recurrences = [], np.split(r[0], GATES[op_type])
    for row in x:
        projections = np.split(dot(row, w[0]), GATES[op_type], -1)
        sums = [projection + dot(h, matrix) for projection, matrix in zip(projections, recurrences, strict=True)]
        if op_type == "RNN":
            h = tanh(sums[0])
        elif op_type == "GRU":
            candidate = tanh(projections[2] + dot(compute_gate(sums[1]) * h, recurrences[2]))
            h = candidate + compute_gate(sums[0]) * (h - candidate)
        else:
            c = compute_gate(sums[2]) * c + compute_gate(sums[0]) * tanh(sums[3])
            h = compute_gate(sums[1]) * tanh(c)
        states.append(h)
    assert h.dtype == x.dtype
    return np.array(states)[:, None]


@pytest.mark.parametrize("op_type", GATES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, bfloat16])
def test_a_correct_implementation_is_within_the_interval(op_type, dtype):
    for size in 1, 2, 7:
        inputs = sample_network(op_type, dtype, 12, size, seed=size)
        y = run_node(op_type, *inputs)
        assert y.accepts_values(run_reference(op_type, *inputs)).all()
        assert not y.undefined_flags[: 2 if dtype == bfloat16 else None].any()


@pytest.mark.parametrize("op_type", GATES)
def test_the_interval_detects_a_small_error_after_100_steps(op_type):
    x, w, r = sample_network(op_type, np.float32, 100, 64)
    y = run_node(op_type, x, w, r)
    assert y.encloses_values(run_reference(op_type, x, w, r))
    assert np.median((y.high - y.low)[-1]) < 5e-4
    low_precision = run_reference(op_type, x, w, r.astype(bfloat16).astype(np.float32))
    assert not y.accepts_values(low_precision)[-1].all()


def test_the_interval_of_a_chaotic_network_accepts_any_rounding():
    x, w, r = sample_network("RNN", np.float32, 120, 32)
    y, other = run_node("RNN", x / 100, w, 4 * r), run_reference("RNN", x / 100, w, 4 * r)
    assert np.abs(other - y.value)[-1].max() > 0.1
    assert y.accepts_values(other).all()


def test_unspecified_flags_propagate_to_later_steps_of_the_same_sequence():
    x = f32([[1, 1], [np.nan, 1], [1, 1]])[..., None]
    assert run_cumulative_rnn(x)[0].undefined_flags[:, 0, :, 0].tolist() == [[0, 0], [1, 0], [1, 0]]

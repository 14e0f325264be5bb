"""RNN, GRU and LSTM."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.oracle import accumulation
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.elementary_functions import sigmoid, softplus, tanh
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import select_where
from onnx_cases.oracle.ops import activation
from onnx_cases.oracle.recurrence import State, unroll_recurrence
from onnx_cases.oracle.registry import op

type Activation = Callable[[FloatInterval], FloatInterval]
type Floats = Sequence[float]

_REVERSE_FLAGS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _apply_thresholded_relu(x: FloatInterval, alpha: float) -> FloatInterval:
    """The recurrent operators keep a value equal to `alpha`, unlike ThresholdedRelu."""
    inclusive = select_where(x >= alpha, x, x.make_constant(0))
    return inclusive.extend_bounds(activation.thresholded_relu(x, alpha=alpha))


# Each activation, and the defaults of its parameters. None if ONNX specifies no default.
_ACTIVATIONS: dict[str, tuple[Callable[..., FloatInterval], dict[str, float | None]]] = {
    "relu": (lambda x: x.maximum(0), {}),
    "tanh": (tanh, {}),
    "sigmoid": (sigmoid, {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": None, "beta": None}),
    "leakyrelu": (activation.leaky_relu, {"alpha": float(np.float32(0.01))}),
    "thresholdedrelu": (_apply_thresholded_relu, {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, {"alpha": None, "beta": None}),
    "hardsigmoid": (activation.hard_sigmoid, {"alpha": float(np.float32(0.2)), "beta": 0.5}),
    "elu": (activation.elu, {"alpha": 1}),
    "softsign": (activation.softsign, {}),
    "softplus": (softplus, {}),
}


def _bind_activations(
    names: Sequence[str], default_names: list[str], direction: str, alphas: Floats, betas: Floats
) -> list[Activation]:
    if direction not in _REVERSE_FLAGS:
        raise UndefinedBehaviorError(f"direction {direction!r} is invalid")
    default_names = default_names * len(_REVERSE_FLAGS[direction])
    if 0 < len(names) < len(default_names):
        raise UndefinedBehaviorError(f"expected {len(default_names)} activations, got {len(names)}")
    supplied, functions = {"alpha": iter(alphas), "beta": iter(betas)}, list[Activation]()
    for name in names[: len(default_names)] or default_names:
        if name.lower() not in _ACTIVATIONS:
            raise UndefinedBehaviorError(f"activation {name!r} is invalid")
        function, defaults = _ACTIVATIONS[name.lower()]
        arguments = {key: next(supplied[key], default) for key, default in defaults.items()}
        if None in arguments.values():
            raise UndefinedBehaviorError(f"{name} has no default alpha or beta")
        functions.append(functools.partial(function, **arguments))
    return functions


class _CellParameters(NamedTuple):
    """The parameters of a cell in one direction. The gates are concatenated along the last axis."""

    direction_index: int
    recurrent_weights: FloatInterval
    bias: FloatInterval
    activations: Sequence[Activation]
    clip: float | None

    def apply_activation(self, index: int, x: FloatInterval) -> FloatInterval:
        x = x if self.clip is None else x.maximum(-self.clip).minimum(self.clip)
        return self.activations[index](x)


type Cell = Callable[[_CellParameters, State, State], State]
"""Computes one time step. Its last argument is the input projection, including its bias."""


def _apply_affine(x: FloatInterval, weights: FloatInterval, bias: FloatInterval) -> FloatInterval:
    def multiply(a: Array, b: Array) -> Array:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.asarray(rows @ b).reshape(*a.shape[:-1], b.shape[-1])

    return accumulation.sum_products(x, weights, multiply, x.shape[-1], bias)


def _split_gates(x: FloatInterval, count: int) -> list[FloatInterval]:
    size = x.shape[-1] // count
    return [x[..., i * size : (i + 1) * size] for i in range(count)]


def _run_layer(
    cell: Cell,
    x: FloatInterval,
    weights: tuple[FloatInterval, FloatInterval, FloatInterval | None],
    lengths: Array | None,
    initial: Sequence[FloatInterval | None],
    activations: Sequence[Activation],
    clip: float | None,
    direction: str,
    layout: int,
) -> tuple[FloatInterval, ...]:
    """Run `cell` over `x`. Return all hidden states, then each state component's final value."""
    (w, r, b), reverse_flags = weights, _REVERSE_FLAGS[direction]
    x = x.transpose(1, 0, 2) if layout else x
    (step_count, batch, _), count = x.shape, len(activations) // len(reverse_flags)
    check_size((max(step_count, 1), batch, r.shape[1]), x.dtype)
    lengths = np.full(batch, step_count) if lengths is None else lengths
    if ((lengths < 0) | (lengths > step_count)).any():
        raise UndefinedBehaviorError(f"sequence_lens must be in [0, {step_count}]")
    zeros = x.make_constant(np.zeros((len(reverse_flags), batch, r.shape[-1])))
    initial_states = [zeros if s is None else s.transpose(1, 0, 2) if layout else s for s in initial]
    b = x.make_constant(np.zeros((len(reverse_flags), 2 * r.shape[1]))) if b is None else b
    times, rows = np.arange(step_count)[:, None], np.arange(batch)
    direction_outputs = []
    for i, is_reverse in enumerate(reverse_flags):
        order = np.where(is_reverse & (times < lengths), lengths - 1 - times, times), rows
        input_bias, bias = _split_gates(b[i], 2)
        direction_activations = activations[i * count : (i + 1) * count]
        step = functools.partial(cell, _CellParameters(i, r[i].transpose(1, 0), bias, direction_activations, clip))
        projection = _apply_affine(x[order], w[i].transpose(1, 0), input_bias)
        states = unroll_recurrence(step, [part[i] for part in initial_states], [projection])
        # Y past a sequence's end, and the final state of an empty sequence, are unspecified.
        last_states = (state[lengths - 1, rows] if step_count else zeros[i] for state in states)
        y = states[0][order].mark_undefined((times >= lengths)[..., None])
        direction_outputs.append([y, *(state.mark_undefined(lengths[:, None] == 0) for state in last_states)])
    y, *final_states = (
        a.merge_elements(remaining, lambda *parts: np.stack(parts))
        for a, *remaining in zip(*direction_outputs, strict=True)
    )
    if layout:
        return y.transpose(2, 1, 0, 3), *(final_state.transpose(1, 0, 2) for final_state in final_states)
    return y.transpose(1, 0, 2, 3), *final_states


@op("RNN")
def rnn(
    x: FloatInterval, w: FloatInterval, r: FloatInterval, b: FloatInterval | None = None,
    lengths: Array | None = None, initial_h: FloatInterval | None = None, *,
    activation_alpha: Floats = (), activation_beta: Floats = (), activations: Sequence[str],
    clip: float | None = None, direction: str, hidden_size: int = 0, layout: int = 0,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    def run_cell(params: _CellParameters, state: State, projection: State) -> State:
        return [
            params.apply_activation(0, _apply_affine(state[0], params.recurrent_weights, projection[0] + params.bias))
        ]

    functions = _bind_activations(activations, ["Tanh"], direction, activation_alpha, activation_beta)
    return _run_layer(run_cell, x, (w, r, b), lengths, [initial_h], functions, clip, direction, layout)


@op("GRU")
def gru(
    x: FloatInterval, w: FloatInterval, r: FloatInterval, b: FloatInterval | None = None,
    lengths: Array | None = None, initial_h: FloatInterval | None = None, *,
    activation_alpha: Floats = (), activation_beta: Floats = (), activations: Sequence[str] = (),
    clip: float | None = None, direction: str, hidden_size: int = 0, layout: int = 0,
    linear_before_reset: int,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    gate_slice, hidden_slice = np.s_[..., : 2 * r.shape[-1]], np.s_[..., 2 * r.shape[-1] :]

    def run_cell(params: _CellParameters, state: State, inputs: State) -> State:
        (h,), (projection,) = state, inputs
        gates = params.apply_activation(
            0, _apply_affine(h, params.recurrent_weights[gate_slice], projection[gate_slice] + params.bias[gate_slice])
        )
        update, reset = _split_gates(gates, 2)
        if linear_before_reset:
            total = (
                reset * _apply_affine(h, params.recurrent_weights[hidden_slice], params.bias[hidden_slice])
                + projection[hidden_slice]
            )
        else:
            total = _apply_affine(
                reset * h, params.recurrent_weights[hidden_slice], projection[hidden_slice] + params.bias[hidden_slice]
            )
        candidate = params.apply_activation(1, total)
        # It may also be computed as new + update * (h - new).
        return [
            ((1 - update) * candidate + update * h).extend_bounds(update * (h - candidate) + candidate, h.tracks_bounds)
        ]

    functions = _bind_activations(activations, ["Sigmoid", "Tanh"], direction, activation_alpha, activation_beta)
    return _run_layer(run_cell, x, (w, r, b), lengths, [initial_h], functions, clip, direction, layout)


def _run_lstm_cell(
    peepholes: FloatInterval | None,
    derived_gate: str,
    widen_hidden: Activation,
    params: _CellParameters,
    state: State,
    projection: State,
) -> State:
    """Compute one LSTM step. With coupled gates, `derived_gate` names the one that is 1 - other."""
    h, c = state
    total = _apply_affine(widen_hidden(h), params.recurrent_weights, projection[0] + params.bias)
    i, o, f, candidate = _split_gates(total, 4)
    if peepholes is not None:
        peephole_i, peephole_o, peephole_f = _split_gates(peepholes[params.direction_index], 3)
        i, f = i + c * peephole_i, f + c * peephole_f
    i, f = params.apply_activation(0, i), params.apply_activation(0, f)
    i, f = 1 - f if derived_gate == "input" else i, 1 - i if derived_gate == "forget" else f
    c = f * c + i * params.apply_activation(1, candidate)
    o = params.apply_activation(0, o if peepholes is None else o + c * peephole_o)
    return o * params.apply_activation(2, c), c


@op("LSTM")
def lstm(
    x: FloatInterval, w: FloatInterval, r: FloatInterval, b: FloatInterval | None = None,
    lengths: Array | None = None, initial_h: FloatInterval | None = None,
    initial_c: FloatInterval | None = None, peepholes: FloatInterval | None = None, *,
    activation_alpha: Floats = (), activation_beta: Floats = (), activations: Sequence[str] = (),
    clip: float | None = None, direction: str, hidden_size: int = 0, input_forget: int,
    layout: int = 0, widen_hidden: Activation = lambda h: h,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    """ONNX does not specify which of the coupled gates is derived from the other.

    `clip` "is applied to the input of activations", and the cell state is the input of the third.
    `widen_hidden` adds the error with which the recurrent product reads the hidden state.
    """
    functions = _bind_activations(
        activations, ["Sigmoid", "Tanh", "Tanh"], direction, activation_alpha, activation_beta
    )
    couplings = ["forget", "input"] if input_forget else [""]
    cells = [functools.partial(_run_lstm_cell, peepholes, derived_gate, widen_hidden) for derived_gate in couplings]
    results = [
        _run_layer(cell, x, (w, r, b), lengths, [initial_h, initial_c], functions, clip, direction, layout)
        for cell in (cells if x.tracks_bounds else cells[:1])
    ]
    return tuple(functools.reduce(FloatInterval.extend_bounds, parts) for parts in zip(*results, strict=True))

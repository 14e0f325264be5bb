"""gru, lstm and their cells. A cell is the network run for one step."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.widening import emit_op, gather_static
from onnx_cases.webnn.graph import Size
from onnx_cases.webnn.ops.activation import apply_activation
from onnx_cases.webnn.ops.binding import lowering
from onnx_cases.webnn.ops.rules import FLOAT_TYPES, make_filled, require, require_operand, require_rank

type GateActivation = Literal["relu", "sigmoid", "tanh"]
type Direction = Literal["forward", "backward", "both"]
type GruLayout = Literal["zrn", "rzn"]
type LstmLayout = Literal["iofg", "ifgo"]

_ONNX_DIRECTION = {"forward": "forward", "backward": "reverse", "both": "bidirectional"}


class _RecurrentOperands(NamedTuple):
    """The operands common to GRU and LSTM, validated and in ONNX's layout."""

    x: Value
    weight: Value
    recurrent_weight: Value
    bias: Value | None
    hidden_size: int
    direction: Direction
    is_cell: bool

    def prepare_operand(self, g: Builder, value: Value | None, name: str, *shape: int) -> Value | None:
        return value and _add_direction_axis(g, value, self.x, self.weight.shape[0], self.is_cell, name, shape)

    def prepare_state(self, g: Builder, value: Value | None, name: str) -> Value | None:
        return self.prepare_operand(g, value, name, self.x.shape[1], self.hidden_size)

    def emit_node(
        self,
        g: Builder,
        op_type: str,
        activations: Sequence[GateActivation],
        *other_inputs: Value | None,
        linear_before_reset: int | None = None,
    ) -> list[Value]:
        """Add the `op_type` node, and return its output sequence followed by its final states."""
        direction_count, (steps, batch, _) = self.weight.shape[0], self.x.shape
        state_shape = (direction_count, batch, self.hidden_size)
        shapes = [(steps, *state_shape), state_shape] + [state_shape] * (op_type == "LSTM")
        return g.add_multi_output_op(
            op_type,
            *(self.x, self.weight, self.recurrent_weight, self.bias, None, *other_inputs),
            results=[(self.x.dtype, shape) for shape in shapes],
            activations=[name.capitalize() for name in activations] * direction_count,
            direction=_ONNX_DIRECTION[self.direction],
            hidden_size=self.hidden_size,
            linear_before_reset=linear_before_reset,
        )


def _add_direction_axis(
    g: Builder, value: Value, x: Value, direction_count: int, is_cell: bool, name: str, shape: Sequence[int]
) -> Value:
    """Validate `value`, and add the leading direction axis that a cell's operands lack."""
    require_operand(value, x.dtype, shape if is_cell else (direction_count, *shape), name)
    return g.helper.reshape(value, (direction_count, *shape))


def _prepare_operands(
    g: Builder,
    x: Value,
    weight: Value,
    recurrent_weight: Value,
    bias: Value | None,
    recurrent_bias: Value | None,
    steps: int | None,
    hidden_size: int,
    layout: GruLayout | LstmLayout,
    direction: Direction = "forward",
) -> _RecurrentOperands:
    """Validate the common operands and reorder their gates. `steps` is None for a cell."""
    h, is_cell = g.helper, steps is None
    require_rank(x, 2 if is_cell else 3)
    require(is_cell or x.shape[0] == steps, "the input's first size must equal steps")
    x = h.reshape(x, (1, *x.shape)) if is_cell else x
    direction_count = 2 if direction == "both" else 1
    rows = len(layout) * hidden_size
    onnx_layout = "zrn" if len(layout) == 3 else "iofg"

    def reorder_gates(value: Value | None, name: str, *shape: int) -> Value:
        if not value:
            return make_filled(g, 0, x.dtype, (direction_count, rows))
        value = _add_direction_axis(g, value, x, direction_count, is_cell, name, (rows, *shape))
        if layout == onnx_layout:
            return value
        rows_by_gate = np.arange(rows).reshape(len(layout), hidden_size)
        return gather_static(h, value, 1, rows_by_gate[[layout.index(gate) for gate in onnx_layout]].ravel())

    weight = reorder_gates(weight, "weight", x.shape[2])
    recurrent_weight = reorder_gates(recurrent_weight, "recurrentWeight", hidden_size)
    if bias or recurrent_bias:
        bias_pair = reorder_gates(bias, "bias"), reorder_gates(recurrent_bias, "recurrentBias")
        bias = emit_op(h, "Concat", *bias_pair, shape=(direction_count, 2 * rows), axis=1)
    return _RecurrentOperands(x, weight, recurrent_weight, bias, hidden_size, direction, is_cell)


@lowering("gru", FLOAT_TYPES)
def gru(
    g: Builder,
    x: Value,
    weight: Value,
    recurrent_weight: Value,
    steps: Size,
    hidden_size: Size,
    *,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    initial_hidden_state: Value | None = None,
    reset_after: bool = True,
    return_sequence: bool = False,
    direction: Direction = "forward",
    layout: GruLayout = "zrn",
    activations: tuple[GateActivation, GateActivation] = ("sigmoid", "tanh"),
) -> list[Value]:
    rnn = _prepare_operands(g, x, weight, recurrent_weight, bias, recurrent_bias, steps, hidden_size, layout, direction)
    state = rnn.prepare_state(g, initial_hidden_state, "initialHiddenState")
    sequence, final_state = rnn.emit_node(g, "GRU", activations, state, linear_before_reset=int(reset_after))
    return [final_state, sequence] if return_sequence else [final_state]


@lowering("gruCell", FLOAT_TYPES)
def gru_cell(
    g: Builder,
    x: Value,
    weight: Value,
    recurrent_weight: Value,
    hidden_state: Value,
    hidden_size: Size,
    *,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    reset_after: bool = True,
    layout: GruLayout = "zrn",
    activations: tuple[GateActivation, GateActivation] = ("sigmoid", "tanh"),
) -> Value:
    rnn = _prepare_operands(g, x, weight, recurrent_weight, bias, recurrent_bias, None, hidden_size, layout)
    state = rnn.prepare_state(g, hidden_state, "hiddenState")
    _, final_state = rnn.emit_node(g, "GRU", activations, state, linear_before_reset=int(reset_after))
    return g.helper.reshape(final_state, hidden_state.shape)


@lowering("lstm", FLOAT_TYPES)
def lstm(
    g: Builder,
    x: Value,
    weight: Value,
    recurrent_weight: Value,
    steps: Size,
    hidden_size: Size,
    *,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    peephole_weight: Value | None = None,
    initial_hidden_state: Value | None = None,
    initial_cell_state: Value | None = None,
    return_sequence: bool = False,
    direction: Direction = "forward",
    layout: LstmLayout = "iofg",
    activations: tuple[GateActivation, GateActivation, GateActivation] = ("sigmoid", "tanh", "tanh"),
) -> list[Value]:
    rnn = _prepare_operands(g, x, weight, recurrent_weight, bias, recurrent_bias, steps, hidden_size, layout, direction)
    hidden = rnn.prepare_state(g, initial_hidden_state, "initialHiddenState")
    cell = rnn.prepare_state(g, initial_cell_state, "initialCellState")
    sequence, *states = _emit_lstm(g, rnn, activations, hidden, cell, peephole_weight)
    return [*states, sequence] if return_sequence else states


@lowering("lstmCell", FLOAT_TYPES)
def lstm_cell(
    g: Builder,
    x: Value,
    weight: Value,
    recurrent_weight: Value,
    hidden_state: Value,
    cell_state: Value,
    hidden_size: Size,
    *,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    peephole_weight: Value | None = None,
    layout: LstmLayout = "iofg",
    activations: tuple[GateActivation, GateActivation, GateActivation] = ("sigmoid", "tanh", "tanh"),
) -> list[Value]:
    rnn = _prepare_operands(g, x, weight, recurrent_weight, bias, recurrent_bias, None, hidden_size, layout)
    hidden = rnn.prepare_state(g, hidden_state, "hiddenState")
    cell = rnn.prepare_state(g, cell_state, "cellState")
    _, *states = _emit_lstm(g, rnn, activations, hidden, cell, peephole_weight)
    return [g.helper.reshape(state, hidden_state.shape) for state in states]


def _emit_lstm(
    g: Builder,
    rnn: _RecurrentOperands,
    activations: Sequence[GateActivation],
    hidden: Value | None,
    cell: Value | None,
    peephole: Value | None,
) -> list[Value]:
    size = rnn.hidden_size
    peephole = rnn.prepare_operand(g, peephole, "peepholeWeight", 3 * size)
    # The output gate's peephole reads the old cell state in WebNN and the new one in ONNX.
    if peephole and (peephole.data is None or peephole.data[:, size : 2 * size].any()):
        zeros = make_filled(g, 0, rnn.x.dtype, (rnn.weight.shape[0], rnn.x.shape[1], size))
        return _emit_unrolled_lstm(g, rnn, activations, hidden or zeros, cell or zeros, peephole)
    return rnn.emit_node(g, "LSTM", activations, hidden, cell, peephole)


def _emit_unrolled_lstm(
    g: Builder,
    rnn: _RecurrentOperands,
    activations: Sequence[GateActivation],
    initial_hidden: Value,
    initial_cell: Value,
    peepholes: Value,
) -> list[Value]:
    """Apply the specification's lstmCell per direction and step, returning ONNX LSTM's outputs."""
    h, size, steps = g.helper, rnn.hidden_size, rnn.x.shape[0]
    # Reject early: a step takes at least 20 nodes, and reaching `max_nodes` would take seconds.
    min_node_count = 20 * steps * rnn.weight.shape[0]
    require(min_node_count <= g.limits.max_nodes, "unrolled, it is over the limit (--max-nodes)")

    def select_float32(value: Value, index: int) -> Value:
        # In float16 every node would round, and a sum could overflow before the activation.
        return h.cast(gather_static(h, value, 0, np.array(index)), t.FLOAT32)

    def split_last_axis(value: Value, count: int) -> list[Value]:
        width = value.shape[-1] // count
        return [h.slice(value, value.rank - 1, k * width, (k + 1) * width) for k in range(count)]

    def stack_values(values: Sequence[Value], axis: int) -> Value:
        shape = (*values[0].shape[:axis], 1, *values[0].shape[axis:])
        return h.concat([h.reshape(value, shape) for value in values], axis)

    sequences, final_hidden_states, final_cell_states = [], [], []
    for d in range(rnn.weight.shape[0]):
        weight = select_float32(rnn.weight, d)
        recurrent_weight = select_float32(rnn.recurrent_weight, d)
        biases = split_last_axis(select_float32(rnn.bias, d), 2) if rnn.bias else [None, None]
        gate_peepholes = split_last_axis(select_float32(peepholes, d), 3)
        hidden = select_float32(initial_hidden, d)
        cell = select_float32(initial_cell, d)
        hidden_by_step = {}
        for step in range(steps)[:: -1 if d or rnn.direction == "backward" else 1]:
            shape = (hidden.shape[0], 4 * size)
            input_term = emit_op(g, "Gemm", select_float32(rnn.x, step), weight, biases[0], shape=shape, transB=1)
            recurrent_term = emit_op(g, "Gemm", hidden, recurrent_weight, biases[1], shape=shape, transB=1)
            *gate_inputs, candidate = split_last_axis(g.add(input_term, recurrent_term), 4)
            i, o, f = (
                apply_activation(g, g.add(g.mul(cell, peephole), gate), activations[0])
                for gate, peephole in zip(gate_inputs, gate_peepholes, strict=True)
            )
            cell = g.add(g.mul(f, cell), g.mul(i, apply_activation(g, candidate, activations[1])))
            hidden_by_step[step] = hidden = g.mul(o, apply_activation(g, cell, activations[2]))
        sequences.append(stack_values([hidden_by_step[step] for step in range(steps)], 0))
        final_hidden_states.append(hidden)
        final_cell_states.append(cell)
    results = (stack_values(sequences, 1), stack_values(final_hidden_states, 0), stack_values(final_cell_states, 0))
    return [h.cast(result, rnn.x.dtype) for result in results]

"""If, Loop and Scan. Their subgraphs are minimal, and contain only helper nodes."""

from collections.abc import Sequence

from onnx import GraphProto

from onnx_cases import dtypes
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.containers import draw_operand
from onnx_cases.generate.operand import Value


def _add_identity(g: GraphGenerator, x: Value) -> Value:
    output = g.add_helper("Identity", x) if g.accepts_inputs("Identity", x) else x
    output.is_optional = x.is_optional
    return output


def _update_state(g: GraphGenerator, state: Value, other: Value) -> Value:
    """Return a new state, preferably by a noncommutative operation that exposes the order."""
    if state.is_tensor and g.accepts_inputs("Sub", state, other) and g.draw_bool(0.85):
        return g.add_helper("Sub", other, state)
    return _add_identity(g, g.pick(state, other))


def _draw_like(n: Node, x: Value) -> Value:
    return n.draw_tensor(x.shape) if x.is_tensor else draw_operand(n)


def _copy_type(outputs: Sequence[Value], x: Value) -> Sequence[Value]:
    outputs[0].dtype, outputs[0].is_optional = x.dtype, x.is_optional
    return outputs


@generates("If", cases=25)
def if_(n: Node) -> Sequence[Value]:
    g, x = n.g, draw_operand(n)
    may_differ = x.is_tensor and x.rank and n.version >= 11 and n.draw_bool(0.3)
    y = n.draw_tensor([*x.shape[:-1], n.draw_size()]) if may_differ else _draw_like(n, x)

    def build_branch(value: Value) -> GraphProto:
        """A branch must produce its output, and early versions of Identity accept only tensors."""
        return g.build_subgraph(
            [], lambda: [_add_identity(g, value) if g.accepts_inputs("Identity", value) else draw_operand(n)]
        )

    first, second = build_branch(x), build_branch(y)
    condition = g.make_value(n.pick(n.draw_bool(), [n.draw_bool()]), dtypes.BOOL, 0.3)
    return _copy_type(n(condition, then_branch=first, else_branch=second), x)


@generates("Loop", cases=70)
def loop(n: Node) -> Sequence[Value]:
    g, x = n.g, draw_operand(n)
    other, stop = _draw_like(n, x), g.make_value(n.draw_int(0, 4), dtypes.FLOAT32, 0.5)
    has_condition = n.draw_bool(0.7)
    trip_count = n.draw_optional(n.pick(0, 1, 2, 3, 3, 5), 0.8 if has_condition else 1)
    exits_early = trip_count is None or (has_condition and n.draw_bool())
    has_scan_outputs = [n.draw_bool(0.6) and x.is_tensor, n.draw_bool(0.4)]

    def build_body(iteration: Value, keep_going: Value, state: Value) -> list[Value]:
        if exits_early:
            keep_going = g.add_helper("Less", g.add_helper("Cast", iteration, to=dtypes.FLOAT32), stop)
        new_state = _update_state(g, state, other) if x.is_tensor else _add_identity(g, state)
        scan_outputs = [
            _add_identity(g, n.pick(state, new_state)) if has_scan_outputs[0] else None,
            (iteration if n.draw_bool(0.1) else _add_identity(g, iteration)) if has_scan_outputs[1] else None,
        ]
        return [keep_going if exits_early else _add_identity(g, keep_going), new_state, *filter(None, scan_outputs)]

    body = g.build_subgraph([g.make_value(0, dtypes.INT64), g.make_value(True), x], build_body)
    condition = g.make_value(n.draw_bool(0.9), dtypes.BOOL, 0.5) if has_condition else None
    count = None if trip_count is None else n.make_control(trip_count)
    return _copy_type(n(count, condition, x, body=body, outputs=1 + sum(has_scan_outputs)), x)


@generates("Scan", cases=60)
def scan(n: Node) -> Sequence[Value]:
    """Version 8 has a batch axis before the one that it scans."""
    g, is_batched = n.g, n.version < 9
    x = n.draw_input(1 + is_batched, 4, allow_empty=False)
    axis = 1 if is_batched else n.draw_int(0, x.rank - 1)
    state = n.draw_tensor(x.shape[:axis] + x.shape[axis + 1 :])
    example = n.draw_tensor(state.shape[is_batched:])

    def build_body(old_state: Value, item: Value) -> list[Value]:
        new_state = _update_state(g, old_state, item)
        return [new_state, _add_identity(g, n.pick(new_state, item))]

    body = g.build_subgraph([example, example], build_body)
    directions = n.draw_optional([n.pick(0, 1)])
    if is_batched:
        return n(None, state, x, body=body, num_scan_inputs=1, directions=directions, outputs=2)
    return n(
        state, x, body=body, num_scan_inputs=1, outputs=2, scan_input_directions=directions,
        scan_input_axes=[n.draw_axis_sign(axis, x.rank)] if axis or n.draw_bool() else None,
        scan_output_axes=n.draw_optional([n.draw_axis(x.rank)]),
        scan_output_directions=n.draw_optional([n.pick(0, 1)]),
    )  # fmt: skip

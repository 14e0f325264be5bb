"""Random graphs, which exercise rewrites that no pattern targets."""

import contextlib
import functools
from collections.abc import Mapping, Sequence

from onnx_cases import dtypes
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import NUMERIC_TYPES, PATTERNS, Pattern, PatternDefinition, pattern
from onnx_cases.generate.patterns.shapes import MOVEMENT_OPS
from onnx_cases.generate.sampler import SampleRejectedError, require

_ELEMENTWISE = (
    "Abs Add Add Ceil Clip Div Erf Exp Floor HardSigmoid LeakyRelu Max Min Mul Mul Neg PRelu Pow "
    "Relu Relu Round Sigmoid Sign Sqrt Sub Tanh Where"
).split()
_OTHER_OPS = (
    "ArgMax AveragePool BatchNormalization Cast Cast Conv CumSum Equal Gemm Greater Identity "
    "LayerNormalization MatMul MatMul MaxPool ReduceMax ReduceMean ReduceSum Resize ScatterND "
    "Softmax TopK Trilu"
).split()
_BINARY_OPS = ("Add", "Add", "Mul", "Sub", "Max", "Concat", "MatMul")


def _add_random_nodes(p: Pattern, inputs: Sequence[Value], op_types: Sequence[str], count: int) -> list[Value]:
    """Add nodes until there are `count` new values, and return the values without a consumer."""
    values = list(inputs)
    unused: list[Value] = []
    for _ in range(4 * count):
        x = values[-1] if p.draw_bool(0.7) else p.pick_from(values)
        with contextlib.suppress(SampleRejectedError):
            if p.draw_bool(0.25):
                op_type = p.pick_from(_BINARY_OPS)
                attributes = {"axis": p.pick(0, -1)} if op_type == "Concat" else {}
                outputs = p.add_node(op_type, x, p.pick_from(values), **attributes)
            else:
                outputs = p.draw_outputs(p.pick_from(op_types), x)
            values, unused = values + outputs, [v for v in unused if v is not x] + outputs
        if len(values) - len(inputs) >= count:
            break
    require(unused)
    return unused


@pattern("random graph", 5000, NUMERIC_TYPES, is_random=True)
def build_random_graph(p: Pattern) -> list[Value]:
    return _add_random_nodes(
        p, [p.input(1)], [*_ELEMENTWISE, *MOVEMENT_OPS, *MOVEMENT_OPS, *_OTHER_OPS], p.draw_int(2, 6)
    )


@pattern("random element-wise graph", 1500, NUMERIC_TYPES, is_random=True)
def build_elementwise_graph(p: Pattern) -> list[Value]:
    """Compilers fuse these nodes into one loop, and runtimes compute them in place."""
    return _add_random_nodes(p, [p.input()], [*_ELEMENTWISE, "Cast"], p.draw_int(3, 7))


@pattern("two patterns in a row", 4000, NUMERIC_TYPES)
def build_pattern_pair(p: Pattern) -> Value | Sequence[Value]:
    """Chain two patterns, so that the output of one rewrite is the input of the next."""
    candidates = [
        definition
        for definition in _list_composable_patterns()
        if definition.since <= p.g.opset and p.dtype in definition.types
    ]
    first = p.pick_from(candidates).function(p)
    p.supplied = first if isinstance(first, Value) else first[0]
    require(p.supplied.dtype == p.dtype)
    second = p.pick_from(candidates).function(p)
    require(not p.supplied)
    return second


def select_composable_patterns(patterns: Mapping[str, PatternDefinition]) -> dict[str, PatternDefinition]:
    """Return `patterns`, sorted by name, except those of this module and the per-operator ones."""
    return {name: d for name, d in sorted(patterns.items()) if not d.template and d.function.__module__ != __name__}


@functools.cache
def _list_composable_patterns() -> list[PatternDefinition]:
    return list(select_composable_patterns(PATTERNS).values())


def _update_state(p: Pattern, state: Value, others: Sequence[Value]) -> Value:
    """Return a new state with the type and shape of `state`."""
    y = p.add_node(p.pick("Add", "Sub", "Mul", "Max"), state, p.pick_from(others))[0]
    y = p.draw_output(p.pick("Neg", "Abs", "Relu", "Clip", "Identity"), y) if p.draw_bool() else y
    require((y.dtype, y.shape) == (state.dtype, state.shape))
    return y


def _make_subgraph_pattern(p: Pattern) -> Pattern:
    """Return a separate Pattern, since a subgraph's values cannot be outputs of the outer graph."""
    return Pattern(p.g, p.dtype)


@pattern("branches", 500, NUMERIC_TYPES)
def build_branches(p: Pattern) -> list[Value]:
    g, x = p.g, p.input(0, 3)
    require(p.dtype != dtypes.BFLOAT16 or g.opset >= 16)
    outer_values = [x, p("Add", x, 1), p.draw_weights(x.shape)]

    def build_branch(depth: int) -> list[Value]:
        if depth and p.draw_bool(0.3):
            return add_if(depth - 1)
        body_pattern = _make_subgraph_pattern(p)
        return [
            _update_state(body_pattern, p.pick_from(outer_values), outer_values),
            body_pattern("Identity", p.pick_from(outer_values)),
        ]

    def add_if(depth: int) -> list[Value]:
        condition = g.make_value(p.draw_bool(), dtypes.BOOL, 0.6)
        if p.draw_bool(0.3):
            condition = g.add_helper("Equal", g.add_helper("Size", x), g.make_value(p.pick(x.size, 7), dtypes.INT64))
        first, second = (g.build_subgraph([], lambda: build_branch(depth)) for _ in range(2))
        return g.add_multi_output_op("If", condition, then_branch=first, else_branch=second, outputs=2)

    first, second = add_if(1)
    return [p("Sub", first, outer_values[1]), second]


@pattern("loop", 600, NUMERIC_TYPES)
def build_loop(p: Pattern) -> list[Value]:
    """Build a Loop with swapped, unchanged or scanned states, and loop-invariant nodes."""
    g, x = p.g, p.input(0, 3)
    outer_values = [p.input(shape=x.shape), p.draw_weights(x.shape)]

    def build_body(iteration: Value, condition: Value, a: Value, b: Value) -> list[Value]:
        body_pattern = _make_subgraph_pattern(p)
        count = body_pattern("Cast", iteration, to=p.dtype)
        new_state = _update_state(
            body_pattern, a, [b, count, *outer_values, _update_state(body_pattern, outer_values[0], outer_values)]
        )
        states = p.pick([new_state, b], [b, new_state], [new_state, a], [b, a])
        states = [body_pattern("Identity", v) if p.draw_bool(0.6) else v for v in states]
        return [g.add_helper("Identity", condition), *states, body_pattern("Identity", p.pick(new_state, a, count))]

    graph = g.build_subgraph([g.make_value(0, dtypes.INT64), g.make_value(True), x, x], build_body)
    trip_count = g.make_value(p.pick(1, 1, 2, 3, 4), dtypes.INT64, 0.7)
    condition = p.draw_optional(g.make_value(True, p_constant=0.7), 0.8)
    return g.add_multi_output_op("Loop", trip_count, condition, x, p.pick(x, *outer_values), body=graph, outputs=3)

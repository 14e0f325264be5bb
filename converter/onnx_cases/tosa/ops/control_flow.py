"""Control flow operators."""

from collections.abc import Callable, Sequence

from onnx_cases import dtypes as t
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.tosa.ops.arithmetic import to_scalar
from onnx_cases.tosa.ops.binding import lowering

# An attribute that names a block is passed as a function that lowers the block on its arguments.
Subgraph = Callable[[Builder, Sequence[Value]], list[Value]]
SUBGRAPHS = frozenset({"then_graph", "else_graph", "cond_graph", "body_graph"})


@lowering("COND_IF")
def cond_if(g: Builder, condition: Value, *operands: Value, then_graph: Subgraph, else_graph: Subgraph) -> list[Value]:
    g_then, g_else = g.make_subgraph("then"), g.make_subgraph("else")
    results = _declare_outputs(g_then, then_graph(g_then, operands))
    _declare_outputs(g_else, else_graph(g_else, operands))
    condition = to_scalar(g, condition)
    return g.add_multi_output_op("If", condition, results=results, then_branch=g_then.graph, else_branch=g_else.graph)


@lowering("WHILE_LOOP")
def while_loop(g: Builder, *operands: Value, cond_graph: Subgraph, body_graph: Subgraph) -> list[Value]:
    """ONNX's Loop takes the first condition as an input, and each later one from its body."""
    initial_condition = to_scalar(g, cond_graph(g, operands)[0])
    body = g.make_subgraph("body")
    body.add_input("iteration", t.INT64, ())
    body.add_input("condition", t.BOOL, ())
    carried = body_graph(body, [body.add_input("carried", x.dtype, x.shape) for x in operands])
    results = _declare_outputs(body, [to_scalar(body, cond_graph(body, carried)[0]), *carried])[1:]
    return g.add_multi_output_op("Loop", None, initial_condition, *operands, results=results, body=body.graph)


def _declare_outputs(g: Builder, outputs: Sequence[Value]) -> list[tuple[t.DType, t.Shape]]:
    """Declare `outputs` as the outputs of subgraph `g`, and return their types and shapes."""
    for value in outputs:
        g.add_output("result", value)
    return [(value.dtype, value.shape) for value in outputs]

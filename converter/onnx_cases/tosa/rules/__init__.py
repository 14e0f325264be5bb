"""The ERROR_IF rules of each version of TOSA, applied to a graph without its input data.

Of the level limits only MAX_RANK applies, because a larger kernel, stride or scale than level 8K
allows still has a defined result. If a rule needs a constant that the graph takes as an input,
`preconditions.find_violation` checks it once the data is known.
"""

from onnx_cases.errors import InvalidTestError
from onnx_cases.plugins import import_submodules
from onnx_cases.tosa.graph import SHAPE_OPS, Block, Graph
from onnx_cases.tosa.rules import control_flow
from onnx_cases.tosa.rules.node import RuleViolationError
from onnx_cases.tosa.rules.signatures import bind_operator, check_node, make_signature
from onnx_cases.tosa.rules.structure import check_structure, get_constants, sort_topologically

__all__ = ["RuleViolationError", "find_violation"]

import_submodules(__name__)


def find_violation(graph: Graph) -> RuleViolationError | None:
    """Return the first violation in `graph`. An unknown operator raises UnconvertibleError."""
    for block in graph.main, *graph.blocks.values():
        for operator in block.operators:
            make_signature(operator.op, graph.version)
    try:
        _check_block(graph, graph.main, (), {})
    except RuleViolationError as violation:
        return violation.with_traceback(None)
    if not graph.main.outputs:
        return RuleViolationError("NoGraphOutputs", f"block {graph.main.name!r} has no outputs")
    return None


def _check_block(graph: Graph, block: Block, ancestor_ids: tuple[int, ...], visited: dict[int, tuple[int, int]]) -> int:
    """Validate `block` and return its operator count, with a subgraph counted at each use.

    `ancestor_ids` has the ids of the enclosing blocks. `visited` maps each validated block to the
    maximum depth at which it occurred and its operator count.
    """
    if id(block) in ancestor_ids:
        raise RuleViolationError("MaxNestingExceeded", f"block {block.name!r} is nested within itself")
    if len(ancestor_ids) > (limit := graph.limits.max_depth):
        raise InvalidTestError(f"control flow is nested deeper than the limit of {limit} (--max-depth)")
    depth, count = visited.get(id(block), (-1, 0))
    if depth >= len(ancestor_ids):
        return count
    count = len(block.operators)
    values = get_constants(block)
    has_shapes = any(operator.op in SHAPE_OPS for operator in block.operators)
    operators = sort_topologically(block) if has_shapes else block.operators
    nodes = [bind_operator(graph, block, operator, values) for operator in operators]
    # Validate shape operators first, because that computes the shapes that other operators need.
    # Validate constants last, so that an invalid type is reported on the consuming operator.
    for node in sorted(nodes, key=lambda node: (node.op not in SHAPE_OPS, node.op == "CONST")):
        check_node(node)
        for subgraph in control_flow.get_subgraphs(node):
            count += _check_block(graph, subgraph, (*ancestor_ids, id(block)), visited)
    check_structure(block)
    if count > (limit := graph.limits.max_nodes):
        raise InvalidTestError(f"block {block.name!r} expands beyond the limit of {limit} nodes (--max-nodes)")
    visited[id(block)] = len(ancestor_ids), count
    return count

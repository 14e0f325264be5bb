"""Interpret the part of a graph on which its REQUIREs depend."""

import math
from collections.abc import Mapping, Sequence

from onnx_cases.dtypes import Array
from onnx_cases.tosa.graph import DTYPES, Block, Graph
from onnx_cases.tosa.preconditions import elements, sums  # noqa: F401 (they register themselves)
from onnx_cases.tosa.preconditions.evaluate import evaluate_node, has_numpy_kernel
from onnx_cases.tosa.preconditions.require import PreconditionError, find_requirement
from onnx_cases.tosa.rules.control_flow import get_subgraphs
from onnx_cases.tosa.rules.node import Node, RuleViolationError
from onnx_cases.tosa.rules.signatures import bind_operator
from onnx_cases.tosa.rules.structure import STATIC_OPS, get_constants, sort_topologically

# An infinite loop must not hang the conversion. The limit is about one second of work, in units of
# one small numpy operation.
_MAX_COST = 50_000
_ORACLE_COST = 50
_ELEMENTS_PER_UNIT = 20_000

_Values = list[Array | None]


class _CostLimitError(Exception):
    pass


def find_violation(graph: Graph, inputs: Mapping[str, Array]) -> str | None:
    """Describe the first REQUIRE of `graph` that `inputs` violate, or return None.

    This includes an ERROR_IF on a compile-time constant that the graph takes as an input. A branch
    that is not taken is not checked, and a loop is interpreted only up to `_MAX_COST`.
    """
    try:
        _Interpreter(graph).run_block(graph.main, [inputs.get(name) for name in graph.main.inputs])
    except PreconditionError as error:
        return str(error)
    except RuleViolationError as violation:
        return f"{violation.detail} ({violation.rule})"
    except _CostLimitError:
        pass
    return None


class _Interpreter:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._cost = 0

    def run_block(self, block: Block, arguments: _Values, requested: Sequence[str] = ()) -> _Values:
        """Check `block` on `arguments`. Only the outputs in `requested` have to be computed."""
        pairs = zip(block.inputs, arguments, strict=True)
        constants = get_constants(block)
        values = {name: data for name, data in pairs if data is not None} | constants
        operators = [operator for operator in sort_topologically(block) if operator.op not in STATIC_OPS]
        nodes = [bind_operator(self._graph, block, operator, values) for operator in operators]
        needed = set(requested)
        for node in reversed(nodes):
            if find_requirement(node) or get_subgraphs(node) or _is_needed(node, needed):
                needed.update(tensor.name for tensor in node.inputs)
            else:
                needed.update(_get_constant_inputs(node))
        for node in nodes:
            if not constants.keys() >= _get_constant_inputs(node):
                node.signature.rule(node)
            for tensor, data in zip(node.outputs, self._run_node(node, needed), strict=False):
                if data is not None:
                    values[tensor.name] = data
        return [values.get(name) for name in block.outputs]

    def _run_node(self, node: Node, needed: set[str]) -> _Values:
        arguments = [node.values.get(tensor.name) for tensor in node.inputs]
        if node.op == "COND_IF":
            condition, *arguments = arguments
            if condition is None:
                return []
            block = get_subgraphs(node)[0 if condition.item() else 1]
            pairs = zip(block.outputs, node.outputs, strict=True)
            return self._run_subgraph(block, arguments, [name for name, t in pairs if t.name in needed])
        if node.op == "WHILE_LOOP":
            return self._run_loop(node, arguments)
        if any(data is None for data in arguments):
            return []
        for tensor in node.outputs:
            self._graph.limits.check_tensor(tensor.shape, DTYPES[tensor.type].itemsize, tensor.name)
        size = max(math.prod(tensor.shape) for tensor in node.inputs + node.outputs)
        self._cost += 1 + size // _ELEMENTS_PER_UNIT
        if check := find_requirement(node):
            check(node)
        if not _is_needed(node, needed):
            return []
        self._cost += 0 if has_numpy_kernel(node) else _ORACLE_COST
        return list(evaluate_node(node) or ())

    def _run_loop(self, node: Node, state: _Values) -> _Values:
        cond, body = get_subgraphs(node)
        while True:
            (should_continue,) = self._run_subgraph(cond, state, cond.outputs)
            if should_continue is None:
                return []
            if not should_continue.item():
                return state
            state = self._run_subgraph(body, state, body.outputs)

    def _run_subgraph(self, block: Block, arguments: _Values, requested: Sequence[str]) -> _Values:
        self._cost += 1
        if self._cost > _MAX_COST:
            raise _CostLimitError
        return self.run_block(block, arguments, requested)


def _is_needed(node: Node, needed: set[str]) -> bool:
    return any(tensor.name in needed for tensor in node.outputs)


def _get_constant_inputs(node: Node) -> set[str]:
    return {node.arguments[name].name for name in node.signature.constants}

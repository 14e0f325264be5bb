"""Node-by-node evaluation of a subgraph with the oracle, rounding each output once.

Every node starts from exact operands, so its interval contains only its own rounding error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto, helper

from onnx_cases import dtypes
from onnx_cases.graph import traversal
from onnx_cases.model_analysis import attention_categories, op_categories
from onnx_cases.model_analysis.indexed_model import SubgraphView, get_node_label, is_malformed
from onnx_cases.model_analysis.node_evaluation import (
    ILLEGAL_RESULT,
    NODE_OVERHEAD_COST,
    NodeEvaluation,
    NodeEvaluator,
    RuntimeFallback,
    get_undefined_flags,
    to_point_interval,
)
from onnx_cases.oracle.errors import OracleTimeoutError, OracleUnsupportedError, SizeLimitError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import ILLEGAL, IntervalTensor
from onnx_cases.oracle.values import UnknownValue, Value, make_interval

RANDOM_REASON = "their values are random"


class InvalidInputsError(Exception):
    """ONNX does not define the outputs of the node of `step` for these inputs."""

    def __init__(self, step: NodeEvaluation, reason: str, is_illegal_value: bool = False) -> None:
        super().__init__(f"at node {get_node_label(step.node)!r}, {reason}")
        self.step, self.is_illegal_value = step, is_illegal_value


class NodeSizeLimitError(InvalidInputsError):
    """A tensor of the node would exceed --max-tensor-mb."""


class _IllegalOperandError(UndefinedBehaviorError):
    """An operand has a valid shape, but a value that is invalid in ONNX."""


class StepInterpreter(NodeEvaluator):
    """A single-use iterable of the evaluations of the nodes of `subgraph`.

    Iterate with numpy's warnings disabled. Raises InvalidInputsError and OracleTimeoutError.
    """

    def __init__(self, subgraph: SubgraphView, fallback: RuntimeFallback | None = None) -> None:
        super().__init__(subgraph, fallback)
        self.values: dict[str, Value] = {
            name: make_interval(array, tracks_bounds=False) for name, array in subgraph.values.items()
        }
        """The live values: the outputs, and those that a later node consumes."""

    def __iter__(self) -> Iterator[NodeEvaluation]:
        for node in self.subgraph.nodes:
            yield from self._evaluate_node(node)
            self.completed_count += 1

    def get_value(self, name: str) -> Value:
        """Return the live value or the weight `name`."""
        if name in self.values:
            return self.values[name]
        return make_interval(self.subgraph.indexed_model.weights[name], tracks_bounds=False)

    def _evaluate_node(self, node: NodeProto) -> Iterator[NodeEvaluation]:
        names = dict.fromkeys(traversal.get_consumed_names(node))
        if branch := self._get_taken_branch(node):
            yield from self._evaluate_branch(node, branch)
        else:
            step = NodeEvaluation(self, node, {name: self._get_operand(node, name) for name in names})
            self._compute_results(step)
            self.values.update(step.results_by_name)
            yield step
        self._consumer_counts.subtract(names.keys())
        for name in (*names, *node.output):
            if not self.is_consumed(name):
                self.values.pop(name, None)

    def _get_taken_branch(self, node: NodeProto) -> GraphProto | None:
        """Return the taken branch if `node` is an If. Many models are entirely inside one."""
        condition = self.get_value(node.input[0]) if node.op_type == "If" and node.input else None
        if not (isinstance(condition, IntervalTensor) and condition.size == 1):
            return None
        name = "then_branch" if condition.value.item() else "else_branch"
        branch = next((a.g for a in node.attribute if a.name == name), None)
        return branch if branch and not branch.sparse_initializer else None

    def _evaluate_branch(self, node: NodeProto, branch: GraphProto) -> Iterator[NodeEvaluation]:
        constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in branch.initializer]
        output_nodes = [
            helper.make_node("Identity", [inner.name], [outer], f"{get_node_label(node)}/{i}")
            for i, (inner, outer) in enumerate(zip(branch.output, node.output, strict=False))
            if inner.name != outer
        ]
        nodes = traversal.prune_dead_nodes([*constants, *branch.node, *output_nodes], node.output)
        self._consumer_counts.update(name for inner in nodes for name in set(traversal.get_consumed_names(inner)))
        for inner in nodes:
            yield from self._evaluate_node(inner)

    def _get_operand(self, node: NodeProto, name: str) -> Value:
        tables = {"Gather": node.input[:1], "EmbedLayerNormalization": node.input[2:5]}.get(node.op_type, ())
        if name in tables and name not in self.values:
            # An embedding table is often most of a model, so only the gathered rows are widened.
            table = self.subgraph.indexed_model.weights[name]
            if dtypes.is_float(table.dtype):
                rows = FloatInterval(table.dtype, table, tracks_bounds=False)
                rows.is_input_data = True
                return rows
        return self.get_value(name)

    def _compute_results(self, step: NodeEvaluation) -> None:
        for value in step.operands.values():
            if isinstance(value, UnknownValue):
                step.results, step.unchecked_reason = [value] * len(step.node.output), value.reason
                return
        try:
            step.results = self._compute_with_oracle(step)
        except UndefinedBehaviorError as error:
            operand_types = {n: (v.dtype, v.rank) for n, v in step.operands.items() if isinstance(v, IntervalTensor)}
            indexed_model = self.subgraph.indexed_model
            if not (indexed_model.checker_error and is_malformed(indexed_model, step.node, operand_types)):
                raise InvalidInputsError(step, str(error), isinstance(error, _IllegalOperandError)) from None
            self._compute_with_runtime(step, "ONNX's checker rejects them")
        except SizeLimitError as error:
            raise NodeSizeLimitError(step, str(error)) from None
        except OracleTimeoutError:
            # Omitting the node could discard a mismatch that an earlier evaluation found.
            raise
        except OracleUnsupportedError, TypeError, AssertionError, AttributeError, KeyError:
            # The last four are raised for operands or attributes that the operator does not accept.
            self._compute_with_runtime(step, "the oracle lacks them")
        self.cost += NODE_OVERHEAD_COST + op_categories.estimate_cost(step.node, step.operands, step.results)

    def _compute_with_oracle(self, step: NodeEvaluation) -> Sequence[Value]:
        node = step.node
        if attention_categories.is_composite(node):
            is_arithmetic = attention_categories.is_simulated_as_sum(node, step.operands, step.intervals)
        else:
            is_arithmetic = op_categories.is_float_arithmetic(node, step.operands)
        if is_arithmetic:
            unrounded = self.compute(node, step.operands, tracked=False)
            results = [y.round_as_output() for y in unrounded if isinstance(y, FloatInterval)]
            if all(np.isfinite(y.value).all() for y in results) and len(results) == len(unrounded):
                step.unrounded = unrounded
                return results
        for interval in step.intervals:
            if get_undefined_flags(interval) & ILLEGAL:
                if isinstance(interval, UnknownValue) and interval is not ILLEGAL_RESULT:
                    raise UndefinedBehaviorError(interval.reason)
                raise _IllegalOperandError(f"{node.op_type} has an operand that is invalid in ONNX")
        if op_categories.is_random(node, step.intervals):
            step.unchecked_reason = RANDOM_REASON
        return [_widen_to_float64(to_point_interval(interval)) for interval in step.intervals]

    def _compute_with_runtime(self, step: NodeEvaluation, reason: str) -> None:
        step.unchecked_reason, step.is_opaque = reason, True
        try:
            step.results = self.run_on_runtime(step, {})
        except UndefinedBehaviorError as error:
            raise InvalidInputsError(step, str(error)) from None


def _widen_to_float64(value: Value) -> Value:
    if isinstance(value, FloatInterval) and value.value.dtype != dtypes.FLOAT64:
        return make_interval(value.value, value.dtype, tracks_bounds=False)
    return value


def compute_values(
    subgraph: SubgraphView, names: Sequence[str], fallback: RuntimeFallback | None = None
) -> dict[str, Value]:
    """Return the oracle's values for the tensors `names` in `subgraph`."""
    interpreter = StepInterpreter(
        replace(subgraph, nodes=traversal.prune_dead_nodes(subgraph.nodes, names), outputs=names), fallback
    )
    with np.errstate(all="ignore"):
        for _ in interpreter:
            pass
    return {name: interpreter.get_value(name) for name in names}

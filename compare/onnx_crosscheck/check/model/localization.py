"""Reduction of a failing model to its first and smallest failing subgraph."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from onnx_cases.graph import traversal
from onnx_cases.graph.external_data import LARGE_MODEL_BYTES
from onnx_cases.model_analysis.error_propagation import CONFIRMATION_RUNS, SCREENING_RUNS, ErrorPropagation
from onnx_cases.model_analysis.indexed_model import SubgraphView
from onnx_cases.model_analysis.interpreter import InvalidInputsError, StepInterpreter, compute_values
from onnx_cases.model_analysis.node_evaluation import RuntimeFallback, get_node_key, to_arrays
from onnx_crosscheck.check.minimization import MAX_FUSED_NODES, GraphMinimizer
from onnx_crosscheck.check.model.node_check import NodeChecker, NodeCheckResults
from onnx_crosscheck.check.model.subgraph_failure import SubgraphFailure, make_subgraph_case
from onnx_crosscheck.check.verdict import VerdictResult


class Localizer(NamedTuple):
    """Runs subgraphs on the runtime of `node_results`, with the oracle's values as inputs.

    Each error is added to `Monitor.errors`, since it is a failure even if rounding explains the
    mismatch that is being localised.
    """

    node_results: NodeCheckResults
    fallback: RuntimeFallback

    def find_smallest_failure(self, model: SubgraphView, target_result: VerdictResult) -> SubgraphFailure | None:
        """Return the smallest subgraph of `model` that reproduces `target_result`, or None."""
        failures: list[SubgraphFailure] = []

        def reproduce_failure(
            parent: SubgraphView, nodes: Sequence[NodeProto], outputs: Sequence[str]
        ) -> SubgraphView | None:
            subgraph = self._select_nodes(parent, nodes, outputs)
            failure = subgraph and self._find_failure(subgraph, run_count)
            if not (failure and failure.reproduces(target_result)):
                return None
            failures.append(failure)
            return failure.subgraph

        minimizer = GraphMinimizer(reproduce_failure)
        without_embeddings = self._remove_embeddings(model)
        for run_count, start in (
            (SCREENING_RUNS, without_embeddings),
            (SCREENING_RUNS, model),
            (CONFIRMATION_RUNS, model),
        ):
            if not (start and (prefix := minimizer.find_failing_prefix(start))):
                continue
            if target_result.verdict == "mismatch" and (node_failure := self.find_incorrect_node(prefix)):
                return node_failure
            differences = failures[-1].result.differences
            output = differences[0].output if differences else prefix.outputs[-1]
            smallest = minimizer.remove_upstream_nodes(prefix, output)
            run_count = CONFIRMATION_RUNS
            if reproduce_failure(smallest, smallest.nodes, smallest.outputs):
                # A subgraph with all the nodes of a large model does not localise the failure.
                is_full_model = len(smallest.nodes) == len(model.nodes) > MAX_FUSED_NODES
                return None if is_full_model else failures[-1]
        return None

    def find_incorrect_node(self, subgraph: SubgraphView, op_type: str | None = None) -> SubgraphFailure | None:
        """Return the first node of `subgraph` that mismatches in isolation, of `op_type` if set."""
        node_results = NodeCheckResults(self.node_results.monitor)
        node_checker = NodeChecker([node_results], "all")
        with np.errstate(all="ignore"), contextlib.suppress(InvalidInputsError):
            for step in StepInterpreter(subgraph, self.fallback):
                if op_type in (None, step.node.op_type):
                    node_checker.visit(step)
                if node_results.mismatch:
                    break
        return node_results.mismatch

    def find_earlier_node(self, model: SubgraphView, node: NodeProto) -> SubgraphFailure | None:
        """Return the first mismatch of the operator of `node` among the nodes before it.

        Only one of several equivalent nodes has run in isolation, so an earlier one may fail too.
        """
        keys, key = list(map(get_node_key, model.nodes)), get_node_key(node)
        earlier_nodes = model.nodes[: keys.index(key)] if key in keys else []
        subgraph = dataclasses.replace(model, nodes=earlier_nodes, outputs=[])
        return self.find_incorrect_node(subgraph, node.op_type)

    def find_inaccurate_operators(self, failure: SubgraphFailure) -> set[str]:
        """Return the operators of `failure`, if worst-case rounding in them explains it."""
        op_types = {node.op_type for node in failure.nodes}
        if not failure.subgraph or failure.result.verdict != "mismatch" or op_types <= self.node_results.worst_case_ops:
            return set()
        if len(failure.nodes) == 1 and self.find_incorrect_node(failure.subgraph):
            return set()
        return set() if self._find_failure(failure.subgraph, CONFIRMATION_RUNS, *op_types) else op_types

    def _find_failure(self, subgraph: SubgraphView, run_count: int, *inaccurate_ops: str) -> SubgraphFailure | None:
        """Return the failure of `subgraph`, with tolerances from `run_count` simulated runs."""
        monitor = self.node_results.monitor
        worst_case_ops = self.node_results.worst_case_ops.union(inaccurate_ops)
        try:
            measurement = ErrorPropagation(subgraph, run_count, worst_case_ops, self.fallback).measure()
        except InvalidInputsError:
            return None
        if not (measurement.expected and measurement.subgraph.nodes):
            return None
        case = make_subgraph_case(measurement.subgraph, measurement.expected)
        subgraph = measurement.subgraph
        failure = SubgraphFailure(case, monitor.confirm_result(case, monitor.run(case, subgraph), subgraph), subgraph)
        if failure.result.verdict == "error":
            monitor.errors.append(failure)
        return failure if failure.result.is_failure else None

    def _remove_embeddings(self, model: SubgraphView) -> SubgraphView | None:
        """Remove large table lookups, which every subgraph would copy and which seldom fail."""
        weights = model.indexed_model.weights

        def is_lookup(node: NodeProto) -> bool:
            is_weight = node.op_type == "Gather" and node.input[0] in weights
            return is_weight and weights[node.input[0]].nbytes > LARGE_MODEL_BYTES

        if len(other_nodes := [node for node in model.nodes if not is_lookup(node)]) == len(model.nodes):
            return None
        outputs = [name for name in model.outputs if name in traversal.get_produced_names(other_nodes)]
        return self._select_nodes(model, traversal.prune_dead_nodes(other_nodes, outputs), outputs)

    def _select_nodes(
        self, parent: SubgraphView, nodes: Sequence[NodeProto], outputs: Sequence[str]
    ) -> SubgraphView | None:
        """Return `nodes` on the values that they read in `parent`. None unless all are tensors."""
        names = [name for name in traversal.get_external_names(nodes) if name not in parent.indexed_model.weights]
        values = {name: parent.values[name] for name in names if name in parent.values}
        computed_values = to_arrays(compute_values(parent, [n for n in names if n not in values], self.fallback))
        return (
            None
            if computed_values is None
            else SubgraphView(parent.indexed_model, nodes, outputs, values | computed_values)
        )

"""Which of a model's nodes were verified on a runtime, and what fraction of its arithmetic."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from onnx_cases import dtypes
from onnx_cases.case import ExpectedOutput
from onnx_cases.graph import traversal
from onnx_cases.model_analysis import norms, op_categories
from onnx_cases.model_analysis.accumulation import is_long_sum
from onnx_cases.model_analysis.indexed_model import SHAPE_ONLY_OPS
from onnx_cases.model_analysis.interpreter import RANDOM_REASON
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation, NodeKey, get_node_key
from onnx_cases.oracle.expected_outputs import compute_informative_fraction
from onnx_cases.oracle.interval import UNSPECIFIED
from onnx_cases.oracle.values import UnknownValue


def is_informative(output: ExpectedOutput) -> bool:
    """Return whether a grossly incorrect value would fail the comparison with `output`."""
    if (bounds := output.bounds) is not None and dtypes.is_float(output.dtype):
        # A value near the type's limit, such as a mask, may overflow. That infinity is only one step further.
        limit = np.asarray(dtypes.get_max_finite(output.dtype), bounds.dtype)
        bounds = np.clip(bounds, -limit, limit)
    return compute_informative_fraction(replace(output, bounds=bounds)) >= 0.5 or norms.rejects_zeros(output)


def is_verifying(output: ExpectedOutput) -> bool:
    """Return whether comparing with `output` checks everything that ONNX specifies of it."""
    return is_informative(output) or (
        output.undefined_flags is not None and bool(np.mean(output.undefined_flags & UNSPECIFIED != 0) >= 0.5)
    )


def find_contributors(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> set[NodeKey]:
    """Return the nodes whose values, and not only whose shapes, reach `outputs`."""
    names, contributors = set(outputs), set()
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            contributors.add(get_node_key(node))
            names.update(() if node.op_type in SHAPE_ONLY_OPS else traversal.get_consumed_names(node))
    return contributors


class NodeCost(NamedTuple):
    """The operation count of `node`, and why the oracle cannot check it, if it cannot."""

    node: NodeProto
    operation_count: float | None
    """None if the shapes of its results are unknown."""
    is_opaque: bool
    unchecked_reason: str


class NodeInventory:
    """The nodes that the oracle evaluated on any input set, except random ones."""

    def __init__(self) -> None:
        self._nodes: dict[NodeKey, NodeCost] = {}
        self._pending: list[NodeCost] = []
        self._visited: set[NodeKey] = set()
        self.long_sum_types: set[str] = set()

    def visit(self, step: NodeEvaluation) -> None:
        """Record the node of `step` for the current input set."""
        is_known = not any(isinstance(y, UnknownValue) for y in step.results)
        operation_count = op_categories.count_operations(step.node, step.operands, step.results, step.is_opaque)
        cost = NodeCost(step.node, operation_count if is_known else None, step.is_opaque, step.unchecked_reason)
        self._pending.append(cost)
        self._visited.add(step.key)
        if is_long_sum(step):
            self.long_sum_types.add(step.node.op_type)

    def finish_set(self, outputs: Iterable[str]) -> None:
        """Keep the visited nodes whose values reach the model's `outputs`."""
        pending, self._pending = self._pending, []
        contributors = find_contributors([cost.node for cost in pending], outputs)
        for cost in pending:
            key = get_node_key(cost.node)
            is_new = key not in self._nodes or not self._nodes[key].operation_count
            if key in contributors and cost.unchecked_reason != RANDOM_REASON and is_new:
                self._nodes[key] = cost

    @property
    def opaque_keys(self) -> set[NodeKey]:
        return {key for key, cost in self._nodes.items() if cost.is_opaque}

    @property
    def has_oracle_nodes(self) -> bool:
        return not self._nodes or not all(cost.is_opaque for cost in self._nodes.values())

    def count_untaken_nodes(self, nodes: Iterable[NodeProto]) -> int:
        """Count the nodes in the branches of each If in `nodes` that no input set took."""
        count = 0
        for node in nodes:
            for branch in traversal.get_subgraphs(node) if node.op_type == "If" else ():
                is_taken = not self._visited.isdisjoint(map(get_node_key, traversal.iter_nodes(branch)))
                count += self.count_untaken_nodes(branch.node) if is_taken else len(branch.node)
        return count

    def compute_coverage(self, verified: Collection[NodeKey]) -> float:
        """Return the fraction of the arithmetic that the oracle verified, rounded down."""
        known_counts = [cost.operation_count for cost in self._nodes.values() if cost.operation_count is not None]
        default_count = sum(known_counts) / len(known_counts) if any(known_counts) else 1
        total = covered = 0.0
        for key, cost in self._nodes.items():
            operation_count = default_count if cost.operation_count is None else cost.operation_count
            total += operation_count
            covered += operation_count * (key in verified and not cost.is_opaque)
        return math.floor(covered / total * 1e6) / 1e6 if total else 0.0

    def find_unverified(self, verified: Collection[NodeKey]) -> dict[str, list[NodeProto]]:
        """Return the nodes that are not in `verified` and are not empty, grouped by reason."""
        nodes_by_reason = defaultdict(list)
        for key, cost in self._nodes.items():
            if key not in verified and cost.operation_count != 0:
                nodes_by_reason[cost.unchecked_reason].append(cost.node)
        return nodes_by_reason

"""Evaluation of a single node of a model with the oracle."""

import functools
import time
from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from onnx_cases.dtypes import Array
from onnx_cases.graph import traversal
from onnx_cases.model_analysis import op_categories
from onnx_cases.model_analysis.cast_chains import CASTS, find_rounded_casts
from onnx_cases.model_analysis.indexed_model import SubgraphView
from onnx_cases.oracle.budget import start_deadline
from onnx_cases.oracle.evaluate import EvaluationState, Scope
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import ILLEGAL, IntervalTensor
from onnx_cases.oracle.values import UnknownValue, Value, make_interval, select_arrays

NODE_OVERHEAD_COST = 20_000
"""The fixed cost of evaluating a node, in elements."""
_LARGE_MODEL_BYTES = 1 << 18
ILLEGAL_RESULT = UnknownValue("an operand is invalid in ONNX", ILLEGAL)

RuntimeFallback = Callable[[SubgraphView], Sequence[Array] | None]
"""Returns a runtime's outputs for a subgraph that the oracle cannot compute, or None.

Raises UndefinedBehaviorError if the runtimes reject the operands.
"""
Operands = Mapping[str, Value]
NodeKey = tuple[str, ...]


def get_node_key(node: NodeProto) -> NodeKey:
    """Return a key that identifies `node` in every subgraph of its model. Its name may be empty."""
    return tuple(node.output)


def to_point_interval(value: Value, tracked: bool = False) -> Value:
    """Return `value` as a point interval, discarding its bounds."""
    if isinstance(value, list):
        return [to_point_interval(item, tracked) for item in value]
    if not isinstance(value, IntervalTensor):
        return value
    point = type(value)(value.dtype, value.value, tracks_bounds=tracked)
    if isinstance(point, FloatInterval) and isinstance(value, FloatInterval):
        point.is_input_data = value.is_input_data
    return point


def to_arrays(values: Operands) -> dict[str, Array] | None:
    """Return `values` as arrays, or None unless all of them are tensors."""
    arrays = select_arrays(values)
    return arrays if len(arrays) == len(values) else None


class _UnroundedScope(Scope):
    def _round_output(self, value: Value) -> Value:
        return super()._round_output(value) if self.depth else value


class NodeEvaluator:
    """Evaluates nodes of `subgraph` on arbitrary operands, with the oracle or with `fallback`."""

    def __init__(self, subgraph: SubgraphView, fallback: RuntimeFallback | None) -> None:
        self.subgraph, self._fallback = subgraph, fallback
        self.cost = self.completed_count = 0
        """The estimated number of elements computed, and the number of nodes completed."""
        self._subgraph_seconds = 0.0
        """The time spent in control-flow bodies. All loops of one evaluator share one timeout."""
        self._scope = Scope.from_model(subgraph.indexed_model.proto, False)
        self._unrounded_scope = _UnroundedScope.from_model(subgraph.indexed_model.proto, False)
        self._consumer_counts = Counter(
            name for node in subgraph.nodes for name in set(traversal.get_consumed_names(node))
        )
        self._consumer_counts.update(subgraph.outputs)

    def is_consumed(self, name: str) -> bool:
        """Return whether the value `name` is an output or has a remaining consumer."""
        return self._consumer_counts[name] > 0

    def compute(self, node: NodeProto, operands: Operands, tracked: bool) -> Sequence[Value]:
        """Return the outputs of `node` on `operands`. They are rounded only if `tracked`."""
        scope = replace(
            self._scope if tracked else self._unrounded_scope,
            tracks_bounds=tracked,
            is_fusable=tracked and (bool(traversal.get_subgraphs(node)) or self._may_skip_rounding(node)),
            values=ChainMap({}, dict(operands)),
            state=EvaluationState(),
        )
        start_time = time.monotonic()
        indexed_model = self.subgraph.indexed_model
        is_large = indexed_model.has_external_data or len(indexed_model.content) >= _LARGE_MODEL_BYTES
        with start_deadline(self._subgraph_seconds, is_large):
            results = scope.compute_node(node, [operands[name] if name else None for name in node.input])
        if scope.state.inner_node_count:
            self._subgraph_seconds += time.monotonic() - start_time
            self.cost += NODE_OVERHEAD_COST * scope.state.inner_node_count
        if scope.state.is_illegal and not any(get_undefined_flags(value) & ILLEGAL for value in results):
            return [ILLEGAL_RESULT] * len(results)
        return results

    def _may_skip_rounding(self, node: NodeProto) -> bool:
        return node.op_type in CASTS and self._rounded_casts.isdisjoint(node.output)

    @functools.cached_property
    def _rounded_casts(self) -> set[str]:
        return find_rounded_casts(self.subgraph.nodes)

    def run_on_runtime(self, step: NodeEvaluation, overrides: Operands) -> Sequence[Value]:
        """Return a runtime's outputs for `step`, with `overrides` replacing its operands.

        Raises UndefinedBehaviorError if the runtimes reject the operands.
        """
        subgraph = replace(step, operands=step.operands | dict(overrides)).to_subgraph()
        arrays = self._fallback(subgraph) if self._fallback and subgraph else None
        outputs = dict(zip(subgraph.outputs, arrays, strict=False)) if subgraph and arrays else {}
        unknown = UnknownValue("they depend on a node that no runtime could run in isolation", 0)
        return [
            make_interval(outputs[name], tracks_bounds=False) if name in outputs else unknown
            for name in step.node.output
        ]


@dataclass(eq=False)
class NodeEvaluation:
    """One interpreter step: a node with its operands and outputs."""

    evaluator: NodeEvaluator
    node: NodeProto
    operands: dict[str, Value]
    """Every value that the node consumes, including those that its subgraphs capture."""
    results: Sequence[Value] = ()
    unrounded: Sequence[Value] = ()
    """Set for arithmetic or a summation with finite outputs, whose intervals are not needed."""
    unchecked_reason: str = ""
    """If not empty, the reason that `results` are not unique or not computed by the oracle."""
    is_opaque: bool = False
    """The oracle cannot compute the node, so its results are a runtime's, or Unknown."""

    @functools.cached_property
    def intervals(self) -> Sequence[Value]:
        operands = {name: to_point_interval(value, True) for name, value in self.operands.items()}
        return self.evaluator.compute(self.node, operands, tracked=True)

    @property
    def results_by_name(self) -> dict[str, Value]:
        pairs = zip(self.node.output, self.results, strict=True)
        return {name: value for name, value in pairs if name}

    @property
    def term_count(self) -> float:
        """The number of terms in each sum of the first result."""
        return op_categories.count_terms(self.node, self.operands, self.results[0])

    @property
    def key(self) -> NodeKey:
        return get_node_key(self.node)

    @property
    def has_unspecified_elements(self) -> bool:
        """Whether any element of a consumed output is unspecified."""
        if self.unrounded or self.unchecked_reason:
            return False
        pairs = zip(self.node.output, self.intervals, strict=True)
        return any(get_undefined_flags(interval) for name, interval in pairs if self.evaluator.is_consumed(name))

    def to_subgraph(self) -> SubgraphView | None:
        """Return the node as a subgraph on its operands. None if any operand is not a tensor."""
        indexed_model = self.evaluator.subgraph.indexed_model
        values = to_arrays({n: v for n, v in self.operands.items() if n not in indexed_model.weights})
        outputs = list(filter(None, self.node.output))
        return None if values is None else SubgraphView(indexed_model, [self.node], outputs, values)


def get_undefined_flags(value: Value) -> int:
    """Return the union of the undefined flags of all elements of `value`."""
    if isinstance(value, UnknownValue):
        return value.undefined_flags
    if isinstance(value, IntervalTensor) and value.undefined_flags is not None:
        return int(np.bitwise_or.reduce(value.undefined_flags, axis=None))
    return 0

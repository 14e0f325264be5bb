"""Checks of isolated nodes on the oracle's operands, each against its own tolerance interval."""

import contextlib
import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from onnx import NodeProto, ValueInfoProto

from onnx_cases import dtypes
from onnx_cases.case import Case, ExpectedOutput
from onnx_cases.model_analysis import op_categories
from onnx_cases.model_analysis.accumulation import is_long_sum
from onnx_cases.model_analysis.error_propagation import CONFIRMATION_RUNS, ErrorPropagation
from onnx_cases.model_analysis.interpreter import RANDOM_REASON, InvalidInputsError, StepInterpreter
from onnx_cases.model_analysis.loop_body import extract_first_iteration
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation, NodeKey
from onnx_cases.model_analysis.operand_rounding import has_reduced_products
from onnx_cases.oracle.expected_outputs import make_expected_output
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_crosscheck.check.accuracy import interval
from onnx_crosscheck.check.informativeness import count_elements
from onnx_crosscheck.check.model.coverage import is_informative, is_verifying
from onnx_crosscheck.check.model.monitor import Monitor
from onnx_crosscheck.check.model.subgraph_failure import SubgraphFailure, make_subgraph_case
from onnx_crosscheck.check.model.variants import Variant, generate_variants, make_sparse_variant
from onnx_crosscheck.check.verdict import VerdictResult
from onnx_crosscheck.runtimes.adapter import Note
from onnx_crosscheck.runtimes.arrays import to_array

NodeSelection = Literal["all", "distinct", "light"]
"""The nodes to run: all, the first with each signature, or those of the latter with small weights.
"""
# Weight sizes, in elements, above which a node is not run in isolation.
_MAX_LIGHT_WEIGHT_SIZE, _MAX_WEIGHT_SIZE = 1 << 22, 1 << 24
_MAX_SCALE_TOLERANCE = 2.0**-6


@dataclass
class NodeCheckResults:
    """The results so far of running isolated nodes on the runtime of `monitor`."""

    monitor: Monitor
    nodes: list[NodeProto] = field(default_factory=list)
    """All the nodes, in the order of their first evaluation by the oracle."""
    error_ratios: dict[int, float] = field(default_factory=dict)
    """By index in `nodes`: the node's maximum error as a fraction of its tolerance."""
    verified_nodes: set[NodeKey] = field(default_factory=set)
    """The nodes that passed a comparison which an incorrect result would have failed."""
    unspecified_nodes: set[NodeKey] = field(default_factory=set)
    """The nodes that passed on operands for which ONNX specifies few elements of any result."""
    has_passed_sparse: bool = False
    """A long sum passed on sparse operands, for which no accumulator needs a wide tolerance."""
    mismatch: SubgraphFailure | None = None
    worst_case_ops: set[str] = field(default_factory=set)
    """The operators whose rounding error is above typical, but within that of a correct kernel."""
    notes: dict[str, None] = field(default_factory=dict)


class _NodeCase:
    """One variant of a node, with the outputs that each of its comparisons expects."""

    def __init__(self, variant: Variant, is_repeated: bool = False) -> None:
        """With `is_repeated`, skip the slow worst-case interval: an equivalent node passed it."""
        self.variant, self.subgraph = variant, variant.subgraph
        self.is_long_sum = is_long_sum(variant.step)
        self.is_repeated = is_repeated

    @functools.cached_property
    def case(self) -> Case | None:
        """The variant as a case, or None if an output is not a tensor."""
        step = self.variant.step
        if self.is_repeated:
            return make_subgraph_case(self.subgraph, self.typical_outputs)
        intervals = {name: y for name, y in zip(step.node.output, step.intervals, strict=True) if name}
        if not all(isinstance(y, IntervalTensor) for y in intervals.values()):
            return None
        return make_subgraph_case(
            self.subgraph, [make_expected_output(ValueInfoProto(name=n), y) for n, y in intervals.items()]
        )

    @functools.cached_property
    def typical_outputs(self) -> list[ExpectedOutput]:
        """Tolerances of a long sum with a float32 accumulator. Cheaper than `worst_case_outputs`."""
        return ErrorPropagation(self.subgraph).measure().expected

    @functools.cached_property
    def worst_case_outputs(self) -> list[ExpectedOutput]:
        """Tolerances of a long sum in any common order, with an accumulator of its own type."""
        return ErrorPropagation(self.subgraph, CONFIRMATION_RUNS, [self.variant.step.node.op_type]).measure().expected

    @functools.cached_property
    def sparse_case(self) -> _NodeCase | None:
        variant = make_sparse_variant(self.variant)
        return _NodeCase(variant) if variant else None

    def compare_result(
        self, node_results: NodeCheckResults, result: VerdictResult
    ) -> tuple[list[ExpectedOutput], float]:
        """Return the expected outputs that apply to `result`, and its error-to-tolerance ratio."""
        assert self.case
        outputs = self.case.outputs
        ratio = _compute_error_ratio(self.case.outputs, result)
        if not self.is_long_sum or (ratio > 1 and not self.is_repeated):
            return outputs, ratio
        outputs = self.typical_outputs
        if (ratio := _compute_error_ratio(outputs, result)) > 1 and not node_results.mismatch:
            outputs = self.worst_case_outputs
            if (ratio := _compute_error_ratio(outputs, result)) <= 1:
                node_results.worst_case_ops.add(self.variant.step.node.op_type)
        return outputs, ratio


class NodeChecker:
    """Runs the nodes that `selection` specifies in isolation, and updates `all_node_results`."""

    def __init__(self, all_node_results: Sequence[NodeCheckResults], selection: NodeSelection) -> None:
        self._all_node_results, self._selection = all_node_results, selection
        self._seen_keys: set[Hashable] = set()
        self._node_index = -1

    def visit(self, step: NodeEvaluation) -> None:
        """Check the node of `step`. Call this with every step of an interpreter, in order."""
        self._node_index += 1
        for node_results in self._all_node_results:
            node_results.nodes += [step.node] * (self._node_index == len(node_results.nodes))
        self._check_node(step)

    def _check_node(self, step: NodeEvaluation) -> None:
        if step.unchecked_reason not in ("", RANDOM_REASON) or not self._all_node_results:
            return
        if self._selection != "all" and _has_large_weights(step, self._selection):
            return
        is_always_checked = self._selection == "all" or step.node.op_type in op_categories.NORMALIZATIONS
        kernel_key = step.key if is_always_checked else _get_kernel_key(step)
        # The model's own tolerance for a 16-bit type can be wider than one node's error.
        is_repeated = kernel_key in self._seen_keys
        if is_repeated and (self._selection == "light" or not _is_narrow_product(step)):
            return
        self._seen_keys.add(kernel_key)
        if body := extract_first_iteration(step):
            # The loop's own interval covers a body that ONNX leaves undefined.
            with contextlib.suppress(InvalidInputsError):
                for inner_step in StepInterpreter(body):
                    self._check_node(inner_step)
        for variant in generate_variants(step):
            node_case = _NodeCase(variant, is_repeated)
            for node_results in self._all_node_results:
                self._run_variant(node_results, node_case, may_sparsify=True)

    def _run_variant(self, node_results: NodeCheckResults, node_case: _NodeCase, may_sparsify: bool) -> None:
        (step, subgraph, detail_suffix), case = node_case.variant, node_case.case
        if not case or node_results.monitor.fatal_failure:
            return
        result = node_results.monitor.run(case, subgraph)
        if result.verdict != "pass":
            if result.verdict != "unsupported":
                result.detail += detail_suffix
                node_results.monitor.errors.append(SubgraphFailure(case, result, subgraph))
            return
        # A typed Note describes this job's graph, so it may not apply to the full model.
        node_results.notes |= dict.fromkeys(n for n in result.job_result.notes if not isinstance(n, Note))
        outputs, ratio = node_case.compare_result(node_results, result)
        if node_results.nodes[self._node_index].output == step.node.output:
            node_results.error_ratios[self._node_index] = max(ratio, node_results.error_ratios.get(self._node_index, 0))
        if ratio > 1:
            node_results.verified_nodes.discard(step.key)
            if not node_results.mismatch:
                case = case.with_outputs(outputs)
                result = node_results.monitor.confirm_result(case, result, subgraph)
                result.detail += detail_suffix
                node_results.mismatch = SubgraphFailure(case, result, subgraph) if result.verdict != "pass" else None
            return
        if all(map(is_verifying, outputs)) and (nonempty := list(filter(count_elements, outputs))):
            is_verified = any(map(is_informative, nonempty))
            (node_results.verified_nodes if is_verified else node_results.unspecified_nodes).add(step.key)
            node_results.has_passed_sparse |= not may_sparsify
        if may_sparsify and node_case.is_long_sum:
            is_first_of_kernel = self._selection != "light" and not node_case.is_repeated
            is_needed = is_first_of_kernel or not all(map(_bounds_scale_tightly, outputs))
            if is_needed and node_case.sparse_case:
                self._run_variant(node_results, node_case.sparse_case, may_sparsify=False)


def _bounds_scale_tightly(output: ExpectedOutput) -> bool:
    """Cancellation, or terms lost in a 16-bit accumulator, can mask a scale error in a sum."""
    if not output.norm:
        return output.bounds is None and output.undefined_flags is None and bool(np.any(output.values))
    return (output.norm.scale_error or np.inf) <= _MAX_SCALE_TOLERANCE and is_verifying(output)


def _is_narrow_product(step: NodeEvaluation) -> bool:
    is_narrow = any(isinstance(y, FloatInterval) and y.precision.is_narrow for y in step.results)
    is_narrow |= has_reduced_products(step)
    return is_narrow and step.node.op_type in op_categories.PRODUCTS and is_long_sum(step)


def _has_large_weights(step: NodeEvaluation, selection: NodeSelection) -> bool:
    """Large weights cost time and memory, and the full model tests such a node almost as well."""
    constants = step.evaluator.subgraph.indexed_model.constants
    weights = (value for name, value in step.operands.items() if name in constants)
    max_size = max((x.size for x in weights if isinstance(x, IntervalTensor)), default=0)
    is_data_movement = step.node.op_type in ("Gather", "Transpose")
    return max_size > (_MAX_LIGHT_WEIGHT_SIZE if selection == "light" or is_data_movement else _MAX_WEIGHT_SIZE)


def _get_kernel_key(step: NodeEvaluation) -> Hashable:
    """Return a key for the properties of `step` that determine which kernel a runtime selects."""
    indexed_model, node = step.evaluator.subgraph.indexed_model, step.node
    operands: list[Hashable] = []
    for name, value in step.operands.items():
        if isinstance(value, IntervalTensor):
            is_control_input = value.size <= 8 and name not in indexed_model.data_dependent
            value_key = repr(value.value.tolist()) if is_control_input else name in indexed_model.constants
            operands.append((value.dtype, value.shape, value_key))
    attributes = (attribute.SerializeToString() for attribute in node.attribute)
    present_operands = tuple(map(bool, (*node.input, *node.output)))
    return node.domain, node.op_type, present_operands, *attributes, *operands


def _compute_error_ratio(outputs: Sequence[ExpectedOutput], result: VerdictResult) -> float:
    """Return the maximum error-to-tolerance ratio of `result`. It exceeds 1 only on a mismatch."""
    tensors, ratio = result.job_result.outputs, 0.0
    if len(tensors) != len(outputs):
        return np.inf
    for output, tensor in zip(outputs, tensors, strict=True):
        assert output.values is not None
        if tensor[:2] != (dtypes.to_onnx(output.dtype), output.shape):
            return np.inf
        if tensor.data != output.values.tobytes():
            try:
                measurement = interval.measure_errors(output, to_array(tensor).reshape(-1))
            except ValueError:
                return np.inf
            max_ratio = float(np.fmax.reduce(measurement.error / measurement.tolerance, initial=0))
            is_mismatch = measurement.aggregate_violation or measurement.is_mismatch.any()
            ratio = max(ratio, max(max_ratio, 1.01) if is_mismatch else min(max_ratio, 1))
    return ratio

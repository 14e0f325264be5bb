"""Monte Carlo measurement of how rounding errors propagate through a subgraph."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import NodeProto, ValueInfoProto

from onnx_cases.case import Case, ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError
from onnx_cases.model_analysis import attention_categories, op_categories
from onnx_cases.model_analysis.error_bounds import compute_tolerance_interval
from onnx_cases.model_analysis.indexed_model import SHAPE_ONLY_OPS, SubgraphView, load_indexed_model
from onnx_cases.model_analysis.interpreter import InvalidInputsError, StepInterpreter
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation, NodeKey, Operands, RuntimeFallback
from onnx_cases.model_analysis.norms import compute_norm_bound
from onnx_cases.model_analysis.opaque import OpaqueRoundingSimulator
from onnx_cases.model_analysis.perturbation import UNSTABLE_SHAPE, RoundingSimulator, sample_bounds
from onnx_cases.model_analysis.quantization import compute_flip_probability, flip_elements
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.expected_outputs import ANY_SHAPE_RULE, make_expected_output
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.values import UnknownValue, Value, select_arrays, select_tensors

SCREENING_RUNS, CONFIRMATION_RUNS = 2, 8
"""Simulated run counts. Two runs can agree by chance, so a mismatch needs the larger count."""
RunResults = list[Sequence[Value]]
"""A node's outputs in each simulated run."""
PerturbedValues = dict[str, list[Value]]
"""For each tensor that rounding has perturbed, its value in each simulated run."""
SegmentBoundaries = dict[NodeKey, list[str]]
"""For each node that starts a segment, the operands that are reset to the oracle's values."""


@dataclass
class PropagationResult:
    """A measured subgraph, and the tolerances of its outputs."""

    subgraph: SubgraphView
    """The nodes that the oracle evaluated, in the form that a runtime must run."""
    expected: list[ExpectedOutput]
    is_fully_checked: bool
    """No node is unchecked."""
    values: dict[str, Array]
    """The oracle's outputs for the original subgraph, where they are known."""
    boundaries: SegmentBoundaries = field(default_factory=dict)
    is_segmented: bool = False
    """`subgraph` differs from the original by more than the inlining of taken branches."""


class ErrorPropagation:
    """One measurement of the unmodified `subgraph`, over `run_count` simulated runs.

    The operators in `worst_case_ops` get the largest rounding error of any correct implementation.
    """

    def __init__(
        self,
        subgraph: SubgraphView,
        run_count: int = SCREENING_RUNS,
        worst_case_ops: Collection[str] = (),
        fallback: RuntimeFallback | None = None,
    ) -> None:
        self._subgraph, self._run_count, self._worst_case_ops = subgraph, run_count, worst_case_ops
        self._interpreter = StepInterpreter(subgraph, fallback)
        self._rng = np.random.default_rng(run_count)
        self._perturbed: PerturbedValues = {}
        self._intervals: dict[str, IntervalTensor] = {}
        """For a quantised value, the interval of which its runs are only a sample."""
        self._nodes: list[NodeProto] = []
        self._is_fully_checked, self._has_sampled_flips = True, False

    def measure(self, visit: Callable[[NodeEvaluation], None] | None = None) -> PropagationResult:
        """Run the simulation, calling `visit` with each step. Raises InvalidInputsError."""
        with np.errstate(all="ignore"):
            for step in self._interpreter:
                if visit:
                    visit(step)
                self._is_fully_checked &= not step.unchecked_reason
                self._propagate(step)
                for name in self._perturbed.keys() - self._interpreter.values.keys():
                    del self._perturbed[name]
                    self._intervals.pop(name, None)
            outputs = {name: self._interpreter.get_value(name) for name in self._subgraph.outputs}
            return self._make_result(select_arrays(outputs))

    def _make_result(self, values: dict[str, Array]) -> PropagationResult:
        subgraph = replace(self._subgraph, nodes=self._nodes, outputs=[*values])
        outputs = list(map(self._make_expected_output, values))
        return PropagationResult(subgraph, outputs, self._is_fully_checked, values)

    def _compute_tolerance(self, name: str, value: Value) -> Value:
        if name in self._intervals and name in self._perturbed:
            return self._intervals[name]
        return compute_tolerance_interval(value, self._perturbed.get(name, ()), self._has_sampled_flips)

    def _make_expected_output(self, name: str) -> ExpectedOutput:
        declared, value = ValueInfoProto(name=name), self._interpreter.get_value(name)
        if not isinstance(interval := self._compute_tolerance(name, value), IntervalTensor):
            return replace(make_expected_output(declared, value), rule=ANY_SHAPE_RULE)
        output = make_expected_output(declared, interval)
        if name in self._perturbed and (isinstance(interval, FloatInterval) or name in self._intervals):
            runs = [run.value for run in self._perturbed[name] if isinstance(run, IntervalTensor)]
            output.norm = compute_norm_bound(output, runs)
        return output

    def _propagate(self, step: NodeEvaluation) -> None:
        self._store_runs(step, self._simulate_node(step))
        self._nodes.append(step.node)

    def _store_runs(self, step: NodeEvaluation, runs: RunResults) -> None:
        for i, name in enumerate(step.node.output):
            if name and any(run[i] is not step.results[i] for run in runs):
                self._perturbed[name] = [run[i] for run in runs]

    def _simulate_node(self, step: NodeEvaluation) -> RunResults:
        perturbed = {name: self._perturbed[name] for name in step.operands if name in self._perturbed}
        is_unknown = any(isinstance(x, UnknownValue) for samples in perturbed.values() for x in samples)
        if is_unknown or (step.unchecked_reason and not step.is_opaque):
            return [[UNSTABLE_SHAPE] * len(step.results)] * self._run_count
        if step.is_opaque:
            return self._simulate_opaque_node(step, perturbed)
        if step.node.op_type in SHAPE_ONLY_OPS:
            return [step.results] * self._run_count
        if self._is_sampled(step, perturbed) and (runs := self._simulate_quantization(step, perturbed)):
            return runs
        return (
            self._simulate_discontinuity(step, perturbed)
            if is_discontinuous(step) or self._may_change_experts(step)
            else self._simulate_rounding(step, perturbed)
        )

    def _may_change_experts(self, step: NodeEvaluation) -> bool:
        """Return whether `step` is a mixture of experts whose routing the accumulated rounding error can change."""
        if not attention_categories.is_mixture(step.node):
            return False
        name = step.node.input[1]
        return attention_categories.has_uncertain_routing(step.node, self._compute_tolerance(name, step.operands[name]))

    def _split_runs(self, perturbed: PerturbedValues) -> list[Operands]:
        return [{name: perturbed[name][run_index] for name in perturbed} for run_index in range(self._run_count)]

    def _simulate_rounding(self, step: NodeEvaluation, perturbed: PerturbedValues) -> RunResults:
        simulator = RoundingSimulator(step, self._rng, step.node.op_type in self._worst_case_ops)
        operands_by_run = enumerate(self._split_runs(perturbed))
        return [
            simulator.compute_results(step.operands | dict(operands), run_index)
            for run_index, operands in operands_by_run
        ]

    def _compute_intervals(self, step: NodeEvaluation, perturbed: PerturbedValues) -> Sequence[Value]:
        if not perturbed:
            return step.intervals
        intervals = {name: self._compute_tolerance(name, value) for name, value in step.operands.items()}
        return step.evaluator.compute(step.node, intervals, tracked=True)

    def _simulate_discontinuity(self, step: NodeEvaluation, perturbed: PerturbedValues) -> RunResults:
        """Use interval bounds, as random noise would miss the few elements at a discontinuity."""
        runs_by_output = [
            [nominal] * self._run_count if _is_exact(interval) else sample_bounds(interval, self._run_count, self._rng)
            for interval, nominal in zip(self._compute_intervals(step, perturbed), step.results, strict=True)
        ]
        return list(zip(*runs_by_output, strict=True))

    def _is_sampled(self, step: NodeEvaluation, perturbed: PerturbedValues) -> bool:
        """Return whether `step` quantises, or does arithmetic on a quantised value."""
        node, y = step.node, step.results[0]
        if node.op_type == "Cast" and isinstance(y, FloatInterval):
            return is_discontinuous(step) and y.dtype.itemsize > 1
        if op_categories.is_quantizer(node, y):
            return True
        if not perturbed or not perturbed.keys() <= self._intervals.keys():
            return False
        if node.op_type == "DequantizeLinear":
            return node.output[0] in self._subgraph.outputs
        is_arithmetic = all(isinstance(y, IntegerInterval) and y.dtype.itemsize < 8 for y in step.results)
        return is_arithmetic and node.op_type not in op_categories.DISCONTINUOUS

    def _simulate_quantization(self, step: NodeEvaluation, perturbed: PerturbedValues) -> RunResults | None:
        """Compute each run from its own operands. Return None if rounding can change a shape."""
        intervals = self._compute_intervals(step, perturbed)
        if all(map(_is_exact, intervals)):
            return [step.results] * self._run_count
        runs_by_output = []
        values_by_output = zip(*self._simulate_rounding(step, perturbed), strict=True)
        for name, interval, local_interval, values in zip(
            step.node.output, intervals, step.intervals, values_by_output, strict=True
        ):
            runs = select_tensors(values)
            if (
                not (isinstance(interval, IntervalTensor) and isinstance(local_interval, IntervalTensor))
                or len(runs) < self._run_count
            ):
                return None
            if op_categories.is_quantizer(step.node, interval) and name == step.node.output[0]:
                runs = self._flip_elements(runs, interval, local_interval)
            self._intervals[name] = interval
            runs_by_output.append(runs)
        return list(zip(*runs_by_output, strict=True))

    def _flip_elements(
        self, runs: Sequence[IntervalTensor], interval: IntervalTensor, local_interval: IntervalTensor
    ) -> list[IntervalTensor]:
        self._has_sampled_flips |= compute_flip_probability(interval) < 1
        return flip_elements(runs, interval, local_interval, self._rng)

    def _simulate_opaque_node(self, step: NodeEvaluation, perturbed: PerturbedValues) -> RunResults:
        simulator = OpaqueRoundingSimulator(step, self._rng, step.node.op_type in self._worst_case_ops)
        try:
            results = list(map(simulator.compute_results, self._split_runs(perturbed)))
        except UndefinedBehaviorError:
            return [[UNSTABLE_SHAPE] * len(step.results)] * self._run_count
        runs_by_output: list[Sequence[Value]] = list(zip(*results, strict=True))
        for i, (name, nominal) in enumerate(zip(step.node.output, step.results, strict=True)):
            runs = select_tensors(runs_by_output[i])
            if (
                isinstance(nominal, FloatInterval)
                or not isinstance(nominal, IntervalTensor)
                or len(runs) < self._run_count
            ):
                continue
            interval = simulator.get_exact_type_interval(nominal, runs)
            if op_categories.is_quantized_type(nominal.dtype):
                self._intervals[name] = interval
                runs_by_output[i] = self._flip_elements(runs, interval, nominal)
            elif not _is_exact(interval):
                runs_by_output[i] = sample_bounds(interval, self._run_count, self._rng)
        return list(zip(*runs_by_output, strict=True))


def measure_expected_outputs(case: Case) -> list[ExpectedOutput]:
    """Return the outputs of `case` with measured tolerances. Raises OracleUnsupportedError."""
    try:
        measurement = ErrorPropagation(
            load_indexed_model(case).make_full_view(case.inputs), CONFIRMATION_RUNS
        ).measure()
    except (InvalidTestError, InvalidInputsError) as error:
        raise OracleUnsupportedError(str(error)) from None
    if not measurement.is_fully_checked or len(measurement.expected) != len(case.outputs):
        raise OracleUnsupportedError("the oracle cannot compute every node")
    return measurement.expected


def _is_exact(interval: Value) -> bool:
    return isinstance(interval, IntervalTensor) and interval.get_uncertainty_flags() is None


def is_discontinuous(step: NodeEvaluation) -> bool:
    """Return whether an output of `step` is a discontinuous function of its operands."""
    node, results = step.node, step.results
    if node.op_type == "Cast" and isinstance(y := results[0], FloatInterval):
        (x,) = step.operands.values()
        return isinstance(x, FloatInterval) and y.precision.roundoff > x.precision.roundoff
    is_discrete = any(isinstance(y, IntervalTensor) and not isinstance(y, FloatInterval) for y in results)
    return is_discrete or node.op_type in op_categories.DISCONTINUOUS

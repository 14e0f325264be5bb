"""The state of one model's check on one runtime, which each input set updates."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.case import Case, ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.graph import validation
from onnx_cases.model_analysis.error_propagation import CONFIRMATION_RUNS, ErrorPropagation, PropagationResult
from onnx_cases.model_analysis.indexed_model import SubgraphView
from onnx_cases.model_analysis.inputs.synthesis import Inputs
from onnx_cases.model_analysis.node_evaluation import NodeKey, get_node_key
from onnx_cases.model_analysis.segments import SegmentedErrorPropagation
from onnx_cases.oracle.errors import OracleTimeoutError
from onnx_cases.oracle.expected_outputs import ANY_SHAPE_RULE, INTERVAL_RULE
from onnx_crosscheck.check import verdict
from onnx_crosscheck.check.model import coverage, node_check
from onnx_crosscheck.check.model.cross_check import CrossCheck, are_independent
from onnx_crosscheck.check.model.localization import Localizer
from onnx_crosscheck.check.model.monitor import Monitor
from onnx_crosscheck.check.model.output_statistics import OutputStatistics
from onnx_crosscheck.check.model.subgraph_failure import SubgraphFailure, make_subgraph_case
from onnx_crosscheck.check.verdict import VerdictResult


class InputSetAnalysis(NamedTuple):
    """The oracle's analysis of the model on one input set."""

    case: Case
    """The case with these inputs. It keeps its id only if an export contains them."""
    set_index: int
    distribution: str
    subgraph: SubgraphView
    unsegmented: PropagationResult
    """The measurement of the unmodified model."""
    segments: PropagationResult | None
    long_sum_types: set[str]
    repeat_count: int
    """The default number of runs of this set."""

    def to_case(self, measurement: PropagationResult) -> Case:
        """Return the case that runs the subgraph of `measurement` and expects its outputs."""
        if measurement.is_segmented:
            return make_subgraph_case(measurement.subgraph, measurement.expected)
        outputs_by_name = {output.name: output for output in measurement.expected}
        pairs = zip(self.subgraph.indexed_model.outputs, self.case.outputs, strict=True)
        outputs = [
            outputs_by_name.get(name) or _make_unconstrained_output(name, declared.dtype) for name, declared in pairs
        ]
        return self.case.with_outputs(outputs)


@dataclass
class RuntimeCheckState:
    """The results so far for the runtime of `monitor`."""

    monitor: Monitor
    first_result: VerdictResult
    """The result of running the unmodified model on the first inputs, without comparing outputs."""
    node_results: node_check.NodeCheckResults
    cross_check: CrossCheck
    failure: SubgraphFailure | None = None
    input_sets: list[tuple[str, Inputs]] = field(default_factory=list)
    """(distribution, inputs) for each set that was checked. Any failure is on the last."""
    output_statistics: OutputStatistics = field(default_factory=OutputStatistics)
    verified_nodes: set[NodeKey] = field(default_factory=set)
    """The nodes that were verified within the unmodified model or a segment."""
    full_outputs: list[ExpectedOutput] = field(default_factory=list)
    """The unmodified model's expected outputs that matched, on the first informative set."""
    is_segmented: bool = False
    """The segmented model passed."""
    has_error_boundary: bool = False
    """A segment ended because of accumulated rounding error, rather than at an unchecked node."""
    is_derived_failure: bool = False
    """`failure` occurred on a model derived from the user's, and not on the original."""
    has_run_last_set: bool = False
    """The runtime returned outputs for the unmodified model on the last of `input_sets`."""
    unsupported_sets: dict[str, str] = field(default_factory=dict)
    """By distribution, the reason that the runtime reported an additional set as unsupported."""
    _has_stale_boundaries: bool = False

    @property
    def is_active(self) -> bool:
        return not self.failure and self.first_result.verdict not in ("unsupported", "timeout", "flaky")

    @property
    def _localizer(self) -> Localizer:
        return Localizer(self.node_results, self.cross_check)

    def find_verified_nodes(self) -> set[NodeKey]:
        """Return the nodes that match the oracle or an independent runtime."""
        cross_check, verified = (self.cross_check, self.verified_nodes | self.node_results.verified_nodes)
        # With several providers, the node may have fallen back to the one that is its source.
        is_single_provider = len(self.first_result.job_result.providers) < 2
        for key, source in cross_check.sources.items():
            if not (is_single_provider and are_independent(self.monitor, source)):
                verified.discard(key)
        verified |= cross_check.supporters[self.monitor].keys()
        return verified - set(map(get_node_key, self.failure.nodes if self.failure else ()))

    def list_comparison_runtimes(self) -> list[str]:
        """Return the labels of the independent runtimes that verified its opaque nodes."""
        sources, supporters = self.cross_check.sources, self.cross_check.supporters[self.monitor]
        monitors = (m for key, source in sources.items() for m in supporters.get(key, [source]))
        return list(dict.fromkeys(monitor.runtime.label for monitor in monitors))

    def check_input_set(self, analysis: InputSetAnalysis) -> None:
        """Check the runtime on the input set of `analysis`, and set `failure` if it fails."""
        self.has_run_last_set = not analysis.set_index and self.first_result.verdict == "pass"
        if self.first_result.verdict != "pass":
            self.failure = self._localize_failure(analysis, self.first_result)
        elif (mismatch := self.node_results.mismatch) and not self.monitor.fatal_failure:
            find_earlier_node = self._localizer.find_earlier_node
            self.failure = self._localize(lambda: find_earlier_node(analysis.unsegmented.subgraph, mismatch.nodes[0]))
        elif not self.find_failure(include_errors=False):
            self._check_outputs(analysis)
        if not self.failure:
            self.failure = self.find_failure(include_errors=True)
            self.is_derived_failure = bool(self.failure)

    def find_failure(self, include_errors: bool) -> SubgraphFailure | None:
        """Return a failure on a model that was derived from the user's."""
        disagreement = self.cross_check.disagreements.get(self.monitor)
        valid_errors = (f for f in self.monitor.errors if include_errors and _has_valid_model(f.case))
        return self.node_results.mismatch or disagreement or self.monitor.fatal_failure or next(valid_errors, None)

    def _check_outputs(self, analysis: InputSetAnalysis) -> None:
        index, case = analysis.set_index, analysis.to_case(analysis.unsegmented)
        result = self.monitor.run_input_set(case, index, analysis.repeat_count) if index else self.first_result
        if result.verdict == "unsupported":
            self.unsupported_sets[analysis.distribution] = result.detail
            if not (self.find_failure(True) or analysis.distribution == "supplied"):
                self.input_sets.pop()
            return
        if result.verdict != "pass":
            self.failure = self._localize_failure(analysis, result)
            return
        self.has_run_last_set = True
        self.output_statistics.add_values(analysis.unsegmented.values)
        # Segments come first, since their tolerances are tighter and localise a bug better.
        if segments := analysis.segments:
            self._compare_segments(analysis, segments)
        if not (self.failure or self.monitor.fatal_failure):
            outputs = self._compare_outputs(analysis, analysis.unsegmented, result)
            if not any(map(coverage.is_informative, self.full_outputs)):
                self.full_outputs = outputs
        self._compare_shorter_segments(analysis)
        if segments and segments.boundaries and segments.is_fully_checked and not (index or self.failure):
            self.failure = self._check_finite_outputs(analysis.case, analysis.unsegmented.values)

    def _compare_segments(self, analysis: InputSetAnalysis, segments: PropagationResult) -> None:
        if segments.is_segmented and segments.expected:
            # The unmodified model's tolerances may be too wide to detect a race, so the segments are repeated too.
            case = replace(analysis.to_case(segments), repeat_count=analysis.case.repeat_count)
            result = self.monitor.run_repeatedly(case, segments.subgraph, analysis.repeat_count)
            if self._compare_outputs(analysis, segments, result):
                self.is_segmented = True
                self.has_error_boundary |= bool(segments.boundaries)

    def _compare_shorter_segments(self, analysis: InputSetAnalysis) -> None:
        """Segment the model again after a remeasurement, to keep the tolerances tight."""
        compared_boundaries = [analysis.segments.boundaries if analysis.segments else {}]
        while self._has_stale_boundaries and not (self.failure or self.monitor.fatal_failure):
            self._has_stale_boundaries = False
            propagation = SegmentedErrorPropagation(
                analysis.subgraph, CONFIRMATION_RUNS, self.node_results.worst_case_ops, self.cross_check
            )
            if (segments := propagation.measure()).boundaries not in compared_boundaries:
                compared_boundaries.append(segments.boundaries)
                self._compare_segments(analysis, segments)

    def _localize(self, search: Callable[[], SubgraphFailure | None]) -> SubgraphFailure | None:
        """Return the result of `search`, which localises an already confirmed failure."""
        localized, self.monitor.is_localizing = None, True
        with contextlib.suppress(OracleTimeoutError):
            localized = search()
        return self.monitor.finish_localization(localized)

    def _find_subgraph(self, subgraph: SubgraphView, result: VerdictResult) -> SubgraphFailure | None:
        """Return the part of `subgraph` that reproduces `result`, or None if none is found."""
        if result.verdict in ("flaky", "timeout") or self.monitor.runs_no_subgraph:
            return None
        recorded_failures = filter(None, [*self.monitor.errors, self.monitor.fatal_failure])
        equivalent_failures = (failure for failure in recorded_failures if failure.reproduces(result))
        return next(equivalent_failures, None) or self._localizer.find_smallest_failure(subgraph, result)

    def _localize_failure(self, analysis: InputSetAnalysis, result: VerdictResult) -> SubgraphFailure:
        """Localise `result`, in which the runtime returned no outputs for the unmodified model."""
        localized = self._localize(lambda: self._find_subgraph(analysis.unsegmented.subgraph, result))
        return localized or SubgraphFailure(analysis.to_case(analysis.unsegmented), result)

    def _check_finite_outputs(self, case: Case, values: dict[str, Array]) -> SubgraphFailure | None:
        """Return a failure if an output is NaN or infinite where the oracle's `values` are finite.

        Accumulated rounding error cannot explain that.
        """
        outputs = [
            _make_finite_output(output.name, values[output.name], tensor.shape)
            if output.name in values
            else _make_unconstrained_output(output.name, output.dtype)
            for output, tensor in zip(case.outputs, self.first_result.job_result.outputs, strict=False)
        ]
        case = case.with_outputs(outputs)
        result = self.monitor.confirm_result(case, self.first_result)
        return None if result.verdict == "pass" else SubgraphFailure(case, result)

    def _compare_outputs(
        self, analysis: InputSetAnalysis, measurement: PropagationResult, run_result: VerdictResult
    ) -> list[ExpectedOutput]:
        """Return the expected outputs that `run_result` matches. On a mismatch, set `failure`.

        The same actual outputs are compared throughout, since a failure may not recur on another
        model.
        """
        case, worst_case_ops = analysis.to_case(measurement), self.node_results.worst_case_ops
        subgraph = measurement.subgraph if measurement.is_segmented else None
        check = run_result.check and verdict.make_check(run_result.check.job, case.outputs)
        is_match = run_result.verdict == "pass" and check and check.get_result(run_result.job_result).verdict == "pass"
        while not is_match:
            if run_result.verdict == "unsupported":
                return []
            has_varying_runs = run_result.job_result.has_varying_runs or self.first_result.job_result.has_varying_runs
            if self.monitor.runs_no_subgraph or has_varying_runs:
                # Isolated nodes cannot determine the accumulator type and the order of a sum, so any is allowed.
                worst_case_ops |= analysis.long_sum_types
            if run_result.verdict == "pass":
                measurement = self._remeasure(analysis, measurement)
                case = analysis.to_case(measurement)
            result = self.monitor.confirm_result(case, run_result, subgraph)
            if result.verdict == "pass":
                break
            localized = self._localize(functools.partial(self._find_subgraph, measurement.subgraph, result))
            self.failure = localized or SubgraphFailure(case, result)
            if not (op_types := self._localizer.find_inaccurate_operators(self.failure)):
                return []
            self.failure = None
            worst_case_ops |= op_types
        names = [output.name for output in case.outputs if coverage.is_informative(output)]
        self.verified_nodes |= coverage.find_contributors(measurement.subgraph.nodes, names)
        self.output_statistics.add_matched_outputs(case.outputs, is_noisy=bool(worst_case_ops or analysis.segments))
        return case.outputs

    def _remeasure(self, analysis: InputSetAnalysis, measurement: PropagationResult) -> PropagationResult:
        self._has_stale_boundaries |= measurement.is_segmented or not analysis.segments
        arguments = (analysis.subgraph, CONFIRMATION_RUNS, self.node_results.worst_case_ops, self.cross_check)
        if measurement.is_segmented:
            return SegmentedErrorPropagation(*arguments, measurement.boundaries).measure()
        return ErrorPropagation(*arguments).measure()


def _has_valid_model(case: Case) -> bool:
    """Extraction can make an invalid model, as when it declares an optional as a tensor."""
    return bool(case.file) or not validation.get_checker_error(case.model or b"")


def _make_unconstrained_output(name: str, dtype: dtypes.DType) -> ExpectedOutput:
    return ExpectedOutput(name, dtype, (), np.zeros((), dtype), ANY_SHAPE_RULE)


def _make_finite_output(name: str, values: Array, shape: tuple[int, ...]) -> ExpectedOutput:
    if not (dtypes.is_float(values.dtype) and values.shape == shape and np.isfinite(values).all()):
        return _make_unconstrained_output(name, values.dtype)
    bounds = [np.full(shape, sign * dtypes.get_max_finite(values.dtype)) for sign in (-1, 1)]
    return ExpectedOutput(name, values.dtype, shape, values, INTERVAL_RULE, np.array(bounds, values.dtype))

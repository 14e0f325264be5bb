"""The check of one model on several runtimes, over all its input sets."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from onnx import NodeProto

from onnx_cases.case import Case, InputSet
from onnx_cases.graph import traversal
from onnx_cases.model_analysis.declared_shapes import TensorShapes, find_violated_dimensions, get_tensor_shapes
from onnx_cases.model_analysis.error_propagation import ErrorPropagation, PropagationResult
from onnx_cases.model_analysis.indexed_model import SubgraphView, load_indexed_model
from onnx_cases.model_analysis.inputs import synthesis
from onnx_cases.model_analysis.inputs.decoder import find_decoder
from onnx_cases.model_analysis.inputs.resizing import RESIZED_SET_NAMES, generate_resized_inputs
from onnx_cases.model_analysis.interpreter import (
    RANDOM_REASON,
    InvalidInputsError,
    NodeSizeLimitError,
    StepInterpreter,
    compute_values,
)
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation
from onnx_cases.model_analysis.segments import SegmentedErrorPropagation
from onnx_cases.oracle.errors import OracleTimeoutError
from onnx_crosscheck.check.model import node_check
from onnx_crosscheck.check.model.coverage import NodeInventory
from onnx_crosscheck.check.model.cross_check import CrossCheck
from onnx_crosscheck.check.model.monitor import Monitor
from onnx_crosscheck.check.model.output_statistics import is_mostly_nan
from onnx_crosscheck.check.model.runtime_state import InputSetAnalysis, RuntimeCheckState
from onnx_crosscheck.check.repetition import get_repeat_count

ProgressCallback = Callable[[float], None]
# The cost after which no additional input set is synthesized. The unit is computed elements, of
# which the oracle computes about 1e8 per second.
_MAX_COST = 4e8
# The sets with other shapes come last, and have a budget of their own.
_RESIZED_COST_FACTOR = 1.5
_MAX_SMALL_MODEL_NODES = 256
# The first of these runs whatever the cost, since a decoder spends most of its time in such steps.
_DECODE_STEPS = "decode step 1", "decode step 2", "decode step 3"


def _get_default_repeat_count(case: Case) -> int:
    """A test with expected outputs has already been repeated, and is only being localised."""
    return get_repeat_count(case) if case.is_standalone else 1


class ModelCheck:
    """Checks the model of `case`. `cross_check` computes the nodes that the oracle lacks."""

    def __init__(self, case: Case, cross_check: CrossCheck, progress: ProgressCallback | None = None) -> None:
        self.case, self.cross_check, self._progress = case, cross_check, progress
        self.indexed_model, self.synthesis = load_indexed_model(case), synthesis.get_synthesis(case)
        self.inventory = NodeInventory()
        self.random_nodes: list[NodeProto] = []
        self._cost = 0
        self._first_shapes: TensorShapes = {}
        """The shape of each tensor on the first input set."""
        self._last_checked: tuple[synthesis.Inputs, synthesis.Inputs] = {}, {}
        """The inputs of the last set that was checked, and the oracle's outputs for them."""
        if cross_check.monitors and (earlier_synthesis := self.synthesis) and earlier_synthesis.needs_runtime:
            inputs, self.synthesis = synthesis.resume_search(
                self.indexed_model, case.inputs, earlier_synthesis, cross_check
            )
            # Without its id, the case is not matched with outputs recorded for the exported inputs.
            is_same = self.synthesis.digest == earlier_synthesis.digest
            self.case = dataclasses.replace(case, id=case.id * is_same)
            self.case.inputs = inputs

    def check_oracle_limits(self) -> OracleTimeoutError | None:
        """Apply the oracle's limits to the first inputs, before any runtime allocates for them.

        Returns the error if the oracle times out. Raises NodeSizeLimitError.
        """
        if self.synthesis:
            message = self.synthesis.timeout_message
            return OracleTimeoutError(message) if message else None
        try:
            compute_values(self.indexed_model.make_full_view(self.case.inputs), self.indexed_model.outputs)
        except OracleTimeoutError as error:
            return error
        except NodeSizeLimitError:
            raise
        except InvalidInputsError:
            # `run` reports invalid inputs, unless the model itself proves to be invalid first.
            pass
        return None

    def start_runtime(self, monitor: Monitor) -> RuntimeCheckState:
        """Run the unmodified model on the runtime of `monitor`, and return its initial state."""
        first_result = monitor.run_input_set(case := self._select_input_set(0), 0, _get_default_repeat_count(case))
        monitor.is_localizing = first_result.is_failure
        if first_result.verdict == "unsupported":
            self.cross_check.exclude_runtime(monitor)
        return RuntimeCheckState(monitor, first_result, node_check.NodeCheckResults(monitor), self.cross_check)

    def _select_input_set(self, index: int) -> Case:
        """Return the case with only its input set at `index`, or with the first if that set is synthesized."""
        set_count = len(self.case.input_sets)
        input_sets = [self.case.input_sets[index if index < set_count else 0]]
        shares_session = self.case.shares_session or index + 1 < set_count
        return dataclasses.replace(self.case, input_sets=input_sets, shares_session=shares_session)

    def run(self, states: Sequence[RuntimeCheckState]) -> None:
        """Check every input set, and update `states`.

        Raises InvalidInputsError if the first set, or any user-supplied set, is invalid.
        """
        for index, (distribution, inputs) in enumerate(self._generate_input_sets()):
            if not (active_states := [state for state in states if state.is_active]):
                break
            is_optional = index >= len(self.case.input_sets)
            max_cost = _MAX_COST * (_RESIZED_COST_FACTOR if distribution in RESIZED_SET_NAMES else 1)
            if is_optional and self._cost > max_cost and distribution != _DECODE_STEPS[0]:
                continue
            subgraph = self.indexed_model.make_full_view(inputs)
            self.cross_check.start_set(is_synthesized=distribution != "supplied")
            validation = self._measure_if_valid(subgraph, distribution) if is_optional else None
            if is_optional and not validation:
                # Runtimes supplied the values of opaque nodes, and may have failed in doing so.
                for state in active_states:
                    if failure := state.find_failure(include_errors=True):
                        state.failure = failure
                        state.input_sets.append((distribution, inputs))
                continue
            try:
                outputs = self._check_input_set(active_states, index, distribution, subgraph, validation)
                self._last_checked = inputs, outputs
            except InvalidInputsError as error:
                error.args = (f"in input set {index + 1}, " * bool(index) + str(error),)
                raise

    def _generate_input_sets(self) -> Iterator[tuple[str, synthesis.Inputs]]:
        yield "ordinary" if self.synthesis else "supplied", self.case.inputs
        yield from (("supplied", inputs) for inputs, _ in self.case.input_sets[1:])
        if self.synthesis:
            yield from self._generate_decode_steps()
            yield from synthesis.generate_additional_inputs(self.case.inputs, self.synthesis)
            # Only the oracle can tell whether a node accepts other shapes.
            if not self.inventory.opaque_keys:
                yield from generate_resized_inputs(self.indexed_model, self.case.inputs, self.synthesis)

    def _generate_decode_steps(self) -> Iterator[tuple[str, synthesis.Inputs]]:
        """Yield the steps of a decoder, each of which takes the oracle's cache from the set before it."""
        decoder, prompt = find_decoder(self.indexed_model), self._last_checked[0]
        inputs: synthesis.Inputs | None = prompt
        for name in _DECODE_STEPS if decoder else ():
            last_inputs, last_outputs = self._last_checked
            if not (
                decoder
                and last_inputs is inputs
                and (inputs := decoder.make_next_step(last_inputs, last_outputs, prompt))
            ):
                return
            yield name, inputs

    def _measure(
        self, propagation: ErrorPropagation, visit: Callable[[NodeEvaluation], None] | None = None
    ) -> PropagationResult:
        """Run `propagation`, calling `visit` with each step. Its cost counts even if it raises."""
        initial_cost = self._cost

        def count_and_visit(step: NodeEvaluation) -> None:
            self._cost = initial_cost + step.evaluator.cost
            if visit:
                visit(step)

        return propagation.measure(count_and_visit)

    def _measure_if_valid(self, subgraph: SubgraphView, distribution: str) -> PropagationResult | None:
        """Measure `subgraph` in segments before comparing. Return None unless ONNX defines every output."""
        if distribution == "special" and self.inventory.opaque_keys:
            # Runtimes may differ on infinities, and no specification defines the correct result.
            return None
        shapes: TensorShapes = {}

        def visit(step: NodeEvaluation) -> None:
            if step.has_unspecified_elements and len(subgraph.nodes) > 1:
                raise InvalidInputsError(step, "part of the result is unspecified")
            shapes.update(get_tensor_shapes(step))

        try:
            segments = self._measure(SegmentedErrorPropagation(subgraph, fallback=self.cross_check), visit)
        except InvalidInputsError:
            return None
        except OracleTimeoutError:
            # A loop may not terminate on synthesized inputs, so skip all remaining sets.
            self._cost += int(_MAX_COST * _RESIZED_COST_FACTOR) + 1
            return None
        is_contradictory = distribution in RESIZED_SET_NAMES and self._contradicts_declarations(shapes)
        return None if is_contradictory or is_mostly_nan(segments.values) else segments

    def _contradicts_declarations(self, shapes: TensorShapes) -> bool:
        """Return whether `shapes` violate a declared dimension that the first input set satisfies."""
        graph = self.indexed_model.proto.graph
        return bool(find_violated_dimensions(graph, shapes) - find_violated_dimensions(graph, self._first_shapes))

    def _check_input_set(
        self,
        states: list[RuntimeCheckState],
        index: int,
        distribution: str,
        subgraph: SubgraphView,
        validation: PropagationResult | None,
    ) -> synthesis.Inputs:
        """Check one input set, and return the oracle's outputs. An optional set has been measured in `validation`."""
        for state in states:
            state.input_sets.append((distribution, subgraph.values))
        if validation:
            segments, unsegmented = validation, self._revisit_nodes(states, index, distribution, subgraph, validation)
        else:
            segments = unsegmented = self._measure(
                SegmentedErrorPropagation(subgraph, fallback=self.cross_check),
                self._make_node_visitor(states, index, subgraph),
            )
            if segments.is_segmented:
                unsegmented = self._measure(ErrorPropagation(subgraph, fallback=self.cross_check))
        self.inventory.finish_set(subgraph.outputs)
        case = dataclasses.replace(self._select_input_set(index), id=self.case.id * (not validation))
        case.input_sets = [InputSet(subgraph.values, case.outputs)]
        repeat_count = 1 if validation else _get_default_repeat_count(case)
        for state in states:
            state.check_input_set(
                InputSetAnalysis(
                    case,
                    index,
                    distribution,
                    subgraph,
                    unsegmented,
                    segments if segments.is_segmented else None,
                    self.inventory.long_sum_types,
                    repeat_count,
                )
            )
        return unsegmented.values

    def _revisit_nodes(
        self,
        states: Sequence[RuntimeCheckState],
        index: int,
        distribution: str,
        subgraph: SubgraphView,
        segments: PropagationResult,
    ) -> PropagationResult:
        """Check the nodes of an optional set that has proved valid, and return its unsegmented measurement.

        `segments` is that measurement too unless it is segmented, so rounding is seldom simulated again.
        """
        visit = self._make_node_visitor(states, index, subgraph)
        if segments.is_segmented:
            return ErrorPropagation(subgraph, fallback=self.cross_check).measure(visit)
        # A resized set mainly tests the session. A large model isolates its nodes again only for a new branch.
        has_new_nodes = not self._first_shapes.keys() >= set(traversal.get_produced_names(segments.subgraph.nodes))
        if distribution not in RESIZED_SET_NAMES or has_new_nodes or self._is_small_model(subgraph):
            with np.errstate(all="ignore"):
                for step in StepInterpreter(subgraph, self.cross_check):
                    visit(step)
        return segments

    def _is_small_model(self, subgraph: SubgraphView) -> bool:
        cost = self.synthesis.element_count if self.synthesis else self.case.byte_count
        return len(subgraph.nodes) <= _MAX_SMALL_MODEL_NODES and cost < _MAX_COST / 2

    def _make_node_visitor(
        self, states: Sequence[RuntimeCheckState], index: int, subgraph: SubgraphView
    ) -> Callable[[NodeEvaluation], None]:
        """Return a function that records each step of the input set at `index`, and runs its node in isolation."""
        is_optional, is_small = index >= len(self.case.input_sets), self._is_small_model(subgraph)
        selection: node_check.NodeSelection = "light" if is_optional else "all" if is_small else "distinct"
        node_checker = node_check.NodeChecker([state.node_results for state in states], selection)
        initial_cost = self._cost

        def visit(step: NodeEvaluation) -> None:
            if not index:
                self._first_shapes.update(get_tensor_shapes(step))
                self.random_nodes += [step.node] * (step.unchecked_reason == RANDOM_REASON)
            self.inventory.visit(step)
            node_checker.visit(step)
            if self._progress:
                first_set_fraction = 1 if index else step.evaluator.completed_count / len(subgraph.nodes)
                self._progress(0.7 * first_set_fraction + 0.3 * min(initial_cost / _MAX_COST, 1))

        return visit

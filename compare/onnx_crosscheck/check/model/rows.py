"""Entry points of the model check, and construction of its rows."""

import contextlib
from collections.abc import Callable, Sequence

from onnx_cases.case import Case, Ruling
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.graph import validation
from onnx_cases.model_analysis.indexed_model import get_node_label
from onnx_cases.model_analysis.interpreter import InvalidInputsError, NodeSizeLimitError
from onnx_cases.model_analysis.node_evaluation import get_node_key
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.oracle.reduced_precision import allow_reduced_precision
from onnx_crosscheck.check import informativeness
from onnx_crosscheck.check.blame import Evidence, assign_blame
from onnx_crosscheck.check.case_execution import (
    CaseExecution,
    add_required_setting,
    format_detail,
    make_observed_failure,
    make_row,
    make_runtime_row,
    record_failure,
    set_notes,
)
from onnx_crosscheck.check.model import row_details
from onnx_crosscheck.check.model.cross_check import COMPARISON_RUNTIMES, CrossCheck
from onnx_crosscheck.check.model.model_check import ModelCheck, ProgressCallback
from onnx_crosscheck.check.model.monitor import Monitor
from onnx_crosscheck.check.model.runtime_state import RuntimeCheckState
from onnx_crosscheck.check.model.subgraph_failure import SubgraphFailure
from onnx_crosscheck.check.runner import Runner
from onnx_crosscheck.check.serial_rerun import RetrySeriallyError
from onnx_crosscheck.results.rows import DISCREPANCIES, Row, Verdict
from onnx_crosscheck.runtimes.spec import RuntimeSpec

_MAX_LISTED_NODES = 16
_INPUTS_HINT = "supply real inputs with --inputs FILE.npz"


def find_failing_subgraph(
    case: Case, runner: Runner, runtime: RuntimeSpec, connect: Callable[[RuntimeSpec], Runner] | None = None
) -> SubgraphFailure | None:
    """Return the first and smallest subgraph of `case` that fails on `runtime`.

    The failure has a separate case, which expects the oracle's outputs. Returns None if the runtime
    is correct or reports the model as unsupported. `runner` runs `runtime`. If `connect` is given,
    it opens other runtimes, between which the nodes that the oracle lacks are compared.
    """
    monitor = Monitor(runner, runtime)
    cross_check = _make_cross_check([monitor], connect) if connect else CrossCheck()
    precision = allow_reduced_precision(runner.policy.reduced_precisions)
    with (
        precision,
        contextlib.suppress(InvalidTestError, UnconvertibleError, InvalidInputsError, OracleUnsupportedError),
    ):
        model_check = ModelCheck(case, cross_check)
        model_check.run([state := model_check.start_runtime(monitor)])
        return state.failure
    return None


def add_failing_node(row: Row, case: Case, runner: Runner, runtime: RuntimeSpec) -> None:
    """Add the first failing node to `row`, a discrepancy of `runtime` on the multi-node `case`."""
    precision = allow_reduced_precision(runner.policy.reduced_precisions)
    with precision, contextlib.suppress(InvalidTestError, InvalidInputsError, OracleUnsupportedError):
        model_check = ModelCheck(case, CrossCheck())
        if len(model_check.indexed_model.nodes) < 2:
            return
        model_check.run([state := model_check.start_runtime(Monitor(runner, runtime))])
        row.notes = [*row.notes, *map(format_detail, row_details.describe_fatal(state, row.verdict))]
        if (failure := state.failure) and failure.nodes and failure.result.verdict == row.verdict:
            row.node = format_detail(get_node_label(failure.nodes[0]))
            row.at_fault = _list_op_types(failure)
            row.detail = format_detail(f"{row.detail}; the first failure is in {failure.location}")
            row.profile = row_details.make_profile(model_check.indexed_model, state) if case.is_full_model else None


def _rejects_control_input(state: RuntimeCheckState, failure: SubgraphFailure) -> bool:
    """Return whether `failure` is an error on a synthesized control input.

    Runtimes restrict operands such as pads and ratios more than the ONNX specification does.
    """
    if failure.result.verdict != "error" or not failure.subgraph or state.input_sets[-1][0] == "supplied":
        return False
    if state.is_derived_failure:
        return False
    indexed_model, (node, *other_nodes) = failure.subgraph.indexed_model, failure.nodes
    return not other_nodes and any(
        name in indexed_model.data_dependent for name in indexed_model.get_control_inputs(node)
    )


def _list_op_types(failure: SubgraphFailure) -> list[str]:
    return [format_detail(node.op_type) for node in failure.nodes[:_MAX_LISTED_NODES]]


def _make_cross_check(tested: Sequence[Monitor], connect: Callable[[RuntimeSpec], Runner]) -> CrossCheck:
    requested = {monitor.runtime.process_key: monitor for monitor in tested}
    comparison = [requested.get(x.process_key) or Monitor(connect(x), x) for x in COMPARISON_RUNTIMES]
    return CrossCheck(tested, comparison)


class StandaloneModelCheck:
    """Computes the rows of a standalone model, which has no expected outputs."""

    def __init__(
        self,
        execution: CaseExecution,
        get_runner: Callable[[RuntimeSpec], Runner],
        specs: Sequence[RuntimeSpec],
        requested: Sequence[RuntimeSpec],
    ) -> None:
        """Each of `specs` gets a row. Other `requested` runtimes only help to assign blame."""
        self._requested = requested
        self._execution, self._get_runner, self._specs = execution, get_runner, specs

    def compute_rows(self, progress: ProgressCallback | None) -> list[Row]:
        """Return a row for each runtime, or a single row if the model cannot be checked."""
        case = self._execution.case
        try:
            return self._run_check(progress)
        except NodeSizeLimitError as error:
            ruling = Ruling("invalid", f"{case.source}: {error}")
        except InvalidInputsError as error:
            ruling = Ruling("invalid", f"{case.source}: its inputs are not valid: {error}")
        except InvalidTestError as error:
            ruling = Ruling("invalid", str(error))
        except UnconvertibleError as error:
            ruling = Ruling("unconvertible", str(error))
        return [make_row(case, None, ruling.verdict, None, ruling.detail)]

    def _run_check(self, progress: ProgressCallback | None) -> list[Row]:
        monitors = [Monitor(self._get_runner(spec), spec) for spec in self._specs]
        cross_check = _make_cross_check(monitors, self._get_runner)
        self._model_check = model_check = ModelCheck(self._execution.case, cross_check, progress)
        self._oracle_error: OracleUnsupportedError | None = model_check.check_oracle_limits()
        states = list(map(model_check.start_runtime, monitors))
        self._retry_if_overloaded(states)
        verdicts = {state.first_result.verdict for state in states}
        indexed_model = model_check.indexed_model
        if verdicts - {"unsupported"} == {"error"} and (checker_error := indexed_model.checker_error):
            raise InvalidTestError(f"{indexed_model.path}: ONNX's checker rejects the model: {checker_error}")
        try:
            model_check.run([] if self._oracle_error else states)
        except OracleUnsupportedError as error:
            self._oracle_error = error
        self._retry_if_overloaded(states)
        return [self._make_row(*pair) for pair in zip(self._specs, states, strict=True)]

    def _retry_if_overloaded(self, states: Sequence[RuntimeCheckState]) -> None:
        """Raise RetrySeriallyError for a timeout or a memory shortage that load may explain."""
        failures = []
        for runtime, state in zip(self._specs, states, strict=True):
            recorded = filter(None, (state.failure, state.monitor.fatal_failure))
            for result in (state.first_result, *(failure.result for failure in recorded)):
                if result.is_failure:
                    failures.append(make_observed_failure(self._execution.case, runtime, result))
        if not self._execution.is_serial and any(failure.may_be_load for failure in failures):
            raise RetrySeriallyError(failures)

    def _make_row(self, runtime: RuntimeSpec, state: RuntimeCheckState) -> Row:
        model_check, first_result = self._model_check, state.first_result
        row = make_runtime_row(self._execution.case, runtime, first_result)
        set_notes(row, row_details.collect_notes(model_check, state))
        row.inputs = list(map(format_detail, row_details.describe_inputs(model_check, state)))
        row.profile = row_details.make_profile(model_check.indexed_model, state)
        # A runtime whose check has ended may have failed while computing nodes for other runtimes.
        failure = state.failure = state.failure or (
            state.find_failure(include_errors=True) if first_result.verdict == "pass" else state.monitor.fatal_failure
        )
        row.coverage = model_check.inventory.compute_coverage(state.find_verified_nodes())
        if first_result.verdict in ("timeout", "flaky"):
            row.blame = assign_blame(Evidence(first_result.verdict))
        elif failure and (explanation := self._explain_invalid_model(state, failure)):
            row.verdict, row.detail = "unconvertible", format_detail(explanation)
        elif failure:
            self._fill_failure_row(row, runtime, state, failure)
            if row.blame != "optimizer" and _rejects_control_input(state, failure):
                row.verdict, row.blame = "unconvertible", None
                row.detail = format_detail(f"{row.detail}, on a synthesized control input; {_INPUTS_HINT}")
        elif self._oracle_error and first_result.verdict == "pass":
            row.verdict, row.detail = "unverified", format_detail(str(self._oracle_error))
        elif self._oracle_error and first_result.verdict != "unsupported":
            row.blame = assign_blame(Evidence(first_result.verdict))
        elif first_result.verdict == "pass":
            row.verdict, detail = self._decide_without_failure(state)
            row.detail = format_detail(detail)
        if row.verdict in DISCREPANCIES:
            result = failure.result if failure and first_result.verdict not in ("timeout", "flaky") else first_result
            add_required_setting(row, result, self._get_runner(runtime))
        return row

    def _decide_without_failure(self, state: RuntimeCheckState) -> tuple[Verdict, str]:
        model_check, statistics = self._model_check, state.output_statistics
        if "supplied" in state.unsupported_sets:
            return ("unsupported", f"on an additional input set: {state.unsupported_sets['supplied']}")
        if statistics.is_empty:
            return "unverified", informativeness.NO_ELEMENTS_DETAIL
        if reason := statistics.explain_uninformative(model_check.indexed_model, model_check.case.inputs):
            return "unconvertible", f"on these inputs {reason}; {_INPUTS_HINT}"
        node_results = state.node_results
        compared = state.find_verified_nodes() | node_results.unspecified_nodes
        if unverified := model_check.inventory.find_unverified(compared):
            return "unverified", row_details.describe_unverified(unverified)
        # A random node is verified by its range.
        is_compared_otherwise = (
            state.list_comparison_runtimes()
            or node_results.has_passed_sparse
            or (model_check.random_nodes and node_results.error_ratios)
        )
        if not (statistics.is_informative or is_compared_otherwise):
            reason = "most outputs are unspecified by ONNX, or their rounding error is unbounded"
            return "unconvertible", f"on these inputs {reason}; {_INPUTS_HINT}"
        return "agree", row_details.describe_agreement(model_check, state)

    def _explain_invalid_model(self, state: RuntimeCheckState, failure: SubgraphFailure) -> str | None:
        """Return a detail if the inputs or the model may have caused the error `failure`."""
        detail, indexed_model = failure.result.detail, self._model_check.indexed_model
        if failure.result.verdict != "error" or not state.input_sets:
            return None
        if indexed_model.checker_error and not failure.nodes and state.first_result.verdict == "error":
            return f"both the runtime and ONNX's checker reject the model: {detail}"
        if (
            len(failure.nodes) == 1
            and state.first_result.verdict == "error"
            and not failure.case.file
            and validation.get_checker_error(failure.case.model or b"")
        ):
            is_synthesized = state.input_sets[-1][0] != "supplied"
            inputs_text = f"the synthesized sizes; {_INPUTS_HINT}" if is_synthesized else "its inputs"
            return f"{detail}; ONNX's checker also rejects {failure.location} with {inputs_text}"
        return None

    def _fill_failure_row(
        self, row: Row, runtime: RuntimeSpec, state: RuntimeCheckState, failure: SubgraphFailure
    ) -> None:
        result = failure.result
        record_failure(row, failure.case, result)
        row.size, set_suffix = failure.case.byte_count, _describe_last_set(state)
        if result.verdict == "flaky":
            node_suffix = f"; it was running {failure.location}" if failure.nodes else ""
            row.blame = assign_blame(Evidence(result.verdict))
            row.detail = format_detail(f"{result.detail}{node_suffix}{set_suffix and f'; it failed{set_suffix}'}")
            return
        execution = self._execution.make_subgraph_execution(failure.case)
        execution.set_result(runtime, result, is_confirmed=True)
        evidence = execution.collect_evidence(row, runtime, self._requested)
        is_unverified = self._depends_on_unverified_values(state, failure)
        row.blame = assign_blame(failure.vote or evidence._replace(has_unverified_nodes=is_unverified))
        location = failure.location if failure.nodes else "the full model"
        row.node = format_detail(get_node_label(failure.nodes[0])) if failure.nodes else ""
        row.at_fault = _list_op_types(failure)
        if row.verdict == "mismatch":
            row.detail = format_detail(f"in {location}{set_suffix}: {result.detail}")
        elif failure.nodes and state.is_derived_failure:
            model_suffix = ", though it runs the full model" * state.has_run_last_set
            row.detail = format_detail(
                f"{result.detail}; it fails on {location} in isolation{set_suffix}{model_suffix}"
            )
        elif failure.nodes:
            row.detail = format_detail(f"{result.detail}; the first failure is in {location}{set_suffix}")
        else:
            row.detail = format_detail(result.detail + set_suffix)

    def _depends_on_unverified_values(self, state: RuntimeCheckState, failure: SubgraphFailure) -> bool:
        """Return whether a node of `failure` is opaque and no independent runtime confirms it."""
        opaque_keys = self._model_check.inventory.opaque_keys
        if failure.nodes:
            opaque_keys &= set(map(get_node_key, failure.nodes))
        if failure.result.verdict == "mismatch":
            return bool(opaque_keys - state.cross_check.supporters[state.monitor].keys())
        return failure.result.verdict == "error" and bool(opaque_keys) and not failure.nodes


def _describe_last_set(state: RuntimeCheckState) -> str:
    if len(state.input_sets) < 2:
        return ""
    distribution = state.input_sets[-1][0]
    return f" on input set {len(state.input_sets)}" if distribution == "supplied" else f" on the {distribution} inputs"

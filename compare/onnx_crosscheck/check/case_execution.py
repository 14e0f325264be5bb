"""Execution of one case on the requested runtimes and, after a failure, on comparison runtimes."""

import functools
from collections.abc import Callable, Sequence

import onnx

from onnx_cases.case import Case, ExpectedOutput
from onnx_cases.graph.printer import format_graph, list_data_types
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.parsing import escape_surrogates
from onnx_crosscheck.check import accuracy, informativeness
from onnx_crosscheck.check.blame import Evidence, assign_blame, get_test_outputs, is_consistent_with_oracle, is_illegal
from onnx_crosscheck.check.equivalence import compute_failure_signature, have_same_outputs
from onnx_crosscheck.check.node_under_test import NodeUnderTest, find_node_under_test
from onnx_crosscheck.check.reduced_precision import ReducedPrecisionCheck
from onnx_crosscheck.check.repetition import get_repeat_count
from onnx_crosscheck.check.runner import Runner
from onnx_crosscheck.check.serial_rerun import ObservedFailure
from onnx_crosscheck.check.verdict import (
    Check,
    VerdictResult,
    compute_verdict,
    evaluate_invalid_model,
    make_sequence_job,
)
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.results.rows import PASSING_VERDICTS, Blame, Pattern, Row, Verdict
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.adapter import Job, Note
from onnx_crosscheck.runtimes.arrays import to_array
from onnx_crosscheck.runtimes.spec import RuntimeSpec

_REFERENCE = spec.parse_spec("reference")
_ORACLE = "oracle"


class CaseExecution:
    """The cached results of `case`, by runtime. `is_serial` means that nothing else is running."""

    def __init__(self, get_runner: Callable[[RuntimeSpec], Runner], case: Case, is_serial: bool) -> None:
        self._get_runner = get_runner
        self.case = case
        self.is_serial = is_serial
        self.first_job_results: dict[str, JobResult] = {}
        """By process name, the job's result from session batching."""
        self._results: dict[str, VerdictResult] = {}
        self.unconfirmed: dict[str, VerdictResult] = {}
        """By runtime key, the failures that have had only their first attempt."""
        self._reduced_checks: dict[tuple[str, ...], ReducedPrecisionCheck] = {}
        self._set_executions: dict[int, CaseExecution] = {}

    def _select_input_set(self, index: int) -> CaseExecution:
        """Return the execution that has the expected outputs of the input set at `index`."""
        if len(self.case.input_sets) == 1:
            return self
        if index not in self._set_executions:
            self._set_executions[index] = self.make_subgraph_execution(self.case.select_input_set(index))
        return self._set_executions[index]

    def make_subgraph_execution(self, subgraph: Case) -> CaseExecution:
        """Return a serial execution of `subgraph`, which is extracted from this case's model."""
        return CaseExecution(self._get_runner, subgraph, True)

    @functools.cached_property
    def job(self) -> Job:
        return make_sequence_job(self.case)

    @functools.cached_property
    def model(self) -> onnx.ModelProto:
        return onnx.load_from_string(self.case.model or b"")

    @functools.cached_property
    def node_under_test(self) -> NodeUnderTest | None:
        return find_node_under_test(self.case)

    @property
    def kernel(self) -> str:
        if self.case.suite == "ops":
            return self.case.family
        return self.node_under_test.kernel if self.node_under_test else ""

    @property
    def pattern(self) -> Pattern | None:
        if self.case.suite == "sessions" and not self.node_under_test:
            return Pattern(self.case.family)
        if self.case.suite != "graphs":
            return None
        from onnx_cases.generate.graphs import load_patterns

        # An exported case may name a pattern that this release lacks.
        pattern = load_patterns().get(name := self.case.family)
        return Pattern(name, pattern.template, pattern.is_random) if pattern else Pattern(name)

    def get_runner(self, runtime: RuntimeSpec) -> Runner:
        """Return the runner for `runtime`, without transforms if the model is invalid."""
        # Transforming only the repaired model would make a missing kernel look like a rejection.
        return self._get_runner(runtime if self.case.repaired is None else spec.parse_spec(runtime.process_key))

    def make_check(self, runtime: RuntimeSpec) -> Check:
        """Return the job of this case and the function that evaluates it for `runtime`."""
        job = self.job
        if self.case.repeat_count or (self.case.is_production and self._get_runner(runtime).policy.can_race):
            # Repetition changes the session's state, so the next data set replays the user's sequence in a new one.
            keeps_session = job.keeps_session and self._repeat_count == 1
            job = job._replace(repeat_count=self._repeat_count, keeps_session=keeps_session)
        return Check(
            job, functools.partial(self._evaluate_run, runtime), self.first_job_results.get(runtime.process_key)
        )

    @functools.cached_property
    def _repeat_count(self) -> int:
        return get_repeat_count(self.case)

    def _evaluate_run(self, runtime: RuntimeSpec, job_result: JobResult) -> VerdictResult:
        execution = self._select_input_set(job_result.input_set)
        return execution._evaluate_job(execution._get_reduced_check(runtime), job_result)

    def _get_reduced_check(self, runtime: RuntimeSpec) -> ReducedPrecisionCheck | None:
        if not (names := self._get_runner(runtime).policy.reduced_precisions):
            return None
        return self._reduced_checks.setdefault(names, ReducedPrecisionCheck(self.case, names))

    def has_result(self, runtime: RuntimeSpec) -> bool:
        """Return whether `runtime` has a result, confirmed or not."""
        return runtime.key in self._results or runtime.key in self.unconfirmed

    def pop_unconfirmed(self, runtime: RuntimeSpec) -> VerdictResult | None:
        """Remove and return the unconfirmed failure of `runtime`, if there is one."""
        return self.unconfirmed.pop(runtime.key, None)

    def set_result(self, runtime: RuntimeSpec, result: VerdictResult, is_confirmed: bool) -> None:
        """Record `result`, which the check from `make_check` produced on `runtime`."""
        if not is_confirmed:
            self.unconfirmed[runtime.key] = result
        elif result.verdict == "rejected" and self.case.repaired is not None:
            self._results[runtime.key] = self._verify_rejection(runtime, result, self.case.repaired)
        else:
            self._results[runtime.key] = self._qualify_pass(result) if result.verdict == "pass" else result

    def get_result(self, runtime: RuntimeSpec, is_comparison: bool = False) -> VerdictResult:
        """Return the cached or new result on `runtime`. With `is_comparison`, skip confirmation."""
        if not self.has_result(runtime):
            runner = self.get_runner(runtime)
            runner = runner.copy_without_confirmation() if is_comparison else runner
            self.set_result(runtime, runner.run(self.make_check(runtime)), is_confirmed=True)
        return self._results[runtime.key]

    def get_observed_failures(self, runtimes: Sequence[RuntimeSpec]) -> list[ObservedFailure]:
        """Return the confirmed failures on `runtimes`, for a serial rerun."""
        return [
            make_observed_failure(self.case, runtime, result)
            for runtime in runtimes
            if (result := self._results.get(runtime.key)) and result.is_failure
        ]

    def _evaluate_job(self, reduced_check: ReducedPrecisionCheck | None, job_result: JobResult) -> VerdictResult:
        case = self.case
        if case.repaired is not None:
            return evaluate_invalid_model(job_result)
        if case.has_expected_values and not case.is_from_oracle:
            return compute_verdict(case.outputs, job_result)
        if isinstance(self._oracle, OracleUnsupportedError):
            return compute_verdict(None, job_result)
        result = compute_verdict(self._expected, job_result)
        if reduced_check and result.verdict == "mismatch":
            result = reduced_check.reevaluate_mismatch(result, self._expected)
        if job_result.status == "error" and is_illegal(self._oracle):
            result.verdict = "rejected"
            result.detail = f"rejected inputs that ONNX forbids: {result.detail}"
        elif result.verdict == "mismatch" and not case.has_expected_values:
            result.detail = f"against the oracle, {result.detail}"
        return result

    def _qualify_pass(self, result: VerdictResult) -> VerdictResult:
        """Adjust a passing `result` if the test's expected outputs are missing or incorrect."""
        case = self.case
        if case.has_expected_values and case.expected_output_error:
            result.verdict, result.detail = "mismatch", "the runtime matches the test's output"
        elif case.has_expected_values and case.is_from_oracle:
            result.detail = "within the oracle's tolerance interval"
        elif not case.has_expected_values and isinstance(self._oracle, OracleUnsupportedError):
            result.verdict = "unconvertible"
            result.detail = f"the test has no expected output, and {self._oracle}"
        elif not case.has_expected_values:
            result.verdict, result.detail = informativeness.compute_undocumented_verdict(self._expected)
        return result

    def _verify_rejection(self, runtime: RuntimeSpec, rejection: VerdictResult, repaired: bytes) -> VerdictResult:
        """Return `rejection` if `runtime` runs the `repaired` model, or else that run's result."""
        job = Job(repaired, self.job.inputs, repair_of=self.job.case)
        control = self.get_runner(runtime).run_valid_job(job)
        if control.verdict == "pass":
            rejection.notes += control.notes
            return rejection
        control.detail = f"cannot run the repaired model either: {control.detail}"
        return control

    @functools.cached_property
    def _oracle(self) -> list[ExpectedOutput] | OracleUnsupportedError:
        case = self.case
        if case.is_from_oracle:
            return case.outputs
        if case.model is None or case.repaired is not None:
            return OracleUnsupportedError("the model is not valid")
        # Imported lazily, since a run in which every case passes does not need the oracle.
        from onnx_cases.oracle.expected_outputs import compute_expected_outputs

        try:
            if case.is_full_model:
                from onnx_cases.model_analysis.error_propagation import measure_expected_outputs

                return measure_expected_outputs(case)
            return compute_expected_outputs(self.model, case.inputs)
        except OracleUnsupportedError as error:
            return error

    @functools.cached_property
    def _expected(self) -> list[ExpectedOutput]:
        """The test's expected outputs, with the oracle's for those that have no values."""
        if self.case.has_expected_values or isinstance(self._oracle, OracleUnsupportedError):
            return self.case.outputs
        pairs = zip(self.case.outputs, self._oracle, strict=True)
        return [computed if stored.values is None else stored for stored, computed in pairs]

    def collect_evidence(self, row: Row, runtime: RuntimeSpec, requested: Sequence[RuntimeSpec]) -> Evidence:
        """Compare the failure of `runtime` with the oracle, the `requested` runtimes and others.

        Record their results in `row`, and return the evidence for its blame.
        """
        result, unoptimized = self.get_result(runtime), runtime.unoptimized
        failing_set = self._select_input_set(result.job_result.input_set)
        case = failing_set.case
        oracle = None if isinstance(failing_set._oracle, OracleUnsupportedError) else failing_set._oracle
        test_outputs = get_test_outputs(case)
        # `reference` is needed unless the oracle and the test's outputs can verify each other.
        comparison_runtimes = [unoptimized, None if oracle and test_outputs else _REFERENCE]
        results = {other: self.get_result(other) for other in requested if other is not runtime}
        for other_runtime in filter(None, comparison_runtimes):
            if all(other_runtime.key != other.key for other in requested):
                results[other_runtime] = self.get_result(other_runtime, is_comparison=True)
        row.others = {other.label: r.verdict for other, r in results.items()}
        agreeing = [o for o in results if have_same_outputs(failing_set._expected, result, results[o])]
        row.agrees_with = [other.label for other in agreeing]
        symptom = result.observed or result.verdict
        outputs = list(map(to_array, result.job_result.outputs)) if symptom == "mismatch" else []
        if oracle and test_outputs and _ORACLE not in (*row.others, runtime.name):
            is_consistent = is_consistent_with_oracle(test_outputs, oracle)
            row.others[_ORACLE] = "pass" if is_consistent else "mismatch"
            if len(outputs) == len(oracle) and not any(map(accuracy.compare_output, oracle, outputs, strict=True)):
                row.agrees_with.append(_ORACLE)
        row.difference, row.further = next(iter(result.differences), None), result.differences[1:]
        row.graph, row.dtypes = self._graph_description
        verdicts = {other: r.verdict for other, r in results.items() if other.name != _ORACLE}
        matching = (o for o, v in verdicts.items() if o in agreeing or v == result.verdict == "error")
        # A flaky case also passes with optimisation on, so this run would be no evidence.
        unoptimized_verdict = self.get_result(unoptimized).verdict if unoptimized and not result.observed else None
        reduced_check = failing_set._get_reduced_check(runtime)
        return Evidence(
            symptom, outputs, test_outputs, oracle,
            is_within_reduced_precision=bool(
                reduced_check and test_outputs and oracle and outputs
                and reduced_check.explains_mismatch(outputs, oracle)
            ),
            is_test_incorrect=bool(case.expected_output_error),
            is_intermittent=bool(result.observed or result.has_failed_probe or result.needs_earlier_runs),
            passes_unoptimized=unoptimized_verdict in PASSING_VERDICTS,
            another_passes=any(verdict in PASSING_VERDICTS for verdict in verdicts.values()),
            has_matching_failure=any(
                other.implementation_key != runtime.implementation_key for other in matching
            ),
        )  # fmt: skip

    @functools.cached_property
    def _graph_description(self) -> tuple[str, list[str]]:
        return format_graph(self.case.model or b""), list_data_types(self.model.graph)


def make_runtime_row(case: Case, runtime: RuntimeSpec, result: VerdictResult) -> Row:
    """Return the row for the `result` of `case` on `runtime`, without blame."""
    row = make_row(case, runtime.label, result.verdict, None, result.detail)
    row.providers = list(result.job_result.providers)
    set_notes(row, [*result.job_result.notes, *result.notes])
    if result.is_failure:
        record_failure(row, case, result)
    return row


def add_required_setting(row: Row, failure: VerdictResult, runner: Runner) -> None:
    """Extend the detail of `row` if `failure` needs threads or the memory planner on `runner`."""
    if setting := runner.policy.find_required_setting(failure):
        row.detail = format_detail(f"{row.detail}; {setting}")
        if setting.failure_count < setting.run_count and row.verdict != "flaky":
            # The failure repeated by chance, so a pass with optimisation off is no evidence either.
            row.verdict, row.observed, row.blame = "flaky", row.verdict, assign_blame(Evidence("flaky"))


def set_notes(row: Row, notes: Sequence[str]) -> None:
    """Set `row.notes` and `row.note_kinds` from `notes`."""
    kinds: list[str] = [note.kind if isinstance(note, Note) else "" for note in notes]
    row.notes, row.note_kinds = list(map(format_detail, notes)), kinds if any(kinds) else []


def record_failure(row: Row, case: Case, failure: VerdictResult) -> None:
    """Set the fields of `row` that identify `failure`, which is on the model of `case`."""
    row.verdict, row.signature = failure.verdict, None
    row.observed, row.preceded_by = failure.observed, failure.preceded_by
    if (failure.observed or failure.verdict) in ("error", "crash"):
        graph = onnx.load_from_string(case.model or b"").graph
        row.signature = compute_failure_signature(failure, [graph], row.source)


def make_observed_failure(case: Case, runtime: RuntimeSpec, failure: VerdictResult) -> ObservedFailure:
    """Return `failure` as it is reported if a serial rerun of `case` does not repeat it."""
    row = make_runtime_row(case, runtime, failure)
    row.blame = assign_blame(Evidence("flaky"))
    return ObservedFailure(row, failure.may_be_load)


def make_row(case: Case, runtime: str | None, verdict: Verdict, blame: Blame | None, detail: str) -> Row:
    """Return a row with the metadata of `case`. `runtime` is None for a verdict on the test."""
    return Row(
        case.id, case.name, case.source, case.suite, case.operators,
        runtime, verdict, blame, format_detail(detail), case.dtype, level=case.level,
    )  # fmt: skip


def format_detail(text: str) -> str:
    """Return `text`, which is untrusted, as one printable line of at most 700 characters."""
    line = " ".join(escape_surrogates(text).split())
    return line if len(line) <= 700 else f"{line[:500]} ... {line[-195:]}"

"""`Checker`, which runs each case on every runtime and returns its rows."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from onnx_cases.case import Case
from onnx_cases.oracle.budget import limit_oracle
from onnx_crosscheck.check.blame import Evidence, assign_blame
from onnx_crosscheck.check.case_execution import (
    CaseExecution,
    add_required_setting,
    format_detail,
    make_row,
    make_runtime_row,
)
from onnx_crosscheck.check.reduced_precision import format_precision_note
from onnx_crosscheck.check.retry import RetryPolicy
from onnx_crosscheck.check.runner import Runner
from onnx_crosscheck.check.serial_rerun import ObservedFailure, RetrySeriallyError
from onnx_crosscheck.check.session_batching import SessionBatcher
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.process.runtime_process import ProcessHandle, RuntimeProcess, RuntimeProcessPool
from onnx_crosscheck.results.rows import Row
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.spec import RuntimeSpec

# After a restart has confirmed some failures, later ones wait for this many times its duration.
_DEFERRAL_FACTOR = 16
_MAX_DEFERRED_BYTES = 16 << 20


class CheckedCase(NamedTuple):
    """A case and its rows."""

    case: Case
    rows: list[Row]
    retry_serially: Sequence[ObservedFailure] | None = None
    """Set instead of `rows` after a timeout or memory shortage during concurrent work."""


def is_runnable(case: Case) -> bool:
    """Return whether `case` has a model to run. A violated precondition is undefined behaviour."""
    if case.ruling:
        return case.model is not None and case.repaired is not None
    return case.model is not None and not case.violated_precondition


def _is_batchable(case: Case, max_bytes: int) -> bool:
    has_one_run = len(case.input_sets) == 1 and not case.earlier_inputs and (case.repeat_count or 1) == 1
    return has_one_run and case.byte_count <= max_bytes and not case.file


def _can_localize_failure(execution: CaseExecution, row: Row) -> bool:
    case, model = execution.case, execution.model
    has_several_nodes = len(model.graph.node) > 1 or model.functions
    is_affordable = case.is_full_model or case.byte_count < 1 << 24
    may_be_runtime_bug = row.blame not in ("test", "unspecified") and case.repaired is None
    is_repeatable = row.verdict not in ("timeout", "flaky")
    return is_affordable and may_be_runtime_bug and is_repeatable and bool(has_several_nodes)


class Checker:
    """Runs cases, with one process for each runtime. Call `close` after use.

    Args:
        runtimes: Runtime specifications, in the syntax of `-r`.
        timeout: Seconds for one case on one runtime. By default 60, or 600 for a full model.
        connect: Returns a runtime's process, if that is not in `process_pool`.
        process_pool: The runtime processes, if the caller starts them.
    """

    BATCH_BYTES = 1 << 20
    """The approximate total size of the cases in one call of `submit`."""

    def __init__(
        self,
        runtimes: Sequence[str] = (spec.DEFAULT_RUNTIME,),
        timeout: float | None = None,
        *,
        connect: Callable[[RuntimeSpec], ProcessHandle] | None = None,
        process_pool: RuntimeProcessPool | None = None,
    ) -> None:
        self.specs = spec.parse_specs(runtimes)
        self._variants = [variant for runtime in self.specs for variant in runtime.list_variants()]
        self.process_pool = process_pool or RuntimeProcessPool(lambda runtime: RuntimeProcess(runtime, timeout))
        self._timeout = timeout
        self._connect = connect or self.process_pool
        self._policies: dict[str, RetryPolicy] = {}
        self._runners: dict[str, Runner] = {}
        self._deferred: list[CaseExecution] = []
        """The cases with a failure that awaits confirmation."""
        self._deferred_bytes, self._flush_time = 0, 0.0
        self.progress: Callable[[Case, float], None] | None = None
        """Called with a standalone model's case and the completed fraction of its check."""

    def __enter__(self) -> Self:
        try:
            for step in RuntimeProcess.launch, RuntimeProcess.start:
                for runtime in self.specs:
                    step(self.process_pool(runtime))
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.process_pool.close()

    def get_runner(self, runtime: RuntimeSpec) -> Runner:
        """Return the cached runner for `runtime`."""
        if runtime.key not in self._runners:
            if runtime.process_key not in self._policies:
                self._policies[runtime.process_key] = RetryPolicy(self._connect(runtime))
            self._runners[runtime.key] = Runner(self._policies[runtime.process_key], runtime.transforms)
        return self._runners[runtime.key]

    @functools.cached_property
    def restart_seconds(self) -> float:
        """The slowest restart among the runtimes. It is 0 if each one is only forked."""
        return max((self.get_runner(runtime).policy.restart_seconds for runtime in self.specs), default=0)

    @functools.cached_property
    def _batchers(self) -> list[SessionBatcher]:
        batchers = []
        for runtime in {runtime.process_key: runtime for runtime in self.specs}.values():
            try:
                if (process := self._connect(runtime)).start().shares_sessions:
                    batchers.append(SessionBatcher(runtime.process_key, process))
            except CannotRun:
                continue
        return batchers

    def _select_runtimes(self, case: Case) -> list[RuntimeSpec]:
        return [runtime.select_variant(case) for runtime in self.specs]

    def _add_runtime_notes(self, row: Row, runtime: RuntimeSpec) -> None:
        """Add notes on the settings of `runtime` that the label of `row` does not state."""
        if runtime not in self.specs:
            row.notes = [*row.notes, "ran with opt=all"]
        if precisions := self.get_runner(runtime).policy.reduced_precisions:
            row.notes = [*row.notes, format_precision_note(precisions)]

    @property
    def has_deferred_cases(self) -> bool:
        return bool(self._deferred)

    def check(self, case: Case) -> list[Row]:
        """Run `case` on every runtime, and return its rows."""
        with limit_oracle(timeout=self._timeout):
            (checked,) = *self.submit([case], is_serial=True), *self.flush()
        return checked.rows

    def submit(self, cases: Sequence[Case], is_serial: bool) -> list[CheckedCase]:
        """Run `cases`, and return those that are finished. `is_serial`: nothing else is running.

        A case with a failure may be returned by a later call, or by `flush`.
        """
        executions = [CaseExecution(self.get_runner, case, is_serial) for case in cases]
        try:
            self._run_first_attempts([e for e in executions if is_runnable(e.case) and not e.case.is_standalone])
        except MemoryError:
            # A job result may be partially read. Each case is now run individually.
            self.close()
        checked_cases = []
        for execution in executions:
            if execution.unconfirmed:
                self._deferred.append(execution)
                self._deferred_bytes += execution.case.byte_count
            else:
                checked_cases.append(self._finish_case(execution))
        is_due = time.monotonic() >= self._flush_time or self._deferred_bytes > _MAX_DEFERRED_BYTES
        return checked_cases + self.flush() if is_due else checked_cases

    def _run_first_attempts(self, executions: Sequence[CaseExecution]) -> None:
        batchable = [e for e in executions if _is_batchable(e.case, self.BATCH_BYTES)]
        for batcher in self._batchers if len(batchable) > 1 else ():
            batcher.run(batchable)
        for runtime in self._variants:
            by_runner = defaultdict(list)
            for execution in executions:
                if runtime in self._select_runtimes(execution.case) and not execution.has_result(runtime):
                    by_runner[execution.get_runner(runtime)].append(execution)
            for runner, group in by_runner.items():
                results = runner.attempt_checks([execution.make_check(runtime) for execution in group])
                for execution, result in zip(group, results, strict=True):
                    execution.set_result(runtime, result, is_confirmed=not result.is_failure)

    def flush(self) -> list[CheckedCase]:
        """Confirm the failures that were deferred, and return their cases."""
        executions, self._deferred, self._deferred_bytes = self._deferred, [], 0
        for runtime in self._variants:
            failures = {e: result for e in executions if (result := e.pop_unconfirmed(runtime))}
            results = self.get_runner(runtime).policy.confirm_failures(list(failures.values()))
            for execution, result in zip(failures, results, strict=True):
                execution.set_result(runtime, result, is_confirmed=True)
        if executions:
            self._flush_time = time.monotonic() + _DEFERRAL_FACTOR * self.restart_seconds
        return list(map(self._finish_case, executions))

    def _finish_case(self, execution: CaseExecution) -> CheckedCase:
        case, runtimes = execution.case, self._select_runtimes(execution.case)
        try:
            rows = self._make_rows(execution, runtimes)
        except RetrySeriallyError as error:
            return CheckedCase(case, [], error.failures)
        except MemoryError:
            # A runtime's response may be partially read.
            self.close()
            if not execution.is_serial:
                return CheckedCase(case, [], execution.get_observed_failures(runtimes))
            detail = f"{case.source}: onnx-crosscheck ran out of memory while verifying it"
            return CheckedCase(case, [make_row(case, None, "error", None, detail)])
        kernel, pattern = execution.kernel if rows and rows[-1].runtime else "", execution.pattern
        is_undocumented = not (case.ruling or case.has_expected_values or case.violated_precondition)
        for row in rows:
            row.kernel, row.pattern, row.undocumented = kernel, pattern, is_undocumented
            if row.runtime and row.verdict != "unsupported":
                self._add_runtime_notes(row, next(runtime for runtime in runtimes if runtime.label == row.runtime))
        return CheckedCase(case, rows)

    def _make_rows(self, execution: CaseExecution, runtimes: Sequence[RuntimeSpec]) -> list[Row]:
        case, rows = execution.case, []
        if case.ruling:
            rows.append(make_row(case, None, case.ruling.verdict, None, case.ruling.detail))
        elif reason := case.violated_precondition:
            blame = assign_blame(Evidence("mismatch", is_test_incorrect=True))
            rows += [make_row(case, runtime.label, "mismatch", blame, reason) for runtime in runtimes]
        elif reason := case.unsupported:
            # `convert` has no runtime, and must still report why it wrote no model.
            labels: list[str | None] = [runtime.label for runtime in runtimes]
            rows += [make_row(case, label, "unsupported", None, reason) for label in labels or [None]]
        if not is_runnable(case):
            return rows
        if case.is_standalone:
            # Imported lazily, since tests with expected outputs need no oracle if they pass.
            from onnx_crosscheck.check.model.precision_groups import check_by_precision
            from onnx_crosscheck.check.model.rows import StandaloneModelCheck

            progress = functools.partial(self.progress, case) if self.progress else None
            return check_by_precision(
                runtimes,
                self.get_runner,
                lambda group: StandaloneModelCheck(execution, self.get_runner, group, runtimes).compute_rows(progress),
            )
        results = [execution.get_result(runtime) for runtime in runtimes]
        if not execution.is_serial and any(result.may_be_load for result in results):
            raise RetrySeriallyError(execution.get_observed_failures(runtimes))
        for runtime, result in zip(runtimes, results, strict=True):
            row = make_runtime_row(case, runtime, result)
            if result.is_failure:
                self._explain_failure(execution, runtime, row)
            rows.append(row)
        return rows

    def _explain_failure(self, execution: CaseExecution, runtime: RuntimeSpec, row: Row) -> None:
        case, evidence = execution.case, execution.collect_evidence(row, runtime, self._select_runtimes(execution.case))
        row.blame, row.size = assign_blame(evidence), case.byte_count
        if row.blame == "test":
            row.detail = format_detail(f"{case.expected_output_error}; {execution.get_result(runtime).detail}")
        result = execution.get_result(runtime)
        if _can_localize_failure(execution, row) and not result.needs_earlier_runs:
            from onnx_crosscheck.check.model.rows import add_failing_node

            add_failing_node(
                row,
                case.select_input_set(result.job_result.input_set),
                self.get_runner(runtime).copy_without_confirmation(),
                runtime,
            )
            if row.at_fault and case.is_full_model:
                row.blame = assign_blame(evidence._replace(is_localized=True))
        add_required_setting(row, execution.get_result(runtime), execution.get_runner(runtime))

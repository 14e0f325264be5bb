"""Execution of all runs on a runtime during a model check, so that every failure is recorded."""

from collections.abc import Sequence

from onnx_cases.case import MAX_EARLIER_INPUT_SETS, Case
from onnx_cases.model_analysis.indexed_model import SubgraphView
from onnx_crosscheck.check import verdict
from onnx_crosscheck.check.model.subgraph_failure import SubgraphFailure
from onnx_crosscheck.check.runner import Runner
from onnx_crosscheck.check.verdict import VerdictResult
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes.adapter import Job, Tensor
from onnx_crosscheck.runtimes.spec import RuntimeSpec

FATAL_VERDICTS = frozenset(["crash", "timeout", "flaky"])
"""The verdicts that neither the inputs nor rounding can explain."""


class Monitor:
    """Runs cases on one runtime under the retry policy, and records their fatal failures.

    The caller records mismatches and errors: a mismatch may be within a tolerance that is not yet
    computed, and an error may be a rejection of invalid inputs.
    """

    def __init__(self, runner: Runner, runtime: RuntimeSpec) -> None:
        self._runner, self.runtime = runner, runtime
        self.fatal_failure: SubgraphFailure | None = None
        """The first fatal failure."""
        self.errors: list[SubgraphFailure] = []
        """The subgraphs that raised an error on valid inputs, excluding unsupported ones."""
        self.is_localizing = False
        """A failure is already confirmed, so others are deferred to `finish_localization`."""
        self._unconfirmed: list[SubgraphFailure] = []
        self._subgraph_support: set[bool] = set()
        self._session_inputs: tuple[dict[str, Tensor], ...] = ()

    def run(self, case: Case, subgraph: SubgraphView | None = None) -> VerdictResult:
        """Run `case` once, without comparing its outputs."""
        return self._run_job(verdict.make_job(case), case, subgraph, None)

    def run_repeatedly(self, case: Case, subgraph: SubgraphView, repeat_count: int) -> VerdictResult:
        """Run `case` several times in a new session, as `run` does. `repeat_count` is the default."""
        job = verdict.make_job(case)._replace(repeat_count=self._get_repeat_count(case, repeat_count))
        return self._run_job(job, case, subgraph, None)

    def _get_repeat_count(self, case: Case, default_count: int) -> int:
        return case.repeat_count or (default_count if self._runner.policy.can_race else 1)

    def run_input_set(self, case: Case, input_set: int, repeat_count: int) -> VerdictResult:
        """Run the unmodified model of `case` in the session of its earlier input sets, as `run` does."""
        repeat_count = self._get_repeat_count(case, repeat_count)
        if not input_set:
            self._session_inputs = tuple(map(verdict.convert_inputs, case.earlier_inputs))
        job = verdict.make_job(case)._replace(
            input_set=input_set,
            earlier_inputs=self._session_inputs,
            repeat_count=repeat_count,
            # Repetition changes the session's state, which could hide a bug in the user's own sequence.
            keeps_session=repeat_count == 1 or not case.shares_session,
        )
        result = self._run_job(job, case, None, None)
        if result.verdict == "pass":
            self._session_inputs = (*self._session_inputs, job.inputs)[-MAX_EARLIER_INPUT_SETS:]
        return result

    def confirm_result(
        self, case: Case, earlier_result: VerdictResult, subgraph: SubgraphView | None = None
    ) -> VerdictResult:
        """Compare the outputs in `earlier_result` with the expected outputs of `case`."""
        if earlier_result.verdict in (*FATAL_VERDICTS, "unsupported") or earlier_result.job_result.status != "ok":
            return earlier_result
        # A retry must repeat the job that was run, which a transform may have rewritten.
        assert earlier_result.check
        return self._run_job(earlier_result.check.job, case, subgraph, earlier_result.job_result)

    def finish_localization(self, localized: SubgraphFailure | None) -> SubgraphFailure | None:
        """Confirm the deferred failures in one batch. Return `localized` unless it is flaky."""
        failures, self._unconfirmed, self.is_localizing = self._unconfirmed, [], False
        target_result = localized and localized.result
        # Each crash costs a restart, and one fatal failure is recorded already.
        failures = [failure for failure in failures if not self.fatal_failure or failure.result is target_result]
        pairs = zip(failures, self._confirm_failures(failures), strict=True)
        is_flaky = any(f.result is target_result and r.verdict == "flaky" for f, r in pairs)
        return None if is_flaky else localized

    @property
    def runs_no_subgraph(self) -> bool:
        """Whether it reported every subgraph as unsupported, as `outputs:dir=` does."""
        return self._subgraph_support == {False}

    def _run_job(
        self, job: Job, case: Case, subgraph: SubgraphView | None, job_result: JobResult | None
    ) -> VerdictResult:
        outputs = case.outputs if job_result else None
        result = self._runner.copy_without_confirmation().run_valid_job(job, outputs, job_result)
        if subgraph:
            self._subgraph_support.add(result.verdict != "unsupported")
        if not result.is_failure:
            return result
        if self.is_localizing and (self.fatal_failure or result.verdict not in FATAL_VERDICTS):
            self._unconfirmed.append(SubgraphFailure(case, result, subgraph))
            return result
        return self._confirm_failures([SubgraphFailure(case, result, subgraph)])[0]

    def _confirm_failures(self, failures: Sequence[SubgraphFailure]) -> Sequence[VerdictResult]:
        results = self._runner.confirm_failures([failure.result for failure in failures])
        for failure, confirmed_result in zip(failures, results, strict=True):
            if confirmed_result.verdict in FATAL_VERDICTS:
                self.fatal_failure = self.fatal_failure or failure._replace(result=confirmed_result)
        return results

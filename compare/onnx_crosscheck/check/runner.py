"""A runtime's transforms and retry policy, combined for the checker."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from onnx_cases.case import ExpectedOutput
from onnx_crosscheck.check.retry import RetryPolicy
from onnx_crosscheck.check.verdict import Check, VerdictResult, make_check
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes.adapter import Job, Note
from onnx_crosscheck.transforms import SupportQuery, load_transform


class Runner:
    """Runs checks under `policy`, after the transforms that `transform_names` select."""

    def __init__(self, policy: RetryPolicy, transform_names: Iterable[str] = ()) -> None:
        self.policy, self._transforms = policy, list(map(load_transform, transform_names))
        self._is_confirming = True

    def copy_without_confirmation(self) -> Self:
        """Return a copy that does not retry, for diagnosing a failure that is already confirmed."""
        runner = copy.copy(self)
        runner._is_confirming = False
        return runner

    def transform_job(self, job: Job, is_supported: SupportQuery) -> tuple[Job, list[str]]:
        """Apply each transform to `job` in order, and return the new job and the notes."""
        notes: list[str] = []
        for transform in self._transforms:
            job, transform_notes = transform.apply(job, is_supported)
            notes += (Note(note, "transform") for note in transform_notes)
        return job, notes

    def attempt_checks(self, checks: Sequence[Check]) -> list[VerdictResult]:
        """Return the first result of each of `checks`. Pass failures to `confirm_failures`."""
        if not self._transforms:
            return self.policy.attempt_checks(checks)
        # The original jobs run as one batch, and only if one of their results is needed.
        run_originals = functools.cache(lambda: self.policy.attempt_checks(checks))
        return [self._attempt_transformed(*pair, run_originals) for pair in enumerate(checks)]

    def _attempt_transformed(
        self, index: int, check: Check, run_originals: Callable[[], list[VerdictResult]]
    ) -> VerdictResult:
        flaky_results = []

        def is_supported(job: Job) -> bool:
            is_original = job is check.job
            result = run_originals()[index] if is_original else Runner(self.policy).run_valid_job(job)
            # A query's inputs may be invalid, so its failure counts only if it does not repeat.
            flaky_results.extend([result] * (result.verdict == "flaky"))
            return result.verdict != "unsupported"

        def evaluate(job_result: JobResult) -> VerdictResult:
            return check.evaluate(job_result._replace(notes=[*notes, *job_result.notes]))

        job, notes = self.transform_job(check.job, is_supported)
        if flaky_results or job is check.job:
            return flaky_results[0] if flaky_results else run_originals()[index]
        return self.policy.attempt_checks([Check(job, evaluate)])[0]

    def run(self, check: Check) -> VerdictResult:
        """Return the final result of `check`."""
        (result,) = self.attempt_checks([check])
        return self.confirm_failures([result])[0] if result.is_failure else result

    def confirm_failures(self, failures: Sequence[VerdictResult]) -> Sequence[VerdictResult]:
        """Return the final result for each of the unconfirmed `failures`."""
        return self.policy.confirm_failures(failures) if self._is_confirming else failures

    def run_valid_job(
        self, job: Job, outputs: Sequence[ExpectedOutput] | None = None, job_result: JobResult | None = None
    ) -> VerdictResult:
        """Run `job`, which has a valid model. The arguments are those of `make_check`."""
        return self.run(make_check(job, outputs, job_result))

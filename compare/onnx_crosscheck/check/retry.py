"""The retry policy. A retry may explain a failure, and never turns it into a pass.

A failure is run again in a new process. If it does not repeat, the verdict is `flaky`. The only
exception is a timeout or a memory shortage that machine load explains.
"""

import contextlib
import dataclasses
import functools
import time
from collections import Counter
from collections.abc import Sequence

from onnx_crosscheck.check import sequences
from onnx_crosscheck.check.replay import HistoryReplay
from onnx_crosscheck.check.required_setting import RequiredSetting, find_required_setting
from onnx_crosscheck.check.verdict import Check, VerdictResult
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.formatting import format_count, join_truncated
from onnx_crosscheck.process.runtime_process import SMALL_JOB_BYTES, ProcessHandle
from onnx_crosscheck.runtimes.adapter import Job, Note

# Machine load does not slow a job down by more than the inverse of this fraction.
_LOAD_TIMEOUT_FRACTION = 1 / 20
# The number of new-process runs that confirm a failure of a runtime known to be flaky.
_FLAKY_RETRY_COUNT = 3
_MAX_RATE_RUNS = 20
_MAX_RATE_SECONDS = 0.5


class RetryPolicy:
    """Runs checks in one runtime's `process`, which it locks while attempts depend on its state."""

    def __init__(self, process: ProcessHandle) -> None:
        self._process = process
        self._replay = HistoryReplay(process)
        self._probe: Check | None = None
        """A small check that has passed, which tests whether a process is healthy."""
        self._is_flaky = False
        """A failure did not repeat, so only a new process can confirm another."""
        self._unsupported_counts: Counter[str] = Counter()

    @functools.cached_property
    def restart_seconds(self) -> float:
        with contextlib.suppress(CannotRun):
            return self._process.get_restart_seconds()
        return 0

    @functools.cached_property
    def _is_stateless(self) -> bool:
        with contextlib.suppress(CannotRun):
            return self._process.start().keeps_no_state
        return True

    @functools.cached_property
    def reduced_precisions(self) -> tuple[str, ...]:
        """The names of the reduced precisions that the adapter declares."""
        with contextlib.suppress(CannotRun):
            return self._process.start().reduced_precisions
        return ()

    @functools.cached_property
    def can_race(self) -> bool:
        with contextlib.suppress(CannotRun):
            return self._process.start().can_race
        return False

    def attempt_checks(self, checks: Sequence[Check]) -> list[VerdictResult]:
        """Return the first result of each of `checks`. Pass failures to `confirm_failures`."""
        results = [check.job_result and check.get_result(check.job_result) for check in checks]
        pending = [index for index, result in enumerate(results) if not result]
        while pending:
            with self._process.lock_process():
                batch_results = self._run_batch([checks[index] for index in pending])
            for index, result in zip(pending, batch_results, strict=False):
                results[index] = result
            pending = pending[len(batch_results) :]
        return [result for result in results if result]

    def _run_batch(self, checks: Sequence[Check], timeout_fraction: float = 1) -> list[VerdictResult]:
        """Run a prefix of `checks`, and replace the process if that left it unhealthy."""
        is_stateless = self._is_stateless
        job_results = self._process.run_batch([check.job for check in checks], timeout_fraction)
        results = list(map(Check.get_result, checks, job_results, strict=False))
        if not self._probe:
            self._probe = next((result.check for result in results if _is_probe(result)), None)
        is_alive = job_results[-1].status not in ("crash", "timeout")
        is_suspect = job_results[-1].status != "ok" or any(result.is_failure for result in results)
        if is_alive and is_suspect and not is_stateless:
            results[-1] = self._check_health(results)
        return results

    def _run_check(self, check: Check, timeout_fraction: float = 1) -> VerdictResult:
        return self._run_batch([check], timeout_fraction)[0]

    def _run_probe(self) -> VerdictResult | None:
        return self._probe and self._probe.get_result(self._process.run_batch([self._probe.job])[0])

    def _check_health(self, results: Sequence[VerdictResult]) -> VerdictResult:
        """Return the last of `results`, changing a rejection to an error if it is sticky."""
        latest, job_result = results[-1], results[-1].job_result
        if probe := self._run_probe():
            if probe.job_result.status == "ok" and not probe.is_failure:
                return latest
            self._process.restart()
            if failure := next((result for result in results if result.is_failure), None):
                failure.has_failed_probe = True
            if job_result.status == "ok" or latest.is_failure:
                return latest
            detail = f"{job_result.detail}; after that, a model that it had run failed too"
            return VerdictResult("error", detail, job_result, check=latest.check)
        if job_result.status != "unsupported":
            if job_result.status != "ok":
                self._process.restart()
            return latest
        # With no probe, only a new process can confirm a message that repeats.
        self._unsupported_counts[job_result.detail] += 1
        if self._unsupported_counts[job_result.detail] == 2 and not job_result.is_fresh and latest.check:
            self._process.restart()
            return self._run_check(latest.check)
        return latest

    def confirm_failures(self, failures: Sequence[VerdictResult]) -> list[VerdictResult]:
        """Return the final result for each of `failures`, which `attempt_checks` returned."""
        pending = [failure for failure in failures if failure.verdict != "flaky"]
        results = iter(self._retry_failures(pending) if pending else ())
        confirmed = [failure if failure.verdict == "flaky" else next(results) for failure in failures]
        return [
            sequences.explain_failure(result, lambda check: self.attempt_checks([check])[0]) for result in confirmed
        ]

    def find_required_setting(self, failure: VerdictResult) -> RequiredSetting | None:
        """Return the setting, such as threads, without which the confirmed `failure` does not occur."""
        timeout_fraction = _LOAD_TIMEOUT_FRACTION if failure.job_result.status == "timeout" else 1
        run_check = functools.partial(self._run_check, timeout_fraction=timeout_fraction)
        with contextlib.suppress(CannotRun), self._process.lock_process():
            return find_required_setting(failure, self._process.start(), run_check)
        return None

    def _retry_failures(self, failures: Sequence[VerdictResult]) -> list[VerdictResult]:
        with self._process.lock_process():
            # In reverse order, no case runs after one that preceded its failure.
            self._restart_unless_healthy()
            retries = [self._retry_failure(failure) for failure in reversed(failures)][::-1]
            for index, (failure, retry) in enumerate(zip(failures, retries, strict=True)):
                if retry.is_failure and not failure.job_result.may_be_caused_by_load:
                    retries[index] = self._retry_in_new_process(failure, retry)
            # Replaying evicts the oldest jobs from the history.
            histories = [
                []
                if retry.is_failure
                else self._process.get_preceding_jobs(f.job_result.pid, f.job_result.sequence_number)
                for f, retry in zip(failures, retries, strict=True)
            ]
            return list(map(self._combine_attempts, failures, retries, histories, strict=True))

    def _restart_unless_healthy(self) -> None:
        """Restart the process, unless that is slow and it is stateless and passes the probe."""
        may_reuse = self._is_stateless and self.restart_seconds and not self._is_flaky
        if not (may_reuse and (probe := self._run_probe()) and not probe.is_failure):
            self._process.restart()

    def _retry_failure(self, failure: VerdictResult) -> VerdictResult:
        assert failure.check
        if failure.verdict == "timeout":
            return self._retry_timeout(failure, failure.check)
        # Without a probe, nothing shows that the previous retry left the process healthy.
        is_batched = self.restart_seconds and self._probe and failure.verdict != "crash"
        if failure.job_result.may_be_caused_by_load or not is_batched:
            self._process.restart()
        retry = self._run_check(failure.check)
        self._is_flaky |= not (retry.is_failure or failure.job_result.may_be_caused_by_load)
        return retry

    def _retry_timeout(self, failure: VerdictResult, check: Check) -> VerdictResult:
        """Retry `check` with a short timeout. Finishing within it excludes load as the cause."""
        for _ in range(_FLAKY_RETRY_COUNT):
            self._process.restart()
            if (retry := self._run_check(check, _LOAD_TIMEOUT_FRACTION)).verdict != "timeout":
                return retry
        return failure

    def _retry_in_new_process(self, failure: VerdictResult, retry: VerdictResult) -> VerdictResult:
        """Repeat `retry` in a new process if state shared with other retries may explain it."""
        assert failure.check
        is_trusted = retry.job_result.is_fresh or retry.verdict == failure.verdict
        for _ in range(_FLAKY_RETRY_COUNT - 1 if self._is_flaky else not is_trusted):
            self._process.restart()
            if not (retry := self._run_check(failure.check)).is_failure:
                self._is_flaky = True
                break
        return retry

    def _combine_attempts(self, failure: VerdictResult, retry: VerdictResult, history: list[Job]) -> VerdictResult:
        if not retry.is_failure:
            return self._describe_flaky(failure, retry, history)
        # A mismatch may be blamed on the test, which would hide the other attempt's failure.
        # So would a failure on the earlier inputs, which is left to their own case.
        is_first_reported = retry.verdict == "mismatch" != failure.verdict or retry.job_result.is_from_earlier_inputs
        result, other = (failure, retry) if is_first_reported else (retry, failure)
        result.is_load_excluded = not other.may_be_load or (
            other.job_result.is_memory_low != result.job_result.is_memory_low
        )
        result.has_failed_probe |= other.has_failed_probe
        if result.has_failed_probe:
            result.notes.append("afterwards, its process failed a model that it had passed")
        if other.verdict != result.verdict:
            note = f"another attempt gave {other.verdict}: {other.detail}"
            result.notes.append(Note(note, "retry"))
        return result

    def _describe_flaky(self, failure: VerdictResult, retry: VerdictResult, history: list[Job]) -> VerdictResult:
        check, job_result = failure.check, failure.job_result
        assert check
        timeout_fraction = _LOAD_TIMEOUT_FRACTION if failure.verdict == "timeout" else 1
        verdicts = [failure.verdict, retry.verdict]

        def is_failing() -> bool:
            verdicts.append(self._run_check(check, timeout_fraction).verdict)
            return verdicts[-1] == failure.verdict

        is_searched = self._replay.has_time
        sequence = self._replay.find_sequence(history, is_failing) if is_searched else []
        if job_result.is_memory_low and not sequence:
            note = f"the first attempt ran out of memory: {failure.detail}"
            retry.notes.append(Note(note, "retry"))
            return retry
        if sequence:
            cause = f"in a new process it fails after {describe_jobs(sequence)}"
        elif job_result.shared_with:
            cause = f"it failed in one session of {join_truncated(job_result.shared_with, 4)}"
        elif is_searched:
            cause = "no earlier cases reproduce it"
            deadline = time.monotonic() + _MAX_RATE_SECONDS
            while len(verdicts) < _MAX_RATE_RUNS and time.monotonic() < deadline:
                is_failing()
        else:
            cause = "the time budget for replaying earlier cases was exhausted"
        self._process.restart()
        frequency = f"{verdicts.count(failure.verdict)} of {len(verdicts)} runs"
        return dataclasses.replace(
            failure,
            verdict="flaky",
            detail=f"{failure.verdict} in {frequency}: {failure.detail}; {cause}",
            observed=failure.verdict,
            preceded_by=[case for job in sequence for case in job.case_ids],
        )


def _is_probe(result: VerdictResult) -> bool:
    job = result.check and result.check.job
    is_small = job is not None and not job.path and job.byte_count < SMALL_JOB_BYTES
    return is_small and result.job_result.status == "ok" and not result.is_failure


def describe_jobs(jobs: Sequence[Job]) -> str:
    """Return the number and the ids of the cases in `jobs`, as text."""
    names = [name for job in jobs for name in job.case_ids or ["a subgraph of a model"]]
    return f"{format_count(len(names), 'earlier case')}: {join_truncated(names, 5)}"

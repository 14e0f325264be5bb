"""Find whether a failure needs threads or the memory planner, by rerunning its job without them."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from onnx_crosscheck.check.verdict import Check, VerdictResult
from onnx_crosscheck.process.messages import AdapterInfo
from onnx_crosscheck.process.runtime_process import SMALL_JOB_BYTES
from onnx_crosscheck.runtimes.adapter import Job

# If a setting is irrelevant, each failure is as likely without it as with it. So the probability
# that this many all occur with it is 2 ** -7, under 1%.
_INTERMITTENT_FAILURE_COUNT = 7
# Whatever the failure rate, this many failures alternate with passes with a probability under 0.4%.
_CONSISTENT_FAILURE_COUNT = 4
# Repetition within a session raises the failure rate of a flaky job, so that fewer reruns suffice.
_FLAKY_REPEAT_COUNT = 32
# A failure rate of 5% gives a failure within this many runs with a probability above 99%.
_MAX_RUNS_PER_FAILURE = 100
_MAX_SECONDS = 30


class RequiredSetting(NamedTuple):
    """A setting without which a failure does not occur, and the reruns that show it."""

    name: str
    control_description: str
    """How the passing reruns differ from the failing ones."""
    failure_count: int
    run_count: int

    def __str__(self) -> str:
        return (
            f"it needs {self.name} ({self.failure_count} of {self.run_count} reruns failed, "
            f"and 0 of {self.run_count} {self.control_description})"
        )


class _Experiment(NamedTuple):
    """A `job` with `setting`, and a `control` that differs only in lacking it."""

    setting: str
    job: Job
    control: Job
    control_description: str


def find_required_setting(
    failure: VerdictResult, adapter_info: AdapterInfo, run_check: Callable[[Check], VerdictResult]
) -> RequiredSetting | None:
    """Return the setting that `failure` needs, or None if the runs by `run_check` show none."""
    if not (check := failure.check) or failure.preceded_by or failure.job_result.shared_with:
        return None
    failing_job = check.job
    if failure.verdict == "flaky" and not failing_job.is_whole and failing_job.byte_count < SMALL_JOB_BYTES:
        failing_job = failing_job._replace(repeat_count=max(failing_job.repeat_count, _FLAKY_REPEAT_COUNT))
    for setting, job, control, description in _list_experiments(failing_job, adapter_info):
        # A failure that a vote among runtimes found is not detected by its own check.
        if not check.evaluate(failure.job_result).is_failure:
            return None
        checks = Check(job, check.evaluate), Check(control, check.evaluate)
        if counts := _compare_failure_rates(*checks, run_check):
            return RequiredSetting(setting, description, *counts)
    return None


def _list_experiments(job: Job, adapter_info: AdapterInfo) -> Iterator[_Experiment]:
    single_threaded = job._replace(is_single_threaded=True)
    if adapter_info.get_thread_count(job) > 1:
        yield _Experiment("threads", job, single_threaded, "on one thread")
    if job.is_production and adapter_info.has_memory_planner:
        lean = single_threaded._replace(is_production=False)
        yield _Experiment("the memory planner", single_threaded, lean, "without the arena and the memory pattern")


def _compare_failure_rates(
    check: Check, control: Check, run_check: Callable[[Check], VerdictResult]
) -> tuple[int, int] | None:
    """Alternate `control` and `check`. If only `check` fails, return its failure count and run count.

    Alternating exposes both to the same machine load, on which the rate of a race depends.
    """
    failure_count, run_count, deadline = 0, 0, time.monotonic() + _MAX_SECONDS
    while run_count < _MAX_RUNS_PER_FAILURE * (failure_count + 1) and run_check(control).verdict == "pass":
        run_count += 1
        failure_count += run_check(check).is_failure
        is_consistent = failure_count == run_count
        if failure_count >= (_CONSISTENT_FAILURE_COUNT if is_consistent else _INTERMITTENT_FAILURE_COUNT):
            return failure_count, run_count
        if not is_consistent and time.monotonic() > deadline:
            break
    return None

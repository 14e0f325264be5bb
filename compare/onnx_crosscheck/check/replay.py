"""Finding the fewest earlier jobs after which a job fails in a new process."""

import time
from collections.abc import Callable, Sequence

from onnx_crosscheck.check.minimization import minimize_sequence
from onnx_crosscheck.process.runtime_process import ProcessHandle
from onnx_crosscheck.runtimes.adapter import Job

_SEARCH_SECONDS = 30
_TOTAL_SEARCH_SECONDS = 120
# A race can fail after any sequence by chance, so the result must reproduce this many more times.
_VERIFICATION_COUNT = 2


class HistoryReplay:
    """Searches the job history of one runtime's `process`, which the caller has locked."""

    def __init__(self, process: ProcessHandle) -> None:
        self._process = process
        self._remaining_seconds: float = _TOTAL_SEARCH_SECONDS
        self._last_sequence: list[Job] = []

    @property
    def has_time(self) -> bool:
        return self._remaining_seconds > 0

    def find_sequence(self, history: Sequence[Job], is_failing: Callable[[], bool]) -> list[Job]:
        """Return the fewest jobs of `history` after which `is_failing()`, or [] if there are none.

        At the deadline, return the shortest sequence found so far.
        """
        start_time = time.monotonic()
        deadline = start_time + min(_SEARCH_SECONDS, self._remaining_seconds)

        def is_reproduced(jobs: Sequence[Job]) -> bool:
            return bool(jobs) and self.replay_jobs(jobs) and is_failing()

        def is_verified(jobs: Sequence[Job]) -> bool:
            return all(is_reproduced(jobs) for _ in range(_VERIFICATION_COUNT))

        try:
            # One bug usually affects many cases, so try the previous sequence first.
            if history and is_reproduced(self._last_sequence):
                return self._last_sequence
            if not is_reproduced(history):
                return []
            sequence = minimize_sequence(history, lambda jobs: time.monotonic() < deadline and is_reproduced(jobs))
            if not is_verified(sequence):
                return []
            self._last_sequence = sequence
            return sequence
        finally:
            self._remaining_seconds -= time.monotonic() - start_time

    def replay_jobs(self, jobs: Sequence[Job]) -> bool:
        """Run `jobs` in a new process, and return whether that process is still alive."""
        self._process.restart()
        completed_count = 0
        while completed_count < len(jobs):
            job_results = self._process.run_batch(jobs[completed_count : completed_count + 256])
            if job_results[-1].status in ("crash", "timeout"):
                return False
            completed_count += len(job_results)
        return True

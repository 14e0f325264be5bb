"""The jobs that runtime processes have run, kept so that a failure can be replayed."""

import itertools
import threading
from collections import deque
from typing import NamedTuple

from onnx_crosscheck.runtimes.adapter import Job

_MAX_BYTES = 32 << 20
# The approximate size of a job's Python objects.
_JOB_OVERHEAD_BYTES = 2048


class _Entry(NamedTuple):
    sequence_number: int
    process_id: int
    job: Job
    byte_count: int


class JobHistory:
    """The most recent jobs of one runtime, in all of its processes. Thread-safe."""

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque()
        self._byte_count = 0
        self._sequence_numbers = itertools.count(1)
        self._lock = threading.Lock()

    def append(self, process_id: int, job: Job) -> int:
        """Record that process `process_id` ran `job`, and return the job's sequence number."""
        byte_count = job.byte_count + _JOB_OVERHEAD_BYTES
        with self._lock:
            sequence_number = next(self._sequence_numbers)
            if byte_count < _MAX_BYTES:
                self._entries.append(_Entry(sequence_number, process_id, job, byte_count))
                self._byte_count += byte_count
            while self._byte_count > _MAX_BYTES:
                self._byte_count -= self._entries.popleft().byte_count
        return sequence_number

    def get_preceding_jobs(self, process_id: int, sequence_number: int) -> list[Job]:
        """Return the retained jobs that `process_id` ran before `sequence_number`, in order."""
        with self._lock:
            return [
                entry.job
                for entry in self._entries
                if entry.process_id == process_id and entry.sequence_number < sequence_number
            ]

"""Distinguish system memory pressure from an allocation bug in a runtime."""

import contextlib
import re
from pathlib import Path

# An upper estimate of a job's intermediate tensors and their copies, as a multiple of its size.
_MEMORY_FACTOR = 16
_LOW_MEMORY_FRACTION = 1 / 4


def count_oom_kills() -> int:
    """Return the Linux OOM killer's kill count over all control groups, or 0 on other systems."""
    with contextlib.suppress(OSError):
        if match := re.search(rb"\noom_kill (\d+)", Path("/proc/vmstat").read_bytes()):
            return int(match[1])
    return 0


def is_memory_low(job_bytes: int) -> bool:
    """Return whether available memory is so low that a job of `job_bytes` could fail to
    allocate."""
    import psutil

    memory = psutil.virtual_memory()
    required_bytes = max(memory.total * _LOW_MEMORY_FRACTION, job_bytes * _MEMORY_FACTOR)
    return bool(memory.available < required_bytes)

"""How runtime processes are started: by a fork server, under a launcher, and on several devices."""

import sys
from collections import defaultdict

import pytest

from onnx_crosscheck import system
from onnx_crosscheck.process.sanitizer_reports import find_sanitizer_report
from support import IS_WINDOWS, run_rows


def read_log(tmp_path, name):
    return [line.split() for line in (tmp_path / "marks" / name).read_text().splitlines()]


@pytest.mark.skipif(not system.CAN_FORK, reason="a fork server needs fork")
def test_another_environment_opens_its_adapter_once(suite, scripted, tmp_path):
    path = suite("a", "b segfault", "c", "d hang", "e incorrect", "f")
    rows = run_rows(path, f"{scripted},batched=yes,python={sys.executable}", jobs=1, timeout=1)
    verdicts = ["pass", "crash", "pass", "timeout", "mismatch", "pass"]
    assert [row.verdict for row in rows] == verdicts
    assert "SIGSEGV" in rows[1].detail and rows[1].detail.endswith("fatal message")
    assert len({line[0] for line in read_log(tmp_path, "jobs")}) > 4
    # The serial retry after the timeout opens the adapter again.
    assert len(read_log(tmp_path, "opened")) == 2


@pytest.mark.skipif(IS_WINDOWS, reason="`env` is a POSIX command")
def test_a_launchers_report_fails_the_case_that_caused_it(suite, scripted):
    rows = run_rows(suite("a", "b sanitizer", "c"), f"{scripted},launcher=env SANITIZING=1", jobs=1)
    assert [row.verdict for row in rows] == ["pass", "crash", "pass"]
    assert rows[1].detail == "env: Invalid __global__ write of size 4 bytes at kernel+0x70"


@pytest.mark.parametrize(
    ("output", "report"),
    [
        ("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors", None),
        ("==7== Memcheck, a memory error detector\n==7== Command: python", None),
        ("==7== Invalid read of size 4\n==7==    at 0x1: f", "Invalid read of size 4 at 0x1: f"),
        ("x\n==7==ERROR: AddressSanitizer: SEGV\n#0 f", "ERROR: AddressSanitizer: SEGV"),
        ("a.cc:3:9: runtime error: shift too large", "a.cc:3:9: runtime error: shift too large"),
    ],
)  # fmt: skip
def test_sanitizer_reports_are_distinguished_from_banners(output, report):
    assert find_sanitizer_report(output) == report


def run_on_devices(suite, runtime, tmp_path, **options):
    """Return, for each device, the ids of the processes that ran a job on it."""
    for index in range(24):
        suite("slow", "slow 2", file=f"suite/{index}.json")
    assert {row.verdict for row in run_rows(tmp_path / "suite", runtime, **options)} == {"pass"}
    devices, processes = dict(read_log(tmp_path, "opened")), defaultdict(set)
    for pid, *_ in read_log(tmp_path, "jobs"):
        processes[devices[pid]].add(pid)
    return processes


def test_workers_are_distributed_across_devices(suite, scripted, tmp_path):
    processes = run_on_devices(suite, f"{scripted},device=0,1", tmp_path, jobs=2)
    assert {device: len(pids) for device, pids in processes.items()} == {"0": 1, "1": 1}


def test_a_device_with_a_free_slot_keeps_a_spare_process(suite, scripted, tmp_path):
    path = suite("a", "b incorrect", "c wait-for-three-processes")
    rows = run_rows(path, f"{scripted},device=0,0", jobs=1)
    assert [row.verdict for row in rows] == ["pass", "mismatch", "pass"]
    assert len({line[0] for line in read_log(tmp_path, "jobs")}) == 2

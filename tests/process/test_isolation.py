"""A crash or a hang affects only the row of its own case."""

import platform

import numpy as np
import pytest

from support import EXAMPLES, IS_WINDOWS, run_rows, write_onnx_case


def get_verdicts(rows):
    return {row.name: row.verdict for row in rows}


def read_job_log(tmp_path):
    return [line.split(" ", 1) for line in (tmp_path / "marks/jobs").read_text().splitlines()]


@pytest.mark.parametrize("device", ["", ",device=yes"])
def test_a_crash_or_a_hang_fails_only_its_case(suite, scripted, device):
    path = suite("a", "segfault", "b", "hang", "c", "exit", "d")
    rows = run_rows(path, scripted + device, timeout=1, jobs=2)
    failures = {row.name: row for row in rows if row.verdict != "pass"}
    assert len(rows) == 7
    assert get_verdicts(failures.values()) == {"segfault": "crash", "hang": "timeout", "exit": "crash"}
    assert {row.blame for row in failures.values()} == {"runtime"}
    assert ("STATUS_ACCESS_VIOLATION (0xC0000005)" if IS_WINDOWS else "SIGSEGV") in failures["segfault"].detail
    assert failures["segfault"].detail.endswith("fatal message")
    assert "exited with status 3" in failures["exit"].detail


def test_a_process_that_a_failure_corrupts_is_replaced_before_the_next_case(suite, scripted):
    rows = run_rows(suite("a", "corrupt incorrect", "b", "c"), scripted, jobs=1)
    assert get_verdicts(rows) == {"a": "pass", "corrupt incorrect": "mismatch", "b": "pass", "c": "pass"}


def test_a_failure_only_in_a_reused_process_is_flaky(suite, scripted):
    assert get_verdicts(run_rows(suite("a", "stale"), scripted)) == {"a": "pass", "stale": "flaky"}


def test_a_timeout_that_repeats_is_retried_serially(suite, scripted, tmp_path):
    rows = run_rows(suite("hang-four-times", "a", "b"), scripted, timeout=1)
    assert set(get_verdicts(rows).values()) == {"pass"}
    assert read_job_log(tmp_path)[-1][1].endswith("hang-four-times")


def test_a_killed_worker_loses_no_results(suite, scripted):
    rows = run_rows(suite("a", "kill-worker-once", "b"), scripted, jobs=1)
    assert [row.verdict for row in rows] == ["pass"] * 3


def test_a_case_that_crashes_the_converter_fails_only_itself(suite, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def trace_call(frame, event, argument):\n"
        "    lazy_case = frame.f_code.co_name == 'convert' and frame.f_locals.get('self')\n"
        "    if getattr(lazy_case, 'name', '') == 'fatal':\n"
        "        os.abort()\n"
        "sys.settrace(trace_call)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    rows = run_rows(suite("a", "fatal", "b"), jobs=1)
    assert get_verdicts(rows) == {"a": "pass", "fatal": "invalid", "b": "pass"}


def test_a_device_has_one_process_for_any_worker_count(suite, scripted, tmp_path):
    for i in range(6):
        suite("slow", "slow 2", file=f"suite/{i}.json")
    rows = run_rows(tmp_path / "suite", f"{scripted},device=yes", jobs=3)
    assert [row.verdict for row in rows] == ["pass"] * 12
    assert len({pid for pid, _ in read_job_log(tmp_path)}) == 1


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 traps on this division")
def test_a_native_crash_in_a_batch_fails_only_its_case(tmp_path):
    graph = "g (int64[1] a, int64[1] b) => (int64[1] y) { y = Div(a, b) }"
    directory = tmp_path / "div"
    for i in range(9):
        a, b, y = np.int64([[-(2**63)], [-1], [-(2**63)]] if i == 4 else [[2 * i], [2], [i]])
        case_directory = write_onnx_case(tmp_path / str(i), graph, [a, b], [y + (i == 6)])
        directory.mkdir(exist_ok=True)
        for part, name in ("model.onnx", "model.onnx"), ("test_data_set_0", f"test_data_set_{i}"):
            (case_directory / part).replace(directory / name)
    expected = ["pass"] * 4 + ["crash", "pass", "mismatch", "pass", "pass"]
    rows = run_rows(directory, jobs=1)
    assert [row.verdict for row in rows] == expected
    assert ("STATUS_INTEGER_" if IS_WINDOWS else "SIGFPE") in rows[4].detail


@pytest.mark.skipif(IS_WINDOWS, reason="Windows cannot fork")
def test_forked_children_neither_send_results_nor_mask_a_crash(suite, scripted):
    rows = run_rows(suite("fork", "a", "incorrect", "b", "fork segfault"), scripted, timeout=5)
    failures = {name: verdict for name, verdict in get_verdicts(rows).items() if verdict != "pass"}
    assert failures == {"incorrect": "mismatch", "fork segfault": "crash"}
    assert not any(row.notes for row in rows)


@pytest.mark.parametrize("device", ["", ",device=yes"])
def test_a_hang_caused_by_the_previous_case_is_flaky(suite, scripted, device):
    rows = run_rows(suite("hang-next", "a", "hang-next too"), scripted + device, timeout=3, jobs=2)
    assert get_verdicts(rows) == {"hang-next": "pass", "a": "flaky", "hang-next too": "pass"}
    assert (rows[0].observed, rows[0].preceded_by) == ("timeout", ["abs.json::hang-next"])


def test_a_worker_killed_while_it_starts_is_replaced(suite, scripted):
    rows = run_rows(suite("a"), f"{scripted},always=kill-first-worker")
    assert [row.verdict for row in rows] == ["pass"]


@pytest.mark.parametrize("names", [["a", "b sticky-error", "c", "d"], ["a sticky-error", "b", "c"]])
def test_a_sticky_unsupported_error_affects_only_its_case(suite, scripted, names):
    actual = get_verdicts(run_rows(suite(*names), scripted, jobs=1))
    # Without a model that is known to run, a sticky error in the first case looks like an
    # unsupported operator.
    expected_failure = {"b sticky-error": "error"} if "a" in names else {"a sticky-error": "unsupported"}
    assert actual == dict.fromkeys(names, "pass") | expected_failure


@pytest.mark.parametrize(("behavior", "verdict"), [("raise", "error"), ("segfault", "crash")])
def test_a_failure_on_the_repaired_model_is_blamed_on_the_runtime(scripted, behavior, verdict):
    rows = run_rows(EXAMPLES / "tosa/add_ERRORIF_WrongInputList_2x3_i32", f"{scripted},repaired={behavior}")
    assert [(row.verdict, row.blame) for row in rows] == [("rejected", None), (verdict, "runtime")]


@pytest.mark.parametrize(
    ("step", "failure_mode"), [("compare_output", "raise"), ("convert", "raise"), ("compare_output", "kill")]
)
def test_a_worker_out_of_memory_is_not_blamed_on_the_test(suite, tmp_path, monkeypatch, step, failure_mode):
    # On Windows, the second argument of os.kill is the exit status.
    kill_statement = f"os.kill(os.getpid(), {0xC0000017 - 2**32 if IS_WINDOWS else 9})"
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def trace_call(frame, event, argument):\n"
        "    global name\n"
        "    if frame.f_code.co_name in ('convert', '_evaluate_job'):\n"
        "        owner = frame.f_locals.get('self')\n"
        "        subject = getattr(owner, 'case', owner)\n"
        "        name = getattr(subject, 'name', None)\n"
        f"    if frame.f_code.co_name == {step!r} and name == 'huge':\n"
        f"        {'raise MemoryError' if failure_mode == 'raise' else kill_statement}\n"
        "def reinstall_trace(*_): sys.settrace(trace_call)\n"
        "sys.setprofile(reinstall_trace)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    rows = run_rows(suite("a", "huge", "z"), jobs=1)
    assert get_verdicts(rows) == {"a": "pass", "huge": "error", "z": "pass"}
    assert (rows[1].runtime, "memory" in rows[1].detail) == (None, True)

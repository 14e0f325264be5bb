"""No process outlives a run, and concurrent runs do not write to the same path."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import onnx_crosscheck
from onnx_crosscheck import atomic_write, read_results
from onnx_crosscheck.results.baseline import read_baseline, update_baseline
from support import IS_WINDOWS, ROOT, is_running, make_command, run_cli, run_rows, wait_until

STORED_RESULTS = ROOT / "tests/stored/format-1/results.jsonl"
# Runs the command, and raises SIGINT when a line arrives on stdin. On Windows this needs no
# console.
INTERRUPTIBLE_MAIN = """
import signal, sys, threading
from onnx_crosscheck.__main__ import main

def send_interrupt():
    sys.stdin.readline()
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=send_interrupt, daemon=True).start()
sys.exit(main())
"""


def wait_for_spawned_pid(tmp_path):
    """Return the id of the process that the mock runtime spawned."""
    pid_file = tmp_path / "marks/helper"
    wait_until(lambda: pid_file.exists() and pid_file.read_text())
    return int(pid_file.read_text())


@pytest.mark.parametrize("stop_method", ["interrupt", "kill"])
def test_a_stopped_run_leaves_no_process_and_can_be_resumed(suite, scripted, tmp_path, stop_method):
    path = suite("a", "b", "incorrect", "c", "spawn hang-once", "d")
    arguments = ["run", path, "-r", scripted, "-o", tmp_path / "out"]
    command_line = [sys.executable, "-c", INTERRUPTIBLE_MAIN, *arguments]
    process = subprocess.Popen(command_line, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    results = tmp_path / "out/results.jsonl"
    wait_until(lambda: (tmp_path / "marks/hang").exists() and results.exists() and len(read_results(results).rows) == 4)
    children = psutil.Process(process.pid).children(recursive=True)
    assert wait_for_spawned_pid(tmp_path) in [child.pid for child in children]
    if stop_method == "kill":
        process.kill()
    # The hung case would take a minute to time out.
    assert b"Traceback" not in process.communicate(b"\n", timeout=30)[1]
    assert stop_method == "kill" or process.returncode == 128 + signal.SIGINT
    wait_until(lambda: not any(map(is_running, children)), 10)
    assert not read_results(results).header.complete
    assert run_cli("report", results, "-o", tmp_path / "partial").returncode == 1

    with results.open("a") as file:
        file.write('{"case": "half a li')
    (tmp_path / "marks/jobs").unlink()
    assert run_cli(*arguments, "--resume").returncode == 1
    assert "::a\n" not in (tmp_path / "marks/jobs").read_text()
    run_cli(*arguments[:-1], tmp_path / "uninterrupted")
    assert results.read_text() == (tmp_path / "uninterrupted/results.jsonl").read_text()


def test_no_process_outlives_a_killed_program_that_uses_the_api(suite, scripted, tmp_path):
    program = "import sys, onnx_crosscheck; onnx_crosscheck.run(sys.argv[1], [sys.argv[2]])"
    process = subprocess.Popen([sys.executable, "-c", program, suite("spawn hang"), scripted])
    spawned_process = psutil.Process(wait_for_spawned_pid(tmp_path))
    children = psutil.Process(process.pid).children(recursive=True)
    assert spawned_process in children
    process.kill()
    process.wait()
    wait_until(lambda: not any(map(is_running, children)), 10)


def test_children_of_a_crashed_runtime_exit_with_the_run(suite, scripted, tmp_path):
    assert [row.verdict for row in run_rows(suite("spawn segfault"), scripted)] == ["crash"]
    try:
        spawned_process = psutil.Process(wait_for_spawned_pid(tmp_path))
    except psutil.NoSuchProcess:
        return
    wait_until(lambda: not is_running(spawned_process), 10)


def test_a_run_locks_its_output_directory(suite, tmp_path):
    path, output_directory, second_runs = suite("a"), tmp_path / "out", []

    def start_second_run(fraction, cases):
        second_runs.append(
            second_runs[0] if second_runs else run_cli("run", path, "-r", "reference", "-o", output_directory)
        )

    first_results = onnx_crosscheck.run(path, ["ort-cpu"], output=output_directory, progress=start_second_run)
    assert second_runs[0].returncode == 2
    assert "another run" in second_runs[0].stderr
    assert read_results(output_directory) == first_results
    assert [file.name for file in output_directory.iterdir()] == ["results.jsonl"]


def test_concurrent_baseline_updates_are_all_applied(tmp_path):
    all_results = [read_results(STORED_RESULTS) for _ in range(6)]
    for index, results in enumerate(all_results):
        results.header.runtimes[0].label = f"runtime {index}"
    with ThreadPoolExecutor(len(all_results)) as threads:
        list(threads.map(lambda results: update_baseline(str(tmp_path / "known.toml"), results), all_results))
    assert {f"runtime {i}" for i in range(6)} <= set(read_baseline(tmp_path / "known.toml").labels)


def test_a_broken_pipe_exits_silently():
    process = subprocess.Popen(make_command("ops"), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(not IS_WINDOWS, reason="only Windows keeps an open file from being replaced")
def test_replacing_an_open_file_retries_then_reports_its_name(tmp_path):
    csv_path = tmp_path / "results.csv"
    csv_path.write_text("old")
    with csv_path.open() as reader:
        with pytest.raises(onnx_crosscheck.CannotRun, match=r"results\.csv open in another"):
            atomic_write.write_file(csv_path, "new")
        threading.Timer(0.3, reader.close).start()
        atomic_write.write_file(csv_path, "new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"results.csv": "new"}

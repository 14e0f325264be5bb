"""Runs that are interrupted, resumed, sharded, or given an unsuitable output directory."""

import json
import os
import subprocess

import psutil
import pytest

import onnx_crosscheck
from onnx_cases.sources.discover import discover_sources
from onnx_crosscheck import CannotRun, read_results
from onnx_crosscheck.results.merge import merge_results
from onnx_crosscheck.schedule import cluster
from onnx_crosscheck.schedule.messages import DescribeRequest
from onnx_crosscheck.schedule.tasks import Settings, Slice, Task
from support import IS_WINDOWS, is_running, make_command, run_cli, wait_until


def test_resume_rejects_changed_inputs_or_settings(suite, tmp_path):
    path, output = suite("a"), tmp_path / "out"
    onnx_crosscheck.run(path, ["ort-cpu"], output=output)
    original_content = (output / "results.jsonl").read_bytes()
    with pytest.raises(CannotRun, match="runtimes have changed"):
        onnx_crosscheck.run(path, ["reference"], output=output, resume=True)
    with pytest.raises(CannotRun, match="settings have changed"):
        onnx_crosscheck.run(path, ["ort-cpu"], output=output, resume=True, timeout=5)
    path.write_text(path.read_text().replace("1.5", "2.5"))
    with pytest.raises(CannotRun, match="input files have changed"):
        onnx_crosscheck.run(path, ["ort-cpu"], output=output, resume=True)
    assert (output / "results.jsonl").read_bytes() == original_content


def test_shards_are_balanced_and_merge_into_the_full_run(suite, tmp_path):
    suite(*"abcde", file="suite/one.json")
    suite(*"abcde", file="suite/two.json")
    (tmp_path / "suite/notes.txt").write_text("not a test")
    directories = [tmp_path / f"shard{i}" for i in (1, 2, 3)]
    for i, directory in enumerate(directories, 1):
        assert run_cli("run", tmp_path / "suite", "--shard", f"{i}/3", "-o", directory).returncode == 0
    assert [len(read_results(directory).rows) for directory in directories] == [4, 3, 3]
    assert run_cli("report", *directories, "-o", tmp_path / "merged").returncode == 0
    run_cli("run", tmp_path / "suite", "-o", tmp_path / "full")
    assert read_results(tmp_path / "merged") == read_results(tmp_path / "full")
    assert run_cli("report", *directories[:2], "-o", tmp_path / "short").returncode == 1


def test_existing_files_in_the_output_directory_are_preserved(suite, tmp_path):
    path, output = suite("a"), tmp_path / "out"
    output.mkdir()
    (output / "report.html").write_text("user file")
    assert run_cli("run", path, "-o", output).returncode == 2
    (output / "report.html").rename(output / "thesis.html")
    assert run_cli("run", path, "-o", output).returncode == 0
    original_content = {file.name: file.read_bytes() for file in output.iterdir()}
    assert run_cli("run", path, "-o", output, "-k", "no such case").returncode == 2
    assert {file.name: file.read_bytes() for file in output.iterdir()} == original_content
    assert original_content["thesis.html"] == b"user file"
    assert run_cli("run", path.parent, "-o", path.parent).returncode == 2
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no limit on the size of files")
def test_a_full_disk_is_a_clear_error_and_keeps_the_last_results(suite, tmp_path):
    import resource

    output = tmp_path / "out"
    path = suite(*map(str, range(200)))
    run_cli("run", path, "-o", output)
    original_content = (output / "results.jsonl").read_bytes()
    process = run_cli(
        "run", path, "-o", output,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)),
    )  # fmt: skip
    assert process.returncode == 2
    assert process.stderr.startswith("onnx-crosscheck: cannot write")
    assert (output / "results.previous.jsonl").read_bytes() == original_content


def test_dask_results_match_local_ones_after_a_worker_is_killed(suite, scripted, tmp_path):
    distributed = pytest.importorskip("distributed")
    for i in range(8):
        suite("slow", "slow 2", "segfault", "incorrect", file=f"suite/{i}.json")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as local_cluster:
        pids_to_kill = [local_cluster.workers[0].pid]

        def kill_worker(fraction, case_count):
            if case_count and pids_to_kill:
                psutil.Process(pids_to_kill.pop()).kill()

        address = local_cluster.scheduler_address
        remote_results = onnx_crosscheck.run(tmp_path / "suite", [scripted], scheduler=address, progress=kill_worker)
    assert not pids_to_kill
    assert remote_results == onnx_crosscheck.run(tmp_path / "suite", [scripted])


def test_shards_of_different_runs_do_not_complete_each_other(suite, tmp_path):
    def run_shard(index, runtime="ort-cpu", keyword=None):
        return onnx_crosscheck.run(path, [runtime], shard=(index, 2), keyword=keyword)

    path = suite("a", "b", "only")
    first_shard, filtered_shards = run_shard(1), [run_shard(i, keyword="only") for i in (1, 2)]
    assert [len(part.rows) for part in filtered_shards] == [1, 0]
    assert merge_results(filtered_shards).header.complete
    assert not merge_results([first_shard, filtered_shards[1]]).header.complete
    assert not merge_results([first_shard, run_shard(2, "reference")]).header.complete


def test_report_fails_on_results_without_cases(suite, tmp_path):
    results = onnx_crosscheck.run(suite("a"), ["ort-cpu"])
    results.rows.clear()
    results.write(tmp_path / "empty.jsonl")
    assert run_cli("report", tmp_path / "empty.jsonl", "-o", tmp_path / "out").returncode == 2


def test_reports_are_overwritten_after_their_results_are_deleted(suite, tmp_path):
    arguments = "run", suite("a"), "-r", "ort-cpu", "-o", tmp_path / "out"
    run_cli(*arguments)
    (tmp_path / "out/results.jsonl").unlink()
    assert run_cli(*arguments).returncode == 0


def test_a_dask_worker_uses_client_settings_and_stops_when_idle(suite, tmp_path, monkeypatch):
    """Calls a Dask thread's functions with another working directory and environment."""
    monkeypatch.setattr(cluster, "_IDLE_TIMEOUT", 0.2)
    (tmp_path / "local.py").write_text(
        "class Model:\n    def run(self, inputs): return [abs(inputs[0])]\ndef prepare(model, device): return Model()\n"
    )
    (tmp_path / "probe.py").write_text(
        "import os\nfrom local import prepare\n__version__ = os.environ['ONNX_CROSSCHECK_X']\n"
    )
    shared_runtime = "backend:module=local"
    with monkeypatch.context() as client:
        client.setenv("ONNX_CROSSCHECK_X", "set")
        settings = Settings(cwd=str(tmp_path), runtimes=[shared_runtime], shared_process_counts={shared_runtime: 1})
    initial_processes = set(psutil.Process().children(recursive=True))
    assert (
        cluster._describe_runtimes("run", DescribeRequest(settings, ["backend:module=probe"], 1))
        .runtimes[0]
        .description["version"]
        == "probe set"
    )
    ([case_result],) = cluster._run_task("run", settings, Task("run", [Slice(*discover_sources([suite("a")]))]))
    assert b'"verdict":"pass"' in case_result.rows
    new_processes = set(psutil.Process().children(recursive=True)) - initial_processes
    assert new_processes
    wait_until(lambda: not any(map(is_running, new_processes)), 10)


@pytest.mark.parametrize("scenario", ["killed", "no runtime", "no path", "no baseline", "report"])
def test_an_aborted_rerun_leaves_no_stale_report(suite, scripted, tmp_path, scenario):
    path, output = suite("a"), tmp_path / "out"
    assert run_cli("run", path, "-r", "ort-cpu", "-o", output).returncode == 0
    original_content = (output / "results.jsonl").read_bytes()
    if scenario == "killed":
        rerun = subprocess.Popen(make_command("run", suite("hang-once"), "-r", scripted, "-o", output))
        wait_until((tmp_path / "marks/hang").exists)
        rerun.kill()
        rerun.wait()
    else:
        arguments = {
            "no runtime": ["run", path, "-r", "backend:module=nonesuch"],
            "no path": ["run", tmp_path / "nowhere"],
            "no baseline": ["run", path, "--baseline", tmp_path / "nowhere"],
            "report": ["report", tmp_path / "nowhere"],
        }
        assert run_cli(*arguments[scenario], "-o", output).returncode == 2
    preserved_name = "results.jsonl" if scenario == "report" else "results.previous.jsonl"
    assert {file.name: file.read_bytes() for file in output.glob("[!.]*")} == {preserved_name: original_content}


def test_resuming_a_finished_run_reports_that_nothing_ran(suite, tmp_path):
    arguments = "run", suite("a"), "-r", "ort-cpu", "-o", tmp_path / "out", "--resume"
    assert "Nothing was run" not in run_cli(*arguments).stdout
    assert "Nothing was run" in run_cli(*arguments).stdout


def test_a_cluster_that_loses_every_worker_ends_the_run(suite, scripted, monkeypatch, capsys):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_NO_WORKER_TIMEOUT", 0.5)
    for i in range(16):
        directory = suite("slow", "slow 2", file=f"suite/{i}.json").parent
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    local_cluster = distributed.LocalCluster(n_workers=1, **options)
    with local_cluster, pytest.raises(CannotRun, match="no workers"):
        address = local_cluster.scheduler_address
        onnx_crosscheck.run(directory, [scripted], scheduler=address, progress=lambda *_: local_cluster.scale(0))
    assert "the Dask cluster has no workers; waiting" in capsys.readouterr().err


def test_resume_starts_a_new_run_and_ignores_a_truncated_row(suite, tmp_path):
    path, output = suite("a", "b"), tmp_path / "out"
    onnx_crosscheck.run(path, ["ort-cpu"], output=output, resume=True)
    header, first_row, second_row = (output / "results.jsonl").read_text().splitlines()
    (output / "results.jsonl").write_text(f"{header}\n{first_row}\n{second_row[:20]}")
    with pytest.raises(CannotRun, match="not a line of results"):
        read_results(output)
    header = json.dumps(json.loads(header) | {"complete": False})
    (output / "results.jsonl").write_text(f"{header}\n{first_row}\n{second_row[:20]}")
    assert len(read_results(output).rows) == 1

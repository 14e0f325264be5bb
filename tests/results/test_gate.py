"""A gated run must fail if it verifies fewer tests, or if an expected failure has grown."""

import json
import math
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import onnx_crosscheck
from mocks.in_process import FunctionProcess
from onnx_crosscheck import CannotRun, Results, read_results
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.results.baseline import read_baseline, update_baseline
from onnx_crosscheck.results.diff import diff_results
from onnx_crosscheck.results.gate import evaluate_gate
from onnx_crosscheck.results.merge import merge_results
from onnx_crosscheck.results.rows import Header, Runtime
from onnx_crosscheck.runtimes.adapter import Tensor
from report.sample_results import make_row
from support import EXAMPLES, ROOT, make_command, make_webnn_case, run_cli, write_onnx_case, write_webnn_file

ADD = "g (float[2] x) => (float[2] y) { y = Add(x, x) }"
X = np.float32([1, 2])


@pytest.fixture(scope="module")
def run():
    """A function that runs paths in this process, which is much faster than with workers."""
    with onnx_crosscheck.Checker(["ort-cpu"]) as checker:

        def run(*paths, label="ort-cpu"):
            rows = [row for case in onnx_crosscheck.load(paths) for row in checker.check(case)]
            for row in rows:
                row.runtime = row.runtime and label
            header = Header(2, runtimes=[Runtime(label, "ort-cpu")], whole=list(map(str, paths)))
            return Results(header, rows)

        yield run


def format_gate_failures(results, path):
    gate = evaluate_gate(results, baseline=read_baseline(path))
    return " ".join([*gate.problems, *(row.case for row in gate.failing)])


@pytest.fixture
def baseline_path(suite, run, tmp_path):
    suite("a", "b", file="suite/one.json")
    suite("a", file="suite/deeper/two.json")
    suite("a", file="suite/three.json")
    update_baseline(path := str(tmp_path / "known.toml"), run(tmp_path / "suite"))
    return path


@pytest.mark.parametrize("suite_path", ["suite", "moved/elsewhere"])
def test_missing_test_is_reported_even_if_the_suite_moves(suite, run, baseline_path, tmp_path, suite_path):
    os.renames(tmp_path / "suite", root := tmp_path / suite_path)
    assert not format_gate_failures(run(root), baseline_path)
    assert not format_gate_failures(run(root / "deeper"), baseline_path) + format_gate_failures(
        run(root / "one.json"), baseline_path
    )
    suite("a", "new", file=f"{suite_path}/one.json")
    (root / "deeper/two.json").unlink()
    assert "one.json::b" in format_gate_failures(run(root / "one.json"), baseline_path)
    assert "two.json::a" in format_gate_failures(run(root), baseline_path)
    assert not format_gate_failures(run(root / "three.json"), baseline_path)
    update_baseline(baseline_path, run(root))
    assert not format_gate_failures(run(root), baseline_path)


def test_file_that_a_shell_glob_omits_is_missing(run, baseline_path, tmp_path):
    assert not format_gate_failures(run(tmp_path / "suite/one.json", tmp_path / "suite/deeper"), baseline_path)
    (tmp_path / "suite/three.json").unlink()
    assert "three.json::a" in format_gate_failures(run(*(tmp_path / "suite").iterdir()), baseline_path)


def test_one_baseline_covers_two_separately_run_suites(suite, run, baseline_path, tmp_path):
    other = suite("x", file="other/one.json").parent
    assert "lists none" in format_gate_failures(run(other), baseline_path)
    update_baseline(baseline_path, run(other))
    assert not format_gate_failures(run(other), baseline_path) + format_gate_failures(
        run(tmp_path / "suite"), baseline_path
    )
    assert not format_gate_failures(run(tmp_path / "suite", other), baseline_path)


def test_shard_and_pytest_detect_missing_but_not_filtered_tests(suite, baseline_path, tmp_path):
    def get_cli_status(*options):
        arguments = "-r", "ort-cpu", "-o", tmp_path / "out", "--baseline", baseline_path, *options
        return run_cli("run", tmp_path / "suite", *arguments).returncode

    def get_pytest_status(*options):
        arguments = ("-m", "pytest", "--crosscheck", "suite", f"--crosscheck-baseline={baseline_path}", *options)
        return subprocess.run([make_command()[0], *arguments], cwd=tmp_path, capture_output=True).returncode

    assert (get_cli_status("--shard", "1/2"), get_cli_status("-k", "two"), get_pytest_status("-k", "two")) == (0, 0, 0)
    (tmp_path / "suite/three.json").unlink()
    assert (get_cli_status("--shard", "1/2"), get_pytest_status()) == (1, 1)


@pytest.mark.parametrize("expected", [2 * X, 3 * X])
def test_removed_expected_output_fails_the_gate(run, tmp_path, expected):
    directory = write_onnx_case(tmp_path / "suite/t", ADD, [X], [expected])
    update_baseline(path := str(tmp_path / "known.toml"), before := run(directory.parent))
    shutil.rmtree(directory / "test_data_set_0")
    after = run(directory.parent)
    assert [row.verdict for row in after.rows] == ["agree"]
    assert "expected output is now missing" in format_gate_failures(after, path)
    assert diff_results(before, after).failed
    update_baseline(path, after)
    assert not format_gate_failures(after, path)
    assert not diff_results(after, after).failed


def test_a_baseline_for_other_runtimes_fails(run, baseline_path, tmp_path):
    assert "gates nothing on new" in format_gate_failures(run(tmp_path / "suite", label="new"), baseline_path)


def offset_by_ulps(*ulp_counts):
    return (np.float32([1, 2, 3, 4]).view(np.int32) + ulp_counts).astype(np.int32).view(np.float32)


@pytest.mark.parametrize(
    ("before", "after", "is_regression"),
    [
        (offset_by_ulps(1, 0, 0, 0), offset_by_ulps(1, 0, 0, 0), False),
        (offset_by_ulps(1, 0, 0, 0), offset_by_ulps(0, 4, 1, 0), False),
        (offset_by_ulps(9, 9, 9, 0), offset_by_ulps(1, 0, 0, 0), False),
        (offset_by_ulps(1, 0, 0, 0), offset_by_ulps(5, 0, 0, 0), True),
        (offset_by_ulps(1, 0, 0, 0), offset_by_ulps(1, 1, 1, 0), True),
        (offset_by_ulps(1, 0, 0, 0), [math.nan] * 4, True),
        (offset_by_ulps(1, 0, 0, 0), [1, 2, 3], True),
        ([1, 2, 3, math.nan], [1, 2, math.nan, math.nan], True),
        ([1, 2, 3], [1, 2, 3], False),
        ([1, 2, 3], [1, 2], True),
    ],
)
def test_expected_mismatch_may_not_grow(tmp_path, before, after, is_regression):
    (case,) = onnx_crosscheck.load(
        write_webnn_file(tmp_path / "t.json", make_webnn_case("a", "abs", [1, 2, 3, 4], [1, 2, 3, 4]))
    )
    old, new = (make_results(case, [values]) for values in (before, after))
    update_baseline(path := str(tmp_path / "known.toml"), old)
    assert bool(format_gate_failures(new, path)) == diff_results(old, new).failed == is_regression


def make_results(case, outputs):
    tensors = [Tensor.from_numpy(np.float32(values)) for values in outputs]
    process = FunctionProcess(lambda _: JobResult("ok", "", tensors))
    checker = onnx_crosscheck.Checker(connect=lambda _: process)
    return Results(Header(2, runtimes=[Runtime("ort-cpu", "ort-cpu")]), checker.check(case))


def test_mismatch_in_a_second_output_is_a_regression(tmp_path):
    graph = "g (float[2] x) => (float[2] y, float[2] z) { y = Abs(x) z = Abs(x) }"
    (case,) = onnx_crosscheck.load(write_onnx_case(tmp_path / "t", graph, [X], [X, X]))
    old, new = make_results(case, [X + 1, X]), make_results(case, [X + 1, X + 1])
    update_baseline(path := str(tmp_path / "known.toml"), old)
    assert evaluate_gate(new, baseline=read_baseline(path)).regressions == {new.rows[0].key: "z was correct"}


def test_diff_fails_on_removed_rows_and_added_failures(suite, run, tmp_path):
    path = suite("a")
    original = run(path.parent)
    suite("b", file="suite/more.json")
    assert not diff_results(original, extended := run(path.parent)).failed
    assert diff_results(extended, original).failed
    path.write_text("{")
    assert diff_results(extended, unreadable := run(path.parent)).failed
    assert not diff_results(unreadable, extended).failed
    suite("a")
    write_webnn_file(tmp_path / "suite/mismatch.json", make_webnn_case("c", "abs", [1], [2]))
    assert diff_results(extended, run(path.parent)).failed


def test_concurrent_updates_preserve_every_entry(run, tmp_path):
    paths = [write_webnn_file(tmp_path / f"{i}.json", make_webnn_case("a", "abs", [1], [2])) for i in range(16)]
    parts, path = list(map(run, paths)), str(tmp_path / "known.toml")
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda part: update_baseline(path, part), parts))
    baseline = read_baseline(path)
    assert len(baseline.runtimes["ort-cpu"]) == len(baseline.manifest.sources) == 16


def test_single_shard_or_truncated_file_is_incomplete(suite, tmp_path):
    path = suite("a", "b", "c")
    for i in 1, 2:
        onnx_crosscheck.run(path, ["ort-cpu"], output=tmp_path / str(i), shard=(i, 2), strict=i > 1)
    process = run_cli("report", tmp_path / "1", "-o", tmp_path / "1")
    assert (process.returncode, "no shard 2/2" in process.stdout) == (1, True)
    first, second = read_results(tmp_path / "1"), read_results(tmp_path / "2")
    assert merge_results([first, second]) == merge_results([second, first])
    assert merge_results([first, second]).header.settings["strict"]
    merge_results([first, second]).write(merged_path := tmp_path / "merged.jsonl")
    lines = merged_path.read_text().splitlines(keepends=True)
    for remaining_lines in lines[:1], lines[:-1], [*lines[:-1], lines[1]]:
        (truncated := tmp_path / "truncated.jsonl").write_text("".join(remaining_lines))
        assert evaluate_gate(read_results(truncated)).failed
    assert run_cli("diff", merged_path, truncated).returncode == 2


def test_files_of_format_1_load_and_gate_as_before(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored"))
    old, baseline = read_results("results.jsonl"), read_baseline("known.toml")
    assert [row.verdict for row in old.rows] == ["unconvertible", "mismatch", "pass"]
    assert (old.header.passed_over, old.rows[1].difference.differing) == (1, 1)
    assert merge_results(map(read_results, ["shard-1.jsonl", "shard-2.jsonl"])) == old
    assert evaluate_gate(old).failed
    for path in "suite", "export":
        current = onnx_crosscheck.run(path, ["ort-cpu"])
        assert len(evaluate_gate(current, baseline=baseline).expected_failures) == 2
        assert not (evaluate_gate(current, baseline=baseline).failed or diff_results(old, current).failed)
    Path("known.toml").write_text(Path("known.toml").read_text().replace('""', '"user reason"'))
    update_baseline("known.toml", old)
    upgraded = read_baseline("known.toml")
    assert {k.reason for table in upgraded.runtimes.values() for k in table.values()} == {"user reason"}
    assert not evaluate_gate(onnx_crosscheck.run("suite", ["ort-cpu"]), baseline=upgraded).failed


@pytest.fixture(scope="module")
def passing_suite(tmp_path_factory, run):
    """A passing suite with a test of every kind, its results and its baseline."""
    root = tmp_path_factory.mktemp("passing")
    shutil.copytree(EXAMPLES / "tosa", root / "suite/tosa")
    write_webnn_file(root / "suite/abs.json", *(make_webnn_case(name, "abs", [-1], [1]) for name in "ab"))
    write_webnn_file(root / "suite/pasted.txt", make_webnn_case("c", "neg", [-1], [1]))
    write_onnx_case(root / "suite/onnx", ADD, [X], [2 * X])
    exported = write_webnn_file(root / "relu.json", make_webnn_case("d", "relu", [-1], [0]))
    onnx_crosscheck.convert(exported, root / "suite/export")
    (root / "suite/resources").mkdir()
    (root / "suite/resources/utils.js").write_text("const exact = () => ({metricType: 'ULP'});")
    table = json.dumps(make_webnn_case("e", "ceil", [0.5], [1]))
    (root / "suite/e.https.any.js").write_text(f"webnn_conformance_test([{table}], null, exact);")
    results = run(root / "suite")
    results.write(root / "results.jsonl")
    assert not evaluate_gate(results, baseline=update_baseline(str(root / "known.toml"), results)).failed
    return root, count_verified(results)


def count_verified(results):
    return sum(row.verdict in ("pass", "rejected") for row in results.rows)


def corrupt_path(data, path):
    corruption = data.draw(st.sampled_from(["truncate", "truncate at line", "empty", "delete", "key", "rename"]))
    if corruption == "rename":
        new_names = [f"{path.name}.bak", f".{path.name}", f"x{path.name}", f"{path.stem}.md"]
        path.rename(path.with_name(data.draw(st.sampled_from(new_names))))
    elif path.is_dir():
        shutil.rmtree(path)
    elif corruption == "delete":
        path.unlink()
    else:
        content = path.read_bytes()
        marker = {"truncate": b"", "truncate at line": b"\n", "key": b'":'}.get(corruption, b"no such marker")
        offset = data.draw(st.sampled_from([i for i in range(len(content)) if content.startswith(marker, i)] or [0]))
        suffix = {"key": b"x" + content[offset:], "truncate at line": b"\n"}.get(corruption, b"")
        path.write_bytes(content[:offset] + suffix)


@settings(max_examples=250, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_corruption_that_reduces_the_verified_count_fails_the_gate(passing_suite, run, tmp_path_factory, data):
    original, count = passing_suite
    root = shutil.copytree(original, tmp_path_factory.mktemp("corrupted") / "root")
    corrupts_results = data.draw(st.integers(0, 3)) == 0
    files = [root / "results.jsonl"] if corrupts_results else sorted((root / "suite").rglob("*"))
    corrupt_path(data, data.draw(st.sampled_from(files)))
    try:
        results = merge_results([read_results(root)]) if corrupts_results else run(root / "suite")
    except CannotRun:
        return
    if count_verified(results) < count:
        assert evaluate_gate(results, baseline=read_baseline(root / "known.toml")).failed
        assert corrupts_results or diff_results(read_results(original), results).failed


def test_diff_keeps_rows_without_a_runtime_when_it_matches_labels():
    def make_results(label):
        rows = [make_row("a", runtime=label), make_row("b", "unconvertible", None)]
        return Results(Header(2, runtimes=[Runtime(label, label)]), rows)

    changes = diff_results(make_results("old"), make_results("new"))
    assert not (changes.broken or changes.fixed or changes.added or changes.removed)

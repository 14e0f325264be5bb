"""`shrink RESULTS`: a reproducer for each finding of a run."""

import os
from pathlib import Path

import numpy as np
import pytest

import onnx_crosscheck
from onnx_crosscheck import CannotRun
from onnx_crosscheck.shrink import batch, shrink_results
from shrink.shrink_helpers import load_tensors
from support import make_webnn_case, run_cli, write_onnx_case, write_webnn_file

BACKEND = "backend:module=faulty_backend,label=../custom"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The results of a run with a bug in Abs, one in Neg, and a test of an unspecified output."""
    directory = tmp_path_factory.mktemp("run")
    write_webnn_file(
        directory / "t.json",
        make_webnn_case("long", "abs", [-7] + [1] * 50, [7] + [1] * 50),
        make_webnn_case("short", "abs", [2, -7], [2, 7]),
        make_webnn_case("neg", "neg", [1, 3], [-1, -3]),
        make_webnn_case("passing", "abs", [-1], [1]),
    )
    graph = "g (float[1] x) => (float[1] y) { y = Relu(x) }"
    write_onnx_case(directory / "nan", graph, [np.float32([np.nan])], [np.float32([0])])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        patch.setenv("INJECTED_BUGS", "abs neg")
        tests = [directory / "t.json", directory / "nan"]
        onnx_crosscheck.run(tests, [BACKEND], output=directory / "out", jobs=1, opset=14, timeout=7)
        yield directory / "out"


def test_each_finding_gets_a_directory_or_a_reason(results, tmp_path):
    process = run_cli("shrink", results, "-o", tmp_path, "-j", 2)

    assert process.returncode == 0, process.stderr
    assert "2 reproducers for 3 findings" in process.stdout
    assert "Relu: NaN, 1 case: blame unspecified" in process.stdout
    first, second = sorted(path.parent for path in tmp_path.glob("*/repro.py"))
    assert (load_tensors(first), load_tensors(second)) == ([[-7]], [[3]])
    issue = (first / "issue.md").read_text()
    assert "short (webnn)" in issue and "opset ai.onnx 14" in issue
    assert "dump_traceback_later(7" in (first / "repro.py").read_text()
    index = (tmp_path / "index.md").read_text()
    assert index.index(f"({first.name}/issue.md)") < index.index(second.name) < index.index("Relu")


def test_rerun_preserves_user_files_and_reports_a_fixed_bug(results, tmp_path, monkeypatch):
    (attempt,) = shrink_results(results / "results.jsonl", tmp_path, "../custom", operators="neg")
    user_files = [tmp_path / "notes.txt", tmp_path / attempt.folder / "notes.txt"]
    for path in user_files:
        path.write_text("user data")
    monkeypatch.setenv("INJECTED_BUGS", "neg")

    fixed, repeated = shrink_results(results, tmp_path, exclude="nan", jobs=1)

    assert fixed.shrunk is None and "does not fail" in fixed.problem
    assert (repeated.folder, repeated.shrunk.operators) == (attempt.folder, ["Neg"])
    assert [path.read_text() for path in user_files] == ["user data", "user data"]


def test_finding_times_out_at_its_limit(results, tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "hang")
    monkeypatch.setattr(batch, "_compute_time_limit", lambda *_: 1)
    (attempt,) = shrink_results(results, tmp_path, operators="abs")
    assert attempt.problem == "timed out after 1 s"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"runtime": "tract"}, "no runtime tract"), ({"keyword": "passing"}, "no discrep"), ({}, "contains")],
)
def test_invalid_requests_are_rejected(results, tmp_path, options, message):
    (tmp_path / "index.md").write_text("user data")
    with pytest.raises(CannotRun, match=message):
        shrink_results(results, tmp_path, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]

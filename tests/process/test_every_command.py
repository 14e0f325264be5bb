"""Run each command once, in a directory whose name has spaces, a quote and non-ASCII text."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from onnx_crosscheck import read_results
from support import EXAMPLES, IS_WINDOWS, make_webnn_case, run_cli, write_webnn_file

pytestmark = pytest.mark.skipif(not IS_WINDOWS, reason="only Windows has no other test of these")

CASE_NAME = 'größe "Δ" 大'
MISMATCHING_CASE = "reduce_sum.json::reduceSum of each column, wrong on purpose"
IDENTITY_BACKEND = """
class Model:
    def run(self, inputs): return list(inputs)
def prepare(model, device): return Model()
"""


def run_successfully(directory, *arguments):
    process = run_cli(*arguments, cwd=directory)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def read_verdicts(directory):
    rows = read_results(directory).rows
    return {row.case: row.verdict for row in rows if row.runtime in ("ort-cpu", None)}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A directory with tests, and the results of running them in `first`."""
    workspace = tmp_path_factory.mktemp("commands") / "Zoë's tests 試"
    shutil.copytree(EXAMPLES, workspace / "tests", copy_function=shutil.copyfile)
    write_webnn_file(workspace / "tests/größe 大/abs.json", make_webnn_case(CASE_NAME, "abs", [-1], [1]))
    baseline = "--baseline", "ci/known.toml", "--update-baseline"
    tests = os.path.join(".", "tests", "")
    run_successfully(workspace, "run", tests, "-r", "ort-cpu", "-r", "reference", "-o", "first", *baseline)
    return workspace


def test_run_writes_the_same_names_on_every_system(workspace):
    rows = {row.case: row for row in read_results(workspace / "first").rows}
    assert {case for case, row in rows.items() if row.verdict == "mismatch"} == {MISMATCHING_CASE}
    assert rows[f"abs.json::{CASE_NAME}"].source == "tests/größe 大/abs.json"
    baseline = (workspace / "ci/known.toml").read_bytes()
    assert b"\r" not in baseline
    recorded_cases = tomllib.loads(baseline.decode())["documented"]
    assert recorded_cases["../tests/größe 大/abs.json"] == [f"abs.json::{CASE_NAME}"]


def test_run_filters_generated_cases(tmp_path):
    filter_arguments = "--op=Add", "--op=Softmax", "--type=float32"
    run_successfully(tmp_path, "run", "suite:ops", *filter_arguments, "-r", "ort-cpu", "-o", "ops")
    passed_rows = [row for row in read_results(tmp_path / "ops").rows if row.verdict == "pass"]
    assert {row.operators[0] for row in passed_rows} == {"Add", "Softmax"}


def test_an_export_has_the_same_verdicts_as_its_source(workspace):
    run_successfully(workspace, "convert", "tests", "-o", "export")
    run_successfully(workspace, "run", "export", "-r", "ort-cpu", "-o", "second")
    assert read_verdicts(workspace / "second") == read_verdicts(workspace / "first")


def test_report_and_diff_handle_non_ascii_names(workspace):
    run_successfully(workspace, "report", "fir*" if IS_WINDOWS else "first", "-o", "again", "--baseline=ci/known.toml")
    assert "größe" in (workspace / "again/results.csv").read_text("utf-8")
    changed_results = read_results(workspace / "first")
    next(row for row in changed_results.rows if row.name == CASE_NAME).verdict = "crash"
    changed_results.write(workspace / "changed.jsonl")
    process = run_cli("diff", "first", "changed.jsonl", cwd=workspace)
    assert (process.returncode, CASE_NAME in process.stdout) == (1, True)


def test_shrink_writes_a_script_that_reproduces_the_failure(workspace, monkeypatch):
    (workspace / "lazy.py").write_text(IDENTITY_BACKEND)
    monkeypatch.setenv("PYTHONPATH", str(workspace), prepend=os.pathsep)
    process = run_cli("run", "tests", "-k", "größe", "-r", "backend:module=lazy", "-o", "lazy", cwd=workspace)
    assert CASE_NAME in process.stdout
    run_successfully(workspace, "shrink", "lazy", "-o", "repro")
    [script] = workspace.glob("repro/*/repro.py")
    assert b"FAILURE (mismatch)" in subprocess.run([sys.executable, script], capture_output=True).stderr


def test_the_pytest_plugin_applies_the_baseline(workspace):
    options = (
        "--crosscheck",
        "--crosscheck-runtime=ort-cpu",
        "--crosscheck-baseline=ci/known.toml",
        "-p",
        "no:cacheprovider",
    )
    command = [sys.executable, "-m", "pytest", "-q", "tests", *options]
    process = subprocess.run(command, cwd=workspace, capture_output=True)
    assert process.returncode == 0, process.stdout
    assert b" passed, 1 xfailed" in process.stdout

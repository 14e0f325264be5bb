"""The `shrink` command: the files that it writes, and the requests that it rejects."""

import contextlib
import importlib.util
import os
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_cases.graph.extraction import Sample
from onnx_crosscheck import CannotRun, load
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.process.runtime_process import RuntimeProcess
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.arrays import from_array
from onnx_crosscheck.shrink import shrink, worker_main
from onnx_crosscheck.shrink.evidence import IssueEvidence
from onnx_crosscheck.shrink.failure import Failure
from onnx_crosscheck.shrink.flaky import Trigger
from onnx_crosscheck.shrink.issue import Issue
from shrink.shrink_helpers import load_tensors, run_repro_script, shrink_in_process
from support import make_webnn_case, run_cli, run_rows, write_onnx_case, write_webnn_file

BACKEND = "backend:module=faulty_backend"
SPECIAL_CHARACTERS = '"""\n# x `a` <b> \x1b[0m {{ 1 }} \\\n```'


@pytest.fixture(autouse=True)
def backend(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.syspath_prepend(Path(__file__).parent)


def write_abs_case(directory, y=(1, 7, 2)):
    graph = "g (float[3] x) => (float[3] y) { n = Neg(x)  y = Abs(n) }"
    return write_onnx_case(directory, graph, [np.float32([1, 7, -2])], [np.float32(y)])


def test_command_writes_a_redacted_reproducer_that_passes_after_a_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "abs")
    cases = [
        make_webnn_case(name, "abs", [1, -7, 2], [1, 7, 2]) for name in (SPECIAL_CHARACTERS, f"{SPECIAL_CHARACTERS} 2")
    ]
    tests, output_directory = write_webnn_file(tmp_path / "t.json", *cases), tmp_path / "out"

    process = run_cli(
        "shrink", tests, "-k", SPECIAL_CHARACTERS, "-r", f"{BACKEND},python={sys.executable}", "-o", output_directory
    )

    assert process.returncode == 0, process.stderr
    assert "Note" not in process.stdout
    assert load_tensors(output_directory) == [[-7]]
    assert run_repro_script(output_directory, INJECTED_BUGS="").returncode == 0
    for name in "issue.md", "repro.py", "case.json":
        text = (output_directory / name).read_text()
        assert str(tmp_path) not in text and sys.prefix not in text and "\x1b" not in text
    lines = (output_directory / "issue.md").read_text().splitlines()
    assert [line[:4] for line in lines if "<b>" in line] == ["    "]


def write_unary_case(directory, operator, x, y):
    graph = f"g (float[2] x) => (float[2] y) {{ y = {operator}(x) }}"
    return write_onnx_case(directory, graph, [np.float32(x)], [np.float32(y)])


def test_script_allows_any_value_in_an_unspecified_element(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "nan-neighbor")
    case = write_unary_case(tmp_path / "t", "Relu", [7, np.nan], [7, np.nan])
    assert "Note" not in shrink_in_process(case, None, BACKEND, tmp_path / "o").summary
    assert "any value is allowed at [1]" in (tmp_path / "o" / "issue.md").read_text()
    assert run_repro_script(tmp_path / "o", INJECTED_BUGS="nan-to-zero").returncode == 0


def test_the_script_allows_rounding(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "exp")
    case = write_unary_case(tmp_path / "t", "Exp", [1, 2], np.exp([1, 2]))
    shrunk = shrink_in_process(case, None, BACKEND, tmp_path / "out")
    assert "rounding allows" in shrunk.detail and "did not reproduce" not in shrunk.summary
    assert run_repro_script(tmp_path / "out", INJECTED_BUGS="rounding").returncode == 0


def test_mismatch_without_the_oracle_is_not_titled_incorrect(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "custom")
    case = write_unary_case(tmp_path / "t", "custom.Twice", [1, 2], [2, 4])
    model = onnx.load(case / "model.onnx")
    model.opset_import.add(domain="custom", version=1)
    onnx.save(model, case / "model.onnx")

    shrunk = shrink_in_process(case, None, BACKEND, tmp_path / "out")

    assert shrunk.title.endswith("differs from the expected output")
    assert "the oracle cannot compute" in shrunk.summary and "did not reproduce" not in shrunk.summary
    assert run_repro_script(tmp_path / "out", INJECTED_BUGS="").returncode == 0


def test_timeout_is_shrunk(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "hang")
    shrunk = shrink(write_abs_case(tmp_path / "t"), None, BACKEND, tmp_path / "out", timeout=0.4)
    assert (shrunk.verdict, shrunk.operators, load_tensors(tmp_path / "out")) == ("timeout", ["Abs"], [[-7]])
    assert "Timeout" in run_repro_script(tmp_path / "out").stderr


def test_only_an_earlier_reproducer_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "abs")
    case, output_directory = write_abs_case(tmp_path / "t"), tmp_path / "out"
    output_directory.mkdir()
    (output_directory / "issue.md").write_text("user data")
    with pytest.raises(CannotRun, match="contains other files"):
        shrink_in_process(case, None, "ort-cpu", output_directory)
    assert [path.read_text() for path in output_directory.iterdir()] == ["user data"]

    (output_directory / "issue.md").unlink()
    shrink_in_process(case, None, BACKEND, output_directory)
    for name in "notes.txt", "test_data_set_0/input_1.pb":
        (output_directory / name).write_text("user data")
    shrunk = shrink_in_process(case, None, BACKEND, output_directory)
    assert (output_directory / "notes.txt").read_text() == "user data"
    assert "test_data_set_0/input_1.pb" not in shrunk.files
    assert "Note" not in shrunk.summary


@pytest.mark.parametrize(
    ("keyword", "runtime", "output", "message"),
    [
        (None, "ort-cpu", "out", "2 cases match"),
        ("nothing", "ort-cpu", "out", "no test in"),
        ("passing", "ort-cpu", "out", "does not fail on ort-cpu"),
        ("passing", "ort-cpu", "tests/passing/out", "never written to"),
        ("passing_with_bad_shape", "ort-cpu", "out", "is an incorrect test"),
    ],
)
def test_invalid_requests_are_rejected(tmp_path, keyword, runtime, output, message):
    write_abs_case(tmp_path / "tests" / "passing")
    write_abs_case(tmp_path / "tests" / "passing_with_bad_shape", y=(1, 7))
    with pytest.raises(CannotRun, match=message):
        shrink_in_process(tmp_path / "tests", keyword, runtime, tmp_path / output)
    assert not (tmp_path / output).exists()


def test_a_widened_model_needs_no_widening(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "abs no-int16")
    x = np.int16([1, -7, 2])
    case = write_onnx_case(tmp_path / "t", "g (int16[3] x) => (int16[3] y) { y = Abs(x) }", [x], [abs(x)])
    shrunk = shrink_in_process(case, None, f"{BACKEND},widen=true", tmp_path / "out")
    assert "widened" in shrunk.summary and "did not reproduce" not in shrunk.summary
    assert shrink_in_process(tmp_path / "out", None, BACKEND, tmp_path / "again").operators == ["Abs"]


def test_adapter_without_a_template_gets_no_script(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(
        "from onnx_crosscheck.runtimes.adapter import Adapter, Answer\n"
        "class Plugin(Adapter):\n"
        "    def run(self, job): return Answer(list(job.inputs.values()))\n"
    )
    info = tmp_path / "plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[onnx_crosscheck.runtimes]\nplugin = plugin:Plugin\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    shrunk = shrink(write_abs_case(tmp_path / "t"), None, "plugin", tmp_path / "out")
    assert "repro.py" not in shrunk.files
    assert "There is no repro.py" in (tmp_path / "out" / "issue.md").read_text()


@pytest.mark.parametrize("runtime", ["openvino", "tract", "reference"])
def test_each_runtimes_script_runs_and_its_issue_pins_the_release(tmp_path, runtime):
    package = {"reference": "onnx"}.get(runtime, runtime)
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    (case,) = load(write_abs_case(tmp_path / "t", y=(1, 8, 2)))
    sample = Sample(onnx.load_from_string(case.model), case.inputs)
    job_result = JobResult("ok", "", [from_array(np.float32([1, 7, 2]))])
    failure, runtime_spec = Failure(sample, job_result, case.outputs), spec.parse_spec(runtime)
    with contextlib.closing(RuntimeProcess(runtime_spec, 60)) as runtime_process:
        adapter_info = runtime_process.start()
    issue = Issue(case, "", case, failure, IssueEvidence([], "runtime"), runtime_spec, adapter_info, [], Trigger())

    worker_main._write_script(tmp_path / "t", issue, 60, ["test_data_set_0"])

    assert issue.notes == []
    pins = f"{package}=={metadata.version(package)}", f"numpy=={np.__version__}"
    assert f"pip install {' '.join(pins)}" in issue.format_markdown()


def test_standalone_model_is_reduced_from_its_failing_subgraph(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "fusion")
    name = "the_output_of_a_secret_layer"
    nodes = f"m = MatMul(x, w)  n = Neg(m)  {name} = Relu(n)  y = Tanh({name})"
    head = '<ir_version: 10, opset_import: ["": 21]> g (float[N,8] x) => (float[N,8] y)'
    model = onnx.parser.parse_model(f"{head} {{ {nodes} }}")
    weights = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)

    shrunk = shrink_in_process(tmp_path / "m.onnx", None, BACKEND, tmp_path / "out", dims={"N": 3})

    assert (shrunk.operators, np.size(load_tensors(tmp_path / "out"))) == (["Neg", "Relu"], 1)
    assert "a model of 4 nodes" in shrunk.summary and "Note" not in shrunk.summary
    assert b"secret" not in (tmp_path / "out" / "model.onnx").read_bytes()


def test_a_generated_case_is_found_by_its_id(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "shape")
    shrunk = shrink_in_process("suite:ops", None, BACKEND, tmp_path, cases="ops::Abs-13 float32 #0")
    assert (shrunk.verdict, shrunk.operators) == ("mismatch", ["Abs"])


def test_a_mismatch_by_norm_has_a_reproducer(tmp_path, monkeypatch):
    monkeypatch.setenv("INJECTED_BUGS", "long-sum")
    graph = "g (float16[4, 512] x, float16[512, 16] w) => (float16[4, 16] y) { y = MatMul(x, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    onnx.save(model, tmp_path / "model.onnx")
    output_directory = tmp_path / "out"

    shrunk = shrink_in_process(tmp_path / "model.onnx", None, BACKEND, output_directory)

    assert "the output is scaled by 1.03" in shrunk.detail
    assert "it is the expected output times 1.03" in run_repro_script(output_directory).stderr
    assert run_repro_script(output_directory, INJECTED_BUGS="").returncode == 0
    verdicts = [row.verdict for row in run_rows(output_directory, BACKEND, "ort-cpu")]
    assert verdicts == ["mismatch", "pass"]

"""Input sets share one session, buffers are checked for changes, and a race is repeated."""

import ctypes
import re

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from mocks.in_process import FunctionProcess
from onnx_cases.case import Case, InputSet
from onnx_cases.generate.input_sequences import append_input_sets, compute_input_set
from onnx_cases.onnx import export
from onnx_crosscheck.check.repetition import get_repeat_count
from onnx_crosscheck.check.verdict import make_job
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.process.job_executor import NO_SESSION_NOTE, JobExecutor
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes.adapter import Adapter, Answer, Tensor
from onnx_crosscheck.runtimes.backend import Backend
from support import run_cli, write_data_sets, write_onnx_case

NEG = "g (float[a, b] x) => (float[a, b] y) { y = Neg(x) }"
SHAPES = [(2, 3), (2, 3), (1, 2), (3, 2), (2, 3)]
INPUTS = [np.arange(index, index + a * b, dtype=np.float32).reshape(a, b) + 1 for index, (a, b) in enumerate(SHAPES)]


def make_sequence_case(inputs=INPUTS, graph=NEG):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    case = Case("c", "c", "c", "sessions", ["Neg"], model=model.SerializeToString())
    case.input_sets = [compute_input_set(model, {"x": inputs[0]})]
    append_input_sets(case, [{"x": x} for x in inputs[1:]])
    return case


def write_directory(directory):
    return write_data_sets(directory, NEG, [([x], [-x]) for x in INPUTS])


def open_backend(name):
    return Backend(f"mocks.stateful_backend:{name}")


def check_cases(cases, adapter):
    """Return the rows of `cases` on `adapter`, which runs in this process."""
    process = FunctionProcess(JobExecutor(adapter).run_job)
    absent = FunctionProcess(lambda _: JobResult("unsupported", "no comparison runtime"))
    checker = onnx_crosscheck.Checker(["oracle"], connect=lambda spec: process if spec.name == "oracle" else absent)
    return [row for case in cases for row in checker.check(case)]


@pytest.mark.parametrize(
    ("backend", "verdict", "phrases"),
    [
        ("Correct", "pass", []),
        ("StaleShape", "mismatch", ["in run 5 of 5 (x [2,3]; previously x [3,2])", "that input set passes"]),
        ("RaisesOnOneRow", "error", ["one row; in run 3 of 5 (x [1,2];", "that input set gives error"]),
        ("OverwritesInput", "error", ["overwrote the input 'x'; in run 1 of 5"]),
        ("ReusesOutputBuffers", "error", ["overwrote output 0 of an earlier run; in run 4 of 5", "set passes"]),
        (
            "IncorrectEveryTenthRun",
            "flaky",
            ["mismatch in 6 of 13 runs", "in run 5 of 5 of repetition 2", "set gives flaky"],
        ),
    ],
)
def test_a_sequence_names_its_failing_run(backend, verdict, phrases):
    (row,) = check_cases([make_sequence_case()], open_backend(backend))
    assert (row.verdict, row.blame) == (verdict, None if verdict == "pass" else "runtime")
    assert [phrase for phrase in phrases if phrase not in row.detail] == [], row.detail


@pytest.mark.parametrize("index", range(len(INPUTS)))
def test_every_input_set_is_compared(index):
    case = make_sequence_case()
    case.input_sets[index] = InputSet({"x": INPUTS[index] + 1}, case.input_sets[index].outputs)
    (row,) = check_cases([case], open_backend("Correct"))
    assert row.verdict == "mismatch" and f"in run {index + 1} of 5" in row.detail


class OnlyRun(Adapter):
    def __init__(self, overwrites=""):
        self.overwrites = overwrites

    def run(self, job):
        x = job.inputs["x"].numpy()
        outputs = [Tensor.from_numpy(-x)]
        ctypes.memset(x.ctypes.data, 0, 4 * bool(self.overwrites))
        return Answer(outputs)


def test_an_adapter_with_only_run_gets_each_input_set():
    (row,) = check_cases([make_sequence_case()], OnlyRun())
    assert (row.verdict, row.notes) == ("pass", [NO_SESSION_NOTE])


def test_a_write_to_the_memory_of_a_job_is_an_error():
    job = make_job(make_sequence_case())
    assert JobExecutor(OnlyRun("yes")).run_job(job)[:2] == ("error", "the runtime overwrote the input 'x'")


def test_data_sets_share_one_session(tmp_path):
    adapter, sessions = open_backend("Correct"), []
    adapter.load = lambda job, load=adapter.load: sessions.append(load(job)) or sessions[-1]
    rows = check_cases(onnx_crosscheck.load(write_directory(tmp_path / "t")), adapter)
    assert [row.verdict for row in rows] == ["pass"] * 5
    assert [session[0].run_count for session in sessions] == [4 + 64]


@pytest.mark.parametrize("repeat", [None, 3])
def test_repetition_does_not_hide_a_bug_in_the_sequence(tmp_path, repeat):
    cases = onnx_crosscheck.load(write_directory(tmp_path / "t"), repeat=repeat)
    verdicts = [row.verdict for row in check_cases(cases, open_backend("IncorrectAfterThreeShapes"))]
    assert verdicts == ["pass", "pass", "pass", "flaky", "flaky"]


def test_a_data_set_fails_alike_when_selected_or_exported(tmp_path):
    cases = list(onnx_crosscheck.load(write_directory(tmp_path / "t"), repeat=1))
    rows = check_cases(cases, open_backend("StaleShape"))
    assert [(row.case, row.verdict) for row in rows[3:]] == [("t::t #4", "pass"), ("t::t #5", "flaky")]
    assert "after 4 earlier input sets in its session (x [2,3]; previously x [3,2])" in rows[-1].detail
    (selected,) = onnx_crosscheck.load(tmp_path / "t", cases="t::t #5", repeat=1)
    (exported,) = onnx_crosscheck.load(export.write_case(selected, str(tmp_path / "export")), repeat=1)
    assert [row.detail for row in check_cases([selected, exported], open_backend("StaleShape"))] == [
        rows[-1].detail
    ] * 2


@pytest.mark.parametrize(("backend", "verdict"), [("Correct", "agree"), ("StaleShape", "flaky")])
def test_a_standalone_model_changes_its_shapes(tmp_path, backend, verdict):
    onnx.save(onnx.load(write_directory(tmp_path / "t") / "model.onnx"), tmp_path / "neg.onnx")
    (row,) = check_cases(onnx_crosscheck.load(tmp_path / "neg.onnx"), open_backend(backend))
    shapes = [re.search(r"\[.*\]", line)[0] for line in row.inputs]
    expected_shapes = ["[2, 13]", "[1, 7]", "[4, 13]", "[13, 2]", "[2, 13]"]
    assert (row.verdict, shapes[-5:]) == (verdict, expected_shapes)


def test_a_race_in_a_standalone_model_is_flaky(tmp_path):
    onnx.save(onnx.load(write_directory(tmp_path / "t") / "model.onnx"), tmp_path / "neg.onnx")
    (row,) = check_cases(onnx_crosscheck.load(tmp_path / "neg.onnx"), open_backend("IncorrectEveryTenthRun"))
    assert row.verdict == "flaky" and "mismatch in 6 of 64 runs" in row.detail


def test_a_sequence_survives_export(tmp_path):
    case = make_sequence_case(graph=NEG.replace("Neg", "Tanh"))
    (exported,) = onnx_crosscheck.load(export.write_case(case, str(tmp_path)))
    assert exported.is_production and len(exported.input_sets) == len(INPUTS)
    for (inputs, (output,)), (expected_inputs, (expected,)) in zip(exported.input_sets, case.input_sets, strict=True):
        assert np.array_equal(inputs["x"], expected_inputs["x"]) and np.array_equal(output.bounds, expected.bounds)


@pytest.mark.usefixtures("scripted")
def test_a_crash_is_attributed_to_its_run(tmp_path):
    cases = list(onnx_crosscheck.load(write_directory(tmp_path / "t"), repeat=1))
    backends = [f"backend:module=stateful_backend:{name}" for name in ("CrashesOnOneRow", "CrashesOnFifthRun")]
    with onnx_crosscheck.Checker(backends[:1]) as checker:
        assert [checker.check(case)[0].verdict for case in cases[1:4]] == ["pass", "crash", "pass"]
    with onnx_crosscheck.Checker(backends[1:]) as checker:
        cases[0].repeat_count = 9
        (row,) = checker.check(cases[0])
    assert (row.verdict, row.observed) == ("flaky", "crash") and "crash in 1 of 5 runs" in row.detail


def test_the_repeat_count_falls_with_the_cost():
    def get_count(size, suite="onnx", **fields):
        case = make_sequence_case([np.zeros((1, 1), np.float32)])
        case.suite, case.inputs = suite, {"x": np.broadcast_to(np.float32(0), (size, 1))}
        vars(case).update(fields)
        return get_repeat_count(case)

    assert [get_count(size) for size in (1, 1 << 21, 1 << 25, 1 << 30)] == [64, 64, 7, 2]
    assert (get_count(1 << 21, "large"), get_count(1 << 21, "large", operators=["ScatterND"])) == (3, 64)
    assert (get_count(1, is_production=False), get_count(1 << 30, repeat_count=5)) == (1, 5)


@pytest.mark.usefixtures("scripted")
def test_the_repeat_option_is_applied_and_recorded(tmp_path):
    directory = write_onnx_case(tmp_path / "t", NEG, [INPUTS[0]], [-INPUTS[0]])
    runtime = "backend:module=stateful_backend:IncorrectEveryTenthRun"
    assert run_cli("run", directory, "-r", runtime, "--repeat", 30, "-o", tmp_path / "out").returncode == 1
    results = onnx_crosscheck.read_results(tmp_path / "out")
    assert results.rows[0].verdict == "flaky" and "mismatch in 3 of 30 runs" in results.rows[0].detail
    assert "--repeat=30" in (tmp_path / "out/report.md").read_text()
    with pytest.raises(CannotRun, match="--repeat must be"):
        onnx_crosscheck.run(directory, repeat=0)

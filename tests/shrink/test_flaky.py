"""`shrink` writes the sequence of cases, or the repetition, that a flaky case needs."""

import os

import pytest

import onnx_crosscheck
from onnx_crosscheck.shrink import shrink, shrink_results
from shrink.shrink_helpers import run_repro_script
from support import make_webnn_case, write_webnn_file

BACKEND = """
import itertools, onnx, onnxruntime
run_numbers, operators = itertools.count(1), set()

class CorruptedByNeg:
    def __init__(self, model):
        self.model = model

    @classmethod
    def prepare(cls, model, device):
        return cls(model)

    def is_incorrect(self):
        return "Neg" in operators

    def run(self, inputs):
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        (y,) = session.run(None, dict(zip([x.name for x in session.get_inputs()], inputs)))
        y = y + 1000 if self.is_incorrect() else y
        operators.update(node.op_type for node in self.model.graph.node)
        return [y]

class Intermittent(CorruptedByNeg):
    def is_incorrect(self):
        return next(run_numbers) == 30
"""


@pytest.fixture
def cases_path(tmp_path, monkeypatch):
    (tmp_path / "stateful.py").write_text(BACKEND)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    operators = {"a": ("abs", 2), "b": ("neg", 2), "c": ("abs", 2), "d": ("relu", 0)}
    cases = [make_webnn_case(name, op, [-2, -2], [y, y]) for name, (op, y) in operators.items()]
    return write_webnn_file(tmp_path / "cases.json", *cases)


def assert_reproduces_after_neg(directory):
    (preceding,) = onnx_crosscheck.load(directory / "preceding")
    assert preceding.operators == ["neg"]
    assert "fails after 1 other model (neg)" in (directory / "issue.md").read_text()
    assert "FAILURE (mismatch)" in run_repro_script(directory).stderr


def test_preceding_cases_are_read_from_the_results(cases_path, tmp_path):
    runtime = "backend:module=stateful:CorruptedByNeg"
    onnx_crosscheck.run(cases_path, [runtime], output=tmp_path / "results", jobs=1)
    (attempt,) = shrink_results(tmp_path / "results", tmp_path / "repro")
    assert_reproduces_after_neg(tmp_path / "repro" / attempt.folder)


def test_case_that_passes_in_isolation_is_run_after_earlier_cases(cases_path, tmp_path):
    shrink(cases_path, "::d", "backend:module=stateful:CorruptedByNeg", tmp_path / "repro")
    assert_reproduces_after_neg(tmp_path / "repro")
    shrunk = shrink(cases_path, "::a", "backend:module=stateful:Intermittent", tmp_path / "repro")
    assert shrunk.title.endswith("intermittently")
    assert not (tmp_path / "repro/preceding").exists()
    assert "FAILURE (mismatch)" in run_repro_script(tmp_path / "repro").stderr

"""Extension points: the documented adapter, `onnx.backend`, and the CUDA placement tool."""

import json
import os
import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from runtimes.jobs import ABS, CONSTANT, FLOAT16_OVERFLOW, get_output_values, make_floats
from support import ROOT, run_rows, write_onnx_case


@pytest.fixture
def cases(tmp_path):
    root = tmp_path / "cases"
    write_onnx_case(root / "abs", "g (float[1] x) => (float[1] y) { y = Abs(x) }", *[[make_floats(1)]] * 2)
    graph = "g (int16[1] x) => (int64[1] y) { y = ArgMax(x) }"
    write_onnx_case(root / "argmax", graph, [np.int16([1])], [np.int64([0])])
    return root


def test_the_example_adapter_in_the_manual_runs(cases, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "adding-a-runtime.md").read_text()
    blocks = dict(re.findall(r"```(python|toml)\n(.*?)```", page, re.S))
    site = tmp_path / "site"
    (site / "my_adapter-1.dist-info").mkdir(parents=True)
    (site / "my_adapter.py").write_text(blocks["python"])
    ((group, entry_points),) = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entry_points.items())]
    (site / "my_adapter-1.dist-info" / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    assert [row.verdict for row in run_rows(cases, "mine:threads=2")] == ["pass", "unsupported"]


BACKEND_SOURCE = """
import numpy as np
from onnx.backend.base import Backend
from onnx.backend.test.runner import BackendIsNotSupposedToImplementIt

class Float64Backend(Backend):
    @classmethod
    def is_compatible(cls, model, device="CPU"):
        return bool(model.graph.input)

    @classmethod
    def prepare(cls, model, device="CPU"):
        if model.graph.node[0].op_type != "Abs":
            raise BackendIsNotSupposedToImplementIt("only Abs")
        return cls()

    def run(self, inputs):
        return {"y": np.abs(inputs[0]).astype(np.float64)}
"""


def test_a_backend_class_reports_unsupported_models(runtime, tmp_path, monkeypatch):
    (tmp_path / "mock_backend.py").write_text(BACKEND_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    runtime_process = runtime("backend:module=mock_backend:Float64Backend")
    assert get_output_values(runtime_process(ABS)) == [[1, 2]]
    assert runtime_process(ABS).outputs[0][0] == 11, "the adapter must not cast an incorrect output type"
    assert runtime_process(FLOAT16_OVERFLOW)[:2] == ("unsupported", "only Abs")
    assert runtime_process(CONSTANT).status == "unsupported"


def run_placement_tool(python, *arguments):
    command = [sys.executable, ROOT / "tools" / "cuda_placement.py", "--python", python, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_cuda_placement_needs_the_gpu_package(cases, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    process = run_placement_tool(tmp_path / "env", cases)
    assert (process.returncode, "has no onnxruntime-gpu" in process.stderr) == (2, True)


def test_cuda_placement_runs_without_a_gpu(cases, tmp_path):
    if not (python := os.environ.get("CROSSCHECK_TEST_GPU_ORT")):
        pytest.skip("CROSSCHECK_TEST_GPU_ORT names no environment with onnxruntime-gpu")
    graph = """g (float[1,1,1] x) => (float[1,1,1,1] y) <float[1,1,1] w = {0}> {
        y = RNN<hidden_size=1>(x, w, w) }"""
    write_onnx_case(cases / "rnn", graph, [make_floats([[1]])], [make_floats([[[0]]])])
    process = run_placement_tool(python, cases, "-o", tmp_path / "rows")
    assert process.stdout.startswith("CUDA placement only"), process.stderr
    rows = map(json.loads, (tmp_path / "rows").read_text().splitlines())
    assert [row["placement"] for row in rows] == ["cuda", "unsupported", "cuda"]

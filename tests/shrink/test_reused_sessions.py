"""`shrink` reduces a sequence of input sets, and repro.py runs it in one session."""

import subprocess
import sys

import numpy as np
import pytest

import onnx_crosscheck
from onnx_crosscheck.shrink import shrink
from support import write_data_sets

GRAPH = "g (float[a, b] x) => (float[a, b] y) { y = Neg(x) }"
INPUTS = [np.full(shape, i + 1, np.float32) for i, shape in enumerate([(2, 3), (1, 2), (4, 4), (3, 2), (2, 3)])]


def run_script(directory):
    return subprocess.run([sys.executable, directory / "repro.py"], capture_output=True, text=True, check=False)


@pytest.mark.usefixtures("scripted")
@pytest.mark.parametrize(
    ("backend", "shapes", "message"),
    [
        ("StaleShape", [(3, 2), (2, 3)], "actual float32 (3, 2), expected float32 (2, 3)"),
        ("IncorrectEveryTenthRun", [(2, 3)], "actual -4.0, expected -5.0"),
        ("OverwritesInput", [(1,)], "the runtime overwrote an input, or an output of an earlier run"),
    ],
)
def test_the_reproducer_has_the_fewest_runs(tmp_path, backend, shapes, message):
    directory = write_data_sets(tmp_path / "t", GRAPH, [([x], [-x]) for x in INPUTS])
    shrink(directory, None, f"backend:module=stateful_backend:{backend}", tmp_path / "repro", cases="t::t #5")
    (case,) = onnx_crosscheck.load(tmp_path / "repro")
    assert [inputs["x"].shape for inputs, _ in case.input_sets] == shapes
    assert message in run_script(tmp_path / "repro").stderr

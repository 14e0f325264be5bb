"""The public TOSA archives, end to end."""

import collections
from pathlib import Path

import numpy as np
import pytest

import onnx_crosscheck
from onnx_cases.limits import Limits
from onnx_cases.tosa.parse import parse_graph
from onnx_crosscheck.results.baseline import read_baseline
from onnx_crosscheck.results.gate import evaluate_gate
from support import get_corpus_directory


def test_binary_and_text_graphs_of_0_40_are_the_same():
    paths = sorted(get_corpus_directory("tosa-0.40").rglob("test.tosa"))
    assert len(paths) == 100
    for path in paths:
        files = path, path.with_suffix(".json")
        binary_graph, json_graph = (parse_graph(str(file), file.read_bytes(), Limits()) for file in files)
        assert list(binary_graph.blocks) == list(json_graph.blocks)
        for a, b in zip(binary_graph.blocks.values(), json_graph.blocks.values(), strict=True):
            assert (a.inputs, a.outputs) == (b.inputs, b.outputs)
            for x, y in zip(a.operators, b.operators, strict=True):
                assert (x.op, x.inputs, x.outputs) == (y.op, y.inputs, y.outputs)
                # The text has floats to six decimals.
                assert x.attributes == {
                    name: pytest.approx(value, abs=1e-6) if isinstance(value, float) else value
                    for name, value in y.attributes.items()
                }
            for x, y in zip(a.tensors.values(), b.tensors.values(), strict=True):
                assert (x.name, x.type, x.shape) == (y.name, y.type, y.shape)
                np.testing.assert_array_equal(x.data, y.data)


def test_no_regression_from_the_baseline():
    """After an improvement, rerun these paths with --update-baseline and keep `runtimes`."""
    paths = [get_corpus_directory(name) / "operators" for name in ("tosa-0.40", "tosa-1.0")]
    paths.append(get_corpus_directory("tosa-1.1"))
    results = onnx_crosscheck.run(paths, ["ort-cpu:widen=true,label=ort-cpu", "reference"])
    gate = evaluate_gate(results, baseline=read_baseline(Path(__file__).with_name("known.toml")))
    assert (gate.failing, gate.problems) == ([], [])
    other_blame_rows = [row for row in results.rows if row.blame not in (None, "runtime", "test")]
    # ONNX specifies no accuracy for Sigmoid, and TOSA requires a small relative error near zero.
    assert {(row.blame, *row.operators) for row in other_blame_rows} <= {("rounding", "SIGMOID")}
    rulings = collections.Counter(row.verdict for row in results.rows if row.runtime is None)
    assert rulings == {"rejected": 384 + 461 + 308}
    assert len({row.case for row in results.rows}) == 1414 + 3221 - 62 + 1756

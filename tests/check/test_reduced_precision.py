"""A requested reduced precision is allowed, and no more than that."""

import os
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_crosscheck
from onnx_cases.case import AccuracyRule
from onnx_cases.model_analysis.error_propagation import measure_expected_outputs
from onnx_cases.oracle.expected_outputs import compute_expected_outputs
from onnx_crosscheck.check.reduced_precision import ReducedPrecisionCheck
from support import ROOT, write_onnx_case

PRODUCTS = ["MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum"]


@pytest.fixture(autouse=True)
def rounding_distribution(tmp_path, monkeypatch):
    """Installs tests/mocks/rounding_runtime.py as the runtime `rounding`."""
    metadata = tmp_path / "site" / "rounding-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: rounding\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[onnx_crosscheck.runtimes]\nrounding = rounding_runtime:RoundingRuntime\n"
    )
    paths = [str(metadata.parent), str(ROOT / "tests" / "mocks")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths), prepend=os.pathsep)
    monkeypatch.syspath_prepend(paths[0])


def count_verdicts(operators, *runtimes, case_count=12000):
    """Return the verdict counts of each of `runtimes`, on the cases that ort-cpu passes."""
    rows = onnx_crosscheck.run(
        f"suite:ops,seed=5,cases={case_count}", ["ort-cpu", *runtimes], operators=operators, types="float32"
    ).rows
    valid_cases = {row.case for row in rows if (row.runtime, row.verdict) == ("ort-cpu", "pass")}
    return [
        Counter(row.verdict for row in rows if row.runtime == name and row.case in valid_cases) for name in runtimes
    ]


def write_mlp(path):
    """Write a standalone model of two float32 products, named `first` and `second`."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> mlp (float[8, 64] x) => (float[8, 64] y) {'
        "[first] h = MatMul(x, w1) a = Relu(h) [second] y = MatMul(a, w2) }"
    )
    generator = np.random.default_rng(0)
    for name in "w1", "w2":
        weights = generator.normal(0, 0.125, (64, 64)).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.save(model, path)
    return path


def test_tf32_products_pass_when_rounded_or_truncated():
    for counts in count_verdicts(PRODUCTS, "rounding", "rounding:rounding=truncate"):
        # A case whose outputs can be anything at this precision is unverified.
        assert counts.keys() <= {"pass", "unverified"}
        assert counts["pass"] > max(50, 0.95 * counts.total())


def test_tf32_does_not_hide_bugs_in_products():
    runtimes = [f"rounding:bug={bug}" for bug in ("scale", "dropped-term", "bfloat16-operands")]
    for counts in count_verdicts(["MatMul", "Gemm"], *runtimes, case_count=6000):
        assert counts["mismatch"] > max(10, counts.total() / 4)


def test_tf32_is_not_allowed_outside_products():
    (counts,) = count_verdicts(["Add"], "rounding:bug=inexact-add")
    assert counts["mismatch"] > 0


def test_a_model_agrees_with_tf32_and_a_bug_is_localized(tmp_path):
    runtimes = ["rounding", "rounding:bug=scale,node=second", "ort-cpu"]
    rows = onnx_crosscheck.run(write_mlp(tmp_path / "mlp.onnx"), runtimes).rows
    rounded, scaled, exact = (next(r for r in rows if r.runtime == name) for name in runtimes)
    assert (rounded.verdict, exact.verdict) == ("agree", "agree")
    assert (scaled.verdict, scaled.blame, scaled.node) == ("mismatch", "runtime", "second")
    assert any("TF32" in note for note in rounded.notes)
    assert not any("TF32" in note for note in exact.notes)


def test_a_conformance_test_keeps_its_own_tolerance(tmp_path):
    # TF32 rounds the first element to 1, and the difference to 0.
    a, b = np.float32([[1 + 2**-13, 1]]), np.float32([[1], [-1]])
    graph = "g (float[1, 2] a, float[2, 1] b) => (float[1, 1] y) { y = MatMul(a, b) }"
    directory = write_onnx_case(tmp_path / "case", graph, [a, b], [a @ b])
    (row,) = onnx_crosscheck.run(directory, ["rounding"]).rows
    assert (row.verdict, row.blame) == ("mismatch", "rounding")


def test_an_unknown_precision_name_is_rejected(tmp_path):
    with pytest.raises(onnx_crosscheck.CannotRun, match="tf32-products"):
        onnx_crosscheck.run(write_mlp(tmp_path / "mlp.onnx"), ["rounding:precision=float3"])


@pytest.mark.parametrize(("factor", "is_explained"), [(1 + 2**-11, True), (1.1, False)])
def test_tf32_explains_only_an_error_of_its_own_size(tmp_path, factor, is_explained):
    a, b = np.float32([[1.1, 1.3]]), np.float32([[1.7], [1.9]])
    graph = "g (float[1, 2] a, float[2, 1] b) => (float[1, 1] y) { y = MatMul(a, b) }"
    (case,) = onnx_crosscheck.load(write_onnx_case(tmp_path / "case", graph, [a, b], [a @ b]))
    case.outputs[0].rule = AccuracyRule("ulp", {"value": 2})
    exact_outputs = compute_expected_outputs(onnx.load_from_string(case.model), case.inputs)
    check = ReducedPrecisionCheck(case, ["tf32-products"])
    assert check.explains_mismatch([a @ b * np.float32(factor)], exact_outputs) == is_explained


def test_a_norm_bound_on_any_output_is_kept_at_reduced_precision(tmp_path):
    a = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    graph = "g (float[64, 64] a) => (float[64, 64] y, int64[2] s) { y = MatMul(a, a) s = Shape(a) }"
    (case,) = onnx_crosscheck.load(write_onnx_case(tmp_path / "case", graph, [a], [a @ a, a.shape]))
    case.outputs = measure_expected_outputs(case)
    outputs = ReducedPrecisionCheck(case, ["tf32-products"]).widen_outputs(case.outputs)
    assert [bool(output.norm) for output in outputs] == [True, False]

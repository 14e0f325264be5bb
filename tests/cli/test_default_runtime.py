"""With no runtime, standalone models and `suite:graphs` run with `opt=all`, and other tests do not."""

import numpy as np
import pytest

import onnx_crosscheck
from onnx_crosscheck.report.rerun import format_commands
from onnx_crosscheck.runtimes.spec import parse_spec
from runtimes.jobs import make_model
from support import run_cli, write_onnx_case

# This entry is incorrect by design, and has an effect only with optimisation on.
APPROXIMATE_GELU = "optimization.enable_gelu_approximation=1"
GELU_GRAPH = """g (float[64] x) => (float[64] y) <float r = {1.4142135}, float one = {1}, float half = {0.5}> {
    a = Div(x, r) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)
}"""
NOTE = "ran with opt=all"


def test_a_mixed_run_has_one_label_and_notes_the_optimized_rows(tmp_path):
    graph, x = "g (float[2] x) => (float[2] y) { y = Neg(x) }", np.float32([1, 2])
    (tmp_path / "alone.onnx").write_bytes(make_model(graph))
    paths = [tmp_path / "alone.onnx", write_onnx_case(tmp_path / "test", graph, [x], [-x]), "suite:graphs,cases=1"]
    results = onnx_crosscheck.run(paths, jobs=1)
    rows = [row for row in results.rows if row.runtime == "ort-cpu"]
    assert len(rows) == 3 and [row.name for row in rows if NOTE not in row.notes] == ["test"]
    assert results.header.runtimes[0].facts["opt"] == "auto"
    assert format_commands(rows[0], results.header)["rerun"].endswith("-r ort-cpu:opt=auto,label=ort-cpu")


def test_an_optimizer_bug_in_a_model_is_found_and_shrunk(tmp_path):
    (path := tmp_path / "gelu.onnx").write_bytes(make_model(GELU_GRAPH, opset=17))
    runtime = f"ort-cpu:opt=auto,{APPROXIMATE_GELU}"
    (row,) = onnx_crosscheck.run(path, [runtime], jobs=1).rows
    assert (row.runtime, row.verdict, row.blame) == (runtime, "mismatch", "optimizer")
    process = run_cli("shrink", path, "-r", runtime, "-o", tmp_path / "bug")
    assert process.returncode == 0 and "repro.py did not" not in process.stdout
    script = (tmp_path / "bug" / "repro.py").read_text()
    assert "ORT_ENABLE_ALL" in script and "inter_op_num_threads = 2, 1" in script and "mem_arena" not in script


@pytest.mark.parametrize("name", ["ort-cpu", "ort-cuda", "ort-web"])
def test_the_variants_share_processes_with_the_explicit_levels(name):
    variants = parse_spec(f"{name}:opt=auto,threads=2,label=x").list_variants()
    assert [variant.process_key for variant in variants] == [f"{name}:threads=2", f"{name}:opt=all,threads=2"]
    assert [variant.label for variant in variants] == ["x", "x"]

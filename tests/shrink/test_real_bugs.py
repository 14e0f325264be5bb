"""Three bugs in ONNX Runtime 1.32, each in isolation and embedded in a larger graph."""

import numpy as np
import onnxruntime
import pytest

from onnx_crosscheck.shrink import shrink
from shrink.shrink_helpers import embed_nodes, run_repro_script
from support import run_rows, write_onnx_case

pytestmark = pytest.mark.skipif(
    not onnxruntime.__version__.startswith("1.32."), reason="other releases may have fixed these"
)
INT64_MIN = np.iinfo(np.int64).min


def write_div_case(directory, is_embedded):
    a, b = np.arange(1, 25, dtype=np.int64).reshape(2, 4, 3), np.full((2, 4, 3), 2, np.int64)
    a[1, 2, 1], b[1, 2, 1] = INT64_MIN, -1
    with np.errstate(over="ignore"):
        return write_case(directory, is_embedded, "int64", "y = Div(x, b)", {"x": a, "b": b}, a // b)


def write_reduce_l1_case(directory, is_embedded):
    x = np.arange(40, dtype=np.int64).reshape(20, 2)
    x[13] = 2**53, 1
    nodes = "axes = Constant<value = int64[1] {1}>()  y = ReduceL1(x, axes)"
    return write_case(directory, is_embedded, "int64", nodes, {"x": x}, x.sum(1, keepdims=True))


def write_cast_div_mul_case(directory, is_embedded):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    nodes = "m = Cast<to = 1>(x)  d = Div(one, one)  y = Mul(d, m)"
    return write_case(directory, is_embedded, "float", nodes, {"x": x}, x, "<float one = {1.0}>")


def write_case(directory, is_embedded, type_name, nodes, inputs, y, constants=""):
    if is_embedded:
        nodes, y = embed_nodes(nodes, y)
    declared = ", ".join(f"{type_name}{list(array.shape)} {name}" for name, array in inputs.items())
    graph = f"g ({declared}) => ({type_name}{list(y.shape)} y) {constants} {{ {nodes} }}"
    return write_onnx_case(directory, graph, inputs.values(), [y])


CASES = [
    (write_div_case, "ort-cpu", "crash", "runtime", ["Div"]),
    (write_reduce_l1_case, "ort-cpu", "mismatch", "runtime", ["ReduceL1"]),
    (write_cast_div_mul_case, "ort-cpu:opt=all", "error", "optimizer", ["Cast", "Div", "Mul"]),
]


@pytest.mark.parametrize(("write_test", "runtime", "verdict", "blame", "operators"), CASES)
def test_verdict_and_reproducer(tmp_path, write_test, runtime, verdict, blame, operators):
    write_test(tmp_path / "isolated", is_embedded=False)
    shrunk = shrink(write_test(tmp_path / "embedded", is_embedded=True), None, runtime, tmp_path / "out")

    assert (shrunk.verdict, shrunk.operators) == (verdict, operators)
    rows = run_rows(tmp_path, runtime, jobs=1)
    assert [(row.verdict, row.blame) for row in rows] == [(verdict, blame)] * 3
    process = run_repro_script(tmp_path / "out")
    assert process.returncode == -8 if verdict == "crash" else f"FAILURE ({verdict})" in process.stderr
    issue = (tmp_path / "out" / "issue.md").read_text()
    assert f"pip install onnxruntime=={onnxruntime.__version__} " in issue
    if verdict == "crash":
        assert f"int64[1] = [{INT64_MIN}]" in issue and "int64[1] = [-1]" in issue

"""The kernel of a row, and the support totals in the terminal and Markdown reports."""

import runpy

import numpy as np
import pytest

import onnx_crosscheck
from onnx_cases.graph import kernels
from onnx_crosscheck.report.support import describe_support
from report.sample_results import make_mismatch, make_results, make_row, render_reports
from support import EXAMPLES, ROOT, run_rows, write_onnx_case


def test_the_table_of_kernels_is_current():
    tool = runpy.run_path(str(ROOT / "tools/kernel_table.py"))
    with open(kernels.TABLE_PATH, encoding="utf-8") as file:
        assert file.read() == tool["render_table"]()


@pytest.mark.parametrize(
    ("body", "opset", "kernel"),
    [
        ("y = Abs(x)", 21, "Abs-13 int32"),
        ("y = Abs(x)", 12, "Abs-6 int32"),
        ("c = Constant<value = bool {1}>() y = Where(c, x, x)", 21, "Where-16 int32"),
        ("t = Neg(x) y = Neg(t)", 21, ""),
    ],
)
def test_single_node_case_records_its_kernel(tmp_path, body, opset, kernel):
    x = np.int32([1])
    write_onnx_case(tmp_path, f"g (int32[1] x) => (int32[1] y) {{ {body} }}", [x], [x], opset)
    assert [row.kernel for row in run_rows(tmp_path)] == [kernel]


def test_onnx_runtime_lists_its_kernels():
    header = onnx_crosscheck.run(EXAMPLES / "webnn", ["ort-cpu", "reference"]).header
    ort_kernels, reference_kernels = (runtime.kernels for runtime in header.runtimes)
    assert "float32" in ort_kernels["Conv-11"] and "bfloat16" not in ort_kernels["Conv-22"]
    assert reference_kernels == {}


def test_a_registration_without_an_end_is_for_one_version():
    floats = {"T": ["tensor(float)"]}
    assert kernels.resolve_registrations([("Abs", 6, 2**31 - 1, floats)]) == {"Abs-6": ["float32"]}
    assert kernels.resolve_registrations([("Abs", 6, 13, floats)]).keys() == {"Abs-6", "Abs-13"}


def test_terminal_and_markdown_show_support_totals(tmp_path):
    results = make_results(
        make_row("a", kernel="Abs-13 float32"),
        make_row("b", "unsupported", kernel="Abs-13 float32"),
        make_row("c", kernel="Abs-13 int8"),
        make_mismatch("d", kernel="Abs-13 int8"),
        make_mismatch("e", kernel="Abs-6 int8", blame="rounding"),
    )
    results.header.runtimes[0].kernels = {"Abs-13": ["float32", "uint8"]}
    reports = render_reports(tmp_path, results)
    for text in reports.terminal, reports.markdown:
        assert "2 correct, 1 incorrect, 0 missing" in text
        assert "It registers 2, of which 1 " in text


def test_each_domain_has_its_own_kernels_and_totals(tmp_path):
    results = onnx_crosscheck.run("suite:ml", ["ort-cpu"], operators=["Scaler", "CDist"], jobs=1)
    assert {"ai.onnx.ml.Scaler-1 int64", "com.microsoft.CDist-1 float64"} <= {row.kernel for row in results.rows}
    assert results.header.runtimes[0].kernels["com.microsoft.CDist-1"] == ["float32", "float64"]
    ml_line, contrib_line = describe_support(results.header, results.rows)
    assert "of ai.onnx.ml's" in ml_line and ": 4 correct, 0 incorrect" in ml_line
    assert "of com.microsoft's" in contrib_line and ": 2 correct, 0 incorrect" in contrib_line


def test_junit_conforms_to_jenkins_schema(tmp_path):
    junit = render_reports(tmp_path, make_results(make_row("a"), make_row("b", "unsupported"))).junit
    assert set(junit.attrib) == {"name", "tests", "failures", "errors", "time"}
    assert all("time" in element.attrib for element in (*junit, *junit.iter("testcase")))

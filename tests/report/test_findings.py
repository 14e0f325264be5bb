import pytest
from msgspec.structs import replace

from onnx_crosscheck.results.findings import group_across_runtimes, group_findings
from onnx_crosscheck.results.migration import migrate_results
from onnx_crosscheck.results.rows import Pattern
from report.sample_results import make_mismatch, make_results, make_row, render_reports
from support import run_rows


def group_failing_rows(*rows):
    """Group `rows`, which are in the released wording, after the migration fills their fields."""
    migrate_results(make_results(*rows))
    return group_findings((r, "failing") for r in rows)


def test_rows_with_one_cause_form_one_finding():
    (finding,) = group_failing_rows(*(make_mismatch(f"case {i}") for i in range(400)))
    assert (finding.runtime, finding.operator, finding.dtype) == ("cpu", "add", "float32")
    assert (finding.symptom, len(finding.rows)) == ("wrong value", 400)


def test_runtime_operator_symptom_and_blame_each_separate_findings():
    rows = [
        make_mismatch("a"),
        make_mismatch("a", runtime="gpu"),
        make_mismatch("b", operators=["sub", "mul"]),
        *(make_mismatch(symptom, symptom) for symptom in ("nan", "infinity", "signed zero", "shape")),
        make_mismatch("d", blame="test"),
        make_mismatch("e", blame="optimizer"),
        make_row("f", "error"),
    ]
    assert len(group_failing_rows(*rows)) == len(rows)


def test_findings_are_sorted_by_gate_status_then_weight():
    findings = group_findings(
        [
            (make_row("known", "crash"), "known"),
            (make_mismatch("incorrect test", blame="test"), ""),
            (make_row("error", "error"), "failing"),
            (make_mismatch("few", operators=["mul"]), "failing"),
            *[(make_mismatch("many"), "failing")] * 2,
            (make_row("crash", "crash"), "failing"),
        ]
    )
    order = ["many", "crash", "few", "error", "incorrect test", "known"]
    assert [finding.rows[0].name for finding in findings] == order


def test_agreement_is_counted_where_it_is_partial():
    (finding,) = group_failing_rows(
        make_mismatch("a", agrees_with=["gpu", "npu"]), make_mismatch("b", agrees_with=["gpu"], blame="undecided")
    )
    assert finding.describe_agreement() == ["gpu", "npu (1 of 2)"]
    assert finding.describe_agreement(excluded=["npu"]) == ["gpu"]
    assert finding.blame == "runtime, undecided"


def test_one_operator_is_one_finding_across_types_with_smallest_case_first():
    (finding,) = group_failing_rows(
        make_mismatch("large", size=900), make_mismatch("small", dtype="int8", size=80), make_mismatch("c", size=81)
    )
    assert (finding.rows[0].name, finding.dtype) == ("small", "float32, int8")


def get_finding_sizes(verdict, *pairs):
    graph = "input left: float[2]\nsum = Add(left, left)"
    rows = [make_row(detail, verdict, operators=[op], detail=detail, graph=graph) for op, detail in pairs]
    return sorted(len(finding.rows) for finding in group_failing_rows(*rows))


def test_error_grouping_ignores_numbers_names_shapes_and_types():
    assert get_finding_sizes(
        "error",
        ("Add", 'Evaluating #1 "n.2.Add" Add: left of shape [2, [3]] in U32 is not a number'),
        ("Max", "pass Const(0): sum of shape [] in Bool is not a number"),
        ("Add", "Add: Add does not support I64"),
        ("Max", "Max: Max does not support I64"),
    ) == [1, 1, 2]


def test_crashes_are_grouped_by_panic_message_or_else_operator():
    abort, segfault = (f"the process was killed by {name}" for name in ("SIGABRT", "SIGSEGV"))
    assert get_finding_sizes(
        "crash",
        *((op, f"{abort}, after printing: attempt to divide by zero") for op in ("A", "B", "C")),
        ("A", f"{abort}, after printing: free(): invalid pointer"),
        ("A", f"{segfault}, after printing: loading the model took long"),
        ("B", f"{segfault}, after printing: loading the model took long"),
    ) == [1, 2, 3]


@pytest.mark.parametrize(("operators", "findings"), [(3, 3), (12, 1)])
def test_many_operators_failing_only_in_wide_type_are_one_finding(operators, findings):
    rows = [make_mismatch("a", operators=[f"op{i}"], dtype="int64") for i in range(operators)]
    assert len(group_failing_rows(*rows)) == findings
    float32_rows = [make_mismatch("b", operators=[f"op{i}"]) for i in range(operators)]
    assert len(group_failing_rows(*rows, *float32_rows)) == operators


def test_graphs_are_grouped_by_pattern_unless_an_operator_fails_in_isolation():
    def make_graph_row(name, *operators, **fields):
        return make_mismatch(name, suite="graphs", operators=list(operators), **fields)

    findings = group_failing_rows(
        make_graph_row("bias fusion #1", "MatMul", "Neg"),
        make_graph_row("bias fusion #2", "Gemm", "Neg"),
        make_graph_row("bias fusion #3", "MatMul", "Pad", dtype="int8", graph="input x: int8[2]"),
        make_graph_row("bias fusion #4", "MatMul", "Pad"),
        make_graph_row("bias fusion #5", "MatMul", "Pad", blame="optimizer"),
        make_mismatch("isolated Pad", operators=["Pad"], size=999),
    )
    assert [(f.operator, [r.name[-2:] for r in f.rows]) for f in findings] == [
        ("bias fusion", ["#1", "#2", "#3"]),
        ("Pad", ["ad", "#4"]),
        ("bias fusion", ["#5"]),
    ]


def test_graphs_are_grouped_by_their_failing_nodes():
    def make_graph_row(name, *failing_operators, verdict="mismatch"):
        detail = f"no such kernel here; it first goes wrong in {failing_operators[0]} node 'n'"
        fields = {"operators": ["A", "B", "C"], "at_fault": list(failing_operators), "detail": detail}
        return make_row(name, verdict, suite="graphs", **fields)

    findings = group_failing_rows(
        *(make_graph_row(name, "B") for name in ("fusion #1", "other #1", "random graph #1")),
        *(make_graph_row(name, "A", "C") for name in ("fusion #2", "random graph #2")),
        *(make_graph_row("fusion #3", operator, verdict="error") for operator in "AB"),
    )
    actual = [(finding.cause.subject or finding.common_factor, len(finding.rows)) for finding in findings]
    assert actual == [("B", 3), ("A + C", 1), ("fusion", 1), ("no such kernel here", 2)]


def test_pattern_failing_for_many_operators_is_one_finding():
    rows = [
        make_mismatch(f"{name} quantised #0", suite="graphs", operators=[name, "QuantizeLinear"])
        for name in ("Exp", "Log", "Pad", "Abs", "Neg")
    ]
    assert len(group_failing_rows(*rows[:2])) == 2
    assert [finding.operator for finding in group_failing_rows(*rows)] == ["any operator quantised"]


@pytest.mark.parametrize("count", [1, 40])
def test_finding_common_to_two_runtimes_is_printed_once(tmp_path, count):
    rows = [
        make_mismatch(f"case {i}", runtime=runtime, agrees_with=others)
        for i in range(count)
        for runtime, others in [("cpu", ["gpu"]), ("gpu", ["cpu"]), ("npu", [])]
    ]
    assert [len(cluster) for cluster in group_across_runtimes(group_failing_rows(*rows))] == [2, 1]
    text = render_reports(tmp_path, make_results(*rows)).terminal
    assert "in 2 findings" in text
    assert (text.count("mismatch on cpu and gpu:"), text.count("mismatch on ")) == (1, 2)


def test_recorded_patterns_and_dtypes_equal_those_derived_by_migration(scripted):
    options = {"keyword": ["Exp quantised #0", "random graph #0", "loop #0"], "jobs": 1}
    rows = run_rows("suite:graphs", f"{scripted},always=raise", **options)
    stripped = [replace(r, pattern=None, dtypes=[]) for r in rows]
    migrate_results(make_results(*stripped))
    assert [r.pattern for r in rows] == [r.pattern for r in stripped]
    assert {r.pattern for r in rows} >= {
        Pattern("Exp quantised", "{} quantised"),
        Pattern("random graph", is_random=True),
        Pattern("loop"),
    }
    assert [set(r.dtypes) for r in rows] == [set(r.dtypes) for r in stripped]

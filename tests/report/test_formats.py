import re
import subprocess
import sys

import pytest

from onnx_crosscheck.report import terminal
from onnx_crosscheck.report.summary import Summary
from onnx_crosscheck.results.gate import evaluate_gate
from report.sample_results import (
    list_junit_failures,
    make_baseline,
    make_large_results,
    make_mismatch,
    make_results,
    make_row,
    render_reports,
)


@pytest.fixture(params=["terminal", "markdown"])
def render_text(request, tmp_path):
    """A function that renders a report as text without table rules, escapes and padding."""

    def render(*arguments, **options):
        text = getattr(render_reports(tmp_path, *arguments, **options), request.param)
        return re.sub(r"[ |*]+", " ", text.replace("\\", ""))

    return render


def test_exactly_four_files_are_written_deterministically(tmp_path):
    contents = []
    for directory in tmp_path / "a", tmp_path / "b":
        render_reports(directory, make_large_results(300))
        contents.append({path.name: path.read_bytes() for path in directory.iterdir()})
    assert sorted(contents[0]) == ["junit.xml", "report.html", "report.md", "results.csv"]
    assert contents[0] == contents[1]


def test_a_small_run_shows_each_discrepancy_in_full(render_text):
    mismatch_row = make_mismatch("one", others={"gpu": "mismatch", "reference": "pass"}, agrees_with=["gpu"])
    text = render_text(make_results(mismatch_row, make_row("two"), make_row("three", "unsupported")))
    assert "webnn add 1/3, 1 mismatch, 1 unsupported" in text
    assert re.search(r"expected:? float32 \[2, 3\]", text)
    assert re.search(r"actual:? float32 \[2, 3\]", text)
    assert re.search(r"blame:? runtime", text)
    assert "2 of 6 elements" in text
    assert "at [1, 2]: expected -1.5, actual 2.25, error 17 ULP, allowed 4 ULP" in text
    assert "gpu: mismatch (same outputs), reference: pass" in text
    assert "onnx-crosscheck run suite/ops.json --case ops.json::one -r ort-cpu:label=cpu\n" in text
    assert "onnx-crosscheck shrink suite/ops.json --case ops.json::one -r ort-cpu:label=cpu -o repro" in text
    assert "Failed: 1 failure; 3 cases on 1 runtime." in text


def test_totals_show_full_denominator_versions_and_devices(render_text):
    rows = make_row("a"), make_row("a", runtime="gpu"), make_row("b", "unconvertible", None)
    text = render_text(make_results(*rows, dropped={"ort-cuda": "no driver"}, passed_over=7))
    assert "Totals for 2 cases" in text
    assert "runtime cases pass unconvertible version device" in text
    assert "gpu 1 1 0 engine 1.2 Abacus" in text
    assert "(tests) 1 0 1" in text
    assert "ort-cuda did not run: no driver" in text
    assert "Skipped 7 files" in text
    assert "onnx 9.9" in text


def test_notes_and_missing_kernels_are_summarized_separately_from_discrepancies(render_text):
    text = render_text(
        make_results(
            make_row("a", notes=["computed float16 in float32"]),
            make_row(
                "b", notes=["widened Add from int8 to int32", "computed float16 in float32"], note_kinds=["transform"]
            ),
            make_row("c", notes=["Mul was promoted"], note_kinds=["transform"], operators=["mul"]),
            make_row("d", "unsupported", dtype="int8"),
        )
    )
    assert "cpu 2 computed float16 in float32 add" in text
    assert "cpu 2 widened Add from int8 to int32 and 1 more add, mul" in text
    assert "cpu 1 add (int8)" in text.partition("Missing kernels")[2]
    assert "finding" not in text


def test_large_run_shows_findings_and_counts_omitted_rows(render_text):
    text = render_text(make_large_results(5000, mismatch_period=7))
    listed_count = len(re.findall(r"wrong value", text))
    total, omitted = re.search(r"714 in (\d+) findings.*Omitted: (\d+) more", text, re.S).groups()
    assert 0 < listed_count == int(total) - int(omitted)
    assert re.search(r"Omitted: 1[67]0 of 200 operators", text)
    assert text.count("\n") < 250


def test_markdown_stays_within_size_limit_with_long_fields(tmp_path):
    long_text = "<🙂|" * 300
    rows = [
        make_mismatch(
            f"{i}{long_text}", runtime=f"{i % 40}{long_text}", operators=[f"{i}{long_text}"], detail=long_text
        )
        for i in range(80)
    ]
    markdown = render_reports(tmp_path, make_results(*rows)).markdown
    assert len(markdown.encode()) <= 60_000
    assert "Failed: 80 failures" in markdown


def test_with_a_baseline_only_the_cases_that_changed_are_named(render_text):
    baseline = make_baseline(old=("mismatch", "see the tracker"), int8=("unsupported", "no int8"),
                     repaired=("crash", ""))  # fmt: skip
    new_rows = [make_row(f"new{i}", "unsupported") for i in range(45)]
    text = render_text(
        make_results(make_mismatch("old"), make_row("int8", "unsupported"), make_row("repaired"), *new_rows), baseline
    )
    before, after = text.split("Known failures: 2")
    assert set(re.findall(r"ops.json::(\w+)", before)) == {r.name for r in new_rows}
    assert re.findall(r"ops.json::(\w+)", after.partition("Now passing: 1")[2]) == ["repaired"]
    assert "::old" not in text
    assert "1 cpu add float32 wrong value see the tracker" in after
    assert "1 cpu unsupported no int8" in after


def test_color_adds_only_ansi_escape_codes():
    results = make_results(make_mismatch("one"), make_row("two"))
    colored, uncolored = (
        terminal.render_terminal(Summary(results, evaluate_gate(results)), color) for color in (True, False)
    )
    assert "\x1b" not in uncolored
    assert uncolored != colored
    assert re.sub(r"\x1b\[[\d;]+m", "", colored) == uncolored


def test_junit_failures_equal_gate_failures(tmp_path):
    rows = [
        make_row("a"), make_row("b", "unsupported"), make_mismatch("c", blame="test"),
        make_row("d", "crash"), make_row("e", "invalid", None), make_row("f", "rejected", None),
    ]  # fmt: skip
    junit = render_reports(tmp_path, make_results(*rows)).junit
    assert list_junit_failures(junit) == ["ops.json::d", "ops.json::e"]
    assert junit.find("testsuite/testcase").get("name") == "ops.json::d"
    for element in junit, *junit:
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            if element is not junit or attribute != "skipped":
                assert int(element.get(attribute)) == len(list(element.iter(tag)))
    assert junit.get("tests") == "6"
    assert len(list_junit_failures(render_reports(tmp_path, make_results(*rows), strict=True).junit)) == 4

    junit = render_reports(tmp_path, make_results(*rows[:1], rows[3]), make_baseline(d=("crash", "reported"))).junit
    assert list_junit_failures(junit) == []
    assert "known failure (reported)" in junit.find(".//skipped").get("message")


def test_a_problem_with_the_run_fails_every_report(tmp_path):
    reports = render_reports(tmp_path, make_results(make_row("a"), complete=False))
    (problem,) = list_junit_failures(reports.junit)
    assert "incomplete" in problem
    assert reports.junit.get("failures") == "1"
    for text in reports.terminal, reports.markdown, reports.html:
        assert problem in text
        assert "Failed: no failures, 1 problem with the run" in text


def test_csv_has_every_row_with_the_failing_first(tmp_path):
    rows = make_row("a", notes=["one", "two"]), make_row("b", "invalid", None), make_mismatch("c")
    table = render_reports(tmp_path, make_results(*rows)).csv
    assert [(line["name"], line["gate"]) for line in table] == [
        ("b", "failing"), ("c", "failing"), ("a", ""),
    ]  # fmt: skip
    assert all(None not in line and None not in line.values() for line in table)
    assert (table[0]["runtime"], table[2]["notes"]) == ("", "one; two")
    worst_fields = [table[1][f"worst_{part}"] for part in "index expected actual error allowed".split()]
    assert worst_fields == ["[1, 2]", "-1.5", "2.25", "17", "4"]


def test_results_with_no_rows_still_render(tmp_path):
    reports = render_reports(tmp_path, make_results())
    assert (reports.csv, reports.junit.get("tests")) == ([], "0")
    assert "0 cases" in reports.terminal


def test_rendering_does_not_import_numpy_onnx_or_rich(tmp_path):
    make_results(make_mismatch("a")).write(tmp_path / "results.jsonl")
    script = (
        "import sys; from onnx_crosscheck.cli.arguments import main;"
        "main(['report', '.', '-o', 'out']);"
        "print(sorted({'numpy', 'onnx', 'rich', 'tabulate'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.endswith("['tabulate']\n")

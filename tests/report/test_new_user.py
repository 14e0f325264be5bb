"""End to end: a suite, a baseline, a passing rerun, and then one incorrect expected value."""

import re
import shlex

from report.sample_results import list_junit_failures, read_reports
from support import make_webnn_case, run_cli, write_webnn_file


def test_exactly_the_broken_case_fails_in_every_report(tmp_path):
    def run_suite(value, *options):
        write_webnn_file(
            tmp_path / "suite" / "ops.json",
            make_webnn_case("always passes", "abs", [-1], [1]),
            make_webnn_case("always fails", "abs", [-1], [5]),
            make_webnn_case("-it's <broken>", "neg", [2], [value]),
        )
        gate_arguments = "--baseline", "known.toml", *options
        return run_cli("run", "suite", "-r", "ort-cpu", "-j", 1, *gate_arguments, cwd=tmp_path)

    assert run_suite(-2, "--update-baseline").returncode == 0
    assert run_suite(-2, "-o", "passing").returncode == 0
    assert list_junit_failures(read_reports(tmp_path / "passing").junit) == []

    failing_run = run_suite(3, "-o", "failing")
    reports = read_reports(tmp_path / "failing")
    (case,) = list_junit_failures(reports.junit)
    assert failing_run.returncode == 1
    assert case.endswith("::-it's <broken>")
    assert [line["case"] for line in reports.csv if line["gate"] == "failing"] == [case]
    assert ["&lt;broken&gt;" in line for line in re.findall("<li>.*", reports.html)] == [True]
    for text in failing_run.stdout, run_cli("diff", "passing", "failing", cwd=tmp_path).stdout:
        assert case in text
        assert "always fails" not in text
        assert "always passes" not in text

    command = re.search(r"\$ onnx-crosscheck (run .*)", failing_run.stdout)[1]
    assert "Failed: 1 failure; 1 case on" in run_cli(*shlex.split(command), cwd=tmp_path).stdout

"""Baselines and `diff`: only a regression fails."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_crosscheck import CannotRun, Results, Row
from onnx_crosscheck.results.baseline import Baseline, read_baseline
from onnx_crosscheck.results.diff import diff_results
from onnx_crosscheck.results.gate import evaluate_gate
from onnx_crosscheck.results.rows import Header, Runtime
from support import run_cli


def make_results(runtime="r", **verdicts):
    rows = []
    for case, text in verdicts.items():
        verdict, _, blame = text.partition("/")
        label = None if verdict in ("invalid", "unconvertible") else runtime
        rows.append(Row(case, case, "s", "webnn", [], label, verdict, blame or None, "detail"))
    return Results(Header(1, runtimes=[Runtime(runtime, runtime)]), rows)


def make_baseline(*parts):
    baseline = Baseline()
    for part in parts:
        baseline.update(part)
    return baseline


@pytest.mark.parametrize(
    ("before", "after", "is_regression"),
    [
        ("pass", "pass", False),
        ("pass", "unsupported", True),
        ("pass", "mismatch/test", True),
        ("pass", "unconvertible", True),
        ("pass", "invalid", True),
        ("unsupported", "unsupported", False),
        ("unsupported", "mismatch/runtime", True),
        ("mismatch/test", "mismatch/runtime", True),
        ("mismatch/undecided", "mismatch/runtime", False),
        ("mismatch/runtime", "crash/runtime", True),
        ("mismatch/runtime", "unsupported", False),
        ("error/runtime", "mismatch/runtime", True),
        ("crash/runtime", "pass", False),
        ("invalid", "invalid", False),
        ("agree", "unverified", True),
        ("unverified", "unverified", False),
        ("unverified", "unsupported", True),
        ("unsupported", "unverified", False),
        ("pass", "flaky", True),
        ("unsupported", "flaky", True),
    ],
)
def test_verdict_changes_that_are_regressions(before, after, is_regression):
    old, new = make_results(a=before, b="pass"), make_results(a=after, b="pass")
    assert evaluate_gate(new, baseline=make_baseline(old)).failed == is_regression
    assert bool(diff_results(old, new).broken) == is_regression


def test_runtime_with_only_unsupported_cases_fails_unless_expected():
    unsupported = make_results(a="unsupported", b="mismatch/test")
    assert evaluate_gate(unsupported).failed
    assert not evaluate_gate(unsupported, baseline=make_baseline(unsupported)).failed


def test_a_dropped_runtime_that_the_baseline_names_fails():
    current = make_results(a="pass")
    current.header.dropped = {"ort-cuda": "no GPU"}
    assert not evaluate_gate(current, baseline=make_baseline(current)).failed
    assert evaluate_gate(current, baseline=make_baseline(current, make_results("ort-cuda", a="pass"))).failed


def test_update_preserves_reasons_comments_and_out_of_scope_entries(tmp_path):
    path = tmp_path / "known.toml"
    make_baseline(make_results(a="crash", b="error", c="error"), make_results("other", a="error")).write(path)
    text = path.read_text().replace('reason = "" }\n"b"', 'reason = "bug #7" } # user comment\n"b"')
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    baseline = read_baseline(path)
    current = make_results(a="timeout", b="pass")
    assert [row.case for row in evaluate_gate(current, baseline=baseline).fixed] == ["b"]
    baseline.update(current)
    baseline.write(path)
    entries = read_baseline(path).runtimes
    assert {label: sorted(cases) for label, cases in entries.items()} == {"r": ["a", "c"], "other": ["a"]}
    assert (entries["r"]["a"].verdict, entries["r"]["a"].reason) == ("timeout", "bug #7")
    assert '# user comment\n"a" =' in path.read_text()


@given(st.text(), st.text(min_size=1))
def test_any_case_id_and_label_round_trip(tmp_path_factory, case, label):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    current = make_results(label, a="error")
    current.rows[0].case = case
    make_baseline(current).write(path)
    assert read_baseline(path).runtimes == make_baseline(current).runtimes


@pytest.mark.parametrize("text", ["", "format = 2", "format = 1\n[runtimes.r]\na = 3", "{}"])
def test_malformed_baseline_is_rejected(tmp_path, text):
    (tmp_path / "file").write_text(text)
    with pytest.raises(CannotRun, match="not a baseline"):
        read_baseline(tmp_path / "file")


def test_diff_lists_all_four_kinds():
    changes = diff_results(
        make_results(a="pass", b="error", c="pass"), make_results("new", a="error", b="pass", d="pass")
    )
    assert [pair[1].case for pair in changes.broken + changes.fixed] == ["a", "b"]
    assert [row.case for row in changes.removed + changes.added] == ["c", "d"]


def test_command_reports_only_the_new_failure(suite, scripted, tmp_path):
    path = suite("incorrect", "passing", "regressed")

    def run_with_baseline(directory, *options):
        return run_cli("run", path, "-r", scripted, "-o", tmp_path / directory, "--baseline", tmp_path / "b", *options)

    assert run_with_baseline("old").returncode == 2
    assert run_with_baseline("old", "--update-baseline").returncode == 0
    assert run_with_baseline("old").returncode == 0
    head, _, tail = path.read_text().rpartition("[1.5, 2]")
    path.write_text(f"{head}[1.5, 3]{tail}")
    regressed_run = run_with_baseline("new")
    assert regressed_run.returncode == 1
    assert "regressed" in regressed_run.stdout
    assert (tmp_path / "new/junit.xml").read_text().count("<failure") == 1
    changes = run_cli("diff", tmp_path / "old", tmp_path / "new/results.jsonl")
    assert changes.returncode == 1
    assert "1 broken, 0 fixed, 0 added, 0 gone" in changes.stdout


def test_invalid_entry_is_named_and_an_empty_file_can_be_updated(tmp_path):
    path = tmp_path / "known.toml"
    path.touch()
    assert read_baseline(path, missing_ok=True) == Baseline()
    path.write_text('format = 1\n[runtimes.r]\n"my case" = { verdict = "crush" }')
    with pytest.raises(CannotRun, match='"my case" under "r"'):
        read_baseline(path)

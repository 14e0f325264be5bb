"""An expected failure accepts only the same failure, in a baseline and in `diff`."""

import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_crosscheck
from onnx_crosscheck import Results, Row, read_results
from onnx_crosscheck.report import rerun
from onnx_crosscheck.results.baseline import Baseline, read_baseline, update_baseline
from onnx_crosscheck.results.diff import diff_results
from onnx_crosscheck.results.gate import evaluate_gate
from onnx_crosscheck.results.merge import merge_results
from onnx_crosscheck.results.rows import FORMAT, Header, Runtime
from onnx_crosscheck.results.signatures import compute_signature
from support import ROOT, run_rows

SEGFAULT = "crash: SIGSEGV: "
ABORT = "crash: SIGABRT: "
FLAKY_ERROR = "flaky: error: bad axis 3"


def make_results(text, source="suite/a.json"):
    """Parse "[flaky: ]VERDICT: MESSAGE". A crash's message starts with "EXIT NAME: "."""
    verdict, _, message = text.partition(": ")
    runtime = None if verdict in ("invalid", "unconvertible") else "r"
    row = Row("a", "a", source, "webnn", [], runtime, verdict, None, "any detail")
    if verdict == "flaky":
        verdict, _, message = message.partition(": ")
        row.observed = verdict
    if verdict in ("error", "crash"):
        exit_name, message = message.split(": ", 1) if verdict == "crash" else ("", message)
        row.signature = compute_signature(message, exit_name, source, [], [])
    other = Row("b", "b", source, "webnn", [], "r", "pass", None, "")
    return Results(Header(FORMAT, runtimes=[Runtime("r", "r")]), [row, other])


def is_accepted(old, new):
    baseline = Baseline()
    baseline.update(old)
    has_failed = evaluate_gate(new, baseline=baseline).failed
    assert diff_results(old, new).failed == has_failed
    return not has_failed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("error: bad axis", "error: out of memory"),
        ("error: bad axis", "error: bad axis and bad shape"),
        ("error: it failed (null pointer)", "error: it failed (index out of range)"),
        ("error: ValueError: it failed", "error: KeyError: it failed"),
        ("error: no int32 buffer", "error: no int64 buffer"),
        ("error: assertion failed: x.size() == 2", "error: assertion failed: x.type() == 2"),
        ("error: 17", "error: bad axis"),
        (SEGFAULT, "crash: SIGFPE: "),
        ("crash: status 1: ", "crash: status 3: "),
        (ABORT + "index out of bounds", ABORT + "division by zero"),
        (FLAKY_ERROR, "error: out of memory"),
        (FLAKY_ERROR, "mismatch: incorrect"),
        (FLAKY_ERROR, "unsupported: no kernel"),
        ("error: out of memory", FLAKY_ERROR),
        (SEGFAULT, FLAKY_ERROR),
    ],
)
def test_another_failure_is_not_accepted(before, after):
    assert not is_accepted(make_results(before), make_results(after))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("error: /src/op.cc:12 bad axis", r"error: C:\build\op.cc:345 bad axis"),
        ("error: shape [1, 2] has -1.5e-07", "error: shape [30] has nan"),
        ("error: no file '/a b c/w.bin' here", "error: no file 'w.bin' here"),
        ("invalid: one wording", "invalid: another wording"),
        (SEGFAULT, SEGFAULT + "a warning"),
        (SEGFAULT, "crash: STATUS_ACCESS_VIOLATION: "),
        (ABORT + "free(): invalid pointer", ABORT + "corrupted size vs. prev_size"),
        ("unsupported: no kernel", "unsupported: not implemented"),
        (FLAKY_ERROR, "pass: "),
        (FLAKY_ERROR, "error: bad axis 4"),
        (FLAKY_ERROR, "flaky: mismatch: incorrect"),
        ("error: bad axis 4", FLAKY_ERROR),
        (SEGFAULT, f"flaky: {SEGFAULT}"),
    ],
)
def test_the_same_failure_is_accepted_and_not_fixed(before, after):
    old, new = make_results(before), make_results(after)
    assert is_accepted(old, new)
    assert not diff_results(old, new).fixed


PATHS = st.from_regex(r"[a-z]{1,90}( [a-z]+){0,3}(/[a-z]{1,90}){0,3}", fullmatch=True)
VARIABLES = st.tuples(PATHS, st.integers(), st.integers(0, 2**64), st.floats())


@given(VARIABLES, VARIABLES, st.sampled_from([0, 30, 100, 1000]))
def test_signature_ignores_paths_and_numbers(first, second, padding_count):
    def make_error(variables, cause):
        path, number, address, value = variables
        context = f"{path}: op.cc:{number} at {address:#x}: {'in a subgraph ' * padding_count}"
        return make_results(f"error: Load: {context}value {value} is {cause}", path)

    old = make_error(first, "too large")
    assert is_accepted(old, make_error(second, "too large"))
    assert not is_accepted(old, make_error(second, "not an index"))


def test_flaky_entry_is_retained_until_the_failure_changes(tmp_path):
    path = str(tmp_path / "known.toml")
    assert evaluate_gate(make_results(FLAKY_ERROR)).failed
    for text in FLAKY_ERROR, "pass: ", "error: bad axis 5":
        update_baseline(path, make_results(text))
        baseline = read_baseline(path)
        entry = baseline.runtimes["r"]["a"]
        assert (entry.verdict, entry.observed) == ("flaky", "error")
        assert not evaluate_gate(make_results("pass: "), baseline=baseline).fixed
    assert update_baseline(path, make_results(SEGFAULT)).runtimes["r"]["a"].signature == "SIGSEGV"


def test_files_of_format_2_load_and_gate_as_before(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-2", tmp_path / "stored"))
    old, baseline = read_results("results.jsonl"), read_baseline("known.toml")
    verdicts = ["unconvertible", "mismatch", "pass", "pass", "error"]
    assert (old.header.format, [row.verdict for row in old.rows]) == (2, verdicts)
    assert merge_results(map(read_results, ["shard-1.jsonl", "shard-2.jsonl"])) == old
    # Its --seed did not apply to the generated case.
    command = rerun.format_commands(old.rows[3], old.header)["rerun"]
    assert "suite:ops,cases=1,seed=0" in command and "--seed=5" in command

    current = onnx_crosscheck.run(["suite", "suite:ops,cases=1"], ["reference"], jobs=1)
    current.rows[-1].signature = compute_signature("another error", "", "", [], [])
    assert len(evaluate_gate(current, baseline=baseline).expected_failures) == 3
    assert not (evaluate_gate(current, baseline=baseline).failed or diff_results(old, current).failed)
    assert not evaluate_gate(current, baseline=update_baseline("known.toml", old)).failed
    comments = [re.findall("^#.*", text, re.M) for text in (baseline.text, read_baseline("known.toml").text)]
    assert comments[0] == comments[1]
    del current.rows[2]
    assert "did not run" in evaluate_gate(current, baseline=baseline).problems[0]


def test_a_run_records_the_signature_of_each_error_and_crash(suite, scripted):
    path = suite("exit", "incorrect", "raise", "segfault", "segfault-once")
    signatures = [row.signature and row.signature.text for row in run_rows(path, scripted)]
    assert signatures == ["status 3", None, "RuntimeError planted failure", "SIGSEGV", "SIGSEGV"]


def test_a_clause_that_only_names_an_operator_is_not_part_of_the_cause():
    signatures = (compute_signature(f"{op}: bad axis", "", "a.json", [], [op]) for op in ("Add", "Mul"))
    assert {signature.cause for signature in signatures} == {"bad axis"}

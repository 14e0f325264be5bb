"""The blame rules that depend on the oracle."""

import json

import numpy as np
import pytest

import onnx_crosscheck
from check.model.model_helpers import CORRECT_RUNTIME, map_outputs
from mocks.in_process import FunctionProcess
from onnx_cases.case import AccuracyRule, ExpectedOutput
from onnx_crosscheck.check.blame import Evidence, assign_blame
from onnx_crosscheck.process.messages import JobResult
from support import run_rows, write_onnx_case

X = np.float32([0.1, 0.7, 2.3])


def get_blames(rows):
    return [(row.verdict, row.blame) for row in rows]


def test_nan_in_reduce_max_is_unspecified(tmp_path):
    graph = "g (float[2] x) => (float y) { y = ReduceMax<keepdims=0>(x) }"
    write_onnx_case(tmp_path, graph, [np.float32([2, np.nan])], [np.float32(-7)])
    (row,) = run_rows(tmp_path)
    assert (row.verdict, row.blame, row.fails()) == ("mismatch", "unspecified", True)


def test_mismatch_in_a_specified_element_blames_the_runtime(tmp_path, scripted):
    graph = "g (float[2,2] x) => (float[2] y) { y = ReduceMax<keepdims=0, axes=[1]>(x) }"
    write_onnx_case(tmp_path, graph, [np.float32([[2, np.nan], [1, 3]])], [np.float32([-7, 3])], 13)
    assert get_blames(run_rows(tmp_path, f"{scripted},always=incorrect")) == [("mismatch", "runtime")]


@pytest.mark.parametrize(("ulp_count", "expected"), [(3, "rounding"), (3000, "undecided")])
def test_blame_for_a_tolerance_below_the_rounding_error(tmp_path, ulp_count, expected):
    expected_values = (np.exp(X).view(np.int32) + ulp_count).view(np.float32)
    write_onnx_case(tmp_path, "g (float[3] x) => (float[3] y) { y = Exp(x) }", [X], [expected_values])
    (tmp_path / "data.json").write_text(json.dumps({"rtol": 0, "atol": 0}))
    assert get_blames(run_rows(tmp_path)) == [("mismatch", expected)]


def test_crash_with_unspecified_output_blames_the_runtime(tmp_path, scripted):
    graph = "g (float[2] x) => (float y) { y = ReduceMax<keepdims=0>(x) }"
    write_onnx_case(tmp_path, graph, [np.float32([2, np.nan])], [np.float32(2)])
    assert get_blames(run_rows(tmp_path, f"{scripted},always=segfault")) == [("crash", "runtime")]


def test_generated_case_is_compared_with_the_oracle(scripted):
    rows = run_rows("suite:ops,cases=1", f"{scripted},always=incorrect", "ort-cpu")
    assert get_blames(rows) == [("mismatch", "runtime"), ("pass", None)]


def test_independent_runtimes_that_agree_against_the_oracle_leave_it_undecided():
    outputs = [ExpectedOutput("y", X.dtype, X.shape, X, AccuracyRule("band"))]
    evidence = Evidence("mismatch", [X], oracle=outputs)
    blames = {
        (is_passing, has_agreement): assign_blame(
            evidence._replace(another_passes=is_passing, has_matching_failure=has_agreement)
        )
        for is_passing in (False, True)
        for has_agreement in (False, True)
    }
    assert blames.pop((False, True)) == "undecided"
    assert set(blames.values()) == {"runtime"}


def test_oracle_is_not_its_own_comparison_runtime(tmp_path):
    write_onnx_case(tmp_path, "g (float[3] x) => (float[3] y) { y = Abs(x) }", [X], [-X])
    (row,) = run_rows(tmp_path, "oracle")
    assert (row.verdict, row.others, row.agrees_with) == ("mismatch", {}, [])


def test_bug_in_onnx_function_expansion_does_not_fail_the_oracle(tmp_path):
    graph = "g (float[2,1,1,1] x) => (float[2,1,1,1] y) { y = MeanVarianceNormalization(x) }"
    x = np.float32([1, 3]).reshape(2, 1, 1, 1)
    write_onnx_case(tmp_path, graph, [x], [x - 2], opset=13)
    assert get_blames(run_rows(tmp_path, "oracle")) == [("pass", None)]


def check_case(case, runtimes, incorrect):
    """Return the rows of `case`. The runtimes in `incorrect` add 1 to each output."""

    def connect(runtime):
        if runtime.text not in runtimes:
            return FunctionProcess(lambda _: JobResult("unsupported", "not requested"))
        offset = int(runtime.text in incorrect)
        return FunctionProcess(lambda job: map_outputs(CORRECT_RUNTIME(job), lambda y: y + offset))

    return onnx_crosscheck.Checker(runtimes, connect=connect).check(case)


def load_abs_case(directory, expected_values):
    write_onnx_case(directory, "g (float[3] x) => (float[3] y) { y = Abs(x) }", [X], [expected_values])
    return next(onnx_crosscheck.load(directory))


@pytest.mark.parametrize("incorrect", [[], ["ort-cpu"]])
def test_no_runtime_is_blamed_where_the_oracle_contradicts_the_test(tmp_path, incorrect):
    (row,) = check_case(load_abs_case(tmp_path, -X), ["ort-cpu"], incorrect)
    assert (row.verdict, row.blame, row.others) == ("mismatch", "undecided", {"oracle": "mismatch"})
    assert row.agrees_with == ([] if incorrect else ["oracle"])


def test_provably_incorrect_test_is_blamed_for_any_output(tmp_path):
    case = load_abs_case(tmp_path, -X)
    case.expected_output_error = "Abs is never negative"
    (row,) = check_case(case, ["ort-cpu"], [])
    assert (row.blame, row.fails(), case.expected_output_error in row.detail) == ("test", False, True)


@pytest.mark.parametrize(
    ("other", "expected"), [("tract", "undecided"), ("ort-web", "runtime"), ("ort-cpu:session.key=1", "runtime")]
)
def test_only_an_independent_runtime_can_contradict_the_oracle(tmp_path, other, expected):
    case, runtimes = load_abs_case(tmp_path, X), ["ort-cpu", other]
    case.outputs = [ExpectedOutput("y", X.dtype, X.shape, X, AccuracyRule("band"))]
    row = check_case(case, runtimes, runtimes)[0]
    assert (row.verdict, row.agrees_with, row.blame) == ("mismatch", [other], expected)


ORACLE = [ExpectedOutput("y", X.dtype, X.shape, X, AccuracyRule("band"), np.array([X - 1, X + 1]))]
EXPECTED = [ExpectedOutput("y", X.dtype, X.shape, X)]
ROUNDING_EVIDENCE = Evidence("mismatch", [X + np.float32(0.5)], EXPECTED, ORACLE)


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (Evidence("error"), "undecided"),
        (Evidence("error", another_passes=True), "runtime"),
        (Evidence("error", another_passes=True, has_unverified_nodes=True), "undecided"),
        (Evidence("error", is_intermittent=True), "runtime"),
        (Evidence("error", is_intermittent=True, is_test_incorrect=True), "runtime"),
        (Evidence("crash", passes_unoptimized=True, has_unverified_nodes=True), "optimizer"),
        (Evidence("timeout"), "runtime"),
        (Evidence("flaky"), "runtime"),
        (ROUNDING_EVIDENCE, "rounding"),
        (ROUNDING_EVIDENCE._replace(is_intermittent=True), "rounding"),
        (ROUNDING_EVIDENCE._replace(is_localized=True), "runtime"),
        (ROUNDING_EVIDENCE._replace(outputs=[X + 2]), "runtime"),
        (ROUNDING_EVIDENCE._replace(outputs=[X, X]), "runtime"),
        (ROUNDING_EVIDENCE._replace(outputs=[X[:2]]), "runtime"),
        (ROUNDING_EVIDENCE._replace(outputs=[X.astype(np.float64)]), "runtime"),
    ],
)
def test_assign_blame_follows_the_rule_table(evidence, expected):
    assert assign_blame(evidence) == expected

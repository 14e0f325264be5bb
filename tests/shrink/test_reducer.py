"""The reducer, on bugs that are injected into a backend."""

import contextlib
import functools
import os
import types
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from onnx_cases.case import AccuracyRule, Case, ExpectedOutput, InputSet
from onnx_cases.graph.extraction import Sample
from onnx_crosscheck import CannotRun
from onnx_crosscheck.process.runtime_process import RuntimeProcess, RuntimeProcessPool
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.shrink import initial_failure, reproducer, worker_main
from onnx_crosscheck.shrink.executor import CandidateExecutor
from shrink.shrink_helpers import embed_nodes, make_in_process_runtime

BACKEND = spec.parse_spec("backend:module=faulty_backend")
X = np.float32([[1, -2, 3, 4], [5, 6, -7, 8], [9, 10, 11, -12]])


@pytest.fixture
def reduce_model(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)

    def reduce_model(bugs, nodes, inputs, y, rule=AccuracyRule(), functions="", budget_seconds=60):  # noqa: B008
        monkeypatch.setenv("INJECTED_BUGS", bugs)

        def format_declaration(name, array):
            element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            shape = list(array.shape) or ""
            return f"{onnx.TensorProto.DataType.Name(element_type).lower()}{shape} {name}"

        parameters = ", ".join(format_declaration(*item) for item in inputs.items())
        signature = f"({parameters}) => ({format_declaration('y', y)})"
        text = f'<ir_version: 10, opset_import: ["": 21, "custom": 1]> g {signature} {{ {nodes} }}'
        model = onnx.parser.parse_model(text + functions).SerializeToString()
        outputs = [ExpectedOutput("y", y.dtype, y.shape, y, rule)]
        case = Case("c", "c", "c", "onnx", model=model, input_sets=[InputSet(inputs, outputs)])
        with np.errstate(all="ignore"):
            executor = CandidateExecutor(RuntimeProcessPool(make_in_process_runtime), BACKEND, 60)
            initial, notes = initial_failure.reproduce_failure(case, executor)
            failure, search_notes = worker_main.reduce_failure(executor, initial, budget_seconds)
        case = reproducer.make_case(case, failure)
        return types.SimpleNamespace(failure=failure, sample=failure.sample, case=case, notes=notes + search_notes)

    return reduce_model


def summarize_model(reduction):
    return reduction.sample.operators, [array.tolist() for array in reduction.sample.data.values()]


def test_mismatch_is_reduced_to_its_node(reduce_model):
    nodes, y = embed_nodes("y = Abs(x)", np.abs(X))
    reduction = reduce_model("abs", nodes, {"x": X}, y)
    assert summarize_model(reduction) == (["Abs"], [[-7]])
    assert reduction.case.outputs[0].values.tolist() == [7]


def test_two_bugs_are_reduced_to_one(reduce_model):
    reduction = reduce_model("abs neg", "a = Abs(x)  n = Neg(x)  y = Add(a, n)", {"x": X}, np.abs(X) - X)
    assert summarize_model(reduction) in [(["Abs"], [[-7]]), (["Neg"], [[3]])]


def test_earlier_bug_that_does_not_reach_the_output_is_skipped(reduce_model):
    nodes = "n = Neg(x)  zero = Sub(n, n)  s = Add(x, zero)  y = Abs(s)"
    assert summarize_model(reduce_model("abs neg", nodes, {"x": X}, np.abs(X))) == (["Abs"], [[-7]])


def test_upstream_rounding_is_not_reported_as_the_bug(reduce_model):
    nodes = "e = Exp(x)  a = Abs(x)  y = Add(e, a)"
    rule = AccuracyRule("ulp", {"value": 4})
    reduction = reduce_model("abs rounding", nodes, {"x": X}, np.exp(X) + np.abs(X), rule)
    assert summarize_model(reduction) == (["Abs"], [[-7]])


def test_rounding_is_not_a_bug(reduce_model):
    with pytest.raises(CannotRun, match="blame rounding"):
        reduce_model("rounding", "e = Exp(x)  y = Transpose(e)", {"x": X}, np.exp(X).T)


def test_unspecified_element_is_not_a_bug(reduce_model):
    x = np.float32([np.nan, 1])
    with pytest.raises(CannotRun, match="blame unspecified"):
        reduce_model("", "y = Relu(x)", {"x": x}, np.float32([0, 1]))


def test_incorrect_test_is_not_a_runtime_bug(reduce_model):
    with pytest.raises(CannotRun, match="conforms to ONNX, unlike the test's"):
        reduce_model("", "n = Neg(x)  y = Transpose(n)", {"x": X}, X.T)


def test_error_on_illegal_inputs_is_not_a_bug(reduce_model):
    a, b = np.int32([1, 2]), np.int32([1, 0])
    with pytest.raises(CannotRun, match="blame unspecified"):
        reduce_model("", "y = Div(a, b)", {"a": a, "b": b}, a)


def test_irrelevant_attribute_is_removed(reduce_model):
    nodes = "n = Neg(x)  y = LeakyRelu<alpha = 0.5>(n)"
    reduction = reduce_model("fusion", nodes, {"x": X}, np.maximum(-X, -X / 2))
    assert [len(node.attribute) for node in reduction.sample.nodes] == [0, 0]


def test_fusion_bug_retains_both_nodes(reduce_model):
    nodes, y = embed_nodes("n = Neg(x)  y = Relu(n)", np.maximum(-X, 0))
    operators, data = summarize_model(reduce_model("fusion", nodes, {"x": X}, y))
    assert operators == ["Neg", "Relu"]
    assert np.size(data) == 1


def test_reduction_preserves_the_error_cause(reduce_model):
    nodes, y = embed_nodes("y = Abs(x)", np.abs(X))
    reduction = reduce_model("raise", nodes, {"x": X}, y)
    assert summarize_model(reduction) == (["Abs"], [[-7]])
    assert os.getcwd() in reduction.failure.job_result.detail


def test_a_failure_does_not_become_a_division_by_zero(reduce_model, monkeypatch):
    # Remove the comparison runtimes, which would reject a zero divisor when values are zeroed.
    monkeypatch.setattr(CandidateExecutor, "comparison_runtimes", [])
    a, b = np.arange(12, dtype=np.int32), np.full(12, 2, np.int32)
    reduction = reduce_model("div", "y = Div(a, b)", {"a": a, "b": b}, a // b)
    assert not reduction.sample.inputs["a"].any()
    assert reduction.sample.inputs["b"].all()


def test_shape_mismatch_is_reduced(reduce_model):
    reduction = reduce_model("shape", "n = Neg(x)  a = Abs(n)  y = Neg(a)", {"x": X}, -np.abs(X))
    assert reduction.sample.operators == ["Abs"]
    assert [output.shape for output in reduction.failure.mismatched_output] == [(1,), (1, 1)]


def test_matmul_axes_are_reduced_together(reduce_model):
    random = np.random.default_rng(0)
    a, b = (random.integers(1, 9, shape).astype(np.float32) for shape in [(16, 16), (16, 24)])
    a[11, 5] = 90
    operators, (rows, columns) = summarize_model(reduce_model("matmul", "y = MatMul(a, b)", {"a": a, "b": b}, a @ b))
    assert (operators, rows, np.shape(columns)) == (["MatMul"], [90], (1,))


def test_hidden_state_is_reduced_with_its_gates(reduce_model):
    random = np.random.default_rng(0)
    shapes = {"x": (3, 2, 4), "w": (1, 5, 4), "r": (1, 5, 5)}
    inputs = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    y = np.zeros((3, 1, 2, 5), np.float32)
    nodes = "y = RNN<hidden_size = 5, clip = 0.01>(x, w, r)"
    reduction = reduce_model("clip", nodes, inputs, y, AccuracyRule("atol", {"value": 0.02}))
    assert [array.size for array in reduction.sample.data.values()] == [1, 1, 1]


IF_NODE = """y = If(c) <
    then_branch = t () => (float[3,4] r) { n = Neg(x)  m = Neg(n)  r = Abs(m) },
    else_branch = e () => (float[3,4] r) { k = Exp(x)  r = Neg(k) }>"""


def test_failing_if_branch_is_inlined(reduce_model):
    reduction = reduce_model("abs", IF_NODE, {"c": np.array(True), "x": X}, np.abs(X))
    assert summarize_model(reduction) == (["Abs"], [[-7]])


def test_bug_that_requires_a_subgraph_retains_the_if(reduce_model):
    reduction = reduce_model("subgraph", IF_NODE, {"c": np.array(True), "x": X}, np.abs(X))
    assert sorted(reduction.sample.operators) == ["Abs", "Identity", "If"]
    assert reduction.failure.mismatched_output[1].size == 1


def test_loop_that_fails_in_a_later_iteration_is_unrolled(reduce_model):
    nodes = """trips = Constant<value = int64 {5}>()  go = Constant<value = bool {1}>()
        last, y = Loop(trips, go, x) <body = b (int64 i, bool c, float[2] s)
            => (bool again, float[2] next, float[2] row) {
            one = Constant<value = float {1}>()
            again = Identity(c)  next = Sub(s, one)  row = Abs(next) }>"""
    x = np.float32([0, -3])
    y = np.abs(x - np.arange(1, 6, dtype=np.float32)[:, None])
    assert summarize_model(reduce_model("abs", nodes, {"x": x}, y)) == (["Abs"], [[-7]])


def test_failing_function_is_inlined(reduce_model):
    function = '<domain: "custom", opset_import: ["": 21]> F (a) => (b) { n = Neg(a)  b = Abs(n) }'
    reduction = reduce_model("raise", "y = custom.F(x)", {"x": -X}, np.abs(X), functions=function)
    assert summarize_model(reduction) == (["Abs"], [[-7]])


def test_expected_output_is_not_reduced_without_the_oracle(reduce_model):
    reduction = reduce_model("custom", "n = Neg(x)  unused = Exp(x)  y = custom.Twice(n)", {"x": X}, -2 * X)
    assert summarize_model(reduction) == (["Neg", "Twice"], [X.tolist()])
    assert reduction.case.outputs[0].values.tolist() == (-2 * X).tolist()
    assert "the oracle cannot compute" in reduction.notes[0]


def test_oracle_is_used_once_the_custom_node_is_removed(reduce_model):
    reduction = reduce_model("abs", "t = custom.Twice(x)  y = Abs(t)", {"x": X / 2}, np.abs(X))
    assert summarize_model(reduction) == (["Abs"], [[-7]])
    assert reduction.failure.has_oracle_outputs


def test_error_without_the_oracle_reduces_nodes_but_not_data(reduce_model):
    reduction = reduce_model("reject", "n = Neg(x)  t = custom.Twice(n)  y = Neg(t)", {"x": X}, 2 * X)
    assert summarize_model(reduction) == (["Twice", "Neg"], [(-X).tolist()])


def test_search_timeout_returns_the_current_model(reduce_model):
    reduction = reduce_model("abs", "n = Neg(x)  y = Abs(n)", {"x": -X}, np.abs(X), budget_seconds=0)
    assert reduction.sample.operators == ["Neg", "Abs"]
    assert "ran out of time" in reduction.notes[0]


def test_exception_in_a_step_preserves_earlier_progress(reduce_model, monkeypatch):
    monkeypatch.setattr(worker_main, "reduce_tensors", lambda _: 1 / 0)
    reduction = reduce_model("abs", "n = Neg(x)  y = Abs(n)", {"x": -X}, np.abs(X))
    assert summarize_model(reduction) == (["Abs"], [X.tolist()])
    assert "stopped early: ZeroDivisionError" in reduction.notes[0]


def test_changed_timeout_applies_to_later_jobs(suite, scripted):
    (case,) = onnx_crosscheck.load(suite("a"))
    with contextlib.closing(RuntimeProcessPool(functools.partial(RuntimeProcess, timeout=20))) as process_pool:
        executor = CandidateExecutor(process_pool, spec.parse_spec(f"{scripted},always=hang"), 20)
        executor.timeout = 0.1
        job_result = executor.run(Sample(onnx.load_from_string(case.model), case.inputs))
    assert job_result.detail == "no answer within 0.1 s"

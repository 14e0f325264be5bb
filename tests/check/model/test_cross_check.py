"""Operators that the oracle lacks are compared between independent runtimes, or are unverified."""

import numpy as np
import pytest

import onnx_crosscheck
from check.model.model_helpers import (
    CORRECT_RUNTIME,
    disable_additional_sets,
    load_case,
    make_bug_injector,
    make_process,
    make_scale_rewrite,
    make_weights,
    parse_model,
)
from mocks.in_process import FunctionProcess
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.adapter import Failed
from onnx_crosscheck.runtimes.arrays import to_array
from onnx_crosscheck.runtimes.reference import Reference

BACKEND_ONE, BACKEND_TWO = "backend:module=one", "backend:module=two"
NEGATION_BUG = make_bug_injector(make_scale_rewrite(-1.0, "SampleOp"))
GRAPH = """g (float[4, 8] x) => (float[4, 8] y) {
    h = MatMul(x, w) g = com.microsoft.SampleOp(h) y = Tanh(g) }"""
TREE = """g (float[50, 1] x) => (int64[50] label, float[50, 3] scores) {
    label, scores = ai.onnx.ml.TreeEnsembleClassifier<
        classlabels_int64s = [0, 1, 2], nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
        nodes_featureids = [0, 0, 0], nodes_values = [0.5, 0.0, 0.0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], class_treeids = [0, 0, 0, 0], class_nodeids = [1, 1, 2, 2],
        class_ids = [0, 1, 1, 2], class_weights = [0.75, 0.25, WEIGHTS]>(x) }"""


@pytest.fixture
def case(tmp_path):
    return disable_additional_sets(load_case(parse_model(GRAPH, w=make_weights(8, 8)), tmp_path))


def check_on_runtimes(case, injectors, with_reference=False):
    """`injectors` maps each requested runtime, an alias of ONNX Runtime, to its bug or None."""

    def connect(runtime):
        if runtime.name != "reference":
            return make_process(spec.parse_spec("ort-cpu"), injectors.get(runtime.text))
        if with_reference:
            return FunctionProcess(lambda job: JobResult("ok", "", *Reference().run(job)))
        return make_process(runtime)

    return onnx_crosscheck.Checker(list(injectors), connect=connect).check(case)


def list_verdicts(rows):
    return [(row.verdict, row.blame) for row in rows]


@pytest.mark.parametrize(
    "runtimes",
    [
        ["ort-cpu"],
        ["ort-cpu", "ort-cpu:opt=all", "ort-web"],
        ["backend:module=onnxruntime.backend"],
        ["ort:provider=CPUExecutionProvider"],
    ],
)
def test_a_runtime_is_not_compared_with_its_own_implementation(case, runtimes):
    for row in check_on_runtimes(case, dict.fromkeys(runtimes)):
        assert (row.verdict, row.blame, row.fails()) == ("unverified", None, True)
        assert "com.microsoft.SampleOp ('g')" in row.detail
        # 256 multiply-adds and 32 Tanh elements, of 320 operations.
        assert row.coverage == 0.9


def test_ort_cpu_verifies_a_runtime_without_being_requested(case):
    (row,) = check_on_runtimes(case, {BACKEND_ONE: None})
    assert (row.verdict, row.coverage) == ("agree", 0.9)
    assert "matches ort-cpu in 1 node that the oracle lacks" in row.detail
    (row,) = check_on_runtimes(case, {BACKEND_ONE: NEGATION_BUG})
    assert (row.verdict, row.blame, row.node) == ("mismatch", "undecided", "g")


def test_blame_is_assigned_by_majority_vote(case):
    tie = check_on_runtimes(case, {BACKEND_ONE: NEGATION_BUG, "ort-cpu": None})
    assert list_verdicts(tie) == [("mismatch", "undecided")] * 2
    majority = check_on_runtimes(case, {BACKEND_ONE: NEGATION_BUG, BACKEND_TWO: None, "ort-cpu": None})
    assert list_verdicts(majority) == [("mismatch", "runtime"), ("agree", None), ("agree", None)]
    outvoted = check_on_runtimes(case, {BACKEND_ONE: None, BACKEND_TWO: None, "ort-cpu": NEGATION_BUG})
    assert list_verdicts(outvoted) == [("agree", None), ("agree", None), ("mismatch", "runtime")]


def test_a_difference_from_the_unoptimized_runtime_blames_the_optimizer(case):
    rows = check_on_runtimes(case, {"ort-cpu:opt=all": NEGATION_BUG, "ort-cpu": None})
    assert list_verdicts(rows) == [("mismatch", "optimizer"), ("unverified", None)]


@pytest.mark.parametrize(("factor", "verdict"), [(1 + 2e-6, "agree"), (1.002, "mismatch")])
def test_only_rounding_is_tolerated(case, factor, verdict):
    (row,) = check_on_runtimes(case, {BACKEND_ONE: make_bug_injector(make_scale_rewrite(factor, "SampleOp"))})
    assert row.verdict == verdict


def test_a_multi_node_bug_that_includes_an_opaque_node_is_found(case):
    inject = make_bug_injector(make_scale_rewrite(-1.0, "SampleOp"), required_node="tanh")
    model = parse_model(GRAPH.replace("y = Tanh", "[tanh] y = Tanh"), w=make_weights(8, 8))
    case.model = model.SerializeToString()
    (row,) = check_on_runtimes(case, {BACKEND_ONE: inject})
    assert (row.verdict, row.at_fault) == ("mismatch", ["SampleOp", "Tanh"])


def test_an_error_on_an_isolated_opaque_node_is_reported(case):
    def reject_single_node(model):
        if [node.op_type for node in model.graph.node] == ["SampleOp"]:
            raise Failed("no kernel state")

    (row,) = check_on_runtimes(case, {BACKEND_ONE: reject_single_node})
    assert (row.verdict, row.node) == ("error", "g")


def load_tree(directory, weights):
    model = parse_model(TREE.replace("WEIGHTS", weights))
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return disable_additional_sets(load_case(model, directory))


def swap_branches(model):
    names = {"nodes_truenodeids": "nodes_falsenodeids", "nodes_falsenodeids": "nodes_truenodeids"}
    for attribute in model.graph.node[0].attribute:
        attribute.name = names.get(attribute.name, attribute.name)


def test_the_reference_evaluator_breaks_a_tie(tmp_path):
    case = load_tree(tmp_path, "0.25, 0.75")
    rows = check_on_runtimes(case, {BACKEND_ONE: swap_branches, "ort-cpu": None}, with_reference=True)
    assert list_verdicts(rows) == [("mismatch", "runtime"), ("agree", None)]
    assert (rows[1].coverage, "oracle, " in rows[1].detail) == (0, False)


def test_either_label_of_tied_scores_is_correct(tmp_path):
    def prefer_second_class(model):
        (weights,) = (a for a in model.graph.node[0].attribute if a.name == "class_weights")
        weights.floats[-2:] = np.float32([0.4999999, 0.5000001])

    case = load_tree(tmp_path, "0.5000001, 0.4999999")
    (row,) = check_on_runtimes(case, {BACKEND_ONE: prefer_second_class})
    assert row.verdict == "agree"


def test_a_cross_checked_model_runs_on_several_input_sets_that_are_all_finite(tmp_path):
    case, inputs = load_case(parse_model(GRAPH, w=make_weights(8, 8)), tmp_path), []

    def record_inputs(job):
        inputs.extend(to_array(x) for name, x in job.inputs.items() if name == "x")
        return CORRECT_RUNTIME(job)

    checker = onnx_crosscheck.Checker([BACKEND_ONE, BACKEND_TWO], connect=lambda _: FunctionProcess(record_inputs))
    assert list_verdicts(checker.check(case)) == [("agree", None)] * 2
    assert len({x.tobytes() for x in inputs}) > 2
    assert np.isfinite(inputs).all()

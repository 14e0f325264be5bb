"""ZipMap on a runtime that lacks it, and the two ranks of DictVectorizer."""

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from check.model.model_helpers import (
    disable_additional_sets,
    load_case,
    make_bug_injector,
    make_process,
    make_scale_rewrite,
    parse_model,
)
from mocks.in_process import FunctionProcess
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes import spec

ZIPMAP = 'y = ai.onnx.ml.ZipMap<classlabels_strings = ["b", "c", "a"]>'
CLASSIFIER = f"g (float[?, 3] x) => (seq(map(string, float)) y) {{ scores = Softmax(x) {ZIPMAP}(scores) }}"
NOTE = "ZipMap was not run, since the runtime lacks it"


def load_graph(graph, directory, opset=21):
    model = parse_model(graph, opset)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    return disable_additional_sets(load_case(model, directory))


def check_without_operator(case, op_type, inject=None):
    """Return the row of `case` on a runtime that lacks `op_type`, and is otherwise ONNX Runtime."""
    process = make_process(spec.parse_spec("ort-cpu"), inject)

    def run_job(job):
        is_missing = any(node.op_type == op_type for node in onnx.load_from_string(job.model).graph.node)
        return JobResult("unsupported", f"no operator {op_type}") if is_missing else process(job)

    (row,) = onnx_crosscheck.Checker(["tract"], connect=lambda _: FunctionProcess(run_job)).check(case)
    return row


@pytest.mark.parametrize("opset", [9, 21])
def test_the_nodes_before_a_missing_zipmap_are_checked(tmp_path, opset):
    row = check_without_operator(load_graph(CLASSIFIER, tmp_path, opset), "ZipMap")
    assert row.verdict == "agree" and NOTE in row.notes


def test_a_bug_before_a_missing_zipmap_is_localized(tmp_path):
    inject = make_bug_injector(make_scale_rewrite(1.02, "Softmax"))
    row = check_without_operator(load_graph(CLASSIFIER, tmp_path), "ZipMap", inject)
    assert (row.verdict, row.node) == ("mismatch", "scores")


def test_zipmap_is_kept_if_another_operator_is_missing(tmp_path):
    row = check_without_operator(load_graph(CLASSIFIER, tmp_path), "Softmax")
    assert row.verdict == "unsupported" and NOTE not in row.notes


def test_a_missing_zipmap_that_is_the_only_node_is_unsupported(tmp_path):
    case = load_graph(f"g (float[?, 3] x) => (seq(map(string, float)) y) {{ {ZIPMAP}(x) }}", tmp_path)
    assert check_without_operator(case, "ZipMap").verdict == "unsupported"


@pytest.mark.parametrize(
    ("shape", "verdict"), [([3], "agree"), ([1, 3], "agree"), ([3, 1], "mismatch"), ([1, 1, 3], "mismatch")]
)
def test_dict_vectorizer_may_return_a_vector_or_a_row(tmp_path, shape, verdict):
    graph = """g (map(string, float) x) => (float[?, ?] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(x) }"""

    def reshape_output(node):
        if node.op_type != "DictVectorizer":
            return [node]
        name, node.output[0] = node.output[0], "row"
        sizes = onnx.helper.make_node("Constant", [], ["sizes"], value=onnx.numpy_helper.from_array(np.array(shape)))
        return [node, sizes, onnx.helper.make_node("Reshape", ["row", "sizes"], [name])]

    row = check_without_operator(load_graph(graph, tmp_path), "ZipMap", make_bug_injector(reshape_output))
    assert row.verdict == verdict

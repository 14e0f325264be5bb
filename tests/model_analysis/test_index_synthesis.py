"""Synthesized indices and class labels cover their full range."""

import numpy as np
import pytest

from check.model.model_helpers import load_case, parse_model
from onnx_cases.case import InputRole
from onnx_cases.model_analysis.inputs import values
from onnx_cases.model_analysis.inputs.synthesis import generate_additional_inputs


def list_index_sets(graph, directory):
    case = load_case(parse_model(graph), directory)
    return [case.inputs["i"], *(inputs["i"] for _, inputs in generate_additional_inputs(case.inputs, case.synthesis))]


@pytest.mark.parametrize("op_type", ["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"])
def test_every_set_of_labels_has_the_first_and_the_last_class(op_type, tmp_path):
    graph = f"g (float[3, 40] x, int64[3] i) => (float y) {{ y = {op_type}(x, i) }}"
    assert {(labels.min(), labels.max()) for labels in list_index_sets(graph, tmp_path)} == {(0, 39)}


def test_a_single_index_takes_each_end_in_some_set(tmp_path):
    graph = "g (float[900] x, int64 i) => (float y) { y = Gather(x, i) }"
    assert {0, 899, -900} <= set(map(int, list_index_sets(graph, tmp_path)))


def test_one_hot_indices_span_the_depth(tmp_path):
    graph = "g (int64[2] i) => (float[2, 70] y) <int64 d = {70}, float[2] v = {0, 1}> { y = OneHot(i, d, v) }"
    assert sorted(list_index_sets(graph, tmp_path)[0]) == [0, 69]


def test_each_coordinate_spans_its_own_axis(tmp_path):
    graph = "g (float[2, 3, 50, 1] x, int64[2, 4, 2] i) => (float[2, 4, 1] y) { y = GatherND<batch_dims = 1>(x, i) }"
    indices = list_index_sets(graph, tmp_path)[0]
    assert (indices.min((0, 1)).tolist(), indices.max((0, 1)).tolist()) == ([0, 0], [2, 49])


def test_indices_span_a_dynamic_dimension(tmp_path):
    graph = "g (float[b, n] x, int64[4] i) => (float[b, 4] y) { r = Relu(x) y = Gather<axis = 1>(r, i) }"
    x, indices = load_case(parse_model(graph), tmp_path).inputs.values()
    assert x.shape[1] > 2
    assert (indices.min(), indices.max()) == (0, x.shape[1] - 1)


@pytest.mark.parametrize("distribution", ["ordinary", "large", "small", "negative"])
def test_indices_are_valid_and_include_both_ends(distribution):
    rng = np.random.default_rng(0)
    for index_count, size in rng.integers((1, 3), (300, 20), (50, 2)).tolist():
        role = InputRole("index", index_count, may_be_negative=True)
        indices = values.sample_input(role, np.dtype("int8"), (size,), distribution, rng, 13)
        expected_min = -min(index_count, 128) if distribution == "negative" else 0
        assert (indices.min(), indices.max()) == (expected_min, min(index_count - 1, 127))

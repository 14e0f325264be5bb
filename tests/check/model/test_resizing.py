"""A resized input set runs only if the model's operators and declared shapes allow its sizes."""

import numpy as np
import pytest

from check.model.model_helpers import check_case, load_case, make_weights, parse_model
from onnx_cases.model_analysis.error_propagation import ErrorPropagation
from onnx_cases.model_analysis.inputs.resizing import RESIZED_SET_NAMES


def list_resized_sets(row):
    return [name for name in RESIZED_SET_NAMES if any(name in line for line in row.inputs)]


@pytest.mark.parametrize(
    ("graph", "weights"),
    [
        (
            "(float[3, n, 2] x) => (float[3, n, 2] y) { y = ReverseSequence(x, lengths) }",
            {"lengths": np.int64([3, 1, 2, 0, 1, 2, 3, 3, 2, 1, 0, 1, 2])},
        ),
        (
            '(float[3, n, 2] x) => (float[1, n, 2] y) { "", y = GRU<hidden_size = 2>(x, w, w, "", "", h) }',
            {"w": make_weights(1, 6, 2), "h": make_weights(1, 13, 2)},
        ),
        (
            "(float[n, 3] x) => (float[n, 4] y) { y = Gemm(x, w, c) }",
            {"w": make_weights(3, 4), "c": make_weights(2, 4)},
        ),
    ],
    ids=["ReverseSequence", "GRU", "Gemm"],
)
def test_a_constant_operand_fixes_a_dimension(tmp_path, graph, weights):
    row = check_case(load_case(parse_model(f"g {graph}", **weights), tmp_path))
    assert (row.verdict, list_resized_sets(row)) == ("agree", ["first-size"]), row.detail


@pytest.mark.parametrize(
    ("declarations", "expected_sets"),
    [
        ("(float[a, b] y)", ["smaller", "larger", "rearranged", "first-size"]),
        ("(float[a, b] y) <float[2, b] t>", ["first-size"]),
        ("(float[a, 13] y)", ["larger", "first-size"]),
        # A declaration that the first set contradicts is no constraint.
        ("(float[a, a] y)", ["smaller", "larger", "rearranged", "first-size"]),
    ],
)
def test_a_declared_size_fixes_a_dimension(tmp_path, declarations, expected_sets):
    model = parse_model(f"g (float[a, b] x) => {declarations} {{ t = Neg(x) y = Abs(t) }}")
    assert list_resized_sets(check_case(load_case(model, tmp_path))) == expected_sets


def test_a_shared_name_constrains_a_dimension(tmp_path):
    graph = "g (float[n] x) => (float[n] y) { t = Neg(x) y = Slice(t, start, end) }"
    row = check_case(load_case(parse_model(graph, start=np.int64([0]), end=np.int64([20])), tmp_path))
    assert (row.verdict, list_resized_sets(row)) == ("agree", ["smaller", "first-size"])


def test_rounding_is_simulated_once_for_each_set(tmp_path, monkeypatch):
    measure, node_counts = ErrorPropagation.measure, []

    def count_measurement(propagation, *arguments):
        result = measure(propagation, *arguments)
        node_counts.append(len(result.subgraph.nodes))
        return result

    monkeypatch.setattr(ErrorPropagation, "measure", count_measurement)
    row = check_case(load_case(parse_model("g (float[n] x) => (float[n] y) { t = Neg(x) y = Tanh(t) }"), tmp_path))
    assert row.verdict == "agree" and node_counts.count(2) == len(row.inputs)

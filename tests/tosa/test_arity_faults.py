"""Repair of an invalid input or output list, and injection of the error into an ONNX model."""

import onnx
import pytest

from onnx_cases.tosa import arity_faults, preconditions
from onnx_cases.tosa.versions import V0_40, V1_0
from tosa.valid_graphs import EXAMPLE_KEYS, make_block, make_example, make_graph, make_model

ARITY_ERRORS = {
    "extra input": lambda operator: operator.inputs.append("extra"),
    "missing input": lambda operator: operator.inputs.pop(),
    "extra output": lambda operator: operator.outputs.append("extra"),
    "no outputs": lambda operator: operator.outputs.clear(),
}


def make_invalid_graph(version, op, error):
    graph = make_example(version, op)
    ARITY_ERRORS[error](graph.main.operators[-1])
    return graph


def make_invalid_model(version, op, error):
    valid = make_example(version, op)
    valid_model = make_model(valid, preconditions.sample_valid_inputs(valid, op))
    result = onnx.load_from_string(arity_faults.inject_arity_error(valid_model, make_invalid_graph(version, op, error)))
    pairs = zip(onnx.load_from_string(valid_model).graph.node, result.graph.node, strict=True)
    (changed,) = [after for before, after in pairs if before != after]
    return result, changed


@pytest.mark.parametrize("error", ARITY_ERRORS)
def test_repair_restores_the_list_without_mutating_the_graph(error):
    for version, op in EXAMPLE_KEYS:
        graph = make_invalid_graph(version, op, error)
        repaired = arity_faults.repair_arity(graph)
        assert repaired.main.operators == make_example(version, op).main.operators
        assert graph.main.operators == make_invalid_graph(version, op, error).main.operators


def test_only_arity_errors_are_repaired():
    assert arity_faults.repair_arity(make_example(V1_0, "ABS")) is None
    assert arity_faults.repair_arity(make_example(V1_0, "CONCAT", y="INT8[2,8]")) is None
    two_errors = make_example(V1_0, "ABS", y="FP32[7]")
    two_errors.main.operators[-1].inputs.append("extra")
    assert arity_faults.repair_arity(two_errors) is None


def test_graph_with_several_operators_is_not_repaired():
    steps = [("ABS", "x", "t", {}), ("ABS", "t x", "y", {})]
    graph = make_graph(V1_0, make_block("main", steps, "y", **dict.fromkeys("xty", "FP32[2]")))
    assert arity_faults.repair_arity(graph) is None


@pytest.mark.parametrize("error", ARITY_ERRORS)
@pytest.mark.parametrize(
    ("version", "op", "op_type"),
    [
        (V0_40, "GATHER", "Gather"),
        (V0_40, "MAX_POOL2D", "MaxPool"),
        (V0_40, "CLAMP", "Clip"),
        (V1_0, "CONV2D", "ConvInteger"),
        (V1_0, "REDUCE_SUM", "ReduceSum"),
    ],
)
def test_checker_rejects_the_error_injected_into_the_main_node(version, op, op_type, error):
    result, changed = make_invalid_model(version, op, error)
    assert changed.op_type == op_type
    with pytest.raises(onnx.checker.ValidationError, match=r"(input|output) size"):
        onnx.checker.check_model(result)


def test_extra_input_can_be_valid_in_onnx():
    result, changed = make_invalid_model(V0_40, "MAXIMUM", "extra input")
    assert (changed.op_type, len(changed.input)) == ("Max", 3)
    onnx.checker.check_model(result, full_check=True)

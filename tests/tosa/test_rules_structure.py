"""Well-formed graphs, and control flow."""

from dataclasses import replace

import pytest

from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits
from onnx_cases.tosa import rules
from onnx_cases.tosa.versions import V0_40, V1_0
from tosa.valid_graphs import make_block, make_conditional, make_countdown, make_graph, make_tensor

VECTORS = dict.fromkeys("xty", "FP32[2]")


def make_chain(*steps, outputs="y"):
    steps = [("ABS", source, result, {}) for source, result in steps]
    return make_graph(V1_0, make_block("main", steps, outputs, **VECTORS))


def test_operators_may_come_in_any_order():
    assert rules.find_violation(make_chain("ty", "xt")) is None


@pytest.mark.parametrize(
    ("graph", "rule"),
    [
        (make_chain("ty", "yt"), "GraphCycle"),
        (make_chain("xy", "ty"), "TensorDefinedTwice"),
        (make_chain("qy"), "WrongInputList"),
        (make_chain("xy", outputs="q"), "UndeclaredTensor"),
        (make_chain("xy", outputs=""), "NoGraphOutputs"),
    ],
)
def test_malformed_block_is_rejected(graph, rule):
    assert rules.find_violation(graph).rule == rule


@pytest.mark.parametrize(
    ("inputs", "rule"),
    [([], "UndefinedTensor"), (["x", "x"], "TensorDefinedTwice"), (["x", "y"], "TensorDefinedTwice")],
)
def test_each_tensor_has_exactly_one_source(inputs, rule):
    graph = make_chain("xy")
    graph.main.inputs = inputs
    assert rules.find_violation(graph).rule == rule


def test_empty_constant_must_be_listed_as_an_input():
    lazy = make_graph(V1_0, make_block("main", [("CONST", "", "y", {})], "y", y="FP32[2]"))
    assert rules.find_violation(lazy).rule == "ConstWithoutValues"
    lazy.main.inputs = ["y"]
    assert rules.find_violation(lazy) is None


@pytest.mark.parametrize("version", [V0_40, V1_0])
@pytest.mark.parametrize(
    ("factory", "block_name", "name", "declared", "rule"),
    [
        (make_conditional, "main", "flag", "INT8[]", "CondIfCondNotMatchingBool"),
        (make_conditional, "main", "flag", "BOOL[2]", "CondIfCondShapeNotSizeOne"),
        (make_conditional, "then", "a", "INT32[1]", "CondIfInputListThenGraphMismatch"),
        (make_conditional, "else", "b", "FP32[2]", "CondIfInputListElseGraphMismatch"),
        (make_conditional, "else", "y", "INT32[3]", "CondIfOutputListElseGraphMismatch"),
        (make_countdown, "main", "sum", "INT32[3]", "InputListOutputListMismatch"),
        (make_countdown, "c", "step", "INT32[3]", "InputListCondGraphMismatch"),
        (make_countdown, "b", "total", "INT32[1]", "InputListBodyGraphInputMismatch"),
        (make_countdown, "b", "sum", "INT32[3]", "InputListBodyGraphOutputMismatch"),
        (make_countdown, "c", "more", "INT32[]", "CondGraphOutputNotMatchingBool"),
        (make_countdown, "c", "more", "BOOL[2]", "CondGraphOutputShapeNotSizeOne"),
        (make_countdown, "b", "one", "INT32[1]=1", "RankMismatch"),
    ],
)
def test_control_flow(version, factory, block_name, name, declared, rule):
    graph = factory(version)
    assert rules.find_violation(graph) is None
    graph.blocks[block_name].tensors[name] = make_tensor(name, declared)
    assert rules.find_violation(graph).rule == rule


@pytest.mark.parametrize(("name", "rule"), [("gone", "UnknownSubgraph"), ("b", "MaxNestingExceeded")])
def test_subgraph_must_exist_and_not_contain_itself(name, rule):
    graph = make_countdown()
    loop, body = graph.main.operators[0], graph.blocks["b"]
    loop.attributes["body_graph"] = name
    body.operators, body.outputs = [loop], loop.outputs
    body.tensors = graph.main.tensors
    assert rules.find_violation(graph).rule == rule


def make_nested_graph(depth):
    def make_level(n):
        step = "COND_IF", "x x", "y", {"then_graph": str(n + 1), "else_graph": str(n + 1)}
        return make_block(str(n), [step], "y", x="BOOL[]", y="BOOL[]")

    return make_graph(V1_0, *map(make_level, range(depth)), make_block(str(depth), [], "x", x="BOOL[]"))


def test_nesting_is_limited_and_shared_blocks_are_not_checked_again():
    limits = Limits(max_nodes=2**70)
    assert rules.find_violation(replace(make_nested_graph(limits.max_depth), limits=limits)) is None
    with pytest.raises(InvalidTestError, match="--max-depth"):
        rules.find_violation(replace(make_nested_graph(limits.max_depth + 1), limits=limits))

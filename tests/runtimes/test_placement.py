"""The node placement rule, and the graph summary that it uses."""

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from onnx_crosscheck.process.summarize import summarize_model
from onnx_crosscheck.runtimes import placement
from onnx_crosscheck.runtimes.adapter import Unsupported
from runtimes.jobs import make_model

CHAIN = """g (float[1] x) => (float[1] y) {
    ["helper.1"] a = Neg(x) ["subject.2"] b = Relu(a) ["helper.3"] c = Clip(b)
    ["subject.4"] y = Abs(c) }"""


def check_gpu_placement(graph, on_gpu, on_cpu, is_optimized=False):
    placements = [
        placement.NodePlacement(provider, *node.split("="))
        for provider, nodes in (("GPU", on_gpu), ("CPU", on_cpu))
        for node in nodes.split()
    ]
    return placement.check_placement(summarize_model(make_model(graph)), placements, "GPU", is_optimized)


def test_layout_transformation_may_rename_or_add_nodes():
    notes = check_gpu_placement(CHAIN, "subject.2_token_7=Relu subject.4=Abs", "helper.1=Neg new=Transpose")
    assert notes == ["helper nodes fell back to the CPU: Neg, Transpose"]


def test_a_node_fused_from_a_tested_node_is_under_test():
    assert check_gpu_placement(CHAIN, "fused=Both", "", is_optimized=True) == []
    with pytest.raises(Unsupported, match=r"'fused', made from Relu node 'subject\.2',"):
        check_gpu_placement(CHAIN, "subject.4=Abs", "fused=Both", is_optimized=True)


def test_a_helper_that_absorbed_a_tested_node_must_not_fall_back():
    with pytest.raises(Unsupported, match=r"helper\.3"):
        check_gpu_placement(CHAIN, "helper.1=Neg subject.4=Abs", "helper.3=Clip", is_optimized=True)


def test_running_only_helpers_is_unsupported():
    with pytest.raises(Unsupported, match="runs no node under test"):
        check_gpu_placement(CHAIN, "helper.1=Neg helper.3=Clip", "", is_optimized=True)


def test_an_inlined_helper_is_not_under_test():
    assert check_gpu_placement(CHAIN, "subject.2=Relu subject.4=Abs helper.1=Neg", "=Min =Max")


def test_one_folded_tested_node_is_unsupported():
    graph = """g (float[1] x) => (float[1] y) { k = Constant<value_floats = [1.0]>()
        ["subject.1"] a = Exp(k) ["subject.2"] y = Add(a, x) }"""
    assert check_gpu_placement(graph, "subject.1=Exp subject.2=Add", "", is_optimized=True) == []
    with pytest.raises(Unsupported, match=r"computes Exp node 'subject\.1' on the CPU"):
        check_gpu_placement(graph, "subject.2=Add", "", is_optimized=True)


def test_a_folded_node_is_detected_among_duplicate_names():
    graph = """g (float[1] x) => (float[1] y) <float[1] k = {1}> {
        a = Exp(k) b = Exp(x) y = Add(a, b) }"""
    assert check_gpu_placement(graph, "=Exp =Exp =Add", "", is_optimized=True) == []
    with pytest.raises(Unsupported, match="computes an unnamed Exp node on the CPU"):
        check_gpu_placement(graph, "=Exp =Add", "", is_optimized=True)


def test_a_branch_on_a_constant_still_depends_on_what_it_captures():
    graph = """g (float[1] x) => (float[1] y) <bool c = {1}> { y = If(c) <
        then_branch = a () => (float[1] t) { t = Abs(x) },
        else_branch = b () => (float[1] e) { e = Neg(x) }> }"""
    summary = summarize_model(make_model(graph))
    assert [node.op_type for node in summary.nodes] == ["Abs", "Neg", "If"]
    assert summary.get_constant_tested_nodes() == []


names = st.text(min_size=1, max_size=200)


@given(st.lists(st.tuples(names, names, st.lists(names, max_size=3)), max_size=4), st.floats())
def test_the_graph_summary_matches_the_model(nodes, alpha):
    protos = [
        helper.make_node(f"Op{op}", inputs, [name], name, alpha=alpha, axis=-1, pads=[300, -1])
        for name, op, inputs in nodes
    ]
    x, y = (helper.make_tensor_value_info(n, element_type, [1000]) for n, element_type in (("x", 10), ("y", 22)))
    weights = helper.make_tensor("w", onnx.TensorProto.DOUBLE, [300], [1.0] * 300)
    graph = helper.make_graph(protos, "g", [x], [y], [weights])
    summary = summarize_model(helper.make_model(graph).SerializeToString())
    assert summary.nodes == [(n.name, n.op_type, list(n.input), list(n.output)) for n in protos]
    assert (summary.inputs, summary.outputs, summary.types) == (["x"], ["y"], {10, 11, 22})


def test_a_full_model_is_supported_if_the_provider_runs_any_node():
    placements = [placement.NodePlacement("CPU", "size", "Shape"), placement.NodePlacement("GPU", "sum", "Add")]
    notes = placement.check_full_model_placement(placements, "GPU")
    assert notes == ["nodes fell back to the CPU, 1 of 2: Shape ('size')"]
    with pytest.raises(Unsupported):
        placement.check_full_model_placement(placements[:1], "GPU")

"""Each variant of the patterns of `suite:graphs` draws the structure that it exists for."""

from random import Random

import numpy as np
import onnx
import pytest

from onnx_cases.dtypes import BOOL, FLOAT16, FLOAT32, INT64, UINT8
from onnx_cases.generate import graphs, suite
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.pattern import PATTERNS, Pattern
from onnx_cases.generate.sampler import SampleRejectedError
from onnx_cases.generate.variants.producers import add_exact_producer
from onnx_cases.graph import traversal
from onnx_cases.graph.serialization import decode_attribute


def generate_cases(name, count):
    families = [family for family in graphs.list_families() if family.name == name]
    return [entry.convert() for entry in suite.list_entries(families, count, 0, "", "", "graphs")]


def generate_graphs(name, count):
    return [onnx.load_from_string(case.model).graph for case in generate_cases(name, count)]


def list_nodes(graph, op_type):
    return [node for node in graph.node if node.op_type == op_type]


def get_attributes(node):
    return {attribute.name: decode_attribute(attribute) for attribute in node.attribute}


def get_producers(graph):
    return {name: node for node in graph.node for name in node.output}


def test_a_sample_of_every_variant_is_valid_onnx():
    names = sorted(graphs.load_patterns().keys() - PATTERNS.keys())[::4]
    families = [family for family in graphs.list_families() if family.name in names]
    assert len(families) > 100
    for family in families:
        case = suite.list_entries([family], 1, 3, "", "", "graphs")[0].convert()
        assert not case.ruling, case.name
        onnx.checker.check_model(case.model, full_check=True)


def test_an_exact_producer_computes_its_operand():
    op_types = set()
    for seed in range(400):
        g = GraphGenerator(Random(seed), 21, "exact", False, True)
        p = Pattern(g, g.pick(FLOAT32, FLOAT16, INT64, INT64, UINT8, BOOL))
        x = g.draw_tensor(p.dtype, g.pick((), (1,), (3,), (0,), (2, 1, 3)))
        try:
            y = add_exact_producer(p, x)
        except SampleRejectedError:
            continue
        np.testing.assert_array_equal(y.interval.to_array(), x.data, strict=True)
        op_types.add(g.graph.node[-1].op_type)
    assert op_types >= {"Cast", "Concat", "Constant", "Gather", "Neg", "Not", "Shape", "Slice", "Split", "Transpose"}


@pytest.mark.parametrize(("op_type", "operand_count"), [("Gemm", 3), ("Slice", 5)])
def test_every_operand_gets_a_producer(op_type, operand_count):
    indices = set()
    for graph in generate_graphs(f"{op_type} with computed operands", 25):
        for node in list_nodes(graph, op_type)[-1:]:
            indices |= {i for i, name in enumerate(node.input) if name in get_producers(graph)}
    assert indices == set(range(operand_count))


def test_inputs_and_outputs_are_quantized_at_every_granularity():
    granularities = set()
    for graph in generate_graphs("Transpose quantised on every edge", 40):
        scale_ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer}
        for node in graph.node:
            is_input = node.op_type == "DequantizeLinear" and node.input[0] not in get_producers(graph)
            is_output = node.op_type == "QuantizeLinear" and node.input[0] in get_producers(graph)
            if (is_input or is_output) and node.input[1] in scale_ranks:
                granularities.add((is_input, scale_ranks[node.input[1]] > 0, "block_size" in get_attributes(node)))
    kinds = [(False, False), (True, False), (True, True)]
    assert granularities == {(is_input, *kind) for is_input in (False, True) for kind in kinds}


def test_parallel_chains_share_constants_after_a_difference():
    def has_shared_suffix(graph):
        producers, nodes = get_producers(graph), list_nodes(graph, "Slice")
        pairs = [(a, b) for a in nodes for b in nodes if a is not b and a.input[1:] == b.input[1:]]
        prefixes = [[producers.get(node.input[0]) for node in pair] for pair in pairs]
        return any(a and b and a.op_type == "Slice" and a.input[1:] != b.input[1:] for a, b in prefixes)

    assert sum(map(has_shared_suffix, generate_graphs("Slice twice in parallel", 30))) >= 5


def test_two_rare_conditions_occur_together():
    def has_conditions(case):
        nodes = list_nodes(onnx.load_from_string(case.model).graph, "Reshape")
        is_empty = any(not x.size for x in case.inputs.values())
        return is_empty and any(get_attributes(node).get("allowzero") for node in nodes)

    assert sum(map(has_conditions, generate_cases("Reshape twice under two rare conditions", 100))) >= 5


def test_branches_own_initializers_and_capture_intermediates():
    main_graphs = generate_graphs("Tile twice under two rare conditions", 200)
    branches = [
        (graph, subgraph) for graph in main_graphs for node in graph.node for subgraph in traversal.get_subgraphs(node)
    ]
    assert any(branch.initializer for _, branch in branches)
    assert any(branch.node[0].input[:1] and branch.node[0].input[0] in get_producers(g) for g, branch in branches)

"""The validator and the preconditions on Arm's own tests."""

import re
from pathlib import Path

import pytest

from onnx_cases.limits import Limits
from onnx_cases.tosa import block_scaling, preconditions, rules
from onnx_cases.tosa.case_directory import CaseDirectory
from onnx_cases.tosa.parse import parse_graph
from onnx_cases.tosa.read import _fill_constants
from support import get_corpus_directory


def load_graph(desc_path):
    """Load a graph and its inputs. A lazy test gets no inputs, which would need Arm's tools."""
    directory = CaseDirectory(str(desc_path.parent), Limits())
    graph = parse_graph(directory.graph_path, Path(directory.graph_path).read_bytes(), Limits())
    if desc_path.parents[4].name == "lazy" or rules.find_violation(graph):
        return graph, {}
    _fill_constants(graph, data := directory.read_inputs(graph, graph.main.inputs))
    return graph, data


@pytest.mark.parametrize(("name", "negative_count"), [("tosa-0.40", 384), ("tosa-1.0", 461), ("tosa-1.1", 308)])
def test_only_negative_tests_are_rejected_each_by_its_rule(name, negative_count):
    rejected_count = 0
    for desc_path in sorted(get_corpus_directory(name).rglob("desc.json")):
        directory = desc_path.parent
        graph, inputs = load_graph(desc_path)
        violation = rules.find_violation(graph)
        expected_rule = re.search(r"_ERRORIF_([^_]+)", directory.name)
        assert (violation and violation.rule) == (expected_rule and expected_rule[1]), directory.name
        if violation:
            rejected_count += 1
            continue
        graph = block_scaling.split_block_scaled(graph)
        for data in inputs, preconditions.sample_valid_inputs(graph, directory.name):
            if reason := preconditions.find_violation(graph, data):
                # Arm's 0.40 generator sampled SCATTER's indices with replacement.
                assert name == "tosa-0.40", reason
                assert "no index repeats" in reason
    assert rejected_count == negative_count

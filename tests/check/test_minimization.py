"""The minimisers, on predicates whose smallest solution is known."""

import types

import numpy as np
import pytest
from onnx import helper

from onnx_crosscheck.check.minimization import GraphMinimizer, minimize_sequence


@pytest.mark.parametrize("seed", range(20))
def test_minimize_sequence_returns_exactly_the_required_items(seed):
    random = np.random.default_rng(seed)
    size = int(random.integers(4, 200))
    required = set(random.choice(size, 3, replace=False).tolist())
    assert set(minimize_sequence(range(size), lambda items: required <= set(items))) == required


def make_graph(nodes, outputs):
    return types.SimpleNamespace(nodes=nodes, outputs=outputs, constants=set())


def make_chain(node_count):
    nodes = [helper.make_node("Neg", [f"{i - 1}"], [f"{i}"]) for i in range(node_count)]
    return make_graph(nodes, nodes[-1].output)


def list_indices(graph):
    return [int(node.output[0]) for node in graph.nodes]


def make_minimizer(triggers, failing_graphs):
    """Return a minimiser whose subgraphs fail if they contain any of `triggers`."""

    def reproduce(_, nodes, outputs):
        graph = make_graph(nodes, outputs)
        if not any(set(trigger) <= set(list_indices(graph)) for trigger in triggers):
            return None
        failing_graphs.append(graph)
        return graph

    return GraphMinimizer(reproduce)


@pytest.mark.parametrize("seed", range(20))
def test_the_first_of_two_failing_subgraphs_is_found(seed):
    random = np.random.default_rng(seed)
    node_count, length = int(random.integers(30, 600)), int(random.integers(1, 10))
    starts = sorted(random.choice(node_count - length, 2, replace=False))
    triggers = [list(range(start, start + length)) for start in starts]
    minimizer = make_minimizer(triggers, [])
    prefix = minimizer.find_failing_prefix(make_chain(node_count))
    assert list_indices(minimizer.remove_upstream_nodes(prefix, prefix.outputs[-1])) == triggers[0]


def test_a_graph_that_never_fails_has_no_failing_prefix():
    assert make_minimizer([], []).find_failing_prefix(make_chain(200)) is None


def test_nodes_between_the_failing_ones_are_removed():
    make_minimizer([[3, 20]], failing_graphs := []).remove_any_nodes(make_chain(30))
    assert (list_indices(failing_graphs[-1]), failing_graphs[-1].outputs) == ([3, 20], ["3", "20"])

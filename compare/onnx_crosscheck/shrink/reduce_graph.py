"""Reduction of a failing model's nodes and outputs."""

import functools
import itertools
from collections.abc import Sequence

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnx_cases.graph.extraction import Sample, extract_validated
from onnx_cases.graph.traversal import (
    copy_node,
    get_external_names,
    get_produced_names,
    get_subgraphs,
    iter_graphs,
    prune_dead_nodes,
    rename_values,
)
from onnx_crosscheck.check.minimization import GraphMinimizer, minimize_sequence
from onnx_crosscheck.shrink import control_flow
from onnx_crosscheck.shrink.reducer import Reducer

_MAX_NAME_LENGTH = 24


def reduce_graph(reducer: Reducer) -> None:
    """Remove the nodes and outputs that the failure in `reducer` does not need."""
    minimizer = GraphMinimizer(functools.partial(_try_subgraph, reducer))
    # Rebuilding with the same outputs removes dead nodes and metadata.
    reducer.try_outputs(reducer.sample.outputs)
    while True:
        previous, difference = reducer.sample, reducer.failure.difference
        if not (difference and reducer.try_outputs([difference.output])):
            minimize_sequence(reducer.sample.outputs, reducer.try_outputs)
        if not reducer.failure.has_oracle_outputs:
            # If the standard nodes alone reproduce the failure, the oracle can compute the model.
            minimizer.try_subset(reducer.sample, [n for n in reducer.sample.nodes if not n.domain])
        if difference := reducer.failure.difference:
            # Do this first: an earlier failure that does not reach the output is a different bug.
            minimizer.remove_upstream_nodes(reducer.sample, difference.output)
        minimizer.find_failing_prefix(reducer.sample)
        minimizer.remove_any_nodes(reducer.sample)
        # Bypassing changes values, so it runs only when no other step makes progress.
        if not control_flow.inline_control_flow(reducer) and reducer.sample is previous:
            _bypass_nodes(reducer)
        if reducer.sample is previous:
            break
    _shorten_names(reducer)


def _try_subgraph(
    reducer: Reducer, parent: Sample, nodes: Sequence[NodeProto], outputs: Sequence[str]
) -> Sample | None:
    """Return the subgraph of `parent` with `nodes` and `outputs`, if `reducer` accepts it."""
    outputs = [name for name in outputs if name in parent.outputs or name in parent.tensors]
    values = reducer.executor.compute_values(parent, get_external_names(prune_dead_nodes(nodes, outputs)))
    return reducer.sample if reducer.try_same_values(extract_validated(parent, nodes, outputs, values)) else None


def _shorten_names(reducer: Reducer) -> None:
    """Replace long value names, which are hard to read and can disclose a private model."""
    previous = reducer.sample
    values = [*previous.data, *get_produced_names(previous.nodes)]
    if max(map(len, values)) <= _MAX_NAME_LENGTH or any(map(get_subgraphs, previous.nodes)):
        return
    prefixes = ["x" if n in previous.inputs else "c" if n in previous.data else "t" for n in values]
    names = {n: f"{prefix}{i}" for i, (n, prefix) in enumerate(zip(values, prefixes, strict=True))}
    model = ModelProto.FromString(previous.content)
    graph = model.graph
    rename_values(graph.node, names)
    protos: list[ValueInfoProto | TensorProto] = [*graph.input, *graph.output, *graph.initializer]
    for proto in protos:
        proto.name = names.get(proto.name, proto.name)
    for i, node in enumerate(graph.node):
        node.name = f"{'helper.' * node.name.startswith('helper.')}{node.op_type}_{i}"
    reducer.try_same_values(Sample(model, {names[name]: array for name, array in previous.inputs.items()}))


def _bypass_nodes(reducer: Reducer) -> None:
    """Try to replace each node's output with one of its inputs, in subgraphs too."""
    if not reducer.failure.has_oracle_outputs:
        return
    for graph_index in itertools.count():
        graphs = list(iter_graphs(reducer.sample.model.graph))
        if graph_index >= len(graphs):
            return
        for node_index in reversed(range(len(graphs[graph_index].node))):
            previous = reducer.sample
            nodes = list(iter_graphs(previous.model.graph))[graph_index].node
            operands = list(nodes[node_index].input if node_index < len(nodes) else ())
            # Two mutually inverse nodes can only be removed together.
            producers = [node for node in nodes if not set(operands).isdisjoint(node.output)]
            operands += (name for node in producers for name in node.input)
            for operand in dict.fromkeys(filter(None, operands)):
                if reducer.try_new_values(_make_bypass_candidate(previous, graph_index, node_index, operand)):
                    break


def _make_bypass_candidate(previous: Sample, graph_index: int, node_index: int, operand: str) -> Sample | None:
    main = GraphProto(node=map(copy_node, previous.nodes), output=previous.model.graph.output)
    graph = list(iter_graphs(main))[graph_index]
    node = graph.node[node_index]
    outputs = [value.name for value in graph.output]
    result = node.output[0]
    if graph_index and result in control_flow.find_loop_control_values(graph):
        return None
    if result not in outputs:
        rename_values(graph.node[node_index + 1 :], {result: operand})
    elif graph_index and node.op_type != "Identity":
        node.CopyFrom(helper.make_node("Identity", [operand], [result]))
    else:
        return None
    live_nodes = [copy_node(node) for node in prune_dead_nodes(graph.node, outputs)]
    graph.ClearField("node")
    graph.node.extend(live_nodes)
    return extract_validated(previous, main.node, previous.outputs)

"""Traversal of a graph and its subgraphs."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto


def get_subgraphs(node: NodeProto) -> list[GraphProto]:
    """Return the subgraphs of `node`, such as the branches of an If."""
    # Here and below, iterating over a slice of a repeated field is faster than over the field.
    return [g for a in node.attribute[:] for g in ([a.g] if a.HasField("g") else a.graphs[:])]


def iter_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """Yield `graph` and its subgraphs, recursively."""
    yield graph
    for node in graph.node[:]:
        for subgraph in get_subgraphs(node):
            yield from iter_graphs(subgraph)


def iter_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """Yield the nodes of `graph` and of its subgraphs."""
    return (node for subgraph in iter_graphs(graph) for node in subgraph.node)


def iter_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Yield each initializer and tensor attribute of `model`, its subgraphs and its functions."""
    function_nodes = [node for function in model.functions for node in function.node]
    attributes = [default for function in model.functions for default in function.attribute_proto]
    roots = [model.graph, *(subgraph for node in function_nodes for subgraph in get_subgraphs(node))]
    roots += (default.g for default in attributes if default.HasField("g"))
    graphs = [graph for root in roots for graph in iter_graphs(root)]
    nodes = [*function_nodes, *(node for graph in graphs for node in graph.node)]
    sparse_tensors = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for graph in graphs:
        yield from graph.initializer
    for attribute in (*attributes, *(attribute for node in nodes for attribute in node.attribute)):
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        is_single = attribute.HasField("sparse_tensor")
        sparse_tensors += [attribute.sparse_tensor] if is_single else attribute.sparse_tensors
    yield from (part for tensor in sparse_tensors for part in (tensor.values, tensor.indices))


def get_defined_names(graph: GraphProto) -> set[str]:
    """Return the names of the inputs, initializers and node outputs of `graph`."""
    names = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    return names.union(get_produced_names(graph.node))


def get_consumed_names(node: NodeProto) -> list[str]:
    """Return the inputs of `node`, and the outer-scope values that its subgraphs capture."""
    names = list(filter(None, node.input[:]))
    for subgraph in get_subgraphs(node):
        local_names = get_defined_names(subgraph)
        used_names = (
            *(name for n in subgraph.node for name in get_consumed_names(n)),
            *(v.name for v in subgraph.output),
        )
        names += (name for name in used_names if name not in local_names)
    return names


def prune_dead_nodes(nodes: Iterable[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """Return those of `nodes` on which `outputs` depend."""
    live_names, live_nodes = set(outputs), []
    for node in reversed(list(nodes)):
        if not live_names.isdisjoint(node.output):
            live_nodes.append(node)
            live_names.update(get_consumed_names(node))
    return live_nodes[::-1]


def get_produced_names(nodes: Iterable[NodeProto]) -> list[str]:
    """Return the output names of `nodes`, in order."""
    return [name for node in nodes for name in node.output if name]


def find_dependent_names(nodes: Iterable[NodeProto], roots: Iterable[str]) -> set[str]:
    """Return `roots` and the names of all values that `nodes` compute from them."""
    dependents = set(roots)
    for node in nodes:
        if not dependents.isdisjoint(get_consumed_names(node)):
            dependents.update(filter(None, node.output))
    return dependents


def get_external_names(nodes: Sequence[NodeProto], outputs: Iterable[str] = ()) -> list[str]:
    """Return the names consumed by `nodes`, then `outputs`, except those that `nodes` produce."""
    local_names = set(get_produced_names(nodes))
    names = (name for node in nodes for name in get_consumed_names(node))
    return [name for name in dict.fromkeys([*names, *outputs]) if name not in local_names]


def copy_node(node: NodeProto) -> NodeProto:
    """Return a deep copy of `node`."""
    duplicate = NodeProto()
    duplicate.CopyFrom(node)
    return duplicate


def rename_values(nodes: Iterable[NodeProto], names: Mapping[str, str]) -> None:
    """Rename the values of `nodes` and their subgraphs in place, as `names` maps them."""
    for node in nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for subgraph in get_subgraphs(node):
            local_names = get_defined_names(subgraph)
            rename_values(subgraph.node, {old: new for old, new in names.items() if old not in local_names})


def sort_topologically[T](items: list[T], dependencies: Sequence[Sequence[int]]) -> list[T]:
    """Return `items`, each after those at its indices in `dependencies`. Raises graphlib.CycleError.

    An order that is already valid is kept.
    """
    if all(source < index for index, sources in enumerate(dependencies) for source in sources):
        return items
    return [items[i] for i in graphlib.TopologicalSorter(dict(enumerate(dependencies))).static_order()]


def find_attribute(node: NodeProto, name: str) -> AttributeProto:
    """Return the attribute `name`, which `node` must have."""
    return next(attribute for attribute in node.attribute if attribute.name == name)


def get_default_opset(model: ModelProto) -> int:
    """Return the opset that `model` imports for the default domain, or 0 if it imports none."""
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)

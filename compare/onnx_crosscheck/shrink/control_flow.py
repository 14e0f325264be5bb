"""Inlining of functions, If and Loop into the main graph, where their nodes can be removed."""

import itertools
from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, inliner, numpy_helper

from onnx_cases.dtypes import Array
from onnx_cases.graph.extraction import Sample, extract_validated
from onnx_cases.graph.traversal import (
    copy_node,
    find_attribute,
    get_consumed_names,
    get_defined_names,
    get_produced_names,
    get_subgraphs,
    iter_graphs,
    prune_dead_nodes,
    rename_values,
)
from onnx_crosscheck.shrink.reducer import Reducer

_MAX_UNROLLED_NODES = 20_000


def inline_control_flow(reducer: Reducer) -> bool:
    """Inline the functions, or one If or Loop. Return whether `reducer` accepted that model."""
    previous = reducer.sample
    if previous.model.functions:
        inlined = Sample(inliner.inline_local_functions(previous.model), previous.inputs)
        if (
            reducer.try_same_values(extract_validated(inlined, inlined.nodes, inlined.outputs))
            and reducer.sample is not previous
        ):
            return True
    for position, node in enumerate(previous.nodes):
        inline_node = None if node.domain else {"If": _inline_branch, "Loop": _unroll_loop}.get(node.op_type)
        if inline_node and (inlined_nodes := inline_node(reducer, node, _Splicer(previous))):
            nodes = [*previous.nodes[:position], *inlined_nodes, *previous.nodes[position + 1 :]]
            if reducer.try_same_values(extract_validated(previous, nodes, previous.outputs)):
                return True
    return False


def find_loop_control_values(body: GraphProto) -> set[str]:
    """Return the values that the exit condition of `body` depends on.

    Bypassing one risks a hang.
    """
    carried = {i.name: o.name for i, o in zip(body.input[1:], body.output, strict=False)}
    names = {body.output[0].name} if carried else set()
    while True:
        consumed_names = {name for node in prune_dead_nodes(body.node, names) for name in get_consumed_names(node)}
        dependencies = consumed_names | {carried[name] for name in consumed_names & carried.keys()}
        if dependencies <= names:
            return names
        names |= dependencies


class _Splicer:
    """Collects nodes for the main graph, with names that are unique in the model of `sample`."""

    def __init__(self, sample: Sample) -> None:
        self.nodes: list[NodeProto] = []
        self._used_names = set().union(*map(get_defined_names, iter_graphs(sample.model.graph)))
        self._used_names.update(node.name for node in sample.nodes)
        self._suffixes = itertools.count()

    def make_unique_name(self, prefix: str) -> str:
        while (name := f"{prefix}_{next(self._suffixes)}") in self._used_names:
            pass
        return name

    def add_node(self, op_type: str, inputs: Sequence[str], output: str, **attributes: object) -> str:
        name = self.make_unique_name("helper.opened")
        self.nodes.append(helper.make_node(op_type, inputs, [output], name, None, None, None, **attributes))
        return output

    def add_constant(self, array: Array) -> str:
        return self.add_node("Constant", [], self.make_unique_name("c"), value=numpy_helper.from_array(array))

    def splice_body(self, body: GraphProto, arguments: Sequence[str]) -> list[str]:
        """Add a copy of `body` with `arguments` as its inputs, and return its output names."""
        names = {name: self.make_unique_name(name) for name in sorted(get_defined_names(body))}
        names |= {value.name: argument for value, argument in zip(body.input, arguments, strict=False)}
        for tensor in body.initializer:
            self.add_node("Constant", [], names[tensor.name], value=tensor)
        nodes = [copy_node(node) for node in body.node]
        rename_values(nodes, names)
        for node in nodes:
            node.name = node.name and self.make_unique_name(node.name)
        self.nodes += nodes
        return [names.get(value.name, value.name) for value in body.output]

    def bind_outputs(self, results: Sequence[str], outputs: Sequence[str]) -> list[NodeProto]:
        """Rename `results` to `outputs`, those of the inlined node, and return all the nodes."""
        produced_names = set(get_produced_names(self.nodes))
        names: dict[str, str] = {}
        for result, output in zip(results, outputs, strict=False):
            if output and result in produced_names and result not in names:
                names[result] = output
            elif output:
                self.add_node("Identity", [result], output)
        rename_values(self.nodes, names)
        return self.nodes


def _inline_branch(reducer: Reducer, node: NodeProto, splicer: _Splicer) -> list[NodeProto] | None:
    previous, name = reducer.sample, node.input[0]
    condition = (reducer.executor.compute_values(previous, [name]) | previous.data).get(name)
    if condition is None:
        return None
    body = find_attribute(node, "then_branch" if condition.any() else "else_branch").g
    return splicer.bind_outputs(splicer.splice_body(body, ()), node.output)


def _unroll_loop(reducer: Reducer, node: NodeProto, splicer: _Splicer) -> list[NodeProto] | None:
    (body,), trip_count = get_subgraphs(node), _count_iterations(reducer, node)
    if not trip_count or trip_count * len(body.node) > _MAX_UNROLLED_NODES:
        return None
    state, scans = list(node.input[2:]), []
    for iteration in range(trip_count):
        counters = [splicer.add_constant(np.array(x)) for x in (np.int64(iteration), True)]
        _, *results = splicer.splice_body(body, [*counters, *state])
        scans.append(results[len(state) :])
        state = results[: len(state)]
    axes = splicer.add_constant(np.zeros(1, np.int64))
    for parts in zip(*scans, strict=True):
        rows = [splicer.add_node("Unsqueeze", [part, axes], splicer.make_unique_name("row")) for part in parts]
        state.append(splicer.add_node("Concat", rows, splicer.make_unique_name("scan"), axis=0))
    return splicer.bind_outputs(state, node.output)


def _count_iterations(reducer: Reducer, node: NodeProto) -> int | None:
    """Return the iteration count of `node`, by running a copy that also outputs its counter."""
    previous, counting_loop = reducer.sample, copy_node(node)
    (body,), splicer = get_subgraphs(counting_loop), _Splicer(previous)
    counter = splicer.add_node("Identity", [body.input[0].name], splicer.make_unique_name("trip"))
    body.node.extend(splicer.nodes)
    body.output.append(helper.make_tensor_value_info(counter, TensorProto.INT64, None))
    counting_loop.output.append(name := splicer.make_unique_name("trips"))
    model = type(previous.model)()
    model.CopyFrom(previous.model)
    model.graph.node[previous.nodes.index(node)].CopyFrom(counting_loop)
    trip_count = reducer.executor.compute_values(Sample(model, previous.inputs), [name]).get(name)
    return None if trip_count is None else trip_count.size

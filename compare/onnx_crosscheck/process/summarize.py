"""Build a job's GraphSummary. This runs in the parent, where the onnx package is installed."""

import onnx

from onnx_cases.graph import external_data, traversal
from onnx_crosscheck.runtimes.graph_summary import GraphSummary, Node


def summarize_model(content: bytes | memoryview) -> GraphSummary:
    """Return the GraphSummary of the serialized model `content`."""
    model = external_data.parse_without_weights(content)[0]
    opsets = [(entry.domain, entry.version) for entry in model.opset_import]
    summary = GraphSummary([], set(), [], opsets, [], [v.name for v in model.graph.output], set())
    _add_graph(summary, model.graph)
    summary.inputs.extend(v.name for v in model.graph.input if v.name not in summary.constants)
    return summary


def _add_graph(summary: GraphSummary, graph: onnx.GraphProto) -> None:
    summary.types.update(v.type.tensor_type.elem_type for v in (*graph.input, *graph.output))
    for tensor in graph.initializer:
        summary.types.add(tensor.data_type)
        summary.constants.add(tensor.name)
    for node in graph.node:
        for subgraph in traversal.get_subgraphs(node):
            _add_graph(summary, subgraph)
        summary.types.update(a.t.data_type for a in node.attribute if a.HasField("t"))
        if node.op_type == "Constant":
            summary.constants.update(node.output)
            continue
        if node.op_type == "Cast":
            summary.cast_types.extend(a.i for a in node.attribute if a.name == "to")
        summary.nodes.append(Node(str(node.name), node.op_type, traversal.get_consumed_names(node), node.output[:]))

"""Wrapping of a complete graph in an If or a function, where optimisers treat it differently."""

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper

from onnx_cases.case import ExpectedOutput
from onnx_cases.graph import traversal
from onnx_cases.graph.serialization import encode_tensor

_ACTIVE_BRANCH = "chosen"
_DOMAIN = "local"
_FUNCTIONS_IR_VERSION = 8


def wrap_in_branch(model: ModelProto, outputs: Sequence[ExpectedOutput], condition: str, is_then_branch: bool) -> None:
    """Move the graph of `model` into the branch of an If that `condition` selects.

    `condition` names a value equal to `is_then_branch`. The other branch returns zeros.
    """
    graph = model.graph
    active_branch = GraphProto(name=_ACTIVE_BRANCH, node=graph.node, output=graph.output)
    inactive_branch = GraphProto(name="other", output=graph.output)
    for declared, output in zip(inactive_branch.output, outputs, strict=True):
        declared.name += ".other"
        zeros = encode_tensor(np.zeros(output.shape, output.dtype))
        inactive_branch.node.append(helper.make_node("Constant", [], [declared.name], value=zeros))
    for declared, output in zip(graph.output, outputs, strict=True):
        declared.name = output.name = f"{output.name}.chosen"
    branches = {"then_branch": active_branch, "else_branch": inactive_branch}
    if not is_then_branch:
        branches = {"then_branch": inactive_branch, "else_branch": active_branch}
    node = NodeProto(op_type="If", name="helper.If", input=[condition])
    node.output.extend(output.name for output in outputs)
    node.attribute.extend(helper.make_attribute(*branch) for branch in branches.items())
    del graph.node[:]
    graph.node.append(node)


def move_initializers_into_branch(model: ModelProto, condition: str) -> None:
    """After `wrap_in_branch`, move each initializer except `condition` into the branch that consumes it."""
    graph = model.graph
    [branch] = (subgraph for subgraph in traversal.get_subgraphs(graph.node[0]) if subgraph.name == _ACTIVE_BRANCH)
    for i in reversed(range(len(graph.initializer))):
        if graph.initializer[i].name != condition:
            branch.initializer.append(graph.initializer.pop(i))


def wrap_in_function(model: ModelProto) -> None:
    """Move the nodes of `model` into a local function, and call it from the main graph."""
    graph = model.graph
    consumed_names = {name for node in graph.node for name in traversal.get_consumed_names(node)}
    inputs = sorted(consumed_names & ({v.name for v in graph.input} | {t.name for t in graph.initializer}))
    outputs = [value.name for value in graph.output]
    model.functions.append(helper.make_function(_DOMAIN, "Block", inputs, outputs, graph.node, model.opset_import))
    del graph.node[:]
    graph.node.append(helper.make_node("Block", inputs, outputs, "helper.Block", domain=_DOMAIN))
    model.opset_import.add(domain=_DOMAIN, version=1)
    model.ir_version = max(model.ir_version, _FUNCTIONS_IR_VERSION)

"""COND_IF and WHILE_LOOP."""

import math
from collections.abc import Sequence

from onnx_cases.tosa.graph import Block, Tensor
from onnx_cases.tosa.rules.node import Node
from onnx_cases.tosa.rules.signatures import rules

_ROLES = {"COND_IF": ("then", "else"), "WHILE_LOOP": ("cond", "body")}


def get_subgraphs(node: Node) -> list[Block]:
    """Return the then and else, or cond and body, blocks of `node`; [] for other operators."""
    blocks = []
    for role in _ROLES.get(node.op, ()):
        name = node.attributes.get(f"{role}_graph", node.attributes.get(f"{role}_branch"))
        if name not in node.graph.blocks:
            raise node.make_error("UnknownSubgraph", f"its {role} graph {name!r} does not exist")
        blocks.append(node.graph.blocks[name])
    return blocks


def _get_tensors(node: Node, block: Block, names: list[str]) -> list[Tensor]:
    for name in names:
        if name not in block.tensors:
            raise node.make_error("UndeclaredTensor", f"block {block.name!r} has no tensor {name!r}")
    return [block.tensors[name] for name in names]


def _check_match(node: Node, expected: Sequence[Tensor], label: str, actual: Sequence[Tensor], rule: str) -> None:
    """Compare `actual` with `expected` by shape, as the specifications do, and also by type."""
    if [(t.type, t.shape) for t in expected] != [(t.type, t.shape) for t in actual]:
        raise node.make_error(rule, f"{label} are ({_format_tensors(actual)}), not ({_format_tensors(expected)})")


def _format_tensors(tensors: Sequence[Tensor]) -> str:
    return ", ".join(f"{tensor.type}{list(tensor.shape)}" for tensor in tensors)


def _check_condition(node: Node, tensor: Tensor, type_rule: str, shape_rule: str) -> None:
    detail = f"the condition has type {tensor.type}, not BOOL"
    node.error_if(tensor.type != "BOOL", type_rule, detail)
    # 0.40 specifies rank 0, but its tools also write conditions of shape [1].
    detail = f"the condition has shape {list(tensor.shape)}, which is not one element"
    node.error_if(math.prod(tensor.shape) != 1, shape_rule, detail)


@rules("COND_IF", "condition:? *input_list:? -> *output_list:?")
def cond_if(node: Node) -> None:
    condition, *inputs = node.inputs
    _check_condition(node, condition, "CondIfCondNotMatchingBool", "CondIfCondShapeNotSizeOne")
    branches = list(zip(("Then", "Else"), get_subgraphs(node), strict=True))
    for side, expected in ("Input", inputs), ("Output", node.outputs):
        for role, block in branches:
            tensors = _get_tensors(node, block, block.inputs if side == "Input" else block.outputs)
            label = f"the {role} graph's {side}s".lower()
            _check_match(node, expected, label, tensors, f"CondIf{side}List{role}GraphMismatch")


@rules("WHILE_LOOP", "*input_list:? -> *output_list:?")
def while_loop(node: Node) -> None:
    cond, body = get_subgraphs(node)
    _check_match(node, node.inputs, "its outputs", node.outputs, "InputListOutputListMismatch")
    for label, block, names, rule in (
        ("the cond graph's inputs", cond, cond.inputs, "InputListCondGraphMismatch"),
        ("the body graph's inputs", body, body.inputs, "InputListBodyGraphInputMismatch"),
        ("the body graph's outputs", body, body.outputs, "InputListBodyGraphOutputMismatch"),
    ):
        _check_match(node, node.inputs, label, _get_tensors(node, block, names), rule)
    results = _get_tensors(node, cond, cond.outputs)
    rule = "CondGraphOutputShapeNotSizeOne"
    node.error_if(len(results) != 1, rule, f"the cond graph has {len(results)} outputs, not 1")
    _check_condition(node, results[0], "CondGraphOutputNotMatchingBool", rule)

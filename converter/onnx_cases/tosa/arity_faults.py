"""Repair an operator's invalid input or output list, and inject the same error into ONNX."""

import dataclasses
from difflib import SequenceMatcher
from typing import NamedTuple

import onnx

from onnx_cases.graph.schemas import get_schema
from onnx_cases.tosa import rules
from onnx_cases.tosa.graph import CONSTANT_OPS, Block, Graph, Operator
from onnx_cases.tosa.rules.node import Argument
from onnx_cases.tosa.rules.signatures import get_signature

# A CONCAT without its last input has a valid list, so it violates a shape rule instead.
_ARITY_RULES = {"WrongInputList", "WrongOutputList", "ConcatNoInputList", "ConcatShapeSumMismatch"}
# The ONNX operator, where its name does not resemble the TOSA operator's.
_ONNX_NAMES = {
    "CAST_FROM_BLOCK_SCALED": "DequantizeLinear",
    "CAST_TO_BLOCK_SCALED": "QuantizeLinear",
    "CLAMP": "Clip",
    "CONV2D_BLOCK_SCALED": "Conv",
    "DEPTHWISE_CONV2D": "Conv",
    "FULLY_CONNECTED": "MatMul",
    "INTDIV": "Div",
    "MATMUL_T_BLOCK_SCALED": "MatMul",
    "RSQRT": "Sqrt",
    "SELECT": "Where",
    "TRANSPOSE_CONV2D": "Conv",
}


class _Repair(NamedTuple):
    graph: Graph
    invalid_operator: Operator
    fixed_op: Operator


def repair_arity(graph: Graph) -> Graph | None:
    """Return the valid graph that differs from `graph` only in one operator's arity, or None."""
    repair = _find_repair(graph)
    return repair.graph if repair else None


def inject_arity_error(model: bytes, graph: Graph) -> bytes | None:
    """Inject the arity error of `graph` into `model`, the lowering of the repaired graph."""
    repair = _find_repair(graph)
    proto = onnx.ModelProto.FromString(model)
    nodes = [node for node in proto.graph.node if node.name.startswith("subject.")]
    if not repair or not nodes:
        return None
    invalid, repaired = repair.invalid_operator, repair.fixed_op
    node = _find_similar_node(nodes, invalid.op)
    schema = get_schema(node.domain, node.op_type, proto.opset_import[0].version)
    is_variadic = schema.inputs[-1].is_variadic
    extra_count = len(invalid.inputs) - len(repaired.inputs)
    # Skip the node's optional inputs and outputs, or its list would still be valid in ONNX.
    if extra_count > 0:
        omitted_count = 0 if is_variadic else len(schema.inputs) - len(node.input)
        node.input.extend([""] * omitted_count + [node.input[0]] * extra_count)
    elif extra_count < 0:
        input_count = len(node.input) + extra_count if is_variadic else schema.min_input_count - 1
        del node.input[max(input_count, 0) :]
    elif len(invalid.outputs) > len(repaired.outputs):
        omitted_count = len(schema.outputs) - len(node.output)
        node.output.extend([""] * omitted_count + [f"{node.name}.extra"])
    else:
        del node.output[:]
    return proto.SerializeToString(deterministic=True)


def _find_similar_node(nodes: list[onnx.NodeProto], op: str) -> onnx.NodeProto:
    """Return the first of `nodes` whose op_type is most similar to the TOSA name `op`."""
    name = _ONNX_NAMES.get(op, op).replace("_", "").lower()
    return max(nodes, key=lambda node: SequenceMatcher(a=name, b=node.op_type.lower()).ratio())


def _find_repair(graph: Graph) -> _Repair | None:
    violation = rules.find_violation(graph)
    if violation is None or violation.rule not in _ARITY_RULES:
        return None
    block = graph.main
    candidates = [operator for operator in block.operators if operator.op not in CONSTANT_OPS]
    # With several operators, the nodes lowered from the invalid one cannot be identified.
    if len(candidates) != 1:
        return None
    (invalid,) = candidates
    fixed_op = _repair_operator(graph, invalid)
    operators = [fixed_op if operator is invalid else operator for operator in block.operators]
    main = dataclasses.replace(block, operators=operators)
    blocks = {name: main if other is block else other for name, other in graph.blocks.items()}
    repaired = dataclasses.replace(graph, main=main, blocks=blocks)
    return None if rules.find_violation(repaired) else _Repair(repaired, invalid, fixed_op)


def _repair_operator(graph: Graph, operator: Operator) -> Operator:
    block, expected = graph.main, get_signature(graph, graph.main, operator)
    produced = [name for other in block.operators for name in other.outputs]
    defined = dict.fromkeys(block.inputs + produced)
    used = {*operator.inputs, *operator.outputs, *block.outputs}
    unused_inputs = [name for name in defined if name not in used]
    undefined_outputs = [name for name in block.outputs if name not in defined]
    return dataclasses.replace(
        operator,
        inputs=_resize_list(block, operator.inputs, expected.inputs, unused_inputs),
        outputs=_resize_list(block, operator.outputs, expected.outputs, undefined_outputs),
    )


def _resize_list(block: Block, names: list[str], arguments: tuple[Argument, ...], unused_names: list[str]) -> list[str]:
    """Truncate `names` to the length of `arguments`, or extend it from `unused_names`."""
    if not (arguments and arguments[-1].is_list):
        return (names + unused_names)[: len(arguments)]
    declared = [name for name in names if name in block.tensors]
    return declared if declared != names else names + unused_names

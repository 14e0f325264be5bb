"""A pattern beside a copy that shares its constants and differs in one operand or attribute.

A rewrite must not modify a shared constant, name a new value after one, or merge the two chains.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

from onnx_cases import dtypes
from onnx_cases.generate.graph_generator import EdgeTransform
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import NUMERIC_TYPES, Pattern, PatternDefinition
from onnx_cases.generate.sampler import Condition, require
from onnx_cases.graph import traversal
from onnx_cases.graph.serialization import decode_attribute


def build_parallel_chains(base: PatternDefinition, p: Pattern) -> Sequence[Value]:
    """Build `base` and one or two modified copies of it."""
    # Exporters emit one node for each axis, and spell out its optional inputs.
    p.enable_conditions([Condition.SINGLE_AXIS, Condition.OPTIONALS_EXPLICIT] if p.draw_bool(0.7) else [])
    with p.g.transform_edges(_make_constant_deduplicator() if p.draw_bool(0.3) else None):
        results = base.build(p)
    nodes = traversal.prune_dead_nodes(p.g.graph.node, [y.name for y in results])
    require(not any(map(traversal.get_subgraphs, nodes)))
    outputs = list(results)
    for _ in range(p.pick(1, 1, 1, 2)):
        copies = _copy_chain(p, nodes)
        outputs += [copies[y.name] for y in results if y.name in copies]
    require(len(outputs) > len(results))
    # A rewrite that confuses the chains is detectable only if their results differ.
    require(len(set(map(_make_content_key, outputs))) > len(results) or p.draw_bool(0.15))
    if len({(y.dtype, y.shape) for y in outputs}) == 1 and outputs[0].rank and p.draw_bool(0.3):
        return p.add_node("Concat", *outputs, axis=p.pick(0, -1))
    return outputs


def _make_content_key(x: Value) -> object:
    return x.dtype, x.shape, x.interval.value.tobytes()


def _make_constant_deduplicator() -> EdgeTransform:
    """Return a transform that makes equal constants one initializer, as exporters do."""
    constants: dict[object, Value] = {}

    def share_constant(op_type: str, index: int, x: Value) -> Value:
        if x.data is None or not x.is_constant or x.dtype not in NUMERIC_TYPES:
            return x
        return constants.setdefault(_make_content_key(x), x)

    return share_constant


def _copy_chain(p: Pattern, nodes: Sequence[NodeProto]) -> dict[str, Value]:
    """Copy `nodes` with one modification, and return the copies of their outputs by original name."""
    g, copies = p.g, dict[str, Value]()
    modified_node, is_prefix_shared = p.pick(nodes[0], p.pick_from(nodes)), p.draw_bool()
    for node in nodes:
        if is_prefix_shared and node is not modified_node and copies.keys().isdisjoint(node.input):
            continue
        operands = [(copies.get(name) or g.get_value(name)) if name else None for name in node.input]
        attributes = {attribute.name: decode_attribute(attribute) for attribute in node.attribute}
        if node is modified_node:
            _modify_node(p, operands, attributes)
        outputs = g.add_multi_output_op(node.op_type, *operands, outputs=list(map(bool, node.output)), **attributes)
        copies.update(zip(filter(None, node.output), outputs, strict=True))
    return copies


def _modify_node(p: Pattern, operands: list[Value | None], attributes: dict[str, Any]) -> None:
    """Modify one input, constant or attribute in place. Without any, the copy is identical."""
    leaves = [(i, x) for i, x in enumerate(operands) if x and x.data is not None]
    names = [name for name, value in attributes.items() if name in ("axis", "perm") or isinstance(value, float)]
    if names and (not leaves or p.draw_bool(0.3)):
        name = p.pick_from(names)
        value = attributes[name]
        attributes[name] = p.permute(value) if name == "perm" else p.pick(0, -1) if name == "axis" else value / 2
    elif leaves:
        index, x = p.pick_from(leaves)
        operands[index] = _redraw_input(p, x) if index == 0 and not x.is_constant else _perturb_element(p, x)


def _redraw_input(p: Pattern, x: Value) -> Value:
    """Draw another input. Its shape may differ, so that a shared -1 or end index resolves differently."""
    shape = list(x.shape)
    if shape and p.draw_bool():
        shape[p.pick(0, p.draw_int(0, x.rank - 1))] *= 2
    return p.g.draw_tensor(x.dtype, shape, p_constant=0)


def _perturb_element(p: Pattern, x: Value) -> Value:
    """Return `x` with one element changed: a float is doubled, and an integer moves by 1."""
    require(x.data is not None and x.size and (x.dtype in NUMERIC_TYPES or x.dtype == dtypes.BOOL))
    data = np.array(x.data)
    elements, index = data.reshape(-1), p.draw_int(0, x.size - 1)
    if dtypes.is_float(x.dtype):
        elements[index] = elements[index] * 2 or 1
    elif x.dtype == dtypes.BOOL:
        elements[index] ^= True
    else:
        low, high = dtypes.get_integer_range(x.dtype)
        elements[index] = p.pick_from([n for step in (1, -1) if low <= (n := int(elements[index]) + step) <= high])
    return p.g.make_value(data, p_constant=x.is_constant)

"""Conversion of a node between opset versions.

Lowerings emit every node in its opset 21 form. For an earlier opset, the rules here rewrite the
node into that opset's form of the same operator. No rule substitutes other operators, because the
runtime's kernel for that operator is under test.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.graph import schemas
from onnx_cases.graph.builder import Operand, strip_omitted_inputs

DEFAULT_OPSET = 21
"""The opset that lowerings target, and the opset of a model unless `--opset` is given."""
# The highest opset selected to support a type. Runtimes lag several opsets behind ONNX.
_MAX_OPSET = 23
# The exceptions: types that no operator has before a later opset.
_MIN_OPSET_BY_TYPE = {dtypes.FLOAT8E8M0: 24, dtypes.FLOAT6E2M3: 28, dtypes.FLOAT6E3M2: 28}
_LATEST_OPSET = schemas.get_latest_opset()


class VersionedNode(NamedTuple):
    """The inputs and attributes of a node in one opset."""

    opset: int
    inputs: Sequence[Operand | None]
    attributes: dict[str, Any]


type RewriteRule = Callable[[VersionedNode], VersionedNode]
_RULES: dict[str, list[tuple[int, RewriteRule]]] = defaultdict(list)


def _register_rule_before(opset: int, op_types: str, rule: RewriteRule) -> None:
    for op_type in op_types.split():
        _RULES[op_type].append((opset, rule))


def _make_input_to_attribute_rule(input_index: int, name: str) -> RewriteRule:
    """Return a rule that converts the last input, if constant, to the attribute `name`."""

    def rewrite(form: VersionedNode) -> VersionedNode:
        last_input = form.inputs[input_index] if len(form.inputs) == input_index + 1 else None
        if last_input is None or last_input.data is None:
            return form
        attributes = form.attributes | {name: last_input.data.tolist()}
        return VersionedNode(form.opset, strip_omitted_inputs(form.inputs[:input_index]), attributes)

    return rewrite


def _make_drop_attribute_rule(name: str, implied_value: int) -> RewriteRule:
    """Return a rule that drops the attribute `name` if all its items equal `implied_value`."""

    def rewrite(form: VersionedNode) -> VersionedNode:
        value = form.attributes.get(name, implied_value)
        if any(item != implied_value for item in (value if isinstance(value, Sequence) else [value])):
            return form
        return form._replace(attributes={k: v for k, v in form.attributes.items() if k != name})

    return rewrite


# ReduceSum has taken its axes as an input since opset 13.
_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare"
_register_rule_before(18, _REDUCTIONS, _make_input_to_attribute_rule(1, "axes"))
_register_rule_before(18, "LpPool", _make_drop_attribute_rule("ceil_mode", 0))
_register_rule_before(18, "LpPool", _make_drop_attribute_rule("dilations", 1))
_register_rule_before(19, "AveragePool", _make_drop_attribute_rule("dilations", 1))
_register_rule_before(20, "DFT", _make_input_to_attribute_rule(2, "axis"))


@functools.cache
def find_opset(op_type: str, types: tuple[DType | None, ...], min_opset: int) -> int | None:
    """Return the first opset from `min_opset` on in which `op_type` accepts inputs of `types`."""
    type_opsets = (opset for dtype, opset in _MIN_OPSET_BY_TYPE.items() if dtype in set(types))
    opsets = range(min_opset, max(min_opset, _MAX_OPSET, *type_opsets) + 1)
    return next((opset for opset in opsets if _is_expressible(op_type, opset, types)), None)


def convert_to_lowest_opset(
    op_type: str, original: VersionedNode, results: tuple[DType, ...], min_opset: int
) -> VersionedNode | None:
    """Return `original` converted to the first opset from `min_opset` on that can express it."""
    for opset in range(min_opset, _LATEST_OPSET + 1):
        form = original if opset == original.opset else original._replace(opset=opset)
        for change_opset, rewrite in _RULES.get(op_type, ()):
            form = rewrite(form) if opset < change_opset else form
        types = tuple([value.dtype if value else None for value in form.inputs])
        if _is_expressible(op_type, opset, types, results, tuple(form.attributes)):
            return form
    return None


@functools.cache
def _is_expressible(
    op_type: str,
    opset: int,
    input_types: tuple[DType | None, ...],
    output_types: tuple[DType, ...] = (),
    attributes: tuple[str, ...] = (),
) -> bool:
    if not (schema := schemas.find_schema("", op_type, opset)):
        return False
    for parameters, types in (schema.inputs, input_types), (schema.outputs, output_types):
        names = [None if dtype is None else dtypes.get_schema_name(dtype) for dtype in types]
        if not schemas.accepts_types(parameters, names):
            return False
    return schema.attributes.keys() >= set(attributes)


def format_node(op_type: str, form: VersionedNode, results: Sequence[DType]) -> str:
    """Format `op_type` with its types, and the attributes of `form` that are new in its opset."""
    types = [value.dtype for value in form.inputs if value] + list(results)
    description = f"{op_type} on {', '.join(dict.fromkeys(dtype.name for dtype in types))}"
    previous_schema = schemas.find_schema("", op_type, form.opset - 1)
    new_attributes = previous_schema and form.attributes.keys() - previous_schema.attributes.keys()
    return f"{description} with {', '.join(sorted(new_attributes))}" if new_attributes else description

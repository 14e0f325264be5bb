"""Operator schemas by domain, name and version: ONNX's own, ONNX Runtime's, and those that are registered.

A qualified name has the domain as a prefix, as in `com.microsoft.Gelu`. `Add` is in the default
domain, which is the empty string.
"""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from onnx import FunctionProto, NodeProto, TensorProto, TypeProto, defs, shape_inference

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.graph.serialization import decode_attribute

CONTRIB_DOMAIN = "com.microsoft"
CONTRIB_IN_DEFAULT_DOMAIN = frozenset(["SimplifiedLayerNormalization"])
"""Operators that ONNX Runtime adds to the default domain. `list_versions("")` omits them."""
CONTRIB_TABLE_PATH = Path(__file__).with_name("contrib_schemas.json")


class ValueType(NamedTuple):
    """The type of a tensor or of a sequence of tensors, either of which may be optional."""

    dtype: DType
    is_sequence: bool = False
    is_optional: bool = False

    def __str__(self) -> str:
        name = dtypes.get_name(self.dtype)
        return f"{'optional ' * self.is_optional}{name}{' sequence' * self.is_sequence}"


class Parameter(NamedTuple):
    """A formal input or output."""

    name: str
    type_variable: str
    """Such as `T`. A parameter of a fixed type has the name of that type."""
    types: frozenset[str]
    """In ONNX's notation, such as `tensor(float)`."""
    is_variadic: bool = False
    is_homogeneous: bool = True
    """Whether the values of a variadic parameter must have the same type."""


class Attribute(NamedTuple):
    """A formal attribute. `type` is an `AttributeProto.AttributeType`."""

    type: int
    default: Any = None
    is_required: bool = False


@dataclass(frozen=True, eq=False)
class Schema:
    """The signature of an operator, from opset `version` of `domain` until its next version."""

    domain: str
    op_type: str
    version: int
    inputs: Sequence[Parameter]
    outputs: Sequence[Parameter]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    min_input_count: int = 1
    is_deprecated: bool = False
    definition: Any = None
    """The `onnx.defs.OpSchema`, if there is one. It has the shape inference and function body."""

    @property
    def qualified_name(self) -> str:
        return join_name(self.domain, self.op_type)

    @property
    def versioned_name(self) -> str:
        """Such as `Conv-11`."""
        return f"{self.qualified_name}-{self.version}"

    @functools.cached_property
    def input_indices(self) -> dict[str, int]:
        return {parameter.name: index for index, parameter in enumerate(self.inputs)}

    @functools.cached_property
    def type_choices(self) -> dict[str, list[ValueType]]:
        """The types that each type variable allows, except maps."""
        return {
            parameter.type_variable: list(filter(None, map(parse_type, sorted(parameter.types))))
            for parameter in (*self.inputs, *self.outputs)
        }

    @functools.cached_property
    def main_parameter(self) -> Parameter:
        """The first input or output that allows several types. Its type names the kernel."""
        parameters = *self.inputs, *self.outputs
        return max(parameters, key=lambda p: len(self.type_choices[p.type_variable]) > 1)

    @property
    def main_types(self) -> list[ValueType]:
        """The types that `main_parameter` allows."""
        return self.type_choices[self.main_parameter.type_variable]

    @property
    def has_function_body(self) -> bool:
        definition = self.definition
        return bool(definition and definition.all_function_opset_versions)

    def build_function_body(self, node: NodeProto, input_types: Iterable[TypeProto], opset: int) -> FunctionProto:
        """Return ONNX's expansion of `node` on `input_types` in `opset`. It may have no nodes."""
        definition = self.definition
        if versions := definition.context_dependent_function_opset_versions:
            content = definition.get_context_dependent_function_with_opset_version(
                max((version for version in versions if version <= opset), default=min(versions)),
                node.SerializeToString(),
                [input_type.SerializeToString() for input_type in input_types],
            )
        else:
            content = definition.get_function_with_opset_version(min(definition.function_opset_versions))
        body = FunctionProto.FromString(content)
        defaults = (attribute.default_value for attribute in definition.attributes.values())
        body.attribute_proto.extend(default for default in defaults if default.type)
        return body

    def infer_outputs(self, node: NodeProto, input_types: dict[str, TypeProto], **options: Any) -> dict[str, TypeProto]:
        """Return the inferred types of the outputs of `node`, or none without `definition`.

        `input_types`, `options` and the exceptions are those of ONNX's `infer_node_outputs`.
        """
        if not self.definition:
            return {}
        return shape_inference.infer_node_outputs(self.definition, node, input_types, **options)


_registry: dict[tuple[str, str], dict[int, Schema]] = {}


def register_schemas(*schemas: Schema) -> None:
    """Add `schemas`, of operators that ONNX does not define."""
    for schema in schemas:
        _registry.setdefault((schema.domain, schema.op_type), {})[schema.version] = schema
    find_schema.cache_clear()


def is_contrib(domain: str, op_type: str) -> bool:
    """Whether the operator is one of ONNX Runtime's own."""
    return domain == CONTRIB_DOMAIN or (not domain and op_type in CONTRIB_IN_DEFAULT_DOMAIN)


@functools.cache
def _load_contrib_schemas() -> dict[tuple[str, str], Schema]:
    """Return the schemas that tools/contrib_schema_table.py wrote. Each operator has only version 1."""
    table = json.loads(CONTRIB_TABLE_PATH.read_bytes())
    type_sets = list(map(frozenset, table["types"]))

    def decode_parameters(entries: list[Any]) -> list[Parameter]:
        return [Parameter(name, variable, type_sets[index], *flags) for name, variable, index, *flags in entries]

    return {
        split_name(name): Schema(
            *split_name(name), 1, decode_parameters(inputs), decode_parameters(outputs),
            {key: Attribute(*entry) for key, entry in attributes.items()}, min_input_count,
        )
        for name, (inputs, outputs, attributes, min_input_count) in table["operators"].items()
    }  # fmt: skip


@functools.cache
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """Return the version of `op_type` that `opset` of `domain` has, if it has one."""
    if versions := _registry.get((domain, op_type)):
        return versions.get(max((version for version in versions if version <= opset), default=0))
    if is_contrib(domain, op_type):
        return _load_contrib_schemas().get((domain, op_type)) if opset > 0 else None
    if not defs.has(op_type, opset, domain):
        return None
    definition: Any = defs.get_schema(op_type, opset, domain)
    attributes = {
        name: Attribute(
            int(attribute.type),
            decode_attribute(default) if (default := attribute.default_value).type else None,
            attribute.required,
        )
        for name, attribute in definition.attributes.items()
    }
    inputs, outputs = map(_convert_parameters, (definition.inputs, definition.outputs))
    return Schema(
        domain, op_type, definition.since_version, inputs, outputs, attributes,
        definition.min_input, definition.deprecated, definition,
    )  # fmt: skip


def _convert_parameters(parameters: Iterable[defs.OpSchema.FormalParameter]) -> list[Parameter]:
    variadic = defs.OpSchema.FormalParameterOption.Variadic
    return [
        Parameter(p.name, p.type_str, frozenset(p.types), p.option == variadic, p.is_homogeneous) for p in parameters
    ]


def get_schema(domain: str, op_type: str, opset: int) -> Schema:
    """Return `find_schema(domain, op_type, opset)`. Raises LookupError if there is none."""
    if schema := find_schema(domain, op_type, opset):
        return schema
    raise LookupError(f"opset {opset} has no operator {join_name(domain, op_type)}")


def list_versions(domain: str) -> dict[str, list[int]]:
    """Return the versions of each operator of `domain` that are not deprecated, oldest first."""
    if domain == CONTRIB_DOMAIN:
        return {op_type: [1] for schema_domain, op_type in _load_contrib_schemas() if schema_domain}
    versions = defaultdict(list)
    for definition in defs.get_all_schemas_with_history():
        if definition.domain == domain and not definition.deprecated:
            versions[definition.name].append(definition.since_version)
    for (schema_domain, op_type), schemas in _registry.items():
        if schema_domain == domain:
            versions[op_type] = [v for v, schema in schemas.items() if not schema.is_deprecated]
    return {op_type: sorted(versions[op_type]) for op_type in sorted(versions)}


def get_latest_opset(domain: str = "") -> int:
    """Return the newest opset of `domain` whose schemas are known, or 0 for an unknown domain."""
    if domain == CONTRIB_DOMAIN:
        return 1
    if opset_range := defs.C.schema_version_map().get(domain):
        return opset_range[1]
    return max((max(v) for key, v in _registry.items() if key[0] == domain), default=0)


def accepts_types(parameters: Sequence[Parameter], types: Sequence[str | None]) -> bool:
    """Whether the first `parameters` accept operands of `types`. None is an omitted operand."""
    if len(types) > len(parameters) and not (parameters and parameters[-1].is_variadic):
        return False
    bindings: dict[str, str] = {}
    for index, name in enumerate(types):
        _, variable, allowed_types, _, is_homogeneous = parameters[min(index, len(parameters) - 1)]
        if name and (name not in allowed_types or (is_homogeneous and bindings.setdefault(variable, name) != name)):
            return False
    return True


@functools.cache
def parse_type(text: str) -> ValueType | None:
    """Return the type that `text` denotes in ONNX's notation, or None for a map."""
    if not (match := re.fullmatch(r"(optional\()?(seq\()?tensor\((\w+)\)+", text)):
        return None
    dtype = dtypes.from_onnx(TensorProto.DataType.Value(match[3].upper()))
    return ValueType(dtype, bool(match[2]), bool(match[1]))


def join_name(domain: str, op_type: str) -> str:
    """Return the qualified name of `op_type` in `domain`."""
    return f"{domain}.{op_type}" if domain else op_type


def split_name(qualified_name: str) -> tuple[str, str]:
    """Return the domain and the operator type in `qualified_name`."""
    domain, _, op_type = qualified_name.rpartition(".")
    return domain, op_type

"""`suite:ops`: one node, for each operator, version and type."""

import functools
from collections.abc import Iterator, Sequence

from onnx_cases import dtypes
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.op_generator import (
    GeneratorFunction,
    Node,
    OperatorGenerator,
    get_type_weight,
    list_supported_versions,
)
from onnx_cases.generate.op_generators import load_generators
from onnx_cases.generate.operand import Value
from onnx_cases.generate.suite import CaseFamily
from onnx_cases.graph.schemas import Schema, ValueType, get_schema, split_name
from onnx_cases.oracle.registry import FIRST_OPSET

# Most runtimes, and most models, are at this opset or near it.
_COMMON_OPSET = 19
_OTHER_VERSION_WEIGHT = 0.35


def list_families(domain: str = "") -> Iterator[CaseFamily]:
    """Yield a case family for each version and type of each generated operator of `domain`."""
    for name, generator in load_generators(domain).items():
        yield from list_operator_families(name, list_supported_versions(domain)[name], generator)


def list_operator_families(name: str, versions: Sequence[int], generator: OperatorGenerator) -> Iterator[CaseFamily]:
    """Yield a case family for each type of each of `versions` of the operator with the qualified name `name`."""
    function, cases = generator
    main_version = max((v for v in versions if v <= _COMMON_OPSET), default=versions[0])
    for version in versions:
        schema = get_schema(*split_name(name), version)
        opset = _COMMON_OPSET if schema.domain or not schema.definition else max(version, FIRST_OPSET)
        value_types = [value_type for value_type in schema.main_types if _is_constructible(value_type, schema, opset)]
        main_type = max(value_types, key=get_type_weight)
        case_count = cases * (1 if version == main_version else _OTHER_VERSION_WEIGHT) / get_type_weight(main_type)
        for value_type in value_types:
            yield CaseFamily(
                f"{schema.versioned_name} {value_type}",
                case_count * get_type_weight(value_type),
                version == main_version and value_type == main_type,
                functools.partial(_build_node, function, schema, value_type),
                [opset],
                schema.op_type,
                dtypes.get_name(value_type.dtype),
            )


def _is_constructible(value_type: ValueType, schema: Schema, opset: int) -> bool:
    """Whether helper nodes can construct `value_type` from tensors in `opset`."""
    if schema.qualified_name == "MeanVarianceNormalization" and schema.version < 29:
        # Its function body has float32 constants, so ONNX's checker rejects any other type.
        return value_type.dtype == dtypes.FLOAT32
    has_sequence = value_type.is_sequence or "Sequence" in schema.op_type.removeprefix("ReverseSequence")
    constructors = ["SequenceConstruct"] * has_sequence + ["Optional"] * value_type.is_optional
    return all(ValueType(value_type.dtype) in get_schema("", name, opset).main_types for name in constructors)


def _build_node(
    function: GeneratorFunction, schema: Schema, value_type: ValueType, g: GraphGenerator
) -> Sequence[Value]:
    g.opsets.setdefault(schema.domain, schema.version)
    return function(Node(g, schema.qualified_name, value_type))

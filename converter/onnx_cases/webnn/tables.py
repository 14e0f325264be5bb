"""Graph tables: the cases of `*.https.any.js` files, and the same saved as JSON."""

from typing import Annotated, Any

import msgspec

from onnx_cases.case import Case
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.limits import ConversionOptions, Limits
from onnx_cases.webnn import graph, lower, required, tolerances
from onnx_cases.webnn.graph import Graph, Operation, Size, Tensor


class _StrictStruct(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A struct that rejects unknown keys, since a misspelt key would silently change the test."""


class _Descriptor(_StrictStruct):
    data_type: str
    shape: list[Size | dict[str, Any]] | None = None
    """An object is a dynamic size, which is proposed for WebNN and not part of it."""
    dimensions: list[Size] | None = None
    """The name of `shape` until September 2024."""


class _Operand(_StrictStruct):
    data: Any
    descriptor: _Descriptor
    constant: bool = False
    shape: list[Size] | None = None
    """The concrete sizes, if the descriptor has dynamic ones."""

    def to_tensor(self, location: str, limits: Limits) -> Tensor:
        descriptor = self.descriptor
        sizes = descriptor.shape or descriptor.dimensions or []
        shape = [size for size in sizes if isinstance(size, int)]
        if shape != sizes:
            raise UnconvertibleError(f"{location}: dynamic sizes are not supported")
        if self.shape not in (None, shape) or descriptor.dimensions not in (None, shape):
            raise InvalidTestError(f"{location}: two different shapes are given")
        return graph.make_tensor(self.data, descriptor.data_type, shape, self.constant, location, limits)


class _Operator(_StrictStruct):
    name: str
    arguments: list[dict[str, Any] | None]
    """None is an array hole from a doubled comma, which upstream skips."""
    outputs: str | list[str] = []

    def to_operation(self) -> Operation:
        arguments = [item for argument in self.arguments if argument for item in argument.items()]
        options = [value for name, value in arguments if name == "options"]
        if len(options) > 1 or not all(isinstance(value, dict) for value in options):
            raise InvalidTestError(f"{self.name}: `options` must be one object")
        return Operation(
            self.name,
            [item for item in arguments if item[0] != "options"],
            options[0] if options else {},
            [self.outputs] if isinstance(self.outputs, str) else self.outputs,
            any(len(argument) > 1 for argument in self.arguments if argument),
        )


class _Graph(_StrictStruct):
    inputs: dict[str, _Operand]
    operators: Annotated[list[_Operator], msgspec.Meta(min_length=1)]
    expected_outputs: Annotated[dict[str, _Operand], msgspec.Meta(min_length=1)]


class _Test(msgspec.Struct):
    graph: _Graph
    tolerance: tolerances.ToleranceSpec | None = None


# `castToSupportedType` lets a browser widen a type. It is ignored: here that is a runtime option.
_KNOWN_KEYS = ("name", "graph", "tolerance", "castToSupportedType")


def convert_test(
    test: Any,
    options: ConversionOptions,
    case: Case,
    tolerance: graph.Tolerance | None = None,
    is_legacy: bool = False,
    requirements: required.RequirementTable = required.DEFAULT_TABLE,
) -> None:
    """Populate `case` from the graph table `test`.

    `tolerance` overrides the one in the table. `is_legacy` marks a suite from before October 2024.
    """
    table = graph.validate_json(test, _Test, "the case")
    operations = [operator.to_operation() for operator in table.graph.operators]
    case.operators = list(dict.fromkeys(operation.name for operation in operations))
    graph.reject_unknown_keys(test, _KNOWN_KEYS, ())
    expected = table.graph.expected_outputs
    is_legacy = is_legacy or all(operand.descriptor.dimensions is not None for operand in expected.values())
    if is_legacy and len(operations) == 1 and expected.keys().isdisjoint(operations[0].outputs):
        # Until it had graphs of several operators, upstream matched outputs by position.
        operations[0].outputs = list(expected)
    inputs, outputs = (
        {name: operand.to_tensor(f"{role} {name!r}", options.limits) for name, operand in operands.items()}
        for role, operands in (("input", table.graph.inputs), ("output", expected))
    )
    tolerance = tolerance or tolerances.resolve_tolerance(table.tolerance, tolerances.get_table_rule)
    lower.populate_case(case, Graph(inputs, operations, outputs), tolerance, options, requirements)

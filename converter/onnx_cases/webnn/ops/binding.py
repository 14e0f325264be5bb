"""A lowering is a function whose signature is the operator's in the specification.

Positional parameters are the arguments and keyword-only ones are the options, in snake case, with
`x` for `input`. A test's arguments are validated against the annotations; `Value` marks an operand.
"""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx_cases.dtypes import DType
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.registry import Lowering, Registry
from onnx_cases.webnn.graph import Operation, validate_json
from onnx_cases.webnn.ops.rules import require_type

# JSON has no BigInt, so a table that is saved from a script holds it as text.
_BIGINT = re.compile(r"-?[0-9]{1,400}n")


class Parameter(NamedTuple):
    """An argument or an option of a WebNN operator."""

    name: str
    key: str
    """The name in the specification."""
    annotation: Any
    is_required: bool
    is_operand: bool
    is_operand_list: bool

    def convert_value(self, value: Any, get_operand: Callable[[object], Value]) -> Any:
        """Validate the JSON `value`, resolving operand names with `get_operand`."""
        if self.is_operand:
            return get_operand(value)
        if self.is_operand_list:
            if not isinstance(value, list) or not value:
                raise InvalidTestError(f"{self.key}: expected a list of one or more operands")
            return [get_operand(item) for item in value]
        if value is None:
            raise InvalidTestError(f"{self.key}: null is not a value; omit it for the default")
        if isinstance(value, str) and _BIGINT.fullmatch(value):
            value = int(value[:-1])
        return validate_json(value, self.annotation, self.key)


def _make_parameter(parameter: inspect.Parameter) -> Parameter:
    name, annotation = parameter.name, parameter.annotation
    key = "input" if name == "x" else re.sub(r"_(.)", lambda match: match[1].upper(), name)
    is_operand = annotation in (Value, Value | None)
    is_required = parameter.default is parameter.empty
    return Parameter(name, key, annotation, is_required, is_operand, annotation == list[Value])


@dataclass
class Method(Lowering):
    """A method of MLGraphBuilder."""

    types: Collection[DType]
    """The types that WebNN allows for the operand on which the operator computes."""
    operand_index: int = 0
    """The index of that operand among the arguments."""

    @functools.cached_property
    def positional(self) -> list[Parameter]:
        return [_make_parameter(p) for p in self.parameters if p.kind is not p.KEYWORD_ONLY]

    @functools.cached_property
    def min_argument_count(self) -> int:
        return sum(parameter.is_required for parameter in self.positional)

    @functools.cached_property
    def options(self) -> dict[str, Parameter]:
        options = (_make_parameter(p) for p in self.parameters if p.kind is p.KEYWORD_ONLY)
        return {option.key: option for option in options}

    @functools.cached_property
    def spec_names(self) -> dict[str, str]:
        """The specification's name for each parameter, keyed by its Python name."""
        return {p.name: p.key for p in (*self.positional, *self.options.values())}

    def is_operand_option(self, option: str) -> bool:
        """Return whether `option` exists and its value is an operand."""
        return option in self.options and self.options[option].is_operand

    def bind_arguments(self, operation: Operation, get_operand: Callable[[object], Value]) -> dict[str, Any]:
        """Return the validated arguments and options of `operation`, keyed by Python name."""
        values = self._order_arguments(operation)
        if not self.min_argument_count <= len(values) <= len(self.positional):
            signature = ", ".join(parameter.key for parameter in self.positional)
            raise InvalidTestError(f"it takes ({signature}), and the test gives {len(values)} of them")
        pairs = list(zip(self.positional, values, strict=False))
        for key, value in operation.options.items():
            if key in self.options:
                pairs.append((self.options[key], value))
            elif key != "label":
                raise UnconvertibleError(f"the option {key!r:.60} is not known")
        return {parameter.name: parameter.convert_value(value, get_operand) for parameter, value in pairs}

    def _order_arguments(self, operation: Operation) -> list[Any]:
        """Return the arguments of `operation`, matched by position as in upstream's harness.

        A tool that sorts a JSON object's keys loses that order, so keys that are exactly the
        specification's names determine it instead. `a` and `b` do not, since they identify no role.
        """
        arguments = operation.arguments
        if operation.is_key_ordered and len(arguments) > 1:
            keys = [_SYNONYMS.get(p.key, p.key) for p in self.positional[: len(arguments)]]
            value_by_key = {_SYNONYMS.get(name, name): value for name, value in arguments}
            if "a" not in keys and len(value_by_key) == len(arguments) and value_by_key.keys() == set(keys):
                return [value_by_key[key] for key in keys]
        return [value for _, value in arguments]

    def get_main_operand(self, arguments: dict[str, Any]) -> Value:
        """Return the operand in `arguments` on which the operator computes."""
        value: Value | list[Value] = arguments[self.positional[self.operand_index].name]
        return value[0] if isinstance(value, list) else value

    def lower_call(self, g: Builder, arguments: dict[str, Any]) -> Sequence[Value]:
        """Validate the main operand's type, and call the lowering with `arguments`."""
        require_type(self.get_main_operand(arguments), self.types, self.positional[self.operand_index].key)
        return self.call(g, **arguments)


_SYNONYMS = {"x": "input", "type": "dataType", "trueValues": "trueValue", "falseValues": "falseValue"}

LOWERINGS = Registry(Method, "there is no lowering for the WebNN operator {!r:.60}")
lowering = LOWERINGS.register

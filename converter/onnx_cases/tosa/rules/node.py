"""An operator with its operands resolved: the argument of every rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.tosa.graph import DTYPES, Graph, Tensor
from onnx_cases.tosa.versions import Version


class RuleViolationError(Exception):
    """A violated ERROR_IF. `rule` is its name in Arm's generator, if it has one there."""

    def __init__(self, rule: str, detail: str) -> None:
        super().__init__(rule, detail)
        self.rule = rule
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.rule}: {self.detail}"


def get_type_range(type_name: str) -> tuple[int, int]:
    """Return the minimum and maximum value of the integer type `type_name`."""
    if type_name == "INT48":
        return -(1 << 47), (1 << 47) - 1
    return dtypes.get_integer_range(DTYPES[type_name])


class Argument(NamedTuple):
    """A row of an operator's Arguments table, in the notation of `signatures.py`."""

    name: str
    type: str
    rank: str = ""

    @property
    def is_list(self) -> bool:
        return self.name.startswith("*")


@dataclass(frozen=True, slots=True)
class Signature:
    """An operator's arguments, supported types and rule function in one version."""

    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    constants: tuple[str, ...]
    """The inputs that are compile-time constants, unless the dynamic extension is used."""
    types: tuple[tuple[str, ...], ...]
    rule: Callable[[Node], None]


@dataclass(slots=True)
class Node:
    """An operator of `graph`, bound to its `signature`."""

    graph: Graph
    op: str
    signature: Signature
    attributes: dict[str, Any]
    inputs: list[Tensor]
    outputs: list[Tensor]
    arguments: dict[str, Tensor]
    """The inputs and outputs by their names in the operator's signature."""
    values: dict[str, Array]
    """The tensors of the block whose data is known."""

    @property
    def version(self) -> Version:
        return self.graph.version

    @property
    def input(self) -> Tensor:
        """The first input."""
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        """The first output."""
        return self.outputs[0]

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(DTYPES[self.input.type])

    def get_data(self, name: str) -> Array | None:
        """Return the value of the input or attribute `name`, or None if it is not known."""
        if name in self.arguments:
            return self.values.get(self.arguments[name].name)
        return np.array(self.attributes[name], np.int64, ndmin=1)

    def get_ints(self, name: str, count: int, rule: str = "WrongArgumentLength") -> list[int] | None:
        """Return list argument `name`, or None if not known. Its length must be `count`."""
        if name not in self.arguments:
            return self.get_attr_ints(name, count, rule)
        tensor = self.arguments[name]
        if tensor.shape != (count,):
            raise self.make_error(rule, f"{name} has shape {list(tensor.shape)}, not [{count}]")
        data = self.values.get(tensor.name)
        return None if data is None else list(data.tolist())

    def get_attr_ints(self, name: str, count: int, rule: str = "WrongArgumentLength") -> list[int]:
        """Return list attribute `name`. Report `rule` unless its length is `count`."""
        values = list(self.attributes[name])
        if len(values) != count:
            raise self.make_error(rule, f"{name} has {len(values)} values, not {count}")
        return values

    def make_error(self, rule: str, detail: str) -> RuleViolationError:
        """Return a violation of `rule`, with the operator's name before `detail`."""
        return RuleViolationError(rule, f"{self.op}: {detail}")

    def error_if(self, condition: bool, rule: str, detail: str) -> None:
        """Raise a violation of `rule` if `condition` is true: the specification's ERROR_IF."""
        if condition:
            raise self.make_error(rule, detail)

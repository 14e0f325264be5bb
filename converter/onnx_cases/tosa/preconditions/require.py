"""Registration of an operator's REQUIREs, and the functions that assert them."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.tosa.rules.node import Node, get_type_range

Requirement = Callable[[Node], None]

_REQUIREMENTS: dict[tuple[str, str], Requirement] = {}


class PreconditionError(Exception):
    """A violated REQUIRE. The message has `condition`, and the `value` of `label` at `index`."""

    def __init__(self, node: Node, condition: str, label: str, index: Sequence[int], value: object):
        element = f"{label}{[int(i) for i in index]}" if len(index) else label
        super().__init__(f"{node.op} requires {condition}, but {element} is {value}")


def requires(ops: str, types: str = "") -> Callable[[Requirement], Requirement]:
    """Register the REQUIREs of `ops` for the `types` of the first input (default: all)."""

    def register(function: Requirement) -> Requirement:
        for op in ops.split():
            for type_name in types.split("|"):
                _REQUIREMENTS[op, type_name] = function
        return function

    return register


def find_requirement(node: Node) -> Requirement | None:
    """Return the function that checks the REQUIREs of `node`, or None."""
    type_name = node.input.type if node.inputs else ""
    return _REQUIREMENTS.get((node.op, type_name)) or _REQUIREMENTS.get((node.op, ""))


def get_operand(node: Node, name: str) -> Array:
    """Return argument `name` of `node`, whose input values must all be known."""
    data = node.get_data(name)
    assert data is not None
    return data


def widen_integers(values: Array) -> Array:
    """Cast the integers `values` to a type in which their sums cannot overflow."""
    return values.astype(object if values.dtype == np.int64 else np.int64)


def require(node: Node, is_valid: Array, condition: str, label: str, values: Array) -> None:
    """Raise PreconditionError unless `is_valid` is all true. `values` broadcasts to its shape."""
    if not is_valid.all():
        index = [int(i) for i in np.unravel_index(is_valid.argmin(), is_valid.shape)]
        value = np.broadcast_to(values, is_valid.shape).item(*index)
        raise PreconditionError(node, condition, label, index, value)


def require_within(node: Node, label: str, values: Array, minimum: int, maximum: int) -> None:
    """Require all `values` to be between `minimum` and `maximum`, inclusive."""
    if int(values.min()) < minimum or int(values.max()) > maximum:
        is_valid = np.asarray((values >= minimum) & (values <= maximum))
        require(node, is_valid, f"{label} to be within {minimum} to {maximum}", label, values)


def require_fit(node: Node, label: str, values: Array, type_name: str) -> None:
    """Require all `values` to be in the range of the integer type `type_name`."""
    require_within(node, label, np.asarray(values), *get_type_range(type_name))

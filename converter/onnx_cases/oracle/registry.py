"""The operator registry, and the binding of a node's inputs and attributes to parameters.

Positional parameters are the inputs and keyword-only ones are the attributes, in snake case. An
input that older versions had as an attribute of the same name receives that attribute. Defaults
come from the schema of the node's version. A positional parameter's annotation selects its
argument:

    an IntervalTensor class, or a list of them   the interval itself
    Array, Ints, int, float, bool                its value, which must be exactly determined

The keywords `version`, `outputs` (the node's output count) and `scope` are injected if declared.
Attributes that several operators share may be declared together, as `**name: Unpack[a TypedDict]`.
"""

import inspect
import re
import types
from collections.abc import Callable, Sequence
from typing import Any, Protocol, get_args

import numpy as np
from onnx import GraphProto, NodeProto

from onnx_cases.dtypes import Array
from onnx_cases.graph import schemas
from onnx_cases.graph.serialization import decode_attribute
from onnx_cases.oracle import subnormals
from onnx_cases.oracle.errors import OracleUnsupportedError, UndeterminedValueError
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.values import Value

type Ints = list[int]

FIRST_OPSET = 7
LAST_OPSETS = {"": 29, "ai.onnx.ml": 5, "ai.onnx.preview.training": 1, "ai.onnx.preview": 1}
"""The newest opset of each domain that the operators implement.

A domain whose schemas are registered has no entry: all its versions are supported.
"""

_ARGUMENT_CONVERTERS: dict[object, Callable[[Array], Any]] = {
    Array: lambda value: value,
    Ints: lambda value: value.reshape(-1).astype(np.int64).tolist(),
    int: lambda value: int(value.item()),
    float: lambda value: float(value.item()),
    bool: lambda value: bool(value.item()),
}
_INJECTED_KEYWORDS = frozenset(["version", "outputs", "scope"])


class Scope(Protocol):
    """The graph that contains a node."""

    tracks_bounds: bool
    is_fusable: bool
    """The node is one of several, which an optimiser may fuse or reorder."""

    def run(self, graph: GraphProto, inputs: Sequence[Value]) -> list[Value]:
        """Evaluate the subgraph `graph` on `inputs`. It may read the values of enclosing scopes."""


_FUNCTIONS: dict[tuple[str, str], dict[int, Callable[..., Any]]] = {}


def op[F: Callable[..., Any]](*names: str, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Register a function for the operators `names` of `domain`, from version `since` onward."""

    def register(function: F) -> F:
        for name in names:
            _FUNCTIONS.setdefault((domain, name), {})[since] = function
        return function

    return register


class Operator:
    """One version of an operator. If `function` is None, ONNX's function body defines it."""

    def __init__(self, schema: schemas.Schema, function: Callable[..., Any] | None) -> None:
        self.schema, self.function = schema, function
        self._defaults = {
            _to_snake_case(name): attribute.default
            for name, attribute in schema.attributes.items()
            if attribute.default is not None
        }
        parameters = list(inspect.signature(function).parameters.values()) if function else []
        self._inputs = [
            (p.name, _ARGUMENT_CONVERTERS.get(_unwrap_optional(p.annotation)))
            for p in parameters
            if p.kind == p.POSITIONAL_OR_KEYWORD
        ]
        self._parameter_names = {p.name for p in parameters}
        if parameters and parameters[-1].kind == inspect.Parameter.VAR_KEYWORD:
            self._parameter_names |= get_args(parameters[-1].annotation)[0].__annotations__.keys()
        self._may_flush = subnormals.may_flush(schema.op_type, (p.annotation for p in parameters))
        self._injected_keywords = self._parameter_names & _INJECTED_KEYWORDS
        self._keywords = {name: _to_snake_case(name) for name in schema.attributes}

    def __call__(self, node: NodeProto, inputs: Sequence[Value], scope: Scope) -> Sequence[Value]:
        assert self.function
        keywords = self._decode_attributes(node)
        arguments: list[Any] = list(inputs)
        for i, (name, convert) in enumerate(self._inputs):
            argument = arguments[i] if i < len(arguments) else None
            if convert and isinstance(argument, IntervalTensor):
                arguments[i] = convert(require_exact_value(argument))
            elif argument is None and name in keywords:
                arguments += [None] * (i + 1 - len(arguments))
                arguments[i] = keywords.pop(name)
        for name in self._injected_keywords:
            injected = {"version": self.schema.version, "outputs": len(node.output)}
            keywords[name] = injected.get(name, scope)
        may_flush = self._may_flush and scope.tracks_bounds
        if may_flush:
            arguments = subnormals.allow_flush(arguments)
        results = self.function(*arguments, **keywords)
        results = results if isinstance(results, tuple) else (results,)
        return subnormals.allow_flush(results) if may_flush else results

    def _decode_attributes(self, node: NodeProto) -> dict[str, Any]:
        keywords = self._defaults.copy()
        for attribute in node.attribute[:]:
            if attribute.name not in self._keywords:
                raise OracleUnsupportedError(f"{node.op_type} has no attribute {attribute.name!r}")
            keywords[self._keywords[attribute.name]] = decode_attribute(attribute)
        if not self._parameter_names.issuperset(keywords):
            unknown = min(keywords.keys() - self._parameter_names)
            raise OracleUnsupportedError(f"the oracle does not support {node.op_type}'s attribute {unknown}")
        return keywords


def find_operator(domain: str, op_type: str, opset: int) -> Operator:
    """Return the operator `op_type` of `domain` in `opset`, or raise OracleUnsupportedError."""
    name = schemas.join_name(domain, op_type)
    latest_opset = schemas.get_latest_opset(domain)
    if name == "LayerNormalization":
        # ONNX Runtime's optimisers also emit it in the opsets before ONNX defined it.
        opset = max(opset, 17)
    if not (schema := schemas.find_schema(domain, op_type, opset)):
        raise OracleUnsupportedError(f"the oracle has no operator {name} in opset {opset}")
    is_old_opset = not domain and opset < FIRST_OPSET
    if is_old_opset and schema.version != schemas.get_schema(domain, op_type, FIRST_OPSET).version:
        raise OracleUnsupportedError(f"the oracle supports {name} from opset {FIRST_OPSET}, not in opset {opset}")
    # An operator may have changed in an opset that is newer than the installed schemas.
    if (opset if opset > latest_opset else schema.version) > LAST_OPSETS.get(domain, latest_opset):
        raise OracleUnsupportedError(f"{name} of opset {opset} is newer than the oracle")
    functions = _FUNCTIONS.get((domain, op_type), {})
    function = functions.get(max((v for v in functions if v <= schema.version), default=0))
    if not (function or schema.has_function_body):
        raise OracleUnsupportedError(f"the oracle has no operator {name}")
    return Operator(schema, function)


def require_exact_value(interval: IntervalTensor) -> Array:
    """Return the value of the control input `interval`, or raise UndeterminedValueError."""
    if interval.tracks_bounds and (flags := interval.get_uncertainty_flags()) is not None and flags.any():
        raise UndeterminedValueError(int(flags.max()))
    return interval.value


def _unwrap_optional(annotation: object) -> object:
    members: Any = getattr(annotation, "__args__", ())
    is_optional = isinstance(annotation, types.UnionType) or type(None) in members
    return members[0] if is_optional and len(members) == 2 else annotation


def _to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])([A-Z])", r"_\1", name).lower()

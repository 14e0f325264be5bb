"""An operator generator draws the inputs and attributes of one operator, for any version and type.

`suite:ops` calls it on an empty graph. `suite:graphs` may supply its first operand, and the
generator raises SampleRejectedError if it cannot use that value.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import Condition, Sampler, SampleRejectedError, require
from onnx_cases.generate.values import Distribution
from onnx_cases.graph import schemas
from onnx_cases.graph.schemas import ValueType
from onnx_cases.oracle.registry import FIRST_OPSET, LAST_OPSETS

_TYPE_WEIGHTS = {
    "float32": 1.0, "float16": 0.45, "float64": 0.4, "int64": 0.4, "int32": 0.4, "int8": 0.3,
    "uint8": 0.3, "bool": 0.2, "bfloat16": 0.1, "string": 0.1, "int16": 0.08, "uint16": 0.08,
    "uint32": 0.1, "uint64": 0.1,
}  # fmt: skip


def get_type_weight(value_type: ValueType) -> float:
    """Return the sampling weight of `value_type`, which reflects how often models use it."""
    return _TYPE_WEIGHTS.get(dtypes.get_name(value_type.dtype), 0.03) / (
        1 + 3 * (value_type.is_sequence or value_type.is_optional)
    )


type OperandTransform = Callable[[int, Value], Value]
"""Maps an operand's index and drawn value to a replacement value of the same shape."""


class Node(Sampler):
    """Draws the operands and attributes of an `op_type` node. Calling it adds the node to `g`."""

    def __init__(self, g: GraphGenerator, op_type: str, value_type: ValueType) -> None:
        super().__init__(g.random, g.is_large)
        if not (schema := g.find_schema(op_type)):
            raise SampleRejectedError
        self.g, self.op_type, self.value_type, self.dtype = g, op_type, value_type, value_type.dtype
        self.schema, self.version = schema, schema.version
        self.conditions = g.conditions
        self.supplied: Value | None = None
        self.transform: OperandTransform | None = None
        self.insert_noop: Callable[[Value], Value] | None = None
        """If set, it is applied to each operand and may insert a no-op node before it."""
        self.constant_probabilities = (0.06, 0.5, 0.75)
        """The probability of a constant for the first operand, other data and control inputs."""
        self._types = {schema.main_parameter.type_variable: value_type.dtype}

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    def has_parameter(self, name: str) -> bool:
        """Whether this version has an input or an attribute called `name`."""
        return name in self.schema.attributes or name in self.schema.input_indices

    def resolve_type(self, parameter: str) -> DType:
        """Return the type bound to `parameter`, such as "T1". The first call draws it."""
        if parameter not in self._types:
            options = self.schema.type_choices[parameter]
            if ValueType(self.dtype) in options and self.draw_bool(0.4):
                return self.bind_type(parameter, self.dtype)
            keys = [self.random.random() * (0.5 + get_type_weight(option)) for option in options]
            self._types[parameter] = (
                options[keys.index(max(keys))].dtype if self.draw_bool(0.4) else self.pick_from(options).dtype
            )
        return self._types[parameter]

    def bind_type(self, parameter: str, dtype: DType) -> DType:
        """Bind the type variable `parameter` to `dtype`, or reject the sample."""
        require(ValueType(dtype) in self.schema.type_choices[parameter])
        self._types[parameter] = dtype
        return dtype

    def draw_input(
        self,
        min_rank: int = 0,
        max_rank: int = 7,
        *,
        shape: Sequence[int] | None = None,
        allow_empty: bool = True,
        low: float | None = None,
        high: float | None = None,
        distribution: Distribution | None = None,
    ) -> Value:
        """Return the operand of the node's main type: `supplied` if it is set, or a drawn tensor.

        Prefer `min_rank` and `max_rank` to `shape`, which few supplied values match.
        """
        if x := self.supplied:
            require(min_rank <= x.rank <= max_rank and (allow_empty or x.size))
            require(shape is None or tuple(shape) == x.shape)
            return x
        shape = self.draw_shape(min_rank, max_rank, allow_empty) if shape is None else shape
        return self.g.draw_tensor(self.dtype, shape, low, high, self.constant_probabilities[0], distribution)

    def draw_tensor(
        self,
        shape: Sequence[int],
        dtype: DType | None = None,
        low: float | None = None,
        high: float | None = None,
        distribution: Distribution | None = None,
    ) -> Value:
        """Draw an additional data operand, which is either a constant or an input."""
        dtype = self.dtype if dtype is None else dtype
        return self.g.draw_tensor(dtype, shape, low, high, self.constant_probabilities[1], distribution)

    def make_control(self, data: Any, dtype: DType = dtypes.INT64) -> Value:
        """Return `data` as a control input, such as a shape. As in models, most are constant."""
        return self.g.make_value(data, dtype, self.constant_probabilities[2])

    def draw_axis_sign(self, axis: int, rank: int, since: int = 11) -> int:
        """Return `axis`, or at random its negative form if the version is at least `since`."""
        probability = 0.9 if Condition.NEGATIVE_AXES in self.conditions else 0.35
        return axis - rank if self.version >= since and self.draw_bool(probability) else axis

    def draw_axis(self, rank: int, since: int = 11) -> int:
        """Draw an axis for `rank`. It may be negative from version `since`."""
        return self.draw_axis_sign(self.draw_int(0, rank - 1), rank, since)

    def draw_axes(self, rank: int, min_count: int = 1, since: int = 11) -> list[int]:
        """Draw at least `min_count` distinct axes for `rank`, as `draw_axis` does."""
        return [self.draw_axis_sign(axis, rank, since) for axis in self.draw_subset(range(rank), min_count)]

    def __call__(self, *inputs: Value | None, outputs: int | Sequence[bool] = 1, **arguments: Any) -> list[Value]:
        """Add the node. Each keyword sets the input or attribute of that name in this version.

        A keyword is ignored if it exists only in other versions, or if its value is None.
        """
        schema, operands, attributes = self.schema, list(inputs), {}
        if self.transform:
            operands = [x and self._apply_transform(self.transform, i, x) for i, x in enumerate(inputs)]
        for name, argument in arguments.items():
            if name not in _list_keywords(self.op_type):
                # With an older onnx package, it may belong to a version whose schema is missing.
                assert schemas.get_latest_opset() < LAST_OPSETS[""], f"{self.op_type} has no {name}"
            if name in schema.attributes:
                attributes[name] = argument
            elif name in schema.input_indices and argument is not None:
                index = schema.input_indices[name]
                parameter = schema.inputs[index].type_variable
                operands += [None] * (index + 1 - len(operands))
                is_value = isinstance(argument, Value)
                operands[index] = argument if is_value else self.make_control(argument, self.resolve_type(parameter))
        if self.insert_noop:
            operands = [x and self.insert_noop(x) for x in operands]
        return self.g.add_multi_output_op(self.op_type, *operands, outputs=outputs, **attributes)

    def _apply_transform(self, transform: OperandTransform, index: int, x: Value) -> Value:
        if not x.is_tensor:
            return x
        y = transform(index, x)
        require(y.shape == x.shape)
        return y


type GeneratorFunction = Callable[[Node], Sequence[Value]]


class OperatorGenerator(NamedTuple):
    """The function that draws nodes of one operator, and its weight in the suite."""

    function: GeneratorFunction
    cases: int
    """The case count for the main version in float32. Other kernels get a fraction of it."""


GENERATORS: dict[str, OperatorGenerator] = {}
"""By the qualified name of the operator."""


def generates(*op_types: str, cases: int) -> Callable[[GeneratorFunction], GeneratorFunction]:
    """Register the decorated function as the generator of `op_types`, with weight `cases`."""

    def register(function: GeneratorFunction) -> GeneratorFunction:
        GENERATORS.update(dict.fromkeys(op_types, OperatorGenerator(function, cases)))
        return function

    return register


@functools.cache
def list_supported_versions(domain: str) -> dict[str, list[int]]:
    """Return by qualified name the operator versions of `domain` in the oracle's opset range."""
    first_opset = 1 if domain else FIRST_OPSET
    last_opset = LAST_OPSETS.get(domain) or schemas.get_latest_opset(domain)
    return {
        schemas.join_name(domain, op_type): [
            version
            for version in versions
            if version <= last_opset and not any(version < v <= first_opset for v in versions)
        ]
        for op_type, versions in schemas.list_versions(domain).items()
        if versions and versions[0] <= last_opset
    }


@functools.cache
def _list_keywords(qualified_name: str) -> set[str]:
    """Return the names of the inputs and attributes of all versions of `qualified_name`."""
    domain, op_type = schemas.split_name(qualified_name)
    versions = [1] if schemas.is_contrib(domain, op_type) else list_supported_versions(domain)[qualified_name]
    history = (schemas.get_schema(domain, op_type, version) for version in versions)
    return {name for schema in history for name in (*schema.input_indices, *schema.attributes)}

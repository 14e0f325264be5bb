"""The intermediate representation shared by all WebNN dialects."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from onnx_cases import dtypes as t
from onnx_cases import literals, parsing
from onnx_cases.case import AccuracyRule
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits
from onnx_cases.lowering.builder import Value

# Both are WebIDL's `unsigned long`. A size is at least 1, since WebNN has no empty dimensions.
type Index = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
type Size = Annotated[int, msgspec.Meta(ge=1, lt=2**32)]
# WebIDL's `double` is finite.
type Double = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
type Pair = tuple[Size, Size]
type Padding = tuple[Index, Index, Index, Index]
type AutoPad = Literal["explicit", "same-upper", "same-lower"]
type Layout = Literal["nchw", "nhwc"]

DATA_TYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (*(t.FLOAT32, t.FLOAT16), *(t.INT64, t.UINT64, t.INT32, t.UINT32, t.INT8, t.UINT8, t.INT4, t.UINT4))
}


@dataclass(slots=True)
class Tensor:
    """An input or an expected output of a test."""

    dtype: DType
    shape: Shape
    raw_values: Array
    """The test's literal values, not yet rounded to `dtype`. A scalar is broadcast to `shape`."""
    is_constant: bool = False

    def get_values(self) -> Array:
        """Return the values rounded to `dtype` and broadcast to `shape`."""
        return self.broadcast_values(self.round_values())

    def round_values(self) -> Array:
        return literals.round_to(self.raw_values, self.dtype)

    def get_unrounded_values(self) -> Array:
        """Return the literal values, in a wider type if rounding would change any of them."""
        rounded = self.round_values()
        is_exact = np.array_equal(rounded.astype(self.raw_values.dtype), self.raw_values, equal_nan=True)
        return self.broadcast_values(rounded if is_exact else self.raw_values)

    def broadcast_values(self, array: Array) -> Array:
        return array if array.shape == self.shape else np.broadcast_to(array, self.shape)


@dataclass(slots=True)
class Operation:
    """One call of a method of MLGraphBuilder. An operand appears in it as its name."""

    name: str
    arguments: list[tuple[str, Any]]
    """(name, value) pairs in call order, with the names that the test uses."""
    options: dict[str, Any]
    outputs: list[str]
    is_key_ordered: bool = True
    """Whether the arguments' order is that of a JSON object's keys, which a tool may sort."""


@dataclass(slots=True)
class Graph:
    """The inputs, operations and expected outputs of a test."""

    inputs: dict[str, Tensor]
    operations: list[Operation]
    expected: dict[str, Tensor]


@dataclass(slots=True)
class Call:
    """A lowered operation: its validated arguments and options, and its results."""

    name: str
    arguments: dict[str, Any]
    """The arguments and options, keyed by the lowering's parameter names."""
    results: Mapping[str, Value]


type Tolerance = Callable[[Sequence[Call], DType], AccuracyRule]
"""Given a graph's calls and the type of an output, returns the rule for that output."""


def validate_json[T](value: Any, expected_type: type[T], location: str) -> T:
    """Convert the parsed JSON `value` to `expected_type`. Numbers may be strings, as for int64."""
    return parsing.convert_document(value, expected_type, location, strict=False)


def reject_unknown_keys(test: Mapping[str, Any], known_keys: Collection[str], options: Collection[str]) -> None:
    """Reject keys of `test` outside `known_keys`, except notes: strings not named in `options`."""
    for key in test.keys() & set(options) - set(known_keys):
        raise InvalidTestError(f"the case: {key!r} belongs in `options`")
    parsing.reject_unknown_keys(test, known_keys, "the case")


def parse_data_type(name: str, location: str) -> DType:
    """Return the WebNN data type `name`, or raise InvalidTestError for `location`."""
    if name not in DATA_TYPES:
        raise InvalidTestError(f"{location}: {name!r:.40} is not a WebNN data type ({', '.join(DATA_TYPES)})")
    return DATA_TYPES[name]


def make_tensor(
    data: Any, type_name: str, sizes: Sequence[int], is_constant: bool, location: str, limits: Limits
) -> Tensor:
    """Build a Tensor from `data`: a flat list, or one number that is broadcast to `sizes`."""
    dtype, shape = parse_data_type(type_name, location), tuple(sizes)
    limits.check_tensor(shape, dtype.itemsize, location)
    raw_dtype = t.FLOAT64 if t.is_float(dtype) else t.INT8 if t.get_bit_width(dtype) == 4 else dtype
    values, raw_shape = (data, shape) if isinstance(data, list) else ([data], ())
    raw_values = literals.to_array(values, raw_dtype, raw_shape, location, limits)
    # Upstream's 4-bit data slightly exceeds its range. It has int4 inputs such as 10 and -15,
    # whose low bits are used, and a saturated uint4 result of 16, which is within tolerance.
    if t.get_bit_width(dtype) == 4 and not -16 <= raw_values.min() <= raw_values.max() <= 16:
        raise InvalidTestError(f"{location}: the data is outside {dtype.name}")
    return Tensor(dtype, shape, raw_values, is_constant)

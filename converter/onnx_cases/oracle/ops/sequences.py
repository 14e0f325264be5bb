"""Sequences and optionals."""

import numpy as np
from onnx import GraphProto, TypeProto

from onnx_cases.dtypes import Array
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.ops.data_movement import concat, index_axis, split_axis
from onnx_cases.oracle.registry import Scope, op
from onnx_cases.oracle.values import Value, make_interval


@op("SequenceEmpty")
def sequence_empty(*, dtype: int | None = None) -> Value:
    return []


@op("SequenceConstruct")
def sequence_construct(*items: IntervalTensor) -> Value:
    return list(items)


@op("SequenceLength")
def sequence_length(items: list[Value]) -> IntervalTensor:
    return make_interval(np.array(len(items), np.int64))


@op("SequenceAt")
def sequence_at(items: list[Value], position: int) -> Value:
    return items[position]


@op("SequenceInsert")
def sequence_insert(items: list[Value], item: IntervalTensor, position: int | None = None) -> Value:
    position = len(items) if position is None else position
    if abs(position) > len(items):
        raise UndefinedBehaviorError(f"position {position} is out of range for length {len(items)}")
    return [*items[:position], item, *items[position:]]


@op("SequenceErase")
def sequence_erase(items: list[Value], position: int | None = None) -> Value:
    remaining = list(items)
    del remaining[-1 if position is None else position]
    return remaining


@op("SplitToSequence")
def split_to_sequence(x: IntervalTensor, split: Array | None = None, *, axis: int, keepdims: int) -> Value:
    length = x.shape[axis]
    if split is None and not keepdims:
        return [index_axis(x, axis, i) for i in range(length)]
    if split is not None and split.ndim:
        return list(split_axis(x, axis, split.tolist()))
    size = 1 if split is None else int(split)
    return list(split_axis(x, axis, [min(size, length - start) for start in range(0, length, size)]))


@op("ConcatFromSequence")
def concat_from_sequence(items: list[IntervalTensor], *, axis: int, new_axis: int) -> IntervalTensor:
    parts = [x.move_elements(lambda a: np.expand_dims(a, axis)) for x in items] if new_axis else items
    return concat(*parts, axis=axis)


@op("SequenceMap")
def sequence_map(items: list[Value], *others: Value, body: GraphProto, scope: Scope) -> tuple[Value, ...]:
    columns = [other if isinstance(other, list) else [other] * len(items) for other in others]
    rows = [scope.run(body, row) for row in zip(items, *columns, strict=True)]
    return tuple([row[i] for row in rows] for i in range(len(body.output)))


@op("Optional")
def optional(x: Value = None, *, type: TypeProto | None = None) -> Value:
    return x


@op("OptionalHasElement")
def optional_has_element(x: Value = None) -> IntervalTensor:
    return make_interval(np.array(x is not None))


@op("OptionalGetElement")
def optional_get_element(x: Value) -> Value:
    if x is None:
        raise UndefinedBehaviorError("the optional is empty")
    return x

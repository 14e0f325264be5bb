"""Sequences and optionals. Helper nodes construct them, since graph inputs are always tensors."""

from collections.abc import Sequence

from onnx_cases import dtypes
from onnx_cases.dtypes import Shape
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.data_movement import draw_partition
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require
from onnx_cases.graph.schemas import ValueType


def _draw_small_shape(n: Node, min_rank: int = 0) -> Shape:
    return tuple(n.pick(1, 2, 3, 4) for _ in range(n.draw_int(min_rank, 3)))


def _draw_items(n: Node, min_count: int) -> list[Value]:
    shape, is_same_shape = _draw_small_shape(n), n.draw_bool()
    sizes = (shape if is_same_shape else [n.pick(1, 2, 3) for _ in shape] for _ in range(n.draw_int(min_count, 4)))
    return list(map(n.draw_tensor, sizes))


def _make_sequence(n: Node, items: Sequence[Value]) -> Value:
    if items:
        return n.g.add_helper("SequenceConstruct", *items)
    return _set_type(n, n.g.add_helper("SequenceEmpty", dtype=n.dtype))


def _set_type(n: Node, value: Value, is_optional: bool = False) -> Value:
    value.dtype, value.is_optional = n.dtype, is_optional
    return value


def draw_operand(n: Node, value_type: ValueType | None = None, allow_empty: bool = False) -> Value:
    """Draw a tensor, a sequence or an optional of `value_type`, by default the node's type."""
    value_type = value_type or n.value_type
    if not (value_type.is_sequence or value_type.is_optional):
        return n.draw_input(0, 4)
    element = _make_sequence(n, _draw_items(n, 1)) if value_type.is_sequence else n.draw_tensor(_draw_small_shape(n))
    if not value_type.is_optional:
        return element
    if allow_empty and not value_type.is_sequence and n.draw_bool(0.3):
        return _set_type(n, n.g.add_helper("Optional", type=element.make_type_proto(with_sizes=True)), True)
    return _set_type(n, n.g.add_helper("Optional", element), True)


def _draw_position(n: Node, count: int, extra_count: int = 0) -> Value:
    return n.make_control(n.draw_int(-count, count - 1 + extra_count), n.resolve_type("I"))


@generates("Identity", cases=8)
def identity(n: Node) -> Sequence[Value]:
    return [_set_type(n, n(draw_operand(n, allow_empty=True))[0], n.value_type.is_optional)]


@generates("SequenceEmpty", cases=2)
def sequence_empty(n: Node) -> Sequence[Value]:
    (output,) = n(dtype=n.dtype if n.dtype != dtypes.FLOAT32 else n.draw_optional(n.dtype))
    return [n.g.add_helper("SequenceInsert", _set_type(n, output), n.draw_tensor(_draw_small_shape(n)))]


@generates("SequenceConstruct", cases=10)
def sequence_construct(n: Node) -> Sequence[Value]:
    x = n.draw_input(0, 4)
    return n(x, *(n.draw_tensor(x.shape) for _ in range(n.draw_int(0, 3))))


@generates("SequenceLength", cases=6)
def sequence_length(n: Node) -> Sequence[Value]:
    return n(_make_sequence(n, _draw_items(n, 0)))


@generates("SequenceAt", cases=20)
def sequence_at(n: Node) -> Sequence[Value]:
    items = _draw_items(n, 1)
    return n(_make_sequence(n, items), _draw_position(n, len(items)))


@generates("SequenceErase", cases=20)
def sequence_erase(n: Node) -> Sequence[Value]:
    items = _draw_items(n, 1)
    return n(_make_sequence(n, items), n.draw_optional(_draw_position(n, len(items)), 0.7))


@generates("SequenceInsert", cases=20)
def sequence_insert(n: Node) -> Sequence[Value]:
    *items, new_item = _draw_items(n, 1)
    return n(_make_sequence(n, items), new_item, n.draw_optional(_draw_position(n, len(items), 1), 0.7))


@generates("SplitToSequence", cases=60)
def split_to_sequence(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 4, allow_empty=False)
    axis = n.draw_optional(n.draw_axis(x.rank), 0.8)
    size = x.shape[axis or 0]
    split = n.pick(None, n.draw_int(1, size + 1), draw_partition(n, size, n.draw_int(1, min(size, 4))))
    return n(x, split=split, axis=axis, keepdims=n.draw_flag())


@generates("ConcatFromSequence", cases=40)
def concat_from_sequence(n: Node) -> Sequence[Value]:
    new_axis, shape = n.draw_flag(), _draw_small_shape(n, 1)
    axis = n.draw_int(0, len(shape) - (not new_axis))
    shapes = (
        shape if new_axis else (*shape[:axis], n.pick(0, 1, 2, 3), *shape[axis + 1 :]) for _ in range(n.draw_int(1, 4))
    )
    sequence = _make_sequence(n, list(map(n.draw_tensor, shapes)))
    return n(sequence, axis=n.draw_axis_sign(axis, len(shape) + bool(new_axis)), new_axis=new_axis)


@generates("SequenceMap", cases=12)
def sequence_map(n: Node) -> Sequence[Value]:
    items, extra = _draw_items(n, 1), n.draw_tensor(())
    require(items[0].rank)

    def build(item: Value, other: Value) -> list[Value]:
        expanded = n.g.add_helper("Expand", other, n.g.add_helper("Shape", item))
        return [n.g.add_helper("Concat", item, expanded, axis=0)]

    body = n.g.build_subgraph([items[0], extra], build, with_sizes=False)
    return n(_make_sequence(n, items), n.pick(extra, _make_sequence(n, [extra] * len(items))), body=body)


@generates("Optional", cases=6)
def optional(n: Node) -> Sequence[Value]:
    element = draw_operand(n)
    output = n(type=element.make_type_proto(with_sizes=True)) if n.draw_bool(0.3) else n(element)
    return [_set_type(n, output[0], True)]


@generates("OptionalHasElement", cases=8)
def optional_has_element(n: Node) -> Sequence[Value]:
    return n(n.draw_optional(draw_operand(n, allow_empty=True), 0.9 if n.version >= 18 else 1))


@generates("OptionalGetElement", cases=6)
def optional_get_element(n: Node) -> Sequence[Value]:
    return n(draw_operand(n))

"""The operand shapes that the specification requires, where numpy would broadcast or slice other shapes.

Without them the oracle would accept an invalid input set, and a runtime would be blamed for rejecting it.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from onnx import NodeProto, helper

from onnx_cases.dtypes import Shape
from onnx_cases.graph.schemas import Schema
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.values import Value

type Shapes = Mapping[int, Shape]
"""The shape of each tensor operand that is present, by index."""
type Attributes = Mapping[str, Any]
type Requirements = Iterator[tuple[int, Shape]]
"""Operand indices with their required shapes. An absent operand satisfies any requirement."""
type ShapeRule = Callable[[Shapes, Attributes, Schema], Requirements]

_RULES: dict[tuple[str, str], ShapeRule] = {}
_GATE_COUNTS = {"RNN": 1, "GRU": 3, "LSTM": 4}


def check_operand_shapes(schema: Schema, node: NodeProto, inputs: Sequence[Value]) -> None:
    """Raise UndefinedBehaviorError if one of `inputs` has a shape that `schema` forbids."""
    if not (rule := _RULES.get((schema.domain, schema.op_type))):
        return
    shapes = {index: value.shape for index, value in enumerate(inputs) if isinstance(value, IntervalTensor)}
    if any(index not in shapes for index in range(schema.min_input_count)):
        return
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    for index, expected in rule(shapes, attributes, schema):
        if shapes.get(index, expected) != expected:
            raise UndefinedBehaviorError(f"input {index} has shape {list(shapes[index])}, expected {list(expected)}")


def _register_rule(op_types: str, contrib_op_types: str = "") -> Callable[[ShapeRule], ShapeRule]:
    def register(rule: ShapeRule) -> ShapeRule:
        _RULES.update({("", op_type): rule for op_type in op_types.split()})
        _RULES.update({("com.microsoft", op_type): rule for op_type in contrib_op_types.split()})
        return rule

    return register


def _require_broadcastable(shapes: Shapes, index: int, target: Shape) -> Requirements:
    """Require unidirectional broadcasting from the operand at `index` to `target`."""
    pairs = zip(reversed(shapes.get(index, ())), reversed(target), strict=False)
    yield index, tuple(reversed([size if size == 1 else target_size for size, target_size in pairs]))


@_register_rule("Max Mean Min Sum")
def _require_variadic_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    if schema.version < 8:
        yield from ((index, shapes[0]) for index in shapes)


@_register_rule("Gemm", "FusedGemm")
def _require_gemm_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    leading_shape = list(shapes[0])
    del leading_shape[-2 if attributes.get("transA") and len(leading_shape) > 1 else -1]
    yield from _require_broadcastable(shapes, 2, (*leading_shape, shapes[1][0 if attributes.get("transB") else 1]))


@_register_rule("LayerNormalization RMSNormalization")
def _require_layer_normalization_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    for index in 1, 2:
        yield from _require_broadcastable(shapes, index, shapes[0])


@_register_rule("BatchNormalization InstanceNormalization")
def _require_channel_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    if attributes.get("spatial", 1):
        yield from ((index, shapes[0][1:2] or (1,)) for index in range(1, 5))


@_register_rule("Conv", "FusedConv")
def _require_conv_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    yield 2, shapes[1][:1]


@_register_rule("ConvTranspose")
def _require_conv_transpose_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    yield 2, (shapes[1][1] * attributes.get("group", 1),)


@_register_rule("QLinearConv", "QLinearConv")
def _require_quantized_conv_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    yield 8, shapes[3][:1]


@_register_rule("DequantizeLinear QuantizeLinear QLinearMatMul", "DequantizeLinear QuantizeLinear")
def _require_zero_point_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    for scale_index in (1, 4, 6) if schema.op_type == "QLinearMatMul" else (1,):
        # Exporters use a scalar and a vector of one element interchangeably.
        if (math.prod(shapes[scale_index]), math.prod(shapes.get(scale_index + 1, ()))) != (1, 1):
            yield scale_index + 1, shapes[scale_index]


@_register_rule("GRU LSTM RNN")
def _require_recurrent_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    is_batch_first = attributes.get("layout")
    batch_size, input_size = shapes[0][0 if is_batch_first else 1], shapes[0][2]
    direction_count = 2 if attributes.get("direction") == b"bidirectional" else 1
    hidden_size = attributes.get("hidden_size") or shapes[2][2]
    gate_size = _GATE_COUNTS[schema.op_type] * hidden_size
    state_shape = (*((batch_size, direction_count) if is_batch_first else (direction_count, batch_size)), hidden_size)
    yield 1, (direction_count, gate_size, input_size)
    yield 2, (direction_count, gate_size, hidden_size)
    yield 3, (direction_count, 2 * gate_size)
    yield 4, (batch_size,)
    yield from ((5, state_shape), (6, state_shape))
    yield 7, (direction_count, 3 * hidden_size)


@_register_rule("ReverseSequence")
def _require_reverse_sequence_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    yield 1, (shapes[0][attributes.get("batch_axis", 1)],)


@_register_rule("OneHot")
def _require_one_hot_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    yield 2, (2,)


@_register_rule("GatherND")
def _require_gather_nd_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    batch_rank = attributes.get("batch_dims", 0)
    yield 1, shapes[0][:batch_rank] + shapes[1][batch_rank:]


@_register_rule("Scatter ScatterElements")
def _require_scatter_elements_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    yield 2, shapes[1]


@_register_rule("ScatterND")
def _require_scatter_nd_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    yield 2, shapes[1][:-1] + shapes[0][shapes[1][-1] :]


@_register_rule("TensorScatter")
def _require_tensor_scatter_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    update_shape, axis = list(shapes[0]), attributes.get("axis", -2)
    update_shape[axis] = shapes[1][axis]
    yield 1, tuple(update_shape)
    yield 2, shapes[0][:1]


@_register_rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _require_loss_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    yield 1, shapes[0][:1] + shapes[0][2:]
    yield 2, shapes[0][1:2]


@_register_rule("Attention")
def _require_attention_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    """Every operand except the mask has the batch size of the query."""
    yield from ((index, shapes[0][:1] + shape[1:]) for index, shape in shapes.items() if index != 3)


@_register_rule("LinearAttention", "LinearAttention")
def _require_linear_attention_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    yield from ((index, shapes[0][:2] + shapes[index][2:]) for index in (1, 2))


@_register_rule("RotaryEmbedding")
def _require_rotary_embedding_shapes(shapes: Shapes, attributes: Attributes, schema: Schema) -> Requirements:
    positions_shape = shapes[0][0], shapes[0][-2]
    yield 2, shapes[1]
    yield (3, positions_shape) if 3 in shapes else (1, positions_shape + shapes[1][2:])

"""Replacement of a standalone model's sequence outputs with tensors, for any length and any item shapes."""

import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper


def is_tensor_sequence(value: onnx.ValueInfoProto) -> bool:
    """Return whether `value` is declared as a sequence of tensors."""
    return bool(value.type.sequence_type.elem_type.tensor_type.elem_type)


def flatten_sequence_outputs(graph: GraphProto) -> None:
    """Replace each sequence output NAME with NAME.values and NAME.shapes, which helper nodes compute.

    The first has the elements of all its items. The second has the shape of each item, followed by -1.
    """
    outputs = []
    for value in graph.output:
        if not is_tensor_sequence(value):
            outputs.append(onnx.ValueInfoProto.FromString(value.SerializeToString()))
            continue
        name, element_type = value.name, value.type.sequence_type.elem_type.tensor_type.elem_type
        graph.node.extend(_make_flattening_nodes(name, element_type))
        outputs += _declare_vectors(f"{name}.values", f"{name}.shapes", element_type)
    graph.ClearField("output")
    graph.output.extend(outputs)


def _declare_vectors(values: str, shapes: str, element_type: int) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(values, element_type, [None]),
        helper.make_tensor_value_info(shapes, TensorProto.INT64, [None]),
    ]


def _make_flattening_nodes(sequence: str, element_type: int) -> list[NodeProto]:
    def make_node(op_type: str, inputs: str, outputs: str, **attributes: object) -> NodeProto:
        """Each word of `inputs` and `outputs` is a suffix of the sequence's name, and `_` is the sequence."""
        names = [[sequence if n == "_" else f"{sequence}.{n}" for n in words.split()] for words in (inputs, outputs)]
        return helper.make_node(op_type, names[0], names[1], f"helper.{names[1][0]}", None, None, None, **attributes)

    def make_constant(name: str, data_type: int, shape: list[int], data: list[int]) -> NodeProto:
        return make_node("Constant", "", name, value=helper.make_tensor("", data_type, shape, data))

    body = helper.make_graph(
        [
            make_node("Identity", "condition", "next_condition"),
            make_node("SequenceAt", "_ index", "item"),
            make_node("Reshape", "item minus_one", "item_values"),
            make_node("Concat", "previous_values item_values", "next_values", axis=0),
            make_node("Shape", "item", "item_shape"),
            make_node("Concat", "previous_shapes item_shape minus_one", "next_shapes", axis=0),
        ],
        f"{sequence}.flatten",
        [
            helper.make_tensor_value_info(f"{sequence}.index", TensorProto.INT64, []),
            helper.make_tensor_value_info(f"{sequence}.condition", TensorProto.BOOL, []),
            *_declare_vectors(f"{sequence}.previous_values", f"{sequence}.previous_shapes", element_type),
        ],
        [
            helper.make_tensor_value_info(f"{sequence}.next_condition", TensorProto.BOOL, []),
            *_declare_vectors(f"{sequence}.next_values", f"{sequence}.next_shapes", element_type),
        ],
    )
    return [
        make_constant("minus_one", TensorProto.INT64, [1], [-1]),
        make_constant("true", TensorProto.BOOL, [], [1]),
        make_constant("no_values", element_type, [0], []),
        make_constant("no_shapes", TensorProto.INT64, [0], []),
        make_node("SequenceLength", "_", "length"),
        make_node("Loop", "length true no_values no_shapes", "values shapes", body=body),
    ]

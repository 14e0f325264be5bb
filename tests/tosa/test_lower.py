"""Lowering of complete graphs: data movement, control flow, and invalid graphs."""

import numpy as np
import pytest

from onnx_cases import dtypes as t
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.limits import Limits
from onnx_cases.tosa import ops
from onnx_cases.tosa.graph import Block, Graph, Operator
from onnx_cases.tosa.versions import V0_40, V1_0
from tosa.lowering import (
    check_lowering,
    convert_graph,
    list_ops_under_test,
    make_operator_graph,
    make_tensor,
    run_model,
)

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize("dtype", [t.BOOL, t.INT16, t.FLOAT32, t.BFLOAT16, t.FLOAT8E4M3, t.FLOAT8E5M2], ids=str)
def test_data_movement(dtype):
    values = np.resize([0, 1, -2, 3, np.inf if t.is_float(dtype) else 0], X.shape)
    x = values.astype(dtype)

    def check_op(op, operands, expected, **attributes):
        check_lowering(op, operands, expected, runtime="reference", **attributes)

    check_op("IDENTITY", [x], x)
    check_op("RESHAPE", [x, [4, 1, 6]], x.reshape(4, 1, 6))
    check_op("CONCAT", [x, x[:, :1], x], np.concatenate([x, x[:, :1], x], 1), axis=1)
    check_op("REVERSE", [x], x[:, ::-1], axis=1)
    check_op("SLICE", [x, [1, 0, 2], [1, 2, 2]], x[1:, :2, 2:])
    check_op("TILE", [x, [2, 1, 3]], np.tile(x, (2, 1, 3)))
    check_op("TRANSPOSE", [x], x.transpose(2, 0, 1), perms=[2, 0, 1])
    padded = np.pad(values, [(0, 1), (2, 0), (1, 3)], constant_values=1).astype(dtype)
    check_op("PAD", [x, [0, 1, 2, 0, 1, 3], np.ones(1, dtype)], padded)

    index = np.int32([[2, 0], [1, 2]])
    rows = np.stack([x[n, index[n]] for n in (0, 1)])
    check_op("GATHER", [x, index], rows)
    scattered = x.copy()
    for n in 0, 1:
        scattered[n, index[n]] = x[1 - n, :2]
    check_op("SCATTER", [x, index, x[::-1, :2]], scattered)


def test_node_under_test_is_the_native_operator_without_casts():
    x = X.astype(np.int16)
    model, _ = convert_graph(*make_operator_graph("GATHER", [x, np.int32([[0], [1]])], [x[:, :1]], {}, True))
    assert [node.op_type for node in model.graph.node] == list_ops_under_test(model) == ["Gather"]
    attributes = {"axis": 2, "nan_mode": "PROPAGATE"}
    model, _ = convert_graph(*make_operator_graph("ARGMAX", [x], [np.zeros((2, 3), np.int32)], attributes))
    assert (model.graph.node[0].op_type, model.graph.node[0].input) == ("ArgMax", ["in0"])


def test_0_40_attributes_become_operands():
    version_0_40 = {"version": (0, 40)}
    check_lowering("RESHAPE", [X], X.reshape(6, 4), new_shape=[-1, 4], **version_0_40)
    check_lowering("CLAMP", [X], X.clip(2.5, 7), min_int=0, max_int=0, min_fp=2.5, max_fp=7.0, **version_0_40)
    x, padding = np.int8([1]), [2, 0]
    check_lowering("PAD", [x], np.int8([-4, -4, 1]), padding=padding, pad_const_int=-4, pad_const_fp=0, **version_0_40)


def test_shapes_become_constants_and_unused_inputs_are_omitted():
    _, feeds = convert_graph(*make_operator_graph("PAD", [X, [0] * 6, np.float32([0])], [X], {}))
    assert list(feeds) == ["in0", "in2"]
    _, feeds = convert_graph(*make_operator_graph("NEGATE", [X, np.float32([0]), np.float32([0])], [X], {}))
    assert list(feeds) == ["in0"]


def make_block(inputs, steps, outputs, **constants):
    """`steps` are (op, inputs, outputs[, attributes]). Names with `?` are bool, others int32."""
    operators = [Operator(op, dict(*attributes), a.split(), b.split()) for op, a, b, *attributes in steps]
    operators += [Operator("CONST", {}, [], [name]) for name in constants]
    names = inputs.split() + [name for operator in operators for name in operator.outputs]
    tensors = {name: make_tensor(name, np.zeros(1, bool if "?" in name else np.int32)) for name in names}
    tensors |= {name: make_tensor(name, np.int32([n]), True) for name, n in constants.items()}
    return Block("block", operators, tensors, inputs.split(), outputs.split())


def evaluate_graph(graph, **inputs):
    model, feeds = convert_graph(graph, {name: np.int32([n]) for name, n in inputs.items()})
    return [output.item() for output in run_model(model, feeds)]


@pytest.mark.parametrize(("version", "suffix"), [(V0_40, "branch"), (V1_0, "graph")])
@pytest.mark.parametrize(("a", "b"), [(12, 18), (35, 14), (5, 5)])
def test_euclid_with_a_branch_inside_a_loop(version, suffix, a, b):
    def make_attributes(*roles):
        return {f"{role}_{suffix}": role for role in roles}

    branch = "COND_IF", "more? a b", "c d", make_attributes("then", "else")
    graph = Graph(
        version,
        make_block("a b", [("WHILE_LOOP", "a b", "c d", make_attributes("cond", "body"))], "c"),
        {
            "cond": make_block("a b", [("LOGICAL_NOT", "eq?", "go?"), ("EQUAL", "a b", "eq?")], "go?"),
            "body": make_block("a b", [("GREATER", "a b", "more?"), branch], "c d"),
            "then": make_block("a b", [("SUB", "a b", "c")], "c b"),
            "else": make_block("b a", [], "a b"),
        },
        Limits(),
    )
    assert evaluate_graph(graph, a=a, b=b) == [np.gcd(a, b)]


def test_outputs_that_are_inputs_constants_or_repeated():
    graph = Graph(V1_0, make_block("a a", [("ADD", "a a", "b")], "b a k b", k=7), {}, Limits())
    assert evaluate_graph(graph, a=2) == [4, 2, 7, 4]


@pytest.mark.parametrize("declared", [X[0], X.astype(np.float16)])
def test_result_that_differs_from_its_declaration_is_invalid(declared):
    with pytest.raises(InvalidTestError, match="declares"):
        convert_graph(*make_operator_graph("ABS", [X], [declared], {}))


def test_data_that_violates_a_precondition_still_converts():
    operands = [np.int32([1]), np.int32([-5]), np.int8([-100]), np.int32([0]), np.int8([0])]
    attributes = {"scale32": True, "rounding_mode": "DOUBLE_ROUND", "per_channel": False}
    model, _ = convert_graph(*make_operator_graph("RESCALE", operands, [np.int8([0])], attributes, True))
    assert list_ops_under_test(model)


def test_operators_are_listed():
    assert {"CONST", "FULLY_CONNECTED", "WHILE_LOOP"} <= set(ops.list_operators())
    assert "CUSTOM" not in ops.list_operators()


def test_unknown_operator_is_named_in_the_error():
    with pytest.raises(UnconvertibleError, match="CUSTOM"):
        convert_graph(*make_operator_graph("CUSTOM", [X], [X], {}))

"""The additions of TOSA 1.1, against the specification's pseudocode implemented in numpy."""

import math

import numpy as np
import onnx
import pytest

from onnx_cases import dtypes
from onnx_cases.oracle.evaluate import compute_output_arrays
from onnx_cases.oracle.expected_outputs import compute_expected_outputs
from onnx_cases.tosa import block_scaling, preconditions, rules
from onnx_cases.tosa.graph import DTYPES
from onnx_cases.tosa.versions import V1_0, V1_1
from tosa.valid_graphs import make_block, make_example, make_graph, make_model, make_operator_graph

MIN, MAX = -(2**63), 2**63 - 1
NAN, INF = math.nan, math.inf


def run_graph(graph, **overrides):
    """Return the inputs, seeded unless in `overrides`, and the outputs, with floats as float64."""
    assert rules.find_violation(graph) is None
    graph = block_scaling.split_block_scaled(graph)
    inputs = preconditions.sample_valid_inputs(graph, "seed")
    for name, values in overrides.items():
        inputs[name] = np.broadcast_to(values, inputs[name].shape).astype(inputs[name].dtype)
    assert preconditions.find_violation(graph, inputs) is None
    proto = onnx.load_from_string(make_model(graph, inputs))
    onnx.checker.check_model(proto, full_check=True)
    return {name: widen_floats(x) for name, x in inputs.items()}, list(
        map(widen_floats, compute_output_arrays(proto, inputs))
    )


def widen_floats(values):
    return values.astype(np.float64) if dtypes.is_float(values.dtype) else values


def dequantize(values, scales):
    return values / (64 if values.dtype == np.int8 else 1) * np.repeat(scales, 32, axis=-1)


@pytest.mark.parametrize(
    ("op", "a", "b", "expected"),
    [
        ("ADD", [7, 0], [2, 4], [9, 4]),
        ("SUB", [7, 0], [2, 4], [5, -4]),
        ("MUL", [7, 2**31], [2, 2**31], [14, 2**62]),
        ("MAX", [7, 0], [2, 4], [7, 4]),
        ("MIN", [7, 0], [2, 4], [2, 0]),
        ("MOD", [7, 0], [2, 4], [1, 0]),
        ("DIV_FLOOR", [7, 8], [2, 4], [3, 2]),
        ("DIV_CEIL", [7, 8, MAX], [2, 4, 2], [4, 2, 2**62]),
        ("CONCAT", [7], [2, 4], [7, 2, 4]),
        ("EXP2", [0, 62], None, [1, 2**62]),
        ("LOG2_FLOOR", [1, 7, 8, MAX], None, [0, 2, 3, 62]),
        ("LOG2_CEIL", [1, 8, 9, MAX], None, [0, 3, 4, 63]),
    ],
)
def test_rules_and_the_model_compute_the_same_shape(op, a, b, expected):
    operands = [f"SHAPE[{len(x)}]={x}".replace(" ", "") for x in (a, b) if x]
    graph = make_operator_graph(V1_1, f"{op}_SHAPE", f"{' '.join(operands)} -> SHAPE[{len(expected)}]")
    assert run_graph(graph)[1][0].tolist() == graph.main.tensors["y"].data.tolist() == expected


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("MOD_SHAPE", "SHAPE[1]=4 SHAPE[1]=0"),
        ("DIV_FLOOR_SHAPE", "SHAPE[1]=-1 SHAPE[1]=2"),
        ("LOG2_CEIL_SHAPE", "SHAPE[1]=0"),
        ("EXP2_SHAPE", f"SHAPE[1]={MAX}"),
        ("ADD_SHAPE", f"SHAPE[1]={MAX} SHAPE[1]=1"),
    ],
)
def test_undefined_shape_result_is_rejected(op, operands):
    assert rules.find_violation(make_operator_graph(V1_1, op, f"{operands} -> SHAPE[1]")).rule == "ShapeOutOfRange"


@pytest.mark.parametrize(("size", "rule"), [(6, None), (3, "TileMultiplesOutputShapeMismatch")])
def test_computed_shape_is_validated_and_feeds_its_consumer(size, rule):
    steps = [("TILE", "x n", "y", {}), ("DIM", "x", "d", {"axis": 0}), ("SUB_SHAPE", "d c", "n", {})]
    shapes = {"d": "SHAPE[1]", "n": "SHAPE[1]", "c": "SHAPE[1]=1"}
    graph = make_graph(V1_1, make_block("main", steps, "y", x="INT8[3]", y=f"INT8[{size}]", **shapes))
    violation = rules.find_violation(graph)
    assert (violation and violation.rule) == rule
    if not rule:
        assert run_graph(graph, x=[1, 2, 3])[1][0].tolist() == [1, 2, 3] * 2
        nodes = onnx.load_from_string(make_model(graph, {"x": None})).graph.node
        assert nodes[-1].input[1] == nodes[-2].output[0] and nodes[-2].op_type == "Sub"


@pytest.mark.parametrize(
    ("allow", "other", "is_valid"), [(False, 3, True), (False, 1, False), (True, 1, True), (True, 2, False)]
)
def test_assert_equal_shape(allow, other, is_valid):
    steps = [("ASSERT_EQUAL_SHAPE", "a b", "", {"allow_broadcast": allow})]
    graph = make_graph(V1_1, make_block("main", steps, "a", a="SHAPE[1]=3", b=f"SHAPE[1]={other}"))
    assert (rules.find_violation(graph) is None) == is_valid


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "a", "expected"),
    [
        ("CLZ", "INT64[4] -> INT64[4]", {}, [0, 1, 2**40, -1], [64, 63, 23, 0]),
        ("MUL", "INT64[2] INT64[1]=3 INT8[1]=0 -> INT64[2]", {}, [2**62, -5], [-(2**62), -15]),
        ("LOGICAL_RIGHT_SHIFT", "INT64[1] INT64[1]=63 -> INT64[1]", {}, [-1], [1]),
        ("ARITHMETIC_RIGHT_SHIFT", "INT64[2] INT64[1]=62 -> INT64[2]", {"round": True}, [MIN, MAX], [-2, 2]),
        ("CAST", "INT8[2] -> INT32[2]", {"input_unsigned": True}, [-1, 5], [255, 5]),
        ("CAST", "INT32[1] -> FP32[1]", {"input_unsigned": True}, [-(2**31)], [2**31]),
        ("CAST", "FP32[3] -> BOOL[3]", {}, [-0.0, NAN, 0.25], [False, True, True]),
        ("ARGMIN", "FP32[3] -> INT32[]", {"axis": 0, "nan_mode": "PROPAGATE"}, [1, NAN, 0], 1),
        ("ARGMIN", "FP32[3] -> INT32[]", {"axis": 0, "nan_mode": "IGNORE"}, [NAN, INF, INF], 1),
        ("ARGMIN", "FP32[4] -> INT64[]", {"axis": 0, "nan_mode": "IGNORE"}, [1, NAN, 0, 0], 2),
    ],
)
def test_one_operator(op, operands, attributes, a, expected):
    assert run_graph(make_operator_graph(V1_1, op, operands, **attributes), a=a)[1][0].tolist() == expected


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "a"),
    [
        ("ADD", "INT64[] INT64[]=1 -> INT64[]", {}, MAX),
        ("SUB", "INT64[1] INT64[1]=1 -> INT64[1]", {}, MIN),
        ("INTDIV", "INT64[] INT64[]=-1 -> INT64[]", {}, MIN),
        ("ABS", "INT64[] -> INT64[]", {}, MIN),
        ("REDUCE_SUM", "INT64[2] -> INT64[1]", {"axis": 0}, 2**62),
        ("ROW_GATHER", "INT8[1,3,1] INT32[1,1]=2 INT32[1]=2 -> INT8[1,2,1]", {}, 0),
    ],
)
def test_violated_precondition_is_detected(op, operands, attributes, a):
    graph = make_operator_graph(V1_1, op, operands, **attributes)
    tensor = graph.main.tensors["a"]
    inputs = {"a": np.full(tensor.shape, a, DTYPES[tensor.type])}
    assert preconditions.find_violation(graph, inputs).startswith(f"{op} requires")


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("CAST", "BOOL[1] -> FP32[1]"),
        ("MATMUL", "FP32[2,2] FP32[2,2] FP32[1]=0 FP32[1]=0 -> FP32[2,2]"),
        ("MATMUL", "FP32[2,2,2] FP32[1,2,2] FP32[1]=0 FP32[1]=0 -> FP32[2,2,2]"),
        ("MATMUL", "FP8E4M3[1,2,2] FP8E5M2[1,2,2] FP8E4M3[1]=0 FP8E5M2[1]=0 -> FP16[1,2,2]"),
    ],
)
def test_1_1_signatures_are_rejected_in_1_0(op, operands):
    assert rules.find_violation(make_operator_graph(V1_0, op, operands)) and not rules.find_violation(
        make_operator_graph(V1_1, op, operands)
    )


@pytest.mark.parametrize(
    ("tosa_type", "largest", "scale", "value"),
    [
        ("FP4E2M1", 6.9, 1, 6),
        ("FP4E2M1", 7, 2, 4),
        ("FP6E2M3", 7.75, 2, 4),
        ("FP6E3M2", 29, 1, 28),
        ("FP8E4M3", 464, 1, 448),
        ("FP8E4M3", 465, 2, 240),
        ("FP8E5M2", 61440, 2, 32768),
        ("MXINT8", 1.99, 1, 127),
        ("MXINT8", 2, 2, 64),
        ("MXINT8", 0, 2.0**-127, 0),
        ("FP8E4M3", INF, NAN, NAN),
        ("FP8E5M2", NAN, NAN, NAN),
    ],
)
def test_block_scale_is_the_smallest_that_avoids_overflow(tosa_type, largest, scale, value):
    x = np.zeros((2, 32))
    x[0, 7], x[1] = -largest, 1
    _, (values, scales) = run_graph(make_operator_graph(V1_1, "CAST", f"FP32[2,32] -> BS32_{tosa_type}[2,32]"), a=x)
    np.testing.assert_array_equal([scales[0, 0], -values[0, 7]], [scale, value])
    assert (dequantize(values, scales)[1] == 1).all()


@pytest.mark.parametrize(("x", "scale"), [(3e38, 2.0**127), (0, 2.0**-127)])
def test_onnx_defines_the_scale_at_both_ends_of_its_range(x, scale):
    graph = block_scaling.split_block_scaled(make_operator_graph(V1_1, "CAST", "FP32[32] -> BS32_MXINT8[32]"))
    inputs = {"a": np.full(32, x, np.float32)}
    _, scales = compute_expected_outputs(onnx.load_from_string(make_model(graph, inputs)), inputs)
    assert widen_floats(scales.values) == scale and (scales.undefined_flags is None or not scales.undefined_flags.any())


@pytest.mark.parametrize(
    ("op", "numpy_op"),
    [
        ("RESHAPE", lambda x: x.reshape(64)),
        ("SLICE", lambda x: x[1:, 32:]),
        ("TRANSPOSE", lambda x: x.swapaxes(0, 1)),
        ("ROW_GATHER", lambda x: x[:, [3, 4, 0, 1, 2, 3]]),
    ],
)
def test_data_movement_applies_to_values_and_scales(op, numpy_op):
    indices = {"b": [3, 0, 2]} if op == "ROW_GATHER" else {}
    inputs, outputs = run_graph(make_example(V1_1, op), **indices)
    np.testing.assert_array_equal(dequantize(*outputs), numpy_op(dequantize(inputs["a"], inputs["a_scale"])))


def test_products_dequantize_their_operands():
    x, (y,) = run_graph(make_example(V1_1, "MATMUL_T_BLOCK_SCALED"))
    np.testing.assert_allclose(y, dequantize(x["a"], x["b"]) @ dequantize(x["c"], x["d"])[0].T, 1e-6)
    x, (y,) = run_graph(make_example(V1_1, "MATMUL_T"))
    np.testing.assert_allclose(y, dequantize(x["a"], x["a_scale"]) @ x["b"].T, 2**-8)
    x, (y,) = run_graph(make_example(V1_1, "CONV2D_BLOCK_SCALED"))
    window, weight = dequantize(x["a"], x["b"])[0, :2, ::2], dequantize(x["c"], x["d"])
    np.testing.assert_allclose(y[0, 0, 0], (window * weight).sum((1, 2, 3)) + x["e"], 1e-5)


@pytest.mark.parametrize(
    ("op", "changes"),
    [
        ("TRANSPOSE", {"a": "BS32_FP6E3M2[32,1,32]", "y": "BS32_FP6E3M2[32,1,32]", "perms": [2, 1, 0]}),
        ("SLICE", {"b": "SHAPE[2]=[0,16]"}),
        ("CAST", {"a": "FP16[]", "y": "BS32_MXINT8[]"}),
    ],
)
def test_splitting_a_block_is_rejected(op, changes):
    assert rules.find_violation(make_example(V1_1, op, **changes)).rule == "WrongScaledBlockShapeDimension"

"""Every operator has a property test, and exactly the expected default tolerance."""

import numpy as np
import onnx
import pytest

from onnx_cases import dtypes as t
from onnx_cases.webnn import ops, tolerances
from onnx_crosscheck.check.accuracy import compare_output
from webnn import test_data_movement, test_elementwise, test_layers, test_windows
from webnn.graphs import convert_table, make_operand, make_table
from webnn.properties import Sampler

CALL_GENERATORS = {
    name: test.draw
    for module in (test_elementwise, test_layers, test_data_movement, test_windows)
    for test in vars(module).values()
    for name in getattr(test, "operators", ())
}


def test_every_operator_has_a_property_test():
    assert sorted(CALL_GENERATORS) == ops.list_operators()


# For float32 and float16. An integer counts ULP, and a fraction is an absolute difference.
FIXED_TOLERANCES = {
    **dict.fromkeys(
        "abs argMax argMin ceil clamp concat equal expand floor gather gatherElements gatherND "
        "greater greaterOrEqual identity isInfinite isNaN lesser lesserOrEqual logicalAnd "
        "logicalNot logicalOr logicalXor max maxPool2d min neg notEqual pad reduceMax reduceMin "
        "relu reshape reverse roundEven scatterElements scatterND sign slice split squeeze tile "
        "transpose triangular where".split(),
        (0, 0),
    ),
    "add": (1, 1),
    "batchNormalization": (6, 6),
    "cos": (1 / 1024, 1 / 512),
    "div": (2, 2),
    "elu": (18, 18),
    "erf": (1 / 1024, 1 / 512),
    "exp": (32, 1),
    "gelu": (18, 18),
    "gru": (6, 6),
    "gruCell": (3, 3),
    "hardSigmoid": (2, 2),
    "hardSwish": (4, 4),
    "instanceNormalization": (840, 8400),
    "layerNormalization": (14, 14),
    "leakyRelu": (1, 2),
    "linear": (2, 2),
    "log": (1 / 1024, 1 / 1024),
    "lstm": (3, 3),
    "lstmCell": (1, 1),
    "mul": (1, 1),
    "pow": (32, 2),
    "prelu": (1, 1),
    "quantizeLinear": (1, 1),
    "reciprocal": (2, 2),
    "sigmoid": (34, 10),
    "sin": (1 / 1024, 1 / 512),
    "softplus": (18, 18),
    "softsign": (3, 3),
    "sqrt": (1, 1),
    "sub": (1, 1),
    "tan": (1 / 1024, 1 / 512),
    "tanh": (16, 16),
}
FIXED_TOLERANCES_2024 = FIXED_TOLERANCES | {
    "layerNormalization": (1 / 1024, 1 / 512),
    "leakyRelu": (1, 1),
    "sigmoid": (34, 3),
    "tanh": (1 / 1024, 1 / 512),
}
DIALECTS = pytest.mark.parametrize(
    "dialect", [tolerances.get_table_rule, tolerances.get_operator_file_rule], ids=["table", "2024"]
)


def assert_tolerance(test, tolerance, dialect=None):
    """Assert that each output of `test` accepts an error of `tolerance` either way, and no more."""
    for output in convert_table(test, dialect).outputs:
        dtype, shape = output.dtype, output.shape
        if isinstance(tolerance, float):
            expected, boundary_values = 0, np.array([tolerance, -tolerance], dtype)
            outside_values = np.nextafter(boundary_values, 2 * boundary_values)
        else:
            expected, steps = 3, np.array([[tolerance], [tolerance + 1]]) * [1, -1]
            if t.is_float(dtype):
                bits_dtype = f"i{dtype.itemsize}"
                boundary_values, outside_values = (
                    (np.array(expected, dtype).view(bits_dtype) + steps).astype(bits_dtype).view(dtype)
                )
            else:
                boundary_values, outside_values = (expected + steps).astype(dtype)
        output.values = np.full(shape, expected, dtype)
        for value in boundary_values:
            assert compare_output(output, np.full(shape, value, dtype)) is None
        for value in outside_values:
            assert compare_output(output, np.full(shape, value, dtype)) is not None


@DIALECTS
@pytest.mark.parametrize("name", FIXED_TOLERANCES)
def test_a_fixed_tolerance(name, dialect):
    float32_tolerance, float16_tolerance = (
        FIXED_TOLERANCES if dialect is tolerances.get_table_rule else FIXED_TOLERANCES_2024
    )[name]
    for dtype in ops.LOWERINGS[name].types:
        with np.errstate(all="ignore"):
            test = make_table(name, *CALL_GENERATORS[name](Sampler(0), name, dtype))
        assert_tolerance(test, {t.FLOAT32: float32_tolerance, t.FLOAT16: float16_tolerance}.get(dtype, 0), dialect)


def list_call_dependent_tolerances(dtype):
    """Return (operator, arguments, options, ULPs) for tolerances that depend on the call."""

    def make_ones(*shape):
        return np.ones(shape, dtype)

    image, block, pair = (make_ones(1, 4, 5, 6), make_ones(2, 3, 5), [make_ones(2, 3), make_ones(3, 2)])
    return [
        ("averagePool2d", [image], {}, 32),
        ("averagePool2d", [image], {"layout": "nhwc"}, 22),
        ("averagePool2d", [image], {"windowDimensions": [2, 3]}, 8),
        ("cast", [np.int32([1]), dtype.name], {}, 1),
        ("cast", [make_ones(1), "int32"], {}, 0),
        ("constant", [make_ones(), make_ones(), [2], dtype.name], {}, 2),
        ("constant", [make_ones(), make_ones(), [2], "int32"], {}, 0),
        ("conv2d", [image, make_ones(2, 2, 3, 2)], {"groups": 2}, 24),
        ("conv2d", [image, make_ones(3, 2, 6, 1)], {"inputLayout": "nhwc", "filterLayout": "hwio"}, 72),
        ("convTranspose2d", [image, make_ones(4, 1, 3, 2)], {}, 48),
        ("convTranspose2d", [image, make_ones(1, 3, 1, 4)], {"filterLayout": "ohwi", "groups": 2}, 12),
        ("cumulativeSum", [block, 2], {}, 4),
        ("dequantizeLinear", [np.int8([1]), make_ones(1), np.int8([0])], {}, 1),
        ("gemm", pair, {}, 6),
        ("gemm", pair, {"aTranspose": True, "bTranspose": True}, 4),
        ("gemm", pair, {"alpha": 2, "beta": 2}, 7),
        ("gemm", pair, {"c": make_ones(), "beta": 0}, 6),
        ("gemm", pair, {"c": make_ones()}, 7),
        ("gemm", pair, {"c": make_ones(), "alpha": 2, "beta": 2}, 9),
        ("l2Pool2d", [image], {}, 32),
        ("l2Pool2d", [image], {"windowDimensions": [2, 3]}, 8),
        ("matmul", pair, {}, 6),
        ("matmul", pair[::-1], {}, 4),
        *(
            (name, [block], options, ulps)
            for name, *counts in [
                ("reduceL1", 30, 10, 1),
                ("reduceL2", 62, 22, 4),
                ("reduceLogSum", 48, 28, 19),
                ("reduceLogSumExp", 78, 38, 20),
                ("reduceMean", 32, 12, 3),
                ("reduceProduct", 30, 10, 1),
                ("reduceSum", 30, 10, 1),
                ("reduceSumSquare", 60, 20, 2),
            ]
            for options, ulps in zip([{}, {"axes": [0, 2]}, {"axes": []}], counts, strict=True)
        ),
        ("reduceSum", [np.int32([1, 1])], {}, 0),
        ("resample2d", [image], {}, 0),
        ("resample2d", [image], {"mode": "linear"}, 84 if dtype == t.FLOAT32 else 10),
        ("resample2d", [image.astype(np.uint8)], {"mode": "linear"}, 1),
        ("softmax", [block, 2], {}, 18),
        ("softmax", pair[:1], {}, 12),
    ]


def set_inferred_output(test):
    """Give the one expected output of `test` the type and shape from WebNN's rules."""
    (value,) = onnx.load_from_string(convert_table(test).model).graph.output
    tensor = value.type.tensor_type
    expected_output = np.ones([size.dim_value for size in tensor.shape.dim], t.from_onnx(tensor.elem_type))
    test["graph"]["expectedOutputs"] = {value.name: make_operand(expected_output)}
    return test


@DIALECTS
@pytest.mark.parametrize("dtype", [t.FLOAT32, t.FLOAT16], ids=str)
@pytest.mark.parametrize("name", [name for name in ops.list_operators() if name not in FIXED_TOLERANCES])
def test_a_tolerance_that_depends_on_the_call(name, dtype, dialect):
    calls = [call[1:] for call in list_call_dependent_tolerances(dtype) if call[0] == name]
    assert calls, "every operator needs its tolerance listed in this file"
    for arguments, options, ulps in calls:
        if name == "reduceL2" and dialect is tolerances.get_operator_file_rule:
            ulps = {62: 61, 22: 21, 4: 3}[ulps]
        test = set_inferred_output(make_table(name, arguments, np.float32(0), options))
        assert_tolerance(test, ulps, dialect)


@pytest.mark.parametrize(
    ("names", "float32_tolerance", "float16_tolerance"),
    [
        (["tanh", "tanh"], 32, 32),
        (["sigmoid", "leakyRelu", "tanh"], 51, 28),
        (["reduceL2", "softsign"], 11, 11),
        (["exp", "sqrt", "reciprocal", "cos", "elu"], 18, 18),
    ],
    ids=str,
)
def test_a_graph_tolerance_is_the_sum_that_upstream_computes(names, float32_tolerance, float16_tolerance):
    for dtype, ulps in (t.FLOAT32, float32_tolerance), (t.FLOAT16, float16_tolerance):
        x = make_operand(np.ones(3, dtype))
        calls = [
            {"name": name, "arguments": [{"input": f"v{i}"}], "outputs": f"v{i + 1}"} for i, name in enumerate(names)
        ]
        graph = {"inputs": {"v0": x}, "operators": calls, "expectedOutputs": {f"v{len(names)}": x}}
        assert_tolerance(set_inferred_output({"graph": graph}), ulps)

"""The types in which a schema requires intermediate results, and flushed subnormals."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from one_node import f32, run_node

SUBNORMAL = 2.0**-130


def run_batch_normalization(x, opset):
    """Run BatchNormalization of `opset` on `x` in training mode."""
    ones, zeros = np.ones(x.shape[1], x.dtype), np.zeros(x.shape[1], x.dtype)
    inputs = x, ones, zeros, zeros, ones
    return run_node("BatchNormalization", *inputs, training_mode=1, outputs=3, opset=opset)


@pytest.mark.parametrize("magnitude", [100, 500])
def test_batch_normalization_15_computes_float16_statistics_in_float(magnitude):
    signs = np.float16([[1], [-1]] * 4)
    y, _, running_variance = run_batch_normalization(signs * magnitude, 15)
    assert y.encloses_values(signs)
    assert not y.accepts_values(signs * 1.02).any()
    assert running_variance.encloses_values(np.float16([0.9 + 0.1 * magnitude**2]))


def test_batch_normalization_14_may_overflow_in_float16():
    assert run_batch_normalization(np.float16([[100], [-100]] * 4), 14)[0].undefined_flags.all()


def test_attention_computes_its_softmax_in_softmax_precision():
    q, k = np.zeros((1, 1, 1, 1), np.float16), np.zeros((1, 1, 256, 1), np.float16)
    expected = np.full((1, 1, 1, 256), 1 / 256)
    for precision, is_accepted in (TensorProto.FLOAT, False), (TensorProto.FLOAT16, True):
        attributes = {"qk_matmul_output_mode": 3, "softmax_precision": precision}
        probabilities = run_node("Attention", q, k, k, opset=23, outputs=4, **attributes)[3]
        assert probabilities.encloses_values(expected)
        assert probabilities.accepts_values(expected * 1.02).all() == is_accepted


def test_rms_normalization_casts_to_the_type_of_its_scale():
    y = run_node("RMSNormalization", np.float16([1, 2]), f32([1, 1]), epsilon=0.0, opset=23)
    expected = f32([1, 2]) / np.sqrt(np.float32(2.5))
    assert y.encloses_values(expected)
    assert not y.accepts_values(f32(np.float16(expected))).any()


@pytest.mark.parametrize(
    ("op_type", "operands", "exact", "flushed"),
    [
        ("Add", [SUBNORMAL, SUBNORMAL], 2 * SUBNORMAL, 0),
        ("Add", [2.0**-126, SUBNORMAL], 17 * SUBNORMAL, 2.0**-126),
        ("Sub", [17 * SUBNORMAL, 2.0**-126], SUBNORMAL, 0),
        ("Mul", [2.0**-65, 2.0**-65], SUBNORMAL, 0),
        ("Mul", [SUBNORMAL, 2.0**100], 2.0**-30, 0),
        ("MatMul", [SUBNORMAL, 2.0**100], 2.0**-30, 0),
        ("Div", [2.0**-120, 1024], SUBNORMAL, 0),
        ("Sqrt", [SUBNORMAL], 2.0**-65, 0),
        ("ReduceMax", [SUBNORMAL], SUBNORMAL, 0),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_arithmetic_may_flush_a_subnormal(op_type, operands, exact, flushed, dtype):
    y = run_node(op_type, *(np.array([[x]], dtype) for x in operands))
    assert y.encloses_values([[exact]]) and y.encloses_values([[flushed]])
    assert not y.accepts_values([[3 * exact + 2.0**-124]]).any()


@pytest.mark.parametrize("op_type", ["Identity", "Transpose", "Abs", "Ceil", "Sign"])
def test_an_operator_that_does_not_round_keeps_a_subnormal(op_type):
    assert not run_node(op_type, f32([SUBNORMAL])).accepts_values([0]).any()


def test_a_subnormal_partial_sum_may_be_flushed():
    min_normal = 2.0**-126
    y = run_node("ReduceSum", f32([1.5, -1, 2]) * np.float32(min_normal))
    assert y.encloses_values([2.5 * min_normal]) and y.encloses_values([2 * min_normal])


def test_a_float16_subnormal_is_not_flushed():
    x = np.float16([2.0**-24])
    assert not run_node("Add", x, x).accepts_values([0]).any()


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul"])
def test_arithmetic_on_normal_numbers_stays_correctly_rounded(op_type):
    a, b = f32(np.random.default_rng(0).normal(size=(2, 100)))
    a[0] = b[0] = SUBNORMAL
    y = run_node(op_type, a, b)
    assert (y.low == y.high)[1:].all()


def test_resize_gives_extrapolation_value_exactly():
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    inputs = f32([1, 2]), f32([0, 2]), None, [3]
    y = run_node("Resize", *inputs, extrapolation_value=0.1, **attributes)
    assert y.low[2] == y.high[2] == np.float32(0.1)


def test_a_cast_to_int4_does_not_round_a_tie_away_from_zero():
    y = run_node("Cast", f32([2.5, -2.5]), to=TensorProto.INT4)
    assert y.low.tolist() == y.high.tolist() == [2, -2]

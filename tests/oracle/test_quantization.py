import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from one_node import f32, make_image, run_node

U8, I8 = np.uint8, np.int8


def get_exact_values(output):
    """Return the values of `output`, asserting that each element has exactly one."""
    assert not output.undefined_flags.any()
    np.testing.assert_array_equal(output.low, output.high)
    return output.value.astype(np.float64).tolist()


def test_a_tie_rounds_to_even_before_the_zero_point_is_added():
    y = run_node("QuantizeLinear", f32([1, 3, 5, -1, 999, -np.inf]), f32(2), U8(1))
    assert get_exact_values(y) == [1, 3, 3, 1, 255, 0]


def test_a_product_with_the_reciprocal_is_accepted():
    scale = f32(0.3)
    x = (np.arange(-100, 100, dtype=np.float32) + 0.5) * scale
    y = run_node("QuantizeLinear", x, scale, I8(0))
    assert y.encloses_values(np.rint(x / scale)) and y.encloses_values(np.rint(x * (1 / scale)))
    assert get_exact_values(run_node("QuantizeLinear", x + 1e-4, scale, I8(0))) == list(range(-99, 101))


def test_quantizing_nan_is_unspecified():
    assert run_node("QuantizeLinear", f32([np.nan, 1]), f32(1)).undefined_flags.tolist() == [True, False]


@pytest.mark.parametrize(
    ("to", "saturate", "expected"),
    [
        (TensorProto.INT4, 1, [-8, 2, 7]),
        (TensorProto.UINT2, 1, [0, 2, 3]),
        (TensorProto.FLOAT4E2M1, 0, [-6, 2, 6]),
        (TensorProto.FLOAT8E4M3FN, 1, [-448, 2.25, 448]),
        (TensorProto.FLOAT8E5M2, 0, [-np.inf, 2.5, 1024]),
    ],
)
def test_small_types_saturate(to, saturate, expected):
    x = f32([-1e5, 2.3, 1000])
    y = run_node("QuantizeLinear", x, f32(1), output_dtype=to, saturate=saturate, opset=25)
    assert get_exact_values(y) == expected


def test_the_division_uses_the_precision_attribute():
    operands = f32([2049]), f32(1), np.int16(0)
    assert get_exact_values(run_node("QuantizeLinear", *operands, opset=23)) == [2049]
    y = run_node("QuantizeLinear", *operands, precision=TensorProto.FLOAT16, opset=23)
    assert y.value == 2048 and y.encloses_values([2049])


def test_scales_by_axis_and_by_block():
    x = np.array([[1, 2, 3], [4, 5, 6]], ml_dtypes.int4)
    y = run_node("DequantizeLinear", x, f32([1, 10]), np.array([1, -2], x.dtype), axis=-2)
    assert y.value.tolist() == [[0, 1, 2], [60, 70, 80]]
    y = run_node("DequantizeLinear", x, f32([[1, 10], [100, 2]]), block_size=2)
    assert y.value.tolist() == [[1, 2, 30], [400, 500, 12]]
    assert run_node("DequantizeLinear", x, f32([1, 2]), axis=1).is_unknown


def test_dequantization_does_not_wrap_and_rounds_once():
    x, scale = np.arange(256, dtype=U8), f32(0.0123)
    y, expected = run_node("DequantizeLinear", x, scale, U8(200)), (x - f32(200)) * scale
    assert y.encloses_values(expected)
    assert not y.accepts_values(expected + 2e-6).any()


def test_dynamic_quantization_derives_scale_and_zero_point():
    y, scale, zero_point = run_node("DynamicQuantizeLinear", f32([-1, 0.24, 4.1]), outputs=3)
    assert (get_exact_values(y), get_exact_values(zero_point)) == ([0, 62, 255], 50)
    assert scale.encloses_values(f32(5.1) / 255) and not scale.encloses_values(f32(5.1) / 256)
    y, scale, zero_point = run_node("DynamicQuantizeLinear", f32([0, 0]), outputs=3)
    assert (get_exact_values(y), get_exact_values(scale), get_exact_values(zero_point)) == ([0, 0], 1, 0)


def test_integer_products_do_not_saturate():
    a, b = U8([[255, 255], [0, 1]]), I8([[127, -128], [127, -128]])
    assert get_exact_values(run_node("MatMulInteger", a, b)) == [[64770, -65280], [127, -128]]
    y = run_node("MatMulInteger", a, b, U8([254, 2]), I8([125, -127]))
    assert get_exact_values(y) == [[4, -2], [-6, 3]]


def test_padding_equals_the_zero_point():
    w = I8([[[3, 4]], [[5, 6]]])
    y = run_node("ConvInteger", make_image([11, 12], U8), w, U8(10), I8([0, 5]), pads=[1, 0])
    assert get_exact_values(y) == [[[4, 11], [1, 2]]]


def test_qlinear_matmul_rounds_an_exact_tie_to_even():
    a, b = (I8([[1], [3], [5]]), f32(0.5), I8(0)), (I8([[2]]), f32(1), I8(1))
    assert get_exact_values(run_node("QLinearMatMul", *a, *b, f32(1), I8(1))) == [[1], [3], [3]]


def test_qlinear_conv_accepts_integer_and_float_arithmetic():
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (1, 40, 500), U8), rng.integers(-128, 128, (3, 40, 1), I8)
    scales, bias = f32([0.01, 0.02, 0.004]), np.int32([500, -9000, 0])
    operands = x, f32(0.07), U8(120), w, scales, I8([0, 0, 0]), f32(0.9), U8(128), bias
    y, step = run_node("QLinearConv", *operands), (scales * f32(0.07))[:, None]
    integer_result = (w[..., 0] @ (x - np.int32(120)) + bias[:, None]).astype(np.float32) * (step / f32(0.9))
    float_result = (w[..., 0] * scales[:, None]) @ ((x - f32(120)) * f32(0.07)) + f32(bias[:, None]) * step
    assert y.encloses_values((np.rint(integer_result) + 128).clip(0, 255))
    assert y.encloses_values((np.rint(float_result / f32(0.9)) + 128).clip(0, 255))
    assert (y.low < y.high).mean() < 0.01

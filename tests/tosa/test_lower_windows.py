"""Convolution, pooling, RESIZE and FFT against loops that follow the specification."""

import math
from fractions import Fraction

import numpy as np
import pytest

from onnx_cases import dtypes as t
from tosa.lowering import (
    check_lowering,
    clip,
    convert_graph,
    list_ops_under_test,
    make_operator_graph,
    run_model,
    sample_integers,
)

ACCUMULATORS = {np.int8: ("INT32", np.int32), np.int16: ("INT48", np.int64)}
ACCUMULATORS[np.float32] = "FP32", np.float32

parametrize_seed = pytest.mark.parametrize("seed", range(8))
parametrize_dtype = pytest.mark.parametrize("dtype", list(ACCUMULATORS))


def sample_values(rng, dtype, shape):
    """Sample values of `dtype`. Floats are small integers, so that sums are exact in any order."""
    if dtype == np.float32:
        return rng.integers(-9, 10, shape).astype(dtype)
    return sample_integers(rng, dtype, shape)


def sample_zero_point(rng, dtype):
    return sample_integers(rng, dtype, 1) if dtype == np.int8 else dtype([0])


def sample_ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def sample_geometry(rng, kernel, dilation):
    """Sample consistent input sizes, output sizes, padding and strides for `kernel`."""
    sizes, output_sizes, pad, stride = [], [], [], sample_ints(rng, 1, 3, len(kernel))
    for k, axis_dilation, axis_stride in zip(kernel, dilation, stride, strict=True):
        axis_pad = sample_ints(rng, 0, k - 1, 2)
        output_sizes.append(int(rng.integers(3, 5)))
        sizes.append((output_sizes[-1] - 1) * axis_stride + (k - 1) * axis_dilation + 1 - sum(axis_pad))
        pad += axis_pad
    return sizes, output_sizes, pad, stride


def iter_taps(position, sizes, kernel, pad, stride, dilation):
    """Yield each kernel position that is inside the input, with its input index."""
    for k in np.ndindex(*kernel):
        source = np.multiply(position, stride) - pad[::2] + np.multiply(k, dilation)
        if ((source >= 0) & (source < sizes)).all():
            yield k, tuple(source)


def sample_conv_operands(rng, dtype, x_shape, weight_shape, channels):
    """Return the operands, then the input and the weights minus their zero points."""
    weight_type = np.float32 if dtype == np.float32 else np.int8
    x, weight = sample_values(rng, dtype, x_shape), sample_values(rng, weight_type, weight_shape)
    x_zp, weight_zp = sample_zero_point(rng, dtype), sample_zero_point(rng, weight_type)
    bias = rng.integers(-99, 99, rng.choice([1, channels])).astype(ACCUMULATORS[dtype][1])
    return [x, weight, bias, x_zp, weight_zp], x.astype(int) - x_zp, weight.astype(int) - weight_zp


@parametrize_seed
@parametrize_dtype
@pytest.mark.parametrize("op", ["CONV2D", "CONV3D", "DEPTHWISE_CONV2D"])
def test_convolution(op, dtype, seed):
    rng = np.random.default_rng(seed)
    rank, depthwise = 3 if op == "CONV3D" else 2, op == "DEPTHWISE_CONV2D"
    kernel, dilation = sample_ints(rng, 1, 3, rank), sample_ints(rng, 1, 2, rank)
    sizes, output_sizes, pad, stride = sample_geometry(rng, kernel, dilation)
    weight_shape = (*kernel, 3, 2) if depthwise else (6, *kernel, 3)
    operands, x, weight = sample_conv_operands(rng, dtype, (2, *sizes, 3), weight_shape, 6)
    expected = np.zeros((2, *output_sizes, 6), operands[2].dtype) + operands[2]
    for o in np.ndindex(*output_sizes):
        for k, source in iter_taps(o, sizes, kernel, pad, stride, dilation):
            if depthwise:
                expected[:, *o] += (x[:, *source, :, None] * weight[k]).reshape(2, 6)
            else:
                expected[:, *o] += x[:, *source] @ weight[:, *k].T
    acc_type = ACCUMULATORS[dtype][0]
    check_lowering(op, operands, expected, pad=pad, stride=stride, dilation=dilation, acc_type=acc_type)


@pytest.mark.parametrize("seed", range(16))
@parametrize_dtype
def test_transposed_convolution(dtype, seed):
    rng = np.random.default_rng(seed)
    output_sizes = np.zeros(2)
    while output_sizes.min() < 1:
        kernel, stride, sizes = (sample_ints(rng, 1, 5, 2), sample_ints(rng, 1, 4, 2), sample_ints(rng, 1, 3, 2))
        out_pad = [n for k in kernel for n in sample_ints(rng, 1 - k, 5 * (seed % 2), 2)]
        output_sizes = (np.array(sizes) - 1) * stride + out_pad[::2] + out_pad[1::2] + kernel
    operands, x, weight = sample_conv_operands(rng, dtype, (2, *sizes, 3), (4, *kernel, 3), 4)
    expected = np.zeros((2, *output_sizes, 4), operands[2].dtype) + operands[2]
    for i in np.ndindex(*sizes):
        for k, source in iter_taps(i, output_sizes, kernel, np.negative(out_pad), stride, 1):
            expected[:, *source] += x[:, *i] @ weight[:, *k].T
    acc_type = ACCUMULATORS[dtype][0]
    check_lowering("TRANSPOSE_CONV2D", operands, expected, out_pad=out_pad, stride=stride, acc_type=acc_type)


def test_transposed_convolution_at_the_largest_kernel_and_stride():
    rng = np.random.default_rng(0)
    operands, x, weight = sample_conv_operands(rng, np.int8, (1, 4, 3, 4), (2, 8192, 1, 4), 2)
    expected = np.einsum("nhwi,oki->nhkwo", x, weight[:, :, 0]).reshape(1, -1, 3, 2) + operands[2]
    attributes = {"out_pad": [-8191, 0, 0, 0], "stride": [8192, 1], "acc_type": "INT32"}
    check_lowering("TRANSPOSE_CONV2D", operands, expected[:, 8191:].astype(np.int32), **attributes)


@pytest.mark.parametrize("terms", [33_025, 33_026, 70_000])
def test_int48_sums_when_byte_sums_overflow_int32(terms):
    x, weight = np.full((1, 1, 1, terms), 32767, np.int16), np.full((1, 1, 1, terms), -128, np.int8)
    operands = [x, weight, np.int64([1]), np.int16([0]), np.int8([127])]
    expected = np.full((1, 1, 1, 1), 1 - 32767 * 255 * terms)
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
    check_lowering("CONV2D", operands, expected, acc_type="INT48", **window)


@pytest.mark.parametrize(("acc_type", "onnx_type"), [("FP16", 10), ("FP32", 1)])
def test_floats_are_computed_in_the_accumulator_type(acc_type, onnx_type):
    x, zero = np.ones((1, 1, 1, 1), np.float16), np.float16([0])
    attributes = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": acc_type}
    model, _ = convert_graph(*make_operator_graph("CONV2D", [x, x, zero, zero, zero], [x], attributes, True))
    assert list_ops_under_test(model) == ["Conv"]
    assert {constant.data_type for constant in model.graph.initializer} == {onnx_type}


@parametrize_dtype
def test_matmul_and_fully_connected(dtype):
    rng = np.random.default_rng(0)
    out = ACCUMULATORS[dtype][1]
    a, b = sample_values(rng, dtype, (2, 3, 40)), sample_values(rng, dtype, (2, 40, 5))
    a_zp, b_zp = sample_zero_point(rng, dtype), sample_zero_point(rng, dtype)
    check_lowering("MATMUL", [a, b, a_zp, b_zp], (a.astype(out) - a_zp) @ (b.astype(out) - b_zp))

    (*operands, x_zp, weight_zp), x, weight = sample_conv_operands(rng, dtype, (3, 40), (5, 40), 5)
    expected = (x @ weight.T + operands[2]).astype(out)
    zero_points = {"input_zp": int(x_zp[0]), "weight_zp": int(weight_zp[0])}
    check_lowering("FULLY_CONNECTED", operands, expected, version=(0, 40), **zero_points)


def make_pooling_case(rng, make_input, reduce):
    """Return an input, the result of `reduce` on each window's elements, and the attributes."""
    kernel = sample_ints(rng, 1, 3, 2)
    sizes, output_sizes, pad, stride = sample_geometry(rng, kernel, [1, 1])
    x = make_input((2, *sizes, 3))
    expected = np.zeros((2, *output_sizes, 3), x.dtype)
    for n, *o, c in np.ndindex(expected.shape):
        window = iter_taps(o, sizes, kernel, pad, stride, 1)
        expected[n, *o, c] = reduce([x[n, *source, c].item() for _, source in window])
    return x, expected, {"kernel": kernel, "stride": stride, "pad": pad}


@parametrize_seed
@parametrize_dtype
def test_average_pool(dtype, seed):
    rng = np.random.default_rng(seed)
    x_zp, out_zp = sample_zero_point(rng, dtype), sample_zero_point(rng, dtype)

    def average(values):
        count, total = len(values), sum(value - x_zp.item() for value in values)
        if dtype == np.float32:
            return total / count
        k = (count - 1).bit_length()
        multiplier = ((2**30 + 1) << k) // count
        return clip(((total * multiplier + 2 ** (29 + k)) >> (30 + k)) + out_zp.item(), dtype)

    x, expected, window = make_pooling_case(rng, lambda shape: sample_values(rng, dtype, shape), average)
    acc_type = "FP32" if dtype == np.float32 else "INT32"
    check_lowering("AVG_POOL2D", [x, x_zp, out_zp], expected, atol=1e-5, acc_type=acc_type, **window)


@parametrize_seed
def test_max_pool(seed):
    rng = np.random.default_rng(seed)
    for dtype in np.int8, np.int16:
        x, expected, window = make_pooling_case(rng, lambda shape, d=dtype: sample_integers(rng, d, shape), max)
        check_lowering("MAX_POOL2D", [x], expected, nan_mode="UNKNOWN", **window)
    values = np.float32([math.nan, math.nan, -3, -1, math.inf])
    for mode, function in ("PROPAGATE", np.maximum), ("IGNORE", np.fmax):
        x, expected, window = make_pooling_case(rng, lambda shape: rng.choice(values, shape), function.reduce)
        check_lowering("MAX_POOL2D", [x], expected, nan_mode=mode, **window)


def compute_resize_weights(size, n, d, offset, border, mode):
    """Return the weight, in units of 1/n, of each input element in each output of one axis."""
    weights = np.zeros((((size - 1) * n - offset + border) // d + 1, size), np.int64)
    for o, row in enumerate(weights):
        source = Fraction(o * d + offset, n)
        fraction = source - math.floor(source) if mode == "BILINEAR" else int(source % 1 >= 0.5)
        row[max(math.floor(source), 0)] += int((1 - fraction) * n)
        row[min(math.floor(source) + 1, size - 1)] += int(fraction * n)
    return weights


@parametrize_dtype
@pytest.mark.parametrize("mode", ["NEAREST", "BILINEAR"])
@pytest.mark.parametrize(
    ("n", "d", "offset", "border", "is_native"),
    [
        (2, 1, 0, 0, True),
        (2, 1, 0, 1, True),
        (4, 2, -1, 1, True),
        (3, 1, -1, 1, True),
        (1, 2, 0, -1, True),
        (3, 5, 0, 0, True),
        (4, 1, -3, 2, False),
        (7, 3, 5, -3, False),
        (2048, 1531, -2048, -40, False),
    ],
)
def test_resize(dtype, mode, n, d, offset, border, is_native):
    x = sample_values(np.random.default_rng(0), dtype, (2, 6, 16, 3))
    rows, columns = (compute_resize_weights(size, n, d, offset, border, mode) for size in (6, 16))
    expected = np.einsum("ah,bw,nhwc->nabc", rows, columns, x.astype(np.int64))
    is_unscaled = mode == "BILINEAR" and dtype != np.float32
    out = ACCUMULATORS[dtype][1] if is_unscaled else dtype
    expected = (expected if is_unscaled else expected / n**2).astype(out)
    operands = [x, [n, d, n, d], [offset] * 2, [border] * 2]
    runtime = "reference" if out == np.int16 else "ort"
    model = check_lowering("RESIZE", operands, expected, atol=1e-4, runtime=runtime, mode=mode)
    assert (list_ops_under_test(model) == ["Resize"]) == (is_native and not is_unscaled)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 8), (2, 4, 1), (3, 2, 16)])
def test_fft_is_not_normalized(shape):
    real, imag = np.random.default_rng(0).normal(size=(2, *shape)).astype(t.FLOAT32)

    def split_complex(z):
        return [z.real.astype(t.FLOAT32), z.imag.astype(t.FLOAT32)]

    z = real + 1j * imag
    check_lowering("FFT2D", [real, imag], split_complex(np.fft.fft2(z)), atol=1e-4, inverse=False)
    check_lowering("FFT2D", [real, imag], split_complex(np.fft.ifft2(z, norm="forward")), atol=1e-4, inverse=True)
    check_lowering("RFFT2D", [real], split_complex(np.fft.rfft2(real)), atol=1e-4)


def test_rfft_is_exactly_real_where_every_sine_is_zero():
    x = np.random.default_rng(0).normal(size=(1, 32, 32)).astype(t.FLOAT32)
    _, imag = run_model(*convert_graph(*make_operator_graph("RFFT2D", [x], [x[..., :17]] * 2, {})))
    assert np.argwhere(imag[0] == 0).tolist() == [[0, 0], [0, 16], [16, 0], [16, 16]]

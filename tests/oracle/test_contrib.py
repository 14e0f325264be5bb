"""ONNX Runtime's fused and quantised operators, against values computed by hand or with plain numpy."""

import math

import ml_dtypes
import numpy as np
import pytest

from one_node import f32, make_node_model, run_node
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.oracle.evaluate import evaluate_model

ONE = f32(1)


def run_contrib(op_type, *inputs, **attributes):
    return run_node(op_type, *inputs, domain="com.microsoft", opset=1, **attributes)


def u8(values):
    return np.array(values, np.uint8)


def i32(values):
    return np.array(values, np.int32)


def draw_floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def assert_tight(output, expected, error=1e-3):
    """Assert that `output` accepts `expected`, and rejects it scaled by 1 + `error` in most elements."""
    np.testing.assert_allclose(output.value, expected, rtol=1e-5, atol=1e-6)
    assert output.encloses_values(np.asarray(expected, output.value.dtype))
    assert output.accepts_values(np.asarray(expected) * (1 + error)).mean() < 0.5


def pack_codes(codes, bits):
    """Pack the last axis of `codes` into bytes, low bits first."""
    return np.packbits(
        np.unpackbits(u8(codes)[..., None], -1, bits, "little").reshape(*codes.shape[:-1], -1), -1, "little"
    )


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_point_form", ["default", "packed", "float"])
@pytest.mark.parametrize("is_reordered", [False, True])
def test_matmul_nbits_dequantizes_each_block(bits, zero_point_form, is_reordered):
    rng, depth = np.random.default_rng(bits), 41
    codes, zero_points = rng.integers(2**bits, size=(5, 3, 16)), rng.integers(2**bits, size=(5, 3))
    operand = {"default": None, "packed": pack_codes(zero_points, bits), "float": f32(zero_points)}[zero_point_form]
    zero_points = np.full((5, 3), 2 ** (bits - 1)) if operand is None else zero_points
    blocks = rng.permutation(np.arange(depth) // 16) if is_reordered else np.arange(depth) // 16
    a, scales, bias = draw_floats(2, 3, depth), draw_floats(5, 3), draw_floats(5)
    weights = (codes.reshape(5, -1)[:, :depth] - zero_points[:, blocks]) * scales[:, blocks]
    inputs = a, pack_codes(codes, bits), scales, operand, i32(blocks) if is_reordered else None, bias
    assert_tight(run_contrib("MatMulNBits", *inputs, K=depth, N=5, bits=bits, block_size=16), a @ weights.T + bias)


def test_matmul_nbits_joins_its_chunks_in_order():
    codes = np.broadcast_to((np.arange(300) % 16)[:, None, None], (300, 2, 512))
    inputs = np.ones((1, 1024), np.float32), pack_codes(codes, 4), np.ones((300, 2), np.float32)
    y = run_contrib("MatMulNBits", *inputs, None, None, f32(range(300)), K=1024, N=300, block_size=512)
    assert y.value.tolist() == [[1024 * (row % 16 - 8) + row for row in range(300)]]


@pytest.mark.parametrize(
    ("accuracy_level", "accepted", "rejected"),
    [(0, 1.001, 1.001 + 2e-5), (1, 1.001, 1.001 + 2e-5), (2, 1 + 2**-10, 1.0), (3, 1.0, 0.999), (4, 1.49, 1.53)],
)
def test_accuracy_level_permits_only_its_own_type(accuracy_level, accepted, rejected):
    # Only the first weight is not 0. The step of int8 is 1 in its block, and far larger in the other.
    a, codes = np.zeros((1, 32), np.float32), np.full((1, 2, 16), 8)
    a[0, [0, 1, 16]], codes[0, 0, 0] = (1.001, 127 * (accuracy_level == 4), 500 * (accuracy_level == 4)), 9
    inputs = a, pack_codes(codes, 4), f32([[1, 1e-3]])
    y = run_contrib("MatMulNBits", *inputs, K=32, N=1, block_size=16, accuracy_level=accuracy_level)
    assert y.encloses_values(f32([[accepted]])) and not y.accepts_values(f32([[rejected]]))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        (
            "MatMulNBits",
            [f32([[0] * 16]), u8([[[0] * 8]]), f32([1])],
            {"K": 16, "N": 1, "block_size": 16, "weight_prepacked": 1},
        ),
        ("MatMulNBits", [f32([[0] * 16]), u8([[[0] * 6]]), f32([1])], {"K": 16, "N": 1, "block_size": 16, "bits": 3}),
        ("FusedGemm", [f32([[1]])] * 2, {"activation": "Mish"}),
        ("FusedGemm", [f32([[1]])] * 2, {"activation": "Relu", "activation_alpha": 2.0}),
        ("FusedConv", [f32([[[1]]])] * 2, {"activation": "Clip", "activation_params": [0.0]}),
        ("MatMulIntegerToFloat", [u8([[1], [1]]), u8([[1]]), ONE, ONE, u8([0, 1])], {}),
    ],
)
def test_an_unimplemented_form_is_unsupported(op_type, inputs, attributes):
    with pytest.raises(OracleUnsupportedError):
        run_contrib(op_type, *inputs, **attributes)


@pytest.mark.parametrize(
    ("quant_type", "trans_b", "a", "expected"),
    [(0, 1, [1, 10], [12, -20 + 4 / 3]), (0, 0, [1, 10], [2 + 40 / 3, -19]), (1, 1, [0, 1], [-0.36954686, 0.67583048])],
)
def test_matmul_bnb4_reads_the_high_bits_first(quant_type, trans_b, a, expected):
    inputs = f32([a]), u8([0x35, 0x2B]), f32([2])
    y = run_contrib("MatMulBnb4", *inputs, K=2, N=2, block_size=16, quant_type=quant_type, transB=trans_b)
    assert_tight(y, [expected])


def test_gather_block_quantized_unpacks_an_odd_number_of_zero_points():
    codes, zero_points = np.arange(96).reshape(2, 48) % 15, np.array([[1, 2, 3], [4, 5, 6]])
    scales = draw_floats(2, 3)
    table = (codes - zero_points.repeat(16, 1)) * scales.repeat(16, 1)
    inputs = pack_codes(codes, 4), i32([[-1, 0, 2]]), scales, pack_codes(zero_points, 4)
    assert_tight(run_contrib("GatherBlockQuantized", *inputs, block_size=16), [[table[1], table[0], table[0] * 0]])


def test_gather_block_quantized_may_gather_along_the_quantized_axis():
    codes = (np.arange(40).reshape(2, 20) % 16 - 8).astype(ml_dtypes.int4)
    y = run_contrib("GatherBlockQuantized", codes, i32([1, 19]), f32([[1, 2], [3, 4]]), block_size=16, gather_axis=1)
    assert y.value.tolist() == [[-7, -10], [-9, -4]]


def standardize(x, axes, epsilon):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def test_the_skip_normalizations_differ_in_the_index_of_the_bias():
    x, skip, (gamma, beta, bias) = draw_floats(2, 3, 8), draw_floats(3, 8), draw_floats(3, 8, seed=1)
    total = x.astype(np.float64) + skip + bias
    y, mean, _, actual_total = run_contrib("SkipLayerNormalization", x, skip, gamma, beta, bias, epsilon=0.5, outputs=4)
    assert_tight(y, standardize(total, -1, 0.5) * gamma + beta)
    assert_tight(mean, total.mean(-1, keepdims=True))
    assert_tight(actual_total, total)
    y, _, inverse = run_contrib("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, epsilon=0.5, outputs=3)
    assert_tight(inverse, expected_inverse := (np.square(total).mean(-1, keepdims=True) + 0.5) ** -0.5)
    assert_tight(y, total * expected_inverse * gamma)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_skip_group_norm_in_both_layouts(axes):
    x, skip, (gamma, beta, bias) = draw_floats(2, 3, 5, 6), draw_floats(2, 6), draw_floats(3, 6)
    total = x.astype(np.float64) + skip[:, None, None] + bias
    y = standardize(total.reshape(2, 15, 2, 3), (1, 3), 1e-5).reshape(x.shape) * gamma + beta
    inputs = x.transpose(axes), gamma, beta, skip, bias
    actual = run_contrib("SkipGroupNorm", *inputs, groups=2, activation=1, channels_last=int(axes[1] == 1))
    assert_tight(actual, (y / (1 + np.exp(-y))).transpose(axes))


def test_embed_layer_normalization_sums_three_tables():
    words, positions, segments = draw_floats(5, 8), draw_floats(4, 8), draw_floats(2, 8)
    gamma, beta = draw_floats(2, 8, seed=1)
    ids, types, mask = i32([[4, 0, 1], [2, 2, 3]]), i32([[0, 0, 1], [1, 0, 0]]), i32([[1, 1, 0], [1, 0, 1]])
    inputs = [ids, types, words, positions, segments, gamma, beta, mask, i32([[3, 1, 0]])]
    y, lengths = run_contrib("EmbedLayerNormalization", *inputs, outputs=2)
    total = words[ids].astype(np.float64) + positions[[3, 1, 0]] + segments[types]
    assert_tight(y, standardize(total, -1, 0) * gamma + beta)
    assert (lengths.value[0], lengths.undefined_flags.tolist()) == (2, [False, True])
    model, feeds = make_node_model("EmbedLayerNormalization", [-ids, *inputs[1:]], 1, 1, {"domain": "com.microsoft"})
    assert evaluate_model(model, feeds).is_illegal


@pytest.mark.parametrize(("is_inner_broadcast", "bias_shape"), [(1, (2, 1, 4)), (0, (1, 3, 4))])
def test_bias_softmax_broadcasts_the_bias(is_inner_broadcast, bias_shape):
    x, bias = draw_floats(2, 3, 4), draw_floats(*bias_shape)
    exponentials = np.exp(x.astype(np.float64) + bias)
    y = run_contrib("BiasSoftmax", x, bias, axis=2, is_inner_broadcast=is_inner_broadcast)
    assert_tight(y, exponentials / exponentials.sum(2, keepdims=True))


def test_fast_gelu_accepts_the_documented_coefficients():
    x = np.linspace(-4, 4, 8)
    y = run_contrib("FastGelu", x)
    assert y.encloses_values(x / 2 * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)))
    assert not y.accepts_values([value / 2 * math.erfc(-value / math.sqrt(2)) for value in x]).any()


def test_fused_matmul_moves_the_batch_axis_before_it_transposes():
    a, b = draw_floats(4, 2, 3), draw_floats(2, 5, 4)
    y = run_contrib("FusedMatMul", a, b, transBatchA=1, transA=1, transB=1, alpha=0.5)
    assert_tight(y, np.einsum("kbm,bnk->bmn", a.astype(np.float64), b) / 2)


def test_the_channels_last_convolutions_differ_in_the_layout_of_their_filters():
    x, w, z = draw_floats(1, 2, 2, 3), draw_floats(4, 2, 2, 3), draw_floats(1, 1, 1, 4)
    expected = np.einsum("nhwc,mhwc->nm", x.astype(np.float64), w)[:, None, None]
    assert_tight(run_contrib("NhwcConv", x, w), expected)
    y = run_contrib(
        "NhwcFusedConv", x, w.transpose(0, 3, 1, 2), None, z, activation="LeakyRelu", activation_params=[0.5]
    )
    assert_tight(y, np.maximum(expected + z, (expected + z) / 2))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "low", "high"),
    [
        # The sums are 1.5, 2 and 123.5. A tie has two results, and a large value saturates.
        (
            "QLinearAdd",
            [u8([11, 12, 255]), f32(0.5), u8(10), u8(1), ONE, None, ONE, u8(200)],
            {},
            [201, 202, 255],
            [202, 202, 255],
        ),
        ("QLinearMul", [u8([3, 0]), f32(2), u8(1), u8(5), ONE, u8(0), f32(4), u8(9)], {}, [14, 6], [14, 7]),
        ("QLinearSoftmax", [u8([[[1, 1], [1, 1]]]), ONE, None, f32(1 / 256), u8(0)], {"opset": 11, "axis": 1}, 64, 64),
        (
            "QLinearSoftmax",
            [u8([[[1, 1], [1, 1]]]), ONE, None, f32(1 / 256), u8(0)],
            {"opset": 13, "axis": 1},
            128,
            128,
        ),
        ("QLinearConcat", [f32(2), u8(1), u8([4]), ONE, u8(0), u8([4]), f32(4), u8(1)], {"axis": 0}, [3, 7], [3, 7]),
        (
            "QLinearReduceMean",
            [u8([[2, 200], [6, 100]]), ONE, u8(1), f32(0.5)],
            {"axes": [0], "keepdims": 0},
            [6, 255],
            [6, 255],
        ),
        (
            "QLinearGlobalAveragePool",
            [u8([[[2, 9], [4, 1]]]), ONE, u8(0), ONE, u8(0)],
            {"channels_last": 1},
            [[[3, 5]]],
            [[[3, 5]]],
        ),
        (
            "QGemm",
            [u8([[3, 4]]), f32(2), u8(1), u8([[5, 6]]), ONE, u8(0), i32(12), f32(4), u8(7)],
            {"alpha": 0.5, "transB": 1},
            17,
            17,
        ),
    ],
)
def test_a_quantized_result_has_one_value_except_at_a_tie(op_type, inputs, attributes, low, high):
    model, feeds = make_node_model(op_type, inputs, 1, 1, attributes | {"domain": "com.microsoft"})
    (y,) = evaluate_model(model, feeds).outputs
    assert (y.dtype, y.undefined_flags) == (np.uint8, None)
    assert (y.low == low).all() and (y.high == high).all()


def test_dynamic_quantize_matmul_rounds_the_activations():
    # The step is 1, so 0.4 becomes 0.
    y = run_contrib("DynamicQuantizeMatMul", f32([[255, 0.4]]), u8([[1, 2], [101, 1]]), f32([1, 3]), u8(1), f32([5, 0]))
    assert_tight(y, [[5, 765]])


def test_dynamic_quantize_lstm_is_lstm_with_transposed_weights():
    rng = np.random.default_rng(0)
    x, w, r = draw_floats(3, 2, 4), *(rng.integers(-127, 128, (1, depth, 8), np.int8) for depth in (4, 2))
    parameters = f32([2**-8]), np.zeros(1, np.int8)
    y = run_contrib("DynamicQuantizeLSTM", x, w, r, *[None] * 5, *parameters, *parameters, hidden_size=2)
    expected = run_node("LSTM", x, f32(w.swapaxes(1, 2) / 256), f32(r.swapaxes(1, 2) / 256), hidden_size=2).value
    assert_tight(y, expected, error=0.25)


def test_layer_normalization_is_computed_before_onnx_defined_it():
    x, scale = draw_floats(2, 8), draw_floats(8)
    assert_tight(run_node("LayerNormalization", x, scale, opset=11), standardize(x, -1, 1e-5) * scale)


@pytest.mark.parametrize("has_bias", [False, True])
def test_gemm_fast_gelu_adds_the_bias_before_the_activation(has_bias):
    x, w, bias = draw_floats(2, 3, 4), draw_floats(4, 5) / 2, draw_floats(5)
    z = x.astype(np.float64) @ w + bias * has_bias
    expected = z / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))
    assert_tight(run_contrib("GemmFastGelu", x, w, *[bias] * has_bias), expected)

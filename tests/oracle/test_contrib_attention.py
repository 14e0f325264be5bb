"""ONNX Runtime's attention and mixture-of-experts operators, against values that are computed by hand."""

import functools
import math

import numpy as np
import pytest

import one_node
from one_node import f32
from onnx_cases.oracle.errors import OracleUnsupportedError

run_node = functools.partial(one_node.run_node, opset=1, domain="com.microsoft")
# With equal scores, a row's result is the mean of the attended values.
ZEROS, VALUES = np.zeros((1, 4, 1), np.float32), f32([1, 2, 4, 8]).reshape(1, 4, 1)


def i32(values):
    return np.array(values, np.int32)


def sample_floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def assert_values(output, expected):
    """Assert that `output` is close to `expected`, in which NaN marks an unspecified element."""
    expected = np.reshape(expected, output.value.shape)
    is_specified = ~np.isnan(expected)
    assert (output.undefined_flags == ~is_specified).all()
    assert output.value[is_specified] == pytest.approx(expected[is_specified], rel=1e-5, abs=1e-6)
    assert (output.high - output.low)[is_specified].max(initial=0) < 1e-3


@pytest.mark.parametrize(
    ("mask", "attributes", "expected"),
    [
        (None, {}, [15 / 4] * 4),
        (None, {"unidirectional": 1}, [1, 3 / 2, 7 / 3, 15 / 4]),
        ([3], {}, [7 / 3] * 4),
        ([3, 1], {}, [3] * 4),
        ([[0, 1, 0, 1]], {"unidirectional": 1}, [np.nan, 2, 2, 5]),
        ([[1, 0, 0, 0]], {"mask_filter_value": -math.log(3)}, [17 / 6] * 4),
        ([np.eye(4)[::-1]], {}, [8, 4, 2, 1]),
        ([[np.eye(5)]], {}, [1, 2, 4, 8]),
    ],
)
def test_each_mask_encoding_selects_the_attended_keys(mask, attributes, expected):
    mask = None if mask is None else i32(mask)
    assert_values(run_node("Attention", VALUES, f32([[0, 0, 1]]), None, mask, num_heads=1, **attributes), expected)


def test_the_default_scale_depends_on_the_head_size():
    query, keys = np.full((1, 1, 4), math.log(3) / 2, np.float32), f32([[[1] * 4, [0] * 4]])
    assert_values(run_node("MultiHeadAttention", query, keys, f32([[[4], [8]]]), num_heads=1), [5])


def test_quantized_attention_equals_attention_on_the_dequantized_operands():
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 256, (2, 3, 5), np.uint8), rng.integers(-99, 99, (5, 12), np.int8)
    scales, zero_points, bias = sample_floats(12) / 99, rng.integers(-9, 9, 12, np.int8), sample_floats(12, seed=1)
    y = run_node("QAttention", x, weights, bias, f32(0.01), scales, None, np.uint8(120), zero_points, num_heads=2)
    dequantized = f32((x - 120.0) * 0.01), f32((weights - f32(zero_points)) * scales)
    assert_values(y, run_node("Attention", *dequantized, bias, num_heads=2).value)


def test_every_layout_of_multi_head_attention_gives_the_same_result():
    qkv, run = sample_floats(2, 3, 2, 3, 4), functools.partial(run_node, "MultiHeadAttention", num_heads=2)
    q, k, v = (qkv[:, :, :, i].reshape(2, 3, 8) for i in range(3))
    expected = run(q, k, v).value
    assert_values(run(qkv), expected)
    assert_values(run(q, qkv[:, :, :, 1:]), expected)
    assert_values(run(q, *(qkv[:, :, :, i].swapaxes(1, 2) for i in (1, 2))), expected)


def test_cache_indirection_selects_the_beam_of_each_past_row():
    past, zeros = f32([[1, 2, 99], [4, 8, 99]]).reshape(2, 1, 3, 1), np.zeros((2, 1, 1), np.float32)
    operands = zeros, zeros, zeros, None, None, None, past * 0, past, i32([2]), i32([[[1, 0, 0], [1, 1, 0]]])
    y, _, values = run_node("MultiHeadAttention", *operands, num_heads=1, outputs=3)
    assert_values(y, [2, 4])
    assert_values(values, [1, 2, 0, 4, 8, 0])


def test_decoder_masked_self_attention_stores_keys_in_chunks_of_16_bytes():
    x, weights, bias = sample_floats(1, 1, 3), sample_floats(3, 24), sample_floats(24)
    past = sample_floats(2, 1, 1, 3, 8)

    def reorder_keys(state):
        return np.stack([state[0].reshape(3, 2, 4).swapaxes(0, 1).reshape(1, 1, 3, 8), state[1]])

    expected_y, expected = run_node("Attention", x, weights, bias, None, past[..., :2, :], num_heads=1, outputs=2)
    y, present = run_node(
        "DecoderMaskedSelfAttention", x, weights, bias, None, reorder_keys(past), None, i32([2]), num_heads=1,
        past_present_share_buffer=1, outputs=2,
    )  # fmt: skip
    assert_values(y, expected_y.value)
    assert_values(present, reorder_keys(expected.value))


def test_packed_attention_equals_masked_attention_on_the_tokens():
    x, weights, bias, lengths = sample_floats(3, 4, 5), sample_floats(5, 12), sample_floats(12), i32([1, 2, 4])
    tokens, offsets, boundaries, max_length = run_node("RemovePadding", x, lengths, outputs=4)
    assert offsets.value.ravel().tolist() == [0, 4, 5, 8, 9, 10, 11, 1, 2, 3, 6, 7]
    assert (boundaries.value.tolist(), max_length.value.tolist()) == ([0, 1, 3, 7], [4])
    score_bias = sample_floats(3, 1, 4, 4)
    packed = run_node(
        "PackedAttention", tokens.value, weights, bias, offsets.value, boundaries.value, score_bias, num_heads=2
    )
    expected = run_node("Attention", x, weights, bias, lengths, None, score_bias, num_heads=2).value
    is_token = np.arange(4)[:, None] < lengths[:, None, None]
    assert_values(run_node("RestorePadding", packed.value, offsets.value), expected * is_token)


def run_group_query_attention(values, past, lengths, total, *optional_inputs, **attributes):
    """Run one head of size 1 with equal scores."""
    past = None if past is None else np.asarray(past).reshape(len(values), 1, -1, 1)
    operands = values * 0, values * 0, values, None if past is None else past * 0, past, i32(lengths) - 1, i32(total)
    attributes = {"num_heads": 1, "kv_num_heads": 1, "outputs": 3} | attributes
    return run_node("GroupQueryAttention", *operands, *optional_inputs, **attributes)


@pytest.mark.parametrize(
    ("length", "attributes", "expected"),
    [
        (4, {}, [1, 3 / 2, 7 / 3, 15 / 4]),
        (4, {"causal": 0}, [15 / 4] * 4),
        (4, {"local_window_size": 2}, [1, 3 / 2, 3, 6]),
        (4, {"smooth_softmax": 1}, [1 / 2, 1, 7 / 4, 3]),
        (2, {"causal": 0}, [3 / 2, 3 / 2, np.nan, np.nan]),
    ],
)
def test_a_prompt_attends_to_its_window_and_not_to_its_padding(length, attributes, expected):
    assert_values(run_group_query_attention(VALUES, None, [length], 4, **attributes)[0], expected)


def test_a_decoding_step_appends_at_the_length_of_each_sequence():
    y, _, values = run_group_query_attention(f32([[[4]], [[8]]]), f32([1, np.nan, 2, 5]), [2, 3], 3)
    assert_values(y, [5 / 2, 5])
    assert_values(values, [1, 4, np.nan, 2, 5, 8])


def test_a_sliding_window_cache_evicts_a_block_of_rows():
    attributes = {"local_window_size": 2, "sliding_window_cache": 1}
    y, _, values = run_group_query_attention(f32([[[8]]]), f32([1, 2, 4]), [4], 4, **attributes)
    assert_values(y, [6])
    assert_values(values, [4, 8, np.nan])


def test_a_quantized_cache_rounds_the_new_rows():
    attributes = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    scales = *[None] * 5, f32([1]), f32([0.5])
    y, _, values = run_group_query_attention(f32([[[1.3]]]), np.int8([-9]), [2], 2, *scales, **attributes)
    assert_values(y, [-1.5])
    assert_values(values, [-9, 3])


@pytest.mark.parametrize("seed", range(4))
def test_decoding_from_the_cache_equals_one_prompt(seed):
    qkv, caches = sample_floats(2, 5, 32, seed=seed), sample_floats(2, 5, 1, seed=seed)
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "rotary_interleaved": seed % 2, "softcap": 0.7}

    def run_step(start, end, past):
        operands = qkv[:, start:end], None, None, *past, i32([end - 1] * 2), i32(end), *caches
        y, *present = run_node("GroupQueryAttention", *operands, local_window_size=seed + 1, outputs=3, **attributes)
        return y, [x.value for x in present]

    expected, (_, past) = run_step(0, 5, [None] * 2)[0].value, run_step(0, 3, [None] * 2)
    for position in (3, 4):
        y, past = run_step(position, position + 1, past)
        assert_values(y, expected[:, position])


def test_inconsistent_lengths_are_invalid():
    assert run_group_query_attention(VALUES, f32([1, 2]), [7], 7)[0].is_unknown


@pytest.mark.parametrize(
    ("positions", "interleaved", "expected"),
    [([0], 0, [1, 2, 3, 4, -7, -8, 5, 6]), ([[1, 0]], 1, [-2, 1, -4, 3, 5, 6, 7, 8])],
)
def test_rotary_positions_are_an_offset_or_a_matrix(positions, interleaved, expected):
    x, cos = f32(range(1, 9)).reshape(1, 2, 4), f32([[1, 1], [0, 0]])
    assert_values(run_node("RotaryEmbedding", x, positions, cos, 1 - cos, interleaved=interleaved), expected)


@pytest.mark.parametrize(("layout", "expected"), [(0, [0, 0, 1, 2]), (1, [0, 1, 2, 0])])
def test_each_column_of_a_multimodal_rotation_uses_its_position_stream(layout, expected):
    positions, cos = np.arange(3).reshape(3, 1, 1), f32([[0] * 4, [1] * 4, [2] * 4])
    operands = np.ones((1, 1, 8), np.float32), positions, cos, cos * 0
    assert_values(run_node("MRotaryEmbedding", *operands, mrope_section=[2, 1, 1], mrope_layout=layout), expected * 2)


def test_recurrent_layers_carry_their_state():
    ones, attributes = ZEROS + 1, {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear", "outputs": 2}
    y, state = run_node("LinearAttention", ones, ones, VALUES, f32([[[[10]]]]), **attributes)
    assert_values(y, [11, 13, 17, 25])
    assert_values(state, [25])
    operands = VALUES, f32([[[10, 1]]]), None, f32([[[3]]])
    y, state = run_node("CausalConvWithState", *operands, channels_last=1, outputs=2)
    assert_values(y, [31, 12, 24, 48])
    assert_values(state, [8])


@pytest.mark.parametrize(
    ("probabilities", "attributes", "expected"),
    [
        ([0.2, 0.5, 0.3], {}, 0.5 * 4),
        ([0.2, 0.5, 0.3], {"k": 2}, 0.5 * 4 + 0.3 * 9),
        ([0.2, 0.5, 0.3], {"k": 2, "normalize_routing_weights": 1}, (0.5 * 4 + 0.3 * 9) / 0.8),
        ([0.2, 0.4, 0.4], {}, np.nan),
    ],
)
def test_a_token_is_routed_to_its_best_experts(probabilities, attributes, expected):
    weights, logits = f32([1, 2, 3]).reshape(3, 1, 1), np.log(f32([probabilities]))
    assert_values(run_node("MoE", f32([[1]]), logits, weights, None, weights, **attributes), [expected])


@pytest.mark.parametrize(("fusion", "first_layer"), [(1, [1, -9, 9, 1]), (2, [1, 9, -9, 1])])
def test_swiglu_clamps_its_gate_and_its_linear_part(fusion, first_layer):
    attributes = {"swiglu_fusion": fusion, "swiglu_limit": 2.0, "activation_alpha": 0.0, "activation_beta": 0.5}
    operands = f32([[1]]), f32([[0]]), f32(first_layer).reshape(1, 4, 1), None, f32([[[1, 10]]])
    assert_values(run_node("MoE", *operands, activation_type="swiglu", **attributes), [0.5 * -1.5 + 10 * 1.5])


def test_quantized_experts_are_unpacked_from_the_low_bits():
    weights, scales, zero_points = np.uint8([[[0xA9], [0x7B]]]), f32([[1, 0.5]]), np.uint8([[0x69]])
    operands = f32([[1, 10]]), f32([[0]]), weights, scales, None, weights, scales
    # The rows are (1, 2) and (1.5, -0.5), or with zero points (0, 1) and (2.5, 0.5).
    assert_values(run_node("QMoE", *operands, activation_type="identity"), [14, 33.25])
    assert_values(run_node("QMoE", *operands, *[None] * 4, zero_points, activation_type="identity"), [25, 11.25])


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Attention", [VALUES, f32([[0, 0, 1]])], {"num_heads": 1, "do_rotary": 1}),
        ("Attention", [VALUES, f32([[0, 0, 1]]), None, i32([4, 0, 4, 0, 4])], {"num_heads": 1}),
        ("RotaryEmbedding", [f32([[[1, 2]]]), [0], f32([[1]]), f32([[0]])], {"scale": 2.0}),
        ("MoE", [f32([[1]]), f32([[0]]), f32([[[1]]]), None, f32([[[1]]])], {"use_sparse_mixer": 1}),
        ("QMoE", [f32([[1]]), f32([[0]]), np.uint8([[[1]]]), None, None, np.uint8([[[1]]])], {"quant_type": "fp4"}),
        (
            "GroupQueryAttention", [ZEROS, ZEROS, VALUES, None, None, i32([3]), i32(4), *[None] * 9, i32([4])],
            {"num_heads": 1, "kv_num_heads": 1},
        ),
        (
            "GroupQueryAttention", [ZEROS, ZEROS, VALUES, None, None, i32([3]), i32(4)],
            {"num_heads": 1, "kv_num_heads": 1, "q_norm_epsilon": 0.1},
        ),
    ],
)  # fmt: skip
def test_an_unimplemented_option_is_not_ignored(op_type, operands, attributes):
    with pytest.raises(OracleUnsupportedError):
        run_node(op_type, *operands, **attributes)


@pytest.mark.parametrize(
    ("dtype", "attributes", "is_specified"),
    [
        (np.float32, {}, True),
        (np.float32, {"weights_prepacked": 1}, False),
        (np.float16, {}, False),
        (np.float16, {"weights_prepacked": 0}, True),
    ],
)
def test_experts_in_the_layout_of_a_provider_are_unspecified(dtype, attributes, is_specified):
    weights, scales = np.uint8([[[0xA9], [0x7B]]]), np.array([[1, 0.5]], dtype)
    operands = np.array([[1, 10]], dtype), np.zeros((1, 1), dtype), weights, scales, None, weights, scales
    y = run_node("QMoE", *operands, activation_type="identity", **attributes)
    assert y.is_unknown != is_specified


def test_a_cached_value_with_a_nonzero_bias_is_unspecified():
    operands = ZEROS, ZEROS[:, None], VALUES[:, None]
    assert_values(run_node("MultiHeadAttention", *operands, f32([1, 0, 0]), num_heads=1), [15 / 4] * 4)
    assert run_node("MultiHeadAttention", *operands, f32([1, 0, 1]), num_heads=1).undefined_flags.all()

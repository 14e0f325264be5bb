import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

from one_node import f32, run_node

ZEROS = np.zeros((1, 1, 4, 1), np.float32)
# With equal scores, a row's result is the mean of the unmasked values.
VALUES = f32([1, 2, 4, 8]).reshape(1, 1, 4, 1)


def run_attention(*optional_inputs, **attributes):
    return run_node("Attention", ZEROS[:, :, :2], ZEROS, VALUES, *optional_inputs, opset=25, **attributes)


@pytest.mark.parametrize(
    ("optional_inputs", "attributes", "expected"),
    [
        ((), {}, [15 / 4, 15 / 4]),
        ((), {"is_causal": 1}, [1, 3 / 2]),
        ((), {"left_window_size": 0, "right_window_size": 1}, [3 / 2, 3]),
        ((None, None, None, [3]), {"is_causal": 1}, [3 / 2, 7 / 3]),
        ((None, None, None, [1]), {"is_causal": 1}, [0, 1]),
        (([[False] * 4, [False, True, False, True]],), {}, [0, 5]),
        (([[True, True]],), {}, [3 / 2, 3 / 2]),
        ((f32([[math.log(3), 0, -np.inf, -np.inf]]),), {}, [5 / 4, 5 / 4]),
    ],
)
def test_masks_and_windows_select_the_attended_keys(optional_inputs, attributes, expected):
    y = run_attention(*optional_inputs, **attributes)
    assert not y.undefined_flags.any() and (y.high - y.low).max() < 1e-4
    assert y.value.ravel() == pytest.approx(expected)


def test_past_keys_are_prepended_and_shift_the_causal_mask():
    y, _, values = run_attention(None, ZEROS[:, :, :1], VALUES[:, :, 3:], is_causal=1, outputs=3)
    assert values.value.ravel().tolist() == [8, 1, 2, 4, 8]
    assert y.value.ravel() == pytest.approx([9 / 2, 11 / 3])


def test_a_mask_of_width_one_may_be_padded_or_broadcast():
    assert run_attention([[True]]).undefined_flags.all()


def test_adjacent_heads_share_keys_and_values():
    q, k, v = f32([[[0, 0, 0, 0]]]), f32([[[0, 0]]]), f32([[[1, 2]]])
    y = run_node("Attention", q, k, v, q_num_heads=4, kv_num_heads=2, opset=23)
    assert y.encloses_values(f32([[[1, 1, 2, 2]]]))


@pytest.mark.parametrize(("mode", "expected"), list(enumerate([3, math.tanh(3), math.tanh(3) + 5, 1])))
def test_qk_matmul_output_mode_selects_the_intermediate_output(mode, expected):
    q = f32([[[[2]]]])
    attributes = {"scale": 0.75, "softcap": 1.0, "qk_matmul_output_mode": mode}
    qk_output = run_node("Attention", q, q, q, f32([[5]]), opset=23, outputs=4, **attributes)[3]
    assert qk_output.value.item() == pytest.approx(expected)


def compute_online_attention(q, k, v, scale):
    """Compute attention with online softmax, one key at a time, in the dtype of `q`."""
    peak = np.full((*q.shape[:3], 1), -1000, q.dtype)
    total, y = np.zeros_like(peak), np.zeros_like(q)
    for j in range(k.shape[2]):
        score = np.add.accumulate(q * k[:, :, [j]], -1, q.dtype)[..., -1:] * q.dtype.type(scale)
        peak, previous_peak = np.maximum(peak, score), peak
        rescale, weight = np.exp(previous_peak - peak), np.exp(score - peak)
        total, y = total * rescale + weight, y * rescale + weight * v[:, :, [j]]
    return y / total


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
def test_online_softmax_is_within_the_interval(dtype):
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 2, 12, 8)).astype(dtype)
    assert run_node("Attention", q, k, v, opset=23).encloses_values(compute_online_attention(q, k, v, 8**-0.5))


def test_an_inexact_scale_or_float16_operands_are_outside_the_interval():
    q, k, v = f32(np.random.default_rng(0).normal(size=(3, 2, 2, 12, 8)))
    y = run_node("Attention", q, k, v, opset=23)
    assert y.accepts_values(compute_online_attention(q, k, v, 0.354)).mean() < 0.5
    assert y.accepts_values(compute_online_attention(f32(q.astype(np.float16)), k, v, 8**-0.5)).mean() < 0.5


@pytest.mark.parametrize(("interleaved", "expected"), [(0, [-3, 2, 1, 4, 5, 6]), (1, [-2, 1, 3, 4, 5, 6])])
def test_rotary_embedding_rotates_pairs(interleaved, expected):
    cos, sin = f32([[1, 1], [0, 1]]), f32([[0, 0], [1, 0]])
    y = run_node(
        "RotaryEmbedding", f32([[[1, 2, 3, 4, 5, 6]]]), cos, sin, [[1]], num_heads=1,
        rotary_embedding_dim=4, interleaved=interleaved, opset=23,
    )  # fmt: skip
    assert y.encloses_values(f32([[expected]]))


@pytest.mark.parametrize(
    ("rule", "state"), [("linear", 4 + 2 * 3), ("gated", 2 + 2 * 3), ("delta", 4 + 2 * -5 / 4), ("gated_delta", 1.5)]
)
def test_linear_attention_updates_its_state(rule, state):
    q, k, v, decay, beta = f32([5, 2, 3, math.log(0.5), 0.25]).reshape(5, 1, 1, 1)
    y, present = run_node(
        "LinearAttention", q, k, v, f32([[[[4]]]]), decay if "gated" in rule else None,
        beta if "delta" in rule else None, q_num_heads=1, kv_num_heads=1, update_rule=rule,
        opset=27, outputs=2,
    )  # fmt: skip
    assert present.encloses_values(f32([[[[state]]]])) and y.encloses_values(f32([[[5 * state]]]))


def test_a_causal_convolution_keeps_its_last_samples():
    y, state = run_node(
        "CausalConvWithState", f32([[[3]]]), f32([[[10, 1]]]), f32([100]), f32([[[1, 2]]]),
        dilation=2, opset=29, outputs=2,
    )  # fmt: skip
    assert y.encloses_values(f32([[[113]]])) and state.encloses_values(f32([[[2, 3]]]))


def test_grouped_matmul_uses_the_groups_of_each_token():
    x, w, bias = f32([[1, 2], [3, 4]]), f32([[[1, 0]], [[0, 1]]]), f32([[10], [20]])
    y = run_node("GroupedMatMul", x, w, [[1, 0], [1, 1]], bias, transB=1, opset=29)
    assert y.encloses_values(f32([[[22], [11]], [[24], [24]]]))
    assert run_node("GroupedMatMul", x, w, [[-1], [0]], transB=1, opset=29).is_unknown


def test_gated_units_match_their_formulas():
    gate, x = f32([1]), f32([3])
    assert run_node("SwiGLU", gate, x, alpha=2.0, opset=28).encloses_values(x / (1 + math.exp(-2)))
    exact = x * (1 + math.erf(0.5**0.5)) / 2
    assert run_node("GeGLU", gate, x, opset=29).encloses_values(exact)
    assert not run_node("GeGLU", gate, x, approximate="tanh", opset=29).encloses_values(exact)
    assert run_node("SwiGLU", gate, f32([3, 3]), opset=28).is_unknown

"""Near the limits of a type, every common implementation of an operator is accepted."""

import numpy as np
import pytest
from onnx import TensorProto

from one_node import f32, make_image, make_node_model, run_node
from onnx_cases.oracle.evaluate import evaluate_model
from onnx_cases.oracle.interval import ILLEGAL


def test_einsum_may_multiply_its_large_factors_first():
    y = run_node("Einsum", f32([1e30, 2]), f32([1e10, 3]), f32([1e-5, 4]), equation="i,i,i->i")
    assert y.accepts_values([np.inf, 24]).all()
    assert not y.accepts_values([np.inf, 24.001])[1]


def test_einsum_may_multiply_its_small_factors_first():
    y = run_node("Einsum", f32([1e-30]), f32([1e-30]), f32([1e30]), equation="i,i,i->i")
    assert y.encloses_values([0.0])


@pytest.mark.parametrize(("factor", "is_unspecified"), [(2, False), (np.nan, True)])
def test_einsum_of_no_terms_is_zero(factor, is_unspecified):
    y = run_node("Einsum", f32([1]), f32([factor]), f32(np.ones((0, 1))), equation="j,j,ij->j")
    assert (y.value.tolist(), y.undefined_flags.tolist()) == ([0], [is_unspecified])


@pytest.mark.parametrize(
    ("equation", "shape", "factor", "is_unspecified"),
    [
        ("ij,i->i", (100, 2), 20000, False),
        ("ij,i->i", (2, 100), 20000, True),
        ("ij,i->i", (2, 100), 600, False),
        ("...j,...->...", (100, 2), 20000, False),
        ("j...,...->...", (100, 100), 20000, True),
        ("ij,i", (100, 2), 20000, False),
    ],
)
def test_einsum_overflow_depends_on_the_reduction_length(equation, shape, factor, is_unspecified):
    a, b = np.full(shape, factor, np.float16), np.full(shape[0], 2**-10, np.float16)
    y = run_node("Einsum", a, b, equation=equation)
    assert y.undefined_flags.all() if is_unspecified else y.encloses_values(np.einsum(equation, f32(a), f32(b)))


def test_einsum_does_not_bound_an_operand_by_the_other_operands_sum():
    y = run_node("Einsum", np.float16([[2**-8, 2**-8]] * 9), np.float16([60000] * 9), equation="ij,i->i")
    assert y.encloses_values([60000 / 128] * 9)


def test_gemm_may_overflow_float64_before_alpha():
    y = run_node("Gemm", np.array([[1e308], [1.0]]), np.array([[2.0]]), alpha=0.5)
    assert y.undefined_flags.ravel().tolist() == [True, False]


@pytest.mark.parametrize(
    ("op_type", "attributes"), [("InstanceNormalization", {}), ("GroupNormalization", {"num_groups": 2, "opset": 18})]
)
def test_a_folded_normalization_may_overflow_in_its_terms(op_type, attributes):
    x = f32([[[9, 11], [9, 11]]])
    y = run_node(op_type, x, f32([1e38, 2]), f32([0, 0]), **attributes)
    assert y.undefined_flags.ravel().tolist() == [True, True, False, False]
    assert y.value[0, 1] == pytest.approx([-2, 2], 1e-4)


def test_a_variance_that_overflows_may_be_nan():
    y = run_node("InstanceNormalization", f32([[[1e28, 1], [3, 1]]]), f32([1, 1]), f32([0, 0]))
    assert y.undefined_flags.ravel().tolist() == [True, True, False, False]


def test_group_normalization_21_scales_only_in_its_second_stage():
    x = f32([[[9, 11], [9, 11]]])
    y = run_node("GroupNormalization", x, f32([1e38, 2]), f32([0, 0]), num_groups=2, epsilon=0.0)
    assert y.encloses_values(f32([[[-1e38, 1e38], [-2, 2]]]))


def test_the_mean_of_an_infinity_is_infinite():
    _, mean, _ = run_node("LayerNormalization", f32([[np.inf, 1], [1, 3]]), f32([1, 1]), outputs=3)
    assert mean.encloses_values([[np.inf], [2]])
    assert not mean.accepts_values([[np.nan], [2]])[0]


@pytest.mark.parametrize(("dtype", "is_flushed"), [(np.float32, True), (np.float16, False)])
def test_min_and_a_single_term_sum_may_flush_a_float32_subnormal(dtype, is_flushed):
    x = np.array([[0.5, 1]], dtype) * np.finfo(dtype).smallest_normal
    for y in run_node("Min", x, np.ones(2, dtype)), run_node("CumSum", x, 0):
        assert y.accepts_values([[0, 0]]).tolist() == [[is_flushed, False]]


def test_only_an_integer_string_casts_to_bool():
    y = run_node("Cast", np.array(["0", "-7", "0.5", "NaN"], object), to=TensorProto.BOOL)
    assert y.undefined_flags.tolist() == [False, False, True, True]
    assert y.value[:2].tolist() == [False, True]


@pytest.mark.parametrize(("weights", "is_unknown"), [([1], True), ([1, 1], False)])
def test_same_padding_beyond_the_windows_gives_an_unknown_shape(weights, is_unknown):
    y = run_node("ConvTranspose", make_image([1, 2]), make_image(weights), strides=[2], auto_pad="SAME_UPPER")
    assert y.is_unknown == is_unknown


@pytest.mark.parametrize("output_padding", [0, 1])
@pytest.mark.parametrize(("size", "may_reject"), [(4, False), (5, True)])
def test_an_output_shape_too_long_by_a_stride_may_be_rejected(size, may_reject, output_padding):
    attributes = {"strides": [2], "output_shape": [size], "output_padding": [output_padding]}
    model, feeds = make_node_model("ConvTranspose", [make_image([1, 2]), make_image([1])], 22, 1, attributes)
    [y] = evaluate_model(model, feeds).outputs
    assert bool(y.undefined_flags is not None and (y.undefined_flags & ILLEGAL).any()) == may_reject


@pytest.mark.parametrize(
    ("mode", "pads", "is_unspecified"), [("reflect", [2, 0], False), ("reflect", [3, 0], True), ("wrap", [4, 0], False)]
)
def test_pad_reflects_only_once(mode, pads, is_unspecified):
    assert run_node("Pad", f32([1, 2, 3]), pads, mode=mode).undefined_flags.any() == is_unspecified

import itertools

import ml_dtypes
import numpy as np
import pytest

from one_node import f32, make_image, run_node
from onnx_cases.oracle import windows


def convolve_directly(x, w, bias, group, strides, dilations, pads, order=1):
    """Convolve `x` with `w`, adding one product at a time in their dtype."""
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    rows = zip(x.shape[2:], w.shape[2:], strides, dilations, strict=True)
    sizes = [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in rows]
    y = np.zeros((len(x), len(w), *sizes), x.dtype) + bias.reshape(-1, *[1] * rank)
    for m, c, *tap in list(np.ndindex(w.shape))[::order]:
        rows = zip(tap, dilations, strides, sizes, strict=True)
        window = [slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in rows]
        y[:, m] += x[:, m // (len(w) // group) * w.shape[1] + c, *window] * w[m, c, *tap]
    return y


def sample_operands(seed, dtype):
    rng = np.random.default_rng(seed)
    rank, group = rng.integers(1, 4, 2).tolist()
    x = rng.normal(size=(2, 2 * group, *rng.integers(5, 8, rank)))
    w = rng.normal(size=(2 * group, 2, *rng.integers(1, 4, rank)))
    attributes = {
        "group": group,
        "strides": rng.integers(1, 4, rank).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "pads": rng.integers(0, 4, 2 * rank).tolist(),
    }
    return [a.astype(dtype) for a in (x, w, rng.normal(size=len(w)))], attributes


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("seed", range(6))
def test_every_summation_order_is_within_the_interval(seed, dtype):
    operands, attributes = sample_operands(seed, dtype)
    y = run_node("Conv", *operands, **attributes)
    assert y.encloses_values(convolve_directly(*operands, **attributes))
    assert y.encloses_values(convolve_directly(*operands, **attributes, order=-1))


@pytest.mark.parametrize("narrow_dtype", [np.float16, ml_dtypes.bfloat16])
def test_lower_precision_operands_are_outside_the_interval(narrow_dtype):
    operands, attributes = sample_operands(0, np.float32)
    rounded = [a.astype(narrow_dtype).astype(np.float32) for a in operands]
    assert (
        run_node("Conv", *operands, **attributes).accepts_values(convolve_directly(*rounded, **attributes)).mean() < 0.2
    )


def test_a_large_input_is_unfolded_in_chunks(monkeypatch):
    operands, attributes = sample_operands(1, np.float64)
    monkeypatch.setattr(windows, "_MAX_UNFOLDED_SIZE", 1)
    assert run_node("Conv", *operands, **attributes).encloses_values(convolve_directly(*operands, **attributes))


@pytest.mark.parametrize(
    ("auto_pad", "attributes", "expected"),
    [
        ("SAME_UPPER", {}, [21, 32, 43, 4]),
        ("SAME_LOWER", {}, [10, 21, 32, 43]),
        ("VALID", {}, [21, 32, 43]),
        ("SAME_UPPER", {"dilations": [2]}, [20, 31, 42, 3]),
        ("SAME_LOWER", {"strides": [3]}, [10, 43]),
        ("SAME_LOWER", {"strides": [4]}, [21]),
    ],
)
def test_auto_pad(auto_pad, attributes, expected):
    y = run_node("Conv", make_image([1, 2, 3, 4]), make_image([1, 10]), auto_pad=auto_pad, **attributes)
    assert y.value.ravel().tolist() == expected


def test_an_infinite_weight_over_padding_is_unspecified():
    y = run_node("Conv", make_image([1, 2]), make_image([np.inf, 1]), pads=[1, 1])
    assert y.undefined_flags.ravel().tolist() == [True, False, False]
    assert y.value.ravel()[1:].tolist() == [np.inf, np.inf]


def test_a_kernel_larger_than_the_input_gives_an_unknown_output():
    assert run_node("Conv", make_image([1, 2]), make_image([1, 1, 1])).is_unknown


@pytest.mark.parametrize("seed", range(6))
def test_conv_transpose_is_the_adjoint_of_conv(seed):
    (x, w, bias), attributes = sample_operands(seed, np.float64)
    y = convolve_directly(x, w, bias * 0, **attributes)
    cotangent = np.random.default_rng(seed).normal(size=y.shape)
    unpadded = run_node("ConvTranspose", cotangent, w, **attributes).value
    output_padding = np.subtract(x.shape[2:], unpadded.shape[2:]).tolist()
    adjoint = run_node("ConvTranspose", cotangent, w, output_padding=output_padding, **attributes).value
    assert np.vdot(adjoint, x) == pytest.approx(np.vdot(cotangent, y))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [1, 10, 102, 20, 200]),
        ({"output_shape": [4]}, [10, 102, 20, 200]),
        ({"output_shape": [6]}, [1, 10, 102, 20, 200, 0]),
        ({"auto_pad": "SAME_UPPER"}, [1, 10, 102, 20]),
        ({"auto_pad": "SAME_LOWER"}, [10, 102, 20, 200]),
        ({"pads": [2, 1], "output_padding": [1]}, [102, 20, 200]),
    ],
)
def test_conv_transpose_crops(attributes, expected):
    y = run_node("ConvTranspose", make_image([1, 2]), make_image([1, 10, 100]), strides=[2], **attributes)
    assert y.value.ravel().tolist() == expected
    assert not y.undefined_flags.any()


@pytest.mark.parametrize(("opset", "size"), [(10, 4), (22, 7)])
def test_conv_transpose_with_ambiguous_padding_is_unspecified(opset, size):
    operands = make_image([1, 2]), make_image([1, 10, 100])
    assert run_node("ConvTranspose", *operands, strides=[2], output_shape=[size], opset=opset).undefined_flags.all()


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_col2im_adds_blocks_that_overlap(dtype):
    blocks = np.arange(8 * 6, dtype=dtype).reshape(1, 8, 6)
    expected = np.zeros((2, 4, 5), dtype)
    for tap, block in itertools.product(range(8), range(6)):
        (a, b, c), (_, j, k) = np.unravel_index(tap, (2, 2, 2)), np.unravel_index(block, (1, 2, 3))
        expected[a, j + 2 * b, k + 2 * c] += blocks[0, tap, block]
    y = run_node("Col2Im", blocks, [2, 4, 5], [2, 2, 2], dilations=[1, 2, 2])
    np.testing.assert_array_equal(y.value[0, 0], expected)


@pytest.mark.parametrize("seed", range(3))
def test_deform_conv_with_no_offsets_is_conv(seed):
    (x, w, bias), attributes = sample_operands(seed, np.float32)
    expected = convolve_directly(x, w, bias, **attributes)
    offset = np.zeros((2, 2 * w[0, 0].size * (x.ndim - 2), *expected.shape[2:]), np.float32)
    y = run_node("DeformConv", x, w, offset, bias, offset_group=2, **attributes)
    assert y.encloses_values(expected)
    assert y.accepts_values(expected + 0.01).mean() < 0.1


def test_deform_conv_interpolates_with_zero_padding():
    offset_y, offset_x = [[0.5, 0], [0.5, -2]], [[0, -0.25], [0, 0]]
    x, mask = make_image([[1, 2], [4, 8]]), make_image([[1, 2], [1, 1]])
    y = run_node("DeformConv", x, make_image([[1]]), f32([[offset_y, offset_x]]), None, mask)
    assert y.value[0, 0].tolist() == [[2.5, 3.5], [2, 0]]


def test_a_product_near_the_float64_maximum_has_a_rounding_tolerance():
    y = run_node("Conv", make_image([-1.7e308, 1e300], np.float64), make_image([0.7, 0.3], np.float64))
    assert y.accepts_values(np.nextafter(y.value, 0)).all()

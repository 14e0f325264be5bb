import numpy as np
import pytest

from one_node import make_image, run_node

ROW = make_image([-1, -5, -2, -4, -3])


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"pads": [1, 1]}, [-1, -1, -2, -2, -3, -3]),
        ({"strides": [2]}, [-1, -2]),
        ({"strides": [2], "ceil_mode": 1}, [-1, -2, -3]),
        ({"strides": [2], "ceil_mode": 1, "pads": [1, 1]}, [-1, -2, -3]),
        ({"strides": [3], "ceil_mode": 1, "pads": [0, 1]}, [-1, -3]),
        ({"dilations": [2], "auto_pad": "SAME_UPPER"}, [-5, -1, -4, -2, -4]),
        ({"strides": [2], "auto_pad": "SAME_LOWER"}, [-1, -2, -3]),
    ],
)
def test_max_pool(attributes, expected):
    y = run_node("MaxPool", ROW, kernel_shape=[2], **attributes)
    assert y.low.ravel().tolist() == y.high.ravel().tolist() == expected


@pytest.mark.parametrize(
    "attributes", [{"strides": [3], "pads": [0, 1], "opset": 12}, {"strides": [2], "auto_pad": "VALID"}]
)
def test_an_ambiguously_specified_shape_is_unknown(attributes):
    assert run_node("MaxPool", ROW, kernel_shape=[2], ceil_mode=1, **attributes).is_unknown


def test_nan_and_windows_of_only_padding_are_unspecified():
    y = run_node("MaxPool", make_image([1, 2, np.nan]), kernel_shape=[2], pads=[2, 0])
    assert y.undefined_flags.ravel().tolist() == [True, False, False, True]


@pytest.mark.parametrize(("order", "expected"), [(0, [3, 2, 6, 11]), (1, [1, 4, 6, 11])])
def test_indices_include_the_channel_offset_and_exclude_padding(order, expected):
    x = np.array([[[[1, 0, 7], [5, 2, 3]], [[9, 0, 1], [2, 3, 4]]]], np.int8)
    attributes = {"kernel_shape": [2, 2], "strides": [1, 2], "pads": [0, 1, 0, 0]}
    _, indices = run_node("MaxPool", x, storage_order=order, outputs=2, **attributes)
    assert indices.low.ravel().tolist() == indices.high.ravel().tolist() == expected


def test_either_of_two_equal_elements_may_be_chosen():
    _, indices = run_node("MaxPool", make_image([0, 3, 3, 1]), kernel_shape=[4], outputs=2)
    assert [indices.encloses_values([[[i]]]) for i in range(4)] == [False, True, True, False]


@pytest.mark.parametrize(("include_pad", "expected"), [(0, [3, 8, 12]), (1, [2, 8, 6])])
def test_average_pool_does_not_count_positions_beyond_the_padding(include_pad, expected):
    attributes = {"kernel_shape": [3], "strides": [3], "pads": [1, 1], "ceil_mode": 1}
    y = run_node("AveragePool", make_image([2, 4, 6, 8, 10, 12]), count_include_pad=include_pad, **attributes)
    assert y.value.ravel().tolist() == expected
    assert not y.accepts_values(make_image([*expected[:2], 4]))[0, 0, 2]


def extract_windows(x):
    view = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    return list(np.moveaxis(view.reshape(*view.shape[:4], 9), -1, 0))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_average_pool_in_any_order_is_within_the_interval(dtype):
    x = np.random.default_rng(0).normal(3, 2, (2, 3, 9, 9)).astype(dtype)
    y, terms = run_node("AveragePool", x, kernel_shape=[3, 3]), extract_windows(x)
    assert y.encloses_values(sum(terms) / dtype(9))
    assert y.encloses_values(sum(term * dtype(1 / 9) for term in terms[::-1]))
    assert y.accepts_values(sum(terms[1:]) / dtype(8)).mean() < 0.2


@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_lp_pool(dtype, p):
    x = np.random.default_rng(p).normal(size=(1, 3, 8, 8)).astype(dtype)
    y, terms = run_node("LpPool", x, kernel_shape=[3, 3], p=p), extract_windows(x)
    norm = sum(abs(term) ** dtype(p) for term in terms) ** dtype(1 / p)
    assert y.encloses_values(norm)
    assert not y.accepts_values(norm * (1 + 200 * np.finfo(dtype).eps)).any()


@pytest.mark.parametrize(
    ("op_type", "expected"), [("GlobalMaxPool", 4), ("GlobalAveragePool", 0.25), ("GlobalLpPool", 5)]
)
def test_global_pools(op_type, expected):
    assert run_node(op_type, make_image([[-3, 0], [0, 4]])).value.tolist() == [[[[expected]]]]


def test_max_unpool_indices_refer_to_output_shape():
    y = run_node("MaxUnpool", make_image([7, 9]), [[[1, 4]]], [1, 1, 5], kernel_shape=[2], strides=[2])
    assert y.low.ravel().tolist() == y.high.ravel().tolist() == [0, 7, 0, 0, 9]


def test_max_unpool_accepts_either_element_for_a_duplicate_index():
    y = run_node("MaxUnpool", make_image([7, 9]), [[[1, 1]]], kernel_shape=[2])
    assert y.encloses_values(make_image([0, 7, 0])) and y.encloses_values(make_image([0, 9, 0]))
    assert not y.encloses_values(make_image([0, 16, 0]))


def test_a_norm_whose_powers_exceed_the_float64_range_is_accepted():
    for size in 1e300, 1e-300:
        assert run_node("GlobalLpPool", make_image([size, 0], np.float64), p=3).accepts_values([[[size]]]).all()

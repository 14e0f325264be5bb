import numpy as np
import pytest

from one_node import f32, run_node

RAMP = f32([0, 10, 20, 30])


def run_resize(x, *, scales=None, sizes=None, roi=None, transformation="half_pixel", **attributes):
    roi, scales = (None if values is None else f32(values) for values in (roi, scales))
    return run_node("Resize", x, roi, scales, sizes, coordinate_transformation_mode=transformation, **attributes)


@pytest.mark.parametrize(
    ("transformation", "size", "expected"),
    [
        ("half_pixel", {"sizes": [2]}, [5, 25]),
        ("half_pixel", {"sizes": [1]}, [15]),
        ("half_pixel", {"scales": [0.625]}, [3, 19]),
        ("half_pixel_symmetric", {"scales": [0.625]}, [7, 23]),
        ("pytorch_half_pixel", {"sizes": [1]}, [0]),
        ("align_corners", {"sizes": [3]}, [0, 15, 30]),
        ("asymmetric", {"sizes": [5]}, [0, 8, 16, 24, 30]),
        ("tf_crop_and_resize", {"sizes": [4], "roi": [0.5, 1.5]}, [15, 25, -1, -1]),
        ("tf_crop_and_resize", {"sizes": [1], "roi": [0.5, 1]}, [22.5]),
    ],
)
def test_resizing_a_ramp_gives_the_transformed_coordinates(transformation, size, expected):
    y = run_resize(RAMP, mode="linear", transformation=transformation, extrapolation_value=-1.0, **size)
    assert y.encloses_values(f32(expected))
    assert not y.accepts_values(f32(expected) + 1e-4).any()


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("round_prefer_floor", [0, 0, 10, 10]),
        ("round_prefer_ceil", [0, 10, 10, 10]),
        ("floor", [0, 0, 10, 10]),
        ("ceil", [0, 10, 10, 10]),
    ],
)
def test_an_exact_tie_has_one_expected_value(mode, expected):
    y = run_resize(RAMP[:2], scales=[2], transformation="asymmetric", nearest_mode=mode)
    assert y.low.tolist() == y.high.tolist() == expected


def test_a_tie_that_is_inexact_in_float32_accepts_both_neighbors():
    y = run_resize(np.arange(20), sizes=[6], nearest_mode="round_prefer_ceil")
    assert y.value.tolist() == y.high.tolist() == [1, 5, 8, 11, 15, 18]
    assert y.low.tolist() == [1, 4, 8, 11, 14, 18]


def test_an_excluded_nearest_element_is_unspecified():
    y = run_resize(RAMP[:2], scales=[2], transformation="asymmetric", nearest_mode="ceil", exclude_outside=1)
    assert y.undefined_flags.tolist() == [False, False, False, True]


def test_nearest_mode_supports_strings():
    assert run_resize(np.array(["a", "b"], object), scales=[2]).value.tolist() == list("aabb")


@pytest.mark.parametrize(("excluded", "first"), [(0, 16 * 137 / 128), (1, 16 * 111 / 102)])
def test_cubic_at_the_edge(excluded, first):
    # With a = -0.5, the weights at 1/4, 3/4, 5/4 and 7/4 are 111, 29, -9 and -3 in 128.
    x = f32([16, 0, 0, 0])
    y = run_resize(x, scales=[2], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=excluded)
    assert y.value[0] == pytest.approx(first)
    assert y.value[3] == -16 * 9 / 128


@pytest.mark.parametrize(("excluded", "expected"), [(0, [4, 0]), (1, [24 / 7, 0])])
def test_antialias_stretches_the_filter(excluded, expected):
    y = run_resize(f32([8, 0, 0, 0]), sizes=[2], mode="linear", antialias=1, exclude_outside=excluded)
    assert y.value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("policy", "shape"), [("stretch", (3, 2, 8)), ("not_larger", (3, 2, 3)), ("not_smaller", (3, 5, 8))]
)
def test_keep_aspect_ratio_policy(policy, shape):
    x = np.zeros((3, 4, 6), np.float32)
    assert run_resize(x, sizes=[8, 2], axes=[-1, 1], keep_aspect_ratio_policy=policy).value.shape == shape


def test_a_length_that_depends_on_rounding_is_unknown():
    assert run_resize(np.zeros(10, np.float32), scales=[0.7]).is_unknown


def test_an_axis_that_keeps_its_length_may_be_copied():
    y = run_resize(RAMP, scales=[1.125], mode="linear", transformation="asymmetric")
    assert y.encloses_values(RAMP) and y.encloses_values(RAMP / f32(1.125))


def test_integers_may_be_rounded_either_way():
    y = run_resize(np.array([0, 255], np.uint8), scales=[2], mode="linear")
    assert (y.low[1], y.high[1]) == (63, 64)
    assert y.encloses_values([0, 63, 192, 255])


def test_only_the_neighbors_of_an_infinity_are_undefined():
    y = run_resize(f32([np.inf, 1, 2, 3]), scales=[2], mode="linear")
    assert y.undefined_flags.tolist() == [True] * 3 + [False] * 5


def resize_bilinear(x, sizes, order):
    """Resize `x` with float32 coordinates, computing a + (b - a) * t in the dtype of `x`."""
    for axis in order:
        size = x.shape[axis]
        coordinates = (np.arange(sizes[axis], dtype=np.float32) + 0.5) * f32(size / sizes[axis]) - 0.5
        coordinates = coordinates.clip(0, size - 1)
        first = coordinates.astype(int)
        a, b = x.take(first, axis), x.take(np.minimum(first + 1, size - 1), axis)
        x = a + (b - a) * np.expand_dims(coordinates - first.astype(np.float32), 1 - axis).astype(x.dtype)
    return x


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("sizes", [(50, 701), (11, 97)])
def test_either_axis_order_is_within_the_interval(sizes, dtype):
    x = np.random.default_rng(0).normal(size=(23, 300)).astype(dtype)
    y = run_resize(x, sizes=sizes, mode="linear")
    assert y.encloses_values(resize_bilinear(x, sizes, (0, 1))) and y.encloses_values(resize_bilinear(x, sizes, (1, 0)))
    assert (
        y.accepts_values(run_resize(x, sizes=sizes, mode="linear", transformation="align_corners").value).mean() < 0.2
    )


def test_float16_arithmetic_is_outside_the_float32_interval():
    x = np.random.default_rng(0).normal(size=(9, 9)).astype(np.float32)
    low_precision = resize_bilinear(x.astype(np.float16), (20, 20), (0, 1))
    assert run_resize(x, sizes=[20, 20], mode="linear").accepts_values(low_precision).mean() < 0.1


def test_versions_before_11_use_asymmetric_coordinates():
    x = RAMP[:2]
    assert run_node("Upsample", x, scales=[3.0], opset=7).low.tolist() == [0, 0, 0, 10, 10, 10]
    assert run_node("Resize", x, f32([2]), mode="linear", opset=10).value.tolist() == [0, 5, 10, 10]


def test_versions_before_11_may_use_the_ratio_of_the_lengths():
    y = run_node("Upsample", RAMP[:2], f32([2.25]), mode="linear", opset=9)
    assert y.encloses_values(f32([0, 5, 10, 10])) and y.encloses_values(f32([0, 40 / 9, 80 / 9, 10]))


def test_a_float16_roi_may_be_computed_in_float16():
    start, end = roi = np.float16([0.1, 0.95])
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    y = run_node("Resize", RAMP, roi, None, [2], **attributes)
    assert y.encloses_values(f32([start, float(start) + float(end - start)]) * 30)

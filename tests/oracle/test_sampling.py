"""GridSample, AffineGrid, RoiAlign and MaxRoiPool."""

import numpy as np
import pytest

from one_node import f32, make_image, run_node

ROW = make_image([10, 20, 30, 40])
RAMP_IMAGE = make_image(np.add.outer(10 * np.arange(6), np.arange(8)))


def run_grid_sample(x, points, **attributes):
    return run_node("GridSample", x, f32(points).reshape(1, -1, 1), **attributes)


@pytest.mark.parametrize(
    ("padding_mode", "align_corners", "expected"),
    [
        ("zeros", 0, [0, 5, 25, 0]),
        ("border", 0, [10, 10, 25, 40]),
        ("reflection", 0, [15, 10, 25, 25]),
        ("zeros", 1, [2.5, 10, 25, 0]),
        ("reflection", 1, [17.5, 10, 25, 25]),
    ],
)
def test_linear_sampling_applies_padding_mode_and_align_corners(padding_mode, align_corners, expected):
    y = run_grid_sample(ROW, [-1.5, -1, 0, 6], padding_mode=padding_mode, align_corners=align_corners)
    assert y.encloses_values(make_image(expected))
    assert not y.accepts_values(make_image(expected) + 1e-3).any()


def test_nearest_takes_the_even_pixel_at_a_tie():
    y = run_grid_sample(ROW, [-1, -0.5, 0, 0.5, 1], mode="nearest")
    assert y.low.ravel().tolist() == y.high.ravel().tolist() == [10, 10, 30, 30, 0]


def test_cubic_sampling_uses_the_pytorch_coefficient():
    # With a = -0.75, the weights at distances of 1/2 and 3/2 are 19 and -3 in 32.
    assert run_grid_sample(make_image([32, 64, 0, 0]), [0], mode="cubic").value.item() == 2 * 19 - 3


def test_a_nonfinite_coordinate_is_unspecified():
    assert run_grid_sample(ROW, [np.nan, 0, np.inf]).undefined_flags.ravel().tolist() == [True, False, True]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_coordinates_computed_in_the_input_dtype_are_within_the_interval(dtype):
    rng = np.random.default_rng(0)
    x, grid = rng.normal(size=(7, 11)).astype(dtype), rng.uniform(-0.8, 0.8, (500, 2)).astype(dtype)
    coordinates = ((grid + 1) * np.array([11, 7], dtype) - 1) / 2
    (j, i), (u, v) = coordinates.astype(int).T, (coordinates % 1).T
    upper, lower = (x[k, j] * (1 - u) + x[k, j + 1] * u for k in (i, i + 1))
    y = run_node("GridSample", make_image(x, dtype), grid[None, None])
    assert y.encloses_values((upper * (1 - v) + lower * v)[None, None, None])
    assert y.accepts_values(upper[None, None, None]).mean() < 0.3


@pytest.mark.parametrize(("align_corners", "extent"), [(0, 0.5), (1, 1)])
def test_affine_grid(align_corners, extent):
    y = run_node("AffineGrid", f32([[[2, 0, 1], [0, -1, 0]]]), [1, 1, 2, 2], align_corners=align_corners)
    expected = [[[[1 + 2 * x, -y] for x in (-extent, extent)] for y in (-extent, extent)]]
    assert y.value.tolist() == expected


@pytest.mark.parametrize(("opset", "shift"), [(10, 0), (16, 5.5)])
@pytest.mark.parametrize("sampling_ratio", [0, 3])
def test_roi_align_averages_a_ramp_to_the_center_of_each_bin(opset, shift, sampling_ratio):
    rois = f32([[2, 2, 14, 6], [4, 4, 8, 10]])
    attributes = {"output_width": 2, "spatial_scale": 0.5, "sampling_ratio": sampling_ratio}
    y = run_node("RoiAlign", RAMP_IMAGE, rois, [0, 0], opset=opset, **attributes)
    expected = f32([22.5, 25.5, 37.5, 38.5]).reshape(2, 1, 1, 2) - shift
    assert y.encloses_values(expected)
    assert not y.accepts_values(expected + 1e-3).any()


def test_roi_align_accepts_both_interpretations_of_max_mode():
    y = run_node("RoiAlign", RAMP_IMAGE, f32([[1, 1, 3, 3]]), [0], mode="max", sampling_ratio=1)
    assert y.encloses_values(make_image([[16.5]])) and y.encloses_values(make_image([[22 / 4]]))
    assert not y.encloses_values(make_image([[22]]))


def test_roi_align_outside_the_image_is_unspecified():
    y = run_node("RoiAlign", RAMP_IMAGE, f32([[0, 0, 24, 4]]), [0], output_width=3)
    assert y.undefined_flags.ravel().tolist() == [False, True, True]


def test_max_roi_pool():
    y = run_node("MaxRoiPool", -RAMP_IMAGE, f32([[0, 2, 4, 10, 8]]), pooled_shape=[2, 2], spatial_scale=0.5)
    assert y.low.tolist() == y.high.tolist() == [[[[-21, -23], [-31, -33]]]]

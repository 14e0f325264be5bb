import numpy as np
import pytest

from one_node import f32, run_node

# Box 1 has swapped corners, and an overlap of 1/2 with box 0 and of 1/3 with box 2.
BOXES = f32([[[0, 0, 1, 2], [1, 4, 0, 0], [0, 3, 1, 6]]])
SCORES = f32([[[0.9, 0.8, 0.7]]])


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ((), []),
        ((9,), [0, 2]),
        ((9, f32(0.5)), [0, 1, 2]),
        ((9, f32(0.49)), [0, 2]),
        ((2, f32(0.5)), [0, 1]),
        ((2**63 - 1, f32(0.5), f32(0.75)), [0, 1]),
    ],
)
def test_non_max_suppression_applies_its_limits_and_thresholds(limits, expected):
    y = run_node("NonMaxSuppression", BOXES, SCORES, *limits)
    assert y.value.shape == (len(expected), 3) and y.value[:, 2].tolist() == expected


def test_rows_are_ordered_by_class_and_center_point_boxes_are_supported():
    boxes, scores = f32([[[0, 0, 2, 2], [1.5, 0, 2, 2]]]), f32([[[1, 2], [4, 3]]])
    y = run_node("NonMaxSuppression", boxes, scores, 9, f32(0.1), center_point_box=1)
    assert y.value.tolist() == [[0, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("inputs", [(BOXES, f32([[[1, 1, 0]]]), 9), (BOXES * np.float32(0.1), SCORES, 9, f32(0.5))])
def test_tied_scores_and_near_threshold_overlaps_give_an_unknown_output(inputs):
    assert run_node("NonMaxSuppression", *inputs).is_unknown


def test_a_score_equal_to_the_threshold_is_kept():
    y = run_node("NonMaxSuppression", BOXES, SCORES, 9, f32(1), f32(0.8))
    assert y.encloses_values([[0, 0, 0], [0, 0, 1]])


def decode_image(content, **attributes):
    return run_node("ImageDecoder", np.frombuffer(content, np.uint8), **attributes)


def test_image_decoder_supports_each_pixel_format():
    image = b"P6 2 1 255\n" + bytes([1, 2, 3, 50, 50, 50])
    assert decode_image(image).high.tolist() == [[[1, 2, 3], [50, 50, 50]]]
    assert decode_image(image, pixel_format="BGR").low.tolist() == [[[3, 2, 1], [50, 50, 50]]]
    gray = decode_image(image, pixel_format="Grayscale")
    assert (gray.low.tolist(), gray.high.tolist()) == ([[[1], [50]]], [[[3], [50]]])
    assert decode_image(b"no image").is_unknown

"""ImageDecoder and NonMaxSuppression."""

import io
from collections.abc import Iterator

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError, UndeterminedValueError
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import UNSPECIFIED, UNSTABLE, IntervalTensor
from onnx_cases.oracle.registry import Scope, op
from onnx_cases.oracle.values import make_interval

_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
# Lossy decoders may differ by 1 in each component, which the conversion to RGB amplifies.
_LOSSY_ERROR = 4
_BOX_ERROR = 16 * 2.0**-24


@op("ImageDecoder")
def image_decoder(stream: Array, *, pixel_format: str) -> IntervalTensor:
    from PIL import Image

    if pixel_format not in ("RGB", "BGR", "Grayscale"):
        raise UndefinedBehaviorError(f"pixel_format {pixel_format!r} is invalid")
    try:
        with Image.open(io.BytesIO(stream.tobytes()), formats=_FORMATS) as image:
            check_size((image.height, image.width, 3), dtypes.UINT8)
            colors = np.array(image.convert("RGB"))
            gray = np.array(image.convert("L"))[..., None]
    except OSError, SyntaxError, ValueError, Image.DecompressionBombError:
        # The result is "an empty matrix", whose shape is unspecified.
        raise UndeterminedValueError(UNSPECIFIED) from None
    value = low = high = colors[..., ::-1] if pixel_format == "BGR" else colors
    if pixel_format == "Grayscale":
        # ONNX does not specify the weights of the colour channels.
        value, low, high = gray, colors.min(-1, keepdims=True), colors.max(-1, keepdims=True)
    if image.format in ("JPEG", "JPEG2000", "WEBP"):
        low = np.maximum(low, _LOSSY_ERROR) - _LOSSY_ERROR
        high = np.minimum(high, 255 - _LOSSY_ERROR) + _LOSSY_ERROR
    # The handling of transparency, and of more than 8 bits, is unspecified.
    is_specified = image.mode in ("1", "L", "P", "RGB") and not image.has_transparency_data
    return IntegerInterval(dtypes.UINT8, value, low, high).mark_undefined(not is_specified)


def _compute_overlaps(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Return the intersection sides, intersection area and union area of box 0 with each box."""
    sides = np.minimum(high, high[0]) - np.maximum(low, low[0])
    intersection, areas = np.maximum(sides, 0).prod(-1), (high - low).prod(-1)
    return sides, intersection, areas + areas[0] - intersection


def _is_near_threshold(low: Array, high: Array, threshold: float) -> bool:
    """Return whether rounding error determines if box 0 suppresses another box at `threshold`."""
    sides, intersection, union = _compute_overlaps(low, high)
    margin = _BOX_ERROR * np.maximum(np.abs(low), np.abs(high)).max(-1)
    margin, half_perimeters = np.maximum(margin, margin[0]), (high - low).sum(-1)
    excess = intersection - threshold * union
    is_close = (np.abs(excess) <= margin * (half_perimeters + half_perimeters[0])) & (sides.min(-1) > -margin)
    # Arithmetic on a coarse grid is exact, and ONNX specifies that an exact tie is kept.
    corners = np.concatenate([low, high], -1)
    is_exact = ((corners * 8 % 1 == 0) & (np.abs(corners) <= 128)).all(-1)
    return bool((is_close & ~(is_exact & is_exact[0] & (excess == 0)))[1:].any())


def _select_boxes(
    low: Array, high: Array, scores: Array, candidates: Array, max_count: int, threshold: float, tracks_bounds: bool
) -> Iterator[int]:
    """Yield up to `max_count` of `candidates`, which are sorted by descending score."""
    for _ in range(min(max_count, len(candidates))):
        check_deadline()
        if not len(candidates):
            return
        if tracks_bounds and len(candidates) > 1 and scores[candidates[0]] == scores[candidates[1]]:
            raise UndeterminedValueError(UNSPECIFIED)
        if tracks_bounds and _is_near_threshold(low[candidates], high[candidates], threshold):
            raise UndeterminedValueError(UNSTABLE)
        yield candidates[0]
        _, intersection, union = _compute_overlaps(low[candidates], high[candidates])
        candidates = candidates[1:][~((intersection / union).astype(np.float32) > threshold)[1:]]


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Array, scores: Array, max_count: int | None = None, iou_limit: float | None = None,
    min_score: float | None = None, *, center_point_box: int, scope: Scope,
) -> IntervalTensor:  # fmt: skip
    """Rows are ordered as in ONNX's examples: by batch entry, class and descending score."""
    iou_limit, first, second = iou_limit or 0, boxes[..., :2], boxes[..., 2:]
    if not 0 <= iou_limit <= 1 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise UndefinedBehaviorError("iou_threshold is not in [0, 1], or the boxes and scores shapes do not match")
    low, high = np.minimum(first, second), np.maximum(first, second)
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    has_valid_boxes = (np.abs(boxes) < 2.0**60).all() and (low <= high).all()
    if scope.tracks_bounds and (np.isnan(scores).any() or not has_valid_boxes):
        raise UndeterminedValueError(UNSPECIFIED)
    rows: list[tuple[int, int, int]] = []
    for batch_index, class_index in np.ndindex(scores.shape[:2]):
        class_scores = scores[batch_index, class_index]
        order = np.argsort(-class_scores, kind="stable")
        # The specification removes only a score that is "less than score_threshold".
        order = order if min_score is None else order[class_scores[order] >= min_score]
        selected = _select_boxes(
            low[batch_index], high[batch_index], class_scores, order, max_count or 0, iou_limit, scope.tracks_bounds
        )
        rows += ((batch_index, class_index, box) for box in selected)
    return make_interval(np.array(rows, np.int64).reshape(-1, 3))

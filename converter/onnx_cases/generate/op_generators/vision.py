"""ImageDecoder and NonMaxSuppression."""

import io
from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require


@generates("ImageDecoder", cases=15)
def image_decoder(n: Node) -> Sequence[Value]:
    """Use only uncompressed formats, since compressed bytes differ between libraries."""
    from PIL import Image

    require(not n.supplied)
    shape, stream = (n.draw_size(), n.draw_size(), *n.pick((), (3,), (3,))), io.BytesIO()
    pixels = values.draw_indices(n, int(np.prod(shape)), 256).astype(np.uint8).reshape(shape)
    Image.fromarray(pixels).save(stream, n.pick("BMP", "PPM", "TIFF"))
    encoded = n.g.make_value(np.frombuffer(stream.getvalue(), np.uint8), p_constant=0.1)
    return n(encoded, pixel_format=n.pick(None, "RGB", "BGR", "Grayscale"))


def _draw_boxes(n: Node, is_centered: int | None) -> Value:
    """Draw overlapping boxes. Integer coordinates make them touch, coincide and tie in IoU."""
    shape = n.pick(1, 1, 2, 3), n.pick(0, *[n.draw_size()] * 30), 2, 2
    numbers = values.draw_uniform(n, int(np.prod(shape))).reshape(shape) * 4
    numbers = np.floor(numbers) if n.draw_bool(0.4) else numbers
    origins, sides = numbers[:, :, 0] - n.pick(0, 2), numbers[:, :, 1] + n.pick(0, 1, 1)
    boxes = np.stack([origins, sides if is_centered else origins + sides], 2)
    if not is_centered and n.draw_bool(0.3):
        is_flipped = values.draw_indices(n, origins.size, 2).reshape(*shape[:2], 1, 2) == 1
        boxes = np.where(is_flipped, boxes[:, :, ::-1], boxes)
    scaled = boxes.reshape(*shape[:2], 4) * n.pick(0.125, 1, 8)
    return n.g.make_value(scaled, dtypes.FLOAT32, n.constant_probabilities[0])


@generates("NonMaxSuppression", cases=150)
def non_max_suppression(n: Node) -> Sequence[Value]:
    is_centered = n.draw_flag()
    boxes = n.supplied or _draw_boxes(n, is_centered)
    require(boxes.rank == 3 and boxes.shape[2] == 4)
    (batch, count, _), classes = boxes.shape, n.pick(1, 1, 2, 3)
    # ONNX does not order equal scores.
    ranks = np.array([n.permute(range(count)) for _ in range(batch * classes)])
    scores = (ranks.reshape(batch, classes, count) + 1) / max(count, 1) - n.pick(0, 0, 0.5, 2)
    shape = n.pick((), (1,))
    max_boxes, iou_threshold, score_threshold = (
        None if value is None else np.full(shape, value)
        for value in (
            n.pick(None, 0, *[1, 2, 5, count, 1000, 2**31, 2**63 - 1] * 3),
            n.pick(None, 0.0, 0.1, 0.25, 0.3, 0.5, 0.5, 0.7, 1.0),
            n.pick(None, None, -np.inf, 0.001, 0.001, 0.4321, -0.2345, 0.5),
        )
    )
    return n(
        boxes, n.g.make_value(scores, dtypes.FLOAT32, n.constant_probabilities[0]),
        center_point_box=is_centered, max_output_boxes_per_class=max_boxes,
        iou_threshold=iou_threshold, score_threshold=score_threshold,
    )  # fmt: skip

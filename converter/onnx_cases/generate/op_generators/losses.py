"""Loss operators."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require


@generates("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", cases=80)
def generate_loss(n: Node) -> Sequence[Value]:
    x = n.draw_input(2, 5)
    classes, shape = x.shape[1], (x.shape[0], *x.shape[2:])
    require(classes)
    labels = values.draw_indices(n, math.prod(shape), classes)
    ignore_index = n.pick(None, None, None, 0, classes - 1, classes, -1, -100)
    if ignore_index is not None:
        labels = np.where(values.draw_uniform(n, labels.size) < n.pick(0.2, 0.5), ignore_index, labels)
    return n(
        x, n.g.make_value(labels.reshape(shape), n.resolve_type("Tind"), p_constant=0.3),
        n.draw_optional(n.draw_tensor([classes], low=0)), ignore_index=ignore_index,
        reduction=n.pick(None, "none", "none", "sum", "mean"),
        outputs=n.pick(1, 2) if n.op_type == "SoftmaxCrossEntropyLoss" else 1,
    )  # fmt: skip

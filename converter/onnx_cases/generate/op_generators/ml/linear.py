"""Linear models and support vector machines."""

from collections.abc import Sequence
from typing import Any

from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.ml.attributes import (
    draw_class_count,
    draw_labels,
    draw_later_batches,
    draw_post_transform,
    draw_row_count,
    draw_weights,
)
from onnx_cases.generate.operand import Value


def _draw_features(n: Node, is_small: bool) -> Value:
    """With `is_small`, the values are within the range in which a kernel or a post transform is not saturated."""
    shape = (draw_row_count(n), n.pick(n.draw_size(), n.draw_size(), n.pick(1, 129)))
    x = n.draw_input(shape=shape, low=-2, high=2) if is_small else n.draw_input(shape=shape)
    draw_later_batches(n, x)
    return x


def _draw_affine(n: Node, row_count: int) -> tuple[Value, dict[str, Any]]:
    """Draw the operand and the attributes of a linear model with `row_count` scores."""
    post_transform = draw_post_transform(n)
    x = _draw_features(n, post_transform == "PROBIT" or n.draw_bool())
    if post_transform == "PROBIT":
        coefficients, intercepts = draw_weights(n, row_count * x.shape[1], 0.24 / x.shape[1]), [0.5] * row_count
    else:
        coefficients, intercepts = draw_weights(n, row_count * x.shape[1]), draw_weights(n, row_count, 2)
    return x, {
        "coefficients": coefficients,
        # ONNX's shape inference takes a classifier's score count from its intercepts.
        "intercepts": n.draw_optional(intercepts, 0.8 if n.has_parameter("targets") else 1),
        "post_transform": post_transform,
    }


@generates("ai.onnx.ml.LinearRegressor", cases=100)
def linear_regressor(n: Node) -> Sequence[Value]:
    target_count = n.pick(1, 1, 2, 3, 17)
    x, attributes = _draw_affine(n, target_count)
    return n(x, targets=n.draw_optional(1) if target_count == 1 else target_count, **attributes)


@generates("ai.onnx.ml.LinearClassifier", cases=150)
def linear_classifier(n: Node) -> Sequence[Value]:
    class_count = draw_class_count(n)
    x, attributes = _draw_affine(n, n.pick(1, 2) if class_count == 2 else class_count)
    return n(x, multi_class=n.draw_flag(), outputs=2, **attributes, **draw_labels(n, class_count, "classlabels_ints"))


def _draw_kernel(n: Node, vector_count: int, feature_count: int) -> dict[str, Any]:
    kernel_type = n.pick(None, "LINEAR", "POLY", "POLY", "RBF", "RBF", "SIGMOID")
    parameters = [n.pick(0.1, 0.5, 1.0) / feature_count, n.pick(0.0, 1.0, -0.5), n.pick(0.0, 1.0, 2.0, 3.0, 3.0, 5.0)]
    return {
        "kernel_type": kernel_type,
        "kernel_params": n.draw_optional(parameters, 1 if kernel_type else 0.7),
        "support_vectors": draw_weights(n, vector_count * feature_count, 2) or None,
    }


@generates("ai.onnx.ml.SVMRegressor", cases=150)
def svm_regressor(n: Node) -> Sequence[Value]:
    x, vector_count = _draw_features(n, n.draw_bool(0.8)), n.pick(0, 1, 3, 8, 33)
    kernel = _draw_kernel(n, vector_count, x.shape[1])
    if not vector_count:
        kernel["kernel_type"] = "LINEAR"
    return n(
        x, n_supports=vector_count or n.draw_optional(0), coefficients=draw_weights(n, vector_count or x.shape[1]),
        rho=draw_weights(n, 1), one_class=n.draw_flag(), post_transform=draw_post_transform(n, 1), **kernel,
    )  # fmt: skip


@generates("ai.onnx.ml.SVMClassifier", cases=200)
def svm_classifier(n: Node) -> Sequence[Value]:
    x, class_count = _draw_features(n, n.draw_bool(0.8)), min(draw_class_count(n), 9)
    counts = [n.pick(1, 1, 2, 3, 9, 0 if index else 1) for index in range(class_count)] if n.draw_bool(0.85) else []
    attributes = _draw_kernel(n, sum(counts), x.shape[1]) | draw_labels(n, class_count, "classlabels_ints")
    pair_count = class_count * (class_count - 1) // 2
    if not counts:
        coefficients = draw_weights(n, class_count * x.shape[1])
        attributes |= {"kernel_type": "LINEAR", "coefficients": coefficients, "rho": draw_weights(n, 1)}
    else:
        coefficients = draw_weights(n, (class_count - 1) * sum(counts))
        attributes |= {"vectors_per_class": counts, "coefficients": coefficients, "rho": draw_weights(n, pair_count)}
    if counts and n.draw_bool(0.4):
        attributes |= {"prob_a": draw_weights(n, pair_count, n.pick(1, 5, 30)), "prob_b": draw_weights(n, pair_count)}
    return n(x, post_transform=draw_post_transform(n), outputs=2, **attributes)

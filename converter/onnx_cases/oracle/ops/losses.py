"""Losses, and the optimisers of ai.onnx.preview.training."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.oracle import accumulation, elementary_functions
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.ops.normalization import log_softmax
from onnx_cases.oracle.registry import op

_TRAINING_DOMAIN = "ai.onnx.preview.training"


@op("NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    x: FloatInterval, target: Array, weight: FloatInterval | None = None, *,
    ignore_index: int | None = None, reduction: str,
) -> FloatInterval:  # fmt: skip
    """The mean divides by the sum of the weights of the samples that are not ignored."""
    is_ignored = np.asarray(target.astype(np.int64) == ignore_index)
    classes = np.where(is_ignored, 0, target)
    if ((classes < 0) | (classes >= x.shape[1])).any() or reduction not in ("none", "sum", "mean"):
        raise UndefinedBehaviorError(f"a target is out of range, or reduction {reduction!r} is invalid")
    loss = -x.move_elements(lambda a: np.take_along_axis(a, classes[:, None], 1)[:, 0])
    weights = x.make_constant(np.ones(classes.shape)) if weight is None else weight[classes]
    loss = (loss if weight is None else loss * weights).replace_where(is_ignored, x.make_constant(0))
    if reduction == "none":
        return loss
    all_axes = range(loss.rank)
    if reduction == "sum":
        return accumulation.sum_over_axes(loss, all_axes).reshape(())
    total_weight = accumulation.sum_over_axes(weights.replace_where(is_ignored, x.make_constant(0)), all_axes)
    # Each term may be divided before the summation.
    mean = accumulation.accumulate_terms(loss, np.sum, loss.size, is_scaled=True) / total_weight.reshape(())
    return mean.mark_undefined(total_weight.value.item() == 0)


@op("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    scores: FloatInterval, labels: Array, weight: FloatInterval | None = None, *,
    ignore_index: int | None = None, reduction: str,
) -> tuple[FloatInterval, FloatInterval]:  # fmt: skip
    log_probabilities = log_softmax(scores, axis=1)
    loss = negative_log_likelihood_loss(
        log_probabilities, labels, weight, ignore_index=ignore_index, reduction=reduction
    )
    return loss, log_probabilities


def _update_parameters(
    tensors: Sequence[FloatInterval], group_count: int, update: Callable[..., Sequence[FloatInterval]]
) -> tuple[FloatInterval, ...]:
    """Apply `update` to each parameter. `tensors` is grouped: values, then gradients, etc."""
    count = len(tensors) // group_count
    updated = [update(*tensors[i::count]) for i in range(count)]
    return tuple(tensor for group in zip(*updated, strict=True) for tensor in group)


@op("Adagrad", domain=_TRAINING_DOMAIN)
def adagrad(
    rate: FloatInterval, step: int, *tensors: FloatInterval, decay_factor: float, epsilon: float,
    norm_coefficient: float,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    rate = rate / (rate.coerce_operand(step) * decay_factor + 1)

    def update_parameter(x: FloatInterval, gradient: FloatInterval, squares: FloatInterval) -> Sequence[FloatInterval]:
        gradient = x * norm_coefficient + gradient
        squares = squares + gradient.square()
        return x - gradient * rate / (squares.sqrt() + epsilon), squares

    return _update_parameters(tensors, 3, update_parameter)


@op("Adam", domain=_TRAINING_DOMAIN)
def adam(
    rate: FloatInterval, step: int, *tensors: FloatInterval, alpha: float, beta: float,
    epsilon: float, norm_coefficient: float, norm_coefficient_post: float,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    if step > 0:
        alpha_correction, beta_correction = (
            1 - elementary_functions.power(rate.make_constant(c), rate.make_constant(step)) for c in (alpha, beta)
        )
        rate = rate * beta_correction.sqrt() / alpha_correction

    def update_parameter(
        x: FloatInterval, gradient: FloatInterval, mean: FloatInterval, squares: FloatInterval
    ) -> Sequence[FloatInterval]:
        gradient = x * norm_coefficient + gradient
        mean = mean * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient.square() * (1 - beta)
        x = x - mean * rate / (squares.sqrt() + epsilon)
        return x * (1 - norm_coefficient_post), mean, squares

    return _update_parameters(tensors, 4, update_parameter)


@op("Momentum", domain=_TRAINING_DOMAIN)
def momentum(
    rate: FloatInterval, step: int, *tensors: FloatInterval, alpha: float, beta: float, mode: str,
    norm_coefficient: float,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    if mode not in ("standard", "nesterov"):
        raise UndefinedBehaviorError(f"mode {mode!r} is invalid")

    def update_parameter(x: FloatInterval, gradient: FloatInterval, velocity: FloatInterval) -> Sequence[FloatInterval]:
        gradient = x * norm_coefficient + gradient
        velocity = velocity * alpha + gradient * (beta if step > 0 else 1)
        return x - (velocity if mode == "standard" else gradient + velocity * alpha) * rate, velocity

    return _update_parameters(tensors, 3, update_parameter)

import math

import numpy as np
import pytest

from one_node import f32, run_node

LOG_PROBABILITIES, LABELS, WEIGHTS = (f32([[-1, -2], [-3, -np.inf], [-5, -6]]), [1, -100, 0], f32([1, 3]))
TRAINING = {"domain": "ai.onnx.preview.training", "opset": 1}


@pytest.mark.parametrize(
    ("reduction", "weights", "expected"),
    [("none", WEIGHTS, [6, 0, 5]), ("sum", WEIGHTS, 11), ("mean", WEIGHTS, 2.75), ("mean", None, 3.5)],
)
def test_an_ignored_sample_does_not_affect_the_loss(reduction, weights, expected):
    y = run_node(
        "NegativeLogLikelihoodLoss", LOG_PROBABILITIES, LABELS, weights, ignore_index=-100, reduction=reduction
    )
    assert y.encloses_values(f32(expected)) and not y.encloses_values(f32(expected) * 1.0001)


def test_an_empty_mean_is_unspecified_and_an_out_of_range_label_is_illegal():
    assert run_node("NegativeLogLikelihoodLoss", LOG_PROBABILITIES, [0, 0, 0], ignore_index=0).undefined_flags.all()
    assert run_node("NegativeLogLikelihoodLoss", LOG_PROBABILITIES, LABELS).is_unknown


def test_cross_entropy_preserves_a_tiny_loss_and_accepts_zero():
    loss, log_probabilities = run_node("SoftmaxCrossEntropyLoss", np.array([[40.0, 0]]), [0], outputs=2)
    assert loss.value == pytest.approx(math.exp(-40), abs=0)
    assert loss.encloses_values(0) and log_probabilities.encloses_values([[0, -40]])


def test_optimizers_update_each_tensor():
    rate, (x, gradient, accumulator) = f32(0.5), f32([[10], [3], [16]])
    results = run_node(
        "Adagrad", rate, 0, x, -x, gradient, gradient, accumulator, 0 * accumulator, outputs=4, **TRAINING
    )
    assert [y.value.item() for y in results] == pytest.approx([9.7, -10.5, 25, 9])
    attributes = {"alpha": 0.5, "beta": 0.75, "norm_coefficient": 0.0, **TRAINING}
    results = run_node("Momentum", rate, 0, x, gradient, accumulator, mode="nesterov", outputs=2, **attributes)
    assert [y.value.item() for y in results] == [10 - (3 + 5.5) / 2, 11]
    results = run_node("Adam", rate, 1, x, gradient, 0 * accumulator, 0 * accumulator, outputs=3, **attributes)
    assert [y.value.item() for y in results] == pytest.approx([9.5, 1.5, 2.25])

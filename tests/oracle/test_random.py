import numpy as np
import pytest
from onnx import TensorProto

from one_node import f32, run_node
from support import run_rows, write_onnx_case


def test_uniform_values_are_bounded_by_low_and_high():
    y = run_node("RandomUniform", shape=[4], low=2.0, high=3.0, dtype=TensorProto.FLOAT16)
    assert y.value.dtype == np.float16
    assert y.accepts_values([2, 3, 1.9, 3.1]).tolist() == [True, True, False, False]


def test_normal_values_are_bounded_around_the_mean():
    y = run_node("RandomNormalLike", np.zeros(3), mean=100.0, scale=0.5)
    assert y.value.dtype == np.float64
    assert y.accepts_values([97, 103, 0]).tolist() == [True, True, False]


def test_a_probability_of_0_or_1_determines_the_sample():
    y = run_node("Bernoulli", f32([0, 0.5, 1]), dtype=TensorProto.INT32)
    assert (y.low.tolist(), y.high.tolist()) == ([0, 0, 1], [0, 1, 1])
    assert run_node("Bernoulli", f32([1.5])).undefined_flags.all()


def test_a_class_with_zero_probability_is_excluded():
    y = run_node("Multinomial", f32([[-np.inf, 0, 1, -200]]), sample_size=2)
    assert (y.low.tolist(), y.high.tolist()) == ([[1, 1]], [[2, 2]])


@pytest.mark.parametrize("control_inputs", [(), (f32(0.5), False), (f32(0), True)])
def test_dropout_that_drops_nothing_is_exact(control_inputs):
    y, mask = run_node("Dropout", f32([0.1, -3]), *control_inputs, outputs=2)
    assert y.low.tolist() == y.high.tolist() == f32([0.1, -3]).tolist()
    assert mask.low.all() and not mask.undefined_flags.any()


def test_dropout_in_training_gives_zero_or_the_scaled_value():
    y = run_node("Dropout", f32([1, 1, 1, 1]), f32(0.75), True)
    assert y.accepts_values([0, 4, 4.1, -1]).tolist() == [True, True, False, False]


def test_the_dropout_mask_is_unspecified_before_version_12():
    assert run_node("Dropout", f32([1]), opset=10, outputs=2)[1].undefined_flags.all()
    assert run_node("Dropout", f32([1]), opset=7, outputs=2)[1].is_unknown


def test_a_recorded_random_sample_is_not_required(tmp_path):
    graph = "g (float[3] x) => (float[3] y) { u = RandomUniformLike(x) y = Neg(u) }"
    write_onnx_case(tmp_path / "test_sample", graph, [f32([0, 0, 0])], [f32([-0.1, -0.2, -0.3])])
    (row,) = run_rows([tmp_path], "ort-cpu")
    assert row.verdict == "agree" and "random" in " ".join(row.notes)

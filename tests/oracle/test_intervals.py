"""A tolerance interval contains every correct implementation, and excludes common bugs."""

import math

import ml_dtypes
import numpy as np
import pytest

from one_node import f32, run_node

TYPES = [np.float32, np.float16]


def sample_normal(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def sum_sequentially(terms):
    return np.add.accumulate(terms, -1, terms.dtype)[..., -1]


def sum_pairwise(terms):
    while terms.shape[-1] > 1:
        half = terms.shape[-1] // 2
        remaining = terms[..., 2 * half :]
        terms = np.concatenate([terms[..., :half] + terms[..., half : 2 * half], remaining], -1)
    return terms[..., 0]


ORDERS = {
    "forward": sum_sequentially,
    "backward": lambda terms: sum_sequentially(terms[..., ::-1]),
    "sorted": lambda terms: sum_sequentially(np.sort(terms)),
    "in pairs": sum_pairwise,
    "in lanes": lambda terms: sum_sequentially(sum_sequentially(terms.reshape(*terms.shape[:-1], 8, -1))),
    "in float64": lambda terms: terms.sum(-1, np.float64).astype(terms.dtype),
}
parametrize_order = pytest.mark.parametrize("add", ORDERS.values(), ids=ORDERS)
parametrize_dtype = pytest.mark.parametrize("dtype", TYPES)


@parametrize_order
@parametrize_dtype
@pytest.mark.parametrize("mean", [0, 3])
def test_a_sum_in_any_order_is_within_the_interval(add, dtype, mean):
    x = sample_normal(1, 50, 256, dtype=dtype) + dtype(mean)
    assert run_node("ReduceSum", x, [1], keepdims=0).encloses_values(add(x))
    assert run_node("ReduceMean", x, [1], keepdims=0).encloses_values(add(x / dtype(256)))


@parametrize_order
@parametrize_dtype
def test_a_matrix_product_in_any_order_is_within_the_interval(add, dtype):
    a, b = sample_normal(2, 9, 128, dtype=dtype), sample_normal(3, 128, 7, dtype=dtype)
    assert run_node("MatMul", a, b).encloses_values(add(a[:, None] * b.T))


@parametrize_order
@parametrize_dtype
def test_softmax_in_any_order_is_within_the_interval(add, dtype):
    x = sample_normal(4, 20, 64, dtype=dtype) * dtype(3)
    powers = np.exp(x - x.max(-1, keepdims=True))
    assert run_node("Softmax", x).encloses_values(powers * (1 / add(powers))[:, None])


def compute_layer_norm(x, epsilon, add=sum_sequentially, one_pass=False):
    count = x.dtype.type(x.shape[-1])
    mean = (add(x) / count)[:, None]
    square = add(x * x if one_pass else (x - mean) ** 2)[:, None] / count
    variance = square - mean * mean if one_pass else square
    return (x - mean) / np.sqrt(variance + x.dtype.type(epsilon))


@parametrize_order
@parametrize_dtype
@pytest.mark.parametrize("one_pass", [False, True])
def test_layer_normalization_accepts_one_pass_and_two_pass_variance(add, dtype, one_pass):
    x = sample_normal(5, 20, 64, dtype=dtype) + dtype(0.5)
    y = compute_layer_norm(x.astype(np.float32), 1e-5, add, one_pass).astype(dtype)
    assert run_node("LayerNormalization", x, np.ones(64, dtype)).encloses_values(y)


@pytest.mark.parametrize("epsilon", [1e-4, 1e-6])
def test_a_tenfold_epsilon_error_is_outside_the_interval(epsilon):
    x = sample_normal(6, 20, 64) / 2
    output = run_node("LayerNormalization", x, np.ones(64, np.float32), epsilon=1e-5)
    assert output.encloses_values(compute_layer_norm(x, 1e-5))
    assert output.accepts_values(compute_layer_norm(x, epsilon)).mean() < 0.5


def erf(x):
    return np.vectorize(math.erf)(x).astype(x.dtype)


def test_the_other_gelu_approximation_is_outside_the_interval():
    x = sample_normal(7, 1000) * 2
    exact = x * (1 + erf(x / f32(math.sqrt(2)))) / 2
    approximate_gelu = x * (1 + np.tanh(f32(math.sqrt(2 / math.pi)) * (x + f32(0.044715) * x**3))) / 2
    for approximate, correct, incorrect in (("none", exact, approximate_gelu), ("tanh", approximate_gelu, exact)):
        output = run_node("Gelu", x, approximate=approximate)
        assert output.encloses_values(correct)
        assert output.accepts_values(incorrect).mean() < 0.2


@pytest.mark.parametrize("width", [16, 256, 1024])
def test_bfloat16_operands_in_a_float32_product_are_outside_the_interval(width):
    a, b = sample_normal(8, 16, width), sample_normal(9, width, 16)
    narrow_a, narrow_b = (x.astype(ml_dtypes.bfloat16).astype(np.float32) for x in (a, b))
    output = run_node("MatMul", a, b)
    assert output.encloses_values(a @ b)
    assert output.accepts_values(narrow_a @ narrow_b).mean() < 0.5


@parametrize_dtype
@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul"])
def test_basic_arithmetic_is_correctly_rounded(op_type, dtype):
    a, b = sample_normal(10, 500, dtype=dtype), sample_normal(11, 500, dtype=dtype)
    correct = {"Add": a + b, "Sub": a - b, "Mul": a * b}[op_type]
    output = run_node(op_type, a, b)
    assert output.encloses_values(correct)
    assert not output.accepts_values(np.nextafter(correct, dtype(np.inf))).any()


@pytest.mark.parametrize("op_type", ["Exp", "Log", "Tanh", "Sin", "Sqrt", "Sigmoid", "Erf"])
def test_float64_computed_in_float32_is_outside_the_interval(op_type):
    function = {"Sigmoid": lambda x: 1 / (1 + np.exp(-x)), "Erf": erf}.get(op_type)
    function = function or getattr(np, op_type.lower())
    x = np.random.default_rng(12).uniform(0.1, 2, 200)
    output = run_node(op_type, x)
    assert output.encloses_values(function(x))
    assert not output.accepts_values(function(x.astype(np.float32))).any()
    assert run_node(op_type, f32(x)).encloses_values(function(f32(x)))


def test_an_integer_sum_is_exact_beyond_float64_precision():
    y = run_node("ReduceSum", np.array([2**53, 1, 2]), keepdims=0)
    assert (y.low, y.high) == (2**53 + 3, 2**53 + 3)


def test_catastrophic_cancellation_in_a_variance_is_outside_the_interval():
    x = sample_normal(13, 4, 64) + f32(3000)
    output = run_node("LayerNormalization", x, np.ones(64, np.float32))
    assert output.encloses_values(compute_layer_norm(x, 1e-5))
    with np.errstate(invalid="ignore"):
        assert not output.accepts_values(compute_layer_norm(x, 1e-5, one_pass=True)).all()

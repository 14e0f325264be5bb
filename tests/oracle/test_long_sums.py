"""The interval of a long sum is tight on exact or sparse terms, and holds for every order of summation."""

import numpy as np
import pytest
from onnx import helper

from onnx_cases import dtypes
from onnx_cases.graph.serialization import make_tensor_type
from onnx_cases.oracle.expected_outputs import compute_expected_outputs
from onnx_crosscheck.check.accuracy import compare_output


def compute_expected(op_types, x):
    """Return the expected output of a chain of `op_types` on `x`."""
    nodes = [helper.make_node(op_type, [f"t{i}"], [f"t{i + 1}"]) for i, op_type in enumerate(op_types)]
    x_info, y_info = (helper.make_value_info(f"t{i}", make_tensor_type(x.dtype, None)) for i in (0, len(nodes)))
    graph = helper.make_graph(nodes, "main", [x_info], [y_info])
    return compute_expected_outputs(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), {"t0": x})[0]


def sum_pairwise(terms):
    while len(terms) > 1:
        terms = np.append(terms, terms[:1] * 0) if len(terms) % 2 else terms
        terms = terms[::2] + terms[1::2]
    return terms


def test_an_exact_float32_sum_has_no_tolerance():
    expected = compute_expected(["ReduceSum"], np.ones(100_000, np.float32))
    assert (expected.values.tolist(), expected.bounds) == ([100_000], None)


def test_a_sum_keeps_its_tolerance_if_it_may_round_or_be_fused():
    low, high = compute_expected(["ReduceSum"], np.append(np.ones(1000), 2**24).astype(np.float32)).bounds
    assert low <= 2**24 and high >= 2**24 + 1000
    low, high = compute_expected(["Neg", "ReduceSum"], np.ones(100_000, np.float32)).bounds
    assert low < -100_000 < high


@pytest.mark.parametrize("dtype", [dtypes.FLOAT16, dtypes.BFLOAT16])
@pytest.mark.parametrize("seed", range(10))
def test_a_sparse_sum_accepts_any_order_and_rejects_a_dropped_term(dtype, seed):
    random = np.random.default_rng(seed)
    x = np.zeros(5000, dtype)
    x[:6] = random.uniform(2, 3, 6)
    expected = compute_expected(["ReduceSumSquare"], x)
    for squares in (random.permutation(x * x) for _ in range(5)):
        assert not compare_output(expected, np.add.accumulate(squares, dtype=dtype)[-1:])
        assert not compare_output(expected, sum_pairwise(squares))
    assert compare_output(expected, sum_pairwise(x[1:] * x[1:]))


def test_masked_logits_do_not_widen_a_float16_softmax():
    x = np.full(70_000, -2048, np.float16)
    x[:4] = 0
    low, high = compute_expected(["Softmax"], x).bounds[:, 0]
    assert 0.24 < low <= 0.25 <= high < 0.26

"""A scale error in a long sum is a mismatch, and a correct narrow accumulator is not."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from check.model.accumulators import ORDERS, make_runtime, sum_in_float32, sum_sequentially
from check.model.model_helpers import (
    check_case,
    check_with_runtime,
    disable_additional_sets,
    load_case,
    make_bug_injector,
    make_scale_rewrite,
    make_weights,
    parse_model,
)

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float": np.float32}
# For K terms: the node, the shape of `x`, and the shapes of the weights.
OPERATORS = {
    "MatMul": lambda k: ("MatMul(x, w)", [4, k], {"w": (k, 12)}),
    "Dot": lambda k: ("MatMul(x, w)", [1, k], {"w": (k, 1)}),
    "Gemm": lambda k: ("Gemm<transB = 1>(x, w, c)", [4, k], {"w": (12, k), "c": (12,)}),
    "Einsum": lambda k: ('Einsum<equation = "...k,kj->...j">(x, w)', [4, k], {"w": (k, 12)}),
    "Conv": lambda k: ("Conv(x, w)", [1, k // 4, 9], {"w": (6, k // 4, 4)}),
    "ReduceSum": lambda k: ("ReduceSum(x, axes)", [12, k], {}),
    "ReduceMean": lambda k: ("ReduceMean(x, axes)", [12, k], {}),
    "ReduceL2": lambda k: ("ReduceL2(x, axes)", [12, k], {}),
    "AveragePool": lambda k: ("AveragePool<kernel_shape=[512], strides=[512]>(x)", [1, 4, 512], {}),
    "CumSum": lambda k: ("CumSum(x, axis)", [2, k], {}),
    "Softmax": lambda k: ("Softmax(x)", [3, k], {}),
    "Norm": lambda k: ("InstanceNormalization(x, s, b)", [1, 3, k], {"s": (3,), "b": (3,)}),
}  # fmt: skip
DISTRIBUTIONS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "positive": lambda random, shape: random.uniform(0, 1, shape),
    "sorted": lambda random, shape: np.sort(random.normal(size=shape)),
    "nearly constant": lambda random, shape: np.where(
        random.permuted(np.arange(np.prod(shape))).reshape(shape) % 50, 0.1, 0.2
    ),
}


def make_case(directory, operator, term_count, type_name, distribution="normal", seed=0):
    rng, dtype = np.random.default_rng(seed), TYPES[type_name]
    node, shape, weight_shapes = OPERATORS[operator](term_count)
    sample = DISTRIBUTIONS[distribution]
    weights = {name: sample(rng, size).astype(dtype) for name, size in weight_shapes.items()}
    graph = f"g ({type_name}{shape} x) => ({type_name}[{','.join('?' * len(shape))}] y)"
    model = parse_model(f"{graph} {{ y = {node} }}", 28, axes=[-1], axis=-1, **weights)
    np.savez(directory / "inputs.npz", x=sample(rng, shape))
    return load_case(model, directory, inputs=directory / "inputs.npz")


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("type_name", ["float16", "bfloat16"])
def test_a_scale_error_is_a_mismatch_in_every_kind_of_sum(tmp_path, operator, type_name):
    case = make_case(tmp_path, operator, 4096, type_name)
    is_composite = operator in ("Softmax", "Norm", "ReduceL2")
    factor = 0.7 if type_name == "bfloat16" and is_composite else 0.95
    for sum_terms in sum_sequentially, sum_in_float32:
        assert check_with_runtime(case, make_runtime(sum_terms)).verdict == "agree"
        row = check_with_runtime(case, make_runtime(sum_terms, factor))
        assert (row.verdict, row.blame, row.node) == ("mismatch", "runtime", "y")


@settings(max_examples=15)
@given(
    st.sampled_from([name for name in OPERATORS if name != "Norm"]),
    st.sampled_from([16, 100, 768, 4096]),
    st.sampled_from(list(DISTRIBUTIONS)),
    st.sampled_from(ORDERS),
    st.sampled_from([0.95, 1.05]),
    st.integers(0, 1000),
)
def test_float16_rounding_agrees_and_five_percent_does_not(
    tmp_path_factory, operator, term_count, distribution, sum_terms, factor, seed
):
    directory = tmp_path_factory.mktemp("sum")
    case = make_case(directory, operator, term_count, "float16", distribution, seed)
    row = check_with_runtime(case, make_runtime(sum_terms))
    assert row.verdict == "agree", row.detail
    assert check_with_runtime(case, make_runtime(sum_terms, factor)).verdict == "mismatch"


def test_a_small_scale_error_in_a_very_long_float32_sum_is_a_mismatch(tmp_path):
    case = make_case(tmp_path, "MatMul", 1 << 17, "float")
    assert check_with_runtime(case, make_runtime(sum_sequentially)).verdict == "agree"
    assert check_with_runtime(case, make_runtime(sum_sequentially, 1.002)).verdict == "mismatch"


def test_one_incorrect_element_of_a_long_sum_is_a_mismatch(tmp_path):
    def sum_without_last_element(terms):
        sums = sum_sequentially(terms)
        sums[-1, -1] = 0
        return sums

    case = make_case(tmp_path, "MatMul", 4096, "float16")
    assert check_with_runtime(case, make_runtime(sum_without_last_element)).verdict == "mismatch"


def test_a_scale_error_is_found_in_a_repeated_node_before_a_normalization(tmp_path, monkeypatch):
    monkeypatch.setattr("onnx_crosscheck.check.model.model_check._MAX_SMALL_MODEL_NODES", 0)
    layers = " ".join(f"h{i} = MatMul(x{i}, w) x{i + 1} = LayerNormalization(h{i}, s)" for i in range(3))
    weights = {"w": make_weights(256, 256).astype(np.float16), "s": np.ones(256, np.float16)}
    model = parse_model(f"g (float16[2, 256] x0) => (float16[2, 256] x3) {{ {layers} }}", **weights)
    for node in model.graph.node:
        node.name = node.output[0]
    case = disable_additional_sets(load_case(model, tmp_path))
    assert check_with_runtime(case, make_runtime(sum_sequentially)).verdict == "agree"
    row = check_case(case, inject=make_bug_injector(make_scale_rewrite(1.05), ["h2"]))
    assert (row.verdict, row.node) == ("mismatch", "h2")


def test_a_scale_error_inside_a_loop_is_a_mismatch(tmp_path):
    graph = """g (float16[4, 768] x) => (float16[4, 768] y) { y = Loop(trips, yes, x) <body =
        b (int64 i, bool c, float16[4, 768] s) => (bool d, float16[4, 768] z) {
        d = Identity(c) z = MatMul(s, w) }> }"""
    model = parse_model(graph, w=make_weights(768, 768).astype(np.float16), yes=True, trips=3)
    case = disable_additional_sets(load_case(model, tmp_path))

    def inject(model):
        bodies = [attribute.g for node in model.graph.node for attribute in node.attribute]
        for graph in model.graph, *bodies:
            nodes = [new for node in graph.node for new in make_scale_rewrite(1.05, "MatMul")(node)]
            del graph.node[:]
            graph.node.extend(nodes)

    # After three iterations the loop's interval is unbounded.
    assert check_case(case).verdict == "unverified"
    assert check_case(case, inject=inject).at_fault == ["MatMul"]

"""Supplied and synthesized inputs of a standalone model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

import onnx_crosscheck
from check.model.model_helpers import (
    check_case,
    disable_additional_sets,
    load_case,
    make_bug_injector,
    make_process,
    make_weights,
    parse_model,
)
from mocks.in_process import FunctionProcess
from onnx_cases.dtypes import hash_arrays
from onnx_cases.model_analysis.inputs.synthesis import generate_additional_inputs
from onnx_crosscheck.process.messages import JobResult
from support import write_onnx_case

TRANSFORMER = """g (int64[batch, time] ids, int64[batch, time] kinds, int64[batch, time] keep)
    => (float[batch, time, time] y)
    <float one = {1}, float least = {-3.4e38}, int64[1] axis = {1}> {
    flat = Cast<to = 6>(kinds) a = Gather(words, ids) b = Gather(two, flat) h = Add(a, b)
    t = Transpose<perm = [0, 2, 1]>(h) scores = MatMul(h, t)
    wide = Unsqueeze(keep, axis) real = Cast<to = 1>(wide) off = Sub(one, real)
    low = Mul(off, least)
    masked = Add(scores, low) y = Softmax(masked) }"""
ABS = "g (float[n, 3] x) => (float[n, 3] y) { y = Abs(x) }"


def make_transformer():
    return parse_model(TRANSFORMER, words=make_weights(50, 4), two=make_weights(2, 4))


def test_synthesized_values_suit_each_input_role(tmp_path):
    case = load_case(make_transformer(), tmp_path)
    ids, type_ids, mask = case.inputs.values()
    assert ids.shape == (2, 13)
    assert 0 <= ids.min() < 25 < ids.max() < 50
    assert set(type_ids.flat) == {0, 1}
    assert mask[0].all() and not mask[1].all() and (np.diff(mask) <= 0).all()
    row = check_case(case)
    assert row.verdict == "agree"
    assert row.inputs[0].startswith("synthesized with --seed 0, ordinary: ids int64 [2, 13] from ")


def test_a_length_input_is_bounded_by_its_sequence(tmp_path):
    graph = """g (float[b, t] x, int64[b] n) => (float[b, t] y)
        <int64 o = {0}, int64 i = {1}, int64[1] a = {1}> {
        s = Shape(x) t = Gather(s, i) r = Range(o, t, i) u = Unsqueeze(n, a) m = Less(r, u)
        f = Cast<to = 1>(m) y = Mul(x, f) }"""
    first, second = load_case(parse_model(graph), tmp_path).inputs["n"]
    assert first == 13 > second > 1


def test_seed_and_dims_options_control_synthesis(tmp_path):
    first, repeated, reseeded = (
        load_case(make_transformer(), tmp_path, seed=seed, dims={"time": 5}).inputs["ids"] for seed in (1, 1, 2)
    )
    assert first.shape == (2, 5)
    assert (first == repeated).all() and (first != reseeded).any()
    assert "it has batch, time" in load_case(make_transformer(), tmp_path, dims={"tim": 5}).ruling.detail


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[n, m] x", "y = MatMul(x, w)"),
        ("float[a, b] x, float[c, d] z", "y = Add(x, z)"),
        ("float[a, b] x", "y = Add(x, w)"),
        ("float[?, ?] x, float[?, ?] z", "y = MatMul(x, z)"),
        ("float[2, a] x, float[2, b] z, float[2, c] v", "j = Concat<axis = 1>(x, z) y = Add(j, v)"),
        ("float[n, 4, h, v] x", "s = SpaceToDepth<blocksize = 16>(x) y = Flatten(s)"),
        ("float[2, 3] x, int64[2] shape", "y = Reshape(x, shape)"),
        ("int64[3] i", "one = Constant<value_int = 35>() j = Add(i, one) y = Gather(w, j)"),
        ("int32[4, 4] i, int32[4, 4] j", "q = Div(i, j) y = Cast<to = 1>(q)"),
        ("float[2, 8] x", "ten = Constant<value_float = 10.0>() t = Sub(x, ten) y = Sqrt(t)"),
        ("float[2, 8] x, float[2, 8] z", "a = Acosh(x) b = Asin(z) y = Add(a, b)"),
    ],
)
def test_search_finds_inputs_with_finite_outputs(tmp_path, inputs, body):
    case = load_case(parse_model(f"g ({inputs}) => (float[p, q] y) {{ {body} }}", w=make_weights(37, 5)), tmp_path)
    assert all(size > 1 for array in case.inputs.values() for size in array.shape)
    assert check_case(disable_additional_sets(case)).verdict == "agree"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("e = Exp(x) n = Neg(e) one = Constant<value_float = 1.0>() m = Sub(n, one) y = Sqrt(m)", "NaN"),
        ("y = Sub(x, x)", "constant"),
        ("s = Constant<value_ints = [5, 7]>() y = Reshape(x, s)", "could be synthesized"),
    ],
)
@pytest.mark.parametrize("has_bug", [False, True])
def test_uninformative_inputs_do_not_give_agree(tmp_path, body, message, has_bug):
    def replace_sqrt_with_abs(node):
        return [helper.make_node("Abs", node.input, node.output) if node.op_type == "Sqrt" else node]

    case = load_case(parse_model(f"g (float[2, 3] x) => (float[a, b] y) {{ {body} }}"), tmp_path)
    row = check_case(case, inject=make_bug_injector(replace_sqrt_with_abs) if has_bug else None)
    if has_bug and message == "NaN":
        assert (row.verdict, row.node) == ("mismatch", "y")
    else:
        assert row.verdict in ("unconvertible", "invalid") and row.blame is None
        assert message in row.detail and "--inputs" in row.detail


def list_additional_inputs(case):
    return [inputs for _, inputs in generate_additional_inputs(case.inputs, case.synthesis)]


@pytest.mark.parametrize(
    ("type_name", "is_trigger"),
    [
        ("float", lambda x: np.isinf(x).any()),
        ("float", lambda x: x.mean() > 10),
        ("float", lambda x: (x < 0).all()),
        ("float", lambda x: len(set(x.flat)) < x.size),
        ("int64", lambda x: ((x >= 2**31) & (x < 2**32)).any()),
        ("int64", lambda x: (x < 0).any()),
    ],
)
def test_additional_sets_cover_stress_distributions(tmp_path, type_name, is_trigger):
    case = load_case(parse_model(f"g ({type_name}[8] x) => ({type_name}[8] y) {{ y = Neg(x) }}"), tmp_path)
    assert any(is_trigger(inputs["x"]) for inputs in list_additional_inputs(case))


def test_rejection_of_a_synthesized_control_input_is_unconvertible(tmp_path):
    graph = "g (float[8] x, float ratio) => (float[8] y) { y = Dropout(x, ratio) }"
    case = load_case(parse_model(graph), tmp_path)
    case.inputs["ratio"] = np.array(1.5, np.float32)
    case.synthesis = case.synthesis._replace(digest=hash_arrays(case.inputs))
    row = check_case(case)
    assert (row.verdict, row.blame, "--inputs" in row.detail) == ("unconvertible", None, True)


def test_an_exception_on_an_additional_valid_input_set_is_an_error(tmp_path):
    def reject_large_inputs(spec):
        def run(job):
            is_large = job.inputs["x"].numpy().min() > 5
            return JobResult("error", "too large") if is_large else make_process(spec)(job)

        return FunctionProcess(run)

    (row,) = onnx_crosscheck.Checker(connect=reject_large_inputs).check(load_case(parse_model(ABS), tmp_path))
    assert (row.verdict, row.node) == ("error", "y")
    assert row.detail.startswith("too large") and row.detail.endswith("on the large inputs")


def test_outputs_that_vary_only_on_unsupported_sets_count_as_constant(tmp_path):
    def reject_nonfinite_inputs(spec):
        def run(job):
            is_finite = np.isfinite(job.inputs["x"].numpy()).all()
            return make_process(spec)(job) if is_finite else JobResult("unsupported", "no infinities")

        return FunctionProcess(run)

    model = parse_model("g (float[8] x) => (bool[8] y) { y = IsInf(x) }")
    assert check_case(load_case(model, tmp_path)).verdict == "agree"
    (row,) = onnx_crosscheck.Checker(connect=reject_nonfinite_inputs).check(load_case(model, tmp_path))
    assert (row.verdict, "constant" in row.detail) == ("unconvertible", True)


@pytest.mark.parametrize(
    ("type_name", "body"),
    [
        ("float[1]", "e = Abs(x) c = Ceil(e) s = Cast<to = 7>(c) y = ConstantOfShape(s)"),
        ("int64", "y = HannWindow(x)"),
        ("int64[1]", "y = Tile(w, x)"),
    ],
)
def test_inputs_that_determine_sizes_stay_small(tmp_path, type_name, body):
    case = load_case(parse_model(f"g ({type_name} x) => (float[n] y) {{ {body} }}", w=make_weights(3)), tmp_path)
    assert all(np.abs(inputs["x"]).max() < 5 for inputs in list_additional_inputs(case))


def test_supplied_inputs_are_completed_and_disable_additional_sets(tmp_path):
    np.savez(tmp_path / "in.npz", x=[[1.5, -2, 3]])
    row = check_case(load_case(parse_model(ABS), tmp_path, inputs=tmp_path / "in.npz"))
    assert (row.verdict, row.inputs) == ("agree", ["supplied: x float32 [1, 3] from -2 to 3"])
    np.savez_compressed(tmp_path / "in.npz", ids=np.int32([[4, 5, 6]]))
    inputs = load_case(make_transformer(), tmp_path, inputs=tmp_path / "in.npz").inputs
    assert (inputs["ids"].tolist(), inputs["keep"].shape) == ([[4, 5, 6]], (1, 3))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": [1]}, "'z' is not an input"),
        ({"ids": [1, 2]}, "declares 'ids'"),
        ({"ids": [[0.5]]}, "float64"),
        ({"ids": np.array([[None]])}, "non-object arrays"),
        ({}, "no array"),
        ({"ids": [[50]], "kinds": [[0]], "keep": [[1]]}, "at node 'a'"),
    ],
)
def test_invalid_supplied_inputs_are_not_blamed_on_the_runtime(tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    row = check_case(load_case(make_transformer(), tmp_path, inputs=tmp_path / "in.npz"))
    assert (row.runtime, row.verdict) == (None, "invalid")
    assert message in row.detail


def test_a_test_directory_without_outputs_supplies_the_inputs(tmp_path):
    (case,) = onnx_crosscheck.load(write_onnx_case(tmp_path / "t", ABS, [np.float32([[1, -2, 3]])], []))
    assert check_case(case).inputs == ["supplied: x float32 [1, 3] from -2 to 3"]


UNARY = ["Tanh", "Sigmoid", "Relu", "Exp", "Softmax", "Erf", "Floor", "Sin", "Softplus", "Sign"]
BINARY = ["Add", "Sub", "Mul", "Div", "Max", "MatMul"]


@settings(max_examples=6)
@given(st.lists(st.tuples(st.sampled_from(UNARY + BINARY), st.integers(0, 9)), min_size=2, max_size=9))
def test_a_correct_runtime_is_never_blamed(tmp_path_factory, steps):
    lines = [
        f"v{i + 1} = {op}(v{i}{f', v{operand_index % (i + 1)}' * (op in BINARY)})"
        for i, (op, operand_index) in enumerate(steps)
    ]
    graph = f"g (float[n, n] v0) => (float[n, n] v{len(steps)}) {{ {' '.join(lines)} }}"
    row = check_case(load_case(parse_model(graph), tmp_path_factory.mktemp("chain")))
    assert row.verdict in ("agree", "unconvertible"), row.detail

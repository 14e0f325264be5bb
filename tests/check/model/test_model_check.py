"""Full models: bugs are detected and localised, and rounding error is not reported as one."""

import numpy as np
import onnx
import onnx.reference
import pytest
from onnx import helper

import onnx_crosscheck
from check.model.model_helpers import (
    check_case,
    disable_additional_sets,
    load_case,
    make_attribute_rewrite,
    make_block_model,
    make_bug_injector,
    make_weights,
    parse_model,
    round_to_bfloat16,
)
from onnx_crosscheck.runtimes.adapter import Failed
from support import write_onnx_case

OPTIMIZED = "ort-cpu:opt=all"
EPSILON = make_attribute_rewrite("LayerNormalization", epsilon=1e-6)
TANH_GELU = make_attribute_rewrite("Gelu", approximate="tanh")


@pytest.fixture(scope="module")
def deep_case(tmp_path_factory):
    return disable_additional_sets(load_case(make_block_model(), tmp_path_factory.mktemp("deep")))


@pytest.mark.parametrize("runtime", ["ort-cpu", OPTIMIZED])
def test_accumulated_rounding_error_is_not_a_mismatch(deep_case, runtime):
    row = check_case(deep_case, runtime)
    assert (row.verdict, row.node, row.undocumented) == ("agree", "", True)
    assert len(row.profile.errors) == row.profile.nodes == 100
    assert 0 < max(error.error_ratio for error in row.profile.errors) <= 1


@pytest.mark.parametrize(
    ("rewrite", "names", "first_node"),
    [
        (EPSILON, None, "norm0"),
        (EPSILON, ["norm6", "norm8"], "norm6"),
        (TANH_GELU, None, "gelu0"),
        (round_to_bfloat16, None, "up0"),
        (round_to_bfloat16, ["down4"], "down4"),
    ],
)
def test_an_injected_bug_is_reported_at_its_first_node(deep_case, rewrite, names, first_node):
    row = check_case(deep_case, inject=make_bug_injector(rewrite, names))
    assert (row.verdict, row.blame, row.node) == ("mismatch", "runtime", first_node)
    assert repr(first_node) in row.detail
    assert [line.name for line in row.profile.around if line.part == "fault"] == [first_node]


def test_a_bug_in_a_repeated_node_is_localized_from_the_full_model(deep_case, monkeypatch):
    monkeypatch.setattr("onnx_crosscheck.check.model.model_check._MAX_SMALL_MODEL_NODES", 0)
    monkeypatch.setattr("onnx_crosscheck.check.minimization.MAX_FUSED_NODES", 4)
    monkeypatch.setattr("onnx_crosscheck.check.minimization._MAX_SEARCHED_NODES", 16)
    row = check_case(deep_case, inject=make_bug_injector(TANH_GELU, ["gelu6", "gelu8"]))
    assert (row.verdict, row.node) == ("mismatch", "gelu6")


def test_a_two_node_bug_is_localized_to_those_nodes(deep_case):
    row = check_case(deep_case, OPTIMIZED, make_bug_injector(TANH_GELU, ["gelu1"], required_node="biased1"))
    assert (row.verdict, row.blame, row.node) == ("mismatch", "optimizer", "biased1")
    assert row.at_fault == ["Add", "Gelu"]
    parts = [(line.part, line.name) for line in row.profile.around]
    assert parts == [("before", "up1"), ("fault", "biased1"), ("fault", "gelu1"), ("after", "down1")]


def test_an_error_is_localized(deep_case):
    def raise_error(node):
        raise Failed("injected error")

    def inject(model):
        if [node.name for node in model.graph.node] == ["up0"]:
            raise Failed("an error that occurs only in isolation")
        make_bug_injector(raise_error, ["gate1"], required_node="down1")(model)

    row = check_case(deep_case, inject=inject)
    assert (row.verdict, row.at_fault, row.node) == ("error", ["MatMul", "Sigmoid"], "down1")


@pytest.mark.parametrize("width", [1024, 32768])
def test_a_long_sum_agrees_unless_its_operands_were_narrowed(tmp_path, width):
    graph = f"g (float[4, {width}] x) => (float[4, 8] y) {{ y = MatMul(x, w) }}"
    case = disable_additional_sets(load_case(parse_model(graph, w=make_weights(width, 8)), tmp_path))
    assert check_case(case).verdict == "agree"
    assert check_case(case, inject=make_bug_injector(round_to_bfloat16)).verdict == "mismatch"


def test_a_large_node_runs_in_isolation_on_its_first_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("onnx_crosscheck.check.model.variants._MAX_OUTPUT_ELEMENTS", 100)
    monkeypatch.setattr("onnx_crosscheck.check.model.variants._FIRST_ROWS_ELEMENTS", 64)
    graph = "g (float[2, 50, 8] x) => (float[2, 50, 8] y) { y = MatMul(x, w) }"
    row = check_case(
        disable_additional_sets(load_case(parse_model(graph, w=make_weights(8, 8)), tmp_path)),
        inject=make_bug_injector(round_to_bfloat16),
    )
    assert (row.difference.expected_shape, "first rows" in row.detail) == ([2, 5, 8], True)


def test_a_sum_with_correlated_rounding_errors_agrees(tmp_path):
    graph = "g (float[20000] x) => (float[20000] y) <int64 axis = {0}> { y = CumSum(x, axis) }"
    np.savez(tmp_path / "in.npz", x=np.full(20000, 0.1, np.float32))
    row = check_case(load_case(parse_model(graph), tmp_path, inputs=tmp_path / "in.npz"))
    assert row.verdict == "agree"
    assert row.notes == ["above-typical rounding error, within tolerance: CumSum"]


DISCONTINUOUS_TAILS = {
    "quantised": "q = QuantizeLinear(h, step) d = DequantizeLinear(q, step) y = MatMul(d, w)",
    "dynamic": "q, s, z = DynamicQuantizeLinear(h) d = DequantizeLinear(q, s, z) y = MatMul(d, w)",
    "rounded": "m = Div(h, tiny) r = Round(m) y = MatMul(r, w)",
    "sized": """m = Div(h, tiny) r = Floor(m) o = Mod<fmod = 1>(r, two) k = Cast<to = 9>(o)
        i = NonZero(k) y = Cast<to = 1>(i)""",
}


@pytest.mark.parametrize("tail", DISCONTINUOUS_TAILS.values(), ids=DISCONTINUOUS_TAILS)
def test_a_value_at_a_discontinuity_may_round_in_either_direction(tmp_path, tail):
    graph = f"g (float[400, 64] x) => (float[a, b] y) {{ h = MatMul(x, w) {tail} }}"
    scalars = {"step": np.float32(0.013), "tiny": np.float32(1e-4), "two": np.float32(2)}
    case = disable_additional_sets(load_case(parse_model(graph, w=make_weights(64, 64), **scalars), tmp_path))
    row = check_case(case)
    assert (row.verdict, "segments" in row.notes[0]) == ("agree", True)
    assert check_case(case, inject=make_bug_injector(round_to_bfloat16)).verdict == "mismatch"


def test_nodes_between_quantized_tensors_stay_in_one_segment(tmp_path):
    layer = "d{0} = DequantizeLinear(q{0}, s) h{0} = MatMul(d{0}, w) q{1} = QuantizeLinear(h{0}, s)"
    layers = " ".join(layer.format(i, i + 1) for i in range(6))
    graph = f"g (uint8[200, 64] q0) => (uint8[200, 64] q6) {{ {layers} }}"
    model = parse_model(graph, w=np.abs(make_weights(64, 64)) / 6.4, s=np.float32(0.013))
    for node in model.graph.node:
        node.name = node.output[0]

    def requantize_coarsely(model):
        is_intermediate = all(value.name != "h4" for value in model.graph.output)
        if is_intermediate:
            make_bug_injector(round_to_bfloat16, ["h4"])(model)

    case = disable_additional_sets(load_case(model, tmp_path))
    assert check_case(case).verdict == "agree"
    assert check_case(case, inject=requantize_coarsely).at_fault == ["MatMul", "QuantizeLinear"]


@pytest.mark.parametrize(
    ("middle_nodes", "verdict", "name"),
    [
        ("n = RandomNormalLike(h) m = Add(h, n)", "agree", "are random: RandomNormalLike"),
        ("m = com.microsoft.SampleOp(h)", "unverified", "verified: com.microsoft.SampleOp"),
    ],
)
def test_an_unchecked_node_is_reported_and_later_nodes_are_checked(tmp_path, middle_nodes, verdict, name):
    graph = f"g (float[n, 8] x) => (float[n, 8] y) {{ h = MatMul(x, w) {middle_nodes} y = Gelu(m) }}"
    case = load_case(parse_model(graph, w=make_weights(8, 8)), tmp_path)
    row = check_case(case)
    assert (row.verdict, name in " ".join([row.detail, *row.notes])) == (verdict, True)
    assert check_case(case, inject=make_bug_injector(TANH_GELU)).node == "y"


def test_a_classifier_is_checked_up_to_its_zipmap(tmp_path):
    graph = """g (float[n, 8] x) => (seq(map(int64, float)) y) {
        h = MatMul(x, w) p = Softmax(h) y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(p) }"""
    model = parse_model(graph, w=make_weights(8, 2))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    case = disable_additional_sets(load_case(model, tmp_path))
    assert check_case(case).notes == ["not checked, as they only map scores to labels: 'y'"]
    assert (check_case(case).verdict, check_case(case, inject=make_bug_injector(round_to_bfloat16)).node) == (
        "agree",
        "h",
    )


def test_a_model_without_checkable_nodes_is_unverified(tmp_path):
    graph = "g (float[8] x) => (float[8] y) { y = com.microsoft.SampleOp(x) }"
    assert check_case(load_case(parse_model(graph), tmp_path)).verdict == "unverified"


def test_a_checker_error_is_a_note_if_the_runtime_runs_the_model(tmp_path):
    graph = """g (float[1, 64] x) => (float[1, f, 5, 2] y) <int64 hop = {4}, int64 size = {8}> {
        y = STFT(x, hop, "", size) }"""
    row = check_case(disable_additional_sets(load_case(parse_model(graph), tmp_path)))
    assert (row.verdict, "checker rejects" in " ".join(row.notes)) == ("agree", True)


def test_a_model_rejected_by_checker_and_runtime_is_invalid(tmp_path):
    graph = "g (float[2] x, int32[2] k) => (float[2] y) { y = Add(x, k) }"
    row = check_case(load_case(parse_model(graph), tmp_path))
    assert (row.runtime, row.verdict) == (None, "invalid")


@pytest.mark.parametrize("wrapper", ["if", "function", "loop"])
def test_a_bug_inside_a_control_flow_or_function_body_is_found(tmp_path, wrapper):
    body = "h = MatMul(x, w) g = Gelu(h) z = MatMul(g, w)"
    wrapped_body = {
        "if": f"""y = If(yes) <then_branch = a () => (float[3, 8] z) {{ {body} }},
            else_branch = b () => (float[3, 8] e) {{ e = Identity(x) }}> }}""",
        "function": f"""y = com.microsoft.Own(x, w) }}
            <domain: "com.microsoft", opset_import: ["": 21]> Own(x, w) => (z) {{ {body} }}""",
        "loop": f"""y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[3, 8] s)
            => (bool d, float[3, 8] z) {{ d = Identity(c) {body.replace("(x", "(s")} }}> }}""",
    }[wrapper]
    graph = f"g (float[3, 8] x) => (float[3, 8] y) {{ {wrapped_body}"
    case = disable_additional_sets(load_case(parse_model(graph, w=make_weights(8, 8), yes=True, trips=2), tmp_path))

    def inject(model):
        bodies = [a.g for node in model.graph.node for a in node.attribute]
        for graph in (model.graph, *model.functions, *bodies):
            list(map(TANH_GELU, graph.node))

    assert check_case(case).verdict == "agree"
    assert check_case(case, inject=inject).at_fault == ["Gelu"]


def make_case_with_outputs(directory, model, atol):
    """Return a case in `directory` with exact expected outputs and the tolerance `atol`."""
    x = np.random.default_rng(0).normal(size=(2, 3, 40)).astype(np.float32)
    (y,) = onnx.reference.ReferenceEvaluator(model).run(None, {"x0": x})
    write_onnx_case(directory, "g (float x) => (float y) { y = Abs(x) }", [x], [y.astype(np.float32)])
    onnx.save(model, directory / "model.onnx")
    (directory / "data.json").write_text(f'{{"rtol": 0, "atol": {atol}}}')
    (case,) = onnx_crosscheck.load(directory)
    return case


def test_a_mismatch_within_rounding_error_is_blamed_on_rounding(tmp_path):
    case = make_case_with_outputs(tmp_path / "test", make_block_model(5, 40), atol=1e-9)
    row = check_case(case)
    assert (row.verdict, row.blame, row.node) == ("mismatch", "rounding", "")
    row = check_case(case, inject=make_bug_injector(TANH_GELU, ["gelu4"]))
    assert (row.verdict, row.blame, row.node) == ("mismatch", "runtime", "gelu4")


def test_a_failing_multi_node_test_reports_the_failing_node(tmp_path):
    x = np.float32([1, -2, 3])
    graph = "g (float[3] x) => (float[3] y) { a = Abs(x) b = Neg(a) y = Add(b, b) }"
    (case,) = onnx_crosscheck.load(write_onnx_case(tmp_path / "test", graph, [x], [-2 * abs(x)]))

    def replace_neg_with_identity(node):
        return [helper.make_node("Identity", node.input, node.output) if node.op_type == "Neg" else node]

    assert (check_case(case).verdict, check_case(case, inject=make_bug_injector(replace_neg_with_identity)).node) == (
        "pass",
        "b",
    )

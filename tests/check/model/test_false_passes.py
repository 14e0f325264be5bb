"""An observed failure is reported, and a row claims only what was compared."""

import itertools

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from check.model.accumulators import make_runtime, sum_sequentially
from check.model.model_helpers import (
    CORRECT_RUNTIME,
    check_case,
    check_recorded_outputs,
    check_with_runtime,
    disable_additional_sets,
    load_case,
    make_block_model,
    make_bug_injector,
    make_weights,
    map_outputs,
    parse_model,
    round_to_bfloat16,
)
from onnx_cases.case import ExpectedOutput
from onnx_cases.oracle.expected_outputs import INTERVAL_RULE
from onnx_crosscheck.check import informativeness
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes.adapter import Failed
from onnx_crosscheck.runtimes.arrays import from_array


def build_quantized_model(layer_count=12, width=32):
    layer = """q{0} = QuantizeLinear(x{0}, s, z) d{0} = DequantizeLinear(q{0}, s, z)
        h{0} = MatMul(d{0}, w) x{1} = LayerNormalization(h{0}, ones)"""
    layers = " ".join(layer.format(i, i + 1) for i in range(layer_count))
    signature = f"(float[64, {width}] x0) => (float[64, {width}] x{layer_count})"
    constants = {"s": np.float32(0.04), "z": np.uint8(128), "ones": np.ones(width, np.float32)}
    orthogonal = np.linalg.qr(make_weights(width, width))[0]
    return parse_model(f"g {signature} {{ {layers} }}", w=orthogonal, **constants)


def count_nodes(job):
    return len(onnx.load_from_string(job.model).graph.node)


@pytest.mark.parametrize(
    ("transform", "verdict"),
    [
        (lambda y: y, "agree"),
        (np.zeros_like, "mismatch"),
        (lambda y: y * np.float32(1.1), "mismatch"),
        (lambda y: y + make_weights(4, 512).reshape(y.shape), "mismatch"),
    ],
)
def test_the_outputs_of_an_unmodified_quantized_model_are_compared(tmp_path, transform, verdict):
    case = disable_additional_sets(load_case(build_quantized_model(), tmp_path))

    def run_job(job):
        return map_outputs(CORRECT_RUNTIME(job), transform) if job.model == case.model else CORRECT_RUNTIME(job)

    assert check_with_runtime(case, run_job).verdict == verdict


@pytest.mark.parametrize("seed", range(3))
def test_propagated_quantizer_flips_are_within_tolerance(tmp_path, seed):
    case = disable_additional_sets(load_case(build_quantized_model(), tmp_path, seed=seed))
    x = case.inputs["x0"]
    x[::4] = (np.round(x[::4] / 0.04) + 0.5) * np.float32(0.04)

    def round_ties_outwards(job):
        if job.model != case.model:
            return CORRECT_RUNTIME(job)
        return CORRECT_RUNTIME(job._replace(inputs={"x0": from_array(np.nextafter(x, 2 * x))}))

    assert check_with_runtime(case, round_ties_outwards).verdict == "agree"


def test_recorded_outputs_are_compared_only_for_the_full_model(tmp_path):
    row = check_recorded_outputs(tmp_path, build_quantized_model(), CORRECT_RUNTIME)
    assert (row.verdict, len(row.inputs)) == ("agree", 1)
    assert "in the full model (to an RMS error of" in row.detail
    assert "segments" not in row.detail and "isolated" not in row.detail
    row = check_recorded_outputs(
        tmp_path, build_quantized_model(), lambda job: map_outputs(CORRECT_RUNTIME(job), np.zeros_like)
    )
    assert row.verdict == "mismatch"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "agree"), (1.05, "mismatch")])
def test_recorded_outputs_may_come_from_a_float16_accumulator(tmp_path, factor, verdict):
    graph = "g (float16[8, 4096] x) => (float16[8, 16] y) { y = MatMul(x, w) }"
    model = parse_model(graph, w=make_weights(4096, 16).astype(np.float16))
    row = check_recorded_outputs(tmp_path, model, make_runtime(sum_sequentially, factor))
    assert row.verdict == verdict


@pytest.mark.parametrize("status", ["error", "crash", "timeout"])
def test_a_failure_on_a_node_in_isolation_is_the_verdict(tmp_path, status):
    def run_job(job):
        is_target = count_nodes(job) == 1 and b"Sigmoid" in job.model
        return JobResult(status, "it failed") if is_target else CORRECT_RUNTIME(job)

    row = check_with_runtime(disable_additional_sets(load_case(make_block_model(1, 8), tmp_path)), run_job)
    assert (row.verdict, row.node) == (status, "gate0")
    assert "in isolation" in row.detail and row.coverage < 1


@pytest.mark.parametrize("kind", ["crash", "error", "mismatch"])
def test_a_failure_in_any_run_of_a_models_check_is_flaky(tmp_path, kind):
    case = disable_additional_sets(load_case(build_quantized_model(1), tmp_path))

    def check_failing_at(failing_index):
        indices = itertools.count()

        def run_job(job):
            if next(indices) != failing_index:
                return CORRECT_RUNTIME(job)
            if kind != "mismatch":
                return JobResult(kind, "it failed once")
            return map_outputs(CORRECT_RUNTIME(job), lambda y: y + np.array(100, y.dtype))

        return check_with_runtime(case, run_job), next(indices)

    row, run_count = check_failing_at(None)
    assert row.verdict == "agree" and run_count > 5
    for failing_index in range(run_count):
        row, _ = check_failing_at(failing_index)
        assert (row.verdict, row.observed, row.node) == ("flaky", kind, ""), failing_index


def test_a_segment_mismatch_is_not_retried_on_other_segments(tmp_path):
    layers = " ".join(f"h{i} = MatMul(x{i}, w) x{i + 1} = Sin(h{i})" for i in range(30))
    graph = f"g (float16[8, 8] x0) => (float16[8, 8] x30) {{ {layers} }}"
    model, segmented_models = parse_model(graph, w=2 * make_weights(8, 8).astype(np.float16)), []

    def run_job(job):
        if b"afresh" in job.model:
            segmented_models.append(job.model)
        is_first_segmented = segmented_models[:1] == [job.model]
        return map_outputs(CORRECT_RUNTIME(job), np.negative) if is_first_segmented else CORRECT_RUNTIME(job)

    assert check_with_runtime(disable_additional_sets(load_case(model, tmp_path)), run_job).verdict == "mismatch"


def test_nodes_that_were_never_compared_are_unverified(tmp_path):
    graph = """g (float[4, 8] x) => (float[4, 8] y, float[4, 8] z) {
        y = Tanh(x) n = RandomNormalLike(x) m = Add(x, n) z = Abs(m) }"""
    case = disable_additional_sets(load_case(parse_model(graph), tmp_path))

    def run_only_full_model(job):
        return CORRECT_RUNTIME(job) if job.model == case.model else JobResult("unsupported", "no subgraphs")

    assert (check_case(case).verdict, check_case(case).coverage) == ("agree", 1)
    row = check_with_runtime(case, run_only_full_model)
    assert (row.verdict, row.coverage) == ("unverified", 0.333333)
    assert "Add, Abs ('m', 'z')" in row.detail


def test_a_node_whose_result_is_unspecified_adds_no_coverage(tmp_path):
    graph = """g (uint8[1, 2] a, float[6] x) => (uint8[1, 1] y, float[6] z, float[6] w) {
        y = Einsum<equation = "ij,kj->ik">(a, a) z = Tanh(x) w = Neg(x) }"""
    np.savez(tmp_path / "inputs.npz", a=[[16, 16]], x=np.arange(6))
    case = load_case(parse_model(graph), tmp_path, inputs=tmp_path / "inputs.npz")
    with onnx_crosscheck.Checker(["reference"]) as checker:
        (row,) = checker.check(case)
    assert (row.verdict, row.coverage) == ("agree", pytest.approx(12 / 14, abs=1e-6))


def test_an_untaken_branch_is_reported_as_not_compared(tmp_path):
    graph = """g (float[8] x) => (float[8] y) { y = If(yes) <
        then_branch = a () => (float[8] t) { t = Tanh(x) },
        else_branch = b () => (float[8] e) { n = Neg(x) e = Exp(n) }> }"""
    row = check_case(disable_additional_sets(load_case(parse_model(graph, yes=True), tmp_path)))
    assert row.verdict == "agree"
    assert row.detail.endswith("not compared: 2 nodes in branches that these inputs do not take")


def test_zero_compared_elements_is_unverified(tmp_path):
    np.savez(tmp_path / "empty.npz", x=np.zeros((0, 3)))
    model = parse_model("g (float[n, 3] x) => (float[n, 3] y) { a = Abs(x) y = Tanh(a) }")
    row = check_case(load_case(model, tmp_path, inputs=tmp_path / "empty.npz"))
    assert (row.verdict, row.detail, row.coverage) == ("unverified", informativeness.NO_ELEMENTS_DETAIL, 0)


def test_an_empty_output_does_not_affect_informativeness():
    def make_output(values, flags=None):
        return ExpectedOutput("y", values.dtype, values.shape, values, INTERVAL_RULE, undefined_flags=flags)

    empty, unspecified = make_output(np.zeros(0)), make_output(np.zeros(2), np.ones(2, np.uint8))
    assert informativeness.compute_undocumented_verdict([empty]) == ("unverified", informativeness.NO_ELEMENTS_DETAIL)
    assert informativeness.compute_undocumented_verdict([empty, unspecified])[0] == "unconvertible"
    assert informativeness.compute_undocumented_verdict([empty, make_output(np.ones(2))])[0] == "agree"


@pytest.mark.parametrize("seed", range(3))
def test_a_mismatch_persists_under_the_wider_tolerances_of_a_remeasurement(tmp_path, seed):
    model = build_quantized_model(width=16)
    for node in model.graph.node:
        node.name = node.output[0]
    case = disable_additional_sets(load_case(model, tmp_path, seed=seed))
    row = check_case(case, inject=make_bug_injector(round_to_bfloat16, ["h9"], required_node="x10"))
    assert (row.verdict, "MatMul" in row.at_fault) == ("mismatch", True)


@pytest.mark.parametrize(
    "body", ["s = Shape(x) y = Reshape(x, s)", "o = Optional(x) e = OptionalGetElement(o) y = Abs(e)"]
)
def test_extracting_a_node_causes_no_error_of_its_own(tmp_path, body):
    def reject_mixed_shapes(job):
        graph = onnx.load_from_string(job.model).graph
        is_dynamic = any(x.type.tensor_type.shape.dim[0].dim_param for x in graph.input)
        is_extracted = len(graph.node) == 1 and graph.node[0].op_type in ("Shape", "Reshape")
        return JobResult("error", "undetermined symbol") if is_dynamic and is_extracted else CORRECT_RUNTIME(job)

    case = disable_additional_sets(load_case(parse_model(f"g (float[n] x) => (float[n] y) {{ {body} }}"), tmp_path))
    assert check_with_runtime(case, reject_mixed_shapes).verdict == "agree"


def test_an_error_on_a_valid_node_is_blamed_on_the_runtime(tmp_path):
    def reject_neg(node):
        if node.op_type == "Neg":
            raise Failed("assertion failed")
        return [node]

    model = parse_model("g (float[n] x) => (float[n] y) { a = Abs(x) y = Neg(a) }")
    row = check_case(disable_additional_sets(load_case(model, tmp_path)), inject=make_bug_injector(reject_neg))
    assert (row.verdict, row.blame, row.at_fault) == ("error", "runtime", ["Neg"])


def test_a_crash_on_a_synthesized_control_input_is_blamed_on_the_runtime(tmp_path):
    model = parse_model("g (float[4, 4] x, int64 k) => (float[4, 4] y) { y = Trilu(x, k) }")
    row = check_with_runtime(load_case(model, tmp_path), lambda _: JobResult("crash", "SIGSEGV"))
    assert (row.verdict, row.blame) == ("crash", "runtime")


def test_nodes_that_differ_in_a_control_input_each_run_in_isolation(tmp_path, monkeypatch):
    monkeypatch.setattr("onnx_crosscheck.check.model.model_check._MAX_SMALL_MODEL_NODES", 0)
    graph = "g (float[4, 4] x) => (float[4, 4] y) { a = CumSum(x, first) y = CumSum(a, second) }"
    case, isolated_outputs = disable_additional_sets(load_case(parse_model(graph, first=0, second=1), tmp_path)), set()

    def record_job(job):
        nodes = onnx.load_from_string(job.model).graph.node
        isolated_outputs.update(nodes[0].output if len(nodes) == 1 else [])
        return CORRECT_RUNTIME(job)

    assert check_with_runtime(case, record_job).verdict == "agree"
    assert isolated_outputs == {"a", "y"}

"""Localization restarts a slow runtime rarely, and loses no failure that it observes."""

import itertools
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from check.model.model_helpers import (
    CORRECT_RUNTIME,
    check_case,
    check_with_runtime,
    disable_additional_sets,
    load_case,
    make_block_model,
    make_bug_injector,
    make_process,
    make_scale_rewrite,
    map_outputs,
    parse_model,
)
from mocks.in_process import STATELESS_ADAPTER, FunctionProcess
from onnx_cases.model_analysis.error_propagation import ErrorPropagation
from onnx_cases.oracle.errors import OracleTimeoutError
from onnx_crosscheck.check.model.localization import Localizer
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.adapter import Failed
from onnx_crosscheck.runtimes.arrays import to_array


def raise_error(node):
    raise Failed("assertion failed")


def make_fusion_bug(rewrite):
    return make_process(spec.parse_spec("ort-cpu"), make_bug_injector(rewrite, ["gate3"], required_node="down3"))


def list_node_names(job):
    return [node.name for node in onnx.load_from_string(job.model).graph.node]


class SlowDevice(FunctionProcess):
    restart_count = 0

    def get_restart_seconds(self):
        return 5

    def restart(self):
        self.restart_count += 1


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return disable_additional_sets(load_case(make_block_model(4, 8), tmp_path_factory.mktemp("model")))


@pytest.mark.parametrize(("rewrite", "verdict"), [(make_scale_rewrite(2.0), "mismatch"), (raise_error, "error")])
def test_a_slow_device_is_not_restarted_for_each_failing_subgraph(case, rewrite, verdict):
    device = SlowDevice(make_fusion_bug(rewrite), STATELESS_ADAPTER._replace(keeps_no_state=False))

    def connect(runtime):
        return device if runtime.name == "ort-cpu" else make_process(runtime)

    (row,) = onnx_crosscheck.Checker(["ort-cpu"], connect=connect).check(case)
    assert (row.verdict, row.at_fault) == (verdict, ["MatMul", "Sigmoid"])
    assert device.restart_count <= 5


@pytest.mark.parametrize("kind", ["crash", "error", "mismatch"])
def test_a_failure_that_only_localization_observes_is_noted(case, kind):
    run_with_bug, run_indices = make_fusion_bug(make_scale_rewrite(2.0)), itertools.count()

    def run_job(job):
        if len(list_node_names(job)) != 16 or next(run_indices):
            return run_with_bug(job)
        if kind == "mismatch":
            return map_outputs(CORRECT_RUNTIME(job), np.negative)
        return JobResult(kind, "it failed once")

    row = check_with_runtime(case, run_job)
    assert (row.verdict, row.node) == ("mismatch", "down3")
    (note,) = (note for note in row.notes if "the 16 nodes" in note)
    assert f"gave flaky: {kind} in 1 of" in note


def test_a_subgraph_that_fails_only_once_is_not_named(case):
    run_with_bug, run_indices = make_fusion_bug(make_scale_rewrite(2.0)), itertools.count()

    def run_job(job):
        # Runs 0 and 1 check the node in isolation, and the next three belong to localization.
        is_injected = list_node_names(job) == ["norm0"] and next(run_indices) in range(2, 5)
        return map_outputs(CORRECT_RUNTIME(job), np.negative) if is_injected else run_with_bug(job)

    row = check_with_runtime(case, run_job)
    assert (row.verdict, row.node) == ("mismatch", "")
    assert any("gave flaky" in note for note in row.notes)


def raise_timeout(*_):
    raise OracleTimeoutError("the oracle cannot finish")


def test_an_oracle_timeout_in_localization_keeps_the_mismatch(case, monkeypatch):
    monkeypatch.setattr(Localizer, "_find_failure", raise_timeout)
    assert check_with_runtime(case, make_fusion_bug(make_scale_rewrite(2.0))).verdict == "mismatch"


@pytest.mark.parametrize(("rewrite", "verdict"), [(make_scale_rewrite(2.0), "mismatch"), (raise_error, "error")])
def test_an_oracle_timeout_keeps_the_failure_of_an_earlier_node(case, monkeypatch, rewrite, verdict):
    def inject(model):
        if len(model.graph.node) == 1:
            make_bug_injector(rewrite, ["gelu0"])(model)

    def store_until_timeout(propagation, step, runs):
        return raise_timeout() if step.node.name == "gelu2" else store_runs(propagation, step, runs)

    store_runs = ErrorPropagation._store_runs
    monkeypatch.setattr(ErrorPropagation, "_store_runs", store_until_timeout)
    row = check_case(case, inject=inject)
    assert (row.verdict, row.node) == (verdict, "gelu0")


@pytest.mark.parametrize(
    ("status", "is_isolated_only", "detail"),
    [
        ("error", True, "in isolation on the large inputs, though it runs the full model"),
        ("error", False, "the first failure is in Abs node 'a' on the large inputs"),
        ("crash", False, "in isolation on the large inputs"),
    ],
)
def test_the_detail_reports_a_full_model_run_only_if_it_succeeded(tmp_path, status, is_isolated_only, detail):
    def run_job(job):
        is_large = all(to_array(x).min() > 5 for x in job.inputs.values())
        is_target = len(list_node_names(job)) == 1 or not is_isolated_only
        return JobResult(status, "too large") if is_large and is_target else CORRECT_RUNTIME(job)

    model = parse_model("g (float[4] x) => (float[4] y) { a = Abs(x) y = Neg(a) }")
    assert check_with_runtime(load_case(model, tmp_path), run_job).detail.endswith(detail)


@pytest.mark.parametrize(("op_types", "inaccurate_ops"), [(["MatMul"], set()), (["MatMul", "Add"], {"MatMul", "Add"})])
def test_rounding_does_not_explain_a_single_node_that_is_incorrect_in_isolation(op_types, inaccurate_ops):
    localizer = Mock(**{"_find_failure.return_value": None, "node_results.worst_case_ops": set()})
    failure = Mock(nodes=[onnx.NodeProto(op_type=op_type) for op_type in op_types], result=Mock(verdict="mismatch"))
    localizer.find_incorrect_node.return_value = failure
    assert Localizer.find_inaccurate_operators(localizer, failure) == inaccurate_ops

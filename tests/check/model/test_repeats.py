"""Every repeat of a standalone model is compared, and neither rounding nor a random operator makes it flaky."""

import itertools

import numpy as np
import pytest

import onnx_crosscheck
from check.model import accumulators
from check.model.model_helpers import disable_additional_sets, load_case, make_weights, parse_model
from check.test_sequences import check_cases, make_sequence_case
from mocks.in_process import make_runner
from onnx_crosscheck.check.sequences import explain_failure
from onnx_crosscheck.check.verdict import make_check, make_job, make_sequence_job
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes.adapter import Adapter, Answer, Tensor, Unsupported
from onnx_crosscheck.runtimes.ort.cpu import Cpu
from support import write_data_sets


class StatefulAdapter(Adapter):
    """ONNX Runtime, with `transform(run_number, job, outputs)` applied to each run of a session."""

    def __init__(self, transform):
        self._runtime, self._transform = Cpu(), transform

    def load(self, job):
        return self._runtime.load(job), itertools.count(1)

    def run_session(self, session, job):
        outputs = self._runtime.run_session(session[0], job).outputs
        return Answer(self._transform(next(session[1]), job, outputs))


def add_one_on_tenth_run(run_number, job, outputs):
    return [Tensor.from_numpy(y.numpy() + np.float32(run_number == 10)) for y in outputs]


@pytest.mark.parametrize("repeat", [None, 12])
def test_a_race_before_a_random_operator_is_found(tmp_path, repeat):
    model = parse_model("g (float[8] x) => (float[8] y) { a = Tanh(x) r = RandomNormalLike(x) y = Add(a, r) }")
    case = disable_additional_sets(load_case(model, tmp_path, repeat=repeat))
    (row,) = check_cases([case], StatefulAdapter(add_one_on_tenth_run))
    assert row.verdict == "flaky" and f"mismatch in 1 of {repeat or 64} runs" in row.detail
    (row,) = check_cases([case], StatefulAdapter(lambda _, job, outputs: outputs))
    assert row.verdict == "agree"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "agree"), (1.25, "flaky")])
def test_a_varying_summation_order_is_not_a_race(tmp_path, factor, verdict):
    weights = np.abs(make_weights(2048, 16)).astype(np.float16)
    model = parse_model("g (float16[4, 2048] x) => (float16[4, 16] y) { a = Abs(x) y = MatMul(a, w) }", w=weights)
    run_sequentially = accumulators.make_runtime(accumulators.sum_sequentially, factor)

    def change_order(run_number, job, outputs):
        return run_sequentially(job).outputs if run_number == 10 else outputs

    (row,) = check_cases([disable_additional_sets(load_case(model, tmp_path))], StatefulAdapter(change_order))
    assert row.verdict == verdict, row.detail


def test_an_input_set_that_ran_cannot_become_unsupported():
    def reject_later_run(run_number, job, outputs):
        if run_number == 8:
            raise Unsupported("no kernel")
        return outputs

    (row,) = check_cases([make_sequence_case()], StatefulAdapter(reject_later_run))
    assert (row.verdict, row.observed) == ("flaky", "error") and "no kernel" in row.detail


@pytest.mark.parametrize(("input_set", "verdict"), [(0, "pass"), (2, "crash")])
def test_a_crash_on_earlier_inputs_is_left_only_to_another_case(input_set, verdict):
    job = make_job(make_sequence_case())
    check = make_check(job._replace(earlier_inputs=(job.inputs,), input_set=input_set), None)
    crash = check.get_result(JobResult("crash", "it aborted", is_from_earlier_inputs=True))
    assert explain_failure(crash, lambda isolated: isolated.get_result(JobResult("ok", ""))).verdict == verdict


@pytest.mark.parametrize(
    "nodes",
    [
        "r = Constant<value = float {0.5}>() t = Constant<value = bool {1}>() y = Dropout<seed = 1>(x, r, t)",
        """c = Constant<value = bool {1}>() y = If(c) <
            then_branch = t () => (float[64] a) { a = RandomUniformLike<seed = 1.0>(x) },
            else_branch = e () => (float[64] b) { b = Neg(x) }>""",
    ],
    ids=["dropout", "branch"],
)
def test_a_recorded_random_sample_is_not_expected_of_every_run(tmp_path, nodes):
    graph, x = f"g (float[64] x) => (float[64] y) {{ {nodes} }}", np.arange(1, 65, dtype=np.float32)
    (case,) = onnx_crosscheck.load(write_data_sets(tmp_path / "probe", graph, [([x], [x])]))
    (sample,) = Cpu().run(make_job(case)).outputs
    cases = onnx_crosscheck.load(write_data_sets(tmp_path / "t", graph, [([x], [sample.numpy()])]))
    (row,) = check_cases(cases, Cpu())
    assert row.verdict == "agree", row.detail


def test_a_retry_that_ends_on_earlier_inputs_does_not_erase_a_mismatch():
    case = make_sequence_case().select_input_set(0)
    case.earlier_inputs, case.repeat_count = [case.inputs], 1
    job_results = iter(
        [
            JobResult("ok", "", [Tensor.from_numpy(case.inputs["x"])]),
            JobResult("crash", "it aborted", is_from_earlier_inputs=True),
        ]
    )
    correct_result = JobResult("ok", "", [Tensor.from_numpy(-case.inputs["x"])])
    runner = make_runner(lambda _: next(job_results, correct_result))
    result = runner.run(make_check(make_sequence_job(case), case.outputs))
    assert (result.verdict, result.observed) == ("flaky", "mismatch")

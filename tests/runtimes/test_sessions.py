"""An adapter that separates loading from running gets one session for a model's input sets."""

import numpy as np
import pytest

from check.model.model_helpers import check_with_runtime, load_case, parse_model
from onnx_crosscheck.process import server
from onnx_crosscheck.process.job_executor import JobExecutor
from onnx_crosscheck.runtimes.adapter import Adapter, Answer, Job, Tensor
from onnx_crosscheck.runtimes.ort.cpu import Cpu
from runtimes.jobs import ABS, get_output_values

INPUT_SETS = tuple({"x": Tensor(2, (), bytes([value]))} for value in range(4))
MODEL = Job(b"model", INPUT_SETS[0], keeps_session=True)
SUBGRAPH = Job(b"subgraph", {})


class SessionCounter(Adapter):
    """An adapter whose note is the number of the session that ran the job."""

    def __init__(self, device=""):
        self.device, self.session_count = device, 0

    def is_device(self):
        return bool(self.device)

    def load(self, job):
        self.session_count += 1
        return self.session_count

    def run_session(self, session, job):
        if job.case == "raise":
            raise RuntimeError("injected")
        return Answer([], notes=[session])


def make_input_set_job(index, **fields):
    return MODEL._replace(inputs=INPUT_SETS[index], earlier_inputs=INPUT_SETS[:index], **fields)


@pytest.mark.parametrize(
    ("device", "jobs", "expected"),
    [
        pytest.param("", [MODEL, make_input_set_job(1), make_input_set_job(2)], "111", id="later input sets"),
        pytest.param("", [MODEL, make_input_set_job(1), make_input_set_job(3)], "112", id="a skipped input set"),
        pytest.param("", [MODEL, MODEL, make_input_set_job(1), make_input_set_job(1)], "1223", id="retries"),
        pytest.param("", [MODEL, SUBGRAPH, make_input_set_job(1)], "121", id="a subgraph in between"),
        pytest.param("GPU", [MODEL, make_input_set_job(1), SUBGRAPH, make_input_set_job(2)], "1123", id="device"),
        pytest.param("", [MODEL, make_input_set_job(1, model=b"other")], "12", id="another model"),
        pytest.param("", [MODEL, make_input_set_job(1, case="raise"), make_input_set_job(2)], "12", id="an error"),
    ],
)
def test_only_later_input_sets_reuse_a_session(device, jobs, expected):
    job_results = map(JobExecutor(SessionCounter(device)).run_job, jobs)
    assert "".join(note for job_result in job_results for note in job_result.notes) == expected


def test_an_overridden_run_is_never_bypassed():
    class AnnotatingAdapter(Cpu):
        def run(self, job):
            return super().run(job)._replace(notes=["overridden"])

    job_result = JobExecutor(AnnotatingAdapter()).run_job(ABS._replace(keeps_session=True))
    assert (get_output_values(job_result), job_result.notes) == ([[1, 2]], ["overridden"])
    assert server._describe_adapter(Cpu()).reads_paths and not server._describe_adapter(AnnotatingAdapter()).reads_paths


def test_a_bug_in_a_reused_session_is_flaky(tmp_path):
    class StaleOutputAdapter(Cpu):
        def load(self, job):
            return super().load(job), []

        def run_session(self, session, job):
            session[1].append(super().run_session(session[0], job))
            return session[1][0]

    paths = [tmp_path / "first.npz", tmp_path / "second.npz"]
    for value, path in enumerate(paths):
        np.savez(path, x=np.float32([value + 0.5, 2]))
    model = parse_model("g (float[2] x) => (float[2] y) { a = Abs(x) y = Tanh(a) }")
    case = load_case(model, tmp_path, inputs=paths)
    assert check_with_runtime(case, JobExecutor(Cpu()).run_job).verdict == "agree"
    row = check_with_runtime(case, JobExecutor(StaleOutputAdapter()).run_job)
    assert (row.verdict, row.observed, row.blame) == ("flaky", "mismatch", "runtime")

"""The verdict for one case on one runtime. Blame is assigned separately, in blame.py."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onnx_cases.case import Case, ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_crosscheck.check import accuracy
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.results.rows import DISCREPANCIES, Difference, Verdict
from onnx_crosscheck.runtimes.adapter import Job, Tensor
from onnx_crosscheck.runtimes.arrays import from_array, to_array


@dataclass(slots=True)
class VerdictResult:
    """A verdict, with its detail and the job result that it was computed from."""

    verdict: Verdict
    detail: str
    job_result: JobResult
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    check: Check | None = None
    """The check that produced this result, for retries."""
    observed: Verdict | None = None
    """For `flaky`: the failure in `job_result`."""
    preceded_by: list[str] = field(default_factory=list)
    """For `flaky`: the ids of the fewest earlier cases that reproduce it."""
    has_failed_probe: bool = False
    """After this failure, the process also failed a model that it had passed."""
    is_load_excluded: bool = False
    """Another attempt failed in a way that machine load does not explain."""
    run_index: int = 0
    """The index of the failing run among the runs of its job."""
    failed_run_count: int = 0
    """For `flaky` within one session: the number of failing runs of that input set."""
    needs_earlier_runs: bool = False
    """The failing input set passes in a new session."""

    @property
    def is_failure(self) -> bool:
        return self.verdict in DISCREPANCIES

    @property
    def may_be_load(self) -> bool:
        """Whether it is a timeout or a memory shortage that other work may explain."""
        return self.job_result.may_be_caused_by_load and not (self.is_load_excluded or self.verdict == "flaky")


class Check(NamedTuple):
    """A job, and the function that computes the verdict from its result."""

    job: Job
    evaluate: Callable[[JobResult], VerdictResult]
    """It is called for one run, whose input set is `JobResult.input_set`."""
    job_result: JobResult | None = None
    """The result of the first attempt, if one has been made."""

    def get_result(self, job_result: JobResult) -> VerdictResult:
        """Evaluate `job_result`, and attach this check to the verdict."""
        result = _evaluate_runs(self.job, job_result, self.evaluate) if job_result.runs else self.evaluate(job_result)
        result.check = self
        return result


def _evaluate_runs(job: Job, job_result: JobResult, evaluate: Callable[[JobResult], VerdictResult]) -> VerdictResult:
    """Return the verdict of the first failing run in `job_result`, by `evaluate` for one run.

    It is `flaky` if another run of the same input set passed.
    """
    set_count, results_by_id = 1 + len(job.later_inputs), {}
    successful_result = job_result._replace(status="ok", detail="", process_exit=None, is_memory_low=False, runs=())
    results: list[VerdictResult] = []
    for run_index, outputs in enumerate(job_result.runs):
        # Runs of one input set with equal outputs share one list.
        if id(outputs) not in results_by_id:
            run_result = successful_result._replace(outputs=outputs, input_set=run_index % set_count)
            results_by_id[id(outputs)] = evaluate(run_result)
        results.append(results_by_id[id(outputs)])
    if job_result.status == "unsupported" and len(results) >= set_count:
        # The session has already run this input set, so it lacks no kernel.
        job_result = job_result._replace(status="error")
    if job_result.status != "ok":
        results.append(evaluate(job_result._replace(outputs=(), runs=(), input_set=len(results) % set_count)))
    if not (failing_indices := [index for index, result in enumerate(results) if result.is_failure]):
        result = next((result for result in reversed(results) if result.verdict != "pass"), results[0])
        # A later comparison with other expected outputs needs every run.
        return replace(result, job_result=job_result)
    # The exit of a process takes precedence, since the retry policy must know of it.
    run_index = failing_indices[-1 if job_result.status in ("crash", "timeout") else 0]
    failure, same_set_results = results[run_index], results[run_index % set_count :: set_count]
    failure.run_index = run_index
    if failure.job_result.may_be_caused_by_load or all(result.verdict != "pass" for result in same_set_results):
        return failure
    failure_count = sum(result.verdict == failure.verdict for result in same_set_results)
    detail = f"{failure.verdict} in {failure_count} of {len(same_set_results)} runs in one session: {failure.detail}"
    return replace(failure, verdict="flaky", detail=detail, observed=failure.verdict, failed_run_count=failure_count)


def make_check(job: Job, outputs: Sequence[ExpectedOutput] | None, job_result: JobResult | None = None) -> Check:
    """Return the check of `job`, a valid model, against `outputs`. With None, any output passes."""
    return Check(job, lambda actual: compute_verdict(outputs, actual), job_result)


def make_job(case: Case) -> Job:
    """Return the job that runs the model of `case` on its first input set, once."""
    assert case.model is not None
    inputs = convert_inputs(case.inputs)
    job = Job(case.model, inputs, case.id or None, is_whole=case.is_full_model, is_production=case.is_production)
    if not case.file:
        return job
    return job._replace(model=b"" if case.file.content is case.model else case.model, path=case.file.path)


def convert_inputs(inputs: Mapping[str, Array]) -> dict[str, Tensor]:
    """Convert the arrays in `inputs` to the tensors of a job."""
    return {name: from_array(array) for name, array in inputs.items()}


def make_sequence_job(case: Case) -> Job:
    """Return the job that runs the earlier inputs and all input sets of `case` in one session, once."""
    if not (case.earlier_inputs or case.shares_session or len(case.input_sets) > 1):
        return make_job(case)
    return make_job(case)._replace(
        earlier_inputs=tuple(map(convert_inputs, case.earlier_inputs)),
        later_inputs=tuple(convert_inputs(inputs) for inputs, _ in case.input_sets[1:]),
        keeps_session=case.shares_session,
    )


def compute_verdict(outputs: Sequence[ExpectedOutput] | None, job_result: JobResult) -> VerdictResult:
    """Compare `job_result` with the expected `outputs`. With None, any output passes."""
    if job_result.status != "ok":
        verdict = "error" if job_result.status == "memory" else job_result.status
        return VerdictResult(verdict, job_result.detail, job_result)
    if outputs is None:
        return VerdictResult("pass", "it ran", job_result)
    if len(job_result.outputs) != len(outputs):
        detail = f"output count: actual {len(job_result.outputs)}, expected {len(outputs)}"
        return VerdictResult("mismatch", detail, job_result)
    arrays = []
    for expected, tensor in zip(outputs, job_result.outputs, strict=True):
        try:
            arrays.append(to_array(tensor))
        except (KeyError, TypeError, ValueError) as error:
            return VerdictResult("error", f"{expected.name} is not a tensor: {error}", job_result)
    comparisons = map(accuracy.compare_output, accuracy.apply_actual_scales(outputs, arrays), arrays, strict=True)
    mismatches = [mismatch for mismatch in comparisons if mismatch]
    if mismatches:
        return VerdictResult("mismatch", mismatches[0].detail, job_result, [m.difference for m in mismatches])
    return VerdictResult("pass", "matches the expected output", job_result)


def evaluate_invalid_model(job_result: JobResult) -> VerdictResult:
    """Return the verdict for `job_result` on an invalid model, assuming the repaired one runs."""
    if job_result.status == "ok":
        return VerdictResult("accepted", "ran a model that ONNX's checker rejects", job_result)
    if job_result.status in ("error", "unsupported"):
        return VerdictResult("rejected", f"rejected the model: {job_result.detail}", job_result)
    return compute_verdict((), job_result)

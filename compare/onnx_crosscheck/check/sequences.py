"""The explanation of a failure in a reused session: its run, and whether it needs the earlier runs."""

import dataclasses
from collections.abc import Callable, Mapping

from onnx_crosscheck.check.verdict import Check, VerdictResult
from onnx_crosscheck.formatting import format_count, join_truncated
from onnx_crosscheck.runtimes.adapter import Job, Tensor


def explain_failure(failure: VerdictResult, run_check: Callable[[Check], VerdictResult]) -> VerdictResult:
    """Return the confirmed `failure`, after `run_check` has run its input set in a new session."""
    check, input_set = failure.check, failure.job_result.input_set
    if not (check and failure.is_failure and (check.job.earlier_inputs or check.job.later_inputs)):
        return failure
    job = check.job
    if job.later_inputs and not failure.run_index:
        return dataclasses.replace(failure, detail=f"{failure.detail}; {_describe_run(job, failure)}")
    if failure.verdict == "flaky" and not failure.failed_run_count:
        # It passed in a retry, so one more pass would not show that it needs the earlier runs.
        return dataclasses.replace(failure, detail=f"{failure.detail}; {_describe_run(job, failure)}")
    if failure.job_result.is_from_earlier_inputs and job.input_set:
        # Those are input sets of this standalone model, so no other case reports the failure.
        return dataclasses.replace(failure, detail=f"{failure.detail}, while a new session ran the earlier input sets")
    repeat_count = job.repeat_count if failure.failed_run_count else 1
    isolated_job = job.split_input_sets()[input_set]._replace(repeat_count=repeat_count)
    isolated = run_check(Check(isolated_job, lambda result: check.evaluate(result._replace(input_set=input_set))))
    if failure.job_result.is_from_earlier_inputs:
        # The case of those inputs reports this failure.
        isolated.notes.append(f"it ran in a new session, since an earlier input set gives {failure.verdict}")
        return isolated
    is_passing = isolated.verdict == "pass"
    if job.earlier_inputs and not is_passing:
        return failure
    outcome = "passes" if is_passing else f"gives {isolated.verdict}"
    detail = f"{failure.detail}; {_describe_run(job, failure)}; in a new session that input set {outcome}"
    failure = dataclasses.replace(failure, detail=detail, needs_earlier_runs=is_passing)
    if job.later_inputs or failure.verdict == "flaky":
        return failure
    # The case is this input set alone, and the runtime has both failed and passed it.
    detail = f"{failure.verdict} in a reused session: {detail}"
    return dataclasses.replace(failure, verdict="flaky", detail=detail, observed=failure.verdict)


def _describe_run(job: Job, failure: VerdictResult) -> str:
    """Return the run of `job` in which `failure` occurred, with its shapes and those of the previous run."""
    all_inputs, index = [*job.earlier_inputs, job.inputs, *job.later_inputs], failure.job_result.input_set
    if job.later_inputs:
        position = f"in run {index + 1} of {len(job.later_inputs) + 1}"
        repetition = failure.run_index // (len(job.later_inputs) + 1)
        position += f" of repetition {repetition + 1}" if repetition else ""
    else:
        position = f"after {format_count(len(job.earlier_inputs), 'earlier input set')} in its session"
    index += len(job.earlier_inputs)
    previous = f"; previously {_format_shapes(all_inputs[index - 1])}" if index or failure.run_index else ""
    return f"{position} ({_format_shapes(all_inputs[index])}{previous})"


def _format_shapes(inputs: Mapping[str, Tensor]) -> str:
    shapes = [f"{name} [{','.join(map(str, tensor.shape))}]" for name, tensor in inputs.items()]
    return join_truncated(shapes, 3) if shapes else "no inputs"

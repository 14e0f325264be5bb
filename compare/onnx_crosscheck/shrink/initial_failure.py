"""Selection of the case to shrink, and reproduction of its initial failure."""

import dataclasses
from collections.abc import Iterator

import onnx

from onnx_cases.case import Case, LazyCase
from onnx_cases.graph import external_data, validation
from onnx_cases.graph.extraction import Sample
from onnx_cases.graph.traversal import iter_tensors
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.oracle.expected_outputs import INTERVAL_RULE
from onnx_crosscheck.check.blame import Evidence, assign_blame, get_test_outputs
from onnx_crosscheck.check.verdict import VerdictResult, compute_verdict, make_job
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.formatting import escape_control_characters, join_truncated
from onnx_crosscheck.results.rows import Blame
from onnx_crosscheck.runtimes.arrays import to_array
from onnx_crosscheck.schedule.run import Request, find_sources
from onnx_crosscheck.shrink.executor import CandidateExecutor
from onnx_crosscheck.shrink.failure import Failure, select_failing_result

# The number of attempts to reproduce a failure that depends on timing or uninitialised memory.
MAX_ATTEMPTS = 3
_MAX_WEIGHT_BYTES = 1 << 30
_REASONS_BY_BLAME: dict[Blame, str] = {
    "unspecified": "ONNX forbids these inputs, or does not define the elements that differ",
    "rounding": "the output exceeds the test's tolerance by no more than rounding explains",
}


class NoFailureError(CannotRun):
    """The case passes in a new process."""


def find_entries(request: Request) -> Iterator[LazyCase]:
    """Yield the cases under the paths of `request` that match its filter."""
    for source in find_sources(request.paths, request.output, request.options.limits):
        yield from request.case_filter.filter_entries(source.list_cases(request.options))


def select_case(request: Request) -> Case:
    """Return the one case that `request` selects. Raises CannotRun if it cannot be shrunk."""
    (path,), case_filter, matches = request.paths, request.case_filter, list(find_entries(request))
    by_id = [entry for entry in matches if entry.id in case_filter.keywords]
    matches = by_id or [entry for entry in matches if entry.name in case_filter.keywords] or matches
    if not matches:
        raise CannotRun(f"no test in {path}" + (f" matches {case_filter}" if case_filter else ""))
    if len(matches) > 1:
        ids = join_truncated([escape_control_characters(entry.id) for entry in matches], 8, "\n  ")
        raise CannotRun(f"{len(matches):,} cases match; choose one with --case:\n  {ids}")
    case = matches[0].convert()
    case.repeat_count = request.options.repeat
    if case.ruling:
        verdict, reason = case.ruling
        raise make_rejection_error(case, f"has no valid model to shrink ({verdict}: {reason})")
    if case.unsupported:
        raise make_rejection_error(case, f"has no model to shrink: {case.unsupported}")
    if case.violated_precondition:
        raise make_rejection_error(case, f"is an incorrect test: {case.violated_precondition}")
    return case


def make_rejection_error(case: Case, reason: str) -> CannotRun:
    """Return the error that rejects `case` for `reason`."""
    return CannotRun(escape_control_characters(f"{case.id} {reason}"))


def find_failing_subgraph(case: Case, executor: CandidateExecutor) -> Case:
    """Return the failing subgraph that `run` reports for `case`, which is a full model.

    The tolerance intervals of a deep graph are too wide to shrink it directly.
    """
    from onnx_crosscheck.check.model.rows import find_failing_subgraph

    runner, label = executor.make_runner(executor.runtime), executor.runtime.label
    if case.is_standalone and (failure := find_failing_subgraph(case, runner, executor.runtime, executor.make_runner)):
        check = failure.result.check
        earlier_inputs = check.job.earlier_inputs if check and failure.result.verdict == "flaky" else ()
        arrays = [{name: to_array(tensor) for name, tensor in inputs.items()} for inputs in earlier_inputs]
        return dataclasses.replace(
            _copy_identity(failure.case, case), earlier_inputs=arrays, repeat_count=case.repeat_count
        )
    result = runner.run_valid_job(make_job(case), None if case.is_standalone else case.outputs)
    _require_failure(case, result, label)
    if not case.is_standalone and (failure := find_failing_subgraph(case, runner, executor.runtime)):
        return _copy_identity(failure.case, case)
    if result.verdict == "mismatch":
        raise make_rejection_error(case, f"shows no bug in {label}: it is within rounding of the oracle")
    return case


def _copy_identity(subgraph: Case, full_model: Case) -> Case:
    return dataclasses.replace(subgraph, id=full_model.id, name=full_model.name, source=full_model.source)


def reproduce_failure(case: Case, executor: CandidateExecutor) -> tuple[Failure, list[str]]:
    """Return the failure of `case` and its notes. Raises CannotRun unless it is a runtime bug."""
    executor.is_full_model = case.is_full_model
    sample, notes = _apply_transforms(make_sample(case), executor)
    names = zip(case.outputs, sample.outputs, strict=True)
    test_outputs = [dataclasses.replace(output, name=name) for output, name in names]
    has_final_intervals = case.is_from_oracle and all(output.rule == INTERVAL_RULE for output in test_outputs)
    oracle_outputs = test_outputs if has_final_intervals else executor.compute_expected(sample)
    if isinstance(oracle_outputs, OracleUnsupportedError):
        expected = test_outputs if get_test_outputs(case) else None
        notes.append(f"the oracle cannot compute the test: {oracle_outputs}")
    else:
        expected = oracle_outputs
    for _ in range(max(MAX_ATTEMPTS, executor.repeat_count)):
        compared_outputs = test_outputs if case.has_expected_values else expected
        job_result = select_failing_result(executor.run(sample), compared_outputs)
        result = compute_verdict(compared_outputs, job_result)
        if result.verdict != "pass":
            break
    failure, label = Failure(sample, job_result, expected), executor.runtime.label
    _require_failure(case, result, label)
    if reason := _explain_not_a_bug(case, result, failure, label):
        raise make_rejection_error(case, reason)
    return failure, [*notes, *job_result.notes]


def make_sample(case: Case) -> Sample:
    """Return the model and inputs of `case`, with external weights embedded in the one file."""
    model = onnx.load_from_string(case.model or b"")
    external = list(filter(external_data.is_external, iter_tensors(model)))
    if sum(map(external_data.count_bytes, external)) > _MAX_WEIGHT_BYTES:
        raise make_rejection_error(case, "needs over 1 GB of weights to fail, too much for a reproducer")
    for tensor in external:
        external_data.embed_data(tensor, case.file.path if case.file else case.source)
    return Sample(model, case.inputs, tuple(case.earlier_inputs))


def _require_failure(case: Case, result: VerdictResult, runtime: str) -> None:
    if result.verdict == "unsupported":
        raise make_rejection_error(case, f"is unsupported on {runtime}: {result.detail}")
    if result.verdict in ("pass", "flaky"):
        message = f"{case.id} does not fail on {runtime}: there is nothing to shrink"
        raise NoFailureError(escape_control_characters(message))
    if result.verdict == "mismatch" and case.expected_output_error:
        raise make_rejection_error(case, f"is an incorrect test: {case.expected_output_error}")


def _explain_not_a_bug(case: Case, result: VerdictResult, failure: Failure, runtime: str) -> str | None:
    """Return why the failure is not a bug in `runtime`, or None if it is one.

    `result` is by the test's accuracy rule, and `failure` is by the oracle's.
    """
    if result.verdict == "error" and (checker_error := validation.get_checker_error(failure.sample.content)):
        return f"is rejected by ONNX's checker as well as by {runtime}: {checker_error}"
    outputs = list(map(to_array, failure.job_result.outputs)) if result.differences else []
    evidence = Evidence(result.verdict, outputs, get_test_outputs(case), failure.oracle)
    if (blame := assign_blame(evidence)) in _REASONS_BY_BLAME:
        return f"shows no bug in {runtime}: {_REASONS_BY_BLAME[blame]} (blame {blame})"
    if result.differences and failure.verdict == "pass":
        return f"shows no bug in {runtime}: its output conforms to ONNX, unlike the test's"
    return None


def _apply_transforms(sample: Sample, executor: CandidateExecutor) -> tuple[Sample, list[str]]:
    """Return `sample` after the runtime's transforms, so that a reproducer needs none."""
    runner, runtime_process = (executor.make_runner(executor.runtime), executor.process_pool(executor.runtime))
    job, notes = runner.transform_job(executor.make_job(sample), lambda j: runtime_process(j).status != "unsupported")
    if job.model is not sample.content:
        sample = Sample(onnx.load_from_string(job.model), sample.inputs, sample.earlier_inputs)
    return sample, notes

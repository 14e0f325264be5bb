"""The worker process, which shrinks one case at a time."""

import contextlib
import functools
import os

import numpy as np
from onnx import GraphProto

from onnx_cases.case import Case, InputSet
from onnx_cases.graph.traversal import iter_nodes
from onnx_cases.model_analysis.indexed_model import load_indexed_model
from onnx_cases.onnx import export
from onnx_cases.oracle.budget import limit_oracle
from onnx_crosscheck import atomic_write
from onnx_crosscheck.check import verdict
from onnx_crosscheck.check.reduced_precision import ReducedPrecisionCheck, format_precision_note
from onnx_crosscheck.check.required_setting import RequiredSetting
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.formatting import format_count
from onnx_crosscheck.process.channel import Channel
from onnx_crosscheck.process.runtime_process import RuntimeProcess, RuntimeProcessPool
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.shrink import flaky, initial_failure, output_directory, reproducer, script, sessions
from onnx_crosscheck.shrink.evidence import collect_evidence
from onnx_crosscheck.shrink.executor import CandidateExecutor
from onnx_crosscheck.shrink.failure import Failure
from onnx_crosscheck.shrink.flaky import Trigger
from onnx_crosscheck.shrink.issue import Issue, format_size
from onnx_crosscheck.shrink.reduce_graph import reduce_graph
from onnx_crosscheck.shrink.reduce_tensors import reduce_tensors
from onnx_crosscheck.shrink.reducer import Reducer, SearchTimeoutError
from onnx_crosscheck.shrink.worker_client import ShrinkRequest, ShrinkResult


def main(channel: Channel) -> None:
    """Serve the shrink requests on `channel` until it closes."""
    process_pool = RuntimeProcessPool(functools.partial(RuntimeProcess, timeout=spec.DEFAULT_TIMEOUT, fork=True))
    with contextlib.closing(process_pool), contextlib.suppress(EOFError), np.errstate(all="ignore"):
        while True:
            shrink_request = channel.receive()
            try:
                with limit_oracle(shrink_request.request.options.limits, shrink_request.request.timeout):
                    channel.send(shrink_case(shrink_request, process_pool))
            except CannotRun as error:
                channel.send(error)


def shrink_case(shrink_request: ShrinkRequest, process_pool: RuntimeProcessPool) -> ShrinkResult:
    """Shrink the case that `shrink_request` selects, and write its reproducer."""
    request = shrink_request.request
    runtime, output = spec.parse_spec(request.runtimes[0]), request.output
    timeout = request.timeout or spec.DEFAULT_TIMEOUT
    assert output is not None
    original = initial_failure.select_case(request)
    runtime = runtime.select_variant(original)
    output_directory.validate_directory(output, original.source)
    adapter_info = process_pool(runtime).start()
    if not adapter_info.runs_any_model:
        raise CannotRun(f"{runtime.name} only reads results, so it cannot try smaller models")
    executor = CandidateExecutor(process_pool, runtime, timeout)
    executor.is_production = original.is_production
    if precisions := adapter_info.reduced_precisions:
        executor.reduced_precisions = precisions
        original.input_sets = [
            InputSet(inputs, ReducedPrecisionCheck(original.select_input_set(index), precisions).widen_outputs(outputs))
            for index, (inputs, outputs) in enumerate(original.input_sets)
        ]
    case, trigger, initial, notes = _reproduce_failure(shrink_request, original, executor)
    notes += [format_precision_note(precisions)] if precisions else []
    failure, search_notes = (
        reduce_failure(executor, initial, shrink_request.budget_seconds) if trigger.repeat_count == 1 else (initial, [])
    )
    issue = Issue(
        original, _format_original_size(original, case, initial),
        reproducer.make_case(case, failure), failure,
        collect_evidence(case, initial, failure, executor), runtime, adapter_info,
        list(dict.fromkeys([*notes, *search_notes])), trigger,
        None if trigger.preceding_cases else _find_required_setting(failure, executor),
    )  # fmt: skip
    with output_directory.stage_files(output) as directory:
        export.write_directory(exported := reproducer.add_earlier_runs(issue.case, failure, executor), directory)
        for number, preceding in enumerate(trigger.preceding_cases, 1):
            export.write_directory(
                preceding, os.path.join(directory, output_directory.PRECEDING_DIRECTORY, str(number))
            )
        _write_script(directory, issue, timeout, export.list_input_directories(exported))
        atomic_write.write_file(os.path.join(directory, "issue.md"), issue.format_markdown())
    written_files = output_directory.list_files(output)
    summary = issue.format_summary(output, written_files)
    operators = failure.sample.operators
    return ShrinkResult(summary, failure.verdict, operators, written_files, issue.title, issue.detail)


def _reproduce_failure(
    shrink_request: ShrinkRequest, original: Case, executor: CandidateExecutor
) -> tuple[Case, Trigger, Failure, list[str]]:
    """Return the failing case or subgraph, its trigger, the failure and its notes."""
    case, is_flaky = original, shrink_request.verdict == "flaky"
    try:
        if original.is_standalone:
            case = initial_failure.find_failing_subgraph(original, executor)
        case, executor.session_repeat_count = sessions.select_failing_run(case, executor)
        if case.earlier_inputs or executor.session_repeat_count > 1:
            trigger = Trigger(repeat_count=executor.session_repeat_count, is_one_session=True)
            return case, trigger, *initial_failure.reproduce_failure(case, executor)
        if not is_flaky:
            return _reproduce_in_isolation(shrink_request, original, case, executor)
    except initial_failure.NoFailureError as no_failure:
        if shrink_request.verdict and not is_flaky:
            raise
        error: CannotRun = no_failure
    case, executor.session_repeat_count = (original if original.is_standalone else case).select_input_set(0), 1
    if is_flaky:
        candidates = flaky.load_recorded_cases(shrink_request.request, shrink_request.preceding_cases)
        error = initial_failure.make_rejection_error(
            case, "did not fail again, in isolation or after its earlier cases"
        )
    else:
        candidates = flaky.load_earlier_cases(shrink_request.request, case)
    if not (found_trigger := flaky.find_trigger(case, candidates, executor)):
        raise error
    executor.preceding_jobs = list(map(verdict.make_job, found_trigger.preceding_cases))
    executor.repeat_count = found_trigger.repeat_count
    return case, found_trigger, *initial_failure.reproduce_failure(case, executor)


def _reproduce_in_isolation(
    shrink_request: ShrinkRequest, original: Case, case: Case, executor: CandidateExecutor
) -> tuple[Case, Trigger, Failure, list[str]]:
    if original.is_full_model and not original.is_standalone:
        case = initial_failure.find_failing_subgraph(case, executor)
    initial, notes = initial_failure.reproduce_failure(case, executor)
    if shrink_request.verdict not in (None, initial.verdict):
        reason = f"no longer gives {shrink_request.verdict}, but {initial.verdict}"
        raise initial_failure.make_rejection_error(original, reason)
    return case, Trigger(), initial, notes


def _find_required_setting(failure: Failure, executor: CandidateExecutor) -> RequiredSetting | None:
    result = verdict.make_check(executor.make_job(failure.sample), failure.expected).get_result(failure.job_result)
    return executor.make_runner(executor.runtime).policy.find_required_setting(result)


def _format_original_size(original: Case, subgraph: Case, initial: Failure) -> str:
    if subgraph.model is original.model and not original.is_standalone:
        return format_size(initial.sample)
    graph = GraphProto(node=load_indexed_model(original).nodes)
    return f"a model of {format_count(len(list(iter_nodes(graph))), 'node')}"


def reduce_failure(executor: CandidateExecutor, initial: Failure, budget_seconds: float) -> tuple[Failure, list[str]]:
    """Reduce `initial` for at most `budget_seconds`.

    Return the smallest failure that a new process reproduces, and notes on what limited the search.
    """
    reducer, stages, notes, timeout = (Reducer(executor, initial, budget_seconds), [initial], [], executor.timeout)
    # A candidate that takes much longer than the slowest job so far counts as a timeout.
    executor.timeout = min(timeout, 1 + 10 * executor.max_job_seconds)
    try:
        # A failure that needs earlier input sets depends on how their shapes and values differ.
        for step in [reduce_graph] if initial.sample.earlier_inputs else [reduce_graph, reduce_tensors] * 2:
            reducer.select_comparison_runtime()
            step(reducer)
            stages.append(reducer.failure)
    except SearchTimeoutError:
        notes.append("the search ran out of time, which a longer --timeout extends")
    except Exception as error:
        # An unusual candidate can raise in ONNX's own tools. Keep the progress made so far.
        notes.append(f"the search stopped early: {type(error).__name__}: {error}")
    stages.append(reducer.failure)
    executor.timeout = timeout
    for failure in reversed(dict.fromkeys(stages)):
        for _ in range(1 if failure.verdict == "timeout" else initial_failure.MAX_ATTEMPTS):
            repeated = Failure(failure.sample, executor.run_in_new_process(failure.sample), failure.expected)
            if failure.is_equivalent(repeated, same_values=True):
                return repeated, notes
        notes.append("a smaller model was discarded, as it did not fail in a new process")
    return initial, ["the failure is intermittent, so the model was not reduced"]


def _write_script(directory: str, issue: Issue, timeout: float, data_sets: list[str]) -> None:
    runtime, failure, tolerances = (issue.runtime, issue.failure, reproducer.compute_tolerance_arrays(issue.failure))
    if tolerances is None:
        issue.adapter_info = issue.adapter_info._replace(repro_template=None)
        issue.notes.append("no repro.py can be written for the test's accuracy rule")
        return
    if not issue.adapter_info.repro_template:
        issue.notes.append("no repro.py can be written, since the adapter has no template for one")
        return
    if tolerances:
        np.savez_compressed(os.path.join(directory, "accepted.npz"), allow_pickle=False, **tolerances)
    path = os.path.join(directory, "repro.py")
    is_production = any(case.is_production for case in (issue.case, *issue.trigger.preceding_cases))
    atomic_write.write_file(
        path,
        script.render_script(
            runtime, issue.adapter_info, failure, tolerances, timeout, issue.trigger, is_production, data_sets
        ),
    )
    # Running the script for a timeout would only wait for that timeout again.
    if failure.verdict != "timeout" and (reason := script.verify_script(path, runtime, failure)):
        issue.notes.append(reason)

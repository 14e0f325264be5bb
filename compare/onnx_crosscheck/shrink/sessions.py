"""Failures that need a reused session: the fewest earlier input sets, or repetition of one."""

import dataclasses
import functools

import onnx

from onnx_cases.case import Case
from onnx_cases.graph.extraction import Sample
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_crosscheck.check import verdict
from onnx_crosscheck.check.blame import is_illegal
from onnx_crosscheck.check.minimization import minimize_sequence
from onnx_crosscheck.check.repetition import get_repeat_count
from onnx_crosscheck.check.verdict import VerdictResult
from onnx_crosscheck.shrink.executor import Arrays, CandidateExecutor

# A race can fail after any sequence by chance, so a deterministic failure must occur this many times in a row.
_VERIFICATION_COUNT = 3
# One observation is a poor estimate of a failure rate, so the reproducer allows for a much lower one.
_REPEAT_FACTOR, _MIN_REPEAT_COUNT = 4, 64


def select_failing_run(case: Case, executor: CandidateExecutor) -> tuple[Case, int]:
    """Return the failing input set of `case` as a case, and the number of runs in one session that it needs.

    Its `earlier_inputs` are the fewest that it needs. If nothing fails, it has the first input set.
    """
    repeat_count = get_repeat_count(case) if case.repeat_count or executor.can_race(executor.runtime) else 1
    if case.is_standalone or (len(case.input_sets), len(case.earlier_inputs), repeat_count) == (1, 0, 1):
        return case, 1
    if not (result := _run_case(case, repeat_count, executor)).is_failure:
        return case.select_input_set(0), 1
    failing_case = case.select_input_set(result.job_result.input_set)
    history = [
        *case.earlier_inputs,
        *(case.input_sets[i % len(case.input_sets)].inputs for i in range(result.run_index)),
    ]

    def is_failing_after(earlier_inputs: list[Arrays]) -> bool:
        candidate = dataclasses.replace(failing_case, earlier_inputs=earlier_inputs)
        results = (_run_case(candidate, 1, executor) for _ in range(_VERIFICATION_COUNT))
        return all(other.verdict == (result.observed or result.verdict) for other in results)

    if (not history and result.verdict != "flaky") or is_failing_after([]):
        return failing_case, 1
    session_repeat_count = max(_REPEAT_FACTOR * repeat_count, _MIN_REPEAT_COUNT)
    if repeat_count > 1 and _run_case(failing_case, session_repeat_count, executor).is_failure:
        return failing_case, session_repeat_count
    if history and is_failing_after(history):
        failing_case.earlier_inputs = minimize_sequence(history, is_failing_after)
    return failing_case, 1


def _run_case(case: Case, repeat_count: int, executor: CandidateExecutor) -> VerdictResult:
    expected = [outputs if case.has_expected_values else None for _, outputs in case.input_sets]
    job = verdict.make_sequence_job(case)._replace(repeat_count=repeat_count, keeps_session=False)
    check = verdict.Check(job, lambda job_result: verdict.compute_verdict(expected[job_result.input_set], job_result))
    return executor.make_runner(executor.runtime).attempt_checks([check])[0]


class EarlierInputs:
    """Derives the earlier input sets of a reduced model from those of the `initial` sample."""

    def __init__(self, initial: Sample, executor: CandidateExecutor) -> None:
        self._initial, self._executor = initial, executor

    @functools.cached_property
    def _initial_values(self) -> list[Arrays]:
        """The inputs and intermediate values of each earlier run."""
        model, names = self._initial.model, list(self._initial.tensors)
        earlier_inputs = self._initial.earlier_inputs
        return [inputs | self._executor.compute_values(Sample(model, inputs), names) for inputs in earlier_inputs]

    def attach_inputs(self, candidate: Sample, previous: Sample) -> Sample | None:
        """Return `candidate`, a reduction of `previous`, with its earlier input sets. None if any is invalid."""
        if not previous.earlier_inputs:
            return candidate
        # A reduction may rename an input.
        previous_names = {id(array): name for name, array in previous.inputs.items()}
        renamed = {
            name: previous_names[id(x)]
            for name, x in candidate.inputs.items()
            if name not in self._initial_values[0] and id(x) in previous_names
        }
        earlier_inputs = []
        for values, previous_inputs in zip(self._initial_values, previous.earlier_inputs, strict=True):
            values = values | {name: previous_inputs[previous_name] for name, previous_name in renamed.items()}
            if not values.keys() >= candidate.inputs.keys():
                return None
            earlier_inputs.append({name: values[name] for name in candidate.inputs})
        model = _clear_varying_sizes(candidate, earlier_inputs)
        for inputs in earlier_inputs:
            expected = self._executor.compute_expected(Sample(model, inputs))
            if not isinstance(expected, OracleUnsupportedError) and is_illegal(expected):
                return None
        return Sample(model, candidate.inputs, tuple(earlier_inputs))


def _clear_varying_sizes(sample: Sample, earlier_inputs: list[Arrays]) -> onnx.ModelProto:
    """Return the model of `sample`, without the declared sizes that `earlier_inputs` contradict."""
    model, has_changed = onnx.ModelProto.FromString(sample.content), False
    for value in model.graph.input:
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim if value.name in sample.inputs else ()):
            sizes = {inputs[value.name].shape[axis : axis + 1] for inputs in earlier_inputs}
            if dimension.HasField("dim_value") and sizes != {(dimension.dim_value,)}:
                dimension.Clear()
                has_changed = True
    for value in model.graph.output if has_changed else ():
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
    return model

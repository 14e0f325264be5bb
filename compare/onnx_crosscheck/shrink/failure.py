"""A runtime's failure on one model, and its comparison with a failure on another."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx_cases.case import ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.graph.extraction import Sample
from onnx_cases.oracle.interval import ILLEGAL, UNSPECIFIED
from onnx_crosscheck.check.equivalence import is_same_failure
from onnx_crosscheck.check.verdict import VerdictResult, compute_verdict
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.results.rows import Difference, Verdict
from onnx_crosscheck.runtimes.arrays import to_array


@dataclass(frozen=True, eq=False)
class Failure:
    """A model with its inputs, the runtime's job result on it, and the expected outputs."""

    sample: Sample
    job_result: JobResult
    expected: Sequence[ExpectedOutput] | None
    """The oracle's outputs or, if it has none, the test's while they still apply."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "job_result", select_failing_result(self.job_result, self.expected))

    @functools.cached_property
    def result(self) -> VerdictResult:
        return compute_verdict(self.expected, self.job_result)

    @property
    def verdict(self) -> Verdict:
        return self.result.verdict

    @property
    def has_oracle_outputs(self) -> bool:
        return self.expected is not None and all(output.is_from_oracle for output in self.expected)

    @property
    def oracle(self) -> Sequence[ExpectedOutput] | None:
        return self.expected if self.has_oracle_outputs else None

    @property
    def difference(self) -> Difference | None:
        """The first mismatched output's difference. None for an error, a crash or a timeout."""
        return next(iter(self.result.differences), None)

    @property
    def mismatched_output(self) -> tuple[ExpectedOutput, Array]:
        """The expected and actual values of the first mismatched output."""
        assert self.expected and self.difference
        index = self.sample.outputs.index(self.difference.output)
        return self.expected[index], to_array(self.job_result.outputs[index])

    @property
    def worst_index(self) -> Sequence[int] | None:
        """The index of the element that is furthest outside its tolerance interval."""
        difference = self.difference
        return difference.worst[0].index if difference and difference.worst else None

    @property
    def error_ratio(self) -> float:
        """The ratio of the worst element's error to its tolerance."""
        difference = self.difference
        if not (difference and difference.worst and difference.worst[0].error and difference.worst[0].allowed):
            return math.inf
        return difference.worst[0].error / difference.worst[0].allowed

    @property
    def undefined_flags(self) -> int:
        """The union of the expected outputs' flags for unspecified and illegal elements."""
        masks = (output.undefined_flags for output in self.expected or () if output.undefined_flags is not None)
        bits = [np.bitwise_or.reduce(mask, axis=None) for mask in masks]
        return int(np.bitwise_or.reduce([0, *bits])) & (UNSPECIFIED | ILLEGAL)

    def is_equivalent(self, other: Failure, same_values: bool) -> bool:
        """Return whether `other` is the same failure. Without `same_values`, its data differs."""
        graphs = self.sample.model.graph, other.sample.model.graph
        if not is_same_failure(self.result, other.result, *graphs):
            return False
        if self.difference and other.difference:
            # An incorrect value may become NaN downstream, but new data must keep the symptom.
            return same_values or _get_symptom_key(self.difference) == _get_symptom_key(other.difference)
        # A division by zero, for example, raises the same signal as an unrelated bug in Div.
        return same_values or not other.undefined_flags & ~self.undefined_flags


def select_failing_result(job_result: JobResult, expected: Sequence[ExpectedOutput] | None) -> JobResult:
    """Return the result of one run in `job_result`, which repeats one input set: a failing run, if there is one."""
    distinct_outputs = {id(outputs): outputs for outputs in job_result.runs if job_result.status == "ok"}
    run_results = (job_result._replace(outputs=outputs, runs=()) for outputs in distinct_outputs.values())
    failing_results = (result for result in run_results if compute_verdict(expected, result).is_failure)
    return next(failing_results, job_result._replace(runs=()))


def _get_symptom_key(difference: Difference) -> object:
    if difference.symptom != "shape":
        return difference.symptom
    actual, expected = difference.actual_shape, difference.expected_shape
    if len(actual) != len(expected):
        return len(actual) > len(expected)
    return {a > b for a, b in zip(actual, expected, strict=True) if a != b}

"""The smallest failing model so far, and the conditions for a candidate to replace it."""

import time
from collections.abc import Sequence

from onnx_cases.case import ExpectedOutput
from onnx_cases.graph.extraction import Sample, extract_validated
from onnx_cases.graph.printer import find_type_mismatch
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.oracle.expected_outputs import INTERVAL_RULE
from onnx_cases.oracle.interval import ILLEGAL
from onnx_crosscheck.check.blame import is_illegal
from onnx_crosscheck.check.verdict import compute_verdict
from onnx_crosscheck.runtimes.spec import RuntimeSpec
from onnx_crosscheck.shrink.executor import CandidateExecutor
from onnx_crosscheck.shrink.failure import Failure
from onnx_crosscheck.shrink.sessions import EarlierInputs

# This ratio of error to tolerance is unambiguous, so no reduction may go below it.
_CLEAR_ERROR_RATIO = 8


class SearchTimeoutError(Exception):
    """The search has exceeded its time budget."""


class Reducer:
    """The state of a search that starts from `failure` and lasts at most `budget_seconds`.

    Each `try_` method accepts its candidate, and returns True, if it reproduces the failure.
    """

    def __init__(self, executor: CandidateExecutor, failure: Failure, budget_seconds: float) -> None:
        self.executor = executor
        self.failure = failure
        self._min_error_ratio = min(failure.error_ratio / 2, _CLEAR_ERROR_RATIO)
        self._comparison: RuntimeSpec | None = None
        self._deadline = time.monotonic() + budget_seconds
        self._rejected_keys: set[bytes] = set()
        self._earlier_inputs = EarlierInputs(failure.sample, executor)

    @property
    def sample(self) -> Sample:
        return self.failure.sample

    def select_comparison_runtime(self) -> None:
        """Select a comparison runtime that passes the model, and must pass every later candidate.

        This keeps an optimiser bug an optimiser bug, and rejects a candidate that violates an ONNX
        rule which neither the checker nor the oracle enforces.
        """
        passing = (other for other in self.executor.comparison_runtimes if self._is_passing(other, self.failure))
        self._comparison = self._comparison or next(passing, None)

    def _is_passing(self, runtime: RuntimeSpec, failure: Failure) -> bool:
        job_result = self.executor.run(failure.sample, runtime)
        return compute_verdict(failure.expected, job_result).verdict == "pass"

    def try_outputs(self, outputs: Sequence[str]) -> bool:
        """Try the model with only `outputs`, whose expected values still apply."""
        previous, inherited = self.sample, None
        if self.failure.expected:
            inherited = [self.failure.expected[previous.outputs.index(name)] for name in outputs]
        return self._try_candidate(extract_validated(previous, previous.nodes, outputs), True, inherited)

    def try_same_values(self, sample: Sample | None) -> bool:
        """Try `sample`, which computes a subset of the current model's values."""
        return self._try_candidate(sample, True)

    def try_new_values(self, sample: Sample | None) -> bool:
        """Try `sample`, which computes different values, so only the oracle can validate it."""
        return self.failure.has_oracle_outputs and self._try_candidate(sample, False)

    def _try_candidate(
        self, sample: Sample | None, same_values: bool, inherited: list[ExpectedOutput] | None = None
    ) -> bool:
        if time.monotonic() > self._deadline:
            raise SearchTimeoutError
        sample = sample and self._earlier_inputs.attach_inputs(sample, self.sample)
        if sample is None or sample.key in self._rejected_keys:
            return False
        if sample.key == self.sample.key:
            return True
        if failure := self._reproduce_failure(sample, same_values, inherited):
            self.failure = failure
        else:
            self._rejected_keys.add(sample.key)
        return bool(failure)

    def _reproduce_failure(
        self, sample: Sample, same_values: bool, inherited: list[ExpectedOutput] | None
    ) -> Failure | None:
        previous = self.failure
        oracle = inherited if inherited and previous.has_oracle_outputs else self.executor.compute_expected(sample)
        if isinstance(oracle, OracleUnsupportedError):
            if not same_values or (previous.difference and not inherited):
                return None
            expected = inherited
        elif _is_valid_candidate(sample, oracle, previous):
            expected = oracle
        else:
            return None
        candidate = Failure(sample, self.executor.run(sample), expected)
        if not previous.is_equivalent(candidate, same_values) or candidate.error_ratio < self._min_error_ratio:
            return None
        # Empty tensors trigger unrelated bugs.
        if not same_values and _has_empty_tensor(candidate) and not _has_empty_tensor(previous):
            return None
        return candidate if not self._comparison or self._is_passing(self._comparison, candidate) else None


def _is_valid_candidate(sample: Sample, expected: Sequence[ExpectedOutput], previous: Failure) -> bool:
    """Return whether `expected` matches the declared outputs and adds no illegal operand."""
    may_be_illegal = previous.verdict in ("crash", "timeout") and previous.undefined_flags & ILLEGAL
    for declared, output in zip(sample.model.graph.output, expected, strict=True):
        assert output.values is not None
        if output.rule == INTERVAL_RULE and find_type_mismatch(declared, output.values):
            return False
    return bool(may_be_illegal) or not is_illegal(expected)


def _has_empty_tensor(failure: Failure) -> bool:
    shapes = [array.shape for array in failure.sample.data.values()]
    return any(0 in shape for shape in (*shapes, *(y.shape for y in failure.expected or ())))

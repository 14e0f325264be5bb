"""Recorded failures, and the detection of regressions from them."""

import math

from msgspec import Struct

from onnx_crosscheck.results.rows import PASSING_VERDICTS, Difference, Row, Symptom, Verdict

# An expected mismatch may grow by these factors, since rounding varies between processors.
_MAX_ERROR_GROWTH = 4
_MAX_COUNT_GROWTH = 2
_UNSUPPORTED_SEVERITY = 3


def get_severity(verdict: Verdict, blame: str | None) -> int:
    """Return the rank of `verdict` and `blame`. An increase is a regression."""
    if verdict in PASSING_VERDICTS:
        return 0
    if verdict == "mismatch" and blame == "test":
        return 1
    if verdict == "unverified":
        return 2
    if verdict in ("unsupported", "unconvertible"):
        return _UNSUPPORTED_SEVERITY
    return 5 if verdict in ("crash", "timeout") else 4


class RecordedMismatch(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The extent of the mismatch in one output."""

    output: str
    symptom: Symptom
    got: str = ""
    """The actual type and shape, if either is incorrect. Baselines store this text."""
    differing: int = 0
    error: float = 0
    allowed: float = 0

    @classmethod
    def from_difference(cls, difference: Difference) -> RecordedMismatch:
        """Return the summary of `difference`."""
        if difference.differing is None:
            return cls(difference.output, difference.symptom, f"{difference.actual_type} {difference.actual_shape}")
        error, allowed = (difference.worst[0].error, difference.worst[0].allowed) if difference.worst else (0, 0)
        error = math.inf if error is None else error
        return cls(difference.output, difference.symptom, "", difference.differing, error, allowed or 0)

    def is_exceeded_by(self, current: RecordedMismatch) -> bool:
        """Return whether `current` has another symptom, or has grown beyond the allowed factors."""
        # Rounding does not explain a NaN or an infinity, so their count may not grow.
        max_count = self.differing * (_MAX_COUNT_GROWTH if math.isfinite(self.error) else 1)
        # If the tolerance varies by element, errors are compared as multiples of it.
        scale = current.allowed / self.allowed if current.allowed and self.allowed else 1
        return (
            (current.symptom, current.got) != (self.symptom, self.got)
            or current.differing > max_count
            or current.error > self.error * scale * _MAX_ERROR_GROWTH
        )

    def __str__(self) -> str:
        extent = f"{self.differing:,} incorrect ({self.symptom}), max error {self.error:g}"
        return self.got or extent


def _summarize_differences(row: Row) -> list[RecordedMismatch]:
    return list(map(RecordedMismatch.from_difference, [row.difference, *row.further])) if row.difference else []


class ExpectedFailure(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One entry of a baseline."""

    verdict: Verdict
    blame: str | None = None
    """Only `test` is stored, since other blames depend on which comparison runtimes ran."""
    wrong: list[RecordedMismatch] = []
    """Empty for a mismatch of any size, as in a baseline of format 1."""
    observed: Verdict | None = None
    """For `flaky`: the failure that was observed."""
    signature: str = ""
    """Empty for a failure with any message, as in a baseline of format 1 or 2."""
    reason: str = ""

    @classmethod
    def from_row(cls, row: Row, reason: str = "") -> ExpectedFailure:
        """Return the entry that accepts `row`, with the user's `reason`."""
        blame = "test" if (row.verdict, row.blame) == ("mismatch", "test") else None
        # The size of a flaky mismatch varies from run to run.
        mismatches = [] if row.verdict == "flaky" else _summarize_differences(row)
        signature = row.signature.text if row.signature else ""
        return cls(row.verdict, blame, mismatches, row.observed, signature, reason)

    def describe_regression(self, row: Row) -> str:
        """Describe this entry if `row` is more severe or a different failure. Empty otherwise."""
        if self.verdict == "flaky":
            if row.verdict in PASSING_VERDICTS or row.verdict == "flaky":
                return ""
            if row.verdict != self.observed:
                return f"it was flaky ({self.observed})" if self.observed else "it was flaky"
            return self._compare_signature(row)
        # An expected failure that has become intermittent is still the same failure.
        verdict = row.observed or row.verdict
        old_rank = get_severity(self.verdict, self.blame)
        new_rank = get_severity(verdict, row.blame)
        is_other_failure = new_rank == old_rank > _UNSUPPORTED_SEVERITY and verdict != self.verdict
        if new_rank > old_rank or is_other_failure or (row.verdict == "flaky" and verdict != self.verdict):
            return f"it was {self.verdict}"
        if new_rank < old_rank or verdict != self.verdict:
            return ""
        return self._compare_signature(row) or self._compare_outputs(row)

    def _compare_signature(self, row: Row) -> str:
        if not (self.signature and row.signature) or row.signature.text in ("", self.signature):
            return ""
        return f"it was another {self.observed or self.verdict}: {self.signature}"

    def _compare_outputs(self, row: Row) -> str:
        if not self.wrong or (row.verdict == "flaky" and not row.difference):
            return ""
        recorded = {mismatch.output: mismatch for mismatch in self.wrong}
        current = _summarize_differences(row)
        for mismatch in current:
            if mismatch.output not in recorded:
                return f"{mismatch.output} was correct"
            if recorded[mismatch.output].is_exceeded_by(mismatch):
                return f"{mismatch.output} was {recorded[mismatch.output]}"
        return "" if current else f"{self.wrong[0].output} was {self.wrong[0]}"

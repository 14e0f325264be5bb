"""Verdicts and blame for a runtime whose options request a reduced precision.

Its outputs are first compared with the exact intervals. Only a mismatch needs the wider ones.
"""

import dataclasses
import functools
from collections.abc import Sequence

import onnx

from onnx_cases.case import Case, ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.oracle.reduced_precision import allow_reduced_precision
from onnx_crosscheck.check import verdict
from onnx_crosscheck.check.blame import Evidence, assign_blame, is_consistent_with_oracle
from onnx_crosscheck.check.informativeness import compute_mean_fraction
from onnx_crosscheck.check.verdict import VerdictResult
from onnx_crosscheck.runtimes.adapter import REDUCED_PRECISIONS

_MIN_INFORMATIVE_FRACTION = 0.5


def format_precision_note(names: Sequence[str]) -> str:
    """Return the note for a runtime that declares the reduced precisions in `names`."""
    descriptions = "; ".join(REDUCED_PRECISIONS[name] for name in names)
    return f"allowed the requested precision ({descriptions})"


class ReducedPrecisionCheck:
    """The oracle's outputs for `case`, under the reduced precisions in `names`."""

    def __init__(self, case: Case, names: Sequence[str]) -> None:
        self._case, self._names = case, names

    @functools.cached_property
    def _outputs(self) -> list[ExpectedOutput] | None:
        """The widened outputs, or None if the oracle cannot compute the model."""
        from onnx_cases.model_analysis.error_propagation import measure_expected_outputs
        from onnx_cases.oracle.expected_outputs import compute_expected_outputs

        case = self._case
        try:
            with allow_reduced_precision(self._names):
                # A worst-case interval would accept what a stored norm bound rejects.
                if case.is_full_model or any(output.norm for output in case.outputs):
                    return measure_expected_outputs(case)
                return compute_expected_outputs(onnx.ModelProto.FromString(case.model or b""), case.inputs)
        except OracleUnsupportedError:
            return None

    def widen_outputs(self, exact_outputs: Sequence[ExpectedOutput]) -> list[ExpectedOutput]:
        """Return `exact_outputs`, with wider intervals for those that are the oracle's."""
        if not (any(output.is_from_oracle for output in exact_outputs) and self._outputs):
            return list(exact_outputs)
        return [
            dataclasses.replace(widened, name=exact.name) if exact.is_from_oracle else exact
            for exact, widened in zip(exact_outputs, self._outputs, strict=True)
        ]

    def reevaluate_mismatch(self, mismatch: VerdictResult, exact_outputs: Sequence[ExpectedOutput]) -> VerdictResult:
        """Return the verdict at reduced precision for a `mismatch` against `exact_outputs`."""
        outputs = self.widen_outputs(exact_outputs)
        result = verdict.compute_verdict(outputs, mismatch.job_result)
        if result.verdict == "pass" and compute_mean_fraction(outputs) < min(
            _MIN_INFORMATIVE_FRACTION, compute_mean_fraction(exact_outputs)
        ):
            result.verdict = "unverified"
            result.detail = (
                "at the requested precision most elements are unconstrained; against the exact "
                f"intervals, {mismatch.detail}"
            )
        return result

    def explains_mismatch(self, actual: Sequence[Array], exact_oracle: Sequence[ExpectedOutput]) -> bool:
        """Return whether the requested precision explains why `actual` exceeds the tolerance."""
        evidence = Evidence("mismatch", actual, self._case.outputs, self._outputs)
        is_explained = assign_blame(evidence) in ("rounding", "unspecified")
        return is_explained and is_consistent_with_oracle(self._case.outputs, exact_oracle)

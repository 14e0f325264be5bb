"""Blame assignment for discrepancies. docs/usage.md has these rules as a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx_cases.case import Case, ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.oracle.interval import ILLEGAL, UNSPECIFIED
from onnx_crosscheck.check import accuracy
from onnx_crosscheck.check.accuracy import interval
from onnx_crosscheck.results.rows import Blame, Verdict


class Evidence(NamedTuple):
    """The inputs to `assign_blame` for one failure. A default value means no evidence."""

    verdict: Verdict
    outputs: Sequence[Array] = ()
    """The runtime's actual outputs, for a mismatch."""
    expected: Sequence[ExpectedOutput] | None = None
    """The test's expected outputs. None if the oracle supplies them."""
    oracle: Sequence[ExpectedOutput] | None = None
    """The oracle's outputs. None if it cannot compute the model."""
    is_test_incorrect: bool = False
    """The test's inputs or expected outputs provably violate the suite's specification."""
    is_intermittent: bool = False
    """The runtime also passed the case, or then failed a model that it had passed."""
    passes_unoptimized: bool = False
    another_passes: bool = False
    """Another runtime, or a majority of them, produces the expected outputs."""
    has_matching_failure: bool = False
    """An independent runtime fails in the same way."""
    is_within_reduced_precision: bool = False
    """The precision that the runtime's options request explains the mismatch."""
    is_localized: bool = False
    """A subgraph of a full model exceeds its own, tighter, tolerance."""
    has_unverified_nodes: bool = False
    """A failing node could be verified against only one comparison runtime."""


def assign_blame(evidence: Evidence) -> Blame:
    """Return the blame that `evidence` supports. No other function decides one."""
    blame = _apply_rules(evidence)
    if evidence.is_within_reduced_precision and blame not in ("test", "unspecified"):
        blame = "rounding"
    # Whatever the correct output is, an intermittent failure contradicts the runtime itself.
    if evidence.is_intermittent and blame in ("test", "undecided"):
        blame = "runtime"
    if evidence.is_localized and blame == "rounding":
        blame = "runtime"
    return "undecided" if evidence.has_unverified_nodes and blame == "runtime" else blame


def _apply_rules(evidence: Evidence) -> Blame:
    verdict, outputs, expected, oracle, *_ = evidence
    if evidence.is_test_incorrect:
        return "test"
    if evidence.passes_unoptimized:
        return "optimizer"
    if verdict in ("crash", "timeout", "flaky"):
        return "runtime"
    if oracle is None:
        return "runtime" if evidence.another_passes else "undecided"
    if verdict == "error" and is_illegal(oracle):
        return "unspecified"
    if expected is None:
        is_disputed = evidence.has_matching_failure and not evidence.another_passes
        return "undecided" if is_disputed else "runtime"
    is_consistent = is_consistent_with_oracle(expected, oracle)
    if explanation := _explain_mismatch(expected, oracle, outputs):
        # Rounding cannot explain the distance from an incorrect expected value.
        return explanation if is_consistent or explanation == "unspecified" else "undecided"
    return "runtime" if is_consistent else "undecided"


def get_test_outputs(case: Case) -> Sequence[ExpectedOutput] | None:
    """Return the expected outputs of `case`, or None if the oracle supplies any of them."""
    return case.outputs if case.has_expected_values and not case.is_from_oracle else None


def is_illegal(oracle: Sequence[ExpectedOutput]) -> bool:
    """Return whether `oracle` flags an operand that ONNX forbids, which a runtime may reject."""
    return any(output.undefined_flags is not None and (output.undefined_flags & ILLEGAL).any() for output in oracle)


def is_consistent_with_oracle(outputs: Sequence[ExpectedOutput], oracle: Sequence[ExpectedOutput]) -> bool:
    """Return whether some value in the `oracle` intervals satisfies the rules of `outputs`."""
    for expected, oracle_output in zip(outputs, oracle, strict=True):
        assert expected.values is not None and oracle_output.values is not None
        if oracle_output.rule.mode == "open":
            continue
        if (oracle_output.dtype, oracle_output.shape) != (expected.dtype, tuple(expected.shape)):
            return False
        with np.errstate(all="ignore"):
            closest = interval.clamp_to_interval(oracle_output, expected.values)
        if accuracy.compare_output(expected, oracle_output.values) and accuracy.compare_output(expected, closest):
            return False
    return True


def _explain_mismatch(
    expected: Sequence[ExpectedOutput], oracle: Sequence[ExpectedOutput], outputs: Sequence[Array]
) -> Blame | None:
    """Return `unspecified` or `rounding` if it explains every mismatched element of `outputs`."""
    if len(outputs) != len(expected):
        return None
    is_all_unspecified = True
    for test_output, oracle_output, actual in zip(expected, oracle, outputs, strict=True):
        if not accuracy.compare_output(test_output, actual):
            continue
        flags = (
            np.zeros(actual.size, np.uint8)
            if oracle_output.undefined_flags is None
            else oracle_output.undefined_flags.reshape(-1)
        )
        if oracle_output.rule.mode != "open":
            if not (
                actual.dtype == oracle_output.dtype == test_output.dtype
                and actual.shape == oracle_output.shape == test_output.shape
            ):
                return None
            mismatch_mask = accuracy.compute_mismatch_mask(test_output, actual)
            if (mismatch_mask & accuracy.compute_mismatch_mask(oracle_output, actual)).any():
                return None
            flags = flags[mismatch_mask]
        is_all_unspecified &= bool((flags & (UNSPECIFIED | ILLEGAL)).all())
    return "unspecified" if is_all_unspecified else "rounding"

"""Grouping of rows into findings, so that one bug is reported once for all its cases."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Literal

from onnx_crosscheck.formatting import join_truncated
from onnx_crosscheck.results.causes import Cause, format_failing_operators, get_grouping_signature, infer_causes
from onnx_crosscheck.results.rows import Row

type GateStatus = Literal["failing", "", "known", "fixed"]
"""The gate's classification of a row. Empty if it neither fails the run nor is in the baseline."""

_GATE_STATUS_ORDER = ("failing", "", "known")
_VERDICT_ORDER = (
    "crash", "timeout", "flaky", "mismatch", "accepted", "error", "invalid", "unverified",
    "unsupported", "unconvertible",
)  # fmt: skip
# An error is visible to the caller. An incorrect output is silent, and a crash ends the process.
_WEIGHTS = {"crash": 5, "timeout": 5, "flaky": 5, "mismatch": 3}
_BLAME_ORDER = ("", "unspecified", "rounding", "test")


@dataclass
class Finding:
    """The rows of one runtime that have the same cause and gate status."""

    runtime: str | None
    cause: Cause
    gate_status: GateStatus
    rows: list[Row]
    """Sorted with the smallest case first."""

    @property
    def symptom(self) -> str:
        return self.cause.symptom

    @property
    def operator(self) -> str:
        if self.cause.subject:
            return self.cause.subject
        single_operator_rows = [row for row in self.rows if len(row.operators) == 1]
        return _format_most_common(map(format_failing_operators, single_operator_rows or self.rows))

    @property
    def common_factor(self) -> str:
        """The error message or data category by which the rows are grouped, if any."""
        signature = get_grouping_signature(self.rows[0])
        return signature.excerpt if signature else self.cause.common_factor

    @property
    def dtype(self) -> str:
        return _format_most_common(row.dtype for row in self.rows if row.dtype)

    @property
    def blame(self) -> str:
        """The rows' blames. `runtime` and `undecided` differ only in their comparison runtimes."""
        return ", ".join(sorted({row.blame for row in self.rows if row.blame}))

    def describe_agreement(self, excluded: Container[str | None] = ()) -> list[str]:
        """Name each runtime that gave the same outputs, unless its label is `excluded`."""
        counts = Counter(label for row in self.rows for label in row.agrees_with)
        return [
            label if count == len(self.rows) else f"{label} ({count:,} of {len(self.rows):,})"
            for label, count in counts.most_common()
            if label not in excluded
        ]


def _format_most_common(names: Iterable[str]) -> str:
    ranked_names = [name for name, _ in Counter(names).most_common()]
    return join_truncated(ranked_names, 1 if len(ranked_names) > 2 else 2)


def group_findings(rows: Iterable[tuple[Row, GateStatus]]) -> list[Finding]:
    """Group `rows` into findings, ordered by gate status, then by blame, then by weight."""
    by_runtime = defaultdict(list)
    for row, gate_status in rows:
        by_runtime[row.runtime].append((row, gate_status))
    groups = defaultdict(list)
    for runtime, pairs in by_runtime.items():
        for (row, gate_status), cause in zip(pairs, infer_causes([row for row, _ in pairs]), strict=True):
            groups[runtime, cause, gate_status].append(row)
    findings = (Finding(*key, sorted(members, key=_get_example_rank)) for key, members in groups.items())
    return sorted(findings, key=_get_finding_rank)


def _get_example_rank(row: Row) -> tuple[bool, bool, int]:
    """Return the sort key of `row`. A decided blame takes priority over a smaller size."""
    return len(row.operators) > 1, row.blame == "undecided", row.size


def _get_finding_rank(finding: Finding) -> tuple[int, int, bool, int, int, Cause]:
    first, blame = finding.rows[0], finding.cause.blame
    return (
        _GATE_STATUS_ORDER.index(finding.gate_status),
        _BLAME_ORDER.index(blame) if blame in _BLAME_ORDER else 0,
        all(row.blame == "undecided" for row in finding.rows),
        -len(finding.rows) * _WEIGHTS.get(first.verdict, 1),
        _VERDICT_ORDER.index(first.verdict),
        finding.cause,
    )


def is_same_discrepancy(row: Row, other: Row) -> bool:
    """Return whether `row` and `other` have the same incorrect outputs or the same message."""
    if (row.case, row.verdict, row.blame) != (other.case, other.verdict, other.blame):
        return False
    return other.runtime in row.agrees_with if row.difference else row.detail == other.detail


def group_across_runtimes(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group those of `findings` that several runtimes share, preserving their order."""
    groups: list[list[Finding]] = []
    by_cause: dict[tuple[Cause, GateStatus], list[list[Finding]]] = defaultdict(list)
    for finding in findings:
        cause_groups = by_cause[finding.cause, finding.gate_status]
        for members in cause_groups:
            if any(is_same_discrepancy(members[0].rows[0], row) for row in finding.rows):
                members.append(finding)
                break
        else:
            cause_groups.append([finding])
            groups.append(cause_groups[-1])
    return groups

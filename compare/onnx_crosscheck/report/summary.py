"""The aggregates that all report formats use, computed in one pass over the rows."""

import functools
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from onnx_crosscheck.formatting import escape_control_characters, format_count
from onnx_crosscheck.report import support
from onnx_crosscheck.results import findings
from onnx_crosscheck.results.causes import format_operators
from onnx_crosscheck.results.findings import Finding, GateStatus
from onnx_crosscheck.results.gate import Gate
from onnx_crosscheck.results.rows import PASSING_VERDICTS, Results, Row, Verdict

TESTS_LABEL = "(tests)"
"""The column label of the rows that have no runtime, whose verdict is on the test itself."""
UNSUPPORTED_VERDICTS: tuple[Verdict, ...] = ("unsupported", "unconvertible")
VERDICTS: tuple[Verdict, ...] = (
    "pass", "agree", "rejected", "mismatch", "error", "crash", "timeout", "flaky", "accepted",
    "invalid", "unverified", "unsupported", "unconvertible",
)  # fmt: skip

type VerdictCounts = Counter[Verdict]
type RuntimeCounts = dict[str | None, VerdictCounts]


@dataclass(slots=True)
class RowGroup:
    """`count` rows that differ from `row` only in their case.

    Most rows of a run belong to a few groups, so a format renders each group and each case once,
    and joins the two.
    """

    row: Row
    operator: str
    gate_status: GateStatus
    reason: str
    count: int = 0


@dataclass
class NoteCounts:
    """Counts of one runtime's notes that have the same note kind, or else the same text."""

    texts: Counter[str] = field(default_factory=Counter)
    operators: Counter[str] = field(default_factory=Counter)


class Summary:
    """The rows of `results`, grouped and counted, with the failures of `gate` first."""

    def __init__(self, results: Results, gate: Gate) -> None:
        self.header, self.gate = results.header, gate
        gate_statuses: dict[int, GateStatus] = dict.fromkeys(map(id, gate.failing), "failing")
        self.rows = gate.failing + [row for row in results.rows if id(row) not in gate_statuses]
        gate_statuses.update(dict.fromkeys(map(id, gate.fixed), "fixed"))
        self.groups: list[RowGroup] = []
        self.group_indices: list[int] = []
        """For each row, its index in `groups`."""
        self.cases: dict[str, Row] = {}
        """One row of each case, by id: a non-passing one, if there is any."""
        self.finding_rows: list[tuple[Row, GateStatus]] = []
        """The rows from which findings are built. Each is in a separate group."""
        self._group_rows(gate_statuses)

    def _group_rows(self, gate_statuses: dict[int, GateStatus]) -> None:
        indices: dict[object, int] = {}
        groups, group_indices, cases = self.groups, self.group_indices, self.cases
        for row in self.rows:
            gate_status, reason, unique_id = gate_statuses.get(id(row), ""), "", 0
            if row.verdict in PASSING_VERDICTS:
                cases.setdefault(row.case, row)
            else:
                cases[row.case] = row
                if entry := self.gate.expected_failures.get(row.key):
                    gate_status, reason = "known", entry.reason
                if gate_status == "failing" or row.verdict not in UNSUPPORTED_VERDICTS:
                    self.finding_rows.append((row, gate_status))
                    unique_id = id(row)
            if row.inputs or row.coverage is not None:
                unique_id = id(row)
            key = (
                unique_id, gate_status, reason, row.verdict, row.runtime, row.suite, row.dtype,
                row.detail, tuple(row.operators), tuple(row.providers), tuple(row.notes),
                row.level, row.kernel, row.pattern,
            )  # fmt: skip
            if (index := indices.get(key)) is None:
                index = indices[key] = len(groups)
                # The operators of generated graphs come in thousands of combinations.
                operator = row.pattern.name if row.pattern else format_operators(row)
                groups.append(RowGroup(row, operator, gate_status, reason))
            groups[index].count += 1
            group_indices.append(index)

    @functools.cached_property
    def findings(self) -> list[Finding]:
        return findings.group_findings(self.finding_rows)

    @functools.cached_property
    def totals(self) -> RuntimeCounts:
        """Verdict counts by runtime, in column order. The rows without a runtime come last."""
        totals: RuntimeCounts = {runtime.label: Counter() for runtime in self.header.runtimes}
        for group in self.groups:
            totals.setdefault(group.row.runtime, Counter())[group.row.verdict] += group.count
        return dict(sorted(totals.items(), key=lambda item: item[0] is None))

    @functools.cached_property
    def matrix(self) -> dict[tuple[str, str], RuntimeCounts]:
        """Verdict counts by suite and operator, then by runtime."""
        lines: dict[tuple[str, str], RuntimeCounts] = defaultdict(lambda: defaultdict(Counter))
        for group in self.groups:
            lines[group.row.suite, group.operator][group.row.runtime][group.row.verdict] += group.count
        return dict(lines)

    def describe_levels(self) -> list[str]:
        """Return a sentence for each runtime on WebNN's required and optional cases."""
        counts: dict[str, dict[str, VerdictCounts]] = defaultdict(lambda: defaultdict(Counter))
        for group in self.groups:
            if group.row.level and group.row.runtime:
                counts[group.row.runtime][group.row.level][group.row.verdict] += group.count
        return [
            f"Of WebNN's cases, {label} passes {_format_pass_counts(counts[label])}."
            for label in self.totals
            if label in counts
        ]

    @functools.cached_property
    def support_summary(self) -> list[str]:
        return support.describe_support(self.header, (group.row for group in self.groups))

    def list_unoptimized_runtimes(self) -> list[str]:
        """List the runtimes that ran `suite:graphs` with optimisation off, if none had it on."""
        labels = {group.row.runtime for group in self.groups if group.row.suite == "graphs"}
        settings = {r.label: r.facts.get("opt") for r in self.header.runtimes if r.label in labels}
        is_any_optimized = any(setting not in (None, "off") for setting in settings.values())
        return [] if is_any_optimized else [label for label in settings if settings[label] == "off"]

    def count_unsupported(self) -> dict[str | None, dict[str, Counter[str]]]:
        """Count the unsupported and unconvertible cases by runtime, then operator, then type."""
        counts: dict[str | None, dict[str, Counter[str]]] = {}
        for group in self.groups:
            if group.row.verdict in UNSUPPORTED_VERDICTS:
                types = counts.setdefault(group.row.runtime, defaultdict(Counter))[group.operator]
                types[group.row.dtype] += group.count
        return {label: counts[label] for label in self.totals if label in counts}

    def count_notes(self) -> dict[tuple[str | None, str], NoteCounts]:
        """Count the notes by runtime and note kind."""
        notes: dict[tuple[str | None, str], NoteCounts] = defaultdict(NoteCounts)
        for group in self.groups:
            pairs = itertools.zip_longest(group.row.notes, group.row.note_kinds)
            for key, note in {note_kind or note: note for note, note_kind in pairs}.items():
                note_counts = notes[group.row.runtime, key]
                note_counts.texts[note] += group.count
                note_counts.operators[group.operator] += group.count
        return dict(sorted(notes.items(), key=lambda item: (item[0][0] or "", item[0][1])))

    @property
    def outcome(self) -> str:
        return "Failed" if self.gate.failed else "Passed"

    @property
    def headline(self) -> str:
        gate = self.gate
        failure = "new failure" if gate.has_baseline else "failure"
        parts = [format_count(len(gate.failing), failure) if gate.failing else f"no {failure}s"]
        if incorrect_count := sum(k.count for k in self.groups if k.row.blame == "test" and not k.gate_status):
            parts.append(f"{incorrect_count:,} {'more ' * bool(gate.failing)}where the test is incorrect")
        if gate.problems:
            parts.append(f"{format_count(len(gate.problems), 'problem')} with the run")
        if gate.expected_failures:
            parts.append(f"{len(gate.expected_failures):,} known")
        if gate.fixed:
            parts.append(f"{len(gate.fixed):,} now passing")
        runtimes = format_count(len(self.totals) - (None in self.totals), "runtime")
        return f"{', '.join(parts)}; {format_count(len(self.cases), 'case')} on {runtimes}"


def format_verdict(row: Row) -> str:
    """Return the verdict, blame and detail of `row` as one escaped line."""
    verdict = f"{row.verdict} (blame {row.blame})" if row.blame else row.verdict
    return escape_control_characters(f"{verdict}: {row.detail}")


def describe_coverage(row: Row) -> str:
    """Describe `row.coverage`, or return "" if it is None. Only full coverage is shown as 100%."""
    if row.coverage is None:
        return ""
    percentage = math.floor(round(row.coverage * 10_000, 6)) / 100
    return f"the oracle verified {percentage:g}% of the model's arithmetic"


def _format_pass_counts(levels: dict[str, VerdictCounts]) -> str:
    return " and ".join(
        f"{counts['pass']:,} of the {counts.total():,} {level}"
        for level, counts in sorted(levels.items(), reverse=True)
    )

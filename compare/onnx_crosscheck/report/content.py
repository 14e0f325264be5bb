"""The content of the terminal and Markdown reports, before formatting and escaping."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from onnx_crosscheck.formatting import format_count, format_error_value, join_truncated, truncate_middle
from onnx_crosscheck.report import rerun
from onnx_crosscheck.report.summary import (
    TESTS_LABEL,
    UNSUPPORTED_VERDICTS,
    VERDICTS,
    Summary,
    VerdictCounts,
    describe_coverage,
)
from onnx_crosscheck.results.causes import format_operators
from onnx_crosscheck.results.findings import Finding, group_across_runtimes, is_same_discrepancy
from onnx_crosscheck.results.rows import PASSING_VERDICTS, Difference, Row

type Severity = Literal["", "success", "failure", "warning"]


class Line(NamedTuple):
    """A line of `text`, highlighted according to `severity`."""

    text: str
    severity: Severity = ""


class Heading(NamedTuple):
    """The title of a section."""

    text: str


class Table(NamedTuple):
    """A table with column `headings` and `rows` of cells."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str | int | Line]]


class RowDetails(NamedTuple):
    """The details of one result row: its `title`, `fields` by name, and rerun `commands`."""

    title: Line
    fields: dict[str, str]
    commands: dict[str, str]


type Block = Line | Heading | Table | RowDetails


class ContentBuilder:
    """Builds the sections of `summary`. Table rows beyond `max_rows` are only counted."""

    def __init__(self, summary: Summary, max_rows: int) -> None:
        self._summary, self._max_rows = summary, max_rows
        self._header, self._gate = summary.header, summary.gate

    def build_verdict(self) -> Iterator[Block]:
        for problem in self._gate.problems[: self._max_rows]:
            yield Line(f"Problem: {problem}", "failure")
        text = f"{self._summary.outcome}: {self._summary.headline}."
        yield Line(text, "failure" if self._gate.failed else "success")

    def build_totals(self) -> Iterator[Block]:
        totals, header = self._summary.totals, self._header
        verdicts = [v for v in VERDICTS if any(v in counts for counts in totals.values())]
        facts = {runtime.label: runtime.facts for runtime in header.runtimes}
        yield Heading(f"Totals for {format_count(len(self._summary.cases), 'case')}")
        lines: list[list[str | int]] = [
            [
                label or TESTS_LABEL,
                counts.total(),
                *(counts[verdict] for verdict in verdicts),
                *(facts.get(label or "", {}).get(fact, "") for fact in ("version", "device")),
            ]
            for label, counts in totals.items()
        ]
        yield from self._build_table(["runtime", "cases", *verdicts, "version", "device"], lines, "line")
        if None in totals:
            yield Line(f"{TESTS_LABEL} counts the verdicts on the tests themselves, not on a runtime.")
        yield from map(Line, self._summary.support_summary[: self._max_rows])
        yield from map(Line, self._summary.describe_levels()[: self._max_rows])
        if labels := self._summary.list_unoptimized_runtimes():
            yield Line(
                f"suite:graphs is meant for optimisers, but {join_truncated(labels, 3)} ran with "
                "optimisation off. Add opt=all, as in -r ort-cpu:opt=all.",
                "warning",
            )
        for label, reason in list(header.dropped.items())[: self._max_rows]:
            yield Line(f"{label} did not run: {reason}", "warning")
        if header.passed_over:
            yield Line(f"Skipped {format_count(header.passed_over, 'file')} with no test to run.")
            # Files with a test's extension come first, since they are most likely to be tests.
            skipped_files = sorted(header.passed_over_files.items(), key=_lacks_test_extension)
            if len(skipped_files) > self._max_rows:
                skipped_files = _group_by_description(skipped_files)
            yield from self._build_table(["file", "description"], skipped_files, "file")
        for label in self._gate.ungated[: self._max_rows]:
            yield Line(f"The baseline does not name {label}, so it was checked without one.", "warning")
        if seed := header.settings.get("target", {}).get("seed"):
            yield Line(f"Run with --seed {seed}.")
        if header.versions:
            yield Line(f"With {', '.join(' '.join(pair) for pair in header.versions.items())}.")

    def build_matrix(self) -> Iterator[Block]:
        matrix, columns = self._summary.matrix, list(self._summary.totals)
        visible = sorted(matrix, key=lambda key: (key[0], key[1].casefold(), key[1]))
        if len(visible) > self._max_rows:
            failing = Counter((row.suite, format_operators(row)) for row in self._gate.failing)
            discrepancies = Counter((row.suite, format_operators(row)) for row, _ in self._summary.finding_rows)
            visible = [key for key in visible if key in discrepancies]
            visible.sort(key=lambda key: (-failing[key], -discrepancies[key]))
            del visible[self._max_rows :]
        is_compact = len(columns) > 3
        if visible:
            yield Heading("Operators: passed / run")
            yield Table(
                ["suite", "operator", *(label or TESTS_LABEL for label in columns)],
                [
                    [
                        key[0],
                        _truncate_operator(key[1]),
                        *(_make_matrix_cell(matrix[key].get(c), is_compact) for c in columns),
                    ]
                    for key in visible
                ],
            )
            if is_compact:
                yield Line("!N: discrepancies. -N: unsupported or unconvertible.")
        if matrix and not visible:
            yield Line(f"None of the {len(matrix):,} operators in report.html has a discrepancy.")
        elif len(visible) < len(matrix):
            yield Line(
                f"Omitted: {len(matrix) - len(visible):,} of {len(matrix):,} operators, those with "
                "the fewest discrepancies. All are in report.html."
            )

    def build_findings(self) -> Iterator[Block]:
        gate, findings = self._gate, self._summary.findings
        if failing := [finding for finding in findings if finding.gate_status == "failing"]:
            title = "New failures" if gate.has_baseline else "Failures"
            yield from self._build_discrepancies(title, failing, "failure")
        if tolerated := [finding for finding in findings if not finding.gate_status]:
            yield from self._build_discrepancies("Incorrect tests, which do not fail the run", tolerated, "warning")
        if gate.expected_failures:
            yield from self._build_known_failures([finding for finding in findings if finding.gate_status == "known"])
        if gate.fixed:
            yield Heading(f"Now passing: {len(gate.fixed):,} (--update-baseline removes them)")
            yield from self._build_case_list(gate.fixed)

    def build_missing_kernels(self) -> Iterator[Block]:
        lines: list[list[str | int]] = []
        for label, operators in self._summary.count_unsupported().items():
            by_count = sorted(operators.items(), key=lambda item: (-item[1].total(), item[0]))
            names = [
                f"{_truncate_operator(name)} ({join_truncated(sorted(t or '?' for t in types), 2)})"
                for name, types in by_count
            ]
            cases = sum(types.total() for types in operators.values())
            lines.append([label or "(no lowering)", cases, join_truncated(names, 4)])
        if lines:
            yield Heading("Missing kernels")
            yield from self._build_table(["runtime", "cases", "operators"], lines, "runtime")

    def build_models(self) -> Iterator[Block]:
        """Show the evidence for each `agree` verdict, in a run of a few standalone models."""
        rows = [g.row for g in self._summary.groups if g.row.inputs and g.row.verdict == "agree"]
        if 0 < len(rows) <= self._max_rows // 4:
            yield Heading("Full models")
            for row in rows:
                fields = {"detail": row.detail, "coverage": describe_coverage(row), "first inputs": row.inputs[0]}
                yield RowDetails(Line(f"agree on {row.runtime}: {row.case}", "success"), _omit_empty(fields), {})

    def build_notes(self) -> Iterator[Block]:
        lines: list[list[str | int]] = []
        for (label, _), note_counts in self._summary.count_notes().items():
            texts = [text for text, _ in note_counts.texts.most_common()]
            operators = [_truncate_operator(name) for name, _ in note_counts.operators.most_common()]
            cases = note_counts.texts.total()
            lines.append([label or TESTS_LABEL, cases, join_truncated(texts, 1), join_truncated(operators, 3)])
        if lines:
            yield Heading("Notes on how results were computed")
            yield from self._build_table(["runtime", "cases", "note", "operators"], lines, "note")

    def _build_discrepancies(self, title: str, findings: list[Finding], severity: Severity) -> Iterator[Block]:
        rows = [row for finding in findings for row in finding.rows]
        clusters = group_across_runtimes(findings)
        yield Heading(f"{title}: {len(rows):,} in {format_count(len(clusters), 'finding')}")
        if len(rows) <= self._max_rows // 2:
            for i, row in enumerate(rows):
                if not any(is_same_discrepancy(earlier, row) for earlier in rows[:i]):
                    yield self._build_row_details(row, severity, rows[i + 1 :])
            return
        lines = [
            [
                *_make_finding_cells(cluster),
                cluster[0].blame,
                truncate_middle(cluster[0].rows[0].name, 40),
                _describe_common_detail(cluster),
            ]
            for cluster in clusters[: self._max_rows]
        ]
        headings = [*_FINDING_HEADINGS, "blame", "smallest case", "common detail"]
        yield from self._build_table(headings, lines, "finding", len(clusters))
        if self._gate.has_baseline:
            yield from self._build_case_list(rows)
        if examples := clusters[: self._max_rows // 10]:
            yield Line(f"The smallest case of {format_count(len(examples), 'finding')}, in full:")
            for first, *others in examples:
                other_rows = [row for finding in others for row in finding.rows]
                yield self._build_row_details(first.rows[0], severity, other_rows)

    def _build_known_failures(self, findings: list[Finding]) -> Iterator[Block]:
        """List known `findings` without case ids, so that every listed case is one that changed."""
        known = self._gate.expected_failures
        yield Heading(f"Known failures: {len(known):,}")
        lines = [
            [
                *_make_finding_cells([finding]),
                join_truncated(sorted({known[row.key].reason for row in finding.rows} - {""}), 2, "; "),
            ]
            for finding in findings
        ]
        unsupported: Counter[tuple[str, str, str]] = Counter()
        for group in self._summary.groups:
            if group.gate_status == "known" and group.row.verdict in UNSUPPORTED_VERDICTS:
                unsupported[group.row.runtime or TESTS_LABEL, group.row.verdict, group.reason] += group.count
        lines += [[n, label, "", "", verdict, reason] for (label, verdict, reason), n in unsupported.items()]
        lines.sort(key=lambda line: not line[-1])
        yield from self._build_table([*_FINDING_HEADINGS, "reason"], lines, "known finding")

    def _build_case_list(self, rows: list[Row]) -> Iterator[Block]:
        lines = [[row.runtime or TESTS_LABEL, row.verdict, row.case] for row in rows[: self._max_rows * 8]]
        yield Table(["runtime", "verdict", "case"], lines)
        yield from _describe_omitted(len(rows) - len(lines), "case")

    def _build_table(
        self, headings: list[str], lines: Sequence[Sequence[str | int]], noun: str, count: int = 0
    ) -> Iterator[Block]:
        visible = lines[: self._max_rows]
        yield Table(headings, visible)
        yield from _describe_omitted((count or len(lines)) - len(visible), noun)

    def _build_row_details(self, row: Row, severity: Severity, others: Sequence[Row]) -> RowDetails:
        """Describe `row`. The title also names those of `others` that have the same discrepancy."""
        fields = {
            "operator": f"{_truncate_operator(format_operators(row))} {row.dtype}".rstrip(),
            "blame": row.blame or "",
            "node": row.node,
            "detail": row.detail,
            "coverage": describe_coverage(row),
            "inputs": "".join(row.inputs[-1:]),
            **(_describe_difference(row.difference) if row.difference else {}),
            "others": ", ".join(
                f"{label}: {verdict}{' (same outputs)' * (label in row.agrees_with)}"
                for label, verdict in row.others.items()
            ),
            "notes": "; ".join(row.notes),
            "in the baseline": self._gate.regressions.get(row.key, ""),
        }
        matching_rows = [row, *(other for other in others if is_same_discrepancy(row, other))]
        runtimes = " and ".join(match.runtime for match in matching_rows if match.runtime)
        title = f"{row.verdict}{runtimes and f' on {runtimes}'}: {row.case}"
        return RowDetails(Line(title, severity), _omit_empty(fields), rerun.format_commands(row, self._header))


_FINDING_HEADINGS = ("cases", "runtime", "operator", "type", "symptom")


def _make_finding_cells(cluster: list[Finding]) -> list[str | int]:
    first = cluster[0]
    cases = {row.case for finding in cluster for row in finding.rows}
    runtimes = join_truncated([finding.runtime or TESTS_LABEL for finding in cluster], 3)
    return [len(cases), runtimes, _truncate_operator(first.operator), first.dtype, first.symptom]


def _describe_common_detail(cluster: list[Finding]) -> str:
    first, runtimes = cluster[0], {finding.runtime for finding in cluster}
    others = first.describe_agreement(excluded=runtimes)
    agreement = f"same outputs as {join_truncated(others, 2)}" if others else ""
    return truncate_middle(first.common_factor or agreement, 64)


def _group_by_description(files: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    names = defaultdict(list)
    for name, description in files:
        names[description].append(name)
    return [(join_truncated(group, 1), description) for description, group in names.items()]


def _lacks_test_extension(file: tuple[str, str]) -> bool:
    return not file[0].endswith((".json", ".js"))


def _omit_empty(fields: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value}


def _truncate_operator(name: str) -> str:
    return truncate_middle(name, 36)


def _describe_omitted(count: int, noun: str) -> Iterator[Block]:
    if count:
        yield Line(f"Omitted: {format_count(count, f'more {noun}')}. All are in report.html.")


def _describe_difference(difference: Difference) -> dict[str, str]:
    fields = {
        "expected": f"{difference.expected_type} {difference.expected_shape}",
        "actual": f"{difference.actual_type} {difference.actual_shape}",
        "differing": "values not compared"
        if difference.differing is None
        else f"{difference.differing:,} of {format_count(difference.total, 'element')}",
    }
    for worst in difference.worst[:1]:
        fields["worst"] = (
            f"at {worst.index}: expected {worst.expected}, actual {worst.actual}, "
            f"error {format_error_value(worst.error, difference.unit)}, "
            f"allowed {format_error_value(worst.allowed, difference.unit)}"
        )
    return fields


def _make_matrix_cell(counts: VerdictCounts | None, is_compact: bool) -> Line:
    if not counts:
        return Line("")
    total = counts.total()
    passed = sum(counts[verdict] for verdict in PASSING_VERDICTS)
    unsupported = sum(counts[verdict] for verdict in UNSUPPORTED_VERDICTS)
    discrepancies = total - passed - unsupported
    if is_compact:
        suffix = "".join(f" {symbol}{n}" for symbol, n in (("!", discrepancies), ("-", unsupported)) if n)
    else:
        suffix = "".join(f", {counts[v]} {v}" for v in VERDICTS if v in counts and v not in PASSING_VERDICTS)
    return Line(f"{passed}/{total}{suffix}", "failure" if discrepancies else "warning" if unsupported else "success")

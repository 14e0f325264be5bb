"""Comparison of two sets of results."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.formatting import escape_control_characters
from onnx_crosscheck.results.expected_failures import ExpectedFailure, get_severity
from onnx_crosscheck.results.rows import Results, Row

_MAX_LISTED_ROWS = 50


@dataclass
class Changes:
    """The rows that differ between two runs. Each pair is (old row, new row)."""

    broken: list[tuple[Row, Row]] = field(default_factory=list)
    fixed: list[tuple[Row, Row]] = field(default_factory=list)
    """The rows whose severity decreased, though not necessarily to a pass."""
    added: list[Row] = field(default_factory=list)
    removed: list[Row] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return bool(self.broken or self.removed or any(row.fails() for row in self.added))


def diff_results(old: Results, new: Results) -> Changes:
    """Compare the `new` results with the `old`. Raises CannotRun if either is incomplete."""
    for header in old.header, new.header:
        if not header.complete:
            advice = header.lacks or "finish the run, or add the missing shard"
            raise CannotRun(f"incomplete results: {advice}")
    before = _group_by_case(_relabel_rows(old, new))
    after = _group_by_case(new.rows)
    # A file that could not be read had one row, under its own name.
    readable_files = {row.case.partition("::")[0]: row for row in new.rows if "::" in row.case}
    changes = Changes()
    for case in sorted(before.keys() | after.keys()):
        old_rows, new_rows = before[case], after[case]
        if not new_rows and case in readable_files and None in old_rows:
            changes.fixed.append((old_rows[None], readable_files[case]))
            continue
        pairs = [(old_rows[runtime], new_rows[runtime]) for runtime in old_rows if runtime in new_rows]
        # A case that becomes unconvertible has one row without a runtime in place of the others.
        if not pairs and (None in old_rows or None in new_rows):
            pairs = [(old_row, new_row) for old_row in old_rows.values() for new_row in new_rows.values()]
        for old_row, new_row in pairs:
            if _is_regression(old_row, new_row, old.header.format):
                changes.broken.append((old_row, new_row))
            elif _is_improvement(old_row, new_row):
                changes.fixed.append((old_row, new_row))
        changes.removed += [row for row in old_rows.values() if not any(row is old_row for old_row, _ in pairs)]
        changes.added += [row for row in new_rows.values() if not any(row is new_row for _, new_row in pairs)]
    return changes


def _is_improvement(old_row: Row, new_row: Row) -> bool:
    """Return whether `new_row` is less severe. A flaky result is no evidence of a fix."""
    is_flaky = "flaky" in (old_row.verdict, new_row.verdict)
    return not is_flaky and get_severity(new_row.verdict, new_row.blame) < get_severity(old_row.verdict, old_row.blame)


def _is_regression(old_row: Row, new_row: Row, old_format: int) -> bool:
    was_documented = old_row.runtime is not None and not old_row.undocumented
    if old_format == 1:
        # Format 1 records only the first mismatch, and only a pass implies an expected output.
        new_row = msgspec.structs.replace(new_row, further=[])
        was_documented = old_row.verdict == "pass"
    has_lost_outputs = was_documented and (new_row.undocumented or new_row.verdict == "agree")
    is_now_unverifiable = new_row.verdict in ("unconvertible", "invalid") and old_row.runtime and not new_row.runtime
    return bool(
        has_lost_outputs or is_now_unverifiable or ExpectedFailure.from_row(old_row).describe_regression(new_row)
    )


def _relabel_rows(old: Results, new: Results) -> list[Row]:
    """Return the rows of `old`, with the label of `new` if each run has only one runtime."""
    old_labels, new_labels = ({row.runtime for row in results.rows} - {None} for results in (old, new))
    if old_labels & new_labels or not (old_labels and new_labels):
        return old.rows
    if len(old_labels) > 1 or len(new_labels) > 1:
        raise CannotRun("the two results have no runtime in common; match them with label=")
    label = new_labels.pop()
    return [msgspec.structs.replace(row, runtime=row.runtime and label) for row in old.rows]


def _group_by_case(rows: list[Row]) -> dict[str, dict[str | None, Row]]:
    cases: dict[str, dict[str | None, Row]] = defaultdict(dict)
    for row in rows:
        cases[row.case][row.runtime] = row
    return cases


def format_changes(changes: Changes) -> Iterator[str]:
    """Yield `changes` as terminal lines. Every list except `broken` is truncated."""

    def format_key(row: Row) -> str:
        return f"{row.case} [{row.runtime}]" if row.runtime else row.case

    sections = {
        "broken": [
            f"{format_key(new_row)}: {old_row.verdict} -> {new_row.verdict}: {new_row.detail}"
            + f" (was: {old_row.detail})" * (old_row.verdict == new_row.verdict and old_row.detail != new_row.detail)
            for old_row, new_row in changes.broken
        ],
        "fixed": [
            f"{format_key(new_row)}: {old_row.verdict} -> {new_row.verdict}" for old_row, new_row in changes.fixed
        ],
        "added": [
            f"{format_key(row)}: {row.verdict}" + f": {row.detail}" * row.fails()
            for row in sorted(changes.added, key=lambda row: not row.fails())
        ],
        "gone": [f"{format_key(row)}: {row.verdict}" for row in changes.removed],
    }
    for title, lines in sections.items():
        listed = lines if title == "broken" else lines[:_MAX_LISTED_ROWS]
        if lines:
            yield f"{title.capitalize()} ({len(lines):,})"
            yield from (f"  {escape_control_characters(line)}" for line in listed)
            yield (f"  and {len(lines) - len(listed):,} more\n" if len(listed) < len(lines) else "")
    yield ", ".join(f"{len(lines):,} {title}" for title, lines in sections.items())

"""Serial reruns of cases that timed out or ran out of memory during concurrent work.

The first run's failures are merged into the rerun's rows, so that the rerun cannot hide them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onnx_crosscheck.results.rows import DISCREPANCIES, Row


class ObservedFailure(NamedTuple):
    """The row of a failure in the first run, and whether machine load may explain it."""

    row: Row
    may_be_load: bool


class RetrySeriallyError(Exception):
    """The case needs a serial rerun. `failures` has every runtime that failed, for any reason."""

    def __init__(self, failures: Sequence[ObservedFailure]) -> None:
        self.failures = failures


def merge_observed_failures(rows: Sequence[Row], failures: Sequence[ObservedFailure]) -> None:
    """Update the `rows` of a serial rerun with those `failures` that did not happen again."""
    by_runtime = {row.runtime: row for row in rows if row.verdict not in DISCREPANCIES}
    for first_row, may_be_load in failures:
        if not (row := by_runtime.get(first_row.runtime)):
            continue
        if may_be_load:
            note = f"retried serially after {first_row.verdict}: {first_row.detail}"
            row.notes, row.note_kinds = [note, *row.notes], ["retry", *row.note_kinds]
            continue
        row.verdict, row.blame, row.preceded_by = "flaky", first_row.blame, first_row.preceded_by
        row.signature = first_row.signature
        row.observed, row.detail = first_row.observed or first_row.verdict, first_row.detail
        if not first_row.observed:
            row.detail = f"{first_row.verdict} under concurrent load, not in a serial rerun: {row.detail}"

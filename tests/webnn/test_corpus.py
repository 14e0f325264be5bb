"""The public WebNN suites, if they are available locally."""

from collections import defaultdict

import pytest

from support import get_corpus_directory, run_rows


@pytest.mark.parametrize(
    ("directory", "case_count", "test_blame_count", "bad_value_count"),
    [("webnn-2024-01", 795, 14, 2), ("webnn-2024-07", 981, 2, 0), ("webnn-2025-03", 1734, 2, 1)],
)
def test_every_correct_case_passes_on_some_runtime(directory, case_count, test_blame_count, bad_value_count):
    rows_by_case = defaultdict(list)
    for row in run_rows([get_corpus_directory(directory)], "ort-cpu", "reference", jobs=1):
        assert row.verdict not in ("invalid", "unconvertible"), row.detail
        rows_by_case[row.case].append(row)
    failed_rows = [rows[0] for rows in rows_by_case.values() if all(r.verdict != "pass" for r in rows)]
    assert len(rows_by_case) == case_count
    assert sum(row.blame == "test" for row in failed_rows) == test_blame_count
    # Incorrect expected values: two convTranspose2d cases of 2024-01, and a gelu result of 2025-03
    # that is 34 ULP from the exact one.
    value_mismatches = [row for row in failed_rows if row.blame != "test"]
    assert len(value_mismatches) == bad_value_count
    assert {row.operators[-1] for row in value_mismatches} <= {"convTranspose2d", "gelu"}

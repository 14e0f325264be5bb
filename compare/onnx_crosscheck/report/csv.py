"""results.csv: every row, for a spreadsheet or a data frame."""

import functools
import re

from onnx_crosscheck.formatting import escape_control_characters, format_error_value, join_escaped_lines
from onnx_crosscheck.report.summary import RowGroup, Summary
from onnx_crosscheck.results.rows import Difference

_DIFFERENCE_COLUMNS = (
    "symptom", "output", "expected_type", "expected_shape", "actual_type", "actual_shape",
    "differing", "total", "unit", "worst_index", "worst_expected", "worst_actual", "worst_error",
    "worst_allowed",
)  # fmt: skip
COLUMNS = (
    "case", "name", "source", "suite", "operators", "dtype", "runtime", "verdict", "blame",
    "detail", "gate", "reason", "providers", "notes", "agrees_with", *_DIFFERENCE_COLUMNS, "level",
    "node", "coverage",
)  # fmt: skip
_FORMULA = re.compile(r"\n(?=[^\S\n]*[=+@-])")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")
_NO_DIFFERENCE = "," * (len(_DIFFERENCE_COLUMNS) - 1)


def render_csv(summary: Summary) -> str:
    """Render `summary` as CSV, without the `csv` module, which scans every field of every row."""
    rows = summary.cases.values()
    ids = _escape_column(list(summary.cases))
    names = _escape_column([row.name for row in rows])
    sources = _escape_column([row.source for row in rows])
    cases = {
        case: f'"{case_id}","{name}","{source}",'
        for case, case_id, name, source in zip(summary.cases, ids, names, sources, strict=False)
    }
    groups = [_format_group(group) for group in summary.groups]
    parts = [",".join(COLUMNS) + "\r\n"] * (1 + 2 * len(summary.rows))
    parts[1::2] = [cases[row.case] for row in summary.rows]
    parts[2::2] = [groups[index] for index in summary.group_indices]
    return "".join(parts)


def _escape_column(texts: list[str]) -> list[str]:
    return _escape_cells(join_escaped_lines(texts)).split("\n")


def _escape_cells(lines: str) -> str:
    """Double the quotes in `lines`, and prefix an apostrophe to disable spreadsheet formulas."""
    return _FORMULA.sub("\n'", "\n" + lines.replace('"', '""'))[1:]


@functools.lru_cache(4096)
def _format_field(text: str | None) -> str:
    return f'"{_escape_cells(escape_control_characters(text))}"' if text else ""


def _format_group(group: RowGroup) -> str:
    row = group.row
    fields = (
        row.suite, "; ".join(row.operators), row.dtype, row.runtime, row.verdict, row.blame,
        row.detail, group.gate_status, group.reason, "; ".join(row.providers), "; ".join(row.notes),
        "; ".join(row.agrees_with),
    )  # fmt: skip
    difference = _format_difference(row.difference) if row.difference else _NO_DIFFERENCE
    coverage = "" if row.coverage is None else f"{row.coverage:g}"
    trailing_fields = f"{_format_field(row.level)},{_format_field(row.node)},{coverage}"
    return f"{','.join(map(_format_field, fields))},{difference},{trailing_fields}\r\n"


def _format_difference(difference: Difference) -> str:
    leading_values = (
        difference.symptom,
        difference.output,
        difference.expected_type,
        difference.expected_shape,
        difference.actual_type,
        difference.actual_shape,
    )
    counts = ["", ""] if difference.differing is None else [str(difference.differing), str(difference.total)]
    fields = [*(_format_field(str(value)) for value in leading_values), *counts, _format_field(difference.unit)]
    for worst in difference.worst[:1]:
        values = str(worst.index), worst.expected, worst.actual
        fields += [value if _NUMBER.fullmatch(value) else _format_field(value) for value in values]
        fields += format_error_value(worst.error), format_error_value(worst.allowed)
    return ",".join(fields + [""] * (len(_DIFFERENCE_COLUMNS) - len(fields)))

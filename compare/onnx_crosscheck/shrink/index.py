"""The directory of a run's reproducers: their subdirectory names, and index.md."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from onnx_cases.onnx.export import make_directory_name
from onnx_crosscheck import atomic_write
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.formatting import escape_control_characters, format_count, truncate_middle
from onnx_crosscheck.results.findings import Finding
from onnx_crosscheck.shrink.worker_client import ShrinkResult

INDEX_FILE_NAME = "index.md"
# This line identifies a directory that `shrink` wrote, so its text must not change.
_INDEX_HEADING = "# Reproducers written by onnx-crosscheck\n"
_MAX_LINE_LENGTH = 240


class ShrinkAttempt(NamedTuple):
    """The result of shrinking one finding."""

    finding: Finding
    folder: str
    """The name of the subdirectory in the output directory. It exists only if `shrunk` is set."""
    shrunk: ShrinkResult | None
    problem: str = ""

    @property
    def subject(self) -> str:
        finding = self.finding
        common_factor = f" ({truncate_middle(finding.common_factor, 80)})" if finding.common_factor else ""
        count = format_count(len(finding.rows), "case")
        return f"{finding.runtime}, {finding.operator}: {finding.symptom}{common_factor}, {count}"

    def __str__(self) -> str:
        if self.shrunk:
            return escape_control_characters(f"{self.folder}: {self.shrunk.title}")
        return escape_control_characters(
            f"not shrunk: {self.subject}: {truncate_middle(self.problem, _MAX_LINE_LENGTH)}"
        )


def make_reproducer_name(finding: Finding, runtime: str) -> str:
    """Return a portable directory name for `finding` on `runtime`, which is stable across runs."""
    cause = finding.cause
    digest = make_directory_name(ascii((finding.runtime, *cause))).rpartition("_")[2][:6]
    text = f"{runtime} {(cause.subject or cause.common_factor)[:40]} {cause.symptom}"
    return "-".join([*re.findall(r"[A-Za-z0-9]+", text), digest])


def claim_directory(output: str) -> None:
    """Require `output` to be new, empty or from `shrink`. Mark it now, in case of an interrupt."""
    path = os.path.join(output, INDEX_FILE_NAME)
    with atomic_write.translate_write_errors(output):
        if os.path.lexists(output) and os.listdir(output):
            if not _is_index_file(path):
                raise CannotRun(f"{output} contains other files: -o must be a new or empty directory")
        else:
            atomic_write.write_file(path, _INDEX_HEADING)


def _is_index_file(path: str) -> bool:
    if os.path.islink(path) or not os.path.isfile(path):
        return False
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(_INDEX_HEADING)) == _INDEX_HEADING


def write_index(output: str, attempts: Sequence[ShrinkAttempt]) -> None:
    """Write index.md for `attempts` in `output`. Untrusted text goes in indented code blocks."""
    parts = [_INDEX_HEADING.strip(), "One for each finding, the most severe first."]
    for attempt in attempts:
        if attempt.shrunk:
            lines = attempt.shrunk.title, attempt.subject, attempt.shrunk.detail
            parts.append(f"## [{attempt.folder}]({attempt.folder}/issue.md)")
            parts.append(
                "\n".join(f"    {escape_control_characters(truncate_middle(line, _MAX_LINE_LENGTH))}" for line in lines)
            )
    if failed_lines := [f"    {attempt}" for attempt in attempts if not attempt.shrunk]:
        parts += "## Findings with no reproducer", "\n".join(failed_lines)
    atomic_write.write_file(os.path.join(output, INDEX_FILE_NAME), "\n\n".join(parts) + "\n")

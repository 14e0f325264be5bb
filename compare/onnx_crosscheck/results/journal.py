"""`results.jsonl` during a run: rows are appended as they arrive."""

import contextlib
import os
from collections import Counter
from typing import BinaryIO

from onnx_crosscheck import atomic_write
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.results import output_directory
from onnx_crosscheck.results.reader import read_results
from onnx_crosscheck.results.rows import FILE_NAME, Header, Results, Row, decode_rows


class Journal:
    """Writes rows into the locked `directory`, or only to memory if that is None.

    The file is created with the first row. With `resume`, an interrupted run's rows are kept.
    """

    def __init__(self, directory: str | None, header: Header, resume: bool) -> None:
        self._path = directory and os.path.join(directory, FILE_NAME)
        self._file: BinaryIO | None = None
        self._lines = bytearray()
        self.results = Results(header, [])
        if directory and resume and output_directory.find_header(directory):
            self.results.rows = _read_finished_rows(directory, header)
            self.results.resumed_count = len({row.case for row in self.results.rows})

    def append(self, lines: bytes) -> None:
        """Append `lines`, which are encoded rows."""
        if self._path:
            with atomic_write.translate_write_errors(self._path):
                if not self._file:
                    self.results.write(self._path)
                    self._file = open(self._path, "ab")  # noqa: SIM115
                self._file.write(lines)
                self._file.flush()
        # Decoded rows would take several times the memory, which the workers need.
        self._lines += lines

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._file:
                self._file.close()

    def finish(self) -> Results:
        """Mark the results complete, sort and write them, and return them."""
        self.results.header.complete = True
        self.results.rows += decode_rows(self._lines)
        self._lines.clear()
        self.results.sort()
        if self._path:
            # Windows will not replace a file that is open.
            self.close()
            self.results.write(self._path)
        return self.results


def _read_finished_rows(directory: str, header: Header) -> list[Row]:
    """Return the rows of the fully written cases of an interrupted run that matches `header`."""
    previous = read_results(directory)
    for field_name, old_value, new_value in (
        ("settings", _get_resume_settings(previous.header), _get_resume_settings(header)),
        ("input files", previous.header.inputs, header.inputs),
        ("runtimes", previous.header.runtimes, header.runtimes),
        ("versions", previous.header.versions, header.versions),
    ):
        if old_value != new_value:
            raise CannotRun(f"cannot resume {directory}: the {field_name} have changed; run without --resume")
    if previous.header.complete or not previous.rows:
        return previous.rows
    # A case's rows are written together, so the last case may be incomplete. A missing row of any
    # other case has been deleted.
    counts = Counter(row.case for row in previous.rows if row.runtime)
    incomplete_cases = {case for case, count in counts.items() if count != len(header.runtimes)}
    return [row for row in previous.rows if row.case not in incomplete_cases and row.case != previous.rows[-1].case]


def _get_resume_settings(header: Header) -> dict[str, object]:
    return {key: value for key, value in header.settings.items() if value and key != "strict"}

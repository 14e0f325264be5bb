"""Reading `results.jsonl`, in any released format."""

import os

import msgspec

from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.results.migration import migrate_results
from onnx_crosscheck.results.rows import FILE_NAME, FORMAT, Header, Results, Row

_ROW_DECODER = msgspec.json.Decoder(Row)


class _Version(msgspec.Struct):
    format: int


def read_header(path: str | os.PathLike[str]) -> Header:
    """Read only the header of the results file at `path`."""
    return _read_file(path, with_rows=False).header


def read_results(path: str | os.PathLike[str]) -> Results:
    """Read the results file at `path`, or `results.jsonl` if `path` is a directory."""
    return _read_file(os.path.join(path, FILE_NAME) if os.path.isdir(path) else path, with_rows=True)


def _read_file(path: str | os.PathLike[str], with_rows: bool) -> Results:
    line_number = 1
    try:
        # A killed run can end in the middle of a character, which is valid in a truncated line.
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            header_line = file.readline()
            version = msgspec.json.decode(header_line, type=_Version).format
            if not 1 <= version <= FORMAT:
                raise CannotRun(f"{path}: format {version} is not known; is it from a newer release?")
            results = Results(msgspec.json.decode(header_line, type=Header), [])
            for line_number, line in enumerate(file if with_rows else (), 2):  # noqa: B007
                # A killed run can leave a truncated line.
                if line.strip() and (results.header.complete or line.endswith("\n")):
                    results.rows.append(_ROW_DECODER.decode(line))
    except OSError as error:
        raise CannotRun(f"{path}: {error.strerror}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise CannotRun(f"{path}:{line_number}: not a line of results: {error}") from None
    header = results.header
    if header.format < 3:
        migrate_results(results)
    declared_count, header.rows = header.rows, None
    # Format 1 does not record its row count.
    if with_rows and header.complete and (header.format, declared_count) != (1, None):
        row_count = len({row.key for row in results.rows})
        if row_count != declared_count or row_count != len(results.rows):
            header.complete = False
            header.lacks = f"{path} has {row_count:,} different rows, where {declared_count} were written"
    return results

"""The output directory of a run."""

import contextlib
import os
from collections.abc import Iterator

from onnx_crosscheck import atomic_write, system
from onnx_crosscheck.errors import CannotRun, EmptySelectionError
from onnx_crosscheck.results.reader import read_header, read_results
from onnx_crosscheck.results.rows import FILE_NAME, Header, Results

PREVIOUS_FILE_NAME = "results.previous.jsonl"
REPORT_FILE_NAMES = ("report.html", "report.md", "results.csv", "junit.xml")


def find_header(directory: str) -> Header | None:
    """Return the header of the results in `directory`, or None if there is no readable one."""
    with contextlib.suppress(CannotRun):
        return read_header(os.path.join(directory, FILE_NAME))
    return None


def _validate_directory(directory: str) -> None:
    """Raise CannotRun if a run would replace a file in `directory` that it did not write."""
    if os.path.exists(directory) and not os.path.isdir(directory):
        raise CannotRun(f"{directory} is not a directory")
    for name in () if find_header(directory) else (FILE_NAME, PREVIOUS_FILE_NAME, *REPORT_FILE_NAMES):
        path = os.path.join(directory, name)
        if os.path.lexists(path) and not _has_tool_output(directory):
            raise CannotRun(f"{path} is not from onnx-crosscheck and would be replaced: choose another -o")


def _has_tool_output(directory: str) -> bool:
    """Return whether `directory` has previous results or a JUnit report from this tool."""
    with contextlib.suppress(CannotRun):
        return bool(read_header(os.path.join(directory, PREVIOUS_FILE_NAME)))
    with contextlib.suppress(OSError), open(os.path.join(directory, "junit.xml"), "rb") as file:
        return b'<testsuites name="onnx-crosscheck"' in file.read(100)
    return False


@contextlib.contextmanager
def lock_directory(directory: str, keep_results: bool = False) -> Iterator[None]:
    """Lock `directory`, remove old reports and, unless `keep_results`, rotate old results.

    Call this before anything else can fail, so that CI never publishes an earlier verdict.
    """
    _validate_directory(directory)
    is_new = not os.path.isdir(directory)
    with contextlib.ExitStack() as stack:
        with atomic_write.translate_write_errors(directory):
            os.makedirs(directory, exist_ok=True)
            if not stack.enter_context(system.lock_directory(directory)):
                raise CannotRun(f"another run is writing {directory}: choose another -o")
            moves = _back_up_files(directory, keep_results)
        try:
            yield
        except EmptySelectionError:
            for old, new in reversed(moves):
                system.replace_file(new, old)
            raise
        finally:
            for name in *REPORT_FILE_NAMES, PREVIOUS_FILE_NAME:
                with contextlib.suppress(OSError):
                    os.remove(_get_backup_path(directory, name))
            if is_new:
                # On Windows, the lock is a file in the directory.
                stack.close()
                with contextlib.suppress(OSError):
                    os.rmdir(directory)


def _get_backup_path(directory: str, name: str) -> str:
    return os.path.join(directory, f".{name}.withdrawn")


def _back_up_files(directory: str, keep_results: bool) -> list[tuple[str, str]]:
    moves = [(os.path.join(directory, name), _get_backup_path(directory, name)) for name in REPORT_FILE_NAMES]
    if not keep_results and (old := find_header(directory)) and old.complete:
        previous = os.path.join(directory, PREVIOUS_FILE_NAME)
        moves += (
            (previous, _get_backup_path(directory, PREVIOUS_FILE_NAME)),
            (os.path.join(directory, FILE_NAME), previous),
        )
    completed_moves = []
    for source, target in moves:
        with contextlib.suppress(FileNotFoundError):
            system.replace_file(source, target)
            completed_moves.append((source, target))
    return completed_moves


def store_results(results: Results, directory: str) -> None:
    """Write `results` to the locked `directory`, unless it already contains them."""
    path = os.path.join(directory, FILE_NAME)
    with contextlib.suppress(CannotRun):
        if (old := read_results(path)) == results:
            return
        if old.header.complete:
            with atomic_write.translate_write_errors(directory):
                system.replace_file(path, os.path.join(directory, PREVIOUS_FILE_NAME))
    results.write(path)

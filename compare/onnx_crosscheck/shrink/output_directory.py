"""The output directory: new, empty, or an earlier reproducer whose generated files are replaced."""

import contextlib
import glob
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from onnx_cases.detection.layouts import DATA_SET_PREFIX
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits
from onnx_cases.onnx import export
from onnx_cases.parsing import format_path
from onnx_crosscheck import atomic_write, system
from onnx_crosscheck.errors import CannotRun

ID_PREFIX = "shrunk::"
PRECEDING_DIRECTORY = "preceding"
"""The directory of the cases that must run before a flaky one."""
_STAGING_PREFIX = ".shrink-"
_DATA_SET_PATTERNS = f"{DATA_SET_PREFIX}[0-9]*", f"{export.EARLIER_INPUTS_PREFIX}[0-9]*"
_REPRODUCER_FILES = (
    "accepted.npz", "bounds_[0-9]*.pb", "case.json", "config.txt", "issue.md", "model.onnx",
    "free_[0-9]*.pb", "reference_[0-9]*.pb", "repro.py",
    *(f"{pattern}/{kind}_[0-9]*.pb" for pattern in _DATA_SET_PATTERNS for kind in ("input", "output")),
)  # fmt: skip


def validate_directory(output: str, source: str) -> None:
    """Raise CannotRun if `output` is inside the test `source` or contains unrelated files."""
    output_path, source_path = os.path.realpath(output), os.path.realpath(source)
    if Path(output_path).is_relative_to(source_path):
        raise CannotRun(f"{output} is part of the test, and is never written to: choose another -o")
    if not os.path.lexists(output):
        return
    with atomic_write.translate_write_errors(output):
        existing_names = [name for name in os.listdir(output) if not name.startswith(_STAGING_PREFIX)]
    if existing_names and not _is_reproducer(output):
        raise CannotRun(f"{output} contains other files: -o must be a new or empty directory")


def _is_reproducer(directory: str) -> bool:
    with contextlib.suppress(InvalidTestError, OSError):
        patterns = (
            *_DATA_SET_PATTERNS,
            PRECEDING_DIRECTORY,
            f"{PRECEDING_DIRECTORY}/*",
            *(f"{PRECEDING_DIRECTORY}/*/{pattern}" for pattern in _DATA_SET_PATTERNS),
        )
        has_symlink = any(path.is_symlink() for name in patterns for path in Path(directory).glob(name))
        return not has_symlink and export.read_record(directory, Limits()).id.startswith(ID_PREFIX)
    return False


def list_files(directory: str) -> list[str]:
    """Return the sorted relative paths of the reproducer's files in `directory`."""
    patterns = (*_REPRODUCER_FILES, *(f"{PRECEDING_DIRECTORY}/[0-9]*/{pattern}" for pattern in _REPRODUCER_FILES))
    names = (name for pattern in patterns for name in glob.glob(pattern, root_dir=directory))
    return sorted(map(format_path, names))


@contextlib.contextmanager
def stage_files(output: str) -> Iterator[str]:
    """Yield a staging directory, whose files replace those in `output` once all are written."""
    with atomic_write.translate_write_errors(output):
        os.makedirs(output, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=output) as staging:
            yield staging
            names = list_files(staging)
            for stale_name in set(list_files(output)) - set(names):
                os.remove(os.path.join(output, stale_name))
                with contextlib.suppress(OSError):
                    os.removedirs(os.path.dirname(os.path.join(output, stale_name)))
            os.makedirs(os.path.join(output, export.FIRST_DATA_SET), exist_ok=True)
            for name in names:
                os.makedirs(os.path.dirname(os.path.join(output, name)), exist_ok=True)
                system.replace_file(os.path.join(staging, name), os.path.join(output, name))

"""Atomic file writes, which never replace a complete file with a partial one."""

import contextlib
import os
from collections.abc import Iterator

from onnx_crosscheck import system
from onnx_crosscheck.errors import CannotRun


@contextlib.contextmanager
def translate_write_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Convert an OSError, such as a full disk, into a CannotRun that names `path`."""
    try:
        yield
    except OSError as error:
        raise CannotRun(f"cannot write {path}: {error.strerror or error}") from None


def write_file(path: str | os.PathLike[str], content: bytes | str) -> None:
    """Write `content` to a temporary file, then rename it to `path`."""
    directory, name = os.path.split(os.path.realpath(path))
    temporary_path = os.path.join(directory, f".{name}.{os.getpid()}.partial")
    with translate_write_errors(path):
        os.makedirs(directory, exist_ok=True)
        try:
            with open(temporary_path, "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
            system.replace_file(temporary_path, os.path.join(directory, name))
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(temporary_path)


def get_relative_path(path: str, start: str = os.curdir) -> str:
    """Return `path` relative to `start`, with forward slashes.

    A path on another Windows drive stays absolute.
    """
    with contextlib.suppress(ValueError):
        path = os.path.relpath(path, start)
    return path.replace(os.sep, "/")

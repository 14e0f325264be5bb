"""The on-disk cache: its location, and the creation, listing and removal of its entries."""

import hashlib
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from onnx_cases.errors import InvalidTestError

if TYPE_CHECKING:
    from filelock import BaseFileLock

DIRECTORY_VARIABLE = "ONNX_CROSSCHECK_CACHE"
_MARKER_FILE = "made.txt"
# The cache directory may contain unrelated files. Only these names are cache entries.
_SUITE_ENTRY = re.compile(r"([a-z-]+)\.[0-9a-f]{16}")
_ARM_RESULT = re.compile(r"[0-9a-f]{64}|partial-\w{8}")


class CacheEntry(NamedTuple):
    """A complete cache entry: the directory that contains its files, and their release."""

    directory: Path
    release: str
    """The commit or release from which the entry was built."""


class BuildPlan(NamedTuple):
    """How to build a suite. A suite's module raises InvalidTestError for an invalid option."""

    prefix: str
    """The prefix of the case ids. It is followed by the test's path within the suite."""
    identity: str
    """The cache key. Plans with the same identity share a directory."""
    build: Callable[[Path], str]
    """Writes the tests to an empty directory, and returns the commit or release."""


def get_root() -> Path:
    """Return the absolute path of the cache directory."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get(DIRECTORY_VARIABLE) or Path(home, "onnx-crosscheck")).absolute()


def get_arm_directory() -> Path:
    """Return the directory of the per-test data and results that Arm's tools computed."""
    return get_root() / "tosa"


def print_progress(progress: str) -> None:
    """Print the message `progress` to stderr."""
    print(f"onnx-crosscheck: {progress}", file=sys.stderr, flush=True)


def get_or_build(suite: str, identity: str, build: Callable[[Path], str]) -> CacheEntry:
    """Return the entry of `suite` for `identity`, and build it first if it is missing.

    `build` writes to an empty directory and returns the release, or raises InvalidTestError. The
    directory is never moved, so it may contain a virtual environment. `--clear SUITE` removes it.
    """
    entry = get_entry_path(suite, identity)
    if cached := load_entry(entry):
        return cached
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with _make_lock(entry):
            return load_entry(entry) or _build_entry(entry, build)
    except OSError as error:
        raise InvalidTestError(
            f"could not be built in the cache ({DIRECTORY_VARIABLE} sets its location): {error}"
        ) from None


def get_entry_path(suite: str, identity: str) -> Path:
    """Return the path of the cache entry of `suite` for `identity`."""
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]
    return get_root() / "suites" / f"{suite}.{digest}"


def load_entry(entry: Path) -> CacheEntry | None:
    """Return the cache entry at the path `entry`, or None if it is missing or incomplete."""
    try:
        name, _, release = (entry / _MARKER_FILE).read_text("utf-8", "replace").partition("\n")
    except OSError:
        return None
    return CacheEntry(entry / name, release) if release and (entry / name).is_dir() else None


def _build_entry(entry: Path, build: Callable[[Path], str]) -> CacheEntry:
    shutil.rmtree(entry, ignore_errors=True)
    entry.mkdir(exist_ok=True)
    # Each attempt uses a new directory, because a child of a killed run may still be writing.
    directory = Path(tempfile.mkdtemp(prefix="", dir=entry))
    try:
        shutil.copymode(entry, directory)
        release = build(directory)
    except BaseException:
        shutil.rmtree(entry, ignore_errors=True)
        raise
    # The marker is written last, atomically. A directory without one is never used.
    temporary_marker = entry / f"{_MARKER_FILE}.new"
    temporary_marker.write_text(f"{directory.name}\n{release}", "utf-8")
    temporary_marker.replace(entry / _MARKER_FILE)
    return CacheEntry(directory, release)


def _make_lock(entry: Path) -> BaseFileLock:
    import filelock

    lock = filelock.FileLock(f"{entry}.lock")
    try:
        lock.acquire(timeout=0)
        lock.release()
    except filelock.Timeout:
        print_progress(f"waiting for another run, which is building {entry}")
    return lock


def list_entries() -> Iterator[tuple[str, Path]]:
    """Yield the suite name and the path of each cache entry."""
    for path in _list_directories(get_root() / "suites"):
        if match := _SUITE_ENTRY.fullmatch(path.name):
            yield match[1], path
    for path in _list_directories(get_arm_directory()):
        if _ARM_RESULT.fullmatch(path.name):
            yield "tosa", path


def _list_directories(parent: Path) -> list[Path]:
    return sorted(path for path in parent.glob("*") if path.is_dir() and not path.is_symlink())


def measure_size(entry: Path) -> int:
    """Return the size of `entry` in bytes, without following symbolic links."""
    return sum(os.lstat(file).st_size for file in _list_files(entry))


def _list_files(directory: Path) -> Iterator[str]:
    return (os.path.join(parent, name) for parent, _, names in os.walk(directory) for name in names)


def remove_entry(entry: Path) -> None:
    """Delete the cache entry at the path `entry`."""
    if entry.parent == get_arm_directory():
        shutil.rmtree(entry)
        return
    with _make_lock(entry):
        # Delete the marker first, so that a partially deleted entry is never used.
        (entry / _MARKER_FILE).unlink(missing_ok=True)
        # A killed git leaves read-only files, which Windows will not delete.
        for file in _list_files(entry):
            if not os.path.islink(file) and not os.access(file, os.W_OK):
                os.chmod(file, stat.S_IRUSR | stat.S_IWUSR)
        if entry.exists():
            shutil.rmtree(entry)

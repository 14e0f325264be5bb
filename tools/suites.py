"""The public suites as directories, for the other scripts in tools/."""

import tarfile
from pathlib import Path

NAMES = ("webnn-2024-01", "webnn-2024-07", "webnn-2025-03", "tosa-0.40", "tosa-1.0")


def prepare_directory(corpus: Path, work_directory: Path, name: str) -> Path:
    """Return `work_directory`/`name`: a link to that suite in `corpus`, or its unpacked archive."""
    directory = work_directory / name
    if not directory.exists():
        work_directory.mkdir(parents=True, exist_ok=True)
        if (corpus / name).is_dir():
            directory.symlink_to((corpus / name).resolve())
        else:
            with tarfile.open(corpus / f"{name}.tar.xz") as archive:
                archive.extractall(work_directory / "unpacking", filter="data")
            (work_directory / "unpacking" / name).rename(directory)
    return directory

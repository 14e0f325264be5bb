"""The Makefile's choice of interpreter, with mock interpreters as the only ones on PATH."""

import shutil
import subprocess
import sys

import pytest

from support import ROOT

MAKE = shutil.which("make")
pytestmark = pytest.mark.skipif(not MAKE, reason="make is not installed")


def write_interpreter(path, version):
    """Write to `path` a program that runs `-c CODE` with `version` as its sys.version_info."""
    path.parent.mkdir(parents=True, exist_ok=True)
    setup = f"import sys; sys.version_info = {version}"
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -c "{setup}; $2"\n')
    path.chmod(0o755)


def run_make(directory, *arguments):
    for name in "Makefile", ".python-version", "pyproject.toml":
        shutil.copy(ROOT / name, directory)
    (directory / "bin/cat").symlink_to(shutil.which("cat"))
    return subprocess.run(
        [MAKE, "--dry-run", "demo", *arguments],
        cwd=directory,
        env={"PATH": str(directory / "bin")},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("name", ["python3.14", "python"])
def test_python_314_is_chosen_over_a_newer_default(name, tmp_path):
    write_interpreter(tmp_path / "bin/python3", (3, 15, 1))
    write_interpreter(tmp_path / "bin" / name, (3, 14, 0))
    assert run_make(tmp_path).stdout.startswith(f'"{name}" -m venv ')


@pytest.mark.parametrize(("version", "is_cleared"), [((3, 14, 0), False), ((3, 15, 1), True)])
def test_only_an_environment_of_another_version_is_cleared(version, is_cleared, tmp_path):
    write_interpreter(tmp_path / "bin/python3", (3, 14, 0))
    write_interpreter(tmp_path / ".venv/bin/python", version)
    assert ("--clear" in run_make(tmp_path).stdout) == is_cleared


@pytest.mark.parametrize("arguments", [[], ["PYTHON=python3"]])
def test_missing_python_314_prints_one_installation_hint(arguments, tmp_path):
    write_interpreter(tmp_path / "bin/python3", (3, 15, 1))
    process = run_make(tmp_path, *arguments)
    (line,) = (process.stdout + process.stderr).splitlines()
    assert process.returncode == 2
    assert "Python 3.14 is required: run `uv python install 3.14`" in line

"""Find, install and run Arm's `tosa-tools`. The main process uses this, so it needs no numpy."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from onnx_cases import cache
from onnx_cases.errors import InvalidTestError, UnconvertibleError

ENV_VAR = "ONNX_CROSSCHECK_TOSA_TOOLS"
REQUIREMENT = "tosa-tools==2026.11.0"
"""The release that `suite:tosa` installs, pinned so that every machine generates the same tests."""
TIMEOUT_SECONDS = 600
UNPREDICTABLE_FILE = "unpredictable.txt"
"""The file that `run_job` writes if the reference model reports a violated REQUIRE."""
_FIRST_WINDOWS_EXCEPTION = 0x80000000


class Installation(NamedTuple):
    """An installation of `tosa-tools`: its script and package directories, and its release."""

    scripts: Path
    package: Path
    release: str

    def make_reference_model_command(self, operators: Collection[str]) -> list[str]:
        """Return the command that computes float64 results of `operators` for `./desc.json`."""
        # With level NONE, the reference model limits the exponent of EXP2_SHAPE to 0.
        level = "EIGHTK" if "EXP2_SHAPE" in operators else "NONE"
        programs = self.package / "bin"
        return [
            str(programs / "tosa_reference_model"),
            *("--operator_fbs", str(programs / "tosa.fbs"), "--test_desc", "./desc.json"),
            *("--precise_mode=1", f"--tosa_level={level}"),
        ]


def find_installation() -> Installation:
    """Find the tools: in `ENV_VAR` if it is set, else on PATH or in the cache."""
    if venv := os.environ.get(ENV_VAR):
        installation = _find_in_environment(venv)
        location = f"in {venv} ({ENV_VAR})"
    else:
        installation = _find_on_path(os.environ.get("PATH", ""))
        location = "on PATH"
        if not installation and (entry := cache.load_entry(cache.get_entry_path("tosa", REQUIREMENT))):
            installation = _find_in_environment(str(entry.directory))
    if not installation:
        raise UnconvertibleError(
            f"the test needs data or results from Arm's tosa-tools, which is not {location}: "
            f"run `pipx install --python python3.{sys.version_info.minor} tosa-tools`, "
            f"or set {ENV_VAR} to an environment that has it"
        )
    return installation


def ensure_installation() -> Installation:
    """Return the tools in `ENV_VAR`, or else install REQUIREMENT in the cache."""
    directory = os.environ.get(ENV_VAR) or str(cache.get_or_build("tosa", REQUIREMENT, _install_tools).directory)
    if installation := _find_in_environment(directory):
        return installation
    raise InvalidTestError(f"{directory} has no tosa-tools; install it there, or unset {ENV_VAR}")


def _find_in_environment(directory: str) -> Installation | None:
    return _find_on_path(os.pathsep.join(os.path.join(directory, name) for name in ("bin", "Scripts", "")))


@functools.cache
def _find_on_path(path: str) -> Installation | None:
    if script := shutil.which("tosa_reference_model", path=path):
        # Find the native program. Starting its wrapper script takes longer than most tests do.
        scripts = Path(script).resolve().parent
        for pattern in "lib*/python*/*-packages", "Lib/site-packages":
            for release in scripts.parent.glob(f"{pattern}/tosa_tools-*.dist-info"):
                return Installation(scripts, release.with_name("tosa_tools"), release.name)
    return None


def _install_tools(directory: Path) -> str:
    """Install `tosa-tools` in a virtual environment at `directory`: it pins numpy and ml-dtypes."""
    cache.print_progress(f"installing {REQUIREMENT} into a separate environment")
    python = directory / ("Scripts" if os.name == "nt" else "bin") / "python"
    hint = (
        f"It needs a package index and a wheel for this platform. Check the network, or install "
        f"{REQUIREMENT} into a virtual environment in another way and set {ENV_VAR} to its path"
    )
    run_python([sys.executable, "-m", "venv", str(directory)], "python -m venv", directory, hint)
    options = "--quiet", "--no-input", "--disable-pip-version-check", "--only-binary=:all:"
    run_python([str(python), "-m", "pip", "install", *options, REQUIREMENT], "pip", directory, hint)
    return REQUIREMENT.replace("==", " ")


def run_python(command: list[str], label: str, directory: Path, hint: str, path: str = "") -> None:
    """Run `command`, a Python program of another environment, without this PYTHONPATH."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    process = _run_captured(command, directory, environment | ({"PATH": path} if path else {}), None)
    if process.returncode:
        raise InvalidTestError(f"{label} failed ({' '.join(process.stdout.split())[-400:]}). {hint}")


def _run_captured(
    command: list[str], directory: Path, environment: dict[str, str], timeout: float | None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
    )


def run_job(job: str, command: list[str], directory: Path, context: str) -> None:
    """Run `command`, the reference model or the data generator, on the test in `directory`."""
    # The reference model tries to start gdb at every error. An empty PATH prevents that.
    environment = os.environ | {"PATH": os.devnull, "OMP_NUM_THREADS": "1"}
    try:
        process = _run_captured(command, directory, environment, TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise UnconvertibleError(f"Arm's {job} did not finish in {TIMEOUT_SECONDS} seconds") from None
    lines = process.stdout.splitlines()
    # Every 1.0 graph causes a warning that the reference model is newer than it.
    output = " ".join(line.strip() for line in lines if "backward compatible" not in line)
    message = output[:300]
    if process.returncode and "REQUIRE() fails" in output:
        (directory / UNPREDICTABLE_FILE).write_text(message, "utf-8")
    elif process.returncode < 0:
        raise UnconvertibleError(f"Arm's {job} was terminated by signal {-process.returncode}: {message}")
    elif process.returncode >= _FIRST_WINDOWS_EXCEPTION:
        raise UnconvertibleError(f"Arm's {job} was terminated by exception 0x{process.returncode:08X}: {message}")
    elif process.returncode:
        raise InvalidTestError(f"{context}: Arm's {job} rejects the test: {message}")

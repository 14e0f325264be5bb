"""`suite:tosa`: Arm's conformance suite, from Arm's generator, with Arm's reference results.

Generation is slow, so each operator has a separate cache entry, which persists after an
interruption and is shared by all operator selections. The suite is a directory of links to them.
"""

import contextlib
import functools
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from onnx_cases import cache
from onnx_cases.cache import BuildPlan
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.tosa import tools
from onnx_cases.tosa.tools import Installation

# Arm's generator requires the patch number too.
_VERSIONS = {"1.0": "1.0.2", "1.1": "1.1.0"}
_RESULT_SUFFIX = ".tosa_tools.runner.tosa_refmodel_compliance_sut_run.npy"


def make_plan(options: dict[str, str]) -> BuildPlan:
    """Return the cache plan for the suite `options`, `version` and `op`."""
    version_option = options.get("version", "1.0")
    version = next((key for key, release in _VERSIONS.items() if version_option in (key, release)), None)
    if version is None:
        raise InvalidTestError(f"version must be {' or '.join(_VERSIONS)}")
    ops = sorted(set(options["op"].lower().split("+"))) if "op" in options else []
    if not all(re.fullmatch(r"[a-z0-9_]+", op) for op in ops):
        raise InvalidTestError("op must be an operator's name, or several joined by +, as in op=add+conv2d")
    source = tools.ensure_installation().release if os.environ.get(tools.ENV_VAR) else tools.REQUIREMENT
    identity = f"{source} {version} {'+'.join(ops)}"
    return BuildPlan(f"tosa-{version}", identity, functools.partial(_generate_suite, _VERSIONS[version], ops))


def _generate_suite(version: str, ops: list[str], directory: Path) -> str:
    installation = tools.ensure_installation()
    all_ops = _list_operators(installation, version)
    if unknown := set(ops) - set(all_ops):
        raise InvalidTestError(f"TOSA {version} has no tests of {min(unknown)}; it has {', '.join(all_ops)}")
    operators = ops or all_ops
    for number, op in enumerate(operators, 1):
        cache.print_progress(f"operator {number} of {len(operators)}: {op}")
        generate = functools.partial(_generate_tests, installation, version, op)
        entry = cache.get_or_build("tosa", f"tests of {op} {installation.release} {version}", generate)
        _link_tests(entry.directory, directory / op)
    return _format_release(installation, version)


def _link_tests(target: Path, link_path: Path) -> None:
    if os.name == "nt":
        # On Windows a symbolic link requires a privilege, and a hard link does not.
        shutil.copytree(target, link_path, copy_function=os.link)
    else:
        # The link is relative, so that a cache can be moved or restored at another path.
        link_path.symlink_to(os.path.relpath(target, link_path.parent), target_is_directory=True)


def _format_release(installation: Installation, version: str) -> str:
    number = installation.release.removeprefix("tosa_tools-").removesuffix(".dist-info")
    return f"TOSA {version} from tosa-tools {number}"


def _list_operators(installation: Installation, version: str) -> list[str]:
    config = json.loads((installation.package / "conformance" / "cts-config_v1.0.json").read_bytes())
    entries = {op: entry for op, entry in config.items() if isinstance(entry, dict)}
    return sorted(op for op, entry in entries.items() if entry.get("from_version", "") <= version)


def _generate_tests(installation: Installation, version: str, op: str, directory: Path) -> str:
    build_dir, job_count = directory / "scratch", os.process_cpu_count() or 1
    build_dir.mkdir()
    command = [
        str(installation.scripts / "tosa_verif_conformance_generator"),
        *("--tosa-version", version, "--profile", "all", "--extension", "all"),
        *("--build-directory", "build", "--output-directory", "tests", "--output-type", "binary"),
        *("-j", str(job_count), "--operators", op),
    ]
    path = os.pathsep.join([str(installation.scripts), os.environ.get("PATH", "")])
    tools.run_python(command, "Arm's generator", build_dir, "Check the free disk space", path)
    tests = [descriptor.parent for descriptor in (build_dir / "tests").rglob("desc.json")]
    if not tests:
        raise InvalidTestError(f"Arm's generator produced no tests of {op}")
    tests = [test.rename(directory / test.name) for test in tests]
    shutil.rmtree(build_dir)
    cache.print_progress(f"computing the results of {len(tests):,} tests")
    with ThreadPoolExecutor(job_count) as pool:
        list(pool.map(functools.partial(_add_results, installation, op), tests))
    return _format_release(installation, version)


def _add_results(installation: Installation, op: str, test_directory: Path) -> None:
    """Write the reference results into `test_directory`, under the names Arm's runner uses."""
    if json.loads((test_directory / "desc.json").read_bytes()).get("expected_failure"):
        return
    existing_files, has_results = set(test_directory.iterdir()), False
    # A test without results reruns the reference model on conversion, and reports the error then.
    with contextlib.suppress(InvalidTestError, UnconvertibleError):
        tools.run_job(
            "reference model",
            installation.make_reference_model_command([op.upper()]),
            test_directory,
            test_directory.name,
        )
        has_results = not (test_directory / tools.UNPREDICTABLE_FILE).exists()
    for file in set(test_directory.iterdir()) - existing_files:
        if has_results and file.suffix == ".npy":
            file.rename(test_directory / f"{file.stem}{_RESULT_SUFFIX}")
        else:
            file.unlink()

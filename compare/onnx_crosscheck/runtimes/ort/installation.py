"""Import ONNX Runtime, and diagnose a missing or broken installation."""

from __future__ import annotations

import importlib.util
import os
import re

from onnx_crosscheck import shell
from onnx_crosscheck.runtimes.adapter import Missing, make_missing_error

_GPU_PACKAGE = "onnxruntime-gpu[cuda,cudnn]"
_CREATE_GPU_ENVIRONMENT = shell.chain_commands(
    shell.format_python_command("-m", "venv", "gpu"),
    f"{shell.get_executable_path('gpu', 'pip')} install {shell.quote(_GPU_PACKAGE)}",
)
CUDA_INSTALL_HINT = f"run `{_CREATE_GPU_ENVIRONMENT}`, then use `-r ort-cuda:python=gpu`"
_DIST_INFO = re.compile(r"(onnxruntime(?:_gpu|_openvino|_directml|_migraphx|_rocm|_training|_webgpu)?)-.*\.dist-info")


def list_distributions() -> list[str]:
    """Return the installed distributions that provide `onnxruntime`. There should be one.

    Listing one directory is much faster than importlib.metadata, and every default run calls this.
    """
    spec = importlib.util.find_spec("onnxruntime")
    directories = (spec and spec.submodule_search_locations) or []
    names = (name for directory in directories for name in os.listdir(os.path.dirname(directory)))
    return sorted({match[1].replace("_", "-") for match in map(_DIST_INFO.fullmatch, names) if match})


def _format_reinstall_hint(distributions: list[str]) -> str:
    requirement = _GPU_PACKAGE if "onnxruntime-gpu" in distributions else distributions[-1]
    uninstall = shell.format_python_command("-m", "pip", "uninstall", "-y", *distributions)
    return f"run `{shell.chain_commands(uninstall, shell.format_pip_install(requirement))}`"


def describe_conflict() -> str | None:
    """Return an error message with a fix if several distributions overwrite each other."""
    distributions = list_distributions()
    if len(distributions) < 2:
        return None
    hint = _format_reinstall_hint(distributions)
    return f"{' and '.join(distributions)} are both installed and overwrite each other; {hint}"


try:
    import onnxruntime as ort
    from onnxruntime.capi import _pybind_state as binding

    VERSION: str = ort.__version__
except (ImportError, AttributeError) as error:
    if not (_distributions := list_distributions()):
        raise make_missing_error(error, "onnxruntime") from None
    # Uninstalling one of two conflicting distributions also deletes the other's files.
    raise Missing(
        describe_conflict() or f"{_distributions[0]} does not load ({error}); {_format_reinstall_hint(_distributions)}"
    ) from None

RELEASE = tuple(map(int, VERSION.split(".")[:2]))

__all__ = ["CUDA_INSTALL_HINT", "RELEASE", "VERSION", "binding", "describe_conflict", "list_distributions", "ort"]

"""Run conformance suites, generated tests and users' models on ONNX runtimes.

See docs/python.md. Names are imported on first use, since this package is also imported in
environments that contain only a runtime.
"""

import importlib

from onnx_crosscheck.version import __version__ as __version__

# Importing it from typing would delay the start of every process.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from onnx_crosscheck.api import convert, load, run
    from onnx_crosscheck.check.checker import Checker
    from onnx_crosscheck.errors import CannotRun
    from onnx_crosscheck.results.reader import read_results
    from onnx_crosscheck.results.rows import Results, Row

__all__ = ["CannotRun", "Checker", "Results", "Row", "convert", "load", "read_results", "run"]

_MODULES = {
    "CannotRun": "errors",
    "Checker": "check.checker",
    "Results": "results.rows",
    "Row": "results.rows",
    "convert": "api",
    "load": "api",
    "read_results": "results.reader",
    "run": "api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

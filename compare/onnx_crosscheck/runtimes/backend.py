"""Any implementation of `onnx.backend`, the interface of ONNX's own test runner."""

from __future__ import annotations

import importlib
import re
import sys
import unittest
from collections.abc import Mapping
from typing import Any

import onnx

from onnx_crosscheck.runtimes import arrays
from onnx_crosscheck.runtimes.adapter import (
    Adapter,
    Answer,
    Job,
    Missing,
    Unsupported,
    find_distributions,
    pin_requirements,
)
from onnx_crosscheck.runtimes.error_classification import translate_errors
from onnx_crosscheck.runtimes.ort import errors

# ONNX Runtime's errors for an input or an output of a type that numpy itself lacks.
_ORT_MISSING_TYPE = re.compile(r"Numpy_type \d+ can't be converted|No corresponding Numpy type")


class Backend(Adapter):
    """An `onnx.backend`. `module` is `NAME`, or `NAME:CLASS` if the module has no `prepare`."""

    repro_template = "backend.py.jinja"

    def __init__(self, module: str, device: str = "CPU") -> None:
        name, _, member = module.partition(":")
        try:
            imported_module = importlib.import_module(name)
        except ImportError as error:
            raise Missing(f"cannot import {name}: {error}") from None
        self._backend: Any = getattr(imported_module, member, None) if member else imported_module
        if not hasattr(self._backend, "prepare"):
            raise ValueError(f"{module} has no `prepare`; name a backend as NAME or NAME:CLASS")
        supports_device = getattr(self._backend, "supports_device", None)
        if supports_device and not supports_device(device):
            raise Missing(f"{module} does not support the device {device!r}")
        self._module, self._device = module, device
        self._package = sys.modules[name.partition(".")[0]]

    def describe(self) -> dict[str, str]:
        version = getattr(self._package, "__version__", "")
        return {
            "version": f"{self._package.__name__} {version}".strip(),
            "device": self._device,
            "module": self._module,
        }

    def requirements(self) -> list[str]:
        return pin_requirements(*find_distributions(self._package.__name__))

    def is_device(self) -> bool:
        return self._device != "CPU"

    def load(self, job: Job) -> tuple[Any, list[str]]:
        """Return the backend's prepared model, and the names of its outputs."""
        model = onnx.load_from_string(job.model)
        with translate_errors(_classify_error):
            is_compatible = getattr(self._backend, "is_compatible", None)
            if is_compatible and not is_compatible(model, self._device):
                raise Unsupported("the backend's is_compatible returned False for this model")
            return self._backend.prepare(model, self._device), [y.name for y in model.graph.output]

    def run_session(self, session: tuple[Any, list[str]], job: Job) -> Answer:
        prepared_model, output_names = session
        inputs = [arrays.to_array(tensor).copy() for tensor in job.inputs.values()]
        with translate_errors(_classify_error):
            results = prepared_model.run([*inputs])
        if isinstance(results, Mapping):
            results = [results[name] for name in output_names]
        elif not isinstance(results, (list, tuple)):
            results = [results]
        notes = ["the backend does not report node placement"] if self.is_device() else []
        answer = Answer.from_buffers([*results], arrays.from_array)
        return answer._replace(notes=notes, read_inputs=lambda: list(map(arrays.from_array, inputs)))


def _classify_error(error: Exception) -> Exception:
    # ONNX's BackendIsNotSupposedToImplementIt is a SkipTest.
    is_unsupported = isinstance(error, (NotImplementedError, unittest.SkipTest))
    if is_unsupported or _ORT_MISSING_TYPE.match(str(error)):
        return Unsupported(str(error) or "the backend does not implement this")
    return errors.classify_ort_error(error) if str(error).startswith("[ONNXRuntimeError]") else error

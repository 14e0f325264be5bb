"""tinygrad, on its CPU device, whose kernels clang compiles."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from importlib import metadata
from typing import Any

import numpy as np

from onnx_crosscheck.runtimes.adapter import (
    ALWAYS,
    Adapter,
    Answer,
    Failed,
    Job,
    Missing,
    Tensor,
    Unsupported,
    make_missing_error,
    pin_requirements,
)
from onnx_crosscheck.runtimes.error_classification import classify_error_message, normalize_message, translate_errors
from onnx_crosscheck.runtimes.graph_summary import TYPE_NAMES
from onnx_crosscheck.runtimes.placement import WIDENED_BFLOAT16_NOTE, WIDENED_FLOAT16_NOTE, make_folding_notes

# tinygrad reads its settings from the environment at import. These select the device, keep full
# precision, and disable the disk cache and the process, thread and buffer pools.
_SETTINGS = {
    "DEV": "CPU:CLANG", "DEFAULT_FLOAT": "float32", "SUM_DTYPE": "float32", "FLOAT16": "0",
    "IMAGE": "0", "WINO": "0", "CACHELEVEL": "0", "PARALLEL": "0", "NUM_CPU_THREADS": "1",
    "LRU": "0",
}  # fmt: skip
os.environ.update(_SETTINGS)
try:
    import tinygrad
    from tinygrad.nn.onnx import OnnxRunner
except ImportError as error:
    raise make_missing_error(f"{error} (it also needs clang)", "tinygrad") from None

_FLOAT16, _BFLOAT16 = 10, 16


class Tinygrad(Adapter):
    """The adapter for tinygrad's OnnxRunner."""

    outline_if = ALWAYS
    repro_template = "tinygrad.py.jinja"

    def __init__(self) -> None:
        compiler = os.environ.get("CC", "clang")
        if not shutil.which(compiler):
            raise Missing(f"it cannot find {compiler}; install clang")
        renderer = tinygrad.Device.default.renderer
        # `__fp16` is a storage-only C type: arithmetic on it is done in float32.
        self._widens_float16 = renderer.type_map[tinygrad.dtypes.float16] == "__fp16"

    def describe(self) -> dict[str, str]:
        return {"version": f"tinygrad {metadata.version('tinygrad')}", "device": "CPU"} | _SETTINGS

    def requirements(self) -> list[str]:
        return pin_requirements("tinygrad")

    def keeps_no_state(self) -> bool:
        # It caches compiled kernels, but keyed by their complete source.
        return True

    def load(self, job: Job) -> dict[object, Any]:
        """Return a cache of runners by input shapes, since a runner rejects any but its first."""
        return {}

    def run_session(self, session: dict[object, Any], job: Job) -> Answer:
        assert job.outline
        shapes = tuple(tensor.shape for tensor in job.inputs.values())
        with translate_errors(lambda error: _classify_error(error, job)):
            if shapes not in session:
                session[shapes] = OnnxRunner(tinygrad.Tensor(job.model, device="PYTHON"))
            results = session[shapes]({name: _to_tinygrad_tensor(tensor) for name, tensor in job.inputs.items()})
            outputs = [_to_tensor(results[name]) for name in job.outline.outputs]
        notes = make_folding_notes(job)
        if self._widens_float16 and job.outline.has_type(_FLOAT16):
            notes.append(WIDENED_FLOAT16_NOTE)
        # Its C renderer casts the operands of each bfloat16 operation, and rounds the result.
        if job.outline.has_type(_BFLOAT16):
            notes.append(WIDENED_BFLOAT16_NOTE)
        return Answer(outputs, notes=notes)


def _can_compile(source: str) -> bool:
    with contextlib.suppress(subprocess.CalledProcessError):
        tinygrad.Device.default.renderer.compiler.compile(source)
        return True
    return False


def _classify_error(error: Exception, job: Job) -> Exception:
    assert job.outline
    if isinstance(error, subprocess.CalledProcessError):
        if job.outline.has_type(_BFLOAT16) and not _can_compile("__bf16 x;"):
            return Unsupported("this clang has no bfloat16; a later release does")
        return Failed("clang does not compile the kernel that tinygrad wrote")
    message = normalize_message(str(error).partition("\n")[0])
    if match := re.match(r"(\d+) is not a valid OnnxDataType", message):
        return Unsupported(f"no type {TYPE_NAMES.get(int(match[1]), match[1])}")
    if match := re.match(r"('.*') is not a valid Domain", message):
        return Unsupported(f"no operators of the domain {match[1]}")
    if isinstance(error, NotImplementedError):
        return Unsupported(message or "tinygrad does not implement this")
    return classify_error_message(normalize_message(f"{type(error).__name__}: {message}"))


def _to_tinygrad_tensor(tensor: Tensor) -> Any:
    # Pass a scalar as a vector too, since tinygrad would treat it as a constant.
    if tensor.type == _BFLOAT16:
        bits = tinygrad.Tensor(np.frombuffer(tensor.data, np.uint16).copy())
        return bits.bitcast(tinygrad.dtypes.bfloat16).reshape(tensor.shape)
    return tinygrad.Tensor(tensor.numpy().flatten()).reshape(tensor.shape)


def _to_tensor(value: Any) -> Tensor:
    if isinstance(value, int):
        return Tensor.from_numpy(value)
    if not isinstance(value, tinygrad.Tensor):
        raise Failed(f"gave a {type(value).__name__} for an output that is a tensor")
    if value.dtype == tinygrad.dtypes.bfloat16:
        # Its `numpy` would cast to float32.
        bits = value.bitcast(tinygrad.dtypes.uint16).numpy()
        return Tensor(_BFLOAT16, bits.shape, bits.tobytes())
    return Tensor.from_numpy(value.numpy())

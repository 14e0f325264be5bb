"""Apache TVM: its Relax front end and default pipeline, with LLVM for the CPU."""

from __future__ import annotations

import ctypes
import math
import os
import re
from typing import Any

import numpy as np

from onnx_crosscheck.runtimes.adapter import (
    ALWAYS,
    STRING,
    Adapter,
    Answer,
    Failed,
    Job,
    Tensor,
    ThreadPolicy,
    Unsupported,
    make_missing_error,
    pin_requirements,
)
from onnx_crosscheck.runtimes.error_classification import classify_error_message, normalize_message, translate_errors
from onnx_crosscheck.runtimes.placement import make_folding_notes

# Where PyTorch is installed, importing TVM would build an extension for it in the user's cache.
os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"
try:
    import onnx
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    from onnx_crosscheck.runtimes import arrays
except ImportError as error:
    raise make_missing_error(error, "apache-tvm", "onnx") from None

_BIG_CORES_MODE = 1
_FLOAT4 = onnx.TensorProto.FLOAT4E2M1
_UNSUPPORTED_PATTERN = r"unknown dtype|\bOnly .{1,60} supported|must be a constant"
_BOILERPLATE = re.compile(r"# Metadata omitted.*")


class Tvm(Adapter):
    """The adapter for TVM's Relax virtual machine."""

    outline_if = ALWAYS
    repro_template = "tvm.py.jinja"
    thread_policy: ThreadPolicy

    def __init__(self, threads: str = "") -> None:
        self.thread_policy = ThreadPolicy(threads)
        # The pool reads these when it starts. Its threads must not be pinned to cores or spin
        # between runs, since other processes share the cores.
        os.environ.update(
            TVM_NUM_THREADS=str(self.thread_policy.max_count), TVM_BIND_THREADS="0", TVM_THREAD_POOL_SPIN_COUNT="0"
        )

    def describe(self) -> dict[str, str]:
        return {"version": f"tvm {tvm.__version__}", "device": "CPU"}

    def requirements(self) -> list[str]:
        return pin_requirements("apache-tvm", "apache-tvm-ffi")

    def keeps_no_state(self) -> bool:
        return True

    def load(self, job: Job) -> Any:
        model = onnx.load_from_string(job.model)
        with translate_errors(_classify_error):
            return relax.VirtualMachine(tvm.compile(from_onnx(model), target="llvm"), tvm.cpu())

    def run_session(self, session: Any, job: Job) -> Answer:
        assert job.outline
        tvm.get_global_func("runtime.config_threadpool")(_BIG_CORES_MODE, self.thread_policy.get_count(job))
        with translate_errors(_classify_error):
            result = session["main"](*map(_to_tvm_tensor, job.inputs.values()))
        results = [result] if len(job.outline.outputs) == 1 else result
        return Answer.from_buffers(results, _to_tensor)._replace(notes=make_folding_notes(job))


def _classify_error(error: Exception) -> Exception:
    if isinstance(error, NotImplementedError):
        return Unsupported(normalize_message(str(error)))
    message = _BOILERPLATE.sub("", f"{type(error).__name__}: {error}")
    return classify_error_message(normalize_message(message), _UNSUPPORTED_PATTERN)


def _to_tvm_tensor(tensor: Tensor) -> Any:
    array = arrays.to_array(tensor)
    if len(tensor.data) == array.nbytes or tensor.type in (STRING, _FLOAT4):
        return tvm.runtime.tensor(array)
    # TVM stores these types packed, as ONNX does, but packs only float4 when it copies an array.
    value = tvm.runtime.empty(array.shape, array.dtype.name)
    ctypes.memmove(value.data_ptr(), tensor.data, len(tensor.data))
    return value


def _to_tensor(value: Any) -> Tensor:
    if isinstance(value, (int, tvm.runtime.ShapeTuple)):
        # Relax has dedicated types for a shape and a dimension. Both hold int64.
        return Tensor.from_numpy(np.array(value, np.int64))
    if not isinstance(value, tvm.runtime.Tensor):
        raise Failed(f"gave a {type(value).__name__} for an output that is a tensor")
    # `value.numpy()` returns int4 as int8, so read the tensor's dtype and raw data instead.
    element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(str(value.dtype)))
    if element_type == _FLOAT4:
        # TVM has the first element in the high nibble, and ONNX has it in the low one.
        return arrays.from_array(value.numpy())
    size = (math.prod(value.shape) * value.dtype.bits + 7) // 8
    return Tensor(element_type, tuple(value.shape), ctypes.string_at(value.data_ptr(), size))

"""Bit-exact transfer of tensors of every type to and from an ONNX Runtime session."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping
from typing import Any

from onnx_crosscheck.runtimes.adapter import NUMPY_TYPES, STRING, Answer, Failed, Tensor, Unsupported
from onnx_crosscheck.runtimes.ort import protobuf_encoding
from onnx_crosscheck.runtimes.ort.installation import binding

CPU = "CPUExecutionProvider"
_CPU_DEVICE = binding.OrtDevice(binding.OrtDevice.cpu(), binding.OrtDevice.default_memory(), 0)
_NUMPY_TYPE_STRINGS = frozenset(
    f"tensor({name})"
    for name in "float double float16 bool string int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
)
# Releases without `tensor_size_in_bytes` support only the non-numpy types in _LEGACY_BIT_WIDTHS.
_HAS_RAW_ACCESS = hasattr(binding.OrtValue, "tensor_size_in_bytes")
_LEGACY_BIT_WIDTHS = {16: 16, 17: 8, 18: 8, 19: 8, 20: 8, 21: 4, 22: 4}


def make_options(thread_count: int = 1, plans_memory: bool = False) -> Any:
    """Return session options. The overhead of a thread pool or an arena dominates a small model.

    With `plans_memory`, the arena and the memory pattern keep ONNX Runtime's defaults.
    """
    options = binding.SessionOptions()
    options.graph_optimization_level = binding.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.inter_op_num_threads = thread_count, 1
    if not plans_memory:
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    return options


def load_session(model: bytes | str, options: Any, providers: Mapping[str, Mapping[str, str]]) -> Any:
    """Create a session for `model`, serialized or a path, with `options` and `providers`.

    This uses the binding beneath `InferenceSession`, which is faster and never retries on the CPU.
    """
    session = binding.InferenceSession(options, model, isinstance(model, str), False)
    initialize_session(session, providers)
    return session


def initialize_session(session: Any, providers: Mapping[str, Mapping[str, str]]) -> None:
    """Initialize `session` with `providers`, which maps each name to its options."""
    session.initialize_session(list(providers), list(providers.values()), set())


def run_session(session: Any, inputs: Mapping[str, Tensor]) -> Answer:
    """Run `session` on `inputs`, and return all its outputs, with readers of the buffers that the caller owns."""
    output_infos = session.outputs_meta
    names = [output.name for output in output_infos]
    output_types = {output.type for output in output_infos}
    if output_types <= _NUMPY_TYPE_STRINGS and all(tensor.type in NUMPY_TYPES for tensor in inputs.values()):
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        results = session.run(names, arrays, None)
        return Answer.from_buffers(results, Tensor.from_numpy)
    for output_type in output_types:
        if not output_type.startswith("tensor("):
            raise Unsupported(f"this adapter cannot return a {output_type}")
    values = {name: _to_ort_value(tensor) for name, tensor in inputs.items()}
    results = session.run_with_ort_values(values, names, None)
    answer = Answer.from_buffers(range(len(results)), lambda index: _to_tensor(results[index]))
    return answer._replace(read_inputs=lambda: list(map(_to_tensor, values.values())))


def _to_ort_value(tensor: Tensor) -> Any:
    if tensor.type == STRING or not _HAS_RAW_ACCESS:
        # The Python API cannot create these OrtValues, but a constant model can output them.
        session = load_session(protobuf_encoding.make_constant_model(tensor), make_options(), {CPU: {}})
        return session.run_with_ort_values({}, ["x"], None)[0]
    value = binding.OrtValue.ortvalue_from_shape_and_onnx_type(tensor.shape, tensor.type, _CPU_DEVICE)
    if value.tensor_size_in_bytes() != len(tensor.data):
        raise Failed(f"{len(tensor.data)} bytes do not fill a tensor of shape {list(tensor.shape)}")
    if tensor.data:
        ctypes.memmove(value.data_ptr(), tensor.data, len(tensor.data))
    return value


def _to_tensor(value: Any) -> Tensor:
    element_type, shape = value.element_type(), tuple(value.shape())
    if element_type in NUMPY_TYPES:
        return Tensor.from_numpy(value.numpy())
    size = (
        value.tensor_size_in_bytes()
        if _HAS_RAW_ACCESS
        else -(-math.prod(shape) * _LEGACY_BIT_WIDTHS[element_type] // 8)
    )
    return Tensor(element_type, shape, ctypes.string_at(value.data_ptr(), size) if size else b"")

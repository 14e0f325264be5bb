"""OpenVINO, in the model's own precision."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_crosscheck.runtimes.adapter import (
    ALWAYS,
    STRING,
    Adapter,
    Answer,
    Failed,
    Job,
    Missing,
    Tensor,
    ThreadPolicy,
    Unsupported,
    make_missing_error,
    make_unknown_option_error,
    strip_directories,
)
from onnx_crosscheck.runtimes.error_classification import classify_error_message, normalize_message, translate_errors
from onnx_crosscheck.runtimes.graph_summary import TYPE_NAMES
from onnx_crosscheck.runtimes.placement import FOLDED_NOTE

# Its model converter reports each import to Intel, and older releases ignore the opt-out variable.
# OpenVINO loads without it.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
try:
    import openvino as ov
except ImportError as error:
    raise make_missing_error(error, "openvino") from None

_ONNX_TYPES = {
    "f32": 1, "u8": 2, "i8": 3, "u16": 4, "i16": 5, "i32": 6, "i64": 7, "string": 8, "boolean": 9,
    "f16": 10, "f64": 11, "u32": 12, "u64": 13, "bf16": 16, "f8e4m3": 17, "f8e5m2": 19, "u4": 21,
    "i4": 22, "f4e2m1": 23, "f8e8m0": 24, "u2": 25,
}  # fmt: skip
_OV_TYPES = {number: getattr(ov.Type, name) for name, number in _ONNX_TYPES.items() if hasattr(ov.Type, name)}
# Without these, float32 becomes bfloat16 on a CPU that has it, and activations are quantised.
_ACCURACY_PROPERTIES = {"EXECUTION_MODE_HINT": "ACCURACY", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
# Layers that only hold or move data.
_DATA_MOVEMENT_LAYERS = frozenset(["Const", "Input", "Output", "Reorder", "Convert"])
# These layers report their storage type, which can differ from their compute type.
_ELEMENTWISE_LAYERS = frozenset(["Eltwise", "Subgraph"])
_SUBSTITUTE_TYPES = {"f16": "f32", "bf16": "f32", "f64": "f32", "i64": "i32", "u64": "i32", "u32": "i32"}

_BOILERPLATE = re.compile(
    r"Exception from \S+|Check '.*?' failed at \S+|FrontEnd API failed with \w+:"
    r"|Model wasn't fully converted\.( Failed operations detailed log:)?|Summary:|-- "
    r"|\S+ with a message:|While validating node '.*?' with friendly_name '.*?':|Unexpected: "
    r"|While validating ONNX |Conversion is failed for: [^\n]*|Loading input model"
    r"|\[ONNX Frontend\]|\[CPU\]|\[ \w+ \]",
    re.S,
)
_UNSUPPORTED_PATTERN = "No conversion rule found|Input element type must be|Bad format for f8|Unknown activation"
_THREADS_KEY = "INFERENCE_NUM_THREADS"


@dataclass
class _Session:
    """A compiled model, and the one infer request that runs all its input sets."""

    compiled_model: Any
    request: Any
    port_names: list[set[str]]
    notes: list[str] | None = None
    """Set by the first run."""


class OpenVino(Adapter):
    """Options other than `device` and `threads` are OpenVINO's properties, such as INFERENCE_PRECISION_HINT."""

    outline_if = ALWAYS
    reads_paths = True
    repro_template = "openvino.py.jinja"

    def __init__(self, device: str = "CPU", threads: str = "", **properties: str) -> None:
        self._core = core = ov.Core()
        self._device = device
        if device.partition(":")[0] in ("AUTO", "HETERO", "MULTI", "BATCH"):
            raise ValueError(f"{device} can fall back to any device; specify a single one")
        try:
            self._device_name = str(core.get_property(device, "FULL_DEVICE_NAME"))
        except RuntimeError:
            available_devices = ", ".join(core.available_devices)
            raise Missing(f"OpenVINO has no device {device!r} here, only {available_devices}") from None
        has_float16 = "FP16" in core.get_property(device, "OPTIMIZATION_CAPABILITIES")
        self._storage_only_types = ("bf16",) if has_float16 else ("bf16", "f16")
        access_modes = core.get_property(device, "SUPPORTED_PROPERTIES")
        writable_keys = sorted(key for key in access_modes if access_modes[key] == "RW")
        for key in properties:
            if key not in writable_keys:
                raise make_unknown_option_error(key, ["device", "threads", *writable_keys])
        if threads and _THREADS_KEY in properties:
            raise ValueError(f"threads and {_THREADS_KEY} both set the thread count; specify only one")
        if threads and _THREADS_KEY not in writable_keys:
            raise make_unknown_option_error("threads", ["device", *writable_keys])
        if _THREADS_KEY in writable_keys and _THREADS_KEY not in properties:
            self.thread_policy = ThreadPolicy(threads)
        defaults = _ACCURACY_PROPERTIES | {"ENABLE_CPU_PINNING": "NO"}
        self._properties = {key: defaults[key] for key in defaults if key in writable_keys} | properties
        try:
            core.set_property(device, self._properties)
        except RuntimeError as error:
            raise ValueError(_format_error(error)) from None

    def describe(self) -> dict[str, str]:
        version = f"openvino {ov.__version__.partition('-')[0]}"
        return {"version": version, "device": self._device_name} | strip_directories(self._properties)

    def requirements(self) -> list[str]:
        return [f"openvino=={ov.__version__.partition('-')[0]}"]

    def list_reduced_precisions(self) -> list[str]:
        """Query the device, which substitutes another precision if it lacks the requested one."""
        mode, reported_type = self._properties.get("EXECUTION_MODE_HINT"), None
        if mode == "PERFORMANCE" or "INFERENCE_PRECISION_HINT" in self._properties:
            reported_type = self._core.get_property(self._device, "INFERENCE_PRECISION_HINT")
        enabled = {
            "float16": reported_type == ov.Type.f16,
            "bfloat16": reported_type == ov.Type.bf16,
            "flush-subnormals": self._properties.get("CPU_DENORMALS_OPTIMIZATION") == "YES",
        }
        return [name for name, is_enabled in enabled.items() if is_enabled]

    def is_device(self) -> bool:
        return self._device != "CPU"

    def keeps_no_state(self) -> bool:
        return not self.is_device()

    def load(self, job: Job) -> _Session:
        for tensor in job.inputs.values():
            if tensor.type not in _OV_TYPES:
                raise Unsupported(f"OpenVINO has no {TYPE_NAMES.get(tensor.type, tensor.type)} tensors")
        properties = {_THREADS_KEY: str(self.thread_policy.get_count(job))} if self.thread_policy else {}
        with translate_errors(_classify_error):
            model = self._core.read_model(job.source)
            compiled_model = self._core.compile_model(model, self._device, properties)
            port_names = [port.get_names() for port in model.inputs]
            return _Session(compiled_model, compiled_model.create_infer_request(), port_names)

    def run_session(self, session: _Session, job: Job) -> Answer:
        inputs, request = {name: _to_ov_tensor(tensor) for name, tensor in job.inputs.items()}, session.request
        with translate_errors(_classify_error):
            for i, (port_names, positional_name) in enumerate(zip(session.port_names, inputs)):
                # An input port loses its name if a pass-through node connects it to an output.
                name = next((name for name in inputs if name in port_names), positional_name)
                request.set_input_tensor(i, inputs[name])
            request.start_async()
            request.wait()
            results = request.output_tensors
        outputs = [_to_tensor(result) for result in results]
        if session.notes is None:
            types = {tensor.type for tensor in (*job.inputs.values(), *outputs)}
            session.notes = self._make_notes(job, types, session.compiled_model)

        def read_inputs() -> list[Tensor]:
            return [x if x.type == STRING else _to_tensor(inputs[name]) for name, x in job.inputs.items()]

        # The output tensors belong to the request, whose next run may overwrite them.
        return Answer(outputs, notes=session.notes, read_inputs=read_inputs)

    def _make_notes(self, job: Job, types: set[int], compiled_model: Any) -> list[str]:
        # OpenVINO folds constants on the host, not on the device.
        summary = job.outline
        assert summary
        constant_nodes = summary.get_constant_tested_nodes()
        if constant_nodes and self.is_device() and not job.is_whole:
            raise Unsupported(f"{constant_nodes[0]} is computed on the host, as its inputs are constants")
        compute_types = set()
        for layer in compiled_model.get_runtime_model().get_ops():
            layer_info = layer.get_rt_info()
            layer_type, precision = (layer_info[key].astype(str) for key in ("layerType", "runtimePrecision"))
            if layer_type in _ELEMENTWISE_LAYERS and precision in self._storage_only_types:
                compute_types.add("f32")
            elif layer_type not in _DATA_MOVEMENT_LAYERS:
                compute_types.add(precision)
        if constant_nodes and not compute_types:
            return [FOLDED_NOTE]
        types = types.union(summary.cast_types, summary.types if job.is_whole else ())
        return self._make_precision_notes(types, compute_types) + [
            f"computed {TYPE_NAMES[_ONNX_TYPES[declared]]} in {TYPE_NAMES[_ONNX_TYPES[substitute]]}"
            for declared, substitute in _SUBSTITUTE_TYPES.items()
            if _ONNX_TYPES[declared] in types
            and substitute in compute_types
            and not (declared in compute_types and _ONNX_TYPES[substitute] in types)
        ]

    def _make_precision_notes(self, types: set[int], compute_types: set[str]) -> list[str]:
        """Return a note if float32 was narrowed, or the device silently ignored the hint."""
        requested = self._properties.get("INFERENCE_PRECISION_HINT")
        float_types = [name for name in ("bf16", "f16", "f32") if name in compute_types]
        if _ONNX_TYPES["f32"] not in types or not float_types:
            return []
        actual = TYPE_NAMES[_ONNX_TYPES[float_types[0]]]
        if float_types[0] != "f32" and _ONNX_TYPES[float_types[0]] not in types:
            return [f"computed float32 in {actual}"]
        is_ignored = requested in ("bf16", "f16") and requested not in compute_types
        return [f"computed in {actual}, though {requested} was requested"] if is_ignored else []


def _classify_error(error: Exception) -> Exception:
    if not isinstance(error, RuntimeError):
        return error
    message = _format_error(error)
    # The plugin inserts Reorder nodes itself, so an unsupported one is its bug.
    is_plugin_node = message.startswith("Reorder node")
    return Failed(message) if is_plugin_node else classify_error_message(message, _UNSUPPORTED_PATTERN)


def _format_error(error: Exception) -> str:
    text = re.sub(r"node '<Node\((\w+)\).*?>'", r"\1", _BOILERPLATE.sub(" ", str(error)))
    return normalize_message(text) or normalize_message(str(error))


def _to_ov_tensor(tensor: Tensor) -> Any:
    if tensor.type == STRING:
        return ov.Tensor(tensor.numpy().astype(str))
    value = ov.Tensor(_OV_TYPES[tensor.type], ov.Shape(tensor.shape))
    if tensor.data:
        value.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(tensor.data, np.uint8)
    return value


def _to_tensor(value: Any) -> Tensor:
    element_type, shape = _ONNX_TYPES[value.element_type.to_string()], tuple(value.shape)
    if element_type == STRING:
        return Tensor.from_numpy(np.reshape(value.str_data, shape))
    return Tensor(element_type, shape, value.data.tobytes() if value.size else b"")

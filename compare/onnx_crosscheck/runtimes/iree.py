"""IREE, compiling for the host CPU."""

from __future__ import annotations

import io
import re
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from onnx_crosscheck.runtimes.adapter import (
    ALWAYS,
    Adapter,
    Answer,
    Job,
    Tensor,
    ThreadPolicy,
    Unsupported,
    make_missing_error,
    pin_requirements,
)
from onnx_crosscheck.runtimes.error_classification import classify_error_message, normalize_message, translate_errors
from onnx_crosscheck.runtimes.graph_summary import TYPE_NAMES
from onnx_crosscheck.runtimes.placement import WIDENED_BFLOAT16_NOTE, make_folding_notes
from onnx_crosscheck.runtimes.stderr_capture import capture_stderr

try:
    import iree.runtime as rt
    import onnx
    from iree.compiler import api, ir
    from iree.compiler.extras import onnx_importer
except ImportError as error:
    raise make_missing_error(error, "iree-base-compiler", "iree-base-runtime", "onnx") from None

_FLAGS = {
    "iree-hal-target-device": "local",
    "iree-hal-local-target-device-backends": "llvm-cpu",
    "iree-llvmcpu-target-cpu": "host",
}
# Only for a model with float64. With it, a padded float32 MaxPool does not compile.
_KEEP_FLOAT64 = "--iree-input-demote-f64-to-f32=false"
_HAL_TYPE_NAMES = {
    1: "FLOAT_32", 2: "UINT_8", 3: "SINT_8", 4: "UINT_16", 5: "SINT_16", 6: "SINT_32", 7: "SINT_64",
    9: "BOOL_8", 10: "FLOAT_16", 11: "FLOAT_64", 12: "UINT_32", 13: "UINT_64", 14: "COMPLEX_64",
    15: "COMPLEX_128", 16: "BFLOAT_16", 17: "FLOAT_8_E4M3_FN", 18: "FLOAT_8_E4M3_FNUZ",
    19: "FLOAT_8_E5M2", 20: "FLOAT_8_E5M2_FNUZ", 21: "UINT_4", 22: "SINT_4", 24: "FLOAT_8_E8M0_FNU",
}  # fmt: skip
_ONNX_TYPES = {name: number for number, name in _HAL_TYPE_NAMES.items()}
# The diagnostic for an operator that has no lowering for these attributes and types.
_NO_LOWERING = re.compile(r"failed to legalize operation '(torch\.[\w.]+)'")
_UNSUPPORTED_PATTERN = "Unknown ONNX tensor element type"


class _Source(NamedTuple):
    mlir: bytes
    has_float64: bool


class _Session(NamedTuple):
    device: Any
    context: Any
    function: Any
    result_types: list[str]


class Iree(Adapter):
    """The adapter for IREE's llvm-cpu back end."""

    outline_if = ALWAYS
    repro_template = "iree.py.jinja"
    thread_policy: ThreadPolicy

    def __init__(self, threads: str = "") -> None:
        self.thread_policy = ThreadPolicy(threads)
        # The local-task driver reads this once. It does not pin these workers to cores.
        rt.flags.parse_flags(f"--task_topology_group_count={self.thread_policy.max_count}")
        self._configs: dict[str, Any] = {}

    def describe(self) -> dict[str, str]:
        version = f"iree {metadata.version('iree-base-compiler')}"
        return {"version": version, "device": "CPU"} | _FLAGS

    def requirements(self) -> list[str]:
        return pin_requirements("iree-base-compiler", "iree-base-runtime", "onnx")

    def keeps_no_state(self) -> bool:
        return True

    def _get_config(self, job: Job) -> Any:
        driver = "local-task" if self.thread_policy.get_count(job) > 1 else "local-sync"
        if driver not in self._configs:
            self._configs[driver] = rt.Config(driver)
        return self._configs[driver]

    def load(self, job: Job) -> _Session:
        config = self._get_config(job)
        with translate_errors(_classify_exception):
            source, result_types = _import_model(job.model)
            for tensor in job.inputs.values():
                if tensor.type not in _HAL_TYPE_NAMES:
                    raise Unsupported(f"IREE has no {TYPE_NAMES.get(tensor.type, tensor.type)} tensors")
            if not (bytecode := _compile_source(source)):
                raise _classify_error(_capture_compiler_error(source))
            module = rt.VmModule.copy_buffer(config.vm_instance, bytecode)
            context = rt.VmContext(config.vm_instance, [*config.default_vm_modules, module])
            return _Session(config.device, context, module.lookup_function("main"), result_types)

    def run_session(self, session: _Session, job: Job) -> Answer:
        with translate_errors(_classify_exception):
            views = [_to_buffer_view(tensor, session.device) for tensor in job.inputs.values()]
            arguments, results = rt.VmVariantList(len(views)), rt.VmVariantList(1)
            for view in views:
                arguments.push_ref(view.ref)
            session.context.invoke(session.function, arguments, results)
            result_views = [results.get_as_object(i, rt.HalBufferView) for i in range(len(results))]
        outputs = list(map(_to_tensor, result_views, session.result_types))
        notes = make_folding_notes(job)
        # Its CPU back end extends bfloat16 arithmetic, and drops the rounding between nodes.
        if job.outline and job.outline.has_type(_ONNX_TYPES["BFLOAT_16"]):
            notes.append(WIDENED_BFLOAT16_NOTE)
        return Answer(outputs, notes=notes)


def _classify_exception(error: Exception) -> Exception:
    return classify_error_message(normalize_message(str(error)) or type(error).__name__, _UNSUPPORTED_PATTERN)


def _to_buffer_view(tensor: Tensor, device: Any) -> Any:
    buffer = device.allocator.allocate_buffer_copy(
        rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT, device, np.frombuffer(tensor.data, np.uint8)
    )
    return rt.HalBufferView(buffer, tensor.shape, rt.HalElementType[_HAL_TYPE_NAMES[tensor.type]])


def _import_model(content: bytes) -> tuple[_Source, list[str]]:
    """Import `content` as iree-import-onnx does.

    Return the MLIR and the function's result types.
    """
    model = onnx.load_from_string(content)
    model.graph.name = "main"
    onnx.checker.check_model(model)
    info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
    context = ir.Context()
    context.enable_multithreading(False)
    module = info.create_module(context=context).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    module.verify()
    mlir = io.BytesIO()
    module.write_bytecode(mlir)
    source = _Source(mlir.getvalue(), "f64>" in module.get_asm())
    signature = ir.SymbolTable(module)["main"].attributes["function_type"].value
    return source, [str(result) for result in signature.results]


def _compile_source(source: _Source) -> bytes:
    """Compile `source` in this process, so that a compiler crash or hang is the runtime's."""
    # The session's context would provide diagnostics, but it is never freed once accessed.
    with api.Session() as session, api.Output.open_membuffer() as output:
        session.set_flags(*(f"--{name}={value}" for name, value in _FLAGS.items()))
        if source.has_float64:
            session.set_flags(_KEEP_FLOAT64)
        with session.invocation() as invocation:
            invocation.enable_console_diagnostics()
            is_parsed = invocation.parse_source(api.Source.wrap_buffer(session, source.mlir))
            if not (is_parsed and invocation.execute()):
                return b""
            invocation.output_vm_bytecode(output)
        return bytes(output.map_memory())


def _capture_compiler_error(source: _Source) -> str:
    """Recompile `source` to capture its first error. The first attempt keeps stderr for crashes."""
    with capture_stderr() as log:
        _compile_source(source)
    match = re.search(r"\berror: (?:loc\(.*?\): )?(.*)", log.getvalue())
    return match[1] if match else "the compiler gave no reason"


def _classify_error(message: str) -> Exception:
    if match := _NO_LOWERING.match(message):
        operator = re.search(r'name = "onnx\.(\w+)"', message)
        return Unsupported(f"failed to legalize {operator[1] if operator else match[1]}")
    return classify_error_message(normalize_message(message))


def _to_tensor(view: Any, result_type: str) -> Tensor:
    type_name = rt.HalElementType(view.element_type).name
    if "INT_" in type_name:
        # Only the function type has the signedness. A buffer is signless, or has that of an aliased
        # input.
        sign = "U" if re.search(r",ui\d+>", result_type) else "S"
        type_name = sign + type_name.lstrip("SU")
    byte_count = view.byte_length
    data = view.map().asarray([byte_count], np.dtype(np.uint8)).tobytes() if byte_count else b""
    return Tensor(_ONNX_TYPES[type_name], tuple(view.shape), data)

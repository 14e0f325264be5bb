"""ONNX Runtime on any execution provider, which must run the nodes under test without fallback."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections import Counter
from typing import Any

from onnx_crosscheck.runtimes import placement
from onnx_crosscheck.runtimes.adapter import (
    ALWAYS,
    Answer,
    Failed,
    Job,
    Missing,
    Unsupported,
    make_missing_error,
    make_unknown_option_error,
    strip_directories,
)
from onnx_crosscheck.runtimes.graph_summary import GraphSummary
from onnx_crosscheck.runtimes.ort import errors, installation, merged_casts, nvidia_errors, session_io, settings
from onnx_crosscheck.runtimes.ort.cpu import PROBE_MODEL, Ort
from onnx_crosscheck.runtimes.ort.installation import binding, ort
from onnx_crosscheck.runtimes.ort.session_io import CPU
from onnx_crosscheck.runtimes.placement import NodePlacement
from onnx_crosscheck.runtimes.stderr_capture import capture_stderr

CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"
TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"
TRUE_SPELLINGS = "1", "true", "True"
# TF32 keeps 10 bits of a float32's 23.
_DEFAULT_OPTIONS = {CUDA: {"use_tf32": "0"}}
# Available since 1.24. Older releases can only disable CPU fallback entirely.
_REPORTS_PLACEMENT = hasattr(binding.InferenceSession, "get_provider_graph_assignment_info")
_PLUGIN_HINT = "a plugin needs library=PATH and a device that it drives"


class Provider(Ort):
    """Any `provider`: built in, or a plugin in `library`. Other `options` are passed to it."""

    outline_if = ALWAYS
    reads_paths = True

    def __init__(self, provider: str, library: str = "", opt: str = "off", threads: str = "", **options: str) -> None:
        if library:
            _register_library(provider, os.path.expanduser(library))
        self.name = _resolve_provider_name(provider)
        provider_options = {key: value for key, value in options.items() if "." not in key}
        if provider_options and self.name == CPU:
            raise make_unknown_option_error(next(iter(provider_options)), settings.OPTION_NAMES)
        self.settings = _DEFAULT_OPTIONS.get(self.name, {}) | provider_options
        self.plugin_device = _find_plugin_device(self.name)
        self.load_libraries()
        super().__init__(opt, threads, {key: options[key] for key in options if key not in provider_options})
        self.providers = {} if self.plugin_device else {self.name: self.settings}
        # Keep a session open: a provider closes its device with its last session, and reopening is
        # slow.
        self.probe_session = self._create_probe_session()

    def load_libraries(self) -> None:
        """Preload CUDA libraries from pip, which are on no search path. The probe checks them."""
        if self.name in (CUDA, TENSORRT) and hasattr(ort, "preload_dlls"):
            with contextlib.redirect_stdout(io.StringIO()):
                ort.preload_dlls()

    def make_session_options(
        self, opt: str, thread_count: int = 1, plans_memory: bool = False, forbid_fallback: bool = True
    ) -> Any:
        options = super().make_session_options(opt, thread_count, plans_memory)
        if _REPORTS_PLACEMENT:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        elif forbid_fallback and self.name != CPU:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if self.plugin_device:
            options.add_provider_for_devices([self.plugin_device], self.settings)
        return options

    def _create_probe_session(self) -> Any:
        """Return the probe session. A provider that fails to start is dropped, and only logs it."""
        options = self.make_session_options("off", forbid_fallback=False)
        with capture_stderr() as log:
            try:
                session = session_io.load_session(PROBE_MODEL, options, self.providers)
            except Exception as error:
                raise Missing(f"{self.name} does not start: {errors.classify_ort_error(error)}") from None
        if self.name not in session.get_providers():
            first_line = log.getvalue().strip().partition("\n")[0]
            reason = first_line.split("] ", 1)[-1].rpartition("with error: ")[2]
            raise Missing(f"{self.name} does not start: {errors.normalize_ort_message(reason)}")
        return session

    def describe(self) -> dict[str, str]:
        description = super().describe() | strip_directories(self.settings)
        description["provider"] = self.name
        description["device"] = self.name.removesuffix("ExecutionProvider")
        if self.plugin_device:
            hardware = self.plugin_device.device
            model = hardware.metadata.get("Description") or hardware.vendor
            description["device"] += f" on {model} {hardware.type.name}"
            if version := self.plugin_device.ep_metadata.get("version"):
                description["version"] += f", plugin {version}"
        return description

    def list_reduced_precisions(self) -> list[str]:
        enabled_options = {key for key, value in self.settings.items() if value in TRUE_SPELLINGS}
        enabled = {"tf32-products": self.name == CUDA and "use_tf32" in enabled_options}
        if self.name == TENSORRT:
            enabled = {
                # This provider has no option for TF32, which only the variable disables.
                "tf32-products": os.environ.get(TF32_VARIABLE) != "0",
                "float16": "trt_fp16_enable" in enabled_options,
                "bfloat16": "trt_bf16_enable" in enabled_options,
            }
        return super().list_reduced_precisions() + [name for name in enabled if enabled[name]]

    def is_device(self) -> bool:
        return self.name != CPU

    def load(self, job: Job) -> Any:
        """Return a session, the providers that run its nodes, and notes on that placement."""
        if self.name == CPU:
            return super().load(job)
        summary = job.outline
        assert summary
        try:
            session = super().load(job)
        except Failed:
            self._check_provider_has_nodes(job.source, summary)
            raise
        if self.name not in session.get_providers():
            raise Failed(f"{self.name} did not start for this model")
        if _REPORTS_PLACEMENT:
            placements = _get_placements(session)
        else:
            folded_nodes = summary.get_constant_tested_nodes() if self.opt != "off" else []
            placements = [NodePlacement(self.name, *node[:2]) for node in summary.nodes if node not in folded_nodes]
        if job.is_whole:
            notes = placement.check_full_model_placement(placements, self.name)
        else:
            merged = self._find_merged_casts(job, placements)
            placements = list((Counter(placements) - merged).elements())
            notes = placement.check_placement(summary, placements, self.name, self.opt != "off")
            notes += [merged_casts.NOTE] if merged else []
        return session, sorted({node.provider for node in placements}, key=self.name.__ne__), notes

    def _find_merged_casts(self, job: Job, placements: list[NodePlacement]) -> Counter[NodePlacement]:
        assert job.outline
        if not merged_casts.may_merge_casts(placements, self.name):
            return Counter()
        try:
            saved_model = self._get_optimized_model(job.source)
        except Exception as error:
            # A provider that compiles subgraphs claims its Casts before they can be merged.
            if "contains compiled nodes" in str(error):
                return Counter()
            raise errors.classify_ort_error(error) from None
        return merged_casts.find_merged_casts(job.outline, placements, self.name, saved_model)

    def _check_provider_has_nodes(self, model: bytes | str, summary: GraphSummary) -> None:
        """After a load failure, raise Unsupported if `model` has no node on this provider."""
        placements = []
        with contextlib.suppress(Exception):
            session = binding.InferenceSession(
                self.make_session_options(self.opt), model, isinstance(model, str), False
            )
            with contextlib.suppress(Exception):
                session_io.initialize_session(session, self.providers)
            placements = _get_placements(session)
        if {node.provider for node in placements} == {CPU}:
            placement.check_placement(summary, placements, self.name, self.opt != "off")

    def run_session(self, session: Any, job: Job) -> Answer:
        if self.name == CPU:
            return super().run_session(session, job)
        session, providers, notes = session
        with errors.require_optimized_support(
            self.opt, lambda: session_io.run_session(self.load_unoptimized(job), job.inputs)
        ):
            return self._execute_job(session, job)._replace(providers=providers, notes=notes)

    def _execute_job(self, session: Any, job: Job) -> Answer:
        try:
            return self.compute_outputs(session, job.inputs)
        except (Failed, Unsupported) as error:
            if nvidia_errors.FRONTEND_FAILURE not in str(error):
                raise
            raise self._classify_frontend_failure(job, error) from None

    def _classify_frontend_failure(self, job: Job, error: Exception) -> Exception:
        """Run `job` again to log the cause. The first run keeps stderr, for a crash's report."""
        repeated_error = None
        with capture_stderr() as log:
            try:
                session = session_io.load_session(job.source, self.get_session_options(job), self.providers)
                session_io.run_session(session, job.inputs)
            except Exception as caught_error:
                repeated_error = caught_error
        repeated_line = repeated_error and errors.normalize_ort_message(str(repeated_error))
        if repeated_error and repeated_line == str(error):
            cause = nvidia_errors.find_frontend_cause(log.getvalue())
            return errors.classify_ort_error(repeated_error, cause)
        return Failed(f"{error}; a second attempt gave {repeated_line or 'no error'}")


def _get_placements(session: Any) -> list[NodePlacement]:
    return [
        NodePlacement(partition.ep_name, node.name, node.op_type)
        for partition in session.get_provider_graph_assignment_info()
        for node in partition.get_nodes()
    ]


def _register_library(name: str, library: str) -> None:
    if not os.path.isfile(library):
        raise Missing(f"there is no library {library}")
    if not hasattr(ort, "register_execution_provider_library"):
        raise Missing(f"onnxruntime {installation.VERSION} loads no plugins; they need 1.23 or later")
    try:
        ort.register_execution_provider_library(name, os.path.abspath(library))
    except Exception as error:
        if "already registered" not in str(error):
            raise Missing(f"the library does not load: {errors.normalize_ort_message(str(error))}") from None


def _resolve_provider_name(provider: str) -> str:
    """Return the full name of `provider`, ignoring case and the suffix ExecutionProvider."""
    plugins = [device.ep_name for device in _list_devices()]
    available: list[str] = sorted({*ort.get_available_providers(), *plugins})
    short_name = provider.lower().removesuffix("executionprovider")
    for name in available:
        if name.lower().removesuffix("executionprovider") == short_name:
            return name
    hint = installation.describe_conflict() or (
        installation.CUDA_INSTALL_HINT if short_name == "cuda" else _PLUGIN_HINT
    )
    raise Missing(
        f"onnxruntime {installation.VERSION} has no provider {provider!r} here, only {', '.join(available)}; {hint}"
    )


def _list_devices() -> Any:
    return ort.get_ep_devices() if hasattr(ort, "get_ep_devices") else []


def _find_plugin_device(name: str) -> Any:
    plugins = (device for device in _list_devices() if "library_path" in device.ep_metadata)
    return next((device for device in plugins if device.ep_name == name), None)


class WebGpu(Provider):
    """The adapter for the WebGPU plugin provider."""

    def __init__(self, opt: str = "off", threads: str = "", **options: str) -> None:
        try:
            import onnxruntime_ep_webgpu
        except ImportError:
            raise make_missing_error("not installed", "onnxruntime-ep-webgpu") from None
        library = onnxruntime_ep_webgpu.get_library_path()
        _check_webgpu_options(library, [key for key in options if "." not in key])
        _register_library(WEBGPU, library)
        if not _find_plugin_device(WEBGPU):
            raise Missing(
                "it finds no GPU; for a software Vulkan driver, set VK_DRIVER_FILES and "
                "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 (see docs/runtimes.md)"
            )
        super().__init__(WEBGPU, "", opt, threads, **options)

    def requirements(self) -> list[str]:
        from importlib.metadata import version

        plugin = "onnxruntime-ep-webgpu"
        return [*super().requirements(), f"{plugin}=={version(plugin)}"]


def _check_webgpu_options(library: str, keys: list[str]) -> None:
    """Check `keys` against the option names in `library`, as the plugin ignores unknown ones."""
    if keys:
        with open(library, "rb") as file:
            encoded_keys = re.findall(rb"ep\.webgpuexecutionprovider\.(\w+)", file.read())
        valid_keys = sorted({name.decode() for name in encoded_keys})
        for key in keys:
            if key not in valid_keys:
                raise make_unknown_option_error(key, ["opt", "threads", *valid_keys])

"""ONNX Runtime on the CPU."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from onnx_crosscheck.runtimes.adapter import Adapter, Answer, Job, Registration, Tensor, ThreadPolicy, strip_directories
from onnx_crosscheck.runtimes.error_classification import translate_errors
from onnx_crosscheck.runtimes.graph_summary import GraphSummary
from onnx_crosscheck.runtimes.ort import errors, installation, older_releases, protobuf_encoding, session_io, settings
from onnx_crosscheck.runtimes.ort.installation import binding
from onnx_crosscheck.runtimes.ort.session_io import CPU
from onnx_crosscheck.runtimes.placement import FOLDED_NOTE, WIDENED_FLOAT16_NOTE

_OPT_LEVELS = {"off": "ORT_DISABLE_ALL", "basic": "ORT_ENABLE_BASIC", "all": "ORT_ENABLE_ALL"}
_FLOAT16 = 10
_PROBE_TENSOR = Tensor(1, (1, 1, 1, 1), b"\0\0\0\x40")
# Convolves 2 with 2. The model has an input, since QNN rejects a graph without one.
PROBE_MODEL, PROBE_INPUTS = (protobuf_encoding.make_binary_model("Conv", _PROBE_TENSOR), {"a": _PROBE_TENSOR})


class Ort(Adapter):
    """The base of the ONNX Runtime adapters. `entries` are session configuration entries."""

    # The encodings of float16 in a value info, a tensor and a Cast. A false positive only costs a
    # graph summary.
    outline_if: ClassVar[tuple[bytes, ...]] = (
        b"\x08\x0a\x12", b"\x10\x0a\x42", b"\x10\x0a\x2a", b"\x02to\x18\x0a",
    )  # fmt: skip
    reads_paths = True
    repro_template = "ort.py.jinja"
    thread_policy: ThreadPolicy
    has_memory_planner = True

    def __init__(self, opt: str, threads: str, entries: Mapping[str, str]) -> None:
        settings.validate_opt_level(opt)
        binding.disable_telemetry_events()
        self.opt, self.thread_policy = opt, ThreadPolicy(threads)
        self.entries = settings.add_default_entries(opt, entries)
        self.providers: dict[str, dict[str, str]] = {CPU: {}}
        self._options_cache: dict[tuple[int, bool], Any] = {}
        self._widening_cache: dict[tuple[object, ...], bool] = {}

    def make_session_options(self, opt: str, thread_count: int = 1, plans_memory: bool = False) -> Any:
        options = session_io.make_options(thread_count, plans_memory)
        options.graph_optimization_level = getattr(binding.GraphOptimizationLevel, _OPT_LEVELS[opt])
        for key, value in ((settings.THREAD_POOL_ENTRIES if thread_count > 1 else {}) | self.entries).items():
            options.add_session_config_entry(key, value)
        return options

    def get_session_options(self, job: Job) -> Any:
        """Return the cached session options for `job`. They hold no thread: each session owns its pool."""
        key = self.thread_policy.get_count(job), job.is_production
        if key not in self._options_cache:
            self._options_cache[key] = self.make_session_options(self.opt, *key)
        return self._options_cache[key]

    def describe(self) -> dict[str, str]:
        description = {"version": f"onnxruntime {installation.VERSION}", "device": "CPU", "opt": self.opt}
        if conflict := installation.describe_conflict():
            description["install"] = conflict
        return description | strip_directories(self.entries)

    def requirements(self) -> list[str]:
        package = (installation.list_distributions() or ["onnxruntime"])[0]
        return [f"{package}{'[cuda,cudnn]' * package.endswith('-gpu')}=={installation.VERSION}"]

    def list_reduced_precisions(self) -> list[str]:
        return settings.list_reduced_precisions(self.opt, self.entries)

    def load(self, job: Job) -> Any:
        guard = errors.require_optimized_support(
            self.opt, lambda: self.compute_outputs(self.load_unoptimized(job), job.inputs)
        )
        with guard, translate_errors(older_releases.classify_load_error):
            return session_io.load_session(job.source, self.get_session_options(job), self.providers)

    def load_unoptimized(self, job: Job) -> Any:
        options = self.make_session_options("off", self.thread_policy.get_count(job), job.is_production)
        return session_io.load_session(job.source, options, self.providers)

    @staticmethod
    def compute_outputs(session: Any, inputs: Mapping[str, Tensor]) -> Answer:
        """Run `session` on `inputs`, and classify any error."""
        with translate_errors(errors.classify_ort_error):
            return session_io.run_session(session, inputs)

    def run_session(self, session: Any, job: Job) -> Answer:
        answer = self.compute_outputs(session, job.inputs)._replace(providers=(CPU,))
        notes: list[str] = []
        if job.path:
            # Computing notes would copy the weights. The per-node checks produce the same notes.
            return answer
        if job.outline and self._widens_float16(job.model, job.outline, answer.outputs):
            notes.append(WIDENED_FLOAT16_NOTE)
        if self.opt != "off" and not job.inputs and self._is_folded(job.model):
            notes.append(FOLDED_NOTE)
        return answer._replace(notes=notes)

    def _is_folded(self, model: bytes) -> bool:
        # Matches a serialized node's op_type field: its tag, its length and the name.
        return not re.search(rb"\x22[\x01-\x20][A-Z][A-Za-z0-9]+[\x2a\x32\x3a]", self._get_optimized_model(model))

    def _widens_float16(self, model: bytes, summary: GraphSummary, outputs: Sequence[Tensor]) -> bool:
        if not summary.has_type(_FLOAT16):
            return False
        # Kernel selection depends on operators and types, not on shapes or data.
        op_types = (node.op_type for node in summary.nodes)
        key = (frozenset(summary.types), *summary.opsets, *summary.cast_types, *op_types)
        key += (tuple(output.type for output in outputs),)
        if self.opt != "off":
            key += (len(summary.get_constant_tested_nodes()),)
        if key not in self._widening_cache:
            self._widening_cache[key] = settings.INSERTED_CAST in self._get_optimized_model(model)
        return self._widening_cache[key]

    def _get_optimized_model(self, model: bytes | str) -> bytes:
        """Return `model` after the session's graph transformations."""
        # Use a new file: ext4 flushes a truncated file to disk when it is closed.
        with tempfile.TemporaryDirectory() as directory:
            options = self.make_session_options(self.opt)
            options.optimized_model_filepath = path = os.path.join(directory, "model.onnx")
            session_io.load_session(model, options, self.providers)
            with open(path, "rb") as file:
                return file.read()


class Cpu(Ort):
    """The adapter for the CPU provider."""

    fork_safe: ClassVar[bool] = True

    def __init__(self, opt: str = "off", threads: str = "", **entries: str) -> None:
        settings.validate_entry_keys(entries)
        super().__init__(opt, threads, entries)
        # The first session registers every schema and kernel, which forked processes inherit.
        # It has no thread pool, whatever `threads` is, since this process may fork.
        options = self.make_session_options(opt)
        self.compute_outputs(session_io.load_session(PROBE_MODEL, options, self.providers), PROBE_INPUTS)

    def shares_sessions(self) -> bool:
        return self.opt == "off" and not self.entries and self.thread_policy.requested_count in (None, 1)

    def kernels(self) -> list[Registration]:
        return [
            (f"{kernel.domain}.{kernel.op_name}".lstrip("."), first, last, kernel.type_constraints)
            for kernel in binding.get_all_opkernel_def()
            for first, last in [kernel.version_range]
            if kernel.provider == CPU
        ]

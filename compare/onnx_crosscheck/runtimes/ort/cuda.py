"""ONNX Runtime on NVIDIA's GPUs: the CUDA and TensorRT providers."""

from __future__ import annotations

import os
import re
from typing import Any, ClassVar

from onnx_crosscheck.runtimes.adapter import Answer, Failed, Job, Missing, Unsupported
from onnx_crosscheck.runtimes.ort import installation, nvidia_driver
from onnx_crosscheck.runtimes.ort.cpu import PROBE_INPUTS
from onnx_crosscheck.runtimes.ort.installation import ort
from onnx_crosscheck.runtimes.ort.providers import CUDA, TENSORRT, TF32_VARIABLE, TRUE_SPELLINGS, Provider
from onnx_crosscheck.runtimes.placement import make_folding_notes

_FLOAT16, _FLOAT64, _BFLOAT16 = 10, 11, 16
# A context with cuDNN and cuBLAS takes under 1 GB. The rest is for a case's tensors.
_PROCESS_BYTES = 3 << 30
_MAX_PROCESSES_PER_GPU = 32
# `sdpa_kernel` for the unfused (16) and decoder (512) attention kernels, and its first release.
# The one other float32 kernel, the memory-efficient one, uses TF32 whatever `use_tf32` is.
_EXACT_ATTENTION_KERNELS, _SDPA_RELEASE = str(16 | 512), (1, 19)
# `use_tf32=0` deselects cuDNN's tensor-core engines for every type, so 16-bit types get these.
_ORT_DEFAULTS = {"use_tf32": "1", "sdpa_kernel": "0"}


class NvidiaProvider(Provider):
    """The base of NVIDIA's providers. `device_id` is comma-separated GPU indices, or `all`."""

    provider_name: ClassVar[str]

    def __init__(self, allows_tf32: bool, opt: str, options: dict[str, str]) -> None:
        if self.provider_name not in ort.get_available_providers():
            name = self.provider_name.replace("ExecutionProvider", "")
            raise Missing(
                installation.describe_conflict() or f"this onnxruntime has no {name}; {installation.CUDA_INSTALL_HINT}"
            )
        if not allows_tf32:
            # cuDNN, cuBLAS and TensorRT read this. It also covers ONNX Runtime's retry with TF32.
            os.environ[TF32_VARIABLE] = "0"
        self._device_ids = nvidia_driver.parse_device_ids(options.get("device_id", "0"))
        if "device_id" in options:
            options = options | {"device_id": str(self._device_ids[0])}
        try:
            super().__init__(self.provider_name, "", opt, **options)
            self._check_device()
        except (Failed, Missing, Unsupported) as error:
            # With every library loaded, installing them again would not help.
            if not re.search(r"cannot open shared object|undefined symbol|\.dll", str(error)):
                raise Missing(str(error)) from None
            raise Missing(f"{error}; {self.get_install_advice()}") from None

    def get_install_advice(self) -> str:
        return installation.describe_conflict() or installation.CUDA_INSTALL_HINT

    def _check_device(self) -> None:
        """Run the probe, since cuDNN and device code are loaded only when a kernel first runs."""
        if (result := self.compute_outputs(self.probe_session, PROBE_INPUTS).outputs[0].numpy().item()) != 4:
            raise Failed(f"the GPU gives {result} for 2 times 2")

    def describe(self) -> dict[str, str]:
        names = dict.fromkeys(map(nvidia_driver.get_device_name, self._device_ids))
        description = super().describe() | {"device": ", ".join(names)}
        if "device_id" in description:
            description["device_id"] = ",".join(map(str, self._device_ids))
        if TF32_VARIABLE in os.environ:
            description[TF32_VARIABLE] = os.environ[TF32_VARIABLE]
        return description

    def list_process_options(self) -> list[dict[str, str]]:
        process_counts = {
            device_id: max(1, nvidia_driver.get_free_bytes(device_id) // _PROCESS_BYTES)
            for device_id in self._device_ids
        }
        return [
            {"device_id": str(device_id)}
            for index in range(_MAX_PROCESSES_PER_GPU)
            for device_id, count in process_counts.items()
            if index < count
        ]


class Cuda(NvidiaProvider):
    """The CUDA provider. By default TF32 is off, and 16-bit models use the default kernels.

    ort.py.jinja makes the same choice.
    """

    provider_name = CUDA
    reads_paths = True

    def __init__(self, opt: str = "off", **options: str) -> None:
        allows_tf32 = _parse_use_tf32(options.get("use_tf32", "0"))
        defaults = {"use_tf32": "0"}
        # With `opt`, attention can also come from a fusion, so this applies to every model.
        if not allows_tf32 and installation.RELEASE >= _SDPA_RELEASE:
            defaults["sdpa_kernel"] = _EXACT_ATTENTION_KERNELS
        self._16_bit_options = {key: _ORT_DEFAULTS[key] for key in defaults if key not in options}
        super().__init__(allows_tf32, opt, defaults | options)

    def load(self, job: Job) -> Any:
        assert job.outline
        has_16_bit_type = job.outline.has_type(_FLOAT16) or job.outline.has_type(_BFLOAT16)
        model_options = self._16_bit_options if has_16_bit_type else {}
        self.providers = {self.name: self.settings | model_options}
        return super().load(job)


class TensorRt(NvidiaProvider):
    """The TensorRT provider. It always allows TF32, so the adapter implements `use_tf32`."""

    provider_name = TENSORRT

    def __init__(self, opt: str = "off", use_tf32: str = "0", **options: str) -> None:
        super().__init__(_parse_use_tf32(use_tf32), opt, options)

    def get_install_advice(self) -> str:
        return "install TensorRT, and put the directory of libnvinfer on the library search path"

    def run_session(self, session: Any, job: Job) -> Answer:
        assert job.outline
        answer = super().run_session(session, job)
        notes = [*answer.notes, *make_folding_notes(job)]
        if job.outline.has_type(_FLOAT64):
            # TensorRT has no float64, and the provider casts it without a warning.
            notes.append("computed float64 in float32")
        return answer._replace(notes=notes)


def _parse_use_tf32(text: str) -> bool:
    """Parse `text` as a boolean, in the spellings that ONNX Runtime accepts."""
    if text not in ("0", "false", "False", *TRUE_SPELLINGS):
        raise ValueError(f"use_tf32 must be 0 or 1, not {text!r}")
    return text in TRUE_SPELLINGS

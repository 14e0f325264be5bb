"""The real onnxruntime-gpu package, over the stub libraries of tools/cuda_placement_stubs.py."""

import contextlib
import os
import runpy
from types import SimpleNamespace

import pytest

from onnx_crosscheck.process.child_process import get_interpreter
from onnx_crosscheck.process.runtime_process import RuntimeProcess
from onnx_crosscheck.runtimes import spec
from support import ROOT

STUBS = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "cuda_placement_stubs.py")))


@pytest.fixture(scope="session")
def gpu_python():
    if not (environment := os.environ.get("CROSSCHECK_TEST_GPU_ORT")):
        pytest.skip("CROSSCHECK_TEST_GPU_ORT names no environment with onnxruntime-gpu")
    return get_interpreter(environment)


@pytest.fixture(scope="session")
def provider_libraries(gpu_python):
    return [STUBS.find_provider_library(gpu_python, name) for name in ("cuda", "tensorrt")]


@pytest.fixture(scope="session")
def stub_directory(provider_libraries, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stubs")
    STUBS.build_libraries(provider_libraries, directory)
    return directory


class StubGpu:
    """Controls the stub libraries of the processes that a test starts."""

    def __init__(self, python, log_path, monkeypatch):
        self._python, self._log_path, self._monkeypatch = python, log_path, monkeypatch
        monkeypatch.setenv("CUDA_STUB_LOG", str(log_path))
        log_path.touch()

    def format_runtime(self, text="ort-cuda"):
        return f"{text}{',' if ':' in text else ':'}python={self._python}"

    def open_process(self, text="ort-cuda"):
        return contextlib.closing(RuntimeProcess(spec.parse_spec(self.format_runtime(text)), 60))

    def inject_faults(self, fault_spec):
        self._monkeypatch.setenv("CUDA_STUB_FAULTS", fault_spec)

    def set_free_gib(self, sizes):
        self._monkeypatch.setenv("CUDA_STUB_FREE_GIB", sizes)

    def pop_calls(self):
        calls = STUBS.read_calls(self._log_path)
        self._log_path.write_text("")
        return calls


@pytest.fixture
def gpu(gpu_python, stub_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub_directory))
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    return StubGpu(gpu_python, tmp_path / "calls.log", monkeypatch)

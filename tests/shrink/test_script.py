"""repro.py must neither fall back to the CPU nor contain a local path."""

import contextlib

import numpy as np
import onnx
import onnxruntime
import pytest

from onnx_cases.graph.extraction import Sample
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.process.runtime_process import RuntimeProcess
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.shrink import redaction, script
from onnx_crosscheck.shrink.failure import Failure
from onnx_crosscheck.shrink.flaky import Trigger
from shrink.shrink_helpers import run_repro_script
from support import write_onnx_case


def write_script(directory, runtime, facts):
    x = np.float64([-1])
    write_onnx_case(directory, "g (double[1] x) => (double[1] y) { y = Abs(x) }", [x], [-x])
    failure = Failure(Sample(onnx.load(directory / "model.onnx"), {"x": x}), JobResult("error", ""), None)
    with contextlib.closing(RuntimeProcess(spec.parse_spec("ort-cpu"), 60)) as runtime_process:
        adapter_info = runtime_process.start()._replace(description=facts)
    text = script.render_script(spec.parse_spec(runtime), adapter_info, failure, {}, 60, Trigger())
    (directory / "repro.py").write_text(text)
    return text


@pytest.mark.skipif(onnxruntime.get_device() == "GPU", reason="needs CUDA to be missing")
def test_missing_cuda_is_inconclusive(tmp_path):
    facts = {"provider": "CUDAExecutionProvider", "use_tf32": "0", "device": "a GPU"}
    text = write_script(tmp_path, "ort-cuda:device_id=1,session.x=/some/where", facts)
    assert "PROVIDER_OPTIONS = {'use_tf32': '0', 'device_id': '1'}" in text
    assert "/some/where" not in text
    process = run_repro_script(tmp_path, REPRO_SESSION_X="x")
    assert (process.returncode, "has no CUDAExecutionProvider" in process.stderr) == (2, True)


def test_webgpu_fallback_to_the_cpu_is_inconclusive(tmp_path):
    pytest.importorskip("onnxruntime_ep_webgpu")
    write_script(tmp_path, "ort-webgpu", {"provider": "WebGpuExecutionProvider"})
    process = run_repro_script(tmp_path)
    if "finds no device" in process.stderr:
        pytest.skip("WebGPU has no device here")
    assert (process.returncode, "leaves Abs to CPU" in process.stderr) == (2, True)


def test_the_adapters_default_session_entries_are_kept(tmp_path):
    with contextlib.closing(RuntimeProcess(spec.parse_spec("ort-cpu:opt=all"), 60)) as runtime_process:
        text = write_script(tmp_path, "ort-cpu:opt=all", runtime_process.start().description)
    assert "add_session_config_entry('session.qdq_matmulnbits_accuracy_level', '1')" in text


def test_directories_are_stripped_from_messages():
    message = "a/b at /home/me/x/kernel.cc:3, '~/lib/y.so', see https://example.org/p/q"
    redacted = "a/b at kernel.cc:3, 'y.so', see https://example.org/p/q"
    assert redaction.strip_directories(message) == redacted

"""The cuDNN engine, cuBLAS mode and attention kernel selected by the adapter and by repro.py."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from onnx_cases.graph.extraction import Sample
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.arrays import to_array
from onnx_crosscheck.shrink import script
from onnx_crosscheck.shrink.failure import Failure
from onnx_crosscheck.shrink.flaky import Trigger
from runtimes.jobs import get_start_error, make_job
from runtimes.nvidia.cases import GRAPHS, ONE
from support import write_onnx_case

ATTENTION = "g (float[1,2,256,32] x) => (float[1,2,256,32] y) { y = Attention(x, x, x) }"
CONSTANT_CONV = """g (float[1,1,1,1] x) => (float[1,1,1,1] y) {
    h = Constant<value = float16[1,1,1,1] {15360}>() c = Conv(h, h) y = CastLike(c, x) }"""
ATTENTION_INPUT = np.ones((1, 2, 256, 32), np.float32)
MODELS = {
    "float32 Conv": (GRAPHS["conv"], ONE),
    "float16 Conv": (GRAPHS["conv"].replace("float", "float16"), ONE.astype(np.float16)),
    "float16 Conv of a Constant": (CONSTANT_CONV, ONE),
    "float32 MatMul": (GRAPHS["matmul"], ONE),
    "float32 Attention": (ATTENTION, ATTENTION_INPUT),
    "float16 Attention": (ATTENTION.replace("float", "float16"), ATTENTION_INPUT.astype(np.float16)),
}
KERNEL_KINDS = {"Unfused": "unfused", "attention_kernel_batched": "efficient", "flash": "flash"}
EXACT_KERNELS = ["fma", "tensor cores", "tensor cores", "default", "unfused", "flash"]
TF32_KERNELS = ["tensor cores", "tensor cores", "tensor cores", "tf32", "efficient", "flash"]


def summarize_calls(calls):
    """Return NVIDIA_TF32_OVERRIDE, and the kind of the last of `calls` that identifies a kernel."""
    kinds = [
        kind
        for call in calls
        for kind in (
            [kind for part, kind in KERNEL_KINDS.items() if part in call.detail]
            if call.function == "kernel"
            else [call.detail]
        )
    ]
    (override,) = {call.tf32_override for call in calls}
    return override, kinds[-1]


def make_named_job(name):
    graph, x = MODELS[name]
    return make_job(graph, opset=23, x=x)


@pytest.mark.parametrize(
    ("runtime", "override", "kinds"),
    [
        ("ort-cuda", "0", EXACT_KERNELS),
        ("ort-cuda:use_tf32=1", "", TF32_KERNELS),
        ("ort-cuda:use_tf32=true", "", TF32_KERNELS),
        ("ort-cuda:use_tf32=0", "0", ["fma", "fma", "fma", *EXACT_KERNELS[3:]]),
        ("ort-cuda:use_tf32=false", "0", ["fma", "fma", "fma", *EXACT_KERNELS[3:]]),
        ("ort-cuda:sdpa_kernel=2", "0", [*EXACT_KERNELS[:4], "efficient", "efficient"]),
    ],
)
def test_options_and_element_type_select_the_kernel(gpu, runtime, override, kinds):
    actual = {}
    with gpu.open_process(runtime) as runtime_process:
        for name in MODELS:
            assert runtime_process(make_named_job(name)).status == "ok"
            actual[name] = summarize_calls(gpu.pop_calls())
    assert actual == {name: (override, kind) for name, kind in zip(MODELS, kinds, strict=True)}


def test_the_override_covers_the_retry_with_tensor_cores(gpu):
    gpu.inject_faults("cudnn.fma_plan=3000")
    with gpu.open_process() as runtime_process:
        assert runtime_process(make_named_job("float32 Conv")).status == "ok"
    assert summarize_calls(gpu.pop_calls()) == ("0", "tensor cores")


def test_an_invalid_use_tf32_is_rejected(gpu):
    assert "use_tf32 must be 0 or 1" in get_start_error(gpu.format_runtime("ort-cuda:use_tf32=yes"))


@pytest.mark.parametrize(
    ("runtime", "name"),
    [
        *(("ort-cuda", name) for name in MODELS),
        ("ort-cuda:use_tf32=1", "float32 MatMul"),
        ("ort-cuda:use_tf32=1", "float32 Attention"),
        ("ort-cuda:use_tf32=0", "float16 Conv"),
        ("ort-cuda:device_id=all", "float32 Conv"),
        ("ort:provider=CUDA", "float16 Conv"),
        ("ort-tensorrt", "float32 Conv"),
        ("ort-tensorrt:use_tf32=1", "float32 Conv"),
    ],
)
def test_the_reproducer_makes_the_same_calls(gpu, provider_libraries, tmp_path, runtime, name):
    job, (graph, x) = make_named_job(name), MODELS[name]
    with gpu.open_process(runtime) as runtime_process:
        adapter_info = runtime_process.start()
        gpu.pop_calls()
        runtime_process(job)
    expected_calls = [call[2:] for call in gpu.pop_calls()]
    directory = write_onnx_case(tmp_path / "case", graph, [x], [], opset=23)
    sample = Sample(onnx.load_from_string(job.model), {"x": to_array(job.inputs["x"])})
    failure = Failure(sample, JobResult("crash", ""), None)
    text = script.render_script(spec.parse_spec(runtime), adapter_info, failure, {}, 60, Trigger())
    (directory / "repro.py").write_text(text)
    # The script needs onnx too, so it runs here with the GPU package first on the path.
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "onnxruntime").symlink_to(provider_libraries[0].parents[1])
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}

    process = subprocess.run([sys.executable, directory / "repro.py"], env=environment, capture_output=True, text=True)

    assert expected_calls
    assert [call[2:] for call in gpu.pop_calls()][-len(expected_calls) :] == expected_calls, process

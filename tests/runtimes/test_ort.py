"""ONNX Runtime's errors, providers and installations."""

import contextlib
import importlib.util
import os
import subprocess
import venv
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from onnx_crosscheck.process.runtime_process import RuntimeProcess
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.adapter import Failed, Unsupported
from onnx_crosscheck.runtimes.ort import errors
from runtimes.jobs import ABS, CONSTANT, FLOAT16_OVERFLOW, get_output_values, get_start_error, make_floats, make_job
from support import run_cli, run_rows, write_onnx_case

CPU, WEBGPU = "CPUExecutionProvider", "WebGpuExecutionProvider"
ARG_MAX = make_job('g (int16[2] x) => (int64[1] y) { ["n"] y = ArgMax(x) }', x=np.int16([1, 2]))


@pytest.mark.parametrize("name", ["ort-cpu", "ort-cpu:opt=all", "ort-webgpu"])
def test_a_missing_kernel_names_its_node(runtime, name):
    job_result = runtime(name)(ARG_MAX)
    assert job_result.status == "unsupported"
    assert job_result.detail.startswith("no kernel for ArgMax")
    assert job_result.detail.endswith("at node 'n'")


def test_a_limit_that_constant_folding_reaches_at_load_time_is_unsupported(runtime):
    graph = """g (float[1,2,2] x) => (float[1,2,4] y) <float[3] c = {1, 1, 2}> {
        s = Abs(c) y = Resize<mode = "cubic">(x, , s) }"""
    job_result = runtime("ort-cpu:opt=all")(make_job(graph, x=np.ones((1, 2, 2), np.float32)))
    assert job_result.status == "unsupported"


def test_a_kernel_missing_only_after_optimization_is_an_error(monkeypatch):
    from onnx_crosscheck.runtimes.ort import cpu, session_io

    adapter, original_load = cpu.Cpu("all"), session_io.load_session

    def load_unsupported_model(model, options, providers):
        model = ARG_MAX.model if options is adapter.get_session_options(ABS) else model
        return original_load(model, options, providers)

    monkeypatch.setattr(session_io, "load_session", load_unsupported_model)
    with pytest.raises(Failed, match="the optimised graph is unsupported"):
        adapter.load(ABS)


@pytest.mark.parametrize(
    ("text", "expected_type", "message"),
    [
        (
            "[ONNXRuntimeError] : 1 : FAIL : Exception during initialization: /src/core/rnn.h:55 "
            "ort::Rnn::Rnn(const ort::Info&) layout_ == 0 was false. Batchwise is not supported.",
            Unsupported,
            "layout_ == 0 was false. Batchwise is not supported",
        ),
        (
            "[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : Non-zero status code returned while "
            "running Pad node. Name:'n' Status Message: /src/pad.cc:9 void f(gsl::span<T>) "
            "[with T = float] size > 0 was false. Invalid pads (3)",
            Failed,
            "Pad node 'n': size > 0 was false. Invalid pads (3)",
        ),
        (
            "[ONNXRuntimeError] : 1 : FAIL : Non-zero status code returned while running Abs node. "
            "Name:'unsupported_input' Status Message: it broke",
            Failed,
            "Abs node 'unsupported_input': it broke",
        ),
        (
            "Failed to construct locale with name:en_US.UTF-8:locale::facet name not valid",
            Unsupported,
            "this system lacks the locale en_US.UTF-8",
        ),
        (
            "Status Message: DeformConvValidateAndParse Input X must be 4D (N, C, H, W).",
            Unsupported,
            "no kernel for DeformConv but with two spatial axes",
        ),
        (
            "DequantizeLinear with type float8 should have no zero point or all zero points",
            Unsupported,
            "no kernel for DequantizeLinear of float8 with a zero point other than 0",
        ),
    ],
)
def test_error_messages_are_normalized(text, expected_type, message):
    error = errors.classify_ort_error(RuntimeError(text))
    assert (type(error), str(error)) == (expected_type, message)


def test_strings_and_a_non_numpy_type_share_a_job(runtime):
    graph = """g (string[2] s, bfloat16[0] b) => (string[2] t, bfloat16[0] c) {
        t = Identity(s) c = Identity(b) }"""
    job = make_job(graph, s=np.array(["é", ""], object), b=np.zeros(0, ml_dtypes.bfloat16))
    assert get_output_values(runtime("ort-cpu")(job)) == [["é", ""], []]


def test_the_float16_note_requires_float16_arithmetic(runtime):
    identity_job = make_job("g (float16[1] x) => (float16[1] y) { y = Identity(x) }", x=np.float16([1]))
    assert runtime("ort-cpu")(identity_job).notes == []
    graph_template = "g (float[1] x) => (float[1] y) {{ h = Cast<to={}>(x) c = Cos(h) y = Cast<to=1>(c) }}"
    assert runtime("ort-cpu")(make_job(graph_template.format(1), x=make_floats(1))).notes == []
    assert runtime("ort-cpu")(make_job(graph_template.format(10), x=make_floats(1))).notes == [
        "computed float16 in float32"
    ]


def test_session_entries_are_applied(runtime):
    subnormal_job = make_job("g (float[1] x) => (float[1] y) { y = Add(x, x) }", x=make_floats(1e-40))
    assert get_output_values(runtime("ort-cpu")(subnormal_job)) != [[0]]
    assert get_output_values(runtime("ort-cpu:session.set_denormal_as_zero=1")(subnormal_job)) == [[0]]


def test_a_provider_without_kernels_is_unsupported(runtime):
    job_result = runtime("ort:provider=azure")(ABS)
    assert job_result.status == "unsupported"
    assert job_result.detail == f"AzureExecutionProvider leaves an unnamed Abs node to {CPU}"


def test_a_cpu_kernel_load_failure_is_not_blamed_on_the_provider(runtime):
    graph = "g (float[1,1,1,1] x) => (float[1,1,1,1] y) { y = LRN<size=2>(x) }"
    job = make_job(graph, x=np.ones((1, 1, 1, 1), np.float32))
    assert runtime("ort-cpu")(job).status == "error"
    assert runtime("ort:provider=azure")(job).status == "unsupported"


class TestWebGpu:
    """WebGPU has no float64, so those nodes fall back to the CPU."""

    def test_a_tested_node_on_the_cpu_is_unsupported(self, runtime):
        graph = 'g (double[1] x) => (double[1] y) { ["subject.1.Abs"] y = Abs(x) }'
        job_result = runtime("ort-webgpu")(make_job(graph, x=np.float64([-1])))
        assert job_result.status == "unsupported"
        assert "Abs node 'subject.1.Abs'" in job_result.detail

    def test_a_helper_on_the_cpu_is_noted(self, runtime):
        graph = """g (double[1] x) => (float[1] y) {
            ["helper.1"] a = Abs(x) ["helper.2"] f = Cast<to=1>(a) ["subject.3"] y = Neg(f) }"""
        job_result = runtime("ort-webgpu")(make_job(graph, x=np.float64([-3])))
        assert get_output_values(job_result) == [[-3]]
        assert job_result.providers == [WEBGPU, CPU]
        assert job_result.notes[0].startswith("helper nodes fell back to the CPU: Abs")

    def test_constants_are_computed_by_the_provider_or_not_at_all(self, runtime):
        job_result = runtime("ort-webgpu")(CONSTANT)
        assert (get_output_values(job_result), job_result.providers) == ([[1, 2]], [WEBGPU])
        assert runtime("ort-webgpu:opt=all")(CONSTANT).status == "unsupported"

    def test_fallback_in_a_branch_is_unsupported(self, runtime):
        graph = """g (double[1] x, bool c) => (double[1] y) { ["subject.if"] y = If(c) <
            then_branch = a () => (double[1] t) { ["subject.abs"] t = Abs(x) },
            else_branch = b () => (double[1] e) { ["helper.same"] e = Identity(x) }> }"""
        job_result = runtime("ort-webgpu")(make_job(graph, x=np.float64([-1]), c=np.True_))
        assert (job_result.status, "subject.abs" in job_result.detail) == ("unsupported", True)

    def test_fallback_of_an_inlined_node_is_unsupported(self, runtime):
        graph = """g (double[1] x, float[1] f) => (double[1] y, float[1] z) {
            ["subject.1"] y = local.F(x) ["subject.2"] z = Neg(f) }
            <domain: "local", opset_import: ["": 21]> F (a) => (b) { b = Abs(a) }"""
        job_result = runtime("ort-webgpu")(make_job(graph, x=np.float64([-1]), f=make_floats(1)))
        assert (job_result.status, "subject.1" in job_result.detail) == ("unsupported", True)

    def test_it_loads_as_a_generic_plugin_with_options(self, runtime):
        runtime("ort-webgpu")
        import onnxruntime_ep_webgpu

        text = f"ort:provider=WebGpu,library={onnxruntime_ep_webgpu.get_library_path()}"
        runtime_process = runtime(f"{text},forceCpuNodeNames=banned")
        assert runtime_process(ABS).providers == [WEBGPU]
        cpu_job = make_job('g (float[1] x) => (float[1] y) { ["banned"] y = Abs(x) }', x=make_floats(1))
        assert runtime_process(cpu_job).status == "unsupported"


@pytest.fixture
def minimal_site(tmp_path):
    """The site-packages directory of an environment with only numpy and ONNX Runtime."""
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    for name in "numpy", "onnxruntime":
        package = Path(importlib.util.find_spec(name).origin).parent
        for directory in package, package.with_suffix(".libs"):
            (site / directory.name).symlink_to(directory)
    return site


def test_another_environment_needs_only_numpy_and_the_runtime(runtime, minimal_site):
    python = minimal_site.parents[2] / "bin" / "python"
    assert subprocess.run([python, "-c", "import onnx"], capture_output=True).returncode
    runtime_process = runtime(f"ort-cpu:python={python}")
    assert runtime_process(FLOAT16_OVERFLOW)[:5] == runtime("ort-cpu")(FLOAT16_OVERFLOW)[:5]
    assert f"`{python} -m pip install tract`" in get_start_error(f"tract:python={python}")


@pytest.fixture
def no_cuda():
    import onnxruntime

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this onnxruntime has CUDA")


def test_missing_cuda_exits_2_with_an_install_command(no_cuda, suite, tmp_path):
    process = run_cli("run", suite("a"), "-r", "ort-cuda", "-o", tmp_path / "out")
    assert process.returncode == 2
    assert "pip install 'onnxruntime-gpu[cuda,cudnn]'" in process.stderr


def test_conflicting_distributions_are_detected(no_cuda, minimal_site):
    for name in "onnxruntime", "onnxruntime_gpu", "onnxruntime_ep_webgpu":
        (minimal_site / f"{name}-1.0.dist-info").mkdir()
    message = get_start_error(f"ort-cuda:python={minimal_site.parents[2]}")
    pip = f"{minimal_site.parents[2]}/bin/python -m pip"
    assert f"`{pip} uninstall -y onnxruntime onnxruntime-gpu && {pip} install 'onnx" in message


def test_a_partly_uninstalled_distribution_is_detected(minimal_site):
    (minimal_site / "onnxruntime").unlink()
    (minimal_site / "onnxruntime" / "capi").mkdir(parents=True)
    (minimal_site / "onnxruntime_gpu-1.0.dist-info").mkdir()
    message = get_start_error(f"ort-cpu:python={minimal_site.parents[2]}")
    assert " -m pip uninstall -y onnxruntime-gpu && " in message


def test_telemetry_is_off_before_the_runtime_loads(tmp_path, monkeypatch):
    (tmp_path / "env_probe.py").write_text(
        "from os import environ\nprepare = None\n"
        "__version__ = environ['ORT_DISABLE_TELEMETRY'] + environ['OPENVINO_TELEMETRY_OPTOUT']"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    with contextlib.closing(RuntimeProcess(spec.parse_spec("backend:module=env_probe"), 60)) as runtime_process:
        assert runtime_process.start().description["version"] == "env_probe 11"


def test_one_run_compares_two_releases(tmp_path):
    if not (python := os.environ.get("CROSSCHECK_TEST_OLD_ORT")):
        pytest.skip("CROSSCHECK_TEST_OLD_ORT names no environment with an older onnxruntime")
    types = ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4
    for name, dtype in zip(("bfloat16", "float8e5m2", "int4"), types, strict=True):
        x = np.array([[1, 7, -3]], dtype)
        graph = f"g ({name}[1,3] x) => ({name}[3,1] y) {{ y = Transpose(x) }}"
        write_onnx_case(tmp_path / name, graph, [x], [x.T])
    rows = run_rows(tmp_path, "ort-cpu", f"ort-cpu:python={python},label=old")
    assert [(row.runtime, row.verdict) for row in rows] == [("ort-cpu", "pass"), ("old", "pass")] * 3


@pytest.mark.parametrize(
    "text",
    [
        "CUDA failure 717: operation not supported on global/shared address space ; GPU=0",
        "CUDA failure 801: operation not supported",
        "CUDA failure 803: system has unsupported display driver / cuda driver combination",
        "CUDA error cudaErrorUnsupportedPtxVersion:compiled with an unsupported toolchain",
        "CUDNN failure 9: this configuration is not supported",
        "HIP failure 801: operation not supported",
    ],
)
@pytest.mark.parametrize("code", ["1 : FAIL", "9 : NOT_IMPLEMENTED"])
def test_a_failed_device_call_is_an_error_for_any_message(code, text):
    assert type(errors.classify_ort_error(RuntimeError(f"[ONNXRuntimeError] : {code} : {text}"))) is Failed


ACCURACY_LEVEL = "session.qdq_matmulnbits_accuracy_level"


@pytest.mark.parametrize("name", ["ort-cpu", "ort-web"])
@pytest.mark.parametrize(
    ("options", "level"), [("opt=off", None), ("opt=all", "1"), (f"opt=all,{ACCURACY_LEVEL}=4", "4")]
)
def test_the_description_has_the_matmulnbits_accuracy_level(runtime, name, options, level):
    assert runtime(f"{name}:{options}").start().description.get(ACCURACY_LEVEL) == level


@pytest.mark.parametrize(("entry", "is_exact"), [("", True), (f",{ACCURACY_LEVEL}=4", False)])
def test_a_fused_matmulnbits_keeps_float_activations(runtime, entry, is_exact):
    graph = f"""g (float[1,32] x) => (float[1,2] y)
        <int8[32,2] q = {{{",".join(["1"] * 64)}}}, float[1,2] s = {{1, 1}}> {{
        w = DequantizeLinear<axis=0, block_size=32>(q, s) y = MatMul(x, w) }}"""
    x = np.float32([[1024] + [1] * 31])
    job_result = runtime(f"ort-cpu:opt=all{entry}")(make_job(graph, x=x))
    assert (get_output_values(job_result) == [[[1055, 1055]]]) == is_exact


@pytest.mark.parametrize("order", [1, -1])
def test_set_denormal_as_zero_survives_a_restart_and_affects_no_other_runtime(tmp_path, order):
    division = "g (int32 a, int32 b) => (int32 y) { y = Div(a, b) }"
    write_onnx_case(tmp_path / "a_crash", division, [np.int32(-(2**31)), np.int32(-1)], [np.int32(0)])
    graph = "g (float[1] x) => (float[1] y) { y = Sign(x) }"
    write_onnx_case(tmp_path / "b_subnormal", graph, [np.float32([1e-40])], [np.float32([1])])
    expected = {"ort-cpu:session.set_denormal_as_zero=1": "mismatch", "ort-cpu": "pass"}
    rows = run_rows(tmp_path, *list(expected)[::order], jobs=1)
    assert {row.runtime: row.verdict for row in rows if "subnormal" in row.name} == expected

"""Processes on several GPUs, and the TensorRT provider."""

from collections import Counter

import pytest

from runtimes.jobs import ABS, get_start_error
from runtimes.nvidia.cases import write_cases
from support import run_rows


@pytest.mark.parametrize(
    ("free_gib", "device_option", "device_ids"),
    [
        ("10,7", "0", [0, 0, 0]),
        ("10,7", "1", [1, 1]),
        ("10,7", "all", [0, 1, 0, 1, 0]),
        ("1,10,1", "2,0", [2, 0]),
        ("1000", "all", [0] * 32),
    ],
)
def test_free_memory_sets_the_process_count(gpu, free_gib, device_option, device_ids):
    gpu.set_free_gib(free_gib)
    with gpu.open_process(f"ort-cuda:device_id={device_option}") as runtime_process:
        runtime_process.launch(is_detailed=True)
        assert [int(options["device_id"]) for options in runtime_process.start().process_options] == device_ids


@pytest.mark.parametrize(
    ("free_gib", "options", "process_counts"),
    [
        ("4,4", "device_id=0,1", {0: 1, 1: 1}),
        ("4,4", "device_id=1", {1: 1}),
        ("7", "device_id=0", {0: 2}),
        ("4", "jobs=2", {0: 2}),
    ],
)
def test_cases_are_distributed_across_processes(gpu, tmp_path, free_gib, options, process_counts):
    gpu.set_free_gib(free_gib)
    path = write_cases(tmp_path, *["conv"] * 40)
    rows = run_rows(path, gpu.format_runtime(f"ort-cuda:{options}"), jobs=2)
    assert {row.verdict for row in rows} == {"pass"}
    call_counts = Counter(call[:2] for call in gpu.pop_calls())
    # The first convolution of each process is its start-up check.
    devices = [device for (_, device), count in call_counts.items() if count > 1]
    assert Counter(devices) == process_counts


@pytest.mark.parametrize(("device_option", "message"), [("0,2", "finds no GPU 2"), ("-1", "device_id must be")])
def test_an_invalid_device_id_is_rejected(gpu, device_option, message):
    gpu.set_free_gib("4,4")
    assert message in get_start_error(gpu.format_runtime(f"ort-cuda:device_id={device_option}"))


@pytest.mark.parametrize(
    ("runtime", "library", "advice"),
    [
        ("ort-tensorrt", "libnvinfer.so.", "install TensorRT"),
        ("ort-cuda", "libcudnn.so", "install 'onnxruntime-gpu[cuda,cudnn]'"),
    ],
)
def test_a_missing_library_is_named(gpu, stub_directory, tmp_path, monkeypatch, runtime, library, advice):
    (tmp_path / "stubs").mkdir()
    for path in stub_directory.iterdir():
        if not path.name.startswith(library):
            (tmp_path / "stubs" / path.name).symlink_to(path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "stubs"))
    message = get_start_error(gpu.format_runtime(runtime))
    assert library in message and advice in message


def test_a_node_that_tensorrt_rejects_is_unsupported(gpu, tmp_path):
    (row,) = run_rows(write_cases(tmp_path, "conv"), gpu.format_runtime("ort-tensorrt"), jobs=1)
    assert row.verdict == "unsupported"
    assert row.detail == ("TensorrtExecutionProvider leaves an unnamed Conv node to CPUExecutionProvider")


@pytest.mark.parametrize(
    ("runtime", "override"),
    [("ort-tensorrt", "0"), ("ort-tensorrt:trt_fp16_enable=true", "0"), ("ort-tensorrt:use_tf32=1", "")],
)
def test_tensorrt_gets_tf32_only_on_request(gpu, runtime, override):
    with gpu.open_process(runtime) as runtime_process:
        runtime_process(ABS)
    assert {call.tf32_override for call in gpu.pop_calls()} == {override}


def test_tensorrt_rejects_an_option_of_cuda(gpu):
    message = get_start_error(gpu.format_runtime("ort-tensorrt:prefer_nhwc=1"))
    assert "Invalid TensorRT EP option: prefer_nhwc" in message

"""The verdict for each return code of NVIDIA's libraries, and for nodes that CUDA did not run."""

import re

import numpy as np
import pytest

import onnx_crosscheck
from onnx_cases.case import Ruling
from onnx_crosscheck.check.checker import Checker
from onnx_crosscheck.runtimes.ort import merged_casts
from runtimes.jobs import make_floats, make_job, make_model
from runtimes.nvidia.cases import GRAPHS, ONE, write_cases
from support import run_rows

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def test_outputs_are_compared(gpu, tmp_path):
    rows = run_rows(write_cases(tmp_path, "conv", "abs"), gpu.format_runtime(), jobs=1)
    assert [(row.verdict, row.providers) for row in rows] == [("pass", [CUDA]), ("mismatch", [CUDA])]


@pytest.mark.parametrize(
    ("fault_spec", "case", "verdict", "detail"),
    [
        ("cudnnPoolingForward=3000", "pool", "unsupported", "CUDNN_STATUS_NOT_SUPPORTED"),
        ("cudnnPoolingForward=3002", "pool", "unsupported", "NOT_SUPPORTED_SHAPE"),
        ("cudnnPoolingForward=3009", "pool", "error", "SUBLIBRARY_UNAVAILABLE"),
        ("cudnnPoolingForward=2000", "pool", "error", "BAD_PARAM"),
        ("cublasSgemm_v2=15", "matmul", "unsupported", "CUBLAS failure 15"),
        ("cublasSgemm_v2=14", "matmul", "error", "CUBLAS failure 14"),
        # The frontend has one code for these three, and only logs cuDNN's.
        ("cudnnBackendFinalize=3000", "conv", "unsupported", "CUDNN_STATUS_NOT_SUPPORTED"),
        ("cudnnBackendFinalize=3009", "conv", "error", "SUBLIBRARY_UNAVAILABLE"),
        ("cudnnBackendFinalize=4000", "conv", "error", "CUDNN_STATUS_INTERNAL_ERROR"),
        ("cudnn.heuristics=3000", "conv", "unsupported", "No valid engine configs"),
        # ONNX Runtime reports this as "OP not supported by CUDNN Frontend".
        ("cudnn.plan=4000", "conv", "error", "No valid execution plans built"),
        ("cudnnBackendExecute=4000", "conv", "error", "CUDNN_STATUS_INTERNAL_ERROR"),
        ("kernel=700", "abs", "crash", "illegal memory access"),
        ("kernel=717", "abs", "crash", "operation not supported on global/shared address space"),
        ("kernel=801", "abs", "error", "operation not supported"),
    ],
)
def test_a_return_code_determines_the_verdict_of_its_case(gpu, tmp_path, fault_spec, case, verdict, detail):
    gpu.inject_faults(fault_spec)
    rows = run_rows(write_cases(tmp_path, "copy", case, "copy"), gpu.format_runtime(), jobs=1)
    assert [row.verdict for row in rows] == ["pass", verdict, "pass"]
    assert detail in rows[1].detail
    assert not re.search(r'json|\{"|CUDNN Frontend|hostname|\.cc\b|\n', rows[1].detail)


def test_graph_not_supported_status_is_unsupported(gpu, tmp_path):
    # cuDNN's frontend rejects a filter of more than 2**31 elements. The stubs never write to it.
    graph = """g (float[1,1,1,1] x) => (float[1,1,1,1] y)
        <int64[4] x_shape = {1, 32769, 1, 1}, int64[4] w_shape = {65536, 32769, 1, 1}> {
        a = Cast<to=10>(x) b = Expand(a, x_shape) w = Expand(a, w_shape) c = Conv(b, w)
        m = ReduceMax(c) y = Cast<to=1>(m) }"""
    (row,) = run_rows(write_cases(tmp_path, graph), gpu.format_runtime(), jobs=1)
    assert row.verdict == "unsupported"
    assert "GRAPH_NOT_SUPPORTED" in row.detail and "INT32_MAX" in row.detail


@pytest.mark.parametrize(
    ("node_name", "status", "verdict"),
    [
        ("CUDNN_STATUS_NOT_SUPPORTED", 4000, "error"),
        ("x' CUBLAS failure 15: '", 4000, "error"),
        ("CUDNN_STATUS_INTERNAL_ERROR", 3000, "unsupported"),
        ("average pooling", 3000, "unsupported"),
    ],
)
def test_a_node_name_does_not_change_the_verdict(gpu, node_name, status, verdict):
    gpu.inject_faults(f"cudnnPoolingForward={status}")
    with gpu.open_process() as runtime_process:
        job_result = runtime_process(make_job(GRAPHS["pool"].replace("{ y", f'{{ ["{node_name}"] y'), x=ONE))
    assert job_result.status == verdict


@pytest.mark.parametrize(
    ("fault_spec", "case"),
    [("cudaMalloc=2", "abs"), ("cudnnPoolingForward=4004", "pool"), ("cublasSgemm_v2=3", "matmul")],
)
def test_out_of_memory_is_detected_and_fails_the_case(gpu, tmp_path, fault_spec, case):
    gpu.inject_faults(fault_spec)
    with gpu.open_process() as runtime_process:
        assert runtime_process(make_job(GRAPHS[case], x=ONE)).is_out_of_memory
    (row,) = run_rows(write_cases(tmp_path, case), gpu.format_runtime(), jobs=1)
    assert row.verdict == "error"


@pytest.mark.parametrize(
    ("fault_spec", "graph", "verdict"),
    [("kernel=700", "abs", "crash"), ("cudnnPoolingForward=2000", "pool", "rejected")],
)
def test_an_illegal_memory_access_is_not_a_rejection(gpu, tmp_path, fault_spec, graph, verdict):
    (case,) = onnx_crosscheck.load(write_cases(tmp_path, "copy"))
    case.repaired, case.model = case.model, make_model(GRAPHS[graph])
    case.ruling = Ruling("rejected", "the model is invalid")
    gpu.inject_faults(fault_spec)
    with Checker([gpu.format_runtime()]) as checker:
        assert checker.check(case)[-1].verdict == verdict


def test_a_kernel_missing_only_after_optimization_is_an_error(gpu):
    # The optimiser merges the two into a transposed matrix, for which cuBLAS is used.
    graph = """g (float[2,3,4] x) => (float[3,4,2] y) {
        t = Transpose<perm=[1,0,2]>(x) y = Transpose<perm=[0,2,1]>(t) }"""
    gpu.inject_faults("cublasSgeam=15")
    with gpu.open_process("ort-cuda:opt=all") as runtime_process:
        job_result = runtime_process(make_job(graph, x=np.ones((2, 3, 4), np.float32)))
    assert job_result.status == "error"
    assert job_result.detail.startswith("the optimised graph is unsupported")


def test_a_node_that_falls_back_to_the_cpu_is_unsupported(gpu, tmp_path):
    graph = """g (float[1,1,1,1] x) => (float[1,1,1,1] y) {
        ["helper.1"] c = Conv(x, x) ["subject"] y = Hardmax(c) }"""
    helper_graph = graph.replace("helper.1", "conv").replace("subject", "helper.2")
    rows = run_rows(write_cases(tmp_path, graph, helper_graph), gpu.format_runtime(), jobs=1)
    assert [row.verdict for row in rows] == ["unsupported", "pass"]
    assert rows[0].detail == f"{CUDA} leaves Hardmax node 'subject' to {CPU}"
    assert rows[1].notes == ["helper nodes fell back to the CPU: Hardmax"]


@pytest.mark.parametrize(
    "nodes",
    [
        "d = Cast<to=11>(x) y = Cast<to=1>(d)",
        '["a"] d = Cast<to=11>(x) ["helper.1"] y = Cast<to=1>(d)',
        '["helper.1"] d = Cast<to=11>(x) ["a"] y = Cast<to=1>(d)',
        '["a"] d = Cast<to=11>(x) ["b"] f = Cast<to=1>(d) ["helper.1"] y = Identity(f)',
        # ONNX Runtime casts the input of the CPU's Hardmax back to float32.
        '["a"] h = Cast<to=10>(x) ["helper.1"] m = Hardmax(h) ["helper.2"] y = Cast<to=1>(m)',
    ],
)
def test_a_removed_cast_is_unsupported(gpu, tmp_path, nodes):
    path = write_cases(tmp_path, GRAPHS["copy"].replace("y = Identity(x)", nodes))
    (row,) = run_rows(path, gpu.format_runtime(), jobs=1)
    assert (row.verdict, row.detail.endswith("was removed")) == ("unsupported", True)


@pytest.mark.parametrize(
    ("nodes", "kernel_count", "notes"),
    [
        ("d = Cast<to=11>(x) f = Cast<to=1>(d) y = Neg(f)", 1, [merged_casts.NOTE]),
        ("d = CastLike(x, k) f = CastLike(d, x) y = Neg(f)", 1, [merged_casts.NOTE]),
        ("h = Cast<to=10>(x) f = Cast<to=1>(h) y = Neg(f)", 3, []),
        ("d = Cast<to=11>(x) n = Neg(d) y = Cast<to=1>(n)", 3, []),
        ("d = CastLike(x, k) n = Neg(d) y = CastLike(n, x)", 3, []),
    ],
)
def test_the_merged_cast_note_matches_the_kernel_count(gpu, nodes, kernel_count, notes):
    graph = f"g (float[1] x, double[1] k) => (float[1] y) {{ {nodes} }}"
    with gpu.open_process() as runtime_process:
        job_result = runtime_process(make_job(graph, x=make_floats(1), k=np.float64([1])))
    assert (job_result.status, job_result.notes) == ("ok", notes)
    assert sum(call.function == "kernel" for call in gpu.pop_calls()) == kernel_count

"""Runtime-specific behaviour that adapters must handle."""

import subprocess
import sys

import numpy as np
import pytest

from onnx_crosscheck.runtimes.adapter import Failed
from onnx_crosscheck.runtimes.error_classification import classify_error_message
from runtimes.jobs import UNKNOWN_OPERATOR, get_output_values, make_floats, make_job


def test_tract_takes_axes_only_as_constants(runtime):
    graph = "g (float[2] x, int64[1] a) => (float[1] y) { y = ReduceSum(x, a) }"
    assert runtime("tract")(make_job(graph, x=make_floats(1, 2), a=np.int64([0]))).status == "unsupported"


def test_tract_failing_on_an_internal_node_or_type_is_an_error(runtime):
    square = make_job("g (uint32[1] x) => (uint32[1] y) { y = Mul(x, x) }", x=np.uint32([3]))
    power = "g (int32[1] x) => (int64[1] y) { w = Cast<to=7>(x) y = Pow(w, w) }"
    pad = "g (bool[1] x) => (bool[2] y) <int64[2] p = {1, 0}> { y = Pad(x, p) }"
    jobs = square, make_job(power, x=np.int32([3])), make_job(pad, x=np.array([True]))
    assert [runtime("tract")(job).status for job in jobs] == ["error", "error", "unsupported"]


def test_openvino_loads_no_telemetry(runtime):
    runtime("openvino")
    code = (
        "import sys, onnx_crosscheck.runtimes.openvino as m; m.OpenVino();"
        "assert not [name for name in sys.modules if 'telemetry' in name]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_openvino_notes_int64_narrowing(runtime):
    job = make_job("g (int64[1] x) => (int64[1] y) { y = Add(x, x) }", x=np.int64([2**40]))
    job_result = runtime("openvino")(job)
    assert ("computed int64 in int32" in job_result.notes) == (get_output_values(job_result) != [[2**41]])


def test_opencv_treats_no_axis_as_channels(runtime):
    x = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    job = make_job("g (float[1,2,3] x) => (float[3,2,1] y) { y = Transpose(x) }", x=x)
    assert get_output_values(runtime("opencv")(job)) == [x.T.tolist()]


@pytest.mark.parametrize(("name", "element_type"), [("float8e4m3fn", 17), ("float8e4m3fnuz", 18)])
def test_opencv_preserves_fp8_output_types(runtime, name, element_type):
    job = make_job(f"g (float[1] x) => ({name}[1] y) {{ y = Cast<to={element_type}>(x) }}", x=make_floats(2.1))
    job_result = runtime("opencv")(job)
    assert (get_output_values(job_result), job_result.outputs[0].type) == ([[2]], element_type)


@pytest.mark.parametrize(
    ("graph", "inputs", "reason"),
    [
        ("g () => (float[2] y) { y = local.Novel() }", {}, "Novel"),
        ("g (float[1] x) => (uint32[1] y) { y = Cast<to=12>(x) }", {"x": make_floats(1)}, "Cast"),
        ("g (int32[1] x) => (int32[1] y) { y = Relu(x) }", {"x": np.int32([1])}, "no int32"),
    ],
)
def test_opencv_names_the_unsupported_feature(runtime, graph, inputs, reason):
    job_result = runtime("opencv")(make_job(graph, **inputs))
    assert job_result.status == "unsupported"
    assert reason in job_result.detail


@pytest.mark.parametrize("name", ["tvm", "tinygrad"])
def test_shapes_and_sizes_are_returned_as_int64(runtime, name):
    graph = "g (float[2] x) => (int64[1] s, int64 n) { s = Shape(x) n = Size(x) }"
    expected_bytes = np.int64(2).tobytes()
    assert runtime(name)(make_job(graph, x=make_floats(1, 2))).outputs == [
        (7, (1,), expected_bytes),
        (7, (), expected_bytes),
    ]


def test_tvm_takes_axes_only_as_constants(runtime):
    graph = "g (float[2] x, int64[1] a) => (float[1] y) { y = ReduceMax(x, a) }"
    assert runtime("tvm")(make_job(graph, x=make_floats(1, 2), a=np.int64([0]))).status == "unsupported"


def test_tinygrad_is_not_blamed_for_a_clang_without_bfloat16(runtime):
    graph = "g (float[2] x) => (float[2] y) <bfloat16[2] k = {16256, 16384}> { y = Pow(x, k) }"
    job_result = runtime("tinygrad")(make_job(graph, x=make_floats(1, 2)))
    assert "clang has no bfloat16" in job_result.detail or get_output_values(job_result) == [[1, 4]]


@pytest.mark.parametrize("bug", ["[] < 1", "None + 1", "(1,)[0] = 2", "f'{None:d}'"])
def test_a_python_type_error_is_not_unsupported(bug):
    with pytest.raises(TypeError, match="support") as exc_info:
        exec(bug)
    assert isinstance(classify_error_message(str(exc_info.value)), Failed)


def test_iree_frees_each_compilation(runtime):
    runtime("iree")
    code = """if True:
        import contextlib, gc
        from onnx_crosscheck.runtimes import adapter, iree
        with contextlib.suppress(adapter.Unsupported):
            iree.Iree().run(adapter.Job(open(0, "rb").read(), {}))
        gc.collect()
        assert iree.ir.Context._get_live_count() == 0
    """
    subprocess.run([sys.executable, "-c", code], input=UNKNOWN_OPERATOR.model, check=True)


def test_iree_uses_the_result_signedness_for_an_aliased_buffer(runtime):
    job = make_job("g (uint32[1] x) => (int32[1] y) { y = Cast<to=6>(x) }", x=np.uint32([5]))
    assert runtime("iree")(job).outputs == [(6, (1,), np.int32([5]).tobytes())]


def test_iree_compiles_a_float32_model_with_default_flags(runtime):
    graph = """g (float[1,1,2,2] x) => (float[1,1,2,2] y) {
        y = MaxPool<kernel_shape=[2,2], pads=[1,0,0,1]>(x)
    }"""
    job = make_job(graph, x=make_floats(-1, -2, -3, -4).reshape(1, 1, 2, 2))
    assert runtime("iree")(job).outputs == [(1, (1, 1, 2, 2), make_floats(-1, -2, -1, -2).tobytes())]


def test_iree_preserves_float64_intermediates(runtime):
    graph = """g (float[1] x, float[1] big) => (float[1] y) {
        a = Cast<to=11>(x) b = Cast<to=11>(big) s = Add(a, b) d = Sub(s, b) y = Cast<to=1>(d)
    }"""
    assert get_output_values(runtime("iree")(make_job(graph, x=make_floats(1), big=make_floats(2**30)))) == [[1]]


@pytest.mark.parametrize("name", ["reference", "oracle"])
@pytest.mark.parametrize(
    "body",
    [
        """y = If(c) <then_branch = a () => (float[2] t) { t = Add(x, z) },
            else_branch = b () => (float[2] e) { e = Identity(x) }> }""",
        """y = local.Own(x, z) }
            <domain: "local", opset_import: ["": 21]> Own(a, b) => (s) { s = Add(a, b) }""",
    ],
)
def test_the_checker_rejects_an_invalid_subgraph_or_function(runtime, name, body):
    graph = "g (bool c, float[2] x, float[3] z) => (float[2] y) { " + body
    job_result = runtime(name)(make_job(graph, c=np.bool_(False), x=make_floats(1, 2), z=make_floats(1, 2, 3)))
    assert (job_result.status, "ONNX's checker" in job_result.detail) == ("error", True)

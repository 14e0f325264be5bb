"""The adapter contract, tested on every installed runtime."""

import re

import ml_dtypes
import numpy as np
import pytest

from runtimes.jobs import (
    ABS,
    CONSTANT,
    FLOAT16_OVERFLOW,
    INVALID_RESHAPE,
    RUNTIMES_WITHOUT_OPTIONS,
    UNKNOWN_OPERATOR,
    get_output_values,
    get_start_error,
    make_floats,
    make_job,
)

BACKEND = "backend:module=onnxruntime.backend"
ALL_RUNTIMES = [*RUNTIMES_WITHOUT_OPTIONS, BACKEND]
NVIDIA_RUNTIMES = "ort-cuda", "ort-tensorrt"
every_runtime = pytest.mark.parametrize("name", ALL_RUNTIMES)


@every_runtime
def test_inputs_and_outputs_keep_their_order(runtime, name):
    graph = "g (float[2] b, float[2] a) => (float[2] z, float[2] y) { y = Sub(a, b) z = Neg(a) }"
    job_result = runtime(name)(make_job(graph, b=make_floats(1, 2), a=make_floats(10, 30)))
    assert get_output_values(job_result) == [[-10, -30], [9, 28]]


@every_runtime
def test_a_pass_through_input_is_bound_correctly(runtime, name):
    graph = "g (float[1] a, float[1] b) => (float[1] y, float[1] z) { y = Dropout(b) z = Neg(a) }"
    job_result = runtime(name)(make_job(graph, opset=11, a=make_floats(1), b=make_floats(2)))
    assert job_result.status == "unsupported" or get_output_values(job_result) == [[2], [-1]]


@every_runtime
def test_a_scalar_stays_a_scalar(runtime, name):
    job_result = runtime(name)(make_job("g (float x) => (float y) { y = Neg(x) }", x=np.float32(2)))
    assert get_output_values(job_result) == [-2]


@every_runtime
def test_float32_has_full_precision(runtime, name):
    x = np.eye(16, dtype=np.float32) * np.float32(1 + 2**-20)
    graph = "g (float[16,16] x, float[16,16] w) => (float[16,16] y) { y = MatMul(x, w) }"
    assert get_output_values(runtime(name)(make_job(graph, x=x, w=np.eye(16, dtype=np.float32)))) == [x.tolist()]


@every_runtime
def test_float64_has_full_precision_or_a_note(runtime, name):
    x = np.float64([1 + 2**-40])
    job_result = runtime(name)(make_job("g (double[1] x) => (double[1] y) { y = Add(x, x) }", x=x))
    is_reported = job_result.status == "unsupported" or "computed float64 in float32" in job_result.notes
    assert is_reported or get_output_values(job_result) == [[2 + 2**-39]]


@every_runtime
def test_integers_keep_their_sign_and_width(runtime, name):
    graph = """g (int32[1] x) => (uint8[1] u, int8[1] s, int64[1] w)
        { n = Neg(x) u = Cast<to=2>(x) s = Cast<to=3>(n) w = Cast<to=7>(n) }"""
    job_result = runtime(name)(make_job(graph, x=np.int32([128])))
    if name != "ort-webgpu" or job_result.status != "unsupported":
        assert get_output_values(job_result) == [[128], [-128], [-128]]
        assert [output.type for output in job_result.outputs] == [2, 3, 7]


@pytest.mark.parametrize("name", RUNTIMES_WITHOUT_OPTIONS)
def test_bfloat16_outputs_keep_their_type(runtime, name):
    x = np.array([[1, 7, 3]], ml_dtypes.bfloat16)
    job_result = runtime(name)(make_job("g (bfloat16[1,3] x) => (bfloat16[3,1] y) { y = Transpose(x) }", x=x))
    if name not in (*NVIDIA_RUNTIMES, "ort-webgpu", "ort-web", "tract") or job_result.status != "unsupported":
        assert job_result.outputs == [(16, (3, 1), x.tobytes())]


@pytest.mark.parametrize("name", RUNTIMES_WITHOUT_OPTIONS)
def test_a_missing_operator_is_unsupported_and_named(runtime, name):
    job_result = runtime(name)(UNKNOWN_OPERATOR)
    assert job_result.status == "unsupported"
    assert re.search("Novel|domain 'local'", job_result.detail)


@pytest.mark.parametrize("name", ["ort-cpu", "ort-webgpu", "ort-web", "reference", "opencv", "tinygrad", BACKEND])
def test_an_invalid_input_is_an_error(runtime, name):
    job_result = runtime(name)(INVALID_RESHAPE)
    assert job_result.status == "error"
    assert "shape" in job_result.detail.lower()
    assert not re.search(r"\.(cc|cpp|h|hpp|rs):\d|::|\n", job_result.detail)


@pytest.mark.parametrize("name", ["ort-cpu", "ort-web", "reference"])
@pytest.mark.parametrize(("opset", "ir"), [(999, 10), (21, 999)])
def test_a_newer_opset_or_ir_version_is_unsupported(runtime, name, opset, ir):
    graph = "g (float[1] x) => (float[1] y) { y = Abs(x) }"
    job_result = runtime(name)(make_job(graph, opset, ir, x=make_floats(1)))
    assert job_result.status == "unsupported"
    assert "999" in job_result.detail


@every_runtime
def test_the_description_contains_no_path(runtime, name):
    adapter_info = runtime(name).start()
    description, is_device = adapter_info.description, adapter_info.is_device
    assert re.search(r"\d+\.\d+", description["version"])
    assert description["device"]
    assert not any(value.startswith("/") for value in description.values())
    assert is_device == (name in (*NVIDIA_RUNTIMES, "ort-webgpu"))


@pytest.mark.parametrize("name", [name for name in RUNTIMES_WITHOUT_OPTIONS if name not in NVIDIA_RUNTIMES])
def test_an_unknown_option_is_rejected(runtime, name):
    runtime(name)
    assert "it has no option 'colour'; it takes" in get_start_error(f"{name}:colour=red")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ort-cpu:opt=most", "opt must be off, basic or all"),
        ("ort", "needs the option provider="),
        ("ort:provider=Abacus", "has no provider 'Abacus' here, only"),
        ("ort:provider=Abacus,library=nowhere.so", "there is no library nowhere.so"),
        ("backend:module=json", "json has no `prepare`"),
        ("backend:module=nowhere", "cannot import nowhere"),
        (f"{BACKEND},device=Abacus", "does not support the device"),
        ("outputs:dir=nowhere", "there is no directory nowhere"),
    ],
)
def test_an_invalid_option_has_a_specific_message(text, message):
    assert message in get_start_error(text)


@pytest.mark.parametrize(
    "name", ["ort-cpu:opt=all", "ort-web:opt=all", "openvino", "tract", "opencv", "tvm", "tinygrad", "iree"]
)
def test_a_constant_folded_graph_has_a_note(runtime, name):
    job_result = runtime(name)(CONSTANT)
    assert get_output_values(job_result) == [[1, 2]]
    assert job_result.notes == ["folded into a constant while the model was loaded"]
    assert runtime(name)(ABS).notes == []


@pytest.mark.parametrize(
    "name", ["ort-cpu", "ort:provider=CPU", "ort-web", "openvino", "reference", "opencv", "tvm", "tinygrad"]
)
def test_the_float16_note_appears_only_if_overflow_is_avoided(runtime, name):
    for _ in range(2):
        job_result = runtime(name)(FLOAT16_OVERFLOW)
        assert ("computed float16 in float32" in job_result.notes) == (get_output_values(job_result) == [[60000]])


@pytest.mark.parametrize("name", ["reference", "opencv", "openvino", "tvm", "tinygrad", "iree"])
def test_the_bfloat16_note_appears_only_with_wider_accumulation(runtime, name):
    # In bfloat16, 256 + 1 is 256.
    graph = "g (bfloat16[3] x) => (bfloat16[1] y) { y = ReduceSum(x) }"
    job_result = runtime(name)(make_job(graph, x=np.array([256, 1, 1], ml_dtypes.bfloat16)))
    assert ("computed bfloat16 in float32" in job_result.notes) == (get_output_values(job_result) == [[258]])


@pytest.mark.parametrize("name", ["ort-cpu", "ort-web", "reference", "openvino"])
def test_string_tensors_round_trip(runtime, name):
    x = np.array([["naïve", ""], ["a b", "✓"]], object)
    graph = "g (string[2,2] x) => (string[2,2] y) { y = Transpose<perm=[0,1]>(x) }"
    assert get_output_values(runtime(name)(make_job(graph, x=x))) == [x.tolist()]


@pytest.mark.parametrize("name", ["openvino", "tract"])
def test_a_graph_with_incompatible_shapes_is_an_error(runtime, name):
    graph = "g (float[2] a, float[3] b) => (float[3] y) { y = Add(a, b) }"
    job_result = runtime(name)(make_job(graph, a=make_floats(1, 2), b=make_floats(1, 2, 3)))
    assert job_result.status == "error"
    assert not re.search(r"\.(cpp|hpp|rs)\b|\n", job_result.detail)

"""Every element type as an input and an output of every adapter.

Identity alone would pass an adapter that packs and unpacks in one incorrect order. A Cast from
and to float32, or a packed constant, crosses the adapter in one direction only.
"""

from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import TensorProto, compose, helper, numpy_helper

from onnx_crosscheck.runtimes.adapter import Job
from onnx_crosscheck.runtimes.arrays import from_array, to_array
from onnx_crosscheck.runtimes.graph_summary import TYPE_NAMES
from runtimes.jobs import RUNTIMES_WITHOUT_OPTIONS

BACKEND = "backend:module=onnxruntime.backend"
TYPES = {name: number for number, name in TYPE_NAMES.items() if number}
# The first opset, and its IR version, in which Cast takes each of the newer types.
VERSIONS = {
    "float4e2m1": (23, 11), "float8e8m0": (24, 12), "uint2": (25, 13), "int2": (25, 13),
    "float6e2m3": (28, 14), "float6e3m2": (28, 14),
}  # fmt: skip
# An odd count leaves a packed type's last byte partly filled.
VALUES = {
    "bool": [1, 0, 0, 1, 1], "uint2": [1, 2, 3, 0, 2], "int2": [1, -2, -1, 0, -2],
    "float8e8m0": [1, 2, 4, 0.5, 8], "string": ["a", "", "é", "b c", "d"],
    "complex64": [1j, 2, 3 - 1j, 4, 6], "complex128": [1j, 2, 3 - 1j, 4, 6],
}  # fmt: skip

# Types that must pass a check with an input, so that `unsupported` cannot hide a bug.
COMMON_TYPES = "float32 float16 int32 bool"
NARROW_TYPES = "bfloat16 float8e4m3fn float8e5m2 int4 uint4"
REQUIRED_TYPES = {
    "ort-cpu": f"{NARROW_TYPES} float8e4m3fnuz float8e5m2fnuz float8e8m0 int2 uint2 string",
    "ort-web": "int4 uint4 string",
    "oracle": " ".join(TYPES),
    "reference": " ".join(TYPES),
    "openvino": f"{NARROW_TYPES} float4e2m1 float8e8m0",
    "opencv": "bfloat16 float8e4m3fn float8e4m3fnuz",
    "tvm": f"{NARROW_TYPES} float4e2m1 int2 uint2",
    "tinygrad": "bfloat16",
    "iree": f"{NARROW_TYPES} complex64",
}
# Runtime bugs that also reproduce through their public APIs: (runtime, checks, types).
RUNTIME_BUGS = [
    # It aborts when it frees the output.
    ("openvino", "identity", "string"),
    # It replaces these types with wider ones.
    ("opencv", "output constant", "float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0"),
    # Its exponent bias is off by one.
    ("tvm", "input output", "float8e4m3fnuz float8e5m2fnuz"),
    # Its kernels address one element a byte, or do not compile, though its tensors are packed.
    ("tvm", "input output", "uint4 int4 uint2 int2 float4e2m1 float6e2m3 float6e3m2"),
    # Its front end does not pack these constants.
    ("tvm", "constant", "uint4 int4 uint2 int2"),
    # Its importer reads a packed constant as one element a byte, and loses an unsigned type.
    ("iree", "constant", "uint4 int4"),
    # It returns the bits as uint8.
    (BACKEND, "output", "float8e4m3fn"),
]


def make_job(node, inputs, output, initializers=()):
    arrays = [*inputs.values(), output]
    names = [TYPE_NAMES[from_array(array).type] for array in arrays]
    opset, ir_version = max(VERSIONS.get(name, (21, 10)) for name in names)
    *input_infos, output_info = (
        helper.make_tensor_value_info(name, from_array(array).type, array.shape)
        for name, array in zip([*inputs, "y"], arrays, strict=True)
    )
    graph = helper.make_graph([node], "g", input_infos, [output_info], initializers)
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
    return Job(model.SerializeToString(), {name: from_array(x) for name, x in inputs.items()})


def make_checks(type_name, has_even_size):
    """Return the job and the expected output of each check that ONNX defines for `type_name`."""
    values = VALUES.get(type_name, [1, 2, 3, 4, 6] if "uint" in type_name else [1, -2, 3, 4, -6])
    values = values + values[:3] if has_even_size else values
    x = np.array(values, helper.tensor_dtype_to_np_dtype(TYPES[type_name]))
    checks = {}
    if "float6" not in type_name:
        identity = helper.make_node("Identity", ["x"], ["y"])
        checks["identity"] = make_job(identity, {"x": x}, x), x
        if x.dtype.kind != "O" and len(from_array(x).data) < x.nbytes:
            checks["constant"] = make_job(identity, {}, x, [numpy_helper.from_array(x, "x")]), x
    if x.dtype.kind not in "Oc":
        x_float32 = np.float32(values)
        to_float32 = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)
        from_float32 = helper.make_node("Cast", ["x"], ["y"], to=TYPES[type_name])
        checks["input"] = make_job(to_float32, {"x": x}, x_float32), x_float32
        checks["output"] = make_job(from_float32, {"x": x_float32}, x), x
    return checks


def run_merged_jobs(runtime_process, jobs):
    """Return the result of each of the single-output `jobs`. They share a model, which is bisected if it fails."""
    if len(jobs) == 1:
        return [runtime_process(jobs[0])]
    model, *others = (compose.add_prefix(onnx.load_from_string(job.model), f"j{i}_") for i, job in enumerate(jobs))
    for other in others:
        model.graph.MergeFrom(other.graph)
    inputs = {f"j{i}_{name}": x for i, job in enumerate(jobs) for name, x in job.inputs.items()}
    job_result = runtime_process(Job(model.SerializeToString(), inputs))
    if job_result.status == "ok":
        return [job_result._replace(outputs=[y]) for y in job_result.outputs]
    middle = len(jobs) // 2
    return run_merged_jobs(runtime_process, jobs[:middle]) + run_merged_jobs(runtime_process, jobs[middle:])


def test_every_type_of_onnx_has_a_name():
    assert set(TYPE_NAMES) == set(onnx.TensorProto.DataType.values())


@pytest.mark.parametrize("name", [*RUNTIMES_WITHOUT_OPTIONS, BACKEND])
def test_every_type_round_trips(runtime, name):
    runtime_process, failures, passed_types = runtime(name), {}, set()
    groups = defaultdict(dict)
    for type_name in TYPES:
        # IREE compiles no 4-bit tensor that ends within a byte.
        for check, job_and_output in make_checks(type_name, name == "iree").items():
            if not any(
                name == runtime_name and check in checks.split() and type_name in types.split()
                for runtime_name, checks, types in RUNTIME_BUGS
            ):
                # IREE takes half a second for each model, and float64 changes its compiler flags.
                is_merged = name == "iree" and type_name != "float64"
                groups[check, VERSIONS.get(type_name) if is_merged else type_name][type_name] = job_and_output
    for (check, _), group in groups.items():
        job_results = run_merged_jobs(runtime_process, [job for job, _ in group.values()])
        for (type_name, (job, expected)), job_result in zip(group.items(), job_results, strict=True):
            actual = [to_array(tensor) for tensor in job_result.outputs]
            if [(a.dtype, a.tolist()) for a in actual] == [(expected.dtype, expected.tolist())]:
                passed_types.update([type_name] if job.inputs else [])
            elif job_result.status != "unsupported":
                failures[type_name, check] = job_result.detail or actual
    assert failures == {}
    assert passed_types >= set(f"{COMMON_TYPES} {REQUIRED_TYPES.get(name, '')}".split())


@pytest.mark.parametrize("type_name", ["int4", "uint4", "float4e2m1"])
@pytest.mark.parametrize("shape", [(), (0,), (1,), (2, 3)])
def test_tvm_takes_packed_types_of_any_shape(runtime, type_name, shape):
    dtype = helper.tensor_dtype_to_np_dtype(TYPES[type_name])
    x = np.resize([1, 2, 3, 4, 6], shape).astype(dtype)
    job_result = runtime("tvm")(make_job(helper.make_node("Identity", ["x"], ["y"]), {"x": x}, x))
    assert job_result.outputs == [from_array(x)], job_result.detail

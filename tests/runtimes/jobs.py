"""Small jobs for adapters, from ONNX's text syntax."""

import numpy as np
import onnx
import pytest

from onnx_crosscheck import CannotRun
from onnx_crosscheck.process.runtime_process import RuntimeProcess
from onnx_crosscheck.runtimes import BUILT_IN, spec
from onnx_crosscheck.runtimes.adapter import Job
from onnx_crosscheck.runtimes.arrays import from_array, to_array

RUNTIMES_WITHOUT_OPTIONS = [name for name in BUILT_IN if name not in ("ort", "backend", "outputs")]


def make_model(graph, opset=21, ir=10):
    """Serialize `graph`, in ONNX's text syntax, with the versions `opset` and `ir`."""
    local_opset = ', "local": 1' if "local." in graph else ""
    header = f'<ir_version: {ir}, opset_import: ["": {opset}{local_opset}]>'
    return onnx.parser.parse_model(f"{header} {graph}").SerializeToString()


def make_job(graph, opset=21, ir=10, **inputs):
    """Return a job that runs `graph` on the arrays `inputs`."""
    return Job(make_model(graph, opset, ir), {name: from_array(x) for name, x in inputs.items()})


def get_output_values(job_result):
    """Assert that `job_result` succeeded, and return its outputs as lists."""
    assert job_result.status == "ok", job_result.detail
    return [to_array(tensor).tolist() for tensor in job_result.outputs]


def get_start_error(text):
    """Return the error message of the runtime `text`, which must fail to start."""
    with pytest.raises(CannotRun) as exc_info:
        RuntimeProcess(spec.parse_spec(text), 60).start()
    return str(exc_info.value)


def make_floats(*numbers):
    return np.array(numbers, np.float32)


ABS = make_job("g (float[2] x) => (float[2] y) { y = Abs(x) }", x=make_floats(-1, 2))
CONSTANT = make_job("g () => (float[2] y) <float[2] x = {-1, 2}> { y = Abs(x) }")
FLOAT16_OVERFLOW = make_job(
    "g (float16[1] x, float16[1] k) => (float16[1] y) { m = Mul(x, k) y = Div(m, k) }",
    x=np.float16([60000]),
    k=np.float16([4]),
)
UNKNOWN_OPERATOR = make_job("g (float[2] x) => (float[2] y) { y = local.Novel(x) }", x=make_floats(1, 2))
INVALID_RESHAPE = make_job(
    "g (float[2] x, int64[1] s) => (float[N] y) { y = Reshape(x, s) }", x=make_floats(1, 2), s=np.int64([3])
)

"""Each runtime's repro.py matches its adapter, and neither leaves files behind."""

import contextlib
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnx_cases.graph.extraction import Sample
from onnx_crosscheck import load
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.process.runtime_process import RuntimeProcess
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.arrays import from_array
from onnx_crosscheck.shrink import script
from onnx_crosscheck.shrink.failure import Failure
from onnx_crosscheck.shrink.flaky import Trigger
from runtimes.jobs import make_job

BFLOAT16 = "bfloat16", ml_dtypes.bfloat16
# For each runtime, the output types that are most likely to be converted incorrectly.
TYPES = [
    ("ort-web", "float16", np.float16),
    ("opencv", *BFLOAT16),
    ("tvm", *BFLOAT16),
    ("tvm", "float4e2m1", ml_dtypes.float4_e2m1fn),
    ("tvm", "int4", ml_dtypes.int4),
    ("tinygrad", *BFLOAT16),
    ("iree", "uint8", np.uint8),
]


@pytest.mark.parametrize(("name", "type_name", "dtype"), TYPES)
def test_the_script_and_the_adapter_return_the_same_outputs(runtime, name, type_name, dtype, tmp_path, monkeypatch):
    runtime(name)
    home, directory = tmp_path / "home", tmp_path / "case"
    (directory / "test_data_set_0").mkdir(parents=True)
    home.mkdir()
    for variable in "HOME", "USERPROFILE", "XDG_CACHE_HOME", "TMPDIR", "TEMP", "TMP":
        monkeypatch.setenv(variable, str(home))
    x, expected = np.array([[-2, 3]]).astype(dtype), np.array([[-2], [4]]).astype(dtype)
    graph = f"g ({type_name}[1,2] x) => ({type_name}[2,1] y) {{ y = Transpose(x) }}"
    if "4" in type_name:
        # TVM compiles no other operator for a 4-bit type.
        x, graph = (x.T.copy(), f"g ({type_name}[2,1] x) => ({type_name}[2,1] y) {{ y = Identity(x) }}")
    job = make_job(graph, opset=23, ir=11, x=x)
    (directory / "model.onnx").write_bytes(job.model)
    for file, array in ("input_0.pb", x), ("output_0.pb", expected):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), directory / "test_data_set_0" / file)
    with contextlib.closing(RuntimeProcess(spec.parse_spec(name), 120)) as runtime_process:
        adapter_info, job_result = runtime_process.start(), runtime_process(job)
    assert job_result.outputs == [from_array(x.reshape(2, 1))]
    assert all("==" in pin or "@" in pin for pin in adapter_info.requirements) and adapter_info.requirements
    (case,) = load(directory)
    sample = Sample(onnx.load_from_string(job.model), case.inputs)
    failure = Failure(sample, JobResult("ok", "", job_result.outputs), case.outputs)
    (directory / "repro.py").write_text(
        script.render_script(spec.parse_spec(name), adapter_info, failure, {}, 120, Trigger(), is_production=True)
    )

    process = subprocess.run([sys.executable, directory / "repro.py"], capture_output=True, text=True)

    assert "FAILURE (mismatch) in 'y': element [1, 0]: actual 3" in process.stderr
    assert os.listdir(home) == []

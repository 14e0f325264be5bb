"""The notes that adapters return for a full model."""

import numpy as np

from runtimes.jobs import make_job

DYNAMIC_RESHAPE = make_job(
    """g (float[n, 2] x) => (float[n, 2] y) <int64[1] a = {0}, int64[1] b = {1}, int64[1] c = {2}> {
        s = Shape(x) n = Slice(s, a, b) z = Concat<axis = 0>(n, c)
        r = Reshape(x, z) y = Abs(r) }""",
    x=np.ones((3, 2), np.float32),
)


def test_webgpu_lists_the_nodes_that_fall_back_to_the_cpu(runtime):
    runtime_process = runtime("ort-webgpu")
    assert runtime_process(DYNAMIC_RESHAPE).status == "unsupported"
    (note,) = runtime_process(DYNAMIC_RESHAPE._replace(is_whole=True)).notes
    assert note.startswith("nodes fell back to the CPU") and "Slice" in note


def test_openvino_notes_the_actual_precision(runtime):
    matmul_job = make_job("g (float[8, 8] x) => (float[8, 8] y) { y = MatMul(x, x) }", x=np.eye(8, dtype="f"))
    assert not runtime("openvino")(matmul_job).notes
    assert runtime("openvino:INFERENCE_PRECISION_HINT=bf16")(matmul_job).notes in (
        ["computed float32 in bfloat16"],
        ["computed in float32, though bf16 was requested"],
    )

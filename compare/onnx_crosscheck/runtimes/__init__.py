"""The runtime registry. Importing it imports no runtime."""

from __future__ import annotations

BUILT_IN = {
    "ort-cpu": "onnx_crosscheck.runtimes.ort.cpu:Cpu",
    "ort-cuda": "onnx_crosscheck.runtimes.ort.cuda:Cuda",
    "ort-tensorrt": "onnx_crosscheck.runtimes.ort.cuda:TensorRt",
    "ort-webgpu": "onnx_crosscheck.runtimes.ort.providers:WebGpu",
    "ort-web": "onnx_crosscheck.runtimes.ort.web:Web",
    "ort": "onnx_crosscheck.runtimes.ort.providers:Provider",
    "oracle": "onnx_crosscheck.runtimes.oracle:Oracle",
    "reference": "onnx_crosscheck.runtimes.reference:Reference",
    "openvino": "onnx_crosscheck.runtimes.openvino:OpenVino",
    "tract": "onnx_crosscheck.runtimes.tract:Tract",
    "opencv": "onnx_crosscheck.runtimes.opencv:OpenCv",
    "tvm": "onnx_crosscheck.runtimes.tvm:Tvm",
    "tinygrad": "onnx_crosscheck.runtimes.tinygrad:Tinygrad",
    "iree": "onnx_crosscheck.runtimes.iree:Iree",
    "backend": "onnx_crosscheck.runtimes.backend:Backend",
    "outputs": "onnx_crosscheck.runtimes.recorded_outputs:Outputs",
}
ENTRY_POINT_GROUP = "onnx_crosscheck.runtimes"


def find_installed_runtimes() -> dict[str, str]:
    """Map each runtime name, entry points included, to its adapter as `module:class`."""
    from importlib.metadata import entry_points

    return BUILT_IN | {
        entry_point.name: entry_point.value
        for entry_point in entry_points(group=ENTRY_POINT_GROUP)
        if entry_point.name not in BUILT_IN
    }

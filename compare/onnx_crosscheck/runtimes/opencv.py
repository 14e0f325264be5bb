"""OpenCV's DNN module, on its own engine and the CPU. It always optimises."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from onnx_crosscheck.runtimes.adapter import (
    ALWAYS,
    Adapter,
    Answer,
    Job,
    Tensor,
    ThreadPolicy,
    Unsupported,
    find_distributions,
    make_missing_error,
    pin_requirements,
)
from onnx_crosscheck.runtimes.error_classification import classify_error_message, normalize_message
from onnx_crosscheck.runtimes.graph_summary import TYPE_NAMES, GraphSummary
from onnx_crosscheck.runtimes.placement import FOLDED_NOTE

_REQUIREMENTS = "opencv-python-headless>=5.1", "onnx"
try:
    import cv2
    import onnx

    from onnx_crosscheck.runtimes import arrays
except ImportError as error:
    raise make_missing_error(error, *_REQUIREMENTS) from None

_ONNX_TYPES = {
    "32F": 1, "8U": 2, "8S": 3, "16U": 4, "16S": 5, "32S": 6, "64S": 7, "Bool": 9, "16F": 10,
    "64F": 11, "32U": 12, "64U": 13, "16BF": 16, "8F": 17, "8FNUZ": 18,
}  # fmt: skip
# The types that the Python binding returns as float32.
_WIDENED_TYPES = frozenset([16, 17, 18])
_NARROW_TYPES = _WIDENED_TYPES | {10}
_NOT_LOADED = "the model cannot be loaded"
# The message of a layer's assertion that its input type has a kernel.
_TYPE_CHECK = re.compile(r"'(?:\S+ == CV_\w+(?: \|\| )?)+' where '.*' is \d+ \(CV_(\w+)C1\)")


class _Session(NamedTuple):
    net: Any
    load_errors: list[tuple[int, str]]


class OpenCv(Adapter):
    """The adapter for `cv2.dnn`."""

    fork_safe = True
    outline_if = ALWAYS
    repro_template = "opencv.py.jinja"
    thread_policy: ThreadPolicy

    def __init__(self, threads: str = "") -> None:
        self.thread_policy = ThreadPolicy(threads)
        if not hasattr(cv2.dnn, "ENGINE_OPENCV"):
            raise make_missing_error(f"OpenCV {cv2.__version__} is too old", *_REQUIREMENTS)
        # No thread pool may start before a job does, since this process may fork.
        cv2.setNumThreads(1)
        cv2.ocl.setUseOpenCL(False)
        # The importer suppresses the error that explains a load failure.
        self._errors: list[tuple[int, str]] = []
        cv2.redirectError(lambda code, _, text, *location: self._errors.append((code, text)))

    def describe(self) -> dict[str, str]:
        return {"version": f"opencv {cv2.__version__}", "device": "CPU"}

    def requirements(self) -> list[str]:
        # Four distributions provide `cv2`.
        return pin_requirements(*find_distributions("cv2")[:1])

    def load(self, job: Job) -> _Session:
        assert job.outline
        self._errors.clear()
        cv2.setNumThreads(self.thread_policy.get_count(job))
        try:
            return _Session(_load_net(job), [*self._errors])
        except cv2.error as error:
            raise self._classify_error(error, job.outline) from None

    def run_session(self, session: _Session, job: Job) -> Answer:
        assert job.outline
        net, self._errors[:] = session
        names = job.outline.outputs
        # The thread count belongs to the process, so another session may have changed it.
        cv2.setNumThreads(self.thread_policy.get_count(job))
        try:
            results = _set_inputs(net, job).forward(names)
            if not job.outline.types.isdisjoint(_WIDENED_TYPES):
                depths = _get_output_depths(_set_inputs(_load_net(job), job), names)
                results = list(map(_restore_type, results, depths))
        except cv2.error as error:
            raise self._classify_error(error, job.outline) from None
        outputs = [arrays.from_array(result) for result in results]
        is_folded = job.outline.get_constant_tested_nodes() and not net.getLayerNames()
        return Answer(outputs, notes=[FOLDED_NOTE] if is_folded else _make_widening_notes(net, names, outputs))

    def _classify_error(self, error: Exception, summary: GraphSummary) -> Exception:
        code, text = self._errors[-1] if self._errors else (0, str(error))
        if _NOT_LOADED in text and "Unsupported operations" not in text:
            code, text = self._errors[0]
        line = normalize_message(re.sub(r"(?m)^>", "", text))
        if code == cv2.Error.StsAssert:
            # An assertion's message, if any, is a string literal in its condition.
            return classify_error_message("assertion failed: " + line.replace('"', ""))
        if code in (cv2.Error.StsNotImplemented, cv2.Error.StsUnsupportedFormat):
            return Unsupported(line)
        type_check = _TYPE_CHECK.fullmatch(line)
        # A type that is absent from the model was introduced by OpenCV, which is an error.
        if type_check and summary.has_type(_ONNX_TYPES.get(type_check[1], 0)):
            return Unsupported(f"the layer takes no {TYPE_NAMES[_ONNX_TYPES[type_check[1]]]} tensors")
        return classify_error_message(line)


def _load_net(job: Job) -> Any:
    net = cv2.dnn.readNetFromONNX(np.frombuffer(job.model, np.uint8), cv2.dnn.ENGINE_OPENCV)
    if net.empty() and not job.inputs:
        # A net reports a load failure only when an input is set.
        net.setInput(np.zeros(1, np.float32))
    # Winograd convolution trades accuracy for speed.
    net.enableWinograd(False)
    return net


def _set_inputs(net: Any, job: Job) -> Any:
    for name, tensor in job.inputs.items():
        # The last axis of an ndarray of rank 3 would be interpreted as image channels.
        net.setInput(cv2.Mat(arrays.to_array(tensor).copy(), wrap_channels=False), name)
    return net


def _get_output_depths(net: Any, names: list[str]) -> list[str]:
    """Return the depths of the outputs `names`. Unlike an ndarray, a UMat keeps its type."""
    results = net.forward(names, [cv2.UMat() for _ in names])
    matches = (re.search(r"CV_(\w+?)C\d", cv2.utils.dumpInputArray(result)) for result in results)
    return [depth[1] if depth else "" for depth in matches]


def _restore_type(array: Any, depth: str) -> Any:
    if _ONNX_TYPES.get(depth) not in _WIDENED_TYPES:
        return array
    return array.astype(onnx.helper.tensor_dtype_to_np_dtype(_ONNX_TYPES[depth]))


def _make_widening_notes(net: Any, names: list[str], outputs: list[Tensor]) -> list[str]:
    """Return a note for each narrow output type that the last layer computed in float32."""
    narrow_types = {name: output.type for name, output in zip(names, outputs) if output.type in _NARROW_TYPES}
    float32_outputs = re.findall(r'"(.*)",? // <Output> CV_32F', net.dump()) if narrow_types else []
    widened_types = {narrow_types[name] for name in float32_outputs if name in narrow_types}
    return [f"computed {TYPE_NAMES[element_type]} in float32" for element_type in sorted(widened_types)]

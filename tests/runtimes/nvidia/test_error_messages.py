"""The classification of messages that the stub libraries do not produce. These always run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_crosscheck.runtimes.adapter import Failed, Unsupported
from onnx_crosscheck.runtimes.ort import errors, nvidia_errors

WRAPPERS = "OP not supported by CUDNN Frontend: ", "Failed to initialize CUDNN Frontend"
NO_PLAN = "CUDNN_FE failure 6: GRAPH_EXECUTION_PLAN_CREATION_FAILED ; expr=graph->check_support(h);"
NO_ENGINE = "CUDNN_FE failure 8: HEURISTIC_QUERY_FAILED"
INSTALL_STATUSES = (
    "INCOMPATIBLE_CUDA_DRIVER",
    "INCOMPATIBLE_CUDART",
    "RUNTIME_PREREQUISITE_MISSING",
    "SUBLIBRARY_UNAVAILABLE",
)
MESSAGES = [
    ("CUDNN failure 9: CUDNN_STATUS_NOT_SUPPORTED", "", Unsupported),
    ("CUDNN failure 3003: CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE", "", Unsupported),
    ("CUDNN failure 3007: CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH", "", Unsupported),
    *((f"CUDNN failure: CUDNN_STATUS_NOT_SUPPORTED_{s}", "", Failed) for s in INSTALL_STATUSES),
    ("CUBLAS failure 15: CUBLAS_STATUS_NOT_SUPPORTED", "", Unsupported),
    ("CUDNN_FE failure 5: GRAPH_NOT_SUPPORTED", "", Unsupported),
    ("CUDNN_FE failure 9: UNSUPPORTED_GRAPH_FORMAT", "", Failed),
    ("CUDNN_FE failure 11: CUDNN_BACKEND_API_FAILED", "", Failed),
    (NO_PLAN, "", Unsupported),
    (NO_PLAN, "No execution plans support the graph.", Unsupported),
    (NO_PLAN, "No execution plans support the graph. CUDNN_STATUS_INTERNAL_ERROR", Failed),
    (NO_ENGINE, "No valid engine configs for Conv_ CUDNN_STATUS_NOT_SUPPORTED", Unsupported),
    (NO_ENGINE, "No valid engine configs for Conv_ cudaErrorIllegalAddress", Failed),
    (NO_ENGINE, "Heuristic query Engine failed.", Failed),
    ("std::bad_alloc", "", Failed),
    ("Unable to load any libcudart.so.* library.", "", Failed),
]


@pytest.mark.parametrize(("message", "cause", "expected_type"), MESSAGES)
@pytest.mark.parametrize("wrapper", ["", *WRAPPERS])
def test_the_inner_error_is_classified(wrapper, message, cause, expected_type):
    suffix = ' with the cudnn frontend json:\n{"nodes": []}' if wrapper else ""
    text = f"[ONNXRuntimeError] : 11 : EP_FAIL : {wrapper} {message}{suffix}"
    assert type(errors.classify_ort_error(RuntimeError(text), cause)) is expected_type


@given(st.sampled_from(MESSAGES), st.sampled_from(WRAPPERS), st.text())
def test_the_frontend_json_is_removed_from_the_detail(entry, wrapper, graph_text):
    wrapped_message = f"{wrapper} {entry[0]} with the cudnn frontend json:\n{graph_text}"
    assert errors.normalize_ort_message(wrapped_message) == errors.normalize_ort_message(entry[0])


@pytest.mark.parametrize("library", ["cuDNN", "cuFFT"])
def test_a_library_that_does_not_load_is_an_error(library):
    text = f"[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : {library} is unavailable for CUDA: error 126"
    assert type(errors.classify_ort_error(RuntimeError(text))) is Failed


def test_the_cause_is_the_last_one_logged():
    log = (
        "2027-01-01 10:00:00 [E:onnxruntime:, f.cc:39 CudaErrString<error_object>] first\n"
        "2027-01-01 10:00:01 [E:onnxruntime:, f.cc:39 CudaErrString<error_object>] second\nline\n"
        "2027-01-01 10:00:02 [E:onnxruntime:, f.cc:111 CudaCall] CUDNN_FE failure 11\n"
    )
    assert nvidia_errors.find_frontend_cause(log) == "second line"

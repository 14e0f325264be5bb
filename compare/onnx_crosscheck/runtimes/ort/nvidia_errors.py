"""Detect the cuDNN and cuBLAS errors, as ONNX Runtime reports them, that mean Unsupported."""

from __future__ import annotations

import re

from onnx_crosscheck.runtimes.error_classification import is_fatal_device_error, mask_names, normalize_message

# ONNX Runtime wraps any exception from building a convolution's execution plan in this text.
FRONTEND_WRAPPER = re.compile(
    r"(OP not supported by|Failed to initialize) CUDNN Frontend:? ?"
    r"|\s*with the cudnn frontend json:.*",
    re.S,
)
FRONTEND_FAILURE = "CUDNN_FE failure"
LIBRARY_UNAVAILABLE = re.compile(r"cannot open shared object|\bcu(DNN|FFT) is unavailable")

_CUDNN_STATUS = re.compile(r"CUDNN_STATUS_(?!SUCCESS)(\w+)")
# The excluded suffixes indicate a missing or incompatible library or driver.
_UNSUPPORTED_STATUS = re.compile(r"NOT_SUPPORTED(?!_INCOMPATIBLE_CUDA|_RUNTIME_PREREQUISITE|_SUBLIBRARY)")
# 15 is CUBLAS_STATUS_NOT_SUPPORTED, whose text differs between releases.
_UNSUPPORTED_CODE = re.compile(r"\bCUBLAS failure 15:|\bCUDNN_FE failure \d+: GRAPH_NOT_SUPPORTED")
# `build_plans` has the second code too, but it also fails if a kernel does not compile.
_NO_ENGINE_CODE = re.compile(
    r"\bCUDNN_FE failure \d+: "
    r"(HEURISTIC_QUERY_FAILED|GRAPH_EXECUTION_PLAN_CREATION_FAILED\b.*\bcheck_support\()"
)
_NO_ENGINE_CAUSE = re.compile(r"No valid engine configs|No execution plans support")
_LOGGED_CAUSE = re.compile(r"CudaErrString[^\]\n]*\] (.*?)(?=\n\S*\d{4}-\d\d-\d\d |\Z)", re.S)


def find_frontend_cause(log: str) -> str:
    """Return the last cuDNN frontend message in `log`, or "". Its exceptions have only a code."""
    causes = _LOGGED_CAUSE.findall(log)
    return normalize_message(causes[-1]) if causes else ""


def is_unsupported(line: str, cause: str) -> bool:
    """Return whether the error `line` and its logged `cause` report only a missing kernel."""
    text = f"{mask_names(line)} {cause}"
    statuses = _CUDNN_STATUS.findall(text)
    if is_fatal_device_error(text) or not all(map(_UNSUPPORTED_STATUS.match, statuses)):
        return False
    if _NO_ENGINE_CODE.search(text):
        return not cause or bool(_NO_ENGINE_CAUSE.search(cause))
    return bool(statuses or _UNSUPPORTED_CODE.search(text))

"""Normalize a runtime's error message, and classify it as a failure or an unsupported feature."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator

from onnx_crosscheck.runtimes.adapter import Failed, Unsupported

_ANSI_COLOR = re.compile(r"\x1b\[[0-9;]*m")
_BACKTRACE = re.compile(r"\n\s*(Stack backtrace|Stacktrace|Traceback).*", re.S)
_SOURCE_LOCATION = re.compile(r"(?:[\w.:~-]*[/\\])*[\w.-]+\.(?:cc|cpp|cu|h|hpp|rs)(?::\d+)+:?")
# After the source location, C++ macros print the signature of the enclosing function.
_CPP_SIGNATURE = re.compile(
    r"\0 [^\0]*?[\w>]\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)(?:::<lambda\([^()]*\)>)*"
    r"(?: const\b)?(?: \[with (?:[^\[\]]|\[[^\[\]]*\])*\])?"
)
# Messages that report a valid model or its data as invalid are excluded: those are errors.
_UNSUPPORTED = re.compile(
    r"\bunsupported\b|\bnot (yet |currently )?(supported|implemented)|(does not|doesn't) support"
    r"|\bonly support|\bsupports? only\b|only .{1,60} (is|are) supported",
    re.I,
)
# A failed driver or library call. The messages of CUDA errors 717, 801 and 803 also match
# _UNSUPPORTED.
_DEVICE_ERROR = re.compile(
    r"\b(CUDA|CUDNN|CUBLAS|CUFFT|CURAND|CUSPARSE|NCCL|HIP|ROCM|MIOPEN)\w* (failure|error|call)"
    r"|\b(cuda|hip)Error[A-Z]|\bVK_ERROR_|\bDXGI_ERROR_DEVICE|\bdevice (is |was )?(lost|removed)",
    re.I,
)
# A device's equivalent of a segmentation fault, after which its context is unusable.
_FATAL_DEVICE_ERROR = re.compile(
    r"illegal (memory access|instruction|address)|misaligned address|unspecified launch failure"
    r"|device-side assert|hardware stack error|invalid program counter|memory access fault"
    r"|\b(cuda|hip)Error(Illegal|Misaligned|LaunchFailure|Assert|InvalidAddressSpace)"
    r"|\bCUDA (failure|error):? (70[02]|71[04-9])\b|_ERROR_(ILLEGAL_|DEVICE_(LOST|HUNG|REMOVED))"
    r"|\bdevice (is |was )?(lost|removed)",
    re.I,
)
# TypeError messages, which indicate a bug in a runtime that is written in Python.
_PYTHON_TYPE_ERROR = re.compile(
    r"not supported between instances|unsupported (operand type|format string)|support item "
)
# Runtimes have no exception type for this.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|bad_alloc|(failed|unable) to allocate|cannot allocate|OUT_OF_\w*MEMORY"
    r"|\bCU\w+_ALLOC(ATION)?_FAILED|\bCUBLAS failure 3:",
    re.I,
)
_QUOTED_NAME = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")""")


@contextlib.contextmanager
def translate_errors(classify: Callable[[Exception], Exception]) -> Iterator[None]:
    """Replace an exception from the runtime by the one that `classify` returns for it."""
    try:
        yield
    except (Failed, Unsupported, MemoryError):
        raise
    except Exception as error:
        raise classify(error) from None


def mask_names(line: str) -> str:
    """Return `line` without its quoted names."""
    return _QUOTED_NAME.sub("", line)


def is_out_of_memory(line: str) -> bool:
    """Return whether the error message `line` reports an allocation failure."""
    return bool(_OUT_OF_MEMORY.search(line))


def classify_error_message(line: str, extra_pattern: str = "") -> Exception:
    """Return Unsupported if `line` matches a common pattern or `extra_pattern`, else Failed."""
    masked_line = _PYTHON_TYPE_ERROR.sub("", mask_names(line))
    is_unsupported = _UNSUPPORTED.search(masked_line) or (extra_pattern and re.search(extra_pattern, masked_line))
    return Unsupported(line) if is_unsupported and not is_device_error(line) else Failed(line)


def is_device_error(line: str) -> bool:
    """Return whether the error message `line` reports a failed driver or library call."""
    return bool(_DEVICE_ERROR.search(mask_names(line))) or is_fatal_device_error(line)


def is_fatal_device_error(line: str) -> bool:
    """Return whether the error message `line` reports an unusable device context."""
    return bool(_FATAL_DEVICE_ERROR.search(mask_names(line)))


def normalize_message(text: str, strip_signatures: bool = False) -> str:
    """Return `text` as one line, without colour codes, backtraces and source locations."""
    text = _SOURCE_LOCATION.sub("\0", _BACKTRACE.sub("", _ANSI_COLOR.sub("", text)))
    if strip_signatures:
        text = _CPP_SIGNATURE.sub("", text)
    return " ".join(text.replace("\0", "").split()).strip(" :;.")

"""Normalize ONNX Runtime's error messages, and classify them as Unsupported or Failed."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator

from onnx_crosscheck.runtimes.adapter import Failed, Unsupported
from onnx_crosscheck.runtimes.error_classification import classify_error_message, is_device_error, normalize_message
from onnx_crosscheck.runtimes.ort import nvidia_errors

_MAX_CAUSE_LENGTH = 400
_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Exception during initialization: "
    r"| ?; GPU=-?\d+ ; hostname=.*? ; line=\d+ "
)
_NODE_PREFIX = re.compile(r"Non-zero status code returned while running (\S+) node\. Name:'(.*?)' Status Message:")
_UNSUPPORTED_MESSAGES = [
    (
        r"Could not find an implementation for (\w+)\((\d+)\) node with name '(.*?)'",
        "no kernel for {0} (version {1}) on these types, at node '{2}'",
    ),
    (
        r"Failed to find kernel for (\w+)\((\d+)\) \(node:'(.*?)'",
        "no kernel for {0} (version {1}) on these types, at node '{2}'",
    ),
    # The message for a missing kernel when a non-CPU provider is registered.
    (r"Provider type for (\w+) node with name '(.*?)' is not set", "no kernel for {0} on these types, at node '{1}'"),
    (
        r"Unsupported model IR version: (\d+), max supported IR version: (\d+)",
        "the model has IR version {0}, and this release reads up to {1}",
    ),
    (
        r"Opset (\d+) is under development.* support for domain (\S*) is till opset (\d+)",
        "the model has opset {0} of {1}, and this release has up to {2}",
    ),
    (
        r"assigned to the default CPU EP, but fallback to CPU EP has been explicitly disabled",
        r"the provider leaves nodes to the CPU, and this release does not report which",
    ),
    (r"(\S+)\(-?\d+\) is not a registered function/op", "no operator {0}"),
    (r"MLDataType for: (\S+) is not currently registered or supported", "no type {0}"),
    (r"No Op registered for (\w+) with domain_version of (\d+)", "no operator {0} in opset {1}"),
    (r"Failed to construct locale with name:([\w.@-]+)", "this system lacks the locale {0}"),
    (r"CPU bfloat16 QMoE requires a shared layout", "no kernel for QMoE of bfloat16 with these weights"),
    (r"QMoE weights_prepacked=0 requires PrePack", "no kernel for QMoE with raw weights that it did not pre-pack"),
    (r"DeformConv\w* Input X must be 4D", "no kernel for DeformConv but with two spatial axes"),
    (
        r"DequantizeLinear with type float8 should have no zero point",
        "no kernel for DequantizeLinear of float8 with a zero point other than 0",
    ),
]


@contextlib.contextmanager
def require_optimized_support(opt: str, run_unoptimized: Callable[[], object]) -> Iterator[None]:
    """Convert Unsupported to Failed if `opt` is not off and `run_unoptimized` succeeds."""
    try:
        yield
    except Unsupported as error:
        is_optimizer_bug = False
        with contextlib.suppress(Exception):
            is_optimizer_bug = opt != "off" and run_unoptimized() is not None
        message = f"the optimised graph is unsupported, though the model is not: {error}"
        raise (Failed(message) if is_optimizer_bug else error) from None


def normalize_ort_message(text: str) -> str:
    """Return the error message `text` as one line, without prefixes and C++ signatures."""
    text = nvidia_errors.FRONTEND_WRAPPER.sub("", text)
    text = _NODE_PREFIX.sub(r"\1 node '\2':", _BOILERPLATE.sub("", text)).replace(" node '':", ":")
    return normalize_message(text, strip_signatures=True)


def classify_ort_error(error: Exception, cause: str = "") -> Exception:
    """Return `error` as Unsupported or Failed, chained to it. `cause` is from the log."""
    classified_error = _classify_message(error, cause)
    classified_error.__context__ = error
    return classified_error


def _classify_message(error: Exception, cause: str) -> Exception:
    text = str(error)
    for pattern, template in _UNSUPPORTED_MESSAGES:
        if match := re.search(pattern, text):
            return Unsupported(template.format(*match.groups()).replace(", at node ''", ""))
    line = normalize_ort_message(text) or type(error).__name__
    detail = f"{line}; {cause[:_MAX_CAUSE_LENGTH]}" if cause else line
    if nvidia_errors.LIBRARY_UNAVAILABLE.search(line):
        return Failed(detail)
    if nvidia_errors.is_unsupported(line, cause):
        return Unsupported(detail)
    if is_device_error(line):
        return Failed(detail)
    return Unsupported(line) if ": NOT_IMPLEMENTED :" in text else classify_error_message(line)

"""Detect the format of a file.

A file with a test extension is invalid if it does not parse, and is skipped only if it parses and
is clearly not a test. The same applies to any other file whose header matches a test format or that
the user named explicitly.
"""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from onnx_cases import parsing
from onnx_cases.detection.layouts import Format
from onnx_cases.errors import InvalidTestError, NotATestError
from onnx_cases.limits import Limits

HEADER_BYTES = 1 << 16
"""How many bytes are read to decide whether a file with another extension is a test."""

_FORMAT_BY_EXTENSION: dict[str, Format] = {".js": "webnn-js", ".onnx": "onnx-model", ".tosa": "tosa-graph"}
_TOSA_TRANSLATE_HINT = "run Arm's `tosa-translate --serialize FILE -o graph.tosa` to convert it"
_CONVERSION_HINTS = {
    ".mlir": f"MLIR; if it is in the TOSA dialect, {_TOSA_TRANSLATE_HINT}",
    ".mlirbc": f"MLIR bytecode; if it is in the TOSA dialect, {_TOSA_TRANSLATE_HINT}",
    ".tflite": "a TFLite network; `tosa-converter-for-tflite` converts it, see docs/tosa.md",
}
_DOCUMENT_EXTENSIONS = (".md", ".py", ".html", ".jsonl", ".rst", ".xml", ".csv")
_TEST_KEYS = re.compile(rb"""(?:tests|blocks|regions)["']?[\s|]*:[\s|]*\[|webnn_conformance_test|expectedOutputs""")
_JSON_HEADER = re.compile(rb"[^\n{]*+[\s|]*+(?:\{|//|/\*)")
# A model starts with its IR version. So does a tensor with a size, but its next field differs.
_MODEL_HEADER = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a]")
_ERROR_RESPONSE_KEYS = {"message", "error", "errors", "status", "code", "detail", "documentation_url"}
# Lower-case keys that identify a JSON file as a fragment of a test, with the error message.
_FRAGMENT_ERRORS = [
    ({"expectedoutputs"}, "contains WebNN cases, but not as an object with a list of `tests`"),
    ({"inputs", "expected"}, "contains WebNN cases, but not as an object with a list of `tests`"),
    ({"operators", "tensors"}, "contains TOSA operators, but not under `blocks` or `regions`"),
    ({"tosa_file"}, "describes a TOSA test, but is not named desc.json"),
    ({"must_refuse", "ruling"}, "describes an exported case, but is not named case.json"),
]


class File(NamedTuple):
    """A test file with its detected format and its content."""

    path: str
    format: Format
    content: bytes
    parsed_json: parsing.PastedDocument | None = None
    """The parsed content, if the file is JSON."""


def is_document(path: str) -> bool:
    """Return whether the extension of `path` is one that tests never have, such as `.md`."""
    return path.endswith(_DOCUMENT_EXTENSIONS)


def has_test_signature(content: bytes) -> bool:
    """Return whether `content` has the binary signature or the JSON keys of a test."""
    return bool(_detect_binary_format(content) or _TEST_KEYS.search(content))


def detect_format(path: str, is_explicit: bool, limits: Limits) -> File:
    """Read the file at `path` within `limits` and detect its format.

    `is_explicit` means that the user named the file. Raises NotATestError for a file to skip, and
    InvalidTestError for one that may be a corrupt test.
    """
    extension = os.path.splitext(path)[1].lower()
    is_hidden = os.path.basename(path).startswith(".")
    has_extension = (extension == ".json" or extension in _FORMAT_BY_EXTENSION) and not is_hidden
    if extension in _CONVERSION_HINTS and not os.path.isdir(path):
        raise NotATestError(_CONVERSION_HINTS[extension])
    if not (is_explicit or has_extension):
        _check_header(path, is_hidden)
    content = parsing.read_bytes(path, limits)
    if not content or content.isspace():
        raise InvalidTestError(f"{path}: the file is empty")
    if detected_format := _FORMAT_BY_EXTENSION.get(extension) or _detect_binary_format(content):
        return File(path, detected_format, content)
    parsed_json = parsing.parse_pasted(content, path, limits)
    return File(path, _detect_json_format(path, parsed_json.document), content, parsed_json)


def _check_header(path: str, is_hidden: bool) -> None:
    """Raise unless the header of `path`, which has no test extension, matches a test format."""
    if os.path.isdir(path):
        raise NotATestError("a hidden directory")
    if is_document(path):
        raise NotATestError("not a test's extension")
    if not (os.path.exists(path) or is_hidden):
        raise InvalidTestError(f"{path}: a broken symbolic link, whose target may have contained tests")
    if not os.path.isfile(path):
        raise NotATestError("not a regular file")
    if re.search(r"output_\d+\.pb$", path):
        raise InvalidTestError(f"{path}: contains the output of an ONNX test, but no model is beside it")
    with open(path, "rb") as file:
        header = file.read(HEADER_BYTES)
    if not (_detect_binary_format(header) or (_JSON_HEADER.match(header) and _TEST_KEYS.search(header))):
        raise NotATestError("not a test's extension")


def _detect_binary_format(content: bytes) -> Format | None:
    if content[4:8] == b"TOSA":
        return "tosa-graph"
    return "onnx-model" if _MODEL_HEADER.match(content) else None


def _detect_json_format(path: str, document: Any) -> Format:
    if not (document and isinstance(document, dict | list)):
        raise InvalidTestError(f"{path}: contains only {document!r:.40}, where a test was expected")
    keys = set(document) if isinstance(document, dict) else set()
    if "tests" in keys and _has_cases(document):
        return "webnn-json"
    if keys & {"blocks", "regions"} and _is_graph(document):
        return "tosa-graph"
    for object_keys in _iter_object_keys(document):
        for marker_keys, message in _FRAGMENT_ERRORS:
            if marker_keys <= object_keys:
                raise InvalidTestError(f"{path}: {message}")
    if keys and keys <= _ERROR_RESPONSE_KEYS:
        raise InvalidTestError(f"{path}: contains a server's error message, where a test was expected")
    if keys and keys <= {"rtol", "atol"}:
        raise InvalidTestError(f"{path}: contains a tolerance, but is not the data.json of an ONNX test")
    if is_tensor(document):
        if not os.path.lexists(os.path.join(os.path.dirname(path), "desc.json")):
            raise InvalidTestError(f"{path}: contains a test's tensor, but no desc.json is beside it")
        raise NotATestError("a tensor that desc.json does not name")
    raise NotATestError("JSON with no test in it")


def is_tensor(document: Any) -> bool:
    """Return whether `document` is the JSON equivalent of a TOSA test's `.npy` file."""
    return isinstance(document, dict) and document.keys() == {"type", "data"}


def _has_cases(document: Any) -> bool:
    tests = document["tests"]
    if len(document) == 1 or tests == []:
        return True
    cases = tests if isinstance(tests, list) else []
    return any(isinstance(c, dict) and c.keys() & {"graph", "inputs", "expected"} for c in cases)


def _is_graph(document: Any) -> bool:
    return any(keys & {"operators", "tensors", "_major"} for keys in _iter_object_keys(document))


def _iter_object_keys(document: Any) -> Iterator[set[str]]:
    """Yield the lower-case keys of each object in `document`."""
    queue = [document]
    for value in queue:
        if isinstance(value, dict):
            yield {key.lower() for key in value}
        items = value.values() if isinstance(value, dict) else value
        queue += (item for item in items if isinstance(item, dict | list))

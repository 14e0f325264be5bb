"""List the cases in a WebNN test file, without converting them."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnx_cases import parsing
from onnx_cases.case import LazyCase
from onnx_cases.detection.formats import File
from onnx_cases.errors import InvalidTestError, NotATestError
from onnx_cases.limits import ConversionOptions
from onnx_cases.webnn import per_operator, tables

_REGISTRATION_CALL = re.compile(r"webnn_conformance_test\s*\(")
_GRAPH_TABLE = re.compile(r"""expectedOutputs['"]?\s*:""")
_HARNESS_DEFINITION = re.compile(r"function\s+webnn_conformance_test\b|webnn_conformance_test\s*=[^=]")
_COMMENTS = re.compile(r"""(?m:^\s*//.*)|/\*(?s:.*?)\*/|['"]use strict['"];?""")
_TEST_CALL = re.compile(r"(?:test|Test|validate)\w*\(")
_PROMISE_TEST_CALL = re.compile(r"\bpromise_test\s*\(")
_VALIDATION_IMPORT = re.compile(r"^//\s*META:\s*script=\S*utils_validation\.js", re.MULTILINE)
_JSON_RUNNER_CALL = re.compile(r"(?:testWebNNOperation|runWebNNConformanceTests)\w*\(")


def read_json(file: File, options: ConversionOptions) -> Iterator[LazyCase]:
    """Yield a case for each of the `tests` in `file`: a graph table or a per-operator case."""
    assert file.parsed_json
    path, (document, path_line) = file.path, file.parsed_json
    tests = document.get("tests") if isinstance(document, dict) else None
    if not isinstance(tests, list):
        raise InvalidTestError(f"{path}: expected an object with a list of `tests`")
    for key in document.keys() & {"options", "tolerance"}:
        raise InvalidTestError(f"{path}: `{key}` belongs in a case, not beside `tests`")
    names = [_get_case_name(test, number) for number, test in enumerate(tests, 1)]
    operators: list[str | None] = []
    index_type = per_operator.infer_index_type(tests)
    for index, (name, test) in enumerate(zip(names, tests, strict=True)):
        if isinstance(test, dict) and "graph" in test:
            convert = functools.partial(tables.convert_test, test, options)
        else:
            operators = operators or per_operator.infer_operators(path_line or path, names)
            convert = functools.partial(per_operator.convert_test, test, operators[index], index_type, options)
        yield LazyCase(name, convert)


def read_script(file: File, options: ConversionOptions) -> Iterator[LazyCase]:
    """Yield the cases of the conformance script `file`. Other scripts are only parsed."""
    from onnx_cases.webnn.script import Script

    path, source = file.path, parsing.decode_utf8(file.content, file.path)
    if reason := _get_skip_reason(path, source):
        raise NotATestError(reason)
    script = Script(path, source, options)
    for index, name in enumerate(script.list_names()):
        convert = functools.partial(script.convert_test, index)
        yield LazyCase(_get_case_name({"name": name}, index + 1), convert)


def _get_skip_reason(path: str, source: str) -> str | None:
    """Return why the script is skipped, or None if `source` has graph tables.

    Raises InvalidTestError if it may be corrupt.
    """
    from onnx_cases.webnn.script import check_syntax

    is_harness = _HARNESS_DEFINITION.search(source)
    if not is_harness and _REGISTRATION_CALL.search(source):
        return None
    directory_name = Path(path).absolute().parent.name
    if directory_name == "validation_tests" or (
        directory_name != "conformance_tests" and _VALIDATION_IMPORT.search(source)
    ):
        return "a validation test, which tests a browser and not a runtime"
    if not is_harness and _GRAPH_TABLE.search(source) and not _PROMISE_TEST_CALL.search(source):
        return None
    check_syntax(path, source)
    code = _COMMENTS.sub("", source).strip()
    is_test = path.endswith((".any.js", ".window.js"))
    if is_test and _JSON_RUNNER_CALL.search(code):
        return "a script that runs JSON files of resources/test_data, which are read themselves"
    if is_test and _TEST_CALL.search(code):
        return "an imperative script, which tests a browser and not a runtime"
    if path.endswith(".any.js") or not code:
        raise InvalidTestError(f"{path}: the script registers no test; is it truncated?")
    return "the suite's harness" if is_harness else "a script with no graph table"


def _get_case_name(test: Any, number: int) -> str:
    name = test.get("name") if isinstance(test, dict) else None
    return name if isinstance(name, str) and name else f"case {number}"

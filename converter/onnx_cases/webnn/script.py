"""`*.https.any.js` files, evaluated in QuickJS, which has no file or network access."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import quickjs

from onnx_cases import dtypes, parsing
from onnx_cases.case import AccuracyRule, Case
from onnx_cases.dtypes import DType
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.limits import ConversionOptions
from onnx_cases.webnn import graph, required, tables, tolerances
from onnx_cases.webnn.graph import Call

# The timeout in seconds for evaluating a file, and for reading each of its tables.
SCRIPT_TIMEOUT = 5
# Shorter, because a non-terminating tolerance function times out in every case of the file.
TOLERANCE_TIMEOUT = 0.5
MAX_MEMORY_MB = 256

_META_SCRIPT = re.compile(r"^//\s*META:\s*script=(\S+)", re.MULTILINE)
_HARNESS_DECLARATION = re.compile(r"\b(const|let|var|function)(\s+)(webnn_conformance_test|buildAndExecuteGraph)\b")


class Script:
    """One evaluated file. Its tables stay in the engine until a case is converted."""

    def __init__(self, path: str, source: str, options: ConversionOptions) -> None:
        self._path, self._options = path, options
        self._engine = quickjs.Context()
        self._engine.set_memory_limit(MAX_MEMORY_MB << 20)
        self._engine.eval(Path(__file__).with_name("harness.js").read_text("utf-8"))
        self._is_legacy = False
        resources = _find_resources(path)
        self._requirements = required.read_table(resources, options.limits)
        for helper in _list_helper_scripts(resources, source):
            code = parsing.decode_utf8(parsing.read_bytes(helper, options.limits), helper)
            self._is_legacy |= "buildGraphAndCompute" in code and "intermediateOperands" not in code
            # Rename upstream's functions that register and run a test, in favour of harness.js's.
            code = _HARNESS_DECLARATION.sub(r"\1\2upstream_\3", code)
            self._evaluate(code, helper, SCRIPT_TIMEOUT)
        self._evaluate(source, path, SCRIPT_TIMEOUT)

    def list_names(self) -> list[Any]:
        """Return the names of the registered tests. Raises UnconvertibleError if there are none."""
        names: list[Any] = self._evaluate_json("crosscheck.getNames()", self._path, SCRIPT_TIMEOUT)
        if not names:
            raise UnconvertibleError(f"{self._path}: registers no table with webnn_conformance_test")
        return names

    def convert_test(self, index: int, case: Case) -> None:
        """Populate `case` from the registered test at `index`."""
        table = self._evaluate_json(f"crosscheck.getTable({index})", self._path, SCRIPT_TIMEOUT)
        tolerance = functools.partial(self._compute_tolerance, index)
        tables.convert_test(table, self._options, case, tolerance, self._is_legacy, self._requirements)

    def _compute_tolerance(self, index: int, calls: Sequence[Call], dtype: DType) -> AccuracyRule:
        operands = {
            name: {"dataType": value.dtype.name, "shape": value.shape}
            for call in calls
            for name, value in call.results.items()
        }
        location = "the tolerance function"
        expression = f"crosscheck.getTolerance({index}, {json.dumps(operands)})"
        result = self._evaluate_json(expression, location, TOLERANCE_TIMEOUT)
        spec = graph.validate_json(result, tolerances.ToleranceSpec, location)
        rule = tolerances.resolve_tolerance(spec, tolerances.get_table_rule)(calls, dtype)
        if dtypes.is_float(dtype) and self._checks_signed_zero(index):
            return AccuracyRule(rule.mode, rule.params | {"signed_zero": True})
        return rule

    def _checks_signed_zero(self, index: int) -> bool:
        """Return whether the script's own checks for test `index` reject a negated zero."""
        location, timeout = "the function that runs the graph", TOLERANCE_TIMEOUT
        if not self._evaluate(f"crosscheck.probeSignedZeros({index})", location, timeout, with_line_number=False):
            return False
        with contextlib.suppress(quickjs.JSException):
            while self._engine.execute_pending_job():
                pass
        return bool(self._evaluate("crosscheck.didRejectNegatedZeros()", location, timeout, with_line_number=False))

    def _evaluate_json(self, code: str, location: str, timeout: float) -> Any:
        return parsing.parse_json(
            self._evaluate(code, location, timeout, with_line_number=False), location, self._options.limits
        )

    def _evaluate(self, code: str, location: str, timeout: float, with_line_number: bool = True) -> Any:
        self._engine.set_time_limit(timeout)
        try:
            return self._engine.eval(code)
        except (quickjs.JSException, ValueError, MemoryError) as error:
            message, _, stack = str(error).partition("\n")
        if "interrupted" in message:
            message = f"the script exceeded the timeout of {timeout} s"
        elif "out of memory" in message or message in ("", "null"):
            message = f"the script needs more than the limit of {MAX_MEMORY_MB} MB"
        raise _make_script_error(message, stack if with_line_number else "", location)


def check_syntax(path: str, source: str) -> None:
    """Raise InvalidTestError unless `source` parses as a script or a module. It is not run."""
    engine = quickjs.Context()
    engine.set_memory_limit(MAX_MEMORY_MB << 20)
    syntax_errors = []
    for compile_and_run in engine.eval, engine.module:
        try:
            compile_and_run("throw 0;" + re.sub(r"\A#!", "//", source).replace("\0", "\1"))
        except quickjs.JSException as error:
            if not str(error).startswith("SyntaxError"):
                return
            syntax_errors.append(str(error))
    if len(syntax_errors) == 2:
        message, _, stack = syntax_errors[0].partition("\n")
        raise _make_script_error(message, stack, path)


def _make_script_error(message: str, stack: str, location: str) -> InvalidTestError:
    # Only the outermost frame is certain to be in this file.
    frames = re.findall(r"<input>(:\d+)", stack)
    return InvalidTestError(f"{location}{frames[-1] if frames else ''}: {message}")


def _find_resources(path: str) -> str:
    directory = os.path.dirname(os.path.abspath(path))
    candidates = [os.path.join(base, "resources") for base in (os.path.dirname(directory), directory)]
    resources = next((p for p in candidates if os.path.isfile(os.path.join(p, "utils.js"))), None)
    if resources is None:
        raise InvalidTestError(
            f"{path}: its tolerances need the suite's utils.js, which is missing; "
            f"put the one of the same commit at {os.path.join(candidates[0], 'utils.js')}"
        )
    return resources


def _list_helper_scripts(resources: str, source: str) -> list[str]:
    """Return the scripts in `resources` that the META lines of `source` name, utils.js first."""
    names = ["utils.js"]
    for script_url in _META_SCRIPT.findall(source):
        if match := re.fullmatch(r"(?:\.\.?/|/webnn/)?resources/(.+)", script_url):
            names.append(match[1])
    return [parsing.resolve_contained_path(resources, name) for name in dict.fromkeys(names)]

"""Convert a TOSA test directory or standalone graph: parse, validate, lower, add outputs."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator

from onnx_cases import parsing
from onnx_cases.case import Case, ExpectedOutput, LazyCase, Ruling
from onnx_cases.detection.formats import File
from onnx_cases.detection.layouts import get_test_name
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.graph.validation import get_checker_error
from onnx_cases.limits import ConversionOptions
from onnx_cases.lowering.builder import Builder
from onnx_cases.tosa import arity_faults, block_scaling, expected_outputs, preconditions, rules, scopes
from onnx_cases.tosa.case_directory import CaseDirectory, list_data_files
from onnx_cases.tosa.graph import CONSTANT_OPS, DTYPES, Graph
from onnx_cases.tosa.lower import lower_graph
from onnx_cases.tosa.parse import parse_graph
from onnx_cases.tosa.rules.signatures import bind_operator

_ERROR_LABEL = "ERRORIF"


def read_directory(path: str, options: ConversionOptions, root: str = "") -> Iterator[LazyCase]:
    """Yield the test at `path`. Its files may be anywhere under `root`, the user's argument."""
    yield LazyCase(get_test_name(path), functools.partial(_convert_directory, path, root, options))


def read_graph(file: File, options: ConversionOptions) -> Iterator[LazyCase]:
    """Yield the case of the standalone graph in `file`."""
    *directories, _ = re.split(r"[/\\]+", (file.parsed_json and file.parsed_json.path) or "")
    name = directories[-1] if directories and directories[-1].strip(".") else get_test_name(file.path)
    yield LazyCase(name, functools.partial(_convert_graph, file.path, file.content, options))


def _convert_directory(path: str, root: str, options: ConversionOptions, case: Case) -> None:
    directory = CaseDirectory(path, options.limits, root)
    expected_failure = directory.descriptor.expected_failure
    case.must_reject = _ERROR_LABEL in case.name if expected_failure is None else expected_failure
    content = parsing.read_bytes(directory.graph_path, options.limits)
    graph = parse_graph(directory.graph_path, content, options.limits)
    _set_case_metadata(case, graph)
    graph = scopes.resolve_scopes(graph)
    violation, data = rules.find_violation(graph), None
    # The values of lazy constants can violate a rule too, so validate again with them.
    if not violation and _find_lazy_constants(graph):
        data = directory.read_inputs(graph, graph.main.inputs)
        _fill_constants(graph, data)
        violation = rules.find_violation(graph)
    if _apply_rejection(case, graph, violation, options):
        return
    data = data or directory.read_inputs(graph, graph.main.inputs)
    _build_model(case, block_scaling.split_block_scaled(graph), data, options)
    expected_outputs.load_expected_outputs(case, directory, graph, content, data)


def _convert_graph(path: str, content: bytes, options: ConversionOptions, case: Case) -> None:
    case.must_reject = _ERROR_LABEL in case.name
    graph = parse_graph(path, content, options.limits)
    _set_case_metadata(case, graph)
    graph = scopes.resolve_scopes(graph)
    directory, name = os.path.split(path)
    if name in ("test.json", "test.tosa") and (unused := list_data_files(directory or ".", options.limits)):
        raise InvalidTestError(f"{path}: its data ({unused[0]}) is in the same directory, but desc.json is missing")
    violation = rules.find_violation(graph)
    if case.must_reject and not violation and (missing := _find_missing_zero_points(graph)):
        raise UnconvertibleError(
            f"it must be rejected, and the error may be in the zero point {missing[0]!r}, "
            "whose value is not in the graph: run the test's directory"
        )
    if _apply_rejection(case, graph, violation, options):
        return
    graph = block_scaling.split_block_scaled(graph)
    constants = [graph.main.tensors[name].data for name in graph.main.outputs]
    _build_seeded_model(case, graph, options)
    for expected, values in zip(case.outputs, constants, strict=True):
        expected.values = values


def _set_case_metadata(case: Case, graph: Graph) -> None:
    blocks = [graph.main, *graph.blocks.values()]
    names = list(dict.fromkeys(operator.op for block in blocks for operator in block.operators))
    case.operators = [name for name in names if name not in CONSTANT_OPS] or names
    main_operator = next((op for op in graph.main.operators if op.op in case.operators), None)
    if main_operator:
        # The first input of these is a condition, which does not indicate the data type.
        start = 1 if main_operator.op in ("SELECT", "COND_IF") else 0
        operands = main_operator.inputs[start:] + main_operator.outputs + graph.main.outputs
        tensor = next(filter(None, map(graph.main.tensors.get, operands)), None)
        case.dtype = DTYPES[tensor.type].name if tensor else ""


def _apply_rejection(
    case: Case, graph: Graph, violation: rules.RuleViolationError | None, options: ConversionOptions
) -> bool:
    """Set `case.ruling` and return True if there is a `violation` or the test expects one."""
    if violation is None:
        if case.must_reject:
            case.ruling = Ruling("accepted", "it must be rejected, but it violates no ERROR_IF rule")
        return case.must_reject
    if not case.must_reject:
        raise InvalidTestError(f"the graph violates {violation}")
    case.ruling = Ruling("rejected", str(violation))
    # The verdict applies even if the error cannot be injected into an ONNX model.
    with contextlib.suppress(InvalidTestError, UnconvertibleError):
        _build_invalid_model(case, graph, options)
    return True


def _build_invalid_model(case: Case, graph: Graph, options: ConversionOptions) -> None:
    repaired = arity_faults.repair_arity(graph)
    if repaired is None:
        return
    fixed_case = Case(case.id, case.name, case.source, case.suite)
    _build_seeded_model(fixed_case, block_scaling.split_block_scaled(repaired), options)
    assert fixed_case.model is not None
    if invalid_model := arity_faults.inject_arity_error(fixed_case.model, graph):
        case.model, case.inputs, case.outputs = (invalid_model, fixed_case.inputs, fixed_case.outputs)
        if get_checker_error(invalid_model):
            case.repaired = fixed_case.model


def _build_seeded_model(case: Case, graph: Graph, options: ConversionOptions) -> None:
    data = preconditions.sample_valid_inputs(graph, case.name)
    _fill_constants(graph, data)
    _build_model(case, graph, data, options)


def _build_model(case: Case, graph: Graph, data: dict[str, Array], options: ConversionOptions) -> None:
    inputs = {name: data[name] for name in graph.main.inputs}
    case.violated_precondition = preconditions.find_violation(graph, inputs)
    builder = Builder(options)
    lowered = lower_graph(graph, builder, inputs)
    case.model = builder.serialize_model(name=case.name, source=case.source)
    case.inputs = lowered.inputs
    case.outputs = [ExpectedOutput(name, value.dtype, value.shape, None) for name, value in lowered.outputs]


def _find_lazy_constants(graph: Graph) -> set[str]:
    """Return the names of the constants that are listed as inputs, as in a lazy test."""
    main = graph.main
    constants = {name for op in main.operators if op.op in CONSTANT_OPS for name in op.outputs}
    return constants.intersection(main.inputs)


def _find_missing_zero_points(graph: Graph) -> list[str]:
    """List the lazy zero points without data. No other lazy data can violate an ERROR_IF."""
    main, lazy = graph.main, _find_lazy_constants(graph)
    return [
        tensor.name
        for operator in main.operators
        for name, tensor in bind_operator(graph, main, operator, {}).arguments.items()
        if name.endswith("_zp") and tensor.name in lazy and tensor.data is None
    ]


def _fill_constants(graph: Graph, data: dict[str, Array]) -> None:
    lazy = _find_lazy_constants(graph)
    for name in lazy:
        tensor = graph.main.tensors[name]
        tensor.data, *scales = (data[part.name] for part in tensor.list_parts())
        tensor.scale_data = scales[0] if scales else None
    graph.main.inputs = [name for name in graph.main.inputs if name not in lazy]

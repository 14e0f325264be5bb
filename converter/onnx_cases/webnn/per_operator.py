"""The JSON files, one per operator, in which upstream kept its cases until July 2024."""

import os
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from onnx_cases.case import Case
from onnx_cases.dtypes import Shape
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.limits import ConversionOptions, Limits
from onnx_cases.webnn import graph, lower, ops, tolerances
from onnx_cases.webnn.graph import Graph, Index, Operation, Size, Tensor

# A case is named like "depthwise conv2d float32 4D input": the operator comes before the type.
_DATA_TYPE = re.compile(r"\b(?:float|u?int)\d+\b")


class _Operand(msgspec.Struct, forbid_unknown_fields=True):
    data: Any
    type: str
    shape: list[Size] = []
    name: str | None = None
    constant: bool = False

    def to_tensor(self, location: str, limits: Limits) -> Tensor:
        return graph.make_tensor(self.data, self.type, self.shape, self.constant, location, limits)


class _Test(msgspec.Struct):
    inputs: dict[str, _Operand] | list[_Operand]
    expected: _Operand | list[_Operand]
    options: dict[str, Any] = {}
    tolerance: tolerances.ToleranceSpec | None = None


def infer_operators(path: str, names: Sequence[str]) -> list[str | None]:
    """Return the operator of each case, from the file name in `path` or else from `names`."""
    stem = os.path.basename(path.replace("\\", "/")).partition(".")[0]
    if file_operator := ops.find_operator(stem):
        return [file_operator] * len(names)
    operators = [_find_operator_in_name(name) for name in names]
    distinct_operators = set(operators) - {None}
    return [name or next(iter(distinct_operators)) for name in operators] if len(distinct_operators) == 1 else operators


def _find_operator_in_name(case_name: str) -> str | None:
    """Return the operator that `case_name` mentions, even if it has no lowering."""
    prefix, *suffix = _DATA_TYPE.split(case_name, maxsplit=1)
    words: list[str] = re.findall(r"\w+", prefix)
    for position, word in enumerate(words):
        operator = ops.find_operator(word)
        if operator and (operator != "constant" or position == 0):
            return operator
    return words[0] if suffix and len(words) == 1 else None


def infer_index_type(tests: Sequence[Any]) -> str | None:
    """Return the default output type of argMin and argMax: the majority type in `tests`, or None.

    It changed from int64 to int32 in July 2024, and nothing else in a file indicates its date.
    """
    counts = {"int32": 0, "int64": 0}
    for test in tests:
        match test:
            case {"options": {"outputDataType": _}}:
                pass
            case {"expected": {"type": "int32" | "int64" as name}}:
                counts[name] += 1
    return None if counts["int32"] == counts["int64"] else max(counts, key=counts.__getitem__)


def convert_test(
    test: Any, operator: str | None, index_type: str | None, conversion_options: ConversionOptions, case: Case
) -> None:
    """Populate `case` from `test`, a call of `operator`. `index_type` is for argMin and argMax."""
    case.operators = [operator] if operator else []
    parsed_test = graph.validate_json(test, _Test, "the case")
    if operator is None:
        raise UnconvertibleError(
            "neither the file's name nor the case's names a known WebNN operator; "
            "name the file after it, such as reduce_sum.json"
        )
    lowering, limits = ops.LOWERINGS[operator], conversion_options.limits

    is_list = isinstance(parsed_test.inputs, list)
    operands = (
        _index_by_name(parsed_test.inputs, "input") if isinstance(parsed_test.inputs, list) else parsed_test.inputs
    )
    inputs = {name: x.to_tensor(f"input {name!r}", limits) for name, x in operands.items()}
    arguments: list[tuple[str, Any]]
    arguments = [("inputs", list(inputs))] if is_list else [(name, name) for name in inputs]
    # Arguments that are not operands are keys of the case, named as in the specification.
    remaining_parameters = lowering.positional[len(arguments) :]
    arguments += [(parameter.key, test[parameter.key]) for parameter in remaining_parameters if parameter.key in test]

    known_keys = ("name", *_Test.__struct_fields__, *(parameter.key for parameter in remaining_parameters))
    graph.reject_unknown_keys(test, known_keys, lowering.options)

    options = dict(parsed_test.options)
    if operator in ("argMin", "argMax") and (index_type := index_type or infer_index_type([test])):
        options.setdefault("outputDataType", index_type)
    for key, value in options.items():
        if lowering.is_operand_option(key) and inputs:
            if isinstance(value, int | float):
                value = {"data": value, "type": next(iter(operands.values())).type}
            options[key] = name = f"options.{key}"
            if name in inputs:
                raise InvalidTestError(f"input {name!r} has the name of an option")
            inputs[name] = graph.validate_json(value, _Operand, name).to_tensor(name, limits)
            inputs[name].is_constant = True

    outputs = _index_by_name(
        parsed_test.expected if isinstance(parsed_test.expected, list) else [parsed_test.expected], "output"
    )
    expected = {name: x.to_tensor(f"output {name!r}", limits) for name, x in outputs.items()}
    operation = Operation(operator, arguments, options, list(expected))
    if inputs:
        _upgrade_early_2023_call(operation, next(iter(inputs.values())).shape)
    tolerance = tolerances.resolve_tolerance(parsed_test.tolerance, tolerances.get_operator_file_rule)
    lower.populate_case(case, Graph(inputs, [operation], expected), tolerance, conversion_options)


def _upgrade_early_2023_call(operation: Operation, shape: Shape) -> None:
    """Until spring 2023 some axes could be negative, and slice was more like ONNX's."""

    def normalize_index(index: Any, size: int) -> Any:
        return index + size if isinstance(index, int) and -size <= index < 0 else index

    options, rank = operation.options, len(shape)
    if operation.name == "split" and "axis" in options:
        options["axis"] = normalize_index(options["axis"], rank)
    if operation.name.startswith(("reduce", "slice")) and isinstance(options.get("axes"), list):
        options["axes"] = [normalize_index(axis, rank) for axis in options["axes"]]
    match operation.name, operation.arguments:
        case "slice", [operand, ("starts", list(starts)), ("sizes", list(sizes))]:
            axes = graph.validate_json(options.pop("axes", list(range(rank))), list[Index], "axes")
            if not len(set(axes) & set(range(rank))) == len(axes) == len(starts) == len(sizes):
                raise InvalidTestError("slice: starts and sizes must have one item per axis")
            offsets, lengths = [0] * rank, list(shape)
            for axis, start, size in zip(axes, starts, sizes, strict=True):
                offsets[axis] = normalize_index(graph.validate_json(start, int, "starts"), shape[axis])
                lengths[axis] = shape[axis] - offsets[axis] if size == -1 else size
            operation.arguments = [operand, ("starts", offsets), ("sizes", lengths)]


def _index_by_name(operands: Sequence[_Operand], role: str) -> dict[str, _Operand]:
    operands_by_name = {
        operand.name or (f"{role}{index}" if index else role): operand for index, operand in enumerate(operands)
    }
    if len(operands_by_name) < max(len(operands), 1):
        raise InvalidTestError(f"the {role}s must be one or more tensors with different names")
    return operands_by_name

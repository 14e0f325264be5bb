"""Read the expected outputs of a test directory, and the accuracy rule of each."""

import dataclasses
import os
from typing import Any, NamedTuple

import numpy as np

from onnx_cases import dtypes, literals
from onnx_cases.case import AccuracyRule, Case, ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits
from onnx_cases.tosa import compliance, datafile
from onnx_cases.tosa.case_directory import CaseDirectory, strip_extension
from onnx_cases.tosa.graph import DTYPES, Graph, Tensor

# Arm's runner includes its module name, which differs by release, in result file names.
_RUNNERS = ("tosa_tools.runner", "runner")
# The tolerance of Arm's checker for a float output whose test specifies no rule.
_DEFAULT_FLOAT_RULE = AccuracyRule("atol", {"value": 1e-3})


class _OutputFiles(NamedTuple):
    tensor: Tensor
    entry: dict[str, Any] | None
    needs_bounds: bool
    value_paths: list[str]
    bound_paths: list[str]


def load_expected_outputs(
    case: Case, directory: CaseDirectory, graph: Graph, content: bytes, data: dict[str, Array]
) -> None:
    """Set `case.outputs` from `directory`. `data` has every input, including lazy constants."""
    names = graph.main.outputs[: len(graph.main.outputs) - len(graph.state_outputs)]
    if mismatched := set(directory.descriptor.ofm_name) ^ set(names):
        raise InvalidTestError(f"{directory.desc_path}: ofm_name and the graph disagree about {min(mismatched)!r}")
    outputs = [part for name in names for part in _locate_output(directory, graph.main.tensors[name])]
    if any(o.entry and not (o.value_paths and (o.bound_paths or not o.needs_bounds)) for o in outputs):
        outputs = _compute_missing_results(case, directory, graph, content, data, outputs)
    for output in outputs:
        if not output.value_paths and (unused := _list_unused_files(directory, outputs)):
            raise InvalidTestError(
                f"{directory.desc_path}: {output.tensor.name!r} has no expected values, but "
                f"{unused[0]} is unused; list that file in expected_result_file, or remove it"
            )
    for index, output in enumerate(outputs):
        if output.value_paths:
            case.outputs[index] = _read_output(case, case.outputs[index], output, directory.limits)
    _rename_scales(case, outputs, directory.desc_path)


def _rename_scales(case: Case, outputs: list[_OutputFiles], location: str) -> None:
    """Translate each rule's `scale_tensor_name` from the TOSA name to the ONNX output name."""
    names = {old.tensor.name: new.name for old, new in zip(outputs, case.outputs, strict=False)}
    for expected in case.outputs:
        if (scale := expected.rule.params.get("scale_tensor_name")) is not None:
            if scale not in names:
                raise InvalidTestError(f"{location}: scale_tensor_name is {scale!r}, which is not an output")
            expected.rule = AccuracyRule("tosa", expected.rule.params | {"scale_tensor_name": names[scale]})


def _list_unused_files(directory: CaseDirectory, outputs: list[_OutputFiles]) -> list[str]:
    used = {os.path.basename(path) for output in outputs for path in output.value_paths}
    return [name for name in directory.list_unused_data() if name not in used]


def _locate_output(directory: CaseDirectory, tensor: Tensor) -> list[_OutputFiles]:
    """Locate the result files of `tensor`. A block-scaled tensor has two outputs."""
    ofm_file = directory.map_files("ofm_name", "ofm_file").get(tensor.name, f"{tensor.name}.npy")
    result_file = directory.map_files("ofm_name", "expected_result_file").get(tensor.name, "")
    pairs = zip(tensor.list_part_files(ofm_file), tensor.list_part_files(result_file), strict=True)
    return [_locate_part(directory, part, file, result_file and other) for (part, file), (_, other) in pairs]


def _locate_part(directory: CaseDirectory, tensor: Tensor, ofm_file: str, result_file: str) -> _OutputFiles:
    """Locate the result files of `tensor`. `result_file` is its `expected_result_file`, or ""."""
    config = directory.descriptor.meta.compliance
    entry = config.tensors.get(tensor.name) if config else None
    needs_bounds = False
    value_paths: list[str] = []
    bound_paths: list[str] = []
    if config:
        context = f"{directory.desc_path}, compliance of {tensor.name!r}"
        needs_bounds = compliance.parse_mode(entry or {}, DTYPES[tensor.type], context).needs_bounds
        parent, name = os.path.split(ofm_file)
        for runner in _RUNNERS:
            file = f"{strip_extension(name)}.{runner}.tosa_refmodel_compliance_sut_run.npy"
            value_paths = value_paths or directory.find_data_files(os.path.join(parent, file))
            if needs_bounds and not bound_paths:
                bound_paths = directory.find_data_files(os.path.join(parent, f"bounds_{file}"))
    if result_file:
        value_paths += directory.find_data_files(result_file)
        if not value_paths:
            raise InvalidTestError(f"{os.path.join(directory.path, result_file)}: no such file, and no .json copy")
    return _OutputFiles(tensor, entry, needs_bounds, value_paths or directory.find_framework_result(), bound_paths)


def _compute_missing_results(
    case: Case,
    directory: CaseDirectory,
    graph: Graph,
    content: bytes,
    data: dict[str, Array],
    outputs: list[_OutputFiles],
) -> list[_OutputFiles]:
    from onnx_cases.tosa import reference_model

    # An unpredictable result has no expected value, and its data may crash the reference model.
    if case.violated_precondition:
        return []
    tensors, descriptor = graph.main.tensors, directory.descriptor
    inputs = [tensors[name] for name in dict.fromkeys(descriptor.ifm_name)]
    declared = [tensors[name] for name in dict.fromkeys(descriptor.ofm_name)]
    needs_bounds = any(output.needs_bounds for output in outputs)
    operators = {op.op for block in graph.blocks.values() for op in block.operators}
    results = reference_model.compute_results(
        directory.graph_path, content, inputs, data, declared, needs_bounds, directory.limits, operators
    )
    if results.require_failure:
        case.violated_precondition = f"Arm's reference model reports: {results.require_failure}"
        return []
    completed = []
    for output in outputs:
        values, bounds = results.files[output.tensor.name]
        completed.append(
            output._replace(value_paths=output.value_paths or [values], bound_paths=output.bound_paths or [bounds])
        )
    return completed


def _read_output(case: Case, declared: ExpectedOutput, output: _OutputFiles, limits: Limits) -> ExpectedOutput:
    tensor = output.tensor
    values = datafile.read_tensor(output.value_paths, tensor, limits)
    expected = dataclasses.replace(declared, shape=values.shape, values=values, rule=AccuracyRule())
    if output.needs_bounds and output.bound_paths:
        expected.bounds = datafile.read_tensor(output.bound_paths, tensor, limits)
        if expected.bounds.size != values.size and values.shape == tensor.shape:
            raise InvalidTestError(f"{output.bound_paths[0]}: the bounds do not have shape {list(tensor.shape)}")

    entry, shape = output.entry or {}, list(tensor.shape)
    file_type = entry.get("data_type", tensor.type)
    file_shape = entry.get("shape", shape) if values.shape == tensor.shape else list(values.shape)
    if tensor.type == "SHAPE" and file_shape == [] and values.shape == (0,):
        # Arm's generator writes the shape of an empty SHAPE value as [].
        file_shape = [0]
    if file_type != tensor.type or not datafile.can_represent(values.dtype, tensor.type):
        expected.dtype = values.dtype if file_type == tensor.type else DTYPES.get(str(file_type), dtypes.FLOAT64)
        file_type = values.dtype.name if file_type == tensor.type else file_type
        reason = f"has expected values of type {file_type}, but the graph declares {tensor.type}"
    elif file_shape != shape:
        reason = f"has expected values of shape {file_shape}, but the graph declares {shape}"
    elif range_error := datafile.describe_out_of_range(values, tensor.type):
        reason = f"has expected values that its type cannot represent: {range_error}"
    else:
        return _attach_rule(expected, values, output.entry)
    case.expected_output_error = case.expected_output_error or f"{tensor.name!r} {reason}"
    return expected


def _attach_rule(expected: ExpectedOutput, values: Array, entry: dict[str, Any] | None) -> ExpectedOutput:
    is_float = dtypes.is_float(expected.dtype)
    if entry is None:
        expected.rule = _DEFAULT_FLOAT_RULE if is_float else AccuracyRule()
    elif is_float or entry["mode"] != "EXACT" or dtypes.is_float(values.dtype):
        expected.rule = AccuracyRule("tosa", entry)
    if values.dtype != expected.dtype:
        narrow = literals.round_to(values, expected.dtype)
        with np.errstate(all="ignore"):
            if np.array_equal(narrow.astype(values.dtype), values, equal_nan=is_float):
                expected.values = narrow
    return expected

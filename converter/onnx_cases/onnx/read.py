"""Readers for directories in ONNX's backend-test layout and for standalone models."""

import functools
import math
import os
import re
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
import onnx

from onnx_cases import dtypes, parsing
from onnx_cases.case import AccuracyRule, Case, ExpectedOutput, LazyCase
from onnx_cases.detection import layouts
from onnx_cases.detection.formats import File
from onnx_cases.detection.layouts import get_test_name
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError
from onnx_cases.graph import traversal, validation
from onnx_cases.graph.printer import find_type_mismatch
from onnx_cases.limits import ConversionOptions, Limits
from onnx_cases.onnx import containers, export
from onnx_cases.onnx.data_sets import DataSetSequence
from onnx_cases.oracle.ops import RANDOM_OPERATORS

# A single node this small has no buffer to reuse and too little work to partition among threads.
_MAX_LEAN_BYTES = 1024


class _Tolerance(msgspec.Struct):
    """`data.json`, with the defaults of ONNX's test runner."""

    rtol: export.Bound = 1e-3
    atol: export.Bound = 1e-7


def read_directory(directory: str, options: ConversionOptions) -> Iterator[LazyCase]:
    """Yield a case for each data set in `directory`, or the one case of an export."""
    entries, limits = list(os.scandir(directory)), options.limits
    names = [entry.name for entry in entries]
    if "case.json" in names:
        record = export.read_record(directory, limits)
        yield LazyCase(record.name, functools.partial(export.populate_case, directory, record, limits))
        return
    data_sets = sorted((name for name in names if name.startswith(layouts.DATA_SET_PREFIX)), key=lambda n: (len(n), n))
    for misplaced_name in layouts.find_misplaced_data(entries):
        raise InvalidTestError(
            f"{os.path.join(directory, misplaced_name)}: test data must be input_N.pb and "
            f"output_N.pb, in a directory named {layouts.DATA_SET_PREFIX}N"
        )
    if not data_sets or "repaired.pb" in names:
        raise InvalidTestError(f"{directory}: an exported case whose case.json is missing")
    tolerance_path = parsing.resolve_contained_path(directory, "data.json") if "data.json" in names else None
    tolerance, model = (_read_tolerance(tolerance_path, limits), layouts.find_model_name(names) or "model.onnx")
    readers = (
        functools.partial(_populate_from_data_set, directory, model, name, tolerance, options) for name in data_sets
    )
    yield from DataSetSequence([LazyCase(get_test_name(directory), reader) for reader in readers]).make_entries()


def _read_tolerance(path: str | None, limits: Limits) -> _Tolerance:
    if path is None:
        return _Tolerance()
    document = parsing.read_json(path, limits)
    tolerance = parsing.convert_document(document, _Tolerance, path)
    parsing.reject_unknown_keys(document, _Tolerance.__struct_fields__, path)
    return tolerance


def read_model(file: File, options: ConversionOptions) -> Iterator[LazyCase]:
    """Yield the case for the model in `file`, with any data files in the same directory."""
    yield LazyCase(get_test_name(file.path), functools.partial(_populate_from_model, file, options))


def _populate_from_model(file: File, options: ConversionOptions, case: Case) -> None:
    directory, name = os.path.split(file.path)
    directory, prefix = directory or ".", f"{os.path.splitext(name)[0]}_"
    names = [n.removeprefix(prefix) for n in os.listdir(directory) if n.startswith(prefix)]
    if not any(map(layouts.ONNX_DATA_FILE.fullmatch, names)):
        # Imported lazily: tests with expected outputs do not need the oracle, which is slow to
        # import.
        from onnx_cases.model_analysis import standalone

        standalone.populate_case(case, file.path, file.content, options)
        return
    limits = options.limits
    model = _load_model(case, file.path, limits, file.content)
    # ONNX's `light/NAME.onnx` has its tolerance in `real/`, under the name that follows `light_`.
    tolerance_path = os.path.join(directory, os.pardir, "real", f"test_{prefix[6:-1]}", "data.json")
    has_tolerance = prefix.startswith("light_") and os.path.isfile(tolerance_path)
    tolerance = _read_tolerance(tolerance_path if has_tolerance else None, limits)
    _read_data(case, model, directory, prefix, names, tolerance, limits)


def _load_model(case: Case, path: str, limits: Limits, content: bytes | None = None) -> onnx.ModelProto:
    model, case.model = validation.read_model(path, limits, content)
    validation.set_case_metadata(case, model, path)
    validation.check_model(case.model, path, has_external_data=case.file is not None)
    return model


def _populate_from_data_set(
    directory: str, model_name: str, data_set: str, tolerance: _Tolerance, options: ConversionOptions, case: Case
) -> None:
    path, limits = parsing.resolve_contained_path(directory, model_name), options.limits
    names = os.listdir(parsing.resolve_contained_path(directory, data_set))
    if names and all(re.fullmatch(r"input_\d+\.pb", name) for name in names):
        from onnx_cases.model_analysis import standalone

        standalone.populate_case(
            case, path, parsing.read_bytes(path, limits), options, os.path.join(directory, data_set)
        )
    else:
        _read_data(case, _load_model(case, path, limits), directory, f"{data_set}/", names, tolerance, limits)


def _make_ramp_input(value: onnx.ValueInfoProto) -> Array:
    """Return the input that ONNX's runner synthesizes for a test that has only output files."""
    shape = validation.get_declared_shape(value, dynamic_size=1)
    return (np.arange(math.prod(shape)) / math.prod(shape)).astype(np.float32).reshape(shape)


def _read_data(
    case: Case,
    model: onnx.ModelProto,
    directory: str,
    prefix: str,
    names: list[str],
    tolerance: _Tolerance,
    limits: Limits,
) -> None:
    """Read the data of `case` from the files in `directory` named `prefix` plus one of `names`."""
    flattener, files = (containers.Flattener(model), list(filter(layouts.ONNX_DATA_FILE.fullmatch, names)))
    declared_values = {"input": validation.get_required_inputs(model), "output": list(model.graph.output)}
    for kind, add_value in ("input", flattener.pack_input), ("output", flattener.unpack_output):
        count = sum(name.startswith(kind) for name in files)
        if kind == "input" and not count and not prefix.endswith("/"):
            flattener.inputs.update((value.name, _make_ramp_input(value)) for value in declared_values[kind])
            continue
        if count != len(declared_values[kind]):
            raise InvalidTestError(
                f"{os.path.join(directory, prefix)}{kind}_N.pb: {count} {kind} files "
                f"for the model's {len(declared_values[kind])} {kind}s"
            )
        for i, value in enumerate(declared_values[kind]):
            path = parsing.resolve_contained_path(directory, f"{prefix}{kind}_{i}.pb")
            add_value(value.name, value.type, containers.read_value(path, value.type, limits))
    if not all(value.type.HasField("tensor_type") for values in declared_values.values() for value in values):
        flattener.rewrite_graph()
        case.model = model.SerializeToString()
    case.inputs = flattener.inputs
    validation.check_inputs(model, case.inputs, directory)
    tensors = *case.inputs.values(), *(array for _, array in flattener.outputs)
    byte_count = len(case.model or b"") + sum(array.nbytes for array in tensors)
    case.is_production = len(model.graph.node) > 1 or byte_count > _MAX_LEAN_BYTES
    if _has_random_node(model, case.inputs):
        # The stored outputs are one random sample, so the oracle supplies the expected outputs.
        case.outputs = validation.get_declared_outputs(model)
        return
    vectorized_names = {name for node in model.graph.node if node.op_type == "DictVectorizer" for name in node.output}
    for value, (name, array) in zip(model.graph.output, flattener.outputs, strict=True):
        # ONNX's runner allows bfloat16 two units in the last place.
        rtol = max(tolerance.rtol, 2**-6) if array.dtype == dtypes.BFLOAT16 else tolerance.rtol
        rule = AccuracyRule("allclose", {"rtol": rtol, "atol": tolerance.atol})
        case.expected_output_error = case.expected_output_error or find_type_mismatch(value, array)
        # ONNX's text gives DictVectorizer the shape [n], which is compared as [1, n].
        values = array[None] if array.ndim == 1 and name in vectorized_names else array
        case.outputs.append(ExpectedOutput(name, values.dtype, values.shape, values, rule))


def _has_random_node(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> bool:
    graphs = [model.graph, *(onnx.GraphProto(node=function.node) for function in model.functions)]
    nodes = [node for graph in graphs for node in traversal.iter_nodes(graph)]

    def is_nonzero(name: str) -> bool:
        """Return whether `name` is an input or a constant with a nonzero element."""
        if name in inputs:
            return bool(inputs[name].any())
        constants = (a.t for n in nodes if n.op_type == "Constant" and name in n.output for a in n.attribute)
        tensors = *(tensor for tensor in model.graph.initializer if tensor.name == name), *constants
        return any(
            any((*tensor.raw_data, *tensor.int32_data, *tensor.float_data, *tensor.double_data)) for tensor in tensors
        )

    def is_random(node: onnx.NodeProto) -> bool:
        if node.op_type == "Dropout":
            return len(node.input) == 3 and all(map(is_nonzero, reversed(node.input[1:])))
        return node.op_type in RANDOM_OPERATORS

    return any(map(is_random, nodes))

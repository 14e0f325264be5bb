"""Write a Case as a directory in ONNX's backend-test layout plus `case.json`, and read it back."""

import contextlib
import errno
import glob
import hashlib
import math
import os
import re
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Struct
from onnx import TensorProto, numpy_helper

from onnx_cases import dtypes, parsing
from onnx_cases.case import AccuracyRule, Case, ExpectedOutput, InputSet, Level, NormBound, Ruling
from onnx_cases.detection.layouts import DATA_SET_PREFIX
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError
from onnx_cases.graph import external_data, validation
from onnx_cases.limits import Limits
from onnx_cases.literals import round_to

FORMAT = 2
"""The newest format. A case is still written in format 1, unless its rule needs format 2."""
FIRST_DATA_SET = "test_data_set_0"
EARLIER_INPUTS_PREFIX = "earlier_inputs_"
# The doc_string of each exported output_N.pb, which distinguishes it from a plain ONNX test's.
EXPECTED_OUTPUT_MARKER = "documented output"
# Separate directories, because a test runner expects every model in a directory to load.
GROUP_DIRECTORIES = ("cases", "must-refuse", "no-model")
_EXPORT_FILE_PATTERNS = (
    "model.onnx",
    "repaired.pb",
    "config.txt",
    external_data.DATA_FILE_NAME,
    "reference_*.pb",
    "bounds_*.pb",
    "free_*.pb",
    f"{DATA_SET_PREFIX}[0-9]*/*.pb",
    f"{EARLIER_INPUTS_PREFIX}[0-9]*/*.pb",
)

type Bound = Annotated[float, msgspec.Meta(ge=0, le=1e308)]
"""A finite tolerance. NaN would let every value pass."""
_PARAMS_BY_MODE = {"exact": set(), "ulp": {"value"}, "atol": {"value"}, "allclose": {"rtol", "atol"}}


class _OutputRecord(Struct, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    type: int
    shape: list[int]
    rule: AccuracyRule
    documented: bool = True
    reference: bool = False
    """The rule needs the wider values in `reference_N.pb`. `output_N.pb` holds them rounded."""
    bounds: bool = False
    free: bool = False
    norm: tuple[Bound, Bound | None] | None = None
    source: str = ""


class _CaseRecord(Struct, omit_defaults=True):
    """`case.json`."""

    format: int
    id: str
    name: str
    source: str
    suite: str
    operators: list[str]
    dtype: str
    must_refuse: bool
    ruling: Ruling | None
    wrong_answer: str | None
    broken_precondition: str | None
    model: bool
    repaired: bool
    inputs: list[str]
    outputs: list[_OutputRecord]
    unsupported: str | None = None
    level: Level = ""
    production: bool = False
    """`Case.is_production`. A standalone model is one even without it."""
    input_set_count: Annotated[int, msgspec.Meta(ge=1)] = 1
    """Set N is in `test_data_set_N`."""
    later_outputs: list[list[_OutputRecord]] = []
    """The outputs of each input set after the first. Empty for a standalone model."""
    earlier_input_count: Annotated[int, msgspec.Meta(ge=0)] = 0
    """The session first runs `earlier_inputs_N`, for each N below this."""


def make_directory_name(case_id: str) -> str:
    """Return a directory name that is valid on any file system and unique to `case_id`."""
    digest = hashlib.sha256(case_id.encode(errors="replace")).hexdigest()[:10]
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', case_id).strip('_')[-100:]}_{digest}"


def write_case(case: Case, root: str) -> str:
    """Write `case` under `root`, replacing an earlier export of it, and return its directory."""
    name = make_directory_name(case.id)
    for group in GROUP_DIRECTORIES:
        _remove_export(os.path.join(root, group, name))
    group = "no-model" if case.model is None else "must-refuse" if case.ruling else "cases"
    return write_directory(case, os.path.join(root, group, name))


def _remove_export(directory: str) -> None:
    if not os.path.lexists(directory):
        return
    if os.path.islink(directory) or (os.listdir(directory) and "case.json" not in os.listdir(directory)):
        raise FileExistsError(errno.EEXIST, f"{directory} already exists, and is not an export")
    for pattern in (*_EXPORT_FILE_PATTERNS, "case.json"):
        for name in glob.glob(pattern, root_dir=directory):
            os.remove(os.path.join(directory, name))
    prefixes = DATA_SET_PREFIX, EARLIER_INPUTS_PREFIX
    data_sets = [name for prefix in prefixes for name in glob.glob(f"{prefix}[0-9]*", root_dir=directory)]
    for path in *(os.path.join(directory, name) for name in data_sets), directory:
        with contextlib.suppress(OSError):
            os.rmdir(path)


def write_directory(case: Case, directory: str) -> str:
    """Write the files of `case` into `directory`, and return `directory`."""
    has_model = case.model is not None
    outputs = case.outputs if has_model else []
    later_outputs = [] if case.is_standalone else [later for _, later in case.input_sets[1:]]
    version = FORMAT if any(y.is_from_oracle or "signed_zero" in y.rule.params for y in outputs) else 1
    record = _CaseRecord(
        version, case.id, case.name, case.source, case.suite, case.operators, case.dtype,
        case.must_reject, case.ruling, case.expected_output_error, case.violated_precondition,
        has_model, case.repaired is not None, list(case.inputs) if has_model else [],
        [_make_output_record(output) for output in outputs], case.unsupported, case.level,
        production=case.is_production, input_set_count=len(case.input_sets),
        later_outputs=[list(map(_make_output_record, later)) for later in later_outputs],
        earlier_input_count=len(case.earlier_inputs),
    )  # fmt: skip

    def write_file(name: str, content: bytes) -> None:
        with open(os.path.join(directory, name), "wb") as file:
            file.write(content)

    def write_array(name: str, array: Array, tensor_name: str) -> None:
        tensor = numpy_helper.from_array(array, tensor_name)
        if "/output_" in name:
            tensor.doc_string = EXPECTED_OUTPUT_MARKER
        write_file(name, tensor.SerializeToString())

    os.makedirs(os.path.join(directory, FIRST_DATA_SET) if has_model else directory, exist_ok=True)
    # Write this first. Without it, an unfinished export would be read as a plain ONNX test.
    write_file("case.json", msgspec.json.format(msgspec.json.encode(record)) + b"\n")
    if case.model is None:
        return directory
    write_file(
        "model.onnx", external_data.save_data(case.model, case.file.path, directory) if case.file else case.model
    )
    if case.repaired is not None:
        write_file("repaired.pb", case.repaired)
    all_inputs = [*case.earlier_inputs, *(inputs for inputs, _ in case.input_sets)]
    for data_set, inputs in zip(list_input_directories(case), all_inputs, strict=True):
        os.makedirs(os.path.join(directory, data_set), exist_ok=True)
        for i, (name, array) in enumerate(inputs.items()):
            write_array(f"{data_set}/input_{i}.pb", array, name)
    for set_index, set_outputs in enumerate([outputs, *later_outputs]):
        for i, output in enumerate(set_outputs):
            values_file, suffix = _get_output_file_names(set_index, i)
            if output.values is not None:
                write_array(values_file, _round_to_output_type(output, output.values), output.name)
                if output.values.dtype != output.dtype:
                    write_array(f"reference_{suffix}", output.values, output.name)
            if output.bounds is not None:
                write_array(f"bounds_{suffix}", output.bounds, output.name)
            if output.undefined_flags is not None:
                write_array(f"free_{suffix}", output.undefined_flags, output.name)
    tolerances = {_get_runner_tolerance(output) for output in outputs if output.values is not None}
    if len(tolerances) == 1 and (tolerance := tolerances.pop()):
        lines = "per_sample_tolerance: {!r}\nrelative_per_sample_tolerance: {!r}\n"
        write_file("config.txt", lines.format(*map(float, tolerance)).encode())
    return directory


def list_input_directories(case: Case) -> list[str]:
    """Return the directory of each input set in an export of `case`, in the order in which they run."""
    earlier_names = [f"{EARLIER_INPUTS_PREFIX}{index}" for index in range(len(case.earlier_inputs))]
    return earlier_names + [f"{DATA_SET_PREFIX}{index}" for index in range(len(case.input_sets))]


def _get_output_file_names(set_index: int, output_index: int) -> tuple[str, str]:
    """Return the file of an output's values, and the suffix of the files of its tolerance."""
    suffix = f"{output_index}_set_{set_index}.pb" if set_index else f"{output_index}.pb"
    return f"{DATA_SET_PREFIX}{set_index}/output_{output_index}.pb", suffix


def _make_output_record(output: ExpectedOutput) -> _OutputRecord:
    return _OutputRecord(
        output.name,
        dtypes.to_onnx(output.dtype),
        [int(size) for size in output.shape],
        output.rule,
        documented=output.values is not None,
        reference=output.values is not None and output.values.dtype != output.dtype,
        bounds=output.bounds is not None,
        free=output.undefined_flags is not None,
        norm=output.norm,
        source=output.source,
    )


def _round_to_output_type(output: ExpectedOutput, values: Array) -> Array:
    rounded = round_to(values, output.dtype)
    return rounded.reshape(output.shape) if rounded.size == np.prod(output.shape) else rounded


def _get_runner_tolerance(output: ExpectedOutput) -> tuple[float, float] | None:
    """Return the rule of `output` as onnx_test_runner's (atol, rtol), if it has that form."""
    mode, params = output.rule.mode, output.rule.params
    if params.get("signed_zero"):
        return None
    if mode == "allclose":
        return params["atol"], params["rtol"]
    if mode == "atol":
        return params["value"], 0
    is_exact = mode == "exact" or params.get("value") == 0 or params.get("mode") == "EXACT"
    return (0, 0) if is_exact else None


def read_record(directory: str, limits: Limits) -> _CaseRecord:
    """Parse and validate the `case.json` in `directory`."""
    path = parsing.resolve_contained_path(directory, "case.json")
    document = parsing.read_json(path, limits)
    version = document.get("format", FORMAT) if isinstance(document, dict) else FORMAT
    if version not in (1, FORMAT):
        raise InvalidTestError(f"{path}: format {version!r:.20} is not known; is it from a newer release?")
    return parsing.convert_document(document, _CaseRecord, path)


def populate_case(directory: str, record: _CaseRecord, limits: Limits, case: Case) -> None:
    """Populate `case` from the export in `directory`, which `record` describes."""
    case.suite, case.operators, case.dtype = record.suite, record.operators, record.dtype
    case.must_reject, case.ruling, case.level = record.must_refuse, record.ruling, record.level
    case.expected_output_error, case.violated_precondition = (record.wrong_answer, record.broken_precondition)
    if not record.model:
        case.unsupported = record.unsupported
        if not (record.ruling or record.unsupported):
            raise InvalidTestError(f"{directory}: case.json has neither a model nor a ruling")
        return

    model, case.model = validation.read_model(path := parsing.resolve_contained_path(directory, "model.onnx"), limits)
    if record.suite == "onnx":
        validation.set_weight_metadata(case, model, path)
    if record.repaired:
        case.repaired = validation.read_model(parsing.resolve_contained_path(directory, "repaired.pb"), limits)[1]

    def read_inputs(data_set: str) -> dict[str, Array]:
        return {
            name: _read_array(directory, f"{data_set}/input_{i}.pb", limits) for i, name in enumerate(record.inputs)
        }

    input_sets = list(map(read_inputs, _list_data_sets(directory, record)))
    case.earlier_inputs = [read_inputs(f"{EARLIER_INPUTS_PREFIX}{i}") for i in range(record.earlier_input_count)]
    if case.repaired and not record.ruling:
        raise InvalidTestError(f"{directory}: case.json has a repaired model but no ruling")
    if not record.ruling:
        # For a standalone model, a checker error is not fatal; the model check reports it.
        if record.suite != "onnx" or any(output.documented for output in record.outputs):
            validation.check_model(case.model, path, has_external_data=case.file is not None)
        for inputs in *case.earlier_inputs, *input_sets:
            validation.check_inputs(model, inputs, directory)
        listed_names = [*record.inputs, *(output.name for output in record.outputs)]
        declared_names = [value.name for value in (*validation.get_required_inputs(model), *model.graph.output)]
        if len(listed_names) != len(declared_names) or not record.outputs:
            raise InvalidTestError(f"{directory}: case.json lists {listed_names}, and the model has {declared_names}")
    all_outputs = [
        [_read_expected_output(directory, set_index, i, entry, limits) for i, entry in enumerate(entries)]
        for set_index, entries in enumerate([record.outputs, *record.later_outputs])
    ]
    all_outputs += [[*all_outputs[0]] for _ in input_sets[len(all_outputs) :]]
    case.input_sets = list(map(InputSet, input_sets, all_outputs, strict=True))
    case.is_production = record.production or case.is_standalone


def _list_data_sets(directory: str, record: _CaseRecord) -> list[str]:
    """Return the input set directories. Raises InvalidTestError if another would be ignored."""
    count, names = record.input_set_count, os.listdir(directory)
    is_standalone = record.suite == "onnx" and not any(y.documented for y in record.outputs)
    if count > (len(names) if is_standalone else 1 + len(record.later_outputs)):
        raise InvalidTestError(f"{directory}: input_set_count in case.json is {count}, which is too many")
    signatures = {tuple((y.name, y.documented) for y in outputs) for outputs in (record.outputs, *record.later_outputs)}
    if len(record.later_outputs) >= count or len(signatures) > 1:
        raise InvalidTestError(f"{directory}: later_outputs in case.json must match outputs and input_set_count")
    data_sets = [f"{DATA_SET_PREFIX}{index}" for index in range(count)]
    for name in names:
        if name.startswith(DATA_SET_PREFIX) and name not in data_sets:
            path = os.path.join(directory, name)
            raise InvalidTestError(f"{path}: an export has only {', '.join(data_sets)}")
    return data_sets


def _read_array(directory: str, name: str, limits: Limits) -> Array:
    path = parsing.resolve_contained_path(directory, name)
    return validation.to_array(validation.parse_message(TensorProto(), path, limits), path, limits)


def _read_expected_output(
    directory: str, set_index: int, i: int, entry: _OutputRecord, limits: Limits
) -> ExpectedOutput:
    key = f"later_outputs[{set_index - 1}]" if set_index else "outputs"
    location = f"{os.path.join(directory, 'case.json')}: {key}[{i}]"
    values_file, suffix = _get_output_file_names(set_index, i)
    dtype = validation.check_size(entry.type, [max(size, 0) for size in entry.shape], location, limits)
    output = ExpectedOutput(entry.name, dtype, tuple(entry.shape), None, entry.rule)
    if entry.documented:
        output.values = stored_values = _read_array(directory, values_file, limits)
        if entry.reference:
            output.values = _read_array(directory, f"reference_{suffix}", limits)
            if _make_bitwise_key(stored_values) != _make_bitwise_key(_round_to_output_type(output, output.values)):
                raise InvalidTestError(f"{directory}: output_{i}.pb is not reference_{suffix} rounded; edit both")
        output.dtype, output.shape = stored_values.dtype, stored_values.shape
    elif os.path.lexists(os.path.join(directory, values_file)):
        raise InvalidTestError(f"{location}: it is not `documented`, so output_{i}.pb would be ignored")
    if entry.bounds:
        output.bounds = _read_array(directory, f"bounds_{suffix}", limits)
    if entry.free:
        output.undefined_flags = _read_array(directory, f"free_{suffix}", limits)
    output.norm, output.source = entry.norm and NormBound(*entry.norm), entry.source
    if output.norm and output.rule.mode != "band":
        raise InvalidTestError(f"{location}: `norm` needs the mode 'band', not {output.rule.mode!r}")
    _check_rule(output, f"{location}.rule")
    return output


def _make_bitwise_key(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, array.tobytes()


def _check_rule(output: ExpectedOutput, location: str) -> None:
    mode, params = output.rule.mode, dict(output.rule.params)
    if mode in ("ulp", "atol"):
        parsing.convert_document(params.pop("signed_zero", False), bool, location)
    if mode == "tosa":
        from onnx_cases.tosa.compliance import parse_mode

        has_bounds = output.bounds is not None and output.bounds.size == math.prod(output.shape)
        if parse_mode(params, output.dtype, location).needs_bounds and not has_bounds:
            raise InvalidTestError(f"{location}: it needs a bound for each element")
    elif output.is_from_oracle:
        shape, bounds, flags = tuple(output.shape), output.bounds, output.undefined_flags
        if bounds is not None and (bounds.dtype, bounds.shape) != (output.dtype, (2, *shape)):
            raise InvalidTestError(f"{location}: it needs a lower and an upper bound for each element")
        if flags is not None and (flags.dtype, flags.shape) != (dtypes.UINT8, shape):
            raise InvalidTestError(f"{location}: it needs a uint8 undefined flag for each element")
    elif _PARAMS_BY_MODE.get(mode) != params.keys():
        raise InvalidTestError(f"{location}: there is no mode {mode!r} with the params {sorted(params)}")
    else:
        parsing.convert_document(params, dict[str, Bound], location)

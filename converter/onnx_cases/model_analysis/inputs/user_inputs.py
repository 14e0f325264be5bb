"""Loading of user-supplied inputs."""

import os
import zipfile
import zlib
from collections.abc import Iterable
from typing import IO

import numpy as np
from numpy.lib import format as npy
from onnx import TensorProto, ValueInfoProto

from onnx_cases import dtypes, parsing
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError
from onnx_cases.graph import maps, validation
from onnx_cases.graph.printer import find_type_mismatch
from onnx_cases.limits import Limits
from onnx_cases.model_analysis.indexed_model import IndexedModel


def suggest_inputs(synthesized_names: Iterable[str], has_supplied: bool) -> str:
    """Return the advice to supply the inputs `synthesized_names`. `has_supplied` means that others already are."""
    if has_supplied:
        return f"add {', '.join(map(repr, synthesized_names))} to the supplied inputs"
    return "supply real inputs with --inputs FILE.npz"


def load_directory(indexed_model: IndexedModel, directory: str) -> dict[str, Array]:
    """Load the inputs from the `input_N.pb` files in `directory`, as in ONNX's test data."""
    names, file_count = list(indexed_model.inputs), len(os.listdir(directory))
    if file_count != len(names):
        raise InvalidTestError(f"{directory}: {file_count} input files for the model's {len(names)} inputs")
    inputs = {}
    for i, name in enumerate(names):
        path = parsing.resolve_contained_path(directory, f"input_{i}.pb")
        tensor = validation.parse_message(TensorProto(), path, indexed_model.limits)
        inputs[name] = validation.to_array(tensor, path, indexed_model.limits)
    validation.check_inputs(indexed_model.proto, inputs, directory)
    return inputs


def load_archive(indexed_model: IndexedModel, path: str) -> dict[str, Array]:
    """Load inputs by name from the .npz file at `path`, which may omit some."""
    indexed_model.limits.check_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {
                name.removesuffix(".npy"): _read_array(archive.open(name), f"{path}: {name}", indexed_model.limits)
                for name in archive.namelist()
            }
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InvalidTestError(f"{path}: not an .npz file of non-object arrays: {error}") from None
    if not arrays:
        raise InvalidTestError(f"{path}: contains no array")
    if unknown_names := sorted(arrays.keys() - indexed_model.inputs.keys()):
        raise InvalidTestError(
            f"{path}: {unknown_names[0]!r} is not an input of the model, which has "
            f"{', '.join(map(repr, indexed_model.inputs)) or 'none'}"
        )
    for name in arrays.keys() & indexed_model.map_dtypes.keys():
        try:
            arrays[name] = maps.encode_map(*maps.parse_entries(arrays[name], *indexed_model.map_dtypes[name]))
        except ValueError as error:
            raise InvalidTestError(f"{path}: {name!r}: {error}") from None
    declared = (value for value in indexed_model.inputs.values() if value.name in arrays)
    return {value.name: _convert_to_declared(value, arrays[value.name], path) for value in declared}


def _read_array(file: IO[bytes], location: str, limits: Limits) -> Array:
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    limits.check_tensor(shape, dtype.itemsize, location)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _convert_to_declared(declared: ValueInfoProto, array: Array, path: str) -> Array:
    """Convert `array` to the `declared` type, and validate it.

    numpy saves float64 and int64 by default, and has no bfloat16.
    """
    dtype = dtypes.from_onnx(declared.type.tensor_type.elem_type or TensorProto.FLOAT)
    if array.dtype.kind == "V" and array.dtype.itemsize == dtype.itemsize and dtype.kind == "V":
        array = array.view(dtype)
    if array.dtype.kind in "SU":
        array = array.astype(str).astype(object)
    elif array.dtype.kind in "biuf" and dtype.kind != "O":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, order="C")
        if dtypes.is_float(dtype) or np.array_equal(converted, array):
            array = converted
    if reason := find_type_mismatch(declared, array):
        raise InvalidTestError(f"{path}: {reason}")
    return array

"""Read a test's tensors from `.npy` files and from the `.json` copies that can replace them."""

import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import msgspec
import numpy as np

from onnx_cases import dtypes, literals, parsing
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits
from onnx_cases.parsing import convert_document
from onnx_cases.tosa import packing
from onnx_cases.tosa.graph import DTYPES, MXINT8_ONE, Tensor
from onnx_cases.tosa.rules.node import get_type_range

_JSON_DTYPES = {dtype.name: dtype for dtype in [*DTYPES.values(), dtypes.FLOAT64, dtypes.UINT32]}
_NARROW = (dtypes.BFLOAT16, dtypes.FLOAT8E4M3, dtypes.FLOAT8E5M2, dtypes.FLOAT8E8M0)
_NPY_FIELDS = (
    re.compile(rb"'descr': *'([<>|=]?[biufV][1248])'"),
    re.compile(rb"'fortran_order': *(True|False)"),
    re.compile(rb"'shape': *\(([\d, ]*)\)"),
)
_LITERAL_BYTES = b"0123456789+-.eEtrufals"


class _JsonTensor(msgspec.Struct):
    type: str
    data: Any


class _RawJsonTensor(msgspec.Struct):
    type: str
    data: msgspec.Raw


_STRICT_DECODER = msgspec.json.Decoder(_RawJsonTensor)


def read_tensor(paths: Sequence[str], tensor: Tensor, limits: Limits) -> Array:
    """Read `tensor` from the first of `paths`, in the stored shape and type, which may be wider.

    The other files must contain the same values, or an edit to one of them would go undetected.
    """
    values = _read_file(paths[0], tensor, limits)
    for path in paths[1:]:
        if difference := _describe_diff(values, _read_file(path, tensor, limits), tensor.type):
            raise InvalidTestError(f"{paths[0]} and {path} both hold {tensor.name!r}, but {difference}; remove one")
    return values


def _describe_diff(first: Array, second: Array, tosa_type: str) -> str | None:
    same_capacity = can_represent(first.dtype, tosa_type) == can_represent(second.dtype, tosa_type)
    if first.shape != second.shape or not (same_capacity and _is_same_kind(first.dtype, second.dtype)):
        return "as " + " and as ".join(f"{x.dtype.name} {list(x.shape)}" for x in (first, second))
    if dtypes.is_float(first.dtype):
        narrower = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        a, b = (literals.round_to(x, narrower).astype(np.float64) for x in (first, second))
    else:
        a, b = first.astype(np.int64), second.astype(np.int64)
    differing = np.flatnonzero((a != b) & ~(np.isnan(a) & np.isnan(b)))
    if not differing.size:
        return None
    index = differing[0]
    return f"element {index} is {first.flat[index]} in one and {second.flat[index]} in the other"


def _read_file(path: str, tensor: Tensor, limits: Limits) -> Array:
    content = parsing.read_bytes(path, limits)
    is_npy = path.endswith(".npy")
    values = _parse_npy(content, path, limits) if is_npy else _parse_json(content, path, tensor.shape, limits)
    dtype = DTYPES[tensor.type]
    is_raw = values.dtype.type is np.void
    is_bits = values.itemsize == dtype.itemsize and (is_raw or values.dtype.kind == "u")
    # numpy has no name for the narrow floats, so they are saved as bit patterns.
    if is_bits and tensor.type in packing.PACKED_FLOATS:
        values = packing.unpack_tensor(values.tobytes(), tensor.type, tensor.shape, path)
    elif is_bits and (dtype in _NARROW or tensor.type == "MXINT8"):
        values = values.view(dtype)
    elif tensor.type == "MXINT8" and dtypes.is_float(values.dtype):
        values = values.astype(np.float64) * MXINT8_ONE
    elif is_raw:
        raise InvalidTestError(f"{path}: raw {values.itemsize}-byte data for a tensor of type {tensor.type}")
    return values.reshape(()) if tensor.shape == () and values.shape == (1,) else values


def _is_same_kind(first: DType, second: DType) -> bool:
    """Return whether `first` and `second` are both floats, both integers or both bool."""
    return all(predicate(first) == predicate(second) for predicate in (dtypes.is_float, dtypes.is_integer))


@functools.cache
def can_represent(stored_dtype: DType, tosa_type: str) -> bool:
    """Return whether `stored_dtype` can represent every value of `tosa_type`."""
    dtype = DTYPES[tosa_type]
    if tosa_type == "MXINT8" and stored_dtype == dtypes.FLOAT64:
        return True
    if stored_dtype == dtype or not _is_same_kind(stored_dtype, dtype):
        return stored_dtype == dtype
    if dtypes.is_float(dtype):
        stored_info = ml_dtypes.finfo(stored_dtype)
        type_info = ml_dtypes.finfo(dtype)
        return bool(stored_info.nmant >= type_info.nmant and stored_info.nexp >= type_info.nexp)
    # Arm's tools store shape values in 32 bits.
    minimum, maximum = get_type_range("INT32" if tosa_type == "SHAPE" else tosa_type)
    low, high = dtypes.get_integer_range(stored_dtype)
    return low <= minimum and maximum <= high


def read_input(paths: Sequence[str], tensor: Tensor, limits: Limits) -> Array:
    """Read the input `tensor` from `paths`, validate it and cast it to its declared type."""
    path, values = paths[0], read_tensor(paths, tensor, limits)
    if values.shape != tensor.shape or not _is_same_kind(values.dtype, DTYPES[tensor.type]):
        raise InvalidTestError(
            f"{path}: the data is {values.dtype.name} {list(values.shape)}, "
            f"but {tensor.name!r} is {tensor.type} {list(tensor.shape)}"
        )
    if reason := describe_out_of_range(values, tensor.type):
        raise InvalidTestError(f"{path}: {reason}")
    return _narrow_values(values, DTYPES[tensor.type], path)


def _narrow_values(values: Array, dtype: DType, path: str) -> Array:
    narrowed = literals.round_to(values, dtype)
    if narrowed is not values and dtypes.is_float(dtype):
        with np.errstate(invalid="ignore"):
            overflowed = np.isfinite(values) > np.isfinite(narrowed)
        if overflowed.any():
            index = overflowed.argmax()
            raise InvalidTestError(f"{path}: element {index} is {values.flat[index]}, outside {dtype.name}")
    return narrowed


def describe_out_of_range(values: Array, tosa_type: str) -> str | None:
    """Describe the first integer in `values` that is outside the range of `tosa_type`, if any."""
    dtype = DTYPES[tosa_type]
    if dtypes.is_float(dtype) or dtypes.is_float(values.dtype) or (values.dtype == dtype and tosa_type != "INT48"):
        return None
    minimum, maximum = get_type_range(tosa_type)
    if values.dtype == dtypes.INT4:
        values = values.astype(np.int8)
    indices = np.flatnonzero((values < minimum) | (values > maximum))
    if not indices.size:
        return None
    return f"element {indices[0]} is {values.flat[indices[0]]}, outside the range of {tosa_type}"


def _parse_npy(content: bytes, path: str, limits: Limits) -> Array:
    """Parse `content` without `np.load`, which is slow and allocates any size in the header."""
    width = 2 if content[6:7] == b"\1" else 4
    start = 8 + width + int.from_bytes(content[8 : 8 + width], "little")
    header = content[8 + width : min(start, 1 << 12)]
    code, fortran, sizes = (field.search(header) for field in _NPY_FIELDS)
    if not (content.startswith(b"\x93NUMPY") and code and fortran and sizes):
        raise InvalidTestError(f"{path}: not a .npy file of numbers")
    try:
        dtype = np.dtype(code[1].decode())
    except TypeError:
        raise InvalidTestError(f"{path}: {code[1].decode()!r} is not a data type") from None
    shape = tuple(map(int, sizes[1].replace(b",", b" ").split()))
    limits.check_tensor(shape, dtype.itemsize, path)
    if (size := len(content) - start) != math.prod(shape) * dtype.itemsize:
        raise InvalidTestError(f"{path}: {size} bytes of data do not match {dtype.name} {list(shape)}")
    if dtype == dtypes.BOOL and content[start:].translate(None, b"\0\1"):
        raise InvalidTestError(f"{path}: a byte of bool data is neither 0 nor 1")
    values = np.frombuffer(content, dtype, offset=start)
    values = values.reshape(shape, order="F" if fortran[1] == b"True" else "C")
    return values.astype(dtype.newbyteorder("="), order="C", copy=False)


def _parse_json(content: bytes, path: str, shape_hint: Shape, limits: Limits) -> Array:
    name, flat, shape = _parse_strict_json(content, shape_hint) or _parse_lenient_json(content, path, limits)
    if name not in _JSON_DTYPES:
        raise InvalidTestError(f"{path}: {name!r} is not a data type")
    dtype = _JSON_DTYPES[name]
    wide_dtype = dtypes.FLOAT64 if dtypes.is_float(dtype) else dtype
    return _narrow_values(literals.to_array(flat, wide_dtype, shape, path, limits), dtype, path)


def _parse_strict_json(content: bytes, shape: Shape) -> tuple[str, list[Any], Shape] | None:
    """Parse `content` without a list per row. Return None unless it is strict JSON of `shape`."""
    if math.prod(size or 1 for size in shape) > len(content) or min(shape, default=0) <= 0:
        return None
    if content.count(b":") != 2:
        # A key may be repeated, which this decoder would not report.
        return None
    try:
        document = _STRICT_DECODER.decode(content)
        data = bytes(document.data).translate(None, b" \t\r\n")
        punctuation = b""
        for size in reversed(shape):
            punctuation = b"[" + b",".join([punctuation] * size) + b"]"
        # The decoder would drop the sign of -0.
        if data.translate(None, _LITERAL_BYTES) != punctuation or b"-0," in data or b"-0]" in data:
            return None
        return document.type, msgspec.json.decode(b"[%s]" % data.translate(None, b"[]")), shape
    except ValueError, RecursionError:
        return None


def _parse_lenient_json(content: bytes, path: str, limits: Limits) -> tuple[str, list[Any], Shape]:
    document = convert_document(parsing.parse_json(parsing.decode_utf8(content, path), path, limits), _JsonTensor, path)
    level, shape = [document.data], list[int]()
    while level and type(level[0]) is list:
        if set(map(type, level)) != {list} or len(set(map(len, level))) != 1:
            raise InvalidTestError(f"{path}: the rows at depth {len(shape)} of the data differ in length")
        shape.append(len(level[0]))
        level = list(itertools.chain.from_iterable(level))
    return document.type, level, tuple(shape)

"""Element types. A type is a numpy dtype throughout, with ml_dtypes for those numpy lacks."""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
from onnx import TensorProto, helper

type Array = npt.NDArray[Any]
type DType = np.dtype[Any]
type Shape = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
INT4: DType = np.dtype(ml_dtypes.int4)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT4: DType = np.dtype(ml_dtypes.uint4)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT4E2M1: DType = np.dtype(ml_dtypes.float4_e2m1fn)
FLOAT6E2M3: DType = np.dtype(ml_dtypes.float6_e2m3fn)
FLOAT6E3M2: DType = np.dtype(ml_dtypes.float6_e3m2fn)
FLOAT8E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
FLOAT8E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
FLOAT8E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


@functools.cache
def to_onnx(dtype: DType) -> int:
    """Return the `TensorProto.DataType` of `dtype`."""
    return int(helper.np_dtype_to_tensor_dtype(dtype))


@functools.cache
def from_onnx(elem_type: int) -> DType:
    """Return the numpy dtype of `elem_type`, a `TensorProto.DataType`."""
    return helper.tensor_dtype_to_np_dtype(elem_type)


@functools.cache
def get_schema_name(dtype: DType) -> str:
    """Return `dtype` in the notation of operator schemas, such as `tensor(float16)`."""
    return f"tensor({TensorProto.DataType.Name(to_onnx(dtype)).lower()})"


@functools.cache
def get_name(dtype: DType) -> str:
    """Return numpy's name for `dtype`, or "string" for any string type."""
    return "string" if dtype.kind in "OUS" else dtype.name


@functools.cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@functools.cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


@functools.cache
def get_bit_width(dtype: DType) -> int:
    """Return the number of bits in an element of `dtype`."""
    if is_integer(dtype):
        return int(ml_dtypes.iinfo(dtype).bits)
    return int(ml_dtypes.finfo(dtype).bits) if is_float(dtype) else dtype.itemsize * 8


@functools.cache
def get_integer_range(dtype: DType) -> tuple[int, int]:
    """Return the minimum and maximum of `dtype`, which is an integer type or bool."""
    if dtype == BOOL:
        return 0, 1
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


@functools.cache
def get_max_finite(dtype: DType) -> float:
    """Return the maximum finite value of the floating-point type `dtype`."""
    return float(ml_dtypes.finfo(dtype).max)


def hash_arrays(arrays: Mapping[str, Array]) -> bytes:
    """Return a digest of the names, types, shapes and values of `arrays`."""
    digest = hashlib.sha1(usedforsecurity=False)
    for key, array in arrays.items():
        digest.update(repr((key, get_name(array.dtype), array.shape)).encode())
        digest.update(repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes())
    return digest.digest()

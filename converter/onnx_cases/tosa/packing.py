"""The byte layout of a constant in TOSA's serialization format."""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, Shape
from onnx_cases.errors import InvalidTestError
from onnx_cases.tosa.graph import DTYPES

PACKED_FLOATS = {"FP4E2M1": 4, "FP6E2M3": 6, "FP6E3M2": 6}
_BITS = PACKED_FLOATS | {"INT4": 4, "INT48": 48}


def get_packed_size(tosa_type: str, shape: Shape) -> int:
    """Return the packed size in bytes of a tensor of `tosa_type` and `shape`."""
    return (math.prod(shape) * _BITS.get(tosa_type, DTYPES[tosa_type].itemsize * 8) + 7) // 8


def unpack_tensor(data: bytes, tosa_type: str, shape: Shape, context: str) -> Array:
    """Unpack `data` as `tosa_type`. The caller has checked `shape` against the size limits."""
    size = get_packed_size(tosa_type, shape)
    # Some writers pad to a multiple of 8 bytes.
    if len(data) not in (size, -(-size // 8) * 8) or any(data[size:]):
        raise InvalidTestError(f"{context}: {len(data)} bytes of data, but {tosa_type} {list(shape)} takes {size}")
    data, count = data[:size], math.prod(shape)
    if tosa_type == "INT48":
        padded = np.zeros((count, 8), np.uint8)
        padded[:, 2:] = np.frombuffer(data, np.uint8).reshape(count, 6)
        return (padded.view(np.int64) >> 16).reshape(shape)
    if tosa_type == "BOOL" and data.translate(None, b"\0\1"):
        raise InvalidTestError(f"{context}: a byte of BOOL data is neither 0 nor 1")
    if tosa_type in _BITS:
        # ONNX packs the types that are narrower than a byte in the same way.
        onnx_type = dtypes.to_onnx(DTYPES[tosa_type])
        return numpy_helper.to_array(TensorProto(data_type=onnx_type, dims=shape, raw_data=data))
    return np.frombuffer(data, DTYPES[tosa_type]).reshape(shape)

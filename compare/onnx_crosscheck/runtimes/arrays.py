"""Convert tensors of every ONNX type to and from arrays, using ml_dtypes where numpy has no type.

The converter is not imported, so that adapters can use this in another environment.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnx_crosscheck.runtimes import maps
from onnx_crosscheck.runtimes.adapter import NUMPY_TYPES, Failed, Tensor


def to_array(tensor: Tensor) -> np.ndarray[Any, Any]:
    """Return `tensor` as a possibly read-only array. Raises ValueError on a size mismatch."""
    if tensor.type in NUMPY_TYPES:
        return tensor.numpy()
    proto = TensorProto(data_type=tensor.type, dims=tensor.shape, raw_data=tensor.data)
    return numpy_helper.to_array(proto)


def from_array(result: Any) -> Tensor:
    """Convert the runtime output `result`. Raises Failed for None, a dict, or a list of anything but dicts."""
    result = maps.encode_output(result)
    if result is None or isinstance(result, (list, dict)):
        raise Failed(f"gave a {type(result).__name__} for an output that is a tensor")
    array = np.asarray(result)
    if array.dtype.kind in "OSU" or (array.dtype.isbuiltin == 1 and not array.dtype.metadata):
        return Tensor.from_numpy(array)
    proto = numpy_helper.from_array(array)
    return Tensor(proto.data_type, array.shape, proto.raw_data)

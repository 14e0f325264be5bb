"""The operators of ai.onnx.ml on maps. `graph.maps` defines the tensors that hold them."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnx_cases.dtypes import Array
from onnx_cases.graph import maps
from onnx_cases.graph.schemas import ML_DOMAIN
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.ops import predictions
from onnx_cases.oracle.ops.conversion import cast
from onnx_cases.oracle.ops.ml_features import find_key_indices
from onnx_cases.oracle.registry import Scope, op
from onnx_cases.oracle.values import make_interval, make_zero

_CAST_TYPES = {"TO_FLOAT": TensorProto.FLOAT, "TO_STRING": TensorProto.STRING, "TO_INT64": TensorProto.INT64}


def _scatter_entries(keys: Array, values: IntervalTensor, vocabulary: Array) -> IntervalTensor:
    """Return one row with the value of each key of `vocabulary`. The zero of a string is unspecified."""
    zero = make_zero(values).mark_undefined(values.dtype.kind == "O")
    return values.merge_elements([zero], np.append)[find_key_indices(keys, vocabulary)].reshape([1, len(vocabulary)])


@op("DictVectorizer", domain=ML_DOMAIN)
def dict_vectorizer(
    x: Array, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> IntervalTensor:
    (keys, values), vocabulary = maps.decode_map(x), predictions.make_labels(int64_vocabulary, string_vocabulary)
    if (find_key_indices(vocabulary, keys) < 0).any():
        raise UndefinedBehaviorError("a key is not in the vocabulary")
    return _scatter_entries(keys, make_interval(values), vocabulary)


@op("CastMap", domain=ML_DOMAIN)
def cast_map(x: Array, *, cast_to: str, map_form: str, max_map: int, scope: Scope) -> IntervalTensor:
    keys, values = maps.decode_map(x)
    converted = cast(make_interval(values), to=_CAST_TYPES[cast_to], version=21, scope=scope)
    if map_form == "DENSE":
        return _scatter_entries(keys, converted, np.sort(keys))
    if ((keys < 0) | (keys >= max_map)).any():
        raise UndefinedBehaviorError(f"a key is negative, or not below max_map={max_map}")
    check_size([max_map], converted.dtype)
    return _scatter_entries(keys, converted, np.arange(max_map))


@op("ZipMap", domain=ML_DOMAIN)
def zip_map(
    x: IntervalTensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> IntervalTensor:
    keys, rows = predictions.make_labels(classlabels_int64s, classlabels_strings), predictions.reshape_to_rows(x)
    if not (isinstance(rows, FloatInterval) and rows.shape[1] == len(keys) == len(set(keys))):
        raise UndefinedBehaviorError(f"the input does not have one float for each of {len(keys)} distinct keys")
    if not rows.shape[0]:
        return rows.reshape([0, 0])
    checksums = rows.make_constant(np.full((rows.shape[0], 1), maps.compute_key_checksum(keys.tolist())))
    return predictions.join_columns(rows[:, np.argsort(keys)], checksums)

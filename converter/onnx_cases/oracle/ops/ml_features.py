"""The operators of ai.onnx.ml that select, encode and scale features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph.schemas import ML_DOMAIN
from onnx_cases.oracle import casts
from onnx_cases.oracle.accumulation import sum_over_axes
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import ILLEGAL, UNSTABLE, IntervalTensor, make_bool_interval, select_where
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.ops.indexing import gather
from onnx_cases.oracle.ops.predictions import convert_to_float32, join_columns, make_labels, reshape_to_rows
from onnx_cases.oracle.ops.reduction import reduce_extremum
from onnx_cases.oracle.registry import op
from onnx_cases.oracle.values import make_interval


@op("ArrayFeatureExtractor", domain=ML_DOMAIN)
def array_feature_extractor(x: IntervalTensor, indices: IntegerInterval) -> IntervalTensor:
    """The indices are flattened, and a vector is one row."""
    if (indices.value < 0).any():
        raise UndefinedBehaviorError("an index is negative")
    return gather(x if x.rank > 1 else reshape_to_rows(x), indices.reshape([-1]), axis=-1)


@op("FeatureVectorizer", domain=ML_DOMAIN)
def feature_vectorizer(*inputs: IntervalTensor, inputdimensions: Sequence[int] = ()) -> FloatInterval:
    matrices = [convert_to_float32(reshape_to_rows(x)) for x in inputs]
    if inputdimensions and list(inputdimensions) != [matrix.shape[1] for matrix in matrices]:
        raise OracleUnsupportedError("inputdimensions differs from the sizes of the inputs")
    return join_columns(*matrices)


@op("Binarizer", domain=ML_DOMAIN)
def binarizer(x: NumericInterval, *, threshold: float) -> NumericInterval:
    cutoff = threshold if isinstance(x, FloatInterval) else np.floor(threshold)
    return select_where(x.mark_nan_undefined() > cutoff, x.make_constant(1), x.make_constant(0))


def _get_feature_values(x: IntervalTensor, values: Sequence[float], name: str) -> Array:
    """Return the attribute `name`, whose `values` apply to the last axis of `x` or to all its elements."""
    if len(values) != 1 and (len(values),) != x.shape[-1:]:
        raise UndefinedBehaviorError(f"{name} has {len(values)} values for the shape {list(x.shape)}")
    return np.array(values[0] if len(values) == 1 else values)


@op("Imputer", domain=ML_DOMAIN)
def imputer(
    x: IntervalTensor, *, imputed_value_floats: Sequence[float] = (), imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float, replaced_value_int64: int,
) -> IntervalTensor:  # fmt: skip
    assert isinstance(x, NumericInterval)
    is_float = isinstance(x, FloatInterval)
    imputed = _get_feature_values(x, imputed_value_floats if is_float else imputed_value_int64s, "imputed_value")
    if is_float and np.isnan(replaced_value_float):
        is_nan = np.isnan(x.value)
        is_missing = make_bool_interval(is_nan, is_nan, is_nan, x)
    else:
        is_missing = x.equals(replaced_value_float if is_float else replaced_value_int64)
    return select_where(is_missing, x.make_constant(imputed), x)


@op("Scaler", domain=ML_DOMAIN)
def scaler(x: NumericInterval, *, offset: Sequence[float], scale: Sequence[float]) -> FloatInterval:
    if x.rank > 2 and len(scale) > 1:
        raise OracleUnsupportedError("the feature axis of Scaler is unspecified above rank 2")
    centered = convert_to_float32(x) - _get_feature_values(x, offset, "offset")
    return centered.allow_flush() * _get_feature_values(x, scale, "scale")


@op("Normalizer", domain=ML_DOMAIN)
def normalizer(x: NumericInterval, *, norm: str) -> FloatInterval:
    rows = convert_to_float32(reshape_to_rows(x)).allow_flush()
    if norm == "MAX":
        divisor = reduce_extremum(rows, (1,), is_max=True)
    elif norm == "L1":
        divisor = sum_over_axes(abs(rows), [1])
    elif norm == "L2":
        divisor = sum_over_axes(rows.square().allow_flush(), [1]).sqrt()
    else:
        raise UndefinedBehaviorError(f"{norm!r} is not a norm")
    is_zero = (divisor.low == 0) & (divisor.high == 0)
    quotient = rows / divisor.replace_where(is_zero, rows.make_constant(1))
    return quotient.mark_undefined(np.isinf(divisor.get_magnitude()), UNSTABLE).reshape(x.shape)


def find_key_indices(keys: Array, queries: Array) -> Array:
    """Return the index in `keys` of the last key that equals each of `queries`, or -1. NaN equals NaN."""
    unique_keys, ids = np.unique(np.concatenate([keys, queries.reshape(-1)]), return_inverse=True)
    indices = np.full(len(unique_keys), -1)
    np.maximum.at(indices, ids[: len(keys)], np.arange(len(keys)))
    return indices[ids[len(keys) :]].reshape(queries.shape)


def _is_duplicate_key(keys: Array, queries: Array) -> Array:
    last_indices = find_key_indices(keys, queries)
    return np.asarray((last_indices >= 0) & (last_indices != len(keys) - 1 - find_key_indices(keys[::-1], queries)))


def _look_up_values(x: IntervalTensor, keys: Array, values: Array, default: Any) -> IntervalTensor:
    if len(keys) != len(values):
        raise UndefinedBehaviorError(f"there are {len(keys)} keys and {len(values)} values")
    table = np.append(values, np.array(default, values.dtype))
    y = make_interval(np.asarray(table[find_key_indices(keys, x.value)], values.dtype))
    return y.add_flags(x.get_uncertainty_flags())


@op("CategoryMapper", domain=ML_DOMAIN)
def category_mapper(
    x: IntervalTensor, *, cats_int64s: Sequence[int], cats_strings: Sequence[str], default_int64: int,
    default_string: str,
) -> IntervalTensor:  # fmt: skip
    integers, strings = np.array(cats_int64s, np.int64), np.array(cats_strings, object)
    keys, values, default = (
        (strings, integers, default_int64) if x.dtype.kind == "O" else (integers, strings, default_string)
    )
    return _look_up_values(x, keys, values, default).mark_undefined(_is_duplicate_key(keys, x.value))


@op("LabelEncoder", domain=ML_DOMAIN)
def label_encoder_v1(
    x: IntervalTensor, *, classes_strings: Sequence[str], default_int64: int, default_string: str
) -> IntervalTensor:
    return category_mapper(
        x, cats_int64s=range(len(classes_strings)), cats_strings=classes_strings, default_int64=default_int64,
        default_string=default_string,
    )  # fmt: skip


def _get_attribute_array(tensor: TensorProto | None, strings: Any, integers: Any, floats: Any) -> Array:
    if tensor is not None:
        return numpy_helper.to_array(tensor)
    for values, dtype in (strings, object), (integers, np.int64), (floats, np.float32):
        if values is not None:
            return np.array(values, dtype)
    raise UndefinedBehaviorError("the node has no keys or no values attribute")


@op("LabelEncoder", since=2, domain=ML_DOMAIN)
def label_encoder(
    x: IntervalTensor, *, default_float: float, default_int64: int, default_string: str,
    default_tensor: TensorProto | None = None, keys_floats: Any = None, keys_int64s: Any = None,
    keys_strings: Any = None, keys_tensor: TensorProto | None = None, values_floats: Any = None,
    values_int64s: Any = None, values_strings: Any = None, values_tensor: TensorProto | None = None,
    version: int,
) -> IntervalTensor:  # fmt: skip
    """From version 4, the last of duplicate keys takes precedence, and NaN matches NaN."""
    keys = _get_attribute_array(keys_tensor, keys_strings, keys_int64s, keys_floats)
    values = _get_attribute_array(values_tensor, values_strings, values_int64s, values_floats)
    default: Any = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    default = default if default_tensor is None else numpy_helper.to_array(default_tensor).item()
    y = _look_up_values(x, keys, values, default)
    if version >= 4:
        return y
    if isinstance(x, FloatInterval):
        # Version 2 compares bits, and those of a computed NaN or zero are unspecified.
        indices = find_key_indices(keys, x.value)
        may_differ = (np.signbit(keys[indices]) != np.signbit(x.value)) | (np.isnan(x.value) & (not x.is_input_data))
        y = y.mark_undefined((indices >= 0) & may_differ)
    return y.mark_undefined(_is_duplicate_key(keys, x.value))


@op("OneHotEncoder", domain=ML_DOMAIN)
def one_hot_encoder(
    x: IntervalTensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int
) -> IntervalTensor:
    categories = make_labels(cats_int64s, cats_strings)
    check_size((*x.shape, len(categories)), dtypes.FLOAT32)
    keys = casts.cast_to_integer(x, dtypes.INT64) if isinstance(x, FloatInterval) else x
    indices, flags = find_key_indices(categories, keys.value)[..., None], keys.get_uncertainty_flags()
    y = make_interval(indices == np.arange(len(categories)), dtypes.FLOAT32)
    y = y.mark_undefined(_is_duplicate_key(categories, keys.value)[..., None])
    return y.add_flags(None if flags is None else flags[..., None]).mark_undefined((indices < 0) & (not zeros), ILLEGAL)

"""The operators that select, encode and scale features, and those on maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.ml.attributes import (
    STRING,
    draw_class_count,
    draw_elements,
    draw_keys,
    draw_labels,
    draw_row_count,
    draw_weights,
)
from onnx_cases.generate.operand import Value
from onnx_cases.graph import maps

_LIST_SUFFIXES = {STRING: "string", dtypes.INT64: "int64", dtypes.FLOAT32: "float"}
_TEXT_PARTS = ("a", "b", "ab", "word", "A1", "_", " ", " ", " ", "  ", ",", ";", ".", "\n", "é", "日本", "😀")
_TOKEN_PATTERNS = (".", "[a-zA-Z0-9_]+", r"\w\w+", r"\S+", r"\b\w+\b", "a|ab", "a*", r"\pL+", "..", "^a", "[^ ]+$")
_SEPARATORS = (" ", " ", ",", r"\.", ";", r"\s+", "[,;]", "é", "日", "a|ab")


def _draw_key_count(n: Node) -> int:
    return n.pick(1, 2, 3, 5, 8, 8, 40, n.pick(40, 1000))


def _draw_queries(n: Node, dtype: DType, unknown_count: int = 2) -> tuple[Value, Array]:
    """Return an operand and its table of keys. `unknown_count` of the operand's values may be missing from it."""
    options = draw_keys(n, dtype, _draw_key_count(n) + unknown_count)
    return draw_elements(n, options, n.draw_shape(0, 3)), options[unknown_count:]


@generates("ai.onnx.ml.ArrayFeatureExtractor", cases=40)
def array_feature_extractor(n: Node) -> Sequence[Value]:
    x, count = n.draw_input(1, 4), n.draw_size()
    shape = n.pick((count,), (count,), (1, count), (count, 1))
    return n(x, n.make_control(values.draw_indices(n, count, x.shape[-1]).reshape(shape)))


@generates("ai.onnx.ml.Binarizer", cases=40)
def binarizer(n: Node) -> Sequence[Value]:
    return n(n.draw_input(), threshold=n.pick(None, 0.0, 0.5, 1.0, -1.5, 0.1, 2.0**24, np.inf))


@generates("ai.onnx.ml.CategoryMapper", cases=30)
def category_mapper(n: Node) -> Sequence[Value]:
    x, keys = _draw_queries(n, n.dtype)
    if n.dtype == STRING:
        integers = draw_keys(n, dtypes.INT64, len(keys))
        return n(x, cats_strings=keys.tolist(), cats_int64s=integers.tolist(), default_int64=n.pick(-1, 0, 2**40))
    strings = draw_keys(n, STRING, len(keys))
    return n(x, cats_int64s=keys.tolist(), cats_strings=strings.tolist(), default_string=n.pick("", "?"))


@generates("ai.onnx.ml.LabelEncoder", cases=80)
def label_encoder(n: Node) -> Sequence[Value]:
    x, keys = _draw_queries(n, n.dtype)
    if n.version == 1:
        if n.dtype == STRING:
            return n(x, classes_strings=keys.tolist(), default_int64=n.pick(-1, 7))
        indices = draw_elements(n, np.arange(-2, len(keys) + 2), x.shape)
        return n(indices, classes_strings=draw_keys(n, STRING, len(keys)).tolist(), default_string=n.pick("", "?"))
    if n.version >= 4 and n.draw_bool(0.2):
        keys = np.append(keys, keys[: n.draw_int(1, len(keys))])
    value_dtype = n.resolve_type("T2")
    default, *table = draw_keys(n, value_dtype, len(keys) + 1).tolist()
    attributes: dict[str, Any] = {}
    for role, array in ("keys", keys), ("values", np.array(table, value_dtype)):
        is_list = array.dtype in _LIST_SUFFIXES and (n.version < 4 or n.draw_bool(0.6))
        attributes |= (
            {f"{role}_{_LIST_SUFFIXES[array.dtype]}s": array.tolist()} if is_list else {f"{role}_tensor": array}
        )
    if "values_tensor" in attributes:
        attributes["default_tensor"] = n.draw_optional(np.array([default], value_dtype), 0.8)
    else:
        attributes[f"default_{_LIST_SUFFIXES[value_dtype]}"] = n.draw_optional(default)
    return n(x, **attributes)


@generates("ai.onnx.ml.OneHotEncoder", cases=40)
def one_hot_encoder(n: Node) -> Sequence[Value]:
    zeros = n.draw_flag()
    x, keys = _draw_queries(n, dtypes.INT16 if n.is_float else n.dtype, 0 if zeros == 0 else 2)
    if n.is_float:
        fraction = n.pick(0, 0, 0.25, 0.75)
        x = n.g.make_value(x.data + np.copysign(fraction, x.interval.value), n.dtype, n.constant_probabilities[0])
    return n(x, zeros=zeros, **{"cats_strings" if n.dtype == STRING else "cats_int64s": keys.tolist()})


@generates("ai.onnx.ml.FeatureVectorizer", cases=30)
def feature_vectorizer(n: Node) -> Sequence[Value]:
    leading_sizes = n.pick((), (draw_row_count(n),), (n.draw_size(),))
    inputs = [n.draw_input(shape=(*leading_sizes, n.draw_size())) for _ in range(n.pick(1, 2, 2, 3, 9))]
    return n(*inputs, inputdimensions=[x.shape[-1] for x in inputs])


@generates("ai.onnx.ml.Imputer", cases=50)
def imputer(n: Node) -> Sequence[Value]:
    options = draw_keys(n, dtypes.FLOAT32 if n.is_float else n.dtype, 4)
    replaced = n.pick(None, options[0].item(), np.nan if n.is_float else -1)
    x = draw_elements(n, np.array([*options, replaced or 0], n.dtype), n.draw_shape(1, 3))
    count = n.pick(1, x.shape[-1], x.shape[-1]) or 1
    if n.is_float:
        return n(x, replaced_value_float=replaced, imputed_value_floats=draw_weights(n, count, 10))
    return n(x, replaced_value_int64=replaced, imputed_value_int64s=draw_keys(n, n.dtype, count).tolist())


@generates("ai.onnx.ml.Normalizer", cases=90)
def normalizer(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 2)
    if x.data is not None and x.size and n.draw_bool(0.2):
        data = x.data.copy()
        np.atleast_2d(data)[0] = 0
        x = n.g.make_value(data, n.dtype, n.constant_probabilities[0])
    return n(x, norm=n.pick(None, "MAX", "L1", "L2"))


@generates("ai.onnx.ml.Scaler", cases=50)
def scaler(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 3)
    count = n.pick(1, x.shape[-1], x.shape[-1]) if x.rank < 3 and x.shape[-1] else 1
    return n(x, offset=draw_weights(n, count, n.pick(1, 1000)), scale=draw_weights(n, count, n.pick(1, 1e-3, 50)))


@generates("ai.onnx.ml.ZipMap", cases=40)
def zip_map(n: Node) -> Sequence[Value]:
    class_count = draw_class_count(n)
    x = n.draw_input(shape=(*n.pick((), (draw_row_count(n),), (n.draw_size(),)), class_count))
    return n(x, **draw_labels(n, class_count, "classlabels_int64s"))


def _draw_map(n: Node, keys: Array, entries: Array) -> Value:
    """Draw a map from some of `keys` to `entries`, which is always a graph input."""
    indices = n.draw_subset(range(len(keys)), len(keys) if n.dtype == STRING else n.pick(0, 1, 1, 1))
    return n.g.make_value(maps.encode_map(keys[indices], entries[indices]), p_constant=0)


@generates("ai.onnx.ml.DictVectorizer", cases=30)
def dict_vectorizer(n: Node) -> Sequence[Value]:
    key_dtype = {STRING: dtypes.INT64, dtypes.INT64: STRING}.get(n.dtype, n.pick(STRING, dtypes.INT64))
    keys = draw_keys(n, key_dtype, _draw_key_count(n))
    x = _draw_map(n, keys, values.draw_array(n, n.dtype, keys.shape, n.g.distribution))
    return n(x, **{f"{_LIST_SUFFIXES[key_dtype]}_vocabulary": keys.tolist()})


@generates("ai.onnx.ml.CastMap", cases=30)
def cast_map(n: Node) -> Sequence[Value]:
    count, map_form = _draw_key_count(n), n.pick(None, "DENSE", "SPARSE", "SPARSE")
    keys = np.arange(count) if map_form == "SPARSE" else draw_keys(n, dtypes.INT64, count)
    if n.dtype == STRING or n.draw_bool(0.2):
        entries = values.draw_array(n, dtypes.INT32, keys.shape, "ordinary").astype(str).astype(object)
    else:
        entries = values.draw_array(n, dtypes.FLOAT32, keys.shape, n.g.distribution)
    cast_to = f"TO_{_LIST_SUFFIXES[n.dtype].upper()}"
    return n(
        _draw_map(n, keys, entries), map_form=map_form, max_map=count if map_form == "SPARSE" else None,
        cast_to=n.draw_optional(cast_to, 0.7) if n.is_float else cast_to,
    )  # fmt: skip


@generates("com.microsoft.CDist", cases=50)
def cdist(n: Node) -> Sequence[Value]:
    a = n.draw_input(shape=(draw_row_count(n), n.draw_size()))
    b = a if n.draw_bool(0.1) else n.draw_tensor((n.draw_size(), a.shape[1]))
    return n(a, b, metric=n.pick(None, "euclidean", "euclidean", "sqeuclidean"))


@generates("com.microsoft.MurmurHash3", cases=30)
def murmur_hash3(n: Node) -> Sequence[Value]:
    x = _draw_text(n, n.draw_shape(0, 3)) if n.dtype == STRING else n.draw_input()
    return n(x, positive=n.draw_flag(), seed=n.pick(None, 0, 1, 42, 2**31, 2**32 - 1))


def _draw_text(n: Node, shape: Sequence[int]) -> Value:
    parts = n.draw_subset(_TEXT_PARTS, 3)
    texts = ["".join(n.pick_from(parts) for _ in range(n.pick(0, 1, 3, 6, 12))) for _ in range(8)]
    return draw_elements(n, np.array(texts, object), shape)


@generates("com.microsoft.Tokenizer", cases=150)
def tokenizer(n: Node) -> Sequence[Value]:
    mode: dict[str, Any] = n.pick(
        {"tokenexp": n.pick_from(_TOKEN_PATTERNS)},
        {"separators": [""] if n.draw_bool(0.15) else n.draw_subset(_SEPARATORS)[:3]},
    )
    is_by_character = mode in ({"tokenexp": "."}, {"separators": [""]})
    return n(
        _draw_text(n, n.draw_shape(1, 2)), mark=n.pick(0, 1), pad_value=n.pick("#", "", "<pad>"),
        mincharnum=1 if is_by_character else n.pick(1, 1, 2, 3), **mode,
    )  # fmt: skip

"""Random inputs from the values that a classical model distinguishes in each column."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from onnx_cases import dtypes
from onnx_cases.case import FeatureValues
from onnx_cases.dtypes import Array, DType
from onnx_cases.graph import maps

_MISSING_FRACTION = 0.1
_MAX_WORD_COUNT = 12


def apply_feature_values(
    values: Array, columns: Mapping[int | None, FeatureValues], distribution: str, rng: Generator
) -> Array:
    """Return `values`, a generic sample of `distribution`, with each of `columns` drawn from its own values."""
    table = values.reshape(math.prod(values.shape[:-1]), math.prod(values.shape[-1:])).copy()
    shared = columns.get(None, FeatureValues())
    for index in range(table.shape[1]):
        features = columns[index].merge(shared) if index in columns else shared
        with np.errstate(all="ignore"):
            table[:, index] = _sample_column(table[:, index], features, distribution, rng)
    return table.reshape(values.shape)


def sample_map(keys: FeatureValues, key_dtype: DType, values: Array, rng: Generator) -> Array:
    """Return the tensor of a map from most of the categories in `keys` to the first of `values`, repeated."""
    candidates = np.array(list(dict.fromkeys(_select_categories(keys, key_dtype))) or [0]).astype(key_dtype)
    chosen_keys = rng.permutation(candidates)[: math.ceil(0.75 * len(candidates))]
    return maps.encode_map(chosen_keys, np.resize(values, len(chosen_keys)))


def _select_categories(features: FeatureValues, dtype: DType) -> list[Any]:
    return [value for value in features.categories if isinstance(value, str) == (dtype.kind == "O")]


def _choose_evenly(options: Sequence[Any], count: int, rng: Generator, dtype: DType) -> Array:
    """Draw `count` of `options`, none of them twice before all have been drawn."""
    return rng.permutation(np.resize(rng.permutation(np.array(options, dtype)), count))


def _sample_column(generic: Array, features: FeatureValues, distribution: str, rng: Generator) -> Array:
    count, dtype, column = len(generic), generic.dtype, generic
    categories = _select_categories(features, dtype)
    if features.is_text:
        return _sample_documents(categories or generic.tolist(), count, rng)
    if features.thresholds and dtype.kind in "fi" and distribution in ("ordinary", "ties", "special"):
        column = _sample_near_thresholds(features.thresholds, count, dtype, distribution == "ties", rng)
    if categories:
        # An unknown category can be invalid, so only the special inputs have any.
        fraction = 0.5 if features.thresholds else 0.75 if distribution == "special" else 1
        chosen = _choose_evenly(categories, count, rng, np.dtype(object))
        is_representable = np.array([dtype.kind in "Of" or math.isfinite(value) for value in chosen], np.bool_)
        column = np.where((rng.random(count) < fraction) & is_representable, chosen, column)
    missing_values = [*features.missing_values, *[np.nan] * (features.accepts_nan and distribution == "special")]
    for value in missing_values:
        if dtypes.is_float(dtype) or (dtype.kind == "i" and math.isfinite(value)):
            column = np.where(rng.random(count) < _MISSING_FRACTION, value, column)
    return column


def _sample_near_thresholds(
    thresholds: Sequence[float], count: int, dtype: DType, is_adjacent: bool, rng: Generator
) -> Array:
    """Sample around `thresholds`. With `is_adjacent`, use them and the neighbouring values of `dtype`."""
    centers = _choose_evenly(thresholds, count, rng, dtypes.FLOAT64)
    if dtype.kind == "i":
        return np.asarray(np.floor(centers) + rng.integers(-1, 2, count, endpoint=True))
    if is_adjacent:
        rounded = centers.astype(dtype)
        return np.asarray(np.nextafter(rounded, rounded + rng.choice([-np.inf, 0, 0, np.inf], count).astype(dtype)))
    spread = np.std(thresholds) or abs(thresholds[0]) or 1
    return np.asarray(centers + rng.normal(0, spread / 2, count))


def _sample_documents(words: Sequence[str], count: int, rng: Generator) -> Array:
    """Return `count` sentences. Each has a run of consecutive `words`, which keeps a vocabulary's n-grams."""
    documents = []
    for start, length in zip(rng.integers(0, len(words), count), rng.integers(1, _MAX_WORD_COUNT, count), strict=True):
        tokens = [*words[start : start + length], *(words[i] for i in rng.integers(0, len(words), 3))]
        documents.append(" ".join(tokens) + str(rng.choice(["", ".", ", Unlisted!"])))
    return np.array(documents, object)

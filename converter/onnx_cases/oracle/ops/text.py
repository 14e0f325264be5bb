"""Operators on strings and tokens."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError, UndeterminedValueError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import UNSPECIFIED, IntervalTensor
from onnx_cases.oracle.registry import Ints, op
from onnx_cases.oracle.values import make_interval

_WHITESPACE = " \t\n\r\v\f"


def _map_elements(function: Callable[[Any], Any], x: Array, dtype: type = object) -> Array:
    return np.fromiter(map(function, x.flat), dtype, x.size).reshape(x.shape)


@op("StringConcat")
def string_concat(x: IntervalTensor, y: IntervalTensor) -> IntervalTensor:
    return x.map_exact(lambda a, b: np.asarray(a + b, object), y)


@op("StringSplit")
def string_split(
    x: Array, *, delimiter: str = "", maxsplit: int | None = None
) -> tuple[IntervalTensor, IntervalTensor]:
    if maxsplit is not None and maxsplit < 0:
        raise UndefinedBehaviorError("maxsplit is negative")
    if not delimiter and any(c.isspace() and c not in _WHITESPACE for c in set("".join(x.flat))):
        # ONNX does not specify whether other Unicode spaces are whitespace.
        raise UndeterminedValueError(UNSPECIFIED)
    parts = _map_elements(lambda text: text.split(delimiter or None, -1 if maxsplit is None else maxsplit), x)
    counts = _map_elements(len, parts, np.int64)
    # With a delimiter, an empty string may be split into either one substring or none.
    is_ambiguous = np.asarray((x == "") & bool(delimiter))
    if x.size and is_ambiguous.all():
        raise UndeterminedValueError(UNSPECIFIED)
    width = counts.max(initial=0)
    check_size((*x.shape, width), x.dtype)
    y = np.full((*x.shape, width), "", object)
    y[np.arange(width) < counts[..., None]] = [part for substrings in parts.flat for part in substrings]
    # The specification both preserves the last substring and strips its trailing whitespace.
    is_suffix = y != _map_elements(str.rstrip, y) if not delimiter else False
    return make_interval(y).mark_undefined(is_suffix), make_interval(counts).mark_undefined(is_ambiguous)


@op("StringNormalizer")
def string_normalizer(
    x: Array, *, case_change_action: str, is_case_sensitive: int, locale: str = "en_US",
    stopwords: Sequence[str] = (),
) -> IntervalTensor:  # fmt: skip
    actions: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    if x.shape[:-1] not in ((), (1,)) or not x.ndim or case_change_action not in actions:
        raise UndefinedBehaviorError(f"invalid shape {list(x.shape)} or case_change_action {case_change_action!r}")

    def depends_on_locale(text: str) -> bool:
        """English case mapping is one-to-one, except for letters such as sharp s and sigma."""
        is_simple = len(text.upper()) == len(text.lower()) == len(text) and "Σ" not in text.upper()
        is_known = (is_simple and locale.startswith("en")) or (text.isascii() and locale == "C")
        return not is_known and text.upper() != text.lower()

    words, fold_case = x.reshape(-1), actions["NONE" if is_case_sensitive else "LOWER"]
    is_case_folded = stopwords and not is_case_sensitive
    if not x.size or (is_case_folded and any(map(depends_on_locale, (*words, *stopwords)))):
        raise UndeterminedValueError(UNSPECIFIED)
    folded_stopwords = set(map(fold_case, stopwords))
    retained = words[_map_elements(lambda word: fold_case(word) not in folded_stopwords, words, np.bool_)]
    retained = (retained if retained.size else np.array([""], object)).reshape(*x.shape[:-1], -1)
    y = make_interval(_map_elements(actions[case_change_action], retained))
    return y.mark_undefined(case_change_action != "NONE" and _map_elements(depends_on_locale, retained, np.bool_))


def compile_pattern(pattern: str, is_longest_match: bool = False) -> Any:
    """Return the RE2 expression `pattern`, or raise UndefinedBehaviorError."""
    import re2

    options = re2.Options()
    options.log_errors, options.longest_match = False, is_longest_match
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise UndefinedBehaviorError(f"pattern is not valid RE2: {error}") from None


@op("RegexFullMatch")
def regex_full_match(x: IntervalTensor, *, pattern: str = "") -> IntervalTensor:
    expression = compile_pattern(pattern)
    matches = _map_elements(lambda text: bool(expression.fullmatch(text)), x.value, np.bool_)
    return make_interval(matches).add_flags(x.undefined_flags)


def _count_ngrams(rows: Array, ngrams: Array, stride: int) -> Array:
    """Count each of `ngrams` in each of `rows`, with its items `stride` apart."""
    span = (ngrams.shape[1] - 1) * stride + 1
    starts = np.arange(rows.shape[1] - span + 1)
    candidates = rows[:, starts[:, None] + np.arange(0, span, stride)].reshape(-1, ngrams.shape[1])
    unique_ngrams, ngram_ids = np.unique(np.concatenate([ngrams, candidates]), axis=0, return_inverse=True)
    pool_ids, candidate_ids = np.split(ngram_ids.reshape(-1), [len(ngrams)])
    flat_indices = np.repeat(np.arange(len(rows)), len(starts)) * len(unique_ngrams) + candidate_ids
    counts = np.bincount(flat_indices, minlength=len(rows) * len(unique_ngrams))
    return np.asarray(counts.reshape(len(rows), len(unique_ngrams))[:, pool_ids])


@op("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Array, *, max_gram_length: int, max_skip_count: int, min_gram_length: int, mode: str,
    ngram_counts: Ints, ngram_indexes: Ints, pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (), weights: Sequence[float] | None = None,
) -> FloatInterval:  # fmt: skip
    if x.ndim not in (1, 2) or mode not in ("TF", "IDF", "TFIDF"):
        raise UndefinedBehaviorError(f"invalid rank {x.ndim} or mode {mode!r}")
    pool = np.array(pool_strings, object) if x.dtype.kind == "O" else np.array(pool_int64s, np.int64)
    tokens = np.unique(np.concatenate([pool, x.reshape(-1)]), return_inverse=True)[1]
    rows, counts = tokens[len(pool) :].reshape(np.atleast_2d(x).shape), []
    check_size((len(rows), max(len(pool), max(ngram_indexes) + 1)), dtypes.FLOAT32)
    for length, items in enumerate(np.split(tokens[: len(pool)], ngram_counts[1:]), 1):
        ngrams = items.reshape(-1, length)
        counts.append(np.zeros((len(rows), len(ngrams))))
        if min_gram_length <= length <= max_gram_length:
            for skip in range(1 if length == 1 else min(max_skip_count, x.shape[-1]) + 1):
                check_deadline()
                counts[-1] += _count_ngrams(rows, ngrams, skip + 1)
    frequencies = np.concatenate(counts, 1)
    frequencies = np.minimum(frequencies, 1) if mode == "IDF" else frequencies
    is_weighted = mode != "TF" and weights is not None
    y, occurrences = np.zeros((2, len(rows), max(ngram_indexes) + 1))
    y[:, ngram_indexes] = frequencies * np.array(weights if is_weighted else 1)
    occurrences[:, ngram_indexes] = frequencies
    # A weight may be added once for each occurrence of its n-gram.
    result = FloatInterval(dtypes.FLOAT32, y).add_roundoff(occurrences * is_weighted)
    return result.mark_undefined(np.bincount(ngram_indexes) > 1).reshape([*x.shape[:-1], max(ngram_indexes) + 1])

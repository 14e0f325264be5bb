"""Operators on strings and tokens."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require

_SUBSTRINGS = (
    "a", "a", "b", "B", "ab", "1", "42", " ", " ", "  ", ",", ".", "\t", "\n", "é", "日本",
)  # fmt: skip
_WORDS = ("monday", "Monday", "MONDAY", "the", "The", "a", "", "a b", "Zoë", "ÉTÉ", "été", "日本")
_PATTERNS = (
    "", ".*", ".", "..", "a*", "a|ab", "[a-b]+", r"\d+", r"\w+", r"\W*", r"\S+\s?", "(?i)b+a?",
    "(?s).+", "[^a]*", "^a.*$", r"a\b.*", "(ab|a){1,2}", r"\pL+", "[[:alpha:]]+", r".*\..*", ".*?b",
)  # fmt: skip


def _draw_tokens(n: Node, shape: Sequence[int], options: Sequence[Any], max_parts: int = 0) -> Value:
    """Return `n.supplied`, or draw elements that each join up to `max_parts` of `options`."""
    if n.supplied:
        return n.supplied
    size, table = math.prod(shape), np.array(options, n.dtype)
    data = table[values.draw_indices(n, size, len(table))]
    for _ in range(max_parts - 1):
        data = data + np.where(values.draw_uniform(n, size) < 0.5, n.permute(data.tolist()), "")
    return n.g.make_value(data.reshape(shape), n.dtype, n.constant_probabilities[0])


@generates("StringConcat", cases=30)
def string_concat(n: Node) -> Sequence[Value]:
    x = n.draw_input()
    return n(x, n.draw_tensor(n.draw_broadcastable(x.shape)))


@generates("StringSplit", cases=70)
def string_split(n: Node) -> Sequence[Value]:
    x = _draw_tokens(n, n.draw_shape(0, 3), [*n.draw_subset(_SUBSTRINGS, 3), *[""] * n.draw_bool(0.2)], max_parts=4)
    return n(
        x, delimiter=n.pick(None, None, "", " ", ",", ".", "a", "ab", "日"),
        maxsplit=n.pick(None, None, None, 0, 1, 2, 100), outputs=2,
    )  # fmt: skip


@generates("StringNormalizer", cases=60)
def string_normalizer(n: Node) -> Sequence[Value]:
    words = n.draw_subset(_WORDS)
    # ONNX's checker requires the first of two dimensions to be statically 1.
    n.g.dynamic_axis_count = 0
    return n(
        _draw_tokens(n, (*n.pick((), (1,)), n.draw_size()), words), is_case_sensitive=n.draw_flag(),
        case_change_action=n.pick(None, "NONE", "LOWER", "UPPER"),
        locale=n.pick(None, "C", "C"),
        stopwords=n.pick(None, words, n.draw_subset(_WORDS)[:3], n.draw_subset(_WORDS)[:3]),
    )  # fmt: skip


@generates("RegexFullMatch", cases=50)
def regex_full_match(n: Node) -> Sequence[Value]:
    return n(_draw_tokens(n, n.draw_shape(0, 3), [*_SUBSTRINGS, ""], max_parts=2), pattern=n.pick_from(_PATTERNS))


@generates("TfIdfVectorizer", cases=70)
def tf_idf_vectorizer(n: Node) -> Sequence[Value]:
    """Use few distinct tokens, so that long n-grams also match."""
    is_text = n.dtype.kind == "O"
    tokens: list[Any] = list(n.draw_subset(_WORDS if is_text else (0, 1, 2, -3, 94, 2**31 - 1), 2)[:3])
    x = _draw_tokens(n, n.draw_shape(1, 2, allow_empty=False), tokens)
    require(x.rank in (1, 2))
    pool_gram_length = n.draw_int(1, 3)
    all_grams = [list(itertools.product(tokens, repeat=i + 1)) for i in range(pool_gram_length)]
    grams = [n.draw_subset(group, 0 if len(group[0]) < pool_gram_length else 1)[:6] for group in all_grams]
    items = [[token for gram in group for token in gram] for group in grams]
    count, max_gram_length = sum(map(len, grams)), n.draw_int(1, pool_gram_length)
    indices = n.pick(list(range(count)), n.permute(range(count + n.pick(0, 0, 2)))[:count])
    pool = {"pool_strings" if is_text else "pool_int64s": list(itertools.chain(*items))}
    return n(
        x, mode=n.pick("TF", "IDF", "TFIDF"), max_gram_length=max_gram_length,
        min_gram_length=n.draw_int(1, max_gram_length), max_skip_count=n.pick(0, 0, 1, 2, 5),
        ngram_counts=[0, *itertools.accumulate(map(len, items[:-1]))], ngram_indexes=indices,
        weights=n.draw_optional([n.pick(0.1, 0.5, 2.0, 3.0) for _ in indices]), **pool,
    )  # fmt: skip

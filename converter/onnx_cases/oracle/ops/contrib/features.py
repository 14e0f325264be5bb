"""The operators of com.microsoft that converters of scikit-learn models emit."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError, UndeterminedValueError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import UNSPECIFIED, IntervalTensor
from onnx_cases.oracle.ops.predictions import compute_squared_distances
from onnx_cases.oracle.ops.text import compile_pattern
from onnx_cases.oracle.registry import op
from onnx_cases.oracle.values import make_interval

_WORD_MASK = 2**32 - 1


@op("CDist", domain=CONTRIB_DOMAIN)
def cdist(a: FloatInterval, b: FloatInterval, *, metric: str) -> FloatInterval:
    if metric not in ("euclidean", "sqeuclidean"):
        raise OracleUnsupportedError(f"the oracle does not support CDist's metric {metric!r}")
    if a.rank != 2 or b.rank != 2:
        raise UndefinedBehaviorError("the operands must be matrices")
    squares = compute_squared_distances(a, b, may_expand=True)
    return squares.sqrt() if metric == "euclidean" else squares


@op("Tokenizer", domain=CONTRIB_DOMAIN)
def tokenizer(
    x: Array, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> IntervalTensor:
    if x.ndim not in (1, 2) or mincharnum < 1 or bool(separators) == bool(tokenexp):
        raise UndefinedBehaviorError("invalid rank or mincharnum, or not exactly one of separators and tokenexp")
    if not x.size:
        if x.shape[-1]:
            raise UndeterminedValueError(UNSPECIFIED)
        return make_interval(x)
    if tokenexp == "." or list(separators) == [""]:
        rows = list(map(list, x.flat))
    elif tokenexp:
        expression = compile_pattern(tokenexp, is_longest_match=True)
        rows = [[match.group() for match in expression.finditer(text)] for text in x.flat]
    else:
        rows = [[text] for text in x.flat]
        for separator in separators:
            expression = compile_pattern(separator, is_longest_match=True)
            rows = [[part for text in row for part in _split_text(text, expression)] for row in rows]
    rows = [[token for token in row if len(token) >= mincharnum] for row in rows]
    if mark and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    width = max(map(len, rows))
    check_size((*x.shape, width), x.dtype)
    padded_rows = [row + [pad_value] * (width - len(row)) for row in rows]
    return make_interval(np.array(padded_rows, object).reshape(*x.shape, width))


def _split_text(text: str, separator: Any) -> list[str]:
    parts, start = [], 0
    for match in separator.finditer(text):
        if not match.group():
            # The documentation defines an empty separator only as the sole one.
            raise UndeterminedValueError(UNSPECIFIED)
        parts.append(text[start : match.start()])
        start = match.end()
    return [*parts, text[start:]]


@op("MurmurHash3", domain=CONTRIB_DOMAIN)
def murmur_hash3(x: IntervalTensor, *, positive: int, seed: int) -> IntervalTensor:
    """Hash the UTF-8 encoding of a string, or the little-endian bytes of a number."""
    keys = (key.encode() if isinstance(key, str) else key.tobytes() for key in x.to_array().flat)
    hashes = np.array([_hash_bytes(key, seed & _WORD_MASK) for key in keys], np.uint32).reshape(x.shape)
    y = make_interval(hashes if positive == 1 else hashes.view(dtypes.INT32)).add_flags(x.get_uncertainty_flags())
    if isinstance(x, FloatInterval):
        # The bits of a NaN, and the sign of a computed zero, are unspecified.
        return y.mark_undefined(np.isnan(x.value) | ((x.value == 0) & (not x.is_input_data)))
    return y


def _hash_bytes(key: bytes, seed: int) -> int:
    """Return MurmurHash3_x86_32 of `key`."""

    def rotate_left(word: int, bits: int) -> int:
        return (word << bits | word >> (32 - bits)) & _WORD_MASK

    def mix_block(word: int) -> int:
        return rotate_left(word * 0xCC9E2D51 & _WORD_MASK, 15) * 0x1B873593 & _WORD_MASK

    check_deadline()
    state, tail_offset = seed, len(key) // 4 * 4
    for (block,) in struct.iter_unpack("<I", key[:tail_offset]):
        state = (rotate_left(state ^ mix_block(block), 13) * 5 + 0xE6546B64) & _WORD_MASK
    state ^= mix_block(int.from_bytes(key[tail_offset:], "little")) ^ len(key)
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = (state ^ state >> shift) * factor & _WORD_MASK
    return state

"""Operands for long reductions, on which one dropped term or shifted index changes the result.

Each function returns float64 lines: one row for each output element, and one column for each term.
"""

import math
from collections.abc import Sequence

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.generate.sampler import Sampler
from onnx_cases.generate.values import draw_indices, draw_uniform

MAX_SHORT_LENGTH = 64
_KEY_INDEX_COUNT = 6
_MASKED_LOGIT = -2048
_TERMS = np.array([-2.0, -1.0, 1.0, 2.0])


def get_line_shape(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, int]:
    """Return the number and the length of the lines in a reduction of `shape` over `axes`."""
    length = math.prod(shape[axis] for axis in axes)
    return math.prod(shape) // length, length


def arrange_lines(lines: Array, shape: Sequence[int], axes: Sequence[int]) -> Array:
    """Return a tensor of `shape` in which each of `lines` runs along the non-negative `axes`."""
    order = [axis for axis in range(len(shape)) if axis not in axes] + sorted(axes)
    return np.ascontiguousarray(lines.reshape([shape[axis] for axis in order]).transpose(np.argsort(order)))


def draw_small_integers(sampler: Sampler, shape: Sequence[int], bound: int) -> Array:
    """Draw integers from [0, `bound`), for a `bound` of at most 256, at one random byte each."""
    random_bytes = np.frombuffer(sampler.random.randbytes(math.prod(shape)), np.uint8)
    return (random_bytes.astype(np.int16) % bound).reshape(shape)


def draw_key_indices(sampler: Sampler, line_count: int, length: int) -> Array:
    """Draw six distinct indices for each line: the last, the first, a block boundary and three others."""
    boundary = min(1 << (length - 1).bit_length() - 1, length - 2)
    width = (boundary - 1) // 3
    others = 1 + width * np.arange(3) + draw_indices(sampler, 3 * line_count, width).reshape(line_count, 3)
    return np.hstack([np.tile([length - 1, 0, boundary], (line_count, 1)), others])


def draw_terms(sampler: Sampler, line_count: int, length: int, max_count: float = math.inf) -> Array:
    """Draw terms from -2, -1, 1 and 2. All but about `max_count` in each line are replaced by 0."""
    if length <= max_count:
        return np.asarray(_TERMS[draw_small_integers(sampler, (line_count, length), 4)])
    count = max(int(max_count) - _KEY_INDEX_COUNT, 0)
    indices = draw_indices(sampler, line_count * count, length).reshape(line_count, count)
    if length > MAX_SHORT_LENGTH:
        indices = np.hstack([indices, draw_key_indices(sampler, line_count, length)])
    lines = np.zeros((line_count, length))
    np.put_along_axis(lines, indices, _TERMS[draw_small_integers(sampler, indices.shape, 4)], 1)
    return lines


def draw_outliers(sampler: Sampler, line_count: int, length: int, is_sparse: bool) -> Array:
    """Draw lines whose sum of squares is dominated by six outliers, one of which is the last element.

    With `is_sparse`, the other elements and the mean are 0, so that a 16-bit sum has only six terms.
    """
    lines = draw_terms(sampler, line_count, length)
    if length <= MAX_SHORT_LENGTH:
        return lines
    magnitude = 16 if is_sparse else 2 << math.isqrt(length).bit_length()
    scales = magnitude * (1 + draw_small_integers(sampler, (line_count, 1), 4) / 4)
    weights = np.array([2, -2, 1, -1, 1, -1]) * sampler.pick(1, -1)
    lines = np.zeros_like(lines) if is_sparse else lines
    np.put_along_axis(lines, draw_key_indices(sampler, line_count, length), scales * weights, 1)
    return lines


def draw_maxima(sampler: Sampler, line_count: int, length: int, has_ties: bool = False) -> Array:
    """Draw integers below 50, with one maximum from 50 to 100 at a key index, or six if `has_ties`."""
    lines = draw_small_integers(sampler, (line_count, length), 50).astype(np.float64)
    if length <= MAX_SHORT_LENGTH:
        indices = draw_indices(sampler, line_count, length)[:, None]
    else:
        indices = draw_key_indices(sampler, line_count, length)
        if not has_ties:
            # The first line has its maximum last, unless it is the only line.
            first_column = sampler.pick(0, 0, 0, 1, 2, 3) if line_count == 1 else 0
            columns = (first_column + np.arange(line_count)) % _KEY_INDEX_COUNT
            indices = np.take_along_axis(indices, columns[:, None], 1)
    np.put_along_axis(lines, indices, 50 + draw_small_integers(sampler, (line_count, 1), 51), 1)
    return lines


def draw_logits(sampler: Sampler, line_count: int, length: int, is_sparse: bool) -> Array:
    """Draw logits of which six, including the last, have most of the probability.

    With `is_sparse`, the others are masked, so that a 16-bit sum has only six terms.
    """
    if length <= MAX_SHORT_LENGTH:
        return draw_small_integers(sampler, (line_count, length), 16) / 8
    fractions = draw_small_integers(sampler, (line_count, length), 64) / 8
    lines = _MASKED_LOGIT - 128 * fractions if is_sparse else -12 - fractions
    peaks = draw_small_integers(sampler, (line_count, _KEY_INDEX_COUNT), 4) / 8
    peaks[:, 0] = 0.5
    np.put_along_axis(lines, draw_key_indices(sampler, line_count, length), peaks, 1)
    return lines


def draw_permutation(sampler: Sampler, size: int) -> Array:
    """Draw a permutation of the integers below `size`."""
    return np.argsort(draw_uniform(sampler, size), kind="stable")

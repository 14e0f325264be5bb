"""The rounding error of a long sum, measured by adding its actual terms in the usual orders.

The oracle's worst-case interval grows with K ** 1.5 for K terms, and in float16 it accepts all
zeros from K = 768. Real errors grow with sqrt(K) (Higham and Mary, 2019), unless the terms are
similar or are ordered so that the partial sums become large. Summing the terms detects both cases.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnx_cases.dtypes import Array, DType
from onnx_cases.model_analysis import norms, op_categories, terms
from onnx_cases.model_analysis.activation_rounding import get_activation_type
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation
from onnx_cases.model_analysis.operand_rounding import has_reduced_products
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.reduced_precision import get_accumulator_type

# A sum is long if K ** 1.5 unit roundoffs, about four times its worst-case error, exceed this.
_LONG_SUM_ERROR = 2.0**-6
_LANE_COUNTS = 2, 4, 8, 16, 32, 64
_BLOCK_COUNTS = 2, 3, 4, 8
_BLOCK_LENGTHS = 16, 64, 256
# The RMS error of a sequential sum of K random terms, in unit roundoffs, divided by sqrt(K).
_RANDOM_WALK_FACTOR = 0.25
# The worst sampled element counts as this many standard deviations.
_OUTLIER_DEVIATIONS = 4
# A sum that is not in the sample may be this many times as large as any that is.
_OVERFLOW_MARGIN = 4


class AccumulationError(NamedTuple):
    """The measured relative error of a long sum."""

    noise: float
    """An element's RMS error, relative to `sqrt(sum(terms) ** 2 + sum(terms ** 2))`."""
    bias: float
    """The relative error that is common to all elements."""
    may_overflow: bool = True


def is_long_sum(step: NodeEvaluation) -> bool:
    """Return whether `step` is a sum whose worst-case interval is too wide to verify it."""
    if not (step.unrounded and isinstance(result := step.results[0], FloatInterval)):
        return False
    term_count = step.term_count
    is_wide = bool(term_count**1.5 * result.precision.roundoff >= _LONG_SUM_ERROR)
    return term_count > 1 and (is_wide or has_reduced_products(step) or bool(get_activation_type(step.node)))


def measure_accumulation(step: NodeEvaluation) -> AccumulationError:
    """Return the largest error over the usual orders, with an accumulator of the result's type.

    A wider accumulator has a smaller error.
    """
    result = step.results[0]
    assert isinstance(result, FloatInterval)
    unit = result.precision.roundoff
    matrices = terms.sample_terms(step) if terms.can_sample_terms(step) else []
    if not matrices:
        term_count = step.term_count
        error = max(math.sqrt(term_count) / 2, term_count * op_categories.CORRELATED_FRACTION) * unit
        return AccumulationError(error, error)
    dtype = get_accumulator_type(result.dtype)
    errors = [error for matrix in matrices for error in _measure_orders(matrix, dtype)]
    # A term below the rounding error of the largest term adds at most its own magnitude as error.
    magnitudes = map(np.abs, matrices)
    term_count = max(int((x > x.max(1, keepdims=True) * unit).sum(1).max()) for x in magnitudes)
    random_walk = _RANDOM_WALK_FACTOR * math.sqrt(term_count) * unit
    max_abs_sum = max(np.abs(matrix).sum(1).max() for matrix in matrices)
    return AccumulationError(
        max([random_walk, *(error.noise for error in errors)]),
        max((error.bias for error in errors), default=0),
        may_overflow=not max_abs_sum * _OVERFLOW_MARGIN < result.precision.max_finite,
    )


def _measure_orders(matrix: Array, dtype: DType) -> Iterator[AccumulationError]:
    sums = matrix.sum(1)
    magnitudes = np.hypot(sums, np.linalg.norm(matrix, axis=1))
    for simulated in _sum_in_usual_orders(matrix.astype(dtype)):
        errors = simulated.astype(np.float64) - sums
        # If a partial sum can overflow, the oracle's interval applies instead.
        is_finite = np.isfinite(errors) & (magnitudes > 0)
        relative_errors = errors[is_finite] / magnitudes[is_finite]
        outlier = np.abs(relative_errors).max(initial=0) / _OUTLIER_DEVIATIONS
        # Weighted by the magnitudes, so that a sum that cancels to nearly 0 shows no bias.
        weights = (sums / magnitudes)[is_finite]
        bias = abs(np.dot(relative_errors, weights)) / max(np.dot(weights, weights), weights.size / 4, 1)
        yield AccumulationError(max(norms.compute_rms(relative_errors), float(outlier)), float(bias))


def _sum_in_usual_orders(matrix: Array) -> Iterator[Array]:
    """Yield the sum of each row, with every partial sum rounded to the matrix's type."""
    term_count = matrix.shape[1]
    yield _sum_sequentially(matrix)
    yield _sum_sequentially(matrix[:, ::-1])
    for lane_count in _LANE_COUNTS:
        yield _sum_sequentially(_sum_sequentially(_split_rows(matrix, lane_count)))
    for length in (*_BLOCK_LENGTHS, *(-(-term_count // count) for count in _BLOCK_COUNTS)):
        yield _sum_sequentially(_sum_sequentially(_split_rows(matrix, length).swapaxes(1, 2)))
    while matrix.shape[1] > 1:
        matrix = _sum_sequentially(_split_rows(matrix, 2).swapaxes(1, 2))
    yield matrix[:, 0]


def _sum_sequentially(terms: Array) -> Array:
    """Sum along axis 1. `np.sum` would add pairwise, and in float32."""
    return np.asarray(np.add.accumulate(terms, 1, terms.dtype)[:, -1])


def _split_rows(matrix: Array, length: int) -> Array:
    """Return the shape (row, chunk, `length`), with zeros after each row's last term."""
    padding = np.zeros((len(matrix), -matrix.shape[1] % length), matrix.dtype)
    return np.hstack([matrix, padding]).reshape(len(matrix), -1, length)

"""What the estimators of ai.onnx.ml share: features, distances, post transforms and labels.

docs/ml.md lists the rules here that ONNX's text does not state.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle import elementary_functions
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor
from onnx_cases.oracle.ops.normalization import softmax
from onnx_cases.oracle.values import make_interval

POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order of TreeEnsemble's enumeration."""
# SOFTMAX_ZERO may treat a score of at most this magnitude as zero.
_NEAR_ZERO = 2.0**-23


def convert_to_float32(x: IntervalTensor) -> FloatInterval:
    """Return `x` for float32 arithmetic. An implementation may or may not round it first."""
    number = x.to_float() if isinstance(x, IntegerInterval) else x
    assert isinstance(number, FloatInterval)
    if number.dtype == dtypes.FLOAT32:
        return number
    return number.with_dtype(dtypes.FLOAT32).extend_bounds(number.convert_to(dtypes.FLOAT32))


def reshape_to_rows[T: IntervalTensor](x: T) -> T:
    """Return `x` with the shape [N, F]. A vector is one row."""
    if x.rank not in (1, 2):
        raise UndefinedBehaviorError(f"the input has rank {x.rank}, not 1 or 2")
    return x if x.rank == 2 else x.reshape([1, x.shape[0]])


def compute_squared_distances(a: FloatInterval, b: FloatInterval, may_expand: bool) -> FloatInterval:
    """Return the squared distance from each row of `a` to each row of `b`.

    With `may_expand`, the interval also covers the formula |a|^2 + |b|^2 - 2ab, which can cancel.
    """
    check_size((a.shape[0], b.shape[0]), a.dtype)
    x, y = zero_nonfinite(a.value), zero_nonfinite(b.value)
    norms = np.square(x).sum(1)[:, None] + np.square(y).sum(1)
    squares = a.with_arrays(np.maximum(norms - 2 * x @ y.T, 0))
    if not a.tracks_bounds:
        return squares
    if not (a.is_point and b.is_point):
        a_radius, b_radius = (np.linalg.norm(zero_nonfinite(z.get_radius()), axis=1) for z in (a, b))
        distances = squares.map_increasing(np.sqrt).widen_absolute(a_radius[:, None] + b_radius)
        squares = distances.clip_bounds(0, np.inf).map_increasing(np.square).with_value(squares.value)
    roundings = a.shape[1] + 3
    # `squares` itself is computed by the expanded formula, in float64.
    cancellation = 2 * roundings * norms * (2.0**-53 + may_expand * a.precision.roundoff)
    squares = squares.add_roundoff(roundings).widen_absolute(cancellation + roundings * a.precision.min_normal)
    a_is_unknown, b_is_unknown = (_find_unknown_elements(z).any(1) for z in (a, b))
    is_unknown = a_is_unknown[:, None] | b_is_unknown | ~(2 * norms <= a.precision.max_finite)
    return squares.clip_bounds(0, np.inf).mark_undefined(is_unknown, UNSTABLE)


def _find_unknown_elements(x: FloatInterval) -> Array:
    is_flagged = False if x.undefined_flags is None else x.undefined_flags != 0
    return np.asarray(~np.isfinite(x.get_magnitude()) | is_flagged)


def apply_post_transform(scores: FloatInterval, name: str) -> FloatInterval:
    """Apply the post transform `name` to each row of `scores`."""
    if name not in POST_TRANSFORMS:
        raise UndefinedBehaviorError(f"{name!r} is not a post_transform")
    if name == "SOFTMAX":
        return softmax(scores, axis=1)
    if name == "SOFTMAX_ZERO":
        return _apply_softmax_to_nonzero(scores)
    if name == "PROBIT":
        return _apply_probit(scores)
    return elementary_functions.sigmoid(scores) if name == "LOGISTIC" else scores


def _apply_softmax_to_nonzero(scores: FloatInterval) -> FloatInterval:
    is_zero = (scores.low == 0) & (scores.high == 0)
    may_be_zero = (scores.low <= _NEAR_ZERO) & (scores.high >= -_NEAR_ZERO) & ~is_zero
    is_zero_row = is_zero.all(1, keepdims=True)
    result = softmax(scores.replace_where(is_zero & ~is_zero_row, scores.make_constant(-np.inf)), axis=1)
    return result.mark_undefined(is_zero_row).mark_undefined(may_be_zero.any(1, keepdims=True), UNSTABLE)


def _apply_probit(scores: FloatInterval) -> FloatInterval:
    """Compute the quantile of the standard normal distribution, which is unspecified outside (0, 1)."""
    compute_quantile = np.vectorize(NormalDist().inv_cdf, [np.float64])
    # A formula based on erfinv rounds 2p - 1.
    p = scores.widen_absolute(scores.precision.roundoff)
    is_inside = (p.low > 0) & (p.high < 1)
    quantiles = p.replace_where(~is_inside, p.make_constant(0.5)).map_increasing(compute_quantile)
    return quantiles.add_function_error(32, absolute=8).mark_undefined(~is_inside)


def join_columns(*columns: FloatInterval) -> FloatInterval:
    """Concatenate the matrices `columns` along axis 1."""
    return columns[0].concatenate(columns[1:], 1)


def transform_binary_scores(scores: FloatInterval, name: str) -> FloatInterval:
    """Apply the post transform `name` to two columns that are derived from a single score.

    Except for LOGISTIC, it may apply before or after the second column is derived, so the result is unspecified.
    """
    return apply_post_transform(scores, name).mark_undefined(name not in ("NONE", "LOGISTIC"))


def make_labels(integers: Sequence[int], strings: Sequence[str]) -> Array:
    """Return the class labels, from the one of `integers` and `strings` that is not empty."""
    if bool(integers) == bool(strings):
        raise OracleUnsupportedError("the node must have either integer or string labels")
    return np.array(strings, object) if strings else np.array(integers, np.int64)


def find_top_candidates(scores: FloatInterval) -> Array:
    """Return a mask of the classes that may have the highest of `scores` in their row, ties included."""
    is_unknown = np.isnan(scores.value) | (False if scores.undefined_flags is None else scores.undefined_flags != 0)
    return np.asarray((scores.high >= scores.low.max(1, keepdims=True)) | is_unknown.any(1, keepdims=True))


def select_labels(labels: Array, scores: FloatInterval, *alternatives: FloatInterval) -> IntervalTensor:
    """Return the label of the highest of `scores` in each row. The top class by `alternatives` is also accepted."""
    selected = make_interval(labels[scores.value.argmax(1)], tracks_bounds=scores.tracks_bounds)
    is_candidate = find_top_candidates(scores)
    for other in alternatives:
        is_specified = True if other.undefined_flags is None else ~other.undefined_flags.any(1, keepdims=True)
        is_candidate = is_candidate | (find_top_candidates(other) & is_specified)
    is_candidate = is_candidate & (is_candidate.sum(1, keepdims=True) > 1)
    for index in np.flatnonzero(is_candidate.any(0)):
        selected = selected.extend_bounds(make_interval(labels[index : index + 1]), is_candidate[:, index])
    return selected


def classify_scores(labels: Array, scores: FloatInterval, post_transform: str) -> tuple[IntervalTensor, FloatInterval]:
    """Return a classifier's outputs. The top class may be chosen before or after `post_transform`."""
    transformed = apply_post_transform(scores, post_transform)
    return select_labels(labels, scores, transformed), transformed

"""The linear models and support vector machines of ai.onnx.ml. The latter follow LIBSVM's definitions."""

from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph.schemas import ML_DOMAIN
from onnx_cases.oracle import elementary_functions
from onnx_cases.oracle.accumulation import matmul
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor, select_where
from onnx_cases.oracle.ops import predictions
from onnx_cases.oracle.registry import op

type Floats = Sequence[float]

# LIBSVM's limits: on a pairwise probability, on the coupling's iterations, and on its gradient times the class count.
_MIN_PROBABILITY = 1e-7
_MAX_ITERATIONS = 100
_STOPPING_GRADIENT = 0.005


def _make_features(x: IntervalTensor) -> FloatInterval:
    return predictions.reshape_to_rows(predictions.convert_to_float32(x)).allow_flush()


def _make_matrix(x: FloatInterval, values: Floats | Array, row_count: int) -> FloatInterval:
    """Return `values` as `row_count` rows that are as long as those of `x`."""
    if len(values) != row_count * x.shape[1]:
        raise UndefinedBehaviorError(f"{len(values)} weights are not {row_count} rows of {x.shape[1]} features")
    return x.make_constant(np.reshape(values, (row_count, x.shape[1]))).allow_flush()


def _apply_affine(x: FloatInterval, weights: Floats | Array, biases: Floats, row_count: int) -> FloatInterval:
    if len(biases) not in (0, row_count):
        raise OracleUnsupportedError(f"there are {len(biases)} intercepts for {row_count} scores")
    bias = x.make_constant(biases) if len(biases) else None
    return matmul(x, _make_matrix(x, weights, row_count).transpose(1, 0), bias).allow_flush()


@op("LinearRegressor", domain=ML_DOMAIN)
def linear_regressor(
    x: IntervalTensor, *, coefficients: Floats, intercepts: Floats = (), post_transform: str, targets: int
) -> FloatInterval:
    scores = _apply_affine(_make_features(x), coefficients, intercepts, targets)
    return predictions.apply_post_transform(scores, post_transform)


@op("LinearClassifier", domain=ML_DOMAIN)
def linear_classifier(
    x: IntervalTensor, *, classlabels_ints: Sequence[int] = (), classlabels_strings: Sequence[str] = (),
    coefficients: Floats, intercepts: Floats = (), multi_class: int, post_transform: str,
) -> tuple[IntervalTensor, FloatInterval]:  # fmt: skip
    """`multi_class` describes how the model was trained, and has no effect."""
    labels, features = predictions.make_labels(classlabels_ints, classlabels_strings), _make_features(x)
    if len(labels) != 2 or (len(intercepts) or len(coefficients) // features.shape[1]) != 1:
        scores = _apply_affine(features, coefficients, intercepts, len(labels))
        return predictions.classify_scores(labels, scores, post_transform)
    score = _apply_affine(features, coefficients, intercepts, 1)
    scores = predictions.join_columns(-score, score)
    transformed = predictions.transform_binary_scores(scores, post_transform)
    label = predictions.select_labels(labels, scores, transformed)
    if post_transform == "NONE":
        # The first label's score may be the negation or the complement of the second's.
        transformed = transformed.extend_bounds(predictions.join_columns(1 - score, score))
    return label, transformed


def _apply_kernel(x: FloatInterval, vectors: Floats, vector_count: int, name: str, parameters: Floats) -> FloatInterval:
    """Return the kernel `name` of each row of `x` with each of the support `vectors`."""
    gamma, coef0, degree = parameters or (0, 0, 0)
    matrix = _make_matrix(x, vectors, vector_count)
    if name == "RBF":
        return elementary_functions.exp(predictions.compute_squared_distances(x, matrix, may_expand=False) * -gamma)
    if name == "LINEAR":
        return matmul(x, matrix.transpose(1, 0))
    # `gamma` may scale each term or their sum.
    argument = matmul(x, matrix.transpose(1, 0) * gamma, x.make_constant(coef0))
    if name == "SIGMOID":
        return elementary_functions.tanh(argument)
    if name != "POLY":
        raise UndefinedBehaviorError(f"{name!r} is not a kernel_type")
    return elementary_functions.power(argument, x.make_constant(degree))


@op("SVMRegressor", domain=ML_DOMAIN)
def svm_regressor(
    x: IntervalTensor, *, coefficients: Floats, kernel_params: Floats = (), kernel_type: str, n_supports: int,
    one_class: int, post_transform: str, rho: Floats, support_vectors: Floats = (),
) -> FloatInterval:  # fmt: skip
    features = _make_features(x)
    if n_supports:
        features = _apply_kernel(features, support_vectors, n_supports, kernel_type, kernel_params)
    score = _apply_affine(features, coefficients, rho, 1)
    if one_class:
        sign = select_where(score.mark_nan_undefined() > 0, score.make_constant(1), score.make_constant(-1))
        return sign.mark_undefined(post_transform != "NONE")
    return predictions.apply_post_transform(score, post_transform)


@op("SVMClassifier", domain=ML_DOMAIN)
def svm_classifier(
    x: IntervalTensor, *, classlabels_ints: Sequence[int] = (), classlabels_strings: Sequence[str] = (),
    coefficients: Floats, kernel_params: Floats = (), kernel_type: str, post_transform: str, prob_a: Floats = (),
    prob_b: Floats = (), rho: Floats, support_vectors: Floats = (), vectors_per_class: Sequence[int] = (),
) -> tuple[IntervalTensor, FloatInterval]:  # fmt: skip
    labels, features = predictions.make_labels(classlabels_ints, classlabels_strings), _make_features(x)
    if not sum(vectors_per_class):
        if len(rho) != 1 or prob_a:
            raise OracleUnsupportedError("without support vectors, only one rho and no probabilities are defined")
        scores = _apply_affine(features, coefficients, [*rho] * len(labels), len(labels))
        return predictions.classify_scores(labels, scores, post_transform)
    if len(vectors_per_class) != len(labels):
        raise UndefinedBehaviorError(f"vectors_per_class does not have {len(labels)} entries")
    kernels = _apply_kernel(features, support_vectors, sum(vectors_per_class), kernel_type, kernel_params)
    pair_weights = _arrange_pair_weights(coefficients, vectors_per_class)
    decisions = _apply_affine(kernels, pair_weights.reshape(-1), rho, len(pair_weights))
    # A pair gives the other classes' vectors a zero weight, which a runtime may skip or multiply.
    decisions = decisions.mark_undefined(~np.isfinite(kernels.get_magnitude()).all(1, keepdims=True))
    votes = _count_votes(decisions, len(labels))
    if prob_a:
        pairwise = elementary_functions.sigmoid(-(decisions * np.array(prob_a) + np.array(prob_b)))
        probabilities = _couple_probabilities(pairwise, len(labels))
        # scikit-learn selects the label by votes, and LIBSVM by probability.
        label = predictions.select_labels(labels, votes, probabilities)
        return label, predictions.apply_post_transform(probabilities, post_transform)
    label = predictions.select_labels(labels, votes)
    if len(labels) == 2:
        return label, predictions.transform_binary_scores(
            predictions.join_columns(-decisions, decisions), post_transform
        )
    return label, predictions.apply_post_transform(decisions, post_transform)


def _arrange_pair_weights(coefficients: Floats, vectors_per_class: Sequence[int]) -> Array:
    """Return the weight of every support vector in the decision function of each pair of classes."""
    class_count = len(vectors_per_class)
    classes = np.repeat(np.arange(class_count), vectors_per_class)
    check_size((class_count * (class_count - 1) // 2, len(classes)), dtypes.FLOAT32)
    table, (first, second) = np.reshape(coefficients, (class_count - 1, len(classes))), np.triu_indices(class_count, 1)
    return np.where(classes == first[:, None], table[second - 1], np.where(classes == second[:, None], table[first], 0))


def _count_votes(decisions: FloatInterval, class_count: int) -> FloatInterval:
    """Count the pairs that each class wins. A positive decision is a win for the first class of its pair."""
    first, second = (np.eye(class_count)[indices] for indices in np.triu_indices(class_count, 1))
    wins = decisions.mark_nan_undefined() > 0
    value, low, high = (
        first_wins @ first + ~second_loses @ second
        for first_wins, second_loses in ((wins.value, wins.value), (wins.low, wins.high), (wins.high, wins.low))
    )
    is_unknown = wins.undefined_flags is not None and wins.undefined_flags.any(1, keepdims=True)
    return decisions.with_arrays(value, low, high).mark_undefined(is_unknown, UNSTABLE)


def _couple_probabilities(pairwise: FloatInterval, class_count: int) -> FloatInterval:
    """Return class probabilities by the second method of Wu, Lin and Weng (2004).

    They minimise p'Qp subject to sum(p) = 1. The interval contains every iterate of the paper's coordinate descent,
    from the first that may meet LIBSVM's stopping criterion to the minimum.
    """
    row_count, (first, second) = pairwise.shape[0], np.triu_indices(class_count, 1)
    check_size((row_count, class_count, class_count), pairwise.dtype)
    r = np.zeros((row_count, class_count, class_count))
    r[:, first, second] = zero_nonfinite(pairwise.value).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    r[:, second, first] = 1 - r[:, first, second]
    q = np.eye(class_count) * np.square(r).sum(1, keepdims=True) - r * r.transpose(0, 2, 1)
    # An estimate of the effect of the operands' error, and of the iteration's own rounding.
    error = 4 * class_count * (pairwise.get_radius().max(1, keepdims=True) + 8 * pairwise.precision.roundoff)
    p = np.full((row_count, class_count), 1 / class_count)
    low, high = np.full(p.shape, np.inf), np.full(p.shape, -np.inf)
    for _ in range(_MAX_ITERATIONS):
        check_deadline()
        gradient_norm = np.abs(_compute_gradient(q, p)).max(1, keepdims=True)
        may_stop = gradient_norm < _STOPPING_GRADIENT / class_count + error
        low, high = np.where(may_stop, np.minimum(low, p), low), np.where(may_stop, np.maximum(high, p), high)
        if (gradient_norm < pairwise.precision.roundoff / 16).all():
            break
        for i in range(class_count):
            p[:, i] -= _compute_gradient(q, p)[:, i] / q[:, i, i]
            p /= p.sum(1, keepdims=True)
    if not pairwise.tracks_bounds:
        return pairwise.with_arrays(p)
    result = pairwise.with_arrays(p, np.minimum(low, p), np.maximum(high, p)).widen_absolute(zero_nonfinite(error))
    flags = pairwise.mark_nan_undefined().undefined_flags
    return result.add_flags(None if flags is None else np.bitwise_or.reduce(flags, 1, keepdims=True))


def _compute_gradient(q: Array, p: Array) -> Array:
    """Return Qp - p'Qp for each row of `p`. It is zero at the constrained minimum."""
    product = np.matvec(q, p)
    return np.asarray(product - (p * product).sum(1, keepdims=True))

"""Matrix products, Einsum and Det."""

import functools
import math

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, Shape
from onnx_cases.oracle.accumulation import accumulate_terms, matmul, sum_products
from onnx_cases.oracle.casts import round_to_integer
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import UNSTABLE, propagate_flags
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.reduced_operands import widen_product_operand
from onnx_cases.oracle.registry import op

op("MatMul")(matmul)


@op("Gemm")
def gemm(
    a: NumericInterval,
    b: NumericInterval,
    c: NumericInterval | None = None,
    *,
    alpha: float,
    beta: float,
    trans_a: int,
    trans_b: int,
) -> NumericInterval:
    a = a.move_axis(-1, -2) if trans_a and a.rank > 1 else a
    b = b.transpose(1, 0) if trans_b else b
    if isinstance(a, IntegerInterval):
        return _scale_integer_gemm(matmul(a, b), c, alpha, beta)
    # alpha may scale each product or their sum.
    scaled = b if alpha == 1 else b * alpha
    if c is None or beta == 0:
        # From version 29, C is unused if beta is 0. Earlier, 0 times an infinity could be NaN.
        y = matmul(a, scaled).mark_undefined(c is not None and ~np.isfinite(c.value))
    else:
        y = matmul(a, scaled, c if beta == 1 else c * beta)
    if alpha == 1 or not y.tracks_bounds:
        return y
    # The sum may overflow before it is scaled. With an alpha of 0, as in BLAS, it may be skipped.
    unscaled = matmul(a, b)
    is_finite = np.isfinite(unscaled.value) | np.isfinite(y.value)
    may_overflow = ~np.isfinite(unscaled.high - unscaled.low) & (is_finite | (alpha == 0))
    return y.mark_undefined(may_overflow, UNSTABLE)


def _scale_integer_gemm(y: NumericInterval, c: NumericInterval | None, alpha: float, beta: float) -> NumericInterval:
    assert isinstance(y, IntegerInterval) and (c is None or isinstance(c, IntegerInterval))
    min_value, max_value = y.type_range
    if all(factor % 1 == 0 and min_value <= factor <= max_value for factor in (alpha, beta)):
        return y * int(alpha) + (0 if c is None else c * int(beta))
    # ONNX does not specify how a non-integer alpha or beta, or its product, is rounded.
    as_float = y.to_float(dtypes.FLOAT32) * alpha + (0 if c is None else c.to_float(dtypes.FLOAT32) * beta)
    return round_to_integer(as_float, y.dtype).mark_undefined(True)


@op("Einsum")
def einsum(*operands: NumericInterval, equation: str) -> NumericInterval:
    equation, arrays = equation.replace(" ", ""), [x.value for x in operands]
    # Contracting tensors of ones counts the products in each output element.
    term_count = np.einsum(equation, *(np.ones(x.shape) for x in arrays), optimize=True).max(initial=0)
    if not term_count:
        # Each sum is empty, but a runtime may compute it first and multiply an infinity by that 0.
        zeros = np.einsum(equation, *map(np.zeros_like, arrays), optimize=True)
        is_nonfinite = any(not np.isfinite(x).all() for x in arrays)
        return operands[0].with_arrays(np.asarray(zeros)).mark_undefined(is_nonfinite, UNSTABLE)
    if len(operands) == 1:
        return accumulate_terms(operands[0], lambda x: np.einsum(equation, x), int(term_count))
    if len(operands) == 2:
        a, b = operands
        if isinstance(a, FloatInterval) and isinstance(b, FloatInterval) and a.tracks_bounds:
            a_length, b_length = _count_private_terms(equation, a.shape, b.shape)
            a = _mark_overflow(a, a_length, b_length)
            b = _mark_overflow(b, b_length, a_length)
        return sum_products(
            a, b, lambda x, y: np.einsum(equation, x, y, optimize=x.size * y.size > 1 << 14), int(term_count)
        )
    # The operands are contracted in pairs, so each intermediate result is also an operand.
    operands = tuple(widen_product_operand(x, rounding_count=2) for x in operands)
    return _contract_many(operands, equation, int(term_count))


def _count_private_terms(equation: str, *shapes: Shape) -> list[int]:
    """Return each operand's reduction length over the summed axes that no other operand has.

    A runtime may sum over those axes before it multiplies.
    """
    inputs, arrow, output = equation.partition("->")
    terms, lengths = inputs.split(","), []
    for term, shape in zip(terms, shapes, strict=True):
        leading, _, trailing = term.partition("...")
        sizes = dict(zip(leading, shape, strict=False))
        sizes.update(zip(trailing[::-1], shape[::-1], strict=False))
        private = (label for label in sizes if inputs.count(label) == term.count(label))
        summed = (label for label in private if (label not in output if arrow else term.count(label) > 1))
        lengths.append(math.prod(sizes[label] for label in summed))
    return lengths


def _mark_overflow(x: FloatInterval, length: int, other_length: int) -> FloatInterval:
    """Mark the elements that make the result depend on the order of summing and multiplying.

    A sum of `length` of them may overflow, and an infinity may multiply a sum of `other_length`
    terms that have both signs.
    """
    if length == other_length == 1:
        return x
    return x.mark_undefined(x.get_magnitude() > x.precision.max_finite / length, UNSTABLE)


def _contract_many(operands: tuple[NumericInterval, ...], equation: str, term_count: int) -> NumericInterval:
    def contract(*arrays: Array) -> Array:
        return np.asarray(np.einsum(equation, *arrays, optimize=True))

    first = operands[0]
    result = first.with_arrays(contract(*(x.value for x in operands)))
    ones = [np.ones(x.shape) for x in operands]

    def sum_dependencies(i: int, mask: Array) -> Array:
        return contract(*ones[:i], mask, *ones[i + 1 :])

    for i, x in enumerate(operands):
        operand_flags = (
            x.get_uncertainty_flags()
            if isinstance(x, IntegerInterval)
            else x.mark_undefined(~np.isfinite(x.high - x.low), UNSTABLE).undefined_flags
        )
        result = result.add_flags(propagate_flags(operand_flags, functools.partial(sum_dependencies, i)))
    float_operands = [x.to_float() if isinstance(x, IntegerInterval) else x for x in operands]
    magnitude = contract(*(zero_nonfinite(x.value, np.abs) for x in float_operands))
    if isinstance(result, IntegerInterval):
        # Near a 64-bit type's maximum, `magnitude` is rounded up to an out-of-range float.
        return result.mark_undefined(magnitude >= float(first.type_range[1] + 1))
    assert isinstance(result, FloatInterval)
    max_magnitude = contract(
        *(zero_nonfinite(np.abs(x.value) + x.get_radius()) for x in float_operands if isinstance(x, FloatInterval))
    )
    precision = result.precision
    # The large factors may be multiplied first and overflow, or the small ones and underflow.
    large_product = contract(*(np.maximum(zero_nonfinite(x.value, np.abs), 1) for x in float_operands))
    tolerance = (
        max_magnitude
        - magnitude
        + max_magnitude * (term_count + len(operands)) * precision.roundoff
        + large_product * precision.underflow_error
    )
    return result.widen_absolute(zero_nonfinite(tolerance)).mark_undefined(
        np.maximum(max_magnitude, large_product) > precision.max_finite, UNSTABLE
    )


@op("Det")
def det(x: FloatInterval) -> FloatInterval:
    """Elimination is backward stable: its result is the determinant of a perturbed matrix.

    The error is bounded through the singular values, whose product is the determinant's magnitude.
    """
    size, precision = x.shape[-1], x.precision
    is_nonfinite = ~x.is_bounded().all((-1, -2))
    matrix = zero_nonfinite(x.value)
    result = x.with_arrays(np.where(is_nonfinite, np.nan, np.linalg.det(matrix)))
    if not x.tracks_bounds:
        return result
    singular_values = np.linalg.svd(matrix, compute_uv=False)
    perturbation = np.linalg.norm(
        zero_nonfinite(x.get_radius()) + 2 * size * precision.roundoff * np.abs(matrix), axis=(-1, -2)
    )
    tolerance = np.prod(singular_values + perturbation[..., None], -1) - np.prod(singular_values, -1)
    result = (
        result.widen_absolute(tolerance)
        .add_roundoff(2 * size)
        .add_flags(propagate_flags(x.undefined_flags, lambda m: m.sum((-1, -2))))
    )
    # The algorithm determines which non-finite value results, and whether an operation overflows.
    may_overflow = np.prod(np.maximum(singular_values, 1), -1) > precision.max_finite / math.sqrt(size + 1)
    return result.mark_undefined(is_nonfinite).mark_undefined(may_overflow, UNSTABLE)

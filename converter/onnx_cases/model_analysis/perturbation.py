"""Random simulation of the rounding error in the outputs of one node.

An interval is a worst-case bound, which over many nodes far exceeds any real error. The simulated
errors have realistic magnitudes: that of a long sum grows with the square root of its length.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.model_analysis import accumulation, attention_categories, op_categories
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation, Operands
from onnx_cases.model_analysis.norms import MAX_APPROXIMATION_SCALE
from onnx_cases.model_analysis.operand_rounding import round_operands
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor
from onnx_cases.oracle.precision import round_to_nearest
from onnx_cases.oracle.values import UnknownValue, Value, make_interval

# In unit roundoffs: the relative error of a basic operator, and the absolute error of a logarithm
# or a gate.
_BASIC_ROUNDOFFS = 3
_ABSOLUTE_ROUNDOFFS = 16
# The maximum relative error that a product is allowed without a measurement. In float32 it covers
# algorithms such as Winograd's, which sum different terms.
_MAX_UNMEASURED_ERROR = 2.0**-16
# In unit roundoffs: the error of the steps around the sum in an operator such as Softmax.
_COMPOSITE_ROUNDOFFS = 6
UNSTABLE_SHAPE = UnknownValue("rounding error can change its shape", UNSTABLE)


class RoundingSimulator:
    """Simulates the rounding error of the node of `step`.

    With `is_worst_case`, the errors are as large as those of any correct implementation. For a long
    sum they are measured on its terms, and otherwise they span the operator's interval.
    """

    def __init__(self, step: NodeEvaluation, rng: np.random.Generator, is_worst_case: bool) -> None:
        self._step, self._rng, self._is_worst_case = step, rng, is_worst_case

    def compute_results(self, operands: Operands, run_index: int) -> Sequence[Value]:
        """Return possible outputs for `operands`, which are near the step's nominal operands."""
        step, op_type = self._step, self._step.node.op_type
        operands = round_operands(step, operands, run_index, self._is_worst_case, self._rng)
        try:
            if self._is_worst_case and accumulation.is_long_sum(step):
                pairs = zip(self._simulate_long_sum(operands, run_index), step.intervals, strict=True)
                return [_fill_unspecified(y, self._mark_overflows(interval), run_index) for y, interval in pairs]
            if not step.unrounded or (self._is_worst_case and op_type not in op_categories.PRODUCTS):
                return self._sample_intervals(operands, run_index)
            if op_type in op_categories.BASIC_ARITHMETIC:
                return self._simulate_arithmetic(operands)
            results = self._simulate_sum(operands)
            if not self._is_worst_case:
                return results
            return [
                _fill_unspecified(y, interval, run_index) for y, interval in zip(results, step.intervals, strict=True)
            ]
        except UndefinedBehaviorError:
            return [UNSTABLE_SHAPE] * len(step.results)

    def _evaluate(self, operands: Operands, nominal: Sequence[Value]) -> Sequence[Value]:
        step = self._step
        if all(operands[name] is value for name, value in step.operands.items()):
            return nominal
        return step.evaluator.compute(step.node, operands, tracked=False)

    def _perturb(self, x: FloatInterval, radius: Array | float, is_relative: bool = False) -> FloatInterval:
        return perturb(x, radius, self._rng, is_relative)

    @functools.cached_property
    def _inexact_mask(self) -> Array:
        """The output elements that need rounding. Sizes computed in floats must stay exact."""
        (exact,), (rounded,) = self._step.unrounded[:1], self._step.results[:1]
        assert isinstance(exact, FloatInterval) and isinstance(rounded, FloatInterval)
        is_double = exact.dtype == dtypes.FLOAT64
        return np.asarray(
            exact.value != (round_to_nearest(exact.value, dtypes.FLOAT32) if is_double else rounded.value)
        )

    def _simulate_arithmetic(self, operands: Operands) -> Sequence[Value]:
        (y,) = self._evaluate(operands, self._step.unrounded)
        assert isinstance(y, FloatInterval)
        if not self._inexact_mask.any():
            return self._evaluate(operands, self._step.results)
        precision = y.precision
        relative_error = max(_BASIC_ROUNDOFFS * precision.wide_roundoff, 2 * precision.roundoff)
        return [
            self._add_underflow_error(
                self._perturb(y, self._inexact_mask * np.float32(relative_error), is_relative=True)
            )
        ]

    def _add_underflow_error(self, y: FloatInterval) -> FloatInterval:
        """Add absolute error to `y` in a narrow type, whose subnormals are coarse and common."""
        return self._perturb(y, 2 * y.precision.underflow_error) if y.precision.is_narrow else y

    def _simulate_sum(self, operands: Operands) -> Sequence[Value]:
        """Perturb the terms as well as the sum, which gives a larger error under cancellation."""
        step, node = self._step, self._step.node
        x = operands[node.input[0]]
        assert isinstance(x, FloatInterval)
        if not (self._inexact_mask.any() or self._is_worst_case):
            return self._evaluate(operands, step.results)
        precision, term_count = (x.precision, step.term_count)
        roundoff_count = math.sqrt(term_count) / 2 + 1
        if self._is_worst_case:
            relative_error = max(roundoff_count, term_count * op_categories.CORRELATED_FRACTION) * precision.roundoff
        else:
            # Narrow types are nearly always accumulated in float32.
            relative_error = roundoff_count * precision.wide_roundoff + precision.is_narrow * 2 * precision.roundoff
        if node.op_type in op_categories.SUMS_OF_EXPONENTIALS:
            # The input may contain a mask of maximal magnitude, and is shifted but never summed.
            relative_error += _ABSOLUTE_ROUNDOFFS * precision.wide_roundoff
        else:
            operands = {**operands, node.input[0]: self._perturb(x, relative_error, is_relative=True)}
        results = [y for y in self._evaluate(operands, step.unrounded) if isinstance(y, FloatInterval)]
        if node.op_type in op_categories.LOGARITHMS_OF_SUMS or node.op_type in op_categories.RECURRENT:
            results = [
                self._perturb(y, _ABSOLUTE_ROUNDOFFS * precision.wide_roundoff + relative_error) for y in results
            ]
        return [self._add_underflow_error(self._perturb(y, relative_error, is_relative=True)) for y in results]

    @functools.cached_property
    def _accumulation_error(self) -> accumulation.AccumulationError:
        return accumulation.measure_accumulation(self._step)

    def _simulate_long_sum(self, operands: Operands, run_index: int) -> Sequence[Value]:
        """Return the results of a long sum whose accumulator has the node's own type."""
        step, op_type, name = self._step, self._step.node.op_type, self._step.node.input[0]
        x, (noise, bias, _) = operands[name], self._accumulation_error
        assert isinstance(x, FloatInterval)
        precision, term_count = (x.precision, step.term_count)
        noise = max(
            noise, min(term_count * op_categories.CORRELATED_FRACTION * precision.roundoff, _MAX_UNMEASURED_ERROR)
        )
        noise = math.hypot(noise, precision.roundoff)
        if op_type not in (*op_categories.PRODUCTS, *op_categories.REDUCTIONS, *op_categories.POOLS, "CumSum"):
            # Many elements depend on one sum, so they share its error.
            bias, noise = (max(bias, noise), math.hypot(noise, _COMPOSITE_ROUNDOFFS * precision.roundoff))
        if op_type not in op_categories.SUMS_OF_EXPONENTIALS:
            noisy = FloatInterval(x.dtype, x.value * (1 + self._sample_noise(x, noise)), tracks_bounds=False)
            operands = {**operands, name: noisy}
        results: list[Value] = []
        for y in self._evaluate(operands, step.unrounded):
            assert isinstance(y, FloatInterval)
            error = self._sample_noise(y, noise) + (-1) ** run_index * bias
            if op_type in op_categories.LOGARITHMS_OF_SUMS:
                # It may be computed as x - (max(x) + log(sum)).
                magnitude = np.abs(y.value) + abs(x.value.max())
                error += self._sample_noise(y, precision.roundoff) * magnitude
            else:
                error *= np.hypot(y.value, op_type in op_categories.RECURRENT)
                error *= np.where(y.value < 0, -1, 1)
            error += self._sample_noise(y, math.sqrt(term_count) * precision.underflow_error)
            results.append(FloatInterval(y.dtype, y.value + error, tracks_bounds=False))
        return results

    def _mark_overflows(self, interval: Value) -> Value:
        """Flag the elements of `interval` that can overflow as undefined.

        The worst-case interval of a quotient of sums can be unbounded without any overflow.
        """
        if not isinstance(interval, FloatInterval):
            return interval
        is_quotient = self._step.node.op_type in op_categories.NORMALIZATIONS | op_categories.SUMS_OF_EXPONENTIALS
        if attention_categories.is_composite(self._step.node) or (
            is_quotient and not self._accumulation_error.may_overflow
        ):
            return interval.with_arrays(interval.value)
        return interval.mark_undefined(np.isinf(interval.get_radius()), UNSTABLE)

    def _sample_noise(self, x: FloatInterval, deviation: float) -> Array:
        return np.asarray(self._rng.uniform(-1, 1, x.shape) * (math.sqrt(3) * deviation))

    def _sample_intervals(self, operands: Operands, run_index: int) -> Sequence[Value]:
        step = self._step
        computed = self._evaluate(operands, step.results)
        results = []
        for y, interval, nominal in zip(computed, step.intervals, step.results, strict=True):
            if isinstance(y, IntervalTensor) and isinstance(nominal, IntervalTensor) and y.shape != nominal.shape:
                y = UNSTABLE_SHAPE
            elif isinstance(y, FloatInterval) and isinstance(interval, FloatInterval) and not interval.is_point:
                y = self._perturb_within(y, interval, run_index)
            results.append(_fill_unspecified(y, interval, run_index))
        return results

    def _perturb_within(self, y: FloatInterval, interval: FloatInterval, run_index: int) -> FloatInterval:
        radius = interval.get_radius()
        is_unbounded, radius = np.isinf(radius), zero_nonfinite(radius)
        is_wide = radius.sum() > MAX_APPROXIMATION_SCALE * zero_nonfinite(interval.value, np.abs).sum()
        if run_index < 2 and (is_wide or self._is_worst_case):
            # An interval can span two interpretations of the specification, which differ by a bias.
            y = y.make_constant(y.value + np.copysign(radius, y.value) * (0.5 - run_index))
        else:
            y = self._perturb(y, radius)
        if is_unbounded.any():
            # A mask near the type's limit may overflow, but only in one direction.
            return y.replace_where(is_unbounded, y.make_constant(interval.high if run_index % 2 else interval.low))
        return y


def perturb(
    x: FloatInterval, radius: Array | float, rng: np.random.Generator, is_relative: bool = False
) -> FloatInterval:
    """Return `x` plus a random error of at most `radius`, or `radius * x` if `is_relative`.

    Half of the error is common to all elements, as that of an approximation can be.
    """
    error = rng.random(x.shape, np.float32) + np.float32(rng.random() - 1)
    value = np.multiply(error, x.value if is_relative else 1.0, dtype=np.float64)
    value *= radius
    value += x.value
    return FloatInterval(x.dtype, value, tracks_bounds=False)


def choose_directions(interval: IntervalTensor, run_count: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield, for each of `run_count` runs, a mask of the elements that are rounded up.

    Each pair of runs covers both directions. A tie-breaking rule moves all elements in one
    direction, so the second pair does too. The third moves them away from and towards the median.
    """
    is_up = np.asarray(False)
    for run_index in range(run_count):
        if run_index % 2:
            is_up = ~is_up
        elif run_index == 2:
            is_up = np.ones(interval.shape, np.bool_)
        elif run_index == 4 and interval.size and interval.value.dtype.kind in "iuf":
            is_up = np.asarray(interval.value > np.median(interval.value))
        else:
            is_up = np.asarray(rng.random(interval.shape) < 0.5)
        yield is_up


def sample_bounds(interval: Value, run_count: int, rng: np.random.Generator) -> list[Value]:
    """Return `run_count` values whose elements are bounds of `interval`. Each pair covers both."""
    if isinstance(interval, list):
        items = [sample_bounds(item, run_count, rng) for item in interval]
        return [[item[run_index] for item in items] for run_index in range(run_count)]
    if not isinstance(interval, IntervalTensor):
        return [interval] * run_count
    values: list[Value] = []
    for run_index, is_upper in enumerate(choose_directions(interval, run_count, rng)):
        value = make_interval(np.where(is_upper, interval.high, interval.low), interval.dtype, tracks_bounds=False)
        values.append(_fill_unspecified(value, interval, run_index))
    return values


def _fill_unspecified(y: Value, interval: Value, run_index: int) -> Value:
    """Return `y` with extreme values in the elements that `interval` leaves unspecified."""
    if (
        not (isinstance(y, IntervalTensor) and isinstance(interval, IntervalTensor))
        or (flags := interval.undefined_flags) is None
    ):
        return y
    extreme: object
    if isinstance(y, FloatInterval):
        extreme = (-1) ** run_index * np.inf
    elif y.value.dtype.kind in "iub":
        extreme = np.array(dtypes.get_integer_range(y.dtype)[run_index % 2], y.value.dtype)
    else:
        extreme = "?" if y.value.dtype.kind == "O" else np.nan
    return make_interval(np.where(flags != 0, extreme, y.value), y.dtype, tracks_bounds=False)

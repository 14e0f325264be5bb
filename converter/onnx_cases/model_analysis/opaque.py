"""Rounding error of an opaque operator: one that the oracle lacks, so a runtime computes it.

Its formula is unknown, so it is assumed to be a sum along its longest input axis.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.model_analysis import norms, op_categories
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation, Operands
from onnx_cases.model_analysis.perturbation import UNSTABLE_SHAPE, perturb
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor
from onnx_cases.oracle.reduced_precision import get_reduced_precision
from onnx_cases.oracle.values import Value, make_interval

# Relative errors. The first covers approximated functions and `ai.onnx.ml`'s float32 attributes.
_MIN_ERROR = 2.0**-15
_INT8_ERROR = 2.0**-7
_ACTIVATION_QUANTIZING_OPS = frozenset(["DynamicQuantizeLSTM", "QAttention"])
# MatMulNBits' `accuracy_level` permits float16, bfloat16 or int8 for the activations.
_ERROR_BY_ACCURACY_LEVEL = {2: 2.0**-7, 3: 2.0**-5, 4: _INT8_ERROR}
_PRODUCT_NAME = re.compile("MatMul|Gemm|Conv|Attention|LSTM|GRU|MoE|RelativePositionBias")
# A saturating function such as `1 + erf(x)` has an absolute error, in proportion to `x` up to this.
_SATURATION_LIMIT = 8
_OPERAND_ROUNDOFFS = 4
# Two scores are tied if they differ by less than this multiple of their error.
_TIE_MARGIN = 8


class OpaqueRoundingSimulator:
    """Simulates the rounding error of the opaque node of `step`.

    With `is_worst_case`, the operands are perturbed too, which measures the node's conditioning.
    """

    def __init__(self, step: NodeEvaluation, rng: np.random.Generator, is_worst_case: bool) -> None:
        self._step, self._rng, self._is_worst_case = step, rng, is_worst_case
        constants = step.evaluator.subgraph.indexed_model.constants
        self._activations = {
            name: x for name, x in step.operands.items() if isinstance(x, FloatInterval) and name not in constants
        }

    def compute_results(self, perturbed: Operands) -> Sequence[Value]:
        """Return possible outputs, with the operands in `perturbed` replacing the nominal ones."""
        step, perturbed = self._step, dict(perturbed)
        for name, nominal in self._activations.items() if self._is_worst_case else ():
            if isinstance(x := perturbed.get(name, nominal), FloatInterval):
                error = _OPERAND_ROUNDOFFS * x.precision.roundoff
                perturbed[name] = perturb(x, error, self._rng, is_relative=True)
        results = step.evaluator.run_on_runtime(step, perturbed) if perturbed else step.results
        return [self._add_error(y, nominal) for y, nominal in zip(results, step.results, strict=True)]

    def _add_error(self, y: Value, nominal: Value) -> Value:
        if not (isinstance(y, IntervalTensor) and isinstance(nominal, IntervalTensor) and y.shape == nominal.shape):
            return UNSTABLE_SHAPE
        if not isinstance(y, FloatInterval):
            return y
        error = self._get_relative_error(y)
        max_magnitude = max(
            (zero_nonfinite(x.get_magnitude()).max(initial=0) for x in self._activations.values()), default=0
        )
        absolute_error = min(max_magnitude, _SATURATION_LIMIT) * max(
            y.precision.roundoff, 4 * y.precision.wide_roundoff
        )
        radius = error * norms.compute_rms(zero_nonfinite(y.value)) + absolute_error + y.precision.underflow_error
        return perturb(perturb(y, error, self._rng, is_relative=True), radius, self._rng)

    def _get_relative_error(self, y: FloatInterval) -> float:
        node, operands = self._step.node, self._activations.values()
        unit = max(x.precision.roundoff for x in (y, *operands))
        term_count = max((size for x in operands for size in x.shape), default=1)
        return max(
            _MIN_ERROR,
            (4 + math.sqrt(term_count) / 2) * unit,
            self._get_product_error(y),
            _INT8_ERROR * (node.op_type in _ACTIVATION_QUANTIZING_OPS),
            _ERROR_BY_ACCURACY_LEVEL.get(op_categories.get_attribute(node, "accuracy_level", 0), 0),
        )

    def _get_product_error(self, y: FloatInterval) -> float:
        """Return the error of truncating both operands, where a reduced precision allows that."""
        reduced_precision = get_reduced_precision()
        is_product = y.dtype == dtypes.FLOAT32 and _PRODUCT_NAME.search(self._step.node.op_type)
        product_format = reduced_precision.product_format if reduced_precision and is_product else None
        return 4 * product_format.roundoff if product_format else 0

    def get_exact_type_interval(self, y: IntervalTensor, runs: Sequence[IntervalTensor]) -> IntervalTensor:
        """Return the interval of a result that is not floating-point, from its values in `runs`."""
        interval = make_interval(y.value, y.dtype)
        arrays = [run.value for run in runs]
        if op_categories.is_quantized_type(y.dtype):
            errors = np.max([np.abs(array.astype(np.int64) - y.value) for array in arrays], 0)
            radius = 1 + np.ceil(3 * (errors + errors.sum() / max(errors.size, 1)))
            bounds = (np.clip(y.value + r, *y.type_range) for r in (-radius, radius))
            return interval.with_arrays(y.value, *(bound.astype(y.value.dtype) for bound in bounds))
        for array in arrays:
            interval = interval.mark_undefined(array != y.value, UNSTABLE)
        return interval.mark_undefined(self._find_tied_labels(y), UNSTABLE)

    def _find_tied_labels(self, labels: IntervalTensor) -> Array:
        """Return a mask of the `labels` whose two highest scores are within rounding error."""
        is_tied = np.zeros(labels.shape, np.bool_)
        for scores in self._step.results:
            is_scores = isinstance(scores, FloatInterval) and scores.shape[:-1] == labels.shape
            if is_scores and isinstance(scores, FloatInterval) and scores.rank and scores.shape[-1] > 1:
                second_score, top_score = np.moveaxis(np.sort(scores.value)[..., -2:], -1, 0)
                error = self._get_relative_error(scores) * np.abs(scores.value).max(-1)
                is_tied |= top_score - second_score <= _TIE_MARGIN * error
        return is_tied

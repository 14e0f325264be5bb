"""Quantisation on every float edge of a pattern: per tensor, per axis or per block.

Integer kernels support few granularities, so a fusion must check each of its inputs and outputs.
"""

import math
from collections.abc import Sequence

from onnx_cases.dtypes import INT8, UINT8
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import Pattern, PatternDefinition
from onnx_cases.generate.patterns import quantization
from onnx_cases.generate.patterns.quantization import QuantParams
from onnx_cases.generate.quantized import Granularity, draw_granularity
from onnx_cases.generate.sampler import require
from onnx_cases.generate.variants.operands import is_float_data

_OPS_WITH_BIAS = ("Conv", "ConvTranspose", "Gemm")


def build_with_quantized_edges(base: PatternDefinition, p: Pattern) -> Sequence[Value]:
    """Build `base` with its operands and results quantised, at least one per axis or per block."""
    quantizer = _EdgeQuantizer(p)
    with p.g.transform_edges(quantizer.quantize_operand):
        results = base.build(p)
    outputs = list(map(quantizer.quantize_result, results))
    require(quantizer.has_nonscalar_params)
    return outputs


class _EdgeQuantizer:
    """Quantises each value once, so that its consumers share the parameters."""

    def __init__(self, p: Pattern) -> None:
        self._p = p
        # uint8 has the most integer kernels, so it reaches the most fusions.
        self._dtype = p.pick(UINT8, quantization.draw_params(p).dtype)
        # A fusion's check of one edge is reached only if the other edges pass theirs.
        self._nonscalar_probability = p.pick(0.25, 0.25, 0.25, 0.9)
        self._is_reusing_params = p.draw_bool(0.3)
        self._last_params: dict[tuple[int, ...], QuantParams] = {}
        self._dequantized: dict[Value, tuple[Value, QuantParams]] = {}
        self._operand_scales: dict[int, Value] = {}
        self.has_nonscalar_params = False

    def quantize_operand(self, op_type: str, index: int, x: Value) -> Value:
        """Return `x`, operand `index` of an `op_type` node, after quantisation and dequantisation."""
        p, scales = self._p, self._operand_scales
        if index == 0:
            scales.clear()
        if x.dtype != p.dtype or not is_float_data(op_type, index, x) or p.should_mutate(0.3):
            return x
        if index == 2 and op_type in _OPS_WITH_BIAS and len(scales) == 2:
            input_scale, weight_scale = scales.values()
            if not input_scale.rank and (not weight_scale.rank or (x.rank == 1 and weight_scale.shape == x.shape)):
                return quantization.draw_bias(p, x, input_scale, weight_scale)
        if x not in self._dequantized:
            params = self._draw_params(x, is_weight=index == 1 and x.is_constant)
            if x.data is not None and x.size > 1 and p.draw_bool(0.8):
                self._dequantized[x] = params.draw_dequantized(p, x.shape, x.is_constant), params
            else:
                self._dequantized[x] = params.fake_quantize(p, x), params
        y, params = self._dequantized[x]
        scales[index] = params.scale
        return y

    def quantize_result(self, y: Value) -> Value:
        """Return the result `y` quantised, and at random dequantised again."""
        if not y.is_tensor or y.dtype != self._p.dtype:
            return y
        params = self._draw_params(y, is_weight=False)
        return params.fake_quantize(self._p, y) if self._p.draw_bool() else params.quantize(self._p, y)

    def _draw_params(self, x: Value, is_weight: bool) -> QuantParams:
        p = self._p
        if self._is_reusing_params and x.shape in self._last_params:
            # Equal parameters on both sides of a node allow a rewrite to drop them.
            return self._last_params[x.shape]
        granularity = self._draw_granularity(x) if p.draw_bool(self._nonscalar_probability) else Granularity()
        self.has_nonscalar_params |= bool(granularity.shape)
        dtype = INT8 if is_weight and p.draw_bool(0.2) else p.mutate(self._dtype, None)
        params = quantization.draw_params(p, dtype, quantization.estimate_radius(x), granularity)
        self._last_params[x.shape] = params
        return params

    def _draw_granularity(self, x: Value) -> Granularity:
        """Draw a granularity with several scales, unless `x` has fewer than two elements."""
        granularity = Granularity()
        while x.size > 1 and math.prod(granularity.shape) == 1:
            granularity = draw_granularity(self._p, x.shape, self._p.g.opset)
        return granularity

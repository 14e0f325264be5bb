"""The graph and the node of a large case. They let an operator generator run at a given size."""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np
from onnx import NodeProto

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.generate import values
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.large import data
from onnx_cases.generate.op_generator import Node
from onnx_cases.generate.op_generators import load_generators
from onnx_cases.generate.operand import Value
from onnx_cases.generate.values import Distribution
from onnx_cases.graph.schemas import ValueType
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.precision import get_precision

_MIN_FORCED_PROBABILITY = 0.7
_MAX_INEXACT_TERMS = {dtypes.FLOAT16: 32, dtypes.BFLOAT16: 16}
_NONFINITE_VALUES = (math.inf, -math.inf, math.nan, -0.0)
_EXTREMES: dict[DType, Sequence[float]] = {
    dtypes.FLOAT32: _NONFINITE_VALUES,
    dtypes.FLOAT16: _NONFINITE_VALUES,
    dtypes.INT32: (2**24 + 1, -(2**24) - 3, 2**16),
    dtypes.INT64: (2**53 + 1, -(2**32) - 3, 2**32, 2**31),
}


class LargeGraph(GraphGenerator):
    """A graph of one large node, whose float operands neither overflow nor saturate it."""

    MAX_ELEMENTS = 5_000_000

    def __init__(self, random: Random, opset: int) -> None:
        super().__init__(random, opset, "ordinary", is_large=False, allow_fusion=False)
        self.scope.analyzes_long_sums = True
        self.max_size = 0
        """The largest dimension or operand count of a node."""
        self.has_extremes = False
        """Whether some elements of each drawn tensor are infinite, NaN, or too large for a narrower type."""
        self.term_unit = 0.0
        """If set, the change in an output that one term causes. Any error below half of it is rounding."""

    def draw_tensor(
        self,
        dtype: DType,
        shape: Sequence[int],
        low: float | None = None,
        high: float | None = None,
        p_constant: float = 0.5,
        distribution: Distribution | None = None,
    ) -> Value:
        if self.has_extremes and (extremes := _EXTREMES.get(dtype)) and math.prod(shape) > data.MAX_SHORT_LENGTH:
            array = values.draw_array(self, dtype, tuple(shape), "exact", low, high)
            array.flat[values.draw_indices(self, array.size // 16, array.size)] = extremes
            return self.make_value(array, p_constant=p_constant)
        if dtypes.is_float(dtype) and distribution is None:
            low = -4 if low is None else max(low, -100)
            high = low + 8 if high is None else min(high, 100)
            # The midpoints of 256 steps exclude 0 and both limits.
            steps = data.draw_small_integers(self, shape, 256) + 0.5
            return self.make_value(low + steps * ((high - low) / 256), dtype, p_constant)
        is_byte = dtypes.is_integer(dtype) and dtype.itemsize == 1
        distribution = distribution or ("exact" if is_byte else "ordinary")
        return super().draw_tensor(dtype, shape, low, high, p_constant, distribution)

    def add_node(self, node: NodeProto, inputs: Sequence[Value | None], opset: int) -> None:
        super().add_node(node, inputs, opset)
        tensors = [x.content for x in inputs if x and isinstance(x.content, IntervalTensor)]
        self.max_size = max(self.max_size, len(inputs), *(size for x in tensors for size in x.shape))


class LargeNode(Node):
    """A node whose generator receives given sizes and axes instead of drawing them."""

    g: LargeGraph

    def __init__(self, g: LargeGraph, op_type: str, dtype: DType) -> None:
        super().__init__(g, op_type, ValueType(dtype))
        self.constant_probabilities = (0, 0.5, 0.5)
        self._shape: Shape | None = None
        self._other_shape: Shape | None = None
        self._size: int | None = None
        self._axis: int | None = None

    def run_generator(
        self,
        operand: Value | Shape | None = None,
        *,
        axis: int | None = None,
        size: int | None = None,
        other_shape: Shape | None = None,
    ) -> Sequence[Value]:
        """Call the operator's generator of `suite:ops`, with the first `operand` or its shape.

        `axis`, `size` and `other_shape` replace each drawn axis, size and broadcast shape.
        """
        if isinstance(operand, Value):
            self.supplied = operand
        else:
            self._shape = operand
        self._axis, self._size, self._other_shape = axis, size, other_shape
        return load_generators()[self.op_type].function(self)

    def draw_shape(self, min_rank: int = 0, max_rank: int = 7, allow_empty: bool = True) -> Shape:
        return self._shape or super().draw_shape(min_rank, max_rank, allow_empty)

    def draw_size(self) -> int:
        return self._size or super().draw_size()

    def draw_axis(self, rank: int, since: int = 11) -> int:
        return super().draw_axis(rank, since) if self._axis is None else self.draw_axis_sign(self._axis, rank, since)

    def draw_broadcast_source(self, shape: Sequence[int]) -> Shape:
        return super().draw_broadcast_source(shape) if self._other_shape is None else self._other_shape

    def draw_broadcastable(self, shape: Sequence[int]) -> Shape:
        return super().draw_broadcastable(shape) if self._other_shape is None else self._other_shape

    def draw_optional[T](self, value: T, probability: float = 0.5) -> T | None:
        """Always keep a likely `value`, such as an axis, whose default would miss the long dimension."""
        return value if probability >= _MIN_FORCED_PROBABILITY else super().draw_optional(value, probability)

    @property
    def is_narrow(self) -> bool:
        return self.is_float and get_precision(self.dtype).is_narrow

    def make_input(self, array: Any, p_constant: float = 0) -> Value:
        """Return `array` in the node's type. An unsigned type gets its magnitudes."""
        return self.g.make_value(np.abs(array) if self.dtype.kind == "u" else array, self.dtype, p_constant)

    def draw_lines(
        self, draw: Callable[..., Array], shape: Sequence[int], axes: Sequence[int], *arguments: Any
    ) -> Array:
        """Call `draw`, a function of `data`, for a reduction of `shape` over `axes`."""
        return data.arrange_lines(draw(self, *data.get_line_shape(shape, axes), *arguments), shape, axes)

    def draw_terms(self, shape: Sequence[int], axes: Sequence[int] = (), max_factor: int = 1) -> Array:
        """Draw terms whose partial sums over `axes` are representable, even times factors up to `max_factor`."""
        if self.is_float:
            max_sum = 2 ** get_precision(self.dtype).significand_bits
        else:
            max_sum = dtypes.get_integer_range(self.dtype)[1]
        return self.draw_lines(data.draw_terms, shape, axes, max_sum // (2 * max_factor))

    def draw_inexact_terms(self, shape: Sequence[int], axes: Sequence[int], term_unit: float) -> Array:
        """Draw terms for a sum that a correct algorithm may round, by less than half of `term_unit`.

        Examples are a mean of terms that are divided first, and a convolution by Winograd's algorithm or an FFT.
        """
        self.g.term_unit = term_unit
        # The worst-case error of float32 is the length times half a ULP of the largest partial sum.
        max_count = 2**21 // math.prod(shape[axis] for axis in axes)
        return self.draw_lines(data.draw_terms, shape, axes, min(max_count, _MAX_INEXACT_TERMS.get(self.dtype, 512)))

    def draw_indices(self, shape: Sequence[int], size: int) -> Array:
        """Draw indices below `size`. The first is `size` - 1, and the second is 0."""
        indices = values.draw_indices(self, math.prod(shape), size)
        indices[:2] = [size - 1, 0][: indices.size]
        return indices.reshape(shape)

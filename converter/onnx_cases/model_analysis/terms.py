"""The terms of a node's sums, for a sample of its output elements."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.model_analysis import contrib_categories, op_categories
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.ops.contrib.block_quantized import PackedWeights
from onnx_cases.oracle.ops.contrib.fused import transpose_operand

_MAX_SAMPLED_ELEMENTS = 128
_MAX_SAMPLED_TERMS = 1 << 19
# An Einsum of many operands is computed pairwise, and its expanded sum can have any length.
_MAX_EINSUM_TERMS = 1 << 24

_Extractor = Callable[[NodeEvaluation, Array], list[Array]]
"""Maps flat indices into the first output to the matrices that `sample_terms` returns."""


def can_sample_terms(step: NodeEvaluation) -> bool:
    """Return whether `sample_terms` supports the operator of `step`."""
    return step.node.op_type in _EXTRACTORS


def sample_terms(step: NodeEvaluation) -> list[Array]:
    """Return float64 matrices, each row of which has the terms of one sum of `step`, in order.

    A quarter of the sample is the elements of greatest magnitude. Their terms tend to have the same
    sign, so their rounding errors accumulate in one direction.
    """
    result = _get_result(step).reshape(-1)
    term_count = int(step.term_count)
    sample_size = min(max(_MAX_SAMPLED_TERMS // term_count, 4), _MAX_SAMPLED_ELEMENTS)
    indices = np.arange(min(result.size, sample_size))
    if result.size > sample_size:
        largest_indices = np.argpartition(-np.abs(result), sample_size // 4)[: sample_size // 4]
        random_indices = np.random.default_rng(0).integers(result.size, size=sample_size - largest_indices.size)
        indices = np.concatenate([largest_indices, random_indices])
    return _EXTRACTORS[step.node.op_type](step, indices)


def _get_result(step: NodeEvaluation) -> Array:
    result = step.results[0]
    assert isinstance(result, IntervalTensor)
    return result.value


def _get_operands(step: NodeEvaluation) -> list[Array]:
    return [x.value for name in step.node.input if isinstance(x := step.operands.get(name), IntervalTensor)]


def _get_attribute(step: NodeEvaluation, name: str, default: Any = None) -> Any:
    return op_categories.get_attribute(step.node, name, default)


def _expand_ellipses(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Return an explicit subscript for each operand and for the output."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    subscripts = inputs.split(",")
    unused = "".join(letter for letter in string.ascii_letters if letter not in equation)
    counts = [rank - len(s.replace("...", "")) for s, rank in zip(subscripts, ranks, strict=True)]
    batch = unused[: max(counts)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    pairs = zip(subscripts, counts, strict=True)
    expanded = [subscript.replace("...", batch[len(batch) - count :]) for subscript, count in pairs]
    return expanded, output.replace("...", batch)


def _contract(equation: str, operands: Sequence[Array], indices: Array) -> list[Array]:
    subscripts, output = _expand_ellipses(equation, [x.ndim for x in operands])
    sizes: dict[str, int] = {}
    for subscript, x in zip(subscripts, operands, strict=True):
        for letter, size in zip(subscript, x.shape, strict=True):
            sizes[letter] = max(size, sizes.get(letter, 0))
    contracted = [letter for letter in sizes if letter not in output]
    term_count = math.prod(sizes[letter] for letter in contracted)
    if term_count > _MAX_EINSUM_TERMS:
        return []
    indices = indices[: max(_MAX_SAMPLED_TERMS // term_count, 4)]
    coordinates: dict[str, Array] = {}
    for letters, flat_indices in (output, indices[:, None]), (contracted, np.arange(term_count)):
        for letter in reversed(letters):
            flat_indices, coordinates[letter] = np.divmod(flat_indices, sizes[letter])
    terms = np.ones((indices.size, term_count))
    for subscript, x in zip(subscripts, operands, strict=True):
        # The remainder broadcasts an axis of size 1.
        terms *= x[tuple(coordinates[c] % n for c, n in zip(subscript, x.shape, strict=True))]
    return [terms]


def _extract_einsum(step: NodeEvaluation, indices: Array) -> list[Array]:
    return _contract(_get_attribute(step, "equation").decode(), _get_operands(step), indices)


def _extract_matmul(step: NodeEvaluation, indices: Array) -> list[Array]:
    a, b = _get_operands(step)
    return _multiply_matrices(a, b, indices)


def _multiply_matrices(a: Array, b: Array, indices: Array) -> list[Array]:
    operands = [np.atleast_2d(a), b if b.ndim > 1 else b[:, None]]
    return _contract("...ik,...kj->...ij", operands, indices)


def _extract_fused_matmul(step: NodeEvaluation, indices: Array) -> list[Array]:
    a, b = (
        transpose_operand(x, _get_attribute(step, f"trans{letter}"), _get_attribute(step, f"transBatch{letter}")).value
        for name, letter in zip(step.node.input, "AB", strict=True)
        if isinstance(x := step.operands[name], FloatInterval)
    )
    return _multiply_matrices(a * _get_attribute(step, "alpha", 1), b, indices)


def _extract_matmul_nbits(step: NodeEvaluation, indices: Array) -> list[Array]:
    operands: list[Any] = [*map(step.operands.get, step.node.input), None, None, None]
    a, packed, scales, zero_points, block_indices, bias = operands[:6]
    k, n, block_size = (_get_attribute(step, name) for name in ("K", "N", "block_size"))
    weights = PackedWeights(
        packed.value, scales, zero_points, block_indices and block_indices.value,
        k=k, n=n, bits=_get_attribute(step, "bits", 4), block_size=block_size,
    )  # fmt: skip
    terms = a.value.reshape(-1, k)[indices // n] * weights.dequantize_rows(indices % n).value
    return [np.column_stack([bias.value[indices % n], terms]) if bias else terms]


def _extract_gemm(step: NodeEvaluation, indices: Array) -> list[Array]:
    a, b, *biases = _get_operands(step)
    left = "ki" if _get_attribute(step, "transA") else "ik"
    right = "jk" if _get_attribute(step, "transB") else "kj"
    (terms,) = _contract(f"{left},{right}->ij", [a, b], indices)
    terms *= _get_attribute(step, "alpha", 1)
    for bias in biases:
        initial = np.broadcast_to(bias, _get_result(step).shape).flat[indices[: len(terms)]]
        terms = np.column_stack([initial * _get_attribute(step, "beta", 1), terms])
    return [terms]


def _take_windows(step: NodeEvaluation, indices: Array, channels: Array, kernel: Sequence[int]) -> Array:
    """Return the input around each output element, in the shape (element, channel, tap).

    The window wraps around the edges and ignores dilation. Only the statistics of its terms matter.
    """
    x, shape = _get_operands(step)[0], _get_result(step).shape
    batch, _, *positions = np.unravel_index(indices, shape)
    taps = np.unravel_index(np.arange(math.prod(kernel)), kernel)
    axes = zip(positions, taps, kernel, x.shape[2:], shape[2:], strict=True)
    spatial = (
        (position[:, None, None] * size // output_size + tap - width // 2) % size
        for position, tap, width, size, output_size in axes
    )
    return np.asarray(x[batch[:, None, None], channels[:, :, None], *spatial])


def _extract_convolution(step: NodeEvaluation, indices: Array) -> list[Array]:
    _, weights, *others = _get_operands(step)
    biases = [x for x in others if x.ndim == 1]
    group_count = _get_attribute(step, "group", 1)
    if step.node.op_type == "ConvTranspose":
        grouped_weights = weights.reshape(group_count, -1, *weights.shape[1:]).swapaxes(1, 2)
        weights = grouped_weights.reshape(-1, *grouped_weights.shape[2:])
    output_channels, depth = np.unravel_index(indices, _get_result(step).shape)[1], weights.shape[1]
    channels = (output_channels * group_count // len(weights) * depth)[:, None] + np.arange(depth)
    windows = _take_windows(step, indices, channels, weights.shape[2:])
    products = windows * weights[output_channels].reshape(windows.shape)
    # Channels-first and channels-last kernels add the products in different orders.
    layouts = (x.reshape(indices.size, -1) for x in (products, products.swapaxes(1, 2)))
    return [np.column_stack([*(bias[output_channels] for bias in biases), terms]) for terms in layouts]


def _extract_pool(step: NodeEvaluation, indices: Array) -> list[Array]:
    channels = np.unravel_index(indices, _get_result(step).shape)[1][:, None]
    windows = _take_windows(step, indices, channels, _get_attribute(step, "kernel_shape"))
    return _apply_summand(step, windows[:, 0])


def _take_rows(step: NodeEvaluation, indices: Array, axes: Sequence[int]) -> Array:
    """Return, for each output element, the input's elements along `axes`."""
    x = _get_operands(step)[0]
    axes = sorted(axis % x.ndim for axis in axes)
    rows = np.moveaxis(x, axes, range(-len(axes), 0))
    rows = rows.reshape(-1, math.prod(x.shape[axis] for axis in axes))
    if _get_result(step).size == x.size:
        other_axes = [axis for axis in range(x.ndim) if axis not in axes]
        coordinates, indices = np.unravel_index(indices, x.shape), np.zeros_like(indices)
        for axis in other_axes:
            indices = indices * x.shape[axis] + coordinates[axis]
    return np.asarray(rows[indices])


def _apply_summand(step: NodeEvaluation, rows: Array) -> list[Array]:
    """Return the terms that the operator of `step` computes from the input elements in `rows`."""
    op_type = step.node.op_type
    if op_type in op_categories.SUMS_OF_EXPONENTIALS:
        return [np.exp(rows - rows.max(1, keepdims=True))]
    if op_type in op_categories.NORMALIZATIONS:
        return [rows, np.square(rows), np.square(rows - rows.mean(1, keepdims=True))]
    if "Lp" in op_type or op_type in ("ReduceL1", "ReduceL2", "ReduceSumSquare"):
        return [np.abs(rows) ** (1 if op_type == "ReduceL1" else _get_attribute(step, "p", 2))]
    # A mean may divide each term or the sum.
    return [rows, rows / rows.shape[1]] if op_type.endswith(("Mean", "AveragePool")) else [rows]


def _extract_reduction(step: NodeEvaluation, indices: Array) -> list[Array]:
    x, *axes_inputs = _get_operands(step)
    axes = axes_inputs[0].reshape(-1).tolist() if axes_inputs else _get_attribute(step, "axes")
    first_axis = 2 if step.node.op_type.startswith("Global") else 0
    return _apply_summand(step, _take_rows(step, indices, axes or range(first_axis, x.ndim)))


def _extract_along_axis(step: NodeEvaluation, indices: Array) -> list[Array]:
    rank, schema = (_get_result(step).ndim, step.evaluator.subgraph.indexed_model.get_schema(step.node))
    assert schema
    axis = _get_attribute(step, "axis", schema.attributes["axis"].default) % rank
    is_flattened = step.node.op_type in op_categories.SOFTMAXES and schema.version < 13
    axes = range(axis, rank if is_flattened else axis + 1)
    return _apply_summand(step, _take_rows(step, indices, axes))


def _extract_normalization(step: NodeEvaluation, indices: Array) -> list[Array]:
    x = _get_operands(step)[0]
    length = int(step.term_count)
    length //= _get_attribute(step, "num_groups", 1)
    for index in contrib_categories.NORMALIZED_INPUTS.get(step.node.op_type, ())[1:]:
        addend = step.operands.get("".join(step.node.input[index : index + 1]))
        x = x + addend.value if isinstance(addend, IntervalTensor) else x
    return _apply_summand(step, x.reshape(-1, length)[indices // length])


def _extract_cumulative_sum(step: NodeEvaluation, indices: Array) -> list[Array]:
    x, axis = _get_operands(step)
    rows = _take_rows(step, indices, [axis.item()])
    end_indices = np.unravel_index(indices, x.shape)[axis.item()][:, None]
    if _get_attribute(step, "reverse"):
        rows, end_indices = rows[:, ::-1], rows.shape[1] - 1 - end_indices
    return [rows * (np.arange(rows.shape[1]) <= end_indices)]


_EXTRACTORS: dict[str, _Extractor] = {
    "MatMul": _extract_matmul,
    "MatMulNBits": _extract_matmul_nbits,
    **dict.fromkeys(["FusedMatMul", "TransposeMatMul"], _extract_fused_matmul),
    **dict.fromkeys(["Gemm", "FusedGemm"], _extract_gemm),
    "Einsum": _extract_einsum,
    "CumSum": _extract_cumulative_sum,
    **dict.fromkeys(["Conv", "ConvTranspose", "FusedConv"], _extract_convolution),
    **dict.fromkeys(op_categories.POOLS, _extract_pool),
    **dict.fromkeys(op_categories.REDUCTIONS, _extract_reduction),
    **dict.fromkeys([*op_categories.SOFTMAXES, "LpNormalization"], _extract_along_axis),
    **dict.fromkeys(op_categories.NORMALIZATIONS - {"GroupNorm", "SkipGroupNorm"}, _extract_normalization),
}

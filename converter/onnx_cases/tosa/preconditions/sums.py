"""Integer accumulations: apply_add requires every partial sum to fit, not only the last.

A cheap bound rules out overflow in most cases. Otherwise the terms are added one by one, in the
specification's order.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onnx_cases.dtypes import Array, Shape
from onnx_cases.tosa.preconditions.require import PreconditionError, get_operand, require_fit, requires, widen_integers
from onnx_cases.tosa.rules.node import Node, get_type_range

_CHUNK_SIZE = 1 << 20
"""The maximum number of terms in memory at once."""

_Taps = Callable[[int, Array], Array]
"""For a spatial axis and a column of output positions, the input position of each term."""


class _Operands(NamedTuple):
    """Sums over a window: input [N, *size, IC], weight [OC, *kernel, IC] and bias [OC]."""

    input: Array
    weight: Array
    bias: Array
    first_channel: int = 0
    bias_first: bool = False


@requires("REDUCE_SUM", "INT32|INT64")
def reduce_sum(node: Node) -> None:
    x, axis, type_name = get_operand(node, "input"), node.attributes["axis"], node.input.type
    if get_max_magnitude(x) * x.shape[axis] > get_type_range(type_name)[1]:
        require_fit(node, "the partial sum", widen_integers(x).cumsum(axis), type_name)


@requires("MATMUL MATMUL_T", "INT8|INT16")
def matmul(node: Node) -> None:
    output = node.output
    if _may_overflow(node, node.input.shape[-1], ("a", "a_zp"), ("b", "b_zp")):
        a = _center_operand(node, "a", "a_zp")
        b = _center_operand(node, "b", "b_zp")
        b = b if node.op == "MATMUL_T" else b.swapaxes(-1, -2)
        batch = output.shape[:-2]
        zero_bias = np.zeros(output.shape[-1], np.int64)
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        for n in np.ndindex(batch):
            if overflow := _find_overflow(a[n], b[n], zero_bias, output.type):
                row, column, value = overflow
                raise _make_overflow_error(node, output.type, [*n, row, column], value)


@requires("AVG_POOL2D AVG_POOL2D_ADAPTIVE", "INT8|INT16")
def avg_pool2d(node: Node) -> None:
    kernel, (_, *size, channels) = tuple(get_operand(node, "kernel").tolist()), node.input.shape
    term_count = math.prod(map(min, kernel, size, strict=False))
    if term_count * _get_max_deviation(node, "input", "input_zp") > get_type_range("INT32")[1]:
        node.graph.limits.check_tensor(kernel, 8, "the kernel of AVG_POOL2D")
        x = _center_operand(node, "input", "input_zp")
        ones = np.ones((1, *kernel, 1), np.int8)
        for c in range(channels):
            group = _Operands(x[..., c, None], ones, np.zeros(1, np.int64), c)
            _check_windows(node, group, _make_forward_taps(node, kernel), "INT32")


@requires("CONV2D CONV3D DEPTHWISE_CONV2D FULLY_CONNECTED TRANSPOSE_CONV2D", "INT8|INT16")
def convolution(node: Node) -> None:
    shape, is_depthwise = node.inputs[1].shape, node.op == "DEPTHWISE_CONV2D"
    term_count = math.prod(shape[:2] if is_depthwise else shape[1:])
    factors = ("input", "input_zp"), ("weight", "weight_zp")
    if not _may_overflow(node, term_count, *factors, bias=get_max_magnitude(get_operand(node, "bias"))):
        return
    x, weight = (_center_operand(node, *factor) for factor in factors)
    output = node.output
    bias = np.broadcast_to(get_operand(node, "bias").astype(np.int64), output.shape[-1])
    if is_depthwise:
        m, weight = shape[3], weight.transpose(2, 3, 0, 1)[..., None]
        for c in range(shape[2]):
            group = _Operands(x[..., c, None], weight[c], bias[c * m : (c + 1) * m], c * m)
            _check_windows(node, group, _make_forward_taps(node, shape[:2]), output.type)
    elif node.op == "TRANSPOSE_CONV2D":
        step = -1 if node.version.transpose_conv_scatters else 1
        group = _Operands(x, weight[:, ::step, ::step], bias, bias_first=step < 0)
        _check_windows(node, group, _make_transposed_taps(node, shape[1:-1], step), output.type)
    else:
        _check_windows(node, _Operands(x, weight, bias), _make_forward_taps(node, shape[1:-1]), output.type)


def get_max_magnitude(values: Array, center: int = 0) -> int:
    """Return the largest absolute difference between `values` and `center`."""
    return max(int(values.max()) - center, center - int(values.min()))


def _get_max_deviation(node: Node, name: str, zero_point: str) -> int:
    return get_max_magnitude(get_operand(node, name), get_operand(node, zero_point).item())


def _center_operand(node: Node, name: str, zero_point: str) -> Array:
    return np.asarray(get_operand(node, name).astype(np.int64) - get_operand(node, zero_point).item())


def _may_overflow(node: Node, term_count: int, left: tuple[str, str], right: tuple[str, str], bias: int = 0) -> bool:
    bound = term_count * _get_max_deviation(node, *left) * _get_max_deviation(node, *right) + bias
    return bound > get_type_range(node.output.type)[1]


def _make_forward_taps(node: Node, kernel: Shape) -> _Taps:
    def locate_taps(axis: int, positions: Array) -> Array:
        stride = get_operand(node, "stride")[axis]
        pad = get_operand(node, "pad")[2 * axis]
        dilation = node.attributes["dilation"][axis] if "dilation" in node.attributes else 1
        return np.asarray(positions * stride - pad + np.arange(kernel[axis]) * dilation)

    return locate_taps


def _make_transposed_taps(node: Node, kernel: Shape, step: int) -> _Taps:
    def locate_taps(axis: int, positions: Array) -> Array:
        stride = node.attributes["stride"][axis]
        pad = node.attributes["out_pad"][2 * axis]
        offsets = np.arange(kernel[axis])[::step]
        source, remainder = np.divmod(positions - pad - offsets, stride)
        return np.where(remainder == 0, source, -1)

    return locate_taps


def _iter_chunks(count: int, width: int) -> Iterator[Array]:
    step = max(_CHUNK_SIZE // width, 1)
    return (np.arange(start, min(start + step, count)) for start in range(0, count, step))


def _check_windows(node: Node, group: _Operands, locate_taps: _Taps, accumulator: str) -> None:
    size = group.input.shape[1:-1]
    # Taps outside the input read the zero appended to each axis.
    padded = np.pad(group.input, [(0, 0), *[(0, 1)] * len(size), (0, 0)])
    weights = group.weight.reshape(len(group.weight), -1)
    grid = node.output.shape[:-1]
    for chunk in _iter_chunks(math.prod(grid), max(weights.shape)):
        coordinates = np.unravel_index(chunk, grid)
        index = [coordinates[0].reshape(-1, *[1] * len(size))]
        for axis, extent in enumerate(size):
            source = locate_taps(axis, coordinates[1 + axis][:, None])
            source = np.where((source >= 0) & (source < extent), source, extent)
            other_axes = tuple(1 + a for a in range(len(size)) if a != axis)
            index.append(np.expand_dims(source, other_axes))
        rows = padded[tuple(index)].reshape(len(chunk), -1)
        if overflow := _find_overflow(rows, weights, group.bias, accumulator, group.bias_first):
            row, column, value = overflow
            element = [*(axis[row] for axis in coordinates), group.first_channel + column]
            raise _make_overflow_error(node, accumulator, element, value)


def _find_overflow(
    rows: Array, weights: Array, bias: Array, accumulator: str, bias_first: bool = False
) -> tuple[int, int, int] | None:
    """Find a dot product that overflows. Return its indices in `rows` and `weights`, and sum."""
    minimum, maximum = get_type_range(accumulator)
    # float64 is exact over the range of both accumulators, and multiplies much faster than int64.
    bounds = np.abs(rows).astype(float) @ np.abs(weights).astype(float).T + np.abs(bias)
    candidates = np.argwhere(bounds > maximum)
    for chunk in _iter_chunks(len(candidates), rows.shape[1]):
        row, column = candidates[chunk].T
        parts = [rows[row] * weights[column], bias[column, None]]
        sums = np.hstack(parts[::-1] if bias_first else parts).cumsum(axis=1)
        if len(overflows := np.argwhere((sums < minimum) | (sums > maximum))):
            index, term = overflows[0]
            return int(row[index]), int(column[index]), int(sums[index, term])
    return None


def _make_overflow_error(node: Node, accumulator: str, element: list[int], value: int) -> PreconditionError:
    condition = f"every partial sum to fit {accumulator}"
    return PreconditionError(node, condition, "a partial sum for output", element, value)

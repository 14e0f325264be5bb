"""Matrix products and convolutions, in floats and quantised."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Shape
from onnx_cases.generate.large import data
from onnx_cases.generate.large.node import LargeNode
from onnx_cases.generate.large.sweep import sweeps
from onnx_cases.generate.operand import Value

_CONVOLUTIONS = "Conv ConvInteger ConvTranspose QLinearConv"
_MAX_REQUANTIZED_TERMS = 64


def _draw_factors(n: LargeNode, a_shape: Shape, b_shape: Shape, b_axes: Sequence[int]) -> list[Value]:
    """Draw the operands of a product that sums over `b_axes` of the second, with any scales and zero points."""
    if n.op_type.endswith("Integer"):
        b_dtype = n.bind_type("T2", n.pick(n.dtype, dtypes.INT8))
        shapes_and_types = [(a_shape, n.dtype, 0), (b_shape, b_dtype, 0.5), ((), n.dtype, 1), ((), b_dtype, 1)]
        # With 7 bits, no pair of products overflows 16 bits, and no sum of 65,536 overflows 32.
        return [
            n.g.make_value(data.draw_small_integers(n, shape, 128) - 64 * (dtype == dtypes.INT8), dtype, p_constant)
            for shape, dtype, p_constant in shapes_and_types
        ]
    a = n.draw_terms(a_shape)
    if n.op_type.startswith("QLinear"):
        # Integer scales and few terms make each term change the 8-bit output.
        b = n.draw_lines(data.draw_terms, b_shape, b_axes, _MAX_REQUANTIZED_TERMS)
        offset = n.draw_int(-8, 8) + 128 * (n.dtype == dtypes.UINT8)
        scale, zero_point = n.g.make_value(1, dtypes.FLOAT32), n.make_input(offset, 1)
        parameters = scale, zero_point
        b_parameters = parameters
        if n.draw_bool():
            channels = [b_shape[0 if "Conv" in n.op_type else -1]]
            shape = channels if "Conv" in n.op_type or len(b_shape) == 2 else (b_shape[0], 1, *channels)
            scales = n.g.make_value(1 + data.draw_small_integers(n, shape, 2), dtypes.FLOAT32)
            b_parameters = scales, n.make_input(np.full(shape, offset), 1)
        return [n.make_input(a + offset), *parameters, n.make_input(b + offset, 0.5), *b_parameters, *parameters]
    if "Conv" in n.op_type:
        return [n.make_input(a), n.make_input(n.draw_inexact_terms(b_shape, b_axes, 1), 0.5)]
    return [n.make_input(a), n.make_input(n.draw_terms(b_shape, b_axes, max_factor=2), 0.5)]


@sweeps(
    "MatMul MatMulInteger QLinearMatMul", reduced="inner",
    rows=(1, 2, 5, 33), columns=(1, 2, 3, 17, 33), inner=(2, 3, 16, 33), batch=(1, 1, 2),
)  # fmt: skip
def matmul(n: LargeNode, rows: int, columns: int, inner: int, batch: int) -> Sequence[Value]:
    b_shape = (batch, inner, columns) if batch > 1 and n.draw_bool(0.7) else (inner, columns)
    return n(*_draw_factors(n, (batch, rows, inner), b_shape, [len(b_shape) - 2]))


@sweeps("Gemm", reduced="inner", rows=(1, 2, 5, 33), columns=(2, 3, 17, 33), inner=(2, 3, 16, 33))
def gemm(n: LargeNode, rows: int, columns: int, inner: int, **scales: Any) -> Sequence[Value]:
    trans_a, trans_b = n.pick(0, 0, 1), n.pick(0, 1)
    a_shape, b_shape = (inner, rows) if trans_a else (rows, inner), (columns, inner) if trans_b else (inner, columns)
    c = n.make_input(n.draw_terms(n.pick((columns,), (rows, columns))), 0.5)
    return n(*_draw_factors(n, a_shape, b_shape, [trans_b]), c, transA=trans_a, transB=trans_b, **scales)


@sweeps(
    "Gemm", "scaled", types=["float32"], max_thresholds={"inner": 4096}, inner=(2, 16), rows=(2, 5), columns=(2, 17)
)
def scale_gemm(n: LargeNode, inner: int, rows: int, columns: int) -> Sequence[Value]:
    return gemm(n, rows, columns, inner, alpha=n.pick(0.5, -2), beta=n.pick(0.25, -1))


@sweeps("Einsum", reduced="inner", rows=(2, 5), columns=(2, 3, 17), inner=(2, 3, 16), batch=(1, 2))
def einsum(n: LargeNode, rows: int, columns: int, inner: int, batch: int) -> Sequence[Value]:
    equation = n.pick("bik,bkj->bij", "bik,bjk->bij", "bki,jk->bji")
    sizes = {"b": batch, "i": rows, "j": columns, "k": inner}
    a, b = equation.partition("->")[0].split(",")
    a_shape, b_shape = (tuple(sizes[label] for label in term) for term in (a, b))
    return n(*_draw_factors(n, a_shape, b_shape, [b.index("k")]), equation=equation)


@sweeps("GroupedMatMul", reduced="inner", rows=(2, 5), columns=(2, 3), inner=(2, 3, 16), groups=(2, 3))
def grouped_matmul(n: LargeNode, rows: int, columns: int, inner: int, groups: int) -> Sequence[Value]:
    factors = _draw_factors(n, (rows, inner), (groups, inner, columns), [1])
    return n(*factors, group_indices=n.draw_indices((rows, 1), groups))


@sweeps("Det", max_thresholds={"size": 0}, batch=(1,), size=(2, 3))
def det(n: LargeNode, batch: int, size: int) -> Sequence[Value]:
    return n(n.draw_input(shape=(batch, size, size)))


def build_convolution(
    n: LargeNode,
    x_shape: Shape,
    filters: int,
    kernel_shape: Shape,
    group: int = 1,
    stride: int = 1,
    pad: int = 0,
    dilation: int = 1,
) -> Sequence[Value]:
    """Add a convolution of the node's kind. `filters` is the number of output channels."""
    rank, is_transposed = len(kernel_shape), n.op_type == "ConvTranspose"
    leading_sizes = (x_shape[1], filters // group) if is_transposed else (filters, x_shape[1] // group)
    axes = [0 if is_transposed and group == 1 else 1, *range(2, 2 + rank)]
    operands = _draw_factors(n, x_shape, (*leading_sizes, *kernel_shape), axes)
    if n.op_type != "ConvInteger" and n.draw_bool():
        operands.append(n.g.make_value(n.draw_terms([filters]), n.dtype if n.is_float else dtypes.INT32, 0.5))
    attributes: dict[str, Any] = {"group": group, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
    return n(*operands, dilations=[dilation] * rank, **attributes)


@sweeps(_CONVOLUTIONS, "dilated", max_thresholds={"width": 4096, "height": 4096}, width=(5, 8), height=(5, 8))
def convolve_dilated(n: LargeNode, width: int, height: int) -> Sequence[Value]:
    return build_convolution(n, (1, 4, height, width), 4, (3, 3), group=n.pick(1, 2), pad=2, dilation=2)


@sweeps(
    _CONVOLUTIONS, reduced="channels", max_thresholds={"height": 4096, "batch": 4096},
    width=(2, 3, 8), height=(2, 3, 8), channels=(1, 3, 16), filters=(1, 2, 17), batch=(1, 2),
)  # fmt: skip
def convolve_image(n: LargeNode, width: int, height: int, channels: int, filters: int, batch: int) -> Sequence[Value]:
    return build_convolution(n, (batch, channels, height, width), filters, (3, 3), stride=n.pick(1, 1, 2), pad=1)


@sweeps(_CONVOLUTIONS, "3-D", max_thresholds={"depth": 4096, "width": 4096}, depth=(2, 3), width=(2, 3))
def convolve_volume(n: LargeNode, depth: int, width: int) -> Sequence[Value]:
    return build_convolution(n, (1, 2, depth, 2, width), 2, (2, 2, 2))


@sweeps(_CONVOLUTIONS, "pointwise", reduced="channels", width=(1, 3, 17), filters=(2, 3, 17), channels=(2, 3, 16))
def convolve_pointwise(n: LargeNode, width: int, filters: int, channels: int) -> Sequence[Value]:
    return build_convolution(n, (1, channels, 1, width), filters, (1, 1))


@sweeps(_CONVOLUTIONS, "depthwise", max_thresholds={"channels": 4096}, width=(3, 7), channels=(2, 3, 16))
def convolve_depthwise(n: LargeNode, width: int, channels: int) -> Sequence[Value]:
    return build_convolution(n, (1, channels, 2, width), channels, (3, 3), group=channels, pad=1)


@sweeps(_CONVOLUTIONS, "1-D", max_thresholds={"kernel": 1024}, length=(1, 9), kernel=(3, 4))
def convolve_signal(n: LargeNode, length: int, kernel: int) -> Sequence[Value]:
    length += 0 if n.op_type == "ConvTranspose" else kernel
    return build_convolution(n, (1, 2, length), 2, (kernel,), stride=n.pick(1, 2))

"""Products that are fused with a transposition, a scale, a residual or an activation."""

from collections.abc import Sequence
from typing import Any

from onnx_cases.dtypes import Shape
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.contrib.layout import move_channels_last
from onnx_cases.generate.op_generators.convolution import draw_filters, draw_image
from onnx_cases.generate.op_generators.linalg import draw_gemm, draw_rhs_shape
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require
from onnx_cases.oracle.ops.contrib.fused import ACTIVATIONS
from onnx_cases.oracle.windows import count_windows, parse_axes

# The activations that ONNX Runtime's optimiser fuses into each operator.
_CONV_ACTIVATIONS = "", "Relu", "Relu", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Sigmoid", "Tanh"
_GEMM_ACTIVATIONS = sorted(ACTIVATIONS.keys() - {"", "Clip", "HardSwish"})


def _draw_parameters(n: Node, activation: str) -> dict[str, float]:
    options = {"low": (0.0, -1.0, -3e38), "high": (6.0, 0.5, 3e38)}
    return {name: n.pick_from(options.get(name, (0.2, 0.5, 1.0, 1.5))) for name in ACTIVATIONS[activation][1]}


@generates("com.microsoft.FusedConv", cases=300)
def fused_conv(n: Node) -> Sequence[Value]:
    is_channels_last, activation = "Nhwc" in n.op_type, n.pick_from(_CONV_ACTIVATIONS)
    x = draw_image(n)
    w, attributes = draw_filters(n, x)
    residual = None
    if n.draw_bool(0.4):
        window: Any = {name: value for name, value in attributes.items() if value is not None}
        sizes = count_windows(parse_axes(x.shape[2:], w.shape[2:], window))
        residual = move_channels_last(n, n.draw_tensor((x.shape[0], w.shape[0], *sizes)), is_channels_last)
    return n(
        move_channels_last(n, x, is_channels_last), w, n.draw_optional(n.draw_tensor(w.shape[:1]), 0.6), residual,
        activation=activation or None, activation_params=list(_draw_parameters(n, activation).values()) or None,
        **attributes,
    )  # fmt: skip


generates("com.microsoft.NhwcFusedConv", cases=40)(fused_conv)


@generates("com.microsoft.FusedGemm", cases=120)
def fused_gemm(n: Node) -> Sequence[Value]:
    activation = n.pick_from(_GEMM_ACTIVATIONS) if n.is_float else "Relu"
    parameters = {f"activation_{name}": value for name, value in _draw_parameters(n, activation).items()}
    return draw_gemm(n, activation=activation, **parameters)


def _transpose_shape(shape: Shape, is_transposed: int | None, is_batch_transposed: int | None) -> Shape:
    """Return the shape of an operand that has `shape` after the transpositions."""
    shape = (*shape[:-2], *shape[:-3:-1]) if is_transposed else shape
    return (shape[-2], *shape[:-2], shape[-1]) if is_batch_transposed else shape


@generates("com.microsoft.FusedMatMul", cases=220)
def fused_matmul(n: Node) -> Sequence[Value]:
    a_shape = n.draw_shape(1, 5)
    b_shape = draw_rhs_shape(n, a_shape)
    flags: dict[str, Any] = {"transA": n.draw_flag(), "transB": n.draw_flag()}
    if n.has_parameter("transBatchA") and n.draw_bool(0.35):
        require(len(a_shape) > 2)
        b_shape = (*a_shape[:-2], a_shape[-1], n.draw_size())
        flags |= {"transBatchA": n.pick(0, 1, 1), "transBatchB": n.draw_flag()}
    a = n.draw_input(shape=_transpose_shape(a_shape, flags["transA"], flags.get("transBatchA")))
    b = n.draw_tensor(_transpose_shape(b_shape, flags["transB"], flags.get("transBatchB")))
    return n(a, b, alpha=n.pick(None, 1.0, 0.0, 0.125, -1.0, 0.35, 8.0), **flags)


generates("com.microsoft.TransposeMatMul", cases=25)(fused_matmul)


@generates("com.microsoft.GemmFastGelu", cases=15)
def gemm_fast_gelu(n: Node) -> Sequence[Value]:
    x, column_count = n.draw_input(2, 3), n.draw_size()
    return n(x, n.draw_tensor((x.shape[-1], column_count)), n.draw_optional(n.draw_tensor([column_count])))

"""Products that are fused with a transposition, a scale, a residual or an activation."""

import math
from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle import windows
from onnx_cases.oracle.accumulation import matmul
from onnx_cases.oracle.elementary_functions import sigmoid, softplus, tanh
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.ops import activation as activations
from onnx_cases.oracle.ops.contrib.activation import fast_gelu
from onnx_cases.oracle.ops.contrib.layout import move_channels_first, move_channels_last
from onnx_cases.oracle.ops.convolution import conv
from onnx_cases.oracle.ops.linalg import gemm
from onnx_cases.oracle.registry import op

# Each activation, and the names of its parameters, in the order of `activation_params`.
ACTIVATIONS: dict[str, tuple[Callable[..., NumericInterval], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (lambda x, low, high: x.maximum(low).minimum(high), ("low", "high")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ParametricSoftplus": (lambda x, alpha, beta: softplus(x * beta) * alpha, ("alpha", "beta")),
    "Relu": (activations.relu, ()),
    "ScaledTanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (sigmoid, ()),
    "Softplus": (softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def _apply_activation(x: NumericInterval, name: str, parameters: Sequence[float] | dict[str, float]) -> NumericInterval:
    """Apply the activation `name`, whose `parameters` are given in order or by name."""
    if name not in ACTIVATIONS or not (isinstance(x, FloatInterval) or name in ("", "Relu")):
        raise OracleUnsupportedError(f"the oracle has no fused activation {name!r} for {x.dtype.name}")
    function, names = ACTIVATIONS[name]
    keywords = parameters if isinstance(parameters, dict) else dict(zip(names, parameters, strict=False))
    if keywords.keys() != set(names) or len(parameters) != len(names):
        raise OracleUnsupportedError(f"the oracle needs exactly the parameters {names} for the activation {name!r}")
    return function(x, **keywords)


@op("FusedConv", domain=CONTRIB_DOMAIN)
def fused_conv(
    x: FloatInterval, w: FloatInterval, bias: FloatInterval | None = None, z: FloatInterval | None = None, *,
    activation: str = "", activation_params: Sequence[float] = (), group: int, **window: Unpack[windows.Attributes],
) -> NumericInterval:  # fmt: skip
    """`z` is added before the activation."""
    y = conv(x, w, bias, group=group, **window)
    if z is not None:
        if z.shape != y.shape:
            raise UndefinedBehaviorError(f"the shape {z.shape} of Z differs from the output shape {y.shape}")
        # The accumulator may start at `z`, which then takes part in every rounding.
        y = y + z.add_roundoff(math.prod(w.shape[1:]) + 1)
    return _apply_activation(y, activation, activation_params)


@op("NhwcFusedConv", domain=CONTRIB_DOMAIN)
def nhwc_fused_conv(
    x: FloatInterval, w: FloatInterval, bias: FloatInterval | None = None, z: FloatInterval | None = None, *,
    activation: str = "", activation_params: Sequence[float] = (), group: int, **window: Unpack[windows.Attributes],
) -> NumericInterval:  # fmt: skip
    operands = move_channels_first(x), w, bias, z and move_channels_first(z)
    y = fused_conv(*operands, activation=activation, activation_params=activation_params, group=group, **window)
    return move_channels_last(y)


@op("FusedGemm", domain=CONTRIB_DOMAIN)
def fused_gemm(
    a: NumericInterval, b: NumericInterval, c: NumericInterval | None = None, *, alpha: float, beta: float,
    trans_a: int, trans_b: int, activation: str = "", activation_alpha: float | None = None,
    activation_beta: float | None = None, activation_gamma: float | None = None,
) -> NumericInterval:  # fmt: skip
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    y = gemm(a, b, c, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
    return _apply_activation(y, activation, {name: value for name, value in parameters.items() if value is not None})


def transpose_operand[N: NumericInterval](x: N, is_transposed: int, is_batch_transposed: int) -> N:
    """Move the first axis of `x` after the batch axes, then swap the last two, as the flags request."""
    if is_batch_transposed:
        if x.rank < 3:
            raise UndefinedBehaviorError(f"transBatchA and transBatchB need rank 3 or more, not {x.rank}")
        x = x.move_elements(lambda array: np.moveaxis(array, 0, -2))
    return x.move_elements(lambda array: np.swapaxes(array, -1, -2)) if is_transposed and x.rank > 1 else x


@op("FusedMatMul", "TransposeMatMul", domain=CONTRIB_DOMAIN)
def fused_matmul(
    a: FloatInterval, b: FloatInterval, *, alpha: float, trans_a: int, trans_b: int, trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> NumericInterval:  # fmt: skip
    a, b = transpose_operand(a, trans_a, trans_batch_a), transpose_operand(b, trans_b, trans_batch_b)
    return gemm(a, b, alpha=alpha, beta=0, trans_a=0, trans_b=0)


@op("GemmFastGelu", domain=CONTRIB_DOMAIN)
def gemm_fast_gelu(x: FloatInterval, w: FloatInterval, bias: FloatInterval | None = None) -> FloatInterval:
    return fast_gelu(matmul(x, w, bias))

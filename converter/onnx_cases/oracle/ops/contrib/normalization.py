"""The Skip, Simplified and Group normalisations. Their statistics are computed in float32."""

import numpy as np
from onnx import TensorProto

from onnx_cases import dtypes
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.accumulation import average_over_axes
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.ops.activation import swish
from onnx_cases.oracle.ops.contrib.activation import add_skip
from onnx_cases.oracle.ops.contrib.layout import move_channels_first, move_channels_last
from onnx_cases.oracle.ops.normalization import group_normalization, layer_normalization, rms_normalization
from onnx_cases.oracle.ops.reduction import normalize_axes
from onnx_cases.oracle.registry import op

_FLOAT = TensorProto.FLOAT


@op("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: FloatInterval, scale: FloatInterval, *, axis: int, epsilon: float, stash_type: int
) -> tuple[FloatInterval, FloatInterval]:
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    squares = x.with_dtype(dtypes.from_onnx(stash_type)).add_roundoff().square()
    axes = range(normalize_axes(x, [axis])[0], x.rank)
    # The first stage may be rounded to the type of `x` even if that of `scale` is wider.
    y = y.with_dtype(x.dtype).add_roundoff().with_dtype(y.dtype) if x.dtype.itemsize < y.dtype.itemsize else y
    return y, 1 / (average_over_axes(squares, axes) + epsilon).sqrt()


@op("SkipLayerNormalization", domain=CONTRIB_DOMAIN)
def skip_layer_normalization(
    x: FloatInterval,
    skip: FloatInterval,
    gamma: FloatInterval,
    beta: FloatInterval | None = None,
    bias: FloatInterval | None = None,
    *,
    epsilon: float,
) -> tuple[FloatInterval, ...]:
    total = add_skip(x, skip, bias)
    y, mean, inverse_deviation = layer_normalization(total, gamma, beta, axis=-1, epsilon=epsilon, stash_type=_FLOAT)
    # After an infinite element, a running mean is NaN.
    return y, mean.mark_undefined(np.isinf(mean.get_magnitude())), inverse_deviation, total


@op("SkipSimplifiedLayerNormalization", domain=CONTRIB_DOMAIN)
def skip_simplified_layer_normalization(
    x: FloatInterval, skip: FloatInterval, gamma: FloatInterval, bias: FloatInterval | None = None, *, epsilon: float
) -> tuple[FloatInterval, ...]:
    """The formula has no mean, so that output is unspecified."""
    total = add_skip(x, skip, bias)
    y, inverse_rms = simplified_layer_normalization(total, gamma, axis=-1, epsilon=epsilon, stash_type=_FLOAT)
    return y, inverse_rms.make_constant(0).expand(inverse_rms.shape).mark_undefined(True), inverse_rms, total


@op("GroupNorm", domain=CONTRIB_DOMAIN)
def group_norm(
    x: FloatInterval,
    gamma: FloatInterval,
    beta: FloatInterval,
    *,
    activation: int,
    channels_last: int,
    epsilon: float,
    groups: int,
) -> FloatInterval:
    if activation not in (0, 1):
        raise UndefinedBehaviorError(f"activation must be 0 or 1, not {activation}")
    x = move_channels_first(x, channels_last)
    y = group_normalization(x, gamma, beta, epsilon=epsilon, num_groups=groups, stash_type=_FLOAT, version=21)
    return move_channels_last(swish(y, alpha=1) if activation else y, channels_last)


@op("SkipGroupNorm", domain=CONTRIB_DOMAIN)
def skip_group_norm(
    x: FloatInterval,
    gamma: FloatInterval,
    beta: FloatInterval,
    skip: FloatInterval,
    bias: FloatInterval | None = None,
    *,
    activation: int,
    channels_last: int,
    epsilon: float,
    groups: int,
) -> tuple[FloatInterval, FloatInterval]:
    skip = skip[:, None, None] if skip.rank == 2 else move_channels_last(skip, not channels_last)
    total = move_channels_first(add_skip(move_channels_last(x, not channels_last), skip, bias), not channels_last)
    y = group_norm(
        total, gamma, beta, activation=activation, channels_last=channels_last, epsilon=epsilon, groups=groups
    )
    return y, total

"""Operators that reduce, scan, order or normalise along axes."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, Shape
from onnx_cases.generate.large import data
from onnx_cases.generate.large.node import LargeNode
from onnx_cases.generate.large.sweep import TYPES, sweeps
from onnx_cases.generate.operand import Value

_FLOATS = TYPES[:3]
type _DrawOperand = Callable[[LargeNode, Shape, Sequence[int]], Array]


def _draw_mean_terms(n: LargeNode, shape: Shape, axes: Sequence[int]) -> Array:
    _, length = data.get_line_shape(shape, axes)
    if n.is_float:
        return n.draw_inexact_terms(shape, axes, 1 / length)
    # Each term changes an integer mean by at least 1.
    return n.draw_lines(data.draw_terms, shape, axes, 1000) * length


def _draw_extrema(n: LargeNode, shape: Shape, axes: Sequence[int]) -> Array:
    has_ties = n.op_type in ("ArgMax", "ArgMin", "Hardmax") and n.draw_bool(0.3)
    maxima = n.draw_lines(data.draw_maxima, shape, axes, has_ties)
    array = 100 - maxima if "Min" in n.op_type else maxima
    if n.dtype == dtypes.BOOL:
        return np.asarray(array > 50 if "Min" in n.op_type else array >= 50)
    return array if n.dtype.kind == "u" else array - n.pick(0, 50, 110)


def _draw_factors(n: LargeNode, shape: Shape, axes: Sequence[int]) -> Array:
    """Draw 1 and -1, with a few factors of 2."""
    return np.asarray(np.sign(n.draw_terms(shape)) * (1 + (n.draw_lines(data.draw_terms, shape, axes, 12) != 0)))


def _draw_outliers(n: LargeNode, shape: Shape, axes: Sequence[int]) -> Array:
    has_float32_statistics = n.has_parameter("stash_type") or n.op_type == "BatchNormalization"
    return n.draw_lines(data.draw_outliers, shape, axes, n.is_narrow and not has_float32_statistics)


def _draw_logits(n: LargeNode, shape: Shape, axes: Sequence[int]) -> Array:
    logits = n.draw_lines(data.draw_logits, shape, axes, n.is_narrow)
    # An offset overflows the exponential, unless the maximum is subtracted.
    return logits if n.is_narrow else logits + n.pick(0, 0, 96)


def _draw_log_terms(n: LargeNode, shape: Shape, axes: Sequence[int]) -> Array:
    return np.abs(n.draw_lines(data.draw_terms, shape, axes, 8 if n.is_narrow else 4096))


_OPERAND_GROUPS: dict[str, _DrawOperand] = {
    "CumSum ReduceL1 ReduceSum": LargeNode.draw_terms,
    "GlobalAveragePool ReduceMean": _draw_mean_terms,
    "ArgMax ArgMin GlobalMaxPool Hardmax ReduceMax ReduceMin": _draw_extrema,
    "CumProd ReduceProd": _draw_factors,
    "GlobalLpPool LpNormalization ReduceL2 ReduceSumSquare": _draw_outliers,
    "InstanceNormalization LayerNormalization MeanVarianceNormalization RMSNormalization": _draw_outliers,
    "LogCumSumExp LogSoftmax ReduceLogSumExp Softmax": _draw_logits,
    "ReduceLogSum": _draw_log_terms,
}
_OPERANDS = {op_type: draw for op_types, draw in _OPERAND_GROUPS.items() for op_type in op_types.split()}
_ANY_TYPE_REDUCTIONS = "ReduceL1 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"
_FLOAT_REDUCTIONS = "ReduceL2 ReduceLogSum ReduceLogSumExp"
_WIDE_TYPES = ("float32", "int32", "int64")


def _build_reduction(n: LargeNode, shape: Shape, axes: Sequence[int]) -> Sequence[Value]:
    x = n.make_input(_OPERANDS[n.op_type](n, shape, axes))
    if n.op_type.startswith("Reduce"):
        return n(x, axes=[n.draw_axis_sign(axis, x.rank) for axis in axes], keepdims=n.draw_flag())
    if n.op_type == "MeanVarianceNormalization":
        return n(x, axes=list(axes))
    if n.op_type == "GlobalLpPool":
        return n(x, p=n.pick(1, 2))
    return n.run_generator(x, axis=axes[0])


def build_last_axis(n: LargeNode, rows: int, length: int) -> Sequence[Value]:
    return _build_reduction(n, (rows, length), [1])


def build_middle_axis(n: LargeNode, length: int, inner: int, outer: int) -> Sequence[Value]:
    return _build_reduction(n, (outer, length, inner), [1])


def build_all_axes(n: LargeNode, rows: int, columns: int) -> Sequence[Value]:
    return _build_reduction(n, (rows, columns), [0, 1])


def build_outer_axes(n: LargeNode, outer: int, inner: int, kept: int) -> Sequence[Value]:
    return _build_reduction(n, (outer, kept, inner), [0, 2])


# A 16-bit product of hundreds of factors has no useful bound.
for _op_types, _types in [
    (f"{_ANY_TYPE_REDUCTIONS} ArgMax ArgMin CumSum Hardmax", TYPES),
    (f"{_FLOAT_REDUCTIONS} LogSoftmax LpNormalization Softmax", _FLOATS),
    ("CumProd ReduceProd", _WIDE_TYPES),
    ("LogCumSumExp MeanVarianceNormalization", ["float32"]),
]:
    sweeps(_op_types, "last axis", reduced="length", types=_types, rows=(2, 3, 7), length=(3, 4, 9))(build_last_axis)
    sweeps(_op_types, "middle axis", reduced="length", types=_types, length=(3, 4), inner=(2, 3, 17), outer=(1, 2))(
        build_middle_axis
    )
for _op_types, _types in [(_ANY_TYPE_REDUCTIONS, TYPES), (_FLOAT_REDUCTIONS, _FLOATS), ("ReduceProd", _WIDE_TYPES)]:
    sweeps(_op_types, "all axes", types=_types, max_thresholds={"rows": 0}, rows=(1, 3), columns=(1,))(build_all_axes)
    sweeps(
        _op_types, "outer axes", types=_types, max_thresholds={"outer": 4096}, outer=(2,), inner=(2, 3), kept=(2, 3)
    )(build_outer_axes)


@sweeps("LayerNormalization RMSNormalization", reduced="length", rows=(2, 3, 7), length=(4, 9, 16))
def build_layer_normalization(n: LargeNode, rows: int, length: int) -> Sequence[Value]:
    return _build_reduction(n, (1, rows, length), [2])


@sweeps(
    "GlobalAveragePool GlobalLpPool GlobalMaxPool InstanceNormalization",
    reduced="width", channels=(2, 3), width=(3, 4), height=(1, 2), batch=(1, 2),
)  # fmt: skip
def build_spatial_reduction(n: LargeNode, channels: int, width: int, height: int, batch: int) -> Sequence[Value]:
    return _build_reduction(n, (batch, channels, height, width), [2, 3])


@sweeps("GroupNormalization", reduced="width", groups=(1, 2), width=(4, 5), group_size=(1, 2), batch=(1, 2))
def group_normalization(n: LargeNode, groups: int, width: int, group_size: int, batch: int) -> Sequence[Value]:
    channels = groups * group_size
    x = _draw_outliers(n, (batch, groups, group_size, width), [2, 3]).reshape(batch, channels, width)
    return n(n.make_input(x), n.draw_tensor([channels]), n.draw_tensor([channels]), num_groups=groups)


@sweeps("BatchNormalization", channels=(2, 3), width=(2, 5), batch=(1, 2))
def batch_normalization(n: LargeNode, channels: int, width: int, batch: int) -> Sequence[Value]:
    return n.run_generator(n.make_input(_draw_outliers(n, (batch, channels, width), [0, 2])))


@sweeps("LRN", channels=(3, 5), width=(1, 3), batch=(1, 2))
def lrn(n: LargeNode, channels: int, width: int, batch: int) -> Sequence[Value]:
    """The scaled squares are exact, since a running sum over the channels would accumulate their rounding errors."""
    size = n.pick(3, 5)
    return n(n.make_input(n.draw_terms((batch, channels, 1, width))), size=size, alpha=size / 4)


@sweeps("TopK", rows=(2, 3), length=(3, 9))
def top_k(n: LargeNode, rows: int, length: int) -> Sequence[Value]:
    axis, largest = n.pick(0, 1, 1), n.pick(0, 1, 1)
    maxima = n.draw_lines(data.draw_maxima, (rows, length) if axis else (length, rows), [axis])
    k = min(n.pick(1, 5, 50), length)
    return n(n.make_input(maxima if largest else 100 - maxima), K=[k], axis=axis, largest=largest, outputs=2)


@sweeps("TopK", "sort", k=(1,), rows=(1, 2), max_thresholds={"rows": 0})
def build_sort(n: LargeNode, k: int, rows: int) -> Sequence[Value]:
    return n(n.draw_input(shape=(rows, k + n.pick(0, 100))), K=[k], largest=n.draw_flag(), outputs=2)


@sweeps("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", reduced="classes", samples=(2, 3), classes=(3, 5))
def build_loss(n: LargeNode, samples: int, classes: int) -> Sequence[Value]:
    """A sum over many samples ignores all but a few labels, so that each of those is visible."""
    shape, reduction = (samples, classes), n.pick("none", "sum", "mean")
    labels = n.draw_indices([samples], classes)
    if reduction != "none":
        labels[n.draw_lines(data.draw_terms, [samples], [0], 8) == 0] = -100
    if n.op_type == "SoftmaxCrossEntropyLoss":
        x = n.make_input(_draw_logits(n, shape, [1]))
    else:
        x = n.draw_input(shape=shape, low=-8, high=0)
    return n(x, n.g.make_value(labels, dtypes.INT64, 0), ignore_index=-100, reduction=reduction)

"""Normalisation operators."""

from collections.abc import Sequence

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require


def draw_epsilon(n: Node) -> float | None:
    return n.pick(None, None, 1e-12, 1e-6, 1e-3, 0.1, 1.0)


def _draw_parameter_type(n: Node, parameter: str) -> DType:
    return n.resolve_type(parameter) if parameter in n.schema.type_choices and n.draw_bool(0.3) else n.dtype


@generates("BatchNormalization", cases=160)
def batch_normalization(n: Node) -> Sequence[Value]:
    x = n.draw_input(2, 5, allow_empty=False)
    spatial = n.pick(None, 1, 0) if n.has_parameter("spatial") else None
    shape = x.shape[1:] if spatial == 0 else x.shape[1:2]
    scale_type = _draw_parameter_type(n, "T1")
    mean_type = _draw_parameter_type(n, "U" if n.version == 14 else "T2")
    is_training = n.version >= 14 and n.draw_bool(0.25)
    return n(
        x, n.draw_tensor(shape, scale_type), n.draw_tensor(shape, scale_type),
        n.draw_tensor(shape, mean_type), n.draw_tensor(shape, mean_type, low=0),
        epsilon=draw_epsilon(n), momentum=n.pick(None, 0.5, 0.0, 1.0), spatial=spatial,
        training_mode=1 if is_training else n.draw_optional(0), outputs=1 + 2 * is_training,
    )  # fmt: skip


@generates("InstanceNormalization", cases=130)
def instance_normalization(n: Node) -> Sequence[Value]:
    x = n.draw_input(3, 5, allow_empty=False)
    return n(x, n.draw_tensor(x.shape[1:2]), n.draw_tensor(x.shape[1:2]), epsilon=draw_epsilon(n))


@generates("GroupNormalization", cases=130)
def group_normalization(n: Node) -> Sequence[Value]:
    x = n.draw_input(3, 5, allow_empty=False)
    groups = n.draw_divisor(x.shape[1])
    shape = [groups if n.version < 21 else x.shape[1]]
    return n(x, n.draw_tensor(shape), n.draw_tensor(shape), num_groups=groups, epsilon=draw_epsilon(n))


def draw_normalized_operand(n: Node) -> tuple[Value, int | None, Sequence[int]]:
    """Draw the operand, its first normalised axis, and the shape of the scale."""
    x = n.draw_input(1, 5, allow_empty=False)
    axis = n.draw_optional(n.draw_axis(x.rank), 0.7)
    normalized_shape = x.shape[-1 if axis is None else axis :]
    return x, axis, normalized_shape if n.draw_bool(0.8) else n.draw_broadcast_source(x.shape)


@generates("LayerNormalization", cases=300)
def layer_normalization(n: Node) -> Sequence[Value]:
    x, axis, shape = draw_normalized_operand(n)
    outputs = n.pick([True], [True], [True, True], [True, False, True], [True] * 3)
    return n(
        x, n.draw_tensor(shape), n.draw_optional(n.draw_tensor(shape), 0.7), axis=axis,
        epsilon=draw_epsilon(n), stash_type=n.draw_optional(dtypes.FLOAT32, 0.3), outputs=outputs,
    )  # fmt: skip


@generates("RMSNormalization", cases=150)
def rms_normalization(n: Node) -> Sequence[Value]:
    x, axis, shape = draw_normalized_operand(n)
    stash_type = n.draw_optional(dtypes.FLOAT32, 0.3)
    return n(x, n.draw_tensor(shape), axis=axis, epsilon=draw_epsilon(n), stash_type=stash_type)


@generates("MeanVarianceNormalization", cases=80)
def mean_variance_normalization(n: Node) -> Sequence[Value]:
    """ONNX's checker cannot expand version 13 with its default axes, nor in other types."""
    require(n.version >= 29 or n.dtype == dtypes.FLOAT32)
    x = n.draw_input(1, 5, allow_empty=False)
    axes = None if x.rank == 4 and n.version != 13 and n.draw_bool() else n.draw_axes(x.rank, since=29)
    return n(x, axes=axes, epsilon=draw_epsilon(n))


@generates("LpNormalization", cases=70)
def lp_normalization(n: Node) -> Sequence[Value]:
    x = n.draw_input(1)
    return n(x, axis=n.draw_optional(n.draw_axis(x.rank, since=1), 0.8), p=n.pick(None, 1, 2))


@generates("LRN", cases=110)
def lrn(n: Node) -> Sequence[Value]:
    x = n.draw_input(4, 4, allow_empty=False) if n.draw_bool(0.85) else n.draw_input(3, 5, allow_empty=False)
    return n(
        x, size=n.pick(1, 2, 3, 3, 4, 5, 5, 9), alpha=n.pick(None, 0.01, 0.5, 2.0),
        beta=n.pick(None, 0.5, 1.0, 0.3), bias=n.pick(None, 2.0, 0.25),
    )  # fmt: skip

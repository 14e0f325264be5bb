"""The Gelu family, and the other operators that add a bias before an activation."""

from collections.abc import Sequence

from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value


@generates("com.microsoft.Gelu", cases=40)
def gelu(n: Node) -> Sequence[Value]:
    return n(n.draw_input())


@generates("com.microsoft.QuickGelu", cases=60)
def quick_gelu(n: Node) -> Sequence[Value]:
    return n(n.draw_input(), alpha=n.pick(None, 1.0, 1.0, 0.0, -1.5, 0.25, 20.0))


@generates("com.microsoft.BiasGelu", "com.microsoft.FastGelu", cases=90)
def generate_biased_gelu(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 5)
    return n(x, n.draw_optional(n.draw_tensor(x.shape[-1:]), 0.6 if n.schema.min_input_count == 1 else 1))


def _draw_diffusion_shape(n: Node, channel_factor: int) -> tuple[int, int, int]:
    """Some kernels exist only for the channel counts of Stable Diffusion."""
    return n.pick(1, 2), n.pick(1, 3), n.pick(320 * channel_factor, 640 * channel_factor, 2 * n.draw_size())


@generates("com.microsoft.BiasSplitGelu", cases=10)
def bias_split_gelu(n: Node) -> Sequence[Value]:
    x = n.draw_input(shape=_draw_diffusion_shape(n, 8))
    return n(x, n.draw_tensor(x.shape[-1:]))


@generates("com.microsoft.BiasAdd", cases=10)
def bias_add(n: Node) -> Sequence[Value]:
    x = n.draw_input(shape=_draw_diffusion_shape(n, 1))
    return n(x, n.draw_tensor(x.shape[-1:]), n.draw_tensor(x.shape))


@generates("com.microsoft.BiasSoftmax", cases=30)
def bias_softmax(n: Node) -> Sequence[Value]:
    x, is_inner = n.draw_input(2, 5, allow_empty=False), n.draw_bool()
    axis = n.draw_int(1, x.rank - 1)
    split = n.draw_int(0, axis)
    batch = (*x.shape[:split], *[1] * (axis - split)) if is_inner else (*[1] * split, *x.shape[split:axis])
    bias = n.draw_tensor((*batch, *x.shape[axis:]))
    return n(x, bias, axis=n.draw_axis_sign(axis, x.rank, since=1), is_inner_broadcast=int(is_inner))

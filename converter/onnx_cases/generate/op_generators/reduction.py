"""Reductions, cumulative sums, and operators that order elements."""

from collections.abc import Sequence

from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value


@generates("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", cases=170)
@generates("ReduceL1", "ReduceL2", "ReduceProd", "ReduceSumSquare", cases=110)
@generates("ReduceLogSum", "ReduceLogSumExp", cases=110)
def generate_reduction(n: Node) -> Sequence[Value]:
    """A reduction of no elements is defined from the version that takes `axes` as an input."""
    has_axes_input = "axes" in n.schema.input_indices
    is_log = n.op_type == "ReduceLogSum" and n.draw_bool(0.9)
    x = n.draw_input(allow_empty=has_axes_input or n.op_type == "ReduceSum", low=0 if is_log else None)
    axes = n.draw_axes(x.rank) if x.rank and n.draw_bool(0.75) else [] if has_axes_input and n.draw_bool() else None
    return n(x, axes=axes, keepdims=n.draw_flag(), noop_with_empty_axes=n.draw_flag())


@generates("CumProd", "CumSum", cases=90)
def generate_cumulative(n: Node) -> Sequence[Value]:
    x = n.draw_input(1)
    return n(x, axis=n.draw_axis(x.rank), exclusive=n.draw_flag(), reverse=n.draw_flag())


@generates("LogCumSumExp", cases=30)
def log_cum_sum_exp(n: Node) -> Sequence[Value]:
    x = n.draw_input(1)
    return n(x, axis=n.draw_axis(x.rank))


@generates("ArgMax", "ArgMin", cases=90)
def generate_arg_reduction(n: Node) -> Sequence[Value]:
    """Until version 12, ONNX does not say which of two equal elements is chosen."""
    x = n.draw_input(1, distribution=n.draw_optional("ties", 0.3))
    axis = n.draw_optional(n.draw_axis(x.rank), 0.85)
    return n(x, axis=axis, keepdims=n.draw_flag(), select_last_index=n.draw_flag())


@generates("TopK", cases=150)
def top_k(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, distribution=n.draw_optional("ties", 0.2))
    axis = n.draw_optional(n.draw_axis(x.rank), 0.8)
    size = x.shape[-1 if axis is None else axis]
    k = n.pick(1, size, n.draw_int(1, size), n.draw_int(1, size))
    return n(x, k=k, K=[k], axis=axis, largest=n.draw_flag(), sorted=n.pick(None, 1, 1, 0), outputs=2)


@generates("Hardmax", cases=60)
@generates("LogSoftmax", "Softmax", cases=150)
def softmax(n: Node) -> Sequence[Value]:
    x = n.draw_input(1)
    axis = n.draw_axis(x.rank)
    return n(x, axis=n.draw_optional(axis, 0.8) if x.rank > 1 or n.version >= 13 else axis)

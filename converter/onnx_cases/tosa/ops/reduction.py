"""Reduction operators. The axis is kept, with size 1."""

from onnx_cases import dtypes as t
from onnx_cases.lowering import nan
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.shapes import replace_axis
from onnx_cases.tosa.ops.binding import lowering, propagates_nan


def _register_reduction(op: str, op_type: str) -> None:
    @lowering(op)
    def lower(g: Builder, x: Value, *, axis: int) -> Value:
        return _add_reduce_node(g, op_type, x, axis)


_register_reduction("REDUCE_ALL", "ReduceMin")
_register_reduction("REDUCE_ANY", "ReduceMax")
_register_reduction("REDUCE_PRODUCT", "ReduceProd")


@lowering("REDUCE_MAX")
def reduce_max(g: Builder, x: Value, *, axis: int, nan_mode: str) -> Value:
    return _reduce_extremum(g, "ReduceMax", x, axis, nan_mode)


@lowering("REDUCE_MIN")
def reduce_min(g: Builder, x: Value, *, axis: int, nan_mode: str) -> Value:
    return _reduce_extremum(g, "ReduceMin", x, axis, nan_mode)


@lowering("REDUCE_SUM")
def reduce_sum(g: Builder, x: Value, *, axis: int) -> Value:
    # bf16 is summed in fp32. Every other type is summed in the type itself.
    widened = g.helper.cast(x, t.FLOAT32) if x.dtype == t.BFLOAT16 else x
    return g.helper.cast(_add_reduce_node(g, "ReduceSum", widened, axis), x.dtype)


def _add_reduce_node(g: Builder, op_type: str, x: Value, axis: int) -> Value:
    return g.op(op_type, x, g.make_ints([axis]), result=(x.dtype, replace_axis(x.shape, axis, 1)))


def _reduce_extremum(g: Builder, op_type: str, x: Value, axis: int, nan_mode: str) -> Value:
    result = nan.reduce_extremum(
        g,
        x if g.supports_types(op_type, x.dtype) else g.helper.cast(x, t.INT32),
        lambda builder, values: _add_reduce_node(builder, op_type, values, axis),
        is_max=op_type == "ReduceMax",
        propagate=propagates_nan(x, nan_mode),
    )
    return g.helper.cast(result, x.dtype)

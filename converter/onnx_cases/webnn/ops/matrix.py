"""Matrix products."""

from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.shapes import compute_matmul_shape
from onnx_cases.lowering.widening import emit_op
from onnx_cases.webnn.graph import Double
from onnx_cases.webnn.ops.binding import lowering
from onnx_cases.webnn.ops.rules import (
    FLOAT_TYPES,
    cast_number,
    require,
    require_broadcast_to,
    require_rank,
    require_type,
)


def _require_inner_dimensions(a: Value, b: Value, columns: int, rows: int) -> None:
    require_type(b, [a.dtype], "b")
    require(columns == rows, f"a has {columns} columns, so b must have as many rows, not {rows}")


@lowering("gemm", FLOAT_TYPES)
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    *,
    c: Value | None = None,
    alpha: Double = 1,
    beta: Double = 1,
    a_transpose: bool = False,
    b_transpose: bool = False,
) -> Value:
    require_rank(a, 2, "a")
    require_rank(b, 2, "b")
    height, columns = a.shape[::-1] if a_transpose else a.shape
    rows, width = b.shape[::-1] if b_transpose else b.shape
    _require_inner_dimensions(a, b, columns, rows)
    if c:
        require_type(c, [a.dtype], "c")
        require_broadcast_to(c.shape, (height, width))
    return emit_op(
        g,
        "Gemm",
        a,
        b,
        c,
        shape=(height, width),
        alpha=cast_number(alpha, a.dtype),
        beta=cast_number(beta, a.dtype),
        transA=int(a_transpose),
        transB=int(b_transpose),
    )


@lowering("matmul", FLOAT_TYPES)
def matmul(g: Builder, a: Value, b: Value) -> Value:
    """Until 2024 an operand could be a vector.

    Multiplied with a matrix, it acts as a row or a column. Unlike ONNX, the result keeps that axis.
    """
    require(a.rank and b.rank, "the operands must not be scalars")
    _require_inner_dimensions(a, b, a.shape[-1], b.shape[-min(b.rank, 2)])
    if a.rank == b.rank == 1:
        return emit_op(g, "MatMul", a, b, shape=())
    a = g.helper.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    b = g.helper.append_axis(b) if b.rank == 1 else b
    shape = compute_matmul_shape(a.shape, b.shape)
    return emit_op(g, "MatMul", a, b, shape=shape)

"""Arithmetic on shapes."""

from itertools import zip_longest

from onnx_cases.dtypes import Shape
from onnx_cases.errors import InvalidTestError


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the multidirectional broadcast of `shapes`, or raise InvalidTestError."""
    if len(distinct_shapes := set(filter(None, shapes))) <= 1:
        return distinct_shapes.pop() if distinct_shapes else ()
    axes = [set(sizes) - {1} or {1} for sizes in zip_longest(*map(reversed, distinct_shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        shapes_text = " and ".join(str(list(shape)) for shape in shapes)
        raise InvalidTestError(f"the shapes {shapes_text} must be bidirectionally broadcastable")
    return tuple(sizes.pop() for sizes in reversed(axes))


def compute_matmul_shape(a: Shape, b: Shape) -> Shape:
    """Return the shape of the product of two batches of matrices."""
    return (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])


def replace_axis(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Return `shape` with the dimension at `axis` replaced by zero or more `sizes`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])

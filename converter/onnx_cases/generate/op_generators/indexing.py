"""Gathering, scattering and selecting."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, Shape
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require


def _draw_index_signs(n: Node, indices: Array, sizes: int | Sequence[int]) -> Array:
    """Replace some `indices` by their negative form, which is valid from version 11."""
    if n.version < 11 or n.draw_bool():
        return indices
    return np.asarray(indices - values.draw_indices(n, indices.size, 2).reshape(indices.shape) * sizes)


def _draw_indices(n: Node, shape: Shape, size: int) -> Array:
    require(size or not math.prod(shape))
    return _draw_index_signs(n, values.draw_indices(n, math.prod(shape), size).reshape(shape), size)


def _draw_index_shape(n: Node, min_rank: int = 0) -> Shape:
    return tuple(0 if n.draw_bool(0.03) else n.pick(1, 2, 3, 4) for _ in range(n.draw_int(min_rank, 2)))


def _draw_index_tuples(n: Node, shape: Shape, sizes: Shape, distinct: bool = False) -> Array:
    """Draw an array of `shape` whose entries are index tuples into axes of `sizes`."""
    count, element_count = math.prod(shape), math.prod(sizes)
    require(element_count and (count <= element_count or not distinct))
    flat_indices = (
        np.argsort(values.draw_uniform(n, element_count))[:count]
        if distinct
        else values.draw_indices(n, count, element_count)
    )
    return _draw_index_signs(n, np.stack(np.unravel_index(flat_indices, sizes), -1).reshape(*shape, len(sizes)), sizes)


def _draw_reduction(n: Node) -> str | None:
    if not n.has_parameter("reduction"):
        return None
    is_numeric = n.is_float or dtypes.is_integer(n.dtype)
    names = ["add", "mul", *["max", "min"] * (n.version >= 18), *["mean"] * (n.version >= 29)]
    return n.pick(None, "none", *names * is_numeric)


@generates("Gather", cases=90)
def gather(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 5)
    axis = n.draw_optional(n.draw_axis(x.rank, since=1), 0.85)
    return n(x, indices=_draw_indices(n, _draw_index_shape(n), x.shape[axis or 0]), axis=axis)


@generates("GatherElements", cases=70)
def gather_elements(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 5, allow_empty=False)
    axis = n.draw_optional(n.draw_axis(x.rank), 0.85)
    shape = [size if n.draw_bool(0.7) else n.draw_int(1, size) for size in x.shape]
    shape[axis or 0] = n.draw_int(0 if n.draw_bool(0.1) else 1, 6)
    return n(x, indices=_draw_indices(n, tuple(shape), x.shape[axis or 0]), axis=axis)


@generates("GatherND", cases=80)
def gather_nd(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 5, allow_empty=False)
    batch = n.draw_int(0, x.rank - 1) if n.has_parameter("batch_dims") and n.draw_bool(0.6) else 0
    indices = _draw_index_tuples(
        n, x.shape[:batch] + _draw_index_shape(n), x.shape[batch : n.draw_int(batch + 1, x.rank)]
    )
    return n(x, indices=indices, batch_dims=batch or n.draw_optional(0))


@generates("Scatter", cases=30)
@generates("ScatterElements", cases=110)
def scatter_elements(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 5, allow_empty=False)
    axis, reduction = n.draw_optional(n.draw_axis(x.rank), 0.85), _draw_reduction(n)
    shape = [size if n.draw_bool(0.6) else n.draw_int(1, size) for size in x.shape]
    scatter_axis = (axis or 0) % x.rank
    if reduction in (None, "none"):
        full_shape = (*shape[:scatter_axis], x.shape[scatter_axis], *shape[scatter_axis + 1 :])
        order = np.argsort(values.draw_uniform(n, math.prod(full_shape)).reshape(full_shape), scatter_axis)
        indices = _draw_index_signs(n, order.take(range(shape[scatter_axis]), scatter_axis), x.shape[scatter_axis])
    else:
        indices = _draw_indices(n, tuple(shape), x.shape[scatter_axis])
    attributes: dict[str, Any] = {"reduction": reduction} if reduction else {}
    return n(x, indices=indices, updates=n.draw_tensor(shape), axis=axis, **attributes)


@generates("ScatterND", cases=110)
def scatter_nd(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 5, allow_empty=False)
    reduction = _draw_reduction(n)
    shape = _draw_index_shape(n)
    depth = n.draw_int(1, x.rank)
    indices = _draw_index_tuples(n, shape, x.shape[:depth], distinct=reduction in (None, "none"))
    return n(x, indices=indices, updates=n.draw_tensor(shape + x.shape[depth:]), reduction=reduction)


@generates("OneHot", cases=90)
def one_hot(n: Node) -> Sequence[Value]:
    """From version 11, an index may be negative or out of range."""
    depth = n.pick(1, 2, 3, 5, 10)
    low, high = (-depth - 2, depth + 1) if n.version >= 11 else (0, depth - 1)
    x = n.draw_input(1, 3, low=low, high=high, distribution="exact")
    if n.draw_bool(0.7):
        n.bind_type("T2", n.pick(dtypes.INT64, dtypes.INT64, dtypes.INT32, dtypes.FLOAT32, n.dtype))
        n.bind_type("T3", n.pick(dtypes.FLOAT32, dtypes.FLOAT32, dtypes.INT64, dtypes.INT32, n.dtype))
    axis = n.draw_optional(n.draw_axis(x.rank + 1), 0.7)
    return n(x, depth=n.pick(depth, [depth]), values=n.draw_tensor([2], n.resolve_type("T3")), axis=axis)


@generates("Compress", cases=35)
def compress(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 5)
    axis = n.draw_optional(n.draw_axis(x.rank), 0.7)
    size = x.size if axis is None else x.shape[axis]
    return n(x, n.draw_tensor([n.pick(size, n.draw_int(0, size))], dtypes.BOOL), axis=axis)


@generates("NonZero", cases=35)
def non_zero(n: Node) -> Sequence[Value]:
    return n(n.draw_input(0 if n.draw_bool(0.1) else 1, distribution=n.draw_optional("ties", 0.6)))


@generates("Unique", cases=70)
def unique(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 3, allow_empty=n.draw_bool(0.3), distribution=n.draw_optional("ties", 0.7))
    outputs = [True, *(n.draw_bool(0.7) for _ in range(n.draw_int(0, 3)))]
    return n(x, axis=n.draw_optional(n.draw_axis(x.rank)), sorted=n.draw_flag(), outputs=outputs)


@generates("TensorScatter", cases=40)
def tensor_scatter(n: Node) -> Sequence[Value]:
    cache, mode = n.draw_input(2, 5, allow_empty=False), n.pick(None, "linear", "circular")
    axis = n.draw_int(1, cache.rank - 1)
    capacity = cache.shape[axis]
    length = n.draw_int(1, capacity)
    update = n.draw_tensor((*cache.shape[:axis], length, *cache.shape[axis + 1 :]))
    starts = values.draw_indices(n, cache.shape[0], 2 * capacity if mode == "circular" else capacity - length + 1)
    signed_axis = None if axis == cache.rank - 2 and n.draw_bool() else n.draw_axis_sign(axis, cache.rank)
    return n(cache, update, write_indices=n.draw_optional(starts, 0.8), axis=signed_axis, mode=mode)

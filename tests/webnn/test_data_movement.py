"""Data movement, indexing and reductions against numpy, over shapes, axes and types."""

import math

import numpy as np

from onnx_cases import dtypes as t
from webnn.graphs import check_operator
from webnn.properties import get_or_default, is_in_range, property_test, to_dtype, to_exact

INDEX_TYPES = t.INT32, t.INT64, t.UINT32


@property_test("reshape", "squeeze", "transpose", "tile", "expand", "reverse", draws=3)
def test_shape_operators(sampler, name, dtype):
    x = sampler.draw_any(sampler.draw_shape(), dtype)
    match name:
        case "reshape":
            shape = sampler.choose([1, None], [None], list(x.shape[::-1]))
            return [x, shape], x.reshape([size or -1 for size in shape])
        case "squeeze":
            axes = sampler.draw_optional([axis for axis in sampler.draw_axes(x.ndim) if x.shape[axis] == 1])
            return [x], x.squeeze(None if axes is None else tuple(axes)), {"axes": axes}
        case "transpose":
            order = sampler.draw_optional(sampler.rng.permutation(x.ndim).tolist())
            return [x], x.transpose(order), {"permutation": order}
        case "tile":
            repetitions = sampler.draw_ints(1, 3, x.ndim)
            return [x, repetitions], np.tile(x, repetitions)
        case "expand":
            shape = [*sampler.draw_shape(0, 1), *(sampler.draw_int(1, 3) if size == 1 else size for size in x.shape)]
            return [x, shape], np.broadcast_to(x, shape)
    axes = sampler.draw_optional(sampler.draw_axes(x.ndim))
    return [x], np.flip(x, axes), {"axes": axes}


@property_test("slice", draws=3)
def test_slice(sampler, name, dtype):
    x = sampler.draw_any(sampler.draw_ints(1, 6, sampler.draw_int(0, 3)), dtype)
    starts = [sampler.draw_int(0, size - 1) for size in x.shape]
    sizes = [sampler.draw_int(1, size - start) for size, start in zip(x.shape, starts, strict=True)]
    strides = sampler.draw_optional([sampler.choose(1, 2, 3, 2**32 - 1) for _ in x.shape])
    steps = get_or_default(strides, [1] * x.ndim)
    index = tuple(slice(a, a + n, k) for a, n, k in zip(starts, sizes, steps, strict=True))
    return [x, starts, sizes], x[index], {"strides": strides}


@property_test("concat", "split", draws=3)
def test_concat_and_split(sampler, name, dtype):
    shape = sampler.draw_shape(1, 3)
    axis, sizes = (sampler.draw_int(0, len(shape) - 1), sampler.draw_ints(1, 3, sampler.draw_int(1, 4)))
    parts = [sampler.draw_any([*shape[:axis], size, *shape[axis + 1 :]], dtype) for size in sizes]
    concatenated = np.concatenate(parts, axis)
    if name == "concat":
        return [parts, axis], concatenated
    if sampler.draw_bool():
        return [concatenated, sizes], parts, {"axis": axis}
    count = sampler.choose(1, sum(sizes))
    return [concatenated, count], np.split(concatenated, count, axis), {"axis": axis}


@property_test("pad", draws=8)
def test_pad(sampler, name, dtype):
    x, value = sampler.draw_any(sampler.draw_shape(0, 3), dtype), sampler.draw_any([], dtype)
    mode = sampler.choose("constant", "edge", "reflection", "symmetric")
    max_excess = {"reflection": -1, "symmetric": 0}.get(mode, 2)
    widths = [sampler.draw_ints(0, size + max_excess, 2) for size in x.shape]
    # Pad the 1-based element indices, so that index 0 selects the pad value.
    indices = np.arange(1, x.size + 1).reshape(x.shape)
    indices = np.pad(indices, widths, mode.removesuffix("ion")) if widths else indices
    before, after = ([width[side] for width in widths] for side in (0, 1))
    return [x, before, after], np.append(value, x)[indices], {"mode": mode, "value": value.item()}


@property_test("triangular", draws=3)
def test_triangular(sampler, name, dtype):
    x, upper = sampler.draw_any(sampler.draw_shape(2), dtype), sampler.draw_bool()
    diagonal = sampler.choose(*sampler.draw_ints(-3, 3, 4), -(2**31), 2**31 - 1)
    rows, columns = np.indices(x.shape[-2:])
    mask = columns - rows >= diagonal if upper else columns - rows <= diagonal
    return ([x], to_dtype(np.where(mask, to_exact(x), 0), dtype), {"upper": upper, "diagonal": diagonal})


def draw_indices(sampler, shape):
    return sampler.choose(sampler.draw_array, sampler.draw_array, sampler.draw_extremes)(
        shape, sampler.choose(*INDEX_TYPES)
    )


def clamp_indices(indices, sizes):
    return np.clip(indices.astype(np.int64), -np.array(sizes), np.array(sizes) - 1)


@property_test("gather", "gatherElements", "gatherND")
def test_gathers_clamp_their_indices(sampler, name, dtype):
    x = sampler.draw_any(sampler.draw_shape(1, 3), dtype)
    axis = sampler.draw_int(0, x.ndim - 1)
    if name == "gatherND":
        indices = draw_indices(sampler, [*sampler.draw_shape(0, 2), axis + 1])
        return [x, indices], x[tuple(np.moveaxis(clamp_indices(indices, x.shape[: axis + 1]), -1, 0))]
    if name == "gather":
        indices, take = draw_indices(sampler, sampler.draw_shape(0, 2)), np.take
    else:
        indices = draw_indices(sampler, [*x.shape[:axis], sampler.draw_int(1, 5), *x.shape[axis + 1 :]])
        take = np.take_along_axis
    return [x, indices], take(x, clamp_indices(indices, x.shape[axis]), axis), {"axis": axis}


def test_the_largest_indices_do_not_wrap():
    x = np.float32([1, 2, 3])
    check_operator("gather", [x, np.uint32([2**32 - 1])], np.float32([3]))
    check_operator("gather", [x, np.int64([-(2**63), 2**63 - 1])], np.float32([1, 3]))


@property_test("scatterElements", "scatterND")
def test_scatters_clamp_their_indices(sampler, name, dtype):
    """No element is written twice, since the order of updates is unspecified."""
    x = sampler.draw_any(sampler.draw_shape(1, 3), dtype)
    axis, expected = sampler.draw_int(0, x.ndim - 1), x.copy()
    if name == "scatterElements":
        indices = draw_indices(sampler, [*x.shape[:axis], 1, *x.shape[axis + 1 :]])
        updates = sampler.draw_any(indices.shape, dtype)
        np.put_along_axis(expected, clamp_indices(indices, x.shape[axis]), updates, axis)
        return [x, indices, updates], expected, {"axis": axis}
    sizes, indices = x.shape[: axis + 1], draw_indices(sampler, [4, axis + 1])
    _, distinct = np.unique(clamp_indices(indices, sizes) % sizes, axis=0, return_index=True)
    indices = indices[sampler.choose(distinct, distinct[0], distinct[None])]
    updates = sampler.draw_any([*indices.shape[:-1], *x.shape[axis + 1 :]], dtype)
    expected[tuple(np.moveaxis(clamp_indices(indices, sizes), -1, 0))] = updates
    return [x, indices, updates], expected


REDUCTIONS = {
    "reduceL1": lambda x: sum(abs(x)),
    "reduceL2": lambda x: np.sqrt(sum(x * x)),
    "reduceLogSum": lambda x: np.log(sum(x)),
    "reduceLogSumExp": np.logaddexp.reduce,
    "reduceMax": max,
    "reduceMean": np.mean,
    "reduceMin": min,
    "reduceProduct": math.prod,
    "reduceSum": sum,
    "reduceSumSquare": lambda x: sum(x * x),
}


def reduce_groups(function, x, axes):
    """Apply `function` to each group along `axes`, in row-major order, keeping the dimensions."""
    y = np.zeros([1 if axis in axes else size for axis, size in enumerate(x.shape)], object)
    for output_index in np.ndindex(y.shape):
        index = [slice(None) if axis in axes else i for axis, i in enumerate(output_index)]
        y[output_index] = function(to_exact(x[*index, ...]).ravel())
    return y


def draw_summable(sampler, shape, dtype, bound):
    """Return large integers, reduced until the partial result limit `bound(x)` fits `dtype`."""
    x = sampler.draw_extremes(shape, dtype)
    while not is_in_range(bound(x), dtype).all():
        largest = np.argmax(abs(to_exact(x).ravel()))
        x.flat[largest] = sampler.choose(1, x.flat[largest] // 4)
    return x


@property_test(*REDUCTIONS, draws=6)
def test_reductions(sampler, name, dtype):
    shape = sampler.draw_shape(0, 3)
    axes_option, keep_dimensions = (sampler.draw_optional(sampler.draw_axes(len(shape))), sampler.draw_bool())
    axes, function = get_or_default(axes_option, range(len(shape))), REDUCTIONS[name]
    if name in ("reduceMax", "reduceMin"):
        x = sampler.draw_non_nan(shape, dtype)
    elif t.is_integer(dtype):
        x = draw_summable(
            sampler, shape, dtype, lambda x: reduce_groups(lambda v: function(np.maximum(abs(v), 1)), x, axes)
        )
    elif name in ("reduceSum", "reduceMean"):
        x = sampler.draw_halves(shape, dtype, 7)
    elif name == "reduceProduct":
        x = to_dtype(sampler.draw_array(shape, dtype, 0.9, 1.1) * sampler.rng.choice([-1, 1], shape), dtype)
    else:
        x = sampler.draw_array(shape, dtype, 2 if "Log" in name else -7)
    y = to_dtype(reduce_groups(function, x, axes), dtype)
    return (
        [x],
        y if keep_dimensions else y.squeeze(tuple(axes)),
        {"axes": axes_option, "keepDimensions": keep_dimensions},
    )


@property_test("argMin", "argMax", draws=6)
def test_arg_min_and_arg_max(sampler, name, dtype):
    x = np.array(sampler.rng.choice(sampler.draw_non_nan([4], dtype), sampler.draw_shape(0, 3)), dtype)
    keep_dimensions, output_type = (sampler.draw_bool(), sampler.draw_optional(sampler.choose("int32", "int64")))
    options = {"keepDimensions": keep_dimensions, "outputDataType": output_type}
    if x.ndim and sampler.draw_bool():
        axes = [sampler.draw_int(0, x.ndim - 1)]
        arguments, default = [x, *axes], "int32"
    else:
        options |= {"axes": sampler.draw_optional(sampler.draw_axes(x.ndim)), "selectLastIndex": sampler.draw_bool()}
        arguments, default, axes = [x], "int64", get_or_default(options["axes"], range(x.ndim))

    def find_extremum_index(values):
        extremum = min(values) if name == "argMin" else max(values)
        return np.flatnonzero(values == extremum)[-1 if options.get("selectLastIndex") else 0]

    y = reduce_groups(find_extremum_index, x, axes).astype(output_type or default)
    return arguments, y if keep_dimensions else y.squeeze(tuple(axes)), options


@property_test("softmax", draws=8)
def test_softmax(sampler, name, dtype):
    shape = sampler.draw_shape(1)
    # exp overflows at the larger offset unless the maximum is subtracted first.
    x, axis = (
        to_dtype(sampler.draw_halves(shape, dtype) + sampler.choose(0, 200), dtype),
        sampler.draw_int(0, len(shape) - 1),
    )
    y = np.exp(to_exact(x)) / np.exp(to_exact(x)).sum(axis, keepdims=True)
    return [x] if (x.ndim, axis) == (2, 1) else [x, axis], to_dtype(y, dtype)


@property_test("cumulativeSum", draws=6)
def test_cumulative_sum(sampler, name, dtype):
    shape = sampler.draw_shape(1, 3)
    axis, exclusive, is_reversed = (sampler.draw_int(0, len(shape) - 1), sampler.draw_bool(), sampler.draw_bool())
    if t.is_integer(dtype):
        x = draw_summable(sampler, shape, dtype, lambda x: abs(to_exact(x)).sum(axis))
    else:
        x = sampler.choose(sampler.draw_halves(shape, dtype), abs(sampler.draw_non_nan(shape, dtype)))
    y, axis_first = np.zeros(shape, object), np.moveaxis(to_exact(x), axis, 0)
    for i in range(shape[axis]):
        terms = axis_first[i + exclusive :] if is_reversed else axis_first[: i + 1 - exclusive]
        np.moveaxis(y, axis, 0)[i] = terms.sum(0)
    return [x, axis], to_dtype(y, dtype), {"exclusive": exclusive, "reversed": is_reversed}

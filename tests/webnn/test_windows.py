"""Convolution, pooling and resampling against loops written from the specification."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnx
import pytest

from onnx_cases import dtypes as t
from webnn.graphs import check_operator, convert_table, evaluate_model, make_table
from webnn.properties import Sampler, property_test, to_dtype, to_exact


def convert_layout(array, source, target):
    return np.einsum(f"{source}->{target}", array)


def draw_geometry(sampler):
    """Sample strides, dilations and padding, which often exceed the window or the input."""
    names = {"strides": (1, 4, 2), "dilations": (1, 4, 2), "padding": (0, 5, 4)}
    return {
        name: sampler.draw_ints(low, sampler.choose(low, low + 1, high), count)
        for name, (low, high, count) in names.items()
    }


def draw_auto_pad(sampler, options, sizes, taps):
    """Randomly add `autoPad` to `options`, together with the equivalent explicit padding."""
    mode = sampler.choose(*[None] * 6, "same-upper", "same-lower")
    if not mode:
        return options
    unpadded_options, padding = options | {"padding": [0] * 4}, []
    for axis, (size, k) in enumerate(zip(sizes, taps, strict=True)):
        last = math.ceil(size / options["strides"][axis]) - 1
        total = max(compute_tap_index(unpadded_options, axis, last, k - 1) + 1 - size, 0)
        padding += sorted([total // 2, total - total // 2], reverse=mode == "same-lower")
    return options | {"autoPad": mode, "padding": padding}


def compute_tap_index(options, axis, window, tap):
    """Return the input index of `tap` in `window` along `axis`, excluding the padding."""
    offset = window * options["strides"][axis] + tap * options["dilations"][axis]
    return offset - options["padding"][2 * axis]


def count_windows(options, sizes, taps, rounding=math.floor):
    return [
        rounding(
            Fraction(
                size + options["padding"][2 * axis + 1] - 1 - compute_tap_index(options, axis, 0, k - 1),
                options["strides"][axis],
            )
        )
        + 1
        for axis, (size, k) in enumerate(zip(sizes, taps, strict=True))
    ]


def iter_valid_taps(options, windows, taps, sizes):
    for window, tap in itertools.product(np.ndindex(*windows), np.ndindex(*taps)):
        coordinates = [compute_tap_index(options, axis, window[axis], tap[axis]) for axis in (0, 1)]
        if all(0 <= index < size for index, size in zip(coordinates, sizes, strict=True)):
            yield window, tap, coordinates


def make_convolution_call(sampler, x, w, y, options, filter_layouts):
    """Build a convolution call from `x`, `w` and the sums `y`, given in the first layouts."""
    bias, activation = (
        sampler.draw_optional(sampler.draw_halves(y.shape[1:2], x.dtype)),
        sampler.draw_optional("relu"),
    )
    y = y if bias is None else y + bias[:, None, None]
    y = to_dtype(np.maximum(y, 0) if activation else y, x.dtype)
    layout, filters = sampler.choose("nchw", "nhwc"), sampler.choose(*filter_layouts)
    extra_options = {"bias": bias, "activation": activation, "inputLayout": layout, "filterLayout": filters}
    operands = [convert_layout(x, "nchw", layout), convert_layout(w, filter_layouts[0], filters)]
    return operands, convert_layout(y, "nchw", layout), options | extra_options


@property_test("conv2d", draws=20)
def test_conv2d(sampler, name, dtype):
    (groups, inputs, outputs), sizes = sampler.draw_ints(1, 3, 3), [0]
    while min(sizes) < 1:
        image, taps, options = (
            sampler.draw_ints(1, 5, 2),
            sampler.draw_ints(1, 3, 2),
            draw_geometry(sampler) | {"groups": groups},
        )
        options = draw_auto_pad(sampler, options, image, taps)
        sizes = count_windows(options, image, taps)
    x = sampler.draw_halves([2, groups * inputs, *image], dtype)
    w = sampler.draw_halves([groups * outputs, inputs, *taps], dtype)
    y = np.zeros([2, len(w), *sizes])
    for window, tap, coordinates in iter_valid_taps(options, sizes, taps, image):
        patch = x[:, :, *coordinates].reshape(2, groups, inputs)
        weights = w[:, :, *tap].reshape(groups, outputs, inputs)
        y[:, :, *window] += np.einsum("ngi,goi->ngo", patch, weights).reshape(2, -1)
    return make_convolution_call(sampler, x, w, y, options, ["oihw", "hwio", "ohwi", "ihwo"])


@property_test("convTranspose2d", draws=20)
def test_conv_transpose2d(sampler, name, dtype):
    (groups, inputs, outputs), sizes = [sampler.choose(1, 1, 2, 3) for _ in range(3)], [0]
    while min(sizes) < 1:
        image, taps, options = (
            sampler.draw_ints(1, 4, 2),
            sampler.draw_ints(1, 3, 2),
            draw_geometry(sampler) | {"groups": groups},
        )
        output_padding = [sampler.draw_int(0, stride - 1) for stride in options["strides"]]
        ends = [compute_tap_index(options, a, image[a] - 1, taps[a] - 1) + 1 for a in (0, 1)]
        sizes = [ends[a] - options["padding"][2 * a + 1] + output_padding[a] for a in (0, 1)]
    options |= {"outputSizes": sizes} if sampler.draw_bool() else {"outputPadding": output_padding}
    x = sampler.draw_halves([2, groups * inputs, *image], dtype)
    w = sampler.draw_halves([groups * inputs, outputs, *taps], dtype)
    y = np.zeros([2, groups * outputs, *sizes])
    for source, tap, coordinates in iter_valid_taps(options, image, taps, sizes):
        patch = x[:, :, *source].reshape(2, groups, inputs)
        weights = w[:, :, *tap].reshape(groups, inputs, outputs)
        y[:, :, *coordinates] += np.einsum("ngi,gio->ngo", patch, weights).reshape(2, -1)
    return make_convolution_call(sampler, x, w, y, options, ["iohw", "hwoi", "ohwi"])


@pytest.mark.parametrize(("mode", "expected"), [("upper", [3, 5, 3]), ("lower", [1, 3, 5])])
def test_auto_pad_places_the_odd_padding_element_by_mode(mode, expected):
    x, w = np.float32([[[[1, 2, 3]]]]), np.float32([[[[1, 1]]]])
    options = {"autoPad": f"same-{mode}", "padding": [9, 9, 9, 9]}
    check_operator("conv2d", [x, w], np.float32([[[expected]]]), options)


POOLS = {
    "averagePool2d": lambda values: values.mean(0),
    "l2Pool2d": lambda values: np.sqrt((values**2).sum(0)),
    "maxPool2d": lambda values: values.max(0),
}


def draw_pooling_geometry(sampler):
    """Sample the input sizes, the output sizes and the options of a pooling."""
    sizes = [0]
    while min(sizes) < 1:
        image, options, rounding = (sampler.draw_ints(1, 6, 2), draw_geometry(sampler), sampler.choose("floor", "ceil"))
        options["windowDimensions"] = taps = sampler.draw_ints(1, 4, 2)
        options = draw_auto_pad(sampler, options, image, taps)
        sizes = count_windows(options, image, taps, getattr(math, rounding))
    size_options = sampler.choose({"roundingType": rounding}, {"outputShapeRounding": rounding}, {"outputSizes": sizes})
    return image, sizes, options | size_options


@property_test(*POOLS, draws=16)
def test_pooling(sampler, name, dtype):
    image, sizes, options = draw_pooling_geometry(sampler)
    x = (sampler.draw_extremes if name == "maxPool2d" else sampler.draw_halves)([1, 2, *image], dtype)
    values, y = to_exact(x), np.zeros([1, 2, *sizes], object)
    valid_taps = iter_valid_taps(options, sizes, options["windowDimensions"], image)
    for window, group in itertools.groupby(valid_taps, lambda item: item[0]):
        y[:, :, *window] = POOLS[name](np.array([values[:, :, *coordinates] for _, _, coordinates in group]))
    options["layout"] = layout = sampler.choose("nchw", "nhwc")
    return ([convert_layout(x, "nchw", layout)], convert_layout(to_dtype(y, dtype), "nchw", layout), options)


def test_onnx_pools_only_windows_that_cover_data_and_padding_never_grows():
    sampler = Sampler(0)
    for _ in range(300):
        image, sizes, options = draw_pooling_geometry(sampler)
        x, y = np.zeros([1, 1, *image], np.float32), np.zeros([1, 1, *sizes], np.float32)
        model = onnx.load_from_string(convert_table(make_table("l2Pool2d", [x], y, options)).model)
        graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
        shapes = {
            value.name: [size.dim_value for size in value.type.tensor_type.shape.dim][2:]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        (node,) = (node for node in graph.node if node.op_type == "LpPool")
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        attributes["padding"] = [attributes["pads"][i] for i in (0, 2, 1, 3)]
        assert all(np.less_equal(attributes["padding"], options["padding"])), options
        source, result = shapes[node.input[0]], shapes[node.output[0]]
        assert min(count_windows(attributes, source, attributes["kernel_shape"])) > 0, options
        valid_taps = iter_valid_taps(attributes, result, attributes["kernel_shape"], source)
        assert len({window for window, _, _ in valid_taps}) == math.prod(result), options


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize(
    ("row", "taps", "stride", "dilation", "padding", "expected"),
    [
        ([5, 7], 1, 1, 1, [2, 3], [0, 0, 5, 7, 0, 0, 0]),
        ([5, 7, 9], 1, 2, 1, [1, 1], [0, 7, 0]),
        ([5], 1, 2, 1, [1, 1], [0, 0]),
        ([5, 7], 2, 1, 4, [4, 3], [5, 7, 0, 0, 5]),
        ([5, 7], 3, 4, 2, [0, 1], [5]),
    ],
    ids=["at both ends", "strided", "all", "stepping over the input", "longer than the input"],
)
def test_windows_that_extend_beyond_the_input(name, row, taps, stride, dilation, padding, expected):
    """No window here covers more than one element, so the three operators agree."""
    options = {"windowDimensions": [1, taps], "strides": [1, stride], "dilations": [1, dilation]}
    options |= {"padding": [0, 0, *padding], "outputShapeRounding": "ceil"}
    x, y = np.float32([[[row]]]), np.float32([[[expected]]])
    check_operator(name, [x], y, options)
    # `check_operator` skips ONNX Runtime if it may reject the padding, so run the model directly.
    case = convert_table(make_table(name, [x], y, options))
    assert evaluate_model(case.model, case.inputs)[0].tolist() == y.tolist()


@pytest.mark.parametrize("name", POOLS)
def test_the_default_window_is_the_entire_image(name):
    x = np.float32([[[[1], [2], [3]], [[4], [5], [6]]]])
    check_operator(name, [x], POOLS[name](x.ravel()).reshape(1, 1, 1, 1), {"layout": "nhwc"})


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_window_of_only_padding_gives_zero(dtype):
    x = np.array([[[[-1, -2, -3, -4, -5]]]], dtype)
    options = {"windowDimensions": [1, 3], "padding": [0, 0, 1, 1], "strides": [1, 3]}
    expected = np.array([[[[-1, -3, 0]]]], dtype)
    check_operator("maxPool2d", [x], expected, options | {"outputShapeRounding": "ceil"})
    options = {"windowDimensions": [1, 1], "strides": [1, 3], "outputShapeRounding": "ceil"}
    check_operator("maxPool2d", [x], np.array([[[[-1, -4, 0]]]], dtype), options)
    options = {"windowDimensions": [1, 2], "padding": [0, 0, 1, 1], "dilations": [1, 2]}
    check_operator("maxPool2d", [x[..., :1]], np.zeros([1, 1, 1, 1], dtype), options)


@property_test("resample2d", draws=12)
def test_resample2d(sampler, name, dtype):
    mode, shape = sampler.choose("nearest-neighbor", "linear"), sampler.draw_ints(1, 4, 4)
    # Interpolating between numbers of one sign cancels nothing.
    is_interpolated = mode == "linear" and t.is_float(dtype)
    x = sampler.draw_array(shape, dtype, 1, 7) if is_interpolated else sampler.draw_extremes(shape, dtype)
    axes = sampler.choose([2, 3], [3, 2], [1, 2], sampler.rng.permutation(4)[:2].tolist())
    scales = [max(sampler.choose(0.25, 0.5, 0.75, 1, 1.5, 2, 2.25), 1 / shape[axis] + 1 / 64) for axis in axes]
    sizes = [math.floor(shape[axis] * scale) for axis, scale in zip(axes, scales, strict=True)]
    y = x.astype(np.float64)
    for axis, size in zip(axes, sizes, strict=True):
        source_indices = np.arange(shape[axis])
        coordinates = np.clip((np.arange(size) + 0.5) * len(source_indices) / size - 0.5, 0, source_indices[-1])
        coordinates = coordinates if mode == "linear" else np.ceil(coordinates - 0.5)
        y = np.apply_along_axis(
            lambda row, coordinates=coordinates, source_indices=source_indices: np.interp(
                coordinates, source_indices, row
            ),
            axis,
            y,
        )
    options = {"mode": mode, "axes": axes} | sampler.choose({"scales": scales}, {"sizes": sizes})
    return [x], to_dtype(y if t.is_float(dtype) else np.rint(y), dtype), options

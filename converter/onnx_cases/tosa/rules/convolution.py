"""Tensor operators: the convolutions, and 0.40's FULLY_CONNECTED."""

from onnx_cases.graph.windows import make_window
from onnx_cases.tosa.graph import BLOCK_SIZE
from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node
from onnx_cases.tosa.rules.signatures import FP8, MX, MX_BLOCK, rules

_CONV_ARGS = "input:T:{0} weight:U:{0} bias:V:1 | input_zp:T:[1] weight_zp:U:[1] -> output:V:{0}"
_CONV_TYPES = """INT8,INT8|INT4,INT32 INT16,INT8,INT48 FP8E4M3,FP8E4M3,FP16 FP8E5M2,FP8E5M2,FP16
    FP16,FP16,FP16 BF16,BF16,BF16 FP32,FP32,FP32 1.1: FP8E4M3,FP8E4M3,FP32 FP8E5M2,FP8E5M2,FP32"""
_NARROW = f"{FP8}|FP16|BF16|{MX_BLOCK}"
_MIXED_TYPES = f"{_CONV_TYPES} {_NARROW},{_NARROW},FP16|BF16 {_NARROW}|FP32,{_NARROW}|FP32,FP32"


def _get_accumulator_types(node: Node) -> str:
    source, output = node.input.type, node.output.type
    if output not in ("FP16", "BF16"):
        return output
    if node.version.accumulates_in_bf16 and node.op != "DEPTHWISE_CONV2D":
        return "FP16 BF16 FP32" if output == "FP16" else "BF16 FP32"
    return common.FLOAT_ACCUMULATORS[source]


def _check_accumulator_and_zero_points(node: Node) -> None:
    """Check the accumulator type and zero points of a convolution or FULLY_CONNECTED."""
    common.check_accumulator(node, _get_accumulator_types(node))
    common.check_zero_points(node, "input", "weight")


def _check_channels(node: Node, in_channels: int, out_channels: int) -> None:
    """Check the input, output and bias against the weight's `in_channels` and `out_channels`."""
    common.check_channels(node, "input", node.input.shape[-1], in_channels)
    common.check_batch_and_channels(node, out_channels)
    if not (node.version.broadcasts_bias and node.arguments["bias"].shape == (1,)):
        common.check_shape(node, "bias", [out_channels], "ConvBiasShapeMismatch")


def _check_window(node: Node, kernel: tuple[int, ...]) -> None:
    rank, sizes = len(kernel), node.input.shape[1:-1]
    pad = node.get_ints("pad", 2 * rank)
    stride = node.get_ints("stride", rank)
    dilation = node.get_ints("dilation", rank)
    if pad is None or stride is None or dilation is None:
        return
    common.check_minimum(node, "pad", pad, 0, "PadSmallerZero")
    common.check_minimum(node, "stride", stride, 1, "StrideSmallerOne")
    common.check_minimum(node, "dilation", dilation, 1, "DilationSmallerOne")
    spans = [axis.max_offset for axis in make_window(sizes, kernel, pad, stride, dilation).axes]
    common.check_output_size(node, spans, stride, "Conv")


@rules("CONV2D", _CONV_ARGS.format(4), _MIXED_TYPES)
@rules("CONV3D", _CONV_ARGS.format(5), _MIXED_TYPES)
def conv(node: Node) -> None:
    _check_accumulator_and_zero_points(node)
    weight = node.inputs[1].shape
    _check_window(node, weight[1:-1])
    _check_channels(node, weight[-1], weight[0])


@rules(
    "CONV2D_BLOCK_SCALED",
    "input:T:4 input_scale:FP8UE8M0:4 weight:T:4 weight_scale:FP8UE8M0:4 bias:FP32:1 "
    "| pad:SHAPE stride:SHAPE dilation:SHAPE -> output:FP32:4",
    MX.removesuffix("|MXINT8"),
)
def conv2d_block_scaled(node: Node) -> None:
    common.check_block_size(node, BLOCK_SIZE, "input", "weight")
    weight = node.arguments["weight"].shape
    _check_window(node, weight[1:-1])
    _check_channels(node, weight[-1], weight[0])
    common.check_scales(node, "input", "input_scale")
    common.check_scales(node, "weight", "weight_scale")


@rules("DEPTHWISE_CONV2D", _CONV_ARGS.format(4), _CONV_TYPES)
def depthwise_conv2d(node: Node) -> None:
    _check_accumulator_and_zero_points(node)
    weight = node.inputs[1].shape
    _check_window(node, weight[:2])
    _check_channels(node, weight[2], weight[2] * weight[3])


@rules("TRANSPOSE_CONV2D", _CONV_ARGS.format(4), _MIXED_TYPES)
def transpose_conv2d(node: Node) -> None:
    _check_accumulator_and_zero_points(node)
    out_channels, *kernel, in_channels = node.inputs[1].shape
    pad = node.get_attr_ints("out_pad", 4)
    stride = node.get_attr_ints("stride", 2)
    if min(pad[:2]) <= -kernel[0] or min(pad[2:]) <= -kernel[1]:
        detail = f"out_pad {pad} crops at least the kernel size, {kernel}"
        raise node.make_error("PadLargerEqualKernel", detail)
    common.check_minimum(node, "stride", stride, 1, "StrideSmallerOne")
    axes = make_window(node.input.shape[1:3], kernel, pad, stride).axes
    spans = [axis.pad_begin + axis.compute_extent(axis.size) + axis.pad_end - 1 for axis in axes]
    common.check_output_size(node, spans, [1, 1], "Conv")
    _check_channels(node, in_channels, out_channels)
    if "output_shape" in node.attributes:
        output_shape = node.get_attr_ints("output_shape", 4)
        common.check_shape(node, "output", output_shape, "ConvOutputShapeMismatch")


@rules("FULLY_CONNECTED", _CONV_ARGS.format(2), _CONV_TYPES)
def fully_connected(node: Node) -> None:
    _check_accumulator_and_zero_points(node)
    out_channels, in_channels = node.inputs[1].shape
    _check_channels(node, in_channels, out_channels)

"""Tensor operators: ARGMAX and ARGMIN, pooling, matrix products and Fourier transforms."""

from onnx_cases.errors import InvalidTestError
from onnx_cases.graph.windows import make_window
from onnx_cases.lowering.shapes import broadcast_shapes, replace_axis
from onnx_cases.tosa.graph import BLOCK_SIZE
from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node
from onnx_cases.tosa.rules.signatures import FLOATS, FP8, MX, MX_BLOCK, rules

_POOL_TYPES = f"INT8|INT16|{FP8}|{FLOATS}"
_POOL_WINDOW = "kernel:SHAPE stride:SHAPE pad:SHAPE"
_ZERO_POINTS = "input_zp:T:[1] output_zp:T:[1]"
_NARROW = f"{FP8}|BF16|{MX_BLOCK}"


@rules("ARGMAX ARGMIN", "input:T:1+ -> output:U", f"{_POOL_TYPES},INT32|INT64 1.1: INT32|INT64,INT32|INT64")
def arg_extreme(node: Node) -> None:
    common.check_max_rank_4(node)
    common.check_nan_mode(node)
    axis, shape = common.check_axis(node), node.input.shape
    kind = "Shape" if len(node.output.shape) == len(shape) - 1 else "Rank"
    rule = f"{node.op.title()}Output{kind}Mismatch"
    common.check_shape(node, "output", replace_axis(shape, axis), rule)


def _check_pool_window(node: Node) -> None:
    kernel, stride = node.get_ints("kernel", 2), node.get_ints("stride", 2)
    pad, shape = node.get_ints("pad", 4), node.input.shape
    if kernel is None or stride is None or pad is None:
        return
    common.check_minimum(node, "kernel", kernel, 1, "KernelSmallerOne")
    common.check_minimum(node, "stride", stride, 1, "StrideSmallerOne")
    common.check_minimum(node, "pad", pad, 0, "PadSmallerZero")
    if max(pad[:2]) >= kernel[0] or max(pad[2:]) >= kernel[1]:
        raise node.make_error("PadLargerEqualKernel", f"pad {pad} is not below the kernel, {kernel}")
    spans = [axis.max_offset for axis in make_window(shape[1:3], kernel, pad, stride).axes]
    common.check_output_size(node, spans, stride, "Pooling")
    common.check_batch_and_channels(node, shape[3])


@rules("AVG_POOL2D", f"input:T:4 | {_ZERO_POINTS} -> output:T:4", _POOL_TYPES)
@rules("AVG_POOL2D_ADAPTIVE", f"input:T:4 | {_ZERO_POINTS} {_POOL_WINDOW} -> output:T:4", _POOL_TYPES)
def avg_pool2d(node: Node) -> None:
    common.check_accumulator(node, common.FLOAT_ACCUMULATORS.get(node.input.type, "INT32"))
    common.check_zero_points(node, "input", "output")
    _check_pool_window(node)


@rules("MAX_POOL2D", "input:T:4 -> output:T:4", _POOL_TYPES)
@rules("MAX_POOL2D_ADAPTIVE", f"input:T:4 | {_POOL_WINDOW} -> output:T:4", _POOL_TYPES)
def max_pool2d(node: Node) -> None:
    common.check_nan_mode(node)
    _check_pool_window(node)


@rules(
    "MATMUL",
    "a:T b:U | a_zp:T:[1] b_zp:U:[1] -> output:V",
    """INT8,INT8,INT32 INT16,INT16,INT48 FP8E4M3,FP8E4M3,FP16 FP8E5M2,FP8E5M2,FP16
    FP16,FP16,FP16|FP32 BF16,BF16,FP32 FP32,FP32,FP32 """
    f"1.1: {FP8},{FP8},FP16|FP32",
)
@rules(
    "MATMUL_T",
    "a:T b:U | a_zp:T:[1] b_zp:U:[1] -> output:V",
    f"""INT8,INT8,INT32 INT16,INT16,INT48 FP16,FP16,FP16 {_NARROW},{_NARROW}|FP16,BF16
    FP16,{_NARROW},BF16 {_NARROW}|FP16|FP32,{_NARROW}|FP16|FP32,FP32""",
)
def matmul(node: Node) -> None:
    broadcasts = node.version.broadcasts_matmul
    for name in "a", "b", "output":
        rank = len(node.arguments[name].shape)
        detail = f"{name} has rank {rank}, not {'at least 2' if broadcasts else 3}"
        node.error_if(rank < 2 if broadcasts else rank != 3, "WrongRank", detail)
    # 1.0.2's pseudocode drops the negation in this rule; its comment and Arm's tests keep it.
    common.check_zero_points(node, "a", "b")
    a, b = node.input.shape, node.inputs[1].shape
    inner_size, width = b[:-3:-1] if node.op == "MATMUL_T" else b[-2:]
    detail = f"the shapes {list(a)} and {list(b)} cannot be multiplied"
    try:
        batch = broadcast_shapes(a[:-2], b[:-2])
    except InvalidTestError:
        raise node.make_error("MatmulBatchShapeMismatch", detail) from None
    node.error_if(not broadcasts and a[0] != b[0], "MatmulBatchShapeMismatch", detail)
    node.error_if(a[-1] != inner_size, "MatmulInputShapeMismatch", detail)
    common.check_shape(node, "output", (*batch, a[-2], width), "MatmulOutputShapeMismatch")


@rules("MATMUL_T_BLOCK_SCALED", "a:T:3 a_scale:FP8UE8M0:3 b:T:3 b_scale:FP8UE8M0:3 -> output:FP32:3", MX)
def matmul_t_block_scaled(node: Node) -> None:
    common.check_block_size(node, BLOCK_SIZE, "a", "b")
    (n, h, c), (d, w, _) = node.arguments["a"].shape, node.arguments["b"].shape
    detail = f"b has batch {d}, not 1 or {n}"
    node.error_if(d not in (1, n), "MatmulTBlockScaledBroadcastShapeMismatch", detail)
    common.check_shape(node, "b", (d, w, c), "MatmulInputShapeMismatch")
    common.check_scales(node, "a", "a_scale")
    common.check_scales(node, "b", "b_scale")
    common.check_shape(node, "output", (n, h, w), "MatmulOutputShapeMismatch")


def _check_fft_shapes(node: Node, width: int) -> None:
    n, h, w = node.input.shape
    if any(size < 1 or size & (size - 1) for size in (h, w)):
        raise node.make_error("KernelNotPowerOfTwo", f"the sizes {h} and {w} are not both powers of two")
    for name in "output_real", "output_imag":
        rule = "FFTOutputShapeMismatch" if node.arguments[name].shape[0] == n else "BatchMismatch"
        common.check_shape(node, name, (n, h, width), rule)


_FFT_OUTPUTS = "output_real:T:3 output_imag:T:3"


@rules("FFT2D", f"input_real:T:3 input_imag:T:3 -> {_FFT_OUTPUTS}", "FP32")
def fft2d(node: Node) -> None:
    shape = node.input.shape
    common.check_shape(node, "input_imag", shape, "FFTInputShapeMismatch")
    _check_fft_shapes(node, shape[2])


@rules("RFFT2D", f"input_real:T:3 -> {_FFT_OUTPUTS}", "FP32")
def rfft2d(node: Node) -> None:
    _check_fft_shapes(node, node.input.shape[2] // 2 + 1)

"""RESIZE."""

from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node
from onnx_cases.tosa.rules.signatures import rules
from onnx_cases.tosa.schema import BLOCK_SCALED

_MAX_SIZE = 16384
_MAX_NUMERATOR = 1 << 11
_MAX_RATIO = 16


@rules(
    "RESIZE",
    "input:T:4 | scale:SHAPE offset:SHAPE border:SHAPE -> output:U:4",
    "INT8,INT8|INT32 INT16,INT16|INT48 FP16,FP16 BF16,BF16 FP32,FP32 1.1: "
    + " ".join(f"{name},{name}" for name in ("FP8E4M3", "FP8E5M2", *BLOCK_SCALED)),
)
def resize(node: Node) -> None:
    source, output = node.input, node.output
    mode = common.check_choice(node, "mode", "NEAREST" if source.type in BLOCK_SCALED else "NEAREST BILINEAR")
    # Bilinear sums of integers are left unscaled, so only they have a wider type.
    if not node.is_float and (mode == "NEAREST") != (output.type == source.type):
        raise node.make_error("WrongOutputType", f"{mode} on {source.type} does not produce {output.type}")
    size = max(source.shape[1:3] + output.shape[1:3])
    detail = f"the image size {size} is not below {_MAX_SIZE}"
    node.error_if(size >= _MAX_SIZE, "MaxDimExceeded", detail)
    common.check_batch_and_channels(node, source.shape[3])

    scale = node.get_ints("scale", 4)
    offset, border = node.get_ints("offset", 2), node.get_ints("border", 2)
    if scale is None or offset is None or border is None:
        return
    common.check_minimum(node, "scale", scale, 1, "ScaleSmallerEqualZero")
    numerators, denominators = scale[::2], scale[1::2]
    detail = f"scale {scale} has a numerator above {_MAX_NUMERATOR}"
    node.error_if(max(numerators) > _MAX_NUMERATOR, "ScaleNLargerMax", detail)
    for n, d in zip(numerators, denominators, strict=True):
        detail = f"the scale {n}/{d} is not above 1/{_MAX_RATIO}"
        node.error_if(d >= _MAX_RATIO * n, "ScaleDLargerMax", detail)
    for n, value in zip(numerators, offset, strict=True):
        _check_range(node, "offset", value, -n, _MAX_RATIO * n)
    for n, value in zip(numerators, border, strict=True):
        _check_range(node, "border", value, -_MAX_RATIO * n, n)
    spans = [(source.shape[1 + i] - 1) * numerators[i] - offset[i] + border[i] for i in range(2)]
    common.check_output_size(node, spans, denominators, "Resize")


def _check_range(node: Node, name: str, value: int, start: int, stop: int) -> None:
    if not start <= value < stop:
        rule = name.title() + ("SmallerMin" if value < start else "LargerEqualMax")
        raise node.make_error(rule, f"{name} {value} is not within {start} to {stop - 1}")

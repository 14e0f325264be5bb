"""The casts, and RESCALE."""

from onnx_cases.tosa.graph import BLOCK_SIZE
from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node, get_type_range
from onnx_cases.tosa.rules.signatures import FLOATS, FP8, INTEGERS, MX, MX_BLOCK, rules

_CASTS = f"""BOOL,{INTEGERS} {INTEGERS},BOOL|{FLOATS} INT8,INT16|INT32 INT16,INT8|INT32
    INT32,INT8|INT16 {FLOATS},{INTEGERS}|{FP8} {FP8},{FLOATS} FP16|BF16,FP32 FP32,FP16|BF16
    1.1: BOOL|INT32,INT64 INT64,BOOL|INT32 BOOL,FP32 FP32,BOOL
    {FP8}|{FLOATS},{MX_BLOCK} {MX_BLOCK},{FP8}|{FLOATS}"""
_RESCALE = "input:T | multiplier:? shift:INT8 input_zp:T:[1] output_zp:U:[1] -> output:U"
_SIGNED = f"{INTEGERS}|INT48,{INTEGERS}"
_UNSIGNED = "INT8|INT16,UINT8 UINT8,INT8|INT16 INT16,UINT16 UINT16,INT16"


@rules("CAST", "input:T -> output:U", _CASTS)
def cast(node: Node) -> None:
    source = node.input.type
    if node.attributes.get("input_unsigned") and not source.startswith("INT"):
        raise node.make_error("CastInputUnsignedInvalidType", f"input_unsigned is set for {source}")
    common.check_same_shape(node)


@rules("CAST_FROM_BLOCK_SCALED", "input:T:1+ scale:FP8UE8M0 -> output:U", f"{MX},BF16|FP32")
def cast_from_block_scaled(node: Node) -> None:
    common.check_block_size(node, BLOCK_SIZE, "input")
    common.check_scales(node, "input", "scale")
    common.check_same_rank(node)
    common.check_same_shape(node)


@rules("CAST_TO_BLOCK_SCALED", "input:T:1+ -> output:U output_scale:FP8UE8M0", f"BF16|FP32,{MX}")
def cast_to_block_scaled(node: Node) -> None:
    common.check_block_size(node, BLOCK_SIZE, "input")
    common.check_same_shape(node)
    common.check_scales(node, "output", "output_scale")


@rules("RESCALE", _RESCALE, f"{_SIGNED} {_UNSIGNED}")
def rescale(node: Node) -> None:
    source, scale32 = node.input, node.attributes["scale32"]
    if "double_round" in node.attributes:
        double_round = node.attributes["double_round"]
    else:
        mode = common.check_choice(node, "rounding_mode", "SINGLE_ROUND INEXACT_ROUND DOUBLE_ROUND")
        double_round = mode == "DOUBLE_ROUND"
    node.error_if(scale32 and source.type == "INT48", "ScaleTrue", "scale32 is set for INT48")
    node.error_if(double_round and not scale32, "ScaleNotTrue", "double rounding needs scale32")
    if "input_unsigned" in node.attributes:
        _check_signedness(node)
    _check_zero_point(node, "input")
    _check_zero_point(node, "output")
    _check_multiplier_and_shift(node)
    common.check_same_shape(node)


def _check_signedness(node: Node) -> None:
    source, output = node.input.type, node.output.type
    input_unsigned = node.attributes["input_unsigned"]
    output_unsigned = node.attributes["output_unsigned"]
    detail = "input_unsigned and output_unsigned are both set"
    node.error_if(input_unsigned and output_unsigned, "RescaleInputUnsignedOutputUnsigned", detail)
    if input_unsigned or output_unsigned:
        flag = "Input" if input_unsigned else "Output"
        for side, type_name in ("Input", source), ("Output", output):
            if type_name in ("INT32", "INT48"):
                rule = f"RescaleI{type_name[3:]}{side}{'' if flag == side else flag}Unsigned"
                detail = f"{flag.lower()}_unsigned is set, and the {side.lower()} is {type_name}"
                raise node.make_error(rule, detail)


def _check_zero_point(node: Node, side: str) -> None:
    name, tensor = f"{side}_zp", node.arguments[side]
    is_unsigned = tensor.type == "INT16" and node.attributes.get(f"{side}_unsigned")
    if tensor.type != "UINT16" and not is_unsigned:
        common.check_zero_points(node, side)
    elif (data := node.get_data(name)) is not None:
        value = data.item() & 0xFFFF if is_unsigned else data.item()
        detail = f"{name} is {value}, but must be 0 or 32768 for unsigned 16-bit values"
        node.error_if(value not in (0, 32768), f"U16{side.title()}ZeroPointNotValid", detail)


def _check_multiplier_and_shift(node: Node) -> None:
    shape, per_channel = node.input.shape, node.attributes["per_channel"]
    detail = "per_channel is set for an input of rank 0"
    node.error_if(per_channel and not shape, "RescalePerChannelRank0", detail)
    for name in "multiplier", "shift":
        node.get_ints(name, shape[-1] if per_channel else 1)
    expected = "INT32" if node.attributes["scale32"] else "INT16"
    if node.version.constants_are_attributes:
        common.check_attribute_range(node, "multiplier", get_type_range(expected))
        common.check_attribute_range(node, "shift", (0, 63))
    elif (actual := node.arguments["multiplier"].type) != expected:
        raise node.make_error("WrongInputType", f"multiplier has type {actual}, not {expected}")

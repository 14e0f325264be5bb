"""Rules that operators of several chapters share."""

from collections.abc import Sequence

from onnx_cases.tosa.graph import BLOCK_SIZE
from onnx_cases.tosa.rules.node import Node, get_type_range

FLOAT_ACCUMULATORS = {"FP8E4M3": "FP16", "FP8E5M2": "FP16", "FP16": "FP16 FP32", "BF16": "FP32", "FP32": "FP32"}
"""The allowed accumulator types, by input type."""


def check_shape(node: Node, name: str, shape: Sequence[int], rule: str) -> None:
    """Report `rule` unless argument `name` of `node` has `shape`."""
    actual = node.arguments[name].shape
    if actual != tuple(shape):
        raise node.make_error(rule, f"{name} has shape {list(actual)}, not {list(shape)}")


def check_same_shape(node: Node) -> None:
    """Check that the output of `node` has the shape of its first input."""
    check_shape(node, "output", node.input.shape, "WrongOutputShape")


def check_same_rank(node: Node) -> int:
    """Check that the output of `node` has the rank of its first input, and return the rank."""
    rank, actual = len(node.input.shape), len(node.output.shape)
    node.error_if(rank != actual, "RankMismatch", f"output has rank {actual}, not {rank}")
    return rank


def check_batch_and_channels(node: Node, channels: int) -> None:
    """Check that the NHWC or NDHWC output has the input's batch size, and `channels`."""
    batch, output = node.input.shape[0], node.output.shape
    node.error_if(output[0] != batch, "BatchMismatch", f"output has batch {output[0]}, not {batch}")
    check_channels(node, "output", output[-1], channels)


def check_channels(node: Node, name: str, actual: int, channels: int) -> None:
    """Check that `actual`, the channel count of argument `name`, equals `channels`."""
    detail = f"{name} has {actual} channels, not {channels}"
    node.error_if(actual != channels, "ChannelMismatch", detail)


def check_max_rank_4(node: Node) -> None:
    """Check 0.40's rank limit. Like Arm's 0.40 tools, REVERSE and TILE do not apply it."""
    if (rank := len(node.input.shape)) > 4 and node.version.limits_some_ranks_to_4:
        raise node.make_error("WrongRank", f"input has rank {rank}, not 1 to 4")


def check_axis(node: Node) -> int:
    """Return the `axis` attribute of `node`, checked against the rank of its first input."""
    axis: int = node.attributes["axis"]
    rank = len(node.input.shape)
    node.error_if(axis < 0, "AxisSmallerZero", f"axis {axis} is negative")
    rule = "AxisLargerRank" if axis > rank else "AxisRankEqualsLength"
    node.error_if(axis >= rank, rule, f"axis {axis} is not below the rank, {rank}")
    return axis


def check_minimum(node: Node, name: str, values: Sequence[int], minimum: int, rule: str) -> None:
    """Report `rule` if any of `values`, the contents of `name`, is below `minimum`."""
    if min(values, default=minimum) < minimum:
        raise node.make_error(rule, f"{name} {list(values)} has a value below {minimum}")


def check_choice(node: Node, name: str, choices: str, rule: str = "WrongAttributeValue") -> str:
    """Return attribute `name`. Report `rule` unless it is in the space-separated `choices`."""
    value: str = node.attributes[name]
    if value not in choices.split():
        raise node.make_error(rule, f"{name} is {value}, not {' or '.join(choices.split())}")
    return value


def check_accumulator(node: Node, choices: str) -> None:
    """Check that `acc_type`, if `node` has it, is in the space-separated `choices`."""
    if "acc_type" in node.attributes:
        check_choice(node, "acc_type", choices, "WrongAccumulatorType")


def check_nan_mode(node: Node) -> None:
    """Check the `nan_mode` of `node`. It has no effect on integers, where it may be omitted."""
    if "nan_mode" in node.attributes and node.is_float:
        check_choice(node, "nan_mode", "PROPAGATE IGNORE")


def check_block_size(node: Node, size: int, *names: str) -> None:
    """Check that `block_size` is `size`, which must divide the last axis of each of `names`."""
    actual = node.attributes["block_size"]
    rule = "WrongBlockSize" if actual in (1, BLOCK_SIZE) else "UnknownBlockSizeEnum"
    node.error_if(actual != size, rule, f"block_size is {actual}, not {size}")
    for name in names:
        shape = node.arguments[name].shape
        detail = f"{name} has shape {list(shape)}, whose last axis is not a multiple of {size}"
        node.error_if(shape[-1] % size != 0, "WrongBlockSizeDimension", detail)


def check_scales(node: Node, values: str, scales: str) -> None:
    """Check that argument `scales` has one element for each block of argument `values`."""
    *outer, last = node.arguments[values].shape
    same_rank = len(node.arguments[scales].shape) == len(outer) + 1
    side = "Output" if values.startswith("output") else "Input"
    rule = f"{side}DimensionMismatch" if same_rank else "RankMismatch"
    check_shape(node, scales, (*outer, last // BLOCK_SIZE), rule)


def check_attribute_range(node: Node, name: str, bounds: tuple[int, int]) -> None:
    """Check that attribute `name`, if present, is within `bounds`. Files use a wider type."""
    value = node.attributes.get(name, ())
    values = [value] if isinstance(value, int) else value
    minimum, maximum = bounds
    for extreme in min(values, default=minimum), max(values, default=minimum):
        if not minimum <= extreme <= maximum:
            detail = f"{name} has {extreme}, outside its type's range of {minimum} to {maximum}"
            raise node.make_error("AttributeOutOfRange", detail)


def check_zero_points(node: Node, *operands: str) -> None:
    """Check that the zero point of each of `operands` is 0, unless that operand is an 8-bit integer."""
    for operand in operands:
        name, type_name = f"{operand}_zp", node.arguments[operand].type
        if type_name in ("INT8", "UINT8"):
            check_attribute_range(node, name, get_type_range(type_name))
        elif (data := node.get_data(name)) is not None and (value := data.item()) != 0:
            role = operand.title() if operand in ("weight", "output") else "Input"
            raise node.make_error(f"{role}ZeroPointNotZero", f"{name} is {value}, but must be 0 for {type_name}")


def check_output_size(node: Node, spans: Sequence[int], steps: Sequence[int], family: str) -> None:
    """Check that each spatial size of the output is idiv_check(span, step) + 1."""
    for span, step in zip(spans, steps, strict=True):
        if span % step:
            detail = f"the output's size would be {span}/{step} + 1, which is not an integer"
            raise node.make_error(f"{family}OutputShapeNonInteger", detail)
    batch, *_, channels = node.output.shape
    sizes = (span // step + 1 for span, step in zip(spans, steps, strict=True))
    check_shape(node, "output", (batch, *sizes, channels), f"{family}OutputShapeMismatch")

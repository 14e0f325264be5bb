"""Data layout operators."""

import math

from onnx_cases.tosa.graph import BLOCK_SIZE
from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node, get_type_range
from onnx_cases.tosa.rules.signatures import FLOATS, FP8, INTEGERS, MX, MX_BLOCK, WITH_SCALES, rules
from onnx_cases.tosa.schema import BLOCK_SCALED

_UNSCALED_TYPES = f"BOOL|{INTEGERS}|INT64|{FP8}|{FLOATS}"
_TYPES = f"{_UNSCALED_TYPES}|{MX_BLOCK}"


@rules("CONCAT", "*input1:T -> output:T", _TYPES)
def concat(node: Node) -> None:
    node.error_if(not node.inputs, "ConcatNoInputList", "its input list is empty")
    first = node.input.shape
    node.error_if(not first, "WrongRank", "input1 has rank 0, not at least 1")
    axis = common.check_axis(node)
    before, after = first[:axis], first[axis + 1 :]
    for tensor in node.inputs:
        shape = tensor.shape
        if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != (before, after):
            kind = "Dim" if len(shape) == len(first) else "Rank"
            detail = f"shapes {list(first)} and {list(shape)} cannot be concatenated on axis {axis}"
            raise node.make_error(f"ConcatInput{kind}Mismatch", detail)
    total = sum(tensor.shape[axis] for tensor in node.inputs)
    common.check_shape(node, "output", (*before, total, *after), "ConcatShapeSumMismatch")


@rules("PAD", "input1:T:1+ | padding:SHAPE pad_const:T:[1] -> output:T", _UNSCALED_TYPES)
def pad(node: Node) -> None:
    source = node.input
    if source.type in INTEGERS.split("|"):
        common.check_attribute_range(node, "pad_const_int", get_type_range(source.type))
    padding = node.get_ints("padding", 2 * common.check_same_rank(node))
    if padding is not None:
        common.check_minimum(node, "padding", padding, 0, "PadSmallerZero")
        shape = [padding[2 * i] + size + padding[2 * i + 1] for i, size in enumerate(source.shape)]
        common.check_shape(node, "output", shape, "PadOutputShapeMismatch")


def _check_same_size(node: Node, source: str, result: str) -> None:
    input_shape = node.arguments[source].shape
    output_shape = node.arguments[result].shape
    if math.prod(input_shape) != math.prod(output_shape):
        detail = f"shapes {list(input_shape)} and {list(output_shape)} differ in element count"
        raise node.make_error("TensorSizeInputOutputMismatch", detail)


@rules("RESHAPE", "input1:T | new_shape:SHAPE -> output:T", _TYPES)
def reshape(node: Node) -> None:
    _check_same_size(node, "input1", "output")
    output_shape = node.output.shape
    rule = "ReshapeNewShapeOutputMismatch"
    new_shape = node.get_ints("new_shape", len(output_shape), rule)
    if new_shape is not None:
        if node.version.infers_reshape_size and -1 in new_shape:
            inferred_axis = new_shape.index(-1)
            new_shape[inferred_axis] = output_shape[inferred_axis]
        common.check_shape(node, "output", new_shape, rule)


@rules("RESHAPE_BLOCK_SCALED", "input1:T | new_shape:SHAPE -> output:T", _UNSCALED_TYPES)
def reshape_without_scales(node: Node) -> None:
    common.check_block_size(node, 1)
    reshape(node)


@rules(
    f"RESHAPE_BLOCK_SCALED{WITH_SCALES}",
    "input1:T:1+ scale:FP8UE8M0 | new_shape:SHAPE -> output:T:1+ output_scale:FP8UE8M0",
    MX,
)
def reshape_with_scales(node: Node) -> None:
    common.check_block_size(node, BLOCK_SIZE, "input1")
    reshape(node)
    common.check_block_size(node, BLOCK_SIZE, "output")
    common.check_scales(node, "input1", "scale")
    _check_same_size(node, "scale", "output_scale")
    common.check_scales(node, "output", "output_scale")


@rules("REVERSE", "input1:T:1+ -> output:T", _TYPES)
def reverse(node: Node) -> None:
    common.check_axis(node)
    common.check_same_shape(node)


@rules("SLICE", "input1:T:1+ | start:SHAPE size:SHAPE -> output:T", _TYPES)
def slice_(node: Node) -> None:
    common.check_max_rank_4(node)
    shape = node.input.shape
    start = node.get_ints("start", len(shape), "InputSizeStartLengthMismatch")
    size = node.get_ints("size", len(shape), "InputSizeStartLengthMismatch")
    common.check_same_rank(node)
    if start is None or size is None:
        return
    common.check_minimum(node, "start", start, 0, "StartSmallerZero")
    common.check_minimum(node, "size", size, 1, "SizeSmallerEqualZero")
    if any(first + count > limit for first, count, limit in zip(start, size, shape, strict=True)):
        detail = f"start {start} and size {size} exceed the input's shape, {list(shape)}"
        raise node.make_error("StartSizeOutsideBounds", detail)
    common.check_shape(node, "output", size, "SizeOutputShapeMismatch")
    if node.input.type in BLOCK_SCALED and start[-1] % BLOCK_SIZE:
        raise node.make_error("WrongScaledBlockShapeDimension", f"start {start} is inside a block")


@rules("TILE", "input1:T:1+ | multiples:SHAPE -> output:T", _TYPES)
def tile(node: Node) -> None:
    multiples = node.get_ints("multiples", common.check_same_rank(node))
    if multiples is not None:
        shape = [size * multiple for size, multiple in zip(node.input.shape, multiples, strict=True)]
        common.check_shape(node, "output", shape, "TileMultiplesOutputShapeMismatch")


@rules("TRANSPOSE", "input1:T:1+ -> output:T", _TYPES)
def transpose(node: Node) -> None:
    shape, rank = node.input.shape, common.check_same_rank(node)
    perms = node.get_attr_ints("perms", rank)
    out_of_range = min(perms) < 0 or max(perms) >= rank
    node.error_if(out_of_range, "IndexOutsideBounds", f"perms {perms} is not within 0 to {rank - 1}")
    node.error_if(len(set(perms)) < rank, "IndexUsedTwice", f"perms {perms} repeats an axis")
    same_size = math.prod(shape) == math.prod(node.output.shape)
    rule = "TransposePermsOutputShapeMismatch" if same_size else "TensorSizeInputOutputMismatch"
    common.check_shape(node, "output", [shape[axis] for axis in perms], rule)
    if node.input.type in BLOCK_SCALED and perms[-1] != rank - 1:
        raise node.make_error("WrongScaledBlockShapeDimension", f"perms {perms} moves the blocks' axis")

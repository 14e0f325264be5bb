"""GATHER, ROW_GATHER and SCATTER."""

from onnx_cases.tosa.graph import BLOCK_SIZE
from onnx_cases.tosa.rules import common
from onnx_cases.tosa.rules.node import Node
from onnx_cases.tosa.rules.signatures import FLOATS, FP8, INTEGERS, MX, MX_BLOCK, WITH_SCALES, rules

# BOOL is not in 1.0's tables, but Arm's 1.0 generator and reference model support it.
_UNSCALED_TYPES = f"BOOL|{INTEGERS}|INT64|{FP8}|{FLOATS},INT32|INT64"
_TYPES = f"{MX_BLOCK}|{_UNSCALED_TYPES}"
_ROW_GATHER_ARGUMENTS = "values:T:3 indices:U:2 | row_count:INT32:[1] -> output:T:3"


def _check_indices(node: Node) -> tuple[int, int, int]:
    """Return [N, W, C], the shape of the rows that the indices of `node` select."""
    (n, _, c), (_, w) = node.input.shape, node.arguments["indices"].shape
    common.check_shape(node, "indices", (n, w), "BatchMismatch")
    return n, w, c


@rules("GATHER", "values:T:3 indices:U:2 -> output:T:3", _TYPES)
def gather(node: Node) -> None:
    common.check_shape(node, "output", _check_indices(node), "WrongOutputShape")


def get_row_count(node: Node) -> int:
    """Return the number of rows per index, derived from the output shape of `node`."""
    return node.output.shape[1] // max(node.arguments["indices"].shape[1], 1)


@rules("ROW_GATHER", _ROW_GATHER_ARGUMENTS, _TYPES)
def row_gather(node: Node) -> None:
    n, w, c = _check_indices(node)
    (count,) = node.get_ints("row_count", 1) or [get_row_count(node)]
    common.check_minimum(node, "row_count", [count], 1, "RowCountSmallerOne")
    common.check_shape(node, "output", (n, w * count, c), "WrongOutputShape")


@rules("ROW_GATHER_BLOCK_SCALED", _ROW_GATHER_ARGUMENTS, _UNSCALED_TYPES)
def row_gather_without_scales(node: Node) -> None:
    common.check_block_size(node, 1)
    row_gather(node)


@rules(
    f"ROW_GATHER_BLOCK_SCALED{WITH_SCALES}",
    "values:T:3 scale:FP8UE8M0:3 indices:U:2 | row_count:INT32:[1] -> output:T:3 output_scale:FP8UE8M0:3",
    f"{MX},INT32|INT64",
)
def row_gather_with_scales(node: Node) -> None:
    common.check_block_size(node, BLOCK_SIZE, "values")
    common.check_scales(node, "values", "scale")
    row_gather(node)
    common.check_scales(node, "output", "output_scale")


@rules("SCATTER", "values_in:T:3 indices:U:2 input:T:3 -> output:T:3", _TYPES)
def scatter(node: Node) -> None:
    common.check_shape(node, "input", _check_indices(node), "InputDimensionMismatch")
    common.check_same_shape(node)

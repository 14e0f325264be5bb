"""Generate seeded inputs that satisfy the REQUIREs of the operators that consume them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnx_cases import dtypes, random_inputs
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits
from onnx_cases.tosa.graph import DTYPES, Block, Graph, Tensor
from onnx_cases.tosa.preconditions.elements import extend_operand
from onnx_cases.tosa.preconditions.sums import get_max_magnitude
from onnx_cases.tosa.preconditions.traversal import find_violation
from onnx_cases.tosa.rules.control_flow import get_subgraphs
from onnx_cases.tosa.rules.elementwise import SHIFTS
from onnx_cases.tosa.rules.node import Node, get_type_range
from onnx_cases.tosa.rules.scatter_gather import get_row_count
from onnx_cases.tosa.rules.signatures import bind_operator
from onnx_cases.tosa.rules.structure import get_constants, sort_topologically

_Range = tuple[float, float]


class _SamplingRanges(NamedTuple):
    integers: _Range
    """Relative to the zero point."""
    floats: _Range
    zero_controls: bool = False
    """Whether loop counts, multipliers and the shift of MUL are all 0."""


# Whether a result overflows depends on the constants too, so narrower ranges are tried in turn.
_SAMPLING_RANGES = [
    _SamplingRanges((-32768, 32767), (-4, 4)),
    _SamplingRanges((-100, 100), (0.25, 4)),
    _SamplingRanges((-2, 1), (-4, -0.25)),
    _SamplingRanges((0, 3), (0.5, 1)),
    _SamplingRanges((-3, 0), (1, 1)),
    _SamplingRanges((0, 0), (0, 0)),
    _SamplingRanges((0, 0), (1, 1), zero_controls=True),
]
_FLOAT_DOMAINS: dict[tuple[str, str], _Range] = {
    ("CAST", "input"): (-300, 300),
    ("LOG", "input1"): (0.125, 100),
    ("POW", "input1"): (0.125, 4),
    ("REDUCE_PRODUCT", "input"): (0.75, 1.25),
    ("RSQRT", "input1"): (0.125, 100),
}
_SCALES = (0.125, 4)
_LOOP_COUNTS = (1, 4)
# At most this many values are sampled, then repeated. It is prime, so that rows differ.
_MAX_SAMPLE_COUNT = 1_000_003
_DATA_MOVEMENT_OPS = {"CONCAT", "IDENTITY", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE"}


class _Use(NamedTuple):
    """A use of a graph input's values as `argument` of `node`."""

    node: Node
    argument: str
    in_loop_condition: bool


def sample_valid_inputs(graph: Graph, seed: str) -> dict[str, Array]:
    """Sample inputs of `graph` from `seed` that meet every REQUIRE, if its constants allow."""
    main = graph.main
    # A small graph file can declare huge inputs, and the checks widen them to 64 bits.
    count = sum(math.prod(main.tensors[name].shape) for name in main.inputs)
    graph.limits.check_tensor((count,), 8, "the seeded inputs together, at 8 bytes a value")
    uses: dict[str, list[_Use]] = {name: [] for name in main.inputs}
    for name, use in _find_uses(graph, main, {name: {name} for name in main.inputs}, False, set()):
        uses[name].append(use)

    def sample_inputs(ranges: _SamplingRanges) -> dict[str, Array]:
        return {name: _sample_input(main.tensors[name], uses[name], f"{seed}/{name}", ranges) for name in main.inputs}

    for ranges in _SAMPLING_RANGES:
        if not find_violation(graph, inputs := sample_inputs(ranges)):
            return inputs
    return sample_inputs(_SAMPLING_RANGES[0])


def _find_uses(
    graph: Graph,
    block: Block,
    origins: dict[str, set[str]],
    in_loop_condition: bool,
    visited: set[tuple[int, bool, str]],
) -> Iterator[tuple[str, _Use]]:
    """Yield each use of a graph input. `origins` maps a tensor to the inputs that it copies."""
    key = id(block), in_loop_condition, repr([sorted(origins[name]) for name in block.inputs])
    if key in visited:
        return
    visited.add(key)
    values = get_constants(block)
    for operator in sort_topologically(block):
        node = bind_operator(graph, block, operator, values)
        sources = [origins.get(name, set()) for name in operator.inputs]
        if node.op in _DATA_MOVEMENT_OPS:
            origins[operator.outputs[0]] = set().union(*sources)
        for index, subgraph in enumerate(get_subgraphs(node)):
            arguments = dict(zip(reversed(subgraph.inputs), reversed(sources), strict=False))
            yield from _find_uses(graph, subgraph, arguments, node.op == "WHILE_LOOP" and not index, visited)
        for argument, tensor in node.arguments.items():
            for name in origins.get(tensor.name, ()):
                yield name, _Use(node, argument, in_loop_condition)


def _sample_input(tensor: Tensor, uses: list[_Use], seed: str, ranges: _SamplingRanges) -> Array:
    dtype = DTYPES[tensor.type]
    if tensor.data is not None:
        return tensor.data
    if tensor.type == "SHAPE":
        raise InvalidTestError(f"the shape {tensor.name!r} has no values")
    if tensor.type == "BOOL":
        return _sample_uniform(seed, tensor, 0, 1)
    if tensor.type == "FP8UE8M0":
        return _sample_uniform(seed, tensor, *_SCALES)
    domains = [domain for use in uses if (domain := _get_domain(use, tensor, ranges.zero_controls))]
    if dtypes.is_float(dtype):
        return _sample_uniform(seed, tensor, *_intersect_ranges(domains or [ranges.floats]))

    minimum, maximum = get_type_range(tensor.type)
    # int4 weights are symmetric: the specifications exclude -8.
    full_range = minimum + (tensor.type == "INT4"), maximum
    if not domains:
        center = next((zp for use in uses if (zp := _get_zero_point(use))), 0)
        if any(_is_unsigned(use) for use in uses):
            full_range = 0, maximum - minimum
        domains = [(center + ranges.integers[0], center + ranges.integers[1])]
    low, high = _intersect_ranges([*domains, full_range])
    roles = {(use.node.op, use.argument) for use in uses}
    if ("SCATTER", "indices") in roles and tensor.shape:
        return _sample_distinct(seed, tensor, int(high) + 1, uses[0].node.graph.limits)
    values = _sample_uniform(seed, tensor, low, high)
    if ("INTDIV", "input2") in roles:
        values = np.where((values == 0) | (values == -1), values + 3, values)
    return values


def _sample_uniform(seed: str, tensor: Tensor, low: float, high: float) -> Array:
    dtype = DTYPES[tensor.type]
    count = min(math.prod(tensor.shape), _MAX_SAMPLE_COUNT)
    # Unsigned values are stored in the bits of the signed type.
    sample_dtype = dtypes.INT64 if dtypes.is_integer(dtype) else dtype
    values = random_inputs.make_random_tensor(seed, sample_dtype, (count,), low, high).astype(dtype, copy=False)
    return np.resize(values, tensor.shape)


def _intersect_ranges(ranges: list[_Range]) -> _Range:
    low, high = max(low for low, _ in ranges), min(high for _, high in ranges)
    return min(low, high), high


def _get_domain(use: _Use, tensor: Tensor, zero_controls: bool) -> _Range | None:
    """Return a range that is valid for `use` regardless of the other operands, or None."""
    node, op, argument = use.node, use.node.op, use.argument
    if argument.endswith("_zp"):
        allows_nonzero = tensor.type == "INT8" and (op, argument) != ("RESCALE", "input_zp")
        return (-128, 127) if allows_nonzero else (0, 0)
    if argument == "indices":
        return 0, node.input.shape[1] - (get_row_count(node) if op.startswith("ROW") else 1)
    if argument == "row_count":
        return get_row_count(node), get_row_count(node)
    if argument == "table":
        return -16384, 16383
    if argument == "input2" and op in SHIFTS.split():
        return 0, dtypes.get_bit_width(DTYPES[tensor.type]) - 1
    if (op, argument) == ("MUL", "shift"):
        return 0, 8 if node.input.type == "INT32" and not zero_controls else 0
    if op == "RESCALE" and argument in ("multiplier", "shift"):
        fraction_bits = 30 if node.attributes["scale32"] else 14
        if argument == "multiplier":
            return (0, 0) if zero_controls else (1 << (fraction_bits - 1), 1 << fraction_bits)
        # The shift scales the input to about 8 bits.
        data = node.get_data("input")
        bits = 16 if data is None else get_max_magnitude(data).bit_length()
        min_shift = fraction_bits + max(bits - 8, 2)
        return min_shift, min_shift + 2
    if use.in_loop_condition:
        return (0, 0) if zero_controls else _LOOP_COUNTS
    return _FLOAT_DOMAINS.get((op, argument)) if dtypes.is_float(DTYPES[tensor.type]) else None


def _is_unsigned(use: _Use) -> bool:
    return use.argument == "input" and use.node.attributes.get("input_unsigned", False)


def _get_zero_point(use: _Use) -> int:
    node, name = use.node, f"{use.argument}_zp"
    if use.argument == "output" or (name not in node.arguments and name not in node.attributes):
        return 0
    return 0 if node.get_data(name) is None else int(extend_operand(node, name, use.argument).item())


def _sample_distinct(seed: str, tensor: Tensor, count: int, limits: Limits) -> Array:
    """Sample rows of indices below `count`, which repeat only if a row is longer than that."""
    *rows, width = tensor.shape
    count = min(count, max(width, _MAX_SAMPLE_COUNT // math.prod(rows)))
    limits.check_tensor((*rows, count), 8, seed)
    keys = random_inputs.make_random_tensor(seed, dtypes.FLOAT64, (*rows, count))
    return keys.argsort()[..., np.arange(width) % count].astype(DTYPES[tensor.type])

"""Each operator's Arguments and Supported Data Types tables, and the checks that follow from them.

A signature is written `input:T:4 weight:U:4 | input_zp:T:[1] -> output:V:4`.

- An argument is `name:type:rank`, and `*name` is a list of tensors.
- The type is a TOSA type, `?` for any, or T, U or V for a column of the type table.
- The rank is a number, `1+` for at least one, `[1]` for exactly that shape, or omitted for any.
- The arguments after `|` are compile-time constants, which some versions store as attributes.

A type table is rows such as `INT8,INT32 FP16,FP16|FP32`, in which `|` separates alternatives.
A version uses only the rows whose types it has. The rows after `1.1:` are new in that version.
The zero point of a block-scaled tensor is FP32.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from onnx_cases.dtypes import Array
from onnx_cases.errors import UnconvertibleError
from onnx_cases.tosa.graph import BLOCK_SIZE, Block, Graph, Operator, Tensor
from onnx_cases.tosa.rules.node import Argument, Node, RuleViolationError, Signature
from onnx_cases.tosa.schema import BLOCK_SCALED
from onnx_cases.tosa.versions import Version

INTEGERS = "INT8|INT16|INT32"
FLOATS = "FP16|BF16|FP32"
FP8 = "FP8E4M3|FP8E5M2"
MX = "|".join(BLOCK_SCALED.values())
"""The types that the values of a block may have."""
MX_BLOCK = "|".join(BLOCK_SCALED)
WITH_SCALES = "+scales"
"""Added to an operator's name, for the form in which its lists have scales after the values."""

_COLUMNS = {"T": 0, "U": 1, "V": 2}

Rule = Callable[[Node], None]

_DEFINITIONS: dict[str, tuple[str, str, Rule]] = {}


def rules(ops: str, arguments: str, types: str = "") -> Callable[[Rule], Rule]:
    """Declare the signature of `ops`. The decorated function checks their remaining rules."""

    def register(rule: Rule) -> Rule:
        _DEFINITIONS.update(dict.fromkeys(ops.split(), (arguments, types, rule)))
        return rule

    return register


def get_signature(graph: Graph, block: Block, operator: Operator) -> Signature:
    """Return the signature of `operator`, in the form with scales if it has a scale input."""
    op = operator.op
    if op + WITH_SCALES in _DEFINITIONS:
        types = (block.tensors[name].type for name in operator.inputs if name in block.tensors)
        return make_signature(op, graph.version, "FP8UE8M0" in types)
    return make_signature(op, graph.version)


@functools.cache
def make_signature(op: str, version: Version, with_scales: bool = False) -> Signature:
    """Build the signature of `op` in `version`. Raise UnconvertibleError if it is unknown."""
    if op not in version.operators or op == "UNKNOWN":
        raise UnconvertibleError(f"{op} is not an operator of TOSA {version.name}")
    if op not in _DEFINITIONS:
        raise UnconvertibleError(f"the TOSA operator {op} has no ONNX lowering")
    arguments, types, rule = _DEFINITIONS[op + WITH_SCALES * with_scales]
    if op == "PAD" and version.pads_scalars:
        arguments = arguments.replace(":1+", "")
    inputs, _, outputs = arguments.partition("->")
    tensors, _, constants = inputs.partition("|")
    extra = () if version.constants_are_attributes else _parse_arguments(constants)
    allowed = set(version.types.values()) - version.missing_types.get(op, set())
    rows = filter(allowed.issuperset, _parse_type_rows(types, version))
    names = tuple(argument.name for argument in extra)
    return Signature(_parse_arguments(tensors) + extra, _parse_arguments(outputs), names, tuple(rows), rule)


def _parse_type_rows(table: str, version: Version) -> Iterator[tuple[str, ...]]:
    for text in table.split():
        if not text.endswith(":"):
            yield from itertools.product(*(column.split("|") for column in text.split(",")))
        elif version.number < tuple(map(int, text[:-1].split("."))):
            return


def _parse_arguments(text: str) -> tuple[Argument, ...]:
    return tuple(Argument(*token.split(":")) for token in text.split())


def bind_operator(graph: Graph, block: Block, operator: Operator, values: dict[str, Array]) -> Node:
    """Bind the inputs and outputs of `operator` to its signature. `values` has known data."""
    signature = get_signature(graph, block, operator)
    node = Node(graph, operator.op, signature, operator.attributes, [], [], {}, values)
    node.inputs = _resolve_tensors(node, block, operator.inputs, signature.inputs, "input")
    node.outputs = _resolve_tensors(node, block, operator.outputs, signature.outputs, "output")
    return node


def _resolve_tensors(
    node: Node, block: Block, names: list[str], arguments: Sequence[Argument], side: str
) -> list[Tensor]:
    rule = f"Wrong{side.title()}List"
    is_variadic = bool(arguments) and arguments[-1].is_list
    count = len(arguments) - is_variadic
    if len(names) < count or (len(names) > count and not is_variadic):
        expected = f"at least {count}" if is_variadic else count
        raise node.make_error(rule, f"its {side} list has {len(names)} tensors, not {expected}")
    for name in names:
        if name not in block.tensors:
            raise node.make_error(rule, f"its {side} {name!r} is not a tensor of block {block.name!r}")
    tensors = [block.tensors[name] for name in names]
    for argument, tensor in zip(arguments[:count], tensors, strict=False):
        node.arguments[argument.name] = tensor
    return tensors


def check_node(node: Node) -> None:
    """Raise the first RuleViolationError of the types, ranks and rules of `node`."""
    signature = node.signature
    rows: Sequence[tuple[str, ...]] = signature.types
    sides = ("Input", signature.inputs, node.inputs), ("Output", signature.outputs, node.outputs)
    for side, arguments, tensors in sides:
        for index, tensor in enumerate(tensors):
            argument = arguments[min(index, len(arguments) - 1)]
            rows = _filter_type_rows(node, side, argument, tensor, rows)
            _check_rank(node, argument, tensor)
    _check_blocks(node, node.inputs)
    signature.rule(node)
    _check_blocks(node, node.outputs)


def _check_blocks(node: Node, tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if tensor.type in BLOCK_SCALED and (not tensor.shape or tensor.shape[-1] % BLOCK_SIZE):
            detail = f"the last axis of shape {list(tensor.shape)} is not a multiple of {BLOCK_SIZE}"
            raise node.make_error("WrongScaledBlockShapeDimension", detail)


def _filter_type_rows(
    node: Node, side: str, argument: Argument, tensor: Tensor, rows: Sequence[tuple[str, ...]]
) -> Sequence[tuple[str, ...]]:
    """Return the `rows` of the type table that match the type of `tensor`."""
    column = _COLUMNS.get(argument.type)
    if column is None:
        if argument.type in ("?", tensor.type):
            return rows
        raise _make_type_error(node, side, argument, tensor, [argument.type])
    allowed = [row[column] for row in rows]
    if argument.name.endswith("_zp"):
        allowed = ["FP32" if name in BLOCK_SCALED else name for name in allowed]
    if matching := [row for row, name in zip(rows, allowed, strict=True) if name == tensor.type]:
        return matching
    raise _make_type_error(node, side, argument, tensor, allowed)


def _make_type_error(
    node: Node, side: str, argument: Argument, tensor: Tensor, allowed: list[str]
) -> RuleViolationError:
    rule = "WrongBiasType" if argument.name == "bias" else f"Wrong{side}Type"
    choices = " or ".join(dict.fromkeys(allowed))
    return node.make_error(rule, f"{argument.name.lstrip('*')} has type {tensor.type}, not {choices}")


def _check_rank(node: Node, argument: Argument, tensor: Tensor) -> None:
    name, rank = argument.name.lstrip("*"), len(tensor.shape)
    if argument.rank == "[1]":
        if tensor.shape != (1,):
            raise node.make_error("InputRank1WrongRank", f"{name} has shape {[*tensor.shape]}, not [1]")
    elif argument.rank.isdigit():
        if rank != int(argument.rank):
            raise node.make_error("WrongRank", f"{name} has rank {rank}, not {argument.rank}")
    elif argument.rank and not rank:
        raise node.make_error("WrongRank", f"{name} has rank 0, not at least 1")
    elif (max_rank := node.version.max_rank) and rank > max_rank:
        raise node.make_error("WrongRank", f"{name} has rank {rank}, above MAX_RANK, {max_rank}")

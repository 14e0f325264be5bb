"""Which cases every WebNN implementation must run, and which are optional.

A case is required if each of its inputs and outputs has a type and a rank that WebNN requires of
the operator that uses it. As upstream does, this ignores intermediate operands.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec

from onnx_cases import dtypes, parsing
from onnx_cases.case import Level
from onnx_cases.limits import Limits
from onnx_cases.lowering.builder import Value
from onnx_cases.webnn.graph import Call
from onnx_cases.webnn.ops import LOWERINGS

# Upstream's table in `resources`, under its present name and its earlier one.
_TABLE_FILE_NAMES = ("required_datatypes_ranks.json", "minimum_datatype_set.json")
_WILDCARD = "*"


class _RankRange(msgspec.Struct, frozen=True):
    min: int = 0
    max: int = 5


class _TensorLimit(msgspec.Struct, frozen=True, rename="camel"):
    data_types: Sequence[str]
    rank_range: _RankRange = _RankRange()

    def allows_value(self, value: Value) -> bool:
        ranks = self.rank_range
        return dtypes.get_name(value.dtype) in self.data_types and ranks.min <= value.rank <= ranks.max


type RequirementTable = Mapping[str, Mapping[str, _TensorLimit]]
"""Limits keyed by operator, then by the specification's name for the operand."""


def _build_default_table() -> RequirementTable:
    """Build the specification's "tensor limits" of June 2026, less the ranks validity implies."""
    table: dict[str, dict[str, _TensorLimit]] = defaultdict(dict)

    def add_limit(operators: str, types: str, operands: str = _WILDCARD, min_rank: int = 0) -> None:
        for operator in operators.split():
            limit = _TensorLimit(types.split(), _RankRange(min_rank))
            table[operator].update(dict.fromkeys(operands.split(), limit))

    floats = "float32 float16"
    comparisons = "equal notEqual greater greaterOrEqual lesser lesserOrEqual"
    indexing_operators = "gather gatherElements gatherND scatterElements scatterND"
    add_limit(" ".join(LOWERINGS.keys() - {"constant", "squeeze"}), floats)
    add_limit(
        f"abs neg sign identity add sub mul div max min pow where {comparisons} "
        f"{indexing_operators} cumulativeSum reduceL1 reduceMax reduceMin reduceSum "
        "reduceSumSquare concat expand reverse split tile transpose",
        f"{floats} int32",
    )
    add_limit("cast reshape slice gather gatherND", f"{floats} int32 int8 uint8")
    add_limit("gather", f"{floats} int32 int8 uint8", "output", min_rank=1)
    add_limit("batchNormalization", floats, "input output", min_rank=3)
    add_limit("matmul", floats, min_rank=2)
    add_limit(indexing_operators, "int32", "indices")
    add_limit("argMin argMax", f"{floats} int32", "input", min_rank=1)
    add_limit("argMin argMax", "int32", "output")
    add_limit("logicalNot logicalAnd logicalOr logicalXor", "uint8")
    add_limit(f"{comparisons} isNaN isInfinite", "uint8", "output")
    add_limit("where", "uint8", "condition")
    add_limit("quantizeLinear", "int8 uint8", "zeroPoint output")
    add_limit("dequantizeLinear", "int8 uint8", "input zeroPoint")
    return dict(table)


DEFAULT_TABLE = _build_default_table()


def read_table(resources: str, limits: Limits) -> RequirementTable:
    """Read the table in the directory `resources` (since late 2025), or return the default."""
    for name in _TABLE_FILE_NAMES:
        if os.path.lexists(os.path.join(resources, name)):
            path = parsing.resolve_contained_path(resources, name)
            return parsing.convert_document(parsing.read_json(path, limits), dict[str, dict[str, _TensorLimit]], path)
    return DEFAULT_TABLE


def compute_level(calls: Sequence[Call], boundary: Collection[Value], table: RequirementTable) -> Level:
    """Return the level of `calls` in `table`. `boundary` has the inputs, constants and outputs."""
    for call in calls:
        if not (limits := table.get(call.name)):
            return "optional"
        default_limit = limits.get(_WILDCARD)
        keys = LOWERINGS[call.name].spec_names
        for name, argument in call.arguments.items():
            for value in argument if isinstance(argument, list) else (argument,):
                if isinstance(value, Value) and _violates_limit(limits.get(keys[name], default_limit), value, boundary):
                    return "optional"
        output_limit = limits.get("output") or limits.get("outputs", default_limit)
        for index, value in enumerate(call.results.values()):
            if _violates_limit(limits.get(f"output{index}", output_limit), value, boundary):
                return "optional"
    return "required"


def _violates_limit(limit: _TensorLimit | None, value: Value, boundary: Collection[Value]) -> bool:
    return limit is not None and value in boundary and not limit.allows_value(value)

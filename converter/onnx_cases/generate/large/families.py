"""The enumeration of operators, dimensions, thresholds and types. No seed changes it."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.large import huge as huge_tensors
from onnx_cases.generate.large import sweeps
from onnx_cases.generate.large.layers import list_layers
from onnx_cases.generate.large.node import LargeGraph, LargeNode
from onnx_cases.generate.large.population import populate_case
from onnx_cases.generate.large.sweep import SWEEPS, TYPES, Sweep, SweepFunction
from onnx_cases.generate.op_generator import list_supported_versions
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require
from onnx_cases.generate.suite import CaseFamily
from onnx_cases.graph.schemas import Schema, get_schema
from onnx_cases.oracle.registry import FIRST_OPSET
from onnx_cases.plugins import import_submodules

THRESHOLDS = (256, 1024, 4096, 65536)
_ALIGNED_SIZE = 2048
# Two dimensions past these exceed 2^20 elements, the size of many a launch grid, and 2^18.
_PAIR_THRESHOLDS = (1024, 512)
# The first threshold past which each type cannot represent an index.
_INEXACT_INDEX_THRESHOLDS = {"float16": 4096, "bfloat16": 256}
_EXCESSES = (1, 1, 2, 3, 5, 13, 37)
_MAX_SWEEP_ELEMENTS = 140_000
_COMMON_OPSET = 21
# These divide by their term count, which overflows float16 at the last threshold.
_MEAN_OPS = frozenset(["GlobalAveragePool", "InstanceNormalization", "ReduceMean"])


class _Target(NamedTuple):
    """The `dimensions` of `sweep` that are large in one family, and their `threshold`."""

    sweep: Sweep
    dimensions: tuple[str, ...]
    threshold: int

    @property
    def name(self) -> str:
        relation = "=" if self.threshold == _ALIGNED_SIZE else ">"
        return " ".join([*self.sweep.variant.split(), *(f"{d}{relation}{self.threshold}" for d in self.dimensions)])


def list_families(huge: bool = False) -> Iterator[CaseFamily]:
    """Yield one family for each case of the default suite, with the operators interleaved.

    `huge` adds tensors of more than 2^31 elements, which come first.
    """
    yield from huge_tensors.list_families() if huge else ()
    import_submodules(sweeps.__name__)
    sweeps_by_operator, families = defaultdict(list), defaultdict(list)
    for sweep in sorted(SWEEPS.values(), key=lambda sweep: bool(sweep.max_thresholds)):
        sweeps_by_operator[sweep.op_type].append(sweep)
    for op_type, operator_sweeps in sorted(sweeps_by_operator.items()):
        for type_name, target in _list_targets(op_type, operator_sweeps):
            build = functools.partial(_build_target, target)
            families[op_type].append(_make_family(op_type, type_name, target.name, build))
    for op_type, name, function, types in list_layers():
        families[op_type] += [
            _make_family(op_type, type_name, name, function) for type_name in types if _find_schema(op_type, type_name)
        ]
    for group in itertools.zip_longest(*families.values()):
        yield from filter(None, group)


def _list_targets(op_type: str, operator_sweeps: Sequence[Sweep]) -> Iterator[tuple[str, _Target]]:
    """Yield every target in the main type, and each threshold in each other type."""
    types = [t for t in TYPES if _find_schema(op_type, t) and any(t in sweep.types for sweep in operator_sweeps)]
    if not types:
        return
    for threshold_index, threshold in enumerate([*THRESHOLDS, _ALIGNED_SIZE]):
        targets = [
            _Target(sweep, (dimension,), threshold)
            for sweep in operator_sweeps
            for dimension in sweep.dimensions
            if threshold <= sweep.max_thresholds.get(dimension, threshold)
        ]
        yield from ((types[0], target) for target in targets)
        for type_index, type_name in enumerate(types[1:] if threshold in THRESHOLDS else ()):
            candidates = [target for target in targets if type_name in target.sweep.types]
            if type_name == "float16" and op_type in _MEAN_OPS and threshold == THRESHOLDS[-1]:
                candidates = [t for t in candidates if t.dimensions[0] in ("rows", "channels")]
            if _INEXACT_INDEX_THRESHOLDS.get(type_name) == threshold:
                yield from ((type_name, target) for target in candidates)
                continue
            reductions = [t for t in candidates if t.dimensions[0] in t.sweep.reduced and "float" in type_name]
            # The dimension rotates, so that a type meets a different one at each threshold.
            start = (threshold_index + type_index) % max(len(candidates), 1)
            yield from ((type_name, target) for target in reductions or candidates[start : start + 1])
    for index, sweep in enumerate(operator_sweeps):
        if len(pair := tuple(sweep.dimensions)[:2]) == 2 and not sweep.max_thresholds.keys() & pair:
            yield types[0], _Target(sweep, pair, _PAIR_THRESHOLDS[index > 0])


@functools.cache
def _find_schema(op_type: str, type_name: str) -> Schema | None:
    """Return the version of `op_type` in the common opset, or else the next one that accepts `type_name`."""
    if not (versions := list_supported_versions("").get(op_type)):
        # An older onnx package lacks the operator.
        return None
    first_version = max((version for version in versions if version <= _COMMON_OPSET), default=versions[0])
    schemas = (get_schema("", op_type, version) for version in versions if version >= first_version)
    return next((schema for schema in schemas if any(t.dtype == type_name for t in schema.main_types)), None)


def _make_family(op_type: str, type_name: str, name: str, build: SweepFunction) -> CaseFamily:
    schema = _find_schema(op_type, type_name)
    assert schema, f"{op_type} does not accept {type_name}"
    opset = max(schema.version, FIRST_OPSET)

    def build_node(g: GraphGenerator) -> Sequence[Value]:
        assert isinstance(g, LargeGraph)
        return build(LargeNode(g, op_type, np.dtype(type_name)))

    full_name = f"{schema.versioned_name} {type_name} {name}"
    return CaseFamily(full_name, 1, False, build_node, [opset], op_type, type_name, populate_case)


def _build_target(target: _Target, n: LargeNode) -> Sequence[Value]:
    excess = 0 if target.threshold == _ALIGNED_SIZE else n.pick_from(_EXCESSES)
    large_sizes = dict.fromkeys(target.dimensions, target.threshold + excess)
    outputs = target.sweep.function(n, **_draw_sizes(n, target.sweep.dimensions, large_sizes))
    output_sizes = [size for y in outputs if y.is_tensor for size in y.shape]
    require(max([n.g.max_size, *output_sizes]) >= target.threshold)
    return outputs


def _draw_sizes(n: LargeNode, choices: Mapping[str, Sequence[int]], large_sizes: dict[str, int]) -> dict[str, int]:
    """Draw the dimensions that `large_sizes` lacks, each within the element count that the others leave."""
    sizes = {name: options[0] for name, options in choices.items()} | large_sizes
    for name in n.permute([name for name in choices if name not in large_sizes]):
        max_size = max(_MAX_SWEEP_ELEMENTS * sizes[name] // math.prod(sizes.values()), sizes[name])
        sizes[name] = n.pick_from([size for size in choices[name] if size <= max_size])
    return sizes

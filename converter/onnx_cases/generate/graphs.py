"""`suite:graphs`: graphs of a few nodes that target graph optimisers."""

import functools
from collections.abc import Iterator, Sequence

from onnx_cases.generate import patterns
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import PATTERNS, Pattern, PatternDefinition
from onnx_cases.generate.suite import CaseFamily
from onnx_cases.generate.variants.registry import derive_variants
from onnx_cases.graph.schemas import get_latest_opset
from onnx_cases.plugins import import_submodules

# Optimisers match operators by version, so each opset exercises different code.
_OPSETS = (13, 13, 14, 15, 16, 17, 17, 18, 18, 19, 19, 20, 21, 21, 22, 23, 24, 25)
_MIN_PRIORITY_CASES = 100


@functools.cache
def load_patterns() -> dict[str, PatternDefinition]:
    """Return every registered pattern, and every variant of one, by name."""
    import_submodules(patterns.__name__)
    return PATTERNS | derive_variants(PATTERNS)


def list_families() -> Iterator[CaseFamily]:
    """Yield a case family for each pattern."""
    opsets = [opset for opset in _OPSETS if opset <= get_latest_opset()]
    for name, definition in sorted(load_patterns().items()):
        build = functools.partial(_build_graph, definition)
        valid_opsets = [opset for opset in opsets if opset >= definition.since] or [definition.since]
        yield CaseFamily(name, definition.cases, definition.cases >= _MIN_PRIORITY_CASES, build, valid_opsets)


def _build_graph(definition: PatternDefinition, g: GraphGenerator) -> Sequence[Value]:
    p = Pattern(g, g.pick_from(definition.types))
    return p.select_outputs(definition.build(p))

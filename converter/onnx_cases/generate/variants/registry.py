"""Which patterns each variant applies to, and its number of cases."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from onnx_cases.dtypes import DType
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import Pattern, PatternDefinition
from onnx_cases.generate.patterns import operator_contexts, quantization, random_graphs, shapes
from onnx_cases.generate.sampler import Condition
from onnx_cases.generate.variants.parallel import build_parallel_chains
from onnx_cases.generate.variants.producers import build_with_producers
from onnx_cases.generate.variants.quantized_edges import build_with_quantized_edges

type Variant = Callable[[PatternDefinition, Pattern], Sequence[Value]]
type Patterns = Mapping[str, PatternDefinition]

# An empty tensor affects every operator, and its samples are rejected most often.
_WEIGHTED_CONDITIONS = (*Condition, Condition.EMPTY_TENSOR, Condition.EMPTY_TENSOR)


def build_with_conditions(base: PatternDefinition, p: Pattern) -> Sequence[Value]:
    """Build `base` with two conditions enabled, which independent draws would rarely combine."""
    first = p.pick_from(_WEIGHTED_CONDITIONS)
    p.enable_conditions([first, p.pick_from([other for other in _WEIGHTED_CONDITIONS if other != first])])
    return base.build(p)


def _build_single_node(op_type: str, p: Pattern) -> Sequence[Value]:
    return p.draw_outputs(op_type)


def _define_chains() -> Patterns:
    """Return a chain of two nodes for each operator. Data movement gets more cases, since it is cheap to run."""
    chains: dict[str, PatternDefinition] = {}
    for op_type in sorted({*operator_contexts.CHAINED_OPS, *shapes.MOVEMENT_OPS}):
        bases = operator_contexts.define_operator_patterns("{} twice", operator_contexts.build_chain, 1, [op_type])
        case_count = 70 * shapes.MOVEMENT_OPS.count(op_type) or 25
        chains |= {name: base._replace(cases=case_count) for name, base in bases.items()}
    return chains


def _derive(
    template: str, variant: Variant, bases: Patterns, case_ratio: float, types: Sequence[DType] | None = None
) -> Iterator[tuple[str, PatternDefinition]]:
    """Yield `variant` of each of `bases` by name, with `case_ratio` times its cases, restricted to `types`."""
    for name, base in bases.items():
        valid_types = [dtype for dtype in types if dtype in base.types] if types else base.types
        if valid_types:
            function, case_count = functools.partial(variant, base), max(round(base.cases * case_ratio), 1)
            yield (
                template.format(name),
                PatternDefinition(function, case_count, valid_types, base.since, template, False),
            )


def derive_variants(patterns: Patterns) -> dict[str, PatternDefinition]:
    """Return the variants of `patterns`, and of single operators, by name."""
    subgraphs = random_graphs.select_composable_patterns(patterns)
    unquantized = {name: base for name, base in subgraphs.items() if base.function.__module__ != quantization.__name__}
    chains = _define_chains()
    nodes = operator_contexts.define_operator_patterns("{}", _build_single_node, 1, operator_contexts.QUANTIZABLE_OPS)
    variants: dict[str, PatternDefinition] = {}
    for template, variant, types, case_ratios in (
        ("{} under two rare conditions", build_with_conditions, None, [(subgraphs, 0.09), (chains, 1)]),
        ("{} with computed operands", build_with_producers, None, [(subgraphs, 0.035), (nodes, 4)]),
        ("{} in parallel", build_parallel_chains, None, [(subgraphs, 0.025), (chains, 0.7)]),
        (
            "{} quantised on every edge", build_with_quantized_edges, quantization.QUANTIZABLE_TYPES,
            [(unquantized, 0.015), (nodes, 7)],
        ),
    ):  # fmt: skip
        for bases, case_ratio in case_ratios:
            variants.update(_derive(template, variant, bases, case_ratio, types))
    return variants

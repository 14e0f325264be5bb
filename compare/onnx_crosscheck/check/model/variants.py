"""An isolated node on the oracle's operands, and on variants that expose specific bugs."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.model_analysis import contrib_categories, op_categories, terms
from onnx_cases.model_analysis.indexed_model import SubgraphView
from onnx_cases.model_analysis.interpreter import StepInterpreter
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation
from onnx_cases.model_analysis.operand_rounding import make_representable_operands
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor

# In elements: the output size above which only the first rows are checked, and their size.
_MAX_OUTPUT_ELEMENTS, _FIRST_ROWS_ELEMENTS = 1 << 23, 1 << 22
# Epsilon is negligible against a variance near 1, so a normalisation also runs on scaled inputs.
_EPSILON_INPUT_SCALE = 2.0**-8
# The approximate number of nonzero terms in each sum of a sparse variant.
_SPARSE_TERMS = 16
# The exponential of this adds nothing to a sum.
_NEGLIGIBLE_EXPONENT = -32


class Variant(NamedTuple):
    """A single-node `subgraph` and its evaluation `step`."""

    step: NodeEvaluation
    subgraph: SubgraphView
    detail_suffix: str = ""
    """A suffix for the row's detail that describes how the operands differ from the oracle's."""


def _make_variant(subgraph: SubgraphView, detail_suffix: str) -> Variant:
    return Variant(next(iter(StepInterpreter(subgraph))), subgraph, detail_suffix)


def generate_variants(step: NodeEvaluation) -> Iterator[Variant]:
    """Yield the variants of the node of `step`, or nothing if an operand is not a tensor."""
    if not (subgraph := step.to_subgraph()):
        return
    first_rows = _take_first_rows(step, subgraph)
    yield (base_variant := _make_variant(first_rows, ", on its first rows") if first_rows else Variant(step, subgraph))
    if representable := make_representable_operands(base_variant.step):
        exact_subgraph = dataclasses.replace(base_variant.subgraph, values=base_variant.subgraph.values | representable)
        yield _make_variant(exact_subgraph, ", on operands that the requested precision represents exactly")
    name = step.node.input[0] if step.node.op_type in op_categories.NORMALIZATIONS else ""
    if name in subgraph.values and subgraph.values[name].dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
        indices = contrib_categories.NORMALIZED_INPUTS.get(step.node.op_type, (0,))
        addends = (addend for index, addend in enumerate(step.node.input) if addend and index in indices)
        scaled_values = subgraph.values | {x: subgraph.get_array(x) * _EPSILON_INPUT_SCALE for x in addends}
        detail_suffix = f", with its input divided by {1 / _EPSILON_INPUT_SCALE:g} to test epsilon"
        yield _make_variant(dataclasses.replace(subgraph, values=scaled_values), detail_suffix)


def make_sparse_variant(variant: Variant) -> Variant | None:
    """Return a long sum on a few small integers, which any accumulator adds exactly."""
    step, subgraph, detail_suffix = variant
    if not terms.can_sample_terms(step):
        return None
    rng, values = np.random.default_rng(0), dict(subgraph.values)
    for name, operand in step.operands.items():
        if isinstance(operand, FloatInterval):
            values[name] = rng.integers(1, 3, operand.shape, np.int8).astype(operand.dtype)
    x = values[step.node.input[0]]
    term_count = step.term_count
    is_exponent = step.node.op_type in op_categories.SUMS_OF_EXPONENTIALS
    x[rng.random(x.shape, np.float32) * term_count > _SPARSE_TERMS] = _NEGLIGIBLE_EXPONENT if is_exponent else 0
    detail_suffix += ", on sparse small integers, whose sum is exact in any order"
    return _make_variant(dataclasses.replace(subgraph, values=values), detail_suffix)


def _take_first_rows(step: NodeEvaluation, subgraph: SubgraphView) -> SubgraphView | None:
    """Return `subgraph` on its first rows if its output is very large, and otherwise None.

    An interval takes many times the memory of its tensor, and all rows are computed the same way.
    """
    (y, *_), node = step.results, step.node
    if not (
        isinstance(y, IntervalTensor)
        and y.rank > 1
        and y.size > _MAX_OUTPUT_ELEMENTS
        and op_categories.is_row_wise(node)
    ):
        return None
    row_count = y.shape[-2] * _FIRST_ROWS_ELEMENTS // y.size | 1
    names = set(node.input[:1]) - set(node.input[1:]) if node.op_type in op_categories.PRODUCTS else node.input
    shapes = {name: x.shape for name in names if isinstance(x := step.operands[name], IntervalTensor)}
    sliced_names = [name for name, shape in shapes.items() if shape[-2:-1] == y.shape[-2:-1]]
    if not (sliced_names and subgraph.values.keys() >= set(sliced_names)):
        return None
    sliced_values = {name: subgraph.values[name][..., :row_count, :].copy() for name in sliced_names}
    return dataclasses.replace(subgraph, values=subgraph.values | sliced_values)

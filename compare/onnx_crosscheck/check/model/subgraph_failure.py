"""Conversion of subgraphs to cases, and the failures observed on them."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from onnx import NodeProto

from onnx_cases import dtypes
from onnx_cases.case import Case, ExpectedOutput, InputSet, ModelFile
from onnx_cases.graph import external_data
from onnx_cases.model_analysis.indexed_model import SubgraphView, get_node_label
from onnx_crosscheck.check.blame import Evidence
from onnx_crosscheck.check.equivalence import is_same_failure
from onnx_crosscheck.check.verdict import VerdictResult
from onnx_crosscheck.formatting import join_truncated


class SubgraphFailure(NamedTuple):
    """A failing `result` of a runtime on a model or on one of its subgraphs."""

    case: Case
    """The failing model, with its inputs and the oracle's outputs."""
    result: VerdictResult
    subgraph: SubgraphView | None = None
    """The same nodes, for further reduction. None if `case` is the user's unmodified model."""
    vote: Evidence | None = None
    """Set if a vote among runtimes found the failure, rather than the oracle."""

    @property
    def nodes(self) -> Sequence[NodeProto]:
        return self.subgraph.nodes if self.subgraph else ()

    def reproduces(self, failure: VerdictResult) -> bool:
        """Return whether this failure is the same as the full model's `failure`."""
        subgraph = self.subgraph
        return bool(subgraph and is_same_failure(self.result, failure, subgraph.indexed_model.proto.graph))

    @property
    def location(self) -> str:
        """A description of the nodes, for the row's detail."""
        if len(self.nodes) == 1:
            return _describe_node(self.nodes[0])
        first, last = get_node_label(self.nodes[0]), get_node_label(self.nodes[-1])
        op_types = join_truncated([node.op_type for node in self.nodes], 8)
        return f"the {len(self.nodes)} nodes from {first!r} to {last!r} ({op_types})"


def _describe_node(node: NodeProto) -> str:
    return f"{node.op_type} node {get_node_label(node)!r}"


def make_subgraph_case(subgraph: SubgraphView, outputs: Sequence[ExpectedOutput]) -> Case:
    """Return `subgraph` as a case that expects `outputs`."""
    sample = subgraph.extract({out.name: (out.dtype, len(out.shape)) for out in outputs})
    op_types = list(dict.fromkeys(node.op_type for node in subgraph.nodes))
    types = [*(x.dtype for x in sample.inputs.values()), *(output.dtype for output in outputs)]
    dtype = dtypes.get_name(types[0]) if types else ""
    input_sets = [InputSet(sample.inputs, [*outputs])]
    case = Case("", "", "", "onnx", op_types, dtype, sample.content, input_sets)
    case.is_full_model, case.is_production = len(subgraph.nodes) > 1, subgraph.indexed_model.is_production
    if any(map(external_data.is_external, sample.model.graph.initializer)):
        case.file = ModelFile(os.path.abspath(subgraph.indexed_model.path), None)
    return case

"""Verify from node placement that a provider ran the nodes under test."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from onnx_crosscheck.runtimes.adapter import Job, Note, Unsupported
from onnx_crosscheck.runtimes.graph_summary import GraphSummary, Node, is_helper

FOLDED_NOTE = Note("folded into a constant while the model was loaded", "optimization")
WIDENED_FLOAT16_NOTE = "computed float16 in float32"
WIDENED_BFLOAT16_NOTE = "computed bfloat16 in float32"


class NodePlacement(NamedTuple):
    """The assignment of a node to an execution provider."""

    provider: str
    name: str
    op_type: str


def make_folding_notes(job: Job) -> list[str]:
    """Return the folding note for `job`, for a runtime that folds constants without reporting
    it."""
    assert job.outline
    return [FOLDED_NOTE] if not job.inputs and job.outline.get_tested_nodes() else []


def check_placement(
    summary: GraphSummary, placements: Sequence[NodePlacement], provider: str, is_optimized: bool
) -> list[str]:
    """Return notes on `placements`. Raises Unsupported unless `provider` runs the tested nodes."""
    # A node that is rebuilt in another layout keeps its name, with a suffix.
    placements = [node._replace(name=re.sub(r"(_token_\d+)+$", "", node.name)) for node in placements]
    tested_nodes = summary.get_tested_nodes()
    # Names may be empty or repeated, so compare counts.
    missing_counts = Counter(node[:2] for node in tested_nodes) - Counter(node[1:] for node in placements)
    removed_nodes = [node for node in tested_nodes if node[:2] in missing_counts]
    if is_optimized:
        for node in summary.get_constant_tested_nodes():
            if node in removed_nodes:
                raise Unsupported(f"the optimiser computes {node} on the CPU, since its inputs are constants")

    # Inlining and fusion create nodes whose origin is not recorded, so these count as under test
    # whenever a node under test was removed.
    helper_names = {node.name for node in summary.nodes if is_helper(node.name)}
    tested_names = {node.name for node in tested_nodes}
    tested_placements = [
        node for node in placements if node.name in tested_names or (removed_nodes and node.name not in helper_names)
    ]
    neighbor_names = _find_neighbors(summary, removed_nodes) if is_optimized else set()
    fallbacks = [node for node in placements if node.provider != provider]
    for fallback in fallbacks:
        if fallback in tested_placements or fallback.name in neighbor_names:
            node = Node(fallback.name, fallback.op_type, [], [])
            origin = "" if fallback.name in tested_names or not removed_nodes else f", made from {removed_nodes[0]},"
            raise Unsupported(f"{provider} leaves {node}{origin} to {fallback.provider}")
    if not tested_placements:
        suffix = f": {removed_nodes[0]} was removed" if removed_nodes else ""
        raise Unsupported(f"{provider} runs no node under test{suffix}")
    op_types = ", ".join(sorted({node.op_type for node in fallbacks}))
    return [Note(f"helper nodes fell back to the CPU: {op_types}", "placement")] if fallbacks else []


def check_full_model_placement(placements: Sequence[NodePlacement], provider: str) -> list[str]:
    """Return notes on a full model's `placements`. Raises Unsupported if `provider` has no node."""
    fallbacks = [node for node in placements if node.provider != provider]
    if len(fallbacks) == len(placements):
        raise Unsupported(f"{provider} runs none of the model's nodes")
    if not fallbacks:
        return []
    counts = Counter(node.op_type for node in fallbacks).most_common()
    op_types = ", ".join(op_type if count == 1 else f"{count} {op_type}" for op_type, count in counts)
    names = [repr(node.name) for node in fallbacks if node.name]
    name_list = f" ({', '.join(names[:8])}{', ...' * (len(names) > 8)})" if names else ""
    text = f"nodes fell back to the CPU, {len(fallbacks)} of {len(placements)}: {op_types}{name_list}"
    return [Note(text, "placement")]


def _find_neighbors(summary: GraphSummary, removed_nodes: Sequence[Node]) -> set[str]:
    """Return the nodes that may have absorbed `removed_nodes`, as Clip absorbs a preceding Relu."""
    consumed_names = {name for node in removed_nodes for name in node.inputs if name}
    produced_names = {name for node in removed_nodes for name in node.outputs if name}
    return {
        node.name
        for node in summary.nodes
        if produced_names.intersection(node.inputs) or consumed_names.intersection(node.outputs)
    }

"""ONNX Runtime merges consecutive Casts after it records placement, even with optimisation off."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from onnx_crosscheck.runtimes.adapter import Note
from onnx_crosscheck.runtimes.graph_summary import GraphSummary
from onnx_crosscheck.runtimes.ort import protobuf_encoding
from onnx_crosscheck.runtimes.placement import NodePlacement

NOTE = Note("merged consecutive Cast nodes, so not all of their kernels ran", "optimization")
# Fields of a NodeProto.
_OUTPUT, _NAME, _OP_TYPE = 2, 3, 4


def may_merge_casts(placements: Sequence[NodePlacement], provider: str) -> bool:
    """Return whether a Cast that `placements` assigns to `provider` can be adjacent to another."""
    cast_providers = [node.provider for node in placements if node.op_type == "Cast"]
    # ONNX Runtime inserts Casts around a float16 node that falls back to the CPU.
    has_fallback = any(node.provider != provider for node in placements)
    return provider in cast_providers and (len(cast_providers) > 1 or has_fallback)


def find_merged_casts(
    summary: GraphSummary, placements: Sequence[NodePlacement], provider: str, saved_model: bytes
) -> Counter[NodePlacement]:
    """Return the Casts on `provider` that `saved_model` lacks, or has with another input type."""
    casts = [node for node in summary.nodes if node.op_type == "Cast" and node.outputs]
    # An output identifies its node, whereas a node's name can be empty.
    outputs = {node.outputs[0] for node in casts}
    removed_outputs = {name for name in outputs if protobuf_encoding.encode_message((_OUTPUT, name)) not in saved_model}
    intact_counts = Counter(node.name for node in casts if removed_outputs.isdisjoint([*node.inputs, *node.outputs]))
    assigned_counts = Counter(node.name for node in placements if node.op_type == "Cast")
    # A Cast that was inlined from a function is not in `summary`, and has a generated name.
    for name in assigned_counts.keys() - {node.name for node in casts}:
        intact_counts[name] = saved_model.count(protobuf_encoding.encode_message((_NAME, name), (_OP_TYPE, "Cast")))
    merged_names = (assigned_counts - intact_counts).elements()
    return Counter(NodePlacement(provider, name, "Cast") for name in merged_names) & Counter(placements)

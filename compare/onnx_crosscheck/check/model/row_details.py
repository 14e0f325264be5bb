"""The details, notes, input descriptions and error profile of a model's rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import starmap

import numpy as np
from onnx import NodeProto

from onnx_cases import dtypes
from onnx_cases.case import ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.graph import traversal
from onnx_cases.graph.printer import format_node
from onnx_cases.graph.schemas import join_name
from onnx_cases.model_analysis import norms
from onnx_cases.model_analysis.indexed_model import IndexedModel, get_node_label
from onnx_cases.model_analysis.interpreter import RANDOM_REASON
from onnx_cases.model_analysis.node_evaluation import get_node_key
from onnx_cases.parsing import escape_surrogates
from onnx_crosscheck.check.model.coverage import is_informative
from onnx_crosscheck.check.model.model_check import ModelCheck
from onnx_crosscheck.check.model.runtime_state import RuntimeCheckState
from onnx_crosscheck.formatting import format_count, join_truncated
from onnx_crosscheck.results.rows import NodeError, NodeLine, Profile, Verdict

_MAX_PROFILE_POINTS = 300
_MAX_NEIGHBORS = 6


def describe_inputs(model_check: ModelCheck, state: RuntimeCheckState) -> list[str]:
    """Return one line of description for each input set in `state`."""
    seed = model_check.synthesis.seed if model_check.synthesis else 0
    return [
        f"{_describe_origin(distribution, seed)}: {'; '.join(starmap(_describe_tensor, arrays.items())) or 'none'}"
        for distribution, arrays in state.input_sets
    ]


def _describe_origin(distribution: str, seed: int) -> str:
    return distribution if distribution == "supplied" else f"synthesized with --seed {seed}, {distribution}"


def _describe_tensor(name: str, array: Array) -> str:
    text = f"{name} {dtypes.get_name(array.dtype)} {list(array.shape)}"
    if not array.size or array.dtype.kind in "Oc":
        return text
    values = array.astype(np.float64)
    format_spec = ".3g" if dtypes.is_float(array.dtype) else ".0f"
    return f"{text} from {values.min():{format_spec}} to {values.max():{format_spec}}"


def _format_label(node: NodeProto) -> str:
    return escape_surrogates(get_node_label(node))[:200]


def _format_nodes(nodes: Sequence[NodeProto]) -> str:
    counts = Counter(join_name(n.domain, n.op_type) for n in nodes)
    labels = [op_type if count == 1 else f"{count} {op_type}" for op_type, count in counts.items()]
    names = [repr(get_node_label(node)) for node in nodes]
    return f"{join_truncated(labels, 8)} ({join_truncated(names, 3)})"


def collect_notes(model_check: ModelCheck, state: RuntimeCheckState) -> list[str]:
    """Return the notes for the row of `state`, without duplicates."""
    notes = [*state.first_result.job_result.notes, *state.first_result.notes, *state.node_results.notes]
    if state.failure:
        notes += describe_fatal(state, state.failure.result.verdict)
    if not state.input_sets:
        return notes
    if nodes := model_check.random_nodes:
        notes.append(f"not checked independently, as {RANDOM_REASON}: {_format_nodes(nodes)}")
    if names := model_check.case.removed_nodes:
        notes.append(f"not checked, as they only map scores to labels: {join_truncated(list(map(repr, names)), 3)}")
    if checker_error := model_check.indexed_model.checker_error:
        notes.append(f"ONNX's checker rejects the model: {checker_error}")
    if skipped := state.unsupported_sets:
        notes.append(f"unsupported on the {', '.join(skipped)} inputs: {min(skipped.values())}")
    if op_types := state.node_results.worst_case_ops:
        notes.append(f"above-typical rounding error, within tolerance: {', '.join(sorted(op_types))}")
    if state.has_error_boundary:
        notes.append("accumulated rounding error is large, so the model was checked in segments")
    if (constant_names := state.output_statistics.find_constant_outputs()) and not state.failure:
        notes.append(f"constant on these inputs: {join_truncated(list(map(repr, constant_names)), 5)}")
    return list(dict.fromkeys(notes))


def describe_fatal(state: RuntimeCheckState, verdict: Verdict) -> list[str]:
    """Return a note on a crash, a timeout or a flaky result that the row's `verdict` omits."""
    if not (failure := state.monitor.fatal_failure) or failure.result.verdict == verdict:
        return []
    location = failure.location if failure.nodes else "the model"
    return [f"another run, of {location}, gave {failure.result.verdict}: {failure.result.detail}"]


def describe_agreement(model_check: ModelCheck, state: RuntimeCheckState) -> str:
    """Return the detail of an `agree` row: what was compared, and what was not."""
    scopes = [_describe_full_model(state)]
    scopes.append("in segments" * state.is_segmented)
    if isolated_count := len(state.node_results.error_ratios):
        scopes.append(f"in {format_count(isolated_count, 'isolated node')}")
    *leading_scopes, last_scope = [scope for scope in scopes if scope] or ["in no output"]
    sets_text = f"on {format_count(len(state.input_sets), 'input set')}"
    reference = "the oracle" if model_check.inventory.has_oracle_nodes else "another runtime"
    clauses = [
        "no expected outputs are provided",
        f"{sets_text} it is within rounding error of {reference}, "
        f"{', '.join(leading_scopes)}{' and ' * bool(leading_scopes)}{last_scope}",
    ]
    if opaque_keys := model_check.inventory.opaque_keys:
        labels = join_truncated(state.list_comparison_runtimes(), 3)
        clauses.append(f"it matches {labels} in {format_count(len(opaque_keys), 'node')} that the oracle lacks")
    omitted = ["ZipMap"] if model_check.case.removed_nodes else []
    if untaken_count := model_check.inventory.count_untaken_nodes(model_check.indexed_model.nodes):
        omitted.append(f"{format_count(untaken_count, 'node')} in branches that these inputs do not take")
    if not any(map(is_informative, state.full_outputs)):
        omitted.append("the values of the unmodified model's outputs, whose tolerance is unbounded")
    return "; ".join([*clauses, *([f"not compared: {', '.join(omitted)}"] if omitted else [])])


def _describe_full_model(state: RuntimeCheckState) -> str:
    compared = list(filter(is_informative, state.full_outputs))
    if not compared:
        return ""
    text = "in the full model"
    if len(compared) < len(state.full_outputs):
        text = f"in {len(compared)} of its {len(state.full_outputs)} outputs"
    tolerance = max(map(_compute_relative_tolerance, compared))
    return f"{text} (to an RMS error of {tolerance:.0%})" if tolerance >= 0.01 else text


def _compute_relative_tolerance(output: ExpectedOutput) -> float:
    if not output.norm:
        return 0
    rms = norms.compute_rms(norms.get_compared_values(output)[1])
    return output.norm.rms_error / rms if rms else 0


def describe_unverified(unverified: Mapping[str, Sequence[NodeProto]]) -> str:
    """Return the detail of an `unverified` row. `unverified` maps a reason, or "", to nodes."""
    clauses = [
        f"{_format_nodes(nodes)}, as {reason} and no independent runtime returned a result"
        if reason
        else f"{_format_nodes(nodes)}, as no result that depends on them could be compared within a useful tolerance"
        for reason, nodes in unverified.items()
    ]
    return f"nothing failed, but these nodes were not verified: {'; '.join(clauses)}"


def make_profile(indexed_model: IndexedModel, state: RuntimeCheckState) -> Profile | None:
    """Return the per-node errors and failing nodes of `state`, or None if there are none."""
    ratios, failing_nodes = (state.node_results.error_ratios, state.failure.nodes if state.failure else ())
    if len(indexed_model.nodes) < 2 or not (ratios or failing_nodes):
        return None
    ordered_nodes = state.node_results.nodes
    max_errors: dict[int, NodeError] = {}
    for index, ratio in sorted(ratios.items(), key=lambda item: item[1]):
        node, error_ratio = (ordered_nodes[index], float(f"{ratio:.3g}") if np.isfinite(ratio) else None)
        error = NodeError(index, _format_label(node), node.op_type, error_ratio)
        max_errors[index * _MAX_PROFILE_POINTS // len(ordered_nodes)] = error
    indices = {get_node_key(node): index for index, node in enumerate(ordered_nodes)}
    failing_indices = [indices[key] for node in failing_nodes if (key := get_node_key(node)) in indices]
    points = sorted(max_errors.values(), key=lambda error: error.index)
    return Profile(len(ordered_nodes), points, failing_indices, _list_neighborhood(ordered_nodes, failing_indices))


def _list_neighborhood(ordered_nodes: Sequence[NodeProto], failing_indices: Sequence[int]) -> list[NodeLine]:
    """Return lines for the nodes at `failing_indices`, and for their producers and consumers."""
    failing_nodes = [ordered_nodes[index] for index in failing_indices[:40]]
    consumed_names, produced_names = (
        set(traversal.get_external_names(failing_nodes)),
        set(traversal.get_produced_names(failing_nodes)),
    )
    other_nodes = [node for index, node in enumerate(ordered_nodes) if index not in failing_indices]
    parts: Mapping[str, list[NodeProto]] = {
        "before": [node for node in other_nodes if consumed_names.intersection(node.output)][:_MAX_NEIGHBORS],
        "fault": failing_nodes,
        "after": [node for node in other_nodes if produced_names.intersection(traversal.get_consumed_names(node))][
            :_MAX_NEIGHBORS
        ],
    }
    return [
        NodeLine(part, _format_label(node), escape_surrogates(format_node(node))[:400])
        for part, nodes in parts.items()
        for node in nodes
    ]

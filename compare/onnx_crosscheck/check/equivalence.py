"""Whether two results show the same failure: on two models, or on two runtimes."""

from collections.abc import Sequence

from onnx import GraphProto

from onnx_cases.case import ExpectedOutput
from onnx_cases.graph import traversal
from onnx_cases.parsing import escape_surrogates
from onnx_crosscheck import system
from onnx_crosscheck.check import accuracy
from onnx_crosscheck.check.verdict import VerdictResult
from onnx_crosscheck.results.rows import Signature
from onnx_crosscheck.results.signatures import compute_signature
from onnx_crosscheck.runtimes.arrays import to_array


def compute_failure_signature(result: VerdictResult, graphs: Sequence[GraphProto], source: str = "") -> Signature:
    """Return the signature of an error or a crash on one of `graphs`, from the test `source`."""
    process_exit, subgraphs = (
        result.job_result.process_exit,
        [nested_graph for graph in graphs for nested_graph in traversal.iter_graphs(graph)],
    )
    nodes = [node for subgraph in subgraphs for node in subgraph.node]
    names = {node.name for node in nodes}.union(*map(traversal.get_defined_names, subgraphs))
    return compute_signature(
        escape_surrogates(process_exit.last_line if process_exit else result.job_result.detail),
        system.get_exit_name(process_exit.status) if process_exit else "",
        source,
        # A name that is not UTF-8 is read as bytes.
        list(map(str, names)),
        {node.op_type for node in nodes},
    )


def is_same_failure(first: VerdictResult, second: VerdictResult, *graphs: GraphProto) -> bool:
    """Return whether `first` and `second`, results on subgraphs of `graphs`, may be one bug."""
    if (first.verdict, bool(first.differences)) != (second.verdict, bool(second.differences)):
        return False
    if first.verdict not in ("error", "crash"):
        return True
    a, b = (compute_failure_signature(result, graphs) for result in (first, second))
    return (a.process_exit, a.cause) == (b.process_exit, b.cause)


def have_same_outputs(expected: Sequence[ExpectedOutput], first: VerdictResult, second: VerdictResult) -> bool:
    """Return whether `first` and `second` have equal outputs, or equal errors from `expected`."""
    first_outputs, second_outputs = first.job_result.outputs, second.job_result.outputs
    if not first_outputs or not len(first_outputs) == len(second_outputs) == len(expected):
        return False
    if first.job_result.input_set != second.job_result.input_set:
        return False
    is_comparable = expected[0].values is not None and first.verdict == second.verdict != "error"
    return all(
        first_tensor == second_tensor
        or (
            is_comparable
            and first_tensor[:2] == second_tensor[:2]
            and (
                accuracy.have_same_errors(output, to_array(first_tensor), to_array(second_tensor))
                or not any(accuracy.compare_output(output, to_array(x)) for x in (first_tensor, second_tensor))
            )
        )
        for output, first_tensor, second_tensor in zip(expected, first_outputs, second_outputs, strict=True)
    )

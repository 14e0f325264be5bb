"""Nodes that the oracle cannot compute, compared between independent runtimes."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from onnx_cases.case import Case, ExpectedOutput
from onnx_cases.dtypes import Array, hash_arrays
from onnx_cases.model_analysis.error_propagation import CONFIRMATION_RUNS, SCREENING_RUNS, ErrorPropagation
from onnx_cases.model_analysis.indexed_model import SubgraphView
from onnx_cases.model_analysis.node_evaluation import NodeKey, get_node_key
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_crosscheck.check import verdict
from onnx_crosscheck.check.blame import Evidence
from onnx_crosscheck.check.model.coverage import is_informative
from onnx_crosscheck.check.model.monitor import Monitor
from onnx_crosscheck.check.model.subgraph_failure import SubgraphFailure, make_subgraph_case
from onnx_crosscheck.check.verdict import VerdictResult
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.arrays import to_array

COMPARISON_RUNTIMES = spec.parse_spec("ort-cpu"), spec.parse_spec("reference")
"""These runtimes vote even if the user did not request them."""


def are_independent(first: Monitor, second: Monitor) -> bool:
    """Return whether the runtimes of `first` and `second` are different implementations."""
    return first.runtime.implementation_key != second.runtime.implementation_key


def _get_arrays(result: VerdictResult, subgraph: SubgraphView) -> list[Array] | None:
    if result.verdict != "pass" or len(result.job_result.outputs) != len(subgraph.outputs):
        return None
    return list(map(to_array, result.job_result.outputs))


def _make_case(subgraph: SubgraphView, templates: Sequence[Array]) -> Case:
    """Return a case whose outputs are declared with the types and ranks of `templates`."""
    pairs = zip(subgraph.outputs, templates, strict=True)
    return make_subgraph_case(subgraph, [ExpectedOutput(name, y.dtype, y.shape, None) for name, y in pairs])


def _run_subgraph(monitor: Monitor, subgraph: SubgraphView, templates: Sequence[Array]) -> list[Array] | None:
    return _get_arrays(monitor.run(_make_case(subgraph, templates), subgraph), subgraph)


class _Vote:
    """The outputs of several runtimes for one node on the same operands."""

    def __init__(self, subgraph: SubgraphView, results: Mapping[Monitor, VerdictResult]) -> None:
        self._subgraph, self._results = subgraph, results
        self.outputs = {
            monitor: arrays
            for monitor, result in results.items()
            if (arrays := _get_arrays(result, subgraph)) is not None
        }
        self._get_expected = functools.cache(self._compute_expected)
        self._outputs_agree = functools.cache(self._compare_outputs)

    def _compute_expected(self, source: Monitor, run_count: int) -> list[ExpectedOutput]:
        """Return the outputs of `source`, with tolerances from `run_count` simulated runs."""
        checksum = hash_arrays(self._subgraph.values)

        def run_on_source(subgraph: SubgraphView) -> list[Array] | None:
            source_outputs = self.outputs[source]
            return (
                source_outputs
                if hash_arrays(subgraph.values) == checksum
                else _run_subgraph(source, subgraph, source_outputs)
            )

        worst_case_ops = [self._subgraph.nodes[0].op_type] if run_count == CONFIRMATION_RUNS else []
        outputs = ErrorPropagation(self._subgraph, run_count, worst_case_ops, run_on_source).measure().expected
        return [dataclasses.replace(output, source=source.runtime.label) for output in outputs]

    def _compare_outputs(self, monitor: Monitor, source: Monitor) -> bool | None:
        """Return whether `monitor` and `source` agree. None if the tolerance is uninformative."""
        job_result = self._results[monitor].job_result
        if list(job_result.outputs) == list(self._results[source].job_result.outputs):
            return True
        for run_count in SCREENING_RUNS, CONFIRMATION_RUNS:
            if verdict.compute_verdict(outputs := self._get_expected(source, run_count), job_result).verdict == "pass":
                return any(map(is_informative, outputs)) or None
        return False

    def count_votes(self, source: Monitor) -> int:
        """Return how many independent implementations produce the outputs of `source`."""
        return len({m.runtime.implementation_key for m in self.outputs if self._outputs_agree(m, source) is not False})

    def find_supporters(self, monitor: Monitor) -> list[Monitor]:
        return [m for m in self.outputs if are_independent(m, monitor) and self._outputs_agree(monitor, m)]

    def find_disagreement(self, monitor: Monitor) -> SubgraphFailure | None:
        """Return the mismatch of `monitor`, unless a majority produces its outputs."""
        unoptimized = monitor.runtime.unoptimized
        dissenters = [
            other
            for other in self.outputs
            if are_independent(other, monitor) or (unoptimized and other.runtime.process_key == unoptimized.process_key)
            if self._outputs_agree(monitor, other) is False
        ]
        if not dissenters:
            return None
        dissenter = max(dissenters, key=self.count_votes)
        vote_margin = self.count_votes(dissenter) - self.count_votes(monitor)
        if vote_margin < 0:
            return None
        differs_from_unoptimized = not all(are_independent(other, monitor) for other in dissenters)
        vote = Evidence("mismatch", passes_unoptimized=differs_from_unoptimized, another_passes=vote_margin > 0)
        case = make_subgraph_case(self._subgraph, self._get_expected(dissenter, CONFIRMATION_RUNS))
        result = monitor.confirm_result(case, self._results[monitor], self._subgraph)
        result.detail = f"against {dissenter.runtime.label}, {result.detail}"
        return None if result.verdict == "pass" else SubgraphFailure(case, result, self._subgraph, vote)


class CrossCheck:
    """Supplies the interpreter with the outputs of the nodes that it cannot compute.

    After `start_set`, the first call for each node runs it on every runtime. The outputs are those
    of the majority, and later calls for that node use the same runtime.
    """

    def __init__(self, tested: Sequence[Monitor] = (), comparison: Sequence[Monitor] = ()) -> None:
        """`comparison` takes precedence in a tie, and may include monitors from `tested`."""
        self._tested, self._comparison = tested, comparison
        self._is_voting, self._is_synthesized = False, True
        self._voted_outputs: dict[NodeKey, tuple[bytes, list[Array] | None]] = {}
        self.sources: dict[NodeKey, Monitor] = {}
        self.supporters: dict[Monitor, dict[NodeKey, list[Monitor]]] = defaultdict(dict)
        """For each runtime and node, the independent runtimes that agree with it."""
        self.disagreements: dict[Monitor, SubgraphFailure] = {}

    @property
    def monitors(self) -> list[Monitor]:
        return list(dict.fromkeys([*self._comparison, *self._tested]))

    def exclude_runtime(self, monitor: Monitor) -> None:
        """Stop testing a runtime, since it reports the model as unsupported."""
        self._tested = [other for other in self._tested if other is not monitor]

    def start_set(self, is_synthesized: bool) -> None:
        """With `is_synthesized`, operands that every runtime rejects are treated as invalid."""
        self._is_voting, self._is_synthesized, self._voted_outputs = True, is_synthesized, {}

    def __call__(self, subgraph: SubgraphView) -> list[Array] | None:
        key = get_node_key(subgraph.nodes[0])
        checksum = hash_arrays(subgraph.values)
        if key not in self._voted_outputs:
            outputs = self._run_on_all_runtimes(subgraph, key)
            if self._is_voting:
                self._voted_outputs[key] = checksum, outputs
            return outputs
        voted_checksum, outputs = self._voted_outputs[key]
        if outputs is None or checksum == voted_checksum:
            return outputs
        return _run_subgraph(self.sources[key], subgraph, outputs)

    def _run_first_available(self, subgraph: SubgraphView) -> tuple[Monitor, VerdictResult] | None:
        """Return the first monitor that runs `subgraph` successfully, and its result.

        Raises UndefinedBehaviorError if every runtime rejects synthesized operands. `reference` is
        skipped: it needs output types, which are not known yet, and it does not validate operands.
        """
        case, errors = make_subgraph_case(subgraph, []), []
        for monitor in self.monitors:
            if not monitor.fatal_failure and monitor.runtime.name != "reference":
                result = monitor.run(case, subgraph)
                if _get_arrays(result, subgraph) is not None:
                    return monitor, result
                errors += [result.detail] * (result.verdict == "error")
        if errors and self._is_synthesized:
            raise UndefinedBehaviorError(f"no runtime accepts its operands: {errors[0]}")
        return None

    def _run_on_all_runtimes(self, subgraph: SubgraphView, key: NodeKey) -> list[Array] | None:
        if not (first_run := self._run_first_available(subgraph)):
            return None
        results, arrays = dict([first_run]), _get_arrays(first_run[1], subgraph)
        if not (self._is_voting and arrays):
            return arrays
        case = _make_case(subgraph, arrays)
        for monitor in self.monitors:
            if not (monitor in results or monitor.fatal_failure):
                results[monitor] = result = monitor.run(case, subgraph)
                if result.verdict == "error":
                    monitor.errors.append(SubgraphFailure(case, result, subgraph))
        vote = _Vote(subgraph, results)
        for monitor in self._tested:
            if monitor not in vote.outputs or monitor in self.disagreements:
                continue
            if failure := vote.find_disagreement(monitor):
                self.disagreements[monitor] = failure
            elif supporters := vote.find_supporters(monitor):
                self.supporters[monitor][key] = supporters
        self.sources[key] = max(vote.outputs, key=vote.count_votes)
        return vote.outputs[self.sources[key]]

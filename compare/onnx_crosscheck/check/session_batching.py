"""Batching of single-node tests into one session, which reduces the cost of each to a third.

A model is batched only after the runtime has run one with the same key in isolation, so that load
errors and notes come from an unmodified model. A case that fails in a shared session is rerun in
isolation, and is `flaky` if it then passes.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx

from onnx_crosscheck.check.case_execution import CaseExecution
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.process.runtime_process import ProcessHandle
from onnx_crosscheck.runtimes.adapter import Job
from onnx_crosscheck.runtimes.graph_summary import GraphSummary

# A larger batch would save little, and one failing model fails the session for all.
_MAX_BATCH_SIZE = 24
# With four or more nodes a runtime may reuse buffers, and batching would change that reuse.
_MAX_NODE_COUNT = 3
_EMPTY_SUMMARY = GraphSummary([], set(), [], [], [], [], set())


class _KernelKey(NamedTuple):
    """The properties of a model that determine its kernels."""

    versions: tuple[int, int]
    types: tuple[int, ...]
    nodes: tuple[str | int, ...]
    """Each operator, and after a Cast its type."""
    has_inputs: bool


class _BatchMember(NamedTuple):
    execution: CaseExecution
    graph: onnx.GraphProto
    key: _KernelKey


def _make_member(execution: CaseExecution) -> _BatchMember | None:
    """Return None unless the model is one valid node and a few helpers, without subgraphs."""
    # Generated cases rarely share a key, so batching would not speed them up.
    if execution.case.suite in ("ops", "graphs", "contrib", "ml") or not execution.node_under_test:
        return None
    # A shared session has neither the threads nor the memory plan that the case requests.
    if execution.case.is_production:
        return None
    model, opset, types, _ = execution.node_under_test
    graph = model.graph
    has_extra_fields = model.functions or graph.value_info or graph.sparse_initializer
    if has_extra_fields or len(graph.node) > _MAX_NODE_COUNT or len(model.opset_import) > 1:
        return None
    nodes: list[str | int] = []
    for node in graph.node[:]:
        nodes.append(node.op_type)
        for attribute in node.attribute[:]:
            if attribute.HasField("g"):
                return None
            if attribute.name == "to":
                nodes.append(attribute.i)
    versions = model.ir_version, opset
    key = _KernelKey(versions, tuple(types.values()), tuple(nodes), bool(execution.case.inputs))
    return _BatchMember(execution, graph, key)


def _merge_models(batch: Sequence[_BatchMember]) -> Job:
    """Return one job that merges the models of `batch`, with a prefix on each name."""
    ir_version, opset = batch[0].key.versions
    model, inputs = onnx.ModelProto(ir_version=ir_version), {}
    model.opset_import.add(version=opset)
    for index, (execution, original, _) in enumerate(batch):
        # Copy the graph, since another runtime may put it in a different batch.
        (graph := onnx.GraphProto()).CopyFrom(original)
        prefix, nodes = f"{index}/", graph.node[:]
        named_protos: list[Any] = [*graph.input[:], *graph.output[:], *graph.initializer[:], *nodes]
        for value in named_protos:
            value.name = value.name and prefix + value.name
        for node in nodes:
            for names in node.input, node.output:
                names[:] = [name and prefix + name for name in names[:]]
        model.graph.MergeFrom(graph)
        for name, tensor in execution.job.inputs.items():
            inputs[prefix + name] = tensor
    case_ids = tuple(member.execution.case.id for member in batch)
    return Job(model.SerializeToString(), inputs, outline=_EMPTY_SUMMARY, derived_from=case_ids)


class SessionBatcher:
    """Sets the first job results of executions, on one stateless `process` called `name`."""

    def __init__(self, name: str, process: ProcessHandle) -> None:
        self._name, self._process = name, process
        self._isolated_results: dict[_KernelKey, JobResult | None] = {}
        """By key, the result in isolation without outputs. None after a failure with that key."""

    def run(self, executions: Sequence[CaseExecution]) -> None:
        """Run those of `executions` that can be batched, and set their `first_job_results`."""
        representatives: dict[_KernelKey, _BatchMember] = {}
        members = []
        for member in filter(None, map(_make_member, executions)):
            if member.key in self._isolated_results or member.key in representatives:
                members.append(member)
            else:
                representatives[member.key] = member
        self._run_isolated(list(representatives.values()))
        self._run_batched([member for member in members if self._isolated_results.get(member.key)])

    def _run_jobs(self, jobs: Sequence[Job]) -> list[JobResult]:
        job_results: list[JobResult] = []
        while len(job_results) < len(jobs):
            job_results += self._process.run_batch(jobs[len(job_results) :])
        return job_results

    def _run_isolated(self, members: Sequence[_BatchMember]) -> list[JobResult]:
        job_results = self._run_jobs([member.execution.job for member in members])
        for (execution, _, key), job_result in zip(members, job_results, strict=True):
            execution.first_job_results[self._name] = job_result
            if job_result.status == "ok":
                self._isolated_results.setdefault(key, job_result._replace(outputs=()))
            else:
                self._isolated_results[key] = None
        return job_results

    def _run_batched(self, members: Sequence[_BatchMember]) -> None:
        by_versions = defaultdict(list)
        for member in members:
            by_versions[member.key.versions].append(member)
        batches = [
            compatible[start : start + _MAX_BATCH_SIZE]
            for compatible in by_versions.values()
            for start in range(0, len(compatible), _MAX_BATCH_SIZE)
        ]
        failed_batches = []
        for batch, job_result in zip(batches, self._run_jobs([*map(_merge_models, batches)]), strict=True):
            job_result = job_result._replace(shared_with=[member.execution.case.id for member in batch])
            if job_result.status == "ok":
                self._split_outputs(batch, job_result)
            else:
                failed_batches.append((batch, job_result))
        for batch, job_result in failed_batches:
            self._attribute_failure(batch, job_result)

    def _attribute_failure(self, batch: Sequence[_BatchMember], failure: JobResult) -> None:
        """Run each member in isolation.

        If none repeats `failure`, assign it to the first successful one.
        """
        statuses = [job_result.status for job_result in self._run_isolated(batch)]
        if failure.status not in ("unsupported", *statuses) and "ok" in statuses:
            batch[statuses.index("ok")].execution.first_job_results[self._name] = failure

    def _split_outputs(self, batch: Sequence[_BatchMember], job_result: JobResult) -> None:
        end = 0
        for member in batch:
            start, end = end, end + len(member.graph.output)
            isolated_result = self._isolated_results[member.key]
            assert isolated_result
            # The last member takes any surplus outputs, which make it a mismatch.
            outputs = job_result.outputs[start : None if member is batch[-1] else end]
            member.execution.first_job_results[self._name] = job_result._replace(
                outputs=outputs, providers=isolated_result.providers, notes=isolated_result.notes
            )

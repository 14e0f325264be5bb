"""Partitioning of a model into segments whose rounding errors are too small to mask a bug."""

from collections.abc import Collection
from dataclasses import replace

from onnx_cases.case import ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.graph import traversal
from onnx_cases.model_analysis import op_categories
from onnx_cases.model_analysis.error_bounds import compute_drift
from onnx_cases.model_analysis.error_propagation import (
    SCREENING_RUNS,
    ErrorPropagation,
    PerturbedValues,
    PropagationResult,
    RunResults,
    SegmentBoundaries,
    is_discontinuous,
)
from onnx_cases.model_analysis.indexed_model import SubgraphView
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation, Operands, RuntimeFallback
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.values import Value, select_arrays


class SegmentedErrorPropagation(ErrorPropagation):
    """Makes a tensor a graph output when its accumulated rounding error is too large.

    Downstream nodes restart from the oracle's value, as they do after an unchecked node, which is
    removed. Passing the `boundaries` of an earlier measurement reproduces its model.
    """

    def __init__(
        self,
        subgraph: SubgraphView,
        run_count: int = SCREENING_RUNS,
        worst_case_ops: Collection[str] = (),
        fallback: RuntimeFallback | None = None,
        boundaries: SegmentBoundaries | None = None,
    ) -> None:
        super().__init__(subgraph, run_count, worst_case_ops, fallback)
        self._fixed_boundaries = boundaries
        self._boundaries: SegmentBoundaries = {}
        self._injected_values: dict[str, Array] = {}
        self._exposed_outputs: dict[str, ExpectedOutput] = {}
        self._new_names: dict[str, str] = {}

    def _make_result(self, values: dict[str, Array]) -> PropagationResult:
        outputs = dict(self._exposed_outputs)
        for name in values:
            if name not in self._injected_values and name not in outputs:
                outputs[name] = self._make_expected_output(name)
        input_values = self._subgraph.values | self._injected_values
        subgraph = replace(self._subgraph, nodes=self._nodes, outputs=[*outputs], values=input_values)
        return PropagationResult(
            subgraph, [*outputs.values()], self._is_fully_checked, values, self._boundaries,
            is_segmented=bool(self._boundaries) or not self._is_fully_checked,
        )  # fmt: skip

    def _is_sampled(self, step: NodeEvaluation, perturbed: PerturbedValues) -> bool:
        """Unless boundaries are fixed, a segment ends before a quantised value's interval grows."""
        return self._fixed_boundaries is not None and super()._is_sampled(step, perturbed)

    def _propagate(self, step: NodeEvaluation) -> None:
        if step.unchecked_reason:
            self._omit_node(step)
            return
        node, runs = step.node, self._simulate_node(step)
        if names := self._choose_boundary(step, runs):
            self._boundaries[step.key] = names
            for name in names:
                self._split_at_tensor(name, step.operands[name])
            runs = self._simulate_node(step)
        self._store_runs(step, runs)
        if not self._new_names.keys().isdisjoint(step.operands):
            traversal.rename_values([node := traversal.copy_node(node)], self._new_names)
        self._nodes.append(node)

    def _choose_boundary(self, step: NodeEvaluation, runs: RunResults) -> list[str]:
        if self._fixed_boundaries is not None:
            return self._fixed_boundaries.get(step.key, [])
        perturbed = {name: x for name, x in step.operands.items() if name in self._perturbed}
        if not (perturbed and _needs_boundary(step, runs, perturbed)):
            return []
        return [name for name, value in perturbed.items() if isinstance(value, IntervalTensor)]

    def _expose_as_output(self, name: str, value: Value) -> None:
        is_produced = any(name in node.output for node in reversed(self._nodes))
        if is_produced and name not in self._exposed_outputs and isinstance(value, IntervalTensor):
            self._exposed_outputs[name] = self._make_expected_output(name)

    def _omit_node(self, step: NodeEvaluation) -> None:
        for name, value in step.operands.items():
            self._expose_as_output(name, value)
        self._injected_values |= select_arrays(step.results_by_name)

    def _split_at_tensor(self, name: str, value: Value) -> None:
        assert isinstance(value, IntervalTensor)
        self._expose_as_output(name, value)
        self._new_names[name] = new_name = f"{name}/afresh"
        self._injected_values[new_name] = value.to_array()
        self._perturbed.pop(name, None)


def _needs_boundary(step: NodeEvaluation, runs: RunResults, perturbed: Operands) -> bool:
    """Return whether a new segment must start at `step`.

    Runtimes fuse the nodes between two quantised tensors, so segments start at those tensors.
    """
    op_type = step.node.op_type
    if op_type in op_categories.QUANTIZED_CONSUMERS:
        return True
    if max(map(compute_drift, step.results, runs[0], strict=False), default=0) > 1:
        return True
    is_step_function = is_discontinuous(step) and op_type not in ("Cast", "QuantizeLinear")
    if is_step_function and any(isinstance(value, FloatInterval) for value in perturbed.values()):
        return any(y is not nominal for y, nominal in zip(runs[0], step.results, strict=True))
    return False

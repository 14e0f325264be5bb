"""Search for valid inputs that exercise a model, by evaluating candidates with the oracle."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.case import Case, InputRole, SynthesisResult
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.graph import traversal
from onnx_cases.model_analysis.indexed_model import IndexedModel
from onnx_cases.model_analysis.inputs import values
from onnx_cases.model_analysis.inputs.decoder import find_decoder
from onnx_cases.model_analysis.inputs.dimensions import Dimensions, Sizes
from onnx_cases.model_analysis.inputs.role_inference import RoleInference
from onnx_cases.model_analysis.inputs.values import ORDINARY, STRESS_DISTRIBUTIONS
from onnx_cases.model_analysis.interpreter import InvalidInputsError, NodeSizeLimitError, StepInterpreter
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation, RuntimeFallback
from onnx_cases.oracle.errors import OracleTimeoutError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.values import Value

Inputs = dict[str, Array]
# A search ends after this many attempts or computed elements, which take about half a minute.
_MAX_ATTEMPTS = 200
_MAX_COST = 3e9
_MAX_ELEMENTS = 1 << 22
# Small inputs cover little of a distribution, so they are sampled several times.
_SMALL_INPUT_ELEMENTS, _SMALL_INPUT_SAMPLES = 64, 3


class InputPlan(NamedTuple):
    """The sizes of the dynamic dimensions, and the value distribution of each input."""

    sizes: Sizes
    distributions: dict[str, str]


class _Attempt(NamedTuple):
    plan: InputPlan
    score: tuple[float, ...]
    """The fraction of nodes that ran, then measures of output quality. The maximum of each is 1."""
    error: InvalidInputsError | None
    cost: int
    needs_runtime: bool
    """The oracle needs a runtime to compute the model's outputs."""
    timeout_message: str = ""


class InputSynthesizer:
    """Synthesizes the inputs that are not in `supplied`, deterministically for a given `seed`."""

    def __init__(self, indexed_model: IndexedModel, supplied: Inputs, dims: Mapping[str, int], seed: int) -> None:
        self.indexed_model, self._supplied, self._dims, self._seed = (indexed_model, supplied, dict(dims), seed)
        self._types: dict[str, DType] = {}
        for name, value in indexed_model.inputs.items():
            if not value.type.tensor_type.elem_type:
                raise UnconvertibleError(f"the input {name!r} is not a tensor")
            if name not in supplied:
                self._types[name] = dtypes.from_onnx(value.type.tensor_type.elem_type)
        self._dimensions = Dimensions(indexed_model.inputs.values(), supplied, dims)
        role_inference = RoleInference(indexed_model)
        self._roles = {name: role_inference.infer_role(name) for name in self._types}
        self._decoder = find_decoder(indexed_model) if self._types else None
        for name in self._types.keys() & (self._decoder.controls if self._decoder else ()):
            # These are computed from the other inputs, so they have no distribution.
            del self._types[name]
            self._roles[name] = self._roles[name]._replace(kind="length")

    def search_inputs(
        self, fallback: RuntimeFallback | None = None, start: InputPlan | None = None
    ) -> tuple[Inputs, SynthesisResult]:
        """Return the best inputs that a search from the plan `start` finds, and their record.

        `fallback` supplies the outputs of the nodes that the oracle lacks. Raises
        UnconvertibleError if no candidate is valid.
        """
        dimensions = self._dimensions
        initial_sizes = (
            self._decoder.choose_initial_sizes(dimensions) if self._decoder else dimensions.get_initial_sizes()
        )
        start = start or InputPlan(initial_sizes, dict.fromkeys(self._types, ORDINARY))
        best = self._evaluate_plan(start, fallback)
        tried_plans, cost, candidates = [best.plan], best.cost, self._generate_candidates(best)
        while min(best.score) < 1 and len(tried_plans) < _MAX_ATTEMPTS and cost < _MAX_COST:
            if not (plan := next((plan for plan in candidates if plan not in tried_plans), None)):
                break
            attempt = self._evaluate_plan(plan, fallback)
            tried_plans, cost = [*tried_plans, plan], cost + attempt.cost
            if attempt.score > best.score:
                best, candidates = attempt, self._generate_candidates(attempt)
        if isinstance(best.error, NodeSizeLimitError) and self.indexed_model.constants.issuperset(
            best.error.step.operands
        ):
            raise InvalidTestError(f"{self.indexed_model.path}: {best.error}")
        if best.error:
            if self.indexed_model.checker_error:
                reason = self.indexed_model.checker_error
                raise InvalidTestError(f"{self.indexed_model.path}: ONNX's checker rejects the model: {reason}")
            hint = "".join(f", or sizes with --dim {dim}=N" for dim in self._dimensions.dynamic_names[:1])
            raise UnconvertibleError(
                f"no valid inputs could be synthesized ({best.error}); supply some with --inputs FILE.npz{hint}"
            )
        (sizes, distributions), inputs = best.plan, self.sample_inputs(best.plan)
        return inputs, SynthesisResult(
            self._seed, self._dims, sizes, self._dimensions.get_max_length(sizes), self._resolve_roles(sizes),
            distributions, dtypes.hash_arrays(inputs), best.cost, best.needs_runtime,
            best.timeout_message,
        )  # fmt: skip

    def _resolve_roles(self, sizes: Sizes) -> dict[str, InputRole]:
        """Return the roles, with the range that each index into a dynamic dimension has at `sizes`."""
        names = [name for name, role in self._roles.items() if role.kind == "index" and not role.index_count]
        if not names:
            return self._roles
        shapes = {name: self._dimensions.get_shape(name, sizes) for name in self._types}
        shapes |= {name: array.shape for name, array in self._supplied.items()}
        role_inference = RoleInference(self.indexed_model, shapes)
        return self._roles | {name: role_inference.infer_role(name) for name in names}

    def sample_inputs(self, plan: InputPlan) -> Inputs:
        """Return the inputs for `plan`, without validating them."""
        roles = self._resolve_roles(plan.sizes)
        inputs, max_length = dict(self._supplied), self._dimensions.get_max_length(plan.sizes)
        for name, distribution in plan.distributions.items():
            dtype, shape = self._types[name], self._dimensions.get_shape(name, plan.sizes)
            self.indexed_model.limits.check_tensor(shape, dtype.itemsize, f"the input {name!r}")
            rng = values.make_rng(self._seed, 0, name, distribution)
            inputs[name] = values.sample_input(roles[name], dtype, shape, distribution, rng, max_length)
        if self._decoder:
            inputs = self._decoder.add_control_inputs(inputs, self._seed)
        return {name: inputs[name] for name in self.indexed_model.inputs}

    def _evaluate_plan(self, plan: InputPlan, fallback: RuntimeFallback | None) -> _Attempt:
        subgraph = self.indexed_model.make_full_view(self.sample_inputs(plan))
        interpreter, has_unspecified = StepInterpreter(subgraph, fallback), False
        try:
            with np.errstate(all="ignore"):
                for step in interpreter:
                    has_unspecified |= step.has_unspecified_elements
        except InvalidInputsError as invalid_inputs:
            return _Attempt(
                plan, (interpreter.completed_count / len(subgraph.nodes),), invalid_inputs, interpreter.cost, False
            )
        except OracleTimeoutError as error:
            # This ranks above invalid inputs and below a completed attempt, and ends the search.
            return _Attempt(plan, (1, 0), None, int(_MAX_COST), False, str(error))
        outputs = [interpreter.get_value(name) for name in subgraph.outputs]
        finite_fraction, varying_fraction = np.mean([_score_output(value) for value in outputs], 0)
        needs_runtime = not fallback and not all(isinstance(value, IntervalTensor) for value in outputs)
        score = 1, float(finite_fraction), float(not has_unspecified), float(varying_fraction > 0)
        return _Attempt(plan, score, None, interpreter.cost, needs_runtime)

    def _generate_candidates(self, best: _Attempt) -> Iterator[InputPlan]:
        sizes, distributions = best.plan
        names = list(self._types)
        if best.error:
            step = best.error.step
            upstream_nodes = traversal.prune_dead_nodes(self.indexed_model.nodes, step.operands)
            upstream_names = {*traversal.get_external_names(upstream_nodes), *step.operands}
            names = [name for name in names if name in upstream_names]
        integer_names = [name for name in names if not dtypes.is_float(self._types[name])]
        float_names = [name for name in names if name not in integer_names]
        is_shape_error = best.error and not best.error.is_illegal_value
        operand_shapes = _get_operand_shapes(best.error.step) if best.error else []
        alternative_sizes = filter(
            self._is_within_size_limit, self._dimensions.generate_alternatives(sizes, operand_shapes)
        )
        resized_plans = (InputPlan(new_sizes, distributions) for new_sizes in alternative_sizes)
        yield from resized_plans if is_shape_error else ()
        groups = [float_names, integer_names, *([name] for name in names if len(names) > 1)]
        for group in filter(None, groups):
            first_name = group[0]
            for distribution in values.get_alternative_distributions(self._roles[first_name], self._types[first_name]):
                accepting_names = [name for name in group if self._accepts_distribution(name, distribution, len(group))]
                yield InputPlan(sizes, distributions | dict.fromkeys(accepting_names, distribution))
        yield from resized_plans

    def _is_within_size_limit(self, sizes: Sizes) -> bool:
        shapes = (self._dimensions.get_shape(name, sizes) for name in self._types)
        return sum(map(math.prod, shapes)) <= _MAX_ELEMENTS

    def _accepts_distribution(self, name: str, distribution: str, group_size: int) -> bool:
        role = self._roles[name]
        has_fixed_range = role.kind in ("mask", "length") or (role.kind == "index" and role.index_count > 0)
        return distribution in values.get_alternative_distributions(role, self._types[name]) and not (
            has_fixed_range and group_size > 1
        )


def get_synthesis(case: Case) -> SynthesisResult | None:
    """Return the record of `case.inputs`, unless a caller has changed them since."""
    is_current = case.synthesis and case.synthesis.digest == dtypes.hash_arrays(case.inputs)
    return case.synthesis if is_current else None


def resume_search(
    indexed_model: IndexedModel, first_inputs: Inputs, synthesis: SynthesisResult, fallback: RuntimeFallback
) -> tuple[Inputs, SynthesisResult]:
    """Resume the search that produced `first_inputs`, with `fallback` for opaque nodes."""
    supplied = {name: array for name, array in first_inputs.items() if name not in synthesis.roles}
    synthesizer = InputSynthesizer(indexed_model, supplied, synthesis.dims, synthesis.seed)
    return synthesizer.search_inputs(fallback, InputPlan(synthesis.sizes, synthesis.distributions))


def generate_additional_inputs(first_inputs: Inputs, synthesis: SynthesisResult) -> Iterator[tuple[str, Inputs]]:
    """Yield (distribution, inputs) pairs shaped like `first_inputs`. The inputs may be invalid."""
    is_small = sum(array.size for array in first_inputs.values()) <= _SMALL_INPUT_ELEMENTS
    roles, max_length = synthesis.roles, synthesis.max_length
    for sample_index in range(1, 1 + (_SMALL_INPUT_SAMPLES if is_small else 1)):
        for distribution in (*STRESS_DISTRIBUTIONS, *[ORDINARY] * is_small):
            overrides = {
                n: distribution
                for n in roles
                if distribution in STRESS_DISTRIBUTIONS and values.accepts_distribution(roles[n], distribution)
            }
            if distribution in STRESS_DISTRIBUTIONS and not any(first_inputs[n].size for n in overrides):
                continue
            inputs = dict(first_inputs)
            for name, input_distribution in (synthesis.distributions | overrides).items():
                rng = values.make_rng(synthesis.seed, sample_index, name, input_distribution)
                dtype, shape = first_inputs[name].dtype, first_inputs[name].shape
                inputs[name] = values.sample_input(roles[name], dtype, shape, input_distribution, rng, max_length)
            yield distribution, inputs


def _score_output(value: Value) -> tuple[float, float]:
    """Return the fraction of finite elements in `value`, and 1 unless it is constant."""
    if not isinstance(value, IntervalTensor):
        return 1, 1
    array = value.value.reshape(-1)
    finite_fraction = np.isfinite(array).mean() if isinstance(value, FloatInterval) and array.size else array.size > 0
    return float(finite_fraction), float(array.size == 1 or bool((array != array[:1]).any()))


def _get_operand_shapes(step: NodeEvaluation) -> list[Shape]:
    """Return the shapes of the operands of `step`, and the values of any that may be shapes."""
    arrays = [value.value for value in step.operands.values() if isinstance(value, IntervalTensor)]
    shape_tensors = (x for x in arrays if x.dtype.kind == "i" and x.ndim == 1 and x.size <= 8)
    return [*(array.shape for array in arrays), *(tuple(array.tolist()) for array in shape_tensors)]

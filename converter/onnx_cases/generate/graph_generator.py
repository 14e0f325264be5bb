"""A generated graph. The oracle computes each node as it is added, so every value is known."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any, cast

import numpy as np
from onnx import GraphProto, shape_inference

from onnx_cases import dtypes
from onnx_cases.case import Case, ExpectedOutput, InputSet
from onnx_cases.dtypes import Array, DType
from onnx_cases.generate import values, wrapping
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import Condition, Sampler, SampleRejectedError, require
from onnx_cases.generate.values import Distribution
from onnx_cases.graph import maps, schemas, traversal
from onnx_cases.graph.builder import GraphBuilder, ModelState, strip_omitted_inputs
from onnx_cases.graph.schemas import Schema
from onnx_cases.graph.serialization import encode_attribute, make_tensor_type
from onnx_cases.oracle import values as oracle
from onnx_cases.oracle.evaluate import Scope
from onnx_cases.oracle.expected_outputs import make_expected_output
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.registry import FIRST_OPSET

_BRANCH_TYPES = {dtypes.FLOAT32, dtypes.FLOAT16, dtypes.INT32, dtypes.INT64, dtypes.UINT8}
# Constant folding rounds constants, and overflows on extreme values, so those are avoided.
_WEIGHT_DISTRIBUTIONS: dict[Distribution, Distribution] = {"wide": "ordinary", "special": "ties"}

type EdgeTransform = Callable[[str, int, Value], Value]
"""Maps a consumer's operator, an operand's index and the operand to a replacement of the same shape."""


class GraphGenerator(Sampler, GraphBuilder[Value]):
    """Builds a random graph, and evaluates each node with the oracle as it is added."""

    MAX_ELEMENTS = 400_000
    """The size limit of each tensor."""

    def __init__(
        self, random: Random, opset: int, distribution: Distribution, is_large: bool, allow_fusion: bool
    ) -> None:
        """`allow_fusion` means that the graph has several nodes under test, which may be fused."""
        Sampler.__init__(self, random, is_large)
        # The reserved empty name makes generated names count from 1.
        GraphBuilder.__init__(self, ModelState({"": FIRST_OPSET}, names={""}))
        self.opset, self.distribution = opset, distribution
        self.opsets = {"": opset}
        """By domain, the opset that selects the version of each operator."""
        self.scope = Scope(self.opsets, {}, True, allow_fusion, {})
        self._inputs: dict[str, Array] = {}
        self._data: dict[str, Array] = {}
        self._operators: dict[str, None] = {}
        self.dynamic_axis_count = self.pick(1, 1, 2, 8) if self.draw_bool(0.12) else 0
        """The number of leading axes of each input that are dynamic."""
        self.allow_unspecified = False
        """Set for an operator whose output values are always unspecified, such as a random one."""
        self.drawn_names: set[str] = set()
        """The tensors from `draw_tensor`."""
        self.input_sampler: Sampler = Sampler(random, is_large)
        """It draws the elements of those tensors that are inputs."""
        self.extend_case: Callable[[Case], None] | None = None
        """If set, it is called on the finished case, usually to append input sets. It may reject the sample."""
        self._edge_transform: EdgeTransform | None = None

    @contextlib.contextmanager
    def transform_edges(self, transform: EdgeTransform | None) -> Iterator[None]:
        """Within the context, apply `transform` to each tensor operand of the main graph's nodes under test."""
        previous_transform, self._edge_transform = self._edge_transform, transform
        try:
            yield
        finally:
            self._edge_transform = previous_transform

    def draw_tensor(
        self,
        dtype: DType,
        shape: Sequence[int],
        low: float | None = None,
        high: float | None = None,
        p_constant: float = 0.5,
        distribution: Distribution | None = None,
    ) -> Value:
        """Draw a tensor, by default mostly from the case's distribution. See `make_value`."""
        require(math.prod(shape) <= self.MAX_ELEMENTS)
        distribution = distribution or (
            self.distribution if self.draw_bool(0.7) else self.pick_from(values.WELL_CONDITIONED)
        )
        is_constant = self.draw_bool(p_constant)
        if self.scope.is_fusable and is_constant and dtypes.is_float(dtype):
            distribution = _WEIGHT_DISTRIBUTIONS.get(distribution, distribution) if dtype.itemsize > 2 else "ordinary"
        array = values.draw_array(
            self if is_constant else self.input_sampler, dtype, tuple(shape), distribution, low, high
        )
        value = self.make_value(array, p_constant=is_constant)
        self.drawn_names.add(value.name)
        return value

    def make_value(self, data: Any, dtype: DType | None = None, p_constant: float = 1) -> Value:
        """Return `data` as a constant with probability `p_constant`, otherwise as an input."""
        try:
            array, is_constant = np.asarray(data, dtype), self.draw_bool(p_constant)
        except OverflowError:
            raise SampleRejectedError from None
        name = self.generate_name("c" if is_constant else "x")
        return Value(name, array.dtype, oracle.make_interval(array), array, is_constant)

    def get_value(self, name: str) -> Value:
        """Return the input, constant or node output `name` of the main graph."""
        content = cast("oracle.Value", self.scope.values[name])
        data = self._data.get(name)
        is_constant = data is not None and name not in self._inputs
        return Value(name, _get_element_type(content, dtypes.FLOAT32), content, data, is_constant)

    def find_schema(self, qualified_name: str) -> Schema | None:
        """Return the schema of `qualified_name` in `opsets`, by default in its latest opset."""
        domain, op_type = schemas.split_name(qualified_name)
        if domain not in self.opsets:
            self.opsets[domain] = schemas.get_latest_opset(domain)
        return schemas.find_schema(domain, op_type, self.opsets[domain])

    def accepts_inputs(self, op_type: str, *inputs: Value | None) -> bool:
        """Whether `op_type` exists in this opset and accepts the types of `inputs`."""
        schema = self.find_schema(op_type)
        if not schema or schema.is_deprecated or len(inputs) < schema.min_input_count:
            return False
        if schema.inputs and not schema.type_choices[schema.inputs[0].type_variable]:
            # The operand is a map, which is held in a tensor of another type.
            return True
        return schemas.accepts_types(schema.inputs, [x.type_name if x else None for x in inputs])

    def add_helper(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        """Call `add_op` for a helper node, which is not under test."""
        was_helper, self.is_helper = self.is_helper, True
        try:
            return self.add_op(op_type, *inputs, **attributes)
        finally:
            self.is_helper = was_helper

    def add_op(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        """Add a node of `op_type` with one output, and return that output."""
        return self.add_multi_output_op(op_type, *inputs, **attributes)[0]

    def add_multi_output_op(
        self, op_type: str, *inputs: Value | None, outputs: int | Sequence[bool] = 1, **attributes: Any
    ) -> list[Value]:
        """Add a node and return its outputs. `outputs` is their count, or a mask of those used.

        `op_type` is a qualified name. Raises SampleRejectedError, and adds nothing, if the node is
        invalid for `inputs`.
        """
        scope, schema = self.scope, self.find_schema(op_type)
        operands = strip_omitted_inputs(inputs)
        if not (schema and self.accepts_inputs(op_type, *operands)):
            raise SampleRejectedError
        if (transform := self._edge_transform) and not self.is_helper:
            with self.transform_edges(None):
                operands = [transform(op_type, i, x) if x and x.is_tensor else x for i, x in enumerate(operands)]
        label = self.generate_name("")
        output_mask = [True] * outputs if isinstance(outputs, int) else outputs
        names = [self.generate_name("t") if is_requested else "" for is_requested in output_mask]
        node = self.make_node(schema, label, operands, names)
        for name, value in attributes.items():
            if value is not None:
                require(name in schema.attributes)
                node.attribute.append(encode_attribute(name, value, schema.attributes[name].type))
        results = scope.compute_node(node, [value.content if value else None for value in operands])
        is_illegal, scope.state.is_illegal = scope.state.is_illegal, False
        named_results = [(name, result) for name, result in zip(names, results, strict=False) if name]
        require(not is_illegal and all(_is_usable(result, self.MAX_ELEMENTS) for _, result in named_results))
        self.add_node(node, operands, schema.version)
        scope.values.update(named_results)
        if not self.is_helper:
            self._operators[schema.op_type] = None
        default_dtype = next((value.dtype for value in operands if value), dtypes.FLOAT32)
        return [Value(name, _get_element_type(result, default_dtype), result) for name, result in named_results]

    def add_data(self, value: Value, data: Array) -> None:
        """Define `value` as an initializer or as an input of the main graph, which holds `data`."""
        self.scope.values[value.name], self._data[value.name] = value.content, data
        if value.is_constant:
            super().add_data(value, data)
        else:
            # A vector may be a list of sizes or axes, whose length fixes a rank.
            dynamic_count = self.dynamic_axis_count * (value.rank > 1)
            sizes = (f"n{n}" if i < dynamic_count else n for i, n in enumerate(value.shape))
            declared = make_tensor_type(value.dtype, tuple(sizes))
            self.model.proto.graph.input.add(name=value.name, type=declared)
            self._inputs[value.name] = data

    def build_subgraph(
        self, examples: Sequence[Value], build: Callable[..., Sequence[Value]], with_sizes: bool = True
    ) -> GraphProto:
        """Return a subgraph with inputs typed like `examples`, which `build` maps to its outputs.

        Pass `with_sizes=False` if a shape changes between iterations.
        """
        outer_graph, self.graph = self.graph, GraphProto(name=self.generate_name("body"))
        try:
            inputs = [Value(self.generate_name("i"), v.dtype, v.content, is_optional=v.is_optional) for v in examples]
            for value in inputs:
                self.graph.input.add(name=value.name, type=value.make_type_proto(with_sizes))
                self.scope.values[value.name] = value.content
            with self.transform_edges(None):
                outputs = build(*inputs)
            for value in outputs:
                self.consume_value(value)
                self.graph.output.add(name=value.name, type=value.make_type_proto(with_sizes))
            return self.graph
        finally:
            self.graph = outer_graph

    def _unpack_tensors(self, value: Value) -> list[Value]:
        """Unpack `value` with helper nodes, since only tensors can be graph outputs."""
        if value.is_optional:
            has_element = self.add_helper("OptionalHasElement", value)
            if value.content is None:
                return [has_element]
            return [has_element, *self._unpack_tensors(self.add_helper("OptionalGetElement", value))]
        if not isinstance(value.content, list):
            return [value]
        indices = (self.make_value(i, dtypes.INT64) for i in range(min(len(value.content), 8)))
        return [
            self.add_helper("SequenceLength", value),
            *(self.add_helper("SequenceAt", value, index) for index in indices),
        ]

    def finalize_case(self, outputs: Sequence[Value], case: Case, min_opset: int = FIRST_OPSET) -> None:
        """Store the model for `outputs` in `case`, with the lowest valid opset and IR version."""
        case.input_sets = [InputSet({}, [])]
        require(all(value.data is None for value in outputs))
        for value in dict.fromkeys(tensor for v in outputs for tensor in self._unpack_tensors(v)):
            # A declared shape would reveal part of the expected output to the runtime.
            declared = self.graph.output.add(name=value.name, type=value.make_type_proto(with_sizes=False))
            case.outputs.append(make_expected_output(declared, value.content))
        self.model.opsets[""] = max(self.model.opsets[""], min_opset)
        proto = self.finalize_model()
        if schemas.ML_DOMAIN in self.model.opsets:
            maps.declare_map_types(proto.graph, self._inputs)
        if self.scope.is_fusable:
            self._prune_unused()
            self._wrap_graph(case.outputs)
        case.model, case.inputs = proto.SerializeToString(), self._inputs
        case.operators = list(self._operators)
        if self.scope.is_fusable:
            _require_valid(case.model)
        if self.extend_case:
            self.extend_case(case)

    def _prune_unused(self) -> None:
        """Remove dead nodes and values, since a pattern may build several and use only one."""
        graph = self.graph
        nodes = traversal.prune_dead_nodes(graph.node, [value.name for value in graph.output])
        consumed_names = {name for node in nodes for name in traversal.get_consumed_names(node)}
        _filter_by_name(graph.node, {node.name for node in nodes})
        _filter_by_name(graph.input, consumed_names)
        _filter_by_name(graph.initializer, consumed_names)
        self._inputs = {name: data for name, data in self._inputs.items() if name in consumed_names}
        subjects = (node for node in traversal.iter_nodes(graph) if node.name.startswith("subject."))
        self._operators = dict.fromkeys(node.op_type for node in subjects)

    def _wrap_graph(self, outputs: Sequence[ExpectedOutput]) -> None:
        proto, is_then_branch = self.model.proto, self.draw_bool()
        is_nested = Condition.NESTED_GRAPH in self.conditions
        if self.draw_bool(0.3 if is_nested else 0.03):
            wrapping.wrap_in_function(proto)
        elif self.draw_bool(1 if is_nested else 0.05) and all(output.dtype in _BRANCH_TYPES for output in outputs):
            self.consume_value(condition := self.make_value(is_then_branch, p_constant=0.5))
            wrapping.wrap_in_branch(proto, outputs, condition.name, is_then_branch)
            if self.draw_condition(Condition.NESTED_GRAPH, 0.5):
                wrapping.move_initializers_into_branch(proto, condition.name)


def _require_valid(model: bytes) -> None:
    """Reject `model` if shape inference fails, as it can where it contradicts the specification."""
    try:
        shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except shape_inference.InferenceError:
        raise SampleRejectedError from None


def _filter_by_name(items: Any, names: set[str]) -> None:
    for i in reversed([i for i, item in enumerate(items) if item.name not in names]):
        del items[i]


def _is_usable(result: oracle.Value, max_elements: int) -> bool:
    if isinstance(result, IntervalTensor):
        return result.value.size <= max_elements and result.rank <= 8
    return not isinstance(result, oracle.UnknownValue)


def _get_element_type(result: oracle.Value, default: DType) -> DType:
    first = result[0] if isinstance(result, list) and result else result
    return first.dtype if isinstance(first, IntervalTensor) else default

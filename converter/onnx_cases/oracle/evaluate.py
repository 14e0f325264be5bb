"""Evaluation of a model by the oracle, one node at a time."""

import contextlib
import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph import schemas, traversal
from onnx_cases.graph.serialization import decode_tensor
from onnx_cases.oracle import budget, long_sums, ops, registry
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError, UndeterminedValueError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import ILLEGAL, UNSTABLE, IntervalTensor
from onnx_cases.oracle.operand_shapes import check_operand_shapes
from onnx_cases.oracle.output_sizes import check_output_sizes
from onnx_cases.oracle.reduced_operands import reduce_products, widen_inputs
from onnx_cases.oracle.reduced_precision import get_reduced_precision
from onnx_cases.oracle.values import UnknownValue, Value, densify_tensor, make_interval
from onnx_cases.plugins import import_submodules

_MAX_DEPTH = 64


class EvaluationResult(NamedTuple):
    """The outputs of one evaluation of a model."""

    outputs: list[Value]
    is_illegal: bool
    """Some node received an operand that ONNX forbids, so any runtime behaviour is accepted."""


@np.errstate(all="ignore")
def evaluate_model(model: ModelProto, inputs: Mapping[str, Array], tracks_bounds: bool = True) -> EvaluationResult:
    """Compute the outputs of `model` on `inputs`: only values, and faster, unless `tracks_bounds`.

    Raises OracleUnsupportedError for an unsupported node, or past a limit of `budget.limit_oracle`.
    If a node's output shape is undefined, every value that depends on it is an UnknownValue;
    without `tracks_bounds`, UndefinedBehaviorError is raised instead.
    """
    scope = Scope.from_model(model, tracks_bounds)
    named_inputs = {name: make_interval(array, tracks_bounds=tracks_bounds) for name, array in inputs.items()}
    with budget.start_deadline():
        return EvaluationResult(scope.run_graph(model.graph, named_inputs), scope.state.is_illegal)


def compute_output_arrays(model: ModelProto, inputs: Mapping[str, Array]) -> list[Array]:
    """Return the outputs of `model` on `inputs` as arrays. Every output must be a tensor."""
    outputs = evaluate_model(model, inputs, tracks_bounds=False).outputs
    return [cast("IntervalTensor", output).to_array() for output in outputs]


@dataclass
class EvaluationState:
    """The state that all the scopes of one evaluation share."""

    is_illegal: bool = False
    inner_node_count: int = 0
    """The number of subgraph nodes that have been computed."""
    dequantized_names: set[str] = field(default_factory=set)


@dataclass
class Scope:
    """The values, opsets and local functions that are visible in one graph or function body."""

    opsets: Mapping[str, int]
    functions: Mapping[tuple[str, str, str], FunctionProto]
    tracks_bounds: bool
    is_fusable: bool
    values: MutableMapping[str, Value | TensorProto]
    """An initializer is converted to an interval only while a node uses it, to save memory."""
    state: EvaluationState = field(default_factory=EvaluationState)
    depth: int = 0
    analyzes_long_sums: bool = False
    """Whether `long_sums` applies, unless `is_fusable`."""

    @classmethod
    def from_model(cls, model: ModelProto, tracks_bounds: bool) -> Scope:
        """Create the top-level scope of `model`, with no values."""
        functions = {(f.domain, f.name, f.overload): f for f in model.functions[:]}
        nodes = traversal.iter_nodes(model.graph) if tracks_bounds else ()
        nodes_under_test = [n for n in nodes if n.op_type != "Constant" and not n.name.startswith("helper.")]
        is_fusable = len(nodes_under_test) > 1
        return cls(
            _parse_opsets(model.opset_import),
            functions,
            tracks_bounds,
            is_fusable,
            {},
            analyzes_long_sums=tracks_bounds,
        )

    def run(self, graph: GraphProto, inputs: Sequence[Value]) -> list[Value]:
        """Evaluate the subgraph `graph` on positional `inputs`, in a nested scope."""
        self.state.inner_node_count += len(graph.node)
        if len(inputs) > len(graph.input):
            raise UndefinedBehaviorError(f"a subgraph with {len(graph.input)} inputs received {len(inputs)}")
        named_inputs = {value_info.name: value for value_info, value in zip(graph.input, inputs, strict=False)}
        return self._make_child(values=ChainMap({}, self.values)).run_graph(graph, named_inputs)

    def run_graph(self, graph: GraphProto, inputs: Mapping[str, Value]) -> list[Value]:
        """Evaluate `graph` on named `inputs`, in this scope."""
        self.bind_inputs(graph, inputs)
        outputs = [value.name for value in graph.output[:]]
        for _ in self.iterate_nodes(graph.node[:], outputs):
            pass
        return list(map(self.get_value, outputs))

    def bind_inputs(self, graph: GraphProto, inputs: Mapping[str, Value]) -> None:
        """Add the initializers of `graph`, and `inputs`, to `values`."""
        for tensor in graph.initializer[:]:
            self.values[tensor.name] = tensor
        for sparse in graph.sparse_initializer[:]:
            self.values[sparse.values.name] = make_interval(densify_tensor(sparse), tracks_bounds=self.tracks_bounds)
        self.values.update(inputs)

    def iterate_nodes(self, nodes: Sequence[NodeProto], retained_names: Sequence[str]) -> Iterator[NodeProto]:
        """Compute and yield each of `nodes`, then release dead values except `retained_names`."""
        # Liveness analysis is worth its cost only in a large graph.
        is_large = len(nodes) > 16 and not self.depth
        last_use = (
            {name: i for i, n in enumerate(nodes) for name in traversal.get_consumed_names(n)} if is_large else {}
        )
        for name in retained_names:
            last_use.pop(name, None)
        for i, node in enumerate(nodes):
            inputs = [self.get_value(name) if name else None for name in node.input[:]]
            for name, value in zip(node.output[:], self.compute_node(node, inputs), strict=False):
                if name:
                    self.values[name] = value
            del inputs
            yield node
            for name in traversal.get_consumed_names(node) if is_large else ():
                if last_use.get(name) == i:
                    self.values.pop(name, None)

    def get_value(self, name: str) -> Value:
        """Return the value of `name`, decoding it if it is an initializer."""
        if name not in self.values:
            raise UndefinedBehaviorError(f"the value {name!r} is not defined")
        value = self.values[name]
        if isinstance(value, TensorProto):
            return make_interval(decode_tensor(value), tracks_bounds=self.tracks_bounds)
        return value

    def compute_node(self, node: NodeProto, inputs: Sequence[Value]) -> Sequence[Value]:
        """Return the outputs of `node` on `inputs`, as UnknownValue if their shape is undefined."""
        try:
            for value in inputs:
                if isinstance(value, UnknownValue):
                    return [value] * len(node.output)
            is_analyzed = self.analyzes_long_sums and not self.is_fusable
            with long_sums.analyze_long_sums() if is_analyzed else contextlib.nullcontext():
                results = self._apply_operator(node, inputs)
        except UndeterminedValueError as error:
            reason = f"{node.op_type} depends on a value that may differ between correct runtimes"
            return [UnknownValue(reason, error.args[0])] * len(node.output)
        except (UndefinedBehaviorError, ValueError, IndexError, ZeroDivisionError) as error:
            # numpy raises the last three for incompatible shapes or invalid indices.
            reason = f"{node.op_type} is undefined for these inputs: {error}"
            if not self.tracks_bounds:
                raise UndefinedBehaviorError(reason) from error
            self.state.is_illegal = True
            return [UnknownValue(reason, ILLEGAL)] * len(node.output)
        names = node.output[:]
        if len(results) < len(names) and any(names[len(results) :]):
            raise OracleUnsupportedError(f"the oracle computes only {len(results)} outputs of {node.op_type}")
        return list(map(self._round_output, results[: len(names)]))

    def _round_output(self, value: Value) -> Value:
        if isinstance(value, IntervalTensor):
            value.tracks_bounds = self.tracks_bounds
            if value.undefined_flags is not None and (value.undefined_flags & ILLEGAL).any():
                self.state.is_illegal = True
        if not isinstance(value, FloatInterval):
            return value
        rounded = value.round_as_output()
        if self.is_fusable and not value.is_input_data and not np.isfinite(rounded.high - rounded.low).all():
            # After an overflow, an optimiser that reorders the operations may produce any value.
            return rounded.mark_undefined(np.isfinite(value.value) & np.isinf(rounded.get_magnitude()), UNSTABLE)
        return rounded

    def _apply_operator(self, node: NodeProto, inputs: Sequence[Value]) -> Sequence[Value]:
        domain = "" if node.domain == "ai.onnx" else node.domain
        if self.functions and (local_function := self.functions.get((domain, node.op_type, node.overload))):
            return self._call_function(local_function, node, inputs, _parse_opsets(local_function.opset_import))
        if domain not in self.opsets:
            raise OracleUnsupportedError(f"the model imports no opset for {node.op_type} of {domain!r}")
        operator = _load_operator(domain, node.op_type, self.opsets[domain])
        check_operand_shapes(operator.schema, node, inputs)
        check_output_sizes(operator.schema, node, inputs)
        if operator.function and self.tracks_bounds and (reduced := get_reduced_precision()):
            inputs = widen_inputs(node, inputs, reduced, self.state.dequantized_names)
            with reduce_products(node, inputs, is_fusable=self.is_fusable):
                return operator(node, inputs, self)
        if operator.function:
            return operator(node, inputs, self)
        body = operator.schema.build_function_body(node, map(_get_type_proto, inputs), self.opsets[domain])
        if not body.node:
            raise UndefinedBehaviorError("ONNX provides no function body for their types")
        return self._call_function(body, node, inputs, {**self.opsets, **_parse_opsets(body.opset_import)})

    def _call_function(
        self, function: FunctionProto, node: NodeProto, inputs: Sequence[Value], opsets: Mapping[str, int]
    ) -> list[Value]:
        attributes = {a.name: a for a in (*function.attribute_proto, *node.attribute)}
        values: dict[str, Value | TensorProto] = dict.fromkeys(function.input)
        values.update(zip(function.input, inputs, strict=False))
        scope = self._make_child(opsets=opsets, values=values, is_fusable=self.tracks_bounds)
        outputs = function.output[: len(node.output)]
        used_outputs = [name for name, outer_name in zip(outputs, node.output, strict=False) if outer_name]
        nodes = [
            _bind_attributes(body_node, attributes)
            for body_node in traversal.prune_dead_nodes(function.node, used_outputs)
        ]
        for _ in scope.iterate_nodes(nodes, ()):
            pass
        return [scope.get_value(name) if name in used_outputs else None for name in outputs]

    def _make_child(self, **changes: object) -> Scope:
        budget.check_deadline()
        if self.depth >= _MAX_DEPTH:
            raise OracleUnsupportedError(f"functions and subgraphs are nested deeper than {_MAX_DEPTH}")
        return replace(self, depth=self.depth + 1, **changes)  # type: ignore[arg-type]


def _parse_opsets(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports[:]}


@functools.cache
def _load_operator(domain: str, op_type: str, opset: int) -> registry.Operator:
    import_submodules(f"{ops.__name__}.contrib" if schemas.is_contrib(domain, op_type) else ops.__name__)
    return registry.find_operator(domain, op_type, opset)


def _get_type_proto(value: Value) -> TypeProto:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_get_type_proto(value[0] if value else None))
    if isinstance(value, IntervalTensor):
        return helper.make_tensor_type_proto(dtypes.to_onnx(value.dtype), value.shape)
    return TypeProto()


def _bind_attributes(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> NodeProto:
    """Return `node` with each attribute reference replaced by its value in `attributes`."""
    if not any(a.ref_attr_name or a.HasField("g") for a in node.attribute):
        return node
    bound_node = traversal.copy_node(node)
    for body_node in (
        bound_node,
        *(n for body in traversal.get_subgraphs(bound_node) for n in traversal.iter_nodes(body)),
    ):
        for attribute in list(body_node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in attributes:
                attribute.CopyFrom(attributes[reference])
                attribute.name = name
            elif reference:
                body_node.attribute.remove(attribute)
    return bound_node

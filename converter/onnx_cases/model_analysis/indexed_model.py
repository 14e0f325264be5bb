"""A full model, loaded without copying its weights, and views of its subgraphs."""

import contextlib
import functools
import graphlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, inliner

from onnx_cases.case import Case
from onnx_cases.dtypes import Array, DType
from onnx_cases.errors import InvalidTestError
from onnx_cases.graph import external_data, schemas, traversal, validation
from onnx_cases.graph.extraction import Sample, extract_subgraph
from onnx_cases.graph.printer import find_type_mismatch
from onnx_cases.graph.serialization import make_tensor_type
from onnx_cases.limits import Limits
from onnx_cases.oracle.budget import get_limits
from onnx_cases.oracle.values import densify_tensor

SHAPE_ONLY_OPS = frozenset(["Shape", "Size"])
"""The operators that read only the shape of their input."""
TypeAndRank = tuple[DType, int]
"""A tensor's type and rank."""


def get_node_label(node: NodeProto) -> str:
    """Return the name of `node`, or that of its first output if it is unnamed."""
    return str(node.name or next(filter(None, node.output), node.op_type))


class IndexedModel:
    """A parsed model with `nodes` in topological order. Constant nodes count as `weights`."""

    def __init__(self, content: bytes, path: str, limits: Limits, is_production: bool = False) -> None:
        self.content, self.path, self.limits = content, path, limits
        self.is_production = is_production
        """`Case.is_production`, which the cases of its subgraphs inherit."""
        try:
            self.proto, data = external_data.parse_without_weights(content)
        except DecodeError:
            raise InvalidTestError(f"{path}: not an ONNX ModelProto, or truncated") from None
        validation.check_interface(self.proto, path, limits)
        graph = self.proto.graph
        self.has_external_data = any(map(external_data.is_external, traversal.iter_tensors(self.proto)))
        self.weights = external_data.Weights(path)
        self._detached_names = {t.name for t in graph.initializer if self._add_initializer(t, data.get(t.name))}
        for sparse in graph.sparse_initializer:
            validation.check_size(sparse.values.data_type, list(sparse.dims), path, limits)
            self.weights.add(sparse.values.name, densify_tensor(sparse))
        self.inputs = {v.name: v for v in graph.input if v.name not in self.weights}
        self.outputs = [value.name for value in graph.output]
        self._inline_functions()
        self.nodes = [node for node in self._sort_topologically() if not self._add_constant(node)]

    def _add_initializer(self, tensor: TensorProto, data: memoryview | None) -> bool:
        """Add `tensor` to the weights, and return whether its data is stored outside the proto."""
        if data is None and not external_data.is_external(tensor):
            self.weights.add(tensor.name, validation.to_array(tensor, self.path, self.limits))
            return False
        validation.check_initializer(tensor, data, self.path)
        self.weights.add_initializer(tensor, data)
        return True

    def _add_constant(self, node: NodeProto) -> bool:
        is_tensor = [attribute.name for attribute in node.attribute] == ["value"]
        if is_constant := node.op_type == "Constant" and is_tensor and len(node.output) == 1:
            array = validation.to_array(node.attribute[0].t, self.path, self.limits)
            self.weights.add(node.output[0], array)
        return is_constant

    def _inline_functions(self) -> None:
        """Inline the model's local functions, so that their nodes are checked individually."""
        for tensor in traversal.iter_tensors(self.proto) if self.has_external_data else ():
            if tensor.name not in self._detached_names and external_data.is_external(tensor):
                validation.to_array(tensor, self.path, self.limits)
        if self.proto.functions and _count_inlined_nodes(self.proto) <= self.limits.max_nodes:
            with contextlib.suppress(RuntimeError, *validation.CHECKER_ERRORS):
                self.proto = inliner.inline_local_functions(self.proto)

    def _sort_topologically(self) -> list[NodeProto]:
        nodes, source_names = list(self.proto.graph.node), {*self.weights, *self.inputs}
        producers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
        consumed_names = [
            [name for name in traversal.get_consumed_names(node) if name not in source_names] for node in nodes
        ]
        for name in (*(name for names in consumed_names for name in names), *self.outputs):
            if name not in producers and name not in source_names:
                raise InvalidTestError(f"{self.path}: nothing in the model defines the value {name!r}")
        try:
            return traversal.sort_topologically(nodes, [[producers[n] for n in names] for names in consumed_names])
        except graphlib.CycleError:
            raise InvalidTestError(f"{self.path}: the model's nodes form a cycle") from None

    def serialize_without_weights(self) -> bytes:
        """Return the serialized model, with its larger weights replaced by inputs."""
        return validation.serialize_without_weights(self.proto, self.path, self._detached_names)

    @functools.cached_property
    def checker_error(self) -> str | None:
        """The error that ONNX's checker reports for the model, or None."""
        return validation.get_checker_error(self.serialize_without_weights())

    @functools.cached_property
    def constants(self) -> set[str]:
        """The values that depend on no input."""
        return {*self.weights, *traversal.get_produced_names(self.nodes)} - traversal.find_dependent_names(
            self.nodes, self.inputs
        )

    @functools.cached_property
    def data_dependent(self) -> set[str]:
        """The values that depend on the values of inputs, and not only on their sizes."""
        return traversal.find_dependent_names((n for n in self.nodes if n.op_type not in SHAPE_ONLY_OPS), self.inputs)

    def get_schema(self, node: NodeProto) -> schemas.Schema | None:
        """Return the schema of `node` at the model's opset, or None if ONNX has none."""
        opset = next((e.version for e in self.proto.opset_import if e.domain == node.domain), 0)
        return schemas.find_schema(node.domain, node.op_type, opset)

    def get_auxiliary_inputs(self, node: NodeProto) -> list[str]:
        """Return the operands of `node` whose type variable differs from that of its first."""
        parameters = schema.inputs if (schema := self.get_schema(node)) else []
        pairs = zip(node.input, parameters, strict=False)
        return [name for name, parameter in pairs if parameter.type_variable != parameters[0].type_variable]

    def get_control_inputs(self, node: NodeProto) -> list[str]:
        """Return the auxiliary inputs of `node` except indices, whose range ONNX specifies."""
        is_indexed = node.op_type.startswith(("Gather", "Scatter"))
        return [] if is_indexed else self.get_auxiliary_inputs(node)

    def make_full_view(self, inputs: Mapping[str, Array]) -> SubgraphView:
        """Return a view of all the nodes that the outputs depend on, bound to `inputs`."""
        return SubgraphView(self, traversal.prune_dead_nodes(self.nodes, self.outputs), self.outputs, dict(inputs))


def load_indexed_model(case: Case) -> IndexedModel:
    """Return the model of `case`, under the current limits. Raises InvalidTestError."""
    path = case.file.path if case.file else case.source
    return IndexedModel(case.model or b"", path, get_limits(), case.is_production)


@dataclass(frozen=True, eq=False)
class SubgraphView:
    """Some `nodes` of `indexed_model`. `values` has their inputs, other than weights."""

    indexed_model: IndexedModel
    nodes: Sequence[NodeProto]
    outputs: Sequence[str]
    values: dict[str, Array]

    @property
    def constants(self) -> set[str]:
        return self.indexed_model.constants

    def get_array(self, name: str) -> Array:
        """Return the input or the weight `name`."""
        return self.values[name] if name in self.values else self.indexed_model.weights[name]

    def extract(self, output_types: Mapping[str, TypeAndRank]) -> Sample:
        """Return a model with `output_types`. Large external data is not copied."""
        indexed_model, names = (self.indexed_model, traversal.get_external_names(self.nodes, self.outputs))
        external = indexed_model.weights.select_external(set(names) - self.values.keys())
        values = {name: external.get(name) or self.get_array(name) for name in names}
        inputs = [name for name in names if not self._is_initializer(name, name == names[0])]
        declared = indexed_model.inputs if self._keeps_dynamic_dimensions(inputs) else {}
        outputs = (
            ValueInfoProto(name=name, type=_make_type_proto(output_types[name]) if name in output_types else None)
            for name in self.outputs
        )
        return extract_subgraph(indexed_model.proto, self.nodes, outputs, values, values.keys() - inputs, declared, 4)

    def _is_initializer(self, name: str, is_first: bool) -> bool:
        """Constants become initializers, as do sizes, which some runtimes need at compile time."""
        if name not in self.values or name in self.constants:
            return True
        array = self.values[name]
        is_size = array.dtype == np.int64 and array.ndim <= 1 and array.size <= 16
        return is_size and not is_first and name not in self.indexed_model.data_dependent

    def _keeps_dynamic_dimensions(self, inputs: Iterable[str]) -> bool:
        """Return whether `inputs` can keep the dynamic dimensions that the model declares.

        A compiler can reject a dynamic size that must equal a static one, or that is an output, so
        extraction must add no such use.
        """
        declared = self.indexed_model.inputs
        shapes = traversal.get_produced_names(node for node in self.nodes if node.op_type in SHAPE_ONLY_OPS)
        exposes_shape = not set(shapes).isdisjoint(set(self.outputs) - set(self.indexed_model.outputs))
        matches_declared = (n in declared and not find_type_mismatch(declared[n], self.values[n]) for n in inputs)
        is_self_contained = self.values.keys() & set(traversal.get_external_names(self.nodes)) <= declared.keys()
        return is_self_contained and all(matches_declared) and not exposes_shape


def _count_inlined_nodes(model: ModelProto) -> float:
    """Return the node count of `model` after inlining. It is infinite if functions recurse."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    node_counts: dict[tuple[str, str, str], float] = {}

    def count_nodes(nodes: Iterable[NodeProto]) -> float:
        total = 0.0
        for node in nodes:
            if (key := (node.domain, node.op_type, node.overload)) in functions and key not in node_counts:
                node_counts[key] = math.inf
                node_counts[key] = count_nodes(functions[key].node)
            total += node_counts.get(key, 1) + sum(count_nodes(body.node) for body in traversal.get_subgraphs(node))
        return total

    return count_nodes(model.graph.node)


def _make_type_proto(type_and_rank: TypeAndRank) -> onnx.TypeProto:
    dtype, rank = type_and_rank
    return make_tensor_type(dtype, (None,) * rank)


def is_malformed(indexed_model: IndexedModel, node: NodeProto, operand_types: Mapping[str, TypeAndRank]) -> bool:
    """Return whether ONNX's checker rejects `node` on `operand_types`, regardless of sizes."""
    if not (schema := indexed_model.get_schema(node)):
        return True
    types = {name: _make_type_proto(type_and_rank) for name, type_and_rank in operand_types.items()}
    try:
        schema.infer_outputs(node, types, opset_imports=list(indexed_model.proto.opset_import))
    except (*validation.CHECKER_ERRORS, KeyError):
        return True
    return False

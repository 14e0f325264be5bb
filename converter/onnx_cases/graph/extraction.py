"""A model with its inputs, and the extraction of a subgraph as a separate model."""

import functools
import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph.printer import find_type_mismatch
from onnx_cases.graph.serialization import get_declared_sizes
from onnx_cases.graph.traversal import (
    find_dependent_names,
    get_external_names,
    get_produced_names,
    iter_graphs,
    iter_nodes,
    prune_dead_nodes,
)

type Source = Array | onnx.TensorProto | onnx.SparseTensorProto
_CHECKER_ERRORS = onnx.checker.ValidationError, onnx.shape_inference.InferenceError


@dataclass(frozen=True, eq=False)
class Sample:
    """A model with its input values. It must not be modified after construction."""

    model: ModelProto
    inputs: dict[str, Array]
    earlier_inputs: tuple[dict[str, Array], ...] = ()
    """The input sets that its session runs first. An extracted subgraph has none."""

    @functools.cached_property
    def content(self) -> bytes:
        return self.model.SerializeToString()

    @functools.cached_property
    def key(self) -> bytes:
        content_digest = hashlib.sha1(self.content, usedforsecurity=False).digest()
        return content_digest + dtypes.hash_arrays(self.inputs)

    @functools.cached_property
    def nodes(self) -> list[NodeProto]:
        return list(self.model.graph.node)

    @functools.cached_property
    def outputs(self) -> list[str]:
        return [value.name for value in self.model.graph.output]

    @functools.cached_property
    def data(self) -> dict[str, Array]:
        """The inputs and the initializers."""
        initializers = self.model.graph.initializer
        return {tensor.name: numpy_helper.to_array(tensor) for tensor in initializers} | self.inputs

    @functools.cached_property
    def constants(self) -> set[str]:
        """The values that depend on no input."""
        return {*self.data, *get_produced_names(self.nodes)} - find_dependent_names(self.nodes, self.inputs)

    @functools.cached_property
    def tensors(self) -> dict[str, ValueInfoProto]:
        """The inferred type of each tensor that a node produces, in node order."""
        graph = onnx.shape_inference.infer_shapes(self.content).graph
        value_infos = {value.name: value for value in (*graph.value_info, *graph.output)}
        values = (value_infos.get(name) or ValueInfoProto(name=name) for name in get_produced_names(self.nodes))
        return {v.name: v for v in values if v.type.WhichOneof("value") in ("tensor_type", None)}

    @property
    def operators(self) -> list[str]:
        return [node.op_type for node in iter_nodes(self.model.graph)]

    def extract(
        self, nodes: Iterable[NodeProto], outputs: Sequence[str], values: Mapping[str, Array] = {}
    ) -> Sample | None:
        """Return the unchecked subgraph of `nodes` for `outputs`, or None if an input is missing.

        `values` extends `data`. Constants remain initializers, since optimisers treat them
        differently from inputs.
        """
        nodes, graph = prune_dead_nodes(nodes, outputs), self.model.graph
        available: dict[str, Source] = {**self.data, **values}
        available |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        if not available.keys() >= set(names := get_external_names(nodes, outputs)):
            return None
        declared = {value.name: value for value in graph.output}
        sample = extract_subgraph(
            self.model, nodes, (declared.get(name) or self.tensors[name] for name in outputs),
            {name: available[name] for name in names}, self.constants,
            {x.name: x for x in graph.input},
        )  # fmt: skip
        for value in sample.model.graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.shape.SetInParent()
        return sample


def extract_subgraph(
    model: ModelProto,
    nodes: Sequence[NodeProto],
    outputs: Iterable[ValueInfoProto],
    values: Mapping[str, Source],
    constants: Container[str],
    declarations: Mapping[str, ValueInfoProto],
    min_ir_version: int = 0,
) -> Sample:
    """Return an unchecked model of `nodes`, with the opsets and the functions of `model`.

    Args:
        values: The values that `nodes` and `outputs` consume. A proto is copied as an initializer.
        constants: The arrays among `values` that become initializers. The others become inputs.
        declarations: Graph inputs to keep, with their dynamic dimensions, if the values fit them.
    """
    ir_version = max(model.ir_version, min_ir_version)
    extracted = ModelProto(ir_version=ir_version, opset_import=model.opset_import)
    graph, inputs = extracted.graph, {}
    graph.name = "main"
    graph.node.extend(nodes)
    graph.output.extend(outputs)
    if any(node.domain for node in iter_nodes(graph)):
        extracted.functions.extend(model.functions)
    for name, value in values.items():
        if isinstance(value, onnx.SparseTensorProto):
            graph.sparse_initializer.append(value)
            continue
        if isinstance(value, onnx.TensorProto):
            graph.initializer.append(value)
            continue
        if name in constants:
            graph.initializer.append(numpy_helper.from_array(value, name))
        else:
            inputs[name] = value
        # Before IR version 4, every initializer is an input too.
        if name in inputs or name in declarations or ir_version < 4:
            graph.input.append(_declare_value(name, value, declarations.get(name)))
    return Sample(extracted, inputs)


def _declare_value(name: str, array: Array, original: ValueInfoProto | None) -> ValueInfoProto:
    if original and not find_type_mismatch(original, array):
        return original
    return helper.make_tensor_value_info(name, dtypes.to_onnx(array.dtype), array.shape)


def extract_validated(
    original: Sample,
    nodes: Iterable[NodeProto],
    outputs: Sequence[str],
    values: Mapping[str, Array] = {},
    is_resized: bool = False,
) -> Sample | None:
    """Return `original.extract(...)`, or None if ONNX's checker rejects it.

    With `is_resized`, the output shapes are inferred again.
    """
    sample = original.extract(nodes, outputs, values)
    if not (sample and sample.nodes):
        return None
    model = sample.model
    _clear_metadata(model.graph)
    for value in model.graph.output:
        if value.name in values and value.name not in original.outputs:
            value.CopyFrom(_declare_value(value.name, values[value.name], None))
    try:
        if is_resized:
            _infer_outputs(model)
        onnx.checker.check_model(sample.content, full_check=True)
    except _CHECKER_ERRORS:
        return None
    return sample


def _clear_metadata(graph: GraphProto) -> None:
    """Clear doc strings and metadata, where exporters store stack traces with local paths."""
    for subgraph in iter_graphs(graph):
        for message in (subgraph, *subgraph.node, *subgraph.input, *subgraph.output, *subgraph.value_info):
            message.ClearField("doc_string")
            message.ClearField("metadata_props")


def _infer_outputs(model: ModelProto) -> None:
    graph = model.graph
    ranks = [len(value.type.tensor_type.shape.dim) for value in graph.output]
    for subgraph in iter_graphs(graph):
        subgraph.ClearField("value_info")
        for value in (*subgraph.output, *(() if subgraph is graph else subgraph.input)):
            if value.type.tensor_type.shape.dim:
                value.type.tensor_type.ClearField("shape")
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
    for value, inferred_value, rank in zip(graph.output, inferred, ranks, strict=True):
        tensor = inferred_value.type.tensor_type
        sizes = get_declared_sizes(tensor)
        shape = sizes if tensor.HasField("shape") else [None] * rank
        value.type.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, shape))

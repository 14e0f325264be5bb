"""The builder that lowerings use: static shapes, size limits and constant folding.

A node added through a builder is a subject (a node under test). A node added through
`builder.helper` is a helper, and is constant-folded if all its inputs are constants.
"""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from onnx_cases import dtypes
from onnx_cases.dtypes import INT64, Array, DType, Shape
from onnx_cases.errors import InvalidTestError, OpsetTooLowError, UnconvertibleError
from onnx_cases.graph import schemas, traversal
from onnx_cases.graph.builder import GraphBuilder, ModelState, Operand, strip_omitted_inputs
from onnx_cases.graph.serialization import encode_attribute, make_tensor_type
from onnx_cases.limits import ConversionOptions
from onnx_cases.lowering import dynamic, folding, inference, versions
from onnx_cases.lowering.shapes import broadcast_shapes, replace_axis


@dataclass(slots=True, eq=False)
class Value(Operand):
    """A tensor in the graph. `data` holds its elements if they are known during conversion."""

    name: str
    dtype: DType
    shape: Shape
    data: Array | None = None
    origin: tuple[onnx.GraphProto, onnx.NodeProto, int] | None = None
    """The producing graph and node, and the index among the node's outputs."""


@dataclass(slots=True)
class _LoweredModel(ModelState):
    opset_reason: str = ""
    """A description of the node that raised the opset last."""
    node_count: int = 0
    output_names: set[str] = field(default_factory=set)


class Builder(GraphBuilder[Value]):
    """Builds the model of one test, under the options and limits in `options`."""

    model: _LoweredModel

    def __init__(self, options: ConversionOptions, model: _LoweredModel | None = None) -> None:
        self.options, self.limits = options, options.limits
        self._min_opset = options.opset or versions.DEFAULT_OPSET
        self._lowering_opset = max(self._min_opset, versions.DEFAULT_OPSET)
        super().__init__(model or _LoweredModel({"": self._min_opset}))

    def _derive_builder(self, graph: onnx.GraphProto, is_helper: bool) -> Builder:
        builder = Builder(self.options, self.model)
        builder.graph, builder.is_helper = graph, is_helper
        return builder

    @property
    def helper(self) -> Builder:
        """A builder for the same graph, whose nodes are helpers."""
        return self if self.is_helper else self._derive_builder(self.graph, True)

    def make_subgraph(self, name: str) -> Builder:
        """Return a builder for the If or Loop body `name`, which may use outer-scope values.

        Add its inputs and outputs, then pass its `graph` as the attribute.
        """
        return self._derive_builder(onnx.GraphProto(name=name), self.is_helper)

    def add_input(self, name: str, dtype: DType, shape: Sequence[int]) -> Value:
        """Add a graph input. `name` is made unique, so read the final name from the result."""
        self.limits.check_tensor(shape, dtype.itemsize, name)
        value = Value(self.reserve_name(name), dtype, tuple(shape))
        self.graph.input.add(name=value.name, type=make_tensor_type(dtype, value.shape))
        return value

    def add_output(self, name: str, value: Value) -> str:
        """Add `value` as a graph output, and return `name` after making it unique."""
        if value.origin is None or value.origin[0] is not self.graph:
            # The graph only passes this value through, so the Identity is what is under test.
            value = self.op("Identity", value, fold=False)
        elif value.name in self.model.output_names:
            value = self.helper.op("Identity", value)
        old_name, value.name = value.name, self.reserve_name(name)
        self.model.output_names.add(value.name)
        assert value.origin
        _, node, output_index = value.origin
        if old_name in self.model.consumed_names:
            later_nodes = itertools.takewhile(lambda n: old_name not in n.output, reversed(self.graph.node))
            traversal.rename_values(list(later_nodes), {old_name: value.name})
        node.output[output_index] = value.name
        self.graph.output.add(name=value.name, type=make_tensor_type(value.dtype, value.shape))
        return value.name

    def serialize_model(self, *, name: str, source: str) -> bytes:
        """Return the serialised model, with `name` and the base name of `source` as metadata.

        Raises OpsetTooLowError if a node needs a later opset than `options.opset`.
        """
        if self.options.opset not in (None, opset := self.model.opsets[""]):
            raise OpsetTooLowError(
                f"it needs opset {opset} for {self.model.opset_reason}, and --opset is {self.options.opset}"
            )
        model = self.finalize_model()
        if self.options.dynamic:
            dynamic.make_dimensions_dynamic(model.graph)
        for key, text in ("source", os.path.basename(source)), ("case", name):
            model.metadata_props.add(key=key, value=text)
        return model.SerializeToString()

    def make_const(self, data: Any, dtype: DType | None = None) -> Value:
        """Return `data` as a constant, which becomes an initializer only if a node uses it."""
        array = np.asarray(data, dtype)
        return Value(self.generate_name("c"), array.dtype, array.shape, array)

    def make_scalar(self, number: float, *, like: Value) -> Value:
        """Return `number` as a scalar constant with the type of `like`."""
        with np.errstate(over="ignore"):
            return self.make_const(number, like.dtype)

    def make_ints(self, numbers: Sequence[int]) -> Value:
        """Return `numbers` as a constant int64 vector, the ONNX type of shapes and axes."""
        return self.make_const(numbers, INT64)

    def supports_types(self, op_type: str, *types: DType | None) -> bool:
        """Return whether ONNX defines `op_type` for inputs of `types`.

        An earlier `--opset` does not affect the result, so it never changes the kernel under test.
        """
        return versions.find_opset(op_type, types, self._lowering_opset) is not None

    def op(
        self, op_type: str, *inputs: Value | None, result: tuple[DType, Shape] | None = None, **attributes: Any
    ) -> Value:
        """Add a node with one output. Pass None to omit an input or an attribute.

        The output's type and shape are inferred, unless `result` specifies them, which is faster.
        """
        return self.add_multi_output_op(op_type, *inputs, results=[result] if result else 1, **attributes)[0]

    def add_multi_output_op(
        self,
        op_type: str,
        *inputs: Value | None,
        results: int | Sequence[tuple[DType, Shape]],
        fold: bool = True,
        **attributes: Any,
    ) -> list[Value]:
        """Add a node with several outputs. `results` is their number, or their types and shapes."""
        operands = strip_omitted_inputs(inputs)
        present_operands = list(filter(None, operands))
        types = tuple([value.dtype if value else None for value in operands])
        opset = versions.find_opset(op_type, types, self._lowering_opset)
        if opset is None:
            type_names = ", ".join(value.dtype.name for value in present_operands)
            raise UnconvertibleError(f"ONNX has no {op_type} for {type_names}")
        self.model.node_count += 1
        if self.model.node_count > self.limits.max_nodes:
            raise InvalidTestError(f"over the limit of {self.limits.max_nodes:,} nodes (--max-nodes)")

        schema = schemas.get_schema("", op_type, opset)
        output_count = results if isinstance(results, int) else len(results)
        names = [self.generate_name("t") for _ in range(output_count)]
        node = self.make_node(schema, str(self.model.node_count), operands, names)
        if attributes:
            attributes = {key: value for key, value in attributes.items() if value is not None}
            _add_attributes(node, attributes)
        if isinstance(results, int):
            results = inference.infer_results(schema, node, opset, present_operands)
        outputs = [Value(name, *result) for name, result in zip(names, results, strict=True)]
        for y in outputs:
            self.limits.check_tensor(y.shape, y.dtype.itemsize, f"the result of {op_type}")

        may_fold = fold and self.is_helper and op_type not in ("If", "Loop")
        if may_fold and all(value.data is not None for value in present_operands):
            data = [value.data if value else None for value in operands]
            for y, array in zip(outputs, folding.fold_node(node, opset, data, attributes), strict=True):
                y.data = array.astype(y.dtype, copy=False).reshape(y.shape)
            return outputs
        form = self._convert_version(node, versions.VersionedNode(opset, operands, attributes), outputs)
        self.add_node(node, operands[: len(form.inputs)], form.opset)
        for output_index, y in enumerate(outputs):
            y.origin = self.graph, self.graph.node[-1], output_index
        return outputs

    def _convert_version(
        self, node: onnx.NodeProto, original: versions.VersionedNode, outputs: list[Value]
    ) -> versions.VersionedNode:
        """Rewrite `node` from its `original` form for the lowest opset that can express it."""
        results = tuple([output.dtype for output in outputs])
        form = versions.convert_to_lowest_opset(node.op_type, original, results, self._min_opset)
        if form is None:
            raise UnconvertibleError(f"ONNX has no {versions.format_node(node.op_type, original, results)}")
        if form.opset > self.model.opsets[""]:
            self.model.opset_reason = versions.format_node(node.op_type, form, results)
        if form.attributes is not original.attributes:
            del node.input[len(form.inputs) :], node.attribute[:]
            _add_attributes(node, form.attributes)
        return form

    def add(self, a: Value, b: Value) -> Value:
        return self.op("Add", a, b)

    def sub(self, a: Value, b: Value) -> Value:
        return self.op("Sub", a, b)

    def mul(self, a: Value, b: Value) -> Value:
        return self.op("Mul", a, b)

    def div(self, a: Value, b: Value) -> Value:
        return self.op("Div", a, b)

    def where(self, condition: Value, a: Value, b: Value) -> Value:
        shape = broadcast_shapes(condition.shape, a.shape, b.shape)
        return self.op("Where", condition, a, b, result=(a.dtype, shape))

    # On a helper builder, the next methods add no node for a no-op.

    def cast(self, x: Value, dtype: DType, **attributes: Any) -> Value:
        if self.is_helper and x.dtype == dtype:
            return x
        return self.op("Cast", x, to=dtypes.to_onnx(dtype), result=(dtype, x.shape), **attributes)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """Reshape `x` to `shape`, which must not contain -1."""
        shape = tuple(shape)
        if self.is_helper and x.shape == shape:
            return x
        if math.prod(shape) != x.size:
            raise InvalidTestError(f"shape {list(x.shape)} cannot be reshaped to {list(shape)}")
        allowzero = 1 if 0 in shape else None
        return self.op("Reshape", x, self.make_ints(shape), allowzero=allowzero, result=(x.dtype, shape))

    def append_axis(self, x: Value) -> Value:
        """Reshape `x` to have one more axis, of size 1, at the end."""
        return self.reshape(x, (*x.shape, 1))

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        if self.is_helper and list(perm) == list(range(x.rank)):
            return x
        shape = tuple(x.shape[axis] for axis in perm)
        return self.op("Transpose", x, perm=list(perm) or None, result=(x.dtype, shape))

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        if self.is_helper and x.shape == tuple(shape):
            return x
        return self.op("Expand", x, self.make_ints(shape), result=(x.dtype, tuple(shape)))

    def concat(self, inputs: Sequence[Value], axis: int) -> Value:
        return self.op("Concat", *inputs, axis=axis)

    def slice(self, x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
        """Return `x[start:stop:step]` along `axis`. `step` must be positive."""
        shape = replace_axis(x.shape, axis, len(range(x.shape[axis])[start:stop:step]))
        bounds = (self.make_ints([number]) for number in (start, stop, axis, step))
        return self.op("Slice", x, *bounds, result=(x.dtype, shape))


def _add_attributes(node: onnx.NodeProto, attributes: dict[str, Any]) -> None:
    node.attribute.extend([encode_attribute(*item) for item in sorted(attributes.items())])

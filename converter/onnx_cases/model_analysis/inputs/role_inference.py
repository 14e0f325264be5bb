"""Inference of each input's role from the nodes that consume it."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import NodeProto

from onnx_cases import dtypes
from onnx_cases.case import InputRole
from onnx_cases.dtypes import Shape
from onnx_cases.graph import traversal, validation
from onnx_cases.model_analysis import attention_categories, contrib_categories
from onnx_cases.model_analysis.indexed_model import SHAPE_ONLY_OPS, IndexedModel
from onnx_cases.model_analysis.op_categories import get_attribute

# Operators that forward the values of their first operand.
_FORWARDING_OPS = frozenset(
    "Cast CastLike Concat Expand Flatten Gather Identity Pad Reshape Slice Split Squeeze Tile "
    "Transpose Unsqueeze".split()
)
_INDEXING_OPS = frozenset("Gather GatherElements GatherND Scatter ScatterElements ScatterND".split())
_LOSS_OPS = frozenset(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
_INDEX_OPERANDS = {("OneHot", 0), *((op_type, 1) for op_type in _INDEXING_OPS | _LOSS_OPS)}
_COMPARISON_OPS = frozenset("Less LessOrEqual Greater GreaterOrEqual".split())
_LENGTH_OPERANDS = {("RNN", 4), ("GRU", 4), ("LSTM", 4), ("DynamicQuantizeLSTM", 4), ("ReverseSequence", 1)}
# Every operand of these operators determines an output size or the running time.
_SIZE_DEFINING_OPS = frozenset("BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix Range".split())
# The control inputs of other operators may do so too, except for those listed here.
_VALUE_ONLY_OPS = (
    _INDEXING_OPS
    | contrib_categories.VALUE_ONLY
    | frozenset(
        "BatchNormalization CastLike ConvInteger DequantizeLinear MatMulInteger Pow QLinearConv "
        "QLinearMatMul QuantizeLinear RMSNormalization Where".split()
    )
)


class RoleInference:
    """Infers the roles of the inputs of `indexed_model`. `input_shapes` replace the declared shapes."""

    def __init__(self, indexed_model: IndexedModel, input_shapes: Mapping[str, Shape] | None = None) -> None:
        self._indexed_model, self._input_shapes = indexed_model, input_shapes or {}
        self._nodes = list(traversal.iter_nodes(indexed_model.proto.graph))
        self._consumers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        for node in self._nodes:
            for i, name in enumerate(node.input):
                self._consumers[name].append((node, i))
        self._producers = {name: node for node in self._nodes for name in node.output}

    def infer_role(self, name: str) -> InputRole:
        """Return the role of the input `name`."""
        tensor = self._indexed_model.inputs[name].type.tensor_type
        is_float = dtypes.is_float(dtypes.from_onnx(tensor.elem_type))
        uses = list(self._find_uses(name, set()))
        role = self._infer_integer_role(name, uses, len(tensor.shape.dim)) if not is_float else None
        if not role and ("mask" in name.lower() or any(map(self._is_mask_use, uses))):
            role = InputRole("mask")
        return (role or InputRole("data"))._replace(affects_sizes=self._affects_sizes(name))

    def _find_uses(self, name: str, visited: set[str]) -> Iterator[tuple[NodeProto, int]]:
        """Yield (node, operand index) for each consumer of `name`, skipping data movement."""
        for node, i in self._consumers[name] if name not in visited else ():
            if node.op_type in _FORWARDING_OPS and (i == 0 or node.op_type == "Concat"):
                for output in node.output:
                    yield from self._find_uses(output, visited)
            else:
                yield node, i
        visited.add(name)

    def _infer_integer_role(self, name: str, uses: list[tuple[NodeProto, int]], rank: int) -> InputRole | None:
        operand_slots = {(node.op_type, i) for node, i in uses}
        lookup_nodes = [node for node, i in uses if (node.op_type, i) in _INDEX_OPERANDS]
        is_compared = any(op_type in _COMPARISON_OPS for op_type, _ in operand_slots)
        if operand_slots & _LENGTH_OPERANDS or (rank <= 1 and is_compared and self._is_compared_with_range(uses)):
            return InputRole("length")
        if any(node.domain and (node.op_type, i) in attention_categories.MASK_OPERANDS for node, i in uses):
            return InputRole("mask" if rank > 1 else "length")
        if table_sizes := list(self._find_contrib_table_sizes(uses)):
            return InputRole("index", min(table_sizes), False)
        if lookup_nodes:
            return self._infer_index_role(name, lookup_nodes)
        if any(self._is_control_input(node, i) and self._indexed_model.get_schema(node) for node, i in uses):
            return InputRole("size")
        if operand_slots & {("Div", 1), ("Mod", 1)}:
            return InputRole("divisor")
        return InputRole("length") if rank <= 1 and "len" in name.lower() else None

    def _find_contrib_table_sizes(self, uses: list[tuple[NodeProto, int]]) -> Iterator[int]:
        """Yield the row count of each table that one of ONNX Runtime's own operators indexes in `uses`."""
        for node, i in uses:
            if (table_index := contrib_categories.LOOKUP_TABLES.get(node.op_type, {}).get(i)) is not None:
                shape, axis = self._get_shape(node.input[table_index]), get_attribute(node, "gather_axis", 0)
                yield shape[axis] if -len(shape) <= axis < len(shape) else 0
            elif node.op_type == "RotaryEmbedding" and i == (1 if node.domain else 3) and len(node.input) == 4:
                yield sum(self._get_shape(node.input[2])[:1])

    def _infer_index_role(self, name: str, lookup_nodes: list[NodeProto]) -> InputRole:
        counts = [self._get_index_counts(node) for node in lookup_nodes]
        # No tokeniser produces a negative id, and fused embedding kernels reject one.
        is_unsigned = any(node.op_type in _LOSS_OPS or self._is_embedding(node) for node in lookup_nodes)
        role = InputRole("index", min(min(sizes, default=0) for sizes in counts), not is_unsigned and self._opset >= 11)
        holds_coordinates = all(node.op_type.endswith("ND") and node.input[1] == name for node in lookup_nodes)
        if holds_coordinates and role.index_count and self._get_shape(name)[-1:] == (len(counts[0]),):
            return role._replace(coordinate_counts=tuple(map(min, zip(*counts, strict=False))))
        return role

    @property
    def _opset(self) -> int:
        return max((e.version for e in self._indexed_model.proto.opset_import if not e.domain), default=0)

    def _is_compared_with_range(self, uses: list[tuple[NodeProto, int]]) -> bool:
        ranges = (node.output[0] for node in self._nodes if node.op_type == "Range")
        range_consumers = [node for name in ranges for node, _ in self._find_uses(name, set())]
        return any(node is other for node, _ in uses for other in range_consumers)

    def _is_mask_use(self, use: tuple[NodeProto, int]) -> bool:
        """Return whether `use` computes `1 - x`, which is then scaled to mask a softmax."""
        node, i = use
        if node.op_type.endswith("EmbedLayerNormalization"):
            return i == 7
        if node.op_type != "Sub" or self._get_scalar_magnitude(node.input[1 - i]) != 1:
            return False
        downstream_uses = self._find_uses(node.output[0], set())
        return any(
            n.op_type == "Where" or (n.op_type == "Mul" and self._get_scalar_magnitude(n.input[1 - j]) >= 1000)
            for n, j in downstream_uses
        )

    def _get_scalar_magnitude(self, name: str) -> float:
        """Return the magnitude of `name` if it is a constant with one element, and otherwise 0."""
        array = self._indexed_model.weights.get(name)
        is_scalar = array is not None and array.size == 1 and array.dtype.kind != "O"
        return abs(float(np.asarray(array).item())) if is_scalar else 0

    def _is_embedding(self, node: NodeProto) -> bool:
        shape, producer = self._get_shape(node.input[0]), self._producers.get(node.input[0])
        is_stored = node.input[0] in self._indexed_model.weights or producer is not None
        gathers_rows = node.op_type == "Gather" and not get_attribute(node, "axis")
        return gathers_rows and is_stored and len(shape) == 2

    def _get_index_counts(self, node: NodeProto) -> Shape:
        """Return the size of each axis that `node` indexes, with 0 for an unknown size."""
        if node.op_type == "OneHot":
            depth = self._get_scalar_magnitude(node.input[1]) if len(node.input) > 1 else 0
            return (int(depth) if np.isfinite(depth) else 0,)
        shape = self._get_shape(node.input[0])
        if node.op_type.endswith("ND"):
            index_shape = self._get_shape(node.input[1])
            return shape[get_attribute(node, "batch_dims", 0) :][: (index_shape and index_shape[-1]) or None]
        axis = 1 if node.op_type in _LOSS_OPS else get_attribute(node, "axis", 0)
        return (shape[axis] if -len(shape) <= axis < len(shape) else 0,)

    def _get_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of `name`, with 0 for each unknown size."""
        if name in self._indexed_model.weights:
            return self._indexed_model.weights[name].shape
        return self._inferred_shapes.get(name, ())

    @functools.cached_property
    def _inferred_shapes(self) -> dict[str, tuple[int, ...]]:
        model = onnx.load_from_string(self._indexed_model.serialize_without_weights())
        for value in model.graph.input:
            for dim, size in zip(
                value.type.tensor_type.shape.dim, self._input_shapes.get(value.name, ()), strict=False
            ):
                dim.dim_value = size
        with contextlib.suppress(*validation.CHECKER_ERRORS):
            model = onnx.shape_inference.infer_shapes(model)
        graphs = list(traversal.iter_graphs(model.graph))
        values = (value for graph in graphs for value in (*graph.output, *graph.value_info, *graph.input))
        initializer_shapes = {t.name: tuple(t.dims) for graph in graphs for t in graph.initializer}
        return {
            value.name: validation.get_declared_shape(value, dynamic_size=0) for value in values
        } | initializer_shapes

    def _affects_sizes(self, name: str) -> bool:
        dependent_names = traversal.find_dependent_names(
            (node for node in self._nodes if node.op_type not in SHAPE_ONLY_OPS), [name]
        )
        return any(self._is_control_input(node, i) for n in dependent_names for node, i in self._consumers[n])

    def _is_control_input(self, node: NodeProto, i: int) -> bool:
        """Return whether operand `i` of `node` may control a size, as any may outside ONNX."""
        if node.op_type == "Loop":
            return i == 0
        if node.op_type in _SIZE_DEFINING_OPS or not self._indexed_model.get_schema(node):
            return True
        return node.op_type not in _VALUE_ONLY_OPS and node.input[i] in self._indexed_model.get_auxiliary_inputs(node)

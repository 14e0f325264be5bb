"""Lower a valid TOSA graph, with no variables and no block-scaled tensors, to ONNX nodes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_cases import dtypes as t
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.tosa import ops
from onnx_cases.tosa.graph import CONSTANT_OPS, DTYPES, SHAPE_OPS, Block, Graph, Operator, Tensor
from onnx_cases.tosa.ops.binding import ComputedShape
from onnx_cases.tosa.ops.control_flow import SUBGRAPHS
from onnx_cases.tosa.rules.structure import sort_topologically
from onnx_cases.tosa.upgrade import upgrade_operator

# ONNX can only cast, quantise and dequantise FP6, so other operators use float32 instead.
_FP6 = {t.FLOAT6E2M3, t.FLOAT6E3M2}
_FP6_OPS = {"CAST_FROM_BLOCK_SCALED", "CONV2D_BLOCK_SCALED", "MATMUL_T_BLOCK_SCALED"}
_FP6_OPS |= {"COND_IF", "WHILE_LOOP"}


class LoweredGraph(NamedTuple):
    """The inputs and outputs of a lowered graph."""

    inputs: dict[str, Array]
    """The feeds by ONNX name, in the order of the model's inputs."""
    outputs: list[tuple[str, Value]]
    """ONNX names and values, in the order of the graph's outputs."""


def lower_graph(graph: Graph, g: Builder, inputs: dict[str, Array]) -> LoweredGraph:
    """Build `graph` on `g`, with its inputs and outputs. `inputs` maps input names to data.

    Shape inputs become constants, so that the model's shapes are static. An unused input, such as
    the zero point of a float, is omitted.
    """
    main = graph.main
    values: dict[str, Value] = {}
    feeds: dict[str, Array] = {}
    for name in dict.fromkeys(main.inputs):
        tensor = main.tensors[name]
        if tensor.type == "SHAPE":
            values[name] = g.make_const(inputs[name])
        else:
            values[name] = g.add_input(name, DTYPES[tensor.type], tensor.shape)
            feeds[values[name].name] = inputs[name]
    results = _GraphLowerer(graph).lower_block(main, g, values)
    # ONNX has no Identity to pass an FP6 tensor through.
    results = [g.cast(x, x.dtype) if x.dtype in _FP6 and not x.origin else x for x in results]
    outputs = [(g.add_output(name, x), x) for name, x in zip(main.outputs, results, strict=True)]

    for index in reversed(range(len(feeds))):
        if g.graph.input[index].name not in g.model.consumed_names:
            del feeds[g.graph.input.pop(index).name]
    return LoweredGraph(feeds, outputs)


@dataclass(frozen=True)
class _GraphLowerer:
    graph: Graph

    def lower_block(self, block: Block, g: Builder, values: dict[str, Value]) -> list[Value]:
        """Lower `block` and return its outputs. `values` has its inputs, and receives results."""
        for operator in sort_topologically(block):
            declared = [block.tensors[name] for name in operator.outputs]
            if operator.op in CONSTANT_OPS:
                results = [_lower_constant(g, tensor) for tensor in declared]
            else:
                results = self.lower_operator(operator, g, values, declared)
            if operator.op in SHAPE_OPS and results:
                (x,), static_data = results, declared[0].data
                results = [ComputedShape(x.name, x.dtype, x.shape, x.data, x.origin, static_data)]
            _validate_results(operator.op, results, declared)
            values.update(zip(operator.outputs, results, strict=True))
        return [values[name] for name in block.outputs]

    def lower_operator(
        self, operator: Operator, g: Builder, values: dict[str, Value], declared: list[Tensor]
    ) -> list[Value]:
        lowering = ops.LOWERINGS[operator.op]
        operands = [values[name] for name in operator.inputs]
        attributes = dict(operator.attributes)
        if self.graph.version.constants_are_attributes:
            upgrade_operator(g, operator.op, operands, attributes, declared)
        for key in SUBGRAPHS & attributes.keys():
            attributes[key] = functools.partial(self.lower_subgraph, attributes[key])
        first_output = declared[0] if declared else None
        if operator.op in _FP6_OPS or not any(x.dtype in _FP6 for x in operands):
            return list(lowering.apply(g, operands, attributes, first_output))
        operands = [g.helper.cast(x, t.FLOAT32) if x.dtype in _FP6 else x for x in operands]
        results = zip(lowering.apply(g, operands, attributes, first_output), declared, strict=True)
        return [g.helper.cast(x, DTYPES[tensor.type]) for x, tensor in results]

    def lower_subgraph(self, name: str, g: Builder, arguments: Sequence[Value]) -> list[Value]:
        block = self.graph.blocks[name]
        values = dict(zip(block.inputs, arguments, strict=True))
        return self.lower_block(block, g, values)


def _lower_constant(g: Builder, tensor: Tensor) -> Value:
    if tensor.data is None:
        raise InvalidTestError(f"constant {tensor.name} has no data")
    return g.make_const(tensor.data)


def _validate_results(op: str, results: Sequence[Value], declared: Sequence[Tensor]) -> None:
    actual = [(value.dtype, value.shape) for value in results]
    if actual != [(DTYPES[tensor.type], tensor.shape) for tensor in declared]:
        actual_str = ", ".join(f"{dtype.name} {list(shape)}" for dtype, shape in actual)
        expected_str = ", ".join(f"{tensor.type} {list(tensor.shape)}" for tensor in declared)
        raise InvalidTestError(f"{op} produces {actual_str}, but the graph declares {expected_str}")

"""Split each block-scaled tensor of a valid graph into a value tensor and a scale tensor.

ONNX has no block-scaled type. It uses separate tensors, as TOSA's BLOCK_SCALED operators do.
"""

from dataclasses import replace

import numpy as np

from onnx_cases.errors import UnconvertibleError
from onnx_cases.tosa.graph import BLOCK_SIZE, Block, Graph, Operator, Tensor
from onnx_cases.tosa.schema import BLOCK_SCALED

_BLOCK_ATTRS = {"block_size": BLOCK_SIZE}


def split_block_scaled(graph: Graph) -> Graph:
    """Return `graph` with each block-scaled tensor replaced by its values and its scales."""
    tensors = (t for block in graph.blocks.values() for t in block.tensors.values())
    if not any(tensor.type in BLOCK_SCALED for tensor in tensors):
        return graph
    blocks = {name: _Splitter(block).split_block for name, block in graph.blocks.items()}
    state = tuple(_list_parts(graph.main, graph.state_outputs))
    return replace(graph, main=blocks[graph.main.name], blocks=blocks, state_outputs=state)


def _list_parts(block: Block, names: list[str] | tuple[str, ...]) -> list[str]:
    return [part.name for name in names for part in block.tensors[name].list_parts()]


class _Splitter:
    def __init__(self, block: Block) -> None:
        self._block = block
        inputs = _list_parts(block, block.inputs)
        outputs = _list_parts(block, block.outputs)
        self.split_block = Block(block.name, [], {}, inputs, outputs)
        for tensor in block.tensors.values():
            for part in tensor.list_parts():
                self._declare_tensor(part)
        for operator in block.operators:
            self.split_block.operators += self._rewrite_operator(operator)

    def _declare_tensor(self, tensor: Tensor) -> str:
        if self.split_block.tensors.setdefault(tensor.name, tensor) is not tensor:
            raise UnconvertibleError(f"{tensor.name!r} is also the name of part of a block-scaled tensor")
        return tensor.name

    def _is_scaled(self, name: str) -> bool:
        return self._block.tensors[name].type in BLOCK_SCALED

    def _rewrite_operator(self, operator: Operator) -> list[Operator]:
        scaled_input, scaled_output = (any(map(self._is_scaled, n)) for n in (operator.inputs, operator.outputs))
        if not (scaled_input or scaled_output) or operator.op == "DIM":
            return [operator]
        inputs = _list_parts(self._block, operator.inputs)
        outputs = _list_parts(self._block, operator.outputs)
        if operator.op in ("COND_IF", "WHILE_LOOP"):
            return [replace(operator, inputs=inputs, outputs=outputs)]
        if operator.op == "CAST":
            op = "CAST_FROM_BLOCK_SCALED" if scaled_input else "CAST_TO_BLOCK_SCALED"
            return [Operator(op, _BLOCK_ATTRS, inputs, outputs)]
        return [operator, *self._make_scale_operators(operator)] if scaled_output else self._dequantize_inputs(operator)

    def _make_scale_operators(self, operator: Operator) -> list[Operator]:
        """Repeat a data movement `operator`, which moves entire blocks, on the scale tensors."""
        tensors = self._block.tensors
        inputs = [tensors[name].list_parts()[-1].name for name in operator.inputs]
        output = tensors[operator.outputs[0]].list_parts()[-1]
        shapes = {}
        if operator.op == "RESHAPE":
            shapes = {"shape": output.shape}
        elif operator.op == "SLICE":
            start = tensors[inputs[1]].data
            assert start is not None
            shapes = {"start": (*start[:-1], start[-1] // BLOCK_SIZE), "size": output.shape}
        names = [
            self._declare_tensor(Tensor(f"{output.name}.{key}", "SHAPE", (len(sizes),), np.array(sizes)))
            for key, sizes in shapes.items()
        ]
        inputs[1 : 1 + len(names)] = names
        constants = [Operator("CONST_SHAPE", {}, [], [name]) for name in names]
        return [*constants, replace(operator, inputs=inputs, outputs=[output.name])]

    def _dequantize_inputs(self, operator: Operator) -> list[Operator]:
        """Dequantise the block-scaled inputs of `operator`, a convolution or matrix product."""
        casts, inputs = [], list(operator.inputs)
        for index, name in enumerate(operator.inputs):
            if self._is_scaled(name):
                shape = self._block.tensors[name].shape
                decoded = self._declare_tensor(Tensor(f"{operator.outputs[0]}.{index}", "FP32", shape))
                parts = _list_parts(self._block, [name])
                casts.append(Operator("CAST_FROM_BLOCK_SCALED", _BLOCK_ATTRS, parts, [decoded]))
                inputs[index] = decoded
        return [*casts, replace(operator, inputs=inputs)]

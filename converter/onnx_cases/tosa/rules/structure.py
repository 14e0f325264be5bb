"""Check that a block is an acyclic graph in which each tensor has exactly one definition."""

import graphlib

from onnx_cases.dtypes import Array
from onnx_cases.graph import traversal
from onnx_cases.tosa.graph import CONSTANT_OPS, SHAPE_OPS, Block, Operator
from onnx_cases.tosa.rules.node import RuleViolationError

STATIC_OPS = CONSTANT_OPS | SHAPE_OPS
"""The operators whose outputs do not depend on the graph's inputs."""


def get_constants(block: Block) -> dict[str, Array]:
    """Return the data of the constants and the already computed shapes of `block`, by name."""
    names = (name for op in block.operators if op.op in STATIC_OPS for name in op.outputs)
    tensors = (block.tensors[name] for name in names if name in block.tensors)
    return {tensor.name: tensor.data for tensor in tensors if tensor.data is not None}


def sort_topologically(block: Block) -> list[Operator]:
    """Return the operators of `block` in topological order. A file may use any order."""
    operators = block.operators
    producers = {name: i for i, operator in enumerate(operators) for name in operator.outputs}
    dependencies = [[producers[name] for name in operator.inputs if name in producers] for operator in operators]
    try:
        return traversal.sort_topologically(operators, dependencies)
    except graphlib.CycleError as error:
        op = operators[error.args[1][0]].op
        raise _make_error(block, "GraphCycle", f"{op} depends on its own output") from None


def check_structure(block: Block) -> None:
    """Validate the data flow of `block`, whose operators must name only declared tensors."""
    for name in block.inputs + block.outputs:
        if name not in block.tensors:
            raise _make_error(block, "UndeclaredTensor", f"{name!r} is listed but not declared")
    inputs = set(block.inputs)
    if len(inputs) < len(block.inputs):
        raise _make_error(block, "TensorDefinedTwice", f"its inputs {block.inputs} repeat a name")
    produced: dict[str, None] = {}
    for operator in block.operators:
        for name in operator.outputs:
            if name in produced or (name in inputs and operator.op not in CONSTANT_OPS):
                raise _make_error(block, "TensorDefinedTwice", f"{operator.op} overwrites {name!r}")
            produced[name] = None
    for name in [name for op in block.operators for name in op.inputs] + block.outputs:
        if name not in produced and name not in inputs:
            raise _make_error(block, "UndefinedTensor", f"{name!r} is neither an input nor computed")
    # 1.0 forbids shapes among the outputs too, but Arm's tests of CONST_SHAPE have one there.
    for name in block.inputs:
        if block.tensors[name].type == "SHAPE" and name not in produced:
            raise _make_error(block, "ShapeAsGraphInput", f"its input {name!r} is a shape")
    for name in (*block.inputs, *produced):
        tensor = block.tensors[name]
        if min(tensor.shape, default=1) < (min_size := 0 if tensor.type == "SHAPE" else 1):
            detail = f"{name!r} has shape {list(tensor.shape)}, with a size below {min_size}"
            raise _make_error(block, "DimensionSmallerOne", detail)
    sort_topologically(block)


def _make_error(block: Block, rule: str, detail: str) -> RuleViolationError:
    return RuleViolationError(rule, f"block {block.name!r}: {detail}")

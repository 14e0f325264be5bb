"""The first iteration of a Loop or Scan, whose nodes can then be verified in isolation."""

import numpy as np
from onnx import numpy_helper

from onnx_cases.graph import traversal
from onnx_cases.model_analysis import op_categories
from onnx_cases.model_analysis.indexed_model import SubgraphView
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation


def extract_first_iteration(step: NodeEvaluation) -> SubgraphView | None:
    """Return the loop body of `step` on the operands of its first iteration.

    Returns None if there is no iteration, or if an operand is not a tensor.
    """
    node, indexed_model = step.node, step.evaluator.subgraph.indexed_model
    if node.domain or node.op_type not in ("Loop", "Scan") or not (subgraph := step.to_subgraph()):
        return None
    (body,) = traversal.get_subgraphs(node)
    if node.op_type == "Loop":
        if any(subgraph.get_array(name).item() <= 0 for name in node.input[:2] if name):
            return None
        operands = [np.array(0, np.int64), np.array(True), *map(subgraph.get_array, node.input[2:])]
    else:
        # Version 8 has a batch axis, and an operand for the sequence lengths.
        if len(node.input) != len(body.input):
            return None
        operands = list(map(subgraph.get_array, node.input))
        scanned_count = op_categories.get_attribute(node, "num_scan_inputs")
        axes = op_categories.get_attribute(node, "scan_input_axes", [0] * scanned_count)
        directions = op_categories.get_attribute(node, "scan_input_directions", [0] * scanned_count)
        for index, axis, is_reversed in zip(range(-scanned_count, 0), axes, directions, strict=True):
            if not operands[index].shape[axis]:
                return None
            operands[index] = np.asarray(operands[index].take(-is_reversed, axis))
    values = {value.name: array for value, array in zip(body.input, operands, strict=False)}
    values |= {tensor.name: numpy_helper.to_array(tensor) for tensor in body.initializer}
    outputs = [value.name for value in body.output]
    return SubgraphView(
        indexed_model, traversal.prune_dead_nodes(body.node, outputs), outputs, subgraph.values | values
    )

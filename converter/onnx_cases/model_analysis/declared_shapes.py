"""The constraints that a model's declared shapes put on its dynamic dimensions."""

from onnx import GraphProto

from onnx_cases.dtypes import Shape
from onnx_cases.graph import traversal
from onnx_cases.model_analysis.node_evaluation import NodeEvaluation
from onnx_cases.oracle.interval import IntervalTensor

TensorShapes = dict[str, Shape]


def get_tensor_shapes(step: NodeEvaluation) -> TensorShapes:
    """Return the shapes of the operands and results of `step`."""
    values = step.operands | step.results_by_name
    return {name: value.shape for name, value in values.items() if isinstance(value, IntervalTensor)}


def find_violated_dimensions(graph: GraphProto, shapes: TensorShapes) -> set[tuple[str, int]]:
    """Return (tensor, axis) for each dimension that `graph` declares and `shapes` contradict.

    A dimension contradicts its static size, or the first dimension with its name.
    """
    violations = set()
    sizes_by_name: dict[str, int] = {}
    for scope in traversal.iter_graphs(graph):
        for value in *scope.input, *scope.value_info, *scope.output:
            pairs = zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False)
            for axis, (dimension, size) in enumerate(pairs):
                expected_size = dimension.dim_value if dimension.dim_value > 0 else size
                if dimension.dim_param not in ("", "?"):
                    expected_size = sizes_by_name.setdefault(dimension.dim_param, size)
                if size != expected_size:
                    violations.add((value.name, axis))
    return violations

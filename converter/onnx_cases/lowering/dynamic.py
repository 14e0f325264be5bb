"""`--dynamic`: replace the static dimensions of a finished model with dynamic ones."""

from onnx import GraphProto

from onnx_cases.graph import traversal


def make_dimensions_dynamic(main_graph: GraphProto) -> None:
    """Give each input dimension of `main_graph` a unique symbolic name, preserving ranks.

    The dimensions of outputs and subgraph values are cleared, since a runtime could otherwise infer
    the input dimensions from them.
    """
    for graph in traversal.iter_graphs(main_graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            for dimension in value.type.tensor_type.shape.dim:
                dimension.Clear()
    for index, value in enumerate(main_graph.input):
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            dimension.dim_param = f"input{index}_axis{axis}"

"""Cases for the stub libraries. Only a convolution of one element, or a copy, can pass on them."""

import numpy as np

from support import write_onnx_case

ONE = np.ones((1, 1, 1, 1), np.float32)
_SIGNATURE = "g (float[1,1,1,1] x) => (float[1,1,1,1] y)"
# For each name, a graph whose output for the input ONE is ONE.
GRAPHS = {
    "copy": f"{_SIGNATURE} {{ y = Identity(x) }}",
    "abs": f"{_SIGNATURE} {{ y = Abs(x) }}",
    "conv": f"{_SIGNATURE} {{ y = Conv(x, x) }}",
    "matmul": f"{_SIGNATURE} {{ y = MatMul(x, x) }}",
    "pool": f"{_SIGNATURE} {{ y = AveragePool<kernel_shape=[1,1]>(x) }}",
}


def write_cases(directory, *graphs):
    """Write a case for each graph or name in GRAPHS, to be run in this order."""
    for index, graph in enumerate(graphs):
        write_onnx_case(directory / "cases" / f"{index:03}", GRAPHS.get(graph, graph), [ONE], [ONE])
    return directory / "cases"

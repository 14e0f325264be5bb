"""The oracle rejects operand shapes that numpy would broadcast or slice, and that ONNX forbids."""

import numpy as np
import pytest

from one_node import make_node_model
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.evaluate import compute_output_arrays


def make_floats(*shapes):
    return [np.ones(shape, np.float32) for shape in shapes]


def make_indices(*shape, dtype=np.int64):
    return np.zeros(shape, dtype)


RECURRENT = [*make_floats((3, 2, 4), (1, 6, 4), (1, 6, 2), (1, 12)), np.int32([3, 3]), *make_floats((1, 2, 2))]
UNPOOLED = [*make_floats((1, 1, 4)), np.int64([[[0, 1, 2, 3]]]), np.int64([1, 1, 8])]
POOL = {"kernel_shape": [2], "strides": [2]}
# The operator, its opset, valid inputs, attributes, and the index and the value of an invalid input.
CASES = [
    ("GRU", 22, RECURRENT, {"hidden_size": 2}, 3, *make_floats((2, 12))),
    ("GRU", 22, RECURRENT, {"hidden_size": 2}, 4, np.int32([3])),
    ("GRU", 22, RECURRENT, {"hidden_size": 2}, 5, *make_floats((2, 2, 2))),
    ("ReverseSequence", 22, [*make_floats((3, 2)), make_indices(2)], {}, 1, make_indices(1)),
    ("MaxUnpool", 22, UNPOOLED, POOL, 2, np.int64([2, 1, 8])),
    ("MaxUnpool", 22, UNPOOLED, POOL, 2, np.int64([1, 1, 4])),
    ("MaxUnpool", 22, UNPOOLED, POOL, 2, np.int64([1, 1, 8, 1])),
    ("Sum", 7, make_floats((2, 3), (2, 3)), {}, 1, *make_floats((1, 3))),
    ("Gemm", 22, make_floats((2, 3), (3, 4), (2, 1)), {}, 0, *make_floats((1, 3))),
    ("Gemm", 29, make_floats((2, 5, 3), (5, 7), (2, 1, 7)), {"transA": 1}, 0, *make_floats((1, 5, 3))),
    ("Gemm", 29, make_floats((5,), (5, 7), (7,)), {"transA": 1}, 2, *make_floats((1, 7))),
    ("LayerNormalization", 22, make_floats((2, 3), (3,)), {}, 0, *make_floats((2, 1))),
    ("BatchNormalization", 22, make_floats((2, 3, 2), *[(3,)] * 4), {}, 3, *make_floats((1,))),
    ("Conv", 22, make_floats((1, 1, 3), (2, 1, 1), (2,)), {}, 2, *make_floats((1,))),
    ("ConvTranspose", 22, make_floats((1, 2, 3), (2, 1, 1), (2,)), {"group": 2}, 2, *make_floats((1,))),
    ("QuantizeLinear", 22, [*make_floats((1, 2), (2,)), make_indices(2, dtype="u1")], {}, 1, *make_floats((1,))),
    ("GatherND", 22, [*make_floats((2, 3)), make_indices(2, 1)], {"batch_dims": 1}, 1, make_indices(1, 1)),
    ("ScatterND", 22, [*make_floats((2, 3)), make_indices(1, 1), *make_floats((1, 3))], {}, 2, *make_floats((1, 1))),
    ("ScatterElements", 22, [*make_floats((2,)), np.int64([0, 1]), *make_floats((2,))], {}, 1, make_indices(1)),
    ("NegativeLogLikelihoodLoss", 22, [*make_floats((2, 3)), make_indices(2)], {}, 0, *make_floats((1, 3))),
    ("Attention", 23, make_floats(*[(2, 1, 2, 2)] * 3), {}, 0, *make_floats((1, 1, 2, 2))),
    ("RotaryEmbedding", 23, make_floats((2, 1, 3, 2), (2, 3, 1), (2, 3, 1)), {}, 2, *make_floats((1, 3, 1))),
    ("TensorScatter", 24, make_floats((2, 4, 2), (2, 1, 2)), {}, 1, *make_floats((1, 1, 2))),
]


def evaluate_node(op_type, opset, inputs, attributes):
    return compute_output_arrays(*make_node_model(op_type, inputs, opset, 1, attributes))


@pytest.mark.parametrize(("op_type", "opset", "inputs", "attributes", "index", "invalid_input"), CASES)
def test_an_invalid_shape_is_rejected(op_type, opset, inputs, attributes, index, invalid_input):
    assert evaluate_node(op_type, opset, inputs, attributes)[0].size
    with pytest.raises(UndefinedBehaviorError):
        evaluate_node(op_type, opset, [*inputs[:index], invalid_input, *inputs[index + 1 :]], attributes)

"""An output's interval must contain the result for every operand in the inputs' intervals."""

from random import Random

import numpy as np
import pytest

from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.op_generator import Node, list_supported_versions
from onnx_cases.generate.op_generators import load_generators
from onnx_cases.generate.sampler import SampleRejectedError
from onnx_cases.graph.schemas import ValueType
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.values import make_interval

FLOAT_OPERATORS = """Conv ConvTranspose DeformConv Col2Im MaxPool AveragePool LpPool MaxUnpool
MaxRoiPool RoiAlign Resize GridSample AffineGrid QuantizeLinear DynamicQuantizeLinear
RNN GRU LSTM DFT STFT SoftmaxCrossEntropyLoss""".split()
INTEGER_OPERATORS = "DequantizeLinear MatMulInteger QLinearMatMul ConvInteger QLinearConv Resize".split()


def sample_node(op_type, dtype, seed):
    random, opset = Random(seed), max(v for v in list_supported_versions("")[op_type] if v <= 22)
    while True:
        g = GraphGenerator(random, opset, "ordinary", False, False)
        try:
            load_generators()[op_type].function(Node(g, op_type, ValueType(np.dtype(dtype))))
        except SampleRejectedError:
            continue
        return g.scope, g.graph.node[-1]


def widen_and_perturb(x, rng):
    """Return an interval around `x`, and another tensor within that interval."""
    signs = rng.choice([-1, 1], x.shape)
    if isinstance(x, FloatInterval):
        tolerance = 2.0**-9 * np.abs(x.value)
        other = (x.value + 0.4 * tolerance * signs).astype(x.dtype)
        return x.widen_absolute(tolerance), make_interval(np.asarray(other))
    low, high = np.maximum(x.value, 1) - 1, np.minimum(x.value, 254) + 1
    return x.with_arrays(x.value, low, high), make_interval(np.where(signs < 0, low, high))


@pytest.mark.parametrize(
    ("op_type", "dtype"),
    [(name, np.float32) for name in FLOAT_OPERATORS] + [(name, np.uint8) for name in INTEGER_OPERATORS],
)
@np.errstate(all="ignore")
def test_the_interval_contains_the_result_for_any_operand(op_type, dtype):
    checked_count = 0
    for seed in range(8):
        scope, node = sample_node(op_type, dtype, seed)
        intervals = [scope.values[name] if name else None for name in node.input]
        perturbed, rng = list(intervals), np.random.default_rng(seed)
        for i, x in enumerate(intervals[: 1 if op_type == "Resize" else None]):
            if x and x.dtype == dtype:
                intervals[i], perturbed[i] = widen_and_perturb(x, rng)
        for y, other in zip(scope.compute_node(node, intervals), scope.compute_node(node, perturbed), strict=True):
            is_specified = np.ones(y.shape, bool) if y.undefined_flags is None else y.undefined_flags == 0
            is_inside = ((y.low <= other.value) & (other.value <= y.high)) | np.isnan(y.value)
            assert is_inside[is_specified].all(), f"seed {seed}"
            checked_count += is_specified.sum()
    assert checked_count

"""Small TOSA graphs, lowered and run, for the tests of the lowerings."""

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from onnx_cases.limits import ConversionOptions, Limits
from onnx_cases.lowering.builder import Builder
from onnx_cases.tosa.graph import DTYPES, Block, Graph, Operator, Tensor
from onnx_cases.tosa.lower import lower_graph
from onnx_cases.tosa.versions import VERSIONS

TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items() if name != "SHAPE"}


def make_tensor(name, value, constant=False):
    """Make a Tensor like `value`. A list represents a shape value."""
    array = np.asarray(value)
    tosa_type = "SHAPE" if isinstance(value, list) else TYPE_NAMES[array.dtype]
    return Tensor(name, tosa_type, array.shape, array if constant else None)


def make_operator_graph(op, operands, results, attributes, constant=False, version=(1, 0)):
    """Return a graph of `op` and its inputs. `results` supplies only output types and shapes."""
    input_tensors = {f"in{i}": make_tensor(f"in{i}", x, constant) for i, x in enumerate(operands)}
    output_tensors = {f"out{i}": make_tensor(f"out{i}", x) for i, x in enumerate(results)}
    operators = [Operator("CONST", {}, [], [name]) for name in input_tensors if constant]
    operators.append(Operator(op, attributes, list(input_tensors), list(output_tensors)))
    main = Block(
        "main", operators, input_tensors | output_tensors, [] if constant else list(input_tensors), list(output_tensors)
    )
    inputs = {} if constant else dict(zip(input_tensors, map(np.asarray, operands), strict=True))
    return Graph(VERSIONS[version], main, {}, Limits()), inputs


def convert_graph(graph, inputs):
    g = Builder(ConversionOptions())
    feeds = lower_graph(graph, g, inputs).inputs
    model = onnx.load_from_string(g.serialize_model(name="test", source="test"))
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == list(feeds)
    return model, feeds


def run_model(model, feeds, runtime="ort"):
    if runtime == "reference":
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(model).run(None, feeds)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, feeds)


def list_ops_under_test(model):
    return [node.op_type for node in model.graph.node if node.name.startswith("subject.")]


def check_lowering(op, operands, expected, *, version=(1, 0), runtime="ort", atol=0, **attributes):
    """Compare the lowering with `expected`, with the operands as constants and as inputs."""
    expected = expected if isinstance(expected, list) else [expected]
    for constant in True, False:
        model, feeds = convert_graph(*make_operator_graph(op, operands, expected, attributes, constant, version))
        assert list_ops_under_test(model)
        for actual, reference in zip(run_model(model, feeds, runtime), expected, strict=True):
            assert (actual.dtype, actual.shape) == (reference.dtype, reference.shape)
            # float64 holds every TOSA type exactly.
            np.testing.assert_allclose(actual.astype(np.float64), reference.astype(np.float64), rtol=0, atol=atol)
    return model


def sample_integers(rng, dtype, shape):
    """Sample values of `dtype`, of which about half are 0, 1, -1 or near its limits."""
    minimum, maximum = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = rng.choice([minimum, minimum + 1, max(-1, minimum), 0, 1, maximum - 1, maximum], shape)
    uniform = rng.integers(minimum, maximum + 1, shape)
    return np.where(rng.random(shape) < 0.5, edges, uniform).astype(dtype)


def map_elements(function, dtype, *arrays):
    """Apply `function` elementwise to `arrays` as Python numbers. Integers wrap to `dtype`."""
    results = np.frompyfunc(function, len(arrays), 1)(*(array.astype(object) for array in arrays))
    return np.array(np.asarray(results).tolist()).astype(dtype)


def clip(value, dtype):
    return min(max(value, np.iinfo(dtype).min), np.iinfo(dtype).max)

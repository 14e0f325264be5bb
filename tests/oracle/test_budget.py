"""The oracle enforces --max-tensor-mb before it allocates, and --timeout in every loop."""

import itertools
import tracemalloc

import numpy as np
import onnx
import pytest

from one_node import f32, make_node_model
from onnx_cases.limits import Limits
from onnx_cases.oracle import budget
from onnx_cases.oracle.budget import limit_oracle
from onnx_cases.oracle.errors import OracleTimeoutError, SizeLimitError
from onnx_cases.oracle.evaluate import evaluate_model

# Each output or temporary array below has at least N * N elements, and each operand far fewer.
N = 3000
OVERSIZED_LENGTH = N * N


def make_ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def make_indices(*shape):
    return np.zeros(shape, np.int64)


COLUMN, ROW, PIXEL, SEQUENCE = (make_ones(N, 1), make_ones(1, N), make_ones(1, 1, 1, 1), make_ones(1, 1, N, 1))
BYTE_COLUMN, BYTE_ROW = make_ones(N, 1, dtype=np.uint8), make_ones(1, N, dtype=np.uint8)
POOL = {"kernel_shape": [1, 1], "pads": [0, 0, N, N]}
OVERSIZED = [
    *((op_type, [COLUMN, ROW], {}) for op_type in "Add Div Pow Max Sum Less Equal MatMul".split()),
    ("Gemm", [COLUMN, ROW], {}),
    ("Mod", [COLUMN, ROW], {"fmod": 1}),
    ("And", [COLUMN > 0, ROW > 0], {}),
    ("BitwiseOr", [BYTE_COLUMN, BYTE_ROW], {}),
    ("MatMulInteger", [BYTE_COLUMN, BYTE_ROW], {}),
    ("StringConcat", [np.full((N, 1), "a", object), np.full(N, "b", object)], {}),
    ("Where", [COLUMN > 0, ROW, ROW], {}),
    ("MatMul", [make_ones(N, 0), make_ones(0, N)], {}),
    ("Einsum", [make_ones(N), make_ones(N)], {"equation": "i,j->ij"}),
    ("Einsum", [make_ones(N), make_ones(N), make_ones(1)], {"equation": "i,j,k"}),
    ("Einsum", [COLUMN, ROW], {"equation": "...,...->..."}),
    ("Gather", [ROW, make_indices(N)], {}),
    ("GatherND", [ROW, make_indices(N, 1)], {}),
    ("Concat", [BYTE_ROW] * N, {"axis": 0}),
    ("EyeLike", [make_ones(1000, 1000, dtype=np.bool_)], {"dtype": onnx.TensorProto.DOUBLE}),
    ("NonZero", [make_ones(*[2] * 18, dtype=np.bool_)], {}),
    ("ConstantOfShape", [[N, N]], {}),
    ("Range", [f32(0), f32(1), f32(1 / OVERSIZED_LENGTH)], {}),
    ("Range", [0, 10**12, 1], {}),
    ("Expand", [f32(1), [N, N]], {}),
    ("Tile", [make_ones(1, 1), [N, N]], {}),
    ("OneHot", [make_indices(N), N, f32([0, 1])], {}),
    *(("Pad", [make_ones(2, 2), [0, 0, N, N]], {"mode": mode}) for mode in ("constant", "edge")),
    ("CenterCropPad", [make_ones(1, 1), [N, N]], {}),
    *(("Resize", [make_ones(2, 2), None, f32([N, N])], {"mode": mode}) for mode in ("nearest", "cubic")),
    ("Resize", [ROW, None, None, [N, 1]], {}),
    ("Upsample", [make_ones(1, 1), f32([N, N])], {"opset": 9}),
    *((op_type, [], {"shape": [N, N]}) for op_type in ("RandomNormal", "RandomUniform")),
    ("Multinomial", [COLUMN], {"sample_size": N}),
    *((f"{name}Window", [OVERSIZED_LENGTH], {}) for name in ("Hann", "Hamming", "Blackman")),
    ("MelWeightMatrix", [N, 2 * N, 8000, f32(0), f32(4000)], {}),
    ("DFT", [make_ones(1, 2, 1), OVERSIZED_LENGTH], {}),
    ("STFT", [make_ones(1, 2 * N, 1), 1, None, N], {}),
    ("AffineGrid", [make_ones(1, 2, 3), [1, 1, N, N]], {}),
    ("GridSample", [make_ones(1, N, 1, 1), make_ones(1, N, 1, 2)], {}),
    ("Conv", [PIXEL, PIXEL], {"pads": [0, 0, N, N]}),
    ("Conv", [PIXEL, PIXEL], {"pads": [0, 0, N, N], "strides": [N, N]}),
    ("Conv", [SEQUENCE, make_ones(N, 1, 1, 1)], {}),
    ("ConvTranspose", [make_ones(1, 1, 2, 2), PIXEL], {"strides": [N, N]}),
    ("ConvTranspose", [SEQUENCE, SEQUENCE], {}),
    *((op_type, [PIXEL], POOL) for op_type in ("MaxPool", "AveragePool", "LpPool")),
    ("MaxUnpool", [PIXEL, make_indices(1, 1, 1, 1), [1, 1, N, N]], {"kernel_shape": [1, 1]}),
    ("Col2Im", [make_ones(1, 1, 1), [N, N], [1, 1]], {"strides": [N, N]}),
    ("RoiAlign", [PIXEL, make_ones(1, 4), make_indices(1)], {"output_height": N, "output_width": N}),
    ("RoiAlign", [PIXEL, make_ones(1, 4), make_indices(1)], {"sampling_ratio": N}),
    ("MaxRoiPool", [PIXEL, make_ones(1, 5)], {"pooled_shape": [N, N]}),
    ("LRN", [PIXEL], {"size": OVERSIZED_LENGTH}),
    ("Attention", [SEQUENCE] * 3, {"opset": 23}),
    ("RNN", [make_ones(30 * N, 1, 1), make_ones(1, 100, 1), make_ones(1, 100, 100)], {}),
    ("StringSplit", [np.array(["a " * N, *["a"] * N], object)], {}),
    (
        "TfIdfVectorizer",
        [make_indices(1)],
        {"max_gram_length": 1, "min_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
        | {"ngram_counts": [0], "ngram_indexes": [OVERSIZED_LENGTH], "pool_int64s": [0]},
    ),
]


@pytest.mark.parametrize("tracks_bounds", [True, False])
@pytest.mark.parametrize(("op_type", "inputs", "attributes"), OVERSIZED)
def test_an_oversized_tensor_is_rejected_before_allocation(op_type, inputs, attributes, tracks_bounds):
    attributes = dict(attributes)
    model, feeds = make_node_model(op_type, inputs, attributes.pop("opset", 22), 1, attributes)
    # Importing the operators is not part of the measurement.
    evaluate_model(*make_node_model("Neg", [f32(1)], 22, 1, {}))
    message = r"4 MB for one tensor \(--max-tensor-mb\)"
    tracemalloc.start()
    try:
        with limit_oracle(Limits(max_tensor_mb=4)), pytest.raises(SizeLimitError, match=message):
            evaluate_model(model, feeds, tracks_bounds)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < OVERSIZED_LENGTH


def test_a_tensor_at_the_limit_is_computed():
    model, feeds = make_node_model("Add", [make_ones(512, 1), make_ones(512)], 22, 1, {})
    with limit_oracle(Limits(max_tensor_mb=1)):
        assert evaluate_model(model, feeds).outputs[0].shape == (512, 512)


def parse_model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "local": 1]> {text}')


def make_loop(body, trip_count="n"):
    return f"""Loop({trip_count}, go, x)
        <body = b (int64 i, bool c, float v) => (bool d, float w) {{ {body} }}>"""


def evaluate_nodes(nodes, functions="", n=10**12):
    model = parse_model(f"g (int64 n, bool go, float x) => (float y) {{ {nodes} }} {functions}")
    return evaluate_model(model, {"n": np.array(n), "go": np.array(True), "x": f32(1)}, False).outputs[0]


@pytest.fixture
def clock(monkeypatch):
    """The deadline's clock advances by one second each time that it is read."""
    ticks = itertools.count()
    monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": ticks.__next__}))
    return ticks


COUNTED_BODY = "d = Identity(c) w = Neg(v)"
CONDITIONAL_BODY = "d = Equal(v, v) w = Neg(v)"
INNER_LOOP = """d = Identity(c) w = Loop(n, go, v) <body = e (int64 j, bool p, float q)
    => (bool r, float s) { r = Equal(q, q) s = Neg(q) }>"""
LONG_SEQUENCE = "s = Constant<value_ints=[100000, 1, 1]>() t = Expand(x, s)"
DOUBLING_FUNCTIONS = " ".join(
    f"""<domain: "local", opset_import: ["": 21, "local": 1]> F{depth} (a) => (c) {{
        {f"b = local.F{depth - 1}(a) c = local.F{depth - 1}(b)" if depth else "c = Neg(a)"} }}"""
    for depth in range(40)
)


@pytest.mark.parametrize(
    "nodes",
    [
        f"y = {make_loop(COUNTED_BODY)}",
        f"y = {make_loop(CONDITIONAL_BODY, '""')}",
        f"y = {make_loop(INNER_LOOP)}",
        f"{LONG_SEQUENCE} y = Scan(t) <num_scan_inputs=1, body = b (a) => (o) {{ o = Neg(a) }}>",
        f"{LONG_SEQUENCE} w = Constant<value=float[1,1,1] {{1}}>() y = RNN(t, w, w)",
        f"{LONG_SEQUENCE} y = SplitToSequence(t)",
        "y = local.F39(x)",
    ],
)
def test_a_long_loop_raises_at_the_deadline(clock, nodes):
    with limit_oracle(timeout=50), pytest.raises(OracleTimeoutError, match="timeout of 50 s"):
        evaluate_nodes(nodes, DOUBLING_FUNCTIONS)
    assert next(clock) < 55


def test_a_loop_that_cannot_finish_in_time_is_abandoned_early(clock):
    with limit_oracle(timeout=10**5), pytest.raises(OracleTimeoutError):
        evaluate_nodes(f"y = {make_loop(COUNTED_BODY)}", n=2**62)
    assert next(clock) < 2000


def test_a_loop_whose_condition_ends_it_is_not_abandoned():
    body = "k = Constant<value_int=1100>() d = Less(i, k) w = Neg(v)"
    assert evaluate_nodes(f"y = {make_loop(body)}", n=2**62).value == -1


def test_a_scan_output_is_rejected_once_it_reaches_the_size_limit():
    nodes = """s = Constant<value_ints=[100000]>()
        y = Loop(n, go) <body = b (int64 i, bool c) => (bool d, float[?] o) {
            d = Identity(c) o = Expand(x, s) }>"""
    with limit_oracle(Limits(max_tensor_mb=1)), pytest.raises(SizeLimitError, match=r"\[3, 100000"):
        evaluate_nodes(nodes)

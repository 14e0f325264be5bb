"""Intervals across several nodes, unspecified elements, and unsupported operators."""

import numpy as np
import onnx
import pytest

from one_node import OracleOutput, f32, run_node
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.oracle.evaluate import evaluate_model

NAN, INF = np.nan, np.inf


def run_graph(text, opset=21, **inputs):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} {text}")
    return OracleOutput(evaluate_model(model, {name: np.asarray(x) for name, x in inputs.items()}).outputs[0])


def test_a_value_near_a_threshold_accepts_both_outcomes():
    text = "g (float[2] x) => (float[2] y) { e = Exp(x) l = Log(e) y = Floor(l) }"
    y = run_graph(text, x=f32([3, 3.5]))
    assert (y.low.tolist(), y.high.tolist()) == ([2, 3], [3, 3])


def test_a_near_tie_accepts_either_index():
    text = "g (float[2,2] x) => (int64[2] y) { e = Exp(x) y = ArgMax<axis=1, keepdims=0>(e) }"
    y = run_graph(text, x=f32([[1, 1.0000001], [1, 1.1]]))
    assert y.accepts_values([0, 1]).all() and y.accepts_values([1, 1]).all()
    assert y.accepts_values([1, 0]).tolist() == [True, False]


def test_a_float16_intermediate_may_be_kept_in_float32():
    text = "g (float16[1] x, float16[1] k) => (float16[1] y) { m = Mul(x, k) y = Div(m, k) }"
    y = run_graph(text, x=np.float16([60000]), k=np.float16([4]))
    assert y.accepts_values([60000]).all() and y.accepts_values([INF]).all()
    assert not run_graph(text, x=np.float16([6000]), k=np.float16([4])).accepts_values([5900]).any()


@pytest.mark.parametrize("middle_op", ["", "Abs", "Identity", "Cast<to=10>", "Transpose"])
def test_a_cast_rounds_only_directly_before_a_cast_to_another_type(middle_op):
    chain = f"h0 = Cast<to=10>(x) h = {middle_op}(h0)" if middle_op else "h = Cast<to=10>(x)"
    y = run_graph(f"g (float[1] x) => (float[1] y) {{ {chain} y = Cast<to=1>(h) }}", x=f32([0.1]))
    assert y.encloses_values(f32(np.float16([0.1])))
    assert y.encloses_values(f32([0.1])) == bool(middle_op)


@pytest.mark.parametrize("second_node", ["Cast<to=10>(a)", "CastLike(a, c)", "Identity(a)"])
def test_a_chain_of_float16_casts_need_not_overflow(second_node):
    text = f"""g (float[2] x, float16[2] c) => (float16[2] y) {{
        a = Cast<to=10>(x) b = {second_node} y = Mul(b, c) }}"""
    y = run_graph(text, x=f32([4e5, 1]), c=np.float16([0.125, 1]))
    assert y.accepts_values(np.float16([5e4, 1])).all() and y.accepts_values([INF, 1]).all()
    assert not y.accepts_values([INF, 1.01])[1]


def test_a_large_integer_keeps_its_interval_width():
    text = """g (float[2] x, int64 k) => (int64 y) {
        e = Exp(x) i = ArgMax<keepdims=0>(e) y = Add(i, k) }"""
    y = run_graph(text, x=f32([1, 1.0000001]), k=2**53)
    assert y.accepts_values(2**53) and y.accepts_values(2**53 + 1)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "expected"),
    [
        ("Max", [f32([NAN, 1]), f32([2, 2])], {}, [True, False]),
        ("Relu", [f32([NAN, -INF])], {}, [True, False]),
        ("ArgMax", [f32([[1, NAN], [1, 2]])], {"axis": 1, "keepdims": 0}, [True, False]),
        ("Add", [np.int8([100, 1]), np.int8([100, 1])], {}, [True, False]),
        ("Add", [np.uint8([200, 155]), np.uint8([100, 100])], {}, [True, False]),
        ("Div", [np.int32([-(2**31), 7]), np.int32([-1, -2])], {}, [True, False]),
        ("Cast", [f32([300, NAN, 127.9])], {"to": onnx.TensorProto.INT8}, [True, True, False]),
        ("Gather", [f32([1, 2]), [2, -2]], {}, [True, False]),
        ("Add", [f32([INF, NAN]), f32([-INF, 1])], {}, [False, False]),
        ("Log", [f32([0, -1])], {}, [False, False]),
        ("MatMul", [np.array([[1e308, -1e308]]), np.array([16.0, 16])], {}, [True]),
        ("Einsum", [f32([1, -2]), f32([INF])], {"equation": "i,j->j"}, [True]),
    ],
)
def test_unspecified_elements_are_flagged(op_type, inputs, attributes, expected):
    assert run_node(op_type, *inputs, **attributes).undefined_flags.tolist() == expected


def test_pow_of_negative_infinity_matches_c():
    assert run_node("Pow", f32([-INF, 4]), f32(0.5)).value.tolist() == [INF, 2]


def test_an_unspecified_element_flags_only_its_dependents():
    text = """g (float[2,2] x) => (float[2] y) {
        r = Relu(x) y = ReduceSumSquare<axes=[1], keepdims=0>(r) }"""
    y = run_graph(text, 13, x=f32([[NAN, 1], [3, 4]]))
    assert (y.undefined_flags.tolist(), y.value[1]) == ([True, False], 25)


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.25), (13, 0.5)])
def test_semantics_follow_the_operator_version(opset, expected):
    y = run_node("Softmax", np.zeros((1, 2, 2), np.float32), axis=1, opset=opset)
    assert (y.value == expected).all()


@pytest.mark.parametrize(("trip_count", "expected"), [(0, []), (3, [0, 1, 2])])
def test_a_loop_outputs_its_iteration_numbers(trip_count, expected):
    text = """g (int64 n) => (int64[?] y) { y = Loop(n, "") <
        body = b (int64 i, bool c) => (bool d, int64 o) { d = Identity(c) o = Identity(i) }> }"""
    assert run_graph(text, n=trip_count).value.tolist() == expected


def test_a_local_function_receives_its_attributes():
    text = """g (float[1] x) => (float[1] y) { y = local.F<slope=0.5>(x) }
        <domain: "local", opset_import: ["": 21]>
        F <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    assert run_graph(text, x=f32([-4])).value.tolist() == [-2]


def test_a_shape_that_depends_on_rounding_is_unknown():
    text = """g (float[1] x) => (float[?] y) {
        e = Exp(x) l = Log(e) n = Cast<to=7>(l) y = ConstantOfShape(n) }"""
    assert run_graph(text, x=f32([3])).is_unknown
    assert run_graph(text, x=f32([3.5])).value.shape == (3,)


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        ("local.Mystery(x)", 21, "no operator local.Mystery"),
        ("Relu<mood=1>(x)", 21, "no attribute 'mood'"),
        ("Relu(x)", 999, "newer than the oracle"),
        ("Add(x, x)", 6, "from opset 7"),
    ],
)
def test_an_unsupported_node_raises_with_the_reason(node, opset, message):
    with pytest.raises(OracleUnsupportedError, match=message):
        run_graph(f"g (float[1] x) => (float[1] y) {{ y = {node} }}", opset, x=f32([1]))


@pytest.mark.parametrize("node", ["Gather(x, i)", "GatherND(x, i)", "ScatterND(x, i, x)"])
@pytest.mark.parametrize(("index", "is_illegal"), [(0, False), (1, True)])
def test_an_out_of_range_index_into_an_empty_tensor_is_illegal(node, index, is_illegal):
    text = f'<ir_version: 10, opset_import: ["": 21]> g (float[1,0] x, int64[1,1] i) => (y) {{ y = {node} }}'
    inputs = {"x": np.zeros((1, 0), np.float32), "i": np.array([[index]])}
    assert evaluate_model(onnx.parser.parse_model(text), inputs).is_illegal == is_illegal


@pytest.mark.parametrize(("length", "is_illegal"), [(3, False), (4, True)])
def test_an_excessive_output_shape_is_illegal_for_an_empty_batch(length, is_illegal):
    text = f"""<ir_version: 10, opset_import: ["": 21]> g (float[0,1,3] x) => (y) <float[1,1,1] w = {{1}}> {{
        y = ConvTranspose<output_shape = [{length}]>(x, w) }}"""
    inputs = {"x": np.zeros((0, 1, 3), np.float32)}
    assert evaluate_model(onnx.parser.parse_model(text), inputs).is_illegal == is_illegal

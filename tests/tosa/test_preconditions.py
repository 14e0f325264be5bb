"""REQUIREs on data, at their boundaries, and seeded inputs that satisfy them."""

import numpy as np
import pytest

from onnx_cases.errors import InvalidTestError
from onnx_cases.tosa import block_scaling, rules
from onnx_cases.tosa.graph import DTYPES
from onnx_cases.tosa.preconditions import find_violation, sample_valid_inputs
from onnx_cases.tosa.versions import V0_40, V1_0
from tosa.valid_graphs import (
    EXAMPLE_KEYS,
    make_block,
    make_conditional,
    make_countdown,
    make_example,
    make_graph,
    make_operator_graph,
)

MIN, MAX = -(2**31), 2**31 - 1
NAN, INF = float("nan"), float("inf")


def check_inputs(graph, **values):
    assert rules.find_violation(graph) is None
    tensors = [graph.main.tensors[name] for name in graph.main.inputs]
    inputs = {t.name: np.full(t.shape, values.get(t.name, 0), DTYPES[t.type]) for t in tensors}
    return find_violation(graph, inputs)


def make_binary_graph(version, op, tosa_type, **attributes):
    return make_operator_graph(version, op, f"{tosa_type}[] {tosa_type}[] -> {tosa_type}[]", **attributes)


def make_rescale_graph(version, source, multiplier, shift, *, scale32, zero_point=0):
    flags = {"scale32": scale32, "per_channel": False, "a": f"{source}[3,2]"}
    if version == V0_40:
        attributes = {"multiplier": [multiplier], "shift": [shift], "output_zp": zero_point}
        return make_example(V0_40, "RESCALE", **flags, **attributes, input_zp=0)
    operands = {
        "b": f"INT{32 if scale32 else 16}[1]={multiplier}",
        "c": f"INT8[1]={shift}",
        "d": f"{source}[1]=0",
        "e": f"INT8[1]={zero_point}",
    }
    return make_example(V1_0, "RESCALE", **flags, **operands, input_unsigned=False)


def list_boundary_cases(version):
    """List (graph, data that just satisfies a REQUIRE, data that just violates it)."""
    mul = {"shift": 1} if version == V0_40 else {"c": "INT8[1]=1"}
    negate = {"input1_zp": 0, "output_zp": 0}
    if version == V1_0:
        negate = {"b": "INT32[1]=0", "c": "INT32[1]=0"}
    negate |= {"a": "INT32[3]", "y": "INT32[3]"}
    shift = make_binary_graph(version, "ARITHMETIC_RIGHT_SHIFT", "INT8", round=False)
    max_shift = 31 if version == V0_40 else 15
    return [
        (make_binary_graph(version, "ADD", "INT32"), {"a": MAX - 1, "b": 1}, {"a": MAX, "b": 1}),
        (make_binary_graph(version, "SUB", "INT32"), {"a": -1, "b": MIN}, {"a": 0, "b": MIN}),
        (make_binary_graph(version, "INTDIV", "INT32"), {"a": 1, "b": 1}, {"a": 1, "b": 0}),
        (make_binary_graph(version, "INTDIV", "INT32"), {"a": MIN + 1, "b": -1}, {"a": MIN, "b": -1}),
        (make_operator_graph(version, "ABS", "INT32[] -> INT32[]"), {"a": MIN + 1}, {"a": MIN}),
        (make_example(version, "NEGATE", **negate), {"a": MIN + 1}, {"a": MIN}),
        (make_example(version, "MUL", **mul), {"a": MAX, "b": 2}, {"a": 65535, "b": 65537}),
        (shift, {"b": 7}, {"b": 8}),
        (shift, {"b": 0}, {"b": -1}),
        (make_binary_graph(version, "LOGICAL_LEFT_SHIFT", "INT16"), {"b": max_shift}, {"b": max_shift + 1}),
        (make_example(version, "REDUCE_SUM"), {"a": [MAX, -1, 1]}, {"a": [MAX, 1, -1]}),
        (make_example(version, "GATHER"), {"b": 4}, {"b": 5}),
        (make_example(version, "GATHER"), {"b": 0}, {"b": -1}),
        (make_example(version, "SCATTER"), {"b": [4, 0, 1, 2]}, {"b": [4, 0, 1, 4]}),
        (make_example(version, "SCATTER"), {"b": [4, 0, 1, 2]}, {"b": [5, 0, 1, 2]}),
        (make_rescale_graph(version, "INT32", 9, 4, scale32=True), {"a": 7}, {"a": 8}),
        (make_rescale_graph(version, "INT32", 9, 4, scale32=True), {"a": -8}, {"a": -9}),
        (make_rescale_graph(version, "INT48", 4, 2, scale32=False), {"a": MAX}, {"a": MAX + 1}),
    ]


@pytest.mark.parametrize(("graph", "inside", "outside"), list_boundary_cases(V0_40) + list_boundary_cases(V1_0))
def test_precondition_boundary(graph, inside, outside):
    assert check_inputs(graph, **inside) is None
    assert check_inputs(graph, **outside).startswith(f"{graph.main.operators[-1].op} requires")


@pytest.mark.parametrize("version", [V0_40, V1_0])
@pytest.mark.parametrize(("multiplier", "shift", "operand"), [(-1, 9, "multiplier"), (1, 1, "shift"), (1, 63, "shift")])
def test_scale_of_rescale(version, multiplier, shift, operand):
    assert f"but {operand}[0] is" in check_inputs(make_rescale_graph(version, "INT8", multiplier, shift, scale32=True))


def test_only_1_0_constrains_the_addition_of_the_zero_point():
    old, new = (make_rescale_graph(v, "INT48", 4, 2, scale32=False, zero_point=1) for v in (V0_40, V1_0))
    assert check_inputs(old, a=MAX) is None
    assert "with output_zp" in check_inputs(new, a=MAX)


def test_unsigned_values_are_zero_extended():
    graph = make_example(V1_0, "RESCALE")  # The zero point is 200, and channel 0 allows -8 to 7.
    assert check_inputs(graph, a=207 - 256) is None
    assert check_inputs(graph, a=208 - 256).endswith("[0, 0] is 8")


@pytest.mark.parametrize(("a", "b"), [(-1, 2), (0, 0), (NAN, 1), (1, NAN), (INF, 1), (1, -INF)])
def test_only_1_0_constrains_pow(a, b):
    assert check_inputs(make_binary_graph(V0_40, "POW", "FP32"), a=a, b=b) is None
    assert check_inputs(make_binary_graph(V1_0, "POW", "BF16"), a=-0.0, b=2) is None
    assert check_inputs(make_binary_graph(V1_0, "POW", "BF16"), a=a, b=b).startswith("POW requires")


def test_mul_may_wrap_without_a_shift_and_shifts_only_int32():
    assert check_inputs(make_example(V1_0, "MUL", c="INT8[1]=0"), a=MAX, b=MAX) is None
    assert check_inputs(make_example(V1_0, "MUL", c="INT8[1]=63"), a=MIN, b=MIN) is None
    assert "0 to 63" in check_inputs(make_example(V1_0, "MUL", c="INT8[1]=64"))
    assert "shift of 0 for INT8" in check_inputs(make_example(V1_0, "MUL", a="INT8[3]", b="INT8[1]"))


def test_only_selected_table_slopes_are_checked():
    graph, table = make_example(V1_0, "TABLE", b="INT16[513]"), [-20000] * 257 + [20000] * 256
    assert check_inputs(graph, a=[-1, 128, 32767], b=table) is None
    assert check_inputs(graph, a=[-1, 127, 32767], b=table).endswith("input1[1] is 40000")


def test_nan_bound_of_clamp_in_0_40():
    assert "min_fp is nan" in check_inputs(make_example(V0_40, "CLAMP", a="FP32[3]", y="FP32[3]", min_fp=NAN))


def test_message_names_the_element_and_its_value():
    reason = check_inputs(make_example(V1_0, "GATHER"), b=[[0, 1, 2, 3], [0, 1, 9, 3]])
    assert reason == "GATHER requires indices to be within 0 to 4, but indices[1, 2] is 9"


def test_error_if_on_a_dynamic_constant_is_applied_to_the_data():
    graph = make_example(V1_0, "NEGATE", a="FP16[3]", b="FP16[1]", c="FP16[1]", y="FP16[3]")
    assert check_inputs(graph) is None
    assert "OutputZeroPointNotZero" in check_inputs(graph, c=1)


def test_operands_that_other_operators_compute_are_checked():
    steps = [("INTDIV", "a t", "y", {}), ("CAST", "x", "t", {})]
    declared = dict.fromkeys("aty", "INT32[2]")
    graph = make_graph(V1_0, make_block("main", steps, "y", x="FP32[2]", **declared))
    assert check_inputs(graph, x=[3, 0.75]) is None
    assert check_inputs(graph, x=[3, 0.25]).endswith("input2[1] is 0")


@pytest.mark.parametrize("version", [V0_40, V1_0])
def test_control_flow_is_interpreted(version):
    assert check_inputs(make_conditional(version), flag=False, b=0) is None
    assert check_inputs(make_conditional(version), flag=True, b=0).startswith("INTDIV")
    assert check_inputs(make_countdown(version), n=7, step=2**28) is None
    assert check_inputs(make_countdown(version), n=8, step=2**28).startswith("ADD")


def test_result_over_the_size_limit_is_not_computed():
    graph = make_operator_graph(V1_0, "ADD", "INT32[100000,1] INT32[1,100000] -> INT32[100000,100000]")
    with pytest.raises(InvalidTestError, match="--max-tensor-mb"):
        check_inputs(graph)


def test_long_loop_stops_at_the_cost_limit():
    assert check_inputs(make_countdown(), n=MAX) is None


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("version", "op"), EXAMPLE_KEYS)
def test_seeded_inputs_are_valid_and_repeatable(version, op, dynamic):
    graph = make_example(version, op)
    assert rules.find_violation(graph) is None
    graph = block_scaling.split_block_scaled(graph)
    main = graph.main
    for operator in [candidate for candidate in main.operators if dynamic and candidate.op == "CONST"]:
        main.operators.remove(operator)
        main.inputs += operator.outputs
        main.tensors[operator.outputs[0]].data = None
    inputs, repeated = sample_valid_inputs(graph, "seed"), sample_valid_inputs(graph, "seed")
    assert find_violation(graph, inputs) is None
    assert list(inputs) == main.inputs
    for name, data in inputs.items():
        assert (data.dtype, data.shape) == (DTYPES[main.tensors[name].type], main.tensors[name].shape)
        assert data.tobytes() == repeated[name].tobytes()
    if main.tensors["a"].type != "SHAPE":
        assert inputs["a"].dtype == bool or len(np.unique(inputs["a"])) > 1


def test_seeded_inputs_avoid_overflow_with_a_maximal_constant():
    graph = make_operator_graph(V1_0, "ADD", f"INT32[50] INT32[1]={MAX} -> INT32[50]")
    inputs = sample_valid_inputs(graph, "seed")
    assert inputs["a"].min() < inputs["a"].max() <= 0


def test_seeded_inputs_are_traced_into_subgraphs_and_through_reshaping():
    assert 1 <= sample_valid_inputs(make_countdown(), "seed")["n"] <= 4
    steps = [("REVERSE", "i", "t", {"axis": 0}), ("SCATTER", "x t x", "y", {})]
    declared = dict.fromkeys("xy", "INT8[2,40,1]") | dict.fromkeys("it", "INT32[2,40]")
    indices = sample_valid_inputs(make_graph(V1_0, make_block("main", steps, "y", **declared)), "seed")["i"]
    assert (np.sort(indices) == np.arange(40)).all()

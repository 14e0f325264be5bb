"""Variables, and subgraphs that read tensors of an outer scope."""

import numpy as np
import onnx
import pytest

from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.oracle.evaluate import compute_output_arrays
from onnx_cases.tosa import rules, scopes
from onnx_cases.tosa.versions import V1_0
from support import run_rows
from tosa import files
from tosa.valid_graphs import make_block, make_graph, make_model

INT = "INT32[]"
READ, WRITE = ("VARIABLE_READ", "v", "old", {}), ("VARIABLE_WRITE", "new", "v", {})
ADD = "ADD", "old x", "new", {}


def declare_variable(graph, initial_value=10):
    for block in graph.blocks.values():
        block.inputs = [name for name in block.inputs if name != "v"]
        if "v" in block.tensors:
            block.tensors["v"].variable = True
            block.tensors["v"].data = None if initial_value is None else np.array(initial_value, np.int32)
    return graph


def run_graph(graph, **overrides):
    graph = scopes.resolve_scopes(graph)
    assert rules.find_violation(graph) is None
    tensors = graph.main.tensors
    inputs = {name: np.array(overrides.get(name, tensors[name].data)) for name in graph.main.inputs}
    inputs = {name: x if x.dtype == bool else x.astype(np.int32) for name, x in inputs.items()}
    proto = onnx.load_from_string(make_model(graph, inputs))
    onnx.checker.check_model(proto, full_check=True)
    return [y.item() for y in compute_output_arrays(proto, inputs)]


def make_accumulating_block(name, outputs, *extra_steps, **tensors):
    return make_block(name, [READ, ADD, WRITE, *extra_steps], outputs, v=INT, old=INT, new=INT, **tensors)


def test_variable_becomes_an_input_and_an_output():
    graph = declare_variable(
        make_graph(V1_0, make_accumulating_block("main", "old y", ("VARIABLE_READ", "v", "y", {}), x=INT, y=INT))
    )
    assert run_graph(graph, x=3) == [10, 13, 13]
    assert run_graph(graph, x=3, v=13) == [13, 16, 16]


def test_variable_needs_a_value_before_it_is_read():
    with pytest.raises(InvalidTestError, match="'v' is read before"):
        run_graph(declare_variable(make_graph(V1_0, make_accumulating_block("main", "old", x=INT)), None), x=1)
    written_first = make_block("main", [WRITE, READ], "old", v=INT, old=INT, new=INT)
    assert run_graph(declare_variable(make_graph(V1_0, written_first), None), new=4) == [4, 4]


@pytest.mark.parametrize(("flag", "expected"), [(True, [10, 13]), (False, [3, 10])])
def test_only_the_branch_that_is_taken_writes(flag, expected):
    step = "COND_IF", "flag x", "y", {"then_graph": "then", "else_graph": "else"}
    main = make_block("main", [step], "y", flag="BOOL[]", x=INT, y=INT)
    graph = make_graph(V1_0, main, make_accumulating_block("then", "old", x=INT), make_block("else", [], "x", x=INT))
    assert run_graph(declare_variable(graph), flag=flag, x=3) == expected


def make_loop(cond):
    """while n > zero: v += x; n -= one, where x, zero and one are tensors of main."""
    step = "WHILE_LOOP", "n", "y", {"cond_graph": "cond", "body_graph": "body"}
    main = make_block("main", [step], "y", n=INT, x=INT, y=INT, zero=f"{INT}=0", one=f"{INT}=1")
    body = make_accumulating_block("body", "m", ("SUB", "n one", "m", {}), n=INT, m=INT)
    return declare_variable(make_graph(V1_0, main, cond, body))


def test_loop_carries_variables_and_outer_tensors():
    condition = "GREATER", "n zero", "more", {}
    assert run_graph(make_loop(make_block("cond", [condition], "more", n=INT, more="BOOL[]")), n=4, x=5) == [0, 30]
    with pytest.raises(UnconvertibleError, match="cond graph"):
        run_graph(make_loop(make_accumulating_block("cond", "more", condition, n=INT, more="BOOL[]")))


@pytest.mark.parametrize("encode", [lambda tree: tree, files.serialize_graph], ids=["text", "binary"])
def test_variables_in_arm_serialization(tmp_path, encode):
    steps = [
        files.make_operator("IDENTITY", "v", "a"),
        files.make_operator("SUB", "ax"),
        files.make_operator("IDENTITY", "y", "v"),
    ]
    variable = files.make_tensor("v", "INT32", [1], [7, 0, 0, 0]) | {"variable": True}
    tree = files.make_graph(steps, [variable, *(files.make_tensor(name, "INT32", [1]) for name in "axy")])
    steps[0]["attribute_type"], steps[2]["attribute_type"] = "VariableRead", "VariableWrite"
    for name, expected in ("correct", 5), ("incorrect", 6):
        data = {"x.npy": np.int32([2]), "y.npy": np.int32([expected])}
        files.write_case(tmp_path / name, encode(tree), data, expected_result_file=["y.npy"])
    case = files.convert_case(tmp_path / "correct")
    assert case.operators == ["VARIABLE_READ", "SUB", "VARIABLE_WRITE"]
    assert (case.inputs["v"], len(case.outputs)) == (7, 2)
    assert [row.verdict for row in run_rows([tmp_path], "oracle")] == ["agree", "mismatch"]

"""`--opset` and `--dynamic`."""

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from onnx_cases import dtypes as t
from onnx_cases.errors import OpsetTooLowError
from onnx_cases.graph import traversal
from onnx_cases.limits import ConversionOptions
from onnx_cases.lowering.builder import Builder
from onnx_crosscheck.errors import CannotRun
from support import EXAMPLES, make_webnn_case, run_rows, write_webnn_file

OPSETS = range(13, onnx.defs.onnx_opset_version() + 1)
POOL_ARGUMENTS = {"kernel_shape": [2], "result": (t.FLOAT32, (1, 4, 1))}


def build_model(opset, lower, dtype=t.FLOAT32, dynamic=False):
    g = Builder(ConversionOptions(opset=opset, dynamic=dynamic))
    g.add_output("y", lower(g, g.add_input("x", dtype, [1, 4, 2])))
    model = onnx.load_from_string(g.serialize_model(name="n", source="s"))
    onnx.checker.check_model(model, full_check=True)
    return model


@pytest.mark.parametrize(
    ("opset", "lower", "attributes"),
    [
        (17, lambda g, x: g.op("ReduceL1", x, g.make_ints([1]), keepdims=0), {"axes": [1], "keepdims": 0}),
        (13, lambda g, x: g.op("ReduceMax", x, None), {}),
        (19, lambda g, x: g.op("DFT", x, None, g.make_const(1, t.INT64)), {"axis": 1}),
        (18, lambda g, x: g.op("AveragePool", x, dilations=(1,), **POOL_ARGUMENTS), {"kernel_shape": [2]}),
        (13, lambda g, x: g.op("LpPool", x, dilations=[1], ceil_mode=0, **POOL_ARGUMENTS), {"kernel_shape": [2]}),
    ],
)
def test_a_node_is_converted_to_an_earlier_opset(opset, lower, attributes):
    graph = build_model(opset, lower).graph
    (node,) = graph.node
    assert {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} == attributes
    assert (node.input, list(graph.initializer)) == (["x"], [])


@pytest.mark.parametrize(
    ("min_opset", "dtype", "lower", "reason"),
    [
        (20, t.FLOAT32, lambda g, x: g.op("HardSwish", g.op("Gelu", x)), "Gelu on float32"),
        (14, t.INT8, lambda g, x: g.add(x, x), "Add on int8"),
        (22, t.BFLOAT16, lambda g, x: g.op("Sin", x), "Sin on bfloat16"),
        (21, t.FLOAT32, lambda g, x: g.cast(x, t.INT4), "Cast on float32, int4"),
        (19, t.FLOAT32, lambda g, x: g.op("AveragePool", x, dilations=[2], kernel_shape=[1]), "dilations"),
        (
            18,
            t.INT64,
            lambda g, x: g.op("ReduceMax", x, g.add_input("a", t.INT64, [1]), result=(x.dtype, x.shape)),
            "ReduceMax",
        ),
    ],
)
def test_the_error_names_the_minimum_opset(min_opset, dtype, lower, reason):
    for opset in 13, min_opset - 1:
        with pytest.raises(OpsetTooLowError, match=f"needs opset {min_opset} for .*{reason}.* is {opset}"):
            build_model(opset, lower, dtype)
    assert build_model(min_opset, lower, dtype).opset_import[0].version == min_opset


def test_a_constant_folded_helper_does_not_raise_the_opset():
    model = build_model(13, lambda g, x: g.add(x, g.helper.cast(g.make_const(np.ones(2, t.INT4)), x.dtype)))
    assert (model.opset_import[0].version, model.ir_version) == (13, 7)


@pytest.mark.parametrize("opset", OPSETS)
def test_every_example_is_valid_onnx_of_the_opset(opset):
    paths = EXAMPLES / "webnn", EXAMPLES / "tosa"
    cases = [case for case in onnx_crosscheck.load(paths, opset=opset) if not case.ruling]
    models = [onnx.load_from_string(case.model) for case in cases if not case.unsupported]
    assert len(models) > len(cases) / 2
    for model in models:
        onnx.checker.check_model(model, full_check=True)
        assert model.opset_import[0].version == opset
        assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)


def test_an_opset_above_the_installed_onnx_is_rejected():
    with pytest.raises(CannotRun, match=f"up to the installed onnx's {OPSETS[-1]}"):
        list(onnx_crosscheck.load(EXAMPLES, opset=OPSETS[-1] + 1))


def test_a_case_that_needs_a_later_opset_stays_unsupported_after_export(tmp_path):
    cases = (make_webnn_case(name, name, [0], [0]) for name in ("abs", "gelu"))
    path, reason = write_webnn_file(tmp_path / "a.json", *cases), "needs opset 20 for Gelu"
    converted = onnx_crosscheck.convert(path, tmp_path / "out", opset=13, jobs=1)
    assert [(row.verdict, reason in row.detail) for row in converted.rows] == [("unsupported", True)]
    rows = run_rows(tmp_path / "out", "ort-cpu", "oracle", jobs=1)
    assert [(row.runtime, row.verdict, reason in row.detail) for row in rows] == [
        ("ort-cpu", "pass", False), ("oracle", "pass", False),
        ("ort-cpu", "unsupported", True), ("oracle", "unsupported", True),
    ]  # fmt: skip


def test_dynamic_preserves_ranks_and_clears_dimension_values():
    def make_branch(g: Builder, x):
        body = g.make_subgraph("branch")
        body.add_output("b", body.op("Neg", x))
        return body.graph

    def lower(g: Builder, x):
        branches = {"then_branch": make_branch(g, x), "else_branch": make_branch(g, x)}
        return g.op("If", g.add_input("c", t.BOOL, []), result=(x.dtype, x.shape), **branches)

    main_graph = build_model(None, lower, dynamic=True).graph
    values = [value for graph in traversal.iter_graphs(main_graph) for value in (*graph.input, *graph.output)]
    shapes = [value.type.tensor_type.shape.dim for value in values]
    assert list(map(len, shapes)) == [3, 0, 3, 3, 3]
    assert not any(dimension.HasField("dim_value") for shape in shapes for dimension in shape)
    assert len({dimension.dim_param for dimension in shapes[0]}) == 3

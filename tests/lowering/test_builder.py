import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from onnx_cases import dtypes as t
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.limits import ConversionOptions, Limits
from onnx_cases.lowering.builder import Builder


def build_checked_model(g: Builder):
    model = onnx.load_from_string(g.serialize_model(name="n", source="s"))
    onnx.checker.check_model(model, full_check=True)
    return model


def test_helpers_on_constants_are_folded_and_subjects_are_not():
    g = Builder(ConversionOptions())
    x = g.helper.op("Abs", g.helper.transpose(g.make_const([[-1, 2]], t.INT32), [1, 0]))
    g.add_output("y", g.op("Neg", x))
    model = build_checked_model(g)
    assert [node.name.split(".")[::2] for node in model.graph.node] == [["subject", "Neg"]]
    assert ReferenceEvaluator(model).run(None, {})[0].tolist() == [[-1], [-2]]


def test_outputs_may_be_inputs_intermediates_or_duplicates_with_colliding_names():
    g = Builder(ConversionOptions())
    x = g.add_input("t1", t.FLOAT32, [1])
    double = g.add(x, x)
    square = g.mul(double, double)
    for name, value in ("t1", x), ("y", double), ("", square), ("y", double):
        g.add_output(name, value)
    outputs = ReferenceEvaluator(build_checked_model(g)).run(None, {"t1": np.float32([3])})
    assert [output.item() for output in outputs] == [3, 6, 36, 6]


@pytest.mark.parametrize(("dtype", "opset"), [(t.FLOAT32, 21), (t.BFLOAT16, 22)])
def test_the_opset_is_raised_only_for_a_type(dtype, opset):
    g = Builder(ConversionOptions())
    g.add_output("y", g.op("Sin", g.add_input("x", dtype, [1])))
    model = build_checked_model(g)
    assert (model.opset_import[0].version, model.ir_version) == (opset, 10)


def test_a_type_that_onnx_lacks_is_unconvertible():
    g = Builder(ConversionOptions())
    with pytest.raises(UnconvertibleError, match="Sin for int8"):
        g.op("Sin", g.add_input("x", t.INT8, [1]))


def test_each_builder_has_its_own_conversion_options():
    limited_builder, default_builder = (
        Builder(ConversionOptions(Limits(max_tensor_mb=1), opset=22)),
        Builder(ConversionOptions()),
    )
    with pytest.raises(InvalidTestError, match="--max-tensor-mb"):
        limited_builder.helper.add_input("x", t.FLOAT32, [1 << 20])
    default_builder.add_output("y", default_builder.op("Neg", default_builder.add_input("x", t.FLOAT32, [1 << 20])))
    limited_builder.add_output("y", limited_builder.op("Neg", limited_builder.add_input("x", t.FLOAT32, [1])))
    assert [build_checked_model(g).opset_import[0].version for g in (limited_builder, default_builder)] == [22, 21]

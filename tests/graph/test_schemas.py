"""The schema provider, and operators of a domain that ONNX does not define."""

import re

import numpy as np
import onnx
import pytest
from onnx import AttributeProto

from one_node import f32, run_node
from onnx_cases.generate import ops
from onnx_cases.generate.op_generator import generates
from onnx_cases.generate.op_generators import load_generators
from onnx_cases.generate.suite import list_entries
from onnx_cases.graph import schemas
from onnx_cases.graph.schemas import Attribute, Parameter, Schema
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.registry import op
from support import ROOT

DOMAIN = "org.example"
FLOAT_TYPES = frozenset(["tensor(float)", "tensor(double)"])


def make_schema(version, default_factor):
    # ONNX has an operator of this name too, so lookups must include the domain.
    inputs, outputs = [Parameter("X", "T", FLOAT_TYPES)], [Parameter("Y", "T", FLOAT_TYPES)]
    attributes = {"factor": Attribute(AttributeProto.FLOAT, default_factor)}
    return Schema(DOMAIN, "Neg", version, inputs, outputs, attributes)


@pytest.fixture(scope="module", autouse=True)
def register_operator():
    assert schemas.find_schema(DOMAIN, "Neg", 1) is None
    schemas.register_schemas(make_schema(1, 2.0), make_schema(3, 4.0))

    @op("Neg", domain=DOMAIN)
    def scale(x: FloatInterval, *, factor: float) -> FloatInterval:
        return x * factor

    @generates(f"{DOMAIN}.Neg", cases=5)
    def draw_scale(n):
        return n(n.draw_input(distribution="ties"), factor=n.draw_optional(0.5))


@pytest.mark.parametrize(
    ("opset", "attributes", "expected"),
    [(1, {}, [2, -6]), (2, {}, [2, -6]), (3, {}, [4, -12]), (3, {"factor": 0.5}, [0.5, -1.5])],
)
def test_the_oracle_computes_a_registered_operator(opset, attributes, expected):
    assert not onnx.defs.has("Neg", DOMAIN)
    actual = run_node("Neg", f32([1, -3]), domain=DOMAIN, opset=opset, **attributes)
    assert actual.value.tolist() == expected
    assert run_node("Neg", f32([1, -3])).value.tolist() == [-1, 3]


@pytest.mark.parametrize(
    ("op_type", "options", "message"),
    [
        ("Abs", {"opset": 1}, "no operator org.example.Abs"),
        ("Neg", {"opset": 4}, "newer than the oracle"),
        ("Neg", {"opset": 1, "offset": 1}, "no attribute 'offset'"),
    ],
)
def test_the_oracle_rejects_what_no_schema_defines(op_type, options, message):
    with pytest.raises(OracleUnsupportedError, match=message):
        run_node(op_type, f32([1]), domain=DOMAIN, **options)


def test_the_generator_covers_each_version_and_type_of_a_registered_operator():
    families = list(ops.list_families(DOMAIN))
    assert [family.name for family in families] == [
        f"{DOMAIN}.Neg-{version} {dtype}" for version in (1, 3) for dtype in ("float64", "float32")
    ]
    assert f"{DOMAIN}.Neg" not in load_generators()
    for entry in list_entries(families, 30, 0, "key", "source", "suite"):
        case = entry.convert()
        onnx.checker.check_model(case.model)
        model = onnx.ModelProto.FromString(case.model)
        (node,), version = model.graph.node, 1 if "Neg-1" in case.name else 3
        assert (node.domain, node.op_type) == (DOMAIN, "Neg")
        assert {item.domain: item.version for item in model.opset_import}[DOMAIN] == version
        (x,) = *case.inputs.values(), *map(onnx.numpy_helper.to_array, model.graph.initializer)
        factor = 0.5 if node.attribute else {1: 2, 3: 4}[version]
        np.testing.assert_array_equal(case.outputs[0].values, x * factor)


def test_every_onnx_schema_has_a_record_with_the_same_input_counts():
    for definition in onnx.defs.get_all_schemas_with_history():
        schema = schemas.get_schema(definition.domain, definition.name, definition.since_version)
        assert schema.version == definition.since_version
        assert schema.min_input_count == definition.min_input
        for count in range(12):
            is_accepted = schemas.accepts_types(schema.inputs, [None] * count)
            assert is_accepted == (count <= definition.max_input)


@pytest.mark.parametrize(
    ("op_type", "types", "expected"),
    [
        ("Add", ["float", "float"], True),
        ("Add", ["float", "double"], False),
        ("Add", ["bool"], False),
        ("Pow", ["float", "int32"], True),
        ("Concat", ["float", "float", "double"], False),
        ("Loop", ["int64", "bool", "float", "double"], True),
    ],
)
def test_a_type_variable_binds_one_type(op_type, types, expected):
    parameters = schemas.get_schema("", op_type, 21).inputs
    assert schemas.accepts_types(parameters, [f"tensor({name})" for name in types]) == expected


def test_only_the_provider_and_the_adapters_use_onnx_defs():
    paths = [*ROOT.glob("converter/**/*.py"), *ROOT.glob("compare/**/*.py")]
    users = [path for path in paths if re.search(r"\bdefs\b", path.read_text("utf-8"))]
    assert [path.name for path in users if path.parent.name != "runtimes"] == ["schemas.py"]

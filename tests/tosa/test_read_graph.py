"""Graph files: both versions, both encodings, and malformed files."""

import json

import numpy as np
import pytest

from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.limits import Limits
from onnx_cases.tosa.parse import parse_graph
from tosa.files import convert_case, make_graph, make_operator, make_tensor, make_unary_graph, serialize_graph

V0_40 = (0, 40)


def encode_json(tree):
    return json.dumps(tree, indent=1).encode()


parametrize_encoding = pytest.mark.parametrize("encode", [encode_json, serialize_graph])


def parse_content(content):
    return parse_graph("file", content, Limits())


def make_constant_graph(tosa_type, shape, data, version=(1, 0)):
    return make_graph([make_operator("CONST", [])], [make_tensor("y", tosa_type, shape, data)], [], version)


@parametrize_encoding
@pytest.mark.parametrize(
    ("tosa_type", "data", "values"),
    [
        ("INT4", [0x7F, 0x08], [-1, 7, -8]),
        ("INT48", [255] * 6 + [0] * 5 + [128] + [1, 0, 0, 0, 0, 1], [-1, -(2**47), 2**40 + 1]),
        ("INT16", [1, 0, 0, 128, 255, 255, 0, 0], [1, -32768, -1]),
        ("FP4E2M1", [0xA1, 0x07], [0.5, -1, 6]),
        ("FP6E2M3", [0b00_001000, 0b1111_1010, 0b01], [1, -1, 7.5]),
        ("FP8UE8M0", [127, 0, 130], [1, 2**-127, 8]),
        ("BOOL", [1, 0, 1], [1, 0, 1]),
        ("BF16", [128, 63, 0, 192, 128, 127], [1, -2, np.inf]),
        ("FP8E4M3", [0x38, 0x7E, 0x81], [1, 448, -(2**-9)]),
    ],
)
def test_constants_are_unpacked(encode, tosa_type, data, values):
    actual = parse_content(encode(make_constant_graph(tosa_type, [3], data, (1, 1)))).main.tensors["y"].data
    assert actual.astype(np.float64).tolist() == values


@parametrize_encoding
def test_attributes_get_their_defaults(encode):
    graph_0_40 = parse_content(encode(make_unary_graph("CLAMP", "FLOAT", version=V0_40, max_fp=1.5)))
    assert (graph_0_40.version.number, graph_0_40.main.tensors["x"].type) == (V0_40, "FP32")
    assert graph_0_40.main.operators[0].attributes == {"min_int": 0, "max_int": 0, "min_fp": 0, "max_fp": 1.5}
    graph_1_0 = parse_content(encode(make_unary_graph("CLAMP", "INT8", max_val=[200], nan_mode="IGNORE")))
    assert graph_1_0.main.operators[0].attributes == {"min_val": [], "max_val": [200], "nan_mode": "IGNORE"}


@parametrize_encoding
def test_shapes_become_tensors(encode):
    shapes = [{"name": "s", "rank": 1, "data": [6] + [0] * 7}, {"name": "t", "data": [0] * 8}]
    operators = [make_operator("CONST_SHAPE", [], name) for name in "st"]
    tensors = parse_content(encode(make_graph(operators, [], shapes=shapes))).main.tensors
    assert [(t.type, t.data.tolist()) for t in tensors.values()] == [("SHAPE", [6]), ("SHAPE", [])]


def test_infinity_as_flatc_prints_it():
    text = encode_json(make_unary_graph("CLAMP", "FLOAT", version=V0_40, min_fp=-7, max_fp=7)).replace(b"7", b"inf")
    attributes = parse_content(text).main.operators[0].attributes
    assert (attributes["min_fp"], attributes["max_fp"]) == (-np.inf, np.inf)


@parametrize_encoding
@pytest.mark.parametrize(
    ("tree", "reason"),
    [
        (make_unary_graph(version=(0, 80)), r"TOSA 0\.80\.0;"),
        (make_unary_graph(version=(1, 2)), r"TOSA 1\.2\.0;"),
        (make_unary_graph(tosa_type="INT64"), "INT64"),
        (make_unary_graph("CAST", input_unsigned=True), "input_unsigned"),
        (make_unary_graph("REVERSE", axis=0, twice=1), "REVERSE has an unknown attribute"),
    ],
)
def test_unsupported_feature_is_named_in_the_error(encode, tree, reason):
    with pytest.raises(UnconvertibleError, match=reason):
        parse_content(encode(tree))


@pytest.mark.parametrize("op", ["CUSTOM", "ARGMIN"])
@parametrize_encoding
def test_operator_without_a_lowering_is_named(tmp_path, encode, op):
    (tmp_path / "graph").write_bytes(encode(make_unary_graph(op, anything=1)))
    case = convert_case(tmp_path / "graph")
    assert (case.ruling.verdict, case.operators) == ("unconvertible", [op])
    assert op in case.ruling.detail


@pytest.mark.parametrize(
    ("tree", "reason"),
    [
        (make_constant_graph("INT16", [2], [1, 2, 3]), "3 bytes of data"),
        (make_constant_graph("INT8", [2], [1, 2, 3, 0, 0, 0, 0, 0]), "8 bytes of data"),
        (make_constant_graph("INT8", [1], [256]), "from 0 to 255"),
        (make_constant_graph("BOOL", [1], [2]), "neither 0 nor 1"),
        (make_constant_graph("INT8", [2**20] * 3, [1]), "--max-tensor-mb"),
        (make_constant_graph("FP16", [1], [0, 0], V0_40), "not a type of this version"),
        (make_unary_graph(shape=[2.5]), r"tensors\[0\]\.shape\[0\]"),
        (make_unary_graph("REVERSE", axis="0"), r"REVERSE.*\$\.axis"),
        (make_unary_graph("MAXIMUM", nan_mode="SOMETIMES"), "SOMETIMES"),
        (make_graph([], [make_tensor("y", "INT8", [])] * 2), "declared twice"),
        (make_graph([], [], name="other"), "no block named 'main'"),
        ({"regions": make_unary_graph()["regions"]}, "version"),
        ([], "Expected `object`"),
    ],
)
def test_malformed_graph_is_invalid(tree, reason):
    with pytest.raises(InvalidTestError, match=f"^file.*{reason}"):
        parse_content(encode_json(tree))


@pytest.mark.parametrize("version", [V0_40, (1, 0)])
@parametrize_encoding
def test_corruption_raises_only_conversion_errors(encode, version):
    content = encode(make_unary_graph("REVERSE", version=version, axis=1))
    original, rng = parse_content(content), np.random.default_rng(0)
    for end in range(len(content) - 4):
        with pytest.raises(InvalidTestError):
            parse_content(content[:end])
    rejected_count = 0
    for _ in range(1500):
        corrupted = bytearray(content)
        corrupted[rng.integers(len(content))] = rng.integers(256)
        try:
            assert parse_content(bytes(corrupted)).version == original.version
        except InvalidTestError, UnconvertibleError:
            rejected_count += 1
    assert rejected_count > 500


def test_flatbuffer_expansion_is_limited():
    content = bytearray(serialize_graph(make_graph([make_operator("ABS", ["n" * 100_000] + ["x"] * 5000)], [])))
    vector = content.index((5001).to_bytes(4, "little")) + 4
    first = int.from_bytes(content[vector : vector + 4], "little")
    content[vector : vector + 4 * 5001] = (first - 4 * np.arange(5001, dtype="<u4")).tobytes()
    with pytest.raises(InvalidTestError, match="corrupt"):
        parse_content(bytes(content))

"""Corrupt tests, and small files that exceed a limit, get one verdict that names the file."""

import copy
import json
import random
import shutil

import numpy as np
import pytest

from onnx_cases import parsing
from onnx_cases.limits import Limits
from support import EXAMPLES
from tosa.files import (
    convert_case,
    make_graph,
    make_operator,
    make_tensor,
    make_unary_graph,
    serialize_graph,
    write_case,
)

V0_40 = (0, 40)
FUZZ_VALUES = [0, -1, 3, 2**31 - 1, 2**63, 10**400, 0.5, float("nan"), None, True, "", "../x", "\ud800"]
FUZZ_VALUES += [[], {}, [[]], [2**31 - 1] * 2, [1] * 40, "INT4", "int4", "SHAPE", "CONST", "WHILE_LOOP"]


def iter_entries(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from iter_entries(value)


def corrupt_content(content, is_json, rng):
    if is_json and rng.random() < 0.8:
        tree = parsing.parse_json(content.decode(), "example", Limits())
        parent, key = rng.choice(list(iter_entries(tree)))
        parent[key] = copy.deepcopy(rng.choice(FUZZ_VALUES))
        if rng.random() < 0.2:
            del parent[key]
        return json.dumps(tree).encode()
    offset = rng.randrange(len(content))
    suffix = bytes([rng.randrange(256)]) + content[offset + 1 :]
    return content[:offset] + (suffix if rng.random() < 0.8 else b"")


@pytest.mark.parametrize("name", ["gather_2x3x2_i32", "reciprocal_2x3_f32", "binary"])
def test_corrupt_file_gets_a_specific_error(tmp_path, name):
    if name == "binary":
        x = np.ones((1, 2), np.int32)
        tree = serialize_graph(make_unary_graph("REDUCE_SUM", shape=x.shape, axis=0))
        write_case(tmp_path, tree, {"x.npy": x, "y.npy": x}, expected_result_file=["y.npy"])
    else:
        shutil.copytree(EXAMPLES / "tosa" / name, tmp_path, dirs_exist_ok=True)
    assert convert_case(tmp_path).ruling is None
    rng, rejected_count = random.Random(name), 0
    for path in sorted(tmp_path.iterdir()) * 100:
        content = path.read_bytes()
        path.write_bytes(corrupt_content(content, path.suffix == ".json", rng))
        ruling = convert_case(tmp_path).ruling
        path.write_bytes(content)
        if ruling and ruling.verdict == "invalid":
            rejected_count += 1
            assert str(tmp_path) in ruling.detail and "could not be read" not in ruling.detail
    assert rejected_count > 150


@pytest.mark.parametrize(
    ("tosa_type", "file", "content", "reason"),
    [
        ("FP16", "x.npy", np.array([1, 1e6]), "element 1 is 1000000.0, outside float16"),
        ("FP32", "x.json", {"type": "float32", "data": [1e39, 0]}, "outside float32"),
        ("FP8E4M3", "x.npy", np.array([0, 500.0]), "outside float8_e4m3fn"),
        ("BOOL", "x.npy", np.array([1, 2], np.uint8).view(bool), "neither 0 nor 1"),
    ],
)
def test_data_outside_the_range_of_its_type_is_invalid(tmp_path, tosa_type, file, content, reason):
    ruling = convert_case(write_case(tmp_path, make_unary_graph("IDENTITY", tosa_type, [2]), {file: content})).ruling
    assert ruling.verdict == "invalid" and reason in ruling.detail


def convert_standalone(path, tree):
    (path / "graph.json").write_text(json.dumps(tree))
    return convert_case(path / "graph.json")


def test_total_size_of_seeded_inputs_is_limited(tmp_path):
    tensors = [make_tensor(name, "FP16", [10**8]) for name in "xzy"]
    ruling = convert_standalone(tmp_path, make_graph([make_operator("ADD", "xz")], tensors, "xz")).ruling
    assert ruling.verdict == "invalid" and "--max-tensor-mb" in ruling.detail


def test_large_seeded_inputs_have_distinct_rows(tmp_path):
    x = convert_standalone(tmp_path, make_unary_graph("IDENTITY", "INT8", [3, 2**20])).inputs["x"]
    assert x.shape == (3, 2**20) and len({row.tobytes() for row in x}) == 3


def test_exponential_subgraph_expansion_is_rejected(tmp_path):
    def make_block(level):
        branches = dict.fromkeys(["then_branch", "else_branch"], f"b{level + 1}")
        step = make_operator("COND_IF", "xx", **branches) if level < 40 else make_operator("IDENTITY", "x")
        (block,) = make_graph([step], [make_tensor(name, "BOOL", []) for name in "xy"], "x", V0_40)["blocks"]
        return block | {"name": f"b{level}" if level else "main"}

    ruling = convert_standalone(tmp_path, {"blocks": [make_block(level) for level in range(41)]}).ruling
    assert ruling.verdict == "invalid" and "--max-nodes" in ruling.detail


def test_pooling_kernel_is_trimmed_to_the_input(tmp_path):
    window = {"kernel": [8192, 8192], "stride": [1, 1], "pad": [8191, 0, 0, 8191]}
    case = convert_standalone(tmp_path, make_unary_graph("AVG_POOL2D", "INT16", [1, 2, 2, 1], V0_40, **window))
    assert case.ruling is None and len(case.model) < 10_000

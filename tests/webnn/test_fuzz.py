"""Fuzz the WebNN readers: each must report the error in a corrupt file and its location."""

import copy
import json
import random

import numpy as np
import onnx
import pytest

from onnx_cases import parsing
from onnx_cases.limits import Limits
from onnx_cases.webnn import ops
from support import EXAMPLES
from webnn.graphs import load_cases, make_table, write_tests

EDGE_VALUES = [
    *(None, True, "", "x", "null", "in0", "float16", "int4", "ceil", "1e999"),
    *(-1, 0, 1, 2, 3, 5, 0.5, 2**31, 2**32 - 1, 2**64, 10**400, float("nan"), float("inf")),
    *([], [[]], [0], [1], [0, 1], [2, 2], [1, 1, 1, 1], [None], ["in0"], [1] * 40),
    *([2**32 - 1] * 2, [2**32 - 1] * 4, {}, {"a": 1}, {"data": 1, "type": "float32"}),
]
OPTIONS = sorted({key for lowering in ops.LOWERINGS.values() for key in lowering.options})
UTILS = "const tolerance = graph => ({metricType: 'ULP', value: graph.operators.length});"


def make_seed_tests():
    image, matrix = np.ones((1, 2, 2, 2), np.float32), np.ones((2, 2), np.float32)
    indices, weights = np.int32([[0, 1], [1, 0]]), np.ones((1, 4, 1), np.float32)
    calls = [
        ("convTranspose2d", [image, np.ones((2, 1, 1, 1), np.float32)], {"strides": [1, 1]}),
        ("conv2d", [image, image], {"padding": [1, 1, 1, 1], "dilations": [1, 1]}),
        ("maxPool2d", [image.astype(np.int32)], {"padding": [0, 1, 0, 1], "strides": [1, 1]}),
        ("averagePool2d", [image], {"windowDimensions": [2, 2], "strides": [2, 2]}),
        ("resample2d", [image], {"scales": [2, 2], "axes": [2, 3]}),
        ("pad", [matrix, [1, 0], [0, 1]], {"value": 1, "mode": "constant"}),
        ("clamp", [matrix], {"minValue": 0}),
        ("scatterND", [matrix, indices, matrix[0]], {}),
        ("quantizeLinear", [matrix, matrix[:1], indices[:1]], {}),
        ("slice", [matrix, [0, 0], [1, 2]], {"strides": [1, 1]}),
        ("split", [matrix, 2], {"axis": 1}),
        ("reshape", [matrix, [4]], {}),
        ("concat", [[matrix, matrix], 0], {}),
        ("layerNormalization", [matrix], {"axes": [1], "scale": matrix[0]}),
        ("lstm", [weights[:, :1], weights, weights, 1, 1], {"peepholeWeight": weights[:, :3, 0]}),
    ]
    tests = [make_table(name, arguments, matrix, options) for name, arguments, options in calls]
    for path in sorted((EXAMPLES / "webnn").glob("*.json")):
        tests += parsing.read_json(path, Limits())["tests"]
    return tests


def to_per_operator_case(test):
    graph = test["graph"]
    *arguments, options = graph["operators"][0]["arguments"]
    name = graph["operators"][0]["name"]

    def make_tensor(operand):
        shape, dtype = operand["descriptor"]["shape"], operand["descriptor"]["dataType"]
        return {"data": operand["data"], "shape": shape, "type": dtype}

    case = {"name": f"{name} float32", "inputs": {}, **options}
    for parameter, argument in zip(ops.LOWERINGS[name].positional, arguments, strict=False):
        (value,) = argument.values()
        if parameter.is_operand:
            case["inputs"][parameter.key] = make_tensor(graph["inputs"][value])
        else:
            case[parameter.key] = value
    return case | {"expected": [make_tensor(output) for output in graph["expectedOutputs"].values()]}


def iter_json_entries(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 4)):
            yield node, key
            yield from iter_json_entries(node[key])


def mutate_test(test, rng):
    test = copy.deepcopy(test)
    for _ in range(rng.choice([1, 1, 2, 3])):
        entries = list(iter_json_entries(test))
        if not entries:
            break
        (parent, key), random_value = rng.choice(entries), rng.random()
        # A value of the same type passes the reader and reaches the operator's validation.
        same_type_values = [value for value in EDGE_VALUES if type(value) is type(parent[key])]
        replacement = copy.deepcopy(
            rng.choice(same_type_values if rng.random() < 0.6 and key != "options" else EDGE_VALUES)
        )
        if random_value < 0.1:
            del parent[key]
        elif key == "name" and random_value < 0.8:
            parent[key] = rng.choice(ops.list_operators())
        elif key == "options" and isinstance(parent[key], dict):
            parent[key][rng.choice(OPTIONS)] = replacement
        else:
            parent[key] = replacement
    return test


def make_mutants(seed, count):
    rng, tests = random.Random(seed), make_seed_tests()
    tests += [to_per_operator_case(test) for test in tests[:15]]
    return [mutate_test(rng.choice(tests), rng) for _ in range(count)]


def write_script(directory, tests):
    (directory / "resources").mkdir(exist_ok=True)
    (directory / "resources" / "utils.js").write_text(UTILS)
    path = directory / "sample.https.any.js"
    path.write_text(f"webnn_conformance_test({json.dumps(tests)}, null, tolerance);")
    return path


def assert_ruling_or_valid_model(case, path):
    if not case.ruling:
        onnx.checker.check_model(case.model, full_check=True)
    elif case.ruling.verdict == "invalid":
        assert path.name in case.ruling.detail
        assert "could not be read or converted" not in case.ruling.detail


@pytest.mark.parametrize("as_script", [False, True])
def test_mutated_cases(tmp_path, as_script):
    tests = make_mutants(int(as_script), 1500)
    path = write_script(tmp_path, tests) if as_script else write_tests(tmp_path / "any.json", *tests)
    converted_cases = load_cases(path, max_tensor_mb=1)
    assert len(converted_cases) == len(tests)
    assert sum(not case.ruling for case in converted_cases) > 50
    for case in converted_cases:
        assert_ruling_or_valid_model(case, path)


@pytest.mark.parametrize("as_script", [False, True])
def test_a_truncated_file_is_one_invalid_row(tmp_path, as_script):
    tests = make_seed_tests()[-2:]
    path = write_script(tmp_path, tests) if as_script else write_tests(tmp_path / "any.json", *tests)
    content = path.read_bytes()
    for length in range(0, len(content) - 1, 11):
        path.write_bytes(content[:length])
        (case,) = load_cases(path)
        assert case.ruling.verdict == "invalid"
        assert_ruling_or_valid_model(case, path)

"""Fuzz the ONNX, export and result formats: a corrupt file gives a row or an error message."""

import contextlib
import json
import random
import shutil

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from onnx_crosscheck.cli import arguments
from support import EXAMPLES, make_webnn_case, write_onnx_case, write_webnn_file

GRAPH = """g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
    sum = Add(x, w)
    y = LeakyRelu<alpha = 0.5>(sum)
}"""
X = np.float32([1, 2])
EDGE_VALUES = [None, True, -1, 0, 99, 2**63, float("nan"), "", "\ud800", "../x", "tosa", [], [-1], {}]


def iter_json_entries(tree):
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in keys:
        yield tree, key
        yield from iter_json_entries(tree[key])


def iter_messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if hasattr(value, "append") else [value]:
                yield from iter_messages(child)


def corrupt_bytes(content, rng):
    index = rng.randrange(len(content))
    return content[:index] + rng.choice([b"", b"\xff" + content[index + 1 :], content[index + 1 :]])


def corrupt_json(content, rng):
    document = json.loads(content)
    parent, key = rng.choice(list(iter_json_entries(document)))
    parent[key] = rng.choice(EDGE_VALUES)
    if rng.random() < 0.2:
        del parent[key]
    return json.dumps(document).encode()


def corrupt_proto(root, rng):
    message = rng.choice(list(iter_messages(root)))
    field = rng.choice(message.DESCRIPTOR.fields)
    value = rng.choice([-1, 0, 8, 99, 2**31 - 1, "x", b"\xff", 1.5])
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        field_value = getattr(message, field.name)
        field_value.append(value) if hasattr(field_value, "append") else setattr(message, field.name, value)
    if rng.random() < 0.3 and message.ListFields():
        message.ClearField(rng.choice(message.ListFields())[0].name)
    return root.SerializeToString()


def corrupt_file(path, rng):
    content = path.read_bytes()
    if rng.random() < 0.3:
        return corrupt_bytes(content, rng)
    if path.suffix == ".json":
        return corrupt_json(content, rng)
    is_model = path.name in ("model.onnx", "bare.onnx", "repaired.pb")
    return corrupt_proto((onnx.ModelProto if is_model else onnx.TensorProto).FromString(content), rng)


def test_a_corrupt_onnx_test_or_export_is_one_case(tmp_path):
    directory = write_onnx_case(tmp_path / "add", GRAPH, [X], [2 * X])
    (directory / "data.json").write_text('{"rtol": 0.001, "atol": 0}')
    (tmp_path / "bare").mkdir()
    shutil.copy(directory / "model.onnx", tmp_path / "bare/bare.onnx")
    onnx_crosscheck.convert([EXAMPLES / "tosa", directory], tmp_path / "export")
    directories = [directory, tmp_path / "bare", *sorted(tmp_path.glob("export/*/*"))]
    rng, invalid_count = random.Random(1), 0
    with onnx_crosscheck.Checker("ort-cpu") as checker:
        for _ in range(400):
            directory = rng.choice(directories)
            files = sorted(p for p in directory.rglob("*.*") if p.name != "config.txt")
            path = rng.choice(files)
            original_content = path.read_bytes()
            path.write_bytes(corrupt_file(path, rng))
            (case,) = onnx_crosscheck.load(directory)
            row = checker.check(case)[0]
            if row.verdict == "invalid":
                invalid_count += 1
                assert str(directory) in row.detail
                assert "could not be read or converted" not in row.detail
            path.write_bytes(original_content)
    assert invalid_count > 100


def test_corrupt_results_and_baselines_give_a_report_or_an_error_message(tmp_path, capsys):
    def run_cli(*argv):
        exit_code = arguments.main(list(map(str, argv)))
        assert (exit_code == 2) == capsys.readouterr().err.startswith("onnx-crosscheck: ")
        return exit_code

    valid_directory, output_directory, corrupt_path, baseline_path = (
        tmp_path / name for name in ("good", "out", "bad.jsonl", "known")
    )
    tests = write_webnn_file(tmp_path / "t.json", make_webnn_case("incorrect", "abs", [1, 2], [1, 3]))
    onnx_crosscheck.run(tests, ["ort-cpu"], output=valid_directory)
    assert (
        run_cli("report", valid_directory, "-o", valid_directory, "--baseline", baseline_path, "--update-baseline") == 0
    )
    baseline, rng, exit_codes = baseline_path.read_bytes(), random.Random(2), set()
    for _ in range(100):
        lines = (valid_directory / "results.jsonl").read_bytes().splitlines()
        index = rng.randrange(2)
        lines[index] = rng.choice([corrupt_json, corrupt_json, corrupt_bytes])(lines[index], rng)
        corrupt_path.write_bytes(b"\n".join(lines) + b"\n")
        baseline_path.write_bytes(corrupt_bytes(baseline, rng))
        exit_codes.add(run_cli("report", corrupt_path, *[valid_directory] * rng.randrange(2), "-o", output_directory))
        exit_codes.add(run_cli("diff", valid_directory, corrupt_path))
        exit_codes.add(run_cli("report", valid_directory, "-o", valid_directory, "--baseline", baseline_path))
    assert exit_codes == {0, 1, 2}


@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        ('"value": 0', '"value": NaN', "outputs[0].rule"),
        ('"value": 0', '"value": Infinity', "outputs[0].rule"),
        ('"value": 0', '"valve": 0', "outputs[0].rule"),
        ('"ulp"', '"close enough"', "no mode"),
        ('"type": 1', '"type": 99', "not an ONNX element type"),
        ('"format": 1', '"format": 99', "newer release"),
        ('"inputs": [\n    "x"', '"inputs": [', "no data for the input"),
    ],
)
def test_a_malformed_case_json_is_invalid(suite, tmp_path, old, new, expected_text):
    onnx_crosscheck.convert(suite("a"), tmp_path / "out")
    (path,) = tmp_path.glob("out/*/*/case.json")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    (case,) = onnx_crosscheck.load(tmp_path / "out")
    assert case.ruling.verdict == "invalid"
    assert expected_text in case.ruling.detail


@pytest.mark.parametrize(
    ("name", "mutate", "expected_text"),
    [
        ("data.json", lambda _: b'{"atol": NaN}', "$.atol"),
        ("model.onnx", lambda model: model.replace(b"Add", b"A\xffd"), "not UTF-8"),
        ("model.onnx", lambda model: model.replace(b"\x08\x02\x10\x01", b"\x08\x01\x10\x01"), "fit"),
    ],
)
def test_a_malformed_onnx_test_is_invalid(tmp_path, name, mutate, expected_text):
    directory = write_onnx_case(tmp_path / "add", GRAPH, [X], [X])
    (directory / name).write_bytes(mutate((directory / "model.onnx").read_bytes()))
    (case,) = onnx_crosscheck.load(directory)
    assert case.ruling.verdict == "invalid"
    assert expected_text in case.ruling.detail

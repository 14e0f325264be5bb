"""A corrupt or misnamed test must fail the run instead of being skipped."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from support import EXAMPLES, make_webnn_case, run_cli, run_rows, write_onnx_case, write_webnn_file

VALID_JSON = json.dumps({"tests": [make_webnn_case("a", "abs", [-1], [1])]}, indent=1)
ADD_GRAPH = "g (float[2] x) => (float[2] y) { y = Add(x, x) }"
X = np.float32([1, 2])
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def load_rulings(path):
    return {case.id: case.ruling for case in onnx_crosscheck.load(path) if case.ruling}


def assert_invalid(directory, *expected_texts):
    (ruling,) = load_rulings(directory).values()
    assert ruling.verdict == "invalid"
    assert all(text in ruling.detail for text in expected_texts), ruling.detail


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.json", VALID_JSON[:1], "not valid JSON"),
        ("t.json", VALID_JSON[:6], "not valid JSON"),
        ("t.JSON", "// only its first comment\n", "not valid JSON"),
        ("t.json", "<!DOCTYPE html><title>502</title>", "not valid JSON"),
        ("t.json", '{"message": "Not Found", "status": "404"}', "error message"),
        ("t.json", "{}", "contains only"),
        ("t.json", "null", "contains only"),
        ("t.json", '{"tests": []}', "empty"),
        ("t.json", '{"tests": 3}', "list of `tests`"),
        ("t.json", VALID_JSON.replace("tests", "Tests"), "list of `tests`"),
        ("t.json", VALID_JSON.replace("tests", "cases"), "list of `tests`"),
        ("t.json", json.dumps(json.loads(VALID_JSON)["tests"]), "list of `tests`"),
        ("t.json", json.dumps(json.loads(VALID_JSON)["tests"][0]), "list of `tests`"),
        ("t.json", "[" * 5000 + "]" * 5000, "--max-depth"),
        ("t.json", VALID_JSON.replace('"tests"', 'tests: [1], /* { */ "t\\u0065sts"'), "repeated"),
        ("t.json", VALID_JSON.replace('"name"', '"name": "b: c", "name"', 1), "repeated"),
        ("t.json", '{"Blocks": [{"operators": [], "tensors": []}]}', "TOSA operators"),
        ("Desc.json", '{"tosa_file": "test.json"}', "not named desc.json"),
        ("y.json", '{"type": "int32", "data": [1]}', "no desc.json"),
        ("t.txt", VALID_JSON[:40], "not valid JSON"),
        ("output_0.pb", "x", "no model"),
        *((name, LFS_POINTER, "Git LFS") for name in ("t.json", "t.any.js", "t.onnx", "t.tosa")),
        *((name, "", "empty") for name in ("t.json", "t.js", "t.onnx", "t.tosa")),
        ("t.https.any.js", "// META: title=test (abs)\n'use strict';\n", "registers no test"),
        ("t.https.any.js", "const tolerance = () => 1;", "registers no test"),
        ("t.https.any.js", "const tests = [{", "SyntaxError"),
        ("t.js", "<html>Not Found</html>", "SyntaxError"),
    ],
    ids=lambda value: value[:20],
)
def test_a_corrupt_file_is_invalid(suite, name, content, cause):
    directory = suite("a").parent
    (directory / name).write_text(content)
    assert_invalid(directory, name, cause)


def test_colons_in_comments_and_strings_are_not_duplicate_keys(tmp_path):
    (tmp_path / "t.json").write_text("// see: name: name:\n" + VALID_JSON.replace('"a"', '"a: {a:"'))
    assert not load_rulings(tmp_path)


@pytest.mark.parametrize("name", ["t.json", "more-tests"])
def test_a_dangling_link_is_invalid(suite, name):
    directory = suite("a").parent
    (directory / name).symlink_to("nowhere")
    assert_invalid(directory, name, "broken symbolic link")


def test_a_test_in_a_deeply_nested_directory_is_found(suite, tmp_path, request):
    directories = [str(suite("a").parent)]
    for _ in range(1100):
        directories.append(os.path.join(directories[-1], "d"))
        os.mkdir(directories[-1])
    shutil.copy(tmp_path / "suite/abs.json", deep_path := f"{directories[-1]}/deep.json")
    request.addfinalizer(lambda: (os.remove(deep_path), [os.rmdir(f) for f in directories[:0:-1]]))
    assert len(list(onnx_crosscheck.load(directories[0]))) == 2


def test_skipped_files_are_listed_in_every_report(suite, tmp_path):
    directory = suite("a").parent
    non_test_files = {
        "package.json": '{"name": "x", "tests": ["unit"]}',
        "helper.js": "#!/usr/bin/env node\nimport fs from 'fs';\nfor (;;);",
        "api.https.any.js": "promise_test(async () => {}, 'x');",
        "notes.txt": "tests: [none]",
        "._abs.json": "\0\5",
    }
    for name, content in non_test_files.items():
        (directory / name).write_text(content)
    (directory / ".git").mkdir()
    process = run_cli("run", directory, "-r", "ort-cpu", "-o", tmp_path / "out")
    assert process.returncode == 0
    header = onnx_crosscheck.read_results(tmp_path / "out").header
    assert set(map(os.path.basename, header.passed_over_files)) == {*non_test_files, ".git"}
    reports = [(tmp_path / "out" / n).read_text() for n in ("report.md", "report.html", "junit.xml")]
    assert all("package.json" in text for text in (process.stdout, *reports))


def test_each_explicit_directory_without_tests_is_invalid(suite, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/README.md").write_text("x")
    (tmp_path / "link").symlink_to(suite("a").parent)
    rows = run_rows([tmp_path / name for name in ("suite", "link", "empty", "docs")])
    assert sorted(row.verdict for row in rows) == ["invalid", "invalid", "pass"]


@pytest.fixture
def tosa_test(tmp_path):
    return shutil.copytree(EXAMPLES / "tosa/reciprocal_2x3_f32", tmp_path / "suite/t")


@pytest.mark.parametrize("kind", ["tosa", "onnx"])
def test_other_tests_inside_a_test_directory_are_discovered(tosa_test, tmp_path, kind):
    outer_directory = tosa_test if kind == "tosa" else write_onnx_case(tmp_path / "outer", ADD_GRAPH, [X], [2 * X])
    write_webnn_file(outer_directory / "beside.json", make_webnn_case("a", "abs", [-1], [1]))
    write_onnx_case(outer_directory / "inner", ADD_GRAPH, [X], [2 * X])
    shutil.copytree(EXAMPLES / "tosa/gather_2x3x2_i32", outer_directory / "more/gather")
    verdicts = {row.case: row.verdict for row in run_rows(outer_directory)}
    assert verdicts == dict.fromkeys([outer_directory.name, "beside.json::a", "inner", "gather"], "pass")
    main_file = outer_directory / ("desc.json" if kind == "tosa" else "model.onnx")
    assert [case.id for case in onnx_crosscheck.load(main_file)] == [outer_directory.name]
    assert len(list(onnx_crosscheck.load([main_file, outer_directory]))) == 4


@pytest.mark.parametrize("key", ["expected_result_file", "meta", "compliance", "tensors", "expected_failure"])
def test_a_misspelt_key_of_a_description_is_invalid(tosa_test, key):
    path = tosa_test / "desc.json"
    path.write_text(path.read_text().replace(f'"{key}"', f'"{key}s"'))
    assert_invalid(tosa_test.parent, "desc.json", f"{key}s")


def test_an_unreferenced_result_file_is_invalid(tosa_test):
    description = json.loads((tosa_test / "desc.json").read_text())
    del description["expected_result_file"], description["meta"]
    (tosa_test / "desc.json").write_text(json.dumps(description | {"comment": "a note"}))
    assert_invalid(tosa_test.parent, "y.json", "has no expected values")
    (tosa_test / "y.json").unlink()
    assert [row.verdict for row in run_rows(tosa_test)] == ["agree"]


def test_a_graph_without_desc_json_is_invalid(tosa_test):
    (tosa_test / "desc.json").unlink()
    assert_invalid(tosa_test / "test.json", "desc.json is missing")


@pytest.mark.parametrize("name", ["test_dataset_0", "Test_data_set_0", "data"])
@pytest.mark.parametrize("keep_original", [False, True])
def test_a_misnamed_data_set_is_invalid(tmp_path, name, keep_original):
    directory = write_onnx_case(tmp_path / "t", ADD_GRAPH, [X], [2 * X])
    (shutil.copytree if keep_original else os.rename)(directory / "test_data_set_0", directory / name)
    assert_invalid(tmp_path, name)
    assert_invalid(directory / "model.onnx", name)


def test_a_misspelt_tolerance_is_invalid(tmp_path):
    directory = write_onnx_case(tmp_path / "t", ADD_GRAPH, [X], [2 * X])
    (directory / "data.json").write_text('{"rtoll": 1e-6}')
    assert_invalid(tmp_path, "rtoll")


def test_the_only_model_of_a_test_directory_may_have_any_name(tmp_path):
    directory = write_onnx_case(tmp_path / "t", ADD_GRAPH, [X], [2 * X])
    (directory / "model.onnx").rename(directory / "resnet.onnx")
    assert [row.verdict for row in run_rows(tmp_path)] == ["pass"]


def test_an_export_without_case_json_is_invalid_in_any_directory(tmp_path):
    onnx_crosscheck.convert(EXAMPLES, tmp_path / "export")
    records = list(tmp_path.glob("export/*/*/case.json"))
    for record in records:
        record.unlink()
    rulings = load_rulings(tmp_path / "export")
    assert len(rulings) == len(records)
    shutil.copytree(next(tmp_path.glob("export/cases/*")), tmp_path / "copy")
    assert_invalid(tmp_path / "copy", "case.json")


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (2.003, "mismatch")])
def test_a_model_with_only_sibling_output_files_gets_ramp_inputs(tmp_path, factor, verdict):
    directory = write_onnx_case(tmp_path / "made", ADD_GRAPH, [], [np.float32([0, 0.5]) * factor])
    (light_directory := tmp_path / "data/light").mkdir(parents=True)
    (directory / "model.onnx").rename(light_directory / "light_net.onnx")
    (directory / "test_data_set_0/output_0.pb").rename(light_directory / "light_net_output_0.pb")
    results = onnx_crosscheck.run(light_directory, ["ort-cpu"])
    assert ([row.verdict for row in results.rows], results.header.passed_over) == ([verdict], 0)
    (real_directory := tmp_path / "data/real/test_net").mkdir(parents=True)
    (real_directory / "data.json").write_text('{"rtol": 0.002, "model_name": "net"}')
    assert [row.verdict for row in run_rows(tmp_path / "data")] == ["pass"]


def test_unconvertible_fails_until_the_baseline_accepts_it(tmp_path):
    path = write_webnn_file(tmp_path / "t.json", make_webnn_case("a", "nonesuch", [1], [1]))
    arguments = "run", path, "-r", "ort-cpu", "-o", tmp_path / "out"
    assert run_cli(*arguments).returncode == 1
    assert run_cli(*arguments, "--baseline", tmp_path / "b", "--update-baseline").returncode == 0
    assert run_cli(*arguments, "--baseline", tmp_path / "b").returncode == 0


def test_a_model_without_expected_outputs_or_comparison_runtime_fails(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        "g (float[2] x) => (float[2] y) { y = com.microsoft.SampleOp(x) }"
    )
    onnx.save(model, tmp_path / "bare.onnx")
    assert all(row.fails() for row in run_rows(tmp_path / "bare.onnx"))

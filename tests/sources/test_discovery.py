"""Test discovery, case ids, and the handling of corrupt files and non-test files."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_crosscheck
from onnx_cases import dtypes, literals, parsing
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits
from onnx_cases.sources.discover import discover_sources
from support import EXAMPLES, make_webnn_case, run_cli, write_webnn_file


def list_ids(*paths):
    return sorted(case.id for case in onnx_crosscheck.load(paths))


def test_ids_are_unique_and_stable_when_the_suite_is_moved_or_split(suite, tmp_path):
    first_file = suite("a", "a", "a #2", file="suite/one.json")
    second_file = suite("a", file="suite/deeper/two.json")
    all_ids = list_ids(tmp_path / "suite")
    assert len(set(all_ids)) == 4
    assert sorted(list_ids(first_file) + list_ids(second_file)) == all_ids == list_ids(tmp_path / "suite", first_file)
    shutil.move(tmp_path / "suite", tmp_path / "elsewhere")
    assert list_ids(tmp_path / "elsewhere") == all_ids


def test_files_with_the_same_name_are_disambiguated_by_directory(suite, tmp_path):
    suite("a", file="old/abs.json")
    suite("a", file="new/abs.json")
    assert list_ids(tmp_path) == ["new/abs.json::a", "old/abs.json::a"]


def test_non_test_files_are_skipped_and_corrupt_tests_are_invalid(suite, tmp_path):
    valid_file = suite("a")
    directory = valid_file.parent
    (directory / "package.json").write_text('{"name": "x", "tests": ["unit"]}')
    (directory / "README.md").write_text(valid_file.read_text())
    (directory / "truncated.json").write_text(valid_file.read_text()[:-30])
    (directory / "empty.json").write_text("")
    (directory / "utf16.json").write_text(valid_file.read_text(), encoding="utf-16")
    os.mkfifo(directory / "pipe")
    os.symlink(directory, directory / "loop")
    results = onnx_crosscheck.run(directory, ["ort-cpu"])
    assert {row.case: row.verdict for row in results.rows} == {
        "abs.json::a": "pass",
        "truncated.json": "invalid",
        "empty.json": "invalid",
        "utf16.json": "invalid",
    }
    assert results.header.passed_over == 3
    assert "truncated.json:1:" in results.rows[2].detail
    (explicit_case,) = onnx_crosscheck.load(directory / "package.json")
    assert explicit_case.ruling.verdict == "invalid"


@pytest.mark.parametrize(
    "save",
    [
        lambda t: "\ufeff" + t,
        lambda t: t.replace("\n", "\r\n"),
        lambda t: f"// a comment\n/* and\nanother */\n{t}",
        lambda t: f"some/directory/abs.json\n\n{t}",
        lambda t: "\r\n".join(f"| {line} |" for line in t.splitlines()),
        lambda t: "some/directory/abs.json\n" + "\n".join(f"| {line} |" for line in t.splitlines()),
    ],
)
def test_parsing_ignores_bom_line_endings_comments_and_paste_markup(tmp_path, save):
    document = {"tests": [make_webnn_case("a | b", "abs", [-1], [1])]}
    path = tmp_path / "pasted.txt"
    path.write_text(json.dumps(document))
    (baseline_case,) = onnx_crosscheck.load(path)
    path.write_bytes(save(json.dumps(document, indent=1, sort_keys=True)).encode())
    (case,) = onnx_crosscheck.load(path)
    assert (case.name, case.model, case.ruling) == ("a | b", baseline_case.model, None)


def test_negative_zero_is_preserved_in_numbers_and_strings():
    values = parsing.parse_json('[-0, 1e-0, -0.5, "x -0, y", -0]', "file", Limits())
    assert str(values) == "[-0.0, 1.0, -0.5, 'x -0, y', -0.0]"


@pytest.mark.parametrize(
    ("values", "dtype"), [([128], "int8"), ([1.5], "int32"), ([None], "float32"), ([[1]], "float32"), ([1, 2], "int8")]
)
def test_data_that_mismatches_its_type_or_shape_is_rejected(values, dtype):
    with pytest.raises(InvalidTestError, match="the location"):
        literals.to_array(values, np.dtype(dtype), (1,), "the location", Limits())


@given(st.lists(st.integers(-(2**63), 2**63 - 1)))
def test_64_bit_integers_are_exact_as_numbers_and_as_strings(values):
    for encoded_values in values, [str(v) for v in values], [f"{v}n" for v in values]:
        assert literals.to_array(encoded_values, dtypes.INT64, (len(values),), "", Limits()).tolist() == values


def test_input_over_a_limit_is_invalid_and_the_limit_can_be_raised(tmp_path):
    case = make_webnn_case("huge", "abs", [1], [1])
    for tensor in case["graph"]["inputs"]["x"], case["graph"]["expectedOutputs"]["y"]:
        tensor["data"], tensor["descriptor"]["shape"] = 1, [1024, 1024]
    path = write_webnn_file(tmp_path / "huge.json", case)
    process = run_cli("run", path, "-o", tmp_path / "out", "--max-tensor-mb", 3)
    assert process.returncode == 1
    assert "--max-tensor-mb" in (tmp_path / "out/results.jsonl").read_text()
    assert run_cli("run", path, "-o", tmp_path / "out", "--max-tensor-mb", 4).returncode == 0

    (tmp_path / "deep.json").write_text('{"tests": [{"inputs": ' + "[" * 10**6)
    with open(tmp_path / "large.json", "wb") as file:
        file.truncate((Limits().max_file_mb << 20) + 1)
    for name, option in ("deep.json", "--max-depth"), ("large.json", "--max-file-mb"):
        (case,) = onnx_crosscheck.load(tmp_path / name)
        assert option in case.ruling.detail


def test_the_examples_have_one_mismatch_blamed_on_the_test(tmp_path):
    assert run_cli("run", EXAMPLES, "-r", "ort-cpu", "-r", "reference", "-o", tmp_path).returncode == 0
    rows = onnx_crosscheck.read_results(tmp_path).rows
    assert {row.suite for row in rows} == {"webnn", "tosa"}
    failures = [(row.verdict, row.blame) for row in rows if row.verdict not in ("pass", "rejected")]
    assert failures == [("mismatch", "test")] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems reject such names")
def test_non_utf8_names_stay_distinct_in_run_resume_and_export(suite, tmp_path):
    for name in b"\xfe.json", b"\xff.json":
        suite("a", file=f"suite/{os.fsdecode(name)}")
    first_results = onnx_crosscheck.run(tmp_path / "suite", output=tmp_path / "out")
    assert len({row.case for row in first_results.rows if row.verdict == "pass"}) == 2
    assert onnx_crosscheck.run(tmp_path / "suite", output=tmp_path / "out", resume=True) == first_results
    onnx_crosscheck.convert(tmp_path / "suite", tmp_path / "export")
    assert list_ids(tmp_path / "export") == list_ids(tmp_path / "suite")


def test_ids_are_unique_with_exports_and_hard_links(suite, tmp_path):
    first_file, _ = suite("a", file="old/abs.json"), suite("a", file="new/abs.json")
    for directory in "old", "new":
        shutil.copytree(EXAMPLES / "tosa/gather_2x3x2_i32", tmp_path / directory / "gather")
    onnx_crosscheck.convert(tmp_path, tmp_path / "export")
    os.link(first_file, tmp_path / "old/linked.json")
    case_ids = list_ids(tmp_path, first_file)
    assert len(case_ids) == len(set(case_ids)) == 9


def test_a_skipped_file_changes_no_id(suite, tmp_path):
    suite("a", file="conformance/abs.txt")
    (tmp_path / "abs.txt").write_text("notes")
    # Its first byte is also a model's, and its data holds the tag of a model's graph.
    (tmp_path / "tensor.pb").write_bytes(b"\x08\x01\x10\x02\x4a\x01\x3a")
    assert list_ids(tmp_path) == ["abs.txt::a"]


def test_an_unreadable_or_incomplete_directory_gives_one_invalid_row(suite, tmp_path, monkeypatch):
    def deny_locked_paths(function):
        def wrapper(path):
            if str(path).endswith("locked"):
                raise PermissionError(13, "Permission denied", path)
            return function(path)

        return wrapper

    directory = suite("a").parent
    for name in "locked", "modelless/test_data_set_0", "no-model/truncated":
        (directory / name).mkdir(parents=True)
    (directory / "no-model/truncated/case.json").write_text('{"format": 1, "i')
    os.symlink("itself", directory / "itself")
    for name in "scandir", "listdir":
        monkeypatch.setattr(os, name, deny_locked_paths(getattr(os, name)))
    rulings = {case.id: case.ruling for case in onnx_crosscheck.load(directory)}
    assert rulings.pop("abs.json::a") is None
    assert {case: ruling.verdict for case, ruling in rulings.items()} == dict.fromkeys(
        ["locked", "modelless", "truncated", "itself"], "invalid"
    )
    assert rulings["locked"].detail.endswith("locked: Permission denied")


def test_discovery_respects_the_limits(tmp_path):
    (tmp_path / "case.json").write_text('{"id": "kept", "must_refuse": false, "notes": [[[]]]}')
    (tmp_path / "model.onnx").touch()
    assert [source.key for source in discover_sources([tmp_path])] == ["kept"]
    shallow_sources = discover_sources([tmp_path], limits=Limits(max_depth=2))
    assert [source.key for source in shallow_sources] == [tmp_path.name]

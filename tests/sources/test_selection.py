"""Case selection."""

import shlex

import pytest

import onnx_crosscheck
from onnx_crosscheck.report import rerun
from support import make_webnn_case, run_cli, run_rows, write_webnn_file


@pytest.fixture
def mixed_suite(tmp_path):
    return write_webnn_file(
        tmp_path / "a/t.json",
        make_webnn_case("abs", "abs", [-1], [1]),
        make_webnn_case("abs half", "abs", [-1], [1], "float16"),
        make_webnn_case("neg, no abs", "neg", [-1], [1]),
        make_webnn_case("relu", "relu", [1], [1], "float16"),
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keyword": ["half", "relu"]}, ["abs half", "relu"]),
        ({"operators": "ABS"}, ["abs", "abs half"]),
        ({"operators": ["abs", "neg"], "types": "float32"}, ["abs", "neg, no abs"]),
        ({"types": "float16", "exclude": "abs"}, ["relu"]),
        ({"cases": "t.json::abs"}, ["abs"]),
        ({"cases": "a/t.json::abs"}, ["abs"]),
        ({"cases": "b/t.json::abs"}, []),
    ],
)
def test_a_case_must_match_one_value_of_each_option(mixed_suite, options, expected):
    assert [case.name for case in onnx_crosscheck.load(mixed_suite, **options)] == expected


def test_an_unreadable_test_is_not_filtered_out(mixed_suite):
    mixed_suite.with_name("cut.json").write_text('{"tests": [')
    rows = run_rows(mixed_suite.parent, operators="relu")
    assert [row.verdict for row in rows] == ["invalid", "pass"]


def test_an_empty_selection_is_an_error_also_on_a_shard(mixed_suite):
    with pytest.raises(onnx_crosscheck.CannotRun, match="matching --op 'ab'"):
        run_rows(mixed_suite, operators="ab", shard=(1, 2))


def test_a_rerun_command_runs_only_its_case_with_the_same_options(mixed_suite, tmp_path):
    write_webnn_file(tmp_path / "b/t.json", make_webnn_case("abs", "abs", [-1], [1]))
    results = onnx_crosscheck.run([tmp_path / "a", tmp_path / "b"], ["ort-cpu"], opset=17)
    row = next(row for row in results.rows if row.case == "a/t.json::abs")
    _, *argv = shlex.split(rerun.format_commands(row, results.header)["rerun"])
    assert run_cli(*argv, "-o", tmp_path / "out").returncode == 0
    rerun_results = onnx_crosscheck.read_results(tmp_path / "out")
    assert [row.name for row in rerun_results.rows] == ["abs"]
    assert rerun_results.header.settings["target"] == {"opset": 17}

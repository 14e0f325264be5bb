"""`outputs:dir=`, with the tests acting as the external runner."""

import shutil

import onnx
import pytest

import onnx_crosscheck
from onnx_cases.case import Ruling
from onnx_cases.onnx import export
from onnx_crosscheck.check.checker import Checker
from runtimes.jobs import make_floats, make_model
from support import run_cli, run_rows, write_onnx_case

EXPECTED = make_floats(1, 2), make_floats(1, -2)


@pytest.fixture
def source(tmp_path):
    graph = "g (float[2] x) => (float[2] y, float[2] z) { y = Abs(x) z = Neg(x) }"
    return write_onnx_case(tmp_path / "two", graph, [make_floats(-1, 2)], EXPECTED)


@pytest.fixture
def export_directory(source, tmp_path):
    onnx_crosscheck.convert(source, tmp_path / "export")
    return tmp_path / "export"


@pytest.fixture
def results(export_directory, tmp_path):
    """The case's empty directory under the results directory."""
    directory = tmp_path / "results" / next((export_directory / "cases").iterdir()).name
    directory.mkdir(parents=True)
    return directory


def save_outputs(directory, arrays):
    directory.mkdir(exist_ok=True)
    for i, (name, array) in enumerate(zip("yzw", arrays, strict=False)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), directory / f"output_{i}.pb")


def get_verdict_and_detail(tests, root):
    (row,) = run_rows(tests, f"outputs:dir={root}", jobs=1)
    return row.verdict, row.detail


def test_correct_outputs_pass_against_the_source_and_the_export(source, export_directory, results):
    save_outputs(results / export.FIRST_DATA_SET, EXPECTED)
    assert (
        get_verdict_and_detail(source, results.parent)[0]
        == get_verdict_and_detail(export_directory, results.parent)[0]
        == "pass"
    )


@pytest.mark.parametrize(
    ("arrays", "verdict", "detail"),
    [
        ([EXPECTED[0], make_floats(1, 2)], "mismatch", "z"),
        ([EXPECTED[0].astype("float64"), EXPECTED[1]], "mismatch", "float64"),
        ([*EXPECTED, EXPECTED[0]], "mismatch", "output count: actual 3, expected 2"),
        (EXPECTED[:1], "error", "has no output_1.pb"),
    ],
)
def test_incorrect_outputs_fail(source, results, arrays, verdict, detail):
    save_outputs(results, arrays)
    actual = get_verdict_and_detail(source, results.parent)
    assert (actual[0], detail in actual[1]) == (verdict, True), actual


def test_a_truncated_file_is_an_error(source, results):
    save_outputs(results, EXPECTED)
    (results / "output_1.pb").write_bytes((results / "output_1.pb").read_bytes()[:-3])
    assert get_verdict_and_detail(source, results.parent)[0] == "error"


def test_a_missing_directory_fails_the_run(source, results, tmp_path):
    results.rmdir()
    process = run_cli("run", source, "-r", f"outputs:dir={results.parent}", "-o", tmp_path / "out")
    assert (process.returncode, "output missing" in process.stdout) == (1, True)


def test_exported_expected_outputs_are_not_read_as_results(export_directory, tmp_path):
    copy = shutil.copytree(export_directory, tmp_path / "copy")
    assert (
        get_verdict_and_detail(export_directory, export_directory)[0]
        == get_verdict_and_detail(export_directory, copy / "cases")[0]
        == "error"
    )
    save_outputs(next(copy.glob("cases/*")) / export.FIRST_DATA_SET, EXPECTED)
    assert get_verdict_and_detail(export_directory, copy)[0] == "pass"


def test_unsupported_txt_supplies_the_detail(source, results):
    (results / "unsupported.txt").write_text("\ufeffno Abs\r\n", "utf-8")
    assert get_verdict_and_detail(source, results.parent) == ("unsupported", "no Abs")


@pytest.mark.parametrize(
    ("file", "verdict"), [("error.txt", "rejected"), ("output_0.pb", "accepted"), ("other.txt", "unsupported")]
)
def test_the_recorded_file_sets_the_verdict_of_an_invalid_model(source, results, file, verdict):
    (case,) = onnx_crosscheck.load(source)
    case.repaired, case.ruling = case.model, Ruling("rejected", "two outputs")
    case.model = make_model("g (float[2] x) => (float[2] y, float[2] z) { y, z = Abs(x) }")
    save_outputs(results, EXPECTED[:1])
    (results / "output_0.pb").rename(results / file)
    with Checker([f"outputs:dir={results.parent}"]) as checker:
        assert checker.check(case)[1].verdict == verdict

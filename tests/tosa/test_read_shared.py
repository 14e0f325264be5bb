"""Tests whose data is outside their directory, as in Arm's framework tests."""

import json
import os

import numpy as np
import pytest

from onnx_cases.limits import ConversionOptions
from onnx_cases.sources.discover import discover_sources
from tosa.files import make_unary_graph, write_case

X = np.array([[1, -2], [3, -4]], np.int32)


@pytest.fixture
def network(tmp_path):
    directory = tmp_path / "suite" / "abs"
    write_case(directory / "flatbuffer-tflite", make_unary_graph(), ifm_file=["../x.npy"])
    (directory / "x.json").write_text(json.dumps({"type": "int32", "data": X.tolist()}))
    np.save(directory / "tflite_result.npy", abs(X))
    return directory


def convert_cases(path):
    return [entry.convert() for source in discover_sources([path]) for entry in source.list_cases(ConversionOptions())]


def test_data_under_the_root_is_read_and_the_row_can_be_rerun(network):
    (case,) = convert_cases(network.parent)
    assert (case.id, case.ruling) == ("abs/flatbuffer-tflite", None)
    assert (case.inputs["x"] == X).all() and (case.outputs[0].values == abs(X)).all()
    (rerun_case,) = convert_cases(case.source)
    assert (rerun_case.id, rerun_case.source, rerun_case.ruling) == (case.id, case.source, None)


@pytest.mark.parametrize("path", ["flatbuffer-tflite", "flatbuffer-tflite/desc.json"])
def test_data_above_the_root_directory_is_rejected(network, path):
    (case,) = convert_cases(network / path)
    assert case.ruling.verdict == "invalid" and "outside the source directory" in case.ruling.detail


@pytest.mark.parametrize("name", ["../../../secret.npy", "{}/secret.npy", "../link.npy", "../../../suite2/x.npy"])
def test_path_traversal_is_rejected(tmp_path, network, name):
    (tmp_path / "suite2").mkdir()
    for outside_file in "secret.npy", "suite2/x.npy":
        np.save(tmp_path / outside_file, X)
    os.symlink(tmp_path / "secret.npy", network / "link.npy")
    (network / "x.json").unlink()
    write_case(network / "flatbuffer-tflite", make_unary_graph(), ifm_file=[name.format(tmp_path)])
    (case,) = convert_cases(network.parent)
    assert case.ruling.verdict == "invalid" and "resolves outside" in case.ruling.detail


def test_change_to_shared_data_changes_the_source(network):
    def get_stamp():
        return next(source.fingerprint for source in discover_sources([network]) if source.format)

    before = get_stamp()
    os.utime(network / "x.json", (1, 1))
    assert get_stamp() != before


def test_mlir_error_names_the_conversion_command(tmp_path):
    (tmp_path / "graph.mlir").write_text("module {}")
    (case,) = convert_cases(tmp_path / "graph.mlir")
    assert case.ruling.verdict == "invalid" and "tosa-translate --serialize" in case.ruling.detail

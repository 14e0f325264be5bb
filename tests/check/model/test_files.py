"""Large models, whose weights are mapped from files rather than loaded."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_crosscheck
from check.model.model_helpers import check_case, disable_additional_sets, make_block_model, make_weights, parse_model
from onnx_cases.graph import external_data
from onnx_crosscheck.check import verdict
from onnx_crosscheck.process import model_files
from onnx_crosscheck.runtimes.adapter import Unsupported
from support import run_rows

GRAPH = "g (float[2, 1024] x) => (float[2, 1024] y) { h = MatMul(x, w) y = MatMul(h, v) }"


def save_with_external_data(directory, model=None):
    directory.mkdir(exist_ok=True)
    model = model or parse_model(GRAPH, w=make_weights(1024, 1024), v=make_weights(1024, 1024, seed=1))
    onnx.save(model, directory / "model.onnx", save_as_external_data=True, location="data")
    return directory / "model.onnx"


@given(st.integers(1, 3), st.sampled_from([4, 17, 40]))
def test_parsing_with_detached_weights_is_lossless(count, width):
    full_model = make_block_model(count, width)
    model, data = external_data.parse_without_weights(full_model.SerializeToString())
    for tensor in model.graph.initializer:
        if tensor.name in data:
            tensor.raw_data = bytes(data[tensor.name])
    assert (model, bool(data)) == (full_model, width > 4)


def test_external_data_is_passed_by_path_and_exported(tmp_path):
    path = save_with_external_data(tmp_path / "source")
    np.savez(tmp_path / "in.npz", x=make_weights(2, 1024))
    (case,) = onnx_crosscheck.load(path)
    job = verdict.make_job(case)
    assert (job.model, job.path) == (b"", str(path))
    onnx_crosscheck.convert(path, tmp_path / "export", inputs=tmp_path / "in.npz")
    os.remove(tmp_path / "source/data")
    rows = run_rows(tmp_path / "export", "ort-cpu", "oracle")
    assert [(row.verdict, len(row.profile.errors)) for row in rows] == [("agree", 2)] * 2
    assert "'data' is missing" in next(onnx_crosscheck.load(path)).ruling.detail


def test_weights_above_all_size_limits_are_mapped_without_being_read(tmp_path):
    model = parse_model("g (int64[3] i) => (float[3, 4] y) { y = Gather(table, i) }")
    table = model.graph.initializer.add(name="table", data_type=1, dims=[150_000_000, 4])
    table.data_location = table.EXTERNAL
    table.external_data.add(key="location", value="data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with open(tmp_path / "data", "wb") as file:
        file.write(make_weights(4, 4).tobytes())
        file.truncate(150_000_000 * 16)
    np.savez(tmp_path / "in.npz", i=[0, 3, 149_999_999])
    tracemalloc.start()
    (case,) = onnx_crosscheck.load(tmp_path / "model.onnx", inputs=tmp_path / "in.npz")
    with onnx_crosscheck.Checker(["ort-cpu"]) as checker:
        (row,) = checker.check(case)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (row.verdict, peak < 1 << 26) == ("agree", True)
    with pytest.raises(Unsupported, match="2 GB"):
        model_files.embed_external_data(verdict.make_job(case))


def test_only_hub_cache_symlinks_to_external_data_are_followed(tmp_path):
    save_with_external_data(tmp_path / "blobs", make_block_model(1, 40))
    (tmp_path / "snapshot").mkdir()
    for name in "model.onnx", "data":
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    (case,) = onnx_crosscheck.load(tmp_path / "snapshot/model.onnx")
    assert check_case(disable_additional_sets(case)).verdict == "agree"
    (tmp_path / "blobs/data").rename(tmp_path / "elsewhere")
    (tmp_path / "blobs/data").symlink_to(tmp_path / "elsewhere")
    for directory in "blobs", "snapshot":
        (case,) = onnx_crosscheck.load(tmp_path / directory / "model.onnx")
        assert "resolves outside" in case.ruling.detail


def test_a_model_that_is_changed_in_memory_is_not_read_from_its_file(tmp_path):
    (case,) = onnx_crosscheck.load(save_with_external_data(tmp_path))
    case.model = case.model.replace(b"MatMul", b"Unreal")
    assert b"Unreal" in verdict.make_job(case).model


def test_a_long_check_reports_its_progress(tmp_path):
    onnx.save(make_block_model(1, 8), tmp_path / "model.onnx")
    updates = []
    run_rows(tmp_path / "model.onnx", progress=lambda fraction, case_count: updates.append((case_count, fraction)))
    assert updates[0][0] == 0 and 0 <= updates[0][1] < 1

"""Constants and helper functions that the tests share."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import onnx_crosscheck

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
CORPUS = Path(os.environ.get("CROSSCHECK_TEST_CORPUS", ROOT / "corpus"))
IS_WINDOWS = sys.platform == "win32"


def get_corpus_directory(name):
    """Return the directory `name` of the public corpus, unpacking an archive, or skip the test."""
    if (CORPUS / name).is_dir():
        return CORPUS / name
    archive = CORPUS / f"{name}.tar.xz"
    if not archive.exists():
        pytest.skip(f"the corpus has no {name} here; CROSSCHECK_TEST_CORPUS names its directory")
    cache = Path(tempfile.gettempdir()) / f"onnx-crosscheck-{name}-{archive.stat().st_size}"
    if not cache.exists():
        temporary_directory = Path(tempfile.mkdtemp(prefix=cache.name))
        with tarfile.open(archive) as tar:
            tar.extractall(temporary_directory, filter="data")
        temporary_directory.rename(cache)
    return cache / name


def run_rows(paths, *runtimes, **options):
    """Run `paths` through the Python API on `runtimes` (default ort-cpu), and return the rows."""
    return onnx_crosscheck.run(paths, runtimes or ["ort-cpu"], **options).rows


def make_command(*arguments):
    """Return the command line that runs onnx-crosscheck with `arguments`."""
    return [sys.executable, "-m", "onnx_crosscheck", *map(str, arguments)]


def run_cli(*arguments, **options):
    """Run onnx-crosscheck with `arguments` in a subprocess, and return the CompletedProcess."""
    return subprocess.run(
        make_command(*arguments), capture_output=True, encoding="utf-8", timeout=300, check=False, **options
    )


def wait_until(condition, timeout=240):
    """Poll `condition` until it is true, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    """Return whether the psutil `process` exists and is not a zombie."""
    try:
        return process.is_running() and (IS_WINDOWS or process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def write_onnx_case(directory, graph, inputs, outputs, opset=21):
    """Write `graph`, in ONNX's text syntax, and its data to `directory` as an ONNX backend test."""
    return write_data_sets(directory, graph, [(inputs, outputs)], opset)


def write_data_sets(directory, graph, data_sets, opset=21):
    """Write a backend test as `write_onnx_case` does, with a data set for each (inputs, outputs)."""
    for index, (inputs, outputs) in enumerate(data_sets):
        data_directory = directory / f"test_data_set_{index}"
        data_directory.mkdir(parents=True)
        for kind, arrays in ("input", inputs), ("output", outputs):
            for i, array in enumerate(arrays):
                tensor = onnx.numpy_helper.from_array(np.asarray(array))
                (data_directory / f"{kind}_{i}.pb").write_bytes(tensor.SerializeToString())
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {graph}')
    onnx.save(model, directory / "model.onnx")
    return directory


def make_webnn_case(name, operator, data, expected, dtype="float32"):
    """Return a WebNN graph-table case that applies the unary `operator` to the vector `data`."""

    def make_tensor(values):
        return {"data": values, "descriptor": {"shape": [len(values)], "dataType": dtype}}

    operation = {"name": operator, "arguments": [{"input": "x"}], "outputs": "y"}
    graph = {"inputs": {"x": make_tensor(data)}, "operators": [operation]}
    return {"name": name, "graph": graph | {"expectedOutputs": {"y": make_tensor(expected)}}}


def write_webnn_file(path, *cases):
    """Write `cases` to `path` as a WebNN graph table, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"tests": list(cases)}))
    return path

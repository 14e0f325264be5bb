"""Run Arm's `tosa-tools` for what a generated suite omits: lazy data and reference results.

Each job runs in a temporary directory that contains only files written here, so the tools never
access the suite. The directory is then renamed into the cache atomically, so workers need no lock.
"""

import hashlib
import io
import json
import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import numpy_helper

from onnx_cases import cache, parsing
from onnx_cases.dtypes import Array
from onnx_cases.errors import UnconvertibleError
from onnx_cases.limits import Limits
from onnx_cases.tosa import packing
from onnx_cases.tosa.graph import DTYPES, Tensor
from onnx_cases.tosa.parse import is_binary, parse_json_tree
from onnx_cases.tosa.tools import UNPREDICTABLE_FILE, Installation, find_installation, run_job


class ReferenceResults(NamedTuple):
    """The output of one run of the reference model."""

    files: dict[str, tuple[str, str]]
    """For each output, the paths of its reference values and of its bounds."""
    require_failure: str | None
    """The reference model's message, if it reported a violated REQUIRE."""


def generate_data(config: dict[str, Any], tensors: Sequence[Tensor], context: str, limits: Limits) -> dict[str, Array]:
    """Generate the data of `tensors` from `config`, the test's `meta.data_gen`."""
    # The generator writes shape values as 32-bit integers.
    types = ["INT32" if tensor.type == "SHAPE" else tensor.type for tensor in tensors]
    for tensor in tensors:
        limits.check_tensor(tensor.shape, DTYPES[tensor.type].itemsize, f"{context}, {tensor.name!r}")
    sizes = [(t.name, packing.get_packed_size(tosa_type, t.shape)) for t, tosa_type in zip(tensors, types, strict=True)]
    installation = find_installation()
    libraries = installation.package.glob("tosa_reference_model/*tosa_reference_generate_lib*")
    # On Windows the DLL has an import library in the same directory.
    library = next(path for path in libraries if path.suffix != ".lib")
    script = Path(__file__).with_name("arm_generate.py")
    command = [sys.executable, "-I", "-S", str(script), str(library), "."]
    request = {"request.json": json.dumps([config, sizes]).encode()}
    entry = _run_cached(installation, "data generator", command, request, context)
    data = {}
    for index, (tensor, tosa_type) in enumerate(zip(tensors, types, strict=True)):
        path = entry / f"output-{index}.bin"
        values = packing.unpack_tensor(parsing.read_bytes(path, limits), tosa_type, tensor.shape, str(path))
        data[tensor.name] = values.astype(DTYPES[tensor.type], copy=False)
    return data


def compute_results(
    path: str,
    graph: bytes,
    inputs: Sequence[Tensor],
    data: dict[str, Array],
    outputs: Sequence[Tensor],
    needs_bounds: bool,
    limits: Limits,
    operators: Collection[str] = (),
) -> ReferenceResults:
    """Run the reference model on `graph` and `data` in float64, as Arm's runner does."""
    installation = find_installation()
    if is_binary(graph):
        files = {"graph.tosa": graph}
    else:
        # The reference model's JSON parser depends on the order of keys. Sorted keys work.
        files = {"graph.json": json.dumps(parse_json_tree(path, graph, limits), sort_keys=True).encode()}
    descriptor = {
        "tosa_file": next(iter(files)),
        "ifm_name": [tensor.name for tensor in inputs],
        "ifm_file": [f"input-{index}.npy" for index in range(len(inputs))],
        "ofm_name": [tensor.name for tensor in outputs],
        "ofm_file": [f"output-{index}.npy" for index in range(len(outputs))],
        "test_requirements": {"bounds_file_required": needs_bounds},
    }
    for index, tensor in enumerate(inputs):
        for part, file in tensor.list_part_files(f"input-{index}.npy"):
            files[file] = _serialize_npy(data[part.name], part.type)
    files["desc.json"] = json.dumps(descriptor).encode()
    command = installation.make_reference_model_command(operators)
    entry = _run_cached(installation, "reference model", command, files, path)
    paths = {
        part.name: (str(entry / file), str(entry / f"bounds_{file}"))
        for index, tensor in enumerate(outputs)
        for part, file in tensor.list_part_files(f"output-{index}.npy")
    }
    marker = entry / UNPREDICTABLE_FILE
    return ReferenceResults(paths, marker.read_text("utf-8") if marker.exists() else None)


def _serialize_npy(values: Array, tosa_type: str) -> bytes:
    if tosa_type == "INT4":
        values = values.astype(np.int8)
    elif tosa_type in ("FP8E5M2", "MXINT8"):
        values = values.view(np.uint8)
    elif tosa_type in packing.PACKED_FLOATS:
        packed = np.frombuffer(numpy_helper.from_array(values).raw_data, np.uint8)
        values = packed.reshape(*values.shape[:-1], -1)
    file = io.BytesIO()
    np.save(file, values, allow_pickle=False)
    return file.getvalue()


def _run_cached(
    installation: Installation, job: str, command: list[str], files: dict[str, bytes], context: str
) -> Path:
    key = hashlib.sha256(f"{installation.release} {job}".encode())
    for name, content in files.items():
        key.update(f"{name} {len(content)} ".encode())
        key.update(content)
    entry = cache.get_arm_directory() / key.hexdigest()
    if entry.is_dir():
        return entry
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=entry.parent) as temp_dir:
            directory = Path(temp_dir, "job")
            directory.mkdir()
            for name, content in files.items():
                (directory / name).write_bytes(content)
            run_job(job, command, directory, context)
            for name in files:
                (directory / name).unlink()
            try:
                directory.rename(entry)
            except OSError:
                # Another worker may have finished the same job first.
                if not entry.is_dir():
                    raise
    except OSError as error:
        raise UnconvertibleError(
            f"Arm's {job} could not be run in the cache (see ONNX_CROSSCHECK_CACHE): {error}"
        ) from None
    return entry

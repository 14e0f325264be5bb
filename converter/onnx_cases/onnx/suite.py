"""`suite:onnx-node`: ONNX's node tests, which its package ships as code and not as files.

They are built in a subprocess, because that code seeds numpy's global random generator.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from onnx_cases import cache
from onnx_cases.cache import BuildPlan
from onnx_cases.detection.layouts import DATA_SET_PREFIX
from onnx_cases.errors import InvalidTestError

_RELEASE = f"onnx {onnx.__version__}"


def make_plan(options: dict[str, str]) -> BuildPlan:
    """Return the plan for building the suite, which takes no `options`."""
    return BuildPlan("onnx-node", _RELEASE, _build_suite)


def _build_suite(directory: Path) -> str:
    cache.print_progress(f"building the node tests of {_RELEASE}, which takes about 20 seconds")
    command = [sys.executable, "-P", "-W", "ignore", "-m", __name__, str(directory)]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if process.returncode:
        reason = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise InvalidTestError(f"{_RELEASE} could not build its node tests: {reason}")
    return _RELEASE


def write_test(test: Any, suite_directory: Path) -> None:
    """Write the ONNX `TestCase` `test` under `suite_directory` in the backend-test layout."""
    directory, graph = suite_directory / test.name, test.model.graph
    directory.mkdir()
    (directory / "model.onnx").write_bytes(test.model.SerializeToString())
    (directory / "data.json").write_text(json.dumps({"rtol": test.rtol, "atol": test.atol}))
    for set_index, (inputs, outputs) in enumerate(test.data_sets):
        data_directory = directory / f"{DATA_SET_PREFIX}{set_index}"
        data_directory.mkdir()
        for kind, values, value_infos in (("input", inputs, graph.input), ("output", outputs, graph.output)):
            for index, value in enumerate(values):
                (data_directory / f"{kind}_{index}.pb").write_bytes(_serialize_value(value, value_infos[index]))


def _serialize_value(value: Any, value_info: onnx.ValueInfoProto) -> bytes:
    if isinstance(value, onnx.TensorProto):
        return value.SerializeToString()
    match value_info.type.WhichOneof("value"):
        case "sequence_type":
            return numpy_helper.from_list(value, value_info.name).SerializeToString()
        case "optional_type":
            return numpy_helper.from_optional(value, value_info.name).SerializeToString()
        case "map_type":
            return numpy_helper.from_dict(value, value_info.name).SerializeToString()
    return numpy_helper.from_array(value, value_info.name).SerializeToString()


if __name__ == "__main__":
    from onnx.backend.test.case import node

    for test_case in node.collect_testcases(None):
        write_test(test_case, Path(sys.argv[1]))

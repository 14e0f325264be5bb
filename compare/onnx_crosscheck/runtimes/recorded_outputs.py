"""Outputs that an external runner computed from the models and inputs that `convert` wrote."""

from __future__ import annotations

import os

import onnx

from onnx_cases import parsing
from onnx_cases.detection.layouts import DATA_SET_PREFIX
from onnx_cases.errors import InvalidTestError
from onnx_cases.graph import validation
from onnx_cases.limits import Limits
from onnx_cases.onnx import export
from onnx_crosscheck.runtimes import arrays
from onnx_crosscheck.runtimes.adapter import Adapter, Answer, Failed, Job, Missing, Tensor, Unsupported


class Outputs(Adapter):
    """The adapter that reads recorded outputs from the directory `dir`."""

    runs_any_model = False
    can_race = False

    def __init__(self, dir: str) -> None:
        self._root = os.path.expanduser(dir)
        if not os.path.isdir(self._root):
            raise Missing(f"there is no directory {dir}")

    def describe(self) -> dict[str, str]:
        return {"version": "unknown", "device": "elsewhere"}

    def run(self, job: Job) -> Answer:
        try:
            if job.case is not None:
                return self._read_answer(job, export.make_directory_name(job.case))
            # A rejection counts only if the repaired model runs. The runner indicates that by
            # writing error.txt and not unsupported.txt.
            directories = (
                self._find_case_directories(export.make_directory_name(job.repair_of)) if job.repair_of else []
            )
            reason_files = [_find_file(f, name) for f in directories for name in ("error.txt", "unsupported.txt")]
            if list(map(bool, reason_files)) == [True, False]:
                return Answer([])
            raise Unsupported("no result was recorded for it")
        except InvalidTestError as error:
            raise Failed(str(error).replace(os.path.join(self._root, ""), "")) from None

    def _find_case_directories(self, name: str) -> list[str]:
        paths = [os.path.join(self._root, group, name) for group in ("", *export.GROUP_DIRECTORIES)]
        return [path for path in paths if os.path.isdir(path)]

    def _read_answer(self, job: Job, name: str) -> Answer:
        directories = self._find_case_directories(name)
        if len(directories) != 1:
            raise Failed(f"{'more than one' if directories else 'output missing: no'} folder {name}")
        directory = directories[0]
        if job.input_set:
            data_set = f"{DATA_SET_PREFIX}{job.input_set}"
            directory, name = (parsing.resolve_contained_path(directory, data_set), f"{name}/{data_set}")
        if (reason := _read_reason(directory, "unsupported.txt")) is not None:
            raise Unsupported(reason)
        if (reason := _read_reason(directory, "error.txt")) is not None:
            raise Failed(reason)
        outputs: list[Tensor] = []
        while tensor := _read_output(directory, len(outputs)):
            outputs.append(tensor)
        declared_outputs = onnx.load_from_string(job.model).graph.output
        # For an invalid model, a single output proves that it was not rejected.
        if not outputs or (len(outputs) < len(declared_outputs) and not validation.get_checker_error(job.model)):
            raise Failed(f"output missing: {name} has no output_{len(outputs)}.pb")
        return Answer(outputs)


def _find_file(directory: str, name: str) -> str | None:
    paths = (
        parsing.resolve_contained_path(directory, relative_path)
        for relative_path in (name, f"{export.FIRST_DATA_SET}/{name}")
    )
    return next(filter(os.path.isfile, paths), None)


def _read_reason(directory: str, name: str) -> str | None:
    path = _find_file(directory, name)
    return path and (parsing.read_bytes(path, Limits()).decode("utf-8-sig", "replace").strip() or name)


def _read_output(directory: str, index: int) -> Tensor | None:
    name = f"output_{index}.pb"
    if not (path := _find_file(directory, name)):
        return None
    tensor = validation.parse_message(onnx.TensorProto(), path, Limits())
    if tensor.doc_string == export.EXPECTED_OUTPUT_MARKER:
        raise Failed(f"output missing: {name} in {os.path.basename(directory)} is the documented one")
    return arrays.from_array(validation.to_array(tensor, path, Limits()))

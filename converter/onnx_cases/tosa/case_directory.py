"""A test directory: its desc.json, and the data files or generator configurations it lists."""

import os
from typing import Any

from msgspec import Struct, field

from onnx_cases import parsing
from onnx_cases.detection.formats import is_tensor
from onnx_cases.detection.layouts import try_read_json
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits
from onnx_cases.parsing import convert_document
from onnx_cases.tosa import datafile
from onnx_cases.tosa.graph import Graph, Tensor

# Keys that Arm's tools write and that do not affect the result.
_UNUSED_KEYS = (
    "version", "profile", "tag", "test_requirements", "test_details", "terminate_early",
    "expected_return_code", "expected_failure_desc", "ignored_failure", "variable_name",
)  # fmt: skip


class _Compliance(Struct, forbid_unknown_fields=True):
    tensors: dict[str, dict[str, Any]]
    version: Any = None


class _GeneratedTensor(Struct):
    data_type: str
    shape: tuple[int, ...]


class _GeneratorConfig(Struct):
    tensors: dict[str, _GeneratedTensor] = {}


class _Meta(Struct):
    data_gen: dict[str, Any] = {}
    compliance: _Compliance | None = None


class Descriptor(Struct):
    """The fields of desc.json."""

    tosa_file: str
    ifm_name: list[str] = []
    ifm_file: list[str] = []
    ofm_name: list[str] = []
    ofm_file: list[str] = []
    expected_result_file: list[str] = []
    variable_file: list[str] = []
    expected_failure: bool | None = None
    meta: _Meta = field(default_factory=_Meta)


class CaseDirectory:
    """The test directory at `path`. All of its files must be under `root`."""

    def __init__(self, path: str, limits: Limits, root: str = "") -> None:
        self.path, self.limits, self.root = path, limits, root
        self.desc_path = parsing.resolve_contained_path(path, "desc.json", root)
        document = parsing.read_json(self.desc_path, limits)
        self.descriptor = convert_document(document, Descriptor, self.desc_path)
        parsing.reject_unknown_keys(document, Descriptor.__struct_fields__ + _UNUSED_KEYS, self.desc_path)
        parsing.reject_unknown_keys(document.get("meta", {}), _Meta.__struct_fields__, self.desc_path)
        self.graph_path = parsing.resolve_contained_path(path, self.descriptor.tosa_file, root)

    def map_files(self, names_key: str, files_key: str) -> dict[str, str]:
        """Map the tensor names under desc.json's `names_key` to the optional `files_key` list."""
        keys = getattr(self.descriptor, names_key)
        values = getattr(self.descriptor, files_key)
        if values and len(keys) != len(values):
            raise InvalidTestError(f"{self.desc_path}: {names_key} and {files_key} differ in length")
        pairs: dict[str, str] = {}
        for key, value in zip(keys, values, strict=False):
            if pairs.setdefault(key, value) != value:
                raise InvalidTestError(f"{self.desc_path}: {files_key} has two files for {key!r}")
        return pairs

    def find_data_files(self, name: str) -> list[str]:
        """Return the paths of the data file `name` and of its .json copy, where they exist."""
        names = dict.fromkeys([name, f"{strip_extension(name)}.json"])
        paths = (parsing.resolve_contained_path(self.path, name, self.root) for name in names)
        return [p for p in paths if p not in (self.desc_path, self.graph_path) and os.path.lexists(p)]

    def read_inputs(self, graph: Graph, names: list[str]) -> dict[str, Array]:
        """Read the inputs `names` of `graph` and their scales. Generate any without a file."""
        files = self.map_files("ifm_name", "ifm_file")
        if unknown := files.keys() - set(graph.main.inputs):
            raise InvalidTestError(f"{self.desc_path}: the graph has no input {min(unknown)!r}")
        data: dict[str, Array] = {}
        lazy_tensors: list[Tensor] = []
        for tensor in (graph.main.tensors[name] for name in dict.fromkeys(names)):
            if tensor.variable:
                data |= {p.name: p.data for p in tensor.list_parts() if p.data is not None}
                continue
            if tensor.name not in files:
                raise InvalidTestError(f"{self.desc_path}: no file is specified for the input {tensor.name!r}")
            for part, file in tensor.list_part_files(files[tensor.name]):
                if paths := self.find_data_files(file):
                    data[part.name] = datafile.read_input(paths, part, self.limits)
                else:
                    self._validate_generator_config(part, file)
                    lazy_tensors.append(part)
        if lazy_tensors:
            from onnx_cases.tosa import reference_model

            data |= reference_model.generate_data(
                self.descriptor.meta.data_gen, lazy_tensors, self.desc_path, self.limits
            )
        return data

    def find_framework_result(self) -> list[str]:
        """Find the source framework's result, such as TFLite's next to `flatbuffer-tflite`."""
        kind, _, framework = os.path.basename(os.path.abspath(self.path)).partition("-")
        if kind != "flatbuffer" or len(self.descriptor.ofm_name) != 1:
            return []
        name = os.path.join(os.pardir, f"{framework}_result.npy")
        return self.find_data_files(name) if os.path.lexists(os.path.join(self.path, name)) else []

    def list_unused_data(self) -> list[str]:
        """List the data files in the directory that belong to no input and no variable."""
        inputs = {strip_extension(os.path.normpath(n)) for n in self.descriptor.ifm_file}
        inputs |= {f"{stem}_scale" for stem in inputs}
        inputs |= {strip_extension(name) for name in self.descriptor.variable_file}
        names = list_data_files(self.path, self.limits)
        return [name for name in names if strip_extension(name) not in inputs]

    def _validate_generator_config(self, tensor: Tensor, file: str) -> None:
        config = convert_document(self.descriptor.meta.data_gen, _GeneratorConfig, f"{self.desc_path}, data_gen")
        spec = config.tensors.get(tensor.name)
        if spec is None:
            raise InvalidTestError(f"{os.path.join(self.path, file)}: no such file, and no .json copy")
        if (spec.data_type, spec.shape) != (tensor.type, tensor.shape):
            raise InvalidTestError(
                f"{self.desc_path}: data_gen specifies {spec.data_type} {list(spec.shape)} "
                f"for {tensor.name!r}, which is {tensor.type} {list(tensor.shape)}"
            )


def list_data_files(directory: str, limits: Limits) -> list[str]:
    """List the names of the .npy and JSON tensor files in `directory`."""
    return [
        name
        for name in sorted(os.listdir(directory))
        if name.endswith(".npy") or (name.endswith(".json") and is_tensor(try_read_json(directory, name, limits)))
    ]


def strip_extension(path: str) -> str:
    """Return `path` without its last extension."""
    return os.path.splitext(path)[0]

"""Detect the directories that form one test, and the files that belong to that test."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from onnx_cases import parsing
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits

type Format = Literal["tosa-directory", "tosa-graph", "webnn-json", "webnn-js", "onnx-directory", "onnx-model"]

DATA_SET_PREFIX = "test_data_set_"
ONNX_DATA_FILE = re.compile(r"(in|out)put_\d+\.pb|test_data.*\.npz")
"""Matches the name of an ONNX test's data file."""

# The file names that Arm's tools use. Any other name is looked up in desc.json.
_TOSA_FILE_NAME = re.compile(
    r"desc\.json|test\.(json|tosa)|.*\.npy|(input-\d+(_scale)?|Conformance-.*|.*_sut_run)\.json"
)
_ONNX_FILE_NAME = re.compile(
    r"(case|data)\.json|config\.txt|weights\.bin|(repaired|reference_\d+|bounds_\d+)\.pb"
    rf"|{DATA_SET_PREFIX}.*"
)
_EXPORT_PATH = re.compile(r".*[/\\](no-model[/\\][^/\\]*|(cases|must-refuse)[/\\]\w*_[0-9a-f]{10})")
_SIBLING_DATA_FILE = re.compile(r"(.+)_(?:in|out)put_\d+\.pb")


class Layout(NamedTuple):
    """The format and the files of a test directory."""

    format: Format
    main_files: set[str]
    """File names that select the entire test when the user names one of them."""
    member_paths: set[str]
    """The paths of the test's files and subdirectories. Any other entry may be another test."""
    external_paths: frozenset[str] = frozenset()
    """The absolute paths of the files that the test references outside its directory."""


def detect_layout(directory: str, entries: Sequence[os.DirEntry[str]], limits: Limits) -> Layout | None:
    """Return the layout of `directory`, which contains `entries`, or None if it is not a test.

    A test with a missing file still has a layout, so that the error is reported.
    """
    names = {entry.name for entry in entries}
    if "desc.json" in names:
        member_paths = {entry.path for entry in entries if _TOSA_FILE_NAME.fullmatch(entry.name)}
        main_files = names & {"desc.json", "test.json", "test.tosa"}
        if len(member_paths) == len(entries) and not _may_reference_parent(directory, limits):
            return Layout("tosa-directory", main_files, member_paths)
        referenced_paths = _list_referenced_files(directory, limits)
        directory_prefix = os.path.join(os.path.abspath(directory), "")
        external_paths = frozenset(
            p for p in map(os.path.abspath, referenced_paths) if not p.startswith(directory_prefix)
        )
        return Layout("tosa-directory", main_files, member_paths | referenced_paths, external_paths)
    model = find_model_name(names)
    misplaced_names = find_misplaced_data(entries) if model else []
    has_data = misplaced_names or any(name.startswith(DATA_SET_PREFIX) for name in names)
    is_export = "case.json" in names and (model or "must_refuse" in try_read_json(directory, "case.json", limits))
    if not (has_data or is_export or _EXPORT_PATH.fullmatch(os.path.abspath(directory))):
        return None
    member_names = {model, *misplaced_names}
    member_paths = {e.path for e in entries if e.name in member_names or _ONNX_FILE_NAME.fullmatch(e.name)}
    return Layout("onnx-directory", names & {model, "case.json"}, member_paths)


def get_test_name(path: str) -> str:
    """Return the base name of `path`, or that of its parent for a name such as `model.onnx`."""
    directory, name = os.path.split(os.path.abspath(path))
    is_generic = name in ("test.json", "test.tosa", "model.onnx")
    return parsing.escape_surrogates(os.path.basename(directory) if is_generic else name)


def find_model_name(names: Iterable[str]) -> str | None:
    """Return `model.onnx` if it is in `names`, else the only `.onnx` name, else None."""
    models = [name for name in names if name.endswith(".onnx")]
    return "model.onnx" if "model.onnx" in models else models[0] if len(models) == 1 else None


def find_misplaced_data(entries: Iterable[os.DirEntry[str]]) -> list[str]:
    """Return the names of the `entries` that contain test data outside any `test_data_set_N`."""

    def contains_data(entry: os.DirEntry[str]) -> bool:
        if not entry.is_dir():
            return bool(ONNX_DATA_FILE.fullmatch(entry.name))
        with contextlib.suppress(OSError):
            names = os.listdir(entry.path)
            return any(map(ONNX_DATA_FILE.fullmatch, names)) and not find_model_name(names)
        return False

    return sorted(e.name for e in entries if not e.name.startswith(DATA_SET_PREFIX) and contains_data(e))


def find_sibling_model(path: str) -> str | None:
    """Return `NAME.onnx` if it exists and `path` is `NAME_output_N.pb` or `NAME_input_N.pb`."""
    match = path.endswith(".pb") and _SIBLING_DATA_FILE.fullmatch(path)
    return f"{match[1]}.onnx" if match and os.path.isfile(f"{match[1]}.onnx") else None


def try_read_json(directory: str, name: str, limits: Limits) -> dict[str, Any]:
    """Return the JSON object in `directory`/`name`, or {}. The test's reader reports any error."""
    with contextlib.suppress(InvalidTestError):
        if isinstance(document := parsing.read_json(parsing.resolve_contained_path(directory, name), limits), dict):
            return document
    return {}


def _may_reference_parent(directory: str, limits: Limits) -> bool:
    """Search desc.json for `..`, which is faster than parsing it."""
    with contextlib.suppress(InvalidTestError):
        return b".." in parsing.read_bytes(parsing.resolve_contained_path(directory, "desc.json"), limits)
    return False


def _list_referenced_files(directory: str, limits: Limits) -> set[str]:
    """Return the paths that desc.json references, in each encoding that they may have."""
    names: list[object] = []
    for key, value in try_read_json(directory, "desc.json", limits).items():
        if key.endswith("_file"):
            names += value if isinstance(value, list) else [value]
    stems = (os.path.splitext(os.path.normpath(str(name))) for name in names)
    return {
        os.path.join(directory, stem + suffix + extension)
        for stem, original_extension in stems
        for suffix in ("", "_scale")
        for extension in (original_extension, ".json", ".tosa")
    }

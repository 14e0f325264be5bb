"""Find the files and directories that may contain tests. The main process runs this: no numpy."""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from onnx_cases.detection import formats, layouts
from onnx_cases.detection.layouts import get_test_name
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import DEFAULT_LIMITS, Limits
from onnx_cases.parsing import escape_surrogates, format_path
from onnx_cases.sources import suite_cache, suite_registry
from onnx_cases.sources.files import FileSource
from onnx_cases.sources.source import Source

_ROOT_SEPARATOR = "/./"
"""`a/./b` is the test `b`, whose files may be anywhere under `a`."""


def discover_sources(
    paths: Iterable[str | os.PathLike[str]], skip: Iterable[str] = (), limits: Limits = DEFAULT_LIMITS
) -> list[Source]:
    """Return each source under `paths` once, in a fixed order, except the `skip` directories.

    Raises OSError for a missing path, and InvalidTestError for an unavailable suite.
    """
    seen = {_get_file_identity(directory, os.stat(directory)) for directory in skip if os.path.isdir(directory)}
    sources: list[FileSource] = []
    suites: dict[str, Source] = {}
    for argument in (os.fspath(path) for path in paths):
        if suite_registry.is_suite(argument):
            for member in _list_suite_sources(argument, limits):
                if suites.setdefault(member.key, member).name != argument:
                    raise _make_overlap_error(member, suites[member.key])
            continue
        path = os.path.normpath(argument)
        prefix, separator, _ = argument.replace(os.sep, "/").rpartition(_ROOT_SEPARATOR)
        root = (prefix or os.sep) if separator else path if os.path.isdir(path) else os.path.dirname(path)
        path_sources = list((_walk_directory if os.path.isdir(path) else _find_explicit_source)(path, seen, limits))
        sources += _assign_root(path_sources, root or os.curdir)
    _disambiguate_keys(sources)
    for source in sources:
        # An export keeps the id that its case had in the suite.
        if source.format and (key := source.key.partition("::")[0]) in suites:
            raise _make_overlap_error(source, suites[key])
    return [*sources, *suites.values()]


def _assign_root(sources: list[FileSource], root: str) -> list[FileSource]:
    """Allow `sources` to reference any file in `root`, and drop the sources for those files."""
    root_prefix = os.path.join(os.path.abspath(root), "")
    referenced_paths = set[str]()
    for source in sources:
        source.root = root
        if source.external_paths and all(path.startswith(root_prefix) for path in source.external_paths):
            referenced_paths |= source.external_paths
            # The name and id start at the common ancestor of its files, so that it can be rerun.
            common_ancestor = os.path.commonpath([os.path.abspath(source.path), *source.external_paths])
            relative_path = os.path.relpath(source.path, common_ancestor)
            ancestor_path = os.path.normpath(os.path.join(source.path, os.path.relpath(common_ancestor, source.path)))
            source.name = format_path(f"{ancestor_path}{_ROOT_SEPARATOR}{relative_path}")
            source.key = format_path(os.path.join(os.path.basename(common_ancestor), relative_path))
    return [s for s in sources if s.format or not referenced_paths or os.path.abspath(s.path) not in referenced_paths]


def _list_suite_sources(spec: str, limits: Limits) -> Sequence[Source]:
    if suite_registry.is_generated(spec):
        return [suite_registry.make_generated_source(spec)]
    return suite_cache.list_members(spec, lambda directory: _walk_directory(directory, set(), limits))


def _make_overlap_error(first: Source, second: Source) -> InvalidTestError:
    return InvalidTestError(f"{first.name} and {second.name} share cases: name only one")


def _get_file_identity(path: str, status: os.stat_result) -> object:
    """Return a key that is equal for two paths to one file. Hard links count as separate files."""
    # Some Windows network drives report inode 0 for every file.
    if not status.st_ino or (status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)):
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _add_if_new(identity: object, seen: set[object]) -> bool:
    count = len(seen)
    seen.add(identity)
    return len(seen) > count


def _find_explicit_source(path: str, seen: set[object], limits: Limits) -> Iterator[FileSource]:
    """Yield the source for the explicit file `path`. A main file selects its test directory."""
    status, directory, name = os.stat(path), os.path.dirname(path) or ".", os.path.basename(path)
    layout = layouts.detect_layout(directory, list(os.scandir(directory)), limits)
    if layout and name in layout.main_files:
        if _add_if_new(("test", _get_file_identity(directory, os.stat(directory))), seen):
            yield _make_directory_source(directory, layout, limits)
    elif _add_if_new(_get_file_identity(path, status), seen):
        yield _make_file_source(path, status, is_explicit=True)


def _walk_directory(top: str, seen: set[object], limits: Limits) -> Iterator[FileSource]:
    """Yield the sources under `top`. Iterative, since nesting may exceed the recursion limit."""
    stack, member_paths = [top], set[str]()
    while stack:
        path = stack.pop()
        name = os.path.basename(path)
        try:
            status = os.stat(path)
            identity = _get_file_identity(path, status)
            if not _add_if_new(identity, seen):
                continue
            if not stat.S_ISDIR(status.st_mode) or (name.startswith(".") and path != top):
                yield _make_file_source(path, status, is_explicit=False)
                continue
            entries = list(os.scandir(path))
            if layout := layouts.detect_layout(path, entries, limits):
                member_paths.update(layout.member_paths)
                if _add_if_new(("test", identity), seen):
                    yield _make_directory_source(path, layout, limits)
            other_paths = (e.path for e in entries if e.path not in member_paths)
            stack += sorted((p for p in other_paths if not layouts.find_sibling_model(p)), reverse=True)
        except OSError:
            if path == top:
                raise
            # Keep it as a source. Reading it will fail again, and give one invalid row.
            source_format: layouts.Format | None = "onnx-directory" if os.path.isdir(path) else None
            yield FileSource(format_path(path), escape_surrogates(name), path=path, format=source_format)


def _make_file_source(path: str, status: os.stat_result, is_explicit: bool) -> FileSource:
    size, mtime = status.st_size, status.st_mtime_ns
    return FileSource(format_path(path), get_test_name(path), size, mtime, True, path, is_explicit=is_explicit)


def _make_directory_source(directory: str, layout: layouts.Layout, limits: Limits) -> FileSource:
    key = _read_exported_id(directory, limits) if "case.json" in layout.main_files else None
    source = FileSource(format_path(directory), key or get_test_name(directory), path=directory)
    source.format, source.main_files = layout.format, tuple(sorted(layout.main_files))
    source.external_paths = layout.external_paths
    queue = list(layout.member_paths)
    for path in queue:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                source.cost += status.st_size
                source.fingerprint += status.st_mtime_ns
            elif path in layout.member_paths:
                queue += (entry.path for entry in os.scandir(path))
    return source


def _read_exported_id(directory: str, limits: Limits) -> str | None:
    match layouts.try_read_json(directory, "case.json", limits):
        case {"id": str(case_id), "must_refuse": _}:
            return escape_surrogates(case_id)
    return None


def _disambiguate_keys(sources: list[FileSource]) -> None:
    """Make equal keys unique, by prefixing each with as few parent directories as needed."""
    groups = defaultdict(list)
    for source in sources:
        groups[source.key].append(source)
    prefixed_sources = []
    for group in groups.values():
        if len(group) > 1:
            # A skipped file must not change the ids of a test with the same name.
            tests = list(filter(_may_contain_tests, group))
            keys = dict(zip(map(id, group), _make_unique_keys(group), strict=True))
            keys.update(zip(map(id, tests), _make_unique_keys(tests), strict=True))
            prefixed_sources += [source for source in group if source.key != keys[id(source)]]
            for source in group:
                source.key = keys[id(source)]
    # An export keeps the id of its case, so it can collide with the key of its source file.
    file_keys = {source.key for source in sources if not source.format}
    for source in sources:
        if source.format and source.key.partition("::")[0] in file_keys:
            source.key = f"{get_test_name(source.path)}/{source.key}"
    # A key that has just been prefixed may now collide with another.
    if any(source.key in groups for source in prefixed_sources):
        _disambiguate_keys(sources)


def _make_unique_keys(group: list[FileSource]) -> list[str]:
    if len(group) < 2:
        return [source.key for source in group]
    key = group[0].key
    paths = [format_path(os.path.abspath(source.path)).split("/") for source in group]
    for depth in range(2, max(map(len, paths)) + 1):
        suffixes = ["/".join(path[-depth:]) for path in paths]
        if len(set(suffixes)) == len(group):
            break
    return [suffix if suffix.endswith(key) else f"{suffix}/{key}" for suffix in suffixes]


def _may_contain_tests(source: FileSource) -> bool:
    if source.format or source.is_explicit:
        return True
    if not os.path.isfile(source.path) or formats.is_document(source.path):
        return False
    if source.path.endswith((".onnx", ".tosa")) or not 0 < source.cost <= formats.HEADER_BYTES:
        return True
    with contextlib.suppress(OSError), open(source.path, "rb") as file:
        return formats.has_test_signature(file.read())
    return True

"""Suites that are built once in the cache, and then read like any directory of tests."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from onnx_cases import cache
from onnx_cases.case import LazyCase
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import ConversionOptions
from onnx_cases.parsing import escape_surrogates
from onnx_cases.sources import suite_registry
from onnx_cases.sources.files import FileSource


def _plan_suite(name: str, options: dict[str, str]) -> cache.BuildPlan:
    if name == "webnn":
        from onnx_cases.webnn.suite import make_plan
    elif name == "tosa":
        from onnx_cases.tosa.suite import make_plan
    else:
        from onnx_cases.onnx.suite import make_plan
    return make_plan(options)


def ensure_cached(spec: str) -> tuple[str, cache.CacheEntry]:
    """Return the case id prefix and the cache entry of the suite `spec`, building it if needed."""
    name, options = suite_registry.parse_spec(spec)

    def build_suite(directory: Path) -> str:
        cache.print_progress(
            f"building {escape_surrogates(spec)} in {cache.get_root()}, where later runs will reuse it"
        )
        return plan.build(directory)

    try:
        plan = _plan_suite(name, options)
        return plan.prefix, cache.get_or_build(name, plan.identity, build_suite)
    except InvalidTestError as error:
        raise InvalidTestError(f"{spec}: {error}") from None


@dataclass
class SuiteMember(FileSource):
    """A file or a test directory of a cached suite. Its `name` is that of the suite."""

    directory: str = ""
    """The suite's directory on the machine that ran discovery."""

    @property
    def unique_name(self) -> str:
        return self.key

    def list_files(self) -> list[str]:
        return []

    def read(self, options: ConversionOptions) -> list[LazyCase]:
        if cache.load_entry(Path(self.directory).parent) == (Path(self.directory), self.release):
            return super().read(options)
        # This is another machine of a cluster, or the cache has been cleared.
        try:
            _, cache_entry = ensure_cached(self.name)
        except InvalidTestError as error:
            return self.make_error_cases(error)
        if cache_entry.release != self.release:
            message = f"this machine's cache has {cache_entry.release}, but the run uses {self.release}"
            return self.make_error_cases(InvalidTestError(f"{message}; run `onnx-crosscheck suites --clear` on both"))
        path = os.path.join(cache_entry.directory, os.path.relpath(self.path, self.directory))
        return FileSource.read(dataclasses.replace(self, path=path), options)


def list_members(spec: str, walk: Callable[[str], Iterable[FileSource]]) -> list[SuiteMember]:
    """Return the sources that `walk` finds in the cached directory of the suite `spec`."""
    prefix, cache_entry = ensure_cached(spec)
    members = []
    for source in walk(str(cache_entry.directory)):
        relative_path = Path(source.path).relative_to(cache_entry.directory).as_posix()
        member = SuiteMember(**vars(source), directory=str(cache_entry.directory))
        member.name, member.key, member.release = (
            spec,
            escape_surrogates(f"{prefix}/{relative_path}"),
            cache_entry.release,
        )
        members.append(member)
    return members

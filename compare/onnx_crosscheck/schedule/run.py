"""A complete run or export: discover the cases, dispatch them to workers, and collect the rows."""

import contextlib
import dataclasses
import glob
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from onnx_cases.errors import InvalidTestError
from onnx_cases.graph import kernels
from onnx_cases.limits import DEFAULT_LIMITS, ConversionOptions, Limits
from onnx_cases.parsing import escape_surrogates, format_path
from onnx_cases.sources.discover import discover_sources
from onnx_cases.sources.selection import CaseFilter
from onnx_cases.sources.source import Source
from onnx_cases.sources.suite_registry import apply_seed, is_suite
from onnx_crosscheck import options
from onnx_crosscheck.errors import CannotRun, EmptySelectionError, RuntimeUnavailableError
from onnx_crosscheck.formatting import escape_control_characters, join_truncated
from onnx_crosscheck.process.messages import AdapterInfo
from onnx_crosscheck.results import output_directory as output
from onnx_crosscheck.results.journal import Journal
from onnx_crosscheck.results.rows import FORMAT, Header, Results, Row, Runtime, decode_rows, encode_lines
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.spec import RuntimeSpec
from onnx_crosscheck.schedule import tasks
from onnx_crosscheck.schedule.dispatcher import Pool, ProgressCallback, TaskDispatcher, compute_digest, open_pool
from onnx_crosscheck.schedule.tasks import Settings, Slice
from onnx_crosscheck.version import __version__


@dataclass
class Request:
    """The options of a command. docs/usage.md describes each one."""

    paths: list[str]
    output: str | None = None
    case_filter: CaseFilter = field(default_factory=CaseFilter)
    jobs: int | None = None
    progress: ProgressCallback | None = None
    options: ConversionOptions = field(default_factory=ConversionOptions)
    runtimes: Sequence[str] = ()
    timeout: float | None = None
    strict: bool = False
    resume: bool = False
    shard: tuple[int, int] | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        self.paths = [apply_seed(path, self.options.seed) for path in self.paths]

    def lock_output_directory(self) -> AbstractContextManager[None]:
        """Return a context manager that locks the output directory, as `run` requires."""
        _validate_output_directory(self.paths, self.output)
        return output.lock_directory(self.output, self.resume) if self.output else contextlib.nullcontext()


def run_cases(request: Request) -> Results:
    """Run the cases of `request` on its runtimes, and return the results."""
    if request.timeout is not None and not 0 < request.timeout <= 1e6:
        raise CannotRun(f"the timeout must be a number of seconds above 0, not {request.timeout}")
    spec.parse_specs(request.runtimes)
    settings, header = (Settings(request.options, request.case_filter, request.timeout), _make_header(request))
    with contextlib.closing(open_pool(request.jobs, request.scheduler)) as pool:
        sources = find_sources(request.paths, request.output, request.options.limits)
        fingerprints: list[object] = [(source.key, source.cost, source.fingerprint) for source in sources]
        fingerprints += [os.stat(path).st_mtime_ns for path in request.options.inputs]
        header.inputs = compute_digest(fingerprints)
        header.versions |= {source.name: source.release for source in sources if source.release}
        dispatcher, slices = (TaskDispatcher(pool, settings, request.progress), list(map(Slice, sources)))
        pool.start_workers(len(tasks.plan_tasks("run", slices, pool.jobs)))
        open_runtimes(pool, request.runtimes, settings, header)
        if request.shard:
            slices, header.settings["shard_of"] = dispatcher.select_shard(sources, *request.shard)
        with contextlib.closing(Journal(request.output, header, request.resume)) as journal:
            for batch in dispatcher.run_slices("run", _skip_finished_cases(slices, journal.results.rows)):
                journal.append(b"".join(case_result.rows for case_result in batch))
            header.set_skipped_files(dispatcher.skipped_paths)
            if not (journal.results.rows or dispatcher.has_results):
                raise _make_no_tests_error(request, dispatcher)
            resumed_ids = {row.case for row in journal.results.rows}
            empty_rows = _make_empty_directory_rows(request.paths, sources, dispatcher.skipped_paths)
            journal.append(encode_lines([row for row in empty_rows if row.case not in resumed_ids]))
            journal.results.other_shard_cases = dispatcher.listed_cases
            # Release the workers' memory before decoding the rows.
            pool.close()
            return journal.finish()


def _make_header(request: Request) -> Header:
    paths = [escape_surrogates(path) if is_suite(path) else format_path(path) for path in request.paths]
    return Header(
        FORMAT,
        {"onnx-crosscheck": __version__, "python": sys.version.split()[0]},
        settings={
            "paths": paths,
            "choice": escape_surrogates(str(request.case_filter)),
            "target": options.serialize_options(request.options),
            "timeout": request.timeout,
            "strict": request.strict,
            "shard": request.shard and list(request.shard),
            "shard_of": None,
            "limits": dataclasses.asdict(request.options.limits),
        },
        complete=False,
        whole=[] if request.case_filter else paths,
    )


@dataclass
class ConversionResult:
    """The summary of an export."""

    cases: int
    passed_over: int
    rows: list[Row]
    """The rows of tests that are invalid or unconvertible, or must be rejected."""
    left: int
    """The number of cases from an earlier export that remain in the directory."""
    passed_over_files: dict[str, str]


def convert_cases(request: Request) -> ConversionResult:
    """Export the cases of `request` to `request.output`."""
    assert request.output is not None
    settings = Settings(request.options, request.case_filter, export_directory=request.output)
    with contextlib.closing(open_pool(request.jobs)) as pool:
        dispatcher = TaskDispatcher(pool, settings, request.progress)
        sources = find_sources(request.paths, request.output, request.options.limits)
        batches = dispatcher.run_slices("convert", map(Slice, sources))
        lines = [case_result.rows for batch in batches for case_result in batch]
    if not dispatcher.has_results:
        raise _make_no_tests_error(request, dispatcher)
    rows = sorted(decode_rows(b"".join(lines)), key=lambda row: row.case)
    stale_count = max(0, len(glob.glob("*/*/case.json", root_dir=request.output)) - len(lines))
    return ConversionResult(len(lines), len(dispatcher.skipped_paths), rows, stale_count, dispatcher.skipped_paths)


def find_sources(
    paths: Sequence[str], output_directory: str | None = None, limits: Limits = DEFAULT_LIMITS
) -> list[Source]:
    """Return the sources under `paths`, excluding `output_directory`."""
    _validate_output_directory(paths, output_directory)
    try:
        return discover_sources(paths, [output_directory] if output_directory else [], limits)
    except InvalidTestError as error:
        raise CannotRun(escape_control_characters(str(error))) from None
    except OSError as error:
        raise CannotRun(f"{error.filename}: {error.strerror}") from None


def _validate_output_directory(paths: Sequence[str], output_directory: str | None) -> None:
    if output_directory and os.path.realpath(output_directory) in map(os.path.realpath, paths):
        raise CannotRun(f"{output_directory} contains the tests, and is never written to: choose another -o")


def _make_empty_directory_rows(
    paths: Sequence[str], sources: Sequence[Source], skipped_paths: Collection[str]
) -> Iterator[Row]:
    """Yield an `invalid` row for each directory in `paths` that contains no test."""
    for path in filter(os.path.isdir, dict.fromkeys(map(os.path.normpath, paths))):
        name = format_path(path)
        source_names = [s.name for s in sources if f"{s.name}/".startswith(f"{name}/")]
        # A directory that was already visited through another path has no sources.
        is_empty = source_names or not any(files for _, _, files in os.walk(path))
        if is_empty and all(source in skipped_paths for source in source_names):
            detail = f"{name}: the directory contains no test"
            yield Row(f"{name}/", name, name, "onnx", [], None, "invalid", None, detail)


def open_runtimes(pool: Pool, spec_texts: Sequence[str], settings: Settings, header: Header) -> None:
    """Verify that each runtime in `spec_texts` starts, and add it to `settings` and `header`."""
    specs, optional_specs = (
        spec.parse_specs(spec_texts or spec.DEFAULT_RUNTIMES),
        () if spec_texts else spec.OPTIONAL_RUNTIMES,
    )
    versions, responses = pool.describe_runtimes(settings, [runtime.text for runtime in specs])
    header.versions |= versions
    adapter_infos: dict[RuntimeSpec, AdapterInfo] = {}
    for runtime, adapter_info in zip(specs, responses, strict=True):
        if isinstance(adapter_info, CannotRun):
            if runtime.text not in optional_specs or not isinstance(adapter_info, RuntimeUnavailableError):
                raise adapter_info
            header.dropped[runtime.label] = adapter_info.reason
            continue
        registrations = kernels.resolve_registrations(adapter_info.kernels)
        facts = adapter_info.description | ({"opt": "auto"} if runtime.optimized else {})
        header.runtimes.append(Runtime(runtime.label, runtime.text, facts, registrations))
        settings.runtimes.append(runtime.text)
        adapter_infos[runtime] = adapter_info
    _allocate_processes(adapter_infos, pool, settings)


def _allocate_processes(runtimes: Mapping[RuntimeSpec, AdapterInfo], pool: Pool, settings: Settings) -> None:
    for runtime, adapter_info in runtimes.items():
        # One worker with a dedicated process is faster than two workers that share it.
        if not runtime.jobs and (slot_count := adapter_info.device_slot_count or 0) > 1:
            pool.limit_default_jobs(slot_count)
    for runtime, adapter_info in runtimes.items():
        process_count = runtime.get_process_count(adapter_info.device_slot_count, pool.jobs)
        for variant in filter(None, (*runtime.list_variants(), runtime.unoptimized)):
            if adapter_info.is_device:
                settings.device_slots[variant.process_key] = adapter_info.process_options
            if process_count < pool.jobs:
                settings.shared_process_counts[variant.process_key] = process_count
        if not runtime.jobs and (adapter_info.device_slot_count or 0) >= 2 * pool.jobs:
            settings.devices_with_spare.append(runtime.process_key)


def _skip_finished_cases(slices: list[Slice], rows: Iterable[Row]) -> list[Slice]:
    finished_ids = defaultdict(list)
    for row in rows:
        finished_ids[row.source].append(row.case)
    for case_slice in slices:
        case_slice.skipped_ids = frozenset(finished_ids.get(case_slice.source.name, ()))
    return slices


def _make_no_tests_error(request: Request, dispatcher: TaskDispatcher) -> CannotRun:
    filter_suffix = f" matching {request.case_filter}" if request.case_filter else ""
    skipped_suffix = f" (skipped: {join_truncated(dispatcher.skipped_paths, 5)})" if dispatcher.skipped_paths else ""
    error_type = EmptySelectionError if request.case_filter else CannotRun
    return error_type(
        escape_control_characters(f"no test{filter_suffix} found in {', '.join(request.paths)}{skipped_suffix}")
    )

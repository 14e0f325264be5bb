"""Tests and models as pytest items: one for each case and runtime."""

import gc
import itertools
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import pytest

from onnx_cases.case import LazyCase
from onnx_cases.detection.formats import is_document
from onnx_cases.detection.layouts import DATA_SET_PREFIX
from onnx_cases.errors import NotATestError
from onnx_cases.sources.source import Source
from onnx_cases.sources.suite_registry import apply_seed, is_suite
from onnx_crosscheck import options
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.formatting import escape_control_characters, join_truncated
from onnx_crosscheck.report.summary import format_verdict
from onnx_crosscheck.results.baseline import read_baseline
from onnx_crosscheck.results.gate import Gate, classify_rows, evaluate_gate
from onnx_crosscheck.results.rows import FORMAT, PASSING_VERDICTS, Header, Results, Row, decode_rows, encode_lines
from onnx_crosscheck.schedule.prefetch import CasePrefetcher, CaseReference
from onnx_crosscheck.schedule.run import find_sources

_DATA_SUFFIXES = ".json", ".npy", ".pb", ".tosa"
_SEED_KEY = "crosscheck_seed"


class CrosscheckPlugin:
    """The pytest plugin that collects and runs the cases that `config` selects."""

    def __init__(self, config: pytest.Config) -> None:
        self._option = option = config.option
        self._results = Results(Header(FORMAT), [])
        self._uncollected_rows: list[Row] = []
        self._skipped_files: dict[str, str] = {}
        self._final_gate = Gate()
        try:
            path = option.crosscheck_baseline
            self._baseline = read_baseline(path) if path else None
            names = "opset", "dynamic", "inputs", "repeat"
            model_options = {name: getattr(option, f"crosscheck_{name}") for name in names}
            seed = getattr(config, "workerinput", {}).get(_SEED_KEY, option.crosscheck_seed)
            self._conversion_options = options.parse_options(model_options | {"seed": options.resolve_seed(seed)})[1]
            config.args = [_apply_seed_to_argument(argument, self._conversion_options.seed) for argument in config.args]
            timeout = option.crosscheck_timeout
            # A pytest-xdist worker does not know in advance which items it will run.
            self._is_xdist_worker = hasattr(config, "workerinput")
            self._prefetcher = CasePrefetcher(self._conversion_options, timeout, 1 if self._is_xdist_worker else None)
            config.add_cleanup(self._prefetcher.close)
            self._prefetcher.open(option.crosscheck_runtime, self._results.header)
            # Python files among the arguments are left to pytest's collectors.
            paths = [argument.partition("::")[0] for argument in config.args]
            paths = [p for p in paths if is_suite(p) or os.path.isdir(p) or not is_document(p)]
            sources = find_sources(paths)
        except CannotRun as error:
            raise pytest.UsageError(str(error)) from None
        self._results.header.whole = paths
        self.labels = [runtime.label for runtime in self._results.header.runtimes]
        self._all_sources = sources
        self._lazy_cases: dict[str, Sequence[LazyCase]] = {}
        self._sources_by_file: dict[Path, Source] = {}
        # pytest would look for a file of each suite's name.
        self._suites = list(filter(is_suite, config.args))
        config.args = [argument for argument in config.args if not is_suite(argument)]
        for source in (source for source in sources if not is_suite(source.name)):
            if file := _find_representative_file(source, config.args):
                self._sources_by_file[file] = source
            else:
                # pytest collects only regular files, so other sources are run and reported here.
                for index, lazy_case in enumerate(self.list_cases(source)):
                    self._uncollected_rows += self.get_rows(CaseReference(source, index, lazy_case.id))
        self._ancestor_directories = _get_ancestor_directories(self._sources_by_file)
        self._test_directories = {f.parent for f, source in self._sources_by_file.items() if not source.is_divisible}

    def list_cases(self, source: Source) -> Sequence[LazyCase]:
        if source.is_cheap_to_list:
            return source.read(self._conversion_options)
        if source.unique_name not in self._lazy_cases:
            try:
                # Workers build the cases, so this process need not retain the tests' data.
                lazy_cases = source.read(self._conversion_options)
                self._lazy_cases[source.unique_name] = [e._replace(populate=lambda _: None) for e in lazy_cases]
            except NotATestError as error:
                self._lazy_cases[source.unique_name] = []
                self._skipped_files[source.unique_name] = str(error)
        return self._lazy_cases[source.unique_name]

    def get_rows(self, request: CaseReference) -> list[Row]:
        try:
            return decode_rows(self._prefetcher.get_rows(request))
        except CannotRun as error:
            pytest.exit(f"crosscheck: {error}", pytest.ExitCode.INTERNAL_ERROR)

    def classify_rows(self, rows: list[Row]) -> Gate:
        return classify_rows(rows, self._option.crosscheck_strict, self._baseline)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Every worker of pytest-xdist must collect the same cases, so `node` gets this seed."""
        node.workerinput[_SEED_KEY] = self._conversion_options.seed

    def pytest_report_header(self) -> list[str]:
        dropped = self._results.header.dropped.items()
        return [f"crosscheck: {', '.join(self.labels)}", *map(": ".join, dropped)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        if collection_path in self._sources_by_file or collection_path in self._ancestor_directories:
            return False
        # Passing a test's data files to every plugin takes longer than running the test.
        is_data = collection_path.name.startswith(DATA_SET_PREFIX) or collection_path.suffix in _DATA_SUFFIXES
        return (is_data and collection_path.parent in self._test_directories) or None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        if source := self._sources_by_file.get(file_path):
            return _File.from_parent(parent, path=file_path).attach_sources(self, [source])
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        for name, group in itertools.groupby(self._all_sources, lambda source: source.name):
            if is_suite(name):
                suite = _Suite.from_parent(session, name=name, nodeid=name)
                suite.selection = None if name in self._suites else self._suites
                items += session.genitems(suite.attach_sources(self, list(group)))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._is_xdist_worker:
            requests = {i.request.case: i.request for i in session.items if isinstance(i, _Item)}
            self._prefetcher.enqueue_cases(list(requests.values()))
        # These objects live until exit, where pytest's ten garbage collections would scan them.
        gc.freeze()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, _Item) and report.when == "call":
            # Stored on the report, which pytest-xdist sends to the controller process.
            report.__dict__["crosscheck_rows"] = encode_lines(item.rows).decode()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._results.rows += decode_rows(getattr(report, "crosscheck_rows", ""))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # List every discovered test, including those deselected or run by another worker.
        self._results.other_shard_cases = [
            (lazy_case.source, lazy_case.id)
            for source in self._all_sources
            # A baseline does not record generated cases.
            if (self._baseline or source.is_divisible) and not source.is_cheap_to_list
            for lazy_case in self.list_cases(source)
        ]
        self._final_gate = evaluate_gate(self._results, self._option.crosscheck_strict, self._baseline)
        self._final_gate.problems += [row.detail for row in self.classify_rows(self._uncollected_rows).failing]
        non_failing_codes = pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED
        if self._final_gate.problems and session.exitstatus in non_failing_codes:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._option.crosscheck_seed is not None:
            terminalreporter.line(f"crosscheck seed: {self._conversion_options.seed}")
        if names := [path for path in self._skipped_files if not _is_python_file(path)]:
            terminalreporter.line(escape_control_characters(f"crosscheck skipped: {join_truncated(names, 30)}"))
        for row in self._final_gate.fixed:
            terminalreporter.line(
                escape_control_characters(f"now passes, but in the baseline: {row.case} [{row.runtime}]")
            )
        for problem in self._final_gate.problems:
            terminalreporter.line(escape_control_characters(f"crosscheck failed: {problem}"), red=True)


def _apply_seed_to_argument(argument: str, seed: int) -> str:
    path, separator, item = argument.partition("::")
    return apply_seed(path, seed) + separator + item


def _get_ancestor_directories(files: Iterable[Path]) -> set[Path]:
    directories: set[Path] = set()
    for path in files:
        while (path := path.parent) not in directories:
            directories.add(path)
    return directories


def _is_python_file(path: str) -> bool:
    return path.endswith((".py", ".pyc"))


def _find_representative_file(source: Source, arguments: list[str]) -> Path | None:
    """Return the file that represents `source` in pytest's tree, preferring one in `arguments`."""
    argument_paths = {os.path.abspath(argument.partition("::")[0]) for argument in arguments}
    files = filter(os.path.isfile, map(os.path.abspath, source.list_files()))
    return min(map(Path, files), key=lambda file: str(file) not in argument_paths, default=None)


class _Suite(pytest.Collector):
    plugin: CrosscheckPlugin
    sources: list[Source]
    selection: list[str] | None = None
    """The node ids of the items to collect, or None for all."""

    def attach_sources(self, plugin: CrosscheckPlugin, sources: list[Source]) -> Self:
        self.plugin, self.sources = plugin, sources
        return self

    def collect(self) -> Iterator[pytest.Item]:
        for source in self.sources:
            key = source.key if len(self.sources) == 1 else ""
            for index, lazy_case in enumerate(self.plugin.list_cases(source)):
                yield from self._make_items(lazy_case, key, CaseReference(source, index, lazy_case.id))

    def _make_items(self, lazy_case: LazyCase, key: str, request: CaseReference) -> Iterator[pytest.Item]:
        name = lazy_case.id.removeprefix(f"{key}::") if "::" in lazy_case.id else lazy_case.name
        # pytest puts the name in an environment variable, and splits node ids at `::`.
        name = escape_control_characters(name).replace("::", ":")
        for label in self.plugin.labels:
            title = f"{name}[{label}]"
            if self.selection is None or f"{self.nodeid}::{title}" in self.selection:
                yield _Item.from_parent(self, name=title, plugin=self.plugin, request=request, label=label)


class _File(pytest.File, _Suite):
    """A file, whose tests are collected in the same way as those of a suite."""


class _Item(pytest.Item):
    def __init__(self, *, plugin: CrosscheckPlugin, request: CaseReference, label: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._plugin, self.request, self._label = plugin, request, label
        self.rows: list[Row] = []

    def runtest(self) -> None:
        self.rows = [r for r in self._plugin.get_rows(self.request) if r.runtime in (None, self._label)]
        if not self.rows:
            pytest.fail("the case was not run; its file may have changed since collection", False)
        if not (non_passing := [row for row in self.rows if row.verdict not in PASSING_VERDICTS]):
            return
        gate = self._plugin.classify_rows(self.rows)
        row = (gate.failing or non_passing)[0]
        text = format_verdict(row)
        if gate.failing:
            regression = gate.regressions.get(row.key)
            pytest.fail(
                f"{text}; in the baseline, {escape_control_characters(regression)}" if regression else text,
                pytrace=False,
            )
        if row.verdict == "unsupported":
            pytest.skip(text)
        expected_failure = gate.expected_failures.get(row.key)
        pytest.xfail(
            f"{escape_control_characters(expected_failure.reason)}: {text}"
            if expected_failure and expected_failure.reason
            else text
        )

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], *args: Any) -> Any:
        """Return only the message, since pytest parses its source files for an unused traceback."""
        is_verdict_failure = isinstance(excinfo.value, pytest.fail.Exception)
        return str(excinfo.value) if is_verdict_failure else super().repr_failure(excinfo, *args)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

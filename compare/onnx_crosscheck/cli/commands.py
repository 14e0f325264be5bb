"""The handler of each command. Each takes the parsed arguments and returns the exit status."""

import contextlib
import dataclasses
import importlib
import os
import sys
from argparse import Namespace
from collections import Counter
from typing import TYPE_CHECKING

from onnx_cases.limits import ConversionOptions
from onnx_crosscheck import options
from onnx_crosscheck.cli import progress
from onnx_crosscheck.errors import CannotRun, RuntimeUnavailableError
from onnx_crosscheck.results import output_directory
from onnx_crosscheck.results.reader import read_results
from onnx_crosscheck.results.rows import Results
from onnx_crosscheck.schedule import run as runs
from onnx_crosscheck.schedule.run import Request

if TYPE_CHECKING:
    from onnx_crosscheck.results.baseline import Baseline


def _make_request(arguments: Namespace) -> Request:
    values = vars(arguments)
    resumed_directory = arguments.output if values.get("resume") else None
    seed = options.resolve_seed(arguments.seed, resumed_directory, bool(values.get("shard")))
    case_filter, conversion_options = options.parse_options(values | {"seed": seed})
    if seed is not None:
        # Printed first, so that the log of an interrupted run has it.
        print(f"Seed: {seed}", flush=True)
    names = values.keys() & {field.name for field in dataclasses.fields(Request)}
    return Request(case_filter=case_filter, options=conversion_options, **{name: values[name] for name in names})


def handle_run(arguments: Namespace) -> int:
    request = _make_request(arguments)
    with request.lock_output_directory():
        baseline = _load_baseline(arguments)
        # This process would be idle while the workers start.
        importlib.import_module("onnx_crosscheck.report.terminal")
        with progress.show_progress(request.paths) as request.progress:
            results = runs.run_cases(request)
        return _report_results(results, baseline, arguments)


def handle_report(arguments: Namespace) -> int:
    from onnx_crosscheck.results.merge import merge_results

    with output_directory.lock_directory(arguments.output, keep_results=True):
        baseline = _load_baseline(arguments)
        parts = [read_results(path) for path in arguments.results]
        results = merge_results(parts)
        if results.header.complete and not results.rows:
            raise CannotRun(f"no case in {', '.join(arguments.results)}")
        # A single shard keeps its header, so that the copy can still be merged.
        output_directory.store_results(parts[0] if len(parts) == 1 else results, arguments.output)
        return _report_results(results, baseline, arguments)


def _load_baseline(arguments: Namespace) -> Baseline | None:
    if not arguments.baseline:
        if arguments.update_baseline:
            raise CannotRun("--update-baseline needs --baseline FILE")
        return None
    from onnx_crosscheck.results.baseline import read_baseline

    return read_baseline(arguments.baseline, missing_ok=arguments.update_baseline)


def _report_results(results: Results, baseline: Baseline | None, arguments: Namespace) -> int:
    from onnx_crosscheck.formatting import format_count
    from onnx_crosscheck.report import terminal, write_reports
    from onnx_crosscheck.results.baseline import update_baseline
    from onnx_crosscheck.results.gate import evaluate_gate

    if arguments.update_baseline:
        baseline = update_baseline(arguments.baseline, results)
    gate = evaluate_gate(results, arguments.strict or results.header.settings.get("strict", False), baseline)
    summary = write_reports(results, gate, arguments.output)
    print(terminal.render_terminal(summary, color=sys.stdout.isatty() and "NO_COLOR" not in os.environ))
    if results.resumed_count == len(summary.cases) > 0:
        print("Nothing was run: the run had already finished, and these are its results.")
    elif results.resumed_count:
        print(f"Resumed: {format_count(results.resumed_count, 'case')} had already been run.")
    if arguments.update_baseline:
        print(f"Baseline written to {arguments.baseline}")
    print(f"Reports in {os.path.join(arguments.output, '')}")
    return int(gate.failed)


def handle_convert(arguments: Namespace) -> int:
    request = _make_request(arguments)
    with progress.show_progress() as request.progress:
        converted = runs.convert_cases(request)
    from onnx_crosscheck.formatting import escape_control_characters, join_truncated

    for row in converted.rows:
        if row.verdict != "rejected":
            print(escape_control_characters(f"{row.verdict}: {row.case}: {row.detail}"))
    if names := converted.passed_over_files:
        print(escape_control_characters(f"Skipped: {join_truncated(names, 30)}"))
    counts = Counter(row.verdict for row in converted.rows)
    details = [f"{count:,} {verdict}" for verdict, count in sorted(counts.items())]
    details += [f"{converted.passed_over:,} other files skipped"] * bool(converted.passed_over)
    suffix = f" ({', '.join(details)})" if details else ""
    print(f"{converted.cases:,} cases written to {os.path.join(arguments.output, '')}{suffix}")
    if converted.left:
        print(f"{converted.left:,} other cases remain from an earlier export")
    return int(any(row.fails() for row in converted.rows))


def handle_diff(arguments: Namespace) -> int:
    from onnx_crosscheck.results.diff import diff_results, format_changes

    changes = diff_results(read_results(arguments.old), read_results(arguments.new))
    print("\n".join(format_changes(changes)))
    return int(changes.failed)


def handle_shrink(arguments: Namespace) -> int:
    from onnx_crosscheck.runtimes.spec import DEFAULT_RUNTIME
    from onnx_crosscheck.shrink import batch, run_shrink_request

    request, (path,), runtime = _make_request(arguments), arguments.paths, arguments.runtime
    if batch.is_results_path(path):
        if request.options != ConversionOptions():
            raise CannotRun("results record their own options for models and limits: pass none")
        attempts = batch.shrink_findings(
            path, arguments.output, request.case_filter, runtime, arguments.jobs, arguments.timeout,
            lambda attempt, number, total: print(f"[{number}/{total}] {attempt}", flush=True),
        )  # fmt: skip
        print(batch.format_summary(attempts, arguments.output))
    else:
        print(run_shrink_request(dataclasses.replace(request, runtimes=[runtime or DEFAULT_RUNTIME])).summary)
    return 0


def handle_runtimes(arguments: Namespace) -> int:
    from concurrent.futures import ThreadPoolExecutor

    from tabulate import tabulate

    from onnx_crosscheck.process.runtime_process import RuntimeProcess
    from onnx_crosscheck.runtimes import find_installed_runtimes, spec

    def probe_runtime(name: str) -> list[str]:
        with contextlib.closing(RuntimeProcess(spec.parse_spec(name), timeout=1)) as runtime_process:
            try:
                facts = runtime_process.start().description
            except RuntimeUnavailableError as error:
                return [name, "with options" if error.needs_options else "no", error.reason]
        return [name, "yes", ", ".join(facts[key] for key in ("version", "device") if key in facts)]

    with ThreadPoolExecutor() as executor:
        table = list(executor.map(probe_runtime, find_installed_runtimes()))
    print(tabulate(table, ["runtime", "runs here", ""]))
    return 0


def handle_suites(arguments: Namespace) -> int:
    from onnx_crosscheck.cli import suites

    print(suites.list_suites() if arguments.clear is None else suites.clear_cache(arguments.clear))
    return 0


def handle_ops(arguments: Namespace) -> int:
    from tabulate import tabulate

    from onnx_cases.tosa import ops as tosa
    from onnx_cases.webnn import ops as webnn

    suites = {"webnn": webnn.list_operators(), "tosa": tosa.list_operators()}
    table = [(suite, name) for suite, names in suites.items() for name in sorted(names)]
    print(tabulate(table, ["suite", "operator"]))
    return 0

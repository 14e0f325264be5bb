"""Reduction of failing cases to reproducers and issue texts. See docs/shrink.md."""

import contextlib
import os
from typing import Unpack

from onnx_crosscheck.options import Options, Strings, parse_keywords
from onnx_crosscheck.runtimes.spec import DEFAULT_RUNTIME, DEFAULT_TIMEOUT
from onnx_crosscheck.schedule.run import Request
from onnx_crosscheck.shrink.batch import ProgressCallback, shrink_findings
from onnx_crosscheck.shrink.index import ShrinkAttempt
from onnx_crosscheck.shrink.worker_client import ShrinkRequest, ShrinkResult, ShrinkWorker

__all__ = ["ShrinkAttempt", "ShrinkResult", "shrink", "shrink_results"]

# The search budget is this multiple of the timeout, and at least a minute.
_BUDGET_FACTOR = 3
_MIN_BUDGET_SECONDS = 60


def shrink(
    path: str | os.PathLike[str],
    keyword: Strings,
    runtime: str | None,
    output: str | os.PathLike[str],
    timeout: float | None = None,
    **options: Unpack[Options],
) -> ShrinkResult:
    """Write to `output` a reproducer for the case under `path` that `keyword` selects.

    A `runtime` of None is `ort-cpu:opt=auto`.
    Raises CannotRun unless exactly one case matches and its failure is a bug of `runtime`.
    """
    case_filter, conversion = parse_keywords(keyword, options)
    paths, directory = [os.fspath(path)], os.fspath(output)
    return run_shrink_request(
        Request(
            paths, directory, case_filter, options=conversion, runtimes=[runtime or DEFAULT_RUNTIME], timeout=timeout
        )
    )


def shrink_results(
    results: str | os.PathLike[str],
    output: str | os.PathLike[str],
    runtime: str | None = None,
    *,
    keyword: Strings = None,
    operators: Strings = None,
    types: Strings = None,
    exclude: Strings = None,
    cases: Strings = None,
    jobs: int | None = None,
    timeout: float | None = None,
    progress: ProgressCallback | None = None,
) -> list[ShrinkAttempt]:
    """Write to `output` a reproducer for each finding in `results`, a file or its directory."""
    filter_options = Options(operators=operators, types=types, exclude=exclude, cases=cases)
    case_filter, _ = parse_keywords(keyword, filter_options)
    path, directory = os.fspath(results), os.fspath(output)
    return shrink_findings(path, directory, case_filter, runtime, jobs, timeout, progress)


def run_shrink_request(request: Request) -> ShrinkResult:
    """Shrink the one case that `request` selects, in a worker process."""
    budget_seconds = max(_BUDGET_FACTOR * (request.timeout or DEFAULT_TIMEOUT), _MIN_BUDGET_SECONDS)
    with contextlib.closing(ShrinkWorker()) as worker:
        return worker.shrink(ShrinkRequest(request, budget_seconds))

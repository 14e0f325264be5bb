"""The public Python API. See docs/python.md."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Unpack

from onnx_cases.case import Case
from onnx_cases.sources.suite_registry import apply_seed
from onnx_crosscheck.options import Options, Strings, parse_keywords
from onnx_crosscheck.results.rows import Results
from onnx_crosscheck.schedule import run as runs
from onnx_crosscheck.schedule.dispatcher import ProgressCallback

type Path = str | os.PathLike[str]


def run(
    paths: Path | Iterable[Path],
    runtimes: Sequence[str] = (),
    *,
    output: Path | None = None,
    keyword: Strings = None,
    jobs: int | None = None,
    timeout: float | None = None,
    strict: bool = False,
    resume: bool = False,
    shard: tuple[int, int] | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[Options],
) -> Results:
    """Run the tests and models in `paths` on `runtimes`, writing results.jsonl to `output`."""
    resumed_directory = os.fspath(output) if output and resume else None
    case_filter, conversion_options = parse_keywords(keyword, options, resumed_directory, bool(shard))
    request = runs.Request(
        _list_paths(paths), os.fspath(output) if output else None, case_filter, jobs, progress,
        conversion_options, runtimes=runtimes, timeout=timeout, strict=strict, resume=resume,
        shard=shard, scheduler=scheduler,
    )  # fmt: skip
    with request.lock_output_directory():
        return runs.run_cases(request)


def convert(
    paths: Path | Iterable[Path],
    output: Path,
    *,
    keyword: Strings = None,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[Options],
) -> runs.ConversionResult:
    """Export each case in `paths` to a directory under `output`, in ONNX's backend-test layout."""
    case_filter, conversion_options = parse_keywords(keyword, options)
    output_directory = os.fspath(output)
    return runs.convert_cases(
        runs.Request(_list_paths(paths), output_directory, case_filter, jobs, progress, conversion_options)
    )


def load(paths: Path | Iterable[Path], keyword: Strings = None, **options: Unpack[Options]) -> Iterator[Case]:
    """Read and convert the tests under `paths` in this process, one at a time."""
    case_filter, conversion_options = parse_keywords(keyword, options)
    for source in runs.find_sources([apply_seed(path, conversion_options.seed) for path in _list_paths(paths)]):
        for case in case_filter.convert_matching(source.list_cases(conversion_options)):
            case.repeat_count = conversion_options.repeat
            yield case


def _list_paths(paths: Path | Iterable[Path]) -> list[str]:
    return [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]

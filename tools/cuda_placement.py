"""Show which cases `ort-cuda` would accept, on a machine with no GPU. Placement only.

The real onnxruntime-gpu package builds each session with stub libraries. No kernel runs, so no case
passes. It needs Linux, a C compiler and binutils:

    python3.14 -m venv gpu && gpu/bin/pip install onnxruntime-gpu
    python tools/cuda_placement.py --python gpu PATH... [-o placement.jsonl]
"""

import argparse
import collections
import contextlib
import dataclasses
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cuda_placement_stubs
from tabulate import tabulate

import onnx_crosscheck
from onnx_crosscheck import CannotRun
from onnx_crosscheck.process.child_process import get_interpreter
from onnx_crosscheck.process.runtime_process import RuntimeProcess
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.adapter import Job
from onnx_crosscheck.runtimes.spec import DEFAULT_TIMEOUT

TITLE = "CUDA placement only: no kernel ran, and no case has passed."
_PLACEMENTS = ("cuda", "cuda, helpers on cpu", "unsupported", "did not load", "no valid model")


class CasePlacement(NamedTuple):
    """The `placement` of one case, which is one of _PLACEMENTS."""

    case: str
    suite: str
    operators: list[str]
    placement: str
    detail: str


@contextlib.contextmanager
def start_stubbed_runtime(python: str, opt: str) -> Iterator[RuntimeProcess]:
    runtime = spec.parse_spec(f"ort-cuda:opt={opt},python={python}")
    runtime = dataclasses.replace(runtime, adapter="cuda_placement_adapter:PlacementAdapter")
    with tempfile.TemporaryDirectory() as stubs:
        library = cuda_placement_stubs.find_provider_library(get_interpreter(runtime.python), "cuda")
        cuda_placement_stubs.build_libraries([library], Path(stubs))
        os.environ.update(LD_LIBRARY_PATH=stubs, PYTHONPATH=str(Path(__file__).parent.resolve()))
        with contextlib.closing(RuntimeProcess(runtime, DEFAULT_TIMEOUT)) as runtime_process:
            runtime_process.start()
            yield runtime_process


def compute_placements(
    runtime_process: RuntimeProcess, paths: Sequence[str], keyword: str | None
) -> Iterator[CasePlacement]:
    for case in onnx_crosscheck.load(paths, keyword=keyword):
        if case.ruling or case.model is None:
            placement, detail = "no valid model", case.ruling.detail
        elif (job_result := runtime_process(Job(case.model, {}, case.id))).status == "ok":
            placement, detail = _PLACEMENTS[bool(job_result.notes)], "; ".join(job_result.notes)
        else:
            placement = "unsupported" if job_result.status == "unsupported" else "did not load"
            detail = job_result.detail
        yield CasePlacement(case.id, case.suite, case.operators, placement, detail)


def format_table(records: Sequence[CasePlacement]) -> str:
    counts = collections.defaultdict(collections.Counter)
    for record in records:
        for operator in record.operators:
            counts[record.suite, operator][record.placement] += 1
    rows = [[*key, *(counts[key][placement] for placement in _PLACEMENTS)] for key in sorted(counts)]
    totals = collections.Counter(record.placement for record in records)
    rows.append(["", f"{len(records)} cases", *(totals[placement] for placement in _PLACEMENTS)])
    return tabulate(rows, ["suite", "operator", *_PLACEMENTS])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", metavar="PATH")
    parser.add_argument("--python", required=True, help="the environment with onnxruntime-gpu")
    parser.add_argument("--opt", choices=["off", "basic", "all"], default="off")
    parser.add_argument("-k", dest="keyword", metavar="TEXT", help="only the cases that match")
    parser.add_argument("-o", dest="output", type=Path, help="write a line of JSON for each case")
    arguments = parser.parse_args()
    try:
        with start_stubbed_runtime(arguments.python, arguments.opt) as runtime_process:
            version = runtime_process.start().description["version"]
            records = list(compute_placements(runtime_process, arguments.paths, arguments.keyword))
        if not records:
            raise CannotRun("no test found")
        if arguments.output:
            arguments.output.write_text("".join(json.dumps(record._asdict()) + "\n" for record in records))
    except (CannotRun, OSError) as error:
        print(f"cuda_placement: {error}", file=sys.stderr)
        return 2
    print(f"{TITLE} ({version})\n\n{format_table(records)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

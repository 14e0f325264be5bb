"""Time and peak memory of a two-worker ort-cpu run, on the corpus and on ten copies of it.

    python tools/scale.py CORPUS WORK

Memory is summed over all processes. PSS counts a shared page once; RSS counts it in each process.
The 6000x6000 cases are excluded from the copies, and one is measured separately.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import suites
from benchmark import EXECUTABLE, is_oversized
from tabulate import tabulate

from onnx_cases import parsing
from onnx_cases.limits import Limits


def copy_corpus(corpus, work_directory, destination):
    for name in suites.NAMES:
        shutil.copytree(
            suites.prepare_directory(corpus, work_directory, name), destination / name, copy_function=shutil.copyfile
        )
    for path in destination.glob("webnn-*/*.json"):
        cases = parsing.read_json(path, Limits())["tests"]
        path.write_text(json.dumps({"tests": [case for case in cases if not is_oversized(case)]}))


def measure_run(work_directory, path, *options):
    start, pss, rss = time.perf_counter(), 0, 0
    command = [EXECUTABLE, "run", path, "-r", "ort-cpu", "-j", "2", "-o", work_directory / "report", *options]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                memory = [process.memory_full_info() for process in (run, *run.children(recursive=True))]
                pss = max(pss, sum(info.pss for info in memory))
                rss = max(rss, sum(info.rss for info in memory))
            time.sleep(0.05)
    row_count = (work_directory / "report/results.jsonl").read_bytes().count(b"\n") - 1
    return row_count, round(time.perf_counter() - start, 1), pss >> 20, rss >> 20


def main(corpus, work_directory):
    copies = work_directory / "copies"
    for copy in range(10):
        if not (copies / str(copy)).exists():
            copy_corpus(corpus, work_directory, copies / str(copy))
    table = [
        ("The corpus", *measure_run(work_directory, copies / "0")),
        ("Ten times the corpus", *measure_run(work_directory, copies)),
        ("The 6000x6000 case", *measure_run(work_directory, corpus / "webnn-2025-03/add.json", "-k", "large")),
    ]
    print(tabulate(table, ["Work", "Rows", "Seconds", "PSS (MB)", "RSS (MB)"], "github"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

"""Rebuild reports/: python tools/rebuild_reports.py CORPUS WORK

It needs every runtime below (see docs/runtimes.md). CORPUS contains the public suites. The full
results stay in WORK/matrix, since they are too large to publish.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import findings_pages
import reproducers
import suites

PUBLIC_SUITES = ("webnn-2025-03", "tosa-1.1")
# Its one case takes longer than the rest of its suite.
EXCLUDED_CASE = "add float32 large inputs"
# Each group of runtimes, and what it runs. reports/findings.md lists these subsets.
RUNS = {
    ("ort-cpu", "ort-cpu:opt=all"): (
        "suite:ops,cases=6000", "suite:graphs,cases=4000", "suite:onnx-node", *PUBLIC_SUITES,
    ),
    ("reference", "tract", "openvino", "ort-webgpu", "opencv"): (
        "suite:ops,cases=1000", "suite:graphs,cases=200", "webnn-2025-03",
    ),
    ("tvm", "tinygrad", "iree"): ("suite:ops,cases=40",),
}  # fmt: skip


def run_crosscheck(work_directory, *arguments):
    """Run onnx-crosscheck in `work_directory`, so that the reports contain no absolute path."""
    command = [sys.executable, "-m", "onnx_crosscheck", *arguments]
    if subprocess.run(command, cwd=work_directory, check=False).returncode not in (0, 1):
        sys.exit(f"could not {' '.join(arguments)}")


def main(corpus, work_directory):
    for name in PUBLIC_SUITES:
        suites.prepare_directory(corpus, work_directory, name)
    parts = [f"part-{runtimes[0]}" for runtimes in RUNS]
    for part, (runtimes, paths) in zip(parts, RUNS.items(), strict=True):
        options = [f"--runtime={runtime}" for runtime in runtimes]
        run_crosscheck(work_directory, "run", *paths, *options, "--exclude", EXCLUDED_CASE, "-o", part)
    run_crosscheck(work_directory, "report", *parts, "-o", "matrix")
    for name in "report.html", "report.md":
        shutil.copyfile(work_directory / "matrix" / name, reproducers.REPORTS / name)
    findings_pages.main()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

"""Time onnx-crosscheck and each peer tool on the same workload, including start-up and reports.

    python tools/benchmark.py CORPUS WORK [--only NAME]... [--repeat N] [--python312 PATH]
                                          [--onnx-tests DIR] [--minilm MODEL]

CORPUS contains webnn-2025-03/ and tosa-1.0.tar.xz. The first run installs each peer in a separate
environment under WORK. All processes are pinned to two cores.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import suites
from tabulate import tabulate

import onnx_crosscheck

PEERS = Path(__file__).resolve().parent / "peers"
EXECUTABLE = Path(sys.executable).with_name("onnx-crosscheck")
ONNX_PEERS = ["onnx==1.21.0", "onnxruntime", "polygraphy", "colored"]
DEVICE_CASE_COUNT = 1000
MINILM_SHAPES = [f"{name}:[2,13]" for name in ("input_ids", "attention_mask", "token_type_ids")]


class Benchmarks:
    """Each `prepare_` method returns command factories for onnx-crosscheck and for its peer."""

    def __init__(self, arguments):
        self.corpus, self.work_directory = arguments.corpus.resolve(), arguments.work.resolve()
        self.python312, self.onnx_tests = arguments.python312, arguments.onnx_tests
        self.minilm_path = arguments.minilm
        self.work_directory.mkdir(parents=True, exist_ok=True)

    def ensure_created(self, name, make):
        """Return WORK/`name`, calling `make` to create it unless an earlier run did."""
        directory, marker_path = self.work_directory / name, self.work_directory / f"{name}.done"
        if not marker_path.exists():
            shutil.rmtree(directory, ignore_errors=True)
            make(directory)
            marker_path.touch()
        return directory

    def ensure_environment(self, name, packages, python=sys.executable):
        def create_environment(directory):
            subprocess.run([python, "-m", "venv", directory], check=True)
            subprocess.run([directory / "bin/pip", "install", "--quiet", *packages], check=True)

        return self.ensure_created(name, create_environment) / "bin"

    def make_run(self, path, jobs=2, runtime="ort-cpu"):
        output = self.work_directory / "report"
        return [[EXECUTABLE, "run", path, "-r", runtime, f"-j{jobs}", "-o", output]]

    def prepare_tosa(self):
        def make_peer_commands():
            # Arm's runner writes into the suite, so each of its runs gets a fresh copy.
            copy = self.work_directory / "tosa-copy"
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(suite, copy)
            options = ["--profile", "all", "--extension", "all", "-j", "2"]
            # With gdb on PATH, Arm's reference model would start it at each ERROR_IF.
            return [["env", f"PATH={tools}", tools / "tosa_verif_run_tests", "-r", "-t", copy, *options]]

        def make_commands():
            shutil.rmtree(os.environ["ONNX_CROSSCHECK_CACHE"], ignore_errors=True)
            return [["env", f"ONNX_CROSSCHECK_TOSA_TOOLS={tools}", *self.make_run(suite)[0]]]

        suite = suites.prepare_directory(self.corpus, self.work_directory, "tosa-1.0")
        tools = self.ensure_environment("tosa-tools", ["tosa-tools"])
        return make_commands, make_peer_commands

    def write_webnn_tables(self, directory, copies):
        for path in (self.corpus / "webnn-2025-03").glob("*.json"):
            cases = [case for case in json.loads(path.read_bytes())["tests"] if not is_oversized(case)]
            for copy in range(copies):
                (directory / str(copy)).mkdir(parents=True, exist_ok=True)
                (directory / str(copy) / path.name).write_text(json.dumps({"tests": cases}))

    def prepare_webnn(self):
        suite = self.ensure_created("webnn", lambda directory: self.write_webnn_tables(directory, 10))
        python = self.ensure_environment("pywebnn", ["pywebnn==0.5.12"], self.python312) / "python"
        return lambda: self.make_run(suite), lambda: [[python, PEERS / "run_pywebnn.py", suite]]

    def prepare_node(self):
        tools = self.ensure_environment("onnx-peers", ONNX_PEERS)
        (suite,) = tools.parent.glob("lib/*/site-packages/onnx/backend/test/data/node")
        return lambda: self.make_run(suite), lambda: [[tools / "python", PEERS / "run_onnx_backend_test.py"]]

    def prepare_exported(self):
        def export_cases(directory):
            self.write_webnn_tables(directory / "tables", 1)
            onnx_crosscheck.convert(directory / "tables", directory / "all")
            cases = sorted((directory / "all/cases").iterdir())
            for case in cases[:: len(cases) // 200][:200]:
                shutil.copytree(case, directory / "200" / case.name)

        suite = self.ensure_created("exported", export_cases) / "200"
        tools = self.ensure_environment("onnx-peers", ONNX_PEERS)
        models = sorted(suite.glob("*/model.onnx"))
        return lambda: self.make_run(suite), lambda: [[tools / "polygraphy", "run", m, "--onnxrt"] for m in models]

    def prepare_generated(self):
        """Run the peer once to count its cases, so that onnx-crosscheck generates as many."""
        checkout = self.onnx_tests or sys.exit("name a checkout of onnx-tests with --onnx-tests")
        # onnx-tests does not work with onnx 1.24.
        packages = [*ONNX_PEERS, "hypothesis", "ndonnx", "pytest"]
        python = self.ensure_environment("onnx-tests", packages) / "python"
        peer = [
            "env", "-C", checkout, f"PYTHONPATH={PEERS}", "RUN_CANDIDATE=count_onnx_tests.run",
            python, "-m", "pytest", "-q", "--tb=no", "--hypothesis-seed=0",
            "--hypothesis-max-examples=10", "--skips-file=skips-ort.txt",
            "--skips-file=xfails-ort.txt",
        ]  # fmt: skip
        output = self.ensure_created("onnx-tests.log", lambda log: time_commands([peer], log)).read_text()
        case_count = output.rpartition("cases run: ")[2].strip()
        return lambda: self.make_run(f"suite:ops,seed=9,cases={case_count}", jobs=1), lambda: [peer]

    def get_minilm_and_tools(self):
        model = self.minilm_path or sys.exit("name MiniLM's model.onnx with --minilm")
        return model.resolve(), self.ensure_environment("model-peers", [*ONNX_PEERS, "onnx_graphsurgeon"])

    def prepare_minilm(self):
        """Pass Polygraphy the same input shapes, and integers that are valid for every input."""
        model, tools = self.get_minilm_and_tools()
        run = [tools / "polygraphy", "run", model, "--onnxrt", "--onnx-outputs", "mark", "all"]
        input_options = ["--input-shapes", *MINILM_SHAPES, "--val-range", "[0,1]"]
        record = [*run, *input_options, "--save-inputs", "in.json", "--save-outputs", "out.json"]
        compare = [*run, "--load-inputs", "in.json", "--load-outputs", "out.json"]
        return lambda: self.make_run(model), lambda: [require_success(record), require_success(compare)]

    def prepare_gelu(self):
        def make_commands():
            shutil.rmtree(self.work_directory / "repro", ignore_errors=True)
            runtime = "ort-cpu:opt=all,optimization.enable_gelu_approximation=1"
            return [require_success([EXECUTABLE, "shrink", model, "-r", runtime, "-o", self.work_directory / "repro"])]

        model, tools = self.get_minilm_and_tools()
        fold = [
            tools / "polygraphy", "surgeon", "sanitize", model, "--fold-constants",
            "--override-input-shapes", *MINILM_SHAPES, "-o", "folded.onnx",
        ]  # fmt: skip
        reduce = [
            tools / "polygraphy", "debug", "reduce", "folded.onnx", "-o", "reduced.onnx",
            "--check", tools / "python", PEERS / "check_gelu.py", "polygraphy_debug.onnx",
        ]  # fmt: skip
        return make_commands, lambda: [require_success(fold), require_success(reduce)]

    def prepare_device(self):
        def write_suite(directory):
            directory.mkdir()
            for start in range(0, DEVICE_CASE_COUNT, 20):
                cases = list(map(make_abs_case, range(start, start + 20)))
                (directory / f"{start}.json").write_text(json.dumps({"tests": cases}))

        suite, runtime = (self.ensure_created("device", write_suite), "backend:module=mock_device,device=GPU")
        crosscheck_command = ["env", f"PYTHONPATH={PEERS}", *self.make_run(suite, runtime=runtime)[0]]
        peer = [sys.executable, PEERS / "mock_device.py", str(DEVICE_CASE_COUNT)]
        return lambda: [crosscheck_command], lambda: [peer]

    def prepare_python(self):
        package = f"onnxruntime=={metadata.version('onnxruntime')}"
        runtime = f"ort-cpu:python={self.ensure_environment(package, [package]).parent}"
        suite = "suite:ops,cases=10000"
        return lambda: self.make_run(suite, runtime=runtime), lambda: self.make_run(suite)

    def prepare_small(self):
        path = self.corpus / "webnn-2025-03/abs.json"
        commands = [[EXECUTABLE, "run", path, "-o", self.work_directory / "report"]]
        return lambda: commands, lambda: [[sys.executable, "-c", "import onnx, onnxruntime"]]


WORKLOADS = {
    "tosa": "tosa-1.0, against tosa_verif_run_tests -j 2",
    "webnn": "webnn-2025-03 ten times, against pywebnn",
    "node": "ONNX's node tests, against onnx.backend.test",
    "exported": "200 exported cases, against polygraphy run",
    "generated": "suite:ops with -j 1, against as many cases of onnx-tests",
    "minilm": "checking MiniLM, against Polygraphy's record and compare of every tensor",
    "gelu": "shrinking MiniLM's approximate GELU, against polygraphy debug reduce",
    "device": "1,000 cases on a mock device, a tenth incorrect, against the device's own time",
    "python": "suite:ops on ort-cpu under python=, against ort-cpu in this environment",
    "small": "one small file, against importing onnx and onnxruntime",
}


def make_abs_case(number):
    tensor = {"data": [number], "descriptor": {"shape": [1], "dataType": "float32"}}
    operator = {"name": "abs", "arguments": [{"input": "x"}], "outputs": "y"}
    graph = {"inputs": {"x": tensor}, "operators": [operator], "expectedOutputs": {"y": tensor}}
    return {"name": str(number), "graph": graph}


def is_oversized(case):
    return "[6000, 6000]" in json.dumps(case)


def require_success(command):
    """Wrap `command`, for which status 1 is an error, so that any failure exits with status 2."""
    return ["sh", "-c", '"$@" || exit 2', "sh", *command]


def time_commands(commands, log):
    """Return the wall time of `commands`, with output to `log`. Status 1 is only a failed test."""
    with log.open("w") as file:
        start = time.perf_counter()
        for command in commands:
            status = subprocess.run(command, stdout=file, stderr=file, cwd=log.parent).returncode
            if status not in (0, 1):
                sys.exit(f"{command} ended with status {status}; see {log}")
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", action="append", choices=WORKLOADS)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--python312", default="python3.12", help="pywebnn has wheels for 3.12 only")
    parser.add_argument("--onnx-tests", help="a checkout of github.com/cbourjau/onnx-tests")
    parser.add_argument("--minilm", type=Path, help="onnx/model.onnx of Xenova/all-MiniLM-L6-v2")
    arguments = parser.parse_args()
    benchmarks = Benchmarks(arguments)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "ONNX_CROSSCHECK_CACHE": str(benchmarks.work_directory / "cache")}
    table = []
    for name in arguments.only or WORKLOADS:
        factories = dict(zip(("crosscheck", "peer"), getattr(benchmarks, f"prepare_{name}")(), strict=True))
        times = [
            [
                time_commands(make_commands(), benchmarks.work_directory / f"{name}-{tool}.log")
                for tool, make_commands in factories.items()
            ]
            for _ in range(arguments.repeat)
        ]
        crosscheck_seconds, peer_seconds = map(statistics.median, zip(*times, strict=True))
        table.append([WORKLOADS[name], crosscheck_seconds, peer_seconds, peer_seconds / crosscheck_seconds])
    print(tabulate(table, ["Work", "Ours (s)", "Peer (s)", "Ratio"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()

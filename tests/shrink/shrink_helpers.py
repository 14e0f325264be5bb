"""Helpers for the tests of `shrink`."""

import functools
import os
import re
import subprocess
import sys

import numpy as np
import onnx

import onnx_crosscheck
from mocks.in_process import FunctionProcess
from onnx_crosscheck.options import parse_options
from onnx_crosscheck.process import server
from onnx_crosscheck.process.job_executor import JobExecutor
from onnx_crosscheck.process.messages import OpenRequest
from onnx_crosscheck.process.runtime_process import RuntimeProcessPool, add_graph_summary
from onnx_crosscheck.schedule.run import Request
from onnx_crosscheck.shrink.worker_client import ShrinkRequest
from onnx_crosscheck.shrink.worker_main import shrink_case

# Runs a script as if only numpy, onnx and the runtime were installed.
_ISOLATED_RUNNER = """
import runpy, sys
sys.modules.update(onnx_crosscheck=None, onnx_cases=None, msgspec=None, jinja2=None)
runpy.run_path(sys.argv[1], run_name="__main__")
"""


@functools.cache
def _open_adapter(runtime):
    adapter = server.open_adapter(OpenRequest(runtime.adapter, runtime.options))
    return adapter, server._describe_adapter(adapter)


def make_in_process_runtime(runtime):
    """Return an in-process `runtime`, which is safe for bugs that neither crash nor hang."""
    adapter, adapter_info = _open_adapter(runtime)
    return FunctionProcess(lambda job: JobExecutor(adapter).run_job(add_graph_summary(job)), adapter_info)


def shrink_in_process(path, keyword, runtime, output, **options):
    """Do what `shrink` does, in this process, which is several times faster."""
    case_filter, conversion_options = parse_options({"keyword": keyword, **options})
    request = Request([str(path)], str(output), case_filter, options=conversion_options, runtimes=[runtime])
    with np.errstate(all="ignore"):
        return shrink_case(ShrinkRequest(request, 60), RuntimeProcessPool(make_in_process_runtime))


def run_repro_script(directory, **env):
    """Run the repro.py in `directory`, with `env` added to its environment."""
    return subprocess.run(
        [sys.executable, "-c", _ISOLATED_RUNNER, directory / "repro.py"],
        cwd="/",
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


def embed_nodes(nodes, y):
    """Embed `nodes`, which compute `y` from x, in two dozen others.

    Return the text and the new y.
    """
    before = [f"a{i + 1} = Neg(a{i})" for i in range(8)]
    core = re.sub(r"\by\b", "z", re.sub(r"\bx\b", "a8", nodes))
    after = [f"t{i + 1} = Neg(t{i})" for i in range(12)]
    middle = "twice = Add(z, z)  t0 = Sub(twice, z)"
    text = ["a0 = Identity(x)", *before, core, middle, *after, "y = Add(t12, z)"]
    return "  ".join(text), np.add(y, y)


def load_tensors(directory):
    """Return the inputs and constants of the reproducer in `directory`, as lists."""
    case = next(onnx_crosscheck.load(directory))
    initializers = onnx.load_from_string(case.model).graph.initializer
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in initializers} | case.inputs
    return [array.tolist() for array in arrays.values()]

"""The modules that a runtime's process loads must run on Python 3.9, for `python=`."""

import os
import subprocess

import numpy as np
import pytest

from onnx_crosscheck.process.child_process import get_interpreter
from onnx_crosscheck.runtimes import BUILT_IN
from runtimes.jobs import make_floats
from support import ROOT, run_rows, write_onnx_case

# These two adapters import the converter, so they need the whole package.
ADAPTERS = [path for name, path in BUILT_IN.items() if name not in ("oracle", "outputs")]

# Imports the modules in argv and every package module that they import, even inside a function or
# for another platform. Runtimes are mocked, so that each adapter module executes completely.
IMPORT_ALL = """
import ast, importlib, importlib.machinery, pathlib, sys, types
from unittest.mock import MagicMock

RUNTIMES = {"cv2", "iree", "openvino", "tinygrad", "tract", "tvm"}

class RuntimeMocker:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in RUNTIMES:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        module = types.ModuleType(spec.name)
        module.__getattr__ = lambda name: MagicMock()
        return module

    def exec_module(self, module):
        pass

def find_imports(node):
    if isinstance(node, ast.ImportFrom) and node.module.startswith("onnx_c"):
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from find_imports(child)

assert sys.version_info[:2] == (3, 9), sys.version
sys.meta_path.insert(0, RuntimeMocker())
pending, visited = sys.argv[1:], set()
while pending:
    name = pending.pop()
    if name in visited:
        continue
    visited.add(name)
    assert not name.startswith("onnx_cases"), f"{name} is not available under python="
    base = pathlib.Path(*name.split("."))
    for path in filter(pathlib.Path.exists, [base.with_suffix(".py"), base / "__init__.py"]):
        tree = ast.parse(path.read_bytes(), str(path))
        if not name.endswith(".windows"):
            importlib.import_module(name)
        pending += find_imports(tree)
        print(name)
"""


@pytest.fixture
def python39():
    if not (environment := os.environ.get("CROSSCHECK_TEST_PYTHON39")):
        pytest.skip("CROSSCHECK_TEST_PYTHON39 names no environment with Python 3.9, onnxruntime and onnx")
    return environment


def test_every_module_of_a_runtime_process_imports(python39):
    roots = {"onnx_crosscheck.process.server", *(path.partition(":")[0] for path in ADAPTERS)}
    process = subprocess.run(
        [get_interpreter(python39), "-B", "-E", "-c", IMPORT_ALL, *roots],
        cwd=ROOT / "compare",
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    indirect_imports = {"onnx_crosscheck.shell", "onnx_crosscheck.system.windows"}
    assert roots | indirect_imports <= set(process.stdout.split())


@pytest.mark.parametrize("runtime", ["ort-cpu:opt=all,", "reference:", "backend:module=onnxruntime.backend,"])
def test_cases_run_in_a_python39_environment(python39, runtime, tmp_path):
    unary = "g (float[2] x) => (float[2] y) { y = Abs(x) }"
    write_onnx_case(tmp_path / "a", unary, [make_floats(-1, 2)], [make_floats(1, 2)])
    write_onnx_case(tmp_path / "b", unary, [make_floats(-1, 2)], [make_floats(1, 3)])
    reshape = """g (float[2] x, int64[1] s) => (float[N] y) {
        ["out of memory"] y = Reshape(x, s) }"""
    write_onnx_case(tmp_path / "c", reshape, [make_floats(1, 2), np.int64([3])], [make_floats(1, 2, 3)])
    rows = run_rows(tmp_path, f"{runtime}python={python39}", jobs=1)
    assert [row.verdict for row in rows] == ["pass", "mismatch", "error"]

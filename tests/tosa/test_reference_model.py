"""Results and lazy data from Arm's tosa-tools: the real ones where installed, else a stub."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from onnx_cases.errors import UnconvertibleError
from onnx_cases.limits import ConversionOptions, Limits
from onnx_cases.sources.discover import discover_sources
from onnx_cases.tosa import reference_model, schema, tools
from onnx_cases.tosa.graph import DTYPES, Tensor
from support import run_rows
from tosa.files import (
    RESULT_FILE,
    convert_case,
    make_compliance,
    make_graph,
    make_operator,
    make_tensor,
    make_unary_graph,
    serialize_graph,
    write_case,
)

X = np.array([[1, -2], [3, -4]], np.int32)
EXACT = make_compliance("EXACT", "INT32")
COPY_INPUT_CODE = "import shutil; shutil.copy('input-0.npy', 'output-0.npy')"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_CROSSCHECK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tosa"


@pytest.fixture
def real_tools():
    try:
        tools.find_installation()
    except UnconvertibleError:
        pytest.skip("Arm's tosa-tools is not installed")


@pytest.fixture
def install_stub(tmp_path, monkeypatch):
    """A function that installs a stub reference model, which runs the Python source `code`."""

    def install(code):
        packages = tmp_path / "env" / "lib" / "python3" / "site-packages"
        (packages / "tosa_tools-1.dist-info").mkdir(parents=True, exist_ok=True)
        for directory in tmp_path / "env" / "bin", packages / "tosa_tools" / "bin":
            directory.mkdir(parents=True, exist_ok=True)
            (directory / "tosa_reference_model").write_text(f"#!{sys.executable} -S\n{code}")
            (directory / "tosa_reference_model").chmod(0o755)
        monkeypatch.setenv(tools.ENV_VAR, str(tmp_path / "env"))

    return install


def write_case_without_results(path, x=X):
    return write_case(path, make_unary_graph("IDENTITY"), {"x.npy": x}, meta=EXACT)


def make_generator_config(tosa_type, op, data):
    config = {"generator": "FIXED_DATA", "data_type": tosa_type, "shape": [len(data)], "op": op}
    config |= {"input_pos": 0, "input_type": "VARIABLE", "fixed_data_info": {"data": data}}
    return {"data_gen": {"version": "1.2", "tensors": {"x": config}}}


def test_missing_tools_error_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.delenv(tools.ENV_VAR, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    lazy = write_case(
        tmp_path / "lazy", make_unary_graph(shape=[1]), meta=EXACT | make_generator_config("INT32", "ABS", [1])
    )
    for path in write_case_without_results(tmp_path / "eager"), lazy:
        ruling = convert_case(path).ruling
        assert ruling.verdict == "unconvertible" and "python3.14 tosa-tools`" in ruling.detail
    complete = write_case(
        tmp_path / "complete", serialize_graph(make_unary_graph()), {"x.npy": X, RESULT_FILE: abs(X)}, meta=EXACT
    )
    assert convert_case(complete).ruling is None


def test_tools_are_found_through_a_link_on_path(tmp_path, monkeypatch, install_stub):
    install_stub(COPY_INPUT_CODE)
    monkeypatch.delenv(tools.ENV_VAR)
    (tmp_path / "tosa_reference_model").symlink_to(tmp_path / "env/bin/tosa_reference_model")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert tools.find_installation().release == "tosa_tools-1.dist-info"


def test_results_are_cached_by_content_and_the_suite_is_unmodified(tmp_path, install_stub, cache):
    install_stub(COPY_INPUT_CODE)
    first = write_case_without_results(tmp_path / "first")
    before = sorted(os.listdir(first))
    with ThreadPoolExecutor(4) as pool:
        cases = list(pool.map(convert_case, [first] * 4))
    assert all((case.outputs[0].values == X).all() for case in cases)
    assert sorted(os.listdir(first)) == before and len(os.listdir(cache)) == 1
    install_stub("raise SystemExit('called again')")
    assert convert_case(write_case_without_results(tmp_path / "moved")).ruling is None
    assert "called again" in convert_case(write_case_without_results(tmp_path / "edited", -X)).ruling.detail
    assert len(os.listdir(cache)) == 1


def test_reference_model_can_find_no_debugger(tmp_path, install_stub):
    install_stub(f"import shutil; assert not shutil.which('sh'); {COPY_INPUT_CODE}")
    assert convert_case(write_case_without_results(tmp_path / "test")).ruling is None


@pytest.mark.parametrize(
    ("code", "reason"), [("import time; time.sleep(60)", "did not finish"), ("import os; os.kill(os.getpid(), 9)", "9")]
)
def test_tool_timeout_or_crash_makes_the_test_unconvertible(tmp_path, monkeypatch, install_stub, code, reason):
    install_stub(code)
    monkeypatch.setattr(tools, "TIMEOUT_SECONDS", 0.5 if "sleep" in code else 60)
    ruling = convert_case(write_case_without_results(tmp_path / "test")).ruling
    assert ruling.verdict == "unconvertible" and reason in ruling.detail


def test_real_results_bounds_and_lazy_constants(tmp_path, real_tools):
    tensors = [make_tensor(name, "FP32", [2]) for name in "xy"]
    lazy = make_graph([make_operator("CONST", [], "x"), make_operator("EXP", "x")], tensors)
    meta = make_compliance("ABS_ERROR", "FP32", base_bound=3) | make_generator_config("FP32", "EXP", [1, -3])
    for name, tree in ("text", lazy), ("binary", serialize_graph(lazy)):
        case = convert_case(write_case(tmp_path / "suite" / name, tree, meta=meta))
        assert case.ruling is None and not case.inputs
        np.testing.assert_allclose(case.outputs[0].values, np.exp([1, -3]), rtol=1e-15)
        assert case.outputs[0].bounds.tolist() == [2, 6]
    assert [row.verdict for row in run_rows([tmp_path / "suite"])] == ["pass", "pass"]


@pytest.mark.parametrize("tosa_type", sorted({*schema.TYPES_1_0, *schema.TYPES_1_1} - {"SHAPE"}))
def test_real_reference_model_accepts_every_type(tmp_path, real_tools, tosa_type):
    x = np.resize([1, 2, 4] if tosa_type == "FP8UE8M0" else [0, 1, -3], 32).astype(DTYPES[tosa_type])
    files = {"x.json": {"type": x.dtype.name, "data": x.astype(int).tolist()}}
    tree, meta = (make_unary_graph("IDENTITY", tosa_type, [32], (1, 1)), make_compliance("EXACT", tosa_type))
    case = convert_case(write_case(tmp_path / "test", tree, files, meta=meta))
    assert case.ruling is None and case.outputs[0].values.tobytes() == x.tobytes()


def test_require_violation_is_reported_by_converter_and_reference_model(tmp_path, real_tools):
    tree = make_graph([make_operator("INTDIV", "xx")], [make_tensor(name, "INT32", [2, 2]) for name in "xy"])
    x, y = (Tensor(name, "INT32", (2, 2)) for name in "xy")
    results = reference_model.compute_results(
        "test.tosa", serialize_graph(tree), [x], {"x": X * 0}, [y], False, Limits()
    )
    assert "divisor" in results.require_failure
    (row,) = run_rows([write_case(tmp_path / "test", tree, {"x.npy": X * 0}, meta=EXACT)], "reference")
    assert (row.verdict, row.blame) == ("mismatch", "test")


def test_freshly_generated_suite_runs_without_the_tools(monkeypatch, real_tools):
    suite = "suite:tosa,version=1.1,op=exp2_shape"
    sources = discover_sources([suite])
    monkeypatch.setenv(tools.ENV_VAR, "nowhere")
    rulings = [entry.convert().ruling for source in sources for entry in source.list_cases(ConversionOptions())]
    assert {ruling and ruling.verdict for ruling in rulings} == {None, "rejected"}

"""`suite:tosa`, with stubs for Arm's programs."""

import json
import sys

import numpy as np
import pytest

from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import ConversionOptions
from onnx_cases.sources.discover import discover_sources
from onnx_cases.tosa import tools
from tosa.files import make_compliance, make_unary_graph, write_case

X = np.array([[1, -2], [3, -4]], np.int32)
GENERATOR = """
import pathlib, shutil, sys
op, root = sys.argv[-1], pathlib.Path(sys.argv[0]).parents[2]
with open(root /  "generated", "a") as log:
    print(op, file=log)
if (root /  f"{op}.fails").exists():
    sys.exit("no space left")
shutil.copytree(root /  "template", f"tests/operators/group/{op}/{op}_2x2")
"""


def write_script(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable} -S\n{code}")
    path.chmod(0o755)


@pytest.fixture(autouse=True)
def stub_tools(tmp_path, monkeypatch):
    package = tmp_path / "env/lib/python3/site-packages/tosa_tools"
    write_script(tmp_path / "env/bin/tosa_verif_conformance_generator", GENERATOR)
    write_script(tmp_path / "env/bin/tosa_reference_model", "")
    write_script(package / "bin/tosa_reference_model", "import shutil; shutil.copy('x.npy', 'y.npy')")
    package.with_name("tosa_tools-7.dist-info").mkdir()
    (package / "conformance").mkdir()
    config = {"$comment": "", "abs": {}, "add": {}, "argmin": {"from_version": "1.1.0"}}
    (package / "conformance/cts-config_v1.0.json").write_text(json.dumps(config))
    write_case(
        tmp_path / "template", make_unary_graph("IDENTITY"), {"x.npy": X}, meta=make_compliance("EXACT", "INT32")
    )
    monkeypatch.setenv(tools.ENV_VAR, str(tmp_path / "env"))
    monkeypatch.setenv("ONNX_CROSSCHECK_CACHE", str(tmp_path / "cache"))


def read_generated_operators(tmp_path):
    return (tmp_path / "generated").read_text().split()


def test_suite_includes_results_and_each_operator_is_generated_once(tmp_path, monkeypatch, capsys):
    discover_sources(["suite:tosa,op=ADD"])
    sources = discover_sources(["suite:tosa"])
    assert [source.key for source in sources] == ["tosa-1.0/abs/abs_2x2", "tosa-1.0/add/add_2x2"]
    assert sources[0].release == "TOSA 1.0.2 from tosa-tools 7"
    assert read_generated_operators(tmp_path) == ["add", "abs"]
    assert "operator 2 of 2: add" in capsys.readouterr().err
    monkeypatch.setenv(tools.ENV_VAR, "nowhere")
    (entry,) = sources[0].list_cases(ConversionOptions())
    assert (entry.convert().outputs[0].values == X).all()


def test_generation_resumes_after_a_failure(tmp_path):
    (tmp_path / "add.fails").touch()
    with pytest.raises(InvalidTestError, match="no space left"):
        discover_sources(["suite:tosa,version=1.1"])
    (tmp_path / "add.fails").unlink()
    assert len(discover_sources(["suite:tosa,version=1.1"])) == 3
    assert read_generated_operators(tmp_path) == ["abs", "add", "add", "argmin"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("version=0.40", "must be 1.0 or 1.1"),
        ("op=argmin", "no tests of argmin; it has abs, add"),
        ("op=../add", "an operator's name"),
        ("op=--help", "an operator's name"),
    ],
)
def test_invalid_option_is_reported(options, message):
    with pytest.raises(InvalidTestError, match=message):
        discover_sources([f"suite:tosa,{options}"])


def test_pip_failure_reports_a_remedy(tmp_path, monkeypatch):
    write_script(tmp_path / "pip", "raise SystemExit('No matching distribution')")
    copy = f"shutil.copy({str(tmp_path / 'pip')!r}, 'bin/python')"
    write_script(tmp_path / "python", f"import os, shutil; os.mkdir('bin'); {copy}")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.delenv(tools.ENV_VAR)
    with pytest.raises(InvalidTestError, match=f"No matching distribution.*network.*{tools.ENV_VAR}"):
        discover_sources(["suite:tosa"])
    assert not list((tmp_path / "cache").rglob("made.txt"))

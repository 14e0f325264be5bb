"""Behaviour required on every platform. .ci/wine also runs this directory on Windows' Python."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_cases import parsing
from onnx_cases.errors import InvalidTestError
from onnx_cases.onnx import export
from onnx_crosscheck import atomic_write
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.shrink import redaction
from support import IS_WINDOWS, run_rows


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_without_fork_a_crash_or_hang_fails_only_its_case(suite, scripted, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nfrom onnx_crosscheck import system\nsystem.CAN_FORK = False\ndel os.fork\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    path = suite("a", "segfault", "b", "hang", "c")
    rows = run_rows(path, f"{scripted},batched=yes", timeout=0.5, jobs=1)
    failures = {row.name: row.verdict for row in rows if row.verdict != "pass"}
    assert (len(rows), failures) == (5, {"segfault": "crash", "hang": "timeout"})


def test_a_runtime_in_another_environment_needs_only_numpy(suite, scripted, tmp_path, monkeypatch):
    """On Windows, that environment's python.exe is a launcher of the base interpreter."""
    environment = tmp_path / "my env é"
    # On Windows, copy2 calls CopyFile2, which Wine 8 lacks.
    monkeypatch.setattr(shutil, "copy2", shutil.copyfile)
    venv.create(environment)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    (site / "parent.pth").write_text(sysconfig.get_path("purelib"))
    (site / "sitecustomize.py").write_text(
        "import sys\n"
        "sys.modules.update(dict.fromkeys('colorama filelock msgspec psutil win32job'.split()))\n"
        "print('output from sitecustomize', end='', flush=True)\n"
    )
    monkeypatch.chdir(tmp_path)
    runtime = f"{scripted},python={os.path.join('.', environment.name)}"
    rows = run_rows(suite("a", "hang", "segfault"), runtime, timeout=1, jobs=1)
    assert [row.verdict for row in rows] == ["pass", "timeout", "crash"]
    assert "was killed by" in rows[2].detail


def test_runtimes_do_not_import_the_process_package():
    program = "import sys, onnx_crosscheck.runtimes.spec; print(*sys.modules)"
    assert "onnx_crosscheck.process" not in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_an_option_may_be_a_windows_path():
    library, python = r"C:\Program Files (x86)\a,b\ep.dll", r"\\server\share\env"
    runtime = spec.parse_spec(f"ort:provider=QNN,library={library},python={python}")
    assert (runtime.options["library"], runtime.python) == (library, python)
    assert spec.parse_spec(runtime.process_key).options == runtime.options


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (r"cannot load C:\Users\ann\build\ep.dll: 126", "cannot load ep.dll: 126"),
        (r"no file 'D:\\work\\secret\\model.onnx'", "no file 'model.onnx'"),
        (r"E:/src/ort\core\graph.cc:12 Resolve", "graph.cc:12 Resolve"),
        (r"in \\server\share\team\a.bin", "in a.bin"),
        (r"bytes b'\x01\x02' at https://onnx.ai/x", r"bytes b'\x01\x02' at https://onnx.ai/x"),
    ],
)
def test_redaction_removes_windows_directories(message, expected):
    assert redaction.strip_directories(message) == expected


def test_redaction_removes_a_working_directory_with_spaces(tmp_path, monkeypatch):
    (tmp_path / "Ann Smith").mkdir()
    monkeypatch.chdir(tmp_path / "Ann Smith")
    path = os.path.abspath("build/ep.so")
    assert redaction.strip_directories(f"{path} and {path!r}") == "ep.so and 'ep.so'"


@given(st.text(max_size=300) | st.sampled_from(["CON", "nul.txt", "a.", "b " * 200, "C:\\x"]))
def test_exported_names_are_legal_and_short_on_windows(case_id):
    name = export.make_directory_name(case_id)
    assert name.isascii() and name.replace("_", "").isalnum()
    assert name.lower() != export.make_directory_name(case_id + "a").lower()
    # A name with an underscore is not a reserved device name. Of Windows' 259 characters, 100 are
    # left for the user's directory.
    assert "_" in name
    assert len(f"/must-refuse/{name}/{export.FIRST_DATA_SET}/output_100.pb") <= 159


@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "/x", *([r"..\x", r"\x", "C:x", "a:stream", "NUL"] * IS_WINDOWS)]
)
def test_a_test_cannot_name_a_file_outside_its_directory(tmp_path, name):
    assert Path(parsing.resolve_contained_path(str(tmp_path), "data/x.pb")) == tmp_path / "data/x.pb"
    with pytest.raises(InvalidTestError):
        parsing.resolve_contained_path(str(tmp_path), name)


@pytest.mark.skipif(not IS_WINDOWS, reason="only Windows has drives")
def test_a_baseline_may_be_on_another_drive_than_its_tests():
    assert atomic_write.get_relative_path(r"D:\tests\a.json", r"C:\project") == "D:/tests/a.json"
    assert atomic_write.get_relative_path(r"C:\tests\a.json", r"C:\project") == "../tests/a.json"

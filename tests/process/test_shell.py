"""Quoting of printed commands for each shell."""

import json
import shutil
import subprocess
import sys

import pytest

from onnx_cases.case import LazyCase
from onnx_cases.sources.selection import CaseFilter
from onnx_crosscheck import shell
from onnx_crosscheck.report import rerun
from onnx_crosscheck.results.rows import Row

POWERSHELL_QUOTING = {
    "ort-cpu:opt=all": "ort-cpu:opt=all",
    "--case": "--case",
    r"C:\tests\a.json": r"C:\tests\a.json",
    "suite:ops,seed=1": "'suite:ops,seed=1'",
    "-x.y": "'-x.y'",
    "@all": "'@all'",
    "$(exit) `n; a|b #": "'$(exit) `n; a|b #'",
    "it's \u2019 größe": "'it''s \u2019\u2019 größe'",
    "a\x1b[0m\n'": "('a' + [char]27 + '[0m' + [char]10 + '''')",
}


@pytest.fixture
def powershell(monkeypatch):
    monkeypatch.setattr(shell, "IS_POWERSHELL", True)


def test_arguments_are_quoted_for_powershell(powershell):
    assert {argument: shell.quote(argument) for argument in POWERSHELL_QUOTING} == POWERSHELL_QUOTING
    assert shell.chain_commands("a", shell.get_executable_path("gpu", "pip")) == r"a; .\gpu\Scripts\pip"
    assert shell.prefix_variables({"X": "PATH"}, "run") == "$env:X = 'PATH'; run"


def test_a_python_command_for_powershell_calls_the_interpreter(powershell, monkeypatch):
    monkeypatch.setattr(sys, "executable", r"Q:\my env\python.exe")
    assert shell.format_pip_install("a[b,c]") == r"& 'Q:\my env\python.exe' -m pip install 'a[b,c]'"
    assert shell.format_environment_setup("3.9").startswith("py -3.9 -m venv .venv; $env:PATH")


@pytest.mark.skipif(sys.platform == "win32", reason="the shell is started as on POSIX")
@pytest.mark.parametrize(("directory", "prefix"), [("home/work", "'./my env"), ("home", "~/'my env"), ("opt", "'/")])
def test_a_python_command_runs_this_interpreter(directory, prefix, tmp_path, monkeypatch):
    executable = tmp_path / directory / "my env/python"
    executable.parent.mkdir(parents=True)
    executable.write_text('#!/bin/sh\necho "$@"')
    executable.chmod(0o755)
    (tmp_path / "home/work").mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(tmp_path / "home/work")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(sys, "executable", str(executable))
    command = shell.format_pip_install("a>=1")
    assert command.startswith(prefix)
    assert subprocess.check_output(["sh", "-c", command], text=True) == "-m pip install a>=1\n"


@pytest.mark.skipif(sys.platform == "win32", reason="the shells are started as on POSIX")
@pytest.mark.parametrize("program", ["bash", *filter(shutil.which, ["pwsh"])])
def test_quoted_arguments_round_trip_through_the_shell(monkeypatch, program):
    monkeypatch.setattr(shell, "IS_POWERSHELL", program == "pwsh")
    echo = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    output = subprocess.check_output([program, "-c", shell.join([*echo, *POWERSHELL_QUOTING])])
    assert json.loads(output) == list(POWERSHELL_QUOTING)


@pytest.mark.parametrize("case", ['a::say "%41"', "a::\0b", "-a::b", "a::b c\\", "a::50%25 b"])
def test_a_powershell_rerun_command_selects_its_case(powershell, case):
    row = Row(case, "b", "a", "webnn", [], None, "invalid", None, "")
    argument = rerun.format_case_arguments(row).removeprefix("a --case ").strip("'")
    assert not ({*'"\0'} & {*argument} or argument.startswith("-") or argument.endswith("\\"))
    lazy_cases = [LazyCase("b", None, name, "a", "webnn") for name in ("a::b", case, 'a::say "A"')]
    assert [lazy_case.id for lazy_case in CaseFilter(cases=(argument,)).filter_entries(lazy_cases)] == [case]

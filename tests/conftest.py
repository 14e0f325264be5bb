import compileall
import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from support import ROOT, make_webnn_case, write_webnn_file

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_sessionstart():
    """Cache the bytecode. With PYTHONDONTWRITEBYTECODE set, every subprocess would compile the source again."""
    for directory in "converter", "compare", "tests/mocks":
        compileall.compile_dir(ROOT / directory, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_unexpected_skip((yield))


def _fail_unexpected_skip(report):
    """Fail `report` if it is a skip whose reason does not match a set CROSSCHECK_TEST_SKIPS."""
    expected = os.environ.get("CROSSCHECK_TEST_SKIPS")
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if expected and is_skip and not re.search(expected, report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"unexpected skip: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=flags)
        yield browser
        browser.close()


@pytest.fixture(scope="session")
def scripted_distribution(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    info = site / "scripted-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: scripted\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[onnx_crosscheck.runtimes]\nscripted = scripted_runtime:ScriptedRuntime\n")
    return site


@pytest.fixture
def scripted(scripted_distribution, monkeypatch, tmp_path):
    """Install tests/mocks/scripted_runtime.py as a runtime, and return its spec."""
    paths = [str(scripted_distribution), str(Path(__file__).parent / "mocks")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths), prepend=os.pathsep)
    monkeypatch.syspath_prepend(paths[0])
    (tmp_path / "marks").mkdir()
    return f"scripted:label=scripted,state_directory={tmp_path / 'marks'}"


@pytest.fixture
def suite(tmp_path):
    """A function that writes correct `abs` cases called `names` to `file`, and returns the path."""

    def write_suite(*names, file="suite/abs.json"):
        cases = (make_webnn_case(name, "abs", [-1.5, 2], [1.5, 2]) for name in names)
        return write_webnn_file(tmp_path / file, *cases)

    return write_suite

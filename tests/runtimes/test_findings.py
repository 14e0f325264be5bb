"""The published reproducers, their pages, and the script that confirms them."""

import dataclasses
import importlib

import pytest

from support import ROOT


@pytest.fixture
def import_tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module


def test_the_pages_are_current(import_tool):
    files = import_tool("findings_pages").render_files()
    assert set(files) == {ROOT / "reports/findings.md", *ROOT.glob("reports/findings/*")}
    for path, text in files.items():
        assert path.read_text(encoding="utf-8") == text


def test_each_reproducer_is_on_its_page_once(import_tool):
    for page in import_tool("reproducers").read_pages():
        text = import_tool("findings_pages").render_page(page)
        for bug in page.reproducers:
            assert text.count(f"`{bug.name}`") == 1
            assert bool(bug.cause) != bool(bug.title and bug.rule)


def test_each_reproducer_is_a_valid_model_with_its_data(import_tool, tmp_path):
    bugs = import_tool("reproducers").read_reproducers()
    for bug in bugs:
        import_tool("reproducers").write_reproducer(bug, tmp_path / bug.name)
    assert len(list(tmp_path.glob("*/test_data_set_0/output_0.pb"))) == len(bugs)


def test_the_reports_are_small_and_contain_no_local_path():
    files = [path for path in ROOT.glob("reports/**/*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 6e6
    for path in files:
        text = path.read_text(encoding="utf-8")
        assert not any(prefix in text for prefix in ("/tmp/", "/home/", "/work/")), path


@pytest.mark.parametrize(
    ("changes", "expected_reason"),
    [
        ({}, "ort-cpu gives pass"),
        ({"outputs": [3]}, "oracle (comparison) gives"),
        (
            {
                "graph": "g (float[2] x) => (float[1] y) { y = ReduceMax(x) }",
                "inputs": [[2, float("nan")]],
                "outputs": [float("nan")],
            },
            "the blame is unspecified",
        ),
    ],
)
def test_a_bug_that_does_not_reproduce_is_not_confirmed(import_tool, tmp_path, changes, expected_reason):
    graph = "g (float[1] x) => (float[1] y) { y = Abs(x) }"
    bug = import_tool("reproducers").Reproducer("abs", "", "ort-cpu", "mismatch", "", graph, [-2], [2])
    [(_, reason)] = import_tool("check_findings").check_reproducers([dataclasses.replace(bug, **changes)], tmp_path)
    assert reason.startswith(expected_reason)

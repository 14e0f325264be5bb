import re
import runpy

from support import ROOT, run_cli


def test_the_operator_table_is_current():
    tool = runpy.run_path(str(ROOT / "tools/operator_table.py"))
    assert tool["PAGE_PATH"].read_text() == tool["render_page"]()


def test_ops_lists_both_suites():
    words = run_cli("ops").stdout.split()
    assert {"argMin", "lstmCell", "GATHER", "WHILE_LOOP"} <= set(words)


def test_the_python_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1], {})
    assert "['pass']" in capsys.readouterr().out


def test_relative_link_targets_exist():
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("reports/**/*.md"):
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"

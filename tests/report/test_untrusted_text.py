"""Untrusted names and messages are escaped in every report format."""

import os
import shutil
import subprocess
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from onnx_crosscheck.formatting import escape_control_characters, join_escaped_lines
from onnx_crosscheck.report import rerun
from report.sample_results import (
    UNTRUSTED_TEXTS,
    list_junit_failures,
    make_results,
    make_row,
    make_untrusted_results,
    render_reports,
)

FRAGMENTS = st.sampled_from([*"\\|`*_~[]()<>&#@!$=+-:\"' \n\x1b\u202ea1🙂", "www.", "http://", "&lt;"])
TEXTS = st.lists(FRAGMENTS, min_size=1, max_size=8).map("".join)
ALLOWED_TOKEN_TYPES = {"heading", "paragraph", "table", "thead", "tbody", "tr", "th", "td", "inline", "fence"}


def assert_text_is_escaped(directory, text):
    reports = render_reports(directory, *make_untrusted_results(text))
    case = escape_control_characters(f"ops.json::{text}")

    assert case in reports.terminal
    assert all(escape_control_characters(line) == line for line in reports.terminal.split("\n"))

    problem, name = list_junit_failures(reports.junit)
    assert name == case
    assert problem.endswith(f"did not run: {escape_control_characters(text)}")
    assert reports.junit.find(".//failure[@type='mismatch']").get("message").endswith(escape_control_characters(text))

    assert len(reports.csv) == 2
    assert reports.csv[0]["name"] in (escape_control_characters(text), f"'{escape_control_characters(text)}")
    for column, cell in [item for line in reports.csv for item in line.items()]:
        assert column == "worst_expected" or not is_formula(cell)

    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(reports.markdown)
    assert {token.type.split("_")[0] for token in tokens} <= ALLOWED_TOKEN_TYPES
    assert [token.type for token in tokens].count("fence") == 1
    spans = [token.children for token in tokens if token.type == "inline"]
    assert {part.type.split("_")[0] for span in spans for part in span} <= {"text", "strong", "em"}
    texts = ["".join(part.content for part in span).replace("\u2060", "") for span in spans]
    assert texts[texts.index("detail") + 1] == " ".join(filter(None, escape_control_characters(text).split(" ")))

    assert reports.html.count("<script") == reports.html.count("</script") == 3
    assert "<img" not in reports.html
    assert "<!--" not in reports.html


def is_formula(cell):
    return cell.lstrip().startswith(("=", "+", "-", "@")) and not cell[1:].isdigit()


@pytest.mark.parametrize("text", UNTRUSTED_TEXTS, ids=range(len(UNTRUSTED_TEXTS)))
def test_untrusted_text_is_escaped_and_does_not_affect_paths(tmp_path, text):
    assert_text_is_escaped(tmp_path / "a" / "b" / "out", text)
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 4


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(TEXTS)
def test_any_combination_of_markup_is_escaped(tmp_path_factory, text):
    assert_text_is_escaped(tmp_path_factory.getbasetemp() / "markup", text)


def test_markdown_has_no_mentions_or_autolinks(tmp_path):
    reports = render_reports(tmp_path, make_results(make_row("a", "error", detail="@team #12 www.a.org https://a.org")))
    assert "team" in reports.markdown
    assert not [trigger for trigger in ("@team", "#12", "www.a", "https://") if trigger in reports.markdown]


def test_control_characters_are_escaped_and_non_latin_text_is_kept():
    escaped = escape_control_characters("".join(map(chr, range(0x10000))))
    assert not {unicodedata.category(c) for c in escaped} & {"Cc", "Cs", "Zl", "Zp"}
    overrides = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    assert not {unicodedata.bidirectional(c) for c in escaped} & overrides
    assert escape_control_characters("a\x1b[0m\n\u202e") == r"a\x1b[0m\n\u202e"
    assert escape_control_characters("名前 👩\u200d🔬") == "名前 👩\u200d🔬"


@settings(derandomize=True, database=None)
@given(st.lists(TEXTS))
def test_join_escaped_lines_equals_escaping_each_text(texts):
    assert join_escaped_lines(texts) == "\n".join(map(escape_control_characters, texts))


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("text", UNTRUSTED_TEXTS, ids=range(len(UNTRUSTED_TEXTS)))
def test_rerun_command_round_trips_names_through_bash(text):
    source = text.replace("\0", "")
    error_row = make_row(text, "error", source=source)
    error_row.case = text
    command = rerun.format_commands(error_row, make_results(error_row).header)["rerun"]
    echo = command.replace("onnx-crosscheck", r"printf '%s\0'", 1)
    arguments = os.fsdecode(subprocess.check_output(["bash", "-c", echo])).split("\0")[:-1]
    if text.startswith("-"):
        assert arguments[:-2] == ["run", f"./{text}", f"--case={text}"]
    else:
        assert arguments[:-2] == ["run", source, "-k" if "\0" in text else "--case", text.split("\0")[0]]
    assert arguments[-2:] == ["-r", "ort-cpu:label=cpu"]

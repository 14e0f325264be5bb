"""report.html in a real browser. Needs playwright, and chromium on PATH."""

import pytest

from onnx_crosscheck.formatting import escape_control_characters
from onnx_crosscheck.report import rerun
from onnx_crosscheck.results.gate import evaluate_gate
from onnx_crosscheck.results.rows import NodeError, NodeLine, Profile
from report.sample_results import (
    SAMPLE_RESULTS,
    UNTRUSTED_TEXTS,
    make_large_results,
    make_mismatch,
    make_results,
    make_row,
    make_untrusted_results,
)

expect = pytest.importorskip("playwright.sync_api").expect


def test_new_failures_come_first_then_known_and_fixed_ones(open_report):
    page = open_report()
    expect(page.locator("h1")).to_contain_text("2 new failures, 2 known, 1 now passing; 6 cases")
    expect(page.locator(".findings tbody td:first-child")).to_have_text(["✕wrong valuenew", "✕crashknown"])
    expect(page.locator(".reason a")).to_have_attribute("href", "https://example.com/7")
    expect(page.locator(".fixed tbody")).to_contain_text("repaired")
    page.get_by_role("link", name="Missing kernels").click()
    expect(page.locator(".missing tbody tr")).to_contain_text(["later"])
    page.get_by_role("link", name="1 with notes").click()
    expect(page.locator(".notes tbody tr")).to_contain_text(["computed float16 in float32"])
    page.get_by_role("link", name="Run", exact=True).click()
    expect(page.locator("main")).to_contain_text("Abacus")


def test_matrix_splits_by_type_and_verdict_filter_keeps_denominators(open_report):
    page = open_report()
    lines = page.locator(".matrix tbody tr")
    expect(lines).to_have_count(3)
    page.get_by_label("verdict", exact=True).select_option("mismatch")
    expect(lines.locator("td")).to_have_text(["1 / 3✕2", "1 / 1✓"])
    page.get_by_role("link", name="Clear").click()
    page.get_by_label("Split by type").check()
    expect(lines).to_have_count(4)
    page.get_by_label("add float16 on cpu: 1 pass").click()
    expect(page.locator(".cases .link")).to_have_text(["half"])
    page.go_back()
    expect(lines).to_have_count(4)


def test_search_and_each_filter_select_cases(open_report):
    page = open_report()
    page.get_by_role("link", name="Cases", exact=True).click()
    for name, value, cases in (
        ("suite", "tosa", ["int8"]),
        ("runtime", "gpu", ["broken"]),
        ("verdict", "crash", ["old"]),
        ("blame", "runtime", ["broken", "broken too", "old"]),
        ("gate", "fixed", ["repaired"]),
    ):
        page.get_by_label(name, exact=True).select_option(value)
        expect(page.locator(".cases .link")).to_have_text(cases)
        page.get_by_label(name, exact=True).select_option("")
    page.get_by_label("Search").fill("DIV crash")
    expect(page.locator(".cases .link")).to_have_text(["old"])


def test_a_discrepancy_shows_its_evidence_and_can_be_linked_to(open_report):
    page = open_report()
    page.locator(".findings .link").first.click()
    page.reload()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("h2")).to_have_text("broken")
    expect(dialog.locator(".graph")).to_contain_text("y = Add(x, x)")
    expect(dialog.locator(".elements tbody td")).to_have_text(
        ["[1, 2]", "-1.5", "2.25", "17", "4", "[0, 0]", "1.0", "nan", "∞", "4"]
    )
    expect(dialog.locator("svg .over")).to_have_count(2)
    expect(dialog.locator("svg .within")).to_have_count(4)
    expect(dialog.locator(".runtime-verdict").last).to_have_text("reference (comparison)✕mismatchsame outputs")
    commands = rerun.format_commands(SAMPLE_RESULTS.rows[0], SAMPLE_RESULTS.header)
    expect(dialog.locator(".command code")).to_have_text(list(commands.values()))


def test_page_is_operable_by_keyboard(open_report):
    page = open_report()
    focused = page.locator(":focus")

    def press_keys(*keys):
        for key in keys:
            page.keyboard.press(key)

    press_keys("Tab", "Enter", "Tab", "Tab", "Enter")
    expect(page.locator("dialog h2")).to_have_text("broken")
    press_keys("j")
    expect(page.locator("dialog h2")).to_have_text("broken too")
    press_keys("Escape")
    expect(focused).to_have_text("add")
    press_keys(*["Tab"] * 6, "ArrowDown", "ArrowRight")
    expect(focused).to_have_attribute("aria-label", "div on cpu: 1 pass, 1 crash")
    press_keys("Enter")
    expect(page.locator(".cases .link")).to_have_text(["old", "repaired"])
    press_keys("/", *"repair")
    expect(page.locator(".cases .link")).to_have_text(["repaired"])


def test_page_follows_system_theme_and_fits_narrow_viewport(open_report):
    page = open_report()
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_untrusted_text_is_escaped_in_every_view(open_report):
    runs = [make_untrusted_results(text)[0] for text in UNTRUSTED_TEXTS]
    results = make_results(*(r for run in runs for r in run.rows if r.difference), make_row("fine"))
    page = open_report(results, None)
    for view in "run", "notes", "missing", "cases":
        page.locator(f"#tab-{view}").click()
        expect(page.locator(f"#tab-{view}")).to_have_attribute("aria-current", "page")
    page.locator(".cases .link").first.click()
    for failing_row in evaluate_gate(results).failing:
        assert page.locator("dialog h2").text_content() == escape_control_characters(failing_row.name)
        commands = page.locator(".command code").all_text_contents()
        assert commands == list(rerun.format_commands(failing_row, results.header).values())
        page.keyboard.press("j")
    assert page.evaluate("[window.owned ?? 0, document.images.length]") == [0, 0]


def test_100000_rows_are_searchable_but_not_all_rendered(open_report):
    page = open_report(make_large_results(100_000), None)
    expect(page.locator(".matrix tbody tr")).to_have_count(200)
    assert page.locator("*").count() < 20_000
    page.goto(f"{page.url}#view=cases&q=number+19999")
    expect(page.locator(".cases tbody tr")).to_have_count(1)


def test_full_model_shows_node_errors_and_neighbors_of_failing_nodes(open_report):
    ratios = [0, 1e-9, 0.4, 37, None]
    errors = [NodeError(2 * i, UNTRUSTED_TEXTS[i], "Add", ratio) for i, ratio in enumerate(ratios)]
    parts = ["before", "fault", "fault", "after"]
    node_lines = [NodeLine(part, UNTRUSTED_TEXTS[i], "y = Add(x, x)") for i, part in enumerate(parts)]
    failing_fields = {"inputs": ["supplied: x float32 [2]"], "profile": Profile(10, errors, [6, 7], node_lines)}
    passing_fields = {"inputs": ["supplied: z"], "profile": Profile(10, errors[:3], [], [])}
    rows = (
        make_mismatch("net", node=UNTRUSTED_TEXTS[1], **failing_fields),
        make_row("net", "agree", "gpu", **passing_fields),
    )
    page = open_report(make_results(*rows), None)
    page.goto(f"{page.url.partition('#')[0]}#case=ops.json::net&on=cpu")
    page.reload()
    expect(page.locator("figure.nodes .within")).to_have_count(3)
    expect(page.locator("figure.nodes .over")).to_have_count(2)
    expect(page.locator("figure.nodes .failing-nodes")).to_have_count(1)
    expect(page.locator(".node.fault strong")).to_have_text([f"✕{name}" for name in UNTRUSTED_TEXTS[1:3]])
    expect(page.locator(".node.before strong")).to_have_text(UNTRUSTED_TEXTS[0])
    page.locator("button.runtime-verdict", has_text="gpu").click()
    expect(page.locator(".inputs")).to_have_text("supplied: z")
    expect(page.locator("figure.nodes .over, .failing-nodes, .node")).to_have_count(0)


def test_support_tab_separates_domains(open_report):
    results = make_results(
        make_row("a", kernel="Gelu-20 float32"),
        make_mismatch("b", kernel="com.microsoft.Gelu-1 float32"),
        make_row("c", kernel="ai.onnx.ml.Scaler-1 int64"),
    )
    page = open_report(results, None, link="view=support")
    expect(page.locator(".summary")).to_contain_text(["of ONNX's", "of ai.onnx.ml's", "of com.microsoft's"])
    page.get_by_role("link", name="com.microsoft.Gelu", exact=True).click()
    page.get_by_label("com.microsoft.Gelu-1 float32 on cpu: incorrect").click()
    expect(page.locator(".cases .link")).to_have_text(["b"])
    for operator, kernel in ("Gelu", "Gelu-20 float32"), ("Scaler", "ai.onnx.ml.Scaler-1 int64"):
        page = open_report(results, None, link=f"view=support&op={operator}")
        expect(page.get_by_label(f"{kernel} on cpu: correct", exact=True)).to_have_count(1)

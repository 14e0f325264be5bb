"""Navigation in report.html: history, links, search, sorting, support, and narrow viewports."""

import pytest

from onnx_crosscheck.results.signatures import compute_signature
from report.sample_results import make_mismatch, make_results, make_row

expect = pytest.importorskip("playwright.sync_api").expect

MANY_MISMATCHES = make_results(*(make_mismatch(f"case {i:03}", graph="y = Add(x, x)\n" * 90) for i in range(150)))


def test_back_closes_case_and_preserves_list_state(open_report):
    page = open_report(MANY_MISMATCHES, None, link="view=cases")
    page.get_by_label("Search").fill("case")
    page.get_by_role("button", name="Show more").click()
    page.get_by_role("button", name="case 140").click()
    scroll_offset = page.evaluate("scrollY")
    page.keyboard.press("j")
    expect(page.locator("dialog h2")).to_have_text("case 141")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.get_by_label("Search")).to_have_value("case")
    expect(page.locator(".cases tbody tr")).to_have_count(150)
    assert page.evaluate("scrollY") == scroll_offset > 0
    page.go_forward()
    expect(page.locator("dialog h2")).to_have_text("case 141")


def test_closing_case_removes_its_history_entry(open_report):
    page = open_report(MANY_MISMATCHES, None)
    page.locator("#tab-cases").click()
    page.get_by_role("button", name="case 001").click()
    page.get_by_role("button", name="Close").click()
    page.wait_for_function("() => !location.hash.includes('case=')")
    page.go_back()
    expect(page.locator("#tab-")).to_have_attribute("aria-current", "page")


def test_linked_case_has_next_case_and_back_stays_in_report(open_report):
    page = open_report(MANY_MISMATCHES, None, link="case=ops.json::case+007&on=cpu")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("8 of 150")
    dialog.evaluate("element => element.scrollTo(0, 500)")
    assert dialog.evaluate("element => element.scrollTop") == 500
    page.get_by_role("button", name="Next").click()
    expect(dialog.locator("h2")).to_have_text("case 008")
    assert dialog.evaluate("element => element.scrollTop") == 0
    page.go_back()
    expect(dialog).to_be_hidden()
    expect(page.locator(".findings")).to_be_visible()


def test_search_matches_types_runtimes_and_operators(open_report):
    conv = {"operators": ["conv2d"]}
    results = make_results(
        make_mismatch("half", dtype="float16", **conv),
        make_mismatch("bfloat", dtype="bfloat16", runtime="gpu", **conv),
        make_row("noted", notes=["computed float16 in float32"], **conv),
        make_row("other", "error", dtype="float16", detail="could not convert"),
    )
    page = open_report(results, None, link="view=cases")
    for query, cases in ("float16 conv", ["half"]), ("GPU", ["bfloat"]), ("computed", ["noted"]):
        page.get_by_label("Search").fill(query)
        expect(page.locator(".cases .link")).to_have_text(cases)
    page.get_by_label("Search").fill("")
    page.get_by_label("type", exact=True).select_option("bfloat16")
    expect(page.locator(".cases .link")).to_have_text(["bfloat"])


def test_an_empty_view_names_the_filter_that_empties_it(open_report):
    page = open_report(link="runtime=gpu")
    expect(page.locator(".empty").first).to_contain_text("“gpu”. 3 discrepancies are hidden")
    page.get_by_role("link", name="Show everything").first.click()
    expect(page.locator(".findings tbody tr")).to_have_count(2)


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ("case=ops.json::lost", "no case “ops.json::lost”"),
        ("case=ops.json::old&on=npu", "no case “ops.json::old” on “npu”"),
        ("runtime=npu", "no row with the runtime “npu”"),
    ],
)
def test_link_to_missing_case_or_runtime_shows_alert(open_report, link, message):
    page = open_report(link=link)
    expect(page.get_by_role("alert")).to_contain_text(message)
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_incorrect_tests_are_counted_separately_and_listed_once(open_report):
    incorrect_rows = [make_mismatch("incorrect", runtime=label, blame="test") for label in ("cpu", "gpu")]
    page = open_report(make_results(*incorrect_rows, make_mismatch("real"), make_row("damaged", "invalid", None)), None)
    expect(page.locator("h1")).to_contain_text("2 failures, 2 more where the test is incorrect")
    page.get_by_label("blame", exact=True).select_option("test")
    expect(page.locator(".findings .name")).to_have_text(["damaged", "incorrect"])
    expect(page.locator(".findings .runtimes")).to_have_text(["(tests)", "cpu, gpu"])


def test_findings_are_ordered_by_weight_show_cause_and_are_sortable(open_report):
    signature = compute_signature("in context: " * 40 + "no such weight type", "SIGABRT", "", [], [])
    crashes = [make_row(name, "crash", operators=[name], signature=signature) for name in ("abs", "neg")]
    mismatches = [make_mismatch(f"case {i}", operators=["where"]) for i in range(20)]
    page = open_report(make_results(*crashes, *mismatches), None)
    expect(page.locator(".findings .number")).to_have_text(["20", "2"])
    expect(page.locator(".findings .two-lines").last).to_have_text("abs · no such weight type")
    page.get_by_label("Sort").select_option("operator")
    expect(page.locator(".findings .number")).to_have_text(["2", "20"])


def test_support_tab_shows_state_of_each_kernel(open_report):
    results = make_results(
        make_row("a", kernel="Abs-13 float32"),
        make_row("b", kernel="Abs-13 int8"),
        make_mismatch("c", kernel="Abs-13 int8"),
        make_row("d", "unsupported", kernel="Abs-6 int8"),
        make_mismatch("e", kernel="Abs-13 float64", blame="test"),
    )
    results.header.runtimes[0].kernels = {"Abs-13": ["float32", "uint8"], "Neg-13": ["int8"]}
    page = open_report(results, None, link="view=support")
    expect(page.locator(".summary")).to_contain_text("1 correct, 1 incorrect, 1 missing")
    page.get_by_label("Only registered").check()
    expect(page.locator(".support tbody th")).to_have_text(["Abs", "Neg"])
    page.get_by_label("Only registered").uncheck()
    page.get_by_role("link", name="Abs", exact=True).click()
    for label in (
        "Abs-13 float32 on cpu: correct",
        "Abs-6 int8 on cpu: missing",
        "Abs-13 float64 on cpu: never tested",
        "Abs-13 uint8 on cpu: registered, never tested",
    ):
        expect(page.get_by_label(label)).to_have_count(1)
    page.get_by_label("Abs-13 int8 on cpu: incorrect").click()
    expect(page.locator(".cases .link")).to_have_text(["c", "b"])


@pytest.mark.parametrize("view", ["", "cases", "support", "missing"])
def test_nothing_overflows_narrow_viewport(open_report, view):
    rows = [
        make_row(f"{name} case", verdict, f"runtime {i}", operators=[name], kernel="Abs-13 int8")
        for name in ("REDUCE_PRODUCT_OF_EVERYTHING", "REDUCE_SUM")
        for i, verdict in enumerate(["pass", "error", "crash", "unsupported", "timeout"])
    ]
    page = open_report(make_results(*rows), None, link=f"view={view}")
    page.set_viewport_size({"width": 390, "height": 800})
    find_overflowing = """() => [...document.querySelectorAll("tbody :is(th, td, a, .chip)")]
        .filter(e => e.getBoundingClientRect().right > 390 || e.scrollWidth > e.clientWidth + 1)
        .map(e => e.textContent)"""
    assert page.evaluate(find_overflowing) == []
    label = "element => getComputedStyle(element, '::before').content"
    assert "crash" in page.locator(".totals [data-label=crash]").nth(2).evaluate(label)


def test_a_large_finding_keeps_the_evidence_of_its_smallest_cases(open_report):
    results = make_results(*(make_mismatch(f"case {i}", size=3000 - i) for i in range(2100)))
    page = open_report(results, None)
    page.locator(".findings .link").click()
    expect(page.locator("dialog h2")).to_have_text("case 2099")
    expect(page.locator("dialog .graph")).to_be_visible()
    page.keyboard.press("k")
    expect(page.get_by_role("dialog")).to_contain_text("results.jsonl has them all")
    expect(page.locator(".command")).to_have_count(2)

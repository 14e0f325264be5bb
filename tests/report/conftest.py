"""A real browser for report.html. It needs playwright, and chromium on PATH."""

import pytest

from onnx_crosscheck.report import write_reports
from onnx_crosscheck.results.gate import evaluate_gate
from report.sample_results import SAMPLE_BASELINE, SAMPLE_RESULTS


@pytest.fixture
def open_report(browser, tmp_path):
    """A function that opens a report. A console message, script error or request fails the test."""
    errors = []
    page = browser.new_page(offline=True)
    url = (tmp_path / "report.html").as_uri()
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda r: r.url.startswith(url) or errors.append(r.url))

    def open_page(results=SAMPLE_RESULTS, baseline=SAMPLE_BASELINE, link=""):
        write_reports(results, evaluate_gate(results, False, baseline), tmp_path)
        page.goto(f"{url}#{link}" if link else url)
        return page

    yield open_page
    page.close()
    assert errors == []

"""junit.xml: a suite for each runtime, whose failures are exactly the rows that fail the run."""

import html
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, tostring

from onnx_crosscheck.formatting import escape_control_characters, join_escaped_lines
from onnx_crosscheck.report import rerun
from onnx_crosscheck.report.summary import TESTS_LABEL, RowGroup, Summary, describe_coverage, format_verdict
from onnx_crosscheck.results.rows import PASSING_VERDICTS, Header

# Rows of one group differ only in their case id, so each group is serialised once, with this in
# place of the id. `escape_control_characters` removes it from all other text.
_PLACEHOLDER = "\0"


def render_junit(summary: Summary) -> str:
    """Render `summary` as JUnit XML."""
    header, problems = summary.header, summary.gate.problems
    failed = Counter(row.runtime for row in summary.gate.failing)
    labels = sorted(summary.totals, key=lambda label: not failed[label])
    root = Element("testsuites", name="onnx-crosscheck", time="0")
    if problems:
        suite = _add_suite(root, "(run)", len(problems), len(problems))
        for text in map(escape_control_characters, problems):
            case = SubElement(suite, "testcase", name=text, classname="(run)", time="0")
            SubElement(case, "failure", type="problem", message=text)
    for label in labels:
        counts = summary.totals[label]
        skipped = sum(n for verdict, n in counts.items() if verdict not in PASSING_VERDICTS) - failed[label]
        suite = _add_suite(root, label or TESTS_LABEL, counts.total(), failed[label], skipped)
        facts = next((runtime.facts for runtime in header.runtimes if runtime.label == label), {})
        properties = SubElement(suite, "properties")
        for name, value in (header.versions | facts).items():
            SubElement(
                properties, "property", name=escape_control_characters(name), value=escape_control_characters(value)
            )
        properties.tail = _PLACEHOLDER
    if files := header.passed_over_files:
        lines = join_escaped_lines([f"skipped {name}: {description}" for name, description in files.items()])
        SubElement(_add_suite(root, "(passed over)", 0, 0), "system-out").text = lines
    # Jenkins' schema allows no `skipped` here.
    for total in "tests", "failures", "errors":
        root.set(total, str(sum(int(suite.attrib[total]) for suite in root)))

    cases = _serialize_cases(summary)
    first, *others = tostring(root, "unicode").split(_PLACEHOLDER)
    parts = ['<?xml version="1.0" encoding="UTF-8"?>\n', first]
    for label, suffix in zip(labels, others, strict=True):
        parts += *cases[label], suffix
    return "".join([*parts, "\n"])


def _add_suite(root: Element, name: str, tests: int, failures: int, skipped: int = 0) -> Element:
    counts = {"tests": str(tests), "failures": str(failures), "skipped": str(skipped)}
    return SubElement(root, "testsuite", {"name": escape_control_characters(name), "errors": "0", "time": "0"} | counts)


def _serialize_cases(summary: Summary) -> dict[str | None, list[str]]:
    ids = html.escape(join_escaped_lines(list(summary.cases))).split("\n")
    names = dict(zip(summary.cases, ids, strict=False))
    container = Element("groups")
    container.extend(_make_case_element(group, summary.header) for group in summary.groups)
    fragments = tostring(container, "unicode").removeprefix("<groups>").split(_PLACEHOLDER)
    cases: dict[str | None, list[str]] = {label: [] for label in summary.totals}
    for row, index in zip(summary.rows, summary.group_indices, strict=True):
        cases[row.runtime] += "\n", fragments[2 * index], names[row.case], fragments[2 * index + 1]
    return cases


def _make_case_element(group: RowGroup, header: Header) -> Element:
    row = group.row
    classname = escape_control_characters(f"{row.runtime or TESTS_LABEL}.{row.suite}.{group.operator}")
    case = Element("testcase", name=_PLACEHOLDER, classname=classname, time="0")
    case.tail = _PLACEHOLDER
    if row.verdict not in PASSING_VERDICTS:
        message = format_verdict(row)
        if group.gate_status == "failing":
            failure = SubElement(case, "failure", type=row.verdict, message=message)
            failure.text = join_escaped_lines([message, *rerun.format_commands(row, header).values()])
        else:
            prefix = f"known failure ({group.reason or 'no reason given'}): " if group.gate_status else ""
            SubElement(case, "skipped", message=escape_control_characters(prefix) + message)
    if notes := "; ".join(filter(None, [describe_coverage(row), *row.notes])):
        SubElement(case, "system-out").text = escape_control_characters(notes)
    return case

"""report.html: the rows as JSON, and the page in `page/` that displays them."""

import binascii
import hashlib
import itertools
import os
from collections import defaultdict

import msgspec

from onnx_cases.graph import kernels
from onnx_crosscheck.formatting import UNSAFE_PATTERN, escape_html, join_truncated
from onnx_crosscheck.report import rerun, support
from onnx_crosscheck.report.summary import TESTS_LABEL, UNSUPPORTED_VERDICTS, VERDICTS, Summary, describe_coverage
from onnx_crosscheck.results.findings import Finding
from onnx_crosscheck.results.rows import PASSING_VERDICTS

_SCRIPTS = "dom data search plot model detail findings support views main".split()
# With more discrepancies than this, only the smallest cases of a finding keep their evidence.
_MAX_ROWS_WITH_EVIDENCE = 2_000
_MAX_EVIDENCE_PER_FINDING = 10
_MAX_STATIC_FAILURES = 100
# Replaces the case's name in its id, source and arguments, so that those strings can be shared.
_PLACEHOLDER = "\0"


def render_html(summary: Summary) -> bytes:
    """Render `summary` as a self-contained HTML page."""
    style = _read_asset("style.css")
    script = '"use strict";\n' + "".join(_read_asset(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_hash_source(script)}; style-src {_hash_source(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    head, middle, tail = _read_asset("page.html").split("{data}")
    verdict = f"{summary.outcome}: {summary.headline}"
    head = head.format(policy=policy, style=style, verdict=verdict, failures=_format_static_failures(summary))
    data, evidence = _encode_data(summary)
    parts = head.encode(), _escape_json(data), middle.encode(), _escape_json(evidence)
    return b"".join([*parts, tail.format(script=script).encode()])


def _read_asset(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), "page", name), encoding="utf-8") as file:
        return file.read()


def _hash_source(source: str) -> str:
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{binascii.b2a_base64(digest, newline=False).decode()}'"


def _escape_json(json: bytes) -> bytes:
    """Escape `json` so that it cannot close the script element that contains it."""
    return json.replace(b"<", rb"\u003c")


def _format_static_failures(summary: Summary) -> str:
    """Format the list shown where scripts are blocked, as in some CI artifact viewers."""
    lines = summary.gate.problems + [
        f"{row.verdict} on {row.runtime or TESTS_LABEL}: {row.case}: {row.detail}"
        for row in summary.gate.failing[:_MAX_STATIC_FAILURES]
    ]
    if (omitted_count := len(summary.gate.failing) - _MAX_STATIC_FAILURES) > 0:
        lines.append(f"and {omitted_count:,} more")
    return "".join(f"<li>{escape_html(line)}</li>\n" for line in lines)


def _merge_findings(summary: Summary) -> list[list[Finding]]:
    """Merge the findings of an incorrect test into one, however many runtimes ran it."""
    merged: dict[object, list[Finding]] = defaultdict(list)
    for finding in summary.findings:
        runtime = finding.runtime if finding.cause.blame != "test" else None
        merged[finding.cause, finding.gate_status, runtime].append(finding)
    return list(merged.values())


def _encode_finding(finding: Finding, case_indices: dict[str, int]) -> tuple[object, ...]:
    return (
        finding.symptom, finding.blame, join_truncated(finding.describe_agreement(), 3),
        finding.operator, finding.dtype, case_indices[finding.rows[0].case], finding.common_factor,
    )  # fmt: skip


def _encode_data(summary: Summary) -> tuple[bytes, bytes]:
    """Encode the input of page/data.js: tables of indices into `strings`, and lazy evidence."""
    strings: dict[str, int] = defaultdict(itertools.count().__next__)
    header, findings, cases = summary.header, _merge_findings(summary), summary.cases
    columns = {label: i for i, label in enumerate(summary.totals)}
    finding_indices = {id(row): i for i, cluster in enumerate(findings) for finding in cluster for row in finding.rows}
    max_evidence = _MAX_EVIDENCE_PER_FINDING if len(finding_indices) > _MAX_ROWS_WITH_EVIDENCE else None
    rows_with_evidence = {id(row) for finding in summary.findings for row in finding.rows[:max_evidence]}
    evidence: list[object] = []
    groups = []
    for group in summary.groups:
        row = group.row
        texts = (
            row.suite, group.operator, row.dtype, row.verdict, row.blame or "", group.gate_status,
            group.reason, row.detail, ", ".join(row.providers), _PLACEHOLDER.join(row.notes),
            row.kernel, support.get_kernel_state(row),
        )  # fmt: skip
        is_combination = len(row.operators) > 1 and not row.pattern
        fields = [columns[row.runtime], *map(strings.__getitem__, texts), int(is_combination)]
        if id(row) in finding_indices:
            fields += finding_indices[id(row)], rerun.can_shrink(row)
        if id(row) in rows_with_evidence:
            fields.append(len(evidence))
            evidence.append((row.difference, row.others, row.agrees_with, strings[row.graph]))
        groups.append(fields)
    case_indices = {case: i for i, case in enumerate(cases)}
    data = {
        "outcome": summary.outcome,
        "hasFailed": summary.gate.failed,
        "headline": summary.headline,
        "problems": summary.gate.problems,
        "support": summary.support_summary,
        "states": support.STATES,
        "kernels": {key: strings[_PLACEHOLDER.join(types)] for key, types in kernels.list_kernels().items()},
        "levels": summary.describe_levels(),
        "hasBaseline": summary.gate.has_baseline,
        "header": header,
        "unsafePattern": UNSAFE_PATTERN,
        "severities": {
            v: "success" if v in PASSING_VERDICTS else "warning" if v in UNSUPPORTED_VERDICTS else "failure"
            for v in VERDICTS
        },
        "commands": [rerun.RUN_TEMPLATE, rerun.SHRINK_TEMPLATE],
        "columns": [
            (column or TESTS_LABEL, column is None, rerun.format_runtime_arguments(column, header))
            for column in columns
        ],
        "findings": [_encode_finding(cluster[0], case_indices) for cluster in findings],
        "caseNames": [row.name for row in cases.values()],
        "ids": [strings[row.case.replace(row.name, _PLACEHOLDER)] for row in cases.values()],
        "sources": [strings[row.source.replace(row.name, _PLACEHOLDER)] for row in cases.values()],
        "arguments": {
            case_indices[case]: strings[rerun.format_case_arguments(row).replace(row.name, _PLACEHOLDER)]
            for case, row in cases.items()
            if row.verdict not in PASSING_VERDICTS
        },
        "rowGroups": groups,
        "models": {
            i: {
                "node": group.row.node,
                "inputs": group.row.inputs,
                "profile": group.row.profile,
                "coverage": describe_coverage(group.row),
            }
            for i, group in enumerate(summary.groups)
            if group.row.inputs or (group.row.node and id(group.row) in rows_with_evidence)
        },
        "caseIndices": [case_indices[row.case] for row in summary.rows],
        "groupIndices": summary.group_indices,
        "strings": list(strings),
    }
    return msgspec.json.encode(data), msgspec.json.Encoder().encode_lines(evidence)

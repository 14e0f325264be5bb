"""The state of each kernel on each runtime: correct, incorrect, missing or untested."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal

from onnx_cases.graph import kernels
from onnx_crosscheck.results.rows import DISCREPANCIES, Header, Row

type KernelState = Literal["", "missing", "correct", "incorrect"]
STATES: tuple[KernelState, ...] = ("", "missing", "correct", "incorrect")
"""In increasing precedence: a kernel has the last state that any of its rows has."""


def get_kernel_state(row: Row) -> KernelState:
    """Return the kernel state that `row` implies, or "" if it implies none."""
    if not (row.kernel and row.runtime) or row.blame == "test":
        return ""
    if row.verdict in ("pass", "agree") or row.blame in ("rounding", "unspecified"):
        return "correct"
    if row.verdict in DISCREPANCIES:
        return "incorrect"
    return "missing" if row.verdict == "unsupported" else ""


def describe_support(header: Header, rows: Iterable[Row]) -> list[str]:
    """Return a sentence on kernel support for each runtime and domain that has a kernel in `rows`."""
    states: dict[str | None, dict[str, KernelState]] = defaultdict(dict)
    for row in rows:
        if state := get_kernel_state(row):
            previous = states[row.runtime].get(row.kernel, "")
            states[row.runtime][row.kernel] = max(previous, state, key=STATES.index)
    return [
        _describe_domain(runtime.label, runtime.kernels, domain, tested)
        for runtime in header.runtimes
        for domain in kernels.DOMAINS
        if (tested := {k: state for k, state in states[runtime.label].items() if kernels.get_domain(k) == domain})
    ]


def _describe_domain(label: str, registrations: kernels.Kernels, domain: str, tested: dict[str, KernelState]) -> str:
    counts, total = Counter(tested.values()), len(_flatten_kernels(kernels.list_kernels(), domain) | tested.keys())
    line = (
        f"{label} is correct on {counts['correct'] * 100 // total}% of {domain or 'ONNX'}'s "
        f"{total:,} kernels: {counts['correct']:,} correct, {counts['incorrect']:,} incorrect, "
        f"{counts['missing']:,} missing, {total - len(tested):,} never tested."
    )
    if registered := _flatten_kernels(registrations, domain):
        line += f" It registers {len(registered):,}, of which {len(registered - tested.keys()):,} were not tested."
    return line


def _flatten_kernels(table: kernels.Kernels, domain: str) -> set[str]:
    return {f"{key} {name}" for key, names in table.items() if kernels.get_domain(key) == domain for name in names}

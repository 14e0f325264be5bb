"""The likely cause of each row of one runtime. docs/reports.md has these rules as a table."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from onnx_crosscheck.results.rows import Row, Signature

_SYMPTOMS = {"nan": "NaN", "infinity": "infinity", "signed zero": "signed zero"}
_WIDE_TYPES = {
    "float64": "float64", "int64": "wide integers", "uint64": "wide integers",
    "uint32": "wide integers",
}  # fmt: skip
# This many subjects that fail only in one context share one bug. Wide types need more, since
# kernels often lose their precision independently.
_MIN_CONTEXT_SUBJECTS = 5
_MIN_WIDE_TYPE_SUBJECTS = 10


class Cause(NamedTuple):
    """The key by which rows are grouped into findings."""

    symptom: str
    blame: str = ""
    """The blame, unless it is `runtime` or `undecided`, which may both be a kernel bug."""
    subject: str = ""
    """An operator, a pattern or a node. Empty for a cause that operators share."""
    common_factor: str = ""
    """The common words of an error message, or the category of data."""


def format_operators(row: Row) -> str:
    """Return the operators of `row` as one name, so that a graph is counted once."""
    return " + ".join(row.operators) or "(no operator)"


def format_failing_operators(row: Row) -> str:
    """Return the failing operators of `row` if they are known, or else all its operators."""
    failing_operators = dict.fromkeys(row.at_fault) if len(row.operators) > 1 else ()
    return " + ".join(failing_operators) or format_operators(row)


def get_symptom(row: Row) -> str:
    """Return the symptom of the mismatch in `row`, or else its verdict."""
    if not row.difference or row.verdict == "flaky":
        return row.verdict
    return _SYMPTOMS.get(row.difference.symptom) or f"wrong {row.difference.symptom}"


def infer_causes(rows: Sequence[Row]) -> list[Cause]:
    """Return the cause of each of `rows`, which belong to one runtime."""
    row_causes = [_get_direct_cause(row) for row in rows]
    common_contexts = _find_common_contexts(rows, row_causes)
    contexts = map(_get_context_cause, rows, row_causes, strict=True)
    row_causes = [
        context if context and context in common_contexts else direct_cause
        for context, direct_cause in zip(contexts, row_causes, strict=True)
    ]
    isolated_causes = {
        (row.operators[0], row.dtype.replace("_", ""), _get_symptom_key(cause)): cause
        for row, cause in zip(rows, row_causes, strict=True)
        if len(row.operators) == 1 and cause.subject
    }
    return [_inherit_cause(row, cause, isolated_causes) for row, cause in zip(rows, row_causes, strict=True)]


def _get_direct_cause(row: Row) -> Cause:
    blame = "" if row.blame in (None, "runtime", "undecided") else str(row.blame)
    if row.preceded_by:
        # The case that fails in a corrupted process is unrelated to the cause.
        return Cause("flaky", blame, common_factor=f"{row.observed} after other cases")
    if signature := get_grouping_signature(row):
        return Cause(row.verdict, blame, common_factor=signature.cause)
    return Cause(get_symptom(row), blame, _get_subject(row))


def get_grouping_signature(row: Row) -> Signature | None:
    """Return the signature of `row` if it names a cause. A fatal device error names none."""
    if not (row.signature and row.signature.cause):
        return None
    is_abort = row.verdict == "crash" and row.signature.process_exit
    return row.signature if is_abort or row.verdict == "error" else None


def _get_subject(row: Row) -> str:
    if len(row.operators) < 2:
        return format_operators(row)
    is_one_node = len(row.at_fault) == 1
    if row.pattern and not (is_one_node or (row.at_fault and row.pattern.is_random)):
        return row.pattern.name
    return format_failing_operators(row)


def _get_context_cause(row: Row, cause: Cause) -> Cause | None:
    """Return the cause of `row` if the bug were in its data or context, not in its operator."""
    difference = row.difference
    if not difference or row.verdict == "flaky":
        return None
    if difference.symptom == "shape" and 0 in difference.expected_shape:
        return Cause("wrong shape", cause.blame, common_factor="empty tensors")
    wide_type = _WIDE_TYPES.get(difference.expected_type) or _WIDE_TYPES.get(row.dtype)
    if wide_type and difference.symptom in ("value", "infinity"):
        return Cause("wrong value", cause.blame, common_factor=wide_type)
    if row.pattern and row.pattern.template and cause.subject == row.pattern.name:
        return Cause(cause.symptom, cause.blame, row.pattern.template.replace("{}", "any operator"))
    return None


def _find_common_contexts(rows: Sequence[Row], row_causes: Sequence[Cause]) -> set[Cause]:
    by_context: dict[Cause | None, set[Cause]] = defaultdict(set)
    for row, cause in zip(rows, row_causes, strict=True):
        by_context[_get_context_cause(row, cause)].add(cause)
    common_contexts = set()
    for context in filter(None, list(by_context)):
        exclusive_subjects = {cause.subject for cause in by_context[context] - by_context[None]}
        is_type = context.common_factor in _WIDE_TYPES.values()
        if len(exclusive_subjects) >= (_MIN_WIDE_TYPE_SUBJECTS if is_type else _MIN_CONTEXT_SUBJECTS):
            common_contexts.add(context)
    return common_contexts


def _get_symptom_key(cause: Cause) -> tuple[str, str]:
    """Return the symptom and blame. Value symptoms are merged, as later nodes can change them."""
    return "wrong value" if cause.symptom in _SYMPTOMS.values() else cause.symptom, cause.blame


def _inherit_cause(row: Row, cause: Cause, isolated_causes: dict[tuple[str, str, tuple[str, str]], Cause]) -> Cause:
    """Return the cause of an operator of `row` that fails the same way in isolation, in its types.

    Otherwise return `cause`.
    """
    if len(row.operators) < 2 or not cause.subject or cause.subject in row.operators:
        return cause
    failing_operators = [name for name in row.operators if name in row.at_fault]
    types = [name.replace("_", "") for name in (row.dtype, *row.dtypes)]
    keys = itertools.product(failing_operators or row.operators, types, [_get_symptom_key(cause)])
    return next((isolated_causes[key] for key in keys if key in isolated_causes), cause)

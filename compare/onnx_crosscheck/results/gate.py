"""Whether a run fails, and on which rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx_crosscheck import atomic_write
from onnx_crosscheck.formatting import format_count, join_truncated
from onnx_crosscheck.results.baseline import Baseline
from onnx_crosscheck.results.expected_failures import ExpectedFailure
from onnx_crosscheck.results.rows import PASSING_VERDICTS, Results, Row

_MAX_LISTED_SOURCES = 20
_UPDATE_HINT = "if that is intended, pass --update-baseline"


@dataclass
class Gate:
    """The classification of a run's rows, which determines its exit status."""

    failing: list[Row] = field(default_factory=list)
    """The rows that fail the run. With a baseline, those that are regressions from it."""
    problems: list[str] = field(default_factory=list)
    """A sentence for each run-level failure, which belongs to no single row."""
    expected_failures: dict[tuple[str, str], ExpectedFailure] = field(default_factory=dict)
    """By `Row.key`, the baseline's entry for each row that is an expected failure."""
    fixed: list[Row] = field(default_factory=list)
    """The rows in the baseline that now pass.

    Flaky entries are excluded, as they pass by chance.
    """
    regressions: dict[tuple[str, str], str] = field(default_factory=dict)
    """By `Row.key`, how a failing row differs from its entry in the baseline."""
    ungated: list[str] = field(default_factory=list)
    """The runtimes that the baseline does not name."""
    has_baseline: bool = False

    @property
    def failed(self) -> bool:
        return bool(self.failing or self.problems)


def classify_rows(rows: list[Row], strict: bool, baseline: Baseline | None) -> Gate:
    """Classify each of `rows` by `strict` and `baseline`, without the run-level checks."""
    gate = Gate(has_baseline=baseline is not None)
    for row in rows:
        entry = baseline and baseline.get_entry(row)
        if row.verdict in PASSING_VERDICTS:
            if entry and entry.verdict != "flaky":
                gate.fixed.append(row)
        elif entry and not (regression := entry.describe_regression(row)):
            gate.expected_failures[row.key] = entry
        elif row.fails(strict or bool(baseline and baseline.covers_runtime(row))):
            gate.failing.append(row)
            if entry:
                gate.regressions[row.key] = regression
    return gate


def evaluate_gate(results: Results, strict: bool = False, baseline: Baseline | None = None) -> Gate:
    """Classify the rows of `results` by `strict` and `baseline`, and apply the run-level checks."""
    gate = classify_rows(results.rows, strict, baseline)
    # An incorrect test is no evidence that the runtime supports anything.
    supporting_labels = {r.runtime for r in results.rows if r.verdict != "unsupported" and r.blame != "test"}
    unsupported_labels = {
        r.runtime for r in results.rows if r.verdict == "unsupported" and r.key not in gate.expected_failures
    }
    gate.problems += [
        f"every case was unsupported on {label}" for label in sorted(map(str, unsupported_labels - supporting_labels))
    ]
    if not results.header.complete:
        cause = results.header.lacks or "the run was interrupted, or a shard is missing"
        gate.problems.append(f"the results are incomplete: {cause}")
    if baseline:
        gate.ungated = [r.label for r in results.header.runtimes if r.label not in baseline.runtimes]
        gate.problems += _check_missing_runtimes(results, baseline)
        gate.problems += _check_missing_tests(results, baseline)
    return gate


def _check_missing_runtimes(results: Results, baseline: Baseline) -> Iterator[str]:
    for label, reason in results.header.dropped.items():
        if label in baseline.runtimes:
            yield f"the baseline names {label}, which did not run: {reason}"
    run_labels = [runtime.label for runtime in results.header.runtimes]
    if run_labels and baseline.labels and not set(run_labels) & set(baseline.labels):
        yield (
            f"the baseline is for {join_truncated(baseline.labels, 4)}, so it gates nothing on "
            f"{join_truncated(run_labels, 4)}; match them with label=, or pass --update-baseline"
        )


def _check_missing_tests(results: Results, baseline: Baseline) -> Iterator[str]:
    missing_cases = sorted(baseline.manifest.find_missing_cases(results).items())
    for source, cases in missing_cases[:_MAX_LISTED_SOURCES]:
        yield (
            f"{atomic_write.get_relative_path(source)}: "
            f"{format_count(len(cases), 'test')} in the baseline "
            f"did not run ({join_truncated(cases, 4)}); {_UPDATE_HINT}"
        )
    if unlisted_count := sum(len(cases) for _, cases in missing_cases[_MAX_LISTED_SOURCES:]):
        yield f"{format_count(unlisted_count, 'more test')} in the baseline did not run"
    if cases := baseline.manifest.find_newly_undocumented(results.rows):
        yield f"the expected output is now missing for {join_truncated(cases, 8)}; {_UPDATE_HINT}"
    if not missing_cases and baseline.manifest.is_disjoint_from(results):
        yield f"the baseline lists none of the tests in this run; {_UPDATE_HINT}"

"""The evidence in an issue for or against a runtime bug."""

from typing import NamedTuple

from onnx_cases.case import Case
from onnx_cases.oracle.interval import ILLEGAL, UNSPECIFIED
from onnx_crosscheck.check.blame import Evidence, assign_blame, get_test_outputs
from onnx_crosscheck.check.equivalence import have_same_outputs
from onnx_crosscheck.results.rows import Blame
from onnx_crosscheck.runtimes.spec import RuntimeSpec
from onnx_crosscheck.shrink.executor import CandidateExecutor
from onnx_crosscheck.shrink.failure import Failure


class IssueEvidence(NamedTuple):
    """The sentences of evidence for an issue, and the blame that they support."""

    sentences: list[str]
    blame: Blame


def collect_evidence(original: Case, initial: Failure, failure: Failure, executor: CandidateExecutor) -> IssueEvidence:
    """Run `failure` on each comparison runtime. `initial` is the failure of the `original` test."""
    runtime, passing, failing = executor.runtime, [], []
    for other in executor.comparison_runtimes:
        other_failure = Failure(failure.sample, executor.run(failure.sample, other), failure.expected)
        if other_failure.verdict == "pass":
            passing.append(other)
        elif other.implementation_key != runtime.implementation_key and _have_same_failure(failure, other_failure):
            failing.append(other)
    sentences = [_describe_expectation(failure)]
    if passing:
        predicate = "runs" if failure.expected is None else "gives the expected output"
        sentences.append(f"The model {predicate} on {_format_runtimes(passing, executor)}.")
    if failing:
        predicate = "gives the same incorrect output" if failure.difference else "also fails"
        sentences.append(f"It {predicate} on {_format_runtimes(failing, executor)}.")
    evidence = Evidence(
        failure.verdict, oracle=failure.oracle, passes_unoptimized=runtime.unoptimized in passing,
        another_passes=bool(passing), has_matching_failure=bool(failing),
    )  # fmt: skip
    if failure.difference and failure.mismatched_output[0].source:
        # One of the runtimes that give the expected output is its source.
        has_majority = len({other.implementation_key for other in passing}) > 1
        evidence = evidence._replace(oracle=None, another_passes=has_majority)
    elif failure.oracle and initial.oracle and not passing:
        # If no runtime confirms the oracle, the original test's expected outputs may.
        test_outputs = get_test_outputs(original)
        evidence = evidence._replace(expected=test_outputs, oracle=initial.oracle)
    blame = assign_blame(evidence)
    if blame == "undecided":
        sentences.append("The expected result is unconfirmed, so verify it before you report this.")
    return IssueEvidence(sentences, blame)


def _have_same_failure(failure: Failure, other_failure: Failure) -> bool:
    if failure.expected and failure.difference:
        return have_same_outputs(failure.expected, failure.result, other_failure.result)
    return failure.verdict == other_failure.verdict


def _describe_expectation(failure: Failure) -> str:
    if failure.difference and failure.mismatched_output[0].source:
        return "The oracle lacks this operator, so the expected values are another runtime's."
    if failure.difference and failure.has_oracle_outputs:
        return "The expected values are computed from ONNX's specification, allowing for rounding."
    if failure.difference:
        return "The expected values are the test's own, so its data was not reduced."
    if not failure.has_oracle_outputs:
        return "ONNX's checker accepts the model. Whether its inputs are valid was not checked."
    if failure.undefined_flags & ILLEGAL:
        return "ONNX forbids these inputs, so an error would be a correct result."
    if failure.undefined_flags & UNSPECIFIED:
        return "The model and its inputs are valid, though some output elements are unspecified."
    return "The model and its inputs are valid by ONNX's checker and specification."


def _format_runtimes(runtimes: list[RuntimeSpec], executor: CandidateExecutor) -> str:
    def format_runtime(other: RuntimeSpec) -> str:
        if other is executor.runtime.unoptimized:
            return "the same runtime with optimisation off"
        version = executor.process_pool(other).start().description["version"]
        component = "reference evaluator" if other.name == "reference" else "CPU provider"
        return f"the {component} of {version}"

    *leading, last = map(format_runtime, runtimes)
    return f"{', on '.join(leading)} and on {last}" if leading else last

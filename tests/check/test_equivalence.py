"""Whether two results show the same failure."""

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_crosscheck.check.equivalence import is_same_failure
from onnx_crosscheck.check.verdict import compute_verdict
from onnx_crosscheck.process.messages import JobResult, ProcessExit
from support import IS_WINDOWS

ABORT, SEGFAULT = (0xC0000409, 0xC0000005) if IS_WINDOWS else (-6, -11)
NAMES = st.from_regex(r"[A-Z]{3,8}", fullmatch=True)


def make_failure(message, status=None):
    process_exit = None if status is None else ProcessExit(status, message)
    return compute_verdict(None, JobResult("crash" if process_exit else "error", message, process_exit=process_exit))


@given(st.tuples(NAMES, st.integers()), st.tuples(NAMES, st.integers()))
def test_failure_equivalence_ignores_names_and_numbers(first, second):
    graphs = [onnx.GraphProto(node=[onnx.NodeProto(name=name)]) for name, _ in (first, second)]
    a, b = (make_failure(f"node {name} has no axis {axis} of [{axis}]") for name, axis in (first, second))
    assert is_same_failure(a, b, *graphs)
    assert not is_same_failure(a, make_failure(f"node {second[0]} has no bias"), *graphs)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (make_failure("in a subgraph: axis is out of range"), make_failure("axis is out of range"), True),
        (make_failure("KeyError: it failed"), make_failure("ValueError: it failed"), False),
        (make_failure("it failed"), make_failure("it failed", ABORT), False),
        (make_failure("one warning", SEGFAULT), make_failure("another warning", SEGFAULT), True),
        (make_failure("", SEGFAULT), make_failure("", ABORT), False),
        (make_failure("division by zero", ABORT), make_failure("index out of bounds", ABORT), False),
        (make_failure("free(): invalid pointer", ABORT), make_failure("corrupted top size", ABORT), True),
    ],
)
def test_errors_and_crashes_are_compared_by_cause(first, second, expected):
    assert is_same_failure(first, second) == is_same_failure(second, first) == expected
